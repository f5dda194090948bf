"""Scores one context with each of many candidates.

A joined row's pair terms are those within the context, those within the candidate, and the cross
terms. The last are linear in the candidate's entries: each adds its value times the dot product of
its vectors with the context's, summed by field. So a feature that candidates share is scored once.
"""
cimport cython
from libc.math cimport isfinite, ldexpf, sqrt
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

from packed cimport Row, field_of, row_at, value_of

import numpy as np

from ffmcli.native.packing import unpack

cdef enum:
    MOST_INSERTED = 64  # a longer list is quicker to sort

cdef extern from "dots.h" nogil:
    void ffm_dots(
        bint has_avx2, const float* rows, size_t stride, size_t count, const float* vector,
        size_t length, float* products
    )


cdef inline float widened(uint16_t half) noexcept nogil:
    cdef int exponent = half >> 10 & 31, fraction = half & 1023
    cdef float size = ldexpf(fraction | 1024 * (exponent > 0), max(exponent, 1) - 25)
    return -size if half >> 15 else size


def best_first(const double[:, ::1] scores, Py_ssize_t count):
    """Lists of the positions and the scores of a column's highest. The earlier wins a tie."""
    cdef Py_ssize_t[MOST_INSERTED + 1] best
    cdef Py_ssize_t at, place
    if not 0 < count <= MOST_INSERTED:
        order = np.argsort(-np.asarray(scores)[:, 0], kind="stable")[:count]
        return order.tolist(), np.asarray(scores)[order, 0].tolist()
    for at in range(scores.shape[0]):
        place = min(at, count)
        while place and scores[best[place - 1], 0] < scores[at, 0]:
            best[place] = best[place - 1]
            place -= 1
        best[place] = at
    count = min(count, scores.shape[0])
    return [best[at] for at in range(count)], [scores[best[at], 0] for at in range(count)]


@cython.final
cdef class CandidateScorer:
    """Threads may share one. It trusts the blocks that the model's vocabulary packed."""

    cdef const uint8_t[:, :] vectors  # the bytes of one feature and output in each row
    cdef const float[:, :] linear
    cdef const double[::1] bias
    cdef const uint8_t[::1] is_item
    cdef bint field_aware, normalise, fp16, has_avx2
    cdef size_t width, span
    # The candidates' distinct features: outputs by features by floats, in groups that are
    # a field for FFM and a side for ranking.
    cdef const float[:, :, ::1] distinct
    cdef const int64_t[::1] groups, group_ends
    # The candidates' entries, as positions among those, and what each has by itself.
    cdef const int64_t[::1] offsets
    cdef const uint32_t[::1] members
    cdef const float[::1] values
    cdef const double[:, ::1] own_linear, own_pairs
    cdef const double[::1] squares

    def __cinit__(
        self, vectors, linear, bias, is_item, bint field_aware, bint normalise, str kernel,
        const uint32_t[::1] words, const int64_t[::1] starts, own_pairs, squares,
    ):
        """`is_item` is for ranking, or None. `own_pairs` is candidates by outputs."""
        counts, features, fields, values = unpack(words, starts)
        _, outputs, slots, self.width = vectors.shape
        if (
            np.shape(own_pairs) != (len(counts), outputs) or len(squares) != len(counts)
            or linear.shape != (len(vectors), outputs) or len(bias) != outputs or self.width % 4
            or (is_item is not None and len(is_item) != len(vectors))
        ):
            raise ValueError("the weights' shapes do not agree")
        self.field_aware, self.normalise, self.span = field_aware, normalise, slots * self.width
        self.vectors = vectors.reshape(len(vectors) * outputs, self.span).view(np.uint8)
        self.linear, self.bias, self.is_item = linear, bias, is_item
        self.fp16, self.has_avx2 = vectors.dtype == np.float16, kernel.startswith("avx")
        groups = fields * field_aware if is_item is None else is_item[features].astype(np.int64)
        keys, members = np.unique(groups << 32 | features, return_inverse=True)
        gathered = vectors[keys & 0xFFFFFFFF].reshape(len(keys), outputs, self.span)
        self.distinct = np.ascontiguousarray(gathered.swapaxes(0, 1), np.float32)
        self.groups, sizes = np.unique(keys >> 32, return_counts=True)
        self.group_ends, self.offsets = np.cumsum(sizes), np.append(0, np.cumsum(counts))
        self.members, self.values = members.astype(np.uint32), values.astype(np.float32)
        rows, own_linear = np.repeat(np.arange(len(counts)), counts), np.empty_like(own_pairs)
        for output in range(outputs):
            terms = values * linear[features, output]
            own_linear[:, output] = np.bincount(rows, terms, len(counts))
        self.own_linear, self.own_pairs, self.squares = own_linear, own_pairs, squares

    def score(self, bytes words, double squares, list pairs):
        """Return candidates by outputs, or None if a score overflows. The context is one packed
        row, which has this squared length, and these `pairs` by itself."""
        cdef Row row = row_at(<const uint32_t*><const char*>words)
        cdef size_t outputs = self.bias.shape[0], output, entry
        if <size_t>len(pairs) != outputs:
            raise ValueError("the context needs a sum of pairs for each output")
        result = np.empty((self.squares.shape[0], outputs))
        cdef double[:, ::1] scores = result
        cdef bytearray scratch = bytearray(4 * (self.span + self.distinct.shape[1] + 1))
        cdef float* sums = <float*><char*>scratch
        cdef float* cross = sums + self.span
        cdef double linear, own_pairs
        cdef bint is_finite = True
        for output in range(outputs):
            own_pairs, linear = pairs[output], 0
            with nogil:
                for entry in range(row.count):
                    linear += value_of(&row, entry) * self.linear[row.features[entry], output]
                if self.span and row.count:
                    self.cross_terms(&row, output, sums, cross)
                is_finite &= self.add_up(
                    output, linear, own_pairs, squares, cross, &scores[0, output]
                )
        return result if is_finite else None

    cdef void cross_terms(
        self, const Row* row, size_t output, float* sums, float* cross
    ) noexcept nogil:
        """For each distinct feature at a value of 1."""
        cdef size_t width = self.width, outputs = self.bias.shape[0]
        cdef size_t entry, at, slot, low = self.span, high = 0, start = 0, end, first
        cdef Py_ssize_t number
        cdef int64_t group
        cdef const uint8_t* own
        cdef float value
        for entry in range(row.count):  # only the context's fields have sums
            slot = field_of(row, entry) * self.field_aware
            low, high = min(low, slot * width), max(high, (slot + 1) * width)
        for number in range(self.groups.shape[0]):
            group, end = self.groups[number], self.group_ends[number]
            for at in range(low, high):
                sums[at] = 0
            for entry in range(row.count):
                if self.is_item is not None and self.is_item[row.features[entry]] == group:
                    continue
                slot, value = field_of(row, entry) * self.field_aware, value_of(row, entry)
                own = &self.vectors[row.features[entry] * outputs + output, 0]
                first = group * self.field_aware * width
                for at in range(width if self.fp16 else 0):
                    sums[slot * width + at] += value * widened((<const uint16_t*>own)[first + at])
                for at in range(0 if self.fp16 else width):
                    sums[slot * width + at] += value * (<const float*>own)[first + at]
            ffm_dots(
                self.has_avx2, &self.distinct[output, start, low], self.span, end - start,
                sums + low, high - low, cross + start,
            )
            start = end

    cdef bint add_up(
        self, size_t output, double linear, double pairs, double squares, const float* cross,
        double* scores,
    ) noexcept nogil:
        cdef Py_ssize_t candidate
        cdef int64_t entry
        cdef double total, length = 0, scale = 1
        cdef bint is_finite = True
        for candidate in range(self.squares.shape[0]):
            total = pairs + self.own_pairs[candidate, output]
            for entry in range(self.offsets[candidate], self.offsets[candidate + 1]):
                total += self.values[entry] * cross[self.members[entry]]
            if self.normalise and length != squares + self.squares[candidate]:  # most are alike
                length = squares + self.squares[candidate]
                scale = 1 / sqrt(length) if length else 1
            total = scale * (linear + self.own_linear[candidate, output] + scale * total)
            scores[candidate * self.bias.shape[0]] = self.bias[output] + total
            is_finite &= isfinite(total)
        return is_finite
