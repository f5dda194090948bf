"""Rows of numbers in the order of their keys, in bounded memory. Rows with one key are added up.

An external merge sort: sorted runs go to a temporary file, and come back a range at a time.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from ffmcli.util.arrays import F64, Array
from ffmcli.util.spooled import SpooledArray

RUN_SHARE = 512  # of the memory; sorting makes several copies
FEWEST_RUN_VALUES = 3 << 16
MARK_ROWS = 256  # a run's index holds one key in this many


class SortedSums:
    """A row has `width` numbers, of which the first one or two are its key."""

    def __init__(self, memory_limit: int, folder: str | None, width: int, keys: int = 1) -> None:
        self.memory_limit, self.width, self.keys = memory_limit, width, keys
        self.run_rows = max(
            max(memory_limit // (8 * RUN_SHARE), FEWEST_RUN_VALUES) // width, MARK_ROWS
        )
        self.spool = SpooledArray(memory_limit, folder)
        self.runs: list[tuple[int, int, Array]] = []  # first value, rows, index
        self.pending: list[F64] = []
        self.pending_rows = 0

    def key_of(self, rows: F64) -> Array:
        """NumPy orders complex numbers by their real part, and then by the imaginary."""
        return rows[:, 0] if self.keys == 1 else rows[:, :2].copy().view(np.complex128)[:, 0]

    def merged(self, parts: list[F64]) -> F64:
        rows = np.concatenate([np.empty((0, self.width)), *parts])
        if not len(rows):
            return rows
        rows = rows[np.argsort(self.key_of(rows))]
        keys = self.key_of(rows)
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        sums = np.add.reduceat(rows[:, self.keys :], starts)
        return np.hstack([rows[starts, : self.keys], sums])

    def __iadd__(self, parts: Iterable[F64]) -> "SortedSums":
        for rows in parts:
            self.pending.append(rows)
            self.pending_rows += len(rows)
            if self.pending_rows >= self.run_rows:
                self.write_run()
        return self

    def write_run(self) -> None:
        run, self.pending, self.pending_rows = self.merged(self.pending), [], 0
        self.runs.append((len(self.spool), len(run), self.key_of(run[::MARK_ROWS]).copy()))
        self.spool.append(run)

    def read(self, run: tuple[int, int, Array], low: complex, high: complex) -> F64:
        first, count, index = run
        start, stop = (int(at) * MARK_ROWS for at in np.searchsorted(index, [low, high], "right"))
        start, stop = max(start - MARK_ROWS, 0), min(stop, count)
        values = self.spool.read(first + start * self.width, first + stop * self.width)
        rows = values.reshape(-1, self.width)
        return rows[slice(*np.searchsorted(self.key_of(rows), [low, high], "right"))]

    def __iter__(self) -> Iterator[F64]:
        """Rows with distinct keys, from low to high, some at a time."""
        if not self.runs:
            yield from filter(len, [self.merged(self.pending)])
            return
        if self.pending:
            self.write_run()
        marks = np.sort(np.concatenate([index for _, _, index in self.runs]))
        step = self.run_rows // MARK_ROWS
        for low, high in pairwise([-np.inf, *marks[step::step], np.inf]):
            if len(rows := self.merged([self.read(run, low, high) for run in self.runs])):
                yield rows

    def __getstate__(self) -> tuple[int, int, int, list[F64]]:
        return self.memory_limit, self.width, self.keys, list(self)

    def __setstate__(self, state: tuple[int, int, int, list[F64]]) -> None:
        SortedSums.__init__(self, state[0], None, state[1], state[2])
        self += state[3]
