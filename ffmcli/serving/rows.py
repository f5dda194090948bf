"""Encodes a table's rows one at a time, each a mapping from columns to values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ffmcli.encoding.cells import NUMBERS, BadCell, cell_text
from ffmcli.encoding.columns import Column
from ffmcli.encoding.counts import not_an_offset
from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.side_tables import SideTable
from ffmcli.native.cells import CellFault, ColumnEncoder, encode_row
from ffmcli.native.packing import entry_arrays
from ffmcli.rows.rows import Rows
from ffmcli.util.errors import DataError, quoted
from ffmcli.util.names import Names, check_distinct, listed

Entry = tuple[int, int, float]  # id, field, value
Step = tuple[ColumnEncoder, int, int, Callable[[Any], str]]  # see `encode_row`
LAYOUTS_KEPT = 256
ABSENT = -1  # the position of the None after a row's cells


@dataclass
class Layout:
    """Where the model's columns are in rows with certain keys. Joined cells follow a row's own."""

    names: Names
    joins: list[tuple[SideTable, list[int], list[str]]] = field(default_factory=list)
    positions: dict[int, int] = field(default_factory=dict)  # by field
    steps: list[Step] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)

    def cells(self, row: Mapping[Any, Any], unmatched: list[SideTable] | None = None) -> list[Any]:
        cells = [*row.values()]
        try:
            for table, keys, columns in self.joins:
                found = table.find([None if at == ABSENT else cells[at] for at in keys])
                cells += table.cells(found, columns)
                if found is None and unmatched is not None:
                    unmatched.append(table)
        except (TypeError, ValueError):
            raise DataError(f"the key {listed(table.keys)} is neither text nor a number") from None
        cells.append(None)
        return cells


def spelled(column: Column, value: Any) -> str:
    try:
        return column.spell(value)
    except (TypeError, UnicodeError):
        raise DataError(
            f"column {quoted(column.name)} holds {type(value).__name__}, which is neither UTF-8 "
            "text nor a number"
        ) from None


class RowEncoder:
    """Threads may share one."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding, self.columns, self.encoders = encoding, encoding.columns, encoding.encoders
        self.conventions = [int(column.convention) for column in self.columns]
        self.tables = [*map(SideTable, encoding.joins)]
        self.layout = lru_cache(LAYOUTS_KEPT)(self.new_layout)

    def reachable(self, names: Names) -> list[int]:
        """The fields that a table with these columns has, or can look up."""
        for table in self.tables:
            if all(names.find(key) is not None for key in table.keys):
                added = [name for name in table.columns if names.find(name) is None]
                names = Names([*names.names, *added], names.source)
        return [at for at, each in enumerate(self.columns) if names.find(each.name) is not None]

    def new_layout(self, keys: tuple[Any, ...], fields: tuple[int, ...] | None = None) -> Layout:
        names = Names([str(key).strip() for key in keys], "the row")
        chosen = range(len(self.columns)) if fields is None else fields
        needed, joins = dict.fromkeys(self.columns[at].name for at in chosen), []
        for table in reversed(self.tables):  # a key may come from an earlier table
            if columns := [n for n in table.columns if n in needed and names.find(n) is None]:
                joins.append((table, columns))
                needed |= dict.fromkeys(table.keys)
        joined = [name for _, columns in reversed(joins) for name in columns]
        own = [name for name in needed if name not in joined]
        check_distinct(names, own)
        found = {name: at for name in own if (at := names.find(name)) is not None}
        layout = Layout(names, absent=[name for name in own if name not in found])
        found |= {name: at for at, name in enumerate(joined, len(keys))}
        for table, columns in reversed(joins):
            layout.joins.append((table, [found.get(key, ABSENT) for key in table.keys], columns))
        for number in chosen:
            column = self.columns[number]
            layout.positions[number] = at = found.get(column.name, ABSENT)
            layout.steps.append((self.encoders[number], number, at, partial(spelled, column)))
        return layout

    def encode(self, layout: Layout, cells: list[Any]) -> list[Entry]:
        try:
            return encode_row(layout.steps, cells, self.conventions)
        except CellFault as error:
            number, cell, fault = error.args
            column = self.columns[number]
            why = column.why(fault, self.conventions[number])
            raise BadCell(column.name, column.spell(cell), why) from None

    def entries(self, row: Mapping[Any, Any], fields: tuple[int, ...] | None = None) -> list[Entry]:
        """Of all `fields`, or of these. The row must have their columns."""
        if type(row) is not dict and not isinstance(row, Mapping):
            raise DataError(
                f"a row of a table is a dict from columns to values, not {type(row).__name__}"
            )
        layout = self.layout(tuple(row), fields)
        if layout.absent:
            raise DataError(
                f"the row has no column {' or '.join(map(quoted, layout.absent[:5]))}; it has "
                f"{listed(layout.names.names) or 'none'}. Give None for an empty cell"
            )
        return self.encode(layout, layout.cells(row))

    def base_score(self, row: Mapping[Any, Any]) -> float:
        name, task = self.encoding.offset, self.encoding.task
        if not name:
            return 0
        if (at := self.layout(tuple(row), None).names.find(name)) is None:
            raise DataError(f"the row has no column {quoted(name)}, which --offset named")
        try:
            text = cell_text([*row.values()][at])
        except (TypeError, UnicodeError):
            raise DataError(f"column {quoted(name)} {not_an_offset(task)}") from None
        score: float = NUMBERS.read_one(text)[1]
        if not abs(score) <= task.largest_offset:
            raise BadCell(name, text, not_an_offset(task))
        return score


def rows_of(each: Iterable[list[Entry]]) -> Rows:
    offsets, entries = [0], []
    for own in each:
        entries += own
        offsets.append(len(entries))
    return Rows(np.array(offsets, np.int64), *entry_arrays(entries))
