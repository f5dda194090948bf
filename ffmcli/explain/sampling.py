"""An even sample of a stream's rows, small enough to list every pair of entries."""

from collections.abc import Iterable

import numpy as np

from ffmcli.model.model import Model
from ffmcli.model_io.naming import trees_of
from ffmcli.rows.splits import hashed
from ffmcli.rows.unpacked import Unpacked
from ffmcli.util.arrays import F64, I64, run_starts
from ffmcli.util.errors import DataError, OptionError, counted
from ffmcli.util.memory import Ledger

PAIRS = 20e6
DRAWS_A_PAIR = 8  # their vectors take about as long as the rest of the work on a pair
TREES_A_PAIR = 2  # walking them takes about as long
UNGROUPED_COST = 6  # without fields, all pairs may be in memory together
MOST_ENTRIES = 2000
# Measured peaks of explaining. Pairs count only for the two fields that have the most.
BYTES_PER_ROW, BYTES_PER_ENTRY, BYTES_PER_PAIR = 100, 190, 150


def largest_fields(rows: Unpacked) -> I64:
    """The most entries that each row has in one field."""
    keys = np.sort(rows.row_of << 16 | rows.fields)
    starts, largest = run_starts(keys), np.zeros(len(rows), np.int64)
    np.maximum.at(largest, keys[starts] >> 16, np.diff(starts, append=len(keys)))
    return largest


class Sample:
    """Keeps the rows with the lowest hashes, and the row numbered `wanted`, from 0.

    Without a `size`, it keeps as many as have PAIRS pairs and fit in memory.
    """

    def __init__(self, model: Model, size: int | None, wanted: int | None, memory: Ledger) -> None:
        self.size, self.wanted, self.memory = size, wanted, memory
        self.has_fields = model.vocabulary.has_fields
        self.has_pairs = model.settings.model.has_pairs
        draws = model.columns // model.settings.outputs
        self.budget, self.seen = size or PAIRS / max(draws / DRAWS_A_PAIR, 1), 0
        trees = trees_of(model)
        self.cross_bytes = 8 * len(trees.statistics.members) if trees else 0  # for each row
        self.tree_cost = len(trees.forest.roots) / model.columns / TREES_A_PAIR if trees else 0
        self.lengths: set[int] = set()  # has one member while all rows are equally long
        self.cutoff = np.iinfo(np.int64).max  # the lowest hash that has been dropped
        self.cut_by_memory = False
        self.room = memory.free - memory.free // 5  # the rest is for the report

    def costs(self, rows: Unpacked) -> F64:
        if self.size:
            return np.ones(len(rows))
        pair_cost = 0
        if self.has_pairs:
            pair_cost = 1 if self.has_fields else UNGROUPED_COST
        return np.asarray(10 + self.tree_cost + rows.counts * (2 + pair_cost * rows.counts / 2))

    def row_bytes(self, rows: Unpacked) -> I64:
        sizes = BYTES_PER_ROW + self.cross_bytes + BYTES_PER_ENTRY * rows.counts
        if not self.has_pairs:
            return sizes
        grouped_by_position = not self.has_fields and len(self.lengths) == 1
        return sizes + BYTES_PER_PAIR * (1 if grouped_by_position else largest_fields(rows) ** 2)

    def hashes(self, rows: Unpacked) -> I64:
        return np.where(rows.numbers == self.wanted, -1, hashed(rows.numbers, 0))

    def trimmed(self, rows: Unpacked) -> Unpacked:
        hashes, sizes = self.hashes(rows), self.row_bytes(rows)
        order = np.argsort(hashes)
        costs, sizes = np.cumsum(self.costs(rows)[order]), np.cumsum(sizes[order])
        count = max(int(np.searchsorted(costs, self.budget, "right")), 1)
        fitting = int(np.searchsorted(sizes, self.room, "right"))
        short = False
        if fitting < min(count, len(rows)):
            if self.size:
                what = f"a sample of {counted(count, 'row')}"
                self.memory.check(what, int(sizes[count - 1]), "lower --sample")
            else:
                short = True
                largest = int(np.diff(sizes[: fitting + 1], prepend=0).max())
                self.memory.check("the pairs of a single row", largest)
                count = max(fitting, 1)
        if count < len(rows):
            self.cutoff, self.cut_by_memory = hashes[order[count]], short
        return rows.take(np.sort(order[:count]))

    def draw(self, blocks: Iterable[Unpacked], name: str) -> Unpacked:
        held: list[Unpacked] = []
        cost, entries = 0.0, 0
        for rows in blocks:
            if self.has_pairs and rows.counts.max(initial=0) > MOST_ENTRIES:
                raise DataError(
                    f"{name}: row {rows.numbers[rows.counts.argmax()] + 1} has more than "
                    f"{MOST_ENTRIES:,} entries, the limit for explaining"
                )
            self.seen += len(rows)
            if len(rows):
                self.lengths |= {int(rows.counts.min()), int(rows.counts.max())}
            held.append(rows := rows.take(self.hashes(rows) < self.cutoff))
            cost, entries = cost + self.costs(rows).sum(), entries + len(rows) + len(rows.values)
            if cost > 2 * self.budget or entries * BYTES_PER_ENTRY > 1.5 * self.memory.free:
                held = [self.trimmed(Unpacked.joined(held))]
                cost, entries = self.budget, len(held[0]) + len(held[0].values)
        if not self.seen:
            raise DataError(f"{name}: it is empty: there are no rows")
        sample = self.trimmed(Unpacked.joined(held))
        if self.wanted is not None and self.wanted not in sample.numbers:
            raise OptionError(
                f"--row {self.wanted + 1} is not among the {counted(self.seen, 'good row')} "
                f"of {name}"
            )
        return sample
