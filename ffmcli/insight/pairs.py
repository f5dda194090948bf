"""Lists the pairs of entries that share a row, in batches of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ffmcli.core.arrays import F64, I64
from ffmcli.insight.unpacked import Unpacked, ranges, run_starts


@dataclass(frozen=True)
class Pairs:
    """Sorted by their two groups, then by row. A segment is all the pairs of two groups.

    Within one group each pair comes in both orders, so that left and right are alike.
    """

    left: I64
    right: I64
    bounds: I64  # where each segment starts, and the last one ends

    @cached_property
    def sizes(self) -> I64:
        return np.diff(self.bounds)

    @cached_property
    def segments(self) -> I64:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def segment_sums(self, values: F64) -> F64:
        return np.add.reduceat(values, self.bounds[:-1])

    def take(self, segments: slice) -> "Pairs":
        bounds = self.bounds[segments.start : segments.stop + 1]
        part = slice(bounds[0], bounds[-1])
        return Pairs(self.left[part], self.right[part], bounds - bounds[0])


def batches(sizes: I64, limit: int) -> Iterator[slice]:
    """Consecutive items whose sizes add up to at most `limit`, or else a single item."""
    ends, start = np.cumsum(sizes), 0
    while start < len(sizes):
        stop = int(np.searchsorted(ends, ends[start] - sizes[start] + limit, "right"))
        yield slice(start, start := max(stop, start + 1))


class PairIndex:
    """Finds an entry's partners in a range of groups, without visiting its other partners."""

    def __init__(self, rows: Unpacked, groups: I64) -> None:
        self.rows, self.groups, self.group_count = rows, groups, int(groups.max()) + 1
        self.keys = rows.row_of * self.group_count + groups
        self.by_key = np.argsort(self.keys, kind="stable")
        self.keys.sort()

    def partners(self, entries: I64, low: I64 | int, high: int) -> tuple[I64, I64]:
        """Starts in `by_key` and counts, of each entry's row in the groups from `low` to `high`."""
        base = self.rows.row_of[entries] * self.group_count
        starts = np.searchsorted(self.keys, base + low)
        return starts, np.searchsorted(self.keys, base + high) - starts

    def pairs(self, entries: I64, low: I64 | int, high: int) -> Pairs:
        starts, counts = self.partners(entries, low, high)
        left, right = np.repeat(entries, counts), self.by_key[ranges(starts, counts)]
        left, right = left[distinct := left != right], right[distinct]
        keys = (self.groups[left] - self.groups[entries[0]]) * self.group_count + self.groups[right]
        keys = keys.astype(np.min_scalar_type(keys.max(initial=0)))  # 16 bits get a radix sort
        order = np.argsort(keys, kind="stable")
        return Pairs(left[order], right[order], np.append(run_starts(keys[order]), len(keys)))

    def all_pairs(self, limit: int) -> Iterator[Pairs]:
        """About `limit` pairs at a time. A segment is never split, so a batch may have more."""
        groups, count = self.groups, self.group_count
        by_group = np.argsort(groups, kind="stable")
        bounds = np.append(0, np.cumsum(np.bincount(groups)))
        sizes = np.bincount(groups, self.partners(np.arange(len(groups)), groups, count)[1])
        for part in batches(sizes.astype(np.int64), limit):
            own = by_group[bounds[part.start] : bounds[part.stop]]
            if sizes[part.start] > limit:
                for others in batches(self.segment_sizes(own), max(limit, len(own))):
                    yield self.pairs(own, part.start + others.start, part.start + others.stop)
            elif len(own):
                yield self.pairs(own, groups[own], count)

    def segment_sizes(self, own: I64) -> I64:
        """How many pairs one group's entries form with that group, and with each later one."""
        group, firsts = int(self.groups[own[0]]), run_starts(self.rows.row_of[own])
        starts, counts = self.partners(own[firsts], group, self.group_count)
        others = self.groups[self.by_key[ranges(starts, counts)]] - group
        repeats = np.repeat(np.diff(firsts, append=len(own)), counts)
        return np.bincount(others, repeats).astype(np.int64)
