# The vector kernels; simd/kernel.h documents each member.
from libc.stdint cimport uint16_t, uint64_t


cdef extern from "simd/kernel.h" nogil:
    enum:
        FFM_FIXED_LIMIT

    ctypedef enum ffm_storage:
        FFM_F32
        FFM_F16
        FFM_I16

    ctypedef enum ffm_rule:
        FFM_SGD
        FFM_PER_FEATURE
        FFM_PER_WEIGHT

    ctypedef struct ffm_config:
        size_t factors, width, span, fields, accumulators, linear
        bint has_linear
        ffm_storage storage
        ffm_rule rule
        float unit, rate, l2, linear_rate, linear_l2, least_accumulator

    ctypedef struct ffm_lines:
        const char** next
        const char** end

    ctypedef struct ffm_entries:
        size_t count, first_field
        const uint16_t* fields
        const float* values
        float scale
        char** records
        ffm_lines* upcoming

    ctypedef struct ffm_row:
        pass

    ctypedef struct ffm_prior:
        const float* precision
        const float* uncertainty
        const float* curvature
        float mass, pace

    ctypedef struct ffm_kernel:
        const char* name
        size_t (*row_bytes)(const ffm_config*, size_t, bint) noexcept nogil
        ffm_row* (*new_row)(const ffm_config*, size_t, bint, char*) noexcept nogil
        void (*take)(const ffm_config*, ffm_row*, const ffm_entries*) noexcept nogil
        float (*score)(const ffm_config*, ffm_row*, size_t, bint) noexcept nogil
        float (*step)(const ffm_config*, ffm_row*, size_t, float, uint64_t) noexcept nogil
        bint (*merge)(const ffm_config*, char*, char*, char*, uint64_t) noexcept nogil
        void (*shrink)(const ffm_config*, const ffm_prior*, char*) noexcept nogil

    const ffm_kernel* ffm_kernel_at(size_t position)
    unsigned ffm_flush_denormals()
    void ffm_restore_denormals(unsigned state)
    void ffm_prefetch(const void* address)
