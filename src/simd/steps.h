/* The linear terms, and how a step is sized for each entry of a row. */

/* A register of weights changes by gain * partner + decay * weight. The modes differ in the rest. */
typedef enum {
    ADD,     /* that is the step: the feature has one rate, which is folded in */
    ADAGRAD, /* that is the gradient, for FFM_PER_WEIGHT */
    DITHERED /* as ADD, in FFM_I16 */
} step_mode;

typedef struct {
    float gain, decay;
    float rate;          /* for ADAGRAD */
    size_t accumulators; /* for ADAGRAD */
    uint32_t dither_at;  /* for DITHERED: see fixed.h */
    float fine_dither;
} step_size;

FFM_INLINE float *linear_of(const ffm_config *config, char *record) {
    return (float *)record + config->linear;
}

FFM_INLINE float score_linear(const ffm_config *config, const ffm_row *row, size_t output) {
    const size_t count = row->entries.count, at = output + config->linear * sizeof(float);
    char *const *const records = row->entries.records;
    const float *const x = row->x;
    float sums[4] = {0}, weight; /* several, so that an addition does not wait for the last */
    size_t e = 0;
    for (; e + 4 <= count; e += 4)
        for (size_t i = 0; i < 4; i++) {
            memcpy(&weight, records[e + i] + at, sizeof weight);
            sums[i] += weight * x[e + i];
        }
    for (; e < count; e++) {
        memcpy(&weight, records[e] + at, sizeof weight);
        sums[0] += weight * x[e];
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

FFM_INLINE void step_linear_by(const ffm_config *config, const ffm_row *row, size_t output,
                               float dloss, int adaptive, int decays) {
    const size_t count = row->entries.count, at = output + config->linear * sizeof(float);
    const float rate = config->linear_rate, l2 = config->linear_l2, *const x = row->x;
    char *const *const records = row->entries.records;
    UNROLL_TWICE
    for (size_t e = 0; e < count; e++) {
        float *const weight = (float *)(records[e] + at);
        float gradient = dloss * x[e];
        if (decays) gradient += l2 * weight[0];
        if (adaptive) gradient *= scalar_rsqrt(weight[1] += gradient * gradient);
        weight[0] -= rate * gradient;
    }
}

FFM_INLINE void step_linear(const ffm_config *config, const ffm_row *row, size_t output,
                            float dloss) {
    if (!config->has_linear) return;
    if (config->rule == FFM_SGD) step_linear_by(config, row, output, dloss, 0, 1);
    else if (config->linear_l2 > 0) step_linear_by(config, row, output, dloss, 1, 1);
    else step_linear_by(config, row, output, dloss, 1, 0);
}

/* Sets each entry's gain and decay. FFM_PER_FEATURE reads grad_sq, and adds to the accumulators. */
FFM_INLINE void plan_float_steps(const ffm_config *config, ffm_row *row, size_t output,
                                 float dloss) {
    const size_t count = row->entries.count, at = output + config->accumulators * sizeof(float);
    const float l2 = config->l2, rate = config->rule == FFM_PER_WEIGHT ? 1 : -config->rate;
    const float *const x = row->x, *const grad_sq = row->grad_sq;
    float *const gain = row->gain, *const decay = row->decay;
    if (config->rule != FFM_PER_FEATURE) {
        for (size_t e = 0; e < count; e += WIDEST) {
            WIDE(store)(gain + e, WIDE(mul)(WIDE(splat)(rate * dloss), WIDE(load)(x + e)));
            WIDE(store)(decay + e, WIDE(splat)(rate * l2));
        }
        return;
    }
    for (size_t e = 0; e < count; e++) {
        float *const accumulator = (float *)(row->entries.records[e] + at);
        const float slope = dloss * x[e];
        const float own_rate = rate * scalar_rsqrt(*accumulator += slope * slope * grad_sq[e]);
        gain[e] = own_rate * slope, decay[e] = own_rate * l2;
    }
}

FFM_INLINE step_size first_step(const ffm_config *config, uint64_t random) {
    const float fine_dither = (float)(random >> 8 & 255) * 0x1p-16f + 0x1p-17f;
    return (step_size){0, 0, config->rate, config->accumulators, (uint32_t)random, fine_dither};
}

FFM_INLINE void next_step(step_size *step, const float *gain, const float *decay, size_t entry) {
    step->gain = gain[entry], step->decay = decay[entry], step->dither_at += 37;
}
