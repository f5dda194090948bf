"""Measures top-K lists on held-out events, while a model trains."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ffmcli.model.metrics import Metric
from ffmcli.model.terms.base import PartialRows
from ffmcli.model.terms.cross_factors import PreparedProducts
from ffmcli.native.ranking import CrossScorer, sort_ranks
from ffmcli.ranking.distinct import latest
from ffmcli.ranking.events import Events
from ffmcli.ranking.pairs import Pairs, pair_keys
from ffmcli.ranking.problem import KeyIndex
from ffmcli.ranking.top_lists import (
    SCORES_AT_ONCE,
    ListMeter,
    Seen,
    empty_ranks,
    longest_list,
    merge_candidates,
    popular_lists,
    unseen_pairs,
)
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.scoring.candidates import CandidateScorer
from ffmcli.util.arrays import F32, F64, UNKNOWN, Array, ranges, spans
from ffmcli.util.workers import ordered_map

MOST_CONTEXTS = 10_000  # the standard error of a mean over these is below 0.005
CONTEXTS_AT_ONCE, RANKS_AT_ONCE = 128, 1 << 16


@dataclass(frozen=True)
class ListMeasures:
    by_name: dict[str, float] = field(default_factory=dict)
    popular: dict[str, float] = field(default_factory=dict)
    has_collapsed: bool = False
    is_finite: bool = True

    def values(self) -> dict[str, float]:
        return self.by_name

    def clear_loss(self) -> tuple[float, float] | None:
        return None

    def no_gain_warning(self, validated: bool) -> str | None:
        if self.has_collapsed:
            return "the penalty has shrunk every score to 0; use a smaller -l, or its default"
        for name, value in [*self.by_name.items()][:1]:
            if value < self.popular[name]:
                return (
                    f"the model is worse than recommending the most popular items: its {name} is "
                    f"{value:.5f}, and theirs is {self.popular[name]:.5f}. Try ffm tune"
                )
        return None


def as_partial_rows(rows: SparseRows) -> PartialRows:
    return PartialRows(rows.packed(), np.zeros(len(rows)))  # ranking does not normalise


class ListValidator:
    """Only contexts and items whose keys have training events count."""

    def __init__(
        self, held: Events, train: Events, keys: tuple[KeyIndex, KeyIndex], seen: Pairs
    ) -> None:
        """`seen` has the training pairs, by key."""
        context_keys, item_keys = keys[0].find(held.contexts), keys[1].find(held.items)
        rows, items = held.pairs.row_of(), item_keys[held.pairs.partners]
        known = (context_keys[rows] != UNKNOWN) & (items != UNKNOWN)
        rows, items = rows[known], items[known]
        new = unseen_pairs(Seen.of(seen, context_keys[rows]), items)
        contexts, numbers = np.unique(rows[new], return_inverse=True)
        step = max(-(-len(contexts) // MOST_CONTEXTS), 1)
        chosen, contexts = numbers % step == 0, contexts[::step]
        self.wanted = Pairs.of(
            pair_keys(numbers[chosen] // step, items[new][chosen]), len(contexts)
        )
        self.contexts = as_partial_rows(held.contexts.take(contexts))
        own = Seen.of(seen, context_keys[contexts])
        counts = own.ends - own.starts
        ends = np.cumsum(counts)
        self.seen = Seen(ends - counts, ends, own.keys[ranges(own.starts, counts)])
        self.items = train.items.take(latest(keys[1].of_row.astype(np.uint64), train.item_times))
        self.keys = np.arange(len(self.items), dtype=np.uint32)
        self.counts = np.bincount(seen.partners, minlength=len(self.items))
        self.baselines: dict[tuple[Metric, ...], dict[str, float]] = {}

    def bytes_needed(self, width: int) -> int:
        return 8 * width * len(self.items) + self.seen.keys.nbytes + 3 * self.wanted.nbytes

    def item_tiles(self, table: F32) -> list[tuple[slice, CandidateScorer]]:
        is_item = np.zeros(len(table), np.uint8)
        is_item[self.items.features] = 1
        scorer, items = CrossScorer(table, is_item), as_partial_rows(self.items)
        return [
            (tile, CandidateScorer([PreparedProducts(scorer, items.take(tile))]))
            for tile in spans(len(items), SCORES_AT_ONCE // CONTEXTS_AT_ONCE)
        ]

    def values(
        self, table: F32 | None, metrics: Sequence[Metric], threads: int
    ) -> dict[str, float]:
        """Measure the lists of a table of vectors or, without one, of the most popular items."""
        meter = ListMeter(metrics, self.wanted, self.keys)
        top, numbers = min(longest_list(metrics), len(self.keys)), self.keys.astype(np.int64)
        tiles = [] if table is None else self.item_tiles(table)

        def lists(part: slice) -> Array:
            if table is None:
                return popular_lists(self.counts, self.keys, self.seen.take(part), top)
            ranks, contexts = empty_ranks(part.stop - part.start, top), self.contexts.take(part)
            seen = self.seen.take(part)
            for tile, scorer in tiles:
                merge_candidates(scorer, contexts, numbers[tile], self.keys[tile], seen, ranks)
            sort_ranks(ranks)
            return ranks

        def measure(part: slice) -> list[F64]:
            return meter.sums_of(np.arange(part.start, part.stop), lists(part))

        parts = spans(len(self.contexts), min(CONTEXTS_AT_ONCE, RANKS_AT_ONCE // top))
        for sums in ordered_map(measure, parts, threads):
            meter.add(sums)
        return meter.values()

    def popular(self, metrics: Sequence[Metric]) -> dict[str, float]:
        if tuple(metrics) not in self.baselines:
            self.baselines[tuple(metrics)] = self.values(None, metrics, 1)
        return self.baselines[tuple(metrics)]
