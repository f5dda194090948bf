"""Finds numbers that lie so far from all others that they would decide the fit.

A heavy tail, as of revenue, has large values too, but they thin out by degrees. So wild ones must
be cut off by a gap, and the heavier the tail below them, the wider that gap must be. They must also
be few, or repeat one number, as a code for a missing value does.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.util.arrays import F64
from ffmcli.util.moments import Moments

MOST_OUTLIERS, OUTLIER_SHARE = 100, 0.005
FEWEST_OTHERS = 10
GAP = 5  # times the furthest of the other values, for each standard deviation that it lies out
MOST_CODES = 3
# Times the furthest of the others. A price list has a few repeated values too, and mostly zeros.
SEVERAL_CODES_GAP, PRICE_LIST_GAP = 100, 1000
FEWEST_LEVELS = 4  # distinct values of the others, or they may be such a list
FEW_EFFECTIVE_ROWS, EFFECTIVE_SHARE = 100, 0.05
# Weights that balance two classes give half of all weight to the rarer one.
MOST_BALANCED_SHARE, FEWEST_IN_CLASS = 0.9, 5


@dataclass(frozen=True)
class WildValues:
    values: Moments
    worst: float
    place: str  # of the worst
    others: Moments
    is_code: bool  # they are many, and repeat

    def describe(self, noun: str) -> str:
        return (
            f"{self.place}: the {noun} {self.worst:.9g} is far from the others, which lie between "
            f"{self.others.lowest:.9g} and {self.others.highest:.9g}, and would decide the whole "
            f"fit{self.more_like_it}"
        )

    @property
    def more_like_it(self) -> str:
        return f", with {self.values.rows - 1:,} more like it" if self.values.rows > 1 else ""

    @property
    def cure(self) -> str:
        if self.is_code:
            return "if it stands for a missing value, leave it out, or add --on-error skip"
        return "correct or cap it, or add --on-error skip"


def squares_around(values: Moments, centre: float) -> float:
    distance = values.mean - centre
    return values.squares + values.weight * distance * distance


def repeated(values: F64, counts: F64) -> Moments:
    """Return the moments of values that occur so many times each."""
    return replace(Moments.of(values, counts), rows=int(counts.sum()))


class Tails:
    """The most extreme distinct values at both ends, and the moments of those between."""

    def __init__(self) -> None:
        self.ends, self.counts, self.middle = np.empty(0), np.empty(0), Moments()
        self.lowest_place = self.highest_place = ""

    def add(self, values: F64, place: Callable[[int], str]) -> None:
        """NaN stands for a row that does not count."""
        usable = values[~np.isnan(values)]
        if not len(usable):
            return
        lowest, highest = usable.min(), usable.max()
        if lowest == highest and lowest in self.ends:  # as for rows without weights
            self.counts[self.ends == lowest] += len(usable)
            return
        if lowest < self.ends.min(initial=math.inf):
            self.lowest_place = place(int(np.nanargmin(values)))
        if highest > self.ends.max(initial=-math.inf):
            self.highest_place = place(int(np.nanargmax(values)))
        if self.middle.rows:  # most values need no sorting
            is_inner = (usable > self.ends[MOST_OUTLIERS - 1]) & (usable < self.ends[MOST_OUTLIERS])
            self.middle += Moments.of(usable[is_inner], np.ones(np.count_nonzero(is_inner)))
            usable = usable[~is_inner]
        new, new_counts = np.unique(usable, return_counts=True)
        ends, numbers = np.unique(np.append(self.ends, new), return_inverse=True)
        counts = np.bincount(numbers, np.append(self.counts, new_counts)).astype(np.float64)
        inner = slice(MOST_OUTLIERS, -MOST_OUTLIERS)
        self.middle += repeated(ends[inner], counts[inner])
        self.ends, self.counts = np.delete(ends, inner), np.delete(counts, inner)

    def centre(self, known: Moments) -> float:
        """Return the median, with the middle values and the `known` ones at their means."""
        values = np.append(self.ends, [self.middle.mean, known.mean])
        order = np.argsort(values)
        below = np.cumsum(np.append(self.counts, [self.middle.rows, known.rows])[order])
        return float(values[order[np.searchsorted(below, below[-1] / 2)]])

    def candidates(self, centre: float, known: Moments, gap: float = GAP) -> Iterator[WildValues]:
        """Yield each set of the furthest values that a gap cuts off, the largest set first.

        `known` are earlier values, which are taken to be right. The set is at least `gap` times
        as far out as the others.
        """
        order = np.argsort(-np.abs(self.ends - centre), kind="stable")
        ends, counts, between = self.ends[order], self.counts[order], self.middle + known
        distances, total = np.append(np.abs(ends - centre), 0), int(counts.sum()) + between.rows
        few = min(math.ceil(OUTLIER_SHARE * total), MOST_OUTLIERS)
        for size in np.flatnonzero(distances[:-1] > gap * distances[1:])[::-1] + 1:
            values = repeated(ends[:size], counts[:size])
            others = between + repeated(ends[size:], counts[size:])
            if others.rows < max(FEWEST_OTHERS, values.rows + 1):
                continue
            spread = math.sqrt(squares_around(others, centre) / others.weight)
            if not spread:
                continue
            reach = max(others.highest - centre, centre - others.lowest)
            needed, is_code = max(gap, GAP * reach / spread), values.rows > few
            if is_code:
                needed = max(needed, gap_for_codes(counts[:size], few, counts[size:], self.middle))
            if distances[size - 1] > needed * reach:
                place = self.highest_place if ends[0] > centre else self.lowest_place
                yield WildValues(values, float(ends[0]), place, others, is_code)


def gap_for_codes(counts: F64, few: int, other_counts: F64, middle: Moments) -> float:
    """Return the gap past which many far values are codes. The counts are by distinct value."""
    left_over = counts.sum() - np.cumsum(np.sort(counts)[::-1])
    codes = 1 + np.count_nonzero(left_over > few)
    if codes > MOST_CODES:
        return math.inf
    other_rows = other_counts.sum() + middle.rows
    if len(other_counts) < FEWEST_LEVELS or 2 * other_counts.max() > other_rows:
        return PRICE_LIST_GAP
    return GAP if codes == 1 else SEVERAL_CODES_GAP


@np.errstate(over="ignore", invalid="ignore")
def wild_labels(tails: Tails, earlier: Moments | None) -> WildValues | None:
    """Find labels that hold more of the squared error than all others together."""
    if not len(tails.ends):
        return None
    known = Moments()
    if earlier and math.isfinite(earlier.highest - earlier.lowest):
        known = earlier.in_units_of(earlier.weight / earlier.rows)
    for found in tails.candidates(tails.centre(known), known):
        others = found.others
        # Against the earlier rows too, one day's wild label would seem harmless.
        if squares_around(found.values, others.mean) > others.variance * (others.rows - known.rows):
            return found
    return None


def few_effective_rows(weight: float, squares: float, rows: int) -> bool:
    """Return whether Kish's effective sample size is small."""
    return weight**2 / squares < min(FEW_EFFECTIVE_ROWS, EFFECTIVE_SHARE * rows)


def wild_weights(tails: Tails) -> WildValues | None:
    """Find weights so large that all other rows together would count as a few."""
    for found in tails.candidates(0, Moments()):
        wild, everything = found.values, found.values + found.others
        weight, squares = everything.mean * everything.rows, squares_around(everything, 0)
        may_be_a_class = (
            wild.rows >= FEWEST_IN_CLASS and wild.mean * wild.rows < MOST_BALANCED_SHARE * weight
        )
        if few_effective_rows(weight, squares, found.others.rows) and not (
            may_be_a_class or found.is_code
        ):
            return found
    return None
