/* The kernel for AVX2 with FMA. Only this file is compiled for those instructions. */
#include "kernel.h"

#ifdef FFM_X86
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#elif defined(__GNUC__)
#pragma GCC target("avx2,fma,f16c")
#endif

#include "x86_vectors.h"
#include "avx2_vectors.h"

#define KERNEL ffm_avx2
#define KERNEL_NAME "avx2"
#define WIDEST 8
#include "kernel_body.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
