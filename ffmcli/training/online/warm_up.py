"""Caps outliers among a stream's first rows, by comparing those rows with each other."""

import statistics
from dataclasses import replace

import numpy as np

from ffmcli.native.stream import capped_label, capped_weight
from ffmcli.util.moments import Moments

WARM_UP_ROWS = 8


def capped_weights(weights: list[float]) -> list[float]:
    usual = statistics.median_low(weights)
    return [capped_weight(weight, usual, 0) for weight in weights]


def capped_moments(labels: list[float]) -> Moments:
    """The label that is farthest from the median is capped by the others."""
    values = np.array(labels)
    farthest = int(np.argmax(np.abs(values - np.median(values))))
    if len(values) > 2:
        others = Moments.of(np.delete(values, farthest), np.ones(len(values) - 1))
        values[farthest] = capped_label(
            labels[farthest], others.mean, others.squares, others.weight
        )
    moments = Moments.of(values, np.ones(len(values)))
    return replace(moments, lowest=min(labels), highest=max(labels))
