/* The kernel for 64-bit ARM. */
#include "kernel.h"

#ifdef FFM_ARM
#include <arm_neon.h>
#include <math.h>

typedef float32x4_t v4_t;

FFM_INLINE v4_t v4_load(const float *p) { return vld1q_f32(p); }
FFM_INLINE v4_t v4_load_fp16(const uint16_t *p) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)));
}
FFM_INLINE void v4_store(float *p, v4_t a) { vst1q_f32(p, a); }
FFM_INLINE v4_t v4_splat(float x) { return vdupq_n_f32(x); }
FFM_INLINE v4_t v4_add(v4_t a, v4_t b) { return vaddq_f32(a, b); }
FFM_INLINE v4_t v4_mul(v4_t a, v4_t b) { return vmulq_f32(a, b); }
FFM_INLINE v4_t v4_fma(v4_t a, v4_t b, v4_t c) { return vfmaq_f32(c, a, b); }
FFM_INLINE v4_t v4_rsqrt(v4_t a) {
    /* The estimate has only 8 bits; one Newton step doubles them. */
    const v4_t estimate = vrsqrteq_f32(a);
    return vmulq_f32(estimate, vrsqrtsq_f32(vmulq_f32(a, estimate), estimate));
}
FFM_INLINE float v4_sum(v4_t a) { return vaddvq_f32(a); }
FFM_INLINE float scalar_rsqrt(float x) { return 1.0f / sqrtf(x); }

/* For fixed-point weights. portable.c defines each operation in plain C. */
typedef struct {
    int16x8_t half[2];
} q16_t;

#define EACH_HALF(expression)                                  \
    q16_t result;                                              \
    for (int i = 0; i < 2; i++) result.half[i] = (expression); \
    return result

FFM_INLINE q16_t q16_load(const int16_t *p) { EACH_HALF(vld1q_s16(p + 8 * i)); }
FFM_INLINE void q16_store(int16_t *p, q16_t a) {
    vst1q_s16(p, a.half[0]);
    vst1q_s16(p + 8, a.half[1]);
}
FFM_INLINE q16_t q16_splat(int16_t x) { EACH_HALF(vdupq_n_s16(x)); }
FFM_INLINE q16_t q16_add(q16_t a, q16_t b) { EACH_HALF(vaddq_s16(a.half[i], b.half[i])); }
FFM_INLINE q16_t q16_add_saturated(q16_t a, q16_t b) { EACH_HALF(vqaddq_s16(a.half[i], b.half[i])); }
FFM_INLINE q16_t q16_mul(q16_t a, q16_t b) { EACH_HALF(vqrdmulhq_s16(a.half[i], b.half[i])); }
FFM_INLINE q16_t q16_shift(q16_t a, uint32_t bits) {
    EACH_HALF(vshlq_s16(a.half[i], vdupq_n_s16((int16_t)-(int)bits)));
}
FFM_INLINE q16_t q16_shift_unsigned(q16_t a, uint32_t bits) {
    EACH_HALF(vreinterpretq_s16_u16(
        vshlq_u16(vreinterpretq_u16_s16(a.half[i]), vdupq_n_s16((int16_t)-(int)bits))));
}
FFM_INLINE q16_t q16_abs(q16_t a) { EACH_HALF(vqabsq_s16(a.half[i])); }
FFM_INLINE q16_t q16_max(q16_t a, q16_t b) { EACH_HALF(vmaxq_s16(a.half[i], b.half[i])); }
FFM_INLINE q16_t q16_where(q16_t mask, q16_t a) {
    EACH_HALF(vandq_s16(vreinterpretq_s16_u16(vtstq_s16(mask.half[i], mask.half[i])), a.half[i]));
}
FFM_INLINE void q16_load_transposed(q16_t *tile, const int16_t *const *rows, size_t at) {
    for (size_t i = 0; i < 2; i++)
        for (size_t j = 0; j < 2; j++) {
            const int64x2_t top = vreinterpretq_s64_s16(vld1q_s16(rows[2 * i] + at + 8 * j));
            const int64x2_t bottom = vreinterpretq_s64_s16(vld1q_s16(rows[2 * i + 1] + at + 8 * j));
            tile[2 * j].half[i] = vreinterpretq_s16_s64(vzip1q_s64(top, bottom));
            tile[2 * j + 1].half[i] = vreinterpretq_s16_s64(vzip2q_s64(top, bottom));
        }
}

typedef v4_t dot_t;

FFM_INLINE dot_t dot_zero(void) { return v4_splat(0); }
FFM_INLINE v4_t half_dot(int16x8_t a, int16x8_t b) {
    return vcvtq_f32_s32(vmlal_high_s16(vmull_s16(vget_low_s16(a), vget_low_s16(b)), a, b));
}
FFM_INLINE dot_t dot_of(q16_t a, q16_t b) {
    return v4_add(half_dot(a.half[0], b.half[0]), half_dot(a.half[1], b.half[1]));
}
FFM_INLINE dot_t dot_half(dot_t a) { return v4_mul(a, v4_splat(0.5f)); }
FFM_INLINE dot_t dot_join(dot_t a, dot_t b) { return v4_add(a, b); }
FFM_INLINE float dot_sum(dot_t a) { return v4_sum(a); }

#define KERNEL ffm_neon
#define KERNEL_NAME "neon"
#define WIDEST 4
#include "kernel_body.h"
#endif
