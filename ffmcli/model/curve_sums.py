"""Areas under curves, from binary rows in the order of falling scores.

A row ends in the positive and the negative weight at its score. Each function takes the rows some
at a time, as `SortedSums` yields them.
"""

from collections.abc import Iterable

import numpy as np

from ffmcli.util.arrays import F64, Array


def roc_sums(parts: Iterable[F64]) -> tuple[float, float]:
    """The weight of rightly ordered pairs, and of all pairs."""
    ordered = positives = negatives = 0.0
    for rows in parts:
        positive, negative = rows[:, -2:].T
        above = positives + np.cumsum(positive) - positive / 2  # a tie counts half
        ordered += float((above * negative).sum())
        positives, negatives = positives + positive.sum(), negatives + negative.sum()
    return ordered, positives * negatives


def precision_sums(parts: Iterable[F64]) -> tuple[float, float]:
    """The precision at each positive row, summed, and the weight of those rows."""
    total = positives = weight = 0.0
    for rows in parts:
        positive, both = rows[:, -2], rows[:, -2:].sum(axis=1)
        hits, taken = positives + np.cumsum(positive), weight + np.cumsum(both)
        total += float((positive * hits / np.where(taken > 0, taken, 1)).sum())
        positives, weight = hits[-1], taken[-1]
    return total, positives


def group_roc_sums(parts: Iterable[F64]) -> tuple[float, float]:
    """Over the groups with both classes: each one's AUC times its weight, and that weight.

    A row starts with its group, and a group's rows are consecutive.
    """

    def weighted(groups: F64) -> F64:
        ordered, positives, negatives = groups[groups[:, 1:].min(axis=1) > 0].T
        weights = positives + negatives
        return np.array([(weights * ordered / (positives * negatives)).sum(), weights.sum()])

    total, group = np.zeros(2), np.nan
    unfinished: F64 = np.zeros((1, 3))  # that group's ordered pairs, positives and negatives so far
    for rows in parts:
        positive, negative = rows[:, -2:].T
        numbers = np.cumsum(rows[:, 0] != np.append(group, rows[:-1, 0]))  # 0 goes on with it
        before = np.cumsum(positive) - positive
        above = before - before[np.searchsorted(numbers, numbers)] + positive / 2
        above[numbers == 0] += unfinished[0, 1]
        sums: Array = np.column_stack(
            [np.bincount(numbers, each) for each in (above * negative, positive, negative)]
        )
        sums[:1] += unfinished
        total, unfinished, group = total + weighted(sums[:-1]), sums[-1:], rows[-1, 0]
    total += weighted(unfinished)
    return total[0], total[1]
