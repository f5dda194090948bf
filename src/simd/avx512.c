/* The kernel for AVX-512. Only this file is compiled for those instructions. */
#include "kernel.h"

#ifdef FFM_X86
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx2,fma,f16c"))), apply_to = function)
#elif defined(__GNUC__)
#pragma GCC target("avx512f,avx512bw,avx512dq,avx2,fma,f16c")
#endif

#include "x86_vectors.h"
#include "avx512_vectors.h"

#define KERNEL ffm_avx512
#define KERNEL_NAME "avx512"
#define WIDEST 16
#include "kernel_body.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
