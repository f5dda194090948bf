"""Every column becomes text first, so a value means the same whatever type its file gave it."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.encoding.cells import LARGEST_PLAIN, NUMBERS, keys_of_readings
from ffmcli.encoding.conventions import DEPENDS, SWAPPED, only_shown
from ffmcli.encoding.spellings import LIST_SEPARATOR, SPACES
from ffmcli.native.cells import CellReader, CellType, Match, Reads, hash_cells
from ffmcli.tables.periods import spelled_periods
from ffmcli.util.arrays import F64, I64, U8, U64, Array, Mask
from ffmcli.util.formulas import FORMULA, HARMLESS

Cells: TypeAlias = Any  # an Arrow array of large strings, without nulls
TEXT = pa.large_string()
LIST_TYPES = (
    pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
)  # fmt: skip


TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def is_number(kind: Any) -> bool:
    """Whether we spell the cells ourselves, so that a point is sure to be the decimal mark."""
    return bool(pa.types.is_primitive(kind) or pa.types.is_decimal(kind))


def is_list(kind: Any) -> bool:
    return isinstance(kind, LIST_TYPES) and not pa.types.is_map(kind)


def as_cells(array: Any, separator: str = LIST_SEPARATOR) -> Cells:
    """Nulls and NaNs become blank. A list's items are joined, to be split again."""
    if isinstance(array, pa.ChunkedArray):
        if array.num_chunks > 1:  # whose dictionaries may differ
            return pa.concat_arrays([as_cells(chunk, separator) for chunk in array.chunks])
        array = array.chunk(0) if array.num_chunks else pa.array([], TEXT)
    if isinstance(array.type, pa.BaseExtensionType):
        if array.type.extension_name == "pandas.period":
            array = spelled_periods(array.storage, array.type.freq)
        elif array.type.extension_name == "arrow.uuid":
            array = pa.array([each and str(each) for each in array.to_pylist()], TEXT)
        else:
            return as_cells(array.storage, separator)
    elif pa.types.is_dictionary(array.type):
        values = array.dictionary
        if len(values) > len(array) and not pa.types.is_string_view(values.type):
            return as_cells(array.dictionary_decode(), separator)
        array = as_cells(values, separator).take(array.indices)
    elif pa.types.is_floating(array.type):
        array = spelled_floats(array)
    elif pa.types.is_duration(array.type):
        ticks = array.cast(pa.int64()).cast(pa.float64(), safe=False)
        array = spelled_floats(pc.divide(ticks, float(TICKS_A_SECOND[array.type.unit])))
    elif is_list(array.type):
        ends = np.append(0, np.cumsum(to_numpy(pc.list_value_length(array).fill_null(0))))
        lists = pa.LargeListArray.from_arrays(ends, as_cells(array.flatten(), separator))
        array = pc.binary_join(lists, pa.scalar(separator, TEXT))
    text = array.cast(TEXT)
    return text.fill_null("") if text.null_count else text


def spelled_floats(array: Any) -> Any:
    """A whole number is spelled as an integer is, and not with an exponent."""
    array = array.cast(pa.float32()) if pa.types.is_float16(array.type) else array
    values = to_numpy(array)
    text = pa.array(values, from_pandas=True).cast(TEXT)
    is_whole = (np.abs(values) < LARGEST_PLAIN) & (values == np.floor(values))
    respelled = is_whole & ((np.abs(values) >= 2**24) | ((values == 0) & np.signbit(values)))
    if not respelled.any():
        return text
    whole = pa.array(np.where(respelled, values, 0).astype(np.int64)).cast(TEXT)
    return pc.if_else(respelled, whole, text)


def from_buffers(offsets: I64, text: U8) -> Cells:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, text)))


def buffers(cells: Cells) -> tuple[I64, U8]:
    _, offsets, text = cells.buffers()
    own = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
    return own, np.frombuffer(text or b"", np.uint8)


def cell_keys(cells: Cells) -> U64:
    return hash_cells(*buffers(cells))


def trimmed(cells: Cells) -> Cells:
    return pc.utf8_trim(cells, SPACES)


def to_numpy(array: Any) -> Array:
    values: Array = array.to_numpy(zero_copy_only=False)
    return values


def matches(cells: Cells, pattern: str) -> Mask:
    return to_numpy(pc.match_substring_regex(cells, pattern))


def are_formulas(cells: Cells) -> Mask:
    found = matches(cells, FORMULA)
    return found & ~matches(cells, HARMLESS) if found.any() else found


def read_cells(cells: Cells, reader: CellReader, convention: int = 0) -> Array:
    """Each cell's `Reading`; see src/cells.pyx."""
    return reader.read_all(*buffers(cells), convention)


def shown_by(readings: Array) -> int:
    return int(np.bitwise_or.reduce(readings["shows"]))


def read_deciding(cells: Cells, reader: CellReader, decimal: str) -> Array:
    """Unless `decimal` is a comma, the cells decide which mark they have."""
    if reader.reads != Reads.NUMBERS:
        return read_cells(cells, reader)
    readings = read_cells(cells, reader, SWAPPED if decimal == "," else 0)
    if decimal != "," and (shows := shown_by(readings)) & DEPENDS and only_shown(shows):
        return read_cells(cells, reader, only_shown(shows))
    return readings


def means_missing(cells: Cells) -> Mask:
    """Only among numbers, dates and labels. In a column of text, NA may be Namibia."""
    return np.asarray(read_cells(cells, NUMBERS)["form"] == CellType.BLANK)


@dataclass(frozen=True)
class Numbers:
    values: F64  # NaN for a cell that is missing or is no number
    forms: U8

    @property
    def unreadable(self) -> Mask:
        return np.equal(self.forms, CellType.OTHER)


def read_numbers(cells: Cells, decimal: str, convention: int = 0) -> Numbers:
    """Without a convention, the cells decide on one."""
    if convention:
        readings = read_cells(cells, NUMBERS, convention)
    else:
        readings = read_deciding(cells, NUMBERS, decimal)
    values = np.where(readings["form"] == CellType.UNDECIDED, np.nan, readings["number"])
    return Numbers(values, readings["form"])


def value_keys(cells: Cells, decimal: str, reader: CellReader) -> U64:
    """Equal for cells that are one value, and 0 for an empty cell."""
    return keys_of_readings(read_deciding(cells, reader, decimal))


def equal_cells(cells: Cells, value: str, exactly: bool) -> Mask:
    """Unless `exactly`, letter case does not matter."""
    reader = NUMBERS if exactly else CellReader(Reads.NUMBERS, Match.FOLDED)
    wanted = value_keys(pa.array([value], TEXT), ".", reader)[0]
    return np.asarray(value_keys(cells, ".", reader) == wanted)
