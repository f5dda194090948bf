"""Ranks candidates for contexts. The cross terms of all pairs are one matrix product."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ffmcli.data.reader import Data
from ffmcli.model.model import Model
from ffmcli.native import packing
from ffmcli.native.ranking import sort_ranks
from ffmcli.options.options import Options, Resources
from ffmcli.ranking.event_forms import ITEM
from ffmcli.ranking.exclusion import Exclusions
from ffmcli.ranking.matching import Matching
from ffmcli.ranking.neighbours import row_counts
from ffmcli.ranking.sides import Side
from ffmcli.ranking.top_lists import (
    RANK,
    SCORES_IN_CACHE,
    Seen,
    empty_ranks,
    merge_products,
    merge_scores,
)
from ffmcli.rows.rows import Block
from ffmcli.scoring.unpacked import Unpacked, equal_runs
from ffmcli.util.array_spool import ArraySpool
from ffmcli.util.arrays import F32, F64, I64, U32, Array, ranges, spans
from ffmcli.util.errors import DataError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import WORKING_SPACE, Ledger
from ffmcli.util.workers import run_all, usable_cores

FACTOR_FLOATS, JOINED_ENTRIES = 1 << 24, 1 << 18
CANDIDATES_AT_ONCE, CONTEXTS_AT_ONCE = 8192, 128
# Measured peaks, with temporary arrays.
BYTES_PER_FLOAT, BYTES_PER_ENTRY, BYTES_PER_SCORE, BYTES_PER_THREAD = 20, 120, 48, 2 << 20
BYTES_PER_RANK = 320  # in the one list that is being merged or printed


@dataclass(frozen=True)
class Recommendations:
    contexts: Side
    candidates: Side
    ranks: ArraySpool  # each array is contexts by ranks
    spare_bytes: int

    def lists(self) -> Iterator[tuple[int, I64, F64]]:
        """Each context's number, with its best candidates' numbers and their scores."""
        lists = (
            own for part in self.ranks for own in zip(part["candidate"], part["score"], strict=True)
        )
        for number, (best, scores) in zip(self.contexts.rows.numbers, lists, strict=True):
            yield int(number), best[scores > -np.inf], scores[scores > -np.inf]


@dataclass(frozen=True)
class Tiling:
    """How many contexts and candidates a thread scores at once."""

    contexts: int
    candidates: int
    threads: int

    def smaller(self) -> "Tiling":
        if self.threads > usable_cores():
            return replace(self, threads=max(self.threads // 2, usable_cores()))
        if self.candidates > 8 * self.contexts:
            return replace(self, candidates=self.candidates // 2)
        if self.threads > 1 and self.contexts <= 16:
            return replace(self, threads=self.threads // 2)
        if self.contexts > 1:
            return replace(self, contexts=self.contexts // 2)
        return replace(self, candidates=max(self.candidates // 2, 1))


def field_sums(model: Model, rows: Unpacked, own: I64, others: I64, draw: int) -> F32:
    """Rows by `own` fields by `others` by factors: the weighted sum of each field's vectors."""
    settings, vectors = model.settings, model.weights.vectors
    sums = np.zeros((len(rows) * len(own), len(others), settings.factors), np.float32)
    cells = rows.row_of * len(own)
    cells += np.searchsorted(own, settings.model.slots_for(rows.fields))
    order = np.argsort(cells, kind="stable")
    repeats = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    for _, run in equal_runs(repeats):  # += on an array would add to a repeated cell only once
        entries = order[run]
        gathered = vectors[rows.features[entries, None], draw, others, : settings.factors]
        sums[cells[entries]] += gathered * rows.values[entries, None, None].astype(np.float32)
    return sums.reshape(len(rows), len(own), len(others), settings.factors)


def joined_rows(contexts: Unpacked, candidates: Unpacked) -> Block:
    """Each context joined to each candidate."""
    both = Unpacked.joined([contexts, candidates])
    halves = np.empty((len(contexts), len(candidates), 2), np.int64)
    halves[..., 0], halves[..., 1] = np.ogrid[: len(contexts), len(contexts) : len(both)]
    counts = both.counts[halves.ravel()]
    entries = ranges(both.starts[halves.ravel()], counts)
    features, fields = (each.astype(np.uint32)[entries] for each in (both.features, both.fields))
    offsets, values = np.append(0, np.cumsum(counts)[1::2]), both.values.astype(np.float32)
    return Block(*packing.pack(offsets, features, fields, values[entries], None, None, None))


class Ranker:
    def __init__(
        self, model: Model, contexts: Side, candidates: Side, top: int, seen: Exclusions
    ) -> None:
        self.model, self.contexts, self.candidates, self.seen = model, contexts, candidates, seen
        self.slots = [
            np.flatnonzero(np.bincount(side.rows.fields))
            if model.settings.model.is_field_aware
            else np.arange(model.settings.model.slot_count(0))
            for side in (contexts, candidates)
        ]
        self.top = min(top, len(candidates.rows))
        self.floats = len(self.slots[0]) * len(self.slots[1]) * model.settings.factors
        self.widest = [int(side.rows.counts.max()) for side in (contexts, candidates)]
        # The product covers all pairs of fields. If a row has few of them, joining rows is faster.
        entries = contexts.rows.counts.mean() + candidates.rows.counts.mean()
        joining_cost = entries * (1000 + 8 * entries * model.settings.factors)
        self.joins = model.settings.model.is_field_aware and self.floats > joining_cost
        self.pair_model = model.pairs_only
        self.draws = len(model.weights.bias)  # 1 for a model without them

    def factors(self, rows: Unpacked, are_candidates: bool) -> F32:
        """For each draw, vectors whose dot product, a context's with a candidate's, sums their
        cross terms."""
        factors = np.zeros((self.draws, len(rows), self.floats * (not self.joins)), np.float32)
        own, others = self.slots[:: -1 if are_candidates else 1]
        for draw in range(self.draws if factors.size else 0):
            sums = field_sums(self.model, rows, own, others, draw)
            factors[draw] = (sums.swapaxes(1, 2) if are_candidates else sums).reshape(len(rows), -1)
        return factors

    def candidate_factors(self, theirs: slice) -> F32:
        return self.factors(self.candidates.rows.take(theirs), True)

    def score(self, theirs: slice, factors: F32, ours: slice) -> F64:
        contexts, candidates, settings = self.contexts, self.candidates, self.model.settings
        rows = contexts.rows.take(ours)
        if self.joins:
            block = joined_rows(rows, candidates.rows.take(theirs))
            scores: F64 = self.pair_model.each_score(block).T.reshape(self.draws, len(rows), -1)
        else:
            products = self.factors(rows, False) @ factors.swapaxes(1, 2)
            scores = products + contexts.pairs[ours].T[:, :, None]
            scores += candidates.pairs[theirs].T[:, None]
        if settings.norm:
            scales = contexts.rows.squares[ours, None] + candidates.rows.squares[theirs]
            scales = 1 / np.sqrt(np.maximum(scales, 1e-300))
            scores *= scales
        scores += contexts.linear[ours].T[:, :, None]
        scores += candidates.linear[theirs].T[:, None]
        if settings.norm:
            scores *= scales
        scores += self.model.weights.bias[:, None, None] + settings.score_shift
        if settings.draws:
            return settings.task.score_of_mean(np.moveaxis(scores, 0, -1))
        return np.asarray(scores[0])

    def merge(self, theirs: slice, factors: F32, task: tuple[slice, Array]) -> None:
        """Merge some candidates into some contexts' ranks. The earlier candidate wins a tie."""
        ours, ranks = task
        with np.errstate(all="ignore"):
            scores = self.score(theirs, factors, ours)
        merge_scores(np.ascontiguousarray(scores), *self.numbering(ours, theirs), ranks)

    def numbering(self, ours: slice, theirs: slice) -> tuple[I64, U32, Seen]:
        """The candidates' numbers and keys, and the keys that the contexts have seen."""
        numbers, seen = self.candidates.rows.numbers[theirs], self.seen
        return numbers, seen.keys[ITEM][numbers], seen.seen_by(self.contexts.rows.numbers[ours])

    def working_bytes(self, tiling: Tiling) -> int:
        def factor_bytes(side: Side, count: int, widest: int) -> int:
            entries = min(count * widest, len(side.rows.values))
            float_bytes = BYTES_PER_FLOAT + 4 * self.draws
            return count * self.floats * float_bytes * (not self.joins) + entries * BYTES_PER_ENTRY

        scores = tiling.contexts * tiling.candidates
        if self.joins:
            scores *= self.draws + sum(self.widest)
        else:
            scores *= self.draws
        thread = BYTES_PER_THREAD + scores * BYTES_PER_SCORE + self.top * BYTES_PER_RANK
        thread += factor_bytes(self.contexts, tiling.contexts, self.widest[0])
        shared = factor_bytes(self.candidates, tiling.candidates, self.widest[1])
        return shared + tiling.threads * thread

    def largest_tile(self) -> tuple[int, int]:
        rows = max(FACTOR_FLOATS // max(self.floats * self.draws, 1), 1)
        contexts = min(rows, CONTEXTS_AT_ONCE)
        candidates = min(rows, max(CANDIDATES_AT_ONCE // self.draws, 1))
        if self.joins:
            candidates = min(max(JOINED_ENTRIES // sum(self.widest), 1), CANDIDATES_AT_ONCE)
        candidates = min(candidates, len(self.candidates.rows))
        if self.joins:
            contexts = max(JOINED_ENTRIES // (sum(self.widest) * candidates), 1)
        return contexts, candidates

    def fitting_tiling(self, threads: int, room: int) -> Tiling:
        contexts, candidates = self.largest_tile()
        contexts = min(contexts, len(self.contexts.rows))
        tiling = Tiling(contexts, candidates, min(threads, -(-len(self.contexts.rows) // contexts)))
        while self.working_bytes(tiling) > room and tiling != tiling.smaller():
            tiling = tiling.smaller()
        return tiling

    def run(self, options: Resources, memory: Ledger, listener: Listener) -> ArraySpool:
        """Rank the contexts in batches whose results fit in memory."""
        contexts, candidates = len(self.contexts.rows), len(self.candidates.rows)
        list_bytes = self.top * RANK.itemsize
        room = memory.free - min(contexts * list_bytes, memory.free // 2)
        tiling = self.fitting_tiling(options.thread_count, room)
        what = f"ranking the top {self.top:,}"
        memory.claim(
            what,
            self.working_bytes(tiling) + 2 * list_bytes,
            "lower --top" if self.top > 999 else "",
        )
        fits = contexts * list_bytes <= memory.free
        at_once = contexts if fits else memory.free // (3 * list_bytes) + 1  # two may be in memory
        memory.record("the lists", at_once * list_bytes * (1 if fits else 2))
        results = ArraySpool(contexts * list_bytes * fits, options.tmp_dir)
        for batch in spans(contexts, at_once):
            ranks = empty_ranks(batch.stop - batch.start, self.top)
            for theirs in spans(candidates, tiling.candidates):
                with np.errstate(all="ignore"):
                    factors = self.candidate_factors(theirs)
                tasks = (
                    (slice(batch.start + part.start, batch.start + part.stop), ranks[part])
                    for part in spans(len(ranks), tiling.contexts)
                )
                run_all(partial(self.merge, theirs, factors), tasks, tiling.threads)
                done = (batch.start * candidates + len(ranks) * theirs.stop) // contexts
                listener.progress("ranking", done, candidates)
            sort_ranks(ranks)
            results.append(ranks)
        return results


class DotRanker(Ranker):
    """A ranking model's score is one dot product, so a tile's scores need never all be held."""

    def candidate_factors(self, theirs: slice) -> F32:
        return self.candidates.vectors(self.model, theirs)

    def merge(self, theirs: slice, factors: F32, task: tuple[slice, Array]) -> None:
        ours, ranks = task
        contexts = self.contexts.vectors(self.model, ours)
        merge_products(contexts, factors, *self.numbering(ours, theirs), ranks)

    def working_bytes(self, tiling: Tiling) -> int:
        def vector_bytes(count: int, widest: int) -> int:
            return count * (4 * self.model.settings.width + widest * BYTES_PER_ENTRY)

        thread = BYTES_PER_THREAD + 8 * SCORES_IN_CACHE + self.top * BYTES_PER_RANK
        thread += 2 * vector_bytes(tiling.contexts, self.widest[0])
        return vector_bytes(tiling.candidates, self.widest[1]) + tiling.threads * thread

    def largest_tile(self) -> tuple[int, int]:
        return 2 * CONTEXTS_AT_ONCE, min(FACTOR_FLOATS // self.floats, len(self.candidates.rows))


def frequent_candidates(job: Matching, candidates: Side, min_count: int) -> Side:
    """A ranking model counts an item's events, whatever its side features."""
    fields = job.form.fields_of(job.keys[ITEM]) if job.model.ranking else None
    keep = row_counts(job.model, candidates, fields, min_count) >= min_count
    if not keep.any():
        raise DataError(f"every candidate has a feature seen fewer than {min_count:,} times")
    job.listener.note(
        f"--min-count leaves {counted(int(keep.sum()), 'candidate')} of {len(keep):,}"
    )
    return candidates.take(keep)


def ranked(job: Matching, sides: list[Side], seen: Exclusions, top: int) -> Recommendations:
    (contexts, candidates), memory = sides, job.memory
    memory.release(WORKING_SPACE)  # nothing more is read, and the ranker counts its own
    ranker = (DotRanker if job.model.ranking else Ranker)(
        job.model, contexts, candidates, top, seen
    )
    ranks = ranker.run(job.options, memory, job.listener)
    return Recommendations(contexts, candidates, ranks, memory.free)


def recommend(
    model: Model,
    given: tuple[Data | None, Data | None],
    exclude: Data | None,
    top: int,
    min_count: int,
    options: Options,
    listener: Listener,
    events: Data | None = None,
    writer_bytes: int = 0,
) -> Recommendations:
    """`given` are the contexts and the candidates. A ranking model has its own."""
    job = Matching(model, options, listener)
    job.memory.claim("writing a table", writer_bytes)
    sides, folded = job.sides_with_events(*given, events)
    seen = job.exclusions(exclude, sides, folded)
    if min_count:
        sides[ITEM] = frequent_candidates(job, sides[ITEM], min_count)
    return ranked(job, sides, seen, top)
