/* A kernel's memory for one row, and the arranging of the row's entries.
 *
 * FFM pairs up "slots". A dense row has a slot for each of the model's fields, and a sparse one
 * only for its own. A slot with several entries, its "members", stands for their sum.
 *
 * Most rows have the fields of the row before them, and many its values too. What follows from
 * those is kept until they change. */

enum { PADDING = 16, NONE = -1 }; /* arrays are padded to whole registers */

struct ffm_row {
    ffm_entries entries;
    size_t summed;   /* the output whose sums are in place */
    float largest_x; /* in magnitude */

    /* By entry. */
    float *x;
    float *grad_sq;      /* the mean square of its partners */
    float *gain, *decay; /* its step: see plan_float_steps */
    uint32_t *tails, *factors, *shift; /* for 16 bits */

    /* FM: the sum of x v, and the largest magnitude among the weights. */
    float *sum, peak;
    float *own_share;   /* for 16 bits, by entry: of its own weights in its step */
    int16_t *fixed_sum; /* for 16 bits: as a fraction of a partner's largest weight */

    /* FFM, by entry. */
    uint16_t *field;
    uint32_t *slot;
    int32_t *next;  /* member of its slot */
    float *share;   /* its x over its slot's */
    float *within;  /* a member's partner for its own field: a vector */

    /* FFM, by slot. */
    int is_dense, has_equal_x;
    int is_in_order; /* entry e has slot e */
    size_t slots, used_slots, sum_count;
    size_t stride;     /* weights in a row of the matrices */
    float largest_slot_x;
    int32_t *first;    /* entry */
    uint32_t *offset;  /* where other features keep their vector for it */
    uint32_t *sums;    /* the slots with several entries */
    float *slot_x;
    const char **rows; /* of the matrix Q: see ffm.h */
    float *spare;      /* two vectors */
    float *totals;     /* the sum of x v over its members, for its own field: a vector */

    /* FFM, by weight in a row of the matrices. */
    float *lane_x, *lane_l2, *zeros;
    float *pair_x;     /* for 16 bits: by pair of weights */
    int16_t *fixed_x;  /* for 16 bits: a fraction of largest_slot_x */

    uint32_t *slot_numbers; /* by field; zeros between rows */
    float *copies, *partners; /* the matrices */
};

FFM_INLINE int is_dense(size_t fields, size_t used_slots) { return fields <= 2 * used_slots; }
FFM_INLINE size_t matrix_stride(size_t slots, size_t width) { return round_up(slots * width, 32); }

/* Points the arrays into `bytes`, if it is given, and returns their size. */
static size_t lay_out(const ffm_config *config, size_t capacity, int learning, ffm_row *row,
                      char *bytes) {
    const size_t entries = round_up(capacity, PADDING), width = config->width;
    const size_t most_slots = is_dense(config->fields, capacity) ? config->fields : capacity;
    const size_t slots = round_up(most_slots, PADDING), stride = matrix_stride(most_slots, width);
    const size_t ffm_entries = config->fields ? entries : 0, learned = learning ? entries : 0;
    size_t size = round_up(sizeof *row, 64);
#define ARRAY(name, count)                         \
    if (bytes) row->name = (void *)(bytes + size); \
    size += round_up((count) * sizeof *row->name, 64)
    ARRAY(x, entries);
    ARRAY(grad_sq, learned);
    ARRAY(gain, learned);
    ARRAY(decay, learned);
    ARRAY(tails, 2 * learned);
    ARRAY(factors, learned);
    ARRAY(shift, learned);
    ARRAY(sum, width);
    ARRAY(own_share, config->fields ? 0 : learned);
    ARRAY(fixed_sum, width);
    ARRAY(field, ffm_entries);
    ARRAY(slot, ffm_entries);
    ARRAY(next, ffm_entries);
    ARRAY(share, ffm_entries);
    ARRAY(within, learning ? ffm_entries * width : 0);
    ARRAY(first, slots);
    ARRAY(offset, slots);
    ARRAY(sums, slots);
    ARRAY(slot_x, slots);
    ARRAY(rows, slots);
    ARRAY(spare, 2 * width);
    ARRAY(totals, stride);
    ARRAY(lane_x, stride);
    ARRAY(lane_l2, stride);
    ARRAY(zeros, stride);
    ARRAY(pair_x, stride / 2);
    ARRAY(fixed_x, stride);
    ARRAY(slot_numbers, config->fields);
    ARRAY(partners, learning ? slots * stride : 0);
    ARRAY(copies, (most_slots + 1) * stride);
#undef ARRAY
    if (bytes) {
        memset(row->grad_sq, 0, learned * sizeof(float));
        memset(row->zeros, 0, stride * sizeof(float));
        memset(row->slot_numbers, 0, config->fields * sizeof(uint32_t));
    }
    return size;
}

static size_t row_bytes(const ffm_config *config, size_t capacity, int learning) {
    ffm_row unused;
    return lay_out(config, capacity, learning, &unused, NULL);
}

static ffm_row *new_row(const ffm_config *config, size_t capacity, int learning, char *bytes) {
    ffm_row *const row = (ffm_row *)bytes;
    memset(row, 0, sizeof *row);
    lay_out(config, capacity, learning, row, bytes);
    return row;
}

FFM_INLINE void fetch_lines(ffm_lines *lines, size_t count) {
    if ((size_t)(lines->end - lines->next) < count) return;
    for (size_t i = 0; i < count; i++) ffm_prefetch(lines->next[i]);
    lines->next += count;
}

FFM_INLINE int is_member(const ffm_row *row, size_t entry) {
    return row->next[row->first[row->slot[entry]]] != NONE;
}

NOINLINE void assign_slots(const ffm_config *config, ffm_row *row) {
    const size_t count = row->entries.count, width = config->width;
    const uint16_t *const field = row->field;
    uint32_t *const numbers = row->slot_numbers, *const slot = row->slot;
    int32_t *const first = row->first, *const next = row->next;
    uint32_t used = 0;
    size_t sum_count = 0;
    for (size_t e = 0; e < count; e++) {
        if (!numbers[field[e]]) numbers[field[e]] = ++used;
        slot[e] = numbers[field[e]] - 1;
    }
    const int dense = is_dense(config->fields, used);
    const size_t slots = dense ? config->fields : used;
    for (size_t s = 0; s < round_up(slots, PADDING); s++)
        first[s] = NONE, row->rows[s] = (const char *)row->zeros;
    int in_order = 1;
    for (size_t e = count; e-- > 0;) {
        const uint32_t s = dense ? field[e] : slot[e];
        if (first[s] != NONE && next[first[s]] == NONE) row->sums[sum_count++] = s;
        numbers[field[e]] = 0, slot[e] = s, in_order &= s == e;
        next[e] = first[s], first[s] = (int32_t)e;
        row->offset[s] = (uint32_t)(field[e] * width);
    }
    row->is_dense = dense, row->slots = slots, row->used_slots = used, row->sum_count = sum_count;
    row->stride = matrix_stride(slots, width), row->is_in_order = in_order;
}

/* The integer kernel's forms of lane_x. */
FFM_INLINE void spread_fixed_values(const float *restrict lane_x, size_t stride, float largest_x,
                                    float *restrict pair_x, int16_t *restrict fixed_x) {
    const float scale = largest_x > FLT_MIN * INT16_MAX ? INT16_MAX / largest_x : 0;
    for (size_t at = 0; at < stride / 2; at++) pair_x[at] = lane_x[2 * at];
    for (size_t at = 0; at < stride; at++) fixed_x[at] = nearest(lane_x[at] * scale);
}

/* A sum's x is that of its members' magnitudes, so that its weights stay in their range. */
NOINLINE void assign_values(const ffm_config *config, ffm_row *row) {
    const size_t count = row->entries.count, width = config->width, stride = row->stride;
    const size_t slots = row->slots;
    const float *const x = row->x;
    float *const slot_x = row->slot_x, *const lane_x = row->lane_x, *const share = row->share;
    for (size_t s = 0; s < slots; s += PADDING) memset(slot_x + s, 0, PADDING * sizeof(float));
    for (size_t e = 0; e < count; e++) slot_x[row->slot[e]] = x[e], share[e] = 1;
    for (size_t i = 0; i < row->sum_count; i++) {
        const int32_t first = row->first[row->sums[i]];
        float total = FLT_MIN;
        for (int32_t m = first; m != NONE; m = row->next[m]) total += fabsf(x[m]);
        for (int32_t m = first; m != NONE; m = row->next[m]) share[m] = x[m] / total;
        slot_x[row->sums[i]] = total;
    }
    memset(lane_x + stride - 32, 0, 32 * sizeof(float));
    for (size_t d = 0; d < width; d += 4)
        for (size_t s = 0; s < slots; s++) v4_store(lane_x + s * width + d, v4_splat(slot_x[s]));
    if (config->l2 > 0)
        for (size_t at = 0; at < stride; at++) row->lane_l2[at] = lane_x[at] != 0 ? 1.0f : 0.0f;
    if (config->storage != FFM_I16) return;
    row->largest_slot_x = largest(slot_x, round_up(slots, PADDING));
    row->has_equal_x = !row->entries.values && !row->sum_count;
    spread_fixed_values(lane_x, stride, row->largest_slot_x, row->pair_x, row->fixed_x);
}

/* These two return whether anything differs from the last row, which `row->entries` still is. */
FFM_INLINE int take_values(ffm_row *row, const ffm_entries *entries, int same_count) {
    const size_t count = entries->count;
    const float scale = entries->scale, *restrict const values = entries->values;
    float *restrict const x = row->x;
    int differs = !same_count;
    if (!values && !row->entries.values && same_count && scale == row->entries.scale) return 0;
    if (differs) memset(x + (count - 1) / PADDING * PADDING, 0, PADDING * sizeof(float));
    if (values && !differs) {
        for (size_t e = 0; e < count; e++) differs |= x[e] != values[e] * scale;
        if (!differs) return 0;
    }
    if (values)
        for (size_t e = 0; e < count; e++) x[e] = values[e] * scale;
    else
        for (size_t e = 0; e < count; e++) x[e] = scale;
    row->largest_x = values ? largest(x, round_up(count, PADDING)) : scale;
    return 1;
}

FFM_INLINE int take_fields(ffm_row *row, const ffm_entries *entries, int same_count) {
    const size_t count = entries->count, first = entries->first_field;
    if (entries->fields) {
        if (same_count && !memcmp(row->field, entries->fields, count * sizeof(uint16_t))) return 0;
        memcpy(row->field, entries->fields, count * sizeof(uint16_t));
    } else {
        if (same_count && !row->entries.fields && row->field[0] == first) return 0;
        for (size_t e = 0; e < count; e++) row->field[e] = (uint16_t)(first + e);
    }
    return 1;
}

/* The row must have an entry. */
static void take(const ffm_config *config, ffm_row *row, const ffm_entries *entries) {
    const int same_count = entries->count == row->entries.count;
    const int new_values = take_values(row, entries, same_count);
    const int new_fields = config->fields && take_fields(row, entries, same_count);
    row->entries = *entries;
    if (new_fields) assign_slots(config, row);
    if (config->fields && (new_fields || new_values)) assign_values(config, row);
}
