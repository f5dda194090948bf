"""Keeps scored rows in bounded memory, for a job that goes over them again."""

from collections.abc import Iterator

import numpy as np

from ffmcli.options.options import Resources
from ffmcli.scoring.meter import SCORES_AT_ONCE
from ffmcli.util.arrays import F64, Mask, spans
from ffmcli.util.spooled import SpooledArray

# A logged row's columns. VALUE and NUMBER are the marks of `Segmenter.mark`.
LABEL, WEIGHT, GROUP, VALUE, NUMBER, SCORES = range(6)


class RowLog:
    """It has every row of the source, so that two logs of one source line up."""

    def __init__(self, outputs: int, resources: Resources) -> None:
        self.outputs, self.width = outputs, SCORES + outputs
        self.spool = SpooledArray(resources.memory_limit, resources.tmp_dir)

    def __len__(self) -> int:
        return len(self.spool) // self.width

    def add(
        self, good: Mask, outcome: tuple[F64, F64, F64], groups: F64 | None, marks: F64 | None
    ) -> None:
        """The arrays are for the `good` rows. An `outcome` is scores, labels and weights."""
        own = np.zeros((int(good.sum()), self.width))
        own[:, SCORES:], own[:, LABEL], own[:, WEIGHT] = outcome
        if groups is not None:
            own[:, GROUP] = groups
        if marks is not None:
            own[:, [VALUE, NUMBER]] = marks
        rows = np.full((len(good), self.width), np.nan)
        rows[good] = own
        self.spool.append(rows)

    def skip(self, count: int) -> None:
        self.spool.append(np.full((count, self.width), np.nan))

    def parts(self) -> Iterator[F64]:
        """A row that was skipped is all NaN."""
        for part in spans(len(self), SCORES_AT_ONCE // self.outputs):
            values = self.spool.read(part.start * self.width, part.stop * self.width)
            yield values.reshape(-1, self.width)

    def good_rows(self) -> Iterator[F64]:
        return (rows[are_good(rows)] for rows in self.parts())


def are_good(rows: F64) -> Mask:
    return np.asarray(~np.isnan(rows[:, LABEL]))
