/* FFM, in floats.
 *
 * Stack the slots' vectors (see row.h), with zeros for a missing field. They form a matrix Q. The
 * partners are its transpose P, times the x of each column's slot, with zeros on the diagonal:
 *
 *   Q = | a[a] a[b] a[c] |     P = |  0   b[a] c[a] |     score = the sum of x[i] <Q[i], P[i]> / 2
 *       | b[a] b[b] b[c] |         | a[b]  0   c[b] |     Q[i] += gain[i] * P[i]
 *       | c[a] c[b] c[c] |         | a[c] b[c]  0   |
 *
 * Scoring transposes half of Q, and stores nothing. A step writes P, and then runs along each
 * entry's record in whole registers.
 *
 * A row of Q is the record itself where that is possible. It is a copy for a sum, for a sparse row,
 * and for 16-bit weights. The pairs within a field are apart from all this. */

/* Expands LOOP(slots), which the caller defines. A short row's loops would be mostly overhead, if
 * a constant did not unroll them. */
#define BY_SLOTS(slots)           \
    switch (slots) {              \
    case 2: LOOP(2); break;       \
    case 3: LOOP(3); break;       \
    case 4: LOOP(4); break;       \
    case 5: LOOP(5); break;       \
    case 6: LOOP(6); break;       \
    case 7: LOOP(7); break;       \
    case 8: LOOP(8); break;       \
    case 9: LOOP(9); break;       \
    case 10: LOOP(10); break;     \
    case 11: LOOP(11); break;     \
    case 12: LOOP(12); break;     \
    default: LOOP(slots);         \
    }

/* For a width above 4: calls the function with the widest registers that divide it. */
#define FOR_WIDE_VECTORS(name, row, width)                       \
    ((width) == 8            ? MEDIUM(name)(row, row->slots, 1, 8)   \
     : (width) == 16         ? WIDE(name)(row, row->slots, 1, 16)    \
     : (width) % 16 == 0     ? WIDE(name)(row, row->slots, 1, width) \
                             : MEDIUM(name)(row, row->slots, 1, width))

/* Takes a run of `count` weights with the widest registers, and its end with narrower ones. */
#define RUN(name, count, ...)                                  \
    do {                                                       \
        size_t done = WIDE(name)(0, count, __VA_ARGS__);       \
        if (WIDEST > 8 && done + 8 <= (count))                 \
            done = MEDIUM(name)(done, done + 8, __VA_ARGS__);  \
        if (WIDEST > 4 && done < (count))                      \
            v4_##name(done, done + 4, __VA_ARGS__);            \
    } while (0)

FFM_INLINE void add_entry(const ffm_row *row, size_t entry, size_t output, float *sum, size_t width,
                          int first, ffm_storage storage) {
    const char *const record = row->entries.records[entry] + output;
    const size_t slots = row->slots, own = row->slot[entry];
    const uint32_t *const offset = row->offset;
    const float share = row->share[entry];
    fetch_lines(row->entries.upcoming, row->is_dense ? 2 : 6);
    if (row->is_dense) {
        RUN(add_run, slots * width, sum, record, 0, share, first, storage);
        return;
    }
    /* Its vector for its own field is not needed, and may be in no cache. */
    const size_t other = offset[own ? 0 : slots - 1];
    for (size_t s = 0; s < slots; s++) {
        const size_t start = s == own ? other : offset[s];
        RUN(add_run, width, sum + s * width, record, start, share, first, storage);
    }
}

FFM_INLINE void sum_slot(const ffm_row *row, size_t slot, size_t output, float *sum, size_t width,
                         ffm_storage storage) {
    const int32_t first = row->first[slot];
    add_entry(row, (size_t)first, output, sum, width, 1, storage);
    for (int32_t m = row->next[first]; m != NONE; m = row->next[m])
        add_entry(row, (size_t)m, output, sum, width, 0, storage);
}

FFM_INLINE void point_at_records(ffm_row *row, size_t output) {
    char *const *const records = row->entries.records;
    const size_t count = row->entries.count;
    const uint32_t *const slot = row->slot;
    const char **const rows = row->rows;
    if (row->is_in_order && !output) {
        memcpy(rows, records, count * sizeof *rows);
        return;
    }
    UNROLL_TWICE
    for (size_t e = 0; e < count; e++) rows[slot[e]] = records[e] + output;
}

FFM_INLINE void find_rows_in(ffm_row *row, size_t output, size_t width, ffm_storage storage) {
    const int copies_all = storage != FFM_F32 || !row->is_dense;
    if (!copies_all) point_at_records(row, output);
    for (size_t i = 0; i < (copies_all ? row->slots : row->sum_count); i++) {
        const size_t slot = copies_all ? i : row->sums[i];
        float *const copy = row->copies + i * row->stride;
        if (row->first[slot] == NONE) continue;
        sum_slot(row, slot, output, copy, width, storage);
        row->rows[slot] = (const char *)copy;
    }
}

/* Sets the rows of Q. */
static void find_rows(const ffm_config *config, ffm_row *row, size_t output) {
    const size_t width = config->width;
    if (config->storage == FFM_F16) find_rows_in(row, output, width, FFM_F16);
    else if (config->storage == FFM_I16 && width == 4) find_rows_in(row, output, 4, FFM_I16);
    else if (config->storage == FFM_I16) find_rows_in(row, output, width, FFM_I16);
    else if (width == 4) find_rows_in(row, output, 4, FFM_F32);
    else find_rows_in(row, output, width, FFM_F32);
}

/* The pairs of a slot's members, as FM takes them. It sets the row's `totals`. */
FFM_INLINE float score_within_in(ffm_row *row, size_t output, size_t width, ffm_storage storage) {
    v4_t pairs = v4_splat(0);
    for (size_t i = 0; i < row->sum_count; i++) {
        const size_t slot = row->sums[i];
        for (size_t d = 0; d < width; d += 4) {
            v4_t total = v4_splat(0);
            for (int32_t m = row->first[slot]; m != NONE; m = row->next[m]) {
                const char *const record = row->entries.records[m] + output;
                const v4_t weights = v4_load_weights(record, row->offset[slot] + d, storage);
                const v4_t scaled = v4_mul(weights, v4_splat(row->x[m]));
                pairs = v4_fma(scaled, total, pairs), total = v4_add(total, scaled);
            }
            v4_store(row->totals + slot * width + d, total);
        }
    }
    return v4_sum(pairs);
}

static float score_within(const ffm_config *config, ffm_row *row, size_t output) {
    if (config->storage == FFM_F16) return score_within_in(row, output, config->width, FFM_F16);
    if (config->storage == FFM_I16) return score_within_in(row, output, config->width, FFM_I16);
    return score_within_in(row, output, config->width, FFM_F32);
}

/* In units squared. */
static float score_float_ffm(const ffm_config *config, ffm_row *row, size_t output) {
    const float within = row->sum_count ? score_within(config, row, output) : 0;
    if (config->storage == FFM_F32 && row->is_dense && !row->sum_count) point_at_records(row, output);
    else find_rows(config, row, output);
    if (config->width > 4) return within + FOR_WIDE_VECTORS(score_matrix, row, config->width);
#define LOOP(slots) return within + WIDE(score_matrix)(row, slots, WIDEST / 4, 4)
    BY_SLOTS(row->slots)
#undef LOOP
}

/* Sets each member's `within`: its slot's total less itself. */
FFM_INLINE void find_partners_within(ffm_row *row, size_t output, size_t width,
                                     ffm_storage storage) {
    for (size_t i = 0; i < row->sum_count; i++) {
        const size_t slot = row->sums[i];
        for (int32_t m = row->first[slot]; m != NONE; m = row->next[m])
            for (size_t d = 0; d < width; d += 4) {
                const char *const record = row->entries.records[m] + output;
                const v4_t own = v4_load_weights(record, row->offset[slot] + d, storage);
                const v4_t total = v4_load(row->totals + slot * width + d);
                v4_store(row->within + (size_t)m * width + d,
                         v4_fnma(v4_splat(row->x[m]), own, total));
            }
    }
}

/* An entry's grad_sq, given the sum of the squares in its row of P. */
FFM_INLINE float mean_square(const ffm_config *config, const ffm_row *row, size_t entry,
                             float squares) {
    size_t vectors = row->used_slots - 1;
    if (row->sum_count && is_member(row, entry)) {
        const float *const within = row->within + entry * config->width;
        for (size_t d = 0; d < config->width; d += 4)
            squares += v4_sum(v4_mul(v4_load(within + d), v4_load(within + d)));
        vectors++;
    }
    return vectors ? squares / (float)(vectors * config->factors) : 0;
}

static void square_partners(const ffm_config *config, ffm_row *row) {
    const size_t count = row->slots * config->width;
    for (size_t e = 0; e < row->entries.count; e++) {
        const float *const partners = row->partners + row->slot[e] * row->stride;
        WIDE(t) squares = WIDE(splat)(0);
        for (size_t at = 0; at < count; at += WIDEST) {
            const WIDE(t) some = WIDE(load_first)(partners + at, count - at < WIDEST ? count - at : WIDEST);
            squares = WIDE(fma)(some, some, squares);
        }
        row->grad_sq[e] = mean_square(config, row, e, WIDE(sum)(squares));
    }
}

/* Steps each member's vector for its own field. */
FFM_INLINE void step_within(const ffm_config *config, const ffm_row *row, size_t output,
                            size_t width, uint64_t random, step_mode mode) {
    step_size step = first_step(config, random);
    for (size_t i = 0; i < row->sum_count; i++) {
        const size_t slot = row->sums[i];
        for (int32_t m = row->first[slot]; m != NONE; m = row->next[m]) {
            next_step(&step, row->gain, row->decay, (size_t)m);
            RUN(step_run, width, &step, row->entries.records[m] + output, row->offset[slot],
                row->within + (size_t)m * width, NULL, mode, 1);
        }
    }
}

/* Where P is 0 the step is 0, which spares an entry's own field and the missing ones. To spare
 * them from L2 too, the missing ones have a mask, and the own field's vector is put back. */
FFM_INLINE void step_dense(const step_size *step, char *record, size_t own, size_t span,
                           const float *partners, const float *used, float *spare, size_t width,
                           step_mode mode, int decays) {
    const size_t size = mode == DITHERED ? sizeof(int16_t) : sizeof(float), bytes = width * size;
    char *const vector = record + own * size;
    char *const sums = vector + step->accumulators * sizeof(float);
    if (decays) memcpy(spare, vector, bytes);
    if (decays && mode == ADAGRAD) memcpy(spare + width, sums, bytes);
    RUN(step_run, span, step, record, 0, partners, used, mode, decays);
    if (decays) memcpy(vector, spare, bytes);
    if (decays && mode == ADAGRAD) memcpy(sums, spare + width, bytes);
}

FFM_INLINE void step_entries(const ffm_config *config, const ffm_row *row, size_t output,
                             size_t slots, size_t width, uint64_t random, step_mode mode,
                             int decays, int dense) {
    const size_t count = row->entries.count, stride = matrix_stride(slots, width);
    char *const *const records = row->entries.records;
    const uint32_t *const offset = row->offset, *const slot = row->slot;
    const float *const matrix = row->partners, *const gain = row->gain, *const decay = row->decay;
    step_size step = first_step(config, random);
    for (size_t e = 0; e < count; e++) {
        char *const record = records[e] + output;
        const size_t own = slot[e];
        const float *const partners = matrix + own * stride;
        next_step(&step, gain, decay, e);
        if (dense)
            step_dense(&step, record, own * width, slots * width, partners, row->lane_l2, row->spare,
                       width, mode, decays);
        for (size_t s = 0; s < slots && !dense; s++)
            if (s != own)
                RUN(step_run, width, &step, record, offset[s], partners + s * width, NULL, mode, decays);
        if (mode == DITHERED)
            step_tail(record, config->span, load_tail(record, config->span), row->tails + 2 * e);
    }
}

FFM_INLINE void write_steps(const ffm_config *config, const ffm_row *row, size_t output,
                            uint64_t random, step_mode mode, int decays) {
    const size_t width = config->width, slots = row->slots;
    const int dense = row->is_dense;
#define LOOP(slots) step_entries(config, row, output, slots, 4, random, mode, 0, 1)
    if (width == 4 && dense && !decays && mode == ADAGRAD) BY_SLOTS(slots)
    else if (width == 4 && dense && !decays) LOOP(slots);
    else if (width == 4 && !decays) step_entries(config, row, output, slots, 4, random, mode, 0, 0);
    else if (width == 4) step_entries(config, row, output, slots, 4, random, mode, 1, dense);
    else if (!decays) step_entries(config, row, output, slots, width, random, mode, 0, dense);
    else step_entries(config, row, output, slots, width, random, mode, 1, dense);
#undef LOOP
    if (row->sum_count && width == 4) step_within(config, row, output, 4, random >> 24, mode);
    else if (row->sum_count) step_within(config, row, output, width, random >> 24, mode);
}

/* The largest magnitude among the vectors that the row's step changes. */
static float peak_of_entries(const ffm_config *config, const ffm_row *row, size_t output) {
    v4_t peak = v4_splat(0);
    for (size_t e = 0; e < row->entries.count; e++)
        for (size_t s = 0; s < row->slots; s++)
            for (size_t d = 0; d < config->width && row->first[s] != NONE; d += 4) {
                const char *const record = row->entries.records[e] + output;
                peak = v4_max_abs(peak, v4_load_weights(record, row->offset[s] + d, FFM_I16));
            }
    return v4_largest(peak);
}

static float step_converted_ffm(const ffm_config *config, ffm_row *row, size_t output, float dloss,
                                uint64_t random) {
    const float peak = peak_of_entries(config, row, output);
    const float partner_peak = peak * row->largest_slot_x;
    const float times = times_to_pay(config, row, dloss, partner_peak * partner_peak, random);
    find_partners_within(row, output, config->width, FFM_I16);
    if (times) square_partners(config, row);
    const float reach =
        plan_fixed_steps(config, row, output, dloss, times, peak, partner_peak, random);
    if (reach == 0) write_steps(config, row, output, random, DITHERED, times * config->l2 > 0);
    return reach;
}

/* Q and the `totals` must be those of this output. */
static float step_float_ffm(const ffm_config *config, ffm_row *row, size_t output, float dloss,
                            uint64_t random) {
#define LOOP(slots) WIDE(find_partners)(row, slots, WIDEST / 4, 4)
    if (config->width > 4) FOR_WIDE_VECTORS(find_partners, row, config->width);
    else BY_SLOTS(row->slots)
#undef LOOP
    if (config->storage == FFM_I16) return step_converted_ffm(config, row, output, dloss, random);
    step_linear(config, row, output, dloss);
    find_partners_within(row, output, config->width, FFM_F32);
    if (config->rule == FFM_PER_FEATURE) square_partners(config, row);
    plan_float_steps(config, row, output, dloss);
    if (config->rule == FFM_PER_WEIGHT) write_steps(config, row, output, 0, ADAGRAD, config->l2 > 0);
    else write_steps(config, row, output, 0, ADD, config->l2 > 0);
    return 0;
}
