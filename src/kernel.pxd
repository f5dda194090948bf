# The vector kernels; simd/kernel.h documents each member.
from libc.stdint cimport int32_t, uint16_t, uint32_t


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

    ctypedef struct ffm_kernel:
        const char* name
        size_t tile
        float (*score_ffm)(const ffm_config*, ffm_row*) noexcept nogil
        void (*update_ffm)(const ffm_config*, ffm_row*, float) noexcept nogil
        float (*score_fm)(const ffm_config*, ffm_row*) noexcept nogil
        void (*update_fm)(const ffm_config*, ffm_row*, float) noexcept nogil
        void (*update_linear)(const ffm_config*, const ffm_row*, float) noexcept nogil
        void (*merge)(float*, float*, float*, size_t) noexcept nogil
        void (*widen_fp16)(const uint16_t*, float*, size_t) noexcept nogil

    const ffm_kernel* ffm_kernel_at(size_t position)
    unsigned ffm_flush_denormals()
    void ffm_restore_denormals(unsigned state)
    void ffm_prefetch(const void* address)
