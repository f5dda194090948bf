/* Small tools of the kernels. */
#ifndef FFM_SCALARS_H
#define FFM_SCALARS_H

#include <float.h>
#include <math.h>
#include <string.h>

#ifdef _MSC_VER
#define restrict __restrict
#define NOINLINE static __declspec(noinline)
#define UNROLL_TWICE
#else
#define NOINLINE static __attribute__((noinline))
#define UNROLL_TWICE _Pragma("GCC unroll 2")
#endif

FFM_INLINE size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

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

FFM_INLINE int16_t saturated(int32_t value) {
    return (int16_t)(value > INT16_MAX ? INT16_MAX : value < -INT16_MAX ? -INT16_MAX : value);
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

#endif
