/* The loops over a row's vectors, included once for each register size (LANES).
 *
 * FFM pairs slot a's vector for b's field with slot b's vector for a's field. Vectors of
 * width 4 are narrower than a register, so `tile` slots of consecutive fields go at once:
 * one load takes a slot's vectors for all of them, and a transpose lines the partners up.
 * The weights are read and written in place, so a row's working set stays in the L1 cache.
 *
 * `tile`, `uniform` and the like are constants at each call, which leaves no branch inside. */

FFM_INLINE void V(line_up)(V(t) *partners, size_t tile) {
#if LANES > 4
    if (tile > 1) V(transpose)(partners);
#else
    (void)partners, (void)tile;
#endif
}

/* Tiles leave the pairs with an untiled slot to the narrow sweep, and also those inside a tile,
 * unless edges.h takes them. */
FFM_INLINE size_t V(first_partner)(const ffm_row *row, size_t b, size_t tile) {
    return tile == 1 && b < row->tiled ? (row->masked ? b : b - b % TILE) : 0;
}

FFM_INLINE V(t) V(valued)(const float *vector, float value, int uniform) {
    return uniform ? V(load)(vector) : V(mul)(V(load)(vector), V(all)(value));
}

/* Also adds up, if asked, the squares of each slot's partners: its gradient's energy. */
FFM_INLINE float V(score_pairs)(ffm_row *row, size_t tile, size_t width, int uniform,
                                int with_energy) {
    const size_t end = tile > 1 ? row->tiled : row->slot_count, unit = LANES / tile;
    const ffm_term *const slots = row->slots;
    const char **ahead = row->ahead, **const ahead_end = row->ahead_end;
    float *const energy = row->scratch;
    V(t) total[LANES / 4], left[LANES / 4], right[LANES / 4], b_energy[LANES / 4];
    ffm_term own[LANES / 4];

    for (size_t i = 0; i < tile; i++) total[i] = V(all)(0);
    for (size_t b = 0; b < end; b += tile) {
        if (V(first_partner)(row, b, tile) == b) continue;
        for (size_t i = 0; i < tile; i++) own[i] = slots[b + i], b_energy[i] = V(all)(0);
        for (size_t a = V(first_partner)(row, b, tile); a < b; a += tile) {
            V(t) a_energy = with_energy ? V(load)(energy + a * unit) : V(all)(0);
            for (size_t d = 0; d < width; d += LANES) {
                if (ahead < ahead_end) ffm_prefetch(*ahead++);
                for (size_t i = 0; i < tile; i++) {
                    const ffm_term *other = &slots[a + i];
                    left[i] = V(valued)(other->vectors + own->offset + d, other->value, uniform);
                    right[i] = V(valued)(own[i].vectors + slots[a].offset + d, own[i].value, uniform);
                    b_energy[i] = V(fma)(left[i], left[i], b_energy[i]);
                    a_energy = V(fma)(right[i], right[i], a_energy);
                }
                V(line_up)(right, tile);
                for (size_t i = 0; i < tile; i++) total[i] = V(fma)(left[i], right[i], total[i]);
            }
            if (with_energy) V(store)(energy + a * unit, a_energy);
        }
        if (with_energy) {
            for (size_t i = 1; i < tile; i++) b_energy[0] = V(add)(b_energy[0], b_energy[i]);
            V(store)(energy + b * unit, V(add)(V(load)(energy + b * unit), b_energy[0]));
        }
    }
    row->ahead = ahead;
    for (size_t i = 1; i < tile; i++) total[0] = V(add)(total[0], total[i]);
    return V(sum)(total[0]);
}

/* One step on one register of a term's weights; see `aim` for gain and decay. */
FFM_INLINE void V(step)(const ffm_config *config, const ffm_term *term, size_t at, V(t) partner,
                        int per_weight) {
    float *const weights = term->vectors + at;
    const V(t) old = V(load)(weights);
    const V(t) blend = V(fma)(V(all)(term->gain), partner, V(mul)(V(all)(term->decay), old));
    if (per_weight) {
        const V(t) squares = V(fma)(blend, blend, V(load)(weights + config->accumulators));
        const V(t) scaled = V(mul)(V(all)(-config->rate), blend);
        V(store)(weights + config->accumulators, squares);
        V(store)(weights, V(fma)(scaled, V(rsqrt)(squares), old));
    } else {
        V(store)(weights, blend);
    }
}

/* A sum has no weights of its own: it keeps the partners, for its members to step against. */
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
    const char **ahead = row->ahead, **const ahead_end = row->ahead_end;
    V(t) left[LANES / 4], right[LANES / 4];
    ffm_term own[LANES / 4], other[LANES / 4];

    for (size_t b = 0; b < end; b += tile) {
        if (V(first_partner)(row, b, tile) == b) continue;
        for (size_t i = 0; i < tile; i++) own[i] = slots[b + i];
        for (size_t a = V(first_partner)(row, b, tile); a < b; a += tile) {
            for (size_t i = 0; i < tile; i++) other[i] = slots[a + i];
            for (size_t d = 0; d < width; d += LANES) {
                const size_t for_b = own->offset + d, for_a = other->offset + d;
                if (ahead < ahead_end) ffm_prefetch(*ahead++);
                for (size_t i = 0; i < tile; i++) {
                    left[i] = V(valued)(other[i].vectors + for_b, other[i].value, uniform);
                    right[i] = V(valued)(own[i].vectors + for_a, own[i].value, uniform);
                }
                V(line_up)(left, tile);
                V(line_up)(right, tile);
                for (size_t i = 0; i < tile; i++) {
                    V(step_slot)(&config, &other[i], for_b, right[i], uniform, per_weight);
                    V(step_slot)(&config, &own[i], for_a, left[i], uniform, per_weight);
                }
            }
        }
    }
    row->ahead = ahead;
}

/* Fills a sum's vectors for the row's fields. */
FFM_INLINE void V(gather_members)(const ffm_row *row, const ffm_term *sum, size_t tile,
                                  size_t width) {
    const size_t end = tile > 1 ? row->tiled : row->slot_count;
    const ffm_term *const slots = row->slots;
    float *const totals = sum->vectors;
    for (int32_t m = sum->member; m >= 0; m = row->entries[m].member) {
        const ffm_term member = row->entries[m];
        const int first = m == sum->member;
        for (size_t s = tile > 1 ? 0 : row->tiled; s < end; s += tile)
            for (size_t d = 0, at = slots[s].offset; d < width; d += LANES, at += LANES) {
                const V(t) before = first ? V(all)(0) : V(load)(totals + at);
                V(store)(totals + at,
                         V(fma)(V(all)(member.value), V(load)(member.vectors + at), before));
            }
    }
}

FFM_INLINE void V(update_member)(const ffm_config *shared_config, ffm_row *row, ffm_term member,
                                 const float *partners, size_t tile, size_t width,
                                 int per_weight) {
    const size_t end = tile > 1 ? row->tiled : row->slot_count;
    const ffm_config config = *shared_config;
    const ffm_term *const slots = row->slots;
    const char **ahead = row->ahead, **const ahead_end = row->ahead_end;
    for (size_t s = tile > 1 ? 0 : row->tiled; s < end; s += tile)
        for (size_t d = 0, at = slots[s].offset; d < width; d += LANES, at += LANES) {
            if (ahead < ahead_end) ffm_prefetch(*ahead++);
            V(step)(&config, &member, at, V(load)(partners + at), per_weight);
        }
    row->ahead = ahead;
}

/* FM in O(nk): each entry times the sum before it. That equals half of (sum)^2 minus the sum
 * of squares, without the cancellation. The whole sum stays in scratch for the update. */
FFM_INLINE float V(score_fm)(ffm_row *row, size_t width) {
    const ffm_term *const entries = row->entries;
    const size_t count = row->entry_count;
    V(t) pairs = V(all)(0);
    for (size_t d = 0; d < width; d += LANES) {
        V(t) sum = count % 2 ? V(valued)(entries->vectors + d, entries->value, 0) : V(all)(0);
        for (size_t e = count % 2; e < count; e += 2) { /* two at once shorten the chain */
            const V(t) first = V(valued)(entries[e].vectors + d, entries[e].value, 0);
            const V(t) second = V(valued)(entries[e + 1].vectors + d, entries[e + 1].value, 0);
            const V(t) both = V(add)(first, second);
            pairs = V(add)(pairs, V(fma)(both, sum, V(mul)(first, second)));
            sum = V(add)(sum, both);
        }
        V(store)(row->scratch + d, sum);
    }
    return V(sum)(pairs);
}

FFM_INLINE V(t) V(others)(const float *sum, const float *own, float value) {
    return V(fma)(V(all)(-value), V(load)(own), V(load)(sum));
}

FFM_INLINE void V(update_fm)(const ffm_config *shared_config, ffm_row *row, size_t width,
                             float slope, ffm_rule rule) {
    const ffm_config config = *shared_config;
    const float *const sum = row->scratch, share = 1.0f / (float)config.factors;
    ffm_term *const end = row->entries + row->entry_count;
    /* With one accumulator a feature, two short loops overlap better than one long chain. */
    for (ffm_term *entry = row->entries; rule == FFM_PER_FEATURE && entry < end; entry++) {
        V(t) energy = V(all)(0);
        for (size_t d = 0; d < width; d += LANES) {
            const V(t) others = V(others)(sum + d, entry->vectors + d, entry->value);
            energy = d ? V(fma)(others, others, energy) : V(mul)(others, others);
        }
        aim(&config, entry, slope * entry->value, V(sum)(energy) * share, rule);
    }
    for (const ffm_term *next = row->entries; next < end; next++) {
        ffm_term entry = *next;
        if (rule != FFM_PER_FEATURE) aim(&config, &entry, slope * entry.value, 0, rule);
        for (size_t d = 0; d < width; d += LANES)
            V(step)(&config, &entry, d, V(others)(sum + d, entry.vectors + d, entry.value),
                    rule == FFM_PER_WEIGHT);
        if (config.has_linear) step_linear(&config, &entry, slope * entry.value, rule);
    }
}

#undef LANES
