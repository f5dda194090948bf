"""Scores one context with each of many candidates.

A joined row's pair terms are those within the context, those within the candidate, and the cross
terms. The last are linear in the candidate's entries: each adds its value times the dot product of
its vectors with the context's, summed by field. So a feature that candidates share is scored once.
"""
cimport cython
from libc.math cimport sqrt
from libc.stdint cimport int64_t, uint8_t, uint32_t

from packed cimport Row, field_of, row_at, value_of

import numpy as np

cdef extern from "simd/dot.h" nogil:
    void ffm_dots(
        const float* rows, size_t stride, size_t count, const float* vector, size_t length,
        float* products
    )


@cython.final
cdef class CandidateScorer:
    """Threads may share one. It trusts the blocks that the model's vocabulary packed."""

    cdef object vectors
    cdef const float[:, :] linear
    cdef const double[::1] bias
    cdef const uint8_t[::1] is_item
    cdef bint field_aware, normalise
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
        self, vectors, linear, bias, is_item, bint field_aware, bint normalise,
        const uint32_t[::1] words, const int64_t[::1] starts, own_pairs, squares,
    ):
        """`is_item` is for ranking, or None. `own_pairs` is candidates by outputs."""
        from ffmcli.native.packing import unpack

        counts, features, fields, values = unpack(words, starts)
        _, outputs, slots, self.width = vectors.shape
        if (
            np.shape(own_pairs) != (len(counts), outputs) or len(squares) != len(counts)
            or linear.shape != (len(vectors), outputs) or len(bias) != outputs or self.width % 4
            or (is_item is not None and len(is_item) != len(vectors))
        ):
            raise ValueError("the weights' shapes do not agree")
        self.vectors, self.linear, self.bias, self.is_item = vectors, linear, bias, is_item
        self.field_aware, self.normalise, self.span = field_aware, normalise, slots * self.width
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

    def score(self, const uint32_t[::1] words, const double[:, ::1] pairs, double squares):
        """Return candidates by outputs. The context is the first row of `words`, and has these
        `pairs` by itself, and this squared length."""
        cdef Row row = row_at(&words[0])
        cdef size_t outputs = self.bias.shape[0], output, entry, first = row.features - &words[0]
        if pairs.shape[0] != 1 or <size_t>pairs.shape[1] != outputs:
            raise ValueError("the context needs a sum of pairs for each output")
        cdef const float[:, :, :, ::1] own = np.ascontiguousarray(
            self.vectors[words.base[first:first + row.count]], np.float32
        )
        result = np.empty((self.squares.shape[0], outputs))
        cdef double[:, ::1] scores = result
        cdef float[::1] scratch = np.zeros(self.span + self.distinct.shape[1] + 1, np.float32)
        cdef float* cross = &scratch[self.span]
        cdef double linear
        with nogil:
            for output in range(outputs):
                linear = 0
                for entry in range(row.count):
                    linear += value_of(&row, entry) * self.linear[row.features[entry], output]
                if self.span and row.count:
                    self.cross_terms(&row, &own[0, output, 0, 0], output, &scratch[0], cross)
                self.add_up(output, linear, pairs[0, output], squares, cross, &scores[0, output])
        return result

    cdef void cross_terms(
        self, const Row* row, const float* own, size_t output, float* sums, float* cross
    ) noexcept nogil:
        """For each distinct feature at a value of 1."""
        cdef size_t width = self.width, stride = self.span * self.bias.shape[0]
        cdef size_t entry, at, slot, low = self.span, high = 0, start = 0, end
        cdef Py_ssize_t number
        cdef int64_t group
        cdef const float* vector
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
                vector = own + entry * stride + group * self.field_aware * width
                for at in range(width):
                    sums[slot * width + at] += value * vector[at]
            ffm_dots(
                &self.distinct[output, start, low], self.span, end - start, sums + low, high - low,
                cross + start,
            )
            start = end

    cdef void add_up(
        self, size_t output, double linear, double pairs, double squares, const float* cross,
        double* scores,
    ) noexcept nogil:
        cdef Py_ssize_t candidate
        cdef int64_t entry
        cdef double total, length, scale = 1
        for candidate in range(self.squares.shape[0]):
            total = pairs + self.own_pairs[candidate, output]
            for entry in range(self.offsets[candidate], self.offsets[candidate + 1]):
                total += self.values[entry] * cross[self.members[entry]]
            if self.normalise:
                length = squares + self.squares[candidate]
                scale = 1 / sqrt(length) if length else 1
            scores[candidate * self.bias.shape[0]] = self.bias[output] + scale * (
                linear + self.own_linear[candidate, output] + scale * total
            )
