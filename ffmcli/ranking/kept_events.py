"""Finds a job's contexts and candidates among the events that the model keeps."""

import numpy as np

from ffmcli.model.event_log import EventLog, Histories
from ffmcli.ranking.event_forms import CONTEXT, ITEM
from ffmcli.ranking.keys import KeyIndex
from ffmcli.ranking.pairs import ROW_SHIFT, pair_keys
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.util.arrays import F32, U32, U64, UNKNOWN, Array, Mask, ranges
from ffmcli.util.caching import cached_property


class KeptEvents:
    def __init__(self, log: EventLog, is_key: Mask, table: F32) -> None:
        """`table` has the features' vectors."""
        self.log, self.is_key, self.table = log, is_key, table
        self.indices = KeyIndex(log.contexts, is_key), KeyIndex(log.items, is_key)

    def numbers(self, side: int, rows: SparseRows) -> U32:
        """Each row's user or item in the log, or `UNKNOWN`."""
        return np.asarray(self.indices[side].find(rows), np.uint32)

    def histories(self, contexts: SparseRows) -> Histories:
        return self.log.histories.take(self.numbers(CONTEXT, contexts))

    @cached_property
    def item_features(self) -> U32:
        """Where each item's key is one feature: those."""
        return self.log.items.within(self.is_key).features

    @cached_property
    def item_vectors(self) -> F32:
        return self.log.items.sums(self.table)

    def seen_pairs(self, rows: list[SparseRows], keys: list[Array]) -> U64:
        """The `pair_keys` of the contexts' and the candidates' `keys` that have had events."""
        users, items = (
            np.unique(pair_keys(numbers, own)[numbers != UNKNOWN])
            for numbers, own in zip(map(self.numbers, (CONTEXT, ITEM), rows), keys, strict=True)
        )
        histories = self.log.histories.take(users >> ROW_SHIFT)
        starts = np.searchsorted(items >> ROW_SHIFT, np.arange(len(self.log.items) + 1))
        counts = np.diff(starts)[histories.items]
        contexts = users.astype(np.uint32).repeat(histories.counts).repeat(counts)
        return pair_keys(contexts, items.astype(np.uint32)[ranges(starts[histories.items], counts)])
