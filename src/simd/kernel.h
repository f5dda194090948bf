/* The SIMD kernels: the pair terms of one row's score, and one gradient step on its weights.
 *
 * A row has entries i, each a feature with a value x[i] and a field f(i).
 *
 *   FM:   score = sum over i < j of  x[i] x[j] <v[i], v[j]>
 *   FFM:  score = sum over i < j of  x[i] x[j] <v[i][f(j)], v[j][f(i)]>
 *
 * The "partner" of a vector is what it is multiplied by, so its gradient is
 * dloss * x[i] * partner, where dloss is the loss's derivative by the score. FM's partner is
 * the sum of x[j] v[j] over the other entries; FFM's takes only those of one field.
 *
 * In training, all of a feature's floats form one record. FM has a single vector.
 *
 *   | v[field 0] | v[field 1] | ... | accumulators | linear weight | its accumulator | padding |
 *   |<- width -->|                  ^ config.accumulators ^ config.linear
 */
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

/* How a gradient g becomes a step. G is an AdaGrad accumulator.
 *
 *   FFM_SGD          w -= rate * (g + l2 w). Scoring alone also uses this rule.
 *   FFM_PER_FEATURE  G += the mean of g^2 over the feature; w -= rate / sqrt(G) * (g + l2 w)
 *   FFM_PER_WEIGHT   G += (g + l2 w)^2;                     w -= rate / sqrt(G) * (g + l2 w) */
typedef enum { FFM_SGD, FFM_PER_FEATURE, FFM_PER_WEIGHT } ffm_rule;

typedef struct {
    size_t factors;
    size_t width;        /* floats in one vector: 4, or a multiple of 8 */
    size_t accumulators; /* floats from a feature's first vector to its accumulators */
    size_t linear;       /* and to its linear weight, whose accumulator follows it */
    ffm_rule rule;
    float rate, l2, linear_rate, linear_l2;
    int has_linear;
} ffm_config;

/* An entry or a slot. An entry is one feature of the row, and a slot is one field of it. FFM
 * pairs up slots. A field with one entry has a copy of that as its slot. A field with several
 * has a "sum": scratch vectors that hold the sum of x * v over those entries, its "members". */
typedef struct {
    float *vectors;
    float value;
    uint32_t offset;   /* field * width: where other features keep their vector for this one */
    int32_t member;    /* a sum's first entry, or an entry's next one; -1 for none */
    float gain, decay; /* set by the kernel: see prepare_step */
} ffm_term;

typedef struct {
    ffm_term *entries, *slots;
    size_t entry_count, slot_count;
    size_t tiled;   /* this many leading slots form runs of `tile` consecutive fields */
    int uniform;    /* no slot is a sum, and all values are equal */
    int masked;     /* set by the kernel: partial_tiles.h is in use */
    float *scratch; /* FFM: FFM_MAX_LANES floats a slot, and one vector. FM: one vector. */
    const char **prefetch, **prefetch_end; /* the next row's cache lines, to fetch meanwhile */
} ffm_row;

/* One feature's prior: see prior.h. The arrays have an element for each weight in its vectors,
 * then one for its linear weight, and then 15 more that may be read. */
typedef struct {
    const float *precision, *uncertainty, *curvature;
    float mass, pace;
} ffm_prior;

typedef struct {
    const char *name;
    size_t tile; /* vectors of width 4 in one register */
    /* An update must follow the score of the same row, whose scratch it reads. */
    float (*score_ffm)(const ffm_config *, ffm_row *);
    void (*update_ffm)(const ffm_config *, ffm_row *, float dloss);
    float (*score_fm)(const ffm_config *, ffm_row *);
    void (*update_fm)(const ffm_config *, ffm_row *, float dloss); /* linear weights too */
    void (*update_linear)(const ffm_config *, const ffm_row *, float dloss);
    void (*merge)(float *shared, float *copy, float *base, size_t count);
    void (*widen_fp16)(const uint16_t *fp16, float *floats, size_t count);
    void (*shrink)(const ffm_config *, const ffm_prior *, float *record, size_t span);
    const struct ffm_fixed_kernel *fixed; /* see fixed.h */
} ffm_kernel;

/* The kernels that this CPU runs, fastest first; NULL after the last. */
const ffm_kernel *ffm_kernel_at(size_t position);

/* L2 shrinks idle weights into the denormal range, where x86 is many times slower. */
unsigned ffm_flush_denormals(void);
void ffm_restore_denormals(unsigned state);

#endif
