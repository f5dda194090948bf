/* Checks every kernel against plain doubles, without Python, so that it runs under an emulator.
 * The argument names the kernel that the CPU must choose. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

enum { FIELDS = 11, EXTRA = 2, ENTRIES = FIELDS + EXTRA, MAX_SPAN = FIELDS * 40 };
enum { RECORD = (2 * MAX_SPAN + 2 + 15) / 16 * 16, TRIALS = 512 };
typedef enum { ONES, REAL_VALUES, MULTI_VALUED, SPARSE, WITHOUT_FIELDS, ONES_WITHOUT_FIELDS } shape;
static const float UNIT = 0x1p-12f, DLOSS = 0.375f;

static _Alignas(64) float records[ENTRIES][RECORD], start[ENTRIES][RECORD];
static _Alignas(64) char memory[1 << 17];
static ffm_lines no_lines;
static char *pointers[ENTRIES];
static uint16_t fields[ENTRIES];
static float values[ENTRIES];
static double before[ENTRIES][MAX_SPAN], gradient[ENTRIES][MAX_SPAN];
static int used[ENTRIES][MAX_SPAN], checks, failures;

static float uniform(void) { return (float)rand() / (float)RAND_MAX; }

static void expect(const char *what, size_t factors, double found, double wanted) {
    checks++;
    if (fabs(found - wanted) <= 2e-4 * (1 + fabs(wanted))) return;
    if (failures++ < 10) printf("%s, k = %zu: %.7g should be %.7g\n", what, factors, found, wanted);
}

static ffm_config config_for(size_t factors, ffm_rule rule, shape form, ffm_storage storage) {
    const size_t width = factors <= 4 ? 4 : (factors + 7) / 8 * 8;
    const size_t count = form >= WITHOUT_FIELDS ? 0 : FIELDS, span = (count ? count : 1) * width;
    const int fixed = storage == FFM_I16;
    return (ffm_config){
        .factors = factors, .width = width, .span = span, .fields = count, .accumulators = span,
        .linear = fixed ? span / 2 : 2 * span, .has_linear = 1, .storage = storage,
        .unit = fixed ? UNIT : 1, .rule = rule, .rate = 0.2f, .l2 = factors % 2 ? 0.05f : 0,
        .linear_rate = 0.1f, .linear_l2 = 0.02f,
    };
}

static double stored(const ffm_config *config, size_t entry, size_t at) {
    int16_t units;
    if (config->storage == FFM_F32) return records[entry][at];
    memcpy(&units, (char *)records[entry] + 2 * at, 2);
    return units * (double)UNIT;
}

/* Fills the records, with linear weights and accumulators of 1, and hands the kernel a row. */
static ffm_row *new_case(const ffm_kernel *kernel, const ffm_config *config, shape form,
                         size_t count) {
    const uint32_t two_ones = 0x3f803f80; /* in bfloat16 */
    const int are_ones = form == ONES || form == ONES_WITHOUT_FIELDS;
    for (size_t e = 0; e < count; e++) {
        for (size_t at = 0; at < RECORD; at++) records[e][at] = 1;
        for (size_t at = 0; at < config->span; at++) {
            const int16_t units = at % config->width < config->factors ? rand() % 4096 - 2048 : 0;
            before[e][at] = units * (double)UNIT;
            if (config->storage == FFM_F32) records[e][at] = units * UNIT;
            else memcpy((char *)records[e] + 2 * at, &units, 2);
        }
        if (config->storage == FFM_I16) memcpy(&records[e][config->linear + 1], &two_ones, 4);
        pointers[e] = (char *)records[e];
        fields[e] = (uint16_t)(form >= WITHOUT_FIELDS || e >= FIELDS ? 0 : form == SPARSE ? 9 - 3 * e : e);
        values[e] = are_ones ? 1 : 2 * uniform() - 1;
    }
    if (kernel->row_bytes(config, count, 1) > sizeof memory) abort();
    ffm_row *const row = kernel->new_row(config, count, 1, memory);
    const ffm_entries entries = {
        count, 0, are_ones ? NULL : fields, are_ones ? NULL : values, 0.5f, pointers,
        &no_lines,
    };
    kernel->take(config, row, &entries);
    return row;
}

static double reference_score(const ffm_config *config, size_t count) {
    double score = 0;
    memset(gradient, 0, sizeof gradient), memset(used, 0, sizeof used);
    for (size_t a = 0; a < count; a++) {
        score += 0.5 * values[a];
        for (size_t b = 0; b < count; b++)
            for (size_t d = 0; a != b && d < config->factors; d++) {
                const size_t at = fields[b] * config->width + d;
                const double partner = before[b][fields[a] * config->width + d] * 0.5 * values[b];
                score += before[a][at] * 0.5 * values[a] * partner / 2;
                gradient[a][at] += 0.5 * values[a] * partner, used[a][at] = 1;
            }
    }
    return score;
}

static double reference_step(const ffm_config *config, size_t entry, size_t at) {
    double grad_sq = 0, weights = 0;
    double step = used[entry][at] * (DLOSS * gradient[entry][at] + config->l2 * before[entry][at]);
    for (size_t each = 0; each < config->span && config->rule == FFM_PER_FEATURE; each++)
        grad_sq += pow(DLOSS * gradient[entry][each], 2), weights += used[entry][each];
    if (config->rule == FFM_PER_WEIGHT) step /= sqrt(1 + step * step);
    if (config->rule == FFM_PER_FEATURE) step /= sqrt(1 + grad_sq / weights);
    return -config->rate * step;
}

static size_t entries_of(shape form) {
    return form == MULTI_VALUED ? ENTRIES : form == SPARSE ? 4 : FIELDS;
}

static void check_floats(const ffm_kernel *kernel, size_t factors, ffm_rule rule, shape form) {
    const ffm_config config = config_for(factors, rule, form, FFM_F32);
    const size_t count = entries_of(form);
    ffm_row *const row = new_case(kernel, &config, form, count);
    expect("the score", factors, kernel->score(&config, row, 0, 1), reference_score(&config, count));
    kernel->step(&config, row, 0, DLOSS, 0);
    for (size_t e = 0; e < count; e++) {
        for (size_t at = 0; at < config.span; at++)
            expect("a vector", factors, records[e][at], before[e][at] + reference_step(&config, e, at));
        double step = DLOSS * 0.5 * values[e] + config.linear_l2;
        if (rule != FFM_SGD) step /= sqrt(1 + step * step);
        expect("a linear weight", factors, records[e][config.linear], 1 - config.linear_rate * step);
    }
}

/* The score, and the mean of many SGD steps, which would stray if rounding were biased. */
static void check_fixed(const ffm_kernel *kernel, size_t factors, shape form) {
    static double moved[ENTRIES][MAX_SPAN];
    const ffm_config config = config_for(factors, FFM_SGD, form, FFM_I16);
    const size_t count = entries_of(form);
    ffm_row *const row = new_case(kernel, &config, form, count);
    expect("the 16-bit score", factors, kernel->score(&config, row, 0, 0), reference_score(&config, count));
    if (form != MULTI_VALUED) /* whose sums are rounded for learning */
        expect("that for learning", factors, kernel->score(&config, row, 0, 1), reference_score(&config, count));
    memcpy(start, records, sizeof start), memset(moved, 0, sizeof moved);
    for (uint64_t trial = 0; trial < TRIALS; trial++) {
        memcpy(records, start, sizeof start);
        kernel->score(&config, row, 0, 1);
        kernel->step(&config, row, 0, DLOSS, trial * 0x9e3779b97f4b7c15);
        for (size_t e = 0; e < count; e++)
            for (size_t at = 0; at < config.span; at++) moved[e][at] += stored(&config, e, at) - before[e][at];
    }
    for (size_t e = 0; e < count; e++)
        for (size_t at = 0; at < config.span; at++) {
            const double error = (moved[e][at] / TRIALS - reference_step(&config, e, at)) / UNIT;
            expect("a mean 16-bit step's error", factors, fabs(error) < 0.15 ? 0 : error, 0);
        }
}

static void check_helpers(const ffm_kernel *kernel) {
    const ffm_config halves = {.factors = 4, .width = 4, .span = 4, .storage = FFM_F16, .unit = 1};
    const ffm_config floats = {.linear = 2};
    uint16_t fp16[2][4] = {{0x3c00, 0xc100, 0x7bff, 0x0001}, {0x4000, 0x3c00, 0x0001, 0x7bff}};
    char *const both[2] = {(char *)fp16[0], (char *)fp16[1]};
    const ffm_entries entries = {2, 0, NULL, NULL, 1, both, &no_lines};
    float shared[4] = {1, 2, 3, 4}, copy[4] = {2, 2, 2, 2}, base[4] = {1, 2, 3, 5};
    ffm_row *const row = kernel->new_row(&halves, 2, 0, memory);
    kernel->take(&halves, row, &entries);
    expect("a score of halves", 4, kernel->score(&halves, row, 0, 0), 2 - 2.5 + 65504 * 0x1p-23);
    kernel->merge(&floats, (char *)shared, (char *)copy, (char *)base, 0);
    for (int i = 0; i < 4; i++) expect("a merged weight", 0, shared[i] + copy[i] + base[i], i < 3 ? 6 : 3);
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], ffm_kernel_at(0)->name)) {
        printf("the CPU chose %s, not %s\n", ffm_kernel_at(0)->name, argv[1]);
        return 1;
    }
    const ffm_kernel *kernel;
    for (size_t position = 0; (kernel = ffm_kernel_at(position)); position++) {
        checks = 0;
        for (size_t factors = 1; factors <= 33; factors++)
            for (int form = ONES; form <= ONES_WITHOUT_FIELDS; form++) {
                for (int rule = FFM_SGD; rule <= FFM_PER_WEIGHT; rule++)
                    check_floats(kernel, factors, (ffm_rule)rule, (shape)form);
                check_fixed(kernel, factors, (shape)form);
            }
        check_helpers(kernel);
        printf("%s: %d checks, %d failures\n", kernel->name, checks, failures);
    }
    return failures > 0;
}
