"""Starts a Gibbs sampler from the last draw of an earlier model of the same data, for --init."""

import math

import numpy as np

from ffmcli.model.model import Model
from ffmcli.model.weights import inverse_scales
from ffmcli.rows.vocabulary import numbered
from ffmcli.training.solvers.chain import Chain
from ffmcli.util.arrays import pieces


def inherit(chain: Chain, old: Model) -> None:
    plan, weights, likelihood, priors = chain.plan, old.weights, chain.likelihood, chain.priors
    vocabulary, width, slot_ids = plan.vocabulary, plan.settings.width, plan.settings.model.slot_ids
    features, _ = vocabulary.feature_map.find(old.vocabulary.keys)
    slots, _ = numbered(slot_ids(vocabulary.field_ids))[0].find(slot_ids(old.vocabulary.field_ids))
    columns = np.append(0, 1 + (slots.astype(np.int64)[:, None] * width + np.arange(width)))
    counts, sums, squares = (np.zeros_like(priors.means) for _ in range(3))
    for part in pieces(weights.vectors if weights.vectors.size else weights.linear):
        linear = weights.linear[part, -1:] / likelihood.scale
        vectors = weights.vectors[part, -1].reshape(len(linear), -1).astype(np.float32)
        last = np.hstack([linear, vectors / math.sqrt(likelihood.scale)])
        if old.scales is not None:
            last *= inverse_scales(old.scales[part])[:, None]
        chain.weights.linear[features[part], 0] = last[:, 0]
        chain.weights.vectors[features[part, None], 0, slots] = last[:, 1:].reshape(
            len(last), len(slots), width
        )
        fields = vocabulary.fields[features[part]]
        for total, values in ((counts, 1), (sums, last), (squares, last * last)):
            np.add.at(total, (fields[:, None], columns), values)
    priors.start_from(counts, sums, squares)
    chain.weights.bias[0] = (weights.bias[-1] - likelihood.offset) / likelihood.scale
