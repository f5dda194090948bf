"""Packed rows, in memory and in the spool."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ffmcli.native import packing
from ffmcli.rows.rows import Block
from ffmcli.rows.store import RowStore


@given(
    st.lists(st.integers(0, 30_000), min_size=1, max_size=4), st.sampled_from([0, 1 << 19, 1 << 30])
)
def test_a_store_gives_back_every_row_once(sizes, room):
    store, count = RowStore(room, None), 0
    for size in [*sizes, 1]:
        labels = np.arange(count, count := count + size, dtype=float)
        entries = np.zeros(9 * size, np.uint32)
        arrays = 9 * np.arange(size + 1), entries, entries, np.full(9 * size, 2, np.float32), labels
        store.add(Block(*packing.pack(*arrays, None, None)))
    in_order, shuffled = (
        np.concatenate([block.targets()[0] for block in blocks])
        for blocks in (store.blocks(), store.shuffled((0, 1)))
    )
    store.close()
    assert np.array_equal(in_order, np.arange(count))
    assert np.array_equal(np.sort(shuffled), in_order)
