"""Arrays that are stored in 16 bits, and read and written as float32, a part at a time."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ffmcli.native.rowloop import Scorer
from ffmcli.util.arrays import F32, Array


class PackedArray(ABC):
    """Indexing gives a float32 copy. The shape and sizes are those of the floats."""

    dtype, itemsize = np.dtype(np.float32), 4

    def __init__(self, stored: Array) -> None:
        self.stored = stored
        self.shape, self.ndim, self.size = stored.shape, stored.ndim, stored.size
        self.nbytes = self.size * self.itemsize

    @abstractmethod
    def __getitem__(self, index: Any) -> F32: ...

    @abstractmethod
    def __setitem__(self, index: Any, values: Array | float) -> None: ...

    def __len__(self) -> int:
        return len(self.stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self[:],)


class Bfloat16Array(PackedArray):
    """`stored` holds the high halves of the floats."""

    def __getitem__(self, index: Any) -> F32:
        floats: F32 = (self.stored[index].astype(np.uint32) << 16).view(np.float32)
        return floats

    def __setitem__(self, index: Any, values: Array | float) -> None:
        self.stored[index] = (np.asarray(values, np.float32).view(np.uint32) + 0x8000) >> 16


class ScaledArray(PackedArray):
    """Weights as if each feature's had been multiplied. It is only for saving and copying."""

    def __init__(self, stored: Array, factors: F32) -> None:
        super().__init__(stored)
        self.dtype, self.itemsize, self.nbytes = stored.dtype, stored.itemsize, stored.nbytes
        self.factors = factors.reshape(-1, *[1] * (stored.ndim - 1))

    def __getitem__(self, features: Any) -> F32:
        return np.asarray(self.stored[features] * self.factors[features], self.dtype)

    def __setitem__(self, index: Any, values: Array | float) -> None:
        raise TypeError("scaled weights cannot be changed")


class PackedVectors(PackedArray):
    @abstractmethod
    def scorer(self) -> Scorer:
        """For the model that these belong to. It reads them as they are stored."""
