"""Chooses the columns, pairs and triples whose exact values explain the factors' errors."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ffmcli.boosting.examples import Examples
from ffmcli.boosting.folds import Folds
from ffmcli.boosting.layouts import FINE_BITS, QUANTILES
from ffmcli.model.tasks import Task
from ffmcli.model.trees.statistics import Statistics
from ffmcli.native.trees import MULTIPLIERS, cross_keys, smoothed_sums
from ffmcli.options.options import Options
from ffmcli.rows.vocabulary import numbered
from ffmcli.util.arrays import F32, F64, U8, U32, U64, UNKNOWN
from ffmcli.util.listeners import Listener
from ffmcli.util.workers import ordered_map

MOST_SINGLES = 64  # columns with statistics of their own
MOST_PAIRED = 24  # columns among which pairs and triples are sought
TRIED_TRIPLES = 200
FINALISTS = 48  # the best pairs, or triples, which enter the forward selection
MOST_PAIRS, MOST_TRIPLES = 16, 24  # that it selects
FEWEST_CHOSEN = 16  # pairs and triples together, if so many reach LEAST_GAIN
MOST_CROSSES = MOST_SINGLES + MOST_PAIRS + MOST_TRIPLES
MOST_CLASSES = 8  # only the commonest classes have statistics
LEAST_GAIN = 6  # a useless cross's gain is a chi-squared with one degree of freedom
SINGLE_PRIOR, CROSS_PRIOR = 5, 2  # rows at the mean, which smooth a statistic
BLURRED_FROM = 20  # rows; see `blur`
COUNT_BLUR = 0.1  # as a share of the count
MEAN_BLUR = 0.7  # in standard errors


class View(NamedTuple):
    """A column, whose codes lose their low bits if it is a quantity in coarse bins."""

    column: int
    shift: int


Views = tuple[View, ...]  # of a cross


def as_arrays(crosses: Sequence[Views]) -> tuple[U32, U8]:
    """Return the `members` and `shifts` of `Statistics`."""
    shape = len(crosses), len(MULTIPLIERS)
    members, shifts = np.full(shape, UNKNOWN, np.uint32), np.zeros(shape, np.uint8)
    for at, cross in enumerate(crosses):
        members[at, : len(cross)], shifts[at, : len(cross)] = zip(*cross, strict=True)
    return members, shifts


def extended(crosses: Iterable[Views], views: Sequence[View]) -> list[Views]:
    """Return each cross with each column that it lacks, without repeats."""
    longer = (
        tuple(sorted([*cross, view]))
        for cross, view in itertools.product(crosses, views)
        if all(view.column != own.column for own in cross)
    )
    return [*dict.fromkeys(longer)]


def ranked(gains: Mapping[Views, float], least: float = -1) -> list[Views]:
    above = (cross for cross, gain in gains.items() if gain > least)
    return sorted(above, key=gains.__getitem__, reverse=True)


def standardised(values: F64, weights: F64) -> F64:
    """Scale each column to a weighted mean of 0 and a variance of 1."""
    centred = values - np.average(values, axis=0, weights=weights[:, 0])
    spread = np.sqrt(np.average(centred**2, axis=0, weights=weights[:, 0]))
    return np.asarray(centred / np.where(spread > 0, spread, 1))


def blur(statistics: F32, random: np.random.Generator) -> None:
    """Add noise to the rows' statistics of a common value.

    Without it, such a statistic has one exact value in each fold. Trees could tell the fold from
    it, and a low mean in the other folds would give away a high one in this fold.
    """
    counts, noise = statistics[:, :1], random.standard_normal(statistics.shape, np.float32)
    noise[counts[:, 0] <= BLURRED_FROM] = 0
    statistics[:, 1:] += noise[:, 1:] * MEAN_BLUR / np.sqrt(counts + 1)
    counts *= 1 + noise[:, :1] * COUNT_BLUR


class CrossCounter:
    """`rows` are in the order of the folds, and the held-out ones follow."""

    def __init__(
        self, task: Task, rows: Examples, folds: Folds, options: Options, listener: Listener
    ) -> None:
        self.folds, self.threads, self.listener = folds, options.thread_count, listener
        self.random = np.random.default_rng(options.seed)
        self.codes = np.ascontiguousarray(rows.codes.T)
        weights, scored = rows.weights[:, None], folds.scored
        targets, predictions = rows.targets[:, None], task.predictions(rows.scores[scored])
        if task.has_classes:
            totals = np.bincount(rows.targets, rows.weights, rows.scores.shape[1])
            classes = np.argsort(-totals, kind="stable")[:MOST_CLASSES]
            targets, predictions = (targets == classes).astype(np.float64), predictions[:, classes]
        self.targets = np.hstack([weights, weights * standardised(targets, weights)], dtype="f4")
        self.width = self.targets.shape[1]
        weights = weights[scored]
        residuals = standardised(targets[scored] - predictions, weights)
        self.residuals = np.zeros((folds.rows, self.width), np.float32)
        self.residuals[scored] = np.hstack([weights, weights * residuals])
        # With these, plain dot products are those of weighted least squares.
        self.roots = np.sqrt(weights).astype(np.float32)
        self.errors = (self.roots * residuals.astype(np.float32)).reshape(-1)

    def sums(self, cross: Views, number: int, values: F32, folds: Folds) -> tuple[F32, U64, F32]:
        """Return each row's statistics from the other folds, the keys, and their statistics."""
        (members,), (shifts,) = as_arrays([cross])
        keys = cross_keys(self.codes, members, shifts, number)[: folds.rows]
        _, groups, firsts = numbered(keys)
        prior = SINGLE_PRIOR if len(cross) == 1 else CROSS_PRIOR
        by_row, by_key = smoothed_sums(
            groups, len(firsts), values[: folds.rows], folds.bounds, folds.lag, prior
        )
        return by_row, keys[firsts], by_key

    def predicted(self, cross: Views) -> F32:
        """Predict each of the `errors` by the mean residual of its key in the other folds."""
        means = self.sums(cross, 0, self.residuals, self.folds)[0][self.folds.scored, 1:]
        return (means * self.roots).reshape(-1)

    def gain(self, cross: Views) -> float:
        """The chi-squared of a regression of the residuals on the cross's predictions."""
        predicted = self.predicted(cross)
        product, square = (float(np.einsum("i,i", predicted, x)) for x in (self.errors, predicted))
        return max(product, 0) ** 2 / max(square, 1e-30)

    def gains(self, crosses: Sequence[Views], stage: str) -> dict[Views, float]:
        gains, rows = dict[Views, float](), self.folds.rows
        for cross, gain in zip(crosses, ordered_map(self.gain, crosses, self.threads), strict=True):
            gains[cross] = gain
            self.listener.progress(stage, rows * len(gains) // len(crosses), rows)
        return gains

    def stepwise(self, crosses: Sequence[Views], most: int) -> list[Views]:
        """Forward selection: each cross must explain what those before it did not."""
        vectors = np.empty((len(crosses), len(self.errors)), np.float32)
        for at, vector in enumerate(ordered_map(self.predicted, crosses, self.threads)):
            vectors[at] = vector
        gram, products = (np.array(vectors @ each, np.float64) for each in (vectors.T, self.errors))
        floors, chosen = 1e-3 * gram.diagonal() + 1e-30, list[Views]()
        while len(chosen) < min(most, len(crosses)):
            gains = products.clip(0) ** 2 / np.maximum(gram.diagonal(), floors)
            if gains[best := int(gains.argmax())] < LEAST_GAIN:
                break
            chosen.append(crosses[best])
            shares = gram[best] / max(gram[best, best], floors[best])
            products -= shares * products[best]
            gram -= np.outer(shares, gram[best])
        return chosen

    def views(self) -> list[View]:
        """Return the columns that vary, and coarse views of quantities, most values first."""
        sizes = {}
        for column, codes in enumerate(self.codes.view(np.uint64)):
            distinct = codes[numbered(codes)[2]]
            sizes[View(column, 0)] = len(distinct)
            coarse = len(np.unique(distinct >> np.uint64(FINE_BITS)))
            if coarse <= min(len(distinct) / 2, QUANTILES):
                sizes[View(column, FINE_BITS)] = coarse
        varying = (view for view, size in sizes.items() if size > 1)
        return sorted(varying, key=sizes.__getitem__, reverse=True)

    def choose(self) -> list[Views]:
        views = self.views()
        paired = views[:MOST_PAIRED]
        pairs = self.gains(extended([(view,) for view in paired], paired), "trying pairs")
        best = self.stepwise(ranked(pairs, LEAST_GAIN)[:FINALISTS], MOST_PAIRS)
        # A triple may explain much though none of its pairs does, so weak pairs follow.
        tried = extended([*best, *ranked(pairs)], paired)[:TRIED_TRIPLES]
        triples = self.gains(tried, "trying triples")
        best += self.stepwise(best + ranked(triples, LEAST_GAIN)[:FINALISTS], MOST_TRIPLES)
        # Trees can use crosses that add nothing to a regression, so a short list is filled up.
        chosen = [*dict.fromkeys(best + ranked(pairs | triples, LEAST_GAIN))]
        singles: list[Views] = [(view,) for view in views if not view.shift]
        return singles[:MOST_SINGLES] + chosen[: max(len(set(best)), FEWEST_CHOSEN)]

    def statistics(
        self, crosses: Sequence[Views], folds: Folds, inputs: F32 | None = None
    ) -> Statistics:
        """Count these folds' rows. Fill `inputs` with each row's statistics from other folds."""

        def count(number: int) -> tuple[F32, U64, F32]:
            return self.sums(crosses[number], number, self.targets, folds)

        keys, values = [np.empty(0, np.uint64)], [np.empty((0, self.width), np.float32)]
        for at, found in enumerate(ordered_map(count, range(len(crosses)), self.threads)):
            by_row, own_keys, by_key = found
            if inputs is not None:
                blur(by_row, self.random)
                inputs[:, at * self.width : (at + 1) * self.width] = by_row
            keys.append(own_keys)
            values.append(by_key)
        distinct, firsts = np.unique(np.concatenate(keys), return_index=True)
        return Statistics(*as_arrays(crosses), distinct, np.concatenate(values)[firsts])
