"""Tells ids that restart in each field from hash collisions."""

import numpy as np

from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import U64

FIELDS_TRACKED = 64
MAJORITY = 0.5


def ids_restart(vocabulary: Vocabulary, field_masks: U64) -> bool:
    """Return whether each field numbers its ids anew.

    Hashing spreads each field over the whole range, so chance explains what fields share.
    Counting from 0 in each field shares far more than that, or fills each field's own range.
    """
    shared = (field_masks & (field_masks - np.uint64(1))) != 0
    if vocabulary.per_field_ids or shared.sum() < 2:
        return False
    id_range = float(vocabulary.ids.max() - vocabulary.ids.min()) + 1
    if len(shared) > 100_000:  # the lowest ids tell as much, and quickly
        lowest = vocabulary.ids <= np.partition(vocabulary.ids, 100_000)[100_000]
        vocabulary = vocabulary.take(lowest)
        field_masks, shared = field_masks[lowest], shared[lowest]
        id_range = float(vocabulary.ids.max() - vocabulary.ids.min()) + 1
    fields = crowded = 0
    for bit in range(FIELDS_TRACKED):
        members = np.flatnonzero(field_masks & np.uint64(1 << bit))
        reused = int(shared[members].sum())
        if len(members):
            fields += 1
        if reused < max(2, MAJORITY * len(members)):
            continue
        chance = min((len(shared) - len(members) + reused) / id_range, 1)
        excess = reused - chance * len(members)
        if (
            excess > 0.3 * len(members)
            and excess > 6 * (len(members) * chance * (1 - chance)) ** 0.5
        ):
            return True
        ids = vocabulary.ids[members]
        if len(members) >= MAJORITY * (float(ids.max() - ids.min()) + 1):
            crowded += 1
    return crowded >= MAJORITY * fields
