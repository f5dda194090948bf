"""The pieces of graph from which each kind of column builds its own, in `Column.to_onnx`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ffmcli.encoding.cells import NO_HOUR, cell_text
from ffmcli.encoding.columns import Column
from ffmcli.export.onnx.graph import Graph
from ffmcli.export.onnx.text_lookup import look_up_text, split
from ffmcli.model.terms.graph import Tensor
from ffmcli.native.cells import PARTS, Match
from ffmcli.rows.vocabulary import Vocabulary, keys_of
from ffmcli.util.arrays import I64, UNKNOWN

Encoded = tuple[Tensor, Tensor]  # features and values, rows by entries
DAYS_IN_MONTH = 0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0
LARGEST_VALUE = float(np.finfo(np.float32).max)
TRUTH_WORDS = {0.0: "false", 1.0: "true"}


class ColumnGraph:
    def __init__(
        self,
        graph: Graph,
        column: Column,
        number: int,
        unseen: int,
        vocabulary: Vocabulary,
        cells: Callable[[type], Tensor],
    ) -> None:
        """`cells` gives the column's tensor, rows by 1, of a type that the column names."""
        self.graph, self.column, self.number, self.cells = graph, column, number, cells
        self.vocabulary, self.nothing = vocabulary, len(vocabulary)
        self.field = int(vocabulary.field_map.find(np.array([number], np.uint64))[0][0])
        self.missing, self.other = self.features(column.fallback_ids(unseen)).tolist()

    def features(self, ids: Any) -> I64:
        """As `Vocabulary.pack` finds them."""
        vocabulary, fields = self.vocabulary, np.full(len(ids), self.number, np.uint64)
        if vocabulary.has_fields and self.field == UNKNOWN:
            return np.full(len(ids), self.nothing)
        keys = keys_of(np.array(ids, np.uint64), fields, vocabulary.per_field_ids)
        found, _ = vocabulary.feature_map.find(keys)
        found[found == UNKNOWN] = vocabulary.pools[self.field if vocabulary.has_fields else 0]
        return np.minimum(found, self.nothing).astype(np.int64)

    def table(self, values: Sequence[Any], ids: Sequence[int]) -> dict[Any, int]:
        return dict(zip(values, self.features(ids).tolist(), strict=True))

    def found_text(self, cells: Tensor, table: Mapping[str, int], if_empty: int) -> Tensor:
        table = {**table, "": if_empty}
        return look_up_text(self.graph, cells, table, self.other, self.column.reader.match)

    def text_values(self, values: Sequence[str], ids: Sequence[int]) -> Encoded:
        cells = self.cells(str)
        features = self.found_text(cells, self.table(values, ids), self.missing)
        return features, self.graph.like(cells, 1.0)

    def mixed_values(self, values: Sequence[Any], ids: Sequence[int]) -> Encoded:
        """Numbers and words, as text."""
        spellings = dict(zip(map(cell_text, values), ids, strict=True))
        for text, id in list(spellings.items()):
            if (number := self.column.reader.read_one(text)[1]) in TRUTH_WORDS:
                spellings = {TRUTH_WORDS[number]: id, cell_text(number): id} | spellings
        return self.text_values([*spellings], [*spellings.values()])

    def list_values(self, values: Sequence[str], ids: Sequence[int], separator: str) -> Encoded:
        graph, cells = self.graph, self.cells(str)
        items = split(graph, graph("Squeeze", cells, [1]), separator)
        found = self.found_text(items, self.table(values, ids), -1)
        is_filled = graph.cast(graph("GreaterOrEqual", found, 0), float)
        is_empty = graph.cast(graph("Less", graph.sum(is_filled, 1, keep=True), 1.0), float)
        features = graph("Where", graph("Less", found, 0), self.nothing, found)
        return (
            graph.side_by_side([features, graph.like(cells, self.missing)]),
            graph.side_by_side([is_filled, is_empty]),
        )

    def comparable_cells(self) -> Tensor:
        """As `Column.comparable`."""
        graph, cells = self.graph, self.cells(float)
        if self.column.reader.match == Match.EXACT:
            return cells
        size = graph("Abs", cells)
        is_rounded = graph("And", graph("Greater", size, 1e-30), graph("Less", size, 2.0**24))
        return graph("Where", is_rounded, graph.cast(graph.cast(cells, np.float32), float), cells)

    def number_values(self, values: Sequence[Any], ids: Sequence[int]) -> Encoded:
        graph, cells = self.graph, self.comparable_cells()
        table = {v: f for v, f in self.table(values, ids).items() if not isinstance(v, str)}
        keys = self.column.comparable([*table]).tolist()
        found = graph.look_up(
            cells, float, dict(zip(keys, table.values(), strict=True)), self.other
        )
        return graph("Where", graph("IsNaN", cells), self.missing, found), graph.like(cells, 1.0)

    def bins(self, edges: Sequence[float], ids: Sequence[int]) -> Encoded:
        graph, cells = self.graph, self.comparable_cells()
        # NaN passes no edge, and any number the first.
        passed = graph("GreaterOrEqual", cells, np.append(-math.inf, self.column.comparable(edges)))
        bins = graph.sum(graph.cast(passed, int), 1, keep=True)
        is_infinite = graph("Greater", graph("Abs", cells), np.finfo(float).max)
        features = graph("Gather", np.append(self.missing, self.features(ids)), bins)
        return features, graph("Where", is_infinite, math.nan, 1.0)

    def weighted(self, first: Encoded, second: Encoded, shares: Sequence[float]) -> Encoded:
        """Two entries with these values, or the second alone for an empty cell."""
        graph = self.graph
        features, values = map(graph.side_by_side, zip(first, second, strict=True))
        weights = graph(
            "Where", graph("IsNaN", self.cells(float)), [0.0, 1.0], np.array(shares, float)
        )
        return features, graph("Mul", values, weights)

    def scaled(self, id: int, mean: float, scale: float) -> Encoded:
        graph, cells = self.graph, self.cells(float)
        is_empty = graph("IsNaN", cells)
        values = graph("Div", graph("Sub", cells, float(mean)), float(scale))
        is_too_large = graph("Greater", graph("Abs", values), LARGEST_VALUE)
        values = graph("Where", is_too_large, math.nan, values)
        features = graph("Where", is_empty, self.missing, self.features([id]))
        return features, graph("Where", is_empty, 1.0, values)

    def weekday(self, year: Tensor, month: Tensor, day: Tensor) -> Tensor:
        """From 1 for Monday. A year that starts in March has its leap day last."""
        graph = self.graph
        year = graph("Sub", year, graph.cast(graph("Less", month, 3), int))
        since_march = graph("Mod", graph("Add", month, 9), 12)
        days = graph("Add", day, graph("Div", graph("Add", graph("Mul", since_march, 153), 2), 5))
        for divisor, operator in (1, "Add"), (4, "Add"), (100, "Sub"), (400, "Add"):
            days = graph(operator, days, graph("Div", year, divisor))
        return graph("Add", graph("Mod", graph("Add", days, 1), 7), 1)

    def is_real(self, year: Tensor, month: Tensor, day: Tensor) -> Tensor:
        graph = self.graph
        by_4, by_100, by_400 = (graph("Equal", graph("Mod", year, n), 0) for n in (4, 100, 400))
        is_leap = graph("Or", graph("Xor", by_4, by_100), by_400)
        leap_day = graph.cast(graph("And", is_leap, graph("Equal", month, 2)), int)
        days = graph("Add", graph("Gather", DAYS_IN_MONTH, graph("Min", month, 13)), leap_day)
        in_month = graph("And", graph("Greater", day, 0), graph("LessOrEqual", day, days))
        in_range = graph("And", graph("GreaterOrEqual", year, 100), graph("Less", year, 10**4))
        return graph("And", in_month, in_range)

    def time_parts(self, ids: Mapping[str, Mapping[int, int]]) -> Encoded:
        """`ids` has those of each part's values."""
        graph, cells = self.graph, self.cells(int)

        def digits(place: int) -> Tensor:
            return graph("Mod", graph("Div", cells, place), 100)

        year, date = graph("Div", cells, 10**6), graph("Div", cells, 100)
        month, day, hour = digits(10**4), digits(100), digits(1)
        is_filled, is_empty = graph("GreaterOrEqual", cells, 0), graph("Equal", cells, -1)
        has_date = graph("Greater", date, 0)
        has_hour = graph("And", is_filled, graph("Less", hour, NO_HOUR))
        parts = dict(
            zip(PARTS, (year, month, self.weekday(year, month, day), date, hour), strict=True)
        )
        features = [
            graph.look_up(parts[part], int, self.table([*own], [*own.values()]), self.other)
            for part, own in ids.items()
        ]
        present = [has_hour if part == "hour" else has_date for part in ids]
        values = graph.cast(graph.side_by_side([*present, is_empty]), float)
        faults = [
            graph("Less", cells, -1),
            graph("And", has_hour, graph("Greater", hour, 23)),
            graph("And", has_date, graph("Not", self.is_real(year, month, day))),
        ]
        is_bad = graph("Or", graph("Or", *faults[:2]), faults[2])
        return (
            graph.side_by_side([*features, graph.like(cells, self.missing)]),
            graph("Where", is_bad, math.nan, values),
        )
