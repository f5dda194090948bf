"""Decides whether a large model pools its rare features by default.

Most features of a click log have a few rows, and take most of the model for nothing. But a rare id
can also tell much, as a user does who always answers alike. That shows as agreement among the
labels of the rows that share it: their intraclass correlation.
"""

import numpy as np

from ffmcli.native.packing import FEW_ROWS
from ffmcli.options.options import Options
from ffmcli.training.stats import DataStats
from ffmcli.util.arrays import F64, Array

LARGE_BYTES = 64 << 20  # of the vectors in the file
MOST_ENTRIES = 0.1  # with more of them rare, their pair terms may count too
FEWEST_FEATURES = 0.5  # pooling fewer is not worth the risk
NEGLIGIBLE_LOSS = 2e-4  # for even odds, and less in proportion to the labels' variance
STANDARD_ERRORS = 2


def default_min_count(options: Options, stats: DataStats) -> int:
    """For a new model of libffm text or a matrix.

    A number's spread can hide an effect that matters once the rest is explained, so only a binary
    label is judged. A model without linear terms may be meant for libffm, which has no pools.
    """
    vocabulary, task = stats.vocabulary, options.task
    size = 4 * options.factors * len(vocabulary) * len(vocabulary.field_ids)
    is_binary = task.is_classification and not task.has_classes
    if not (size > LARGE_BYTES and is_binary and options.model.is_field_aware and options.linear):
        return 1
    rare = vocabulary.counts[vocabulary.counts <= FEW_ROWS]
    if len(rare) < FEWEST_FEATURES * len(vocabulary) or rare.sum() > MOST_ENTRIES * stats.entries:
        return 1
    if loss_by_pooling(stats) > NEGLIGIBLE_LOSS * 4 * stats.labels.variance:
        return 1
    return FEW_ROWS + 1


def loss_by_pooling(stats: DataStats) -> float:
    """Estimate what the rare features' own weights would take off a new row's log loss."""
    vocabulary = stats.vocabulary
    recurring = np.flatnonzero((vocabulary.counts > 1) & (vocabulary.counts <= FEW_ROWS))
    counts, sums = vocabulary.counts[recurring], stats.label_sums[recurring]
    fields = vocabulary.fields[recurring]

    def by_field(values: Array) -> F64:
        return np.asarray(np.bincount(fields, values), np.float64)

    entries, pairs = by_field(counts), np.maximum(by_field(counts * (counts - 1)), 1)
    means = by_field(sums) / np.maximum(entries, 1)
    variances = means * (1 - means)
    squares = by_field(np.square(sums - counts * means[fields]))
    correlations = (squares / np.maximum(variances, 1e-12) - entries) / pairs
    correlations = np.clip(correlations - STANDARD_ERRORS * np.sqrt(2 / pairs), 0, 1)
    # A new row has a rare feature as often as a training row has one that recurs (Good-Turing).
    # Two earlier rows then explain this share of its label's variance.
    explained = 2 * correlations**2 / (1 + correlations)
    return float((entries * explained).sum() / stats.labels.rows / 2)
