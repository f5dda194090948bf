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
    const float reach = plan_fixed_steps(config, row, output, dloss, times, row->peak,
                                         v4_largest(peak) + own_peak, random);
    if (reach != 0) return reach;
    if (times * config->l2 > 0) step_fm_by(config, row, output, random, DITHERED, 1);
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
