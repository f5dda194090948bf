"""Starts a Gibbs sampler from the draws of an earlier model, for --init."""

import math

import numpy as np

from ffmcli.core.arrays import Array, pieces
from ffmcli.core.model import Model
from ffmcli.core.vocabulary import numbered
from ffmcli.training.solvers.chain import Chain

SMALLEST_VARIANCE = 1e-8  # as a share of the field's prior variance; 16 bits may round it to 0


def inherit(chain: Chain, old: Model, forgets_rows: bool) -> None:
    """Start from the last draw. If the chain lacks rows that `old` learned from, each weight's
    mean and variance over the draws become its own prior, which keeps what those rows taught."""
    plan, weights, likelihood, priors = chain.plan, old.weights, chain.likelihood, chain.priors
    vocabulary, width, slot_ids = plan.vocabulary, plan.settings.width, plan.settings.model.slot_ids
    features, _ = vocabulary.feature_map.find(old.vocabulary.keys)
    slots, _ = numbered(slot_ids(vocabulary.field_ids))[0].find(slot_ids(old.vocabulary.field_ids))
    columns = np.append(0, 1 + (slots.astype(np.int64)[:, None] * width + np.arange(width)))

    def draws_of(part: slice) -> Array:
        """Features by draws by `columns`, in the chain's units."""
        linear = weights.linear[part, :, None] / likelihood.scale
        vectors = weights.vectors[part].reshape(*linear.shape[:2], -1).astype(np.float32)
        return np.concatenate([linear, vectors / math.sqrt(likelihood.scale)], axis=2)

    parts = list(pieces(weights.vectors if weights.vectors.size else weights.linear))
    counts, sums, squares = np.zeros((3, *priors.means.shape))
    own = np.zeros((len(vocabulary) * forgets_rows, priors.means.shape[1], 2), np.float32)
    for part in parts:
        draws, fields = draws_of(part), vocabulary.fields[features[part]]
        last = draws[:, -1]
        chain.weights.linear[features[part], 0] = last[:, 0]
        chain.weights.vectors[features[part, None], 0, slots] = last[:, 1:].reshape(
            len(last), len(slots), width
        )
        for total, values in ((counts, 1), (sums, last), (squares, last * last)):
            np.add.at(total, (fields[:, None], columns), values)
    priors.start_from(counts, sums, squares)
    biases = (weights.bias - likelihood.offset) / likelihood.scale
    chain.weights.bias[0] = biases[-1]
    if not forgets_rows:
        return
    for part in parts:
        draws, fields = draws_of(part), vocabulary.fields[features[part]]
        variances = priors.variances[fields[:, None], columns]
        if len(biases) > 1:
            spread = draws.var(axis=1, ddof=1)
            # A vector that was never drawn, as for a field's own slot, is still unknown.
            variances = np.where(
                draws.any(axis=1), np.maximum(spread, SMALLEST_VARIANCE * variances), variances
            )
        learned = (old.vocabulary.counts[part] > 0) & ~np.isin(features[part], plan.mean_pools)
        own[features[part, None], columns] = (
            np.stack([draws.mean(axis=1), 1 / variances], axis=2) * learned[:, None, None]
        )
    chain.own_priors, chain.bias_mean = own, float(biases.mean())
