"""The bias, the linear terms and the pairs of FFM and FM. src/simd/kernel.h has the formulas.

They are one term because the kernels score them in one pass over a row's records. A row's base
score, from --offset, is added to the bias, so all that learns or builds on this term sees it.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ffmcli.model.kernels import kernel_name, row_loop_shape
from ffmcli.model.packed_arrays import PackedVectors
from ffmcli.model.settings import Settings
from ffmcli.model.terms.base import Contributions, PartialRows, PreparedTerm, Term
from ffmcli.model.terms.graph import Entries, Graph, Tensor
from ffmcli.model.weights import Weights
from ffmcli.native.rowloop import Scorer
from ffmcli.rows.rows import Block
from ffmcli.rows.unpacked import Unpacked
from ffmcli.util.arrays import F64, I64, Array, Mask, pieces, release_pages
from ffmcli.util.caching import cached_property

BYTES_PER_PREPARED_ENTRY = 120  # a measured peak, without the vectors


def compiled_scorer(weights: Weights, shape: dict[str, object]) -> Scorer:
    features, columns, slots, width = weights.vectors.shape
    return Scorer(
        weights.vectors.reshape(features * columns, slots * width).view(np.uint8),
        weights.linear.reshape(-1),
        weights.bias,
        storage=weights.vectors.dtype.name,
        **shape,
    )


def with_zeros(weights: Array, cut: Callable[[Array], Array]) -> Iterator[Array]:
    """The features' weights, and then those of one that adds nothing."""
    for part in pieces(weights):
        yield cut(weights[part])
        release_pages(weights)
    yield cut(np.zeros((1, *weights.shape[1:])))


class Factors(Term):
    def __init__(self, settings: Settings, weights: Weights) -> None:
        self.settings, self.weights = settings, weights

    @cached_property
    def scorer(self) -> Scorer:
        if isinstance(self.weights.vectors, PackedVectors):
            return self.weights.vectors.scorer()
        return compiled_scorer(self.weights, row_loop_shape(self.settings))

    @cached_property
    def vectors(self) -> Array:
        """As floats, even if they are fresh from training in 16 bits."""
        return np.asarray(self.weights.vectors[:])

    @cached_property
    def pair_scorer(self) -> Scorer:
        """Gives the sum of a row's pair terms, not normalised."""
        weights = Weights(np.zeros_like(self.weights.bias), self.weights.linear, self.vectors)
        shape = row_loop_shape(self.settings) | {"normalise": False, "has_linear": False}
        return compiled_scorer(weights, shape)

    def scores(self, block: Block) -> F64:
        return self.scorer.score(block.words, block.starts)

    def row_scores(self, words: bytes) -> list[float]:
        return self.scorer.score_row(words)

    def unpacked_scores(self, rows: Unpacked) -> F64:
        """As `scores`. Packing these rows again would lose the length of their unseen entries."""
        block, weights = rows.packed(), self.weights
        pairs = self.pair_scorer.score(block.words, block.starts)
        linear = (rows.row_sums(rows.values * own[rows.features]) for own in weights.linear.T)
        squares = np.where(self.settings.norm & (rows.squares > 0), rows.squares, 1)[:, None]
        scores: F64 = weights.bias + np.column_stack([*linear]) / np.sqrt(squares) + pairs / squares
        return scores + rows.base_scores[:, None]

    def prepare(self, candidates: PartialRows) -> PreparedTerm:
        return PreparedFactors(self, candidates)

    def prepared_bytes(self, rows: int, entries: int) -> int:
        vectors = self.weights.vectors
        floats = min(entries, len(vectors)) * int(np.prod(vectors.shape[1:]))
        return 12 * floats + BYTES_PER_PREPARED_ENTRY * entries  # gathered, and then transposed

    def contributions(self, rows: Unpacked, columns: slice) -> Contributions:
        values = rows.values
        if self.settings.norm:
            values = values / np.sqrt(rows.squares[rows.row_of])
        linear = self.weights.linear[:, columns].mean(axis=1)
        pairs = FactorPairs(self, values, columns) if self.settings.model.has_pairs else None
        bias = float(self.weights.bias[columns].mean())
        return Contributions(bias + rows.base_scores, values * linear[rows.features], pairs)

    def pairs_that_meet(self, left: I64, right: I64) -> Mask | None:
        return None

    def graph(self, graph: Graph, entries: Entries) -> Tensor:
        weights, values = self.weights, entries.values
        if self.settings.norm:
            squares = graph.sum(graph("Mul", values, values), 1, keep=True)
            values = graph("Div", values, graph("Sqrt", graph("Max", squares, 1e-300)))
        shape = len(weights.linear) + 1, len(weights.bias)
        table = graph.weights(shape, partial(with_zeros, weights.linear, np.asarray))
        linear = graph.cast(graph("Gather", table, entries.features), float)
        total = graph.sum(graph("Mul", linear, graph.with_axes(values, 2)), 1)
        if self.settings.model.has_pairs:
            total = graph("Add", total, self.pair_graph(graph, entries._replace(values=values)))
        if entries.base_scores:
            total = graph("Add", total, entries.base_scores)
        return graph("Add", total, weights.bias)

    def pair_graph(self, graph: Graph, entries: Entries) -> Tensor:
        if not self.settings.model.is_field_aware:
            scaled = self.scaled_vector_graph(graph, entries)
            total = graph.sum(scaled, 2)
            squares = graph.sum(graph("Mul", scaled, scaled), 2)
            twice = graph("Sub", graph("Mul", total, total), squares)
            return graph("Mul", graph.sum(twice, 2), 0.5)
        table, first = self.vector_graph(graph, entries)
        values = graph.with_axes(entries.values, 1, 3)
        # Rows by columns by entries by partners by factors.
        places = graph("Add", graph.with_axes(first, 3), graph.with_axes(entries.fields, 1, 2))
        own = graph("Gather", table, places)
        dots = graph.sum(graph("Mul", own, graph("Transpose", own, perm=[0, 1, 3, 2, 4])), 4)
        products = graph("Mul", values, graph("Transpose", values, perm=[0, 1, 3, 2]))
        terms = graph("Mul", graph.cast(dots, float), graph("Trilu", products, 1))
        return graph.sum(terms, 2, 3)

    def vector_graph(self, graph: Graph, entries: Entries) -> tuple[Tensor, Tensor]:
        """A table of all vectors, and each feature's first in it: rows by columns by entries."""
        vectors, factors = self.weights.vectors, self.settings.factors
        count, columns, slots, _ = vectors.shape
        table = graph.weights(
            ((count + 1) * columns * slots, factors),
            partial(with_zeros, vectors, lambda part: part[..., :factors]),
        )
        first = graph("Mul", graph.with_axes(entries.features, 1), columns * slots)
        return table, graph("Add", first, np.arange(columns)[:, None] * slots)

    def scaled_vector_graph(self, graph: Graph, entries: Entries) -> Tensor:
        """FM's vectors times their values: rows by columns by entries by factors."""
        vectors = graph.cast(graph("Gather", *self.vector_graph(graph, entries)), float)
        return graph("Mul", vectors, graph.with_axes(entries.values, 1, 3))

    def tensors(self) -> dict[str, Array]:
        weights = self.weights
        return {"vectors": weights.vectors, "linear": weights.linear, "bias": weights.bias}


class PreparedFactors:
    def __init__(self, term: Factors, candidates: PartialRows) -> None:
        from ffmcli.native.candidates import JoinedRowScorer

        self.pair_scorer, block = term.pair_scorer, candidates.block
        self.scorer = JoinedRowScorer(
            term.vectors,
            term.weights.linear,
            term.weights.bias,
            term.settings.model.is_field_aware,
            term.settings.norm,
            kernel_name(),
            block.words,
            block.starts,
            self.pair_scorer.score(block.words, block.starts),
            candidates.squares,
        )

    def scores(self, contexts: PartialRows) -> F64:
        words, starts = contexts.block.words, contexts.block.starts
        pairs = self.pair_scorer.score(words, starts)
        return self.scorer.score(words, starts, pairs, contexts.squares)


class FactorPairs:
    """The mean pair term of several draws is that of their vectors joined end to end, divided by
    the root of their number."""

    def __init__(self, term: Factors, values: F64, columns: slice) -> None:
        self.term, self.values = term, values
        self.columns = np.arange(columns.start, columns.stop)
        self.length = len(self.columns) * term.settings.factors
        self.table = term.vectors.reshape(-1, term.settings.width)

    def meet(self, left: I64, right: I64) -> Mask | None:
        return self.term.pairs_that_meet(left, right)

    def vectors(self, features: I64, partner_fields: I64) -> F64:
        settings, (_, columns, slots, _) = self.term.settings, self.term.vectors.shape
        places = (features[:, None] * columns + self.columns) * slots
        places += settings.model.slots_for(partner_fields)[:, None]
        vectors = self.table.take(places, axis=0)[..., : settings.factors].astype(np.float64)
        if len(self.columns) > 1:
            vectors /= len(self.columns) ** 0.5
        return np.asarray(vectors.reshape(len(places), self.length))
