/* Fixed-point FM. With S the sum of the row's vectors q, the partner of each is S - q:
 *
 *   score = x^2 unit^2 (|S|^2 - the sum of |q|^2) / 2       q += gain * S + (decay - gain) * q
 *
 * The scratch holds S as floats, and then as int16 in a coarser unit, `partner_unit`. */

/* Loaded from 16 - n, this is a mask of the first n lanes: it leaves out the tail. */
static const int16_t FIRST_LANES[32] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

FFM_INLINE q16_t without_tail(q16_t weights, size_t remaining) {
    return remaining >= 16 ? weights : q16_where(q16_load(FIRST_LANES + 16 - remaining), weights);
}

FFM_INLINE int16_t *coarse_sum(const ffm_fixed_row *fixed) {
    return (int16_t *)((float *)fixed->partners + ffm_round_up(fixed->span, 16));
}

/* Returns the score. `copies` says whether the table has any, to spare the test for each entry. */
FFM_INLINE float score_sum(ffm_fixed_row *shared_fixed, size_t span, int learning, int copies) {
    ffm_fixed_row fixed = *shared_fixed; /* a copy that no store can alias */
    const size_t count = fixed.count;
    float *const sum = fixed.partners;
    dot_t squares = dot_zero();
    v4_t sum_squared = v4_splat(0);
    q16_t peak = q16_splat(0);
    if (!copies) fixed.table.copied = 0;
    for (size_t at = 0; at < span; at += 16) {
        /* S overflows int16. Its high bytes' sum does not, and the wrapped sum gives the rest. */
        q16_t wrapped = q16_splat(0), high = wrapped;
        int16_t wrapped_lanes[16], high_lanes[16];
        UNROLL_TWICE
        for (size_t e = 0; e < count; e++) {
            int16_t *const record = (int16_t *)record_at(fixed.table, fixed.features[e]);
            const q16_t weights = without_tail(q16_load(record + at), span - at);
            wrapped = q16_add(wrapped, weights);
            high = q16_add(high, q16_shift(weights, 8));
            squares = dot_add(squares, weights, weights);
            if (at == 0) take_tail(&fixed, e, record, span, learning);
            if (learning) peak = q16_max_abs(peak, weights), fixed.records[e] = record;
        }
        q16_store(wrapped_lanes, wrapped);
        q16_store(high_lanes, high);
        for (size_t i = 0; i < 16; i++)
            sum[at + i] =
                (float)(high_lanes[i] * 256 + (uint16_t)(wrapped_lanes[i] - high_lanes[i] * 256));
        for (size_t i = at; i < at + 16; i += 4)
            sum_squared = v4_fma(v4_load(sum + i), v4_load(sum + i), sum_squared);
    }
    const float scale = fixed.value * fixed.unit;
    if (learning) shared_fixed->peak = q16_largest(peak);
    shared_fixed->typical_grad_sq = v4_sum(sum_squared) + dot_sum(squares) / (float)count;
    return linear_score(&fixed) + 0.5f * (v4_sum(sum_squared) - dot_sum(squares)) * scale * scale;
}

static int score_fixed_fm(const ffm_config *config, ffm_fixed_row *fixed, float *score) {
    const size_t span = config->width;
    if (fixed->count > 256) return 0; /* the high bytes' sum could overflow */
    lay_out(fixed, 0);
    if (!fixed->learning) *score = span == 16 ? score_sum(fixed, 16, 0, 1) : score_sum(fixed, span, 0, 1);
    else if (span != 16) *score = score_sum(fixed, span, 1, 1);
    else *score = fixed->table.copied ? score_sum(fixed, 16, 1, 1) : score_sum(fixed, 16, 1, 0);
    return 1;
}

static int prepare_fixed_fm(const ffm_config *config, ffm_fixed_row *fixed, float dloss,
                            uint64_t random) {
    const size_t span = fixed->span, padded = ffm_round_up(span, 16);
    const float *restrict const sum = fixed->partners;
    const float partner_peak = largest(sum, padded) + fixed->peak;
    const int32_t excess_bits = exponent_of(partner_peak + 1024) - 14; /* 1024 is for rounding */
    const int32_t bits = excess_bits > 0 ? excess_bits : 0;
    const float partner_unit = power_of_two(bits), mean = 1 / (float)config->factors;
    int16_t *restrict const coarse = coarse_sum(fixed);
    for (size_t at = 0; at < padded; at++) coarse[at] = nearest(sum[at] * power_of_two(-bits));

    const float times = times_to_pay(config, fixed, dloss, fixed->typical_grad_sq * mean, random);
    for (size_t e = 0; e < fixed->count && times; e++) {
        dot_t squares = dot_zero();
        for (size_t at = 0; at < span; at += 16) {
            const q16_t own = without_tail(q16_load(fixed->records[e] + at), span - at);
            const q16_t minus_own = q16_mul(own, q16_splat((int16_t)-(32768 >> bits)));
            const q16_t partner = q16_add(q16_load(coarse + at), minus_own);
            squares = dot_add(squares, partner, partner);
        }
        fixed->grad_sq[e] = dot_sum(squares) * (partner_unit * partner_unit * mean);
    }
    return plan_steps(config, fixed, dloss, times, partner_unit, 1, partner_peak, random);
}

FFM_INLINE void step_sum(const ffm_fixed_row *shared_fixed, size_t span, uint64_t random) {
    const ffm_fixed_row fixed = *shared_fixed; /* a copy that no store can alias */
    const int16_t *const sum = coarse_sum(&fixed);
    q16_t noise = first_noise(random);
    for (size_t e = 0; e < fixed.count; e++, noise = next_noise(noise)) {
        int16_t *const record = fixed.records[e];
        const step_t step = step_of(&fixed, e, noise);
        const float linear = load_tail(record, span).linear + fixed.linear[e];
        for (size_t at = 0; at < span; at += 16) {
            const q16_t old = q16_load(record + at);
            const q16_t own = q16_mul(without_tail(old, span - at), step.decay);
            q16_store(record + at, stepped(old, q16_load(sum + at), q16_add(own, step.dither), step));
        }
        store_tail(record, span, linear, fixed.accumulators[e]);
    }
}

static void update_fixed_fm(ffm_fixed_row *fixed, uint64_t random) {
    if (fixed->span == 16) step_sum(fixed, 16, random);
    else step_sum(fixed, fixed->span, random);
}
