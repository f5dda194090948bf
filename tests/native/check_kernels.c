/* Checks every kernel against plain doubles, without Python, so that it runs under an emulator.
 * The argument names the kernel that the CPU must choose. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fixed.h"

enum { FIELDS = 7, EXTRA = 2, ENTRIES = FIELDS + EXTRA, MAX_SPAN = FIELDS * 40 };
enum { RECORD = 2 * MAX_SPAN + 2 };
typedef enum { ONES, REAL_VALUES, MULTI_VALUED, WITHOUT_FIELDS } shape;

static float records[ENTRIES][RECORD], before[ENTRIES][RECORD], sums[MAX_SPAN];
static float scratch[ENTRIES * FFM_MAX_LANES + MAX_SPAN];
static double gradient[ENTRIES][MAX_SPAN];
static int used[ENTRIES][MAX_SPAN], checks, failures;

static float uniform(void) { return (float)rand() / (float)RAND_MAX; }

static void expect(const char *what, size_t factors, double found, double wanted) {
    checks++;
    if (fabs(found - wanted) <= 2e-4 * (1 + fabs(wanted))) return;
    if (failures++ < 10) printf("%s, k = %zu: %.7g should be %.7g\n", what, factors, found, wanted);
}

static double reference_score(const ffm_config *config, const ffm_term *entries, size_t count) {
    double score = 0;
    memset(gradient, 0, sizeof gradient), memset(used, 0, sizeof used);
    for (size_t a = 0; a < count; a++)
        for (size_t b = 0; b < count; b++)
            for (size_t d = 0; a != b && d < config->factors; d++) {
                const size_t at = entries[b].offset + d;
                const double partner = (double)before[b][entries[a].offset + d] * entries[b].value;
                score += before[a][at] * entries[a].value * partner / 2;
                gradient[a][at] += entries[a].value * partner, used[a][at] = 1;
            }
    return score;
}

static void check_step(const ffm_config *config, size_t entry, double value, double dloss) {
    const size_t span = config->accumulators, linear = config->linear;
    double grad_sq = 0, weights = 0;
    for (size_t at = 0; at < span; at++)
        grad_sq += pow(dloss * gradient[entry][at], 2), weights += used[entry][at];
    for (size_t at = 0; at < span; at++) {
        const double old = before[entry][at];
        double step = used[entry][at] * (dloss * gradient[entry][at] + config->l2 * old);
        if (config->rule == FFM_PER_WEIGHT) step /= sqrt(1 + step * step);
        if (config->rule == FFM_PER_FEATURE) step /= sqrt(1 + grad_sq / weights);
        expect("a vector", config->factors, records[entry][at], old - config->rate * step);
    }
    double step = dloss * value + config->linear_l2 * before[entry][linear];
    if (config->rule != FFM_SGD) step /= sqrt(1 + step * step);
    expect("a linear weight", config->factors, records[entry][linear],
           before[entry][linear] - config->linear_rate * step);
}

static void check_row(const ffm_kernel *kernel, size_t factors, ffm_rule rule, shape form) {
    const size_t width = factors <= 4 ? 4 : (factors + 7) / 8 * 8;
    const size_t span = (form == WITHOUT_FIELDS ? 1 : FIELDS) * width;
    const size_t count = form == MULTI_VALUED ? ENTRIES : FIELDS;
    const ffm_config config = {factors, width, span, 2 * span, rule, 0.2f, 0.05f, 0.1f, 0.02f, 1};
    const float dloss = 0.375f;
    ffm_term entries[ENTRIES], slots[FIELDS];
    for (size_t e = 0; e < count; e++) {
        const size_t field = form == WITHOUT_FIELDS || e >= FIELDS ? 0 : e;
        for (size_t at = 0; at < RECORD; at++)
            records[e][at] = at >= span ? 1 : at % width < factors ? uniform() - 0.5f : 0;
        const float value = form == ONES ? 0.5f : 2 * uniform() - 1;
        entries[e] = (ffm_term){records[e], value, (uint32_t)(field * width), -1, 0, 0};
    }
    memcpy(before, records, sizeof before), memcpy(slots, entries, sizeof slots);
    if (form == MULTI_VALUED) { /* the first field has the extra entries too */
        slots[0] = (ffm_term){sums, 1, 0, 0, 0, 0};
        entries[0].member = FIELDS, entries[FIELDS].member = FIELDS + 1;
    }
    ffm_row row = {
        .entries = entries, .slots = slots, .entry_count = count, .slot_count = FIELDS,
        .tiled = width == 4 && kernel->tile > 1 ? FIELDS - FIELDS % kernel->tile : 0,
        .uniform = form == ONES, .scratch = scratch,
    };
    const int fm = form == WITHOUT_FIELDS;
    expect("the score", factors, (fm ? kernel->score_fm : kernel->score_ffm)(&config, &row),
           reference_score(&config, entries, count));
    if (!fm) kernel->update_linear(&config, &row, dloss);
    (fm ? kernel->update_fm : kernel->update_ffm)(&config, &row, dloss);
    for (size_t e = 0; e < count; e++) check_step(&config, e, entries[e].value, dloss);
}

/* The score, and the mean of many SGD steps, which would stray if rounding were biased. */
static void check_fixed(const ffm_fixed_kernel *kernel, size_t factors, int fm) {
    enum { TRIALS = 512, STRIDE = (MAX_SPAN + 4 + 31) / 32 * 32 };
    static _Alignas(64) int16_t start[FIELDS][STRIDE], table[FIELDS][STRIDE];
    static _Alignas(64) char room[1 << 14];
    static double moved[FIELDS][MAX_SPAN];
    const size_t width = factors <= 4 ? 4 : (factors + 7) / 8 * 8, span = (fm ? 1 : FIELDS) * width;
    const ffm_config config = {factors, width, span, span + 1, FFM_SGD, 0.2f, 0.05f, 0.1f, 0, 1};
    const ffm_fixed_model *const model = fm ? &kernel->fm : &kernel->ffm;
    const float unit = 0x1p-12f, value = 0.5f, dloss = 0.375f;
    const ffm_tail tail = {0.25f, 0x3f803f80}; /* both accumulators are 1 */
    uint32_t features[FIELDS];
    uint16_t fields[FIELDS];
    ffm_term entries[FIELDS];
    memset(start, 0, sizeof start), memset(room, 0, sizeof room), memset(moved, 0, sizeof moved);
    for (size_t e = 0; e < FIELDS; e++) {
        for (size_t at = 0; at < span; at++) {
            start[e][at] = at % width < factors ? (int16_t)(rand() % 4096 - 2048) : 0;
            before[e][at] = start[e][at] * unit;
        }
        memcpy(start[e] + span, &tail, sizeof tail);
        features[e] = fields[e] = (uint16_t)e;
        entries[e] = (ffm_term){.value = value, .offset = fm ? 0 : (uint32_t)(e * width)};
    }
    const double wanted = reference_score(&config, entries, FIELDS) + FIELDS * tail.linear * value;
    for (uint64_t trial = 0; trial < TRIALS; trial++) {
        const uint64_t random = trial * 0x9e3779b97f4b7c15;
        ffm_fixed_row row = {
            .table = {(char *)table, (char *)table, 0, sizeof table[0]}, .span = span, .unit = unit,
            .learning = 1, .count = FIELDS, .features = features, .fields = fields, .value = value,
            .scratch = room, .upcoming = features, .upcoming_count = 1,
        };
        float score = NAN;
        memcpy(table, start, sizeof table);
        if (model->score(&config, &row, &score) && model->prepare(&config, &row, dloss, random))
            model->update(&row, random);
        if (!trial) expect("the 16-bit score", factors, score, wanted);
        for (size_t e = 0; e < FIELDS; e++)
            for (size_t at = 0; at < span; at++) moved[e][at] += table[e][at] - start[e][at];
    }
    for (size_t e = 0; e < FIELDS; e++)
        for (size_t at = 0; at < span; at++) {
            const double slope = dloss * gradient[e][at] + config.l2 * before[e][at];
            const double error = moved[e][at] / TRIALS + used[e][at] * config.rate * slope / unit;
            expect("a mean 16-bit step's error", factors, fabs(error) < 0.15 ? 0 : error, 0);
        }
}

static void check_helpers(const ffm_kernel *kernel) {
    const uint16_t fp16[4] = {0x3c00, 0xc100, 0x7bff, 0x0001};
    const double wide[4] = {1, -2.5, 65504, 0x1p-24};
    float floats[4], shared[4] = {1, 2, 3, 4}, copy[4] = {2, 2, 2, 2}, base[4] = {1, 2, 3, 5};
    kernel->widen_fp16(fp16, floats, 4);
    kernel->merge(shared, copy, base, 4);
    for (int i = 0; i < 4; i++) {
        expect("a widened half", 0, floats[i] / wide[i], 1);
        expect("a merged weight", 0, shared[i] + copy[i] + base[i], i < 3 ? 6 : 3);
    }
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
            for (int rule = FFM_SGD; rule <= FFM_PER_WEIGHT; rule++)
                for (int form = ONES; form <= WITHOUT_FIELDS; form++)
                    check_row(kernel, factors, (ffm_rule)rule, (shape)form);
        for (size_t factors = 1; factors <= 33; factors++)
            for (int fm = 0; fm < 2; fm++) check_fixed(kernel->fixed, factors, fm);
        check_helpers(kernel);
        printf("%s: %d checks, %d failures\n", kernel->name, checks, failures);
    }
    return failures > 0;
}
