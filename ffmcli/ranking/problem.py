"""The least-squares problem of some events: two sides, their confidences and their penalties."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.ranking.events import Events
from ffmcli.ranking.keys import KeyIndex
from ffmcli.ranking.pairs import Pairs, pair_keys
from ffmcli.ranking.side_solver import SideSolver
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import F32, Array, Mask

# A key's penalty is l2 times its events to this power. docs/ranking.md gives the reasons.
CONTEXT_POWER, ITEM_POWER = 0.5, 0.25
SHARED_PENALTY = 2
# A field with a value of its own in this share of so many rows, as a title has, repeats the id.
REPEATING_SHARE, REPEATING_ROWS = 0.9, 50


def confidences(totals: F32, unit: float) -> F32:
    """A pair's confidence is the root of its events' summed weights, so repeats count less."""
    roots = np.sqrt(totals)
    roots /= np.float32(math.sqrt(unit))
    return roots


def usual_weight(weights: F32 | None) -> float:
    """The unit in which the mean confidence is 1."""
    return 1.0 if weights is None else float(np.sqrt(weights).mean(dtype=np.float64)) ** 2


def key_penalties(l2: float, events: Array, power: float) -> F32:
    return np.asarray(l2 * np.maximum(events, 1) ** power, np.float32)


def pairs_by_key(pairs: Pairs, contexts: KeyIndex, items: KeyIndex) -> tuple[Pairs, Array | None]:
    """Merge the pairs that have the same keys. If any may merge, also return where each went."""
    if all(keys.count == len(keys.of_row) for keys in (contexts, items)):
        return pairs, None
    keys = pair_keys(contexts.of_row[pairs.row_of()], items.of_row[pairs.partners])
    merged = Pairs.of(keys.copy(), contexts.count, pairs.weights)
    return merged, np.searchsorted(merged.keys, keys)


def repeating_features(rows: SparseRows, keys: KeyIndex, vocabulary: Vocabulary) -> Mask:
    counts = np.bincount(rows.features, minlength=len(vocabulary))
    counts[keys.is_key] = 0
    alone, entries = (np.bincount(vocabulary.fields, each) for each in (counts == 1, counts))
    repeats = (alone >= REPEATING_SHARE * entries) & (alone >= REPEATING_ROWS)
    return np.asarray(repeats[vocabulary.fields])


def unused_features(events: Events, vocabulary: Vocabulary) -> Mask:
    """Those of either side that only repeat its key."""
    sides = zip((events.contexts, events.items), events.keys, strict=True)
    return np.asarray(np.logical_or(*(repeating_features(*side, vocabulary) for side in sides)))


@dataclass(frozen=True)
class Subproblem:
    """One side, with its events."""

    solver: SideSolver
    pairs: Pairs
    power: float
    is_key: Mask

    def penalties(self, l2: float) -> F32:
        """Return each feature's penalty, which is 0 for those of the other side."""
        solver, rows, totals = self.solver, self.solver.rows, self.pairs.totals()
        events = np.bincount(rows.features, totals[rows.row_of()], len(self.is_key))
        counts = np.bincount(rows.features, minlength=len(self.is_key))
        usual = key_penalties(l2, totals.sum() / solver.shares.sum(), self.power)
        found = (SHARED_PENALTY * usual * np.sqrt(counts)).astype(np.float32)
        own = self.is_key & (counts > 0)
        found[own] = key_penalties(l2, events[own], self.power)
        return found


@dataclass(frozen=True)
class Problem:
    contexts: Subproblem
    items: Subproblem
    unused: Mask  # features whose vectors stay 0
    weight_unit: float
    pair_count: int  # by key

    @classmethod
    def of(
        cls,
        events: Events,
        by_key: tuple[Pairs, Array | None],
        vocabulary: Vocabulary,
        threads: int,
    ) -> "Problem":
        """This uses up the events' pairs."""
        pairs, keys, (merged, places) = events.pairs, events.keys, by_key
        unit = usual_weight(merged.weights)
        if merged.weights is not None:
            weights = confidences(merged.weights, unit)
            if places is not None:
                own = 1 if pairs.weights is None else pairs.weights
                weights = (weights / merged.weights)[places] * own
            pairs = replace(pairs, weights=weights)
        sides = [*zip((events.contexts, events.items), keys, strict=True)]
        unused = unused_features(events, vocabulary)
        contexts, items = (
            SideSolver(
                rows.within(~unused) if unused.any() else rows, index.is_key, index.shares, threads
            )
            for rows, index in sides
        )
        by_item = pairs.transposed(len(events.items))
        pairs.rename_partners(items.places)
        by_item.rename_partners(contexts.places)
        return cls(
            Subproblem(contexts, pairs, CONTEXT_POWER, keys[0].is_key),
            Subproblem(items, by_item, ITEM_POWER, keys[1].is_key),
            unused,
            unit,
            len(merged),
        )

    @property
    def sides(self) -> tuple[Subproblem, Subproblem]:
        return self.contexts, self.items

    def bytes_needed(self, width: int) -> int:
        return sum(side.pairs.nbytes + side.solver.bytes_needed(width) for side in self.sides)
