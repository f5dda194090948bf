"""One side of alternating least squares: its rows' events and features. See als/als.h."""
cimport cython
from libc.float cimport FLT_MAX
from libc.stdint cimport int64_t, uint32_t, uint64_t

from packed cimport UNKNOWN

import numpy as np


cdef extern from "als/als.h" nogil:
    enum:
        ALS_SCRATCH

    ctypedef struct als_row:
        size_t width
        const float* diagonal
        const float* partners
        const uint32_t* places
        const float* weights
        float confidence
        size_t events, readable
        float share, penalty

    ctypedef struct als_kernel:
        float (*solve)(const als_row*, float*, float*, int, float*) noexcept nogil
        float (*curvature)(const als_row*, const float*, float*) noexcept nogil

    const als_kernel als_portable, als_avx2


cdef check(bint condition):
    if not condition:
        raise ValueError("the arrays do not fit each other")


cdef check_offsets(const int64_t[::1] offsets, Py_ssize_t entries):
    check(offsets.shape[0] > 0 and offsets[0] == 0 and offsets[offsets.shape[0] - 1] == entries)
    check((np.diff(offsets) >= 0).all())


cdef size_t bound(const uint32_t[::1] indices) noexcept:
    cdef size_t most = 0
    cdef Py_ssize_t at
    for at in range(indices.shape[0]):
        most = max(most, <uint32_t>(indices[at] + 1))  # UNKNOWN counts as none
    return most


def grouped(const uint32_t[::1] groups, size_t count, const uint32_t[::1] items):
    """Sort the items by their groups, stably. Return where each group starts, and the items."""
    check(groups.shape[0] == items.shape[0] and bound(groups) <= count)
    check(UNKNOWN not in np.asarray(groups))
    offsets, result = np.zeros(count + 2, np.int64), np.empty(items.shape[0], np.uint32)
    cdef int64_t[::1] ends = offsets
    cdef uint32_t[::1] placed = result
    cdef size_t at
    with nogil:
        for at in range(<size_t>groups.shape[0]):
            ends[groups[at] + 2] += 1
        for at in range(count):
            ends[at + 2] += ends[at + 1]
        for at in range(<size_t>groups.shape[0]):
            placed[ends[groups[at] + 1]] = items[at]
            ends[groups[at] + 1] += 1
    return offsets[:count + 1], result


def merge_repeats(uint64_t[::1] keys, float[::1] weights, float[::1] totals):
    """Move the distinct ones of the sorted keys to the front, and return their number.

    `totals` gets their summed weights, or without weights their counts. It may be `weights`.
    """
    check(keys.shape[0] == totals.shape[0] and (weights is None or len(weights) == len(keys)))
    cdef Py_ssize_t at, count = 0
    cdef double total = 0
    with nogil:
        for at in range(keys.shape[0]):
            if not count or keys[at] != keys[count - 1]:
                keys[count], count, total = keys[at], count + 1, 0
            total += 1 if weights is None else weights[at]
            totals[count - 1] = <float>min(total, <double>FLT_MAX)
    return count


@cython.final
cdef class RowSolver:
    """Row r has the vector `places[r]` of its side, and its own part in `owns[r]` of the table,
    unless that is UNKNOWN. Threads may solve different rows at once."""

    cdef const als_kernel* kernel
    cdef const int64_t[::1] offsets
    cdef const uint32_t[::1] partners, places, owns
    cdef const float[::1] weights, shares, penalties
    cdef float confidence
    cdef size_t partner_bound, place_bound, own_bound
    cdef bint is_wide

    def __cinit__(
        self, offsets, partners, weights, float confidence, places, owns, shares, penalties,
        str kernel,
    ):
        self.offsets, self.partners, self.weights = offsets, partners, weights
        self.places, self.owns, self.shares, self.penalties = places, owns, shares, penalties
        self.confidence, self.is_wide = confidence, kernel in ("avx2", "avx512")
        check_offsets(offsets, len(partners))
        check(weights is None or len(weights) == len(partners))
        check(len(offsets) - 1 == len(places) == len(owns) == len(shares) == len(penalties))
        check(UNKNOWN not in partners and UNKNOWN not in places)
        self.partner_bound, self.place_bound = bound(partners), bound(places)
        self.own_bound = bound(owns)

    cdef als_row start(
        self, size_t first, size_t end, const float[:, ::1] others, const float[::1] diagonal
    ) except *:
        cdef als_row row
        row.width, row.confidence = diagonal.shape[0], self.confidence
        check(first <= end <= <size_t>self.places.shape[0] and row.width and row.width % 4 == 0)
        check(<size_t>others.shape[0] >= self.partner_bound and others.shape[1] == len(diagonal))
        self.kernel = &als_avx2 if self.is_wide and row.width % 8 == 0 else &als_portable
        row.diagonal, row.partners = &diagonal[0], &others[0, 0]
        return row

    cdef inline void move_to(self, als_row* row, size_t number) noexcept nogil:
        cdef int64_t first = self.offsets[number]
        row.places = &self.partners[first]
        row.weights = NULL
        if self.weights is not None:
            row.weights = &self.weights[first]
        row.events = self.offsets[number + 1] - first
        row.readable = self.partners.shape[0] - first
        row.share, row.penalty = self.shares[number], self.penalties[number]

    def solve(
        self, size_t first, size_t end, float[:, ::1] vectors, float[:, ::1] table,
        const float[:, ::1] others, const float[::1] diagonal, int steps,
        float[:, ::1] gradients=None, float[:, ::1] curvatures=None,
    ):
        """Step these rows' own parts, and return their loss before that.

        `gradients` and `curvatures` get the loss's derivatives by the rest of each row's vector,
        as they are if the own part follows each change.
        """
        cdef als_row row = self.start(first, end, others, diagonal)
        cdef size_t number, at, width = row.width
        cdef float[:, ::1] scratch = np.empty((ALS_SCRATCH, width), np.float32)
        cdef float* own
        cdef float moved
        cdef double loss = 0
        check(<size_t>vectors.shape[0] >= self.place_bound and vectors.shape[1] == len(diagonal))
        check(<size_t>table.shape[0] >= self.own_bound and table.shape[1] == len(diagonal))
        if gradients is not None:
            check(np.shape(gradients) == np.shape(curvatures) == (len(self.places), width))
        with nogil:
            for number in range(first, end):
                self.move_to(&row, number)
                own = NULL if self.owns[number] == UNKNOWN else &table[self.owns[number], 0]
                loss += self.kernel.solve(
                    &row, &vectors[self.places[number], 0], own, steps, &scratch[0, 0]
                )
                for at in range(0 if gradients is None else width):
                    gradients[number, at], curvatures[number, at] = scratch[0, at], scratch[1, at]
                    if own:
                        moved = row.penalty / (scratch[1, at] + row.penalty)
                        gradients[number, at] *= moved
                        gradients[number, at] -= (1 - moved) * row.penalty * own[at]
                        curvatures[number, at] *= moved
        return loss

    def curvature(
        self, size_t first, size_t end, const float[:, ::1] directions,
        const float[:, ::1] others, const float[::1] diagonal,
    ):
        """The sum over these rows. `directions` has one for each of them."""
        cdef als_row row = self.start(first, end, others, diagonal)
        cdef float[::1] scratch = np.empty(row.width, np.float32)
        cdef double total = 0
        cdef size_t number
        check(np.shape(directions) == (end - first, row.width))
        with nogil:
            for number in range(first, end):
                self.move_to(&row, number)
                total += self.kernel.curvature(&row, &directions[number - first, 0], &scratch[0])
        return total


@cython.final
cdef class SharedFeatures:
    """Features that several rows may have, each with its rows, values and penalty."""

    cdef const int64_t[::1] offsets
    cdef const uint32_t[::1] rows
    cdef const float[::1] values, penalties
    cdef size_t row_bound

    def __cinit__(self, offsets, rows, values, penalties):
        self.offsets, self.rows, self.values, self.penalties = offsets, rows, values, penalties
        check_offsets(offsets, len(rows))
        check(len(rows) == len(values) and len(offsets) - 1 == len(penalties))
        check(UNKNOWN not in rows)
        self.row_bound = bound(rows)

    def relax(
        self, size_t first, size_t end, const float[:, ::1] vectors, float[:, ::1] changes,
        const float[:, ::1] gradients, const float[:, ::1] curvatures, float[:, ::1] row_changes,
    ):
        """One Gauss-Seidel pass towards the Newton step, in the factors from `first` to `end`.

        The factors are independent, as the curvatures are diagonal. `changes` is for the features'
        `vectors`, and `row_changes` sums those for each row.
        """
        check(np.shape(vectors) == np.shape(changes) == (len(self.penalties), gradients.shape[1]))
        check(np.shape(gradients) == np.shape(curvatures) == np.shape(row_changes))
        check(<size_t>gradients.shape[0] >= self.row_bound)
        check(first < end <= <size_t>gradients.shape[1])
        cdef size_t count = end - first, at, feature
        cdef int64_t entry
        cdef float[:, ::1] scratch = np.empty((2, count), np.float32)
        cdef float* slopes = &scratch[0, 0]
        cdef float* bends = &scratch[1, 0]
        cdef const float* gradient
        cdef const float* curvature
        cdef float* changed
        cdef float value
        with nogil:
            for feature in range(<size_t>self.penalties.shape[0]):
                value = self.penalties[feature]
                for at in range(count):
                    slopes[at] = vectors[feature, first + at] + changes[feature, first + at]
                    slopes[at] *= value
                    bends[at] = value
                for entry in range(self.offsets[feature], self.offsets[feature + 1]):
                    value, changed = self.values[entry], &row_changes[self.rows[entry], first]
                    gradient = &gradients[self.rows[entry], first]
                    curvature = &curvatures[self.rows[entry], first]
                    for at in range(count):
                        slopes[at] += value * (gradient[at] + curvature[at] * changed[at])
                        bends[at] += value * value * curvature[at]
                for at in range(count):
                    slopes[at] /= bends[at]
                    changes[feature, first + at] -= slopes[at]
                for entry in range(self.offsets[feature], self.offsets[feature + 1]):
                    value, changed = self.values[entry], &row_changes[self.rows[entry], first]
                    for at in range(count):
                        changed[at] -= value * slopes[at]
