"""Chooses the columns, pairs and triples whose exact values explain the factors' errors."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from ffmcli.boosting.examples import Examples
from ffmcli.boosting.folds import Folds
from ffmcli.model.tasks import Task
from ffmcli.model.trees.statistics import Cross, Statistics, members_of
from ffmcli.native.trees import cross_keys, smoothed_sums
from ffmcli.options.options import Options
from ffmcli.rows.vocabulary import numbered
from ffmcli.util.arrays import F32, F64, U64, spans
from ffmcli.util.listeners import Listener
from ffmcli.util.workers import ordered_map

MOST_SINGLES, PAIRED_COLUMNS = 64, 24
MOST_PAIRS, EXTENDED_PAIRS, MOST_TRIPLES = 24, 6, 16
MOST_CROSSES = MOST_SINGLES + MOST_PAIRS + MOST_TRIPLES
MOST_CLASSES = 8  # have statistics: the commonest
LEAST_GAIN = 6  # a chi-squared with one degree of freedom, if a cross explains nothing
SINGLE_PRIOR, CROSS_PRIOR = 5, 2  # rows at the mean, which smooth a statistic
BLURRED_FROM, COUNT_BLUR, MEAN_BLUR = 20, 0.1, 0.7  # rows; a share; standard errors


class CrossCounter:
    """`rows` are in the order of their folds."""

    def __init__(self, task: Task, rows: Examples, options: Options, listener: Listener) -> None:
        self.threads, self.listener = options.thread_count, listener
        self.random = np.random.default_rng(options.seed)
        self.codes = np.ascontiguousarray(rows.codes.T)
        weights, self.is_scored = rows.weights[:, None], ~np.isnan(rows.scores[:, 0])
        targets, predictions = rows.targets[:, None], task.predictions(rows.scores)
        if task.has_classes:
            totals = np.bincount(rows.targets, rows.weights, rows.scores.shape[1])
            classes = np.argsort(-totals, kind="stable")[:MOST_CLASSES]
            targets, predictions = (targets == classes).astype(np.float64), predictions[:, classes]
        self.weights = weights
        self.targets = np.hstack([weights, weights * standardised(targets, weights)], dtype="f4")
        residuals = np.zeros(targets.shape)
        scored = self.is_scored
        residuals[scored] = standardised((targets - predictions)[scored], weights[scored])
        self.residuals = np.hstack([weights * scored[:, None], weights * residuals], dtype="f4")

    def sums(self, cross: Cross, number: int, values: F32, folds: Folds) -> tuple[F32, U64, F32]:
        """Statistics for each of the folds' rows, from the others; and the keys, with theirs."""
        rows = folds.rows
        keys = cross_keys(self.codes, members_of([cross])[0], number)[:rows]
        _, groups, firsts = numbered(keys)
        prior = SINGLE_PRIOR if len(cross) == 1 else CROSS_PRIOR
        by_row, by_key = smoothed_sums(
            groups, len(firsts), values[:rows], folds.bounds, folds.lag, prior
        )
        return by_row, keys[firsts], by_key

    def gain(self, cross: Cross, folds: Folds) -> float:
        """How well the other folds' mean residuals foretell each row's own."""
        foretold = self.sums(cross, 0, self.residuals, folds)[0][:, 1:]
        own = self.residuals[: len(foretold)]
        products = np.einsum("ij,ij->j", foretold, own[:, 1:], dtype=np.float64)
        squares = np.einsum("ij,ij,i->j", foretold, foretold, own[:, 0], dtype=np.float64)
        return float((products.clip(0) ** 2 / np.maximum(squares, 1e-30)).max())

    def best(self, crosses: Iterable[Cross], most: int, folds: Folds, stage: str) -> list[Cross]:
        gains, crosses, rows = {}, sorted(set(crosses)), folds.rows
        found = ordered_map(lambda cross: self.gain(cross, folds), crosses, self.threads)
        for cross, gain in zip(crosses, found, strict=True):
            gains[cross] = gain
            self.listener.progress(stage, rows * len(gains) // len(crosses), rows)
        ranked = sorted(crosses, key=gains.__getitem__, reverse=True)
        return [cross for cross in ranked[:most] if gains[cross] > LEAST_GAIN]

    def choose(self, folds: Folds) -> list[Cross]:
        """By the rows of these folds alone."""
        sizes = [len(numbered(codes.view(np.uint64))[2]) for codes in self.codes]
        columns = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
        columns = [column for column in columns if sizes[column] > 1]
        paired = sorted(columns[:PAIRED_COLUMNS])
        pairs = self.best(itertools.combinations(paired, 2), MOST_PAIRS, folds, "choosing pairs")
        triples = (
            tuple(sorted([*pair, column]))
            for pair in pairs[:EXTENDED_PAIRS]
            for column in paired
            if column not in pair
        )
        singles = [(column,) for column in sorted(columns[:MOST_SINGLES])]
        return [*singles, *pairs, *self.best(triples, MOST_TRIPLES, folds, "choosing triples")]

    def statistics(
        self, crosses: Sequence[Cross], folds: Folds, inputs: F32 | None = None
    ) -> Statistics:
        """From the rows of these folds. `inputs` gets each row's own, from the other folds."""
        width = self.targets.shape[1]
        keys, values = [np.empty(0, np.uint64)], [np.empty((0, width), np.float32)]
        found = ordered_map(
            lambda at: self.sums(crosses[at], at, self.targets, folds),
            range(len(crosses)),
            self.threads,
        )
        for place, (by_row, own_keys, by_key) in zip(
            spans(len(crosses) * width, width), found, strict=True
        ):
            if inputs is not None:
                blur(by_row, self.random)
                inputs[:, place] = by_row
            keys.append(own_keys)
            values.append(by_key)
        distinct, firsts = np.unique(np.concatenate(keys), return_index=True)
        return Statistics(members_of(crosses), distinct, np.concatenate(values)[firsts])


def blur(statistics: F32, random: np.random.Generator) -> None:
    """Add noise to the rows' statistics of a common value.

    They hardly differ between folds, but just enough for trees to tell the fold, and from the
    other folds' sum, its own.
    """
    rows = np.flatnonzero(statistics[:, 0] > BLURRED_FROM)
    own = statistics[rows]
    noise = random.standard_normal(own.shape, np.float32)
    own[:, 1:] += noise[:, 1:] * MEAN_BLUR / np.sqrt(own[:, :1])
    own[:, 0] *= 1 + noise[:, 0] * COUNT_BLUR
    statistics[rows] = own


def standardised(values: F64, weights: F64) -> F64:
    """Each column with a weighted mean of 0 and a variance of 1."""
    centred = values - np.average(values, axis=0, weights=weights[:, 0])
    spread = np.sqrt(np.average(centred**2, axis=0, weights=weights[:, 0]))
    return np.asarray(centred / np.where(spread > 0, spread, 1))
