/* The sampler's one body, compiled for each instruction set. gibbs.h has the formulas. */
#include "vectors.h"
#include "variates.h"

typedef float lanes[LANES];

enum { STEPS_A_SUM = 64 }; /* a longer run of float additions would lose digits */
/* Rounding can make A indefinite where the partners are collinear. This much more on its diagonal
 * outweighs that, and only shortens the step. */
#define JITTER 1.000004f

enum { SUMS = QUAD * (QUAD + 1) / 2 + QUAD }; /* the gradient, and a triangle of A */

/* One bundle, with its rows copied side by side. */
typedef struct {
    const gibbs_design *design;
    const gibbs_task *task;
    const gibbs_bundle *bundle;
    size_t steps, size, quads; /* positions; and quads in a record */
    lanes (*rows)[QUAD], (*slopes)[QUAD];
    uint32_t *partners;    /* slots by positions: where in `records`, in quads */
    float *partner_values; /* slots by positions */
    uint32_t *sums;        /* the sum that each entry is part of, or 0 */
    int has_sums;
    uint32_t streams[LANES];
    lanes weights[QUAD], totals[SUMS];
    lanes change[QUAD]; /* of the last draw; the next pass over the rows adds it to their scores */
} work;

static void copy_rows(work *w) {
    const gibbs_design *design = w->design;
    const size_t start = (size_t)w->bundle->start, size = w->size;
    const uint32_t slots = (uint32_t)design->slots, cell_quads = (slots + QUAD - 1) / QUAD;
    const uint32_t quads = (uint32_t)w->quads, vector = (uint32_t)(design->width / QUAD);
    const uint32_t features = (uint32_t)design->features;
    uint32_t any_sum[LANES] = {0};
    for (size_t first = 0; first < size; first += LANES) {
        const uint32_t *rows = design->entry_rows + start + first;
        uint32_t own[LANES], sums[LANES] = {0};
        lanes *copy = w->rows[first / LANES];
        gather_lanes(copy, design->state, rows);
        EACH_LANE copy[VALUE][lane] = design->entry_values[start + first + lane];
        EACH_LANE own[lane] = design->entry_slots[start + first + lane];
        for (uint32_t quad = 0; quad < cell_quads; quad++) {
            uint32_t places[LANES], cells[QUAD][LANES];
            lanes bits[QUAD], values[QUAD];
            EACH_LANE places[lane] = rows[lane] * cell_quads + quad;
            gather_lanes(bits, (const float *)design->cells, places);
            memcpy(cells, bits, sizeof cells);
            if (design->cell_values) gather_lanes(values, design->cell_values, places);
            for (uint32_t a = 0, slot = quad * QUAD; a < QUAD && slot < slots; a++, slot++) {
                uint32_t *partners = w->partners + slot * size + first;
                EACH_LANE {
                    const uint32_t cell = cells[a][lane];
                    partners[lane] = cell * quads + own[lane] * vector;
                    sums[lane] |= cell & (0u - ((own[lane] == slot) & (cell > features)));
                }
                if (design->cell_values)
                    memcpy(w->partner_values + slot * size + first, values[a], sizeof(lanes));
            }
        }
        EACH_LANE any_sum[lane] |= w->sums[first + lane] = sums[lane];
    }
    w->has_sums = 0;
    LANE_LOOP w->has_sums |= any_sum[lane] != 0;
}

/* What a pass over the bundle's rows does. */
enum {
    MOVES = 1,  /* adds the last change to the scores */
    FINDS = 2,  /* sets the slopes to the partners' quad, */
    SCALES = 4, /* times the values, and without the entry itself */
    ADDS = 8,   /* adds up `totals` for the first `count` slopes */
};

FFM_INLINE void pass(work *w, const int does, const int count, size_t slot, size_t quad) {
    const int sum_count = does & ADDS ? count * (count + 1) / 2 + count : 0;
    const float *records = w->design->records + quad * QUAD;
    const uint32_t *partners = w->partners + slot * w->size;
    const float *values = w->design->cell_values ? w->partner_values + slot * w->size : NULL;
    const uint16_t *own_slots = w->design->entry_slots + w->bundle->start;
    lanes (*rows)[QUAD] = w->rows, (*slopes)[QUAD] = w->slopes;
    const size_t steps = w->steps;
    memset(w->totals, 0, sum_count * sizeof(lanes));
    for (size_t first = 0; first < steps; first += STEPS_A_SUM)
    for (int lane = 0; lane < LANES; lane += WIDTH) {
        const size_t end = first + STEPS_A_SUM < steps ? first + STEPS_A_SUM : steps;
        vec sums[SUMS], h[QUAD];
        UNROLLED for (int i = 0; i < sum_count; i++) sums[i] = zeros();
        for (size_t step = first; step < end; step++) {
            const size_t at = step * LANES + lane;
            vec score = load(rows[step][SCORE] + lane);
            UNROLLED for (int a = 0; a < QUAD; a++) h[a] = load(slopes[step][a] + lane);
            if (does & MOVES) {
                UNROLLED for (int a = 0; a < QUAD; a++)
                    score = plus_product(score, h[a], load(w->change[a] + lane));
                store(rows[step][SCORE] + lane, score);
            }
            if (does & FINDS) gather(h, records, partners + at);
            if (does & SCALES) {
                float is_own[WIDTH];
                VECTORISED for (int i = 0; i < WIDTH; i++)
                    is_own[i] = (float)((int32_t)own_slots[at + i] == (int32_t)slot);
                const vec x = load(rows[step][VALUE] + lane), own = times(x, load(is_own));
                UNROLLED for (int a = 0; a < QUAD; a++) {
                    if (values) h[a] = times(h[a], load(values + at));
                    h[a] = times(x, minus_product(h[a], own, load(w->weights[a] + lane)));
                }
            }
            if (does & FINDS)
                UNROLLED for (int a = 0; a < QUAD; a++) store(slopes[step][a] + lane, h[a]);
            if (!(does & ADDS)) continue;
            const vec precision = load(rows[step][PRECISION] + lane);
            const vec residual = minus_product(load(rows[step][PULL] + lane), precision, score);
            int i = 0;
            UNROLLED for (int a = 0; a < count; a++) {
                const vec weighted = times(h[a], precision);
                sums[i] = plus_product(sums[i], h[a], residual), i++;
                UNROLLED for (int b = 0; b <= a; b++)
                    sums[i] = plus_product(sums[i], weighted, h[b]), i++;
            }
        }
        UNROLLED for (int i = 0; i < sum_count; i++)
            store(w->totals[i] + lane, plus(load(w->totals[i] + lane), sums[i]));
    }
}

/* Draw `count` weights in each lane from the conditional that `totals` gives. Only the first
 * `active` are factors; the others fill a quad, and stay 0. */
FFM_INLINE void draw(work *w, const int count, int active, size_t column) {
    const gibbs_task *task = w->task;
    const int sum_count = count * (count + 1) / 2 + count;
    lanes *total = w->totals, *weights = w->weights, *change = w->change;
    lanes prior_mean[QUAD], prior_precision[QUAD], counts;
    for (int i = 0; w->bundle->is_solo && i < sum_count; i++) {
        float quarter[4];
        UNROLLED for (int j = 0; j < 4; j++)
            quarter[j] = (total[i][j] + total[i][j + 4]) + (total[i][j + 8] + total[i][j + 12]);
        const float sum = (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
        EACH_LANE total[i][lane] = sum;
    }

    const int members = (int)w->bundle->members;
    EACH_LANE counts[lane] = lane < members ? 1.f : 0.f;
    UNROLLED for (int a = 0; a < count; a++) {
        const float mean = task->prior[2 * (column + a)];
        const float precision = task->prior[2 * (column + a) + 1];
        EACH_LANE prior_mean[a][lane] = mean, prior_precision[a][lane] = precision;
    }

    const float reach = 1 - task->relaxation;
    const float spread = sqrtf(1 - task->relaxation * task->relaxation);
    lanes (*moments)[MOMENTS] = (lanes(*)[MOMENTS])task->moments + column;
    float is_factor[QUAD];
    UNROLLED for (int a = 0; a < count; a++) is_factor[a] = a < active ? 1.f : 0.f;
    EACH_LANE {
        /* A = L L', and M is L's inverse. Then A^-1 = M' M, and M' z has that covariance. */
        float L[QUAD][QUAD], M[QUAD][QUAD], gradient[QUAD], solved[QUAD], z[QUAD];
        int i = 0;
        UNROLLED for (int a = 0; a < count; a += 2)
            two_normals(w->streams[lane], 2 * (uint32_t)column + a, &z[a], &z[a + 1]);
        UNROLLED for (int a = 0; a < count; a++) {
            const float prior = prior_precision[a][lane];
            gradient[a] = total[i++][lane] - prior * (weights[a][lane] - prior_mean[a][lane]);
            UNROLLED for (int b = 0; b < a; b++) {
                float rest = total[i++][lane];
                UNROLLED for (int c = 0; c < b; c++) rest -= L[a][c] * L[b][c];
                L[a][b] = rest * M[b][b];
            }
            float pivot = total[i++][lane] * JITTER;
            UNROLLED for (int c = 0; c < a; c++) pivot -= L[a][c] * L[a][c];
            M[a][a] = 1 / sqrtf(larger(pivot, 0) + prior);
            solved[a] = M[a][a] * gradient[a];
            UNROLLED for (int b = 0; b < a; b++) {
                float sum = 0;
                UNROLLED for (int c = b; c < a; c++) sum += L[a][c] * M[c][b];
                M[a][b] = -sum * M[a][a];
                solved[a] += M[a][b] * gradient[b];
            }
        }
        UNROLLED for (int a = 0; a < count; a++) {
            float to_mean = 0, noise = 0, variance = 0;
            UNROLLED for (int b = a; b < count; b++) {
                to_mean += M[b][a] * solved[b];
                noise += M[b][a] * z[b];
                variance += M[b][a] * M[b][a];
            }
            const float before = weights[a][lane] - prior_mean[a][lane];
            change[a][lane] = is_factor[a] * (reach * to_mean + spread * noise);
            weights[a][lane] += change[a][lane];
            const float drawn = counts[lane] * (before + change[a][lane]);
            const float mean = counts[lane] * (before + to_mean);
            moments[a][DRAW_SUM][lane] += drawn;
            moments[a][DRAW_SQUARES][lane] += drawn * drawn;
            moments[a][MEAN_SUM][lane] += mean;
            moments[a][MEAN_SQUARES][lane] += mean * mean;
            moments[a][DETERMINED][lane]
                += counts[lane] * (1 - variance * prior_precision[a][lane]);
        }
    }
}

#define EACH_REPEAT(w) \
    for (const gibbs_repeat *repeat = (w)->design->repeats + (w)->bundle[0].first_repeat; \
         repeat < (w)->design->repeats + (w)->bundle[1].first_repeat; repeat++)

static void draw_linear(work *w) {
    const gibbs_bundle *bundle = w->bundle;
    for (size_t step = 0; step < w->steps; step++)
        memcpy(w->slopes[step][0], w->rows[step][VALUE], sizeof(lanes));
    EACH_REPEAT(w) {
        const size_t at = (size_t)(repeat->position - bundle->start);
        w->slopes[at / LANES][0][at % LANES] += repeat->value;
    }
    LANE_LOOP w->weights[0][lane] = w->design->linear[bundle->features[lane]];
    pass(w, ADDS, 1, 0, 0);
    draw(w, 1, 1, 0);
    for (size_t lane = 0; lane < bundle->members; lane++)
        w->design->linear[bundle->features[lane]] = w->weights[0][lane];
}

static void add_repeats_to_slopes(work *w, size_t slot, size_t quad) {
    const gibbs_design *design = w->design;
    lanes *weights = w->weights;
    EACH_REPEAT(w) {
        const size_t at = (size_t)(repeat->position - w->bundle->start), lane = at % LANES;
        const size_t cell = gibbs_cell(design, design->entry_rows[repeat->position], slot);
        const float *partner = design->records + (design->cells[cell] * w->quads + quad) * QUAD
            + repeat->slot * design->width;
        const float x = repeat->value, value = design->cell_values ? design->cell_values[cell] : 1;
        for (int a = 0; a < QUAD; a++)
            w->slopes[at / LANES][a][lane]
                += x * (value * partner[a] - (repeat->slot == slot ? x * weights[a][lane] : 0));
    }
}

FFM_INLINE void add_to_sum(const work *w, size_t sum, size_t place, float x, const float *change) {
    float *quad = w->design->records + (sum * w->quads + place) * QUAD, moved[QUAD];
    UNROLLED for (int a = 0; a < QUAD; a++) moved[a] = quad[a] + x * change[a];
    memcpy(quad, moved, sizeof moved);
}

static void draw_quad(work *w, size_t slot, size_t quad) {
    const gibbs_design *design = w->design;
    const gibbs_bundle *bundle = w->bundle;
    const size_t place = slot * design->width / QUAD + quad;
    const int has_repeats = bundle[0].first_repeat < bundle[1].first_repeat;
    lanes *weights = w->weights, *change = w->change;
    uint32_t places[LANES];
    EACH_LANE places[lane] = bundle->features[lane] * (uint32_t)w->quads + (uint32_t)place;
    gather_lanes(weights, design->records, places);
    if (has_repeats) {
        pass(w, MOVES | FINDS | SCALES, QUAD, slot, quad);
        add_repeats_to_slopes(w, slot, quad);
        pass(w, ADDS, QUAD, slot, quad);
    } else if (w->task->is_plain && slot != w->task->home_slot && !design->cell_values) {
        pass(w, MOVES | FINDS | ADDS, QUAD, slot, quad); /* padding finds the record of zeros */
    } else {
        pass(w, MOVES | FINDS | SCALES | ADDS, QUAD, slot, quad);
    }
    draw(w, QUAD, (int)(design->factors - quad * QUAD), 1 + place * QUAD);
    for (size_t lane = 0; lane < bundle->members; lane++)
        UNROLLED for (int a = 0; a < QUAD; a++)
            design->records[(size_t)places[lane] * QUAD + a] = weights[a][lane];
    if (!w->has_sums && !has_repeats) return;
    float changes[LANES][QUAD];
    LANE_LOOP for (int a = 0; a < QUAD; a++) changes[lane][a] = change[a][lane];
    for (size_t step = 0; step < w->steps; step++) LANE_LOOP {
        const uint32_t sum = w->sums[step * LANES + lane];
        if (sum) add_to_sum(w, sum, place, w->rows[step][VALUE][lane], changes[lane]);
    }
    EACH_REPEAT(w) {
        const size_t row = design->entry_rows[repeat->position];
        const uint32_t cell = design->cells[gibbs_cell(design, row, repeat->slot)];
        if (cell > design->features)
            add_to_sum(w, cell, place, repeat->value, changes[repeat->position % LANES]);
    }
}

static void draw_bundles(
    const gibbs_design *design, const gibbs_task *task, size_t first, size_t end
) {
    for (const gibbs_bundle *bundle = design->bundles + first; first++ < end; bundle++) {
        const size_t size = (size_t)(bundle[1].start - bundle[0].start);
        work w = {design, task, bundle, size / LANES, size, design->slots * design->width / QUAD};
        w.rows = (lanes(*)[QUAD])task->scratch;
        w.slopes = w.rows + w.steps;
        w.sums = (uint32_t *)(w.slopes + w.steps);
        w.partners = w.sums + size;
        w.partner_values = (float *)(w.partners + design->slots * size);
        EACH_LANE w.streams[lane] = stream_of(task->key, bundle->features[lane]);
        copy_rows(&w);
        memset(w.slopes, 0, w.steps * sizeof *w.slopes);
        if (design->has_linear) draw_linear(&w);
        for (size_t slot = 0; slot < design->slots; slot++) {
            if (slot == task->home_slot && !task->uses_home_slot) continue;
            for (size_t quad = 0; quad * QUAD < design->factors; quad++) draw_quad(&w, slot, quad);
        }
        pass(&w, MOVES, QUAD, 0, 0);
        const uint32_t *rows = design->entry_rows + bundle->start, padding = (uint32_t)design->rows;
        float *scores = design->state + SCORE;
        for (size_t step = 0; step < w.steps; step++, rows += LANES) LANE_LOOP
            if (rows[lane] != padding)
                scores[(size_t)rows[lane] * QUAD] = w.rows[step][SCORE][lane];
    }
}

const gibbs_kernel KERNEL = {draw_bundles, draw_polya_gamma};
