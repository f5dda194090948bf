"""Measures top-K lists on held-out events, while a model trains."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.terms.base import PartialRows
from ffmcli.native.ranking import sort_ranks
from ffmcli.ranking.events import Events
from ffmcli.ranking.pairs import Pairs, pair_keys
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
from ffmcli.util.arrays import F64, U32, UNKNOWN, Array, ranges, spans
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
        self, held: Events, train: Events, item_rows: SparseRows, pairs: Pairs, repeats: bool
    ) -> None:
        """`item_rows` has a row for each key, and `pairs` the training pairs, by key."""
        context_keys, item_keys = train.keys[0].find(held.contexts), train.keys[1].find(held.items)
        seen = Pairs(np.zeros(1, np.int64), pairs.partners[:0]) if repeats else pairs
        self.items, self.counts = item_rows, np.bincount(pairs.partners, minlength=len(item_rows))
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
        self.contexts = held.contexts.take(contexts)
        own = Seen.of(seen, context_keys[contexts])
        counts = own.ends - own.starts
        ends = np.cumsum(counts)
        self.seen = Seen(ends - counts, ends, own.keys[ranges(own.starts, counts)])
        self.keys = np.arange(len(self.items), dtype=np.uint32)
        self.baselines: dict[tuple[Metric, ...], dict[str, float]] = {}

    def bytes_needed(self, width: int) -> int:
        return 8 * width * len(self.items) + self.seen.keys.nbytes + 3 * self.wanted.nbytes

    def renumber(self, features: U32) -> None:
        """For a model with another vocabulary, which has no place for the `UNKNOWN` features."""
        self.contexts, self.items = (
            replace(known, features=features[known.features])
            for known in (rows.within(features != UNKNOWN) for rows in (self.contexts, self.items))
        )

    def item_tiles(self, model: Model) -> list[tuple[slice, CandidateScorer]]:
        items = as_partial_rows(self.items)
        return [
            (tile, CandidateScorer(model, items.take(tile)))
            for tile in spans(len(items), SCORES_AT_ONCE // CONTEXTS_AT_ONCE)
        ]

    def values(
        self, model: Model | None, metrics: Sequence[Metric], threads: int
    ) -> dict[str, float]:
        """Measure the lists of a model or, without one, of the most popular items."""
        meter = ListMeter(metrics, self.wanted, self.keys)
        top, numbers = min(longest_list(metrics), len(self.keys)), self.keys.astype(np.int64)
        tiles = self.item_tiles(model) if model else []
        every_context = as_partial_rows(self.contexts)

        def lists(part: slice) -> Array:
            if not model:
                return popular_lists(self.counts, self.keys, self.seen.take(part), top)
            ranks, contexts = empty_ranks(part.stop - part.start, top), every_context.take(part)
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
