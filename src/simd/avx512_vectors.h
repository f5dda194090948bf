/* Registers of 16 floats. */
typedef __m512 v16_t;

FFM_INLINE v16_t v16_load(const float *p) { return _mm512_loadu_ps(p); }
FFM_INLINE void v16_store(float *p, v16_t a) { _mm512_storeu_ps(p, a); }

/* Masks let a tile leave out some of its vectors: see partial_tiles.h. */
typedef __mmask16 v16_mask;
FFM_INLINE v16_t v16_load_masked(const float *p, v16_mask m) { return _mm512_maskz_loadu_ps(m, p); }
FFM_INLINE void v16_store_masked(float *p, v16_mask m, v16_t a) { _mm512_mask_storeu_ps(p, m, a); }

FFM_INLINE v16_t v16_splat(float x) { return _mm512_set1_ps(x); }
FFM_INLINE v16_t v16_add(v16_t a, v16_t b) { return _mm512_add_ps(a, b); }
FFM_INLINE v16_t v16_mul(v16_t a, v16_t b) { return _mm512_mul_ps(a, b); }
FFM_INLINE v16_t v16_fma(v16_t a, v16_t b, v16_t c) { return _mm512_fmadd_ps(a, b, c); }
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

/* `stepped` of fixed_body.h, on a whole cache line. */
FFM_INLINE void q32_step(int16_t *weights, const int16_t *partners, q16_t gain, q16_t dither,
                         uint32_t shift) {
    const __m512i product =
        _mm512_mulhrs_epi16(_mm512_loadu_si512(partners), _mm512_broadcast_i64x4(gain));
    const __m512i step = _mm512_sra_epi16(_mm512_add_epi16(product, _mm512_broadcast_i64x4(dither)),
                                          _mm_cvtsi32_si128((int)shift));
    _mm512_storeu_si512(weights, _mm512_adds_epi16(_mm512_loadu_si512(weights), step));
}
