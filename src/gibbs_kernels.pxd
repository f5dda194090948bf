# gibbs/gibbs.h describes these.
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t

cdef extern from "gibbs/gibbs.h" nogil:
    enum:
        LANES
        QUAD
        MOMENTS

    ctypedef struct gibbs_bundle:
        int64_t start, first_repeat
        uint32_t members, is_solo
        uint32_t features[16]

    ctypedef struct gibbs_repeat:
        int64_t position
        float value
        uint32_t slot

    ctypedef struct gibbs_design:
        size_t rows, features, slots, width, factors
        int has_linear
        float* linear
        float* records
        float* state
        const uint32_t* cells
        const float* cell_values
        const gibbs_bundle* bundles
        const gibbs_repeat* repeats
        const uint32_t* entry_rows
        const float* entry_values
        const uint16_t* entry_slots

    ctypedef struct gibbs_task:
        const float* prior
        size_t home_slot
        int uses_home_slot, is_plain
        uint64_t key
        float relaxation
        float* moments
        float* scratch

    ctypedef struct gibbs_kernel:
        void (*draw_bundles)(const gibbs_design*, const gibbs_task*, size_t, size_t) noexcept nogil
        void (*draw_polya_gamma)(float*, const float*, size_t, size_t, uint64_t) noexcept nogil

    size_t gibbs_cell(const gibbs_design*, size_t row, size_t slot)
    size_t gibbs_scratch_floats(const gibbs_design*)
    const gibbs_kernel gibbs_portable, gibbs_avx2, gibbs_avx512
