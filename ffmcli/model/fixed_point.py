"""Training's weights in 16 bits. src/simd/fixed.h explains the arithmetic.

    int16 vectors | float32 linear weight | bfloat16 accumulators: linear, vectors | padding

A vector's weights are multiples of one `unit`, a power of two, so float32 holds them exactly.
When some weight nears the end of int16, the unit doubles.
"""

import contextlib
import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ffmcli.model.packed_arrays import Bfloat16Array, PackedVectors
from ffmcli.model.parameters import LINE_FLOATS, ParameterTable, RecordLayout
from ffmcli.model.settings import Settings
from ffmcli.model.weights import Weights
from ffmcli.native.rowloop import (
    FIXED_POINT_LIMIT,
    Learner,
    Scorer,
    group_means,
    shift_right,
    to_fixed_point,
)
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import F32, F64, I64, U32, Array, spans
from ffmcli.util.errors import ModelError

INT16_MAX = 2**15 - 1
STARTING_ROOM = 32  # the range, in starting weights; widening costs a pass over the table
UNITS = 2.0**-50, 2.0**50  # the kernels square a unit in float32
STREAM_GRID = 128  # units between the starting weights in a stream
FILLED_AT_ONCE = 1 << 17  # floats, for each thread


def table_type(settings: Settings) -> type[ParameterTable]:
    return {16: FixedPointTable, 32: ParameterTable}[settings.precision]


class FixedPointTable(ParameterTable):
    """A table whose vectors are int16. A cluster cannot average such tables."""

    def __init__(self, settings: Settings, vocabulary: Vocabulary, capacity: int = 0) -> None:
        super().__init__(settings, vocabulary, capacity)
        fine = self._starting_bounds()[1] * STARTING_ROOM / 2**15
        self._first_unit = 2.0 ** math.ceil(math.log2(np.clip(fine, *UNITS)))
        unit = max(self._first_unit, settings.vector_unit or 0)
        self._unit = np.array([unit], np.float32)  # the learners see changes to it
        self._copies: list[F32] = []
        self._learning, self._is_widening, self._changed = 0, False, threading.Condition()

    @staticmethod
    def layout(settings: Settings, fields: int) -> RecordLayout:
        """FM's records take whole half lines of the cache. FFM's kernel reads whole lines."""
        span = settings.model.slot_count(fields) * settings.width
        used = span // 2 + 2
        is_short = used <= 8 or LINE_FLOATS < used <= 24
        unit = 8 if is_short and not settings.model.is_field_aware else LINE_FLOATS
        return RecordLayout(span, span // 2, span // 2, -(-used // unit) * unit)

    @property
    def unit(self) -> float:
        return float(self._unit[0])

    @property
    def saved_settings(self) -> Settings:
        return replace(self.settings, vector_unit=self.unit)

    @property
    def memory(self) -> list[Array]:
        return [self._unit, *super().memory]

    def copy(self) -> "FixedPointTable":
        twin = FixedPointTable(self.settings, self.vocabulary)
        for target, source in zip(twin.memory, self.memory, strict=True):
            target[:] = source
        return twin

    def _vectors_at(self, start: int) -> Array:
        # Training, saving and scoring use no more of an array than a PackedArray has.
        span, width = self._layout.span, self.settings.width
        stored = self._records.view(np.int16)[:, :, start : start + span]
        stored = stored.reshape(*stored.shape[:2], span // width, width)
        return cast(Array, FixedPointVectors(self, stored))

    def _first_vectors(self, count: int) -> Array:
        stored = cast(FixedPointVectors, self.weights.vectors).stored
        return cast(Array, FixedPointVectors(self, stored[:, :, :count]))

    @property
    def accumulators(self) -> Weights | None:
        return self._accumulators() if self.settings.solver.is_adaptive else None

    def _accumulators(self) -> Weights:
        halves = self._records.view(np.uint16)[:, :, self._layout.span + 2 :]
        linear, vectors = (cast(Array, Bfloat16Array(halves[:, :, at])) for at in (0, 1))
        return Weights(self._bias[1], linear, vectors)

    def _starting_accumulators(self) -> tuple[float, float]:
        """The kernel always divides by the accumulators, so for SGD they stay at 1."""
        return super()._starting_accumulators() if self.settings.solver.is_adaptive else (1, 1)

    def _parts_to_start(self) -> Iterator[slice]:
        return spans(
            len(self._records), FILLED_AT_ONCE // (self.settings.outputs * self._layout.span)
        )

    def _start_features(self, part: slice, in_stream: bool = False) -> None:
        """A stream starts a block's features before its rows. On a coarse grid, it then makes no
        difference whether one of those rows widens the range."""
        weights, accumulators = self.weights, self._accumulators()
        stored = cast(FixedPointVectors, weights.vectors).stored
        grid = max(STREAM_GRID * self._first_unit, self.unit) if in_stream else self.unit
        low, high = (bound / grid for bound in self._starting_bounds())
        if high * grid > INT16_MAX * self.unit:
            raise ModelError("--init-scale is too large for --precision 16")
        floats = np.zeros(stored[part].shape, np.float32)
        self._draw(floats, part, low, high)
        stored[part] = np.rint(floats, out=floats)
        if grid > self.unit:
            stored[part] *= int(grid / self.unit)
        weights.linear[part] = 0
        accumulators.linear[part], accumulators.vectors[part] = self._starting_accumulators()

    def set_exactly(self, features: slice, vectors: F32) -> bool:
        """Return whether the vectors were multiples of the unit, and in range."""
        records, span = self._records[features], self._layout.span
        stored = records.reshape(-1, self._layout.stride).view(np.int16)[:, :span]
        return to_fixed_point(vectors.reshape(-1, span), stored, self.unit)

    def _field_means(self, groups: I64, size: int) -> tuple[Array, Array]:
        records, counts, span = self._records, self.vocabulary.counts, self._layout.span
        vectors = group_means(records.view(np.int16).reshape(len(groups), -1), groups, counts, size)
        vectors = vectors.reshape(size, self.settings.outputs, -1)[:, :, :span] * self.unit
        return vectors, group_means(np.ascontiguousarray(self.weights.linear), groups, counts, size)

    def widen(self, peak: float) -> bool:
        """Make room for a weight of this size, if that is possible. No thread may be learning."""
        if not peak < UNITS[1] * FIXED_POINT_LIMIT / 2:
            return False
        bits = math.frexp(peak / self.unit / FIXED_POINT_LIMIT)[1]
        if bits > 0:
            for records in (self._records, *self._copies):
                flat = records.reshape(-1, self._layout.stride).view(np.int16)
                shift_right(flat[:, : self._layout.span], bits)
            self._unit *= 2.0**bits
        return True

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """Many threads may learn at once, but none while one widens: a readers-writer lock."""
        with self._changed:
            self._changed.wait_for(lambda: not self._is_widening)
            self._learning += 1
        try:
            yield
        finally:
            with self._changed:
                self._learning -= 1
                self._changed.notify_all()

    def widen_between_slices(self, peak: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_widening)
            self._is_widening = True
            try:
                self._changed.wait_for(lambda: not self._learning)
                return self.widen(peak)
            finally:
                self._is_widening = False
                self._changed.notify_all()

    def _learner(self, copies: F32, **settings: Any) -> Learner:
        if copies.size:
            self._copies.append(copies)
        learner = WideningLearner(copies=copies, unit=self._unit, **settings)
        learner.table = self
        return learner


class FixedPointVectors(PackedVectors):
    def __init__(self, table: FixedPointTable, stored: Array) -> None:
        super().__init__(stored)
        self.table = table

    def __getitem__(self, index: Any) -> F32:
        floats: F32 = self.stored[index].astype(np.float32)
        floats *= self.table.unit
        return floats

    def __setitem__(self, index: Any, values: Array | float) -> None:
        floats = np.asarray(values, np.float32)
        peak = float(np.abs(floats).max(initial=0))
        if not (peak <= INT16_MAX * self.table.unit or self.table.widen(peak)):
            raise ModelError("the model's weights are too large for --precision 16, or not finite")
        self.stored[index] = np.rint(floats / self.table.unit)

    def __deepcopy__(self, memo: object) -> Array:
        return self.table.copy().weights.vectors

    def scorer(self) -> Scorer:
        return self.table.learner()


class WideningLearner(Learner):
    """Where the row loop stops short of an overflow, this widens the range and goes on."""

    table: FixedPointTable

    def learn(self, words: U32, starts: I64, position: int = 0) -> tuple[float, float]:
        loss = weight = 0.0
        while len(starts):
            with self.table.learning():
                sums, unit = super().learn(words, starts, position), self.table.unit
            loss, weight = loss + sums[0], weight + sums[1]
            starts, position = starts[self.rows_done :], position + self.rows_done
            if self.overflow and not self._widen(unit):
                return math.nan, 1
        return loss, weight

    def learn_in_order(self, words: U32, starts: I64, scores: F64, position: int) -> int:
        first = position
        while len(starts):
            position += super().learn_in_order(words, starts, scores, position)
            starts, scores = starts[self.rows_done :], scores[self.rows_done :]
            if self.overflow and not self._widen(self.table.unit):
                self.table.write_bias(self.table.read_bias() * math.nan)  # it has diverged
                scores[:] = math.nan
                break
        return position - first

    def flush(self) -> None:
        while True:
            with self.table.learning():
                super().flush()
                unit = self.table.unit
            if not (self.overflow and self._widen(unit)):
                return

    def _widen(self, unit: float) -> bool:
        """The peak is given as a weight, so threads that find the same one widen only once."""
        peak, self.overflow = self.overflow * unit, 0
        return self.table.widen_between_slices(peak)
