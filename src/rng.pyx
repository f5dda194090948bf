"""Seeded randomness that is the same on every platform and NumPy version."""
cimport cython
from libc.stdint cimport int64_t, uint64_t

from hashing cimport mix
from kernel cimport ffm_prefetch

import math

import numpy as np

cdef enum:
    BATCH = 64
    ROUNDS = 2  # of a Permutation, each on rows and on columns


def fill_vectors(
    float[:, :, :, :] vectors,
    const uint64_t[::1] keys,
    const uint64_t[::1] fields,
    Py_ssize_t factors,
    uint64_t seed,
    float low,
    float high,
):
    """Draw the first `factors` weights of each vector uniformly from [low, high).

    A weight depends only on the seed, its feature's key and its field, so it is the same
    whichever thread, machine or day first meets the feature.
    """
    cdef Py_ssize_t feature, output, field, factor
    cdef uint64_t stream, bits = 0
    cdef float unit = (high - low) / 65536
    cdef float* vector
    if not (vectors.shape[0] and vectors.shape[2]):
        return
    if keys.shape[0] != vectors.shape[0] or fields.shape[0] != vectors.shape[2]:
        raise ValueError("each feature needs a key, and each of its vectors a field")
    if factors > vectors.shape[3] or (factors > 1 and vectors.strides[3] != sizeof(float)):
        raise ValueError("a vector must have room for the factors, side by side")
    with nogil:
        for feature in range(vectors.shape[0]):
            for output in range(vectors.shape[1]):
                stream = mix(keys[feature] ^ mix(mix(seed + 1) + output))
                for field in range(vectors.shape[2]):
                    vector = &vectors[feature, output, field, 0]
                    for factor in range(factors):
                        if factor % 4 == 0:
                            bits = mix(stream + fields[field] * 0x9E3779B97F4A7C15ULL + factor)
                        vector[factor] = low + unit * <int>(bits & 0xFFFF)
                        bits >>= 16


cdef inline uint64_t partner(uint64_t stream, uint64_t last) noexcept nogil:
    """A position from 0 to `last`."""
    cdef double share = <int64_t>(mix(stream + last) >> 11) * (1.0 / (1LL << 53))
    return min(<uint64_t><int64_t>(share * <int64_t>(last + 1)), last)


cdef uint64_t stream_of(tuple seeds) except? 0:
    cdef uint64_t stream = 0
    for seed in seeds:
        stream = mix(stream + <uint64_t>seed + 1)
    return stream


def shuffle(int64_t[::1] items, *seeds):
    """Shuffle in place, by Fisher and Yates."""
    cdef uint64_t stream = stream_of(seeds), batch, at, first, count = items.shape[0]
    cdef uint64_t[BATCH] others
    with nogil:
        for batch in range((count + BATCH - 1) // BATCH):
            first = batch * BATCH
            for at in range(min(count - first, <uint64_t>BATCH)):  # so that the misses overlap
                others[at] = partner(stream, first + at)
                ffm_prefetch(&items[others[at]])
            for at in range(min(count - first, <uint64_t>BATCH)):
                items[first + at], items[others[at]] = items[others[at]], items[first + at]


@cython.final
cdef class Permutation:
    """A random order of `count` positions, of which threads can each work out a part.

    It is a Feistel network on a grid of about that size: each round shifts every row, or every
    column, by its own random amount. A position that lands past the end goes through it again.
    """

    cdef size_t count, height, width
    cdef int64_t[:, :, ::1] shifts  # by round: of each column, and of each row

    def __init__(self, size_t count, *seeds):
        cdef uint64_t stream = stream_of(seeds)
        cdef size_t turn, at
        self.count, self.width = count, math.isqrt(count) + 1
        self.height = count // self.width + 1
        self.shifts = np.empty((ROUNDS, 2, self.width), np.int64)
        for turn in range(<size_t>ROUNDS):
            stream = mix(stream + 1)
            for at in range(self.width):
                self.shifts[turn, 0, at] = mix(stream + 2 * at) % self.height
                self.shifts[turn, 1, at] = mix(stream + 2 * at + 1) % self.width

    def fill(self, const int64_t[::1] items, size_t first, int64_t[::1] shuffled):
        """Write the items that come from position `first` on."""
        cdef size_t at, turn, row, column, size = shuffled.shape[0]
        cdef size_t height = self.height, width = self.width, count = self.count
        cdef size_t next_row = first // width, next_column = first % width
        cdef const int64_t* shifts = &self.shifts[0, 0, 0]
        if <size_t>items.shape[0] != count or not first <= first + size <= count:
            raise ValueError("the positions are not those of the permutation")
        with nogil:
            for at in range(size):
                row, column, next_column = next_row, next_column, next_column + 1
                if next_column == width:
                    next_row, next_column = next_row + 1, 0
                while True:
                    for turn in range(<size_t>ROUNDS):
                        row += shifts[2 * turn * width + column]
                        row = min(row, row - height)
                        column += shifts[(2 * turn + 1) * width + row]
                        column = min(column, column - width)
                    if row * width + column < count:
                        break
                shuffled[at] = row * width + column
            for at in range(size):  # apart, so that the cache misses overlap
                shuffled[at] = items[shuffled[at]]
