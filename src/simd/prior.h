/* The priors' step, which each feature takes once an epoch. ffmcli/training/priors.py derives it.
 *
 *   w -= w * penalty / (1 / rate + penalty + mass * curvature)
 *   penalty = precision + mass * uncertainty
 *
 * The rate is the weight's own, as AdaGrad has it now. These are plain loops, which compilers
 * vectorise. */

FFM_INLINE float shrink_factor(const ffm_prior *prior, size_t at, float inverse_rate) {
    const float penalty = prior->precision[at] + prior->mass * prior->uncertainty[at];
    const float rest = inverse_rate + prior->mass * prior->curvature[at];
    return rest / (rest + penalty);
}

FFM_INLINE void shrink_floats(const ffm_config *config, const ffm_prior *shared_prior,
                              float *restrict record) {
    const size_t span = config->span;
    const ffm_prior prior = *shared_prior; /* a copy that no store can alias */
    const float *const sums = record + config->accumulators;
    float *const linear = record + config->linear;
    const float inverse = 1 / (config->rate * prior.pace);
    const float linear_root = config->rule == FFM_SGD ? 1 : sqrtf(linear[1]);
    linear[0] *= shrink_factor(&prior, span, linear_root / (config->linear_rate * prior.pace));
    if (config->rule == FFM_PER_WEIGHT) {
        for (size_t at = 0; at < span; at++)
            record[at] *= shrink_factor(&prior, at, sqrtf(sums[at]) * inverse);
        return;
    }
    const float inverse_rate = config->rule == FFM_SGD ? inverse : sqrtf(sums[0]) * inverse;
    for (size_t at = 0; at < span; at++) record[at] *= shrink_factor(&prior, at, inverse_rate);
}

/* This takes whole registers of 16 weights, so it writes over the tail, and then restores it. */
FFM_INLINE void shrink_fixed(const ffm_config *config, const ffm_prior *shared_prior,
                             int16_t *restrict record) {
    const size_t span = config->span;
    const ffm_prior prior = *shared_prior;
    const fixed_tail tail = load_tail((char *)record, span);
    const float inverse_rate =
        sqrtf(vector_accumulator(tail.accumulators)) / (config->rate * prior.pace);
    const float linear_inverse_rate =
        sqrtf(linear_accumulator(tail.accumulators)) / (config->linear_rate * prior.pace);
    for (size_t start = 0; start < span; start += 16)
        for (size_t at = start; at < start + 16; at++)
            record[at] = nearest(record[at] * shrink_factor(&prior, at, inverse_rate));
    store_tail((char *)record, span, tail.linear * shrink_factor(&prior, span, linear_inverse_rate),
               tail.accumulators);
}

static void shrink(const ffm_config *config, const ffm_prior *prior, char *record) {
    if (config->storage == FFM_I16) shrink_fixed(config, prior, (int16_t *)record);
    else shrink_floats(config, prior, (float *)record);
}
