# The vector kernels; simd/kernel.h and simd/fixed.h document each member.
from libc.stdint cimport int16_t, int32_t, uint16_t, uint32_t, uint64_t


cdef extern from "simd/kernel.h" nogil:
    enum:
        FFM_MAX_LANES

    ctypedef enum ffm_rule:
        FFM_SGD
        FFM_PER_FEATURE
        FFM_PER_WEIGHT

    ctypedef struct ffm_config:
        size_t factors, width, accumulators, linear
        ffm_rule rule
        float rate, l2, linear_rate, linear_l2
        bint has_linear

    ctypedef struct ffm_term:
        float* vectors
        float value
        uint32_t offset
        int32_t member

    ctypedef struct ffm_row:
        ffm_term* entries
        ffm_term* slots
        size_t entry_count, slot_count, tiled
        bint uniform
        float* scratch
        const char** prefetch
        const char** prefetch_end

    ctypedef struct ffm_prior:
        const float* precision
        const float* uncertainty
        const float* curvature
        float mass, pace

    ctypedef struct ffm_kernel:
        const void* fixed
        const char* name
        size_t tile
        float (*score_ffm)(const ffm_config*, ffm_row*) noexcept nogil
        void (*update_ffm)(const ffm_config*, ffm_row*, float) noexcept nogil
        float (*score_fm)(const ffm_config*, ffm_row*) noexcept nogil
        void (*update_fm)(const ffm_config*, ffm_row*, float) noexcept nogil
        void (*update_linear)(const ffm_config*, const ffm_row*, float) noexcept nogil
        void (*merge)(float*, float*, float*, size_t) noexcept nogil
        void (*widen_fp16)(const uint16_t*, float*, size_t) noexcept nogil
        void (*shrink)(const ffm_config*, const ffm_prior*, float*, size_t) noexcept nogil

    const ffm_kernel* ffm_kernel_at(size_t position)
    unsigned ffm_flush_denormals()
    void ffm_restore_denormals(unsigned state)
    void ffm_prefetch(const void* address)


cdef extern from "simd/fixed.h" nogil:
    enum:
        FFM_FIXED_LIMIT

    ctypedef struct ffm_records:
        char* shared
        char* copies
        size_t copied, stride

    ctypedef struct ffm_fixed_row:
        ffm_records table
        size_t span, count
        float unit, least_accumulator, value
        bint learning, consecutive
        const uint32_t* features
        const uint16_t* fields
        char* scratch
        const uint32_t* upcoming
        size_t upcoming_count

    ctypedef struct ffm_fixed_model:
        bint (*score)(const ffm_config*, ffm_fixed_row*, float*) noexcept nogil
        bint (*prepare)(const ffm_config*, ffm_fixed_row*, float, uint64_t) noexcept nogil
        void (*update)(ffm_fixed_row*, uint64_t) noexcept nogil

    ctypedef struct ffm_fixed_kernel:
        ffm_fixed_model ffm, fm
        void (*widen)(const int16_t*, float*, size_t, float) noexcept nogil
        float (*peak)(const float*, size_t) noexcept nogil
        void (*narrow)(
            int16_t*, const int16_t*, const float*, size_t, float, uint64_t
        ) noexcept nogil
        bint (*merge)(int16_t*, int16_t*, int16_t*, size_t, uint64_t) noexcept nogil
        void (*shrink)(const ffm_config*, const ffm_prior*, int16_t*, size_t) noexcept nogil

    bint ffm_fixed_dense(size_t fields, size_t entries)
    size_t ffm_fixed_scratch(size_t span, size_t fields, size_t entries)
