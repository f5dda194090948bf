/* Least squares for AVX2. Only this file is compiled for those instructions. */
#include "als.h"

#ifdef FFM_X86
#include <immintrin.h>
#include <math.h>
#include <string.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#elif defined(__GNUC__)
#pragma GCC target("avx2,fma")
#endif

#define KERNEL als_avx2
#define WIDTH 8
#include "body.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
