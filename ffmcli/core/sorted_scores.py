"""Binary rows in the order of their scores, for AUC and ROC curves, in bounded memory.

An external merge sort: sorted runs go to a temporary file, and come back a range at a time.
"""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from ffmcli.core.arrays import F64
from ffmcli.core.temporary import temporary_space

ROW_BYTES = 24  # minus the score, the positive weight, the negative weight
FEWEST_RUN_ROWS = 1 << 16
MARK_ROWS = 256  # a run's index holds one score in this many


def sorted_rows(parts: list[F64]) -> F64:
    """Sort the rows, and add up those with one score."""
    rows = np.concatenate([np.empty((0, 3)), *parts])
    rows = rows[np.argsort(rows[:, 0])]
    starts = np.flatnonzero(np.diff(rows[:, 0], prepend=np.nan) != 0)
    result = np.add.reduceat(rows, starts) if len(rows) else rows
    result[:, 0] = rows[starts, 0]
    return result


class SortedScores:
    def __init__(self, memory_limit: int, folder: str | None) -> None:
        self.memory_limit, self.folder = memory_limit, folder
        self.run_rows = max(memory_limit // 512 // ROW_BYTES, FEWEST_RUN_ROWS)
        self.file = tempfile.SpooledTemporaryFile(max(memory_limit // 64, 1), dir=folder)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.runs: list[tuple[int, int, F64]] = []  # first row, rows, index
        self.pending: list[F64] = []
        self.pending_rows = self.written_rows = 0

    def __iadd__(self, parts: Iterable[tuple[F64, F64, F64]]) -> "SortedScores":
        """Each part has scores, and their positive and negative weights."""
        for scores, positive, negative in parts:
            self.pending.append(np.column_stack([-scores, positive, negative]))
            self.pending_rows += len(scores)
            if self.pending_rows >= self.run_rows:
                self.write_run()
        return self

    def write_run(self) -> None:
        run, self.pending, self.pending_rows = sorted_rows(self.pending), [], 0
        with temporary_space(self.folder):
            self.file.seek(self.written_rows * ROW_BYTES)
            self.file.write(run.tobytes())
        self.runs.append((self.written_rows, len(run), run[::MARK_ROWS, 0].copy()))
        self.written_rows += len(run)

    def read(self, run: tuple[int, int, F64], low: float, high: float) -> F64:
        first, count, index = run
        start, stop = (int(at) * MARK_ROWS for at in np.searchsorted(index, [low, high], "right"))
        start = max(start - MARK_ROWS, 0)
        with temporary_space(self.folder):
            self.file.seek((first + start) * ROW_BYTES)
            rows = np.frombuffer(self.file.read((min(stop, count) - start) * ROW_BYTES))
        rows = rows.reshape(-1, 3)
        return rows[(rows[:, 0] > low) & (rows[:, 0] <= high)]

    def __iter__(self) -> Iterator[tuple[F64, F64, F64]]:
        """Distinct scores from high to low, with the positive and negative weight at each."""
        if self.pending:
            self.write_run()
        marks = np.sort(np.concatenate([[], *(index for _, _, index in self.runs)]))
        step = self.run_rows // MARK_ROWS
        for low, high in pairwise([-np.inf, *marks[step::step], np.inf]):
            rows = sorted_rows([self.read(run, low, high) for run in self.runs])
            yield -rows[:, 0], rows[:, 1], rows[:, 2]

    def auc_sums(self) -> tuple[float, float, float]:
        """The weight of rightly ordered pairs, of the positives, and of the negatives."""
        ordered = positives = negatives = 0.0
        for _, positive, negative in self:
            above = positives + np.cumsum(positive) - positive / 2  # a tie counts half
            ordered += float((above * negative).sum())
            positives, negatives = positives + positive.sum(), negatives + negative.sum()
        return ordered, positives, negatives

    def __getstate__(self) -> tuple[int, list[tuple[F64, F64, F64]]]:
        return self.memory_limit, list(self)

    def __setstate__(self, state: tuple[int, list[tuple[F64, F64, F64]]]) -> None:
        SortedScores.__init__(self, state[0], None)
        self += state[1]
