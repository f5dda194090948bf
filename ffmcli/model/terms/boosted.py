"""Trees on the factors' score, a row's numbers, and the statistics of its exact values."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ffmcli.model.terms.base import (
    Contributions,
    CrossEffects,
    PartialRows,
    StoredTerm,
    Term,
)
from ffmcli.model.terms.factors import Factors
from ffmcli.model.terms.graph import Entries, Graph, Tensor
from ffmcli.model.trees.forest import Forest
from ffmcli.model.trees.layout import Layout
from ffmcli.model.trees.statistics import Cross, Statistics
from ffmcli.rows.rows import Block
from ffmcli.rows.unpacked import Unpacked
from ffmcli.util.arrays import F32, F64, I64, UNKNOWN, Array, Mask, spans

INPUTS_AT_ONCE = 1 << 17


def score_inputs(scores: F64, centre: F64) -> F32:
    """Centred, since 32 bits would lose the differences among large targets."""
    return (scores - centre).clip(-1e38, 1e38).astype(np.float32)


class Boosted(StoredTerm):
    """The trees take the factors' score as an input. So that it is worked out once, this term
    stands in the factors' place among a model's terms, and its score includes theirs."""

    name, format_version = "trees", 5
    way_out = ", which --boost adds; train anew without that flag. Only ONNX can export trees"
    factors: Factors  # from `among`

    def __init__(
        self, layout: Layout, statistics: Statistics, forest: Forest, centre: F64, share: float
    ) -> None:
        """`centre` is the factors' mean score for each output. The term's score is
        centre + share * (the factors' score - centre) + the trees' leaves."""
        self.share = share
        self.layout, self.statistics, self.forest, self.centre = layout, statistics, forest, centre
        self.first_statistic = len(centre) + layout.numbers
        inputs = self.first_statistic + len(statistics.members) * statistics.width
        self.reader, self.walker = layout.reader, forest.walker(inputs, len(centre))
        self.table = statistics.table(layout.columns)
        self.rows_at_once = max(INPUTS_AT_ONCE // max(inputs, layout.columns), 1)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array]) -> "Boosted":
        layout, statistics = Layout.from_tensors(tensors), Statistics.from_tensors(tensors)
        forest, centre = Forest.from_tensors(tensors), tensors["boost_centre"]
        if centre.shape != tensors["bias"].shape or centre.dtype != np.float64:
            raise ValueError("centre")
        share = tensors["boost_share"]
        if share.shape != (1,) or share.dtype != np.float64:
            raise ValueError("share")
        if not (np.isfinite(centre).all() and 0 <= share[0] <= 1):
            raise ValueError("centre")
        layout.check(len(tensors["feature_ids"]), len(tensors["field_ids"]))
        statistics.check(len(centre))
        forest.check(len(centre))
        return cls(layout, statistics, forest, centre, float(share[0]))

    def tensors(self) -> dict[str, Array]:
        parts = self.layout.tensors() | self.statistics.tensors() | self.forest.tensors()
        return parts | {
            "boost_centre": self.centre,
            "boost_share": np.array([self.share], np.float64),
        }

    @property
    def needs_fields(self) -> bool:
        return len(self.layout.field_columns) > 0

    def among(self, terms: tuple[Term, ...]) -> tuple[Term, ...]:
        factors, *others = terms
        assert isinstance(factors, Factors)
        bound = copy.copy(self)
        bound.factors = factors
        return bound, *others

    def pruned(self, kept: Mask, min_count: int) -> "Boosted":
        layout, statistics = (
            self.layout.with_features(kept),
            self.statistics.without_rare(min_count),
        )
        return Boosted(layout, statistics, self.forest, self.centre, self.share)

    def inputs(self, scores: F64, codes: I64, numbers: F32) -> F32:
        return self.table.inputs(score_inputs(scores, self.centre), numbers, codes)

    def change(self, scores: F64, codes: I64, numbers: F32) -> F64:
        """What is added to the factors' scores."""
        change = self.walker.scores(self.inputs(scores, codes, numbers))
        if self.share != 1:
            change += (self.share - 1) * (scores - self.centre)
        return change

    def scores(self, block: Block) -> F64:
        scores = self.factors.scores(block)
        for part in spans(len(block), self.rows_at_once):
            scores[part] += self.change(scores[part], *self.layout.read(block.take(part)))
        return scores

    def row_scores(self, words: bytes) -> list[float]:
        block = Block.of_row(words)
        scores = self.factors.scores(block)
        scores += self.change(scores, *self.layout.read(block))
        return list(scores[0].tolist())

    def prepare(self, candidates: PartialRows) -> "PreparedTrees":
        return PreparedTrees(self, candidates)

    def prepared_bytes(self, rows: int, entries: int) -> int:
        own = rows * (8 * self.layout.columns + 4 * self.layout.numbers) + 24 * entries
        return own + self.factors.prepared_bytes(rows, entries)

    def contributions(self, rows: Unpacked, columns: slice) -> Contributions:
        """A number's credit goes to its entries, and so does that of one column's statistics."""
        layout, crosses, output = self.layout, self.statistics.crosses, columns.start
        whole = self.factors.contributions(rows, columns)
        scores, outputs = self.factors.unpacked_scores(rows), len(self.centre)
        entry_columns = layout.columns_of(rows.features, rows.fields)
        entries, unowned = np.zeros(len(rows.features)), np.empty(len(rows))
        by_cross = np.empty((len(rows), len(crosses)))
        for part in spans(len(rows), self.rows_at_once):
            some = rows.take(part)
            own = slice(rows.starts[part.start], rows.starts[part.start] + len(some.features))
            read = self.reader.read(some.counts, some.features, some.fields, some.values)
            credits = self.walker.attributions(self.inputs(scores[part], *read), output)
            shape = len(some), len(crosses), self.statistics.width
            by_cross[part] = credits[:, self.first_statistic :].reshape(shape).sum(axis=2)
            by_column = np.zeros((len(some), layout.columns))
            for at, cross in enumerate(crosses):
                if len(cross) == 1:
                    by_column[:, cross[0]] += by_cross[part, at]
                    by_cross[part, at] = 0
            by_number = credits[:, outputs : self.first_statistic]
            entries[own] = shares(by_column, some, entry_columns[own])
            entries[own] += shares(by_number, some, layout.feature_inputs[some.features])
            given = some.row_sums(entries[own]) + by_cross[part].sum(axis=1)
            unowned[part] = credits.sum(axis=1) - given
        unowned += (self.share - 1) * (scores - self.centre)[:, output]
        roots = self.forest.values[self.forest.roots[output::outputs]].sum(dtype=np.float64)
        effects: dict[Cross, F64] = {}
        for at, cross in enumerate(crosses):  # one may occur with coarse bins and with fine ones
            if len(cross) > 1:
                effects[cross] = by_cross[:, at] + effects.get(cross, 0)
        return replace(
            whole,
            baseline=whole.baseline + roots,
            entries=whole.entries + entries,
            crosses=CrossEffects(entry_columns, effects, unowned),
        )

    def graph(self, graph: Graph, entries: Entries) -> Tensor:
        scores = self.factors.graph(graph, entries)
        codes, numbers = self.layout.graph(graph, entries)
        centred = graph("Sub", scores, self.centre)
        inputs = [graph.cast(centred, np.float32)]
        if self.layout.numbers:
            inputs.append(graph("Slice", numbers, [0], [self.layout.numbers], [1]))
        if len(self.statistics.members):
            inputs.append(self.statistics.graph(graph, codes))
        trees = self.forest.graph(graph, graph("Concat", *inputs, axis=1), len(self.centre))
        return graph("Add", graph("Add", scores, trees), graph("Mul", centred, self.share - 1.0))


def shares(credits: F64, rows: Unpacked, places: Array) -> F64:
    """Divide each row's credit for a place among its entries there."""
    result, owners = np.zeros(len(places)), np.flatnonzero(places != UNKNOWN)
    cells = rows.row_of[owners] * credits.shape[1] + places[owners]
    result[owners] = credits.reshape(-1)[cells] / np.bincount(cells)[cells]
    return result


class PreparedTrees:
    def __init__(self, term: Boosted, candidates: PartialRows) -> None:
        self.term, self.factors = term, term.factors.prepare(candidates)
        self.codes, self.numbers = term.layout.read(candidates.block)

    def scores(self, contexts: PartialRows) -> F64:
        term, scores = self.term, self.factors.scores(contexts)
        for own, codes, numbers in zip(scores, *term.layout.read(contexts.block), strict=True):
            for part in spans(len(own), term.rows_at_once):
                joined = self.codes[part] + codes, self.numbers[part] + numbers
                own[part] += term.change(own[part], *joined)
        return scores
