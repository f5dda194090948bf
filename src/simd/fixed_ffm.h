/* Dense rows of FFM with 16-bit weights, in integers: twice as many fit in a register. ffm.h
 * explains the matrices. Here P is divided by the largest x, and a sum is rounded to whole units.
 *
 * Q and P are taken a register's columns at a time. For width 4 those are the vectors of a tile of
 * slots, which are transposed. Wider vectors are gathered in pieces of 8 weights. */

enum { Q_TILE = Q_LANES / 4 };

#define ONES_16 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1
static const int16_t ONES_THEN_ZEROS[64] = {ONES_16, ONES_16};

/* Keeps the first `count` lanes, of at most Q_LANES. */
FFM_INLINE q_t q_first(q_t a, size_t count) { return q_where(q_load(ONES_THEN_ZEROS + 32 - count), a); }

/* Sets the rows of Q. A sum is made in floats, in the row of `copies` after the last sum's. */
static void find_fixed_rows(const ffm_config *config, ffm_row *row, size_t output) {
    const size_t stride = row->stride;
    float *restrict const floats = row->copies + row->sum_count * stride;
    point_at_records(row, output);
    if (row->sum_count) memset(floats + stride - 32, 0, 32 * sizeof(float));
    for (size_t i = 0; i < row->sum_count; i++) {
        int16_t *restrict const copy = (int16_t *)row->copies + i * stride;
        sum_slot(row, row->sums[i], output, floats, config->width, FFM_I16);
        for (size_t at = 0; at < stride; at += Q_LANES) q_store(copy + at, q_round(floats + at));
        row->rows[row->sums[i]] = (const char *)copy;
    }
}

/* Where the partners for the register of columns from `column` on come from. */
FFM_INLINE void find_sources(const int16_t **sources, const ffm_row *row, size_t column,
                             size_t tile, size_t width) {
    const size_t piece = tile > 1 ? 4 : 8;
    for (size_t i = 0; i < Q_LANES / piece; i++, column += piece)
        sources[i] = (const int16_t *)row->rows[(uint32_t)column / (uint32_t)width] +
                     (uint32_t)column % (uint32_t)width;
}

FFM_INLINE void load_partners(q_t *partners, const int16_t *const *sources, size_t at, size_t tile) {
    if (tile > 1) q_load_transposed(partners, sources, at);
    else partners[0] = q_gather(sources, at);
}

/* Adds the terms between the slots from a on and those of the columns, without the latter's x. */
FFM_INLINE void score_fixed_tile(WIDE(t) *sums, const ffm_row *row, const int16_t *const *sources,
                                 size_t a, size_t column, size_t tile, size_t width,
                                 int on_diagonal) {
    q_t partners[Q_TILE];
    load_partners(partners, sources, a * width, tile);
    for (size_t j = on_diagonal && tile > 1 ? 1 : 0; j < tile; j++) {
        q_t own = q_load((const int16_t *)row->rows[a + j] + column);
        if (on_diagonal) own = q_first(own, tile > 1 ? 4 * j : a * width - column);
        sums[j % 2] = WIDE(fma)(q_dot(own, partners[j]), WIDE(splat)(row->slot_x[a + j]), sums[j % 2]);
    }
}

FFM_INLINE float score_fixed_matrix(const ffm_row *row, size_t tile, size_t width) {
    const size_t slots = row->slots;
    const int16_t *sources[Q_TILE];
    ffm_lines upcoming = *row->entries.upcoming;
    WIDE(t) total = WIDE(splat)(0);
    for (size_t column = 0; column + width < slots * width; column += Q_LANES) {
        WIDE(t) sums[2] = {WIDE(splat)(0), WIDE(splat)(0)};
        size_t a = tile > 1 ? column / 4 : (uint32_t)column / (uint32_t)width + 1;
        find_sources(sources, row, column, tile, width);
        for (; a < slots && a * width < column + Q_LANES; a += tile)
            score_fixed_tile(sums, row, sources, a, column, tile, width, 1);
        for (; a < slots; a += tile) {
            fetch_lines(&upcoming, (tile + 1) / 2);
            score_fixed_tile(sums, row, sources, a, column, tile, width, 0);
        }
        total = WIDE(fma)(WIDE(add)(sums[0], sums[1]), WIDE(load)(row->pair_x + column / 2), total);
    }
    *row->entries.upcoming = upcoming;
    return WIDE(sum)(total);
}

#define BY_WIDTH(width)                       \
    if ((width) == 4) LOOP(Q_TILE, 4);        \
    else if ((width) == 8) LOOP(1, 8);        \
    else if ((width) == 16) LOOP(1, 16);      \
    else LOOP(1, width)

/* In units squared. */
static float score_fixed_ffm(const ffm_config *config, ffm_row *row, size_t output) {
    const float within = row->sum_count ? score_within(config, row, output) : 0;
    find_fixed_rows(config, row, output);
#define LOOP(tile, width) return within + score_fixed_matrix(row, tile, width)
    BY_WIDTH(config->width);
#undef LOOP
}

/* Writes P, but for the zeros on its diagonal, and returns the largest magnitude in Q. */
FFM_INLINE float find_fixed_partners_by(const ffm_row *row, size_t tile, size_t width, int scales) {
    const size_t slots = row->slots, whole = slots / tile * tile, stride = row->stride;
    const int16_t *sources[Q_TILE];
    q_t partners[Q_TILE], peaks[2] = {q_splat(0), q_splat(0)};
    for (size_t column = 0; column < round_up(slots * width, Q_LANES); column += Q_LANES) {
        const q_t x = q_load(row->fixed_x + column);
        int16_t *target = (int16_t *)row->partners + column;
        find_sources(sources, row, column, tile, width);
        for (size_t a = 0; a < whole; a += tile) {
            load_partners(partners, sources, a * width, tile);
            for (size_t j = 0; j < tile; j++, target += stride) {
                peaks[j % 2] = q_max_abs(peaks[j % 2], partners[j]);
                q_store(target, scales ? q_mul(partners[j], x) : partners[j]);
            }
        }
        if (whole == slots) continue;
        load_partners(partners, sources, whole * width, tile);
        for (size_t j = 0; j + 1 < tile; j++, target += stride) {
            if (whole + j == slots) break; /* the rest are bits of the records' tails */
            peaks[j % 2] = q_max_abs(peaks[j % 2], partners[j]);
            q_store(target, scales ? q_mul(partners[j], x) : partners[j]);
        }
    }
    return q_largest(q_max_abs(peaks[0], peaks[1]));
}

NOINLINE float find_fixed_partners(const ffm_config *config, const ffm_row *row) {
#define LOOP(tile, width)                                                 \
    return row->has_equal_x ? find_fixed_partners_by(row, tile, width, 0) \
                            : find_fixed_partners_by(row, tile, width, 1)
    BY_WIDTH(config->width);
#undef LOOP
}

FFM_INLINE void clear_diagonal(int16_t *partners, size_t slots, size_t stride, size_t width) {
    for (size_t d = 0; d < width; d += 4)
        UNROLL_TWICE
        for (size_t at = d; at < slots * (stride + width); at += stride + width)
            memset(partners + at, 0, 4 * sizeof *partners);
}

static float peak_of_members(const ffm_config *config, const ffm_row *row, size_t output) {
    const size_t span = config->span, whole = span / Q_LANES * Q_LANES;
    q_t peak = q_splat(0);
    for (size_t i = 0; i < row->sum_count; i++)
        for (int32_t m = row->first[row->sums[i]]; m != NONE; m = row->next[m]) {
            const int16_t *const weights = (const int16_t *)(row->entries.records[m] + output);
            for (size_t at = 0; at < whole; at += Q_LANES) peak = q_max_abs(peak, q_load(weights + at));
            peak = q_max_abs(peak, q_first(q_load(weights + whole), span - whole));
        }
    return q_largest(peak);
}

static void square_fixed_partners(const ffm_config *config, ffm_row *row) {
    const float scale = row->largest_slot_x * row->largest_slot_x;
    for (size_t e = 0; e < row->entries.count; e++) {
        const int16_t *const partners = (int16_t *)row->partners + row->slot[e] * row->stride;
        WIDE(t) squares = WIDE(splat)(0);
        for (size_t at = 0; at < config->span; at += Q_LANES)
            squares = WIDE(add)(squares, q_dot(q_load(partners + at), q_load(partners + at)));
        row->grad_sq[e] = mean_square(config, row, e, WIDE(sum)(squares) * scale);
    }
}

/* weights += (gain * partner + decay * weight + dither) >> shift, with a dither in [0, 2^shift).
 * As in `step_dense`; the zeros of P and of the mask also spare the tail. */
FFM_INLINE void step_fixed_entries(const ffm_config *config, const ffm_row *row, size_t output,
                                   size_t registers, uint64_t random, int decays) {
    const size_t count = row->entries.count, span = config->span, width = config->width;
    const size_t stride = row->stride;
    char *const *const records = row->entries.records;
    const uint32_t *const slot = row->slot, *const factors = row->factors, *const shifts = row->shift;
    const uint32_t *const tails = row->tails;
    const int16_t *const matrix = (const int16_t *)row->partners, *const used = row->fixed_x;
    q_t noise = first_noise(random);
    for (size_t e = 0; e < count; e++, noise = next_noise(noise)) {
        int16_t *const weights = (int16_t *)(records[e] + output), *const own = weights + slot[e] * width;
        const int16_t *const partners = matrix + slot[e] * stride;
        const uint32_t shift = shifts[e];
        const q_t gain = q_splat((int16_t)factors[e]), decay = q_splat((int16_t)(factors[e] >> 16));
        const q_t dither = q_shift_unsigned(noise, 16 - shift);
        const fixed_tail tail = load_tail((char *)weights, span);
        if (decays) memcpy(row->spare, own, 2 * width);
        for (size_t at = 0; at < registers * Q_LANES; at += Q_LANES) {
            const q_t old = q_load(weights + at);
            q_t change = q_add(q_mul(q_load(partners + at), gain), dither);
            if (decays) change = q_add(change, q_mul(q_where(q_load(used + at), old), decay));
            q_store(weights + at, q_add_saturated(old, q_shift(change, shift)));
        }
        if (decays) memcpy(own, row->spare, 2 * width);
        step_tail((char *)weights, span, tail, tails + 2 * e);
    }
}

NOINLINE void write_fixed_steps(const ffm_config *config, const ffm_row *row, size_t output,
                                uint64_t random, int decays) {
    const size_t registers = round_up(config->span, Q_LANES) / Q_LANES, line = 32 / Q_LANES;
#define UNROLLED(lines) /* a constant unrolls the loop */ \
    else if (registers == lines * line) step_fixed_entries(config, row, output, lines * line, random, 0)
    if (decays) step_fixed_entries(config, row, output, registers, random, 1);
    UNROLLED(1);
    UNROLLED(2);
    UNROLLED(3);
    UNROLLED(4);
    UNROLLED(5);
    else step_fixed_entries(config, row, output, registers, random, 0);
#undef UNROLLED
    if (config->width == 4) step_within(config, row, output, 4, random >> 24, DITHERED);
    else step_within(config, row, output, config->width, random >> 24, DITHERED);
}

/* Q and the `totals` must be those of this output. */
static float step_fixed_ffm(const ffm_config *config, ffm_row *row, size_t output, float dloss,
                            uint64_t random) {
    float peak = find_fixed_partners(config, row);
    clear_diagonal((int16_t *)row->partners, row->slots, row->stride, config->width);
    if (row->sum_count) {
        peak = fmaxf(peak, peak_of_members(config, row, output));
        find_partners_within(row, output, config->width, FFM_I16);
    }
    const float partner_peak = peak * row->largest_slot_x;
    const float times = times_to_pay(config, row, dloss, partner_peak * partner_peak, random);
    if (times) square_fixed_partners(config, row);
    const float reach =
        plan_fixed_steps(config, row, output, dloss, times, peak, partner_peak, random);
    if (reach != 0) return reach;
    if (!to_factors(round_up(row->entries.count, PADDING), row->largest_slot_x, row->gain,
                    row->decay, row->factors, row->shift)) {
        find_rows(config, row, output);
        return step_float_ffm(config, row, output, dloss, random);
    }
    write_fixed_steps(config, row, output, random, times * config->l2 > 0);
    return 0;
}

#undef BY_WIDTH
