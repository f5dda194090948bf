"""A model's weights as training keeps them. Only a table knows their layout.

Each feature has one record for each output, so that a row touches few cache lines:

    vectors | their accumulators | linear weight | its accumulator | padding

There is an accumulator for each weight, or one for all of the vectors, or none.
`fixed_point` has the same table in 16 bits.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ffmcli.model.kernels import row_loop_shape
from ffmcli.model.model import Model
from ffmcli.model.settings import Settings
from ffmcli.model.weights import ResumeWeights, Weights, inverse_scales
from ffmcli.native.rng import fill_vectors
from ffmcli.native.rowloop import Learner, group_means
from ffmcli.rows.vocabulary import Vocabulary, numbered
from ffmcli.util.arrays import (
    F32,
    F64,
    I64,
    PIECE_BYTES,
    U16,
    U32,
    UNKNOWN,
    Array,
    pieces,
    release_pages,
    spans,
)
from ffmcli.util.workers import run_all

LINE_FLOATS = 16  # in a cache line


def aligned_zeros(*shape: int) -> F32:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    spare = np.zeros(size + LINE_FLOATS, np.float32)
    start = -spare.ctypes.data // 4 % LINE_FLOATS
    return spare[start : start + size].reshape(shape)


@dataclass(frozen=True)
class RecordLayout:
    """In floats."""

    span: int  # the weights in the vectors, whatever their size
    accumulators_at: int
    linear_at: int
    stride: int


@dataclass(frozen=True)
class PriorTerms:
    """As src/simd/prior.h names them."""

    # By group of features: a column for each vector, and a last one for the linear weight.
    precision: F64
    uncertainty: F64
    curvature: F64
    # By feature.
    groups: U16
    masses: F32
    paces: F32


class ParameterTable:
    def __init__(self, settings: Settings, vocabulary: Vocabulary, capacity: int = 0) -> None:
        """`capacity` is room for features to come, which costs nothing until they do."""
        self.settings, self.vocabulary = settings, vocabulary
        self._layout = self.layout(settings, len(vocabulary.field_ids))
        shape = max(len(vocabulary), capacity), settings.outputs, self._layout.stride
        self._room = aligned_zeros(*shape)
        self._records = self._room[: len(vocabulary)]
        self._bias = np.zeros((2, settings.outputs))  # weights, accumulators

    @staticmethod
    def layout(settings: Settings, fields: int) -> RecordLayout:
        span = settings.model.slot_count(fields) * settings.width
        accumulators_at = span
        if settings.rule == "weight" and span > 2 * LINE_FLOATS:  # no register straddles two lines
            accumulators_at = -(-span // LINE_FLOATS) * LINE_FLOATS
        linear_at = accumulators_at + {"weight": span, "feature": 1, "fixed": 0}[settings.rule]
        used = linear_at + 2
        unit = 4 if used <= 4 else 8 if used <= 2 * LINE_FLOATS else LINE_FLOATS
        return RecordLayout(span, accumulators_at, linear_at, -(-used // unit) * unit)

    @classmethod
    def feature_bytes(cls, settings: Settings, fields: int) -> int:
        return 4 * cls.layout(settings, fields).stride * settings.outputs

    @classmethod
    def size(cls, settings: Settings, vocabulary: Vocabulary) -> int:
        return cls.feature_bytes(settings, len(vocabulary.field_ids)) * len(vocabulary)

    @property
    def saved_settings(self) -> Settings:
        """With what the table itself has decided."""
        return replace(self.settings, vector_unit=None)

    @property
    def memory(self) -> list[Array]:
        """All of it, in pieces, for a snapshot to copy and to write back."""
        return [self._bias, *(self._records[part] for part in pieces(self._records))]

    def _vectors_at(self, start: int) -> Array:
        span, width = self._layout.span, self.settings.width
        shape = (*self._records.shape[:2], span // width, width)
        return self._records[:, :, start : start + span].reshape(shape)

    @property
    def weights(self) -> Weights:
        linear = self._records[:, :, self._layout.linear_at]
        return Weights(self._bias[0], linear, self._vectors_at(0))

    @property
    def accumulators(self) -> Weights | None:
        rule, start = self.settings.rule, self._layout.accumulators_at
        if rule == "fixed":
            return None
        vectors = self._vectors_at(start) if rule == "weight" else self._records[:, :, start]
        return Weights(self._bias[1], self._records[:, :, self._layout.linear_at + 1], vectors)

    def _starting_bounds(self) -> tuple[float, float]:
        high = self.settings.init_scale * math.sqrt(self.settings.target_scale)
        return -high if self.settings.init_centred else 0, high

    def _starting_accumulators(self) -> tuple[float, float]:
        """Of the linear weights, and of the vectors."""
        start = self.settings.accumulator_start
        return start, start * self.settings.target_scale

    def _draw(self, vectors: F32, features: slice, low: float, high: float) -> None:
        settings, keys = self.settings, self.vocabulary.keys[features]
        slots = settings.model.slot_ids(self.vocabulary.field_ids)
        fill_vectors(vectors, keys, slots, settings.factors, settings.seed, low, high)

    def start(self, bias: float, threads: int) -> None:
        """Fill in the starting weights and accumulators."""
        self._bias[0], self._bias[1] = bias, self.settings.accumulator_start
        run_all(self._start_features, self._parts_to_start(), threads)

    def _parts_to_start(self) -> Iterator[slice]:
        return pieces(self._records)

    def _start_features(self, part: slice, in_stream: bool = False) -> None:
        weights, sums = self.weights, self.accumulators
        self._draw(weights.vectors[part], part, *self._starting_bounds())
        weights.linear[part] = 0
        if sums:
            sums.linear[part], sums.vectors[part] = self._starting_accumulators()

    # In a stream, features come and go.

    def reserve(self, capacity: int) -> None:
        old, self._room = self._records, aligned_zeros(capacity, *self._records.shape[1:])
        self._records = self._room[: len(old)]
        self._records[:] = old

    def extend(self, vocabulary: Vocabulary) -> None:
        """Start the features that the vocabulary has gained at its end."""
        new, self.vocabulary = slice(len(self._records), len(vocabulary)), vocabulary
        if new.start < new.stop:
            self._records = self._room[: new.stop]
            self._start_features(new, in_stream=True)

    def start_fields(self, vocabulary: Vocabulary, positions: range) -> None:
        """Start each feature's vectors for these fields, which take the place of spare ones."""
        settings, slots = self.settings, slice(positions.start, positions.stop)
        self.vocabulary, ids = vocabulary, vocabulary.field_ids[slots]
        shape = settings.outputs, len(ids), settings.width
        for part in spans(len(vocabulary), PIECE_BYTES // (4 * math.prod(shape))):
            keys = vocabulary.keys[part]
            vectors = np.zeros((len(keys), *shape), np.float32)
            fill_vectors(
                vectors, keys, ids, settings.factors, settings.seed, *self._starting_bounds()
            )
            self.weights.vectors[part, :, slots] = vectors
            if settings.rule == "weight" and (sums := self.accumulators):
                sums.vectors[part, :, slots] = self._starting_accumulators()[1]

    def of_first_fields(self, count: int) -> tuple[Weights, Weights | None]:
        """Views of the weights and the accumulators, without the vectors for spare fields."""
        weights, sums = self.weights, self.accumulators
        if self.settings.model.is_field_aware:
            weights = replace(weights, vectors=self._first_vectors(count))
            if sums and self.settings.rule == "weight":
                sums = replace(sums, vectors=sums.vectors[:, :, :count])
        return weights, sums

    def _first_vectors(self, count: int) -> Array:
        return self.weights.vectors[:, :, :count]

    def compact(self, sources: I64, targets: I64, vocabulary: Vocabulary) -> None:
        for part in spans(len(sources), PIECE_BYTES // self._room[0].nbytes):
            self._records[targets[part]] = self._records[sources[part]]
        self._records, self.vocabulary = self._room[: len(vocabulary)], vocabulary

    def decay(self, features: I64 | slice, factors: F64 | float) -> None:
        """Multiply what their accumulators have gained. Only one factor goes with a slice."""
        if sums := self.accumulators:
            starts = self._starting_accumulators()
            for array, start in zip((sums.linear, sums.vectors), starts, strict=True):
                own = np.asarray(factors, np.float32).reshape(-1, *[1] * (array.ndim - 1))
                array[features] = (array[features] - start) * own + start

    def decay_bias(self, factor: float) -> None:
        start = self.settings.accumulator_start
        self._bias[1] = (self._bias[1] - start) * factor + start

    def decay_all(self, factor: float) -> None:
        self.decay_bias(factor)
        for part in pieces(self._records):
            self.decay(part, factor)

    def inherit(self, old: Model) -> None:
        """Take the weights that `old` predicts with, for the features that this table has."""
        factors = None if old.scales is None else inverse_scales(old.scales)
        self._copy_from(old, slice(None), old.weights, self.weights, factors=factors)
        if not (old.accumulators and self.accumulators):
            return
        old_scale, scale = old.settings.target_scale, self.settings.target_scale
        start = self.settings.accumulator_start
        factor = (old_scale / scale) ** 2

        def rescaled(sums: Array, of_vectors: bool) -> Array:
            """As if the earlier gradients had been in the present units."""
            if factor == 1:
                return sums
            before, now = (start * old_scale, start * scale) if of_vectors else (start, start)
            return np.asarray(now + np.maximum(sums - before, 0) * factor)

        self._copy_from(old, slice(None), old.accumulators, self.accumulators, rescaled)

    def resume(self, old: Model) -> None:
        """After `inherit`, go on from where the training of `old` stood."""
        if old.resume:
            self._copy_from(old, old.resume.features, old.resume.weights, self.weights)

    def _copy_from(
        self,
        old: Model,
        which: Array | slice,
        source: Weights,
        target: Weights,
        convert: Callable[[Array, bool], Array] = lambda values, _: values,
        factors: F32 | None = None,
    ) -> None:
        """`source` holds `which` of the features of `old`, with its order of slots.

        `factors` multiply each feature's weights.
        """
        features, _ = self.vocabulary.feature_map.find(old.vocabulary.keys[which])
        slot_ids = self.settings.model.slot_ids
        slots, _ = numbered(slot_ids(self.vocabulary.field_ids))[0].find(
            slot_ids(old.vocabulary.field_ids)
        )
        target.bias[:] = convert(source.bias, False)
        for part in pieces(source.vectors if source.vectors.size else source.linear):
            kept = slice(None) if UNKNOWN not in features[part] else features[part] != UNKNOWN
            own, vectors = features[part][kept], convert(source.vectors[part][kept], True)
            linear = convert(source.linear[part][kept], False)
            if factors is not None:
                linear = linear * factors[part][kept, None]
                vectors = vectors * factors[part][kept, None, None, None]
            target.linear[own] = linear
            if vectors.ndim == 2:
                target.vectors[own] = vectors
            else:
                target.vectors[own[:, None], :, slots] = vectors.swapaxes(1, 2)
            release_pages(source.vectors)

    def take(self, features: U32) -> ResumeWeights:
        own = self.weights
        copies = Weights(own.bias.copy(), own.linear[features], own.vectors[features])
        return ResumeWeights(features, copies)

    def put(self, taken: ResumeWeights) -> None:
        self.weights.linear[taken.features] = taken.weights.linear
        self.weights.vectors[taken.features] = taken.weights.vectors

    def set_to_field_means(self, features: U32) -> None:
        """Give features, one a field at most, the mean weights of their fields' entries."""
        if not len(features):
            return
        vocabulary, weights = self.vocabulary, self.weights
        groups = np.full(max(len(vocabulary.field_ids), 1), -1, np.int64)
        groups[vocabulary.fields[features]] = np.arange(len(features))
        with np.errstate(all="ignore"):
            vectors, linear = self._field_means(groups[vocabulary.fields], len(features))
            weights.vectors[features] = vectors.reshape(len(features), *weights.vectors.shape[1:])
            weights.linear[features] = linear

    def _field_means(self, groups: I64, size: int) -> tuple[Array, Array]:
        """Of the vectors, and of the linear weights."""
        flat, layout = self._records.reshape(len(groups), -1), self._layout
        means = group_means(flat, groups, self.vocabulary.counts, size)
        means = means.reshape(size, *self._records.shape[1:])
        return means[:, :, : layout.span], means[:, :, layout.linear_at]

    @property
    def _rates(self) -> tuple[float, float]:
        """Of the vectors, and of the linear weights and the bias.

        The factors make the steps those of a target of scale 1, in the target's own units.
        """
        settings, scale = self.settings, self.settings.target_scale
        rate = settings.learning_rate * (math.sqrt(scale) if settings.solver.is_adaptive else 1)
        return rate, settings.learning_rate * settings.linear_rate_share * scale

    def squares_and_rates(self, features: I64) -> tuple[F64, F64]:
        """The mean square and the learning rate of each vector, then of the linear weight."""
        weights, accumulators, factors = self.weights, self.accumulators, self.settings.factors
        shape = len(features), weights.vectors.shape[2] + 1
        squares, sums = np.empty(shape), np.ones(shape)

        def means(values: Array, other: Array | None = None) -> Array:
            """Over the outputs and the factors."""
            values = values[..., :factors]
            if other is None:
                return np.asarray(np.einsum("fosk->fs", values) / (values.shape[1] * factors))
            products = np.einsum("fosk,fosk->fs", values, other[..., :factors], dtype=np.float64)
            return np.asarray(products / (values.shape[1] * factors))

        for part in spans(len(features), PIECE_BYTES // (4 * self._records[0].nbytes)):
            own = features[part]
            vectors = weights.vectors[own]
            squares[part, :-1] = means(vectors, vectors)
            squares[part, -1] = np.square(weights.linear[own], dtype=np.float64).mean(axis=1)
            if accumulators:
                each = accumulators.vectors[own]
                sums[part, :-1] = means(each) if each.ndim > 2 else each.mean(axis=1)[:, None]
                sums[part, -1] = accumulators.linear[own].mean(axis=1)
        return squares, np.repeat(self._rates, [shape[1] - 1, 1]) / np.sqrt(sums)

    def shrink(self, prior: PriorTerms, threads: int) -> None:
        by_vector = np.stack([prior.precision, prior.uncertainty, prior.curvature], axis=1)
        repeats = [self.settings.width] * (by_vector.shape[2] - 1) + [16]  # see kernel.h
        terms: F32 = np.repeat(by_vector.clip(0, 1e18).astype(np.float32), repeats, axis=2)
        learner = self.learner()

        def shrink_part(part: slice) -> None:
            learner.shrink(
                part.start, terms, prior.groups[part], prior.masses[part], prior.paces[part]
            )

        run_all(shrink_part, pieces(self._records), threads)

    def add_to_average(self, now: "ParameterTable", points: int) -> None:
        """The first point is a copy, so that no rounding carries over from an earlier average."""
        pairs = zip(vars(self.weights).values(), vars(now.weights).values(), strict=True)
        with np.errstate(all="ignore"):
            for means, values in pairs:
                for part in pieces(means):
                    mean, value = means[part], values[part]
                    mean[:] = mean + (value - mean) / points if points > 1 else value

    # A cluster's shards mix their tables. What `read` gives may be added up, and written back.

    def read(self, features: slice, shares: F32 | None = None) -> F32:
        records = self._records[features]
        with np.errstate(all="ignore"):
            return records.copy() if shares is None else records * shares[features, None, None]

    def write(self, features: slice, values: F32) -> None:
        self._records[features] = values

    def read_bias(self) -> F64:
        return self._bias.copy()

    def write_bias(self, values: F64) -> None:
        self._bias[:] = values

    def scale_accumulators(self, by_feature: Array, of_bias: float) -> None:
        if accumulators := self.accumulators:
            self._bias[1] *= of_bias
            for array in (accumulators.linear, accumulators.vectors):
                array *= by_feature.reshape(-1, *[1] * (array.ndim - 1))

    def learner(self, copied: int = 0, weight_unit: float = 1) -> Learner:
        """One thread's learner, with room to copy `copied` features."""
        settings, layout = self.settings, self._layout
        scale, (rate, linear_rate) = settings.target_scale, self._rates
        return self._learner(
            records=self._records.reshape(-1, layout.stride),
            bias=self._bias,
            classes=np.array(settings.classes or [0], np.float64),
            copies=aligned_zeros(2, copied * settings.outputs, layout.stride),
            span=layout.span,
            accumulators_at=layout.accumulators_at,
            linear_at=layout.linear_at,
            loss=settings.task.native_loss,
            rule=settings.rule,
            rate=rate,
            l2=settings.l2,
            linear_rate=linear_rate,
            linear_l2=settings.linear_l2 / scale,
            bias_rate=linear_rate,
            positive_weight=settings.pos_weight,
            target_scale=scale,
            weight_unit=weight_unit,
            least_accumulator=self._starting_accumulators()[1],
            seed=settings.seed,
            **row_loop_shape(settings),
        )

    def _learner(self, copies: F32, **settings: Any) -> Learner:
        return Learner(copies=copies, **settings)
