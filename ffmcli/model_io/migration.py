"""Brings the models of libffm and of release 0.1.0 up to date, as they are loaded.

Their files say nothing of the labels. Past this module, every model has them. A header key that an
older file lacks has its default in `schema`.
"""

import math
from dataclasses import replace

import numpy as np

from ffmcli.model.model import Model
from ffmcli.model.weights import Weights
from ffmcli.util.arrays import Array
from ffmcli.util.moments import Moments

# Mean squares of a gradient, for rows of weight 1 and a target of scale 1.
USUAL_OF_BIAS, USUAL_OF_BUSIEST_VECTOR, LARGEST_SQUARE = 0.2, 0.005, 2


def migrated(model: Model) -> Model:
    labels = estimated_labels(model)
    # Its fingerprint was that of the features, mixed with the --min-count of text.
    fingerprint = model.fingerprint ^ (1 if model.encoding else model.settings.min_count)
    accumulators = for_unit_weights(model, labels.rows)
    return replace(model, labels=labels, fingerprint=fingerprint, accumulators=accumulators)


def estimated_labels(model: Model) -> Moments:
    """The rows follow from the counts, and the mean from the bias. The range is not known."""
    settings, counts = model.settings, model.vocabulary.counts
    rows = int(counts.sum()) // max(len(model.vocabulary.field_ids), 1)
    rows = max(rows, int(counts.max(initial=0)), 1)
    mean = float(settings.task.predictions(model.weights.bias[None])[0, 0])
    return Moments(rows, rows, mean, rows * settings.target_scale**2, -math.inf, math.inf)


def for_unit_weights(model: Model, rows: int) -> Weights | None:
    """0.1.0 did not divide row weights by their mean. Heavy rows left accumulators that would now
    freeze the model. The largest accumulator shows about how heavy they were."""
    settings, sums = model.settings, model.accumulators
    if not (sums and model.epochs):
        return sums
    start = settings.accumulator_start
    steps = rows * model.epochs * max(settings.pos_weight, 1) ** 2
    if settings.linear:
        largest, usual = float(sums.bias.max()), USUAL_OF_BIAS
    else:
        largest = float(sums.vectors.max(initial=0)) / settings.target_scale
        usual = USUAL_OF_BUSIEST_VECTOR
    mean_square = (largest - start) / steps
    if mean_square <= LARGEST_SQUARE:
        return sums

    def lightened(array: Array, start: float) -> Array:
        return np.asarray(start + np.maximum(array - start, 0) * (usual / mean_square))

    return Weights(
        lightened(sums.bias, start),
        lightened(sums.linear, start),
        lightened(sums.vectors, start * settings.target_scale),
    )
