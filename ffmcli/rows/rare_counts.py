"""Counts of values that are still too rare for a feature, so that they add up over runs."""

from dataclasses import dataclass, field

import numpy as np

from ffmcli.native.idmap import IdMap
from ffmcli.rows.vocabulary import numbered
from ffmcli.util.arrays import I64, U32, U64, UNKNOWN
from ffmcli.util.caching import cached_property

CAPACITY = 1 << 20
LARGEST_COUNT = 2**32 - 1


@dataclass(frozen=True)
class RareCounts:
    """The values are in order of recency, the latest first."""

    keys: U64 = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: U32 = field(default_factory=lambda: np.empty(0, np.uint32))
    table_fingerprint: int = 0  # of the last table, so that resuming does not count it twice

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def lookup(self) -> tuple[IdMap, U32]:
        numbering, _, first = numbered(self.keys)
        return numbering, self.counts[first]

    def totals(self, keys: U64, counts: I64, is_repeat: bool) -> I64:
        """Add the earlier counts to `counts`, unless the data is a repeat and so is in them."""
        if not len(self):
            return counts
        numbering, counted = self.lookup
        found, _ = numbering.find(keys)
        earlier = np.where(found == UNKNOWN, 0, counted.take(found, mode="clip"))
        return np.asarray(np.maximum(counts, earlier) if is_repeat else counts + earlier, np.int64)

    def updated(self, seen: U64, keys: U64, totals: I64) -> "RareCounts":
        """Of the values `seen` in a run, those in `keys` are still rare.

        Past the capacity, half goes to the highest counts and half to the most recent values,
        so that a flood of either kind cannot keep the other out.
        """
        order = np.argsort(keys)  # whatever order the threads found them in
        idle = numbered(seen)[0].find(self.keys)[0] == UNKNOWN if len(self) else slice(0)
        keys = np.concatenate([keys[order], self.keys[idle]])
        counts = np.concatenate([np.minimum(totals[order], LARGEST_COUNT), self.counts[idle]])
        if len(keys) > CAPACITY:
            kept = np.zeros(len(keys), bool)
            kept[np.argsort(-counts, kind="stable")[: CAPACITY // 2]] = True
            kept[np.flatnonzero(~kept)[: CAPACITY // 2]] = True
            keys, counts = keys[kept], counts[kept]
        return RareCounts(keys, counts.astype(np.uint32))
