"""Row weights, from a file with one a line, or from an array."""

from collections.abc import Callable, Iterator

import numpy as np

from ffmcli.io.inputs import find_parts
from ffmcli.io.text import Dialect, TextSource
from ffmcli.options.weight_array import LARGEST, WeightArray
from ffmcli.rows.rows import Rows
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError


class RowWeights:
    """Hands out the weights in step with the data's rows."""

    def __init__(self, given: str | WeightArray) -> None:
        self.jobs: Iterator[Callable[[], Rows]] = iter(())
        self.pending, self.taken = np.empty(0), 0
        if isinstance(given, WeightArray):
            self.name, self.pending = "weights=", given.values
        else:
            source = TextSource(given, find_parts(given), Dialect())
            self.name, self.jobs = source.name, source.jobs()

    def read_more(self) -> bool:
        job = next(self.jobs, None)
        if not job:
            return False
        rows = job()  # a lone number reads as a label
        weights = np.full(len(rows), np.nan) if rows.labels is None else rows.labels
        bad = ~((weights >= 0) & (weights <= LARGEST)) | (np.diff(rows.offsets) > 0)
        if bad.any():
            raise DataError(
                f"{rows.place(int(np.argmax(bad)))}: a line of --weights must be one number, "
                "finite and not negative"
            )
        self.pending = np.concatenate([self.pending, weights])
        return True

    def take(self, count: int) -> F64:
        while len(self.pending) < count:
            if not self.read_more():
                raise DataError(
                    f"{self.name} has {self.taken + len(self.pending):,} weights, "
                    "and the data has more rows"
                )
        weights, self.pending = self.pending[:count], self.pending[count:]
        self.taken += count
        return weights

    def finish(self) -> None:
        while not len(self.pending) and self.read_more():
            pass
        if len(self.pending):
            raise DataError(f"{self.name} has more weights than the data's {self.taken:,} rows")
