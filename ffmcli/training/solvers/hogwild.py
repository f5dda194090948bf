"""Hogwild: threads update the shared weights without locks.

A thread steps without seeing the others' latest steps, the more so as it works on its own copies
of frequent features. If those steps have corrected the same error already, all overshoot together.
That is harmless while the number of unseen rows, times the effect of one row's step on another
row's gradient, stays below 1. The effect is large early on, for regression, and for a large k or
-r, so it is measured and not assumed.
"""

import queue
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.model.parameters import ParameterTable
from ffmcli.native.rowloop import Learner
from ffmcli.rows.rows import Block
from ffmcli.training.plan import Plan
from ffmcli.util.arrays import F64, I64
from ffmcli.util.memory import Ledger
from ffmcli.util.workers import ordered_map

COPY_BYTES = 512 << 10  # of frequent features, for each thread
PROBE_ROWS = range(48, 193)  # two thirds are learned from, and the others are watched
PROBE_GROUPS = 8
SAFE_EFFECT = 0.5  # of all unseen steps together
MOST_UNSEEN_ROWS = 4096
SERIAL_ROWS = 512
SHORTEST_SLICE = 32  # times shorter than the longest
SHORTEST_INTERVAL = 4  # merging more often costs more than sharing


def probe(learner: Learner, block: Block, position: int = 0) -> tuple[int, F64, float]:
    """Learn from the block's first rows.

    Return their number, their summed loss and weight, and how many rows may go unseen.
    """
    count = min(len(block), PROBE_ROWS[-1])
    learned = count * 2 // 3
    watched = block.starts[learned:count]
    totals, changes, squares = np.zeros(2), 0.0, 0.0
    before = learner.gradients(block.words, watched)
    with np.errstate(all="ignore"):
        for group in block.take(slice(learned)).slices(learned // PROBE_GROUPS):
            totals += learner.learn(group.words, group.starts, position)
            position += len(group)
            after = learner.gradients(block.words, watched)
            changes += np.square(after - before).sum() / len(group)  # steps add up in squares
            squares += np.square(before).sum()
            before = after
        tolerance = SAFE_EFFECT * np.sqrt(np.divide(squares, changes))
    return learned, totals, min(float(tolerance), MOST_UNSEEN_ROWS) if tolerance > 1 else 1


@dataclass(frozen=True)
class Sharing:
    threads: int
    interval: int  # rows between a thread's merges of its bias
    due: I64  # how many features it merges at every first, second, fourth, ... of those
    serial_rows: int  # at an epoch's end, which one thread takes

    @classmethod
    def within(cls, tolerance: float, threads: int, frequencies: F64) -> "Sharing":
        """`frequencies` are the commonest features' shares of the rows, in falling order."""
        threads = max(min(threads, int(tolerance / SHORTEST_INTERVAL)), 1)
        interval = max(int(tolerance / threads), 1)
        # AdaGrad's step, and so the effect of each use, falls with the root of a feature's count.
        # So a feature may go this many uses, and a quarter as frequent a one twice as many rows.
        uses = interval * np.sqrt(np.minimum(frequencies, 1))
        uses = uses[np.logical_and.accumulate(uses >= SHORTEST_INTERVAL)]
        levels = np.maximum.accumulate(np.log2(interval / uses).astype(np.int64))
        # With long steps the loss depends on the last rows' order, so keep that of one thread.
        serial_rows = SERIAL_ROWS if tolerance < SERIAL_ROWS else 0
        return cls(threads, interval, np.bincount(levels, minlength=1).cumsum(), serial_rows)


class Hogwild:
    def __init__(self, plan: Plan, table: ParameterTable, threads: int, memory: Ledger) -> None:
        self.plan, counts = plan, plan.vocabulary.counts
        allowed = min(COPY_BYTES, memory.reserve // 8 // threads) if threads > 1 else 0
        common = counts[
            : allowed // table.feature_bytes(plan.settings, len(plan.vocabulary.field_ids))
        ]
        self.frequencies = common * plan.entries_per_row / max(int(counts.sum()), 1)
        self.learners = [table.learner(len(common), plan.weight_unit) for _ in range(threads)]
        for learner in self.learners:
            learner.least_slope = plan.least_slope
        self.sharing = Sharing.within(1, 1, self.frequencies)
        self.learned = self.next_probe = 0  # in rows of this run

    def learn(self, block: Block, position: int = 0) -> Iterator[tuple[int, F64]]:
        """Yield numbers of rows as they are done, each with their summed loss and weight.

        The rows are numbered from `position`, which seeds the rounding of 16-bit weights.
        Steps shrink as training goes on, so it probes again whenever its rows have doubled.
        """
        while len(block):
            count, due = len(block), self.next_probe - self.learned
            serial = 0 if self.plan.settings.average else self.sharing.serial_rows
            if len(self.learners) > 1 and due <= 0 and count >= PROBE_ROWS[0]:
                count, sums, tolerance = probe(self.learners[0], block, position)
                self.next_probe = 2 * self.learned + 4 * count
                threads = self.plan.threads_for(self.next_probe - self.learned, len(self.learners))
                self.sharing = Sharing.within(tolerance, threads, self.frequencies)
                yield count, sums
            elif count > serial:
                count = min(count - serial, due if due > 0 else count)
                yield from self.run(block.take(slice(count)), self.sharing, position)
            else:
                yield from self.run(block, replace(self.sharing, threads=1), position)
            block, self.learned = block.take(slice(count, None)), self.learned + count
            position += count

    def slices(self, block: Block, threads: int) -> Iterator[slice]:
        """Towards the end they get shorter, so that the threads finish together."""
        start, longest = 0, self.plan.slice_rows
        shortest = (
            longest if threads == 1 else min(longest // SHORTEST_SLICE, len(block) // threads)
        )
        while start < len(block):
            size = min(max((len(block) - start) // (2 * threads), shortest, 1), longest)
            yield slice(start, start + size)
            start += size

    def run(self, block: Block, sharing: Sharing, position: int = 0) -> Iterator[tuple[int, F64]]:
        learners = self.learners[: sharing.threads]
        idle: queue.SimpleQueue[Learner] = queue.SimpleQueue()
        for learner in learners:
            if sharing.threads > 1:
                learner.use_copies(sharing.interval, sharing.due)
            idle.put(learner)

        def learn_slice(part: slice) -> tuple[int, F64]:
            learner, starts = idle.get(), block.starts[part]
            try:
                return len(starts), np.array(
                    learner.learn(block.words, starts, position + part.start)
                )
            finally:
                idle.put(learner)

        yield from ordered_map(learn_slice, self.slices(block, sharing.threads), sharing.threads)
        for learner in learners:
            learner.flush()
