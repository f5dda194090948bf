/* The kernel in plain C, for any CPU. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fixed.h"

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
FFM_INLINE v4_t v4_load_fp16(const uint16_t *p) { EACH_LANE(fp16_to_float(p[i])); }
FFM_INLINE void v4_store(float *p, v4_t a) { memcpy(p, a.lane, sizeof a.lane); }
FFM_INLINE v4_t v4_splat(float x) { EACH_LANE(x); }
FFM_INLINE v4_t v4_add(v4_t a, v4_t b) { EACH_LANE(a.lane[i] + b.lane[i]); }
FFM_INLINE v4_t v4_mul(v4_t a, v4_t b) { EACH_LANE(a.lane[i] * b.lane[i]); }
FFM_INLINE v4_t v4_fma(v4_t a, v4_t b, v4_t c) { EACH_LANE(a.lane[i] * b.lane[i] + c.lane[i]); }
FFM_INLINE v4_t v4_rsqrt(v4_t a) { EACH_LANE(1.0f / sqrtf(a.lane[i])); }
FFM_INLINE float v4_sum(v4_t a) { return (a.lane[0] + a.lane[2]) + (a.lane[1] + a.lane[3]); }
FFM_INLINE float scalar_rsqrt(float x) { return 1.0f / sqrtf(x); }

/* Registers of 16 int16, for fixed-point weights. Additions wrap unless they say otherwise. */
typedef struct {
    int16_t lane[16];
} q16_t;

#define EACH_INT16(expression)                                           \
    q16_t result;                                                        \
    for (int i = 0; i < 16; i++) result.lane[i] = (int16_t)(expression); \
    return result

FFM_INLINE q16_t q16_load(const int16_t *p) { EACH_INT16(p[i]); }
FFM_INLINE void q16_store(int16_t *p, q16_t a) { memcpy(p, a.lane, sizeof a.lane); }
FFM_INLINE q16_t q16_splat(int16_t x) { EACH_INT16(x); }
FFM_INLINE q16_t q16_add(q16_t a, q16_t b) { EACH_INT16(a.lane[i] + b.lane[i]); }
FFM_INLINE q16_t q16_add_saturated(q16_t a, q16_t b) {
    EACH_INT16(ffm_saturate(a.lane[i] + b.lane[i]));
}
FFM_INLINE q16_t q16_mul(q16_t a, q16_t b) { EACH_INT16((a.lane[i] * b.lane[i] + 0x4000) >> 15); }
FFM_INLINE q16_t q16_shift(q16_t a, uint32_t bits) { EACH_INT16(a.lane[i] >> bits); }
FFM_INLINE q16_t q16_shift_unsigned(q16_t a, uint32_t bits) {
    EACH_INT16((uint16_t)a.lane[i] >> bits);
}
FFM_INLINE q16_t q16_abs(q16_t a) { EACH_INT16(ffm_saturate(abs(a.lane[i]))); }
FFM_INLINE q16_t q16_max(q16_t a, q16_t b) { /* of magnitudes */
    EACH_INT16(a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i]);
}
FFM_INLINE q16_t q16_where(q16_t mask, q16_t a) { EACH_INT16(mask.lane[i] ? a.lane[i] : 0); }
/* Loads a register from each of 4 rows, and transposes them as 4 x 4 vectors of 4 lanes. */
FFM_INLINE void q16_load_transposed(q16_t *tile, const int16_t *const *rows, size_t at) {
    for (size_t i = 0; i < 4; i++)
        for (size_t j = 0; j < 4; j++) memcpy(tile[j].lane + 4 * i, rows[i] + at + 4 * j, 8);
}

/* A running dot product of int16, kept in floats, which cannot overflow. */
typedef v4_t dot_t;

FFM_INLINE dot_t dot_zero(void) { return v4_splat(0); }
FFM_INLINE dot_t dot_of(q16_t a, q16_t b) {
    dot_t total = dot_zero();
    for (int i = 0; i < 16; i++) total.lane[i % 4] += (float)(a.lane[i] * b.lane[i]);
    return total;
}
FFM_INLINE dot_t dot_half(dot_t a) { return v4_mul(a, v4_splat(0.5f)); }
FFM_INLINE dot_t dot_join(dot_t a, dot_t b) { return v4_add(a, b); }
FFM_INLINE float dot_sum(dot_t a) { return v4_sum(a); }

#define KERNEL ffm_portable
#define KERNEL_NAME "portable"
#define WIDEST 4
#include "kernel_body.h"
