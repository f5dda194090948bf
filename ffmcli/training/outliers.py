"""Finds a few labels or weights that lie so far from all others that they would decide the fit.

A heavy tail, as of revenue, has large values too, but they thin out by degrees. So the few must be
cut off by a gap, and the heavier the tail below them, the wider that gap must be.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ffmcli.util.arrays import F64
from ffmcli.util.moments import Moments

MOST_OUTLIERS, OUTLIER_SHARE = 100, 0.005
FEWEST_OTHERS = 10
GAP = 5  # times the furthest of the other values, for each standard deviation that it lies out
FEW_EFFECTIVE_ROWS, EFFECTIVE_SHARE = 100, 0.05
# Weights that balance two classes give half of all weight to the rarer one.
MOST_BALANCED_SHARE, FEWEST_IN_CLASS = 0.9, 5


@dataclass(frozen=True)
class WildValues:
    count: int
    worst: float
    place: str  # of the worst
    low: float  # the range of the others
    high: float


def unweighted(values: F64) -> Moments:
    return Moments.of(values, np.ones(len(values)))


class Tails:
    """The most extreme values at both ends, and the moments of those between."""

    def __init__(self) -> None:
        self.ends, self.middle = np.empty(0), Moments()
        self.lowest_place = self.highest_place = ""

    def add(self, values: F64, place: Callable[[int], str]) -> None:
        """NaN stands for a row that does not count."""
        usable = values[~np.isnan(values)]
        if not len(usable):
            return
        if usable.min() < self.ends.min(initial=math.inf):
            self.lowest_place = place(int(np.nanargmin(values)))
        if usable.max() > self.ends.max(initial=-math.inf):
            self.highest_place = place(int(np.nanargmax(values)))
        self.ends = np.concatenate([self.ends, usable])
        if len(self.ends) > 2 * MOST_OUTLIERS:
            ordered = np.partition(self.ends, [MOST_OUTLIERS, -MOST_OUTLIERS])
            self.middle += unweighted(ordered[MOST_OUTLIERS:-MOST_OUTLIERS])
            self.ends = np.concatenate([ordered[:MOST_OUTLIERS], ordered[-MOST_OUTLIERS:]])

    def candidates(self, centre: float, known: Moments) -> list[tuple[F64, Moments]]:
        """Each set of the furthest values that a gap cuts off, with the moments of the others.
        The largest set comes first. `known` are earlier values, which are taken to be right."""
        ends = self.ends[np.argsort(-np.abs(self.ends - centre), kind="stable")]
        distances, between = np.abs(ends - centre), self.middle + known
        total = len(ends) + between.rows
        most = min(math.ceil(OUTLIER_SHARE * total), MOST_OUTLIERS, total - FEWEST_OTHERS)
        found = []
        for count in range(min(most, len(ends)), 0, -1):
            if count < len(ends) and distances[count - 1] <= GAP * distances[count]:
                continue
            others = between + unweighted(ends[count:])
            spread = math.sqrt(others.variance + (others.mean - centre) ** 2)
            reach = max(others.highest - centre, centre - others.lowest)
            if spread and distances[count - 1] > GAP * reach * reach / spread:
                found.append((ends[:count], others))
        return found

    def outliers(self, values: F64, others: Moments) -> WildValues:
        worst = float(values[0])
        place = self.highest_place if worst > others.highest else self.lowest_place
        return WildValues(len(values), worst, place, others.lowest, others.highest)


@np.errstate(over="ignore", invalid="ignore")
def wild_labels(tails: Tails, earlier: Moments | None) -> WildValues | None:
    """Find labels that hold more of the squared error than all others together."""
    if not len(tails.ends):
        return None
    known = Moments()
    if earlier and math.isfinite(earlier.highest - earlier.lowest):
        known = earlier.in_units_of(earlier.weight / earlier.rows)
    between = tails.middle + known
    centre = between.mean if between.rows else float(np.median(tails.ends))
    for values, others in tails.candidates(centre, known):
        # Against the earlier rows too, one day's wild label would seem harmless.
        if np.square(values - others.mean).sum() > others.variance * (others.rows - known.rows):
            return tails.outliers(values, others)
    return None


def few_effective_rows(weight: float, squares: float, rows: int) -> bool:
    """Return whether Kish's effective sample size is small."""
    return weight**2 / squares < min(FEW_EFFECTIVE_ROWS, EFFECTIVE_SHARE * rows)


def wild_weights(tails: Tails) -> WildValues | None:
    """Find weights so large that all other rows together would count as a few."""
    for values, others in tails.candidates(0, Moments()):
        weight = float(values.sum()) + others.mean * others.rows
        squares = float(np.square(values).sum()) + others.squares + others.mean**2 * others.rows
        may_be_a_class = (
            len(values) >= FEWEST_IN_CLASS and values.sum() < MOST_BALANCED_SHARE * weight
        )
        if few_effective_rows(weight, squares, others.rows) and not may_be_a_class:
            return tails.outliers(values, others)
    return None
