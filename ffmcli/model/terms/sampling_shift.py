"""The log of --negative-rate, which undoes the sampling of negatives."""

import numpy as np

from ffmcli.model.terms.base import Contributions, PartialRows, Term
from ffmcli.model.terms.graph import Entries, Graph, Tensor
from ffmcli.rows.rows import Block
from ffmcli.rows.unpacked import Unpacked
from ffmcli.util.arrays import F64


class SamplingShift(Term):
    def __init__(self, shift: float) -> None:
        self.shift = shift

    def scores(self, block: Block) -> F64:
        return np.full((len(block), 1), self.shift)

    def row_scores(self, words: bytes) -> list[float]:
        return [self.shift]

    def prepare(self, candidates: PartialRows) -> "PreparedShift":
        return PreparedShift(self.shift)

    def contributions(self, rows: Unpacked, columns: slice) -> Contributions:
        return Contributions(baseline=self.shift)

    def graph(self, graph: Graph, entries: Entries) -> Tensor:
        return graph.constant(self.shift)


class PreparedShift:
    def __init__(self, shift: float) -> None:
        self.shift = np.array(shift)

    def scores(self, contexts: PartialRows) -> F64:
        return self.shift
