/* The fixed-point kernel: see fixed.h. This file has what FFM and FM share. Its loops over a
 * row's entries are plain C on arrays, which compilers vectorise. */
#include <math.h>

#include "fixed.h"

#ifdef _MSC_VER
#define restrict __restrict
#define NOINLINE static __declspec(noinline)
#define UNROLL_TWICE
#else
#define NOINLINE static __attribute__((noinline))
#define UNROLL_TWICE _Pragma("GCC unroll 2")
#endif

/* L2 and AdaGrad's sums cost more than the step itself, but change slowly. Where both are small,
 * only one row in this many pays them, that many times over. */
enum { SAMPLING = 16 };

FFM_INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

FFM_INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

FFM_INLINE int32_t exponent_of(float positive) { return (int32_t)(bits_of(positive) >> 23) - 127; }
FFM_INLINE float power_of_two(int32_t exponent) { return float_of((uint32_t)(127 + exponent) << 23); }

/* Adding 1.5 * 2^23 rounds a float to an integer, and leaves that in its low bits. */
#define ROUNDER 0x1.8p23f
FFM_INLINE int16_t nearest(float value) { return (int16_t)bits_of(value + ROUNDER); }

/* Tails are copied, since they overlap the last register of int16 and so may not be aliased. */
FFM_INLINE ffm_tail load_tail(const void *record, size_t span) {
    ffm_tail tail;
    memcpy(&tail, (const int16_t *)record + span, sizeof tail);
    return tail;
}

FFM_INLINE void store_tail(void *record, size_t span, float linear, uint32_t accumulators) {
    memcpy((int16_t *)record + span, &linear, 4);
    memcpy((int16_t *)record + span + 2, &accumulators, 4);
}

FFM_INLINE float vector_accumulator(uint32_t both) { return float_of(both & 0xffff0000); }
FFM_INLINE float linear_accumulator(uint32_t both) { return float_of(both << 16); }

FFM_INLINE uint32_t pack_accumulators(float vector, float linear, uint32_t random) {
    return ((bits_of(vector) + (random >> 16)) & 0xffff0000) |
           (bits_of(linear) + (random & 0xffff)) >> 16;
}

/* The largest magnitude, or NaN if there is one. Floats of one sign order as integers do. */
FFM_INLINE float largest(const float *values, size_t count) {
    int32_t peak = 0;
    for (size_t at = 0; at < count; at++) {
        const int32_t bits = (int32_t)(bits_of(values[at]) & 0x7fffffff);
        peak = bits > peak ? bits : peak;
    }
    return float_of((uint32_t)peak);
}

FFM_INLINE q16_t q16_max_abs(q16_t peak, q16_t a) { return q16_max(peak, q16_abs(a)); }
FFM_INLINE dot_t dot_add(dot_t total, q16_t a, q16_t b) { return dot_join(total, dot_of(a, b)); }

FFM_INLINE float q16_largest(q16_t magnitudes) {
    uint16_t lanes[16], peak = 0;
    q16_store((int16_t *)lanes, magnitudes);
    for (size_t i = 0; i < 16; i++) peak = lanes[i] > peak ? lanes[i] : peak;
    return peak;
}

FFM_INLINE char *record_at(ffm_records table, uint32_t feature) {
    const ptrdiff_t to_copy = (table.copies - table.shared) & -(ptrdiff_t)(feature < table.copied);
    return table.shared + (size_t)feature * (uint32_t)table.stride + to_copy;
}

/* Divides the scratch into a record of zeros, the partners and the arrays. The arrays are padded
 * to a multiple of 8, with accumulators so large that the padding takes no step. */
FFM_INLINE void lay_out(ffm_fixed_row *fixed, size_t fields) {
    const size_t size = ffm_round_up(fixed->count, 16), last = (fixed->count - 1) / 8 * 8;
    float *const first = (float *)(fixed->scratch + ffm_fixed_matrix(fixed->span, fields));
    uint32_t *const accumulators = (uint32_t *)(first + 4 * size);
    fixed->partners = fixed->scratch + ffm_round_up(2 * fixed->span, 64);
    fixed->linear = first, fixed->grad_sq = first + size;
    fixed->gain = first + 2 * size, fixed->decay = first + 3 * size;
    fixed->accumulators = accumulators, fixed->shift = accumulators + size;
    fixed->records = (int16_t **)(first + 6 * size);
    memset(first + last, 0, 8 * sizeof(float));
    memset(first + size + last, 0, 8 * sizeof(float));
    memset(accumulators + last, 0x60, 8 * sizeof(uint32_t));
}

FFM_INLINE void take_tail(const ffm_fixed_row *fixed, size_t entry, const int16_t *record,
                          size_t span, int learning) {
    memcpy(fixed->linear + entry, record + span, 4);
    if (learning) memcpy(fixed->accumulators + entry, record + span + 2, 4);
}

FFM_INLINE float linear_score(const ffm_fixed_row *fixed) {
    v4_t total = v4_splat(0);
    for (size_t e = 0; e < fixed->count; e += 8)
        total = v4_add(total, v4_add(v4_load(fixed->linear + e), v4_load(fixed->linear + e + 4)));
    return v4_sum(total) * fixed->value;
}

/* How many times this row pays L2 and adds to the vectors' accumulators: 1, or if SAMPLING such
 * payments are still small, 0 or SAMPLING. `partner_sq` is a partner's rough square, in units. */
FFM_INLINE float times_to_pay(const ffm_config *config, const ffm_fixed_row *fixed, float dloss,
                              float partner_sq, uint64_t random) {
    const float scale = dloss * fixed->value * fixed->value * fixed->unit;
    const float decay = SAMPLING * config->rate * config->l2, least = fixed->least_accumulator;
    if (SAMPLING * scale * scale * partner_sq > least || decay * decay > 4e-4f * least) return 1;
    return (random >> 16) % SAMPLING ? 0 : SAMPLING;
}

/* Whether steps of `gain` times partners up to `partner_peak` surely stay within int16, even if a
 * feature is in the row many times. */
FFM_INLINE int steps_fit(const ffm_fixed_row *fixed, float largest_gain, float partner_peak) {
    enum { BUCKETS = 64 };
    const float room = INT16_MAX - fixed->peak - (float)fixed->count;
    if (fixed->peak >= FFM_FIXED_LIMIT) return 0;
    if (largest_gain * (float)fixed->count * partner_peak < room) return 1;
    float gains[BUCKETS] = {0}; /* a tighter bound: a feature's entries share a bucket */
    for (size_t e = 0; e < fixed->count; e++)
        gains[fixed->features[e] % BUCKETS] += fabsf(fixed->gain[e]);
    return largest(gains, BUCKETS) * partner_peak < room;
}

/* AdaGrad or SGD for each entry, in the arrays alone. `linear` becomes its weight's step. With
 * s = dloss x^2, and grad_sq the mean square of the entry's partners:
 *
 *   G += times s^2 grad_sq      gain = -rate / sqrt(G) * s      decay = -rate / sqrt(G) * times l2 */
FFM_INLINE void plan_rates(ffm_config config, size_t count, float dloss, float x, float unit,
                           float times, uint32_t random, const float *restrict grad_sq,
                           float *restrict linear, uint32_t *restrict accumulators,
                           float *restrict gain, float *restrict decay) {
    const float adaptive = config.rule != FFM_SGD, has_linear = config.has_linear != 0;
    const float s = dloss * x * x, growth = adaptive * times * (s * unit) * (s * unit);
    for (size_t e = 0; e < count; e++, random += 0x9e3779b9) {
        const float gradient = (dloss * x + config.linear_l2 * linear[e]) * has_linear;
        const float vector_sum =
            vector_accumulator(accumulators[e]) + (times ? growth * grad_sq[e] : 0);
        const float linear_sum =
            linear_accumulator(accumulators[e]) + adaptive * gradient * gradient;
        const float rate = -config.rate / sqrtf(vector_sum);
        gain[e] = rate * s;
        decay[e] = rate * (times * config.l2);
        linear[e] = -config.linear_rate * gradient / sqrtf(linear_sum);
        accumulators[e] = pack_accumulators(vector_sum, linear_sum, random);
    }
}

/* The integer multiply takes factors with 15 fractional bits. So that small ones keep their
 * precision, each entry's two are scaled by 2^shift, to sum to between 1/4 and 1/2. They are left
 * in the low bits of `gain` and `decay`. Returns 0 if some are too large for that. */
FFM_INLINE int to_factors(size_t count, float partner_unit, float own_in_partner,
                          float *restrict gain, float *restrict decay, uint32_t *restrict shift) {
    int32_t signs = 0;
    for (size_t e = 0; e < count; e++) {
        const float of_partner = gain[e] * partner_unit;
        const float of_weight = decay[e] - own_in_partner * gain[e];
        const int32_t room = -2 - exponent_of(fabsf(of_partner) + fabsf(of_weight));
        const int32_t bits = room < 14 ? room : 14;
        signs |= bits, shift[e] = (uint32_t)bits;
        gain[e] = of_partner * power_of_two(15 + bits) + ROUNDER;
        decay[e] = of_weight * power_of_two(15 + bits) + ROUNDER;
    }
    return signs >= 0;
}

/* Turns grad_sq, which it reads only if `times`, into all that the update needs. */
FFM_INLINE int plan_steps(const ffm_config *config, ffm_fixed_row *fixed, float dloss, float times,
                          float partner_unit, float own_in_partner, float partner_peak,
                          uint64_t random) {
    const size_t count = ffm_round_up(fixed->count, 8);
    fixed->decays = times * config->l2 > 0;
    plan_rates(*config, count, dloss, fixed->value, fixed->unit, times, (uint32_t)(random >> 32),
               fixed->grad_sq, fixed->linear, fixed->accumulators, fixed->gain, fixed->decay);
    return steps_fit(fixed, largest(fixed->gain, count), partner_peak) &&
           to_factors(count, partner_unit, own_in_partner, fixed->gain, fixed->decay, fixed->shift);
}

/* Noise is uniform in each lane, and differs from lane to lane and from entry to entry. */
FFM_INLINE q16_t first_noise(uint64_t random) {
    static const int16_t MULTIPLES_OF_GOLDEN_RATIO[16] = {
        0,     -25033, 15470, -9563,  30940, 5907, -19126, 21377,
        -3656, -28689, 11814, -13219, 27284, 2251, -22782, 17721,
    };
    return q16_add(q16_splat((int16_t)random), q16_load(MULTIPLES_OF_GOLDEN_RATIO));
}
FFM_INLINE q16_t next_noise(q16_t noise) { return q16_add(noise, q16_splat(27145)); }

typedef struct {
    q16_t gain, decay, dither; /* dither is in [0, 2^shift) */
    uint32_t shift;
} step_t;

FFM_INLINE step_t step_of(const ffm_fixed_row *fixed, size_t entry, q16_t noise) {
    const uint32_t shift = fixed->shift[entry];
    return (step_t){q16_splat((int16_t)bits_of(fixed->gain[entry])),
                    q16_splat((int16_t)bits_of(fixed->decay[entry])),
                    q16_shift_unsigned(noise, 16 - shift), shift};
}

/* old + ((gain * partner + rest) >> shift), where the rest is the dither and any decay. */
FFM_INLINE q16_t stepped(q16_t old, q16_t partner, q16_t rest, step_t step) {
    return q16_add_saturated(old, q16_shift(q16_add(q16_mul(partner, step.gain), rest), step.shift));
}

#include "fixed_ffm.h"
#include "fixed_fm.h"
#include "prior.h"

static void widen_fixed(const int16_t *record, float *floats, size_t span, float unit) {
    const ffm_tail tail = load_tail(record, span);
    for (size_t at = 0; at < span; at++) floats[at] = record[at] * unit;
    floats[span] = vector_accumulator(tail.accumulators);
    floats[span + 1] = tail.linear;
    floats[span + 2] = linear_accumulator(tail.accumulators);
}

static float peak_of(const float *floats, size_t span) { return largest(floats, span); }

/* Adding the change, rather than storing the result, keeps what other threads did meanwhile. */
static void narrow_fixed(int16_t *restrict record, const int16_t *restrict before,
                         const float *restrict floats, size_t span, float unit, uint64_t random) {
    const float scale = 65536 / unit; /* 16 bits of fraction */
    uint32_t dither = (uint32_t)random;
    for (size_t at = 0; at < span; at++, dither += 0x9e3779b9) {
        const int32_t rounded = ((int32_t)(floats[at] * scale) + (int32_t)(dither >> 16)) >> 16;
        record[at] = ffm_saturate(record[at] + rounded - before[at]);
    }
    const float linear_step = floats[span + 1] - load_tail(before, span).linear;
    store_tail(record, span, load_tail(record, span).linear + linear_step,
               pack_accumulators(floats[span], floats[span + 2], (uint32_t)(random >> 32)));
}

static int merge_fixed(int16_t *restrict shared, int16_t *restrict copy, int16_t *restrict base,
                       size_t span, uint64_t random) {
    const ffm_tail all = load_tail(shared, span), own = load_tail(copy, span);
    const ffm_tail old = load_tail(base, span);
    uint32_t overflow = 0;
    for (size_t at = 0; at < span; at++)
        overflow |= (uint32_t)(shared[at] + copy[at] - base[at] + 32768) >> 16;
    if (overflow) return 0;
    for (size_t at = 0; at < span; at++)
        shared[at] = copy[at] = base[at] = ffm_saturate(shared[at] + copy[at] - base[at]);
#define MERGED(half) half(all.accumulators) + (half(own.accumulators) - half(old.accumulators))
    const uint32_t accumulators = pack_accumulators(
        MERGED(vector_accumulator), MERGED(linear_accumulator), (uint32_t)(random >> 32));
#undef MERGED
    const float linear = all.linear + (own.linear - old.linear);
    store_tail(shared, span, linear, accumulators);
    store_tail(copy, span, linear, accumulators);
    store_tail(base, span, linear, accumulators);
    return 1;
}

static const ffm_fixed_kernel FIXED_KERNEL = {
    {score_fixed_ffm, prepare_fixed_ffm, update_fixed_ffm},
    {score_fixed_fm, prepare_fixed_fm, update_fixed_fm},
    widen_fixed, peak_of, narrow_fixed, merge_fixed, shrink_fixed,
};
