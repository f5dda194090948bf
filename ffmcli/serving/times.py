"""One cell's date or time, as `tables.times` reads a column of them."""

import datetime
import re
from typing import NamedTuple

from ffmcli.encoding.spellings import SPACES
from ffmcli.encoding.time_spellings import FIRST_YEAR, MONTHS, NO_HOUR, PART_STEP, SPELLINGS

PATTERNS = [(re.compile(pattern, re.ASCII), swaps) for pattern, swaps in SPELLINGS.items()]
ORDERS = "dmy", "mdy"


class Stamp(NamedTuple):
    year: int  # 0 for a time without a date
    month: int
    day: int
    hour: int
    swappable: bool

    def date(self, order: str | None) -> datetime.date | None:
        swapped = self.swappable and order == "mdy"
        month, day = (self.day, self.month) if swapped else (self.month, self.day)
        try:
            return datetime.date(self.year, month, day)
        except ValueError:
            return None

    def only_order(self) -> str | None:
        """The order that this date decides, if any."""
        if not self.swappable:
            return None
        orders = [order for order in ORDERS if self.date(order)]
        return orders[0] if len(orders) == 1 else None

    @property
    def depends_on_order(self) -> bool:
        return self.swappable and self.month != self.day

    def codes(self, order: str | None) -> list[int] | None:
        """Of its parts. None if the calendar has no such day."""
        codes = [] if self.hour == NO_HOUR else [4 * PART_STEP + self.hour]
        if not self.year:
            return codes
        if not (date := self.date(order)):
            return None
        digits = date.year * 10**4 + date.month * 100 + date.day
        return [
            date.year, PART_STEP + date.month, 2 * PART_STEP + date.isoweekday(),
            3 * PART_STEP + digits, *codes,
        ]  # fmt: skip


def read_stamp(text: str) -> Stamp | None:
    text = text.strip(SPACES).lower()
    for pattern, swappable in PATTERNS:
        if not (match := pattern.fullmatch(text)):
            continue
        hour, half = int(match["hour"] or NO_HOUR), match["half"]
        hour = hour % 12 + 12 * (half == "pm") if half else hour
        if 24 <= hour != NO_HOUR:
            return None
        if "year" not in pattern.groupindex:
            return Stamp(0, 0, 0, hour, False)
        year, month = int(match["year"]), match["month"]
        year += 2000 if year < FIRST_YEAR else 1900 if year < 100 else 0
        number = int(month) if month.isdigit() else MONTHS.index(month[:3]) + 1
        return Stamp(year, number, int(match["day"]), hour, swappable)
    return None
