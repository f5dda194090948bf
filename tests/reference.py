"""The model and its training step in float64, written straight from their definitions."""

from dataclasses import dataclass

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
    """Of all pairs of entries: where their two vectors are, and the product of their values."""
    fields = np.array([field if model == "ffm" else 0 for field, _, _ in row], int)
    features = np.array([feature for _, feature, _ in row], int)
    values = np.array([value for _, _, value in row], float)
    i, j = np.triu_indices(len(row) if model != "linear" else 0, 1)
    return (features[i], fields[j]), (features[j], fields[i]), (values[i] * values[j])[:, None]


def score(weights, row, model):
    linear = sum(weights.linear[feature] * value for _, feature, value in row)
    a, b, xy = pairs(row, model)
    return weights.bias + linear + (weights.vectors[a] * weights.vectors[b] * xy).sum()


def gradient(weights, row, model):
    """Of the score. Also returns which vectors take part."""
    linear, vectors = np.zeros_like(weights.linear), np.zeros_like(weights.vectors)
    used = np.zeros(vectors.shape[:2], bool)
    for _, feature, value in row:
        linear[feature] += value
        if model == "fm":
            used[feature] = True
    a, b, xy = pairs(row, model)
    np.add.at(vectors, a, weights.vectors[b] * xy)
    np.add.at(vectors, b, weights.vectors[a] * xy)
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
