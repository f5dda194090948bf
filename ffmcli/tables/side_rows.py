"""A side table's rows in memory, found by key."""

import itertools
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.encoding.cells import NUMBERS, reader_of_keys
from ffmcli.encoding.columns import DECIMALS
from ffmcli.encoding.conventions import only_shown
from ffmcli.encoding.joins import BYTES_PER_KEY, StoredColumn, StoredJoin
from ffmcli.encoding.spellings import LIST_SEPARATOR
from ffmcli.native.cells import CellReader, CellType
from ffmcli.native.idmap import scoped_ids
from ffmcli.rows.vocabulary import numbered
from ffmcli.tables.cells import (
    TEXT,
    Cells,
    as_cells,
    buffers,
    read_cells,
    shown_by,
    to_numpy,
    value_keys,
)
from ffmcli.util.arrays import I64, U64, UNKNOWN
from ffmcli.util.errors import ModelError

OFFSET_BYTES = 8
PRIVATE_USE = 0xE000


def row_keys(columns: Sequence[Cells], decimal: str, readers: Sequence[CellReader]) -> U64:
    """A row with an empty cell has the key 0."""
    each = [value_keys(cells, decimal, own) for cells, own in zip(columns, readers, strict=True)]
    keys = each[0]
    for other in each[1:]:
        keys = np.where((keys == 0) | (other == 0), np.uint64(0), scoped_ids(other, keys))
    return keys


def swap_decimal(array: Any, decimal: str) -> Any:
    """If the cells are mostly numbers with this decimal mark, spell those with the other one."""
    if array.type != TEXT:
        return array
    readings = read_cells(array, NUMBERS, DECIMALS[decimal])
    is_number, is_word = (readings["form"] == each for each in (CellType.NUMBER, CellType.OTHER))
    shown = only_shown(shown_by(readings))
    if is_word.sum() > is_number.sum() or shown not in (0, DECIMALS[decimal]):
        return array
    swapped = array
    for old, new in ((",", "\0"), (".", ","), ("\0", ".")):
        swapped = pc.replace_substring(swapped, old, new)
    return pc.if_else(is_number, swapped, array)


class SideRows:
    """A column is cells, or lists of cells. Numbers have a decimal point. Threads may share it."""

    def __init__(
        self, keys: Sequence[Cells], columns: Mapping[str, Any], exact_keys: bool = False
    ) -> None:
        self.keys, self.columns = list(keys), dict(columns)
        self.exact_keys = exact_keys
        self.readers = [NUMBERS if exact_keys else reader_of_keys(*buffers(each)) for each in keys]
        self.map, self.numbers, _ = numbered(row_keys(keys, ".", self.readers))
        self.with_commas: dict[str, Any] = {}
        self.row_bytes = np.zeros(len(self), np.int64)
        for array in columns.values():  # a list has an offset for each item
            lengths = np.diff(buffers(as_cells(array))[0])
            self.row_bytes += OFFSET_BYTES + lengths * (1 if array.type == TEXT else OFFSET_BYTES)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def nbytes(self) -> int:
        arrays = [*self.keys, *self.columns.values(), *self.with_commas.values()]
        return BYTES_PER_KEY * len(self) + sum(array.nbytes for array in arrays)

    def text_size(self, columns: Iterable[str]) -> tuple[int, bool]:
        """The bytes of the keys and these columns as stored, and whether all are ASCII."""
        size, is_ascii = 0, True
        for cells in map(as_cells, (*self.keys, *(self.columns[name] for name in columns))):
            offsets, text = buffers(cells)
            size += int(offsets[-1] - offsets[0]) + 2 * len(cells)
            is_ascii &= bool(text.max(initial=0) < 128)
        return size, is_ascii

    def first_repeat(self) -> tuple[int, int] | None:
        """Two rows with one key."""
        if len(self.map) == len(self):
            return None
        later = int(np.argmax(self.numbers != np.arange(len(self))))
        return int(self.numbers[later]), later

    def find(self, keys: Sequence[Cells], decimal: str) -> I64:
        """Each key's row, or -1."""
        found, _ = self.map.find(row_keys(keys, decimal, self.readers))
        return np.where(found == UNKNOWN, -1, found.astype(np.int64))

    def column(self, name: str, decimal: str) -> Any:
        if decimal == ".":
            return self.columns[name]
        if name not in self.with_commas:
            self.with_commas[name] = swap_decimal(self.columns[name], ".")
        return self.with_commas[name]

    def updated(self, new: "SideRows", separators: Mapping[str, str]) -> "SideRows":
        """With the columns of `new`. Its rows replace those with their keys."""
        kept = np.flatnonzero(new.find(self.keys, ".") < 0)

        def both(name: str) -> Any:
            own = new.columns[name]
            if name not in self.columns:
                return pa.concat_arrays([pa.nulls(len(kept), own.type), own])
            own = as_cells(own, separators.get(name) or LIST_SEPARATOR)
            return pa.concat_arrays([self.columns[name].take(kept), own])

        pairs = zip(self.keys, new.keys, strict=True)
        keys = [pa.concat_arrays([old.take(kept), own]) for old, own in pairs]
        return SideRows(keys, {name: both(name) for name in new.columns}, self.exact_keys)

    def stored(
        self, keys: Mapping[str, str], columns: Mapping[str, str], separators: Mapping[str, str]
    ) -> StoredJoin:
        """`keys` and `columns` give each one's name in the side table."""
        arrays = [
            as_cells(self.columns[name], separators.get(name) or LIST_SEPARATOR) for name in columns
        ]
        separator = next(
            mark
            for mark in map(chr, itertools.chain([ord("\n")], itertools.count(PRIVATE_USE)))
            if not any(to_numpy(pc.match_substring(a, mark)).any() for a in (*self.keys, *arrays))
        )

        def joined(names: Mapping[str, str], cells: Sequence[Cells]) -> list[StoredColumn]:
            lists = (pa.LargeListArray.from_arrays([0, len(each)], each) for each in cells)
            texts = (pc.binary_join(each, pa.scalar(separator, TEXT))[0].as_py() for each in lists)
            return [
                StoredColumn(*pair, text) for pair, text in zip(names.items(), texts, strict=True)
            ]

        return StoredJoin(
            joined(keys, self.keys), joined(columns, arrays), separator, self.exact_keys
        )


# Kept as long as the encoding, so that a model does not index its rows anew for each prediction.
INDEXED: "weakref.WeakKeyDictionary[StoredJoin, SideRows]" = weakref.WeakKeyDictionary()


def stored_rows(join: StoredJoin) -> SideRows:
    def split(column: StoredColumn) -> Cells:
        return pc.split_pattern(pa.array([column.cells], TEXT), join.separator).flatten()

    if join not in INDEXED:
        try:
            rows = SideRows(
                [*map(split, join.keys)], {c.name: split(c) for c in join.columns}, join.exact_keys
            )
        except UnicodeError:
            raise ModelError("the table encoding is damaged") from None
        if rows.first_repeat():
            raise ModelError("the table encoding is damaged: a joined table repeats a key")
        INDEXED[join] = rows
    return INDEXED[join]
