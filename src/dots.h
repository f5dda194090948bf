/* The dot products of a matrix's rows with one vector, whose length is a multiple of 4.
 * A call to BLAS would cost more than this work, and might start threads. */
#ifndef FFM_DOTS_H
#define FFM_DOTS_H

#include "simd/kernel.h"

#define DOTS_PARAMETERS                                                                 \
    const float *rows, size_t stride, size_t count, const float *vector, size_t length, \
        float *products

/* Separate sums for each lane let the compiler use vectors without reordering additions. */
FFM_INLINE void dots_portable(DOTS_PARAMETERS) {
    for (size_t row = 0; row < count; row++, rows += stride) {
        float sums[4] = {0}, more[4] = {0};
        size_t at = 0;
        for (; at + 8 <= length; at += 8) {
            for (int i = 0; i < 4; i++) sums[i] += rows[at + i] * vector[at + i];
            for (int i = 0; i < 4; i++) more[i] += rows[at + 4 + i] * vector[at + 4 + i];
        }
        for (int i = 0; at < length && i < 4; i++) more[i] += rows[at + i] * vector[at + i];
        for (int i = 0; i < 4; i++) sums[i] += more[i];
        products[row] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
}

#ifdef FFM_X86
#include <immintrin.h>

/* Four rows at a time share the vector's loads, and the adding up of their lanes. */
#ifdef __GNUC__
__attribute__((target("avx2,fma")))
#endif
static void dots_avx2(DOTS_PARAMETERS) {
    const __m256i first_half = _mm256_setr_epi32(-1, -1, -1, -1, 0, 0, 0, 0);
    for (; count >= 4; count -= 4, rows += 4 * stride, products += 4) {
        __m256 sums[4] = {0};
        size_t at = 0;
        for (; at + 8 <= length; at += 8) {
            const __m256 part = _mm256_loadu_ps(vector + at);
            for (int i = 0; i < 4; i++)
                sums[i] = _mm256_fmadd_ps(_mm256_loadu_ps(rows + i * stride + at), part, sums[i]);
        }
        for (int i = 0; at < length && i < 4; i++)
            sums[i] = _mm256_fmadd_ps(_mm256_maskload_ps(rows + i * stride + at, first_half),
                                      _mm256_maskload_ps(vector + at, first_half), sums[i]);
        const __m256 both =
            _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
        _mm_storeu_ps(products,
                      _mm_add_ps(_mm256_castps256_ps128(both), _mm256_extractf128_ps(both, 1)));
    }
    dots_portable(rows, stride, count, vector, length, products);
}
#else
#define dots_avx2 dots_portable
#endif

static void ffm_dots(int has_avx2, DOTS_PARAMETERS) {
    if (has_avx2) dots_avx2(rows, stride, count, vector, length, products);
    else dots_portable(rows, stride, count, vector, length, products);
}

#endif
