"""How many threads may learn at once, and how long they may keep their steps to themselves.

A thread steps without seeing the others' latest steps. If those have corrected the same error
already, the steps overshoot together. That is harmless while the number of unseen rows, times
the effect of one row's step on another row's gradient, stays well below 1. The effect is large
early on, for regression, and for large k or -r, so it is measured and not assumed.
"""

from dataclasses import dataclass

import numpy as np

from ffmcli.core.arrays import F64, I32, spans
from ffmcli.core.rows import Block
from ffmcli.native.rowloop import Learner

PROBE_ROWS = range(48, 193)  # two thirds are learned from, and the others are watched
PROBE_GROUPS = 8
SAFE_EFFECT = 0.2  # of all unseen steps together
MOST_UNSEEN_ROWS = 1024
SHORTEST_INTERVAL = 4  # merging more often costs more than sharing


def probe(learner: Learner, block: Block) -> tuple[int, F64, float]:
    """Learn from the block's first rows.

    Return their number, their summed loss and weight, and how many rows may go unseen.
    """
    count = min(len(block), PROBE_ROWS[-1])
    learned = count * 2 // 3
    watched = block.starts[learned:count]
    totals, changes, squares = np.zeros(2), 0.0, 0.0
    before = learner.gradients(block.words, watched)
    with np.errstate(all="ignore"):
        for group in spans(learned, learned // PROBE_GROUPS):
            totals += learner.learn(block.words, block.starts[group])
            after = learner.gradients(block.words, watched)
            # Independent steps add up in their squares.
            changes += np.square(after - before).sum() / (group.stop - group.start)
            squares += np.square(before).sum()
            before = after
        tolerance = SAFE_EFFECT * np.sqrt(np.divide(squares, changes))
    return learned, totals, min(float(tolerance), MOST_UNSEEN_ROWS) if tolerance > 1 else 1


@dataclass(frozen=True)
class Sharing:
    threads: int
    bias_interval: int  # rows between a thread's merges of its bias
    intervals: I32  # uses between its merges of each feature that it copies

    @classmethod
    def within(cls, tolerance: float, threads: int, frequencies: F64) -> "Sharing":
        """`frequencies` are the commonest features' shares of the rows, in falling order."""
        threads = max(min(threads, int(tolerance)), 1)
        # AdaGrad's step, and so the effect of each use, falls with the root of a feature's count.
        intervals = (tolerance / threads * np.sqrt(np.minimum(frequencies, 1))).astype(np.int32)
        worthwhile = np.logical_and.accumulate(intervals >= SHORTEST_INTERVAL)
        return cls(threads, int(tolerance / threads), intervals[worthwhile])
