/* Fixed-point FFM.
 *
 * Stack the row's records by field, with zeros for a missing field. They form a matrix Q of
 * vectors, and the partners are its transpose P, with zeros on the diagonal:
 *
 *   Q = | a[a] a[b] a[c] tail |     P = |  0   b[a] c[a] 0 |     score = x^2 unit^2 <Q, P> / 2
 *       | b[a] b[b] b[c] tail |         | a[b]  0   c[b] 0 |     Q[i] += gain[i] * P[i]
 *       | c[a] c[b] c[c] tail |         | a[c] b[c]  0   0 |
 *
 * Scoring writes P to scratch. The update then runs along each record in whole registers. Where
 * P is 0 the step is 0, which spares the diagonal, the missing fields and the tail. A mask in the
 * row after P's last spares them from L2. */

FFM_INLINE size_t partner_stride(size_t span) { return ffm_round_up(span, 32); }

/* Row j is a mask that leaves out vector j of the 4 in a register. */
static const int16_t OFF_DIAGONAL[4][16] = {
    {0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1},
    {1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1},
    {1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1},
    {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0},
};

/* For a prefetch. Copies are in the cache, and their shared lines are not wanted. */
FFM_INLINE const char *uncopied_record(ffm_records table, size_t feature) {
    return table.shared + (feature > table.copied ? feature : table.copied) * table.stride;
}

/* Scoring alone starts to fetch these of the next row's records. */
FFM_INLINE void prefetch_records(const ffm_fixed_row *fixed, size_t start, size_t stop) {
    for (size_t e = start; e < stop && e < fixed->upcoming_count; e++) {
        const char *const record = uncopied_record(fixed->table, fixed->upcoming[e]);
        UNROLL_TWICE
        for (size_t at = 0; at < 2 * fixed->span; at += 64) ffm_prefetch(record + at);
    }
}

typedef struct {
    dot_t dot;
    q16_t peak;
} band_t;

/* Stores a tile of P. Its rows past the last field hold bits of tails, and not weights. */
FFM_INLINE q16_t keep_tile(int16_t *partners, size_t stride, const q16_t *tile, size_t rows,
                           q16_t peak) {
    q16_t own = q16_splat(0);
    for (size_t j = 0; j < rows; j++) {
        q16_store(partners + j * stride, tile[j]);
        own = j ? q16_max_abs(own, tile[j]) : q16_abs(tile[j]);
    }
    return q16_max(peak, own);
}

/* Makes `rows` rows of P from field a on, and adds their share of <Q, P> / 2: that of the tiles
 * left of the diagonal, and half of the one on it. */
FFM_INLINE band_t score_band(const int16_t *const *records, int16_t *partners, size_t stride,
                             size_t fields, size_t a, size_t rows, int learning, band_t band) {
    const int16_t *const own[4] = {records[a], records[a + 1], records[a + 2], records[a + 3]};
    q16_t tile[4];
    dot_t dots[4];
    for (size_t b = 0; b < a; b += 4) {
        q16_load_transposed(tile, records + b, 4 * a);
        for (size_t j = 0; j < 4; j++) dots[j] = dot_of(tile[j], q16_load(own[j] + 4 * b));
        band.dot = dot_join(band.dot, dot_join(dot_join(dots[0], dots[1]), dot_join(dots[2], dots[3])));
        if (learning) band.peak = keep_tile(partners + 4 * b, stride, tile, rows, band.peak);
    }
    q16_load_transposed(tile, own, 4 * a);
    for (size_t j = 0; j < 4; j++) {
        tile[j] = q16_where(q16_load(OFF_DIAGONAL[j]), tile[j]);
        dots[j] = dot_of(tile[j], q16_load(own[j] + 4 * a));
    }
    band.dot = dot_join(
        band.dot, dot_half(dot_join(dot_join(dots[0], dots[1]), dot_join(dots[2], dots[3]))));
    if (learning) band.peak = keep_tile(partners + 4 * a, stride, tile, rows, band.peak);
    for (size_t b = a + 4; learning && b < fields; b += 4) {
        q16_load_transposed(tile, records + b, 4 * a);
        band.peak = keep_tile(partners + 4 * b, stride, tile, rows, band.peak);
    }
    return band;
}

/* Width 4: a register holds 4 vectors, so P is made in tiles of 4 x 4. Returns <Q, P> / 2. */
FFM_INLINE float score_tiles(ffm_fixed_row *fixed, const int16_t *const *records, size_t fields,
                             int learning) {
    const size_t stride = partner_stride(fixed->span);
    int16_t *partners = fixed->partners;
    band_t band = {dot_zero(), q16_splat(0)};
    size_t a = 0;
    for (; a + 4 <= fields; a += 4, partners += 4 * stride) {
        if (!learning) prefetch_records(fixed, a, a + 4);
        band = score_band(records, partners, stride, fields, a, 4, learning, band);
    }
    if (fields - a == 1) band = score_band(records, partners, stride, fields, a, 1, learning, band);
    if (fields - a == 2) band = score_band(records, partners, stride, fields, a, 2, learning, band);
    if (fields - a == 3) band = score_band(records, partners, stride, fields, a, 3, learning, band);
    if (learning) fixed->peak = q16_largest(band.peak);
    else prefetch_records(fixed, a, fields);
    return dot_sum(band.dot);
}

/* On its own, so that its loops have all the registers. */
NOINLINE float score_tiles_to_learn(ffm_fixed_row *fixed, const int16_t *const *records,
                                    size_t fields) {
    return score_tiles(fixed, records, fields, 1);
}

/* Widths that are multiples of 8: P is made by copying. Returns <Q, P> / 2. */
FFM_INLINE float score_wide(ffm_fixed_row *fixed, const int16_t *const *records,
                            size_t fields, size_t width) {
    const size_t span = fixed->span, stride = partner_stride(span);
    dot_t total = dot_zero();
    q16_t peak = q16_splat(0);
    for (size_t a = 0; a < fields; a++) {
        int16_t *const partners = (int16_t *)fixed->partners + a * stride;
        for (size_t b = 0; b < fields; b++)
            for (size_t d = 0; d < width; d += 8)
                memcpy(partners + b * width + d, records[b] + a * width + d, 16);
        for (size_t d = 0; d < width; d += 8) memset(partners + a * width + d, 0, 16);
    }
    for (size_t a = 0; a < fields; a++) {
        const int16_t *const partners = (int16_t *)fixed->partners + a * stride;
        dot_t own = dot_zero();
        if (!fixed->learning) prefetch_records(fixed, a, a + 1);
        for (size_t at = 0; at < span; at += 16) {
            own = dot_add(own, q16_load(partners + at), q16_load(records[a] + at));
            peak = q16_max_abs(peak, q16_load(partners + at));
        }
        total = dot_join(total, own);
    }
    fixed->peak = q16_largest(peak);
    return 0.5f * dot_sum(total);
}

FFM_INLINE void find_records(const ffm_fixed_row *fixed, int has_copies) {
    ffm_records table = fixed->table;
    if (!has_copies) table.copied = 0; /* a constant spares the test for each entry */
    UNROLL_TWICE
    for (size_t e = 0; e < fixed->count; e++) {
        int16_t *const record = (int16_t *)record_at(table, fixed->features[e]);
        fixed->records[e] = record;
        take_tail(fixed, e, record, fixed->span, 1);
    }
}

static int score_fixed_ffm(const ffm_config *config, ffm_fixed_row *fixed, float *score) {
    const size_t width = config->width, fields = (uint32_t)fixed->span / (uint32_t)width;
    const int16_t *const zeros = (const int16_t *)fixed->scratch;
    const float scale = fixed->value * fixed->unit;
    lay_out(fixed, fields);
    const ffm_fixed_row row = *fixed; /* a copy that no store can alias */
    const int16_t **const by_field = (const int16_t **)row.records + ffm_round_up(row.count, 16);
    for (size_t f = 0; f < fields; f += 4)
        by_field[f] = by_field[f + 1] = by_field[f + 2] = by_field[f + 3] = zeros;
    if (row.table.copied) find_records(&row, 1);
    else find_records(&row, 0);
    if (row.consecutive) memcpy(by_field + row.fields[0], row.records, row.count * sizeof(void *));
    for (size_t e = 0; e < row.count && !row.consecutive; e++) {
        if (by_field[row.fields[e]] != zeros) return 0; /* a field has several entries */
        by_field[row.fields[e]] = row.records[e];
    }
    const float pairs = width == 8     ? score_wide(fixed, by_field, fields, 8)
                        : width == 16  ? score_wide(fixed, by_field, fields, 16)
                        : width > 4    ? score_wide(fixed, by_field, fields, width)
                        : row.learning ? score_tiles_to_learn(fixed, by_field, fields)
                                       : score_tiles(fixed, by_field, fields, 0);
    *score = linear_score(fixed) + pairs * scale * scale;
    return 1;
}

FFM_INLINE const int16_t *partners_of(const ffm_fixed_row *fixed, size_t entry) {
    return (const int16_t *)fixed->partners + fixed->fields[entry] * partner_stride(fixed->span);
}

static int prepare_fixed_ffm(const ffm_config *config, ffm_fixed_row *fixed, float dloss,
                             uint64_t random) {
    const size_t count = fixed->count;
    const float mean = count > 1 ? 1 / (float)((count - 1) * config->factors) : 0;
    const float times = times_to_pay(config, fixed, dloss, fixed->peak * fixed->peak, random);
    for (size_t e = 0; e < count && times; e++) {
        const int16_t *const partners = partners_of(fixed, e);
        dot_t squares = dot_zero();
        for (size_t at = 0; at < fixed->span; at += 16)
            squares = dot_add(squares, q16_load(partners + at), q16_load(partners + at));
        fixed->grad_sq[e] = dot_sum(squares) * mean;
    }
    fixed->width = config->width;
    return plan_steps(config, fixed, dloss, times, 1, 0, fixed->peak, random);
}

FFM_INLINE void step_line(int16_t *weights, const int16_t *partners, const int16_t *mask,
                          step_t step, int decays) {
#if WIDEST == 16
    if (!decays) {
        q32_step(weights, partners, step.gain, step.dither, step.shift);
        return;
    }
#endif
    for (size_t at = 0; at < 32; at += 16) {
        const q16_t old = q16_load(weights + at), partner = q16_load(partners + at);
        q16_t rest = step.dither;
        if (decays) rest = q16_add(rest, q16_mul(q16_where(q16_load(mask + at), old), step.decay));
        q16_store(weights + at, stepped(old, partner, rest, step));
    }
}

FFM_INLINE void fill_mask(int16_t *mask, size_t field, size_t width, int value) {
    for (size_t d = 0; d < width; d += 4) memset(mask + field * width + d, value, 8);
}

/* Each entry also starts to fetch one of the next row's records. Any sooner, they would push
 * this row's records and partners out of the L1 cache. */
FFM_INLINE void step_records(const ffm_fixed_row *shared_fixed, size_t lines, uint64_t random,
                             int decays) {
    const ffm_fixed_row fixed = *shared_fixed; /* a copy that no store can alias */
    const size_t last_upcoming = fixed.upcoming_count - 1;
    const size_t width = fixed.width, stride = 32 * lines;
    int16_t *const mask = (int16_t *)fixed.partners + (decays ? fixed.span / width * stride : 0);
    q16_t noise = first_noise(random);
    if (decays) memset(mask, 0, 2 * stride);
    for (size_t e = 0; decays && e < fixed.count; e++) fill_mask(mask, fixed.fields[e], width, 1);
    for (size_t e = 0; e < fixed.count; e++, noise = next_noise(noise)) {
        int16_t *const record = fixed.records[e];
        const int16_t *const partners = (int16_t *)fixed.partners + fixed.fields[e] * stride;
        const step_t step = step_of(&fixed, e, noise);
        const float linear = load_tail(record, fixed.span).linear + fixed.linear[e];
        const uint32_t upcoming = fixed.upcoming[e < last_upcoming ? e : last_upcoming];
        const char *const next = uncopied_record(fixed.table, upcoming);
        if (decays) fill_mask(mask, fixed.fields[e], width, 0);
        for (size_t line = 0; line < lines; line++) {
            ffm_prefetch(next + 64 * line);
            step_line(record + 32 * line, partners + 32 * line, mask + 32 * line, step, decays);
        }
        if (decays) fill_mask(mask, fixed.fields[e], width, 1);
        store_tail(record, fixed.span, linear, fixed.accumulators[e]);
    }
}

static void update_fixed_ffm(ffm_fixed_row *fixed, uint64_t random) {
    const size_t lines = partner_stride(fixed->span) / 32;
    if (fixed->decays) step_records(fixed, lines, random, 1);
    else if (lines == 2) step_records(fixed, 2, random, 0); /* a constant unrolls the loop */
    else if (lines == 3) step_records(fixed, 3, random, 0);
    else if (lines == 4) step_records(fixed, 4, random, 0);
    else if (lines == 5) step_records(fixed, 5, random, 0);
    else if (lines == 6) step_records(fixed, 6, random, 0);
    else step_records(fixed, lines, random, 0);
}
