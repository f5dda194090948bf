/* Weights in 16-bit fixed point.
 *
 * A weight is an int16 q that stands for q * unit, where the unit is a power of two. A record is
 *
 *   | q[field 0] | q[field 1] | ... | tail | padding |
 *
 * which is five cache lines for 39 fields and k = 4, and one for FM with k = 16.
 *
 * Many steps are smaller than a unit, so they are rounded stochastically: uniform "dither" is
 * added before they are rounded, which makes the expected step the exact one. All dither comes
 * from the `random` bits that the caller gives for the row.
 *
 * Dense rows of FFM are computed in integers: see fixed_ffm.h. So is FM, where a vector fills
 * whole registers. All other weights are converted to floats as they are loaded.
 * Nothing is written until it is known that the result is in range.
 *
 * The loops over a row's entries here are plain C on arrays, which compilers vectorise. */

/* The accumulators only set the rate, so bfloat16, rounded stochastically, is enough. */
typedef struct {
    float linear;
    uint32_t accumulators; /* high half: the vectors'. Low half: the linear weight's. */
} fixed_tail;

/* L2 and AdaGrad's sums cost more than the step itself, but change slowly. Where both are small,
 * only one row in this many pays them, that many times over. */
enum { SAMPLING = 16 };

enum { Q_LANES = 2 * WIDEST };

/* Any 256 in a row are the multiples of 1/256 from -1/2 up to 1/2, well mixed. */
#define DITHER_1(at) (float)((at) * 159 % 256) / 256 - 0.5f
#define DITHER_4(at) DITHER_1(at), DITHER_1(at + 1), DITHER_1(at + 2), DITHER_1(at + 3)
#define DITHER_16(at) DITHER_4(at), DITHER_4(at + 4), DITHER_4(at + 8), DITHER_4(at + 12)
#define DITHER_64(at) DITHER_16(at), DITHER_16(at + 16), DITHER_16(at + 32), DITHER_16(at + 48)
static const float DITHER[256 + 16] = {
    DITHER_64(0), DITHER_64(64), DITHER_64(128), DITHER_64(192), DITHER_16(256),
};

FFM_INLINE float q_largest(q_t magnitudes) {
    uint16_t lanes[Q_LANES], peak = 0;
    q_store((int16_t *)lanes, magnitudes);
    for (size_t i = 0; i < Q_LANES; i++) peak = lanes[i] > peak ? lanes[i] : peak;
    return peak;
}

/* Tails are copied, since they overlap the last register of int16 and so may not be aliased. */
FFM_INLINE fixed_tail load_tail(const char *record, size_t span) {
    fixed_tail tail;
    memcpy(&tail, record + 2 * span, sizeof tail);
    return tail;
}

FFM_INLINE void store_tail(char *record, size_t span, float linear, uint32_t accumulators) {
    memcpy(record + 2 * span, &linear, 4);
    memcpy(record + 2 * span + 4, &accumulators, 4);
}

FFM_INLINE float vector_accumulator(uint32_t both) { return float_of(both & 0xffff0000); }
FFM_INLINE float linear_accumulator(uint32_t both) { return float_of(both << 16); }

FFM_INLINE uint32_t pack_accumulators(float vector, float linear, uint32_t random) {
    return ((bits_of(vector) + (random >> 16)) & 0xffff0000) |
           (bits_of(linear) + (random & 0xffff)) >> 16;
}

/* How many times this row pays L2 and adds to the vectors' accumulators: 1, or if SAMPLING such
 * payments are still small, 0 or SAMPLING. `partner_sq` is a partner's rough square, in units. */
FFM_INLINE float times_to_pay(const ffm_config *config, const ffm_row *row, float dloss,
                              float partner_sq, uint64_t random) {
    const float scale = dloss * row->largest_x * config->unit;
    const float decay = SAMPLING * config->rate * config->l2, least = config->least_accumulator;
    if (SAMPLING * scale * scale * partner_sq > least || decay * decay > 4e-4f * least) return 1;
    return (random >> 16) % SAMPLING ? 0 : SAMPLING;
}

/* AdaGrad or SGD for each entry, in the arrays alone. A tail's linear weight becomes its step.
 * With s = dloss x:
 *
 *   G += times s^2 grad_sq      gain = -rate / sqrt(G) * s      decay = -rate / sqrt(G) * times l2 */
FFM_INLINE void plan_rates(ffm_config config, size_t count, float dloss, float times,
                           uint32_t random, const float *restrict x, const float *restrict grad_sq,
                           uint32_t *restrict tails, float *restrict gain, float *restrict decay) {
    const float adaptive = config.rule != FFM_SGD, has_linear = config.has_linear != 0;
    const float growth = adaptive * times * config.unit * config.unit;
    for (size_t e = 0; e < count; e++, random += 0x9e3779b9) {
        const float slope = dloss * x[e];
        const float gradient = (slope + config.linear_l2 * float_of(tails[2 * e])) * has_linear;
        const float vector_sum =
            vector_accumulator(tails[2 * e + 1]) + growth * slope * slope * grad_sq[e];
        const float linear_sum =
            linear_accumulator(tails[2 * e + 1]) + adaptive * gradient * gradient;
        const float rate = -config.rate / sqrtf(vector_sum);
        gain[e] = rate * slope;
        decay[e] = rate * (times * config.l2);
        tails[2 * e] = bits_of(-config.linear_rate * gradient / sqrtf(linear_sum));
        tails[2 * e + 1] = pack_accumulators(vector_sum, linear_sum, random);
    }
}

/* How many units a weight of `peak` may reach by steps on partners up to `partner_peak`, if that
 * is out of range; else 0. A feature may be in the row many times. */
FFM_INLINE float reach_beyond_range(const ffm_row *row, float peak, float partner_peak) {
    enum { BUCKETS = 1 << 6, ROUNDING = 64 };
    const size_t count = row->entries.count, padded = round_up(count, PADDING);
    const float room = INT16_MAX - ROUNDING - peak;
    if (!(peak < FFM_FIXED_LIMIT)) return peak;
    if (largest(row->gain, padded) * (float)count * partner_peak < room) return 0;
    float gains[BUCKETS] = {0}; /* a tighter bound: a feature's entries share a bucket */
    for (size_t e = 0; e < count; e++) {
        const uint32_t place = (uint32_t)(row->entries.records[e] - row->entries.records[0]);
        gains[place * 0x9e3779b9 >> 26] += fabsf(row->gain[e]);
    }
    const float move = largest(gains, BUCKETS) * partner_peak;
    return move < room ? 0 : peak + move;
}

/* Sets each entry's gain, decay and new tail, and returns what a kernel's `step` does. Unless
 * `times`, grad_sq may be an earlier row's. */
NOINLINE float plan_fixed_steps(const ffm_config *config, ffm_row *row, size_t output, float dloss,
                                float times, float peak, float partner_peak, uint64_t random) {
    const size_t count = row->entries.count, padded = round_up(count, PADDING);
    const size_t at = output + 2 * config->span;
    char *const *const records = row->entries.records;
    uint32_t *const tails = row->tails;
    /* The padding has an x of 0, and needs only to be finite. */
    memset(tails + 2 * (padded - PADDING), 0x3f, PADDING * sizeof(fixed_tail));
    UNROLL_TWICE
    for (size_t e = 0; e < count; e++) memcpy(tails + 2 * e, records[e] + at, sizeof(fixed_tail));
    plan_rates(*config, padded, dloss, times, (uint32_t)(random >> 32), row->x, row->grad_sq, tails,
               row->gain, row->decay);
    return reach_beyond_range(row, peak, partner_peak);
}

/* The integer multiply takes factors with 15 fractional bits. So that small ones keep their
 * precision, each entry's gain and decay are scaled by 2^shift, to sum to between 1/4 and 1/2. They
 * become the low and high half of `factors`. Returns 0 if some are too large for that. */
FFM_INLINE int to_factors(size_t count, float partner_unit, const float *restrict gain,
                          const float *restrict decay, uint32_t *restrict factors,
                          uint32_t *restrict shift) {
    int32_t signs = 0;
    for (size_t e = 0; e < count; e++) {
        const float of_partner = gain[e] * partner_unit;
        const int32_t room = -2 - exponent_of(fabsf(of_partner) + fabsf(decay[e]));
        const int32_t bits = room < 14 ? room : 14;
        const float scale = power_of_two(15 + bits);
        signs |= bits, shift[e] = (uint32_t)bits;
        factors[e] = (bits_of(of_partner * scale + ROUNDER) & 0xffff) |
                     bits_of(decay[e] * scale + ROUNDER) << 16;
    }
    return signs >= 0;
}

/* Noise is uniform in each lane, and differs from lane to lane and from entry to entry. */
#define NOISE_1(lane) (int16_t)((lane) * 40503 % 65536 - 32768)
#define NOISE_4(lane) NOISE_1(lane), NOISE_1(lane + 1), NOISE_1(lane + 2), NOISE_1(lane + 3)
#define NOISE_16(lane) NOISE_4(lane), NOISE_4(lane + 4), NOISE_4(lane + 8), NOISE_4(lane + 12)
static const int16_t MULTIPLES_OF_GOLDEN_RATIO[32] = {NOISE_16(0), NOISE_16(16)};

FFM_INLINE q_t first_noise(uint64_t random) {
    return q_add(q_splat((int16_t)random), q_load(MULTIPLES_OF_GOLDEN_RATIO));
}
FFM_INLINE q_t next_noise(q_t noise) { return q_add(noise, q_splat(27145)); }

/* `old` is the record's tail now, and not as it was planned on: a feature may step twice. */
FFM_INLINE void step_tail(char *record, size_t span, fixed_tail old, const uint32_t *planned) {
    store_tail(record, span, old.linear + float_of(planned[0]), planned[1]);
}

FFM_INLINE int merge_fixed(size_t span, int16_t *restrict shared, int16_t *restrict copy,
                           int16_t *restrict base, uint64_t random) {
    const fixed_tail all = load_tail((char *)shared, span), own = load_tail((char *)copy, span);
    const fixed_tail old = load_tail((char *)base, span);
    uint32_t overflow = 0;
    for (size_t at = 0; at < span; at++)
        overflow |= (uint32_t)(shared[at] + copy[at] - base[at] + 32768) >> 16;
    if (overflow) return 0;
    for (size_t at = 0; at < span; at++)
        shared[at] = copy[at] = base[at] = saturated(shared[at] + copy[at] - base[at]);
#define MERGED(half) half(all.accumulators) + (half(own.accumulators) - half(old.accumulators))
    const uint32_t accumulators = pack_accumulators(
        MERGED(vector_accumulator), MERGED(linear_accumulator), (uint32_t)(random >> 32));
#undef MERGED
    const float linear = all.linear + (own.linear - old.linear);
    store_tail((char *)shared, span, linear, accumulators);
    store_tail((char *)copy, span, linear, accumulators);
    store_tail((char *)base, span, linear, accumulators);
    return 1;
}
