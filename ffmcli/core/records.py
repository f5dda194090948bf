"""A model's weights as training keeps them: all that a feature needs, side by side."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ffmcli.core.arrays import F32, U32, Array, pieces
from ffmcli.core.model import Model, ResumeWeights, Weights, row_loop_shape
from ffmcli.core.settings import Settings
from ffmcli.core.vocabulary import Vocabulary
from ffmcli.core.workers import run_all
from ffmcli.native.chance import fill_vectors
from ffmcli.native.rowloop import Learner, group_means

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


def raw_weight_squared(model: Model) -> float:
    """The first release did not divide row weights by their mean, so heavy ones left accumulators
    that would freeze the model now. The bias's shows it: a weight of 1 adds under 1 a step."""
    if model.labels or not (model.accumulators and model.epochs):
        return 1
    vocabulary = model.vocabulary
    steps = model.epochs * max(np.bincount(vocabulary.fields, vocabulary.counts).max(), 1)
    added = float(model.accumulators.bias.max()) - model.settings.accumulator_start
    return max(float(added / steps) / max(model.settings.pos_weight, 1) ** 2, 1)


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
        """Take the weights that `old` predicts with. The vocabulary has all of its features."""
        old_scale, scale = old.settings.target_scale, self.settings.target_scale
        if old.labels and not old.labels.squares and scale < old_scale:
            return  # one value of label gave no scale, so these weights are only noise
        self.copy_from(old, slice(None), old.weights, self.weights)
        if old.accumulators and self.accumulators:
            start = self.settings.accumulator_start
            factor = (old_scale / scale) ** 2 / raw_weight_squared(old)

            def rescaled(sums: Array, per_unit: bool) -> Array:
                """As if the earlier gradients had been in the present units."""
                if factor == 1:
                    return sums
                before, now = (start * old_scale, start * scale) if per_unit else (start, start)
                return np.asarray(now + np.maximum(sums - before, 0) * factor)

            self.copy_from(old, slice(None), old.accumulators, self.accumulators, rescaled)

    def resume(self, old: Model) -> None:
        """After `inherit`, go on from where the training of `old` stood."""
        if old.resume:
            self.copy_from(old, old.resume.features, old.resume.weights, self.weights)

    def copy_from(
        self,
        old: Model,
        which: Array | slice,
        source: Weights,
        target: Weights,
        convert: Callable[[Array, bool], Array] = lambda values, _: values,
    ) -> None:
        """`source` holds `which` of the features of `old`, with its order of fields."""
        features, _ = self.vocabulary.feature_map.find(old.vocabulary.keys[which])
        fields: Array = np.arange(self.settings.vector_count(0))
        if self.settings.model == "ffm":
            fields, _ = self.vocabulary.field_map.find(old.vocabulary.field_ids)
        target.bias[:] = convert(source.bias, False)
        for part in pieces(source.linear):
            target.linear[features[part]] = convert(source.linear[part], False)
        for part in pieces(source.vectors):
            vectors = convert(source.vectors[part], True)
            if vectors.ndim == 2:
                target.vectors[features[part]] = vectors
            else:
                target.vectors[features[part, None], :, fields] = vectors.swapaxes(1, 2)

    def take(self, features: U32) -> ResumeWeights:
        own = self.weights
        copies = Weights(own.bias.copy(), own.linear[features], own.vectors[features])
        return ResumeWeights(features, copies)

    def put(self, taken: ResumeWeights) -> None:
        self.weights.linear[taken.features] = taken.weights.linear
        self.weights.vectors[taken.features] = taken.weights.vectors

    def set_to_field_means(self, features: U32) -> None:
        """Give features, one a field at most, the mean weights of their fields' entries."""
        vocabulary, layout = self.vocabulary, self.layout
        slots = np.full(max(layout.fields, 1), -1, np.int64)
        slots[vocabulary.fields[features]] = np.arange(len(features))
        table = self.table.reshape(len(self.table), -1)
        means = group_means(table, slots[vocabulary.fields], vocabulary.counts, len(features))
        means = means.reshape(-1, *self.table.shape[1:])
        self.table[features, :, : layout.span] = means[:, :, : layout.span]
        self.table[features, :, layout.linear_at] = means[:, :, layout.linear_at]

    def scale_accumulators(self, by_feature: Array, of_bias: float) -> None:
        if accumulators := self.accumulators:
            self.bias[1] *= of_bias
            for array in (accumulators.linear, accumulators.vectors):
                array *= by_feature.reshape(-1, *[1] * (array.ndim - 1))

    def learner(self, copied: int = 0, weight_unit: float = 1) -> Learner:
        """One thread's learner, with room to copy `copied` features."""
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
            weight_unit=weight_unit,
            halves=False,
            **row_loop_shape(settings),
        )
