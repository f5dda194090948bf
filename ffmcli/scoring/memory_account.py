"""Keeps an explanation or a recommendation within --max-memory."""

import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

import numpy as np

from ffmcli.data.reader import encoder_of
from ffmcli.io.table_budget import encoding_bytes, library_bytes
from ffmcli.model.model import Model
from ffmcli.util.arrays import Array
from ffmcli.util.memory import Budget
from ffmcli.util.temporary import temporary_space

WORKING_BYTES = 16 << 20  # for one block of rows, or one batch of pairs


class MemoryAccount:
    """Adds up what a job holds, starting with its model."""

    def __init__(self, budget: Budget, model: Model) -> None:
        self.budget, self.held = budget, WORKING_BYTES
        self.hold(model.resident_bytes, "the model")
        # `Scoring` starts reader threads to fill half of the room that it is offered.
        for_readers = self.room // 8
        self.kept_from_readers = WORKING_BYTES + self.room - for_readers
        self.held += for_readers // 2

    @property
    def room(self) -> int:
        return self.budget.room(0) - self.held

    def check(self, size: int, what: str, advice: str = "") -> None:
        """Refuse unless `size` more bytes fit."""
        self.budget.claim(self.held + size, what, advice)

    def hold(self, size: int, what: str, advice: str = "") -> None:
        self.check(size, what, advice)
        self.add(size)

    def add(self, size: int) -> None:
        """For memory that has been checked for already."""
        self.held += size

    def release_working_space(self) -> None:
        self.held -= WORKING_BYTES

    def hold_table_reader(self, encoding: bytes | None) -> None:
        """The reader's batches may take a quarter of what its libraries leave."""
        libraries = max(library_bytes() - self.budget.reserve, 0)
        self.hold(libraries + encoding_bytes(encoding), "reading a table")
        joins = encoder_of(encoding).encoding.joins if encoding else []
        self.hold(sum(join.indexed_bytes for join in joins), "the model's side tables")
        self.held += (self.room + WORKING_BYTES) // 4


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
