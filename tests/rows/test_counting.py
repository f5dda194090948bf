"""Counting features gives the same on any number of threads."""

import numpy as np
import pytest

from ffmcli.native import packing
from ffmcli.rows.feature_counts import FeatureCounts
from ffmcli.rows.rows import Block


@pytest.mark.parametrize("threads", [1, 5])
def test_feature_counts(threads):
    random = np.random.default_rng(0)
    features, fields = random.integers([[300], [70]], size=(2, 2000)).astype(np.uint32)
    values = random.choice([1, -3], 2000).astype(np.float32)
    rows = Block(*packing.pack(np.arange(1001) * 2, features, fields, values, None, None, None))
    counted = FeatureCounts.of(rows.slices(9), 300, 70, threads)
    used, first = np.unique(features, return_index=True)
    assert np.array_equal(counted.usage[:, 0], np.bincount(features))
    excess = [np.bincount(features, each - 1) for each in (values, values**2, np.abs(values))]
    assert np.array_equal(counted.excess.T, excess)
    assert np.array_equal(counted.first_fields[used].astype(np.uint16), fields[first])
    assert np.argsort(counted.first_uses).tolist() == list(dict.fromkeys(fields.tolist()))
    masks = [sum({1 << int(f) for f in fields[features == at] if f < 64}) for at in range(300)]
    assert counted.usage[:, 1].tolist() == masks
