"""The difference between two models in a metric, with an interval by the jackknife.

The independent units (rows, groups or contexts) are dealt into buckets. The spread of the
difference, as each bucket in turn is left out, gives its standard error.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise, product
from typing import Any

import numpy as np

from ffmcli.model.curve_sums import group_roc_sums
from ffmcli.model.metrics import Auc, GroupAuc, Metric, quotient
from ffmcli.options.options import Resources
from ffmcli.rows.splits import hashed
from ffmcli.util.array_spool import ArraySpool
from ffmcli.util.arrays import F64, I64, Array, run_starts, spans
from ffmcli.util.sorted_sums import SortedSums

BUCKETS, CONFIDENCE = 50, 0.95
BETTER, WORSE, UNCLEAR, UNDEFINED = "better", "worse", "unclear", "undefined"
GROUP_RANGE = 2.0**47  # a float holds a bucket beside so many groups
CURVE_ROWS = 1 << 14  # these stay in the cache
CURVE_SHARE = 256  # of the memory, within the ledger's reserve


class Buckets:
    """Deals units out by a hash. The first ones get a bucket each, so that few never share one."""

    def __init__(self) -> None:
        self.first: Array = np.empty(0, np.int64)
        self.weights = np.zeros(BUCKETS)

    def deal(self, units: Array, weights: F64) -> I64:
        """`units` are whole numbers, one for each row."""
        units = hashed(units, 1)
        if len(self.first) < BUCKETS:
            known = np.append(self.first, units[weights > 0])
            self.first = known[np.sort(np.unique(known, return_index=True)[1])[:BUCKETS]]
        buckets = units % BUCKETS
        if len(self.first):
            order = np.argsort(self.first)
            nearest = order.take(np.searchsorted(self.first[order], units), mode="clip")
            buckets = np.where(self.first[nearest] == units, nearest, buckets)
        self.weights += np.bincount(buckets, weights, BUCKETS)
        return buckets

    @property
    def used(self) -> list[int]:
        return [int(bucket) for bucket in np.flatnonzero(self.weights)]

    @property
    def degrees_of_freedom(self) -> float:
        """Buckets of unequal weight count as fewer."""
        shares = self.weights / self.weights.sum()
        return max(float(1 / np.square(shares).sum()) - 1, 1)


def by_bucket(buckets: I64) -> Iterator[tuple[int, I64]]:
    """Each bucket that occurs, with its positions."""
    order = np.argsort(buckets.astype(np.uint8), kind="stable")
    for start, stop in pairwise([*run_starts(buckets[order]), len(order)]):
        yield int(buckets[order[start]]), order[start:stop]


class BucketSums(ABC):
    """One model's sums for one metric."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    @abstractmethod
    def add(self, bucket: int, sums: Any) -> None:
        """Take what `Metric.sums` gave for some rows of one bucket."""

    @abstractmethod
    def values(self, buckets: list[int]) -> F64:
        """The metric's value on all rows, and then without each of these buckets."""


class PlainSums(BucketSums):
    def __init__(self, metric: Metric) -> None:
        super().__init__(metric)
        self.sums: dict[int, F64] = {}

    def add(self, bucket: int, sums: F64) -> None:
        self.sums[bucket] = self.sums.get(bucket, 0) + sums

    def values(self, buckets: list[int]) -> F64:
        total: Any = sum(self.sums.values())
        without = (self.metric.value(total - self.sums.get(bucket, 0)) for bucket in buckets)
        return np.array([self.metric.value(total), *without])


class CurveSums(BucketSums):
    """For an area under a curve. The rows are sorted once, and gone over once for each bucket."""

    def __init__(self, metric: Metric, resources: Resources) -> None:
        super().__init__(metric)
        self.resources = resources
        # The score's key, the bucket, the positive weight and the negative one.
        self.sorted = SortedSums(resources.memory_limit, resources.tmp_dir, width=4, keys=2)

    def add(self, bucket: int, sums: list[F64]) -> None:
        self.sorted += [np.insert(rows, 1, bucket, axis=1) for rows in sums]

    def whole_ties(self) -> Iterator[F64]:
        """The sorted rows, in parts that never divide the rows of one score."""
        held = np.empty((0, 4))
        for rows in self.sorted:
            for part in spans(len(rows), CURVE_ROWS):
                held = np.concatenate([held, rows[part]])
                if last := int(np.searchsorted(held[:, 0], held[-1, 0])):
                    yield held[:last]
                    held = held[last:]
        yield held

    def values(self, buckets: list[int]) -> F64:
        spool = ArraySpool(self.resources.memory_limit // CURVE_SHARE, self.resources.tmp_dir)
        for rows in self.whole_ties():
            is_new = np.append(True, rows[1:, 0] != rows[:-1, 0])
            spool.append(np.vstack([np.cumsum(is_new) - 1, rows[:, 1:].T]))  # ranks for scores

        def without(bucket: int) -> Iterator[F64]:
            for ranks, own, positive, negative in spool:
                curve = np.where(own == bucket, 0.0, [positive, negative])
                if ranks[-1] < len(ranks) - 1:  # some scores are tied
                    curve = np.array([np.bincount(ranks.astype(np.int64), each) for each in curve])
                yield curve.T

        return np.array([self.metric.value(without(bucket)) for bucket in (-1, *buckets)])


class GroupCurveSums(BucketSums):
    """For the mean of the groups' AUCs. No group is in two buckets, so the buckets' sums add up."""

    def __init__(self, metric: Metric, resources: Resources) -> None:
        super().__init__(metric)
        self.sorted = metric.start(resources.memory_limit, resources.tmp_dir)

    def add(self, bucket: int, sums: list[F64]) -> None:
        for rows in sums:
            groups = bucket * GROUP_RANGE + rows[:, 0] % GROUP_RANGE  # which sort by bucket
            self.sorted += [np.column_stack([groups, rows[:, 1:]])]

    def values(self, buckets: list[int]) -> F64:
        parts = (
            rows[at]
            for rows in self.sorted
            for _, at in by_bucket((rows[:, 0] // GROUP_RANGE).astype(np.int64))
        )
        sums = np.zeros((BUCKETS, 2))
        for bucket, own in groupby(parts, lambda rows: int(rows[0, 0] // GROUP_RANGE)):
            sums[bucket] = group_roc_sums(own)
        total = sums.sum(axis=0)
        return np.array([quotient(*each) for each in (total, *(total - sums[buckets]))])


def bucket_sums(metric: Metric, resources: Resources) -> BucketSums:
    if isinstance(metric, GroupAuc):
        return GroupCurveSums(metric, resources)
    if isinstance(metric, Auc):
        return CurveSums(metric, resources)
    return PlainSums(metric)


def t_quantile(degrees: float) -> float:
    """The half-width of Student's interval. Its density in atan(t / root(degrees)) is a power of
    the cosine, which is easy to integrate."""
    angles = np.linspace(0, math.pi / 2, 2049)
    masses = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(CONFIDENCE * masses[-1], masses, angles[1:]))


def half_width(left_out: F64, degrees: float) -> float:
    """From a figure's values without each bucket."""
    if len(left_out) < 2:
        return math.nan
    return t_quantile(degrees) * math.sqrt((len(left_out) - 1) * left_out.var())


@dataclass(frozen=True)
class Difference:
    """NaN for what is undefined."""

    metric: Metric
    new: float
    old: float
    low: float  # of the interval for new minus old
    high: float
    verdict: str

    @classmethod
    def of(cls, new_sums: BucketSums, old_sums: BucketSums, buckets: Buckets) -> "Difference":
        metric, used = new_sums.metric, buckets.used
        new, old = new_sums.values(used), old_sums.values(used)
        degrees = buckets.degrees_of_freedom if used else math.nan

        def interval(values: F64) -> tuple[float, float]:
            width = half_width(values[1:], degrees)
            return float(values[0] - width), float(values[0] + width)

        gaps = interval(new - old)
        verdict = verdict_of(metric, gaps, interval((new + old) / 2))
        return cls(metric, float(new[0]), float(old[0]), *gaps, verdict)

    def figures(self) -> dict[str, Any]:
        return {
            "new": self.new,
            "old": self.old,
            "difference": self.new - self.old,
            "low": self.low,
            "high": self.high,
            "verdict": self.verdict,
        }


def verdict_of(metric: Metric, gaps: tuple[float, float], means: tuple[float, float]) -> str:
    """From the intervals of the two values' difference and of their mean.

    The mean matters where the best value is in the middle: whether a higher calibration is worse
    depends on which side of 1 the two are.
    """
    if not all(map(math.isfinite, (*gaps, *means))):
        return UNDEFINED
    losses = [
        metric.badness(mean + gap / 2) - metric.badness(mean - gap / 2)
        for gap, mean in product(gaps, means)
    ]
    if min(losses) > 0:
        return WORSE
    return BETTER if max(losses) < 0 else UNCLEAR
