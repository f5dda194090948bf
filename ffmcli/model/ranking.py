"""What a ranking model has beyond its weights, and which field tells users apart."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ffmcli.model.event_log import EventLog
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import F32

UNIQUE_SHARE = 0.98
PAIR_FEATURES = 4  # see `ranking.histories.pair_features`


@dataclass(frozen=True)
class Clock:
    """In the unit of the events' times."""

    now: float = 0
    half_life: float = 0  # of recent popularity; 0 if users have no time in common
    span: float = 1  # from a usual user's first event to their last


@dataclass(frozen=True)
class HistoryState:
    """What --solver softmax needs to make a context's vector from its events."""

    vectors: F32  # of the log's items, as they count in a history
    lags: F32  # src/history.pyx explains them
    length: float  # of a context's factors
    pair_weights: F32  # see `ranking.histories.pair_scores`
    clock: Clock


@dataclass(frozen=True)
class RankingState:
    # For folding in new contexts: the items' Gram matrix, which is diagonal, and the summed
    # weight of a usual event.
    gram: F32
    weight_unit: float
    # The catalogue: a row for each context's key and for each item's, as `HeldRows.dump` wrote.
    contexts: bytes = b""
    items: bytes = b""
    log: EventLog | None = None
    history: HistoryState | None = None

    @property
    def nbytes(self) -> int:
        size = self.gram.nbytes + len(self.contexts) + len(self.items)
        size += self.log.nbytes if self.log else 0
        return size + (self.history.vectors.nbytes if self.history else 0)


def identifying_field(vocabulary: Vocabulary, fields: Iterable[int], rows: int) -> int | None:
    """The one with the most values: likely the user among a context's, or an item's id.

    Lists and times have many entries a row, and an event's number a value a row, so those come
    last. A number that has both a bin and a value has two entries.
    """
    count = len(vocabulary.field_ids)
    values = np.bincount(vocabulary.fields, vocabulary.counts > 0, count)
    entries = np.bincount(vocabulary.fields, vocabulary.counts, count)

    def merit(field: int) -> tuple[bool, float]:
        is_plain = entries[field] <= 2 * rows and values[field] < UNIQUE_SHARE * rows
        return bool(is_plain), values[field]

    return max(fields, key=merit, default=None)
