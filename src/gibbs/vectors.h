/* A register of WIDTH floats, for the loops over rows. The including file defines WIDTH. */

#define QUAD_AT(lane) (quads + (size_t)places[lane] * QUAD)

#if WIDTH == 4 /* plain C, which compilers turn into SSE or NEON */
typedef struct { float at[WIDTH]; } vec;
#define LANEWISE(expression) \
    vec out; \
    UNROLLED for (int i = 0; i < WIDTH; i++) out.at[i] = (expression); \
    return out
FFM_INLINE vec zeros(void) { LANEWISE(0); }
FFM_INLINE vec load(const float *from) { LANEWISE(from[i]); }
FFM_INLINE void store(float *to, vec a) { memcpy(to, &a, sizeof a); }
FFM_INLINE vec times(vec a, vec b) { LANEWISE(a.at[i] * b.at[i]); }
FFM_INLINE vec plus(vec a, vec b) { LANEWISE(a.at[i] + b.at[i]); }
FFM_INLINE vec plus_product(vec sum, vec a, vec b) { LANEWISE(sum.at[i] + a.at[i] * b.at[i]); }
FFM_INLINE vec minus_product(vec sum, vec a, vec b) { LANEWISE(sum.at[i] - a.at[i] * b.at[i]); }

/* Transpose the quads at WIDTH places into four registers. Their bits are only moved. */
FFM_INLINE void gather(vec *out, const float *quads, const uint32_t *places) {
    UNROLLED for (int i = 0; i < WIDTH; i++)
        UNROLLED for (int a = 0; a < QUAD; a++)
            memcpy(&out[a].at[i], QUAD_AT(i) + a, sizeof(float));
}
#else
#if WIDTH == 16
typedef __m512 vec;
#define OP(name) _mm512_##name##_ps
FFM_INLINE vec every_fourth(const float *quads, const uint32_t *places) {
    vec out = _mm512_castps128_ps512(_mm_loadu_ps(QUAD_AT(0)));
    out = _mm512_insertf32x4(out, _mm_loadu_ps(QUAD_AT(4)), 1);
    out = _mm512_insertf32x4(out, _mm_loadu_ps(QUAD_AT(8)), 2);
    return _mm512_insertf32x4(out, _mm_loadu_ps(QUAD_AT(12)), 3);
}
#else
typedef __m256 vec;
#define OP(name) _mm256_##name##_ps
FFM_INLINE vec every_fourth(const float *quads, const uint32_t *places) {
    const vec low = _mm256_castps128_ps256(_mm_loadu_ps(QUAD_AT(0)));
    return _mm256_insertf128_ps(low, _mm_loadu_ps(QUAD_AT(4)), 1);
}
#endif
#define zeros OP(setzero)
#define load OP(loadu)
#define store OP(storeu)
#define times OP(mul)
#define plus OP(add)
#define plus_product(sum, a, b) OP(fmadd)(a, b, sum)
#define minus_product(sum, a, b) OP(fnmadd)(a, b, sum)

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
