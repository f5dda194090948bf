"""An FM with only the pairs of a context's feature and an item's.

Its score is the dot product of the two sides' summed vectors, so all pairs of many contexts and
many candidates are one matrix product.
"""

import numpy as np

from ffmcli.model.kernels import kernel_name
from ffmcli.model.settings import Settings
from ffmcli.model.terms.base import PartialRows, PreparedTerm
from ffmcli.model.terms.factors import Factors
from ffmcli.model.terms.graph import Entries, Graph, Tensor
from ffmcli.model.weights import Weights
from ffmcli.native import candidates as native
from ffmcli.native.ranking import CrossScorer
from ffmcli.rows.rows import Block
from ffmcli.util.arrays import F32, F64, I64, Mask


class CrossFactors(Factors):
    def __init__(self, settings: Settings, weights: Weights, is_item: Mask) -> None:
        super().__init__(settings, weights)
        self.is_item = is_item
        self.table: F32 = np.ascontiguousarray(weights.vectors[:, 0, 0], np.float32)
        self.cross_scorer = CrossScorer(self.table, is_item.view(np.uint8))

    def scores(self, block: Block) -> F64:
        return self.cross_scorer.score(block.words, block.starts)

    def row_scores(self, words: bytes) -> list[float]:
        return list(self.scores(Block.of_row(words))[0].tolist())

    def prepare(self, candidates: PartialRows) -> PreparedTerm:
        return PreparedProducts(self.cross_scorer, candidates)

    def prepared_bytes(self, rows: int, entries: int) -> int:
        return 8 * self.settings.width * rows

    def pairs_that_meet(self, left: I64, right: I64) -> Mask:
        return np.not_equal(self.is_item[left], self.is_item[right])

    def pair_graph(self, graph: Graph, entries: Entries) -> Tensor:
        scaled = self.scaled_vector_graph(graph, entries)
        is_item = graph("Gather", np.append(self.is_item, False), entries.features)
        of_items = graph("Mul", scaled, graph.with_axes(graph.cast(is_item, float), 1, 3))
        items = graph.sum(of_items, 2)
        return graph.sum(graph("Mul", items, graph("Sub", graph.sum(scaled, 2), items)), 2)


class PreparedProducts:
    def __init__(self, scorer: CrossScorer, candidates: PartialRows) -> None:
        self.scorer, block = scorer, candidates.block
        self.context_sums, self.item_sums = scorer.side_sums(block.words, block.starts)
        self.has_context_features = bool(self.context_sums.any())

    def scores(self, contexts: PartialRows) -> F32:
        block = contexts.block
        context_sums, item_sums = self.scorer.side_sums(block.words, block.starts)
        if contexts.vector_changes is not None:
            context_sums += contexts.vector_changes
        scores: F32
        if len(block) == 1:
            scores = native.row_products(self.item_sums, context_sums[0], kernel_name())[None]
        else:
            scores = context_sums @ self.item_sums.T
        if self.has_context_features or item_sums.any():  # a caller may divide a row anywhere
            scores += item_sums @ self.context_sums.T
            scores += np.einsum("ij,ij->i", context_sums, item_sums)[:, None]
            scores += np.einsum("ij,ij->i", self.context_sums, self.item_sums)
        return scores[:, :, None]
