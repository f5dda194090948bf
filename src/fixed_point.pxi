# Conversions of 16-bit fixed-point weights (simd/fixed.h). Built into rowloop.pyx.
from libc.string cimport memcpy

FIXED_POINT_LIMIT = FFM_FIXED_LIMIT


def shift_right(int16_t[:, :] weights, int bits):
    """Divide by 2^bits in place. Ties round to even, so that no bias arises."""
    cdef Py_ssize_t record, at
    cdef int16_t* values
    if bits < 1 or (weights.shape[1] > 1 and weights.strides[1] != 2):
        raise ValueError("the weights must be side by side, and the shift positive")
    bits = min(bits, 17)
    cdef int nearly_half = (1 << (bits - 1)) - 1
    with nogil:
        for record in range(weights.shape[0] if weights.shape[1] else 0):
            values = &weights[record, 0]
            for at in range(weights.shape[1]):
                values[at] = (values[at] + nearly_half + ((values[at] >> bits) & 1)) >> bits


def to_fixed_point(const float[:, ::1] floats, int16_t[:, :] weights, float unit):
    """Store the floats as multiples of the unit. Return whether all are such, and in range."""
    cdef Py_ssize_t record, at, span = floats.shape[1]
    cdef const float* source
    cdef int16_t* target
    cdef float scale = 1 / unit, rounder = 3 << 22, rounded
    cdef uint32_t bits
    cdef int wrong = 0
    if weights.shape[0] != floats.shape[0] or weights.shape[1] != span or weights.strides[1] != 2:
        raise ValueError("the weights must be side by side, and shaped like the floats")
    with nogil:
        for record in range(floats.shape[0] if span else 0):
            source, target = &floats[record, 0], &weights[record, 0]
            for at in range(span):
                rounded = source[at] * scale + rounder  # its low bits are the nearest integer
                memcpy(&bits, &rounded, sizeof(bits))
                target[at] = <int16_t>bits
                wrong |= (<float>target[at] * unit != source[at]) | (<uint16_t>bits == 1 << 15)
    return not wrong
