"""An even sample of a stream's rows, small enough to list every pair of entries."""

from collections.abc import Iterable

import numpy as np

from ffmcli.core.arrays import F64
from ffmcli.core.errors import DataError, OptionError, counted
from ffmcli.core.splits import hashed
from ffmcli.insight.unpacked import Unpacked

PAIRS = 20e6
# Without fields all pairs are in memory together, not a field's at a time.
UNGROUPED_COST = 6
MOST_ENTRIES = 2000


class Sample:
    """Keeps the rows with the lowest hashes, and the row numbered `wanted`, from 0."""

    def __init__(self, size: int | None, pair_cost: float, wanted: int | None) -> None:
        self.size, self.pair_cost, self.wanted = size, pair_cost, wanted
        self.budget, self.seen = size or PAIRS, 0

    def costs(self, rows: Unpacked) -> F64:
        if self.size:
            return np.ones(len(rows))
        return np.asarray(10 + rows.counts * (2 + self.pair_cost * rows.counts / 2))

    def trimmed(self, rows: Unpacked) -> Unpacked:
        order = np.argsort(np.where(rows.numbers == self.wanted, -1, hashed(rows.numbers, 0)))
        fitting = np.searchsorted(np.cumsum(self.costs(rows)[order]), self.budget, "right")
        return rows.take(np.sort(order[: max(int(fitting), 1)]))

    def draw(self, blocks: Iterable[Unpacked], name: str) -> Unpacked:
        held: list[Unpacked] = []
        cost = 0.0
        for rows in blocks:
            if self.pair_cost and rows.counts.max(initial=0) > MOST_ENTRIES:
                raise DataError(
                    f"{name}: row {rows.numbers[rows.counts.argmax()] + 1} has more than "
                    f"{MOST_ENTRIES:,} entries, the limit for explaining"
                )
            held.append(rows)
            self.seen, cost = self.seen + len(rows), cost + float(self.costs(rows).sum())
            if cost > 2 * self.budget:
                held, cost = [self.trimmed(Unpacked.joined(held))], self.budget
        if not self.seen:
            raise DataError(f"{name}: it is empty: there are no rows")
        sample = self.trimmed(Unpacked.joined(held))
        if self.wanted is not None and self.wanted not in sample.numbers:
            raise OptionError(
                f"--row {self.wanted + 1} is not among the {counted(self.seen, 'good row')} "
                f"of {name}"
            )
        return sample
