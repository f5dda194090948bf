"""Takes some of the rows as they were read, counts their features, or replaces those."""

import copy
from collections.abc import Iterator

import numpy as np

from ffmcli.model.model import Model
from ffmcli.native import packing
from ffmcli.rows.rows import Block
from ffmcli.rows.store import RowStore
from ffmcli.training.raw_rows import RawRows
from ffmcli.util.arrays import I64, U32, U64, Mask


def mask_of(rows: RawRows, positions: I64) -> Mask:
    mask = np.zeros(len(rows.store), bool)
    mask[positions] = True
    return mask


def chosen_blocks(rows: RawRows, chosen: Mask) -> Iterator[Block]:
    first = 0
    for block in rows.store.blocks():
        yield block.take(chosen[first : first + len(block)])
        first += len(block)


def blocks_for(model: Model, rows: RawRows, chosen: Mask) -> Iterator[Block]:
    """Yield the chosen rows with the model's indices."""
    return map(rows.interner.renumbering(model.vocabulary), chosen_blocks(rows, chosen))


def indices_of(rows: RawRows, ids: U64) -> U32:
    """Return the provisional indices of a table's ids. An id that no row has is given one."""
    return rows.interner.features.number(ids, ids, lambda _: [])


def feature_counts(rows: RawRows, chosen: Mask, ids: U64) -> I64:
    """Count each of a table's ids in the chosen rows."""
    indices = indices_of(rows, ids)
    counts = np.zeros(len(rows.interner), np.int64)
    for block in chosen_blocks(rows, chosen):
        np.add.at(counts, packing.unpack(block.words, block.starts)[1], 1)
    return counts[indices]


def with_ids_replaced(rows: RawRows, ids: U64, replacements: U64) -> RawRows:
    """Copy a table's rows. The caller must close the copy's store."""
    old, new = indices_of(rows, ids), indices_of(rows, replacements)
    features = np.arange(len(rows.interner), dtype=np.uint32)
    features[old] = new
    fields = np.arange(len(rows.interner.fields.map), dtype=np.uint32)
    result = copy.copy(rows)
    result.store = RowStore(rows.store.room, rows.store.folder)
    for block in rows.store.blocks():
        words, starts = block.words, block.starts
        result.store.add(Block(*packing.renumber(words, starts, features, fields, None)))
    return result
