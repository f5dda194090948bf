/* A register of WIDTH floats. The including file defines WIDTH. */
#include <string.h>

#if defined(__clang__)
#define UNROLLED _Pragma("unroll")
#elif defined(__GNUC__)
#define UNROLLED _Pragma("GCC unroll 16")
#else
#define UNROLLED
#endif

#if WIDTH == 4 /* plain C, which compilers turn into SSE or NEON */
typedef struct { float at[WIDTH]; } vec;
#define LANEWISE(expression) \
    vec out; \
    UNROLLED for (int i = 0; i < WIDTH; i++) out.at[i] = (expression); \
    return out
FFM_INLINE vec zeros(void) { LANEWISE(0); }
FFM_INLINE vec splat(float value) { LANEWISE(value); }
FFM_INLINE vec load(const float *from) { LANEWISE(from[i]); }
FFM_INLINE void store(float *to, vec a) { memcpy(to, &a, sizeof a); }
FFM_INLINE vec times(vec a, vec b) { LANEWISE(a.at[i] * b.at[i]); }
FFM_INLINE vec plus(vec a, vec b) { LANEWISE(a.at[i] + b.at[i]); }
FFM_INLINE vec plus_product(vec sum, vec a, vec b) { LANEWISE(sum.at[i] + a.at[i] * b.at[i]); }
FFM_INLINE vec minus_product(vec sum, vec a, vec b) { LANEWISE(sum.at[i] - a.at[i] * b.at[i]); }
#else
#if WIDTH == 16
typedef __m512 vec;
#define OP(name) _mm512_##name##_ps
#else
typedef __m256 vec;
#define OP(name) _mm256_##name##_ps
#endif
#define splat OP(set1)
#define zeros OP(setzero)
#define load OP(loadu)
#define store OP(storeu)
#define times OP(mul)
#define plus OP(add)
#define plus_product(sum, a, b) OP(fmadd)(a, b, sum)
#define minus_product(sum, a, b) OP(fnmadd)(a, b, sum)
#endif
