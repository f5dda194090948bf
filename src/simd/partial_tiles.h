/* Tiles that are not full (see loops.h), for instruction sets with masked loads and stores.
 * One pair at a time, they would take more than half of a 39-field row's work.
 *
 *   D F F L     The matrix of pairs of slots, in tiles.
 *   F D F L     F: full, left to loops.h.
 *   F F D L     D: on the diagonal, where the pair of a slot with itself is masked out.
 *   L L L D     L: with the last run, of fewer than TILE fields. */

/* A load waits for a masked store to its cache line. In short rows that costs more than the
 * masks gain, and so it does with accumulators beside the weights. */
FFM_INLINE int use_masks(const ffm_config *config, const ffm_row *row) {
    return config->width == 4 && row->tiled >= 4 * TILE && config->rule != FFM_PER_WEIGHT;
}

/* One side of a tile of pairs: the vectors that some slots keep for the partners' fields. */
typedef struct {
    const ffm_term *slots[TILE];
    WIDE(mask) lanes[TILE];
    size_t at;
} half_tile;

FFM_INLINE half_tile half_of(const ffm_term *slots, size_t count, const ffm_term *partners,
                             size_t partner_count, int diagonal) {
    half_tile half = {.at = partners->offset};
    for (size_t i = 0; i < TILE; i++) {
        const unsigned lanes = ((1u << 4 * partner_count) - 1) & ~(diagonal ? 15u << 4 * i : 0);
        half.slots[i] = i < count ? slots + i : slots;
        half.lanes[i] = (WIDE(mask))(i < count ? lanes : 0);
    }
    return half;
}

FFM_INLINE void load_half(const half_tile *half, WIDE(t) *vectors, int uniform) {
    for (size_t i = 0; i < TILE; i++) {
        vectors[i] = WIDE(load_masked)(half->slots[i]->vectors + half->at, half->lanes[i]);
        if (!uniform) vectors[i] = WIDE(mul)(vectors[i], WIDE(splat)(half->slots[i]->value));
    }
}

FFM_INLINE void add_grad_sq(float *grad_sq, const WIDE(t) *partners) {
    WIDE(t) total = WIDE(load)(grad_sq);
    for (size_t i = 0; i < TILE; i++) total = WIDE(fma)(partners[i], partners[i], total);
    WIDE(store)(grad_sq, total);
}

/* The number of untiled slots, if they are a run of consecutive fields; else 0. */
FFM_INLINE size_t last_run(const ffm_row *row) {
    const size_t count = row->slot_count - row->tiled;
    const ffm_term *const first = row->slots + row->tiled;
    for (size_t i = 1; i < count; i++)
        if (i == TILE || first[i].offset != first->offset + 4 * i) return 0;
    return count;
}

FFM_INLINE WIDE(t) score_partial_tile(ffm_row *row, size_t a, size_t a_count, size_t b,
                                      size_t b_count, WIDE(t) total, int diagonal, int uniform,
                                      int with_grad_sq) {
    const half_tile first = half_of(row->slots + a, a_count, row->slots + b, b_count, diagonal);
    const half_tile second = half_of(row->slots + b, b_count, row->slots + a, a_count, diagonal);
    WIDE(t) left[TILE], right[TILE];
    load_half(&first, left, uniform);
    load_half(&second, right, uniform);
    if (with_grad_sq) add_grad_sq(row->scratch + 4 * b, left);
    if (with_grad_sq && !diagonal) add_grad_sq(row->scratch + 4 * a, right);
    WIDE(transpose)(right);
    for (size_t i = 0; i < TILE; i++) total = WIDE(fma)(left[i], right[i], total);
    return total;
}

FFM_INLINE float score_partial_tiles(ffm_row *row, size_t last, int uniform, int with_grad_sq) {
    const size_t end = row->tiled;
    WIDE(t) once = WIDE(splat)(0), twice = once;
    for (size_t a = 0; a < end; a += TILE) {
        twice = score_partial_tile(row, a, TILE, a, TILE, twice, 1, uniform, with_grad_sq);
        if (last)
            once = score_partial_tile(row, a, TILE, end, last, once, 0, uniform, with_grad_sq);
    }
    if (last > 1)
        twice = score_partial_tile(row, end, last, end, last, twice, 1, uniform, with_grad_sq);
    return WIDE(sum)(WIDE(fma)(twice, WIDE(splat)(0.5f), once));
}

/* As `step_slot` does for a whole register. */
FFM_INLINE void step_half(const half_tile *half, const WIDE(t) *old, const WIDE(t) *partners,
                          int uniform) {
    for (size_t i = 0; i < TILE; i++) {
        const ffm_term *const slot = half->slots[i];
        WIDE(t) result = partners[i];
        if (uniform || slot->member < 0)
            result = WIDE(fma)(WIDE(splat)(slot->gain), result,
                               WIDE(mul)(WIDE(splat)(slot->decay), old[i]));
        WIDE(store_masked)(slot->vectors + half->at, half->lanes[i], result);
    }
}

FFM_INLINE void update_partial_tile(const ffm_term *a, size_t a_count, const ffm_term *b,
                                    size_t b_count, int diagonal, int uniform) {
    const half_tile first = half_of(a, a_count, b, b_count, diagonal);
    const half_tile second = half_of(b, b_count, a, a_count, diagonal);
    WIDE(t) left[TILE], right[TILE], old_left[TILE], old_right[TILE];
    load_half(&first, left, uniform), load_half(&first, old_left, 1);
    load_half(&second, right, uniform), load_half(&second, old_right, 1);
    WIDE(transpose)(left);
    WIDE(transpose)(right);
    step_half(&first, old_left, right, uniform);
    if (!diagonal) step_half(&second, old_right, left, uniform);
}

FFM_INLINE void update_partial_tiles(const ffm_row *row, size_t last, int uniform) {
    const ffm_term *const end = row->slots + row->tiled;
    for (const ffm_term *a = row->slots; a < end; a += TILE) {
        update_partial_tile(a, TILE, a, TILE, 1, uniform);
        if (last) update_partial_tile(a, TILE, end, last, 0, uniform);
    }
    if (last > 1) update_partial_tile(end, last, end, last, 1, uniform);
}
