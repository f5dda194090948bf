"""Ranks candidates for contexts. The cross terms of all pairs are one matrix product."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ffmcli.core.arrays import F32, F64, I64, spans
from ffmcli.core.errors import DataError, ModelError, counted
from ffmcli.core.events import Listener
from ffmcli.core.model import Model
from ffmcli.core.options import Options
from ffmcli.core.workers import run_all
from ffmcli.formats.naming import Naming
from ffmcli.formats.sources import Reader
from ffmcli.insight.exclusion import Exclusions
from ffmcli.insight.neighbours import seen_counts
from ffmcli.insight.sides import Side, read_sides
from ffmcli.insight.unpacked import Unpacked, equal_runs

FACTOR_FLOATS = 1 << 24
CANDIDATES_AT_ONCE, CONTEXTS_AT_ONCE = 8192, 128


@dataclass(frozen=True)
class Recommendations:
    contexts: Side
    candidates: Side
    best: I64  # contexts by ranks: the candidates' numbers
    scores: F64  # -inf where the candidates ran out

    def lists(self) -> Iterator[tuple[int, I64, F64]]:
        for number, best, scores in zip(
            self.contexts.rows.numbers, self.best, self.scores, strict=True
        ):
            yield int(number), best[scores > -np.inf], scores[scores > -np.inf]


def field_sums(model: Model, rows: Unpacked, own: I64, others: I64) -> F32:
    """Rows by `own` fields by `others` by factors: the weighted sum of each field's vectors."""
    settings, vectors = model.settings, model.weights.vectors
    sums = np.zeros((len(rows) * len(own), len(others), settings.factors), np.float32)
    cells = rows.row_of * len(own)
    if settings.model == "ffm":
        cells += np.searchsorted(own, rows.fields)
    order = np.argsort(cells, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    for _, run in equal_runs(turns):  # no cell twice in one step
        entries = order[run]
        gathered = vectors[rows.features[entries, None], 0, others, : settings.factors]
        sums[cells[entries]] += gathered * rows.values[entries, None, None].astype(np.float32)
    return sums.reshape(len(rows), len(own), len(others), settings.factors)


class Ranker:
    def __init__(
        self, model: Model, contexts: Side, candidates: Side, top: int, seen: Exclusions | None
    ) -> None:
        self.model, self.contexts, self.candidates, self.seen = model, contexts, candidates, seen
        self.slots = [
            np.flatnonzero(np.bincount(side.rows.fields))
            if model.settings.model == "ffm"
            else np.arange(model.settings.vector_count(0))
            for side in (contexts, candidates)
        ]
        self.top = min(top, len(candidates.rows))
        self.best = np.zeros((len(contexts.rows), self.top), np.int64)
        self.scores = np.full(self.best.shape, -np.inf)

    def factors(self, rows: Unpacked, are_candidates: bool) -> F32:
        """A context's row of this times a candidate's is the sum of their cross terms."""
        if not all(map(len, self.slots)):
            return np.zeros((len(rows), 0), np.float32)
        sums = field_sums(self.model, rows, *self.slots[:: -1 if are_candidates else 1])
        return (sums.swapaxes(1, 2) if are_candidates else sums).reshape(len(rows), -1)

    def score(self, theirs: slice, factors: F32, ours: slice) -> F64:
        contexts, candidates, settings = self.contexts, self.candidates, self.model.settings
        cross = self.factors(contexts.rows.take(ours), False) @ factors.T
        scores: F64 = cross + contexts.pairs[ours, None]
        scores += candidates.pairs[theirs]
        if settings.norm:
            scales = contexts.rows.squares[ours, None] + candidates.rows.squares[theirs]
            scales = 1 / np.sqrt(np.maximum(scales, 1e-300))
            scores *= scales
        scores += contexts.linear[ours, None]
        scores += candidates.linear[theirs]
        if settings.norm:
            scores *= scales
        scores += self.model.weights.bias[0] + settings.score_shift
        return scores

    def compete(self, theirs: slice, factors: F32, ours: slice) -> None:
        """Let some candidates into some contexts' lists. The earlier one wins a tie."""
        with np.errstate(all="ignore"):
            scores = self.score(theirs, factors, ours)
        if not np.isfinite(scores).all():
            raise DataError("a score overflows: the rows' values are too large")
        numbers = self.candidates.rows.numbers[theirs]
        if self.seen:
            scores[self.seen.mask(self.contexts.rows.numbers[ours], numbers)] = -np.inf
        top = min(self.top, len(numbers))
        bars = np.partition(scores, -top, axis=1)[:, -top]
        for context, own, bar in zip(range(ours.start, ours.stop), scores, bars, strict=True):
            entrants = np.flatnonzero(own >= bar)
            together = np.concatenate([self.scores[context], own[entrants]])
            order = np.argsort(-together, kind="stable")[: self.top]
            self.best[context] = np.concatenate([self.best[context], numbers[entrants]])[order]
            self.scores[context] = together[order]

    def run(self, threads: int, listener: Listener) -> None:
        floats = len(self.slots[0]) * len(self.slots[1]) * self.model.settings.factors
        rows, count = FACTOR_FLOATS // max(floats, 1), len(self.candidates.rows)
        for theirs in spans(count, min(rows, CANDIDATES_AT_ONCE)):
            with np.errstate(all="ignore"):
                factors = self.factors(self.candidates.rows.take(theirs), True)
            parts = spans(len(self.contexts.rows), min(rows, CONTEXTS_AT_ONCE))
            run_all(partial(self.compete, theirs, factors), parts, threads)
            listener.progress("ranking", theirs.stop, count)


def well_known(model: Model, candidates: Side, min_count: int, listener: Listener) -> Side:
    rare = seen_counts(model, Naming(model), min_count)[candidates.rows.features] < min_count
    keep = (candidates.rows.row_sums(rare) == 0) & ~candidates.has_unseen
    if not keep.any():
        raise DataError(f"every candidate has a feature seen fewer than {min_count:,} times")
    listener.note(f"--min-count leaves {counted(int(keep.sum()), 'candidate')} of {len(keep):,}")
    return candidates.take(keep)


def recommend(
    model: Model,
    paths: tuple[str, str],
    exclude: str | None,
    top: int,
    min_count: int,
    options: Options,
    listener: Listener,
) -> Recommendations:
    """`paths` are those of the contexts and the candidates."""
    if model.settings.task == "multiclass":
        raise ModelError("recommend ranks by one score, and a multiclass model has one a class")
    reader = Reader(options, listener, model)
    contexts, candidates = read_sides(reader, model, *paths)
    seen = Exclusions(exclude, [contexts, candidates], reader) if exclude else None
    if min_count:
        candidates = well_known(model, candidates, min_count, listener)
    ranker = Ranker(model, contexts, candidates, top, seen)
    ranker.run(options.thread_count, listener)
    return Recommendations(contexts, candidates, ranker.best, ranker.scores)
