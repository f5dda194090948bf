"""A list of arrays that may be larger than memory."""

import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

import numpy as np

from ffmcli.util.arrays import Array
from ffmcli.util.temporary import temporary_space


class ArraySpool:
    """A list of arrays. Those that do not fit in `room` go to a temporary file."""

    def __init__(self, room: int, folder: str | None) -> None:
        self.room, self.folder, self.spilled = room, folder, 0
        self.arrays: list[Array] = []
        self.file: IO[bytes] | None = None

    def append(self, array: Array) -> None:
        self.room -= array.nbytes
        if self.room >= 0:
            self.arrays.append(array)
            return
        with temporary_space(self.folder):
            if self.file is None:
                self.file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
                weakref.finalize(self, self.file.close)
            np.save(self.file, array)
            self.file.flush()
        self.spilled += 1

    def __iter__(self) -> Iterator[Array]:
        yield from self.arrays
        if self.file:
            self.file.seek(0)
            for _ in range(self.spilled):
                yield np.load(self.file)
