/* The one kernel, included by each instruction set's file after its vector layer. */
#include <string.h>

#define TILE (WIDEST / 4)
#define HAS_MASKS (WIDEST == 16)
#define JOIN_(lanes, name) v##lanes##_##name
#define JOIN(lanes, name) JOIN_(lanes, name)
#define V(name) JOIN(LANES, name)
#define WIDE(name) JOIN(WIDEST, name)

/* Sets what `step` blends: gain * partner + decay * weight. With one accumulator a weight
 * that is the gradient. Otherwise the rate is known here, and it is the new weight. */
FFM_INLINE void aim(const ffm_config *config, ffm_term *term, float slope, float mean_energy,
                    ffm_rule rule) {
    float rate = config->rate;
    if (rule == FFM_PER_WEIGHT) {
        term->gain = slope;
        term->decay = config->l2;
        return;
    }
    if (rule == FFM_PER_FEATURE)
        rate *= scalar_rsqrt(term->vectors[config->accumulators] += slope * slope * mean_energy);
    term->gain = -rate * slope;
    term->decay = 1 - rate * config->l2;
}

FFM_INLINE void step_linear(const ffm_config *config, const ffm_term *entry, float slope,
                            ffm_rule rule) {
    float *const weight = entry->vectors + config->linear;
    float gradient = slope + config->linear_l2 * weight[0];
    if (rule != FFM_FIXED) gradient *= scalar_rsqrt(weight[1] += gradient * gradient);
    weight[0] -= config->linear_rate * gradient;
}

#define LANES 4
#include "sweeps.h"
#if WIDEST >= 8
#define LANES 8
#include "sweeps.h"
#define MEDIUM(name) v8_##name
#else
#define MEDIUM(name) v4_##name
#endif
#if WIDEST >= 16
#define LANES 16
#include "sweeps.h"
#endif
#if HAS_MASKS
#include "edges.h"
#endif

/* Runs SWEEP(function, tile, width) with the widest registers that cover the row. */
#define COVER(name, width)                               \
    if ((width) == 4) {                                  \
        if (TILE > 1) SWEEP(WIDE(name), TILE, 4);        \
        SWEEP(v4_##name, 1, 4);                          \
    } else if ((width) % WIDEST == 0) {                  \
        SWEEP(WIDE(name), 1, width);                     \
    } else {                                             \
        SWEEP(MEDIUM(name), 1, width);                   \
    }

/* FM's loops are so short that a constant width, at the common sizes, pays. */
#define COVER_FM(name, width)                            \
    if ((width) == 4) SWEEP(v4_##name, 4);               \
    else if ((width) == 8) SWEEP(MEDIUM(name), 8);       \
    else if ((width) == 16) SWEEP(WIDE(name), 16);       \
    else if ((width) % WIDEST == 0) SWEEP(WIDE(name), width); \
    else SWEEP(MEDIUM(name), width)

/* Floats of energy that the sweep above keeps for each slot. */
FFM_INLINE size_t energy_unit(size_t width) {
    return width == 4 ? 4 : width % WIDEST == 0 ? WIDEST : WIDEST / 2;
}

FFM_INLINE float sum_of(const float *values, size_t count) {
    v4_t total = v4_load(values);
    for (size_t d = 4; d < count; d += 4) total = v4_add(total, v4_load(values + d));
    return v4_sum(total);
}

/* The pairs within a field: each member against all the others. */
static float score_within(const ffm_row *row, const ffm_term *sum, size_t width) {
    v4_t twice = v4_all(0);
    for (int32_t m = sum->member; m >= 0; m = row->entries[m].member) {
        const ffm_term *member = &row->entries[m];
        for (size_t at = sum->offset; at < sum->offset + width; at += 4)
            twice = v4_fma(v4_valued(member->vectors + at, member->value, 0),
                           v4_others(sum->vectors + at, member->vectors + at, member->value), twice);
    }
    return 0.5f * v4_sum(twice);
}

FFM_INLINE float score_slots(ffm_row *row, size_t width, int uniform, int with_energy) {
    float total = 0;
#define SWEEP(sweep, tile, width) total += sweep(row, tile, width, uniform, with_energy)
#if HAS_MASKS
    if (row->masked) {
        const size_t last = last_run(row);
        SWEEP(WIDE(score_pairs), TILE, 4);
        if (row->tiled + last < row->slot_count) SWEEP(v4_score_pairs, 1, 4);
        return total + score_edges(row, last, uniform, with_energy);
    }
#endif
    COVER(score_pairs, width)
#undef SWEEP
    return total;
}

static float score_ffm(const ffm_config *config, ffm_row *row) {
    const size_t width = config->width;
    const int with_energy = config->rule == FFM_PER_FEATURE;
    float total = 0;
#if HAS_MASKS
    row->masked = masks_pay(config, row);
#endif
    if (with_energy) memset(row->scratch, 0, row->slot_count * energy_unit(width) * sizeof(float));
    if (row->uniform) {
        total = with_energy ? score_slots(row, width, 1, 1) : score_slots(row, width, 1, 0);
        return total * row->slots->value * row->slots->value;
    }
    if (row->slot_count < row->entry_count)
        for (const ffm_term *sum = row->slots; sum < row->slots + row->slot_count; sum++) {
            if (sum->member < 0) continue;
#define SWEEP(sweep, tile, width) sweep(row, sum, tile, width)
            COVER(gather_members, width)
#undef SWEEP
            total += score_within(row, sum, width);
        }
    return total + (with_energy ? score_slots(row, width, 0, 1) : score_slots(row, width, 0, 0));
}

/* After the sweep a sum holds its partners; for its own field it still holds the total. */
static void update_members(const ffm_config *config, ffm_row *row, const ffm_term *sum,
                           float slope, float energy) {
    const size_t width = config->width;
    const float share = 1.0f / (float)(row->slot_count * config->factors);
    float *const within = sum->vectors + sum->offset;
    float *const total = row->scratch + row->slot_count * FFM_MAX_LANES;
    for (size_t d = 0; d < width; d += 4) v4_store(total + d, v4_load(within + d));
    for (int32_t m = sum->member; m >= 0; m = row->entries[m].member) {
        ffm_term member = row->entries[m];
        v4_t squares = v4_all(0);
        for (size_t d = 0; d < width; d += 4) {
            const v4_t others = v4_others(total + d, member.vectors + sum->offset + d, member.value);
            v4_store(within + d, others);
            squares = v4_fma(others, others, squares);
        }
        aim(config, &member, slope * member.value, (energy + v4_sum(squares)) * share, config->rule);
#define SWEEP(sweep, tile, width) sweep(config, row, member, sum->vectors, tile, width, PER_WEIGHT)
        if (config->rule == FFM_PER_WEIGHT) {
            enum { PER_WEIGHT = 1 };
            COVER(update_member, width)
        } else {
            enum { PER_WEIGHT = 0 };
            COVER(update_member, width)
        }
#undef SWEEP
    }
}

FFM_INLINE void update_slots(const ffm_config *config, ffm_row *row, float slope, int uniform,
                             ffm_rule rule) {
    const size_t width = config->width, unit = energy_unit(width), count = row->slot_count;
    const float share = count > 1 ? 1.0f / (float)((count - 1) * config->factors) : 0;
    for (size_t s = 0; s < count; s++) {
        ffm_term *const slot = &row->slots[s];
        const float energy = rule == FFM_PER_FEATURE ? sum_of(row->scratch + s * unit, unit) : 0;
        /* A uniform sweep leaves the partners' value out, so it joins the slope here. */
        const float value = uniform ? slot->value * slot->value : slot->value;
        if (uniform || slot->member < 0)
            aim(config, slot, slope * value, energy * share, rule);
        else
            slot->gain = energy;
    }
#define SWEEP(sweep, tile, width) sweep(config, row, tile, width, uniform, rule == FFM_PER_WEIGHT)
#if HAS_MASKS
    if (rule != FFM_PER_WEIGHT && row->masked) {
        const size_t last = last_run(row);
        SWEEP(WIDE(update_pairs), TILE, 4);
        if (row->tiled + last < count) SWEEP(v4_update_pairs, 1, 4);
        update_edges(row, last, uniform);
    } else
#endif
        COVER(update_pairs, width)
#undef SWEEP
    if (count < row->entry_count)
        for (const ffm_term *sum = row->slots; sum < row->slots + count; sum++)
            if (sum->member >= 0) update_members(config, row, sum, slope, sum->gain);
}

static void update_ffm(const ffm_config *config, ffm_row *row, float slope) {
    if (config->rule == FFM_PER_WEIGHT) {
        if (row->uniform) update_slots(config, row, slope, 1, FFM_PER_WEIGHT);
        else update_slots(config, row, slope, 0, FFM_PER_WEIGHT);
    } else {
        const ffm_rule rule = config->rule == FFM_FIXED ? FFM_FIXED : FFM_PER_FEATURE;
        if (row->uniform) update_slots(config, row, slope, 1, rule);
        else update_slots(config, row, slope, 0, rule);
    }
}

static float score_fm(const ffm_config *config, ffm_row *row) {
#define SWEEP(sweep, width) return sweep(row, width)
    COVER_FM(score_fm, config->width);
#undef SWEEP
}

FFM_INLINE void update_fm_by(const ffm_config *config, ffm_row *row, float slope, ffm_rule rule) {
#define SWEEP(sweep, width) sweep(config, row, width, slope, rule)
    COVER_FM(update_fm, config->width);
#undef SWEEP
}

static void update_fm(const ffm_config *config, ffm_row *row, float slope) {
    if (config->rule == FFM_PER_WEIGHT) update_fm_by(config, row, slope, FFM_PER_WEIGHT);
    else if (config->rule == FFM_PER_FEATURE) update_fm_by(config, row, slope, FFM_PER_FEATURE);
    else update_fm_by(config, row, slope, FFM_FIXED);
}

static void update_linear(const ffm_config *shared_config, const ffm_row *row, float slope) {
    const ffm_config config = *shared_config;
    const ffm_term *const end = row->entries + row->entry_count;
    for (const ffm_term *entry = row->entries; entry < end; entry++)
        step_linear(&config, entry, slope * entry->value, config.rule);
}

/* Adds what a thread's copy learned since `base` to the shared weights, and catches up. */
static void merge(float *shared, float *copy, float *base, size_t count) {
    for (size_t at = 0; at < count; at += 4) {
        const v4_t merged = v4_add(v4_load(shared + at), v4_others(copy + at, base + at, 1));
        v4_store(shared + at, merged);
        v4_store(copy + at, merged);
        v4_store(base + at, merged);
    }
}

static void widen(const uint16_t *halves, float *floats, size_t count) {
    for (size_t at = 0; at < count; at += 4) v4_store(floats + at, v4_load_halves(halves + at));
}

const ffm_kernel KERNEL = {
    KERNEL_NAME, TILE, score_ffm, update_ffm, score_fm, update_fm, update_linear, merge, widen,
};
