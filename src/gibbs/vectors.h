/* Gathers rows into registers of WIDTH floats. */
#include "../simd/float_vectors.h"

#define QUAD_AT(lane) (quads + (size_t)places[lane] * QUAD)

#if WIDTH == 4
/* Transpose the quads at WIDTH places into four registers. Their bits are only moved. */
FFM_INLINE void gather(vec *out, const float *quads, const uint32_t *places) {
    UNROLLED for (int i = 0; i < WIDTH; i++)
        UNROLLED for (int a = 0; a < QUAD; a++)
            memcpy(&out[a].at[i], QUAD_AT(i) + a, sizeof(float));
}
#else
#if WIDTH == 16
FFM_INLINE vec every_fourth(const float *quads, const uint32_t *places) {
    vec out = _mm512_castps128_ps512(_mm_loadu_ps(QUAD_AT(0)));
    out = _mm512_insertf32x4(out, _mm_loadu_ps(QUAD_AT(4)), 1);
    out = _mm512_insertf32x4(out, _mm_loadu_ps(QUAD_AT(8)), 2);
    return _mm512_insertf32x4(out, _mm_loadu_ps(QUAD_AT(12)), 3);
}
#else
FFM_INLINE vec every_fourth(const float *quads, const uint32_t *places) {
    const vec low = _mm256_castps128_ps256(_mm_loadu_ps(QUAD_AT(0)));
    return _mm256_insertf128_ps(low, _mm_loadu_ps(QUAD_AT(4)), 1);
}
#endif

FFM_INLINE void gather(vec *out, const float *quads, const uint32_t *places) {
    const vec a = every_fourth(quads, places), b = every_fourth(quads, places + 1);
    const vec c = every_fourth(quads, places + 2), d = every_fourth(quads, places + 3);
    const vec ab_low = OP(unpacklo)(a, b), ab_high = OP(unpackhi)(a, b);
    const vec cd_low = OP(unpacklo)(c, d), cd_high = OP(unpackhi)(c, d);
    out[0] = OP(shuffle)(ab_low, cd_low, 0x44), out[1] = OP(shuffle)(ab_low, cd_low, 0xEE);
    out[2] = OP(shuffle)(ab_high, cd_high, 0x44), out[3] = OP(shuffle)(ab_high, cd_high, 0xEE);
}
#endif

FFM_INLINE void gather_lanes(float (*out)[LANES], const float *quads, const uint32_t *places) {
    UNROLLED for (int lane = 0; lane < LANES; lane += WIDTH) {
        vec parts[QUAD];
        gather(parts, quads, places + lane);
        UNROLLED for (int a = 0; a < QUAD; a++) store(out[a] + lane, parts[a]);
    }
}
