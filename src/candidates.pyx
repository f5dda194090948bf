"""Scores contexts with each of many candidates, by FFM, FM or a linear model.

A joined row's pair terms are those within the context, those within the candidate, and the cross
terms. The last are linear in the candidate's entries: each adds its value times the dot product of
its vectors with the context's, summed by field. So a feature that candidates share is scored once.
"""
cimport cython
from libc.math cimport ldexpf, sqrt
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memset

from packed cimport Row, feature_of, field_of, row_at, value_of

import numpy as np

from ffmcli.native.packing import unpack

cdef enum:
    MOST_INSERTED = 64  # a longer list is quicker to sort
    SPARSE = 4  # a context whose fields are so far apart on average is scored a field at a time

cdef extern from "dots.h" nogil:
    void ffm_dots(
        bint has_avx2, const float* rows, size_t stride, size_t count, const float* vector,
        size_t length, float* products
    )


cdef inline float widened(uint16_t half) noexcept nogil:
    cdef int exponent = half >> 10 & 31, fraction = half & 1023
    cdef float size = ldexpf(fraction | 1024 * (exponent > 0), max(exponent, 1) - 25)
    return -size if half >> 15 else size


def row_products(const float[:, ::1] rows, const float[::1] vector, str kernel):
    """`rows @ vector`, on this thread alone. On a busy machine, BLAS would wait for its others."""
    cdef size_t count = rows.shape[0], width = rows.shape[1]
    cdef bint has_avx2 = kernel.startswith("avx")
    if vector.shape[0] != rows.shape[1] or width % 4:
        raise ValueError("the vector does not fit the rows")
    result = np.zeros(count, np.float32)
    cdef float[::1] products = result
    if count and width:
        with nogil:
            ffm_dots(has_avx2, &rows[0, 0], width, count, &vector[0], width, &products[0])
    return result


def best_first(const double[::1] scores, Py_ssize_t count):
    """Lists of the positions and the scores of the highest. The earlier wins a tie."""
    cdef Py_ssize_t[MOST_INSERTED + 1] best
    cdef Py_ssize_t at, place
    if not 0 < count <= MOST_INSERTED:
        order = np.argsort(-np.asarray(scores), kind="stable")[:count]
        return order.tolist(), np.asarray(scores)[order].tolist()
    for at in range(scores.shape[0]):
        place = min(at, count)
        while place and scores[best[place - 1]] < scores[at]:
            best[place] = best[place - 1]
            place -= 1
        best[place] = at
    count = min(count, scores.shape[0])
    return [best[at] for at in range(count)], [scores[best[at]] for at in range(count)]


@cython.final
cdef class JoinedRowScorer:
    """Threads may share one. It trusts the blocks that the model's vocabulary packed."""

    cdef const uint8_t[:, :] vectors  # the bytes of one feature and output in each row
    cdef const float[:, :] linear
    cdef const double[::1] bias
    cdef bint field_aware, normalise, fp16, has_avx2
    cdef size_t width, span
    # The candidates' distinct features: outputs by features by floats, in a group for each
    # field of FFM.
    cdef const float[:, :, ::1] distinct
    cdef const int64_t[::1] groups, group_ends
    # The candidates' entries, as positions among those, and what each has by itself.
    cdef const int64_t[::1] offsets
    cdef const uint32_t[::1] members
    cdef const float[::1] values
    cdef const double[:, ::1] own_linear, own_pairs
    cdef const double[::1] squares

    def __cinit__(
        self, vectors, linear, bias, bint field_aware, bint normalise, str kernel,
        const uint32_t[::1] words, const int64_t[::1] starts, own_pairs, squares,
    ):
        """`own_pairs` is candidates by outputs."""
        counts, features, fields, values = unpack(words, starts)
        _, outputs, slots, self.width = vectors.shape
        if (
            np.shape(own_pairs) != (len(counts), outputs) or len(squares) != len(counts)
            or linear.shape != (len(vectors), outputs) or len(bias) != outputs or self.width % 4
        ):
            raise ValueError("the weights' shapes do not agree")
        self.field_aware, self.normalise, self.span = field_aware, normalise, slots * self.width
        self.vectors = vectors.reshape(len(vectors) * outputs, self.span).view(np.uint8)
        self.linear, self.bias = linear, bias
        self.fp16, self.has_avx2 = vectors.dtype == np.float16, kernel.startswith("avx")
        groups = fields if field_aware else np.zeros_like(fields)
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

    def score(
        self, const uint32_t[::1] words, const int64_t[::1] starts, const double[:, ::1] pairs,
        const double[::1] squares,
    ):
        """Return contexts by candidates by outputs. The contexts are packed rows, which have these
        sums of `pairs` by themselves, and these squared lengths."""
        cdef Py_ssize_t contexts = starts.shape[0], outputs = self.bias.shape[0], context, output
        if (
            pairs.shape[0] != contexts or pairs.shape[1] != outputs or squares.shape[0] != contexts
        ):
            raise ValueError("each context needs a length, and a sum of pairs for each output")
        result = np.empty((contexts, self.squares.shape[0], outputs))
        cdef double[:, :, ::1] scores = result
        cdef bytearray scratch = bytearray(4 * (self.span + 2 * self.distinct.shape[1] + 1))
        cdef float* sums = <float*><char*>scratch
        cdef float* cross = sums + self.span
        cdef double linear
        cdef size_t entry
        cdef Row row
        with nogil:
            for context in range(contexts):
                row = row_at(&words[starts[context]])
                for output in range(outputs):
                    linear = 0
                    for entry in range(row.count):
                        linear += (
                            value_of(&row, entry) * self.linear[feature_of(&row, entry), output]
                        )
                    if self.span:
                        self.cross_terms(&row, output, sums, cross)
                    self.add_up(
                        output, linear, pairs[context, output], squares[context], cross,
                        &scores[context, 0, output],
                    )
        return result

    cdef inline size_t slot_start(self, const Row* row, size_t entry) noexcept nogil:
        return field_of(row, entry) * self.width if self.field_aware else 0

    cdef inline void add_vector(
        self, const Row* row, size_t entry, size_t output, size_t group, float* sums
    ) noexcept nogil:
        """Add the entry's value times its vector for this group."""
        cdef const uint8_t* own = &self.vectors[
            <size_t>feature_of(row, entry) * self.bias.shape[0] + output, 0
        ]
        cdef size_t at, first = group * self.width
        cdef float value = value_of(row, entry)
        if self.fp16:
            for at in range(self.width):
                sums[at] += value * widened((<const uint16_t*>own)[first + at])
        else:
            for at in range(self.width):
                sums[at] += value * (<const float*>own)[first + at]

    cdef void cross_terms(
        self, const Row* row, size_t output, float* sums, float* cross
    ) noexcept nogil:
        """For each distinct feature at a value of 1. `cross` has room for twice as many."""
        cdef size_t width = self.width, count = self.distinct.shape[1]
        cdef size_t entry, at, low = self.span, high = 0, start = 0, end, group
        cdef Py_ssize_t number
        for entry in range(row.count):  # only the context's fields have sums
            low = min(low, self.slot_start(row, entry))
            high = max(high, self.slot_start(row, entry) + width)
        cdef bint is_sparse = not row.count or high - low > SPARSE * row.count * width
        if is_sparse:
            memset(cross, 0, count * sizeof(float))
        for number in range(self.groups.shape[0]):
            group, end = self.groups[number], self.group_ends[number]
            if is_sparse:
                for entry in range(row.count):
                    memset(sums, 0, width * sizeof(float))
                    self.add_vector(row, entry, output, group, sums)
                    ffm_dots(
                        self.has_avx2, &self.distinct[output, start, self.slot_start(row, entry)],
                        self.span, end - start, sums, width, cross + count,
                    )
                    for at in range(end - start):
                        cross[start + at] += cross[count + at]
            else:
                memset(sums + low, 0, (high - low) * sizeof(float))
                for entry in range(row.count):
                    self.add_vector(row, entry, output, group, sums + self.slot_start(row, entry))
                ffm_dots(
                    self.has_avx2, &self.distinct[output, start, low], self.span, end - start,
                    sums + low, high - low, cross + start,
                )
            start = end

    cdef void add_up(
        self, size_t output, double linear, double pairs, double squares, const float* cross,
        double* scores,
    ) noexcept nogil:
        cdef Py_ssize_t candidate
        cdef int64_t entry
        cdef double total, length = 0, scale = 1
        for candidate in range(self.squares.shape[0]):
            total = pairs + self.own_pairs[candidate, output]
            for entry in range(self.offsets[candidate], self.offsets[candidate + 1]):
                total += self.values[entry] * cross[self.members[entry]]
            if self.normalise and length != squares + self.squares[candidate]:  # most are alike
                length = squares + self.squares[candidate]
                scale = 1 / sqrt(length) if length else 1
            total = scale * (linear + self.own_linear[candidate, output] + scale * total)
            scores[candidate * self.bias.shape[0]] = self.bias[output] + total
