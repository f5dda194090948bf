"""A context's vector from its history, and the steps that learn it. docs/ranking.md has the model.

    context = unit(sum over lags j of lags[j] * history vector of the item j events ago)

`lags` has two more rows: for the mean of the older items, and the context of an empty history.
The matrix products between `forward` and `backward` are left to the caller.
"""
cimport cython
from libc.math cimport sqrtf
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from hashing cimport mix

import numpy as np

cdef extern from "dots.h" nogil:
    void dots_portable(const float*, size_t, size_t, const float*, size_t, float*)

cpdef enum:
    # The first coordinates of a vector are not learned as factors.
    BIAS = 0
    TREND = 1
    FIRST_FACTOR = 2
    OLDER_SAMPLES = 4  # that stand for the mean of the older items in a step

cdef enum:
    NONE = -1


cdef check(bint condition):
    if not condition:
        raise ValueError("the arrays do not fit each other")


cdef inline float dot(const float* one, const float* other, size_t width) noexcept nogil:
    cdef float result
    dots_portable(one, 0, 1, other, width, &result)
    return result


cdef inline void add(float* to, float factor, const float* vector, size_t width) noexcept nogil:
    cdef size_t at
    for at in range(width):
        to[at] += factor * vector[at]


cdef inline void add_product(
    float* to, float factor, const float* one, const float* other, size_t width
) noexcept nogil:
    cdef size_t at
    for at in range(width):
        to[at] += factor * one[at] * other[at]


cdef inline float normalise(float* vector, size_t width) noexcept nogil:
    """Return the factor that gave it a length of 1."""
    cdef float factor = 1 / sqrtf(dot(vector, vector, width) + 1e-12)
    cdef size_t at
    for at in range(width):
        vector[at] *= factor
    return factor


def unit_contexts(
    const float[:, ::1] vectors, const float[:, ::1] lags, const uint32_t[::1] items,
    const int64_t[::1] firsts, const int64_t[::1] ends,
):
    """Return the context after each history, `items[first:end]`. `vectors` are the items'."""
    cdef Py_ssize_t row, width = vectors.shape[1], recent = lags.shape[0] - 2
    cdef int64_t at, older
    check(lags.shape[1] == width and width % 4 == 0 and recent > 0 and len(firsts) == len(ends))
    result = np.zeros((firsts.shape[0], width), np.float32)
    cdef float[:, ::1] contexts = result
    cdef bint fits = True
    with nogil:
        for row in range(firsts.shape[0]):
            fits = 0 <= firsts[row] <= ends[row] <= items.shape[0]
            older = ends[row] - recent - firsts[row]
            for at in range(firsts[row], ends[row] if fits else firsts[row]):
                fits = items[at] < vectors.shape[0]
                if not fits:
                    break
                add_product(
                    &contexts[row, 0], 1.0 / older if at < ends[row] - recent else 1,
                    &lags[min(ends[row] - 1 - at, recent), 0], &vectors[items[at], 0], width,
                )
            if not fits:
                break
            if firsts[row] == ends[row]:
                add(&contexts[row, 0], 1, &lags[recent + 1, 0], width)
            normalise(&contexts[row, 0], width)
    check(fits)
    return result


@cython.final
cdef class Slots:
    """Gives each of the rows that a batch uses a place for its two gradients."""

    cdef int32_t[::1] of_row
    cdef uint32_t[::1] rows
    cdef float[:, :, ::1] gradients  # as history, and as target
    cdef int32_t count

    def __cinit__(self, size_t rows, size_t most, size_t width):
        self.of_row, self.rows = np.full(rows, NONE, np.int32), np.empty(most, np.uint32)
        self.gradients = np.empty((most, 2, width), np.float32)

    cdef inline int32_t find(self, uint32_t row) noexcept nogil:
        if self.of_row[row] == NONE:
            self.of_row[row], self.rows[self.count] = self.count, row
            memset(&self.gradients[self.count, 0, 0], 0, 8 * self.gradients.shape[2])
            self.count += 1
        return self.of_row[row]

    cdef void clear(self) noexcept nogil:
        cdef int32_t slot
        for slot in range(self.count):
            self.of_row[self.rows[slot]] = NONE
        self.count = 0


@cython.final
cdef class HistoryLearner:
    """One thread's batches. Threads share the weights, and take no locks.

    A feature has two vectors: for an item in a history, and for an item as the target. Each step
    moves both by their summed gradient, and each by its own, so they share what they can.
    """

    cdef float[:, :, ::1] table
    cdef float[:, ::1] accumulators  # of the history's gradient, the target's, and their sum
    cdef float[:, ::1] lags, lag_gradients
    cdef float[::1] lag_accumulators
    # The features of the items, and then of the contexts' other columns.
    cdef const int64_t[::1] offsets
    cdef const uint32_t[::1] features
    cdef const float[::1] values
    # Of each event.
    cdef const uint32_t[::1] items, firsts, ends, context_rows
    cdef float rate, own_rate, lag_rate, dropout, sharpness
    cdef size_t width, recent, size
    cdef Slots row_slots, feature_slots
    cdef float[:, :, ::1] vectors  # of the rows that have slots
    # What `forward` leaves for `backward`.
    cdef const int64_t[::1] events
    cdef const uint32_t[::1] negatives
    cdef int32_t[:, ::1] histories
    cdef int32_t[::1] lengths, columns
    cdef float[:, ::1] units, masks
    cdef float[::1] factors

    def __cinit__(
        self, table, accumulators, lags, lag_accumulators, offsets, features, values, items, firsts,
        ends, context_rows, size_t size, size_t negatives, float rate, float own_rate,
        float lag_rate, float dropout, float sharpness,
    ):
        """An event's history is `items[first:end]`. `context_rows` may be empty."""
        rows, self.width, self.recent = len(offsets) - 1, table.shape[2], len(lags) - 2
        check(table.shape[1] == 2 and accumulators.shape == (len(table), 3) and self.width % 4 == 0)
        check(lags.shape == (len(lag_accumulators), self.width) and len(lags) > 2)
        check(offsets[0] == 0 and offsets[rows] == len(features) == len(values))
        check((np.diff(offsets) >= 0).all() and features.max(initial=0) < len(table))
        check(len(items) == len(firsts) == len(ends) and len(context_rows) in (0, len(items)))
        check(max(items.max(initial=0), context_rows.max(initial=0)) < rows)
        check((firsts <= ends).all() and ends.max(initial=0) <= len(items))
        self.table, self.accumulators = table, accumulators
        self.lags, self.lag_accumulators = lags, lag_accumulators
        self.offsets, self.features, self.values = offsets, features, values
        self.items, self.firsts, self.ends, self.context_rows = items, firsts, ends, context_rows
        self.rate, self.own_rate, self.lag_rate = rate, own_rate, lag_rate
        self.dropout, self.sharpness, self.size = dropout, sharpness, size
        longest = self.recent + OLDER_SAMPLES
        most = min(rows, size * (longest + 2) + negatives)
        self.row_slots = Slots(rows, most, self.width)
        self.feature_slots = Slots(len(table), len(table), self.width)
        self.vectors = np.empty((most, 2, self.width), np.float32)
        self.lag_gradients = np.zeros_like(lags)
        self.histories = np.empty((size, longest), np.int32)
        self.lengths, self.factors = np.empty(size, np.int32), np.empty(size, np.float32)
        self.columns = np.full(rows, NONE, np.int32)
        self.units, self.masks = np.empty((2, size, self.width), np.float32)

    cdef inline int32_t slot_of(self, uint32_t row) noexcept nogil:
        """Sum a row's features when it is first used."""
        cdef int32_t before = self.row_slots.count, slot = self.row_slots.find(row)
        cdef int64_t entry
        if slot == before:
            memset(&self.vectors[slot, 0, 0], 0, 8 * self.width)
            for entry in range(self.offsets[row], self.offsets[row + 1]):
                add(
                    &self.vectors[slot, 0, 0], self.values[entry],
                    &self.table[self.features[entry], 0, 0], 2 * self.width,
                )
        return slot

    cdef inline float share_of(self, size_t lag) noexcept nogil:
        return 1 if lag < self.recent else 1.0 / OLDER_SAMPLES

    cdef void find_history(self, size_t row, uint64_t seed) noexcept nogil:
        cdef uint32_t first = self.firsts[self.events[row]], end = self.ends[self.events[row]]
        cdef size_t lag, count = min(end - first, self.recent)
        cdef uint64_t older = end - first - count, fraction
        for lag in range(count):
            self.histories[row, lag] = self.slot_of(self.items[end - 1 - lag])
        if older:
            for lag in range(count, count + OLDER_SAMPLES):
                # A user's neighbouring events draw much the same items, which saves work.
                fraction = mix(seed ^ mix(first * <uint64_t>256 + lag)) >> 32
                self.histories[row, lag] = self.slot_of(
                    self.items[first + (fraction * older >> 32)]
                )
            count += OLDER_SAMPLES
        self.lengths[row] = count

    cdef void make_context(self, size_t row, uint64_t seed, float* context) noexcept nogil:
        cdef float* unit = &self.units[row, 0]
        cdef float kept = self.sharpness / (1 - self.dropout)
        cdef uint64_t bits = 0, limit = <uint64_t>(256 * self.dropout)
        cdef size_t lag, at
        memset(unit, 0, 4 * self.width)
        for lag in range(<size_t>self.lengths[row]):
            add_product(
                unit, self.share_of(lag), &self.lags[min(lag, self.recent), 0],
                &self.vectors[self.histories[row, lag], 0, 0], self.width,
            )
        if not self.lengths[row]:
            add(unit, 1, &self.lags[self.recent + 1, 0], self.width)
        self.factors[row] = normalise(unit, self.width)
        for at in range(self.width):
            bits = bits >> 8 if at % 8 else mix(seed + (self.events[row] << 16) + at)
            self.masks[row, at] = kept * ((bits & 255) >= limit)
        self.masks[row, BIAS] = self.masks[row, TREND] = 0
        for at in range(self.width):
            context[at] = unit[at] * self.masks[row, at]
        if self.context_rows.shape[0]:
            at = self.slot_of(self.context_rows[self.events[row]])
            add(context, 1, &self.vectors[at, 1, 0], self.width)
        context[BIAS], context[TREND] = 1, 0

    def forward(self, const int64_t[::1] events, const uint32_t[::1] negatives, uint64_t seed):
        """Return the vectors of the events' contexts, of their items, and of the negatives."""
        cdef size_t count = events.shape[0], row, slot
        check(0 < count <= self.size and np.max(negatives, initial=0) < self.columns.shape[0])
        check(0 <= np.min(events) and np.max(events) < self.items.shape[0])
        check(
            self.vectors.shape[0] == self.columns.shape[0]
            or count * (self.histories.shape[1] + 2) + len(negatives) <= self.vectors.shape[0]
        )
        self.events, self.negatives = events, negatives
        result = np.zeros((2 * count + negatives.shape[0], self.width), np.float32)
        cdef float[:, ::1] vectors = result
        with nogil:
            self.row_slots.clear()
            for row in range(count):
                self.find_history(row, seed)
                self.make_context(row, seed, &vectors[row, 0])
                slot = self.slot_of(self.items[events[row]])
                add(&vectors[count + row, 0], 1, &self.vectors[slot, 1, 0], self.width)
            for row in range(<size_t>negatives.shape[0]):
                slot = self.slot_of(negatives[row])
                add(&vectors[2 * count + row, 0], 1, &self.vectors[slot, 1, 0], self.width)
        return result[:count], result[count : 2 * count], result[2 * count :]

    def drop_false_negatives(self, float[:, ::1] odds, bint recent_too):
        """Set to 0 the odds of each event's own item, and maybe those of its recent items."""
        cdef Py_ssize_t row, lag, column
        check(odds.shape[0] == self.events.shape[0] and odds.shape[1] == self.negatives.shape[0])
        with nogil:
            for column in range(odds.shape[1]):
                self.columns[self.negatives[column]] = column
            for row in range(odds.shape[0]):
                column = self.columns[self.items[self.events[row]]]
                if column != NONE:
                    odds[row, column] = 0
                for lag in range(self.lengths[row] if recent_too else 0):
                    column = self.columns[self.row_slots.rows[self.histories[row, lag]]]
                    if column != NONE:
                        odds[row, column] = 0
            for column in range(odds.shape[1]):
                self.columns[self.negatives[column]] = NONE

    cdef inline float* target_gradient(self, uint32_t row) noexcept nogil:
        return &self.row_slots.gradients[self.row_slots.of_row[row], 1, 0]

    cdef void back_through_context(self, size_t row, float* gradient) noexcept nogil:
        cdef const float* unit = &self.units[row, 0]
        cdef size_t lag, at, width = self.width
        cdef int32_t slot
        cdef float along
        gradient[BIAS] = gradient[TREND] = 0
        if self.context_rows.shape[0]:
            add(self.target_gradient(self.context_rows[self.events[row]]), 1, gradient, width)
        for at in range(width):
            gradient[at] *= self.masks[row, at]
        along = dot(gradient, unit, width)
        for at in range(width):
            gradient[at] = self.factors[row] * (gradient[at] - along * unit[at])
        for lag in range(<size_t>self.lengths[row]):
            slot, at = self.histories[row, lag], min(lag, self.recent)
            add_product(
                &self.row_slots.gradients[slot, 0, 0], self.share_of(lag), gradient,
                &self.lags[at, 0], width,
            )
            add_product(
                &self.lag_gradients[at, 0], self.share_of(lag), gradient,
                &self.vectors[slot, 0, 0], width,
            )
        if not self.lengths[row]:
            add(&self.lag_gradients[self.recent + 1, 0], 1, gradient, width)

    def backward(
        self, float[:, ::1] contexts, const float[:, ::1] items, const float[:, ::1] negatives
    ):
        """Take the gradients of the three results of `forward`. This changes `contexts`."""
        cdef size_t row, width = self.width
        cdef int32_t slot, own
        cdef int64_t entry
        check(np.shape(contexts) == np.shape(items) == (self.events.shape[0], width))
        check(np.shape(negatives) == (self.negatives.shape[0], width))
        with nogil:
            self.feature_slots.clear()
            self.lag_gradients[:, :] = 0
            for row in range(<size_t>contexts.shape[0]):
                self.back_through_context(row, &contexts[row, 0])
                add(self.target_gradient(self.items[self.events[row]]), 1, &items[row, 0], width)
            for row in range(<size_t>negatives.shape[0]):
                add(self.target_gradient(self.negatives[row]), 1, &negatives[row, 0], width)
            for slot in range(self.row_slots.count):
                row = self.row_slots.rows[slot]
                for entry in range(self.offsets[row], self.offsets[row + 1]):
                    own = self.feature_slots.find(self.features[entry])
                    add(
                        &self.feature_slots.gradients[own, 0, 0], self.values[entry],
                        &self.row_slots.gradients[slot, 0, 0], 2 * width,
                    )

    def gradients(self):
        """After `backward`: the features that have gradients, those, and the lags'."""
        count = self.feature_slots.count
        found = self.feature_slots.rows[:count], self.feature_slots.gradients[:count]
        return *map(np.array, found), np.array(self.lag_gradients)

    def step(self):
        """After `backward`: AdaGrad's step, with one accumulator for each vector."""
        cdef size_t width = self.width, at
        cdef int32_t slot
        cdef float* weights
        cdef float* sums
        cdef const float* gradient
        cdef float of_history, of_target, shared
        with nogil:
            for slot in range(self.feature_slots.count):
                weights = &self.table[self.feature_slots.rows[slot], 0, 0]
                sums = &self.accumulators[self.feature_slots.rows[slot], 0]
                gradient = &self.feature_slots.gradients[slot, 0, 0]
                of_history = dot(gradient, gradient, width) / width
                of_target = dot(gradient + width, gradient + width, width) / width
                sums[0] += of_history
                sums[1] += of_target
                sums[2] += of_history + of_target
                shared = self.rate / sqrtf(sums[2])
                of_history = shared + self.own_rate / sqrtf(sums[0])
                of_target = shared + self.own_rate / sqrtf(sums[1])
                for at in range(width):
                    weights[at] -= of_history * gradient[at] + shared * gradient[width + at]
                    weights[width + at] -= shared * gradient[at] + of_target * gradient[width + at]
            for at in range(self.recent + 2):
                gradient = &self.lag_gradients[at, 0]
                self.lag_accumulators[at] += dot(gradient, gradient, width) / width
                add(
                    &self.lags[at, 0], -self.lag_rate / sqrtf(self.lag_accumulators[at]), gradient,
                    width,
                )
