/* The solver's one body, compiled for each instruction set. als.h has the formulas. */
#include "../simd/float_vectors.h"

#define EACH_REGISTER for (size_t at = 0; at < width; at += WIDTH)
enum { GROUP = 4, AHEAD = 12 }; /* events that are computed together, and fetched early */
enum { LINE_FLOATS = 16 };

FFM_INLINE float total(vec sums) {
    float lanes[WIDTH];
    store(lanes, sums);
    UNROLLED for (int half = WIDTH / 2; half; half /= 2)
        UNROLLED for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
    return lanes[0];
}

FFM_INLINE float dot(const float *a, const float *b, size_t width) {
    vec sums = zeros();
    EACH_REGISTER sums = plus_product(sums, load(a + at), load(b + at));
    return total(sums);
}

FFM_INLINE void add_multiple(float *to, float factor, const float *from, size_t width) {
    EACH_REGISTER store(to + at, plus_product(load(to + at), splat(factor), load(from + at)));
}

/* For `count` events: out += c (<p, y> - target) y, and squares += c y^2. Returns their loss. */
FFM_INLINE float add_group(
    const als_row *row, size_t first, const int count, const float *p, const float target,
    float *out, float *squares
) {
    const size_t width = row->width;
    const float *y[GROUP];
    vec sums[GROUP], pulls[GROUP], confidences[GROUP];
    float loss = 0;
    UNROLLED for (int e = 0; e < count; e++) {
        y[e] = row->partners + row->places[first + e] * width;
        sums[e] = zeros();
        if (first + e + AHEAD < row->readable) {
            const float *later = row->partners + row->places[first + e + AHEAD] * width;
            for (size_t at = 0; at < width; at += LINE_FLOATS) ffm_prefetch(later + at);
        }
    }
    EACH_REGISTER UNROLLED for (int e = 0; e < count; e++)
        sums[e] = plus_product(sums[e], load(p + at), load(y[e] + at));
    UNROLLED for (int e = 0; e < count; e++) {
        const float c = row->confidence * (row->weights ? row->weights[first + e] : 1);
        const float error = total(sums[e]) - target;
        loss += c * error * error;
        pulls[e] = splat(c * error), confidences[e] = splat(c);
    }
    EACH_REGISTER {
        vec sum = zeros(), square = zeros();
        UNROLLED for (int e = 0; e < count; e++) {
            const vec partner = load(y[e] + at);
            sum = plus_product(sum, pulls[e], partner);
            if (squares) square = plus_product(square, times(confidences[e], partner), partner);
        }
        store(out + at, plus(load(out + at), sum));
        if (squares) store(squares + at, plus(load(squares + at), square));
    }
    return loss;
}

/* out = share G p + the events' terms. Returns share p'Gp + their loss. */
FFM_INLINE float apply(
    const als_row *row, const float *p, const float target, float *out, float *squares
) {
    const size_t width = row->width;
    size_t e = 0;
    EACH_REGISTER {
        const vec diagonal = times(splat(row->share), load(row->diagonal + at));
        store(out + at, times(diagonal, load(p + at)));
        if (squares) store(squares + at, diagonal);
    }
    double loss = dot(out, p, width);
    for (; e + GROUP <= row->events; e += GROUP)
        loss += add_group(row, e, GROUP, p, target, out, squares);
    for (; e < row->events; e++) loss += add_group(row, e, 1, p, target, out, squares);
    return (float)loss;
}

static float curvature(const als_row *row, const float *direction, float *scratch) {
    return apply(row, direction, 0, scratch, NULL);
}

/* Conjugate gradients, preconditioned by the Hessian's diagonal. */
static float solve(const als_row *whole, float *z, float *own, int steps, float *scratch) {
    als_row row = *whole;
    const size_t width = row.width;
    float *gradient = scratch, *diagonal = scratch + width, *inverse = scratch + 2 * width;
    float *direction = scratch + 3 * width, *product = scratch + 4 * width;
    const float loss = apply(&row, z, 1, gradient, diagonal);
    if (!own) return loss;
    row.readable = row.events; /* the next rows' partners are on their way */
    add_multiple(gradient, row.penalty, own, width);
    for (size_t at = 0; at < width; at++) inverse[at] = 1 / (diagonal[at] + row.penalty);
    memset(direction, 0, width * sizeof(float));
    float before = 1, enough = 1e-30f;
    for (int step = 0; step < steps; step++) {
        EACH_REGISTER store(product + at, times(load(inverse + at), load(gradient + at)));
        const float remaining = dot(product, gradient, width);
        if (!(remaining > enough)) break;
        if (!step) enough += 1e-10f * remaining; /* beyond this, steps follow rounding errors */
        const vec kept = splat(remaining / before);
        EACH_REGISTER
            store(direction + at, plus_product(load(product + at), kept, load(direction + at)));
        float bend = curvature(&row, direction, product);
        bend += row.penalty * dot(direction, direction, width);
        if (!(bend > 0)) break;
        const float length = -remaining / bend;
        add_multiple(z, length, direction, width);
        if (own != z) add_multiple(own, length, direction, width);
        add_multiple(gradient, length, product, width);
        add_multiple(gradient, length * row.penalty, direction, width);
        before = remaining;
    }
    add_multiple(gradient, -row.penalty, own, width);
    return loss;
}

const als_kernel KERNEL = {solve, curvature};
