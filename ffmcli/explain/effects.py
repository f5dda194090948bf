"""Splits scores into main effects and interactions. docs/explaining.md gives the reasoning.

A pair's term <v_a, v_b> holds a constant and two main effects besides the interaction. Those
are moved to the features, so the parts of a row still add up to its score.

A group is a field, or a position in rows without fields. A level is a feature within a group.
Every two groups are fitted separately, but many such segments share each array operation.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ffmcli.explain.entry_pairs import PairIndex, Pairs
from ffmcli.model.model import Model
from ffmcli.rows.vocabulary import numbered
from ffmcli.scoring.unpacked import Unpacked
from ffmcli.util.arrays import F64, I64, Array, Mask, run_starts, spans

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
        self.model, self.output, self.rows = model, output, rows
        self.is_centred = len(rows) > FEW_ROWS and not rows.are_all_alike
        self.values = rows.values
        if model.settings.norm:
            self.values = rows.values / np.sqrt(rows.squares[rows.row_of])
        self.groups = rows.fields
        if not model.vocabulary.has_fields and 0 < rows.counts.min() == rows.counts.max():
            self.groups = np.tile(np.arange(rows.counts[0]), len(rows))  # one-hot columns, in order
        _, self.levels, self.level_counts = np.unique(
            self.groups * len(model.vocabulary) + rows.features,
            return_inverse=True,
            return_counts=True,
        )
        self.group_counts = np.bincount(self.groups)
        # A model with draws is explained by their mean score. Its pair terms are those of the
        # draws' vectors joined end to end, divided by the root of their number.
        self.draws = np.arange(len(model.weights.bias) if model.settings.draws else 1)
        self.factors, outputs = len(self.draws) * model.settings.factors, output + self.draws
        linear = model.weights.linear[:, output : outputs[-1] + 1].mean(axis=1)
        self.main: F64 = self.values * linear[rows.features]
        self.shared = np.zeros(len(self.main))  # half of each entry's interactions
        self.bias = float(model.weights.bias[outputs].mean()) + model.settings.score_shift
        vectors = model.weights.vectors[:]  # unpacks those that are fresh from training in 16 bits
        self.vectors = vectors.reshape(np.prod(vectors.shape[:3]), vectors.shape[3])

    def interactions(self) -> Iterator[Interactions]:
        settings = self.model.settings
        if not settings.model.has_pairs:
            return
        for pairs in PairIndex(self.rows, self.groups).all_pairs(PAIRS_AT_ONCE):
            if self.model.ranking:  # it has no pairs within a side
                is_item = self.model.is_item[self.rows.features]
                pairs = pairs.only(is_item[pairs.left] != is_item[pairs.right])
            # Each segment has two mean vectors.
            for segments in spans(len(pairs.sizes), FLOATS_AT_ONCE // self.factors):
                yield self.split(pairs.take(segments))

    def split(self, pairs: Pairs) -> Interactions:
        """Add the pairs' main effects to `main`, and return the rest."""
        left = Margin(self, pairs, pairs.left, pairs.right)
        right = Margin(self, pairs, pairs.right, pairs.left)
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

    def centre(self, pairs: Pairs, left: "Margin", right: "Margin") -> None:
        """Take from each term what it would be against the other group's mean vector."""
        left_means = left.vector_sums() / (pairs.sizes + right.unpaired_entries)[:, None]
        right_means = right.vector_sums() / (pairs.sizes + left.unpaired_entries)[:, None]
        constants = np.einsum("ij,ij->i", left_means, right_means)
        left.centre(right_means, constants)
        right.centre(left_means, constants)

    def terms(self, left: "Margin", right: "Margin") -> F64:
        dots = np.empty(len(left.cells))
        for part in self.pieces(len(dots)):
            vectors = left.vectors(left.cells[part]), right.vectors(right.cells[part])
            dots[part] = np.einsum("ij,ij->i", *vectors)
        return dots * left.values * right.values

    def pieces(self, vector_count: int) -> Iterator[slice]:
        return spans(vector_count, FLOATS_AT_ONCE // self.factors)

    def centred_main(self) -> tuple[F64, F64]:
        """Main effects about their group's mean, and each row's baseline, which has the rest."""
        if not self.is_centred:
            return self.main, np.full(len(self.rows), self.bias)
        entries = np.maximum(self.group_counts, len(self.rows))
        offsets = (np.bincount(self.groups, self.main) / entries)[self.groups]
        return self.main - offsets, self.bias + self.rows.row_sums(offsets)


class Margin:
    """The main effects of the left, or the right, members of some pairs.

    A cell is a level within a segment. Only those that occur are listed, segment by segment.
    """

    def __init__(self, effects: Effects, pairs: Pairs, entries: I64, partners: I64) -> None:
        self.effects, self.pairs, self.values = effects, pairs, effects.values[entries]
        keys = pairs.segments * len(effects.level_counts) + effects.levels[entries]
        cells, firsts = numbered(keys.view(np.uint64))[1:]
        self.cells, self.segments = cells.astype(np.int64), pairs.segments[firsts]
        self.groups = effects.groups[entries[pairs.bounds[:-1]]]  # of each segment
        _, outputs, slots, _ = effects.model.weights.vectors.shape
        self.places = (effects.rows.features[entries[firsts]] * outputs + effects.output) * slots
        self.places += effects.model.settings.model.slots_for(effects.groups[partners[firsts]])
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
        effects, model = self.effects, self.effects.model
        places = self.places[cells, None] + effects.draws * model.weights.vectors.shape[2]
        vectors: Array = effects.vectors.take(places, axis=0)[..., : model.settings.factors]
        joined = vectors.astype(np.float64).reshape(len(places), effects.factors)
        return joined / len(effects.draws) ** 0.5 if model.settings.draws else joined

    def vector_sums(self) -> F64:
        """For each segment, over its pairs, and weighted by the entries' values."""
        sums = np.zeros((len(self.groups), self.effects.factors))
        weights = np.bincount(self.cells, self.values)
        for part in self.effects.pieces(len(weights)):
            starts = run_starts(segments := self.segments[part])
            weighted = self.vectors(part) * weights[part, None]
            sums[segments[starts]] += np.add.reduceat(weighted, starts)
        return sums

    def centre(self, partner_means: F64, constants: F64) -> None:
        """Start each main effect as the term against the partners' mean vector."""
        dots = np.empty(len(self.places))
        for part in self.effects.pieces(len(dots)):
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
