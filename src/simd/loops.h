/* The loops over a row's vectors, included once for each register size (LANES).
 *
 * FFM multiplies slot a's vector for b's field, a[b], by b[a]. Vectors of width 4 are narrower
 * than a register, so `tile` slots of consecutive fields go at once. With 8 lanes, tile = 2:
 *
 *   left[0] = | a0[b0] a0[b1] |   right[0] = | b0[a0] b0[a1] |  transposed  | b0[a0] b1[a0] |
 *   left[1] = | a1[b0] a1[b1] |   right[1] = | b1[a0] b1[a1] |  --------->  | b0[a1] b1[a1] |
 *
 * Each register is one load, and after the transpose each vector faces its partner.
 * The weights are read and written in place, so a row's working set stays in the L1 cache.
 *
 * `tile`, `uniform` and the like are constants at each call, which leaves no branch inside. */

FFM_INLINE void V(transpose_tile)(V(t) *partners, size_t tile) {
#if LANES > 4
    if (tile > 1) V(transpose)(partners);
#else
    (void)partners, (void)tile;
#endif
}

/* Slot b is paired with the slots from this one up to b. The pass with tile > 1 takes the pairs
 * between two full tiles. So the pass with tile = 1 pairs a tiled slot only within its own tile,
 * or not at all if partial_tiles.h does that, and any other slot with all before it. */
FFM_INLINE size_t V(first_partner)(const ffm_row *row, size_t b, size_t tile) {
    return tile == 1 && b < row->tiled ? (row->masked ? b : b - b % TILE) : 0;
}

FFM_INLINE V(t) V(load_scaled)(const float *vector, float value, int uniform) {
    return uniform ? V(load)(vector) : V(mul)(V(load)(vector), V(splat)(value));
}

/* Returns the sum of <a[b], b[a]> over pairs of slots. If asked, it also adds the squares of each
 * slot's partners to its grad_sq, the squared norm of the score's gradient, for AdaGrad. */
FFM_INLINE float V(score_pairs)(ffm_row *row, size_t tile, size_t width, int uniform,
                                int with_grad_sq) {
    const size_t end = tile > 1 ? row->tiled : row->slot_count, unit = LANES / tile;
    const ffm_term *const slots = row->slots;
    const char **prefetch = row->prefetch, **const prefetch_end = row->prefetch_end;
    float *const grad_sq = row->scratch;
    V(t) total[LANES / 4], left[LANES / 4], right[LANES / 4], b_grad_sq[LANES / 4];
    ffm_term own[LANES / 4];

    for (size_t i = 0; i < tile; i++) total[i] = V(splat)(0);
    for (size_t b = 0; b < end; b += tile) {
        if (V(first_partner)(row, b, tile) == b) continue;
        for (size_t i = 0; i < tile; i++) own[i] = slots[b + i], b_grad_sq[i] = V(splat)(0);
        for (size_t a = V(first_partner)(row, b, tile); a < b; a += tile) {
            V(t) a_grad_sq = with_grad_sq ? V(load)(grad_sq + a * unit) : V(splat)(0);
            for (size_t d = 0; d < width; d += LANES) {
                if (prefetch < prefetch_end) ffm_prefetch(*prefetch++);
                for (size_t i = 0; i < tile; i++) {
                    const ffm_term *other = &slots[a + i];
                    left[i] =
                        V(load_scaled)(other->vectors + own->offset + d, other->value, uniform);
                    right[i] =
                        V(load_scaled)(own[i].vectors + slots[a].offset + d, own[i].value, uniform);
                    b_grad_sq[i] = V(fma)(left[i], left[i], b_grad_sq[i]);
                    a_grad_sq = V(fma)(right[i], right[i], a_grad_sq);
                }
                V(transpose_tile)(right, tile);
                for (size_t i = 0; i < tile; i++) total[i] = V(fma)(left[i], right[i], total[i]);
            }
            if (with_grad_sq) V(store)(grad_sq + a * unit, a_grad_sq);
        }
        if (with_grad_sq) {
            for (size_t i = 1; i < tile; i++) b_grad_sq[0] = V(add)(b_grad_sq[0], b_grad_sq[i]);
            V(store)(grad_sq + b * unit, V(add)(V(load)(grad_sq + b * unit), b_grad_sq[0]));
        }
    }
    row->prefetch = prefetch;
    for (size_t i = 1; i < tile; i++) total[0] = V(add)(total[0], total[i]);
    return V(sum)(total[0]);
}

/* One step on one register of a term's weights; see `prepare_step` for gain and decay. */
FFM_INLINE void V(step)(const ffm_config *config, const ffm_term *term, size_t at, V(t) partner,
                        int per_weight) {
    float *const weights = term->vectors + at;
    const V(t) old = V(load)(weights);
    const V(t) blend = V(fma)(V(splat)(term->gain), partner, V(mul)(V(splat)(term->decay), old));
    if (per_weight) {
        const V(t) squares = V(fma)(blend, blend, V(load)(weights + config->accumulators));
        const V(t) scaled = V(mul)(V(splat)(-config->rate), blend);
        V(store)(weights + config->accumulators, squares);
        V(store)(weights, V(fma)(scaled, V(rsqrt)(squares), old));
    } else {
        V(store)(weights, blend);
    }
}

/* A sum has no weights to step: it stores the partners, for `update_members` to use. */
FFM_INLINE void V(step_slot)(const ffm_config *config, const ffm_term *slot, size_t at,
                             V(t) partner, int uniform, int per_weight) {
    if (!uniform && slot->member >= 0)
        V(store)(slot->vectors + at, partner);
    else
        V(step)(config, slot, at, partner, per_weight);
}

FFM_INLINE void V(update_pairs)(const ffm_config *shared_config, ffm_row *row, size_t tile,
                                size_t width, int uniform, int per_weight) {
    const size_t end = tile > 1 ? row->tiled : row->slot_count;
    const ffm_config config = *shared_config; /* copies that no store can alias stay in registers */
    const ffm_term *const slots = row->slots;
    const char **prefetch = row->prefetch, **const prefetch_end = row->prefetch_end;
    V(t) left[LANES / 4], right[LANES / 4];
    ffm_term own[LANES / 4], other[LANES / 4];

    for (size_t b = 0; b < end; b += tile) {
        if (V(first_partner)(row, b, tile) == b) continue;
        for (size_t i = 0; i < tile; i++) own[i] = slots[b + i];
        for (size_t a = V(first_partner)(row, b, tile); a < b; a += tile) {
            for (size_t i = 0; i < tile; i++) other[i] = slots[a + i];
            for (size_t d = 0; d < width; d += LANES) {
                const size_t for_b = own->offset + d, for_a = other->offset + d;
                if (prefetch < prefetch_end) ffm_prefetch(*prefetch++);
                for (size_t i = 0; i < tile; i++) {
                    left[i] = V(load_scaled)(other[i].vectors + for_b, other[i].value, uniform);
                    right[i] = V(load_scaled)(own[i].vectors + for_a, own[i].value, uniform);
                }
                V(transpose_tile)(left, tile);
                V(transpose_tile)(right, tile);
                for (size_t i = 0; i < tile; i++) {
                    V(step_slot)(&config, &other[i], for_b, right[i], uniform, per_weight);
                    V(step_slot)(&config, &own[i], for_a, left[i], uniform, per_weight);
                }
            }
        }
    }
    row->prefetch = prefetch;
}

/* sum[f] = the sum of x * v[f] over its members, for each field f of the row. */
FFM_INLINE void V(sum_members)(const ffm_row *row, const ffm_term *sum, size_t tile,
                                  size_t width) {
    const size_t end = tile > 1 ? row->tiled : row->slot_count;
    const ffm_term *const slots = row->slots;
    float *const totals = sum->vectors;
    for (int32_t m = sum->member; m >= 0; m = row->entries[m].member) {
        const ffm_term member = row->entries[m];
        const int first = m == sum->member;
        for (size_t s = tile > 1 ? 0 : row->tiled; s < end; s += tile)
            for (size_t d = 0, at = slots[s].offset; d < width; d += LANES, at += LANES) {
                const V(t) before = first ? V(splat)(0) : V(load)(totals + at);
                V(store)(totals + at,
                         V(fma)(V(splat)(member.value), V(load)(member.vectors + at), before));
            }
    }
}

FFM_INLINE void V(update_member)(const ffm_config *shared_config, ffm_row *row, ffm_term member,
                                 const float *partners, size_t tile, size_t width,
                                 int per_weight) {
    const size_t end = tile > 1 ? row->tiled : row->slot_count;
    const ffm_config config = *shared_config;
    const ffm_term *const slots = row->slots;
    const char **prefetch = row->prefetch, **const prefetch_end = row->prefetch_end;
    for (size_t s = tile > 1 ? 0 : row->tiled; s < end; s += tile)
        for (size_t d = 0, at = slots[s].offset; d < width; d += LANES, at += LANES) {
            if (prefetch < prefetch_end) ffm_prefetch(*prefetch++);
            V(step)(&config, &member, at, V(load)(partners + at), per_weight);
        }
    row->prefetch = prefetch;
}

/* FM in O(nk): the sum over i of <x[i] v[i], the sum of x[j] v[j] for j < i>. That equals the
 * usual (sum^2 - sum of squares) / 2, without its cancellation. The sum stays in scratch. */
FFM_INLINE float V(score_fm)(ffm_row *row, size_t width) {
    const ffm_term *const entries = row->entries;
    const size_t count = row->entry_count;
    V(t) pairs = V(splat)(0);
    for (size_t d = 0; d < width; d += LANES) {
        V(t) sum =
            count % 2 ? V(load_scaled)(entries->vectors + d, entries->value, 0) : V(splat)(0);
        for (size_t e = count % 2; e < count; e += 2) { /* two at once shorten the chain */
            const V(t) first = V(load_scaled)(entries[e].vectors + d, entries[e].value, 0);
            const V(t) second = V(load_scaled)(entries[e + 1].vectors + d, entries[e + 1].value, 0);
            const V(t) both = V(add)(first, second);
            pairs = V(add)(pairs, V(fma)(both, sum, V(mul)(first, second)));
            sum = V(add)(sum, both);
        }
        V(store)(row->scratch + d, sum);
    }
    return V(sum)(pairs);
}

FFM_INLINE V(t) V(minus_scaled)(const float *sum, const float *own, float value) {
    return V(fma)(V(splat)(-value), V(load)(own), V(load)(sum));
}

/* An entry's partner is the row's sum less its own x * v. */
FFM_INLINE void V(update_fm)(const ffm_config *shared_config, ffm_row *row, size_t width,
                             float dloss, ffm_rule rule) {
    const ffm_config config = *shared_config;
    const float *const sum = row->scratch, inverse_count = 1.0f / (float)config.factors;
    ffm_term *const end = row->entries + row->entry_count;
    /* With one accumulator a feature, two short loops overlap better than one long chain. */
    for (ffm_term *entry = row->entries; rule == FFM_PER_FEATURE && entry < end; entry++) {
        V(t) grad_sq = V(splat)(0);
        for (size_t d = 0; d < width; d += LANES) {
            const V(t) others = V(minus_scaled)(sum + d, entry->vectors + d, entry->value);
            grad_sq = d ? V(fma)(others, others, grad_sq) : V(mul)(others, others);
        }
        prepare_step(&config, entry, dloss * entry->value, V(sum)(grad_sq) * inverse_count, rule);
    }
    for (const ffm_term *next = row->entries; next < end; next++) {
        ffm_term entry = *next;
        if (rule != FFM_PER_FEATURE) prepare_step(&config, &entry, dloss * entry.value, 0, rule);
        for (size_t d = 0; d < width; d += LANES)
            V(step)(&config, &entry, d, V(minus_scaled)(sum + d, entry.vectors + d, entry.value),
                    rule == FFM_PER_WEIGHT);
        if (config.has_linear) step_linear(&config, &entry, dloss * entry.value, rule);
    }
}

#undef LANES
