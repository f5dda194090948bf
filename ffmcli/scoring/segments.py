"""Divides the scored rows into segments, for `eval --by`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from ffmcli.data.row_keys import Holds, key_reader
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.settings import Settings
from ffmcli.native.idmap import IdMap
from ffmcli.options.options import Options, Resources
from ffmcli.rows.rows import Rows, Source
from ffmcli.scoring.meter import SCORES_AT_ONCE, Meter
from ffmcli.scoring.ranges import PERIODS, Ranges, equal_ranges, look_like_ids, periods
from ffmcli.scoring.row_log import GROUP, LABEL, NUMBER, SCORES, VALUE, WEIGHT
from ffmcli.util.arrays import F64, U64, Mask
from ffmcli.util.errors import DataError, OptionError, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import BYTES_PER_ID, Ledger
from ffmcli.util.sorted_sums import SortedSums

MOST_SEGMENTS = 100_000
FEW_NUMBERS, USUAL_RANGES, MOST_RANGES = 32, 10, 1000
BYTES_PER_SEGMENT, NAME_COPIES = 4096, 8  # as figures, and then as text or JSON
BY_VALUE = "value"
CLAIM = "the segments of --by"


@dataclass(frozen=True)
class Segment:
    name: str
    rows: int
    values: dict[str, Any]
    place: float  # among the ranges; infinite for a single value

    def record(self) -> dict[str, Any]:
        return {"segment": self.name, "rows": self.rows, **self.values}


class SegmentRows(NamedTuple):
    name: str
    place: float
    parts: Iterator[F64]  # good until the next segment is taken


def in_order(segments: Iterable[Segment]) -> list[Segment]:
    """Ranges from low to high, and then values, the largest first."""
    return sorted(segments, key=lambda segment: (segment.place, -segment.rows, segment.name))


def parse_by(by: str, source: Source) -> tuple[str, str | None]:
    """COLUMN or COLUMN=HOW. A column's own name may look like the latter."""
    table = getattr(source, "table", None)
    match = re.fullmatch(r"(?s)(.+)=([^=]*)", by)
    if not match or (table and table.names.find(by) is not None):
        return by, None
    name, how = match.groups()
    is_count = re.fullmatch("[0-9]{1,4}", how) and 2 <= int(how) <= MOST_RANGES
    if not (is_count or how in (BY_VALUE, *PERIODS)):
        raise OptionError(
            f"--by {quoted(by)}: after = comes {BY_VALUE}, a number of ranges from 2 to "
            f"{MOST_RANGES:,}, or one of {', '.join(PERIODS)}"
        )
    return name, how


class Segmenter:
    """Marks each row with its value and its number. Only all rows tell which of them to go by."""

    def __init__(
        self, source: Source, by: str, model: Model, resources: Resources, memory: Ledger
    ) -> None:
        self.name, self.how = parse_by(by, source)
        self.reader = key_reader(source, self.name, "--by", model.vocabulary.names is not None)
        self.resources, self.memory = resources, memory
        self.holds = Holds.NAMES if self.how == BY_VALUE else self.reader.survey()
        self.check_how()
        is_by_value = self.holds in (Holds.NAMES, Holds.IDS, Holds.UNCLEAR_DATES)
        self.reads_numbers = self.how not in (None, BY_VALUE) or not is_by_value
        self.counts = SortedSums(memory.limit, resources.tmp_dir, width=2)  # of the numbers
        self.numbering = IdMap()
        self.names: list[str] = []
        self.named_numbers = 0  # how many of those values are numbers or times
        self.names_numbers = True  # until there are too many

    def check_how(self) -> None:
        if self.how in PERIODS and self.holds == Holds.UNCLEAR_DATES:
            raise DataError(self.unclear_dates)
        if self.how in PERIODS and self.holds != Holds.TIMES:
            raise OptionError(f"--by: {quoted(self.name)} holds no times, so it has no {self.how}s")
        has_numbers = self.holds in (Holds.IDS, Holds.NUMBERS, Holds.QUANTITIES)
        if self.how and self.how.isdigit() and not has_numbers:
            raise OptionError(f"--by: {quoted(self.name)} holds no numbers to cut into ranges")

    @property
    def unclear_dates(self) -> str:
        return (
            f"--by: in {quoted(self.name)} either the day or the month comes first; for periods, "
            "add --date-order dmy or --date-order mdy"
        )

    def mark(self, rows: Rows, good: Mask, keys: U64) -> F64:
        """For each good row, its value's position in `names`, and its number or NaN."""
        chosen = np.flatnonzero(good)
        numbers = np.full(len(chosen), np.nan)
        if self.reads_numbers:
            numbers = self.reader.numbers(rows)[chosen]
        is_number = np.isfinite(numbers)
        self.counts += [np.column_stack([numbers, np.ones(len(chosen))])[is_number]]
        named = np.flatnonzero(~is_number | self.names_numbers)
        own_keys = keys[chosen[named]]
        found, unknown = self.numbering.find(own_keys)
        new = named[self.numbering.add(own_keys, found, unknown)]
        self.named_numbers += int(is_number[new].sum())
        self.names_numbers = self.named_numbers <= MOST_SEGMENTS
        check_count(len(self.numbering) - self.named_numbers)
        if len(new):
            self.names += (names := self.reader.values(rows, chosen[new]))
            self.memory.add(CLAIM, sum(2 * BYTES_PER_ID + len(name) for name in names))
        values = np.zeros(len(chosen))
        values[named] = found
        return np.column_stack([values, numbers])

    def ranges(self) -> Ranges | None:
        """None if each value is to be a segment."""
        if not any(map(len, self.counts)):
            return None
        if self.holds == Holds.TIMES:
            return periods(self.counts, self.how)
        if self.how:
            return equal_ranges(self.counts, int(self.how))
        if self.named_numbers <= FEW_NUMBERS:
            return None
        if self.names_numbers:
            if len(self.names) - self.named_numbers > FEW_NUMBERS:
                return None  # among so many words, numbers are codes too
            if self.holds == Holds.NUMBERS and look_like_ids(np.concatenate([*self.counts])):
                return None
        return equal_ranges(self.counts, USUAL_RANGES)

    def split(
        self, parts: Iterable[F64], listener: Listener, most: int | None = None
    ) -> Iterator[SegmentRows]:
        """Sort rows of a `RowLog` by segment, so that only one segment is measured at a time."""
        ranges = self.ranges()
        if ranges and not self.how:
            listener.note(
                f"--by: {quoted(self.name)} goes by {ranges.what}; for each value, use "
                f"--by {self.name}={BY_VALUE}"
            )
        if self.holds == Holds.UNCLEAR_DATES:
            listener.note(self.unclear_dates)
        names = [*self.names, *(ranges.names if ranges else ())]
        check_count(len(names) - (self.named_numbers if ranges else 0), most)
        for segment, own in groupby(self.sorted(parts, ranges), lambda rows: int(rows[0, 0])):
            self.memory.add(CLAIM, BYTES_PER_SEGMENT + NAME_COPIES * len(names[segment]))
            place = np.inf if segment < len(self.names) else segment
            yield SegmentRows(names[segment], place, (rows[:, 2:] for rows in own))

    def sorted(self, parts: Iterable[F64], ranges: Ranges | None) -> Iterator[F64]:
        """Yield parts that each lie within one segment. A row gains its segment and position."""
        ordered, count = None, 0
        for rows in parts:
            segments, numbers = rows[:, VALUE], rows[:, NUMBER]
            if ranges:
                in_range = len(self.names) + ranges.find(numbers)
                segments = np.where(np.isfinite(numbers), in_range, segments)
            width = 2 + rows.shape[1]
            ordered = ordered or SortedSums(self.memory.limit, self.resources.tmp_dir, width, 2)
            ordered += [np.column_stack([segments, count + np.arange(len(rows)), rows])]
            count += len(rows)
        for rows in ordered or ():
            starts = np.flatnonzero(np.diff(rows[:, 0], prepend=-1))
            steps = np.arange(0, len(rows), max(SCORES_AT_ONCE // (width - 2 - SCORES), 1))
            for start, stop in pairwise([*np.union1d(starts, steps), len(rows)]):
                yield rows[start:stop]


def check_count(segments: int, most: int | None = None) -> None:
    if segments > (limit := most or MOST_SEGMENTS):
        raise DataError(
            f"--by gives more than {limit:,} segments, the limit; for one figure over many groups, "
            "use --group"
        )


def measure_segments(
    segments: Iterable[SegmentRows], settings: Settings, metrics: Sequence[Metric], options: Options
) -> list[Segment]:
    measured = []
    for name, place, parts in segments:
        meter = Meter.for_testing(settings, metrics, options)
        for rows in parts:
            meter.add(rows[:, SCORES:], rows[:, LABEL], rows[:, WEIGHT], rows[:, GROUP])
        measured.append(Segment(name, meter.rows, meter.values(), place))
    return in_order(measured)
