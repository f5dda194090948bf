"""Splits scores into main effects and interactions. docs/explaining.md gives the reasoning.

A pair's term <v_a, v_b> holds a constant and two main effects besides the interaction. Those
are moved to the features, so the parts of a row still add up to its score.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ffmcli.core.arrays import F64, I64, spans
from ffmcli.core.model import Model
from ffmcli.insight.unpacked import Unpacked, equal_runs, ranges

ROUNDS = 8
ENOUGH_ROWS = 5  # on fewer, a feature's main effect cannot be told from its interactions
FLOATS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Interactions:
    """The pairs of entries that two groups form, and what remains of their terms."""

    groups: tuple[int, int]
    left: I64
    right: I64
    values: F64


class Effects:
    """`main` and `shared` are complete once `interactions` has run to its end."""

    def __init__(self, model: Model, output: int, rows: Unpacked) -> None:
        self.model, self.output, self.rows = model, output, rows
        self.values = rows.values
        if model.settings.norm:
            self.values = rows.values / np.sqrt(rows.squares[rows.row_of])
        self.groups = rows.fields
        if not model.vocabulary.has_fields and 0 < rows.counts.min() == rows.counts.max():
            self.groups = np.tile(np.arange(rows.counts[0]), len(rows))  # one-hot columns, in order
        # A term is a feature within a group; the terms of a group are numbered consecutively.
        keys = self.groups * len(model.vocabulary) + rows.features
        _, self.examples, self.terms, self.term_counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        self.term_groups = self.groups[self.examples]
        self.main: F64 = self.values * model.weights.linear[rows.features, output]
        self.shared = np.zeros(len(self.main))  # half of each entry's interactions
        self.bias = float(model.weights.bias[output]) + model.settings.score_shift

    def interactions(self) -> Iterator[Interactions]:
        for groups, left, right in self.pairs() if self.model.settings.model != "linear" else ():
            sides = Side(self, groups[0], left), Side(self, groups[1], right)
            remainder = self.centred_terms(*sides)
            for _ in range(ROUNDS):  # fields that depend on each other leave more main effects
                moved = sum(side.absorb(remainder) for side in sides)
                if moved <= 1e-4 * np.square(remainder).sum():
                    break
            once = left < right if groups[0] == groups[1] else slice(None)
            for side in sides:
                np.add.at(self.main, side.entries[once], side.main[once])
                np.add.at(self.shared, side.entries[once], remainder[once] / 2)
            yield Interactions(groups, left[once], right[once], remainder[once])

    def pairs(self) -> Iterator[tuple[tuple[int, int], I64, I64]]:
        """Within a group each pair comes in both orders, so that its two sides are alike."""
        rows = self.rows
        for group, own in equal_runs(self.groups):
            counts = rows.counts[rows.row_of[own]]
            left, right = np.repeat(own, counts), ranges(rows.starts[rows.row_of[own]], counts)
            later = np.flatnonzero((self.groups[right] >= group) & (left != right))
            for other, run in equal_runs(self.groups[right[later]]):
                yield (group, other), left[later[run]], right[later[run]]

    def centred_terms(self, left: "Side", right: "Side") -> F64:
        """Take from each term what it would be against the other side's mean vector."""
        settings, count = self.model.settings, len(left.entries)
        parts = list(spans(count, FLOATS_AT_ONCE // settings.factors))
        sides = ((left, right), (right, left))
        tables = [side.vectors(other.group) for side, other in sides]
        means = [
            np.bincount(side.terms, side.values, len(table)) @ table / (count + other.alone.sum())
            for (side, other), table in zip(sides, tables, strict=True)
        ]
        constant = float(means[0] @ means[1])
        for (side, _), table, mean in zip(sides, tables, means[::-1], strict=True):
            side.begin(side.values * (table @ mean)[side.terms] - constant, constant / 2)
        dots = [
            np.einsum("ij,ij->i", tables[0][left.terms[part]], tables[1][right.terms[part]])
            for part in parts
        ]
        remainder: F64 = np.concatenate(dots) * left.values * right.values - left.main - right.main
        return remainder

    def centred_main(self) -> tuple[F64, F64]:
        """Main effects about their group's mean, and each row's baseline, which has the rest."""
        entries = np.maximum(np.bincount(self.groups), len(self.rows))
        offsets = (np.bincount(self.groups, self.main) / entries)[self.groups]
        return self.main - offsets, self.bias + self.rows.row_sums(offsets)


class Side:
    """One group's entries in a list of pairs."""

    def __init__(self, effects: Effects, group: int, entries: I64) -> None:
        self.effects, self.group, self.entries = effects, group, entries
        self.range = slice(*np.searchsorted(effects.term_groups, [group, group + 1]))
        self.terms = effects.terms[entries] - self.range.start
        self.values, counts = effects.values[entries], effects.term_counts[self.range]
        self.paired = np.bincount(self.terms, minlength=len(counts))
        # Rows that have the feature, and nothing in the other group.
        self.alone = np.maximum(counts - self.paired, 0)
        self.share = (counts >= ENOUGH_ROWS) / (self.paired + self.alone)

    def vectors(self, partner_group: int) -> F64:
        model, effects = self.effects.model, self.effects
        features = effects.rows.features[effects.examples[self.range]]
        slot = partner_group if model.settings.model == "ffm" else 0
        vectors = model.weights.vectors[features, effects.output, slot, : model.settings.factors]
        return np.asarray(vectors, np.float64)

    def begin(self, main: F64, offset: float) -> None:
        self.main = main + offset
        mean = np.bincount(self.terms, main, len(self.paired)) / np.maximum(self.paired, 1)
        self.remainder_alone = -mean * self.alone  # those rows have no term to pay for `main`

    def absorb(self, remainder: F64) -> float:
        """Move each feature's mean remainder to its main effect; return the squares moved."""
        totals = np.bincount(self.terms, remainder, len(self.paired)) + self.remainder_alone
        means = totals * self.share
        self.remainder_alone -= means * self.alone
        moved = means[self.terms]
        remainder -= moved
        self.main += moved
        return float(np.square(moved).sum())
