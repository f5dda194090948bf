"""From one column's cells to its features, for each kind of `CellEncoder`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ffmcli.encoding.encoding import LARGEST
from ffmcli.encoding.time_spellings import NO_HOUR, PART_STEP
from ffmcli.export.onnx.graph import Graph
from ffmcli.model.terms.graph import Tensor
from ffmcli.rows.vocabulary import Vocabulary, keys_of
from ffmcli.serving import columns
from ffmcli.util.arrays import I64, UNKNOWN

Encoded = tuple[Tensor, Tensor]  # features and values, rows by entries
DAYS_IN_MONTH = 0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0


def trimmed(graph: Graph, cells: Tensor) -> Tensor:
    """Splitting at spaces, with no split allowed, takes off those around a cell."""
    words = graph("StringSplit", cells, outputs=2, maxsplit=0)
    blanks = graph.like(graph.with_axes(cells, -1), "")  # blank cells alone give no word
    return graph("Gather", graph.side_by_side([words, blanks]), 0, axis=-1)


class ColumnGraph:
    kind: ClassVar[type] = float  # of its input
    doc: ClassVar[str] = "a number, or NaN for an empty cell"

    def __init__(self, graph: Graph, encoder: Any, vocabulary: Vocabulary) -> None:
        self.graph, self.encoder, self.column = graph, encoder, encoder.column
        self.vocabulary, self.nothing = vocabulary, len(vocabulary)
        self.field = int(vocabulary.field_map.find(np.array([encoder.field], np.uint64))[0][0])
        self.other, self.missing = self.features([encoder.other, encoder.missing]).tolist()

    def features(self, ids: Sequence[int]) -> I64:
        """As `Vocabulary.pack` finds them."""
        vocabulary, fields = self.vocabulary, np.full(len(ids), self.encoder.field, np.uint64)
        if vocabulary.has_fields and self.field == UNKNOWN:
            return np.full(len(ids), self.nothing)
        keys = keys_of(np.array(ids, np.uint64), fields, vocabulary.per_field_ids)
        found, _ = vocabulary.feature_map.find(keys)
        found[found == UNKNOWN] = vocabulary.pools[self.field if vocabulary.has_fields else 0]
        return np.minimum(found, self.nothing).astype(np.int64)

    def look_up(self, keys: Tensor, kind: type, more: Mapping[Any, int] = {}) -> Tensor:
        ids = self.encoder.ids
        table = dict(zip(ids, self.features([*ids.values()]).tolist(), strict=True))
        return self.graph.look_up(keys, kind, table | dict(more), self.other)

    def binned(self, cells: Tensor, edges: Sequence[float], ids: Sequence[int]) -> Tensor:
        graph = self.graph  # NaN passes no edge, and any number the first
        passed = graph("GreaterOrEqual", cells, np.array([-math.inf, *edges], float))
        bins = graph.sum(graph.cast(passed, int), 1, keep=True)
        return graph("Gather", np.append(self.missing, self.features(ids)), bins)

    def unless_infinite(self, cells: Tensor, values: Any) -> Tensor:
        is_infinite = self.graph("Greater", self.graph("Abs", cells), np.finfo(float).max)
        return self.graph("Where", is_infinite, math.nan, values)

    def encode(self, cells: Tensor) -> Encoded:
        """`cells` is rows by 1."""
        raise NotImplementedError


class WordsGraph(ColumnGraph):
    kind, doc = str, "text, which may be empty"

    def encode(self, cells: Tensor) -> Encoded:
        return self.look_up(trimmed(self.graph, cells), str), self.graph.like(cells, 1.0)


class ListsGraph(WordsGraph):
    def encode(self, cells: Tensor) -> Encoded:
        graph, separator = self.graph, self.column.separator
        parts = graph("StringSplit", graph("Squeeze", cells, [1]), outputs=2, delimiter=separator)
        parts = graph.side_by_side([parts, graph.like(cells, "")])
        found = self.look_up(trimmed(graph, parts), str, {"": -1})
        is_filled = graph.cast(graph("GreaterOrEqual", found, 0), float)
        is_empty = graph.cast(graph("Less", graph.sum(is_filled, 1, keep=True), 1.0), float)
        features = graph("Where", graph("Less", found, 0), self.nothing, found)
        return (
            graph.side_by_side([features, graph.like(cells, self.missing)]),
            graph.side_by_side([is_filled, is_empty]),
        )


class NumberedValuesGraph(ColumnGraph):
    def encode(self, cells: Tensor) -> Encoded:
        graph, column = self.graph, self.column
        is_empty = graph("IsNaN", cells)
        own = graph("Where", is_empty, self.missing, self.look_up(cells, float))
        if not column.bin_ids:
            return own, graph.like(cells, 1.0)
        values = graph("Where", is_empty, [0.0, 1.0], np.array(column.shares, float))
        features = graph.side_by_side([self.binned(cells, column.edges, column.bin_ids), own])
        return features, self.unless_infinite(cells, values)


class BinsGraph(ColumnGraph):
    def encode(self, cells: Tensor) -> Encoded:
        features = self.binned(cells, self.column.values, self.column.ids)
        return features, self.unless_infinite(cells, 1.0)


class ScaledGraph(ColumnGraph):
    def encode(self, cells: Tensor) -> Encoded:
        graph, column = self.graph, self.column
        is_empty = graph("IsNaN", cells)
        values = graph("Div", graph("Sub", cells, float(column.mean)), float(column.scale))
        values = graph("Where", graph("Greater", graph("Abs", values), LARGEST), math.nan, values)
        features = graph("Where", is_empty, self.missing, self.features(column.ids))
        return features, graph("Where", is_empty, 1.0, values)


class TimesGraph(ColumnGraph):
    kind, doc = int, "the digits YYYYMMDDHH; HH is 99 without an hour, and -1 is an empty cell"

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

    def encode(self, cells: Tensor) -> Encoded:
        graph = self.graph

        def digits(place: int) -> Tensor:
            return graph("Mod", graph("Div", cells, place), 100)

        year, date = graph("Div", cells, 10**6), graph("Div", cells, 100)
        month, day, hour = digits(10**4), digits(100), digits(1)
        is_filled, is_empty = graph("GreaterOrEqual", cells, 0), graph("Equal", cells, -1)
        has_date = graph("Greater", date, 0)
        has_hour = graph("And", is_filled, graph("Less", hour, NO_HOUR))
        parts = year, month, self.weekday(year, month, day), date, hour
        used = sorted(self.encoder.parts)
        codes = [graph("Add", parts[part], part * PART_STEP) for part in used]
        present = [has_hour if parts[part] is hour else has_date for part in used]
        features = [self.look_up(graph.side_by_side(codes), int)] if codes else []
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


GRAPHS: dict[type, Callable[[Graph, Any, Vocabulary], ColumnGraph]] = {
    columns.Words: WordsGraph,
    columns.Lists: ListsGraph,
    columns.NumberedValues: NumberedValuesGraph,
    columns.Bins: BinsGraph,
    columns.Scaled: ScaledGraph,
    columns.Times: TimesGraph,
}
