"""The samples that a Gibbs sampler keeps as its model."""

import math

import numpy as np

from ffmcli.model.settings import Settings
from ffmcli.model.weights import Weights, fold_into_16_bits
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.solvers.chain import Chain
from ffmcli.util.arrays import F32, I64, Array, pieces

# Vectors are about the root of the labels' scale, over the values. 16 bits hold 6e-5 to 65,504.
FP16_SCALES, FP16_LARGEST_VALUE, FP16_SMALLEST_SQUARE = (1e-3, 1e5), 30, 1e-3
RARE_ROWS, RARE_SHARE = 200, 0.02  # a rare feature has fewer rows than both
SHIFT_ROUNDS = 4


def draw_bytes(settings: Settings, vocabulary: Vocabulary, itemsize: int) -> int:
    span = settings.model.slot_count(len(vocabulary.field_ids)) * settings.width
    return len(vocabulary) * (4 + span * itemsize)


def vector_type(chain: Chain) -> np.dtype[np.floating]:
    fits = (
        fold_into_16_bits(chain.plan.scales)
        and FP16_SCALES[0] <= chain.likelihood.scale <= FP16_SCALES[1]
        and chain.sampler.largest_value <= FP16_LARGEST_VALUE
        and chain.priors.units.max() <= 1 / FP16_SMALLEST_SQUARE
    )
    return np.dtype(np.float16 if fits else np.float32)


class Draws:
    """Evenly spaced states of a chain, in the model's units.

    A few draws have a noisy mean. So at the end a rare feature's draws are shifted together, to
    have the mean of all the sweeps after the burn-in, kept or not. Their spread stays as it was.
    Frequent features' weights make up for each other's moves, and so are left as they were drawn.
    """

    def __init__(self, chain: Chain, count: int) -> None:
        self.chain, self.kept, self.added = chain, 0, 0
        self.weights, self.totals = self.empty(count, vector_type(chain)), self.empty(1, np.float32)
        vocabulary = chain.plan.vocabulary
        # The pools that stand for a value of which nothing is known. They follow the prior.
        empty_pools = vocabulary.pools[vocabulary.counts[vocabulary.pools] == 0]
        self.unknown: I64 = np.union1d(chain.plan.mean_pools, empty_pools).astype(np.int64)
        self.fields = vocabulary.fields[self.unknown]

    def empty(self, count: int, dtype: np.dtype[np.floating] | type) -> Weights:
        features, _, *vector_shape = self.chain.weights.vectors.shape
        return Weights(
            np.zeros(count),
            np.zeros((features, count), np.float32),
            np.zeros((features, count, *vector_shape), dtype),
        )

    def as_record(self, columns: Array) -> tuple[F32, F32]:
        shape = len(columns), *self.chain.weights.vectors.shape[2:]
        return columns[:, 0], columns[:, 1:].reshape(shape)

    def add(self) -> None:
        """Count the chain's state towards the mean."""
        now, totals, priors = self.chain.weights, self.totals, self.chain.priors
        means = self.as_record((priors.means * priors.used)[self.fields])
        for total, own, mean in zip(
            (totals.linear, totals.vectors), (now.linear, now.vectors), means, strict=True
        ):
            unknown = total[self.unknown, 0] + mean
            total += own
            total[self.unknown, 0] = unknown
        self.added += 1

    def write(self, target: Weights, at: int, rng: np.random.Generator) -> None:
        """Copy the chain's state to one draw of `target`."""
        now, likelihood = self.chain.weights, self.chain.likelihood
        scale, root = likelihood.scale, math.sqrt(likelihood.scale)
        target.bias[at] = likelihood.offset + scale * now.bias[0]
        target.linear[:, at] = scale * now.linear[:, 0]
        for part in pieces(now.vectors):
            target.vectors[part, at] = root * now.vectors[part, 0]
        linear, vectors = self.as_record(self.chain.new_features(self.fields, rng))
        target.linear[self.unknown, at] = scale * linear
        target.vectors[self.unknown, at] = root * vectors

    def keep(self, rng: np.random.Generator) -> None:
        self.write(self.weights, self.kept, rng)
        self.kept += 1

    def centre(self) -> None:
        """Call this once, after the last `keep`."""
        own, totals, scale = self.weights, self.totals, self.chain.likelihood.scale
        counts = self.chain.plan.vocabulary.counts
        is_rare = counts < min(RARE_ROWS, RARE_SHARE * len(self.chain.rows))
        is_rare[self.unknown] = True
        for draws, total, unit in (
            (own.linear, totals.linear, scale),
            (own.vectors, totals.vectors, math.sqrt(scale)),
        ):
            for part in pieces(draws):
                rare = part.start + np.flatnonzero(is_rare[part])
                values = draws[rare].astype(np.float32)
                values += total[rare] * (unit / self.added) - values.mean(axis=1, keepdims=True)
                draws[rare] = values

    def spread_pools(self, rng: np.random.Generator) -> None:
        """Give each pool's draws the spread of one of its values. Call this once, at the end.

        The chain knows only how sure the mean of all of a pool's values is. The noise is shifted
        so that the pool's mean prediction stays.
        """
        chain, own = self.chain, self.weights
        pools = np.setdiff1d(chain.plan.pools, self.unknown)
        variances = (chain.priors.variances * chain.priors.used)[
            chain.plan.vocabulary.fields[pools]
        ]
        noise = rng.standard_normal((len(pools), len(own.bias)))
        noise *= chain.likelihood.scale * np.sqrt(variances[:, :1])
        usual = own.bias.mean() + own.linear[pools].mean(axis=1, keepdims=True)
        for _ in range(SHIFT_ROUNDS):
            noise += usual - chain.plan.settings.task.score_of_mean(usual + noise)[:, None]
        own.linear[pools] += noise

    def so_far(self, rng: np.random.Generator) -> Weights:
        """Before the first draw is kept, the chain's present state stands in."""
        own, count = self.weights, self.kept
        if not count:
            self.write(own, 0, rng)
        count = max(count, 1)
        return Weights(own.bias[:count], own.linear[:, :count], own.vectors[:, :count])
