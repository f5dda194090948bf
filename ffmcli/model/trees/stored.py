"""Sets of arrays that the model file holds under their members' names."""

from collections.abc import Mapping
from typing import ClassVar, TypeVar

import numpy as np

from ffmcli.util.arrays import Array

Self = TypeVar("Self", bound="StoredArrays")


class StoredArrays:
    prefix: ClassVar[str]
    forms: ClassVar[Mapping[str, tuple[type, int]]]  # each member's type and number of axes

    def tensors(self) -> dict[str, Array]:
        return {self.prefix + name: getattr(self, name) for name in self.forms}

    @classmethod
    def from_tensors(cls: type[Self], tensors: Mapping[str, Array]) -> Self:
        arrays = {name: tensors[cls.prefix + name] for name in cls.forms}
        for name, (kind, axes) in cls.forms.items():
            if arrays[name].dtype != np.dtype(kind) or arrays[name].ndim != axes:
                raise ValueError(name)
        return cls(**arrays)
