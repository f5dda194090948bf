/* Alternating least squares for ranking: one row's vector, given those of the other side.
 *
 * A row is a context or an item. With its vector z, its events' partners y[e] and confidences c[e],
 * and the Gram matrix G of all the other side's vectors, it minimises
 *
 *   share z'Gz  +  sum of c[e] (<z, y[e]> - 1)^2  +  penalty |own|^2
 *
 * The first term pulls every pair towards 0, so pairs without an event are never visited. `own` is
 * the part of z that no other row has. The caller has rotated all vectors so that G is diagonal:
 * a step of conjugate gradients then costs k, and not k^2, beside the events.
 */
#ifndef FFM_ALS_H
#define FFM_ALS_H

#include "../simd/kernel.h"

typedef struct {
    size_t width;
    const float *diagonal; /* of G */
    const float *partners; /* the other side's vectors */
    const uint32_t *places; /* of each event's partner */
    const float *weights;   /* each event's, or NULL for 1 */
    float confidence;       /* of an event of weight 1 */
    size_t events;          /* of this row */
    size_t readable;        /* places, with those of the rows that follow */
    float share, penalty;
} als_row;

/* Vectors of scratch space. `solve` leaves the first two terms' gradient, halved, in the first,
 * and the diagonal of their Hessian, halved, in the second. */
enum { ALS_SCRATCH = 5 };

typedef struct {
    /* Returns those two terms, before the steps. `own` may be z itself, or NULL for no steps. */
    float (*solve)(const als_row *, float *z, float *own, int steps, float *scratch);
    /* Their second derivative along a direction, halved. */
    float (*curvature)(const als_row *, const float *direction, float *scratch);
} als_kernel;

extern const als_kernel als_portable;
#ifdef FFM_X86
extern const als_kernel als_avx2;
#else
#define als_avx2 als_portable
#endif

#endif
