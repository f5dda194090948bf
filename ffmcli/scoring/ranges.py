"""Cuts times into periods, and numbers into ranges with about equal numbers of rows."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from itertools import groupby, pairwise

import numpy as np

from ffmcli.encoding.cells import NO_HOUR, float_text
from ffmcli.util.arrays import F64
from ffmcli.util.sorted_sums import SortedSums

MOST_PERIODS = 36
MARKS_PER_RANGE = 1000
ROUNDING_SHARE = 0.05  # of a range's rows: so far may an edge move, to be a round number

# From a date and its hour, the period's name.
PERIODS: dict[str, Callable[[datetime.date, int], str]] = {
    "hour": lambda date, hour: f"{date} {hour % NO_HOUR:02}:00",
    "day": lambda date, _: str(date),
    "week": lambda date, _: "{:04}-W{:02}".format(*date.isocalendar()),
    "month": lambda date, _: str(date)[:7],
    "year": lambda date, _: str(date)[:4],
}


@dataclass(frozen=True)
class Ranges:
    names: list[str]
    edges: F64  # where each starts, but the first
    what: str  # for a note

    def find(self, numbers: F64) -> F64:
        return np.searchsorted(self.edges, numbers, "right").astype(np.float64)


def period_name(stamp: int, period: str) -> str:
    """`stamp` is YYYYMMDDHH. A time without a date goes by its hour."""
    day, hour = divmod(stamp, 100)
    if not day:
        return f"{hour:02}:00"
    return PERIODS[period](datetime.date(day // 10_000, day // 100 % 100, day % 100), hour)


def periods(counts: SortedSums, period: str | None) -> Ranges:
    """Unless the `period` is given, it is the shortest of which few have rows."""
    stamps = [int(stamp) for rows in counts for stamp in rows[:, 0]]
    if period:
        choices = [period]
    elif all(stamp > 100 and stamp % 100 in (0, NO_HOUR) for stamp in stamps):
        choices = [each for each in PERIODS if each != "hour"]
    else:
        choices = [*PERIODS]
    for choice in choices:
        runs = groupby(stamps, lambda stamp: period_name(stamp, choice))  # noqa: B023
        starts = [(name, next(run)) for name, run in runs]
        if len(starts) <= MOST_PERIODS:
            break
    edges = np.array([stamp for _, stamp in starts[1:]], np.float64)
    return Ranges([name for name, _ in starts], edges, f"{choice}s")


def quantiles(counts: SortedSums, count: int) -> F64:
    """The numbers at `count` evenly spaced ranks, from the lowest to the highest."""
    ranks = np.linspace(1, sum(rows[:, 1].sum() for rows in counts), count)
    found, before = [], 0.0
    for rows in counts:
        ends = before + np.cumsum(rows[:, 1])
        found.append(rows[np.searchsorted(ends, ranks[(before < ranks) & (ranks <= ends[-1])]), 0])
        before = ends[-1]
    return np.concatenate(found)


def roundest(low: float, high: float) -> float:
    """A number with as few digits as may be, above `low` and at most `high`."""
    exact = Decimal(repr(high))
    exponent = Decimal(max(abs(low), abs(high))).adjusted() + 1
    while (number := float(exact.quantize(Decimal(1).scaleb(exponent), ROUND_FLOOR))) <= low:
        exponent -= 1
    return number


def equal_ranges(counts: SortedSums, count: int) -> Ranges:
    """A number that is too common for one range's share leaves the others to the other rows."""
    marks = quantiles(counts, MARKS_PER_RANGE * count)
    edges: list[float] = []
    start = 0
    for left in range(count, 1, -1):
        size = max((len(marks) - start) // left, 1)
        last = marks[start + size - 1]
        first, stop = (int(np.searchsorted(marks, last, side)) for side in ("left", "right"))
        is_common = stop - first > size  # and so gets a range to itself
        if is_common and first > start:
            stop = first
        if stop == len(marks):
            break
        furthest = stop if is_common else min(stop + int(ROUNDING_SHARE * size), len(marks) - 1)
        edges.append(roundest(float(marks[stop - 1]), float(marks[furthest])))
        start = int(np.searchsorted(marks, edges[-1]))
    ends = ["-inf", *map(float_text, edges), "inf"]
    names = [f"[{low}, {high})" for low, high in pairwise(ends)]
    return Ranges(names, np.array(edges), "ranges")


def look_like_ids(counts: F64) -> bool:
    """For distinct numbers in order, with their counts. An id's count is unlike its neighbour's."""
    if (counts[:, 0] % 1).any():
        return False
    fewer, more = np.sort([counts[:-1, 1], counts[1:, 1]], axis=0)
    is_beyond_chance = (more - fewer) ** 2 > 9 * (more + fewer)
    return bool(np.mean(is_beyond_chance & (more > 2 * fewer)) > 0.1)
