/* Registers of 4 and 8 floats and of 16 int16, shared by the AVX2 and AVX-512 kernels. */
typedef __m128 v4_t;

FFM_INLINE v4_t v4_load(const float *p) { return _mm_loadu_ps(p); }
FFM_INLINE v4_t v4_load_fp16(const uint16_t *p) {
    return _mm_cvtph_ps(_mm_loadl_epi64((const __m128i *)p));
}
FFM_INLINE void v4_store(float *p, v4_t a) { _mm_storeu_ps(p, a); }
FFM_INLINE v4_t v4_splat(float x) { return _mm_set1_ps(x); }
FFM_INLINE v4_t v4_add(v4_t a, v4_t b) { return _mm_add_ps(a, b); }
FFM_INLINE v4_t v4_mul(v4_t a, v4_t b) { return _mm_mul_ps(a, b); }
FFM_INLINE v4_t v4_fma(v4_t a, v4_t b, v4_t c) { return _mm_fmadd_ps(a, b, c); }
FFM_INLINE v4_t v4_rsqrt(v4_t a) { return _mm_rsqrt_ps(a); }
FFM_INLINE float v4_sum(v4_t a) {
    const v4_t pairs = _mm_add_ps(a, _mm_movehl_ps(a, a));
    return _mm_cvtss_f32(_mm_add_ss(pairs, _mm_movehdup_ps(pairs)));
}
FFM_INLINE float scalar_rsqrt(float x) { return _mm_cvtss_f32(_mm_rsqrt_ps(_mm_set1_ps(x))); }

typedef __m256 v8_t;

FFM_INLINE v8_t v8_load(const float *p) { return _mm256_loadu_ps(p); }
FFM_INLINE void v8_store(float *p, v8_t a) { _mm256_storeu_ps(p, a); }
FFM_INLINE v8_t v8_splat(float x) { return _mm256_set1_ps(x); }
FFM_INLINE v8_t v8_add(v8_t a, v8_t b) { return _mm256_add_ps(a, b); }
FFM_INLINE v8_t v8_mul(v8_t a, v8_t b) { return _mm256_mul_ps(a, b); }
FFM_INLINE v8_t v8_fma(v8_t a, v8_t b, v8_t c) { return _mm256_fmadd_ps(a, b, c); }
FFM_INLINE v8_t v8_rsqrt(v8_t a) { return _mm256_rsqrt_ps(a); }
FFM_INLINE float v8_sum(v8_t a) {
    return v4_sum(_mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1)));
}
FFM_INLINE void v8_transpose(v8_t *tile) {
    const v8_t first = _mm256_insertf128_ps(tile[0], _mm256_castps256_ps128(tile[1]), 1);
    tile[1] = _mm256_permute2f128_ps(tile[0], tile[1], 0x31);
    tile[0] = first;
}

/* For fixed-point weights. portable.c defines each operation in plain C. */
typedef __m256i q16_t;

FFM_INLINE q16_t q16_load(const int16_t *p) { return _mm256_loadu_si256((const __m256i *)p); }
FFM_INLINE void q16_store(int16_t *p, q16_t a) { _mm256_storeu_si256((__m256i *)p, a); }
FFM_INLINE q16_t q16_splat(int16_t x) { return _mm256_set1_epi16(x); }
FFM_INLINE q16_t q16_add(q16_t a, q16_t b) { return _mm256_add_epi16(a, b); }
FFM_INLINE q16_t q16_add_saturated(q16_t a, q16_t b) { return _mm256_adds_epi16(a, b); }
FFM_INLINE q16_t q16_mul(q16_t a, q16_t b) { return _mm256_mulhrs_epi16(a, b); }
FFM_INLINE q16_t q16_shift(q16_t a, uint32_t bits) {
    return _mm256_sra_epi16(a, _mm_cvtsi32_si128((int)bits));
}
FFM_INLINE q16_t q16_shift_unsigned(q16_t a, uint32_t bits) {
    return _mm256_srl_epi16(a, _mm_cvtsi32_si128((int)bits));
}
FFM_INLINE q16_t q16_abs(q16_t a) { return _mm256_abs_epi16(a); }
FFM_INLINE q16_t q16_max(q16_t a, q16_t b) { return _mm256_max_epu16(a, b); }
FFM_INLINE q16_t q16_where(q16_t mask, q16_t a) {
    return _mm256_andnot_si256(_mm256_cmpeq_epi16(mask, _mm256_setzero_si256()), a);
}
FFM_INLINE void q16_load_transposed(q16_t *tile, const int16_t *const *rows, size_t at) {
    /* Loading by halves does the shuffles that cross them, which are the slow ones. */
    for (size_t half = 0; half < 2; half++) {
        q16_t pair[2];
        for (size_t i = 0; i < 2; i++)
            pair[i] = _mm256_inserti128_si256(
                _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)(rows[i] + at) + half)),
                _mm_loadu_si128((const __m128i *)(rows[i + 2] + at) + half), 1);
        tile[2 * half] = _mm256_unpacklo_epi64(pair[0], pair[1]);
        tile[2 * half + 1] = _mm256_unpackhi_epi64(pair[0], pair[1]);
    }
}

typedef v8_t dot_t;

FFM_INLINE dot_t dot_zero(void) { return v8_splat(0); }
FFM_INLINE dot_t dot_of(q16_t a, q16_t b) { return _mm256_cvtepi32_ps(_mm256_madd_epi16(a, b)); }
FFM_INLINE dot_t dot_half(dot_t a) { return v8_mul(a, v8_splat(0.5f)); }
FFM_INLINE dot_t dot_join(dot_t a, dot_t b) { return v8_add(a, b); }
FFM_INLINE float dot_sum(dot_t a) { return v8_sum(a); }
