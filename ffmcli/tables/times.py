"""Reads a column of dates and times."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.encoding.time_spellings import FIRST_YEAR, MONTHS, NO_HOUR, PART_STEP, PARTS, SPELLINGS
from ffmcli.tables.cells import TEXT, Cells, means_missing, read_numbers, to_numpy, trimmed
from ffmcli.util.arrays import I64, Mask

# A stamp is the digits SYYYYMMDDHH. S is 1 where month and day may be the other way round.
SWAPPABLE, MISSING, UNREADABLE = 10**10, -1, -2


def read_stamps(cells: Cells) -> I64:
    """The hour is the one written, whatever time zone follows it."""
    distinct = pc.dictionary_encode(cells)
    text = pc.utf8_lower(trimmed(distinct.dictionary))
    stamps = np.where(means_missing(text), MISSING, UNREADABLE)
    for pattern, swappable in SPELLINGS.items():
        pending = np.flatnonzero(stamps == UNREADABLE)
        found = pc.extract_regex(text.take(pending), pattern)
        groups = dict(zip(found.type.names, found.drop_null().flatten(), strict=True))
        if len(groups["hour"]):
            stamps[pending[to_numpy(found.is_valid())]] = stamps_of(groups, swappable)
    return stamps[to_numpy(distinct.indices)]


def stamps_of(groups: dict[str, Cells], swappable: bool) -> I64:
    def whole(name: str, absent: int) -> I64:
        return np.nan_to_num(read_numbers(groups[name], ".").values, nan=absent).astype(np.int64)

    hour, half = whole("hour", NO_HOUR), to_numpy(groups["half"])
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    stamps, possible = hour, (hour < 24) | (hour == NO_HOUR)
    if "year" in groups:
        named = pc.index_in(pc.utf8_slice_codeunits(groups["month"], 0, 3), pa.array(MONTHS, TEXT))
        month, year = whole("month", 0) + to_numpy(named.fill_null(-1)) + 1, whole("year", 0)
        year += np.where(year < FIRST_YEAR, 2000, np.where(year < 100, 1900, 0))
        stamps = (
            stamps + year * 10**6 + month * 10**4 + whole("day", 0) * 100 + swappable * SWAPPABLE
        )
        possible &= is_real(stamps, "dmy") | is_real(stamps, "mdy")
    return np.where(possible, stamps, UNREADABLE)


def date_of(stamps: I64, order: str | None) -> tuple[I64, I64, I64, I64]:
    """Year, month, day, and the days since 1970."""
    year, month, day = stamps // 10**6 % 10**4, stamps // 10**4 % 100, stamps // 100 % 100
    if order == "mdy":
        month, day = np.where(stamps >= SWAPPABLE, [day, month], [month, day])
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    return year, month, day, months.astype("M8[D]").astype(np.int64) + day - 1


def is_real(stamps: I64, order: str | None) -> Mask:
    """Whether the calendar has the day. A time without a date passes."""
    year, month, _, days = date_of(stamps, order)
    in_month = days.astype("M8[D]").astype("M8[M]").astype(np.int64) % 12 + 1 == month
    return np.asarray((stamps >= 0) & ((year == 0) | in_month))


def possible_orders(stamps: I64) -> list[str]:
    swappable = stamps[stamps >= SWAPPABLE]
    return [order for order in ("dmy", "mdy") if is_real(swappable, order).all()]


def depends_on_order(stamps: I64) -> Mask:
    return np.asarray((stamps >= SWAPPABLE) & (stamps // 10**4 % 100 != stamps // 100 % 100))


def part_codes(stamps: I64, order: str | None) -> I64:
    """Rows by parts; -1 for a part that the stamp lacks."""
    year, month, day, days = date_of(stamps, order)
    hour = stamps % 100
    values = np.column_stack(
        [year, month, (days + 3) % 7 + 1, year * 10**4 + month * 100 + day, hour]
    )
    present = np.column_stack([*[year > 0] * 4, hour != NO_HOUR]) & (stamps >= 0)[:, None]
    return np.where(present, values + PART_STEP * np.arange(len(PARTS)), -1)
