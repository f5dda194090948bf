/* The kernel in plain C, for any CPU. */
#include <math.h>
#include <string.h>

#include "kernel.h"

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

#define KERNEL ffm_portable
#define KERNEL_NAME "portable"
#define WIDEST 4
#include "kernel_body.h"
