"""From a table's columns, by name, to the model's features. Side tables are part of the graph."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.spellings import SPACES
from ffmcli.export.onnx.columns import (
    GRAPHS,
    ColumnGraph,
    Encoded,
    ListsGraph,
    WordsGraph,
    trimmed,
)
from ffmcli.export.onnx.graph import ROWS, Graph, numbering
from ffmcli.model.terms.graph import Entries, Tensor
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.serving.cells import Key, cell_text, key_of
from ffmcli.serving.columns import Entry
from ffmcli.serving.rows import RowEncoder
from ffmcli.serving.side_tables import SideTable
from ffmcli.serving.times import read_stamp
from ffmcli.util.arrays import UNKNOWN
from ffmcli.util.errors import DataError, ModelError, quoted


def time_digits(text: str, order: str | None) -> int | None:
    if not (stamp := read_stamp(text)):
        return None
    date = stamp.date(order or stamp.only_order())
    return (int(date.strftime("%Y%m%d")) * 100 if date else 0) + stamp.hour


class TableGraph:
    def __init__(self, graph: Graph, encoding: Encoding, vocabulary: Vocabulary) -> None:
        self.graph, self.encoder = graph, RowEncoder(encoding)
        self.columns = [GRAPHS[type(e)](graph, e, vocabulary) for e in self.encoder.columns]
        self.by_name = {each.column.name: each for each in self.columns}
        self.owners = {name: table for table in self.encoder.tables for name in table.columns}
        self.inputs: dict[str, tuple[Tensor, type]] = {}  # rows by 1
        for name in encoding.own_columns:
            if not name:
                raise ModelError("ONNX takes columns by name, and one of this model's has none")
            kind = type(self.by_name[name]) if name in self.by_name else self.key_kind(name)
            given = graph.input(name, kind.kind, ROWS, doc=kind.doc)
            self.inputs[name] = graph.with_axes(given, 1), kind.kind
        self.found: dict[SideTable, Tensor] = {}  # the row, or the one after the last
        for table in self.encoder.tables:
            self.found[table] = self.find(table)

    def key_kind(self, name: str) -> type[ColumnGraph]:
        """For a key that is no feature: numbers if all its values are, and else text."""
        tables = (table for table in self.encoder.tables if name in table.keys)
        keys = (key_of(cell) for table in tables for cell in table.column(name))
        return WordsGraph if any(isinstance(key, str) for key in keys) else ColumnGraph

    def key_numbers(self, name: str, cells: list[str], numbers: dict[Key, int]) -> Tensor:
        """For each row's key, its number among a side table's `cells`, or the one after."""
        graph, absent = self.graph, len(numbers)
        if owner := self.owners.get(name):
            own = [numbers.get(key_of(cell), absent) for cell in owner.column(name)]
            return graph("Gather", [*own, absent], self.found[owner])
        given, kind = self.inputs[name]
        table: dict[Any, int] = {key: at for key, at in numbers.items() if type(key) is kind}
        if kind is str:  # a number may come as the side table spells it, or plainly
            table |= {cell_text(key): number for key, number in numbers.items()}
            table |= {cell.strip(SPACES): numbers[key_of(cell)] for cell in cells}
            given = trimmed(graph, given)
        if kind is int:
            order = self.by_name[name].column.date_order
            digits = {cell: time_digits(cell, order) for cell in cells}
            table = {own: numbers[key_of(c)] for c, own in digits.items() if own is not None}
            if len(table) < len({key_of(c) for c, own in digits.items() if own is not None}):
                raise ModelError(
                    f"ONNX takes a time to the hour, and the key {quoted(name)} is finer than that"
                )
        return graph.look_up(given, kind, table, absent)

    def find(self, table: SideTable) -> Tensor:
        graph, so_far = self.graph, None
        for name in table.keys:
            cells = table.column(name)
            numbers = numbering(keys := [*map(key_of, cells)])
            found = self.key_numbers(name, cells, numbers)
            of_rows = np.array([numbers[key] for key in keys], np.int64)
            if so_far:
                pairs = np.array([so_far[1], of_rows])
                found, of_rows = graph.look_up_pairs(
                    so_far[0], found, len(numbers), pairs, len(keys)
                )
            so_far = found, of_rows
        return graph("Gather", np.append(np.argsort(of_rows), len(of_rows)), found)

    def joined(self, column: ColumnGraph, table: SideTable) -> Encoded:
        """A side table's cells are encoded now. Lists stay text, since one may be very long."""
        graph, found = self.graph, self.found[table]
        cells, encoder = [*table.column(column.column.name), ""], column.encoder
        if isinstance(column, ListsGraph):
            texts = [column.column.separator.join(encoder.parts(cell)) for cell in cells]
            return column.encode(graph("Gather", np.array(texts, object), found))

        def entries(cell: str) -> Sequence[Entry]:
            try:
                return list(encoder.entries(cell))
            except DataError:
                return [(encoder.other, encoder.field, math.nan)]

        distinct = numbering(cells)
        each = [*map(entries, distinct)]
        width = max(map(len, each))
        padded = [[*own, *[(encoder.other, 0, 0.0)] * (width - len(own))] for own in each]
        features = column.features([id for own in padded for id, _, _ in own]).reshape(-1, width)
        values = np.array([[value for _, _, value in own] for own in padded], float)
        numbers = graph("Gather", [distinct[cell] for cell in cells], graph("Squeeze", found, [1]))
        return graph("Gather", features, numbers), graph("Gather", values, numbers)

    def entries(self) -> Entries:
        graph, parts = self.graph, []
        for column in self.columns:
            table = self.owners.get(name := column.column.name)
            own = self.joined(column, table) if table else column.encode(self.inputs[name][0])
            parts.append((own[0], graph.like(own[0], column.field % UNKNOWN), own[1]))
        return Entries(*(graph.side_by_side(each) for each in zip(*parts, strict=True)))
