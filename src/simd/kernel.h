/* The vector work of one row: the score of its pairs, and one step on its weights. */
#ifndef FFM_KERNEL_H
#define FFM_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) || defined(_M_X64)
#define FFM_X86 1
#include <xmmintrin.h>
#elif defined(__aarch64__) || defined(_M_ARM64)
#define FFM_ARM 1
#endif

#if defined(__GNUC__)
#define FFM_INLINE static inline __attribute__((always_inline))
/* Without the empty asm, GCC deletes a function that only prefetches as having no effect. */
FFM_INLINE void ffm_prefetch(const void *address) {
    __builtin_prefetch(address, 0, 2);
    __asm__ volatile("");
}
#elif defined(FFM_X86)
#define FFM_INLINE static __forceinline
#define ffm_prefetch(address) _mm_prefetch((const char *)(address), _MM_HINT_T1)
#else
#define FFM_INLINE static inline
#define ffm_prefetch(address) ((void)(address))
#endif

enum { FFM_MAX_LANES = 16 };

/* How a gradient becomes a step. FFM_FIXED is plain SGD, and also serves scoring alone. */
typedef enum { FFM_FIXED, FFM_PER_FEATURE, FFM_PER_WEIGHT } ffm_rule;

typedef struct {
    size_t factors;
    size_t width;        /* floats in one vector: 4, or a multiple of 8 */
    size_t accumulators; /* floats from a feature's first vector to its accumulators */
    size_t linear;       /* and to its linear weight, whose accumulator follows it */
    ffm_rule rule;
    float rate, l2, linear_rate, linear_l2;
    int has_linear;
} ffm_config;

/* An entry is one feature of the row. A slot is one field of the row: a copy of its only
 * entry or, where it has several, scratch vectors that hold their weighted sum. */
typedef struct {
    float *vectors;
    float value;
    uint32_t offset;   /* field * width: where other features keep their vector for this one */
    int32_t member;    /* a sum's first entry, or an entry's next one; -1 for none */
    float gain, decay; /* the kernel's own */
} ffm_term;

typedef struct {
    ffm_term *entries, *slots;
    size_t entry_count, slot_count;
    size_t tiled;   /* this many leading slots form runs of `tile` consecutive fields */
    int uniform;    /* no slot is a sum, and all values are equal */
    int masked;     /* the kernel's own */
    float *scratch; /* FFM: FFM_MAX_LANES floats a slot, and one vector. FM: one vector. */
    const char **ahead, **ahead_end; /* the next row's cache lines, fetched during this one */
} ffm_row;

typedef struct {
    const char *name;
    size_t tile; /* vectors of width 4 in one register */
    float (*score_ffm)(const ffm_config *, ffm_row *);
    void (*update_ffm)(const ffm_config *, ffm_row *, float slope);
    float (*score_fm)(const ffm_config *, ffm_row *);
    void (*update_fm)(const ffm_config *, ffm_row *, float slope); /* linear weights too */
    void (*update_linear)(const ffm_config *, const ffm_row *, float slope);
    void (*merge)(float *shared, float *copy, float *base, size_t count);
    void (*widen)(const uint16_t *halves, float *floats, size_t count);
} ffm_kernel;

/* The kernels that this CPU runs, fastest first; NULL after the last. */
const ffm_kernel *ffm_kernel_at(size_t position);

/* L2 shrinks idle weights into the denormal range, where x86 is many times slower. */
unsigned ffm_flush_denormals(void);
void ffm_restore_denormals(unsigned state);

#endif
