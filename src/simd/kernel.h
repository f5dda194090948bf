/* The SIMD kernels: one row's score, and one gradient step on its weights.
 *
 * A row has entries i, each a feature with a value x[i] and a field f(i). Its pair terms are
 *
 *   FM:   the sum over i < j of  x[i] x[j] <v[i], v[j]>
 *   FFM:  the sum over i < j of  x[i] x[j] <v[i][f(j)], v[j][f(i)]>
 *
 * The "partner" of a vector is what it is multiplied by, so its gradient is
 * dloss * x[i] * partner, where dloss is the loss's derivative by the score. FM's partner is
 * the sum of x[j] v[j] over the other entries; FFM's takes only those of one field.
 *
 * In training, all of a feature's numbers form one record. FM has a single vector.
 *
 *   | v[field 0] | v[field 1] | ... | accumulators | linear weight | its accumulator | padding |
 *   |<- width -->|                  ^ config.accumulators ^ config.linear
 *
 * fixed.h has the record of 16-bit weights.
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
/* The kernels rely on constants that inlining folds. A build that is only for checks is far quicker
 * without that, and may define this as `static`. */
#ifndef FFM_INLINE
#define FFM_INLINE static inline __attribute__((always_inline))
#endif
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

/* How the vectors are stored. FFM_F16 is for scoring only. */
typedef enum { FFM_F32, FFM_F16, FFM_I16 } ffm_storage;

/* An FFM_I16 weight of this many units calls for a wider range. The rest of int16 is room for one
 * row's steps, and for those of other threads. */
enum { FFM_FIXED_LIMIT = 28672 };

/* How a gradient g becomes a step. G is an AdaGrad accumulator.
 *
 *   FFM_SGD          w -= rate * (g + l2 w)
 *   FFM_PER_FEATURE  G += the mean of g^2 over the feature; w -= rate / sqrt(G) * (g + l2 w)
 *   FFM_PER_WEIGHT   G += (g + l2 w)^2;                     w -= rate / sqrt(G) * (g + l2 w) */
typedef enum { FFM_SGD, FFM_PER_FEATURE, FFM_PER_WEIGHT } ffm_rule;

typedef struct {
    size_t factors;
    size_t width;        /* weights in one vector: 4, or a multiple of 8 */
    size_t span;         /* weights in all of a feature's vectors; 0 in a linear model */
    size_t fields;       /* 0 unless it is an FFM */
    size_t accumulators; /* floats from a record's start to its accumulators */
    size_t linear;       /* and to its linear weight, whose accumulator follows it */
    int has_linear;      /* whether the records have linear weights that count */
    ffm_storage storage;
    float unit;          /* what a stored 1 stands for */
    ffm_rule rule;
    float rate, l2, linear_rate, linear_l2;
    float least_accumulator; /* what the vectors' accumulators start from */
} ffm_config;

/* Cache lines of a row to come. Scoring fetches them a few at a time, since a processor drops or
 * stalls on many prefetches at once. */
typedef struct {
    const char **next, **end;
} ffm_lines;

/* The row at hand, as packed.pxd has it. */
typedef struct {
    size_t count, first_field;
    const uint16_t *fields; /* NULL if they count up from first_field */
    const float *values;    /* NULL if all are 1 */
    float scale;            /* multiplies the values */
    char *const *records;   /* of each entry's first output */
    ffm_lines *upcoming;
} ffm_entries;

/* A kernel's memory for one row at a time: see row.h. */
typedef struct ffm_row ffm_row;

/* One group's prior: see prior.h. The arrays have an element for each weight in a feature's
 * vectors, then one for its linear weight, and then 15 more that may be read. */
typedef struct {
    const float *precision, *uncertainty, *curvature;
    float mass, pace;
} ffm_prior;

typedef struct {
    const char *name;
    /* A row of up to `capacity` entries needs this many bytes, aligned to 64, for `new_row`. */
    size_t (*row_bytes)(const ffm_config *, size_t capacity, int learning);
    ffm_row *(*new_row)(const ffm_config *, size_t capacity, int learning, char *bytes);
    void (*take)(const ffm_config *, ffm_row *, const ffm_entries *);
    /* `output` is the bytes from an entry's first record to the one that is meant. A score for
     * `learning` may be a little less exact. It has no bias. */
    float (*score)(const ffm_config *, ffm_row *, size_t output, int learning);
    /* Follows the row's scores for learning, and returns 0. If an FFM_I16 weight might leave its
     * range, it writes nothing, and returns how many units that weight might reach. */
    float (*step)(const ffm_config *, ffm_row *, size_t output, float dloss, uint64_t random);
    /* shared += copy - base, for one record: adds what a thread has learned. Copy and base then
     * equal shared. Returns 0, and does nothing, if an FFM_I16 weight would overflow. */
    int (*merge)(const ffm_config *, char *shared, char *copy, char *base, uint64_t random);
    void (*shrink)(const ffm_config *, const ffm_prior *, char *record);
} ffm_kernel;

/* The kernels that this CPU runs, fastest first; NULL after the last. */
const ffm_kernel *ffm_kernel_at(size_t position);

/* L2 shrinks idle weights into the denormal range, where x86 is many times slower. */
unsigned ffm_flush_denormals(void);
void ffm_restore_denormals(unsigned state);

#endif
