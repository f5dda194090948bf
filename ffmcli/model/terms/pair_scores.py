"""A score for each pair of a user and an item that has had events: how likely it is to repeat."""

from collections.abc import Mapping

import numpy as np

from ffmcli.model.terms.base import Contributions, PartialRows, StoredTerm
from ffmcli.model.terms.graph import Entries, Graph, Tensor
from ffmcli.rows.rows import Block
from ffmcli.rows.sparse_rows import SparseRows, row_totals
from ffmcli.rows.unpacked import Unpacked
from ffmcli.util.arrays import F32, F64, I64, Array, ranges

USER_SHIFT = 32
ITEM_BITS = (1 << USER_SHIFT) - 1


def pair_codes(users: Array, items: Array) -> I64:
    """From the features of both. They count from 1, so that 0 is for a row without one."""
    return np.asarray((users.astype(np.int64) + 1) << USER_SHIFT | (items.astype(np.int64) + 1))


class PairScores(StoredTerm):
    """A row's code is the sum of its features' codes, of which only a user's and an item's are
    not 0."""

    name, format_version = "pairs", 4
    way_out = ", which learns repeats; train with --no-repeats, or with --solver als"

    def __init__(self, feature_codes: I64, pairs: I64, values: F32) -> None:
        """`pairs` are in order. `feature_codes` end with a 0, for the feature past the last."""
        self.feature_codes, self.pairs, self.values = feature_codes, pairs, values

    @classmethod
    def of(cls, features: int, users: Array, items: Array, pairs: I64, values: F32) -> "PairScores":
        """`users` and `items` are the features of all of them."""
        codes, order = np.zeros(features + 1, np.int64), np.argsort(pairs)
        codes[users] = (users.astype(np.int64) + 1) << USER_SHIFT
        codes[items] = items.astype(np.int64) + 1
        return cls(codes, pairs[order], values[order])

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array]) -> "PairScores":
        codes, pairs, values = (tensors[f"pair_{name}"] for name in ("codes", "keys", "scores"))
        if codes.dtype != np.int64 or pairs.dtype != np.int64 or values.dtype != np.float32:
            raise ValueError("pairs")
        if codes.shape != (len(tensors["feature_ids"]) + 1,) or pairs.shape != values.shape:
            raise ValueError("pairs")
        if pairs.ndim != 1 or not len(pairs) or (np.diff(pairs) <= 0).any():
            raise ValueError("pairs")
        return cls(codes, pairs, values)

    def tensors(self) -> dict[str, Array]:
        codes = self.feature_codes
        return {"pair_codes": codes, "pair_keys": self.pairs, "pair_scores": self.values}

    def row_codes(self, offsets: I64, features: Array) -> I64:
        return row_totals(self.feature_codes[features], offsets)

    def block_codes(self, block: Block) -> I64:
        rows = SparseRows.of_block(block)
        return self.row_codes(rows.offsets, rows.features)

    def values_of(self, codes: I64) -> F32:
        at = np.minimum(np.searchsorted(self.pairs, codes), len(self.pairs) - 1)
        return np.where(self.pairs[at] == codes, self.values[at], np.float32(0))

    def scores(self, block: Block) -> F64:
        return self.values_of(self.block_codes(block)).astype(np.float64)[:, None]

    def prepare(self, candidates: PartialRows) -> "PreparedPairs":
        return PreparedPairs(self, self.block_codes(candidates.block))

    def prepared_bytes(self, rows: int, entries: int) -> int:
        return 32 * (rows + entries) + 24 * len(self.feature_codes)

    def contributions(self, rows: Unpacked, columns: slice) -> Contributions:
        """The user and the item each get half."""
        offsets = np.append(0, np.cumsum(rows.counts))
        values = self.values_of(self.row_codes(offsets, rows.features)).astype(np.float64)
        is_key = self.feature_codes[rows.features] != 0
        return Contributions(entries=np.where(is_key, values[rows.row_of] / 2, 0))

    def graph(self, graph: Graph, entries: Entries) -> Tensor:
        codes = graph("Gather", self.feature_codes, entries.features)
        is_present = graph("Not", graph("Equal", entries.values, 0.0))
        codes = graph("Mul", codes, graph.cast(is_present, np.int64))
        places = {code: at for at, code in enumerate(self.pairs.tolist())}
        found = graph.look_up(graph.sum(codes, 1, keep=True), int, places, len(places))
        return graph("Gather", np.append(self.values, 0).astype(np.float64), found)


class PreparedPairs:
    def __init__(self, term: PairScores, codes: I64) -> None:
        self.term, self.codes, self.order = term, codes, np.argsort(codes)
        # Where the candidates with each item's code start in that order.
        size = len(term.feature_codes)
        self.starts = np.append(0, np.cumsum(np.bincount(codes[codes < size], minlength=size)))
        self.are_items = not (codes > ITEM_BITS).any()

    def scores(self, contexts: PartialRows) -> F32:
        term, users = self.term, self.term.block_codes(contexts.block)
        if self.are_items and not (users & ITEM_BITS).any():
            scores = np.zeros((len(users), len(self.codes)), np.float32)
            starts, ends = np.searchsorted(term.pairs, [users, users + ITEM_BITS])
            own, rows = ranges(starts, ends - starts), np.arange(len(users))
            self.add(scores, rows.repeat(ends - starts), term.pairs[own], term.values[own])
        else:  # a caller may divide a row anywhere
            scores = term.values_of(users[:, None] + self.codes)
        if changes := contexts.pair_changes:
            self.add(scores, changes.row_of(), term.feature_codes[changes.features], changes.values)
        return scores[:, :, None]

    def add(self, scores: F32, rows: Array, codes: I64, values: F32) -> None:
        """Add each value to its row's candidates that have the code's item."""
        items = codes & ITEM_BITS
        starts = self.starts.take(items, mode="clip")
        counts = self.starts.take(items + 1, mode="clip") - starts
        row_starts = rows.astype(np.int64) * scores.shape[1]
        places = row_starts.repeat(counts) + self.order[ranges(starts, counts)]
        np.add.at(scores.reshape(-1), places, values.repeat(counts))  # far quicker in one dimension
