"""Seeded randomness that is the same on every platform and NumPy version."""
from libc.stdint cimport int64_t, uint64_t

from hashing cimport mix
from kernel cimport ffm_prefetch

cdef enum:
    BATCH = 64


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


def shuffle(int64_t[::1] items, *seeds):
    """Shuffle in place, by Fisher and Yates."""
    cdef uint64_t stream = 0, batch, at, first, count = items.shape[0]
    cdef uint64_t[BATCH] others
    for seed in seeds:
        stream = mix(stream + <uint64_t>seed + 1)
    with nogil:
        for batch in range((count + BATCH - 1) // BATCH):
            first = batch * BATCH
            for at in range(min(count - first, <uint64_t>BATCH)):  # so that the misses overlap
                others[at] = partner(stream, first + at)
                ffm_prefetch(&items[others[at]])
            for at in range(min(count - first, <uint64_t>BATCH)):
                items[first + at], items[others[at]] = items[others[at]], items[first + at]
