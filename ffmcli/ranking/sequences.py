"""Events in each user's order, as --solver softmax takes them."""

from dataclasses import dataclass

import numpy as np

from ffmcli.model.event_log import EventLog, Histories, order_by_user
from ffmcli.ranking.events import Events
from ffmcli.ranking.problem import unused_features, usual_weight
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.rows.vocabulary import Vocabulary, numbered
from ffmcli.util.arrays import U32, Mask

ROWS_A_BATCH = 10_000  # the most items that one batch's histories and negatives hold


def has_one_key(rows: SparseRows, is_key: Mask) -> bool:
    keys = rows.within(is_key)
    return bool((keys.counts == 1).all() and (keys.values == 1).all())


@dataclass(frozen=True)
class Sequences:
    """The training events, in the order of their `log`."""

    log: EventLog
    is_key: Mask
    unused: Mask  # features whose vectors stay 0
    # The distinct sets of features that contexts have beside their key, and each event's.
    others: SparseRows
    other_rows: U32
    weight_unit: float
    threads: int

    @classmethod
    def of(
        cls, events: Events, log: EventLog, is_key: Mask, vocabulary: Vocabulary, threads: int
    ) -> "Sequences":
        assert events.in_order
        unused = unused_features(events, vocabulary)
        others, other_rows = events.contexts.within(~is_key & ~unused), np.empty(0, np.uint32)
        _, numbers, firsts = numbered(others.signatures())
        if len(others.features):
            rows = events.in_order.rows()[0]
            order = order_by_user(events.keys[0].of_row[rows], events.in_order.times)
            other_rows = numbers[rows[order]]
        unit = usual_weight(log.histories.weights)
        return cls(log, is_key, unused, others.take(firsts), other_rows, unit, threads)

    def bytes_needed(self, width: int) -> int:
        """Beside the log and the model."""
        rows = self.log.items, self.others
        features = min(len(self.is_key), sum(len(each.features) for each in rows))
        vectors = 2 * features + 6 * len(self.log.items) + 2 * len(self.log.contexts)
        batch = 4 * min(features, ROWS_A_BATCH)
        events = 48 * len(self.log.histories.items)
        return 4 * width * (vectors + self.threads * batch) + events + (32 << 20)


def history_bounds(histories: Histories) -> tuple[U32, U32]:
    """Where each event's history starts and ends: before its basket or, in a user's first basket,
    which would else teach nothing, before the event itself."""
    assert histories.times is not None
    positions = np.arange(len(histories.items), dtype=np.uint32)
    firsts = np.repeat(histories.offsets[:-1].astype(np.uint32), histories.counts)
    starts_basket = positions == firsts
    starts_basket[1:] |= histories.times[1:] != histories.times[:-1]
    baskets = np.maximum.accumulate(np.where(starts_basket, positions, np.uint32(0)))
    return firsts, np.where(baskets == firsts, positions, baskets)
