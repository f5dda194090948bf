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
 * P is 0 the step is 0, which spares the diagonal, the missing fields and the tail. */

FFM_INLINE size_t partner_stride(size_t span) { return ffm_round_up(span, 32); }

/* Row j is a mask that leaves out vector j of the 4 in a register. */
static const int16_t OFF_DIAGONAL[4][16] = {
    {0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1},
    {1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1},
    {1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1},
    {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0},
};

/* Starts to fetch the next few of the next row's records. In learning that waits for the update:
 * any sooner, they would push this row's records and partners out of the L1 cache. */
FFM_INLINE void prefetch_records(ffm_fixed_row *fixed, size_t count) {
    for (; count && fixed->prefetch < fixed->prefetch_end; count--) {
        const char *const record = record_at(fixed->table, *fixed->prefetch++);
        for (size_t at = 0; at < 2 * fixed->span + sizeof(ffm_tail); at += 64)
            ffm_prefetch(record + at);
    }
}

/* Width 4: a register holds 4 vectors, so P is made in tiles of 4 x 4. Returns <Q, P> / 2, from
 * the tiles below the diagonal and half of those on it. */
FFM_INLINE float score_tiles(ffm_fixed_row *fixed, const int16_t *const *records,
                             size_t fields, int learning) {
    const size_t stride = partner_stride(fixed->span);
    dot_t below[2] = {dot_zero(), dot_zero()}, diagonal = dot_zero();
    q16_t peak = q16_splat(0), tile[4];
    for (size_t a = 0; a < fields; a += 4) {
        const int16_t *const own[4] = {records[a], records[a + 1], records[a + 2], records[a + 3]};
        int16_t *const partners = (int16_t *)fixed->partners + a * stride;
        q16_t peaks[4] = {peak, peak, peak, peak};
        if (!learning) prefetch_records(fixed, 4);
#define KEEP(j, b)                                            \
    if (learning) {                                           \
        q16_store(partners + j * stride + 4 * b, tile[j]);    \
        peaks[j] = q16_max_abs(peaks[j], tile[j]);            \
    }
        for (size_t b = 0; b < a; b += 4) {
            q16_load_transposed(tile, records + b, 4 * a);
            for (size_t j = 0; j < 4; j++) {
                below[j % 2] = dot_add(below[j % 2], tile[j], q16_load(own[j] + 4 * b));
                KEEP(j, b)
            }
        }
        q16_load_transposed(tile, own, 4 * a);
        for (size_t j = 0; j < 4; j++) {
            tile[j] = q16_where(q16_load(OFF_DIAGONAL[j]), tile[j]);
            diagonal = dot_add(diagonal, tile[j], q16_load(own[j] + 4 * a));
            KEEP(j, a)
        }
        for (size_t b = a + 4; learning && b < fields; b += 4) {
            q16_load_transposed(tile, records + b, 4 * a);
            for (size_t j = 0; j < 4; j++) KEEP(j, b)
        }
#undef KEEP
        for (size_t j = 0; j < 4; j++) /* past the last field, P holds bits of tails */
            if (a + j < fields) peak = q16_max_abs(peak, peaks[j]);
    }
    if (learning) fixed->peak = q16_largest(peak);
    return dot_sum(below[0]) + dot_sum(below[1]) + 0.5f * dot_sum(diagonal);
}

/* Widths that are multiples of 8: P is made by copying. Returns <Q, P> / 2. */
FFM_INLINE float score_wide(ffm_fixed_row *fixed, const int16_t *const *records,
                            size_t fields, size_t width) {
    const size_t span = fixed->span, stride = partner_stride(span);
    dot_t total = dot_zero();
    q16_t peak = q16_splat(0);
    for (size_t a = 0; a < fields; a++) {
        int16_t *const partners = (int16_t *)fixed->partners + a * stride;
        q16_store(partners + (span - 1) / 16 * 16, q16_splat(0));
        for (size_t b = 0; b < fields; b++)
            for (size_t d = 0; d < width; d += 8)
                memcpy(partners + b * width + d, records[b] + a * width + d, 16);
        for (size_t d = 0; d < width; d += 8) memset(partners + a * width + d, 0, 16);
    }
    for (size_t a = 0; a < fields; a++) {
        const int16_t *const partners = (int16_t *)fixed->partners + a * stride;
        dot_t own = dot_zero();
        prefetch_records(fixed, !fixed->learning);
        for (size_t at = 0; at < span; at += 16) {
            own = dot_add(own, q16_load(partners + at), q16_load(records[a] + at));
            peak = q16_max_abs(peak, q16_load(partners + at));
        }
        total = dot_join(total, own);
    }
    fixed->peak = q16_largest(peak);
    return 0.5f * dot_sum(total);
}

static int score_fixed_ffm(const ffm_config *config, ffm_fixed_row *fixed, float *score) {
    const size_t width = config->width, fields = fixed->span / width;
    const int16_t *const zeros = (const int16_t *)fixed->scratch;
    const float scale = fixed->value * fixed->unit;
    lay_out(fixed);
    const int16_t **const by_field = fixed->partners;
    fixed->partners = by_field + ffm_round_up(fields, 8);
    size_t present = 0;
    for (size_t f = 0; f < ffm_round_up(fields, 4); f++) by_field[f] = zeros;
    const ffm_fixed_row row = *fixed; /* a copy that no store can alias */
    float linear = 0;
    for (size_t e = 0; e < row.count; e++)
        row.records[e] = (int16_t *)record_at(row.table, row.features[e]);
    for (size_t e = 0; e < row.count; e++) by_field[row.fields[e]] = row.records[e];
    for (size_t f = 0; f < ffm_round_up(fields, 4); f++) present += by_field[f] != zeros;
    if (present < fixed->count) return 0; /* a field has several entries */
    const float pairs = width == 8        ? score_wide(fixed, by_field, fields, 8)
                        : width == 16     ? score_wide(fixed, by_field, fields, 16)
                        : width > 4       ? score_wide(fixed, by_field, fields, width)
                        : fixed->learning ? score_tiles(fixed, by_field, fields, 1)
                                          : score_tiles(fixed, by_field, fields, 0);
    for (size_t e = 0; e < row.count; e++)
        linear += take_tail(&row, e, row.records[e], row.span, row.learning);
    *score = linear * row.value + pairs * scale * scale;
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
    return plan_steps(config, fixed, dloss, times, 1, 0, fixed->peak, random);
}

FFM_INLINE void step_records(const ffm_fixed_row *shared_fixed, uint64_t random, int decays) {
    ffm_fixed_row fixed = *shared_fixed; /* a copy that no store can alias */
    q16_t noise = first_noise(random);
    for (size_t e = 0; e < fixed.count; e++, noise = next_noise(noise)) {
        int16_t *const record = fixed.records[e];
        const int16_t *const partners = partners_of(&fixed, e);
        const step_t step = step_of(&fixed, e, noise);
        const float linear = load_tail(record, fixed.span).linear + fixed.linear[e];
        prefetch_records(&fixed, 1);
        for (size_t at = 0; at < fixed.span; at += 16) {
            const q16_t old = q16_load(record + at), partner = q16_load(partners + at);
            const q16_t own = q16_mul(q16_where(partner, old), step.decay);
            q16_store(record + at,
                      stepped(old, partner, decays ? q16_add(own, step.dither) : step.dither, step));
        }
        store_tail(record, fixed.span, linear, fixed.accumulators[e]);
    }
}

static void update_fixed_ffm(ffm_fixed_row *fixed, uint64_t random) {
    if (fixed->decays) step_records(fixed, random, 1);
    else step_records(fixed, random, 0);
}
