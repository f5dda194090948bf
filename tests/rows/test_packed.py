"""Packed rows: their two widths, their renumbering in place, and their random order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ffmcli.native import packing
from ffmcli.native.rng import Permutation
from ffmcli.rows.rows import Block
from ffmcli.rows.store import RowStore
from ffmcli.util.arrays import UNKNOWN

FEATURES = st.sampled_from([0, 1, 255, 256, 65_536, 2**24 - 1, 2**24, 2**32 - 3])
ENTRIES = st.tuples(FEATURES, st.integers(0, 3), st.sampled_from([1.0, 1.0, -0.5]))


def packed(rows):
    features, fields, values = np.array([e for row in rows for e in row]).reshape(-1, 3).T
    return Block(
        *packing.pack(
            np.cumsum([0, *map(len, rows)]), features.astype(np.uint32), fields.astype(np.uint32),
            values.astype(np.float32), np.arange(len(rows), dtype=float), None, None,
        )
    )  # fmt: skip


def unpacked(block):
    counts, *columns = packing.unpack(block.words, block.starts)
    entries = iter(zip(*(column.tolist() for column in columns), strict=True))
    return [[next(entries) for _ in range(count)] for count in counts]


@given(st.lists(st.lists(ENTRIES, max_size=9), min_size=1, max_size=5))
def test_rows_come_back_whatever_the_size_of_their_indices(rows):
    block = packed(rows)
    assert unpacked(block) == rows
    np.testing.assert_array_equal(packing.row_starts(block.words, len(rows)), block.starts)


@given(st.lists(st.lists(ENTRIES, max_size=9), min_size=1, max_size=5))
def test_renumbering_may_widen_a_row(rows):
    new = sorted({feature for row in rows for feature, _, _ in row})
    block = packed([[(new.index(feature), *rest) for feature, *rest in row] for row in rows])
    arrays = np.array(new, np.uint32), np.arange(4, dtype=np.uint32), None
    assert unpacked(Block(*packing.renumber(block.words, block.starts, *arrays))) == rows


def test_a_feature_takes_three_bytes():
    assert packed([[(field, field, 1) for field in range(40)]]).words.nbytes == 24 + 3 * 40


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("scale", "room"), [(None, 1 << 30), (2, 1 << 30), (2, 5 << 20)])
def test_converted_rows_take_the_memory_of_their_source(scale, room, threads):
    """With scales the rows grow, and so overtake those that are yet to be read."""
    count, width = 60_000, 12
    features = np.random.default_rng(0).integers(1000, size=count * width, dtype=np.uint32)
    source, target = RowStore(1 << 30, None), RowStore(room, None, threads)
    arrays = np.arange(width, dtype=np.uint32), np.ones(len(features), np.float32), None, None, None
    source.add(Block(*packing.pack(np.arange(count + 1) * width, features, *arrays)))
    memory, new = source.memory, np.arange(1000, dtype=np.uint32)[::-1].copy()
    scales = scale and np.full(1000, scale, np.float32)
    pairs = (
        (block, Block(*packing.renumber(block.words, block.starts, new, arrays[0], None, scales)))
        for block in source.blocks()
    )
    target.add_converted(source, pairs, may_take=True)
    found = [packing.unpack(block.words, block.starts) for block in target.blocks()]
    np.testing.assert_array_equal(np.concatenate([each[1] for each in found]), 999 - features)
    assert all((each[3] == (scale or 1)).all() for each in found)
    assert target.spool if room < 1 << 30 else target.memory is memory
    target.close()


def permuted(count, *seeds):
    order = np.empty(count, np.int64)
    Permutation(count, *seeds).fill(np.arange(count), 0, order)
    return order


@given(st.integers(0, 3000), st.integers(0, 2**63), st.floats(0, 1))
def test_a_permutation_has_each_position_once_however_it_is_cut(count, seed, share):
    order, cut = permuted(count, seed), int(share * count)
    np.testing.assert_array_equal(np.sort(order), np.arange(count))
    rest = np.empty(count - cut, np.int64)
    Permutation(count, seed).fill(np.arange(count), cut, rest)
    np.testing.assert_array_equal(rest, order[cut:])


@pytest.mark.parametrize("epoch", range(3))
def test_a_permutation_mixes_sorted_and_periodic_rows_as_chance_would(epoch):
    order = permuted(100_000, 0, epoch)
    for labels in (order < 50_000, order % 2, order % 317 < 158):
        for run in (10, 317, 2000):
            means = labels[: len(order) // run * run].reshape(-1, run).mean(axis=1)
            assert 0.6 < means.std() * 2 * run**0.5 < 1.4
    assert abs(np.corrcoef(order, permuted(100_000, 0, epoch + 1))[0, 1]) < 0.02


@given(
    st.lists(st.lists(st.sampled_from([1, 2**24, UNKNOWN]), min_size=2, max_size=2), min_size=2),
    st.lists(st.sampled_from([7, 2**24 + 1, UNKNOWN]), min_size=1, max_size=3),
)
def test_an_unknown_feature_of_a_one_hot_row_gets_its_pool(rows, pools):
    features = np.array(rows, np.uint32).ravel()
    block = Block(
        *packing.pack(
            2 * np.arange(len(rows) + 1), features, np.array([1, 2], np.uint32),
            np.ones(len(features), np.float32), None, None, np.array(pools, np.uint32),
        )
    )  # fmt: skip
    pools = [*pools, UNKNOWN, UNKNOWN]
    pooled = [
        [(pools[field] if each == UNKNOWN else each, field, 1) for field, each in enumerate(row, 1)]
        for row in rows
    ]
    assert unpacked(block) == [[entry for entry in row if entry[0] != UNKNOWN] for row in pooled]
    assert block.unseen == (features == UNKNOWN).sum()
