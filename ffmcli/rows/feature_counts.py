"""Counts the features of packed rows, on several threads."""

import queue
from collections.abc import Iterable

import numpy as np

from ffmcli.native import packing
from ffmcli.native.rowloop import count_plain_rows
from ffmcli.rows.rows import Block
from ffmcli.util.arrays import spans
from ffmcli.util.workers import run_all

BYTES_PER_COUNTED_FEATURE = 48
FEATURES_AT_ONCE = 1 << 15
NEVER = np.uint64(2**64 - 1)


class FeatureCounts:
    """`packing.tally` describes the arrays."""

    def __init__(self, features: int, fields: int) -> None:
        self.usage = np.zeros((features, 2), np.uint64)
        self.excess = np.zeros((features, 3))
        self.first_fields = np.empty(features, np.uint64)
        self.first_uses = np.full(fields, NEVER)
        self.plain_rows = np.zeros(2, np.int64)

    @classmethod
    def of(
        cls, blocks: Iterable[Block], features: int, fields: int, threads: int
    ) -> "FeatureCounts":
        """Each thread counts into its own arrays. Which blocks it got leaves no trace in the sum,
        but for the last bits of `excess`."""
        total, *others = counters = [cls(features, fields) for _ in range(threads)]
        idle: queue.SimpleQueue[FeatureCounts] = queue.SimpleQueue()
        for counter in counters:
            idle.put(counter)

        def count(job: tuple[FeatureCounts, int, Block]) -> None:
            own, number, block = job
            arrays = own.usage, own.first_fields, own.excess, own.first_uses if fields else None
            try:
                packing.tally(block.words, block.starts, number, *arrays)
                own.plain_rows += count_plain_rows(block.words, block.starts)
            finally:
                idle.put(own)

        run_all(count, ((idle.get(), *job) for job in enumerate(blocks)), threads)
        run_all(lambda part: total.add(others, part), spans(features, FEATURES_AT_ONCE), threads)
        np.min([counter.first_uses for counter in counters], axis=0, out=total.first_uses)
        total.plain_rows = np.sum([counter.plain_rows for counter in counters], axis=0)
        return total

    def add(self, others: list["FeatureCounts"], part: slice) -> None:
        usage, first = self.usage[part], self.first_fields[part]
        first[usage[:, 0] == 0] = NEVER
        for other in others:
            np.minimum(first, other.first_fields[part], out=first, where=other.usage[part, 0] > 0)
            usage[:, 0] += other.usage[part, 0]
            usage[:, 1] |= other.usage[part, 1]
            self.excess[part] += other.excess[part]
