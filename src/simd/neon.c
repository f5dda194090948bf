/* The kernel for 64-bit ARM. */
#include "kernel.h"

#ifdef FFM_ARM
#include <arm_neon.h>
#include <math.h>

typedef float32x4_t v4_t;

FFM_INLINE v4_t v4_load(const float *p) { return vld1q_f32(p); }
FFM_INLINE v4_t v4_load_first(const float *p, size_t count) {
    return count ? vld1q_f32(p) : vdupq_n_f32(0);
}
FFM_INLINE v4_t v4_load_f16(const uint16_t *p) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)));
}
FFM_INLINE v4_t v4_load_i16(const int16_t *p) { return vcvtq_f32_s32(vmovl_s16(vld1_s16(p))); }
FFM_INLINE void v4_add_to_i16(int16_t *p, v4_t a) {
    vst1_s16(p, vqmovn_s32(vaddw_s16(vcvtnq_s32_f32(a), vld1_s16(p))));
}
FFM_INLINE void v4_store(float *p, v4_t a) { vst1q_f32(p, a); }
FFM_INLINE v4_t v4_splat(float x) { return vdupq_n_f32(x); }
FFM_INLINE v4_t v4_add(v4_t a, v4_t b) { return vaddq_f32(a, b); }
FFM_INLINE v4_t v4_mul(v4_t a, v4_t b) { return vmulq_f32(a, b); }
FFM_INLINE v4_t v4_fma(v4_t a, v4_t b, v4_t c) { return vfmaq_f32(c, a, b); }
FFM_INLINE v4_t v4_fnma(v4_t a, v4_t b, v4_t c) { return vfmsq_f32(c, a, b); }
FFM_INLINE v4_t v4_max_abs(v4_t peak, v4_t a) { return vmaxq_f32(peak, vabsq_f32(a)); }
FFM_INLINE v4_t v4_rsqrt(v4_t a) {
    /* The estimate has only 8 bits; one Newton step doubles them. */
    const v4_t estimate = vrsqrteq_f32(a);
    return vmulq_f32(estimate, vrsqrtsq_f32(vmulq_f32(a, estimate), estimate));
}
FFM_INLINE float v4_sum(v4_t a) { return vaddvq_f32(a); }
FFM_INLINE float scalar_rsqrt(float x) { return 1.0f / sqrtf(x); }

typedef int16x8_t q_t;

FFM_INLINE q_t q_load(const int16_t *p) { return vld1q_s16(p); }
FFM_INLINE void q_store(int16_t *p, q_t a) { vst1q_s16(p, a); }
FFM_INLINE q_t q_splat(int16_t x) { return vdupq_n_s16(x); }
FFM_INLINE q_t q_add(q_t a, q_t b) { return vaddq_s16(a, b); }
FFM_INLINE q_t q_add_saturated(q_t a, q_t b) { return vqaddq_s16(a, b); }
FFM_INLINE q_t q_mul(q_t a, q_t b) { return vqrdmulhq_s16(a, b); }
FFM_INLINE q_t q_shift(q_t a, uint32_t bits) { return vshlq_s16(a, q_splat((int16_t)-(int)bits)); }
FFM_INLINE q_t q_shift_unsigned(q_t a, uint32_t bits) {
    return vreinterpretq_s16_u16(vshlq_u16(vreinterpretq_u16_s16(a), q_splat((int16_t)-(int)bits)));
}
FFM_INLINE q_t q_max_abs(q_t peak, q_t a) { return vmaxq_s16(peak, vqabsq_s16(a)); }
FFM_INLINE q_t q_where(q_t mask, q_t a) {
    return vandq_s16(vreinterpretq_s16_u16(vtstq_s16(mask, mask)), a);
}
FFM_INLINE v4_t q_dot(q_t a, q_t b) {
    return vcvtq_f32_s32(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)));
}
FFM_INLINE q_t q_round(const float *p) {
    return vcombine_s16(vqmovn_s32(vcvtnq_s32_f32(v4_load(p))), vqmovn_s32(vcvtnq_s32_f32(v4_load(p + 4))));
}
FFM_INLINE q_t q_gather(const int16_t *const *pieces, size_t at) { return q_load(pieces[0] + at); }
FFM_INLINE void q_load_transposed(q_t *tile, const int16_t *const *rows, size_t at) {
    const int64x2_t top = vreinterpretq_s64_s16(q_load(rows[0] + at));
    const int64x2_t bottom = vreinterpretq_s64_s16(q_load(rows[1] + at));
    tile[0] = vreinterpretq_s16_s64(vzip1q_s64(top, bottom));
    tile[1] = vreinterpretq_s16_s64(vzip2q_s64(top, bottom));
}

#define KERNEL ffm_neon
#define KERNEL_NAME "neon"
#define WIDEST 4
#include "kernel_body.h"
#endif
