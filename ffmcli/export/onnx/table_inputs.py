"""From a table's columns, by name, to the model's features. Side tables are part of the graph."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ffmcli.encoding.cells import TIMES, as_buffers, cell_text
from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.side_tables import SideTable
from ffmcli.export.onnx.columns import ColumnGraph, Encoded
from ffmcli.export.onnx.graph import ROWS, Graph, numbering
from ffmcli.export.onnx.text_lookup import look_up_text
from ffmcli.model.terms.graph import Entries, Tensor
from ffmcli.native.cells import CellReader, CellType, Match, Reads
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import UNKNOWN
from ffmcli.util.errors import ModelError, quoted

DOCS = {
    float: "a number, or NaN for an empty cell",
    str: "text, which may be empty",
    int: "the digits YYYYMMDDHH; HH is 99 without an hour, and -1 is an empty cell",
}
UNSEEN_ITEM = "\x01"


class TableGraph:
    def __init__(self, graph: Graph, encoding: Encoding, vocabulary: Vocabulary) -> None:
        self.graph, self.encoding = graph, encoding
        self.tables = [*map(SideTable, encoding.joins)]
        self.owners = {name: table for table in self.tables for name in table.columns}
        self.inputs: dict[str, tuple[Tensor, type]] = {}  # rows by 1
        self.found: dict[SideTable, Tensor] = {}  # the row, or the one after the last
        self.columns = [
            ColumnGraph(graph, each, at, unseen, vocabulary, partial(self.input, each.name))
            for unseen, (at, each) in enumerate(enumerate(encoding.columns), encoding.next_id)
        ]

    def input(self, name: str, kind: type) -> Tensor:
        if not name:
            raise ModelError("ONNX takes columns by name, and one of this model's has none")
        if name not in self.inputs:
            given = self.graph.input(name, kind, ROWS, doc=DOCS[kind])
            self.inputs[name] = self.graph.with_axes(given, 1), kind
        return self.inputs[name][0]

    def key_numbers(self, name: str, reader: CellReader, numbers: dict[str, int]) -> Tensor:
        """`numbers` numbers a side table's distinct keys. Return each row's, or the one after."""
        graph, absent = self.graph, len(set(numbers.values()))
        if owner := self.owners.get(name):
            by_key = {reader.read_one(cell)[0]: number for cell, number in numbers.items()}
            own = [
                by_key.get(reader.read_one(c)[0], absent) if c else absent
                for c in owner.column(name)
            ]
            return graph("Gather", [*own, absent], self.found[owner])
        cells = as_buffers(numbers)
        readings = CellReader(Reads.NUMBERS, Match.CASED).read_all(*cells, 0)
        is_number = readings["form"] == CellType.NUMBER
        given = self.input(
            name, float if reader.reads == Reads.NUMBERS and is_number.all() else str
        )
        kind, values = self.inputs[name][1], readings["number"]
        if kind is int:
            order = next(each.convention for each in self.encoding.columns if each.name == name)
            readings = TIMES.read_all(*cells, order)
            is_number, values = readings["form"] == CellType.NUMBER, readings["stamp"]
        found = np.array([*numbers.values()])[is_number].tolist()
        table: dict[Any, int] = dict(zip(values[is_number].tolist(), found, strict=True))
        if kind is int and len(table) < len(set(found)):
            raise ModelError(
                f"ONNX takes a time to the hour, and the key {quoted(name)} is finer than that"
            )
        if kind is not str:
            return graph.look_up(given, kind, table, absent)
        # A number may come as the side table spells it, or plainly.
        plain: dict[str, int] = {
            cell_text(key): at for key, at in table.items() if reader.reads == Reads.NUMBERS
        }
        plain.update(numbers)
        return look_up_text(graph, given, plain, absent, reader.match)

    def find(self, table: SideTable) -> Tensor:
        graph, so_far = self.graph, None
        for name, reader in zip(table.keys, table.readers, strict=True):
            cells = table.column(name)
            numbers = numbering(keys := reader.read_all(*as_buffers(cells), 0)["key"].tolist())
            of_rows = np.array([numbers[key] for key in keys], np.int64)
            found = self.key_numbers(name, reader, dict(zip(cells, of_rows.tolist(), strict=True)))
            if so_far:
                pairs = np.array([so_far[1], of_rows])
                found, of_rows = graph.look_up_pairs(
                    so_far[0], found, len(numbers), pairs, len(keys)
                )
            so_far = found, of_rows
        return graph("Gather", np.append(np.argsort(of_rows), len(of_rows)), found)

    def joined(self, piece: ColumnGraph, table: SideTable) -> Encoded:
        """A side table's cells are encoded now. Lists stay text, since one may be very long."""
        graph, found, column = self.graph, self.found[table], piece.column
        distinct = numbering(cells := [*table.column(column.name), ""])
        numbers = graph("Gather", [distinct[cell] for cell in cells], found)
        encoder = self.encoding.encoders[piece.number]
        entries, faults, *_ = encoder.encode(*as_buffers(distinct), column.convention)
        starts = np.searchsorted(entries["row"], np.arange(len(distinct) + 1))
        if separator := column.list_separator:
            spellings = dict(zip([column.missing, *column.ids], ["", *column.values], strict=True))
            items = [spellings.get(id, UNSEEN_ITEM) for id in entries["id"].tolist()]
            texts = [separator.join(items[start:end]) for start, end in pairwise(starts)]
            piece.cells = lambda _: graph("Gather", np.array(texts, object), numbers)
            encoded: Encoded = column.to_onnx(piece)
            return encoded
        shape = len(distinct), max(np.diff(starts).max(), 1)
        features, values = np.full(shape, piece.nothing), np.zeros(shape)
        places = entries["row"], np.arange(len(entries)) - starts[entries["row"]]
        features[places], values[places] = piece.features(entries["id"]), entries["value"]
        values[faults != 0] = math.nan
        numbers = graph("Squeeze", numbers, [1])
        return graph("Gather", features, numbers), graph("Gather", values, numbers)

    def columns_with_lost_words(self) -> list[str]:
        """Those that have learned words, but take numbers. Call this after `entries`."""
        names = []
        for column in self.encoding.columns:
            kind = self.inputs[column.name][1] if column.name in self.inputs else str
            words = [value for value in column.values if isinstance(value, str)]
            # The parts of a time are words too.
            if (kind is float and words) or (kind is int and any(map(column.is_code, words))):
                names.append(column.name)
        return names

    def entries(self) -> Entries:
        graph, parts = self.graph, []
        own = [piece for piece in self.columns if piece.column.name not in self.owners]
        encoded = {piece: piece.column.to_onnx(piece) for piece in own}  # which names the inputs
        for table in self.tables:
            self.found[table] = self.find(table)
        for piece in self.columns:
            owner = self.owners.get(piece.column.name)
            features, values = self.joined(piece, owner) if owner else encoded[piece]
            parts.append((features, graph.like(features, piece.field % UNKNOWN), values))
        features, fields, values = map(graph.side_by_side, zip(*parts, strict=True))
        offset = self.encoding.offset
        return Entries(features, fields, values, self.input(offset, float) if offset else None)
