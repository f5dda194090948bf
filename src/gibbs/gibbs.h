/* The Gibbs sampler's kernels: draw each feature's weights given all the others.
 *
 * Each row has a Gaussian likelihood in its score s:  exp(pull * s - precision * s^2 / 2).
 * Regression has that form, and Polya-Gamma variables give it to the logistic loss. The score is
 * linear in any one vector v, with a slope h that is the entry's value times its partner. So
 * under a normal prior, v's conditional is normal, with
 *
 *   precision  A = prior precision + sum over v's rows of  precision * h h'
 *   mean       v + A^-1 (sum of h * (pull - precision * s) - prior precision * (v - prior mean))
 *
 * Four factors are drawn at once, by a Cholesky factor of A. Features that share no row are
 * independent, so a *bundle* puts 16 of them side by side, one in each lane of a register, with
 * their rows padded to one length. A frequent feature has a bundle to itself, and all 16 lanes.
 *
 *   position = step * LANES + lane      lane 0   lane 1   lane 2  ...
 *                               step 0  row 7    row 2    row 90
 *                               step 1  row 31   row 55   padding
 *
 * A row has one *cell* for each slot (each field of FFM; FM has one slot). A cell names the record
 * that holds the row's partners in that slot: a feature's, the record of zeros, or, for several
 * entries, a *sum* of value * record, which is kept up to date. So a row's cost is linear in them.
 */
#ifndef FFM_GIBBS_H
#define FFM_GIBBS_H

#include "../simd/kernel.h"

enum { LANES = 16, QUAD = 4 };
enum { SCORE, PRECISION, PULL, VALUE }; /* a row's quad; only a bundle's copy has the VALUE */
/* What the priors are learned from, as sums over features. Deviations are from the prior mean. */
enum {
    DRAW_SUM, DRAW_SQUARES, /* of the draws' deviations */
    MEAN_SUM, MEAN_SQUARES, /* of the conditional means' deviations */
    DETERMINED,             /* 1 - conditional variance / prior variance */
    MOMENTS
};

typedef struct {
    int64_t start, first_repeat; /* each ends where the next bundle's begins */
    uint32_t members, is_solo;
    uint32_t features[LANES]; /* spare lanes repeat the first */
} gibbs_bundle;

/* A further entry of a feature that its row has already. */
typedef struct {
    int64_t position;
    float value;
    uint32_t slot;
} gibbs_repeat;

typedef struct {
    size_t rows, features, slots, width, factors;
    int has_linear;
    float *linear;
    float *records; /* the features', then the record of zeros, then the sums */
    float *state;   /* a quad for each row, and one of zeros for padding */
    const uint32_t *cells;
    const float *cell_values; /* NULL if all are 1, as a sum's is */
    const gibbs_bundle *bundles;
    const gibbs_repeat *repeats;
    const uint32_t *entry_rows; /* these three by position */
    const float *entry_values;
    const uint16_t *entry_slots;
} gibbs_design;

/* A feature's columns are its linear weight and then its record. */
typedef struct {
    const float *prior;     /* columns by (mean, precision) */
    size_t home_slot;       /* that of the features' own field */
    int uses_home_slot;     /* some row has a partner for them there */
    int is_plain;           /* all their entries are in that field, and have the value 1 */
    uint64_t key;           /* a draw depends only on this, its feature and its column */
    float relaxation;       /* the correlation of a draw with the one before: 0 or negative */
    float *moments;         /* columns by MOMENTS by LANES, added to */
    float *scratch;         /* gibbs_scratch_floats for each position of the longest bundle */
} gibbs_task;

/* Where in `cells` a slot's is. A row's cells fill whole quads. */
static inline size_t gibbs_cell(const gibbs_design *design, size_t row, size_t slot) {
    return row * ((design->slots + QUAD - 1) / QUAD * QUAD) + slot;
}

static inline size_t gibbs_scratch_floats(const gibbs_design *design) {
    return 2 * QUAD + 1 + design->slots * (design->cell_values ? 2 : 1);
}

typedef struct {
    void (*draw_bundles)(const gibbs_design *, const gibbs_task *, size_t first, size_t end);
    /* Draw each row's precision from PG(shape, score). `first` numbers the first row. */
    void (*draw_polya_gamma)(
        float *state, const float *shapes, size_t first, size_t count, uint64_t key);
} gibbs_kernel;

extern const gibbs_kernel gibbs_portable;
#ifdef FFM_X86
extern const gibbs_kernel gibbs_avx2, gibbs_avx512;
#else
#define gibbs_avx2 gibbs_portable
#define gibbs_avx512 gibbs_portable
#endif

#endif
