/* The kernels for 16-bit fixed-point weights. kernel.h has the formulas.
 *
 * A weight is an int16 q that stands for q * unit, where the unit is a power of two. A record is
 *
 *   | q[field 0] | q[field 1] | ... | ffm_tail | padding |
 *
 * which is five cache lines for 39 fields and k = 4, and one for FM with k = 16.
 *
 * Many steps are smaller than a unit, so they are rounded stochastically: uniform "dither" is
 * added before the fraction is dropped, which makes the expected step the exact one. All dither
 * comes from the `random` bits that the caller gives for the row.
 *
 * A row goes one of two ways. Neither writes until it knows that the result is in range.
 *
 *   direct:   score, prepare, update                  in integers, if all its values are equal
 *   widened:  widen, the float kernel, peak, narrow   for any row that the direct way refuses
 */
#ifndef FFM_FIXED_H
#define FFM_FIXED_H

#include "kernel.h"

/* A weight of this many units calls for a wider range. The rest of int16 is room for one row's
 * steps, and for those of other threads. */
enum { FFM_FIXED_LIMIT = 28672 };

/* The accumulators only set the rate, so bfloat16, rounded stochastically, is enough. */
typedef struct {
    float linear;
    uint32_t accumulators; /* high half: the vectors'. Low half: the linear weight's. */
} ffm_tail;

/* Where one output's records are: the first `copied` in `copies`, and the others in `shared`. */
typedef struct {
    char *shared, *copies;
    size_t copied, stride;
} ffm_records;

/* A row on the direct way. Arrays have an element for each of its `count` entries. */
typedef struct {
    ffm_records table;
    size_t span;             /* weights in a record */
    float unit;
    float least_accumulator; /* what the vectors' accumulators start from */
    int learning;            /* if not, score leaves out what only prepare and update need */
    size_t count;
    const uint32_t *features;
    const uint16_t *fields;  /* FFM only */
    int consecutive;         /* the fields count up by one */
    float value;             /* x, of every entry */
    char *scratch;           /* ffm_fixed_scratch bytes, aligned to 64, that began as zeros */
    const uint32_t *upcoming; /* FFM: the next row's features, to fetch meanwhile */
    size_t upcoming_count;    /* at least 1 */

    /* Set by the kernel. */
    int16_t **records;
    float *linear;         /* the linear weights, and then their steps */
    float *grad_sq, *gain, *decay;
    uint32_t *accumulators, *shift;
    void *partners;
    float peak;            /* the largest magnitude among the row's weights, in units */
    float typical_grad_sq; /* FM only */
    size_t width;          /* FFM only */
    int decays;            /* whether this row pays L2 */
} ffm_fixed_row;

FFM_INLINE int16_t ffm_saturate(int32_t value) {
    return (int16_t)(value > INT16_MAX ? INT16_MAX : value < -INT16_MAX ? -INT16_MAX : value);
}

FFM_INLINE size_t ffm_round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

/* FFM's direct way costs as if the row had every field, so it needs at least half of them. */
FFM_INLINE int ffm_fixed_dense(size_t fields, size_t entries) {
    return entries <= fields && fields <= 2 * entries;
}

/* The scratch starts with a record of zeros and the partners, in this many bytes. */
FFM_INLINE size_t ffm_fixed_matrix(size_t span, size_t fields) {
    return ffm_round_up(2 * span, 64) * (fields + 4);
}

FFM_INLINE size_t ffm_fixed_scratch(size_t span, size_t fields, size_t entries) {
    return ffm_fixed_matrix(span, fields) + 8 * 4 * ffm_round_up(entries, 16) +
           sizeof(void *) * ffm_round_up(fields, 8);
}

typedef struct {
    /* These two return 0 to refuse the row. The score includes the linear terms. */
    int (*score)(const ffm_config *, ffm_fixed_row *, float *score);
    int (*prepare)(const ffm_config *, ffm_fixed_row *, float dloss, uint64_t random);
    void (*update)(ffm_fixed_row *, uint64_t random);
} ffm_fixed_model;

struct ffm_fixed_kernel {
    ffm_fixed_model ffm, fm;
    /* Makes a float record, with one accumulator for its vectors. */
    void (*widen)(const int16_t *record, float *floats, size_t span, float unit);
    float (*peak)(const float *floats, size_t span);
    /* Adds to the record the change from `before`, which was widened, to `floats`. */
    void (*narrow)(int16_t *record, const int16_t *before, const float *floats, size_t span,
                   float unit, uint64_t random);
    /* As the float kernel's, for one record. Returns 0, and does nothing, if it would overflow. */
    int (*merge)(int16_t *shared, int16_t *copy, int16_t *base, size_t span, uint64_t random);
    void (*shrink)(const ffm_config *, const ffm_prior *, int16_t *record, size_t span);
};
typedef struct ffm_fixed_kernel ffm_fixed_kernel;

#endif
