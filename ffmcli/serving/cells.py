"""One value as a cell: the text that `tables.cells` would give it, and its number."""

import datetime
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from ffmcli.encoding.spellings import (
    LIST_SEPARATOR,
    MISSING_WORDS,
    SIGNS,
    SPACES,
    thousands_patterns,
)
from ffmcli.native.cells import CellType, read_number
from ffmcli.util.errors import DataError, quoted

NUMBER, BLANK, CODE, OTHER = map(int, CellType)  # plain numbers compare faster
LISTS = list, tuple, set, np.ndarray
SIGN = re.compile(f" ?{SIGNS} ?")
GAP, GROUPED = map(re.compile, thousands_patterns("."))
Key = float | str


class BadCell(DataError):
    def __init__(self, column: str, text: str, why: str) -> None:
        super().__init__(f"column {quoted(column)}: {quoted(text)} {why}")

    def __reduce__(self) -> tuple[Any, ...]:
        return DataError, self.args


def float_text(value: Any) -> str:
    """The shortest digits that restore it, with an exponent where Arrow writes one."""
    text = str(value)
    if 1e-4 <= abs(value) < 1e10 and "e" not in text:
        return text.removesuffix(".0")
    if not np.isfinite(value):
        return "" if value != value else text
    number = Decimal(text).normalize()
    return format(number, "f" if -6 <= number.adjusted() < 10 else "e")


def list_text(items: Any, separator: str) -> str:
    """Beside text, an item that is none is spelled as Python prints it."""
    if {*map(type, items)} <= {str}:
        return separator.join(items)
    texts = [cell_text(item, separator) for item in items]
    if any(isinstance(item, str) for item in items):
        pairs = zip(items, texts, strict=True)
        texts = [text and str(item) if np.isscalar(item) else text for item, text in pairs]
    return separator.join(texts)


def cell_text(value: Any, separator: str = LIST_SEPARATOR) -> str:
    """A missing value is blank. A list's items are joined, to be split again."""
    if isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, LISTS):
        return list_text(value, separator)
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        return float_text(np.float32(value) if isinstance(value, np.float16) else value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if str(value == value) in ("False", "<NA>"):
        return ""
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Mapping):
        raise TypeError
    if isinstance(value, datetime.timedelta):
        return str(value // datetime.timedelta(microseconds=1))
    if isinstance(value, datetime.datetime | datetime.time) and not value.tzinfo:
        return value.isoformat(timespec="microseconds").replace("T", " ")
    return str(value).replace("T", " ") if isinstance(value, np.datetime64) else str(value)


def means_missing(text: str) -> bool:
    return text.strip(SPACES).lower() in MISSING_WORDS


def number_of(text: str, lenient: bool = False) -> tuple[float, int]:
    """The number, or NaN, and its `CellType`."""
    number, form = read_number(text)
    if form != OTHER:
        return number, form
    if means_missing(text):
        return number, BLANK
    if not lenient:
        return number, form
    bare = SIGN.sub("", text).strip(SPACES)
    return read_number(GAP.sub("", bare) if GROUPED.fullmatch(bare) else bare)


def key_of(text: str) -> Key:
    """What a join matches by: the same for 260 and 260.0."""
    number, form = read_number(text)
    return number if form == NUMBER else text.strip(SPACES)
