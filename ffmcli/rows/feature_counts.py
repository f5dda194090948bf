"""Counts the features of packed rows, on several threads."""

import queue
from collections.abc import Iterable

import numpy as np

from ffmcli.native import packing
from ffmcli.rows.rows import Block
from ffmcli.util.arrays import spans
from ffmcli.util.workers import run_all

BYTES_PER_COUNTED_FEATURE = 64
FEATURES_AT_ONCE = 1 << 15
NEVER = np.uint64(2**64 - 1)


class FeatureCounts:
    """`packing.tally` describes the arrays."""

    def __init__(self, features: int, fields: int, weighs: bool) -> None:
        self.usage = np.zeros((features, 2), np.uint64)
        self.label_sums = np.zeros(features)
        self.excess = np.zeros((features, 3))
        self.first_fields = np.empty(features, np.uint64)
        self.first_uses = np.full(fields, NEVER)
        self.weight_sums = np.zeros(features) if weighs else None
        self.rows = self.unit_rows = self.used_fields = 0

    @classmethod
    def of(
        cls, blocks: Iterable[Block], features: int, fields: int, threads: int, weighs: bool = False
    ) -> "FeatureCounts":
        """Each thread counts into its own arrays. Which blocks it got leaves no trace in the sum,
        but for the last bits of the floats."""
        total, *others = counters = [cls(features, fields, weighs) for _ in range(threads)]
        idle: queue.SimpleQueue[FeatureCounts] = queue.SimpleQueue()
        for counter in counters:
            idle.put(counter)

        def count(job: tuple[FeatureCounts, int, Block]) -> None:
            own, number, block = job
            try:
                own.count(block, number)
            finally:
                idle.put(own)

        run_all(count, ((idle.get(), *job) for job in enumerate(blocks)), threads)
        run_all(lambda part: total.add(others, part), spans(features, FEATURES_AT_ONCE), threads)
        np.min([counter.first_uses for counter in counters], axis=0, out=total.first_uses)
        for other in others:
            total.rows += other.rows
            total.unit_rows += other.unit_rows
            total.used_fields += other.used_fields
        return total

    def count(self, block: Block, number: int) -> None:
        unit_rows, used_fields = packing.tally(
            block.words,
            block.starts,
            number,
            self.usage,
            self.first_fields,
            self.label_sums,
            self.excess,
            self.first_uses if len(self.first_uses) else None,
            self.weight_sums,
        )
        self.rows += len(block)
        self.unit_rows += unit_rows
        self.used_fields += used_fields

    def add(self, others: list["FeatureCounts"], part: slice) -> None:
        usage, first = self.usage[part], self.first_fields[part]
        first[usage[:, 0] == 0] = NEVER
        for other in others:
            np.minimum(first, other.first_fields[part], out=first, where=other.usage[part, 0] > 0)
            usage[:, 0] += other.usage[part, 0]
            usage[:, 1] |= other.usage[part, 1]
            self.label_sums[part] += other.label_sums[part]
            if self.weight_sums is not None and other.weight_sums is not None:
                self.weight_sums[part] += other.weight_sums[part]
            if other.unit_rows < other.rows:  # else its pages of zeros take no memory
                self.excess[part] += other.excess[part]
