"""Lists the pairs of entries that share a row, in batches of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ffmcli.rows.unpacked import Unpacked
from ffmcli.util.arrays import F64, I64, Mask, ranges, run_starts
from ffmcli.util.caching import cached_property


@dataclass(frozen=True)
class EntryPairs:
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

    def only(self, kept: Mask) -> "EntryPairs":
        bounds = np.unique(np.append(0, np.cumsum(kept))[self.bounds])
        return EntryPairs(self.left[kept], self.right[kept], bounds)

    def take(self, segments: slice) -> "EntryPairs":
        bounds = self.bounds[segments.start : segments.stop + 1]
        part = slice(bounds[0], bounds[-1])
        return EntryPairs(self.left[part], self.right[part], bounds - bounds[0])


def batches(sizes: I64, limit: int) -> Iterator[slice]:
    """Consecutive items whose sizes add up to at most `limit`, or else a single item."""
    ends, start = np.cumsum(sizes), 0
    while start < len(sizes):
        stop = int(np.searchsorted(ends, ends[start] - sizes[start] + limit, "right"))
        yield slice(start, start := max(stop, start + 1))


def stable_order(keys: I64) -> I64:
    """NumPy has a radix sort for keys of 16 bits."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")


class PairIndex:
    """An entry's partners are the others of its row, in its own group or a later one."""

    def __init__(self, rows: Unpacked, groups: I64) -> None:
        self.rows, self.groups, self.group_count = rows, groups, int(groups.max()) + 1
        keys = rows.row_of * self.group_count + groups
        self.by_row = np.argsort(keys, kind="stable")  # and then by group
        starts = run_starts(keys[self.by_row])
        self.first_partners: I64 = np.empty_like(keys)  # as positions in `by_row`
        self.first_partners[self.by_row] = np.repeat(starts, np.diff(starts, append=len(keys)))
        self.row_ends: I64 = rows.starts + rows.counts

    def partner_counts(self, entries: I64 | slice) -> I64:
        return self.row_ends[self.rows.row_of[entries]] - self.first_partners[entries]

    def partners(self, entries: I64) -> tuple[I64, I64]:
        """Positions in `entries`, and a partner for each. An entry counts as its own partner."""
        counts = self.partner_counts(entries)
        partners = self.by_row[ranges(self.first_partners[entries], counts)]
        return np.repeat(np.arange(len(entries)), counts), partners

    def segmented(self, left: I64, right: I64) -> EntryPairs:
        left, right = left[distinct := left != right], right[distinct]
        keys = self.groups[left]
        keys = (keys - keys[:1]) * self.group_count + self.groups[right]
        order = stable_order(keys)
        return EntryPairs(left[order], right[order], np.append(run_starts(keys[order]), len(keys)))

    def all_pairs(self, limit: int) -> Iterator[EntryPairs]:
        """About `limit` pairs at a time. A segment is never split, so a batch may have more."""
        by_group = stable_order(self.groups)
        bounds = np.append(0, np.cumsum(np.bincount(self.groups)))
        sizes = np.bincount(self.groups, self.partner_counts(slice(None))).astype(np.int64)
        for part in batches(sizes, limit):
            own = by_group[bounds[part.start] : bounds[part.stop]]
            if sizes[part.start] > limit:
                yield from self.pairs_of_large_group(own, limit)
            else:
                positions, partners = self.partners(own)
                yield self.segmented(own[positions], partners)

    def pairs_of_large_group(self, own: I64, limit: int) -> Iterator[EntryPairs]:
        """The group's entries in one row have the same partners, which are listed only once."""
        firsts = run_starts(self.rows.row_of[own])
        counts = np.diff(firsts, append=len(own))
        rows, partners = self.partners(own[firsts])
        order = stable_order(self.groups[partners])
        bounds = np.append(0, np.cumsum(np.bincount(self.groups[partners])))
        sizes = np.bincount(self.groups[partners], counts[rows]).astype(np.int64)
        for part in batches(sizes, limit):
            chosen = order[bounds[part.start] : bounds[part.stop]]
            repeats = counts[rows[chosen]]
            yield self.segmented(
                own[ranges(firsts[rows[chosen]], repeats)], np.repeat(partners[chosen], repeats)
            )
