"""A Python value as a cell's text, which is what the compiled reader takes."""

import datetime
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from ffmcli.encoding.nested import as_json
from ffmcli.encoding.spellings import LIST_SEPARATOR
from ffmcli.native.cells import CellReader, CellType, Match, Reads
from ffmcli.util.arrays import I64, U8, U64, Array
from ffmcli.util.errors import DataError, quoted

LISTS = list, tuple, set, np.ndarray
LARGEST_PLAIN = 1e15  # a whole number below this is spelled with all its digits
NO_HOUR = 99  # in a time's digits YYYYMMDDHH
NUMBERS = CellReader(Reads.NUMBERS, Match.EXACT)  # for labels, weights and the like
ANY_VALUES = CellReader(Reads.NUMBERS, Match.CASED)  # for a column that is no feature
TIMES = CellReader(Reads.TIMES, Match.FOLDED)


class BadCell(DataError):
    def __init__(self, column: str, text: str, why: str) -> None:
        super().__init__(f"column {quoted(column)}: {quoted(text)} {why}")

    def __reduce__(self) -> tuple[Any, ...]:
        return DataError, self.args


def float_text(value: Any) -> str:
    """The shortest digits that restore it, with an exponent where Arrow writes one."""
    if not np.isfinite(value):
        return "" if value != value else str(value)
    if abs(value) < LARGEST_PLAIN and value == int(value):
        return str(int(value))
    number = Decimal(str(value)).normalize()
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
        return str(value)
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
        return as_json(value)
    if isinstance(value, datetime.timedelta):
        return float_text(value / datetime.timedelta(seconds=1))
    if isinstance(value, np.timedelta64):
        return float_text(value / np.timedelta64(1, "s"))
    if isinstance(value, datetime.datetime | datetime.time) and not value.tzinfo:
        return value.isoformat(timespec="microseconds").replace("T", " ")
    return str(value).replace("T", " ") if isinstance(value, np.datetime64) else str(value)


def as_buffers(cells: Iterable[str]) -> tuple[I64, U8]:
    """Lay cells out as Arrow does."""
    texts = [cell.encode(errors="replace") for cell in cells]
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
    return offsets, np.frombuffer(b"".join(texts), np.uint8)


def keys_of_readings(readings: Array) -> U64:
    """Equal for cells that are one value, and 0 only for an empty cell."""
    is_zero = (readings["key"] == 0) & (readings["form"] == CellType.NUMBER)
    return np.where(is_zero, np.uint64(1), readings["key"])


def key_of_cell(reader: CellReader, text: str) -> int:
    """`keys_of_readings` for one cell."""
    key, number, *_ = reader.read_one(text)
    return 1 if number == 0 and not key else key


def reader_of_keys(offsets: I64, text: U8) -> CellReader:
    """The most tolerant reader that keeps a side table's keys apart."""
    spelled = len(np.unique(CellReader(Reads.TEXT, Match.EXACT).read_all(offsets, text, 0)["key"]))
    numbers = NUMBERS.read_all(offsets, text, 0)
    if (numbers["form"] == CellType.NUMBER).all() and len(np.unique(numbers["key"])) == spelled:
        return NUMBERS
    for match in Match.FOLDED, Match.CASED:
        reader = CellReader(Reads.TEXT, match)
        if len(np.unique(reader.read_all(offsets, text, 0)["key"])) == spelled:
            return reader
    return CellReader(Reads.TEXT, Match.EXACT)
