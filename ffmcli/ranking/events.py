"""Events as a sparse matrix of distinct contexts by distinct items."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ffmcli.ranking.distinct import DistinctRows
from ffmcli.ranking.pairs import Pairs, pair_keys
from ffmcli.rows.rows import Block
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.util.arrays import F64, I64, U64, Mask
from ffmcli.util.workers import ordered_map

# While they are sorted; half of it stays.
BYTES_PER_EVENT, BYTES_PER_WEIGHT = 18, 26


@dataclass(frozen=True)
class Events:
    contexts: SparseRows
    items: SparseRows
    pairs: Pairs  # by context
    item_times: I64  # when each item was last seen

    @classmethod
    def of(
        cls,
        blocks: Iterable[Block],
        most: int,
        is_item: Mask,
        threads: int,
        check_memory: Callable[[int], None],
    ) -> "Events":
        """From at most `most` rows. Those of weight 0 are no events."""

        def split(block: Block) -> tuple[list[tuple[U64, SparseRows]], F64]:
            weights = block.targets()[1]
            rows = SparseRows.of_block(block.take(weights > 0))
            sides = rows.within(~is_item), rows.within(is_item)
            return [(side.signatures(), side) for side in sides], weights[weights > 0]

        check_memory(BYTES_PER_EVENT * most)
        distinct, nothing = [DistinctRows(SparseRows.joined) for _ in range(2)], np.empty(0, int)
        for each in distinct:
            each.add(np.empty(0, np.uint64), SparseRows.of(nothing, nothing, nothing))
        keys, count, weights = np.empty(most, np.uint64), 0, None
        for sides, row_weights in ordered_map(split, blocks, threads):
            part = slice(count, count + len(row_weights))
            count = part.stop
            numbers = [each.add(*side) for each, side in zip(distinct, sides, strict=True)]
            keys[part] = pair_keys(*numbers)
            if weights is None and (row_weights != 1).any():
                weights = np.ones(most, np.float32)
            if weights is not None:
                weights[part] = row_weights
            each_event = BYTES_PER_EVENT + (0 if weights is None else BYTES_PER_WEIGHT)
            check_memory(each_event * most + sum(each.nbytes for each in distinct))
        (contexts, _), (items, times) = (each.result() for each in distinct)
        del distinct
        pairs = Pairs.of(keys[:count], len(contexts), None if weights is None else weights[:count])
        return cls(contexts, items, pairs, times)
