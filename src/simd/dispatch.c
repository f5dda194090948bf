/* Which kernels this CPU and its operating system can run. */
#include "kernel.h"

extern const ffm_kernel ffm_portable, ffm_avx2, ffm_avx512, ffm_neon;

#ifdef FFM_X86
#ifdef _MSC_VER
#include <immintrin.h>
#include <intrin.h>
#define read_cpuid(leaf, out) __cpuidex((int *)(out), leaf, 0)
#define saved_registers() ((unsigned)_xgetbv(0))
#else
#include <cpuid.h>
#define read_cpuid(leaf, out) __cpuid_count(leaf, 0, (out)[0], (out)[1], (out)[2], (out)[3])
static unsigned saved_registers(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
#endif

enum { EAX, EBX, ECX };
enum { FMA = 1 << 12, OSXSAVE = 1 << 27, AVX = 1 << 28, F16C = 1 << 29 }; /* leaf 1, ECX */
enum { AVX2 = 1 << 5, AVX512F = 1 << 16, AVX512DQ = 1 << 17, AVX512BW = 1 << 30 }; /* leaf 7, EBX */
enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 };

static int has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static int supports(unsigned extension, unsigned state) {
    unsigned registers[4];
    read_cpuid(0, registers);
    if (registers[EAX] < 7) return 0;
    read_cpuid(1, registers);
    if (!has(registers[ECX], FMA | OSXSAVE | AVX | F16C)) return 0;
    read_cpuid(7, registers);
    return has(registers[EBX], extension) && has(saved_registers(), state);
}

unsigned ffm_flush_denormals(void) {
    const unsigned state = _mm_getcsr(), flush_results = 0x8000, flush_inputs = 0x0040;
    _mm_setcsr(state | flush_results | flush_inputs);
    return state;
}
void ffm_restore_denormals(unsigned state) { _mm_setcsr(state); }
#else
unsigned ffm_flush_denormals(void) { return 0; }
void ffm_restore_denormals(unsigned state) { (void)state; }
#endif

const ffm_kernel *ffm_kernel_at(size_t position) {
    const ffm_kernel *usable[3];
    size_t count = 0;
#if defined(FFM_X86)
    if (supports(AVX2 | AVX512F | AVX512DQ | AVX512BW, ZMM_STATE)) usable[count++] = &ffm_avx512;
    if (supports(AVX2, YMM_STATE)) usable[count++] = &ffm_avx2;
#elif defined(FFM_ARM)
    usable[count++] = &ffm_neon;
#endif
    usable[count++] = &ffm_portable;
    return position < count ? usable[position] : NULL;
}
