"""Counts such as 10M, and spans of rows or of time such as 60s."""

import re
from dataclasses import dataclass

from ffmcli.util.errors import OptionError

MULTIPLES = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "B": 10**9}
SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400}
AMOUNT = r"([0-9]{1,18}(?:\.[0-9]{1,9})?(?:e[+]?[0-9]{1,2})?) ?([a-zA-Z]*)"
LARGEST = 10**18
AMBIGUOUS = "m"  # minutes, or millions


def split_amount(value: object) -> tuple[float, str]:
    match = re.fullmatch(AMOUNT, str(value).strip().replace("_", ""))
    return (float(match[1]), match[2]) if match else (-1, "")


def count_of(number: float, suffix: str) -> int | None:
    count = round(number * MULTIPLES.get(suffix.upper(), -1), 3)
    return int(count) if 0 <= count <= LARGEST and count % 1 == 0 else None


def check_is_plain(flag: str, value: object, takes_time: bool = False) -> None:
    number, suffix = split_amount(value)
    if suffix == AMBIGUOUS:
        cure = f"write {number:g}M for millions"
        if takes_time:
            cure += f" of rows, or {number:g}min for minutes"
        raise OptionError(f"{flag} {value} could be minutes or millions; {cure}")


def parse_count(flag: str, value: object) -> int:
    check_is_plain(flag, value)
    if (count := count_of(*split_amount(value))) is None:
        raise OptionError(f"{flag} takes a count such as 5000 or 10M, not {value!r}")
    return count


def parse_rows(flag: str, value: object) -> int:
    check_is_plain(flag, value)
    span = Span.parse(flag, value)
    if span.seconds:
        raise OptionError(f"{flag} takes rows, such as 5000 or 10M, and not a time")
    return span.rows


@dataclass(frozen=True)
class Span:
    """Rows or seconds. With neither, it never ends."""

    rows: int = 0
    seconds: float = 0

    @classmethod
    def parse(cls, flag: str, value: object) -> "Span":
        """10M is rows, and 10min is a time."""
        check_is_plain(flag, value, takes_time=True)
        number, suffix = split_amount(value)
        if suffix in SECONDS and 0 <= number <= LARGEST:
            return cls(0, number * SECONDS[suffix])
        if (rows := count_of(number, suffix)) is None:
            raise OptionError(
                f"{flag} takes rows, such as 5000 or 10M, or a time, such as 60s, 10min, 6h or "
                f"7d; not {value!r}"
            )
        return cls(rows)

    def __bool__(self) -> bool:
        return bool(self.rows or self.seconds)

    def __str__(self) -> str:
        return f"{self.seconds:f}".rstrip("0").rstrip(".") + "s" if self.seconds else str(self.rows)
