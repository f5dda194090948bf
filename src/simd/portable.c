/* The kernel in plain C, for any CPU. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"
#include "scalars.h"

typedef struct {
    float lane[4];
} v4_t;

#define EACH_LANE(expression)                                  \
    v4_t result;                                               \
    for (int i = 0; i < 4; i++) result.lane[i] = (expression); \
    return result

FFM_INLINE float fp16_to_float(uint16_t half) {
    /* Move the bits into place, then correct the exponent's bias. Models hold no infinity. */
    const uint32_t bits = (uint32_t)(half & 0x8000) << 16 | (uint32_t)(half & 0x7fff) << 13;
    float value;
    if (!(half & 0x7c00)) return (float)(half & 0x3ff) * (half & 0x8000 ? -0x1p-24f : 0x1p-24f);
    memcpy(&value, &bits, sizeof value);
    return value * 0x1p112f;
}

FFM_INLINE v4_t v4_load(const float *p) { EACH_LANE(p[i]); }
/* Zeros take the place of those past `count`, a multiple of 4, which are not read. */
FFM_INLINE v4_t v4_load_first(const float *p, size_t count) { EACH_LANE(count ? p[i] : 0); }
FFM_INLINE v4_t v4_load_f16(const uint16_t *p) { EACH_LANE(fp16_to_float(p[i])); }
FFM_INLINE v4_t v4_load_i16(const int16_t *p) { EACH_LANE(p[i]); }
FFM_INLINE void v4_store(float *p, v4_t a) { memcpy(p, a.lane, sizeof a.lane); }
/* Rounds to the nearest integers, and saturates the sums. */
FFM_INLINE void v4_add_to_i16(int16_t *p, v4_t a) {
    for (int i = 0; i < 4; i++) {
        const int32_t whole = (int32_t)(bits_of(a.lane[i] + ROUNDER) - bits_of(ROUNDER));
        p[i] = saturated(p[i] + whole);
    }
}
FFM_INLINE v4_t v4_splat(float x) { EACH_LANE(x); }
FFM_INLINE v4_t v4_add(v4_t a, v4_t b) { EACH_LANE(a.lane[i] + b.lane[i]); }
FFM_INLINE v4_t v4_mul(v4_t a, v4_t b) { EACH_LANE(a.lane[i] * b.lane[i]); }
FFM_INLINE v4_t v4_fma(v4_t a, v4_t b, v4_t c) { EACH_LANE(a.lane[i] * b.lane[i] + c.lane[i]); }
FFM_INLINE v4_t v4_fnma(v4_t a, v4_t b, v4_t c) { EACH_LANE(c.lane[i] - a.lane[i] * b.lane[i]); }
FFM_INLINE v4_t v4_max_abs(v4_t peak, v4_t a) {
    EACH_LANE(fabsf(a.lane[i]) > peak.lane[i] ? fabsf(a.lane[i]) : peak.lane[i]);
}
FFM_INLINE v4_t v4_rsqrt(v4_t a) { EACH_LANE(1.0f / sqrtf(a.lane[i])); }
FFM_INLINE float v4_sum(v4_t a) { return (a.lane[0] + a.lane[2]) + (a.lane[1] + a.lane[3]); }
FFM_INLINE float scalar_rsqrt(float x) { return 1.0f / sqrtf(x); }

/* Registers of 8 int16. Additions wrap unless they say otherwise. */
typedef struct {
    int16_t lane[8];
} q_t;

#define EACH_INT16(expression)                                          \
    q_t result;                                                         \
    for (int i = 0; i < 8; i++) result.lane[i] = (int16_t)(expression); \
    return result

FFM_INLINE q_t q_load(const int16_t *p) { EACH_INT16(p[i]); }
FFM_INLINE void q_store(int16_t *p, q_t a) { memcpy(p, a.lane, sizeof a.lane); }
FFM_INLINE q_t q_splat(int16_t x) { EACH_INT16(x); }
FFM_INLINE q_t q_add(q_t a, q_t b) { EACH_INT16(a.lane[i] + b.lane[i]); }
FFM_INLINE q_t q_add_saturated(q_t a, q_t b) { EACH_INT16(saturated(a.lane[i] + b.lane[i])); }
FFM_INLINE q_t q_mul(q_t a, q_t b) { EACH_INT16((a.lane[i] * b.lane[i] + 0x4000) >> 15); }
FFM_INLINE q_t q_shift(q_t a, uint32_t bits) { EACH_INT16(a.lane[i] >> bits); }
FFM_INLINE q_t q_shift_unsigned(q_t a, uint32_t bits) { EACH_INT16((uint16_t)a.lane[i] >> bits); }
FFM_INLINE q_t q_max_abs(q_t peak, q_t a) {
    EACH_INT16(abs(a.lane[i]) > peak.lane[i] ? saturated(abs(a.lane[i])) : peak.lane[i]);
}
FFM_INLINE q_t q_where(q_t mask, q_t a) { EACH_INT16(mask.lane[i] ? a.lane[i] : 0); }
/* The sums of neighbouring products, as floats, whose further sums cannot overflow. */
FFM_INLINE v4_t q_dot(q_t a, q_t b) {
    EACH_LANE((float)(a.lane[2 * i] * b.lane[2 * i]) + (float)(a.lane[2 * i + 1] * b.lane[2 * i + 1]));
}
FFM_INLINE q_t q_round(const float *p) { EACH_INT16(nearest(p[i])); }
/* Fills a register with 8 weights from each of the pieces. */
FFM_INLINE q_t q_gather(const int16_t *const *pieces, size_t at) { return q_load(pieces[0] + at); }
/* Loads a register from each of the rows, and transposes them as vectors of 4 lanes. */
FFM_INLINE void q_load_transposed(q_t *tile, const int16_t *const *rows, size_t at) {
    for (size_t i = 0; i < 2; i++)
        for (size_t j = 0; j < 2; j++) memcpy(tile[j].lane + 4 * i, rows[i] + at + 4 * j, 8);
}

#define KERNEL ffm_portable
#define KERNEL_NAME "portable"
#define WIDEST 4
#include "kernel_body.h"
