"""When features were last seen, and which of them a bounded model keeps.

The clock is the number of rows that the model has learned from.
"""

from dataclasses import dataclass, field

import numpy as np

from ffmcli.util.amounts import Span
from ffmcli.util.arrays import F64, I64, U64, Mask

CHECKS = 16  # within a span of --forget-after


@dataclass(frozen=True)
class Recency:
    last_seen: I64  # each feature's, by the clock
    # For a --forget-after that is a time: some readings of the clock, each with its Unix time.
    timeline: F64 = field(default_factory=lambda: np.empty((0, 2)))
    # A stream's row weights, summed and counted. They are divided by their mean so far.
    weight_sums: tuple[float, float] = (0, 0)
    # What a stream judges outliers by: the sum of those weights' squares, and the largest norm of
    # a row's values. Each is 0 if it is not known.
    row_scales: tuple[float, float] = (0, 0)


def likely_last_seen(counts: I64, rows: int, clock: int) -> I64:
    """Estimate when features were last seen, from their counts in `rows` that ended at `clock`."""
    return np.asarray(clock - rows // (np.maximum(counts, 1) + 1))


def with_reading(timeline: F64, span: Span, clock: int, now: float) -> F64:
    """Add a reading of the clock, and drop those that no later `forgotten_until` needs."""
    if not span.seconds:
        return np.empty((0, 2))
    first = max(int(np.searchsorted(timeline[:, 1], now - span.seconds, "right")) - 1, 0)
    return np.vstack([timeline[first:], [clock, max([now, *timeline[-1:, 1]])]])


def forgotten_until(span: Span, timeline: F64, clock: int, now: float) -> int:
    """Return the latest clock at which a feature that has been idle for `span` was last seen."""
    if not span.seconds:
        return clock - span.rows if span else -1
    return int(timeline[timeline[:, 1] <= now - span.seconds, 0].max(initial=-1))


def most_useful(count: int, idle: I64, counts: I64, keys: U64, eligible: Mask) -> Mask:
    """`count` of the `eligible` features: those idle the least, for how much they have learned.

    One that was seen 2^n times may be idle n + 1 times as long as one that was seen once. Keys
    break ties, so the order of the features does not matter.
    """
    if count >= eligible.sum():
        return eligible
    if count <= 0:
        return np.zeros_like(eligible)
    staleness = np.log2(np.maximum(counts, 1), dtype=np.float32) + 1
    np.divide(idle + 1, staleness, out=staleness, casting="unsafe")
    staleness[~eligible] = np.inf
    cutoff = np.partition(staleness, count - 1)[count - 1]
    kept, tied = staleness < cutoff, np.flatnonzero(staleness == cutoff)
    kept[tied[np.lexsort((keys[tied], -counts[tied]))[: count - int(kept.sum())]]] = True
    return np.asarray(kept)
