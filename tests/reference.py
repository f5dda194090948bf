"""The model and its training step in float64, written straight from their definitions."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np


@dataclass
class Parameters:
    bias: np.ndarray  # a scalar
    linear: np.ndarray  # features
    vectors: np.ndarray  # features, fields (1 for FM), factors

    @classmethod
    def of(cls, weights, factors, output=0):
        vectors = weights.vectors[:, output]
        return cls(
            np.array(weights.bias[output]),
            weights.linear[:, output].astype(float),
            (vectors[..., :factors] if vectors.ndim == 3 else vectors).astype(float),
        )


def scaled(row, norm):
    length = np.sqrt(sum(value**2 for _, _, value in row)) if norm and row else 1
    return [(field, feature, value / length) for field, feature, value in row]


def pairs(row, model):
    """For each pair of entries: where their two vectors are, and the product of their values."""
    for (f, a, x), (g, b, y) in combinations(row, 2) if model != "linear" else ():
        yield ((a, g), (b, f), x * y) if model == "ffm" else ((a, 0), (b, 0), x * y)


def score(weights, row, model):
    linear = sum(weights.linear[feature] * value for _, feature, value in row)
    vectors = weights.vectors
    return (
        weights.bias + linear + sum(vectors[a] @ vectors[b] * xy for a, b, xy in pairs(row, model))
    )


def gradient(weights, row, model):
    """Of the score. Also returns which vectors take part."""
    linear, vectors = np.zeros_like(weights.linear), np.zeros_like(weights.vectors)
    used = np.zeros(vectors.shape[:2], bool)
    for _, feature, value in row:
        linear[feature] += value
        if model == "fm":
            used[feature] = True
    for a, b, xy in pairs(row, model):
        vectors[a] += weights.vectors[b] * xy
        vectors[b] += weights.vectors[a] * xy
        used[a] = used[b] = True
    return Parameters(np.array(1.0), linear, vectors), used


def step(weights, sums, row, slope, settings):
    """One step in place. `sums` are the accumulators, or None for SGD."""
    slopes, used = gradient(weights, row, settings.model.name)
    features = [feature for _, feature, _ in row]
    rate, linear_rate = settings.learning_rate, settings.learning_rate * settings.linear_rate_share
    linear = slope * slopes.linear[features] + settings.linear_l2 * weights.linear[features]
    vectors = (slope * slopes.vectors + settings.l2 * weights.vectors) * used[..., None]
    bias = slope
    if sums:
        sums.bias += bias**2
        sums.linear[features] += linear**2
        bias, linear = bias / np.sqrt(sums.bias), linear / np.sqrt(sums.linear[features])
        if settings.accumulators == "weight":
            sums.vectors += vectors**2
            vectors /= np.sqrt(sums.vectors)
        else:
            count = np.maximum(used.sum(axis=1), 1) * settings.factors
            sums.vectors += ((slope * slopes.vectors) ** 2).sum(axis=(1, 2)) / count
            vectors /= np.sqrt(sums.vectors)[:, None, None]
    weights.bias -= linear_rate * bias
    weights.linear[features] -= linear_rate * linear
    weights.vectors -= rate * vectors
