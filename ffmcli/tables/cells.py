"""Every column becomes text first, so a value means the same whatever type its file gave it."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.encoding.spellings import (
    LIST_SEPARATOR,
    MISSING_WORDS,
    SIGNS,
    SPACES,
    thousands_patterns,
)
from ffmcli.native.cells import CellType, hash_cells, read_cells
from ffmcli.util.arrays import F64, I64, U8, U64, Array, Mask
from ffmcli.util.formulas import ESCAPE, FORMULA, HARMLESS

Cells: TypeAlias = Any  # an Arrow array of large strings, without nulls
TEXT = pa.large_string()
LIST_TYPES = (
    pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
)  # fmt: skip


def is_list(kind: Any) -> bool:
    return isinstance(kind, LIST_TYPES) and not pa.types.is_map(kind)


def as_cells(array: Any, separator: str = LIST_SEPARATOR) -> Cells:
    """Nulls and NaNs become blank. A list's items are joined, to be split again."""
    if isinstance(array, pa.ChunkedArray):
        if array.num_chunks > 1:  # whose dictionaries may differ
            return pa.concat_arrays([as_cells(chunk, separator) for chunk in array.chunks])
        array = array.chunk(0) if array.num_chunks else pa.array([], TEXT)
    if isinstance(array.type, pa.BaseExtensionType):
        if array.type.extension_name != "arrow.uuid":
            return as_cells(array.storage, separator)
        array = pa.array([each and str(each) for each in array.to_pylist()], TEXT)
    elif pa.types.is_dictionary(array.type):
        values = array.dictionary
        if len(values) > len(array) and not pa.types.is_string_view(values.type):
            return as_cells(array.dictionary_decode(), separator)
        array = as_cells(values, separator).take(array.indices)
    elif pa.types.is_floating(array.type):
        array = array.cast(pa.float32()) if pa.types.is_float16(array.type) else array
        array = pc.if_else(pc.is_nan(array), None, array)
    elif is_list(array.type):
        ends = np.append(0, np.cumsum(to_numpy(pc.list_value_length(array).fill_null(0))))
        lists = pa.LargeListArray.from_arrays(ends, as_cells(array.flatten(), separator))
        array = pc.binary_join(lists, pa.scalar(separator, TEXT))
    text = array.cast(TEXT)
    return text.fill_null("") if text.null_count else text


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


def unescaped(cells: Cells) -> Cells:
    """Without the mark that our CSV puts before a formula."""
    marked = to_numpy(pc.starts_with(cells, ESCAPE))
    if not marked.any():
        return cells
    rest = pc.utf8_slice_codeunits(cells, 1)
    return pc.if_else(marked & are_formulas(rest), rest, cells)


def means_missing(cells: Cells) -> Mask:
    """Only among numbers, dates and labels. In a column of text, NA may be Namibia."""
    return to_numpy(pc.is_in(pc.utf8_lower(trimmed(cells)), pa.array(MISSING_WORDS, TEXT)))


@dataclass(frozen=True)
class Numbers:
    values: F64  # NaN for a cell that is missing or is no number
    forms: U8

    @property
    def unreadable(self) -> Mask:
        return np.equal(self.forms, CellType.OTHER)


def read_numbers(cells: Cells, decimal: str, lenient: bool = False) -> Numbers:
    """`lenient` passes over currency and percent signs, and separators between thousands."""
    values, forms = read_cells(*buffers(cells), decimal == ",")
    others = np.flatnonzero(forms == CellType.OTHER)
    if len(others):
        odd = cells.take(others)
        if lenient:
            bare = trimmed(pc.replace_substring_regex(odd, f" ?{SIGNS} ?", ""))
            gap, pattern = thousands_patterns(decimal)
            grouped = matches(bare, pattern)
            bare = pc.if_else(grouped, pc.replace_substring_regex(bare, gap, ""), bare)
            values[others], forms[others] = read_cells(*buffers(bare), decimal == ",")
        forms[others[means_missing(odd)]] = CellType.BLANK
    return Numbers(values, forms)


def value_keys(cells: Cells, decimal: str) -> U64:
    """`cell_keys`, but the same for 260 and 260.0, and for a formula and its escaped form."""
    numbers = read_numbers(cells, decimal)
    spelled_anyhow = numbers.values.view(np.uint64) + np.uint64(1)  # so that 0 is not blank
    return np.where(numbers.forms == CellType.NUMBER, spelled_anyhow, cell_keys(unescaped(cells)))


def split_cells(cells: Cells, separator: str) -> tuple[Cells, I64]:
    """The parts of all cells, and the row of each. A cell without any gets one blank part."""
    lists = pc.split_pattern(cells, separator)
    parts, rows = lists.flatten(), to_numpy(pc.list_parent_indices(lists))
    filled = cell_keys(parts) != 0
    bare_rows = np.bincount(rows[filled], minlength=len(cells)) == 0
    filled[np.searchsorted(rows, np.flatnonzero(bare_rows))] = True
    return parts.filter(filled), rows[filled]


def equal_cells(cells: Cells, value: str, exactly: bool) -> Mask:
    """Unless `exactly`, letter case does not matter."""
    wanted = pa.array([value], TEXT)
    if not exactly:
        cells, wanted = pc.utf8_lower(cells), pc.utf8_lower(wanted)
    return np.asarray(value_keys(cells, ".") == value_keys(wanted, ".")[0])
