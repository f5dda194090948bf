"""Starts a Gibbs sampler from the draws of an earlier model, for --init."""

import math

import numpy as np

from ffmcli.core.arrays import Array, pieces
from ffmcli.core.model import Model
from ffmcli.core.vocabulary import numbered
from ffmcli.training.solvers.chain import Chain

SMALLEST_VARIANCE = 1e-4  # as a share of the bound; 16 bits may round a variance to 0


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
    counts, sums, squares = (np.zeros_like(priors.means) for _ in range(3))
    own = np.zeros((len(vocabulary) * forgets_rows, len(priors.start), 2), np.float32)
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
    worth = likelihood.row_worth
    recent = slice(-max(len(biases) // 4, 1), None)  # over many sweeps the vectors rotate
    for part in parts:
        draws, fields = draws_of(part), vocabulary.fields[features[part]]
        rows = old.vocabulary.counts[part, None]
        # Weights that make up for each other vary widely, though their sum is well known. Priors
        # that wide would let them drift apart, so a weight's rows bound its variance too.
        is_drawn = draws.any(axis=1)  # a field's vector for itself may never have been
        variances = priors.variances[fields[:, None], columns] / (1 + worth * rows * is_drawn)
        if len(biases) > 1:
            spread = draws.var(axis=1, ddof=1).clip(SMALLEST_VARIANCE * variances, variances)
            variances = np.where(is_drawn, spread, variances)
        learned = (rows[:, 0] > 0) & ~np.isin(features[part], plan.mean_pools)
        own[features[part, None], columns] = (
            np.stack([draws[:, recent].mean(axis=1), 1 / variances], axis=2)
            * learned[:, None, None]
        )
    chain.own_priors, chain.bias_mean = own, float(biases[recent].mean())
    chain.bias_variance = 1 / (1 + worth * (old.labels.rows if old.labels else 0))
