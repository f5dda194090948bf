"""Splits scores into main effects and interactions. docs/explaining.md gives the reasoning.

A pair's term <v_a, v_b> holds a constant and two main effects besides the interaction. Those
are moved to the features, so the parts of a row still add up to its score.

A group is a field, or a position in rows without fields. A level is a feature within a group.
Every two groups are fitted separately, but many such segments share each array operation.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ffmcli.explain.crosses import ExactCrosses
from ffmcli.explain.entry_pairs import EntryPairs, PairIndex
from ffmcli.model.model import Model
from ffmcli.model.terms.base import PairVectors
from ffmcli.rows.unpacked import Unpacked
from ffmcli.rows.vocabulary import numbered
from ffmcli.util.arrays import F64, I64, Mask, run_starts, spans

ROUNDS = 8
ENOUGH_ROWS = 5  # on fewer, a feature's main effect cannot be told from its interactions
FEW_ROWS = 10  # whose means are mostly their own values, so that centring would leave nothing
PAIRS_AT_ONCE, FLOATS_AT_ONCE = 1 << 15, 1 << 16


@dataclass(frozen=True)
class Interactions:
    """Pairs of entries, each listed once, and what remains of their terms."""

    left: I64
    right: I64
    segments: I64
    values: F64


class Effects:
    """`main` and `shared` are complete once `interactions` has run to its end."""

    def __init__(self, model: Model, output: int, rows: Unpacked) -> None:
        self.output, self.rows = output, rows
        self.is_centred = len(rows) > FEW_ROWS and not rows.are_all_alike
        self.groups = rows.fields
        if not model.vocabulary.has_fields and 0 < rows.counts.min() == rows.counts.max():
            self.groups = np.tile(np.arange(rows.counts[0]), len(rows))  # one-hot columns, in order
        _, self.levels, self.level_counts = np.unique(
            self.groups * len(model.vocabulary) + rows.features,
            return_inverse=True,
            return_counts=True,
        )
        self.group_counts = np.bincount(self.groups)
        # A model with draws is explained by their mean score.
        parts = [term.contributions(rows, model.columns_of(output)) for term in model.terms]
        self.main: F64 = np.zeros(len(rows.features))
        self.shared = np.zeros(len(self.main))  # half of each entry's interactions
        self.baselines: F64 = np.zeros(len(rows))
        for part in parts:
            self.main += part.entries
            self.baselines += part.baseline
        self.pair_vectors = [part.pairs for part in parts if part.pairs]
        self.crosses = next((ExactCrosses(p.crosses, rows) for p in parts if p.crosses), None)
        self.lacking = np.zeros(len(rows))  # the crosses' shares for columns that a row lacks
        if self.crosses:
            self.shared, self.lacking = self.crosses.shares()

    def interactions(self) -> Iterator[Interactions]:
        features = self.rows.features
        for vectors in self.pair_vectors:
            for pairs in PairIndex(self.rows, self.groups).all_pairs(PAIRS_AT_ONCE):
                if (meet := vectors.meet(features[pairs.left], features[pairs.right])) is not None:
                    pairs = pairs.only(meet)
                # Each segment has two mean vectors.
                for segments in spans(len(pairs.sizes), FLOATS_AT_ONCE // vectors.length):
                    yield self.split(pairs.take(segments), vectors)

    def split(self, pairs: EntryPairs, vectors: PairVectors) -> Interactions:
        """Add the pairs' main effects to `main`, and return the rest."""
        left = Margin(self, vectors, pairs, pairs.left, pairs.right)
        right = Margin(self, vectors, pairs, pairs.right, pairs.left)
        if self.is_centred:
            self.centre(pairs, left, right)
        remainder = self.terms(left, right) - left.main - right.main
        active = np.full(len(pairs.sizes), self.is_centred)
        for _ in range(ROUNDS):  # fields that depend on each other leave more main effects
            moved = left.absorb(remainder, active) + right.absorb(remainder, active)
            active &= moved > 1e-4 * pairs.segment_sums(np.square(remainder))
            if not active.any():
                break
        once: Mask | slice = slice(None)
        if (within := left.groups == right.groups).any():
            once = ~within[pairs.segments] | (pairs.left < pairs.right)
        found = Interactions(
            pairs.left[once], pairs.right[once], pairs.segments[once], remainder[once]
        )
        for margin, entries in ((left, found.left), (right, found.right)):
            np.add.at(self.main, entries, (margin.main + margin.absorbed[margin.cells])[once])
            np.add.at(self.shared, entries, found.values / 2)
        return found

    def centre(self, pairs: EntryPairs, left: "Margin", right: "Margin") -> None:
        """Take from each term what it would be against the other group's mean vector."""
        left_means = left.vector_sums() / (pairs.sizes + right.unpaired_entries)[:, None]
        right_means = right.vector_sums() / (pairs.sizes + left.unpaired_entries)[:, None]
        constants = np.einsum("ij,ij->i", left_means, right_means)
        left.centre(right_means, constants)
        right.centre(left_means, constants)

    def terms(self, left: "Margin", right: "Margin") -> F64:
        dots = np.empty(len(left.cells))
        for part in left.pieces(len(dots)):
            vectors = left.vectors(left.cells[part]), right.vectors(right.cells[part])
            dots[part] = np.einsum("ij,ij->i", *vectors)
        return dots * left.values * right.values

    def centred_main(self) -> tuple[F64, F64]:
        """Main effects about their group's mean, and each row's baseline, which has the rest."""
        if not self.is_centred:
            return self.main, self.baselines
        entries = np.maximum(self.group_counts, len(self.rows))
        offsets = (np.bincount(self.groups, self.main) / entries)[self.groups]
        return self.main - offsets, self.baselines + self.rows.row_sums(offsets)


class Margin:
    """The main effects of the left, or the right, members of some pairs.

    A cell is a level within a segment. Only those that occur are listed, segment by segment.
    """

    def __init__(
        self, effects: Effects, vectors: PairVectors, pairs: EntryPairs, entries: I64, partners: I64
    ) -> None:
        self.pair_vectors, self.pairs, self.values = vectors, pairs, vectors.values[entries]
        keys = pairs.segments * len(effects.level_counts) + effects.levels[entries]
        cells, firsts = numbered(keys.view(np.uint64))[1:]
        self.cells, self.segments = cells.astype(np.int64), pairs.segments[firsts]
        self.groups = effects.groups[entries[pairs.bounds[:-1]]]  # of each segment
        self.features = effects.rows.features[entries[firsts]]
        self.partner_groups = effects.groups[partners[firsts]]
        counts = effects.level_counts[effects.levels[entries[firsts]]]
        self.paired = np.bincount(self.cells)
        # Rows that have the feature, and nothing in the other group.
        self.unpaired = np.maximum(counts - self.paired, 0)
        self.unpaired_entries = effects.group_counts[self.groups] - np.bincount(
            self.segments, counts - self.unpaired
        )
        self.share = (counts >= ENOUGH_ROWS) / (self.paired + self.unpaired)
        self.absorbed = np.zeros(len(firsts))
        self.main: F64 = np.zeros(len(entries))
        self.unpaired_remainder: F64 = np.zeros(len(firsts))

    def vectors(self, cells: I64 | slice) -> F64:
        return self.pair_vectors.vectors(self.features[cells], self.partner_groups[cells])

    def pieces(self, vector_count: int) -> Iterator[slice]:
        return spans(vector_count, FLOATS_AT_ONCE // self.pair_vectors.length)

    def vector_sums(self) -> F64:
        """For each segment, over its pairs, and weighted by the entries' values."""
        sums = np.zeros((len(self.groups), self.pair_vectors.length))
        weights = np.bincount(self.cells, self.values)
        for part in self.pieces(len(weights)):
            starts = run_starts(segments := self.segments[part])
            weighted = self.vectors(part) * weights[part, None]
            sums[segments[starts]] += np.add.reduceat(weighted, starts)
        return sums

    def centre(self, partner_means: F64, constants: F64) -> None:
        """Start each main effect as the term against the partners' mean vector."""
        dots = np.empty(len(self.features))
        for part in self.pieces(len(dots)):
            means = partner_means.take(self.segments[part], axis=0)
            dots[part] = np.einsum("ij,ij->i", self.vectors(part), means)
        constants = np.repeat(constants, self.pairs.sizes)
        self.main = self.values * dots[self.cells] - constants
        # An unpaired row's term is 0, so its remainder is minus the main effect.
        self.unpaired_remainder = -np.bincount(self.cells, self.main) / self.paired * self.unpaired
        self.main += constants / 2

    def absorb(self, remainder: F64, active: Mask) -> F64:
        """Move each cell's mean remainder to its main effect; return the squares, by segment."""
        totals = np.bincount(self.cells, remainder) + self.unpaired_remainder
        means = totals * self.share * active[self.segments]
        self.unpaired_remainder -= means * self.unpaired
        self.absorbed += means
        remainder -= means[self.cells]
        return np.bincount(self.segments, np.square(means) * self.paired).astype(np.float64)
