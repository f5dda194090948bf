/* The sampler for AVX-512. Only this file is compiled for those instructions. */
#include "gibbs.h"

#ifdef FFM_X86
#include <immintrin.h>
#include <math.h>
#include <string.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx2,fma"))), apply_to = function)
#elif defined(__GNUC__)
#pragma GCC target("avx512f,avx2,fma")
#endif

#define KERNEL gibbs_avx512
#define WIDTH 16
#include "body.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
