"""Each context's best candidates, and how well such lists do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ffmcli.model.list_metrics import ListMetric, ListOutcomes
from ffmcli.model.metrics import Metric
from ffmcli.model.tasks import RANKING
from ffmcli.model.terms.base import PartialRows
from ffmcli.native.ranking import merge_ranks, sort_ranks
from ffmcli.ranking.pairs import Pairs, pair_keys
from ffmcli.scoring.candidates import CandidateScorer
from ffmcli.util.arrays import F32, F64, I64, U32, Array, Mask, spans
from ffmcli.util.errors import DataError

RANK = np.dtype([("candidate", "i8"), ("score", "f8")])  # -inf where the candidates ran out
SCORES_AT_ONCE = 1 << 18  # these stay in the cache
OVERFLOW = "a score overflows: the rows' values are too large"


@dataclass(frozen=True)
class Seen:
    """For some contexts, the keys of the candidates that each passes over."""

    starts: I64
    ends: I64
    keys: U32

    @classmethod
    def of(cls, pairs: Pairs, rows: Array) -> "Seen":
        """A context whose row is past the last has seen nothing."""
        starts = pairs.offsets.take(rows, mode="clip")
        return cls(
            starts, pairs.offsets.take(rows.astype(np.int64) + 1, mode="clip"), pairs.partners
        )

    def take(self, contexts: slice) -> "Seen":
        return Seen(self.starts[contexts], self.ends[contexts], self.keys)


def empty_ranks(contexts: int, top: int) -> Array:
    ranks = np.zeros((contexts, top), RANK)
    ranks["score"] = -np.inf
    return ranks


def merge_scores(scores: F32 | F64, numbers: I64, keys: U32, seen: Seen, ranks: Array) -> None:
    """`ranks` are heaps until `sort_ranks`. The earlier candidate wins a tie."""
    if not merge_ranks(scores, numbers, ranks, keys, seen.starts, seen.ends, seen.keys):
        raise DataError(OVERFLOW)


def merge_candidates(
    scorer: CandidateScorer,
    contexts: PartialRows,
    numbers: I64,
    keys: U32,
    seen: Seen,
    ranks: Array,
) -> None:
    with np.errstate(all="ignore"):
        scores = np.ascontiguousarray(scorer.scores(contexts))
    merge_scores(scores, numbers, keys, seen, ranks)


def unseen_pairs(seen: Seen, keys: Array) -> Mask:
    """Whether each context has not seen the one key that it is given."""
    low, high = seen.starts.copy(), seen.ends.copy()
    while len(open := np.flatnonzero(low < high)):  # a binary search for all at once
        middle = (low[open] + high[open]) // 2
        is_above = seen.keys[middle] < keys[open]
        low[open[is_above]], high[open[~is_above]] = middle[is_above] + 1, middle[~is_above]
    found = low < seen.ends
    found[found] = seen.keys[low[found]] == keys[found]
    return ~found


def popular_lists(counts: Array, keys: U32, seen: Seen, top: int) -> Array:
    """Each context gets the candidates with the highest counts, less those that it has seen."""
    order = np.argsort(-counts, kind="stable")
    copies = int(np.bincount(keys).max())
    order = order[: top + copies * int((seen.ends - seen.starts).max())]
    ranks = empty_ranks(len(seen.starts), top)
    for part in spans(len(order), SCORES_AT_ONCE // len(ranks)):
        scores = np.tile(-np.arange(part.start, part.stop, dtype=np.float32), (len(ranks), 1))
        merge_scores(scores, order[part], keys[order[part]], seen, ranks)
    sort_ranks(ranks)
    return ranks


class ListMeter:
    """Adds up metrics over contexts. Those that want nothing are left out."""

    def __init__(
        self, metrics: Sequence[Metric], wanted: Pairs, keys: U32, numbers: I64 | None = None
    ) -> None:
        """`wanted` has each context's items by their keys, and `keys` each row's. `numbers` are
        the rows that are candidates, if not all are."""
        self.sums: dict[Metric, Any] = dict.fromkeys(metrics, 0.0)
        self.wanted, self.keys = wanted, keys
        distinct = np.unique(keys if numbers is None else keys[numbers])
        self.candidates, self.positions = len(distinct), np.searchsorted(distinct, keys)

    def sums_of(self, contexts: I64, ranks: Array) -> list[F64]:
        """This changes nothing, so any thread may call it."""
        counts = self.wanted.offsets[contexts + 1] - self.wanted.offsets[contexts]
        listed = pair_keys(contexts[:, None], self.keys[ranks["candidate"]])
        hits: Mask = self.wanted.has(listed) & (ranks["score"] > -np.inf)
        # Two candidates may have one key, which is found only once.
        firsts = first_hits(listed, hits)
        hits[:] = False
        hits.flat[firsts] = True
        hits, ranks, counts = hits[counts > 0], ranks[counts > 0], counts[counts > 0]
        outcomes = ListOutcomes(
            RANKING,
            hits.astype(np.float64),
            counts,
            np.ones(len(counts)),
            listed=np.where(ranks["score"] > -np.inf, self.positions[ranks["candidate"]], -1),
            candidates=self.candidates,
        )
        return [metric.sums(outcomes) for metric in self.sums]

    def add(self, sums: Sequence[F64]) -> None:
        for metric, own in zip(self.sums, sums, strict=True):
            self.sums[metric] += own

    def values(self) -> dict[str, float]:
        """NaN where no list was measured."""
        return {
            metric.name: metric.value(sums) if np.any(sums) else math.nan
            for metric, sums in self.sums.items()
        }


def first_hits(listed: Array, hits: Mask) -> I64:
    positions = np.flatnonzero(hits)
    return positions[np.unique(listed.ravel()[positions], return_index=True)[1]]


def longest_list(metrics: Sequence[Metric]) -> int:
    """0 for metrics that are not of lists."""
    return max((m.cutoff for m in metrics if isinstance(m, ListMetric)), default=0)
