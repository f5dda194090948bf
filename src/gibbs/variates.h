/* Random variates from counters, without branches or libm, so that a loop over lanes vectorises. */
#include <math.h>
#include <string.h>

#if defined(__clang__)
#define VECTORISED _Pragma("clang loop vectorize(assume_safety) unroll(disable)")
#elif defined(__GNUC__)
#define VECTORISED _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#else
#define VECTORISED
#endif
#define LANE_LOOP for (int lane = 0; lane < LANES; lane++)
#define EACH_LANE VECTORISED LANE_LOOP

#define PI 3.14159265f
#define LN2 0.69314718f

FFM_INLINE float larger(float a, float b) { return a > b ? a : b; }

FFM_INLINE uint32_t scramble(uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
    return bits ^ (bits >> 16);
}

FFM_INLINE uint32_t stream_of(uint64_t key, uint32_t item) {
    return scramble(scramble(item ^ (uint32_t)key) + (uint32_t)(key >> 32));
}

FFM_INLINE uint32_t bits_at(uint32_t stream, uint32_t counter) {
    return scramble(stream ^ scramble(counter + 1));
}

/* In (0, 1), from the high 23 bits. */
FFM_INLINE float uniform(uint32_t bits) { return ((float)(int32_t)(bits >> 9) + 0.5f) / 8388608; }

/* x = m 2^e with m near 1, and log m = 2 atanh((m - 1) / (m + 1)). */
FFM_INLINE float logarithm(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof x);
    const int32_t exponent = (bits - 0x3F3504F3) >> 23; /* those are the bits of sqrt(1/2) */
    bits -= exponent * (1 << 23);
    memcpy(&x, &bits, sizeof x);
    const float t = (x - 1) / (x + 1), u = t * t;
    return (float)exponent * LN2 + t * (2 + u * (2.f / 3 + u * (2.f / 5 + u * (2.f / 7))));
}

/* For x from -80 to 0. */
FFM_INLINE float exponential(float x) {
    const int32_t exponent = (int32_t)(x * (1 / LN2) - 0.5f), bits = (exponent + 127) << 23;
    const float r = x - (float)exponent * LN2;
    float power;
    memcpy(&power, &bits, sizeof power);
    const float high = 1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720)));
    return power * (1 + r * (1 + r * (0.5f + r * high)));
}

/* Box and Muller. The angle covers half a turn, and a spare bit picks the half. */
FFM_INLINE void two_normals(uint32_t stream, uint32_t counter, float *first, float *second) {
    const uint32_t bits = bits_at(stream, counter + 1);
    const float radius = sqrtf(-2 * logarithm(uniform(bits_at(stream, counter))));
    const float a = (uniform(bits) - 0.5f) * PI, u = a * a;
    const float sine = 1 - u * (1.f / 6 - u * (1.f / 120 - u * (1.f / 5040 - u * (1.f / 362880))));
    const float cosine = 1 - u * (0.5f - u * (1.f / 24 - u * (1.f / 720 - u * (1.f / 40320))));
    *first = radius * a * sine;
    *second = radius * cosine * (float)(1 - 2 * (int32_t)(bits & 1));
}

/* Marsaglia and Tsang's rejection method. This one does branch. */
static float gamma_variate(float shape, uint32_t stream) {
    if (!(shape > 0)) return 0;
    const double d = (double)shape + (shape < 1) - 1.0 / 3, c = 1 / sqrt(9 * d);
    const double boost = shape < 1 ? pow(uniform(bits_at(stream, 0)), 1.0 / shape) : 1;
    for (uint32_t counter = 1; counter < 300; counter += 3) {
        float z, unused;
        two_normals(stream, counter, &z, &unused);
        const double root = 1 + c * z, v = root * root * root, zz = (double)z * z;
        const double u = uniform(bits_at(stream, counter + 2));
        if (v > 0 && (u < 1 - 0.0331 * zz * zz || log(u) < zz / 2 + d * (1 - v + log(v))))
            return (float)(d * v * boost);
    }
    return shape; /* only if it is not finite */
}

/* PG(b, s) is the sum over k = 1, 2, ... of Gamma(b) / (2 pi^2 (k - 1/2)^2 + s^2 / 2). The first
 * four terms are drawn. The rest get their mean; they hold 3% of the variance at |s| = 10. */
static void draw_polya_gamma(
    float *state, const float *shapes, size_t first, size_t count, uint64_t key
) {
    enum { TERMS = 4 };
    for (size_t at = 0; at < count; at += LANES) {
        const size_t used = count - at < LANES ? count - at : LANES;
        float scores[LANES] = {0}, shape[LANES] = {0}, gammas[TERMS][LANES], drawn[LANES];
        uint32_t streams[LANES];
        EACH_LANE {
            streams[lane] = stream_of(key, (uint32_t)(first + at) + lane);
            UNROLLED for (int k = 0; k < TERMS; k++)
                gammas[k][lane] = -logarithm(uniform(bits_at(streams[lane], k)));
        }
        for (size_t lane = 0; lane < used; lane++) {
            scores[lane] = state[(at + lane) * QUAD + SCORE];
            shape[lane] = shapes[at + lane];
            for (int k = 0; shape[lane] != 1 && k < TERMS; k++)
                gammas[k][lane] = gamma_variate(shape[lane], bits_at(streams[lane], k));
        }
        EACH_LANE scores[lane] = larger(fabsf(scores[lane]), 0.01f);
        EACH_LANE drawn[lane] = larger(-scores[lane], -80);
        EACH_LANE {
            const float s = scores[lane], e = exponential(drawn[lane]);
            float sum = 0, rest = (1 - e) / ((1 + e) * 2 * s);
            UNROLLED for (int k = 0; k < TERMS; k++) {
                const float share = 1 / (2 * PI * PI * (k + 0.5f) * (k + 0.5f) + s * s / 2);
                sum += share * gammas[k][lane];
                rest -= share;
            }
            drawn[lane] = sum + shape[lane] * rest;
        }
        for (size_t lane = 0; lane < used; lane++)
            state[(at + lane) * QUAD + PRECISION] = drawn[lane];
    }
}
