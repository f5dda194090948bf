/* Registers of 4 and 8 floats, shared by the AVX2 and AVX-512 kernels. */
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
