"""The id map against a dictionary, as it changes between an array and hashing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ffmcli.native.idmap import IdMap
from ffmcli.util.arrays import UNKNOWN

FIRST_IDS = [0, 1000, 2**21 - 5, 2**33, 2**40 - 3, 2**63, 2**64 - 5000]
RUNS = st.tuples(st.sampled_from(FIRST_IDS), st.sampled_from([1, 6, 600, 5000]))


@given(st.lists(st.lists(RUNS, min_size=1, max_size=3), min_size=1, max_size=4))
def test_ids_are_numbered_as_they_first_come(batches):
    ids, expected = IdMap(), {}
    asked = [first + step for first in FIRST_IDS for step in (0, 4, 599, 4999)]
    for runs in batches:
        batch = [first + step for first, count in runs for step in range(count)]
        for each in batch:
            expected.setdefault(each, len(expected))
        indices, unknown = ids.find(np.array(batch, np.uint64))
        ids.add(np.array(batch, np.uint64), indices, unknown)
        assert indices.tolist() == [expected[each] for each in batch]
        answers = [expected.get(each, UNKNOWN) for each in asked]
        found, unknown = ids.find(np.array(asked, np.uint64))
        assert found.tolist() == [*map(ids.index_of, asked)] == answers
        assert unknown == answers.count(UNKNOWN)
