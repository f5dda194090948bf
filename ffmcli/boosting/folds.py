"""Divides the training rows into folds: at random, by group, or by time."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ffmcli.rows.splits import Splitter, fold_of
from ffmcli.training.ordered_splits import OrderedSplitter
from ffmcli.util.arrays import I64, Array

FOLDS = 20  # so many, so that a row's counts from the other folds are near those of prediction
# Each model of the factors leaves out several folds. With many rows, leaving out more does no harm.
MODELS, MODELS_FOR_MANY, MANY_ROWS = 5, 3, 50_000
# Without validation rows, we hold out this many, within these shares of the rows.
WANTED_HELD_ROWS, LEAST_HELD, MOST_HELD = 3000, 0.1, 0.2


@dataclass(frozen=True)
class Folds:
    """The rows that follow the last fold are held out."""

    positions: I64  # of the rows among those that were read, fold by fold
    bounds: I64  # where each fold starts, and the last one ends. None is empty.
    in_time: bool  # a fold may learn only from earlier ones

    @classmethod
    def of(cls, positions: I64, splitter: Splitter, seed: int) -> "Folds":
        """Rows with one time, or of one group, share a fold."""
        in_time = False
        if isinstance(splitter, OrderedSplitter):
            keys, in_time = splitter.keys.take(positions), splitter.options.in_order
            folds = np.searchsorted(np.sort(keys), keys) * FOLDS // len(keys)
        else:
            folds = fold_of(np.arange(len(positions)), FOLDS, seed)
        sizes = np.bincount(folds)
        bounds = np.append(0, np.cumsum(sizes[sizes > 0]))
        return cls(positions[np.argsort(folds, kind="stable")], bounds, in_time)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def lag(self) -> int:
        """In time, a fold's statistics skip the fold before it, with which it may share a day."""
        if not self.in_time:
            return 0
        return 2 if len(self) > FOLDS // 2 else 1

    @property
    def scored(self) -> slice:
        """The folds' rows that some model can score. In time, none comes before the first."""
        return slice(int(self.bounds[1]) if self.in_time else 0, self.rows)

    def holding_out(self) -> "Folds":
        """Hold out the last folds. Two always stay, so there must be at least three."""
        wanted = min(max(WANTED_HELD_ROWS, LEAST_HELD * self.rows), MOST_HELD * self.rows)
        count = 2 + int(np.abs(self.rows - self.bounds[2:-1] - wanted).argmin())
        return replace(self, bounds=self.bounds[: count + 1])

    def whole(self) -> "Folds":
        """Put all rows in one fold, the held-out ones too."""
        return replace(self, bounds=np.array([0, len(self.positions)]))

    def is_calendar(self, values: Array) -> bool:
        """Whether nearly all rows have a common value that occurs in under half of the folds in
        time, as a date or a month does. Such values say nothing of the future."""
        if not self.in_time or len(self) <= FOLDS // 2:
            return False
        _, groups, counts = np.unique(values[: self.rows], return_inverse=True, return_counts=True)
        folds_seen = np.zeros(len(counts))
        for start, end in pairwise(self.bounds):
            folds_seen[groups[start:end]] += 1
        is_brief = (counts >= 2 * len(self)) & (folds_seen < len(self) / 2)
        return bool(counts[is_brief].sum() > 0.9 * self.rows)

    def models(self) -> list[tuple[I64, slice]]:
        """For each model, return the positions of the rows that it learns, and the span it scores.

        None learns a held-out row. Its label would reach the trees through the others' scores.
        """
        bounds = self.bounds[1:] if self.in_time else self.bounds
        count = MODELS if self.rows < MANY_ROWS or self.in_time else MODELS_FOR_MANY
        marks = np.linspace(0, len(bounds) - 1, min(count + 1, len(bounds)))
        cuts = sorted({*bounds[marks.round().astype(int)].tolist(), len(self.positions)})
        models = []
        for start, end in pairwise(cuts):
            later = self.positions[end : 0 if self.in_time else self.rows]
            models.append((np.append(self.positions[:start], later), slice(start, end)))
        return models
