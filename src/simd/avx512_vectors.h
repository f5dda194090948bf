/* Registers of 16 floats, and of 32 int16. */
typedef __m512 v16_t;

FFM_INLINE __m256i load_32_bytes(const void *p) { return _mm256_loadu_si256((const __m256i *)p); }

FFM_INLINE v16_t v16_load(const float *p) { return _mm512_loadu_ps(p); }
FFM_INLINE v16_t v16_load_first(const float *p, size_t count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), p);
}
FFM_INLINE v16_t v16_load_f16(const uint16_t *p) { return _mm512_cvtph_ps(load_32_bytes(p)); }
FFM_INLINE v16_t v16_load_i16(const int16_t *p) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi16_epi32(load_32_bytes(p)));
}
FFM_INLINE void v16_store(float *p, v16_t a) { _mm512_storeu_ps(p, a); }
FFM_INLINE void v16_add_to_i16(int16_t *p, v16_t a) {
    const __m512i sum = _mm512_add_epi32(_mm512_cvtepi16_epi32(load_32_bytes(p)), _mm512_cvtps_epi32(a));
    _mm256_storeu_si256((__m256i *)p, _mm512_cvtsepi32_epi16(sum));
}
FFM_INLINE v16_t v16_splat(float x) { return _mm512_set1_ps(x); }
FFM_INLINE v16_t v16_add(v16_t a, v16_t b) { return _mm512_add_ps(a, b); }
FFM_INLINE v16_t v16_mul(v16_t a, v16_t b) { return _mm512_mul_ps(a, b); }
FFM_INLINE v16_t v16_fma(v16_t a, v16_t b, v16_t c) { return _mm512_fmadd_ps(a, b, c); }
FFM_INLINE v16_t v16_fnma(v16_t a, v16_t b, v16_t c) { return _mm512_fnmadd_ps(a, b, c); }
FFM_INLINE v16_t v16_max_abs(v16_t peak, v16_t a) { return _mm512_range_ps(peak, a, 0xb); }
FFM_INLINE v16_t v16_rsqrt(v16_t a) { return _mm512_rsqrt14_ps(a); }
FFM_INLINE float v16_sum(v16_t a) { return _mm512_reduce_add_ps(a); }
FFM_INLINE void v16_transpose(v16_t *tile) {
    const v16_t top_left = _mm512_shuffle_f32x4(tile[0], tile[1], 0x44);
    const v16_t top_right = _mm512_shuffle_f32x4(tile[0], tile[1], 0xee);
    const v16_t bottom_left = _mm512_shuffle_f32x4(tile[2], tile[3], 0x44);
    const v16_t bottom_right = _mm512_shuffle_f32x4(tile[2], tile[3], 0xee);
    tile[0] = _mm512_shuffle_f32x4(top_left, bottom_left, 0x88);
    tile[1] = _mm512_shuffle_f32x4(top_left, bottom_left, 0xdd);
    tile[2] = _mm512_shuffle_f32x4(top_right, bottom_right, 0x88);
    tile[3] = _mm512_shuffle_f32x4(top_right, bottom_right, 0xdd);
}

typedef __m512i q_t;

FFM_INLINE q_t q_load(const int16_t *p) { return _mm512_loadu_si512(p); }
FFM_INLINE void q_store(int16_t *p, q_t a) { _mm512_storeu_si512(p, a); }
FFM_INLINE q_t q_splat(int16_t x) { return _mm512_set1_epi16(x); }
FFM_INLINE q_t q_add(q_t a, q_t b) { return _mm512_add_epi16(a, b); }
FFM_INLINE q_t q_add_saturated(q_t a, q_t b) { return _mm512_adds_epi16(a, b); }
FFM_INLINE q_t q_mul(q_t a, q_t b) { return _mm512_mulhrs_epi16(a, b); }
FFM_INLINE q_t q_shift(q_t a, uint32_t bits) { return _mm512_srav_epi16(a, q_splat((int16_t)bits)); }
FFM_INLINE q_t q_shift_unsigned(q_t a, uint32_t bits) {
    return _mm512_srl_epi16(a, _mm_cvtsi32_si128((int)bits));
}
FFM_INLINE q_t q_max_abs(q_t peak, q_t a) { return _mm512_max_epu16(peak, _mm512_abs_epi16(a)); }
FFM_INLINE q_t q_where(q_t mask, q_t a) { return _mm512_maskz_mov_epi16(_mm512_test_epi16_mask(mask, mask), a); }
FFM_INLINE v16_t q_dot(q_t a, q_t b) { return _mm512_cvtepi32_ps(_mm512_madd_epi16(a, b)); }
FFM_INLINE q_t q_join(__m256i low, __m256i high) {
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}
FFM_INLINE q_t q_round(const float *p) {
    return q_join(_mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(v16_load(p))),
                  _mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(v16_load(p + 16))));
}
FFM_INLINE q_t q_gather(const int16_t *const *pieces, size_t at) {
    return q_join(load_halves(pieces[0] + at, pieces[1] + at), load_halves(pieces[2] + at, pieces[3] + at));
}
FFM_INLINE void q_load_transposed(q_t *tile, const int16_t *const *rows, size_t at) {
    /* Loading by halves does the first of three rounds of shuffles. */
    for (size_t half = 0; half < 2; half++, at += 16) {
        q_t pairs[2][2]; /* the first or last four rows, and their even or odd vectors */
        for (size_t i = 0; i < 2; i++) {
            const q_t even = q_join(load_32_bytes(rows[4 * i] + at), load_32_bytes(rows[4 * i + 2] + at));
            const q_t odd = q_join(load_32_bytes(rows[4 * i + 1] + at), load_32_bytes(rows[4 * i + 3] + at));
            pairs[i][0] = _mm512_unpacklo_epi64(even, odd), pairs[i][1] = _mm512_unpackhi_epi64(even, odd);
        }
        for (size_t j = 0; j < 2; j++) {
            tile[4 * half + j] = _mm512_shuffle_i64x2(pairs[0][j], pairs[1][j], 0x88);
            tile[4 * half + 2 + j] = _mm512_shuffle_i64x2(pairs[0][j], pairs[1][j], 0xdd);
        }
    }
}
