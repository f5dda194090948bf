/* FM. loops.h has its loops. */

/* They are so short that a constant width, at the common sizes, pays. */
#define BY_WIDTH(name, width)                                \
    if ((width) == 4) LOOP(v4_##name, 4);                    \
    else if ((width) == 8) LOOP(MEDIUM(name), 8);            \
    else if ((width) == 16) LOOP(WIDE(name), 16);            \
    else if ((width) % WIDEST == 0) LOOP(WIDE(name), width); \
    else LOOP(MEDIUM(name), width)

FFM_INLINE float score_fm_in(ffm_row *row, size_t output, size_t width, ffm_storage storage,
                             int finds_peak) {
#define LOOP(loop, width) return loop(row, output, width, storage, finds_peak)
    BY_WIDTH(score_fm, width);
#undef LOOP
}

/* In units squared. */
static float score_fm(const ffm_config *config, ffm_row *row, size_t output, int learning) {
    const size_t width = config->width;
    if (config->storage == FFM_F32) return score_fm_in(row, output, width, FFM_F32, 0);
    if (config->storage == FFM_F16) return score_fm_in(row, output, width, FFM_F16, 0);
    if (learning) return score_fm_in(row, output, width, FFM_I16, 1);
    return score_fm_in(row, output, width, FFM_I16, 0);
}

/* With values of 1, the sum can be made in integers. It overflows 16 bits, but the sum of the high
 * bytes of so many entries does not, and the wrapped sum gives the rest. */
FFM_INLINE int sums_in_integers(const ffm_config *config, const ffm_row *row) {
    return config->storage == FFM_I16 && !config->fields && config->width % Q_LANES == 0 &&
           !row->entries.values && row->entries.count <= 256;
}

/* The whole score, as (sum^2 - sum of squares) / 2 and the linear term. It sets what score_fm does. */
FFM_INLINE float score_fm_in_integers(const ffm_config *config, ffm_row *row, size_t output,
                                      size_t width) {
    char *const *const records = row->entries.records;
    const size_t count = row->entries.count;
    const float x = row->entries.scale;
    WIDE(t) squares = WIDE(splat)(0), sum_squared = squares;
    q_t peak = q_splat(0);
    float linear = 0;
    for (size_t at = 0; at < width; at += Q_LANES) {
        q_t wrapped = q_splat(0), high = wrapped;
        int16_t low_lanes[Q_LANES], high_lanes[Q_LANES];
        const int takes_linear = at == 0 && config->has_linear;
        for (size_t e = 0; e < count; e++) {
            const q_t weights = q_load((const int16_t *)(records[e] + output) + at);
            wrapped = q_add(wrapped, weights), high = q_add(high, q_shift(weights, 8));
            squares = WIDE(add)(squares, q_dot(weights, weights)), peak = q_max_abs(peak, weights);
            if (takes_linear) linear += load_tail(records[e] + output, width).linear;
        }
        q_store(low_lanes, wrapped), q_store(high_lanes, high);
        for (size_t i = 0; i < Q_LANES; i++)
            row->sum[at + i] = x * (float)(high_lanes[i] * 256 + (uint16_t)(low_lanes[i] - high_lanes[i] * 256));
        for (size_t i = at; i < at + Q_LANES; i += WIDEST)
            sum_squared = WIDE(fma)(WIDE(load)(row->sum + i), WIDE(load)(row->sum + i), sum_squared);
    }
    row->peak = q_largest(peak);
    const float pairs = 0.5f * WIDE(sum)(WIDE(fnma)(WIDE(splat)(x * x), squares, sum_squared));
    return x * linear + (count > 1 ? pairs : 0) * config->unit * config->unit;
}

FFM_INLINE void square_fm_partners(const ffm_config *config, ffm_row *row, size_t output,
                                   ffm_storage storage) {
#define LOOP(loop, width) loop(config, row, output, width, storage)
    BY_WIDTH(square_fm_partners, config->width);
#undef LOOP
}

FFM_INLINE void step_fm_by(const ffm_config *config, const ffm_row *row, size_t output,
                           uint64_t random, step_mode mode, int decays) {
#define LOOP(loop, width) loop(config, row, output, width, random, mode, decays)
    BY_WIDTH(step_fm, config->width);
#undef LOOP
}

/* As `step_fixed_entries` of FFM. The partner is the row's sum less the entry's own x * v, and the
 * latter has been folded into the decay. */
FFM_INLINE void step_fm_in_integers(const ffm_row *row, size_t output, size_t width, uint64_t random) {
    const size_t count = row->entries.count;
    char *const *const records = row->entries.records;
    const uint32_t *const factors = row->factors, *const shifts = row->shift, *const tails = row->tails;
    const int16_t *const sum = row->fixed_sum;
    q_t noise = first_noise(random);
    for (size_t e = 0; e < count; e++, noise = next_noise(noise)) {
        int16_t *const weights = (int16_t *)(records[e] + output);
        const uint32_t shift = shifts[e];
        const q_t gain = q_splat((int16_t)factors[e]), decay = q_splat((int16_t)(factors[e] >> 16));
        const q_t dither = q_shift_unsigned(noise, 16 - shift);
        for (size_t at = 0; at < width; at += Q_LANES) {
            const q_t old = q_load(weights + at);
            const q_t change = q_add(q_add(q_mul(q_load(sum + at), gain), dither), q_mul(old, decay));
            q_store(weights + at, q_add_saturated(old, q_shift(change, shift)));
        }
        step_tail((char *)weights, width, load_tail((char *)weights, width), tails + 2 * e);
    }
}

/* Returns 0 if the steps are too long for integers. */
FFM_INLINE int plan_fm_in_integers(const ffm_config *config, ffm_row *row, float partner_peak) {
    const size_t padded = round_up(row->entries.count, PADDING);
    const float unit = (partner_peak + 1) / INT16_MAX, *restrict const x = row->x;
    const float *restrict const gain = row->gain, *restrict const decay = row->decay;
    float *restrict const folded = row->own_share;
    float scaled[Q_LANES];
    for (size_t e = 0; e < padded; e++) folded[e] = decay[e] - gain[e] * x[e];
    for (size_t at = 0; at < config->width; at += Q_LANES) {
        for (size_t i = 0; i < Q_LANES; i += WIDEST)
            WIDE(store)(scaled + i, WIDE(mul)(WIDE(load)(row->sum + at + i), WIDE(splat)(1 / unit)));
        q_store(row->fixed_sum + at, q_round(scaled));
    }
    return to_factors(padded, unit, gain, folded, row->factors, row->shift);
}

static float step_fixed_fm(const ffm_config *config, ffm_row *row, size_t output, float dloss,
                           uint64_t random) {
    const float own_peak = row->largest_x * row->peak;
    v4_t squares = v4_splat(0), peak = squares;
    for (size_t d = 0; d < config->width; d += 4) {
        const v4_t sum = v4_load(row->sum + d);
        squares = v4_fma(sum, sum, squares), peak = v4_max_abs(peak, sum);
    }
    const float partner_sq = (v4_sum(squares) + own_peak * own_peak) / (float)config->factors;
    const float times = times_to_pay(config, row, dloss, partner_sq, random);
    if (times) square_fm_partners(config, row, output, FFM_I16);
    const float partner_peak = v4_largest(peak) + own_peak;
    const float reach =
        plan_fixed_steps(config, row, output, dloss, times, row->peak, partner_peak, random);
    if (reach != 0) return reach;
    if (config->width % Q_LANES == 0 && plan_fm_in_integers(config, row, partner_peak)) {
        if (config->width == Q_LANES) step_fm_in_integers(row, output, Q_LANES, random);
        else step_fm_in_integers(row, output, config->width, random);
    } else if (times * config->l2 > 0) step_fm_by(config, row, output, random, DITHERED, 1);
    else step_fm_by(config, row, output, random, DITHERED, 0);
    return 0;
}

static float step_fm(const ffm_config *config, ffm_row *row, size_t output, float dloss,
                     uint64_t random) {
    if (config->storage == FFM_I16) return step_fixed_fm(config, row, output, dloss, random);
    if (config->rule == FFM_PER_FEATURE) square_fm_partners(config, row, output, FFM_F32);
    plan_float_steps(config, row, output, dloss);
    step_linear(config, row, output, dloss);
    if (config->rule == FFM_PER_WEIGHT) step_fm_by(config, row, output, 0, ADAGRAD, 1);
    else step_fm_by(config, row, output, 0, ADD, 1);
    return 0;
}

#undef BY_WIDTH
