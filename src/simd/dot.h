/* The dot products of a matrix's rows with one vector, whose length is a multiple of 4.
 * A call to BLAS would cost more than this work, and might start threads. */
#ifndef FFM_DOT_H
#define FFM_DOT_H

#include <stddef.h>

/* Separate sums for each lane let the compiler use vectors without reordering additions. */
static inline void ffm_dots(const float *rows, size_t stride, size_t count, const float *vector,
                            size_t length, float *products) {
    for (size_t row = 0; row < count; row++, rows += stride) {
        float sums[16] = {0};
        size_t at = 0;
        for (; at + 16 <= length; at += 16)
            for (int lane = 0; lane < 16; lane++) sums[lane] += rows[at + lane] * vector[at + lane];
        for (; at < length; at += 4)
            for (int lane = 0; lane < 4; lane++) sums[lane] += rows[at + lane] * vector[at + lane];
        for (int lane = 0; lane < 4; lane++)
            sums[lane] += sums[lane + 4] + (sums[lane + 8] + sums[lane + 12]);
        products[row] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
}

#endif
