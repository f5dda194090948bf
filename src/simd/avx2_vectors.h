/* Registers of 16 int16. */
typedef __m256i q_t;

FFM_INLINE q_t q_load(const int16_t *p) { return _mm256_loadu_si256((const __m256i *)p); }
FFM_INLINE void q_store(int16_t *p, q_t a) { _mm256_storeu_si256((__m256i *)p, a); }
FFM_INLINE q_t q_splat(int16_t x) { return _mm256_set1_epi16(x); }
FFM_INLINE q_t q_add(q_t a, q_t b) { return _mm256_add_epi16(a, b); }
FFM_INLINE q_t q_add_saturated(q_t a, q_t b) { return _mm256_adds_epi16(a, b); }
FFM_INLINE q_t q_mul(q_t a, q_t b) { return _mm256_mulhrs_epi16(a, b); }
FFM_INLINE q_t q_shift(q_t a, uint32_t bits) { return _mm256_sra_epi16(a, _mm_cvtsi32_si128((int)bits)); }
FFM_INLINE q_t q_shift_unsigned(q_t a, uint32_t bits) {
    return _mm256_srl_epi16(a, _mm_cvtsi32_si128((int)bits));
}
FFM_INLINE q_t q_max_abs(q_t peak, q_t a) { return _mm256_max_epu16(peak, _mm256_abs_epi16(a)); }
FFM_INLINE q_t q_where(q_t mask, q_t a) {
    return _mm256_andnot_si256(_mm256_cmpeq_epi16(mask, _mm256_setzero_si256()), a);
}
FFM_INLINE v8_t q_dot(q_t a, q_t b) { return _mm256_cvtepi32_ps(_mm256_madd_epi16(a, b)); }
FFM_INLINE q_t q_round(const float *p) {
    const q_t packed = _mm256_packs_epi32(_mm256_cvtps_epi32(v8_load(p)), _mm256_cvtps_epi32(v8_load(p + 8)));
    return _mm256_permute4x64_epi64(packed, 0xd8);
}
FFM_INLINE q_t q_gather(const int16_t *const *pieces, size_t at) {
    return load_halves(pieces[0] + at, pieces[1] + at);
}
FFM_INLINE void q_load_transposed(q_t *tile, const int16_t *const *rows, size_t at) {
    /* Loading by halves does the shuffles that cross them, which are the slow ones. */
    for (size_t half = 0; half < 2; half++, at += 8) {
        const q_t even = load_halves(rows[0] + at, rows[2] + at);
        const q_t odd = load_halves(rows[1] + at, rows[3] + at);
        tile[2 * half] = _mm256_unpacklo_epi64(even, odd);
        tile[2 * half + 1] = _mm256_unpackhi_epi64(even, odd);
    }
}
