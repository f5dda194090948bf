/* The loops over floats, included once for each register size (LANES).
 *
 * `storage`, `mode`, `tile` and the like are constants at each call, which leaves no branch inside.
 * A loop over a "run" of weights takes whole registers from `at` on, and returns where it ended. */

FFM_INLINE V(t) V(load_weights)(const char *record, size_t at, ffm_storage storage) {
    if (storage == FFM_F16) return V(load_f16)((const uint16_t *)record + at);
    if (storage == FFM_I16) return V(load_i16)((const int16_t *)record + at);
    return V(load)((const float *)record + at);
}

FFM_INLINE ffm_storage V(storage_of)(step_mode mode) { return mode == DITHERED ? FFM_I16 : FFM_F32; }

FFM_INLINE float V(largest)(V(t) magnitudes) {
    float lanes[LANES];
    V(store)(lanes, magnitudes);
    return largest(lanes, LANES);
}

/* `old` is the register of weights at `at`, and `decay` its part of the change, if it `decays`. */
FFM_INLINE void V(step)(const step_size *step, char *record, size_t at, V(t) old, V(t) partner,
                        V(t) decay, step_mode mode, int decays) {
    float *const weights = (float *)record + at;
    const V(t) gain = V(splat)(step->gain);
    if (mode == DITHERED) {
        V(t) rest = V(add)(V(load)(DITHER + (step->dither_at + at) % 256), V(splat)(step->fine_dither));
        if (decays) rest = V(fma)(decay, old, rest);
        V(add_to_i16)((int16_t *)record + at, V(fma)(gain, partner, rest));
    } else if (mode == ADD) {
        V(store)(weights, V(fma)(gain, partner, decays ? V(fma)(decay, old, old) : old));
    } else {
        V(t) gradient = V(mul)(gain, partner);
        if (decays) gradient = V(fma)(decay, old, gradient);
        const V(t) squares = V(fma)(gradient, gradient, V(load)(weights + step->accumulators));
        V(store)(weights + step->accumulators, squares);
        V(store)(weights, V(fma)(V(mul)(V(splat)(-step->rate), gradient), V(rsqrt)(squares), old));
    }
}

/* Steps the record's weights from `start` on. `used` is 0 for those that must not decay, or NULL. */
FFM_INLINE size_t V(step_run)(size_t at, size_t count, const step_size *step, char *record,
                              size_t start, const float *partners, const float *used,
                              step_mode mode, int decays) {
    for (; at + LANES <= count; at += LANES) {
        const V(t) old = V(load_weights)(record, start + at, V(storage_of)(mode));
        V(t) decay = V(splat)(step->decay);
        if (decays && used) decay = V(mul)(decay, V(load)(used + at));
        V(step)(step, record, start + at, old, V(load)(partners + at), decay, mode, decays);
    }
    return at;
}

/* sum += share * the record's weights from `start` on. The `first` term replaces the sum. */
FFM_INLINE size_t V(add_run)(size_t at, size_t count, float *sum, const char *record, size_t start,
                             float share, int first, ffm_storage storage) {
    for (; at + LANES <= count; at += LANES) {
        const V(t) weights = V(load_weights)(record, start + at, storage);
        if (first) V(store)(sum + at, V(mul)(V(splat)(share), weights));
        else V(store)(sum + at, V(fma)(V(splat)(share), weights, V(load)(sum + at)));
    }
    return at;
}

/* FFM's matrices (see ffm.h). Vectors of width 4 are narrower than a register, so `tile` slots go
 * at once. With 8 lanes, tile = 2:
 *
 *   | b0[a0] b0[a1] |  transposed  | b0[a0] b1[a0] |  which faces  | a0[b0] a0[b1] |
 *   | b1[a0] b1[a1] |  --------->  | b0[a1] b1[a1] |               | a1[b0] a1[b1] |
 *
 * Only `count` floats of each row are read: a model file's records have no padding. */
FFM_INLINE void V(load_tile)(V(t) *vectors, const char *const *rows, size_t at, size_t count,
                             size_t tile) {
    for (size_t i = 0; i < tile; i++) {
        const float *const start = (const float *)rows[i] + at;
        vectors[i] = count >= LANES ? V(load)(start) : V(load_first)(start, count);
    }
#if LANES > 4
    if (tile > 1) V(transpose)(vectors);
#endif
}

/* Adds the terms between the slots from a on and those from b on, without the x of the latter. */
FFM_INLINE void V(score_tile)(V(t) *sums, const ffm_row *row, const char *const *from_b, size_t a,
                              size_t b, size_t d, size_t count, size_t tile, size_t width,
                              int on_diagonal) {
    V(t) partners[LANES / 4];
    V(load_tile)(partners, from_b, a * width + d, count, tile);
    for (size_t j = on_diagonal ? 1 : 0; j < tile; j++) {
        const float *const start = (const float *)row->rows[a + j] + b * width + d;
        const V(t) own = on_diagonal ? V(load_first)(start, 4 * j) : V(load)(start);
        sums[j] = V(fma)(V(mul)(own, V(splat)(row->slot_x[a + j])), partners[j], sums[j]);
    }
}

/* The pairs of different slots: those below Q's diagonal. */
FFM_INLINE float V(score_matrix)(const ffm_row *row, size_t slots, size_t tile, size_t width) {
    const size_t whole = slots / tile * tile, rest = 4 * (slots - whole);
    V(t) total = V(splat)(0), sums[LANES / 4];
    const char *from_b[LANES / 4];
    ffm_lines upcoming = *row->entries.upcoming;
    for (size_t b = 0; b + 1 < slots; b += tile) {
        for (size_t i = 0; i < tile; i++) from_b[i] = row->rows[b + i], sums[i] = V(splat)(0);
        if (tile > 1) V(score_tile)(sums, row, from_b, b, b, 0, b < whole ? LANES : rest, tile, 4, 1);
        for (size_t a = b + tile; a < whole; a += tile) {
            fetch_lines(&upcoming, tile > 1 ? tile : 1 + width / 32);
            for (size_t d = 0; d < width; d += LANES)
                V(score_tile)(sums, row, from_b, a, b, d, LANES, tile, width, 0);
        }
        if (rest && b < whole) V(score_tile)(sums, row, from_b, whole, b, 0, rest, tile, 4, 0);
        for (size_t i = 1; i < tile; i++) sums[0] = V(add)(sums[0], sums[i]);
        total = V(fma)(sums[0], V(load)(row->lane_x + b * width), total);
    }
    *row->entries.upcoming = upcoming;
    return V(sum)(total);
}

/* Writes P. */
FFM_INLINE void V(find_partners)(const ffm_row *row, size_t slots, size_t tile, size_t width) {
    const size_t whole = slots / tile * tile, stride = matrix_stride(slots, width);
    const char *const *const rows = row->rows;
    const float *const lane_x = row->lane_x;
    float *const matrix = row->partners;
    V(t) partners[LANES / 4];
    const char *from_b[LANES / 4];
    for (size_t b = 0; b < slots; b += tile) {
        const V(t) x = V(load)(lane_x + b * width);
        float *const column = matrix + b * width;
        for (size_t i = 0; i < tile; i++) from_b[i] = rows[b + i];
        for (size_t a = 0; a < slots; a += tile)
            for (size_t d = 0; d < width && a != b; d += LANES) {
                if (a < whole) V(load_tile)(partners, from_b, a * width + d, LANES, tile);
                else V(load_tile)(partners, from_b, a * width, 4 * (slots - whole), tile);
                for (size_t j = 0; j < tile; j++)
                    V(store)(column + (a + j) * stride + d, V(mul)(partners[j], x));
            }
        V(load_tile)(partners, from_b, b * width, b < whole ? LANES : 4 * (slots - whole), tile);
        for (size_t j = 0; j < tile; j++)
            for (size_t d = 0; d < width; d += LANES) {
                const V(t) others = V(mul)(V(mul)(partners[j], x), V(load)(OFF_DIAGONAL + 12 - 4 * j));
                V(store)(column + (b + j) * stride + d, tile > 1 ? others : V(splat)(0));
            }
    }
}

/* FM in O(nk): the sum over i of <x[i] v[i], the sum of x[j] v[j] for j < i>. That equals the
 * usual (sum^2 - sum of squares) / 2, without its cancellation. It sets the row's `sum`, and if
 * asked its `peak`. */
FFM_INLINE float V(score_fm)(ffm_row *row, size_t output, size_t width, ffm_storage storage,
                             int finds_peak) {
    char *const *const records = row->entries.records;
    const size_t count = row->entries.count;
    const float *const x = row->x;
    V(t) pairs = V(splat)(0), peak = pairs, other_peak = pairs;
    for (size_t d = 0; d < width; d += LANES) {
        V(t) sum = V(splat)(0);
        if (count % 2) {
            const V(t) only = V(load_weights)(records[0] + output, d, storage);
            if (finds_peak) peak = V(max_abs)(peak, only);
            sum = V(mul)(only, V(splat)(x[0]));
        }
        for (size_t e = count % 2; e < count; e += 2) { /* two at once shorten the chain */
            V(t) first = V(load_weights)(records[e] + output, d, storage);
            V(t) second = V(load_weights)(records[e + 1] + output, d, storage);
            if (finds_peak) peak = V(max_abs)(peak, first), other_peak = V(max_abs)(other_peak, second);
            first = V(mul)(first, V(splat)(x[e])), second = V(mul)(second, V(splat)(x[e + 1]));
            const V(t) both = V(add)(first, second);
            pairs = V(add)(pairs, V(fma)(both, sum, V(mul)(first, second)));
            sum = V(add)(sum, both);
        }
        V(store)(row->sum + d, sum);
    }
    if (finds_peak) row->peak = V(largest)(V(max_abs)(peak, other_peak));
    return V(sum)(pairs);
}

/* An entry's partner is the row's sum less its own x * v. */
FFM_INLINE void V(square_fm_partners)(const ffm_config *config, ffm_row *row, size_t output,
                                      size_t width, ffm_storage storage) {
    const float inverse_count = 1.0f / (float)config->factors;
    for (size_t e = 0; e < row->entries.count; e++) {
        V(t) squares = V(splat)(0);
        for (size_t d = 0; d < width; d += LANES) {
            const V(t) own = V(load_weights)(row->entries.records[e] + output, d, storage);
            const V(t) partner = V(fnma)(V(splat)(row->x[e]), own, V(load)(row->sum + d));
            squares = V(fma)(partner, partner, squares);
        }
        row->grad_sq[e] = V(sum)(squares) * inverse_count;
    }
}

FFM_INLINE void V(step_fm)(const ffm_config *config, const ffm_row *row, size_t output,
                           size_t width, uint64_t random, step_mode mode, int decays) {
    char *const *const records = row->entries.records;
    const size_t count = row->entries.count;
    const float *const x = row->x, *const sum = row->sum, *const gain = row->gain;
    const float *const decay = row->decay;
    const uint32_t *const tails = row->tails;
    step_size step = first_step(config, random);
    for (size_t e = 0; e < count; e++) {
        char *const record = records[e] + output;
        const V(t) own_x = V(splat)(x[e]);
        next_step(&step, gain, decay, e);
        for (size_t d = 0; d < width; d += LANES) {
            const V(t) old = V(load_weights)(record, d, V(storage_of)(mode));
            const V(t) partner = V(fnma)(own_x, old, V(load)(sum + d));
            V(step)(&step, record, d, old, partner, V(splat)(step.decay), mode, decays);
        }
        if (mode == DITHERED) step_tail(record, width, load_tail(record, width), tails + 2 * e);
    }
}

#undef LANES
