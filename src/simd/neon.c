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

#define KERNEL ffm_neon
#define KERNEL_NAME "neon"
#define WIDEST 4
#include "kernel_body.h"
#endif
