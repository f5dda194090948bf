"""A model's weights as training keeps them: all that a feature needs, side by side."""

import math
from dataclasses import dataclass

import numpy as np

from ffmcli.core.arrays import F32, UNKNOWN, Array, pieces
from ffmcli.core.model import Model, Weights, row_loop_shape
from ffmcli.core.settings import Settings
from ffmcli.core.vocabulary import Vocabulary
from ffmcli.core.workers import run_all
from ffmcli.native.chance import fill_vectors
from ffmcli.native.rowloop import Learner

LINE_FLOATS = 16


def aligned_zeros(*shape: int) -> F32:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    spare = np.zeros(size + LINE_FLOATS, np.float32)
    start = -spare.ctypes.data // 4 % LINE_FLOATS
    return spare[start : start + size].reshape(shape)


@dataclass(frozen=True)
class Layout:
    """A record, in floats: vectors, their accumulators, linear weight, its accumulator."""

    settings: Settings
    fields: int

    @property
    def span(self) -> int:
        return self.settings.vector_count(self.fields) * self.settings.width

    @property
    def linear_at(self) -> int:
        return self.span + {"weight": self.span, "feature": 1, "fixed": 0}[self.settings.rule]

    @property
    def stride(self) -> int:
        used = self.linear_at + 2
        unit = 4 if used <= 4 else 8 if used <= 2 * LINE_FLOATS else LINE_FLOATS
        return -(-used // unit) * unit

    @property
    def feature_bytes(self) -> int:
        return 4 * self.stride * self.settings.outputs


class Records:
    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        self.settings, self.vocabulary = settings, vocabulary
        self.layout = Layout(settings, len(vocabulary.field_ids))
        self.table = aligned_zeros(len(vocabulary), settings.outputs, self.layout.stride)
        self.bias = np.zeros((2, settings.outputs))  # weights, accumulators

    def vectors_at(self, start: int) -> Array:
        settings = self.settings
        shape = (*self.table.shape[:2], settings.vector_count(self.layout.fields), settings.width)
        return self.table[:, :, start : start + self.layout.span].reshape(shape)

    @property
    def weights(self) -> Weights:
        return Weights(self.bias[0], self.table[:, :, self.layout.linear_at], self.vectors_at(0))

    @property
    def accumulators(self) -> Weights | None:
        rule, span = self.settings.rule, self.layout.span
        if rule == "fixed":
            return None
        vectors = self.vectors_at(span) if rule == "weight" else self.table[:, :, span]
        return Weights(self.bias[1], self.table[:, :, self.layout.linear_at + 1], vectors)

    def start(self, bias: float, threads: int) -> None:
        """Fill in the starting weights and accumulators."""
        settings, weights, accumulators = self.settings, self.weights, self.accumulators
        high = settings.init_scale * math.sqrt(settings.target_scale)
        low = -high if settings.init_centred else 0
        fields = self.vocabulary.field_ids if settings.model == "ffm" else np.zeros(1, np.uint64)
        keys = self.vocabulary.keys
        self.bias[0], self.bias[1] = bias, settings.accumulator_start

        def fill(part: slice) -> None:
            fill_vectors(
                weights.vectors[part], keys[part], fields, settings.factors, settings.seed,
                low, high,
            )  # fmt: skip
            if accumulators:
                accumulators.linear[part] = settings.accumulator_start
                accumulators.vectors[part] = settings.accumulator_start * settings.target_scale

        run_all(fill, pieces(self.table), threads)

    def inherit(self, old: Model) -> None:
        """Take over what `old` learned. The vocabulary includes all of its features."""
        features, _ = self.vocabulary.feature_map.find(old.vocabulary.keys)
        assert UNKNOWN not in features
        fields: Array = np.arange(self.settings.vector_count(0))
        if self.settings.model == "ffm":
            fields, _ = self.vocabulary.field_map.find(old.vocabulary.field_ids)
        for new, known in ((self.weights, old.weights), (self.accumulators, old.accumulators)):
            if not (new and known):
                continue
            new.bias[:] = known.bias
            new.linear[features] = known.linear
            for part in pieces(known.vectors):
                vectors = known.vectors[part]
                if vectors.ndim == 2:
                    new.vectors[features[part]] = vectors
                else:
                    new.vectors[features[part, None], :, fields] = vectors.swapaxes(1, 2)

    def scale_accumulators(self, by_feature: Array, of_bias: float) -> None:
        if accumulators := self.accumulators:
            self.bias[1] *= of_bias
            for array in (accumulators.linear, accumulators.vectors):
                array *= by_feature.reshape(-1, *[1] * (array.ndim - 1))

    def learner(self, copied: int = 0, merge_after: int = 0) -> Learner:
        """One thread's learner, with its own copy of the first `copied` features."""
        settings, layout = self.settings, self.layout
        # These factors make the steps those of a target of scale 1, in the target's own units.
        scale, adaptive = settings.target_scale, settings.rule != "fixed"
        linear_rate = settings.learning_rate * settings.linear_rate_share * scale
        return Learner(
            self.table.reshape(-1, layout.stride),
            self.bias,
            np.array(settings.classes or [0], np.float64),
            aligned_zeros(2, copied * settings.outputs, layout.stride),
            span=layout.span,
            linear_at=layout.linear_at,
            task=settings.task,
            rule=settings.rule,
            rate=settings.learning_rate * (math.sqrt(scale) if adaptive else 1),
            l2=settings.l2,
            linear_rate=linear_rate,
            linear_l2=settings.linear_l2 / scale,
            bias_rate=linear_rate,
            positive_weight=settings.pos_weight,
            target_scale=scale,
            merge_after=merge_after,
            halves=False,
            **row_loop_shape(settings),
        )
