/* Registers of 4 and 8 floats, shared by the AVX2 and AVX-512 kernels. */
typedef __m128 v4_t;

FFM_INLINE __m128i load_8_bytes(const void *p) { return _mm_loadl_epi64((const __m128i *)p); }
FFM_INLINE __m128i load_16_bytes(const void *p) { return _mm_loadu_si128((const __m128i *)p); }

FFM_INLINE v4_t v4_load(const float *p) { return _mm_loadu_ps(p); }
FFM_INLINE v4_t v4_load_first(const float *p, size_t count) {
    return count ? v4_load(p) : _mm_setzero_ps();
}
FFM_INLINE v4_t v4_load_f16(const uint16_t *p) { return _mm_cvtph_ps(load_8_bytes(p)); }
FFM_INLINE v4_t v4_load_i16(const int16_t *p) {
    return _mm_cvtepi32_ps(_mm_cvtepi16_epi32(load_8_bytes(p)));
}
FFM_INLINE void v4_store(float *p, v4_t a) { _mm_storeu_ps(p, a); }
FFM_INLINE void v4_add_to_i16(int16_t *p, v4_t a) {
    const __m128i whole = _mm_cvtps_epi32(a);
    const __m128i sum = _mm_add_epi32(_mm_cvtepi16_epi32(load_8_bytes(p)), whole);
    _mm_storel_epi64((__m128i *)p, _mm_packs_epi32(sum, sum));
}
FFM_INLINE v4_t v4_splat(float x) { return _mm_set1_ps(x); }
FFM_INLINE v4_t v4_add(v4_t a, v4_t b) { return _mm_add_ps(a, b); }
FFM_INLINE v4_t v4_mul(v4_t a, v4_t b) { return _mm_mul_ps(a, b); }
FFM_INLINE v4_t v4_fma(v4_t a, v4_t b, v4_t c) { return _mm_fmadd_ps(a, b, c); }
FFM_INLINE v4_t v4_fnma(v4_t a, v4_t b, v4_t c) { return _mm_fnmadd_ps(a, b, c); }
FFM_INLINE v4_t v4_max_abs(v4_t peak, v4_t a) {
    return _mm_max_ps(peak, _mm_andnot_ps(v4_splat(-0.0f), a));
}
FFM_INLINE v4_t v4_rsqrt(v4_t a) { return _mm_rsqrt_ps(a); }
FFM_INLINE float v4_sum(v4_t a) {
    const v4_t pairs = _mm_add_ps(a, _mm_movehl_ps(a, a));
    return _mm_cvtss_f32(_mm_add_ss(pairs, _mm_movehdup_ps(pairs)));
}
FFM_INLINE float scalar_rsqrt(float x) { return _mm_cvtss_f32(_mm_rsqrt_ps(_mm_set1_ps(x))); }

typedef __m256 v8_t;

FFM_INLINE v8_t v8_load(const float *p) { return _mm256_loadu_ps(p); }
FFM_INLINE v8_t v8_load_first(const float *p, size_t count) {
    return count >= 8 ? v8_load(p) : _mm256_insertf128_ps(_mm256_setzero_ps(), v4_load_first(p, count), 0);
}
FFM_INLINE v8_t v8_load_f16(const uint16_t *p) { return _mm256_cvtph_ps(load_16_bytes(p)); }
FFM_INLINE v8_t v8_load_i16(const int16_t *p) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(load_16_bytes(p)));
}
FFM_INLINE void v8_store(float *p, v8_t a) { _mm256_storeu_ps(p, a); }
FFM_INLINE void v8_add_to_i16(int16_t *p, v8_t a) {
    const __m256i sum = _mm256_add_epi32(_mm256_cvtepi16_epi32(load_16_bytes(p)), _mm256_cvtps_epi32(a));
    _mm_storeu_si128((__m128i *)p,
                     _mm_packs_epi32(_mm256_castsi256_si128(sum), _mm256_extracti128_si256(sum, 1)));
}
FFM_INLINE v8_t v8_splat(float x) { return _mm256_set1_ps(x); }
FFM_INLINE v8_t v8_add(v8_t a, v8_t b) { return _mm256_add_ps(a, b); }
FFM_INLINE v8_t v8_mul(v8_t a, v8_t b) { return _mm256_mul_ps(a, b); }
FFM_INLINE v8_t v8_fma(v8_t a, v8_t b, v8_t c) { return _mm256_fmadd_ps(a, b, c); }
FFM_INLINE v8_t v8_fnma(v8_t a, v8_t b, v8_t c) { return _mm256_fnmadd_ps(a, b, c); }
FFM_INLINE v8_t v8_max_abs(v8_t peak, v8_t a) {
    return _mm256_max_ps(peak, _mm256_andnot_ps(v8_splat(-0.0f), a));
}
FFM_INLINE v8_t v8_rsqrt(v8_t a) { return _mm256_rsqrt_ps(a); }
FFM_INLINE float v8_sum(v8_t a) {
    return v4_sum(_mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1)));
}
FFM_INLINE void v8_transpose(v8_t *tile) {
    const v8_t first = _mm256_insertf128_ps(tile[0], _mm256_castps256_ps128(tile[1]), 1);
    tile[1] = _mm256_permute2f128_ps(tile[0], tile[1], 0x31);
    tile[0] = first;
}

FFM_INLINE __m256i load_halves(const int16_t *low, const int16_t *high) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(load_16_bytes(low)), load_16_bytes(high), 1);
}
