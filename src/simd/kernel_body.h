/* The float kernel. Each instruction set's file defines the types v4_t up to v<WIDEST>_t (that
 * many floats) with their operations, and then includes this. kernel.h has the formulas. */
#include <string.h>

#define TILE (WIDEST / 4)
#define HAS_MASKS (WIDEST == 16)
#define JOIN_(lanes, name) v##lanes##_##name
#define JOIN(lanes, name) JOIN_(lanes, name)
#define V(name) JOIN(LANES, name)
#define WIDE(name) JOIN(WIDEST, name)

/* Sets the coefficients with which `step` computes gain * partner + decay * weight. For
 * FFM_PER_WEIGHT that is the gradient. The other rules have one rate for the whole feature,
 * which is folded in, so that the result is the new weight. */
FFM_INLINE void prepare_step(const ffm_config *config, ffm_term *term, float dloss,
                             float mean_grad_sq, ffm_rule rule) {
    float rate = config->rate;
    if (rule == FFM_PER_WEIGHT) {
        term->gain = dloss;
        term->decay = config->l2;
        return;
    }
    if (rule == FFM_PER_FEATURE)
        rate *= scalar_rsqrt(term->vectors[config->accumulators] += dloss * dloss * mean_grad_sq);
    term->gain = -rate * dloss;
    term->decay = 1 - rate * config->l2;
}

FFM_INLINE void step_linear(const ffm_config *config, const ffm_term *entry, float dloss,
                            ffm_rule rule) {
    float *const weight = entry->vectors + config->linear;
    float gradient = dloss + config->linear_l2 * weight[0];
    if (rule != FFM_SGD) gradient *= scalar_rsqrt(weight[1] += gradient * gradient);
    weight[0] -= config->linear_rate * gradient;
}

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
#if HAS_MASKS
#include "partial_tiles.h"
#endif

/* Expands LOOP(function, tile, width), which the caller defines, with the widest registers that
 * divide the width. Width 4 takes two passes: the full tiles, then the remaining pairs. */
#define BY_WIDTH(name, width)                                \
    if ((width) == 4) {                                      \
        if (TILE > 1) LOOP(WIDE(name), TILE, 4);             \
        LOOP(v4_##name, 1, 4);                               \
    } else if ((width) % WIDEST == 0) {                      \
        LOOP(WIDE(name), 1, width);                          \
    } else {                                                 \
        LOOP(MEDIUM(name), 1, width);                        \
    }

/* FM's loops are so short that a constant width, at the common sizes, pays. */
#define BY_WIDTH_FM(name, width)                             \
    if ((width) == 4) LOOP(v4_##name, 4);                    \
    else if ((width) == 8) LOOP(MEDIUM(name), 8);            \
    else if ((width) == 16) LOOP(WIDE(name), 16);            \
    else if ((width) % WIDEST == 0) LOOP(WIDE(name), width); \
    else LOOP(MEDIUM(name), width)

/* Each slot's grad_sq is kept in scratch as this many lanes, which the update adds up. */
FFM_INLINE size_t grad_sq_lanes(size_t width) {
    return width == 4 ? 4 : width % WIDEST == 0 ? WIDEST : WIDEST / 2;
}

FFM_INLINE float sum_of(const float *values, size_t count) {
    v4_t total = v4_load(values);
    for (size_t d = 4; d < count; d += 4) total = v4_add(total, v4_load(values + d));
    return v4_sum(total);
}

/* The pairs of members of one field f: half the sum of <x v[f], sum[f] - x v[f]> over them. */
static float score_same_field(const ffm_row *row, const ffm_term *sum, size_t width) {
    v4_t twice = v4_splat(0);
    for (int32_t m = sum->member; m >= 0; m = row->entries[m].member) {
        const ffm_term *member = &row->entries[m];
        for (size_t at = sum->offset; at < sum->offset + width; at += 4)
            twice = v4_fma(v4_load_scaled(member->vectors + at, member->value, 0),
                           v4_minus_scaled(sum->vectors + at, member->vectors + at, member->value),
                           twice);
    }
    return 0.5f * v4_sum(twice);
}

FFM_INLINE float score_slots(ffm_row *row, size_t width, int uniform, int with_grad_sq) {
    float total = 0;
#define LOOP(loop, tile, width) total += loop(row, tile, width, uniform, with_grad_sq)
#if HAS_MASKS
    if (row->masked) {
        const size_t last = last_run(row);
        LOOP(WIDE(score_pairs), TILE, 4);
        if (row->tiled + last < row->slot_count) LOOP(v4_score_pairs, 1, 4);
        return total + score_partial_tiles(row, last, uniform, with_grad_sq);
    }
#endif
    BY_WIDTH(score_pairs, width)
#undef LOOP
    return total;
}

static float score_ffm(const ffm_config *config, ffm_row *row) {
    const size_t width = config->width;
    const int with_grad_sq = config->rule == FFM_PER_FEATURE;
    float total = 0;
#if HAS_MASKS
    row->masked = use_masks(config, row);
#endif
    if (with_grad_sq)
        memset(row->scratch, 0, row->slot_count * grad_sq_lanes(width) * sizeof(float));
    if (row->uniform) {
        total = with_grad_sq ? score_slots(row, width, 1, 1) : score_slots(row, width, 1, 0);
        return total * row->slots->value * row->slots->value;
    }
    if (row->slot_count < row->entry_count)
        for (const ffm_term *sum = row->slots; sum < row->slots + row->slot_count; sum++) {
            if (sum->member < 0) continue;
#define LOOP(loop, tile, width) loop(row, sum, tile, width)
            BY_WIDTH(sum_members, width)
#undef LOOP
            total += score_same_field(row, sum, width);
        }
    return total + (with_grad_sq ? score_slots(row, width, 0, 1) : score_slots(row, width, 0, 0));
}

/* Steps each member of a sum. `update_pairs` has replaced the sum's vectors with their partners,
 * except the one for its own field: there a member's partner is the total less itself. */
static void update_members(const ffm_config *config, ffm_row *row, const ffm_term *sum,
                           float dloss, float grad_sq) {
    const size_t width = config->width;
    const float inverse_count = 1.0f / (float)(row->slot_count * config->factors);
    float *const within = sum->vectors + sum->offset;
    float *const total = row->scratch + row->slot_count * FFM_MAX_LANES;
    for (size_t d = 0; d < width; d += 4) v4_store(total + d, v4_load(within + d));
    for (int32_t m = sum->member; m >= 0; m = row->entries[m].member) {
        ffm_term member = row->entries[m];
        v4_t squares = v4_splat(0);
        for (size_t d = 0; d < width; d += 4) {
            const v4_t others =
                v4_minus_scaled(total + d, member.vectors + sum->offset + d, member.value);
            v4_store(within + d, others);
            squares = v4_fma(others, others, squares);
        }
        prepare_step(config, &member, dloss * member.value,
                     (grad_sq + v4_sum(squares)) * inverse_count, config->rule);
#define LOOP(loop, tile, width) loop(config, row, member, sum->vectors, tile, width, PER_WEIGHT)
        if (config->rule == FFM_PER_WEIGHT) {
            enum { PER_WEIGHT = 1 };
            BY_WIDTH(update_member, width)
        } else {
            enum { PER_WEIGHT = 0 };
            BY_WIDTH(update_member, width)
        }
#undef LOOP
    }
}

FFM_INLINE void update_slots(const ffm_config *config, ffm_row *row, float dloss, int uniform,
                             ffm_rule rule) {
    const size_t width = config->width, unit = grad_sq_lanes(width), count = row->slot_count;
    const float inverse_count = count > 1 ? 1.0f / (float)((count - 1) * config->factors) : 0;
    for (size_t s = 0; s < count; s++) {
        ffm_term *const slot = &row->slots[s];
        const float grad_sq = rule == FFM_PER_FEATURE ? sum_of(row->scratch + s * unit, unit) : 0;
        /* In a uniform row the loops do not multiply partners by x, so x^2 goes here. */
        const float value = uniform ? slot->value * slot->value : slot->value;
        if (uniform || slot->member < 0)
            prepare_step(config, slot, dloss * value, grad_sq * inverse_count, rule);
        else
            slot->gain = grad_sq; /* kept for update_members */
    }
#define LOOP(loop, tile, width) loop(config, row, tile, width, uniform, rule == FFM_PER_WEIGHT)
#if HAS_MASKS
    if (rule != FFM_PER_WEIGHT && row->masked) {
        const size_t last = last_run(row);
        LOOP(WIDE(update_pairs), TILE, 4);
        if (row->tiled + last < count) LOOP(v4_update_pairs, 1, 4);
        update_partial_tiles(row, last, uniform);
    } else
#endif
        BY_WIDTH(update_pairs, width)
#undef LOOP
    if (count < row->entry_count)
        for (const ffm_term *sum = row->slots; sum < row->slots + count; sum++)
            if (sum->member >= 0) update_members(config, row, sum, dloss, sum->gain);
}

static void update_ffm(const ffm_config *config, ffm_row *row, float dloss) {
    if (config->rule == FFM_PER_WEIGHT) {
        if (row->uniform) update_slots(config, row, dloss, 1, FFM_PER_WEIGHT);
        else update_slots(config, row, dloss, 0, FFM_PER_WEIGHT);
    } else {
        const ffm_rule rule = config->rule == FFM_SGD ? FFM_SGD : FFM_PER_FEATURE;
        if (row->uniform) update_slots(config, row, dloss, 1, rule);
        else update_slots(config, row, dloss, 0, rule);
    }
}

static float score_fm(const ffm_config *config, ffm_row *row) {
#define LOOP(loop, width) return loop(row, width)
    BY_WIDTH_FM(score_fm, config->width);
#undef LOOP
}

FFM_INLINE void update_fm_by(const ffm_config *config, ffm_row *row, float dloss, ffm_rule rule) {
#define LOOP(loop, width) loop(config, row, width, dloss, rule)
    BY_WIDTH_FM(update_fm, config->width);
#undef LOOP
}

static void update_fm(const ffm_config *config, ffm_row *row, float dloss) {
    if (config->rule == FFM_PER_WEIGHT) update_fm_by(config, row, dloss, FFM_PER_WEIGHT);
    else if (config->rule == FFM_PER_FEATURE) update_fm_by(config, row, dloss, FFM_PER_FEATURE);
    else update_fm_by(config, row, dloss, FFM_SGD);
}

static void update_linear(const ffm_config *shared_config, const ffm_row *row, float dloss) {
    const ffm_config config = *shared_config;
    const ffm_term *const end = row->entries + row->entry_count;
    for (const ffm_term *entry = row->entries; entry < end; entry++)
        step_linear(&config, entry, dloss * entry->value, config.rule);
}

/* shared += copy - base: adds what a thread has learned. Copy and base then equal shared. */
static void merge(float *shared, float *copy, float *base, size_t count) {
    for (size_t at = 0; at < count; at += 4) {
        const v4_t merged = v4_add(v4_load(shared + at), v4_minus_scaled(copy + at, base + at, 1));
        v4_store(shared + at, merged);
        v4_store(copy + at, merged);
        v4_store(base + at, merged);
    }
}

static void widen_fp16(const uint16_t *fp16, float *floats, size_t count) {
    for (size_t at = 0; at < count; at += 4) v4_store(floats + at, v4_load_fp16(fp16 + at));
}

#include "fixed_body.h"

const ffm_kernel KERNEL = {
    KERNEL_NAME, TILE, score_ffm, update_ffm, score_fm, update_fm, update_linear, merge, widen_fp16,
    shrink, &FIXED_KERNEL,
};
