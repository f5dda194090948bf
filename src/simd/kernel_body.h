/* One kernel. Each instruction set's file defines the types v4_t up to v<WIDEST>_t (that many
 * floats) and q_t (twice WIDEST int16) with their operations, and then includes this. portable.c
 * defines each operation in plain C. */
#include "scalars.h"

#define JOIN_(lanes, name) v##lanes##_##name
#define JOIN(lanes, name) JOIN_(lanes, name)
#define V(name) JOIN(LANES, name)
#define WIDE(name) JOIN(WIDEST, name)

#include "row.h"
#include "steps.h"
#include "fixed.h"

/* Loaded from 12 - 4 j, this leaves out vector j of a register. */
static const float OFF_DIAGONAL[28] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0,
                                       0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

#define LANES 4
#include "loops.h"
#if WIDEST >= 8
#define LANES 8
#include "loops.h"
#define MEDIUM(name) v8_##name
#else
#define MEDIUM(name) v4_##name
#endif
#if WIDEST >= 16
#define LANES 16
#include "loops.h"
#endif

#include "fm.h"
#include "ffm.h"
#include "fixed_ffm.h"
#include "prior.h"

/* The rounding of a sum is too small to matter to a step, but a prediction would show it. */
FFM_INLINE int takes_integers(const ffm_config *config, const ffm_row *row, int learning) {
    return config->storage == FFM_I16 && row->is_dense && (learning || !row->sum_count);
}

static float score(const ffm_config *config, ffm_row *row, size_t output, int learning) {
    row->summed = output;
    if (learning && config->span && sums_in_integers(config, row))
        return config->width == Q_LANES ? score_fm_in_integers(config, row, output, Q_LANES)
                                        : score_fm_in_integers(config, row, output, config->width);
    const float linear = config->has_linear ? score_linear(config, row, output) : 0;
    float pairs;
    if (!config->span) return linear;
    if (!config->fields) pairs = score_fm(config, row, output, learning);
    else if (takes_integers(config, row, learning)) pairs = score_fixed_ffm(config, row, output);
    else pairs = score_float_ffm(config, row, output);
    return linear + pairs * config->unit * config->unit;
}

static float step(const ffm_config *config, ffm_row *row, size_t output, float dloss,
                  uint64_t random) {
    if (!config->span) {
        step_linear(config, row, output, dloss);
        return 0;
    }
    const int in_integers = takes_integers(config, row, 1);
    if (row->summed != output) { /* another output was scored since */
        row->summed = output;
        if (row->sum_count) score_within(config, row, output);
        if (!config->fields) score_fm(config, row, output, 1);
        else if (in_integers) find_fixed_rows(config, row, output);
        else find_rows(config, row, output);
    }
    if (!config->fields) return step_fm(config, row, output, dloss, random);
    if (in_integers) return step_fixed_ffm(config, row, output, dloss, random);
    return step_float_ffm(config, row, output, dloss, random);
}

static int merge(const ffm_config *config, char *shared, char *copy, char *base, uint64_t random) {
    if (config->storage == FFM_I16)
        return merge_fixed(config->span, (int16_t *)shared, (int16_t *)copy, (int16_t *)base, random);
    float *restrict const all = (float *)shared, *restrict const own = (float *)copy;
    float *restrict const old = (float *)base;
    for (size_t at = 0; at < config->linear + 2; at++)
        all[at] = own[at] = old[at] = all[at] + (own[at] - old[at]);
    return 1;
}

const ffm_kernel KERNEL = {KERNEL_NAME, row_bytes, new_row, take, score, step, merge, shrink};
