"""Ranks candidates for contexts, within the memory limit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.data.reader import Data
from ffmcli.model.model import Model
from ffmcli.native.ranking import sort_ranks
from ffmcli.options.options import Options, Resources
from ffmcli.ranking.caps import Cap, Caps, capped_lists, named_caps, once_each
from ffmcli.ranking.event_forms import ITEM
from ffmcli.ranking.exclusion import Exclusions
from ffmcli.ranking.matching import Matching
from ffmcli.ranking.neighbours import row_counts
from ffmcli.ranking.sides import Side
from ffmcli.ranking.top_lists import (
    RANK,
    SCORES_AT_ONCE,
    empty_ranks,
    merge_candidates,
)
from ffmcli.scoring.candidates import CandidateScorer
from ffmcli.util.array_spool import ArraySpool
from ffmcli.util.arrays import F64, I64, Array, spans
from ffmcli.util.errors import DataError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import WORKING_SPACE, Ledger
from ffmcli.util.workers import run_all, usable_cores

CONTEXTS_AT_ONCE, FEWEST_CANDIDATES = 128, 256
MOST_THREAD_BYTES = 128 << 20  # larger tiles gain nothing
# Measured peaks, with temporary arrays.
BYTES_PER_ENTRY, BYTES_PER_SCORE, BYTES_PER_THREAD = 120, 32, 2 << 20
BYTES_PER_RANK = 320  # in the one list that is being merged or printed
Progress = Callable[[int], None]  # takes the number of pairs that have been scored


@dataclass(frozen=True)
class Recommendations:
    contexts: Side
    candidates: Side
    ranks: ArraySpool  # each array is contexts by ranks
    spare_bytes: int
    titles: tuple[str, str] = "context", "candidate"  # of the sides, in a table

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


class ListMaker:
    """Scores a tile of contexts by candidates at a time, and keeps each context's best."""

    def __init__(
        self, model: Model, contexts: Side, candidates: Side, top: int, seen: Exclusions
    ) -> None:
        self.model, self.contexts, self.candidates, self.seen = model, contexts, candidates, seen
        self.top = min(top, len(candidates.rows))

    def side_bytes(self, side: Side, rows: int) -> int:
        entries = min(rows * int(side.rows.counts.max()), len(side.rows.values))
        prepared = sum(term.prepared_bytes(rows, entries) for term in self.model.terms)
        return prepared + entries * BYTES_PER_ENTRY

    def working_bytes(self, tiling: Tiling) -> int:
        scores = tiling.contexts * tiling.candidates * self.model.columns
        thread = BYTES_PER_THREAD + scores * BYTES_PER_SCORE + self.top * BYTES_PER_RANK
        thread += self.side_bytes(self.contexts, tiling.contexts)
        return self.side_bytes(self.candidates, tiling.candidates) + tiling.threads * thread

    def fitting_tiling(self, threads: int, room: int) -> Tiling:
        contexts = min(CONTEXTS_AT_ONCE, len(self.contexts.rows))
        candidates = max(SCORES_AT_ONCE // (contexts * self.model.columns), FEWEST_CANDIDATES)
        tiling = Tiling(
            contexts,
            min(candidates, len(self.candidates.rows)),
            min(threads, -(-len(self.contexts.rows) // contexts)),
        )
        room = min(room, MOST_THREAD_BYTES * tiling.threads)
        while self.working_bytes(tiling) > room and tiling != tiling.smaller():
            tiling = tiling.smaller()
        return tiling

    def merge_tile(self, candidates: slice, batch: slice, ranks: Array, tiling: Tiling) -> None:
        """Merge some candidates into the ranks of a batch of contexts."""
        scorer = CandidateScorer(self.model, self.candidates.partial_rows(candidates))
        numbers = self.candidates.rows.numbers[candidates]
        keys = self.seen.keys[ITEM][numbers]

        def merge(part: slice) -> None:
            contexts = within(batch, part)
            seen = self.seen.seen_by(self.contexts.rows.numbers[contexts])
            rows = self.contexts.partial_rows(contexts)
            merge_candidates(scorer, rows, numbers, keys, seen, ranks[part])

        run_all(merge, spans(len(ranks), tiling.contexts), tiling.threads)

    def fill(self, batch: slice, ranks: Array, tiling: Tiling, progress: Progress) -> None:
        """Write the lists of a batch of contexts."""
        for tile in spans(len(self.candidates.rows), tiling.candidates):
            self.merge_tile(tile, batch, ranks, tiling)
            progress(batch.start * len(self.candidates.rows) + len(ranks) * tile.stop)
        sort_ranks(ranks)

    def claim_working_space(self, threads: int, memory: Ledger) -> Tiling:
        list_bytes = self.top * RANK.itemsize
        room = memory.free - min(len(self.contexts.rows) * list_bytes, memory.free // 2)
        tiling = self.fitting_tiling(threads, room)
        advice = "lower --top" if self.top > 999 else ""
        needed = self.working_bytes(tiling) + 2 * list_bytes
        memory.claim(f"ranking the top {self.top:,}", needed, advice)
        return tiling

    def run(self, options: Resources, memory: Ledger, listener: Listener) -> ArraySpool:
        """Rank the contexts in batches whose results fit in memory."""
        contexts, candidates = len(self.contexts.rows), len(self.candidates.rows)
        list_bytes = self.top * RANK.itemsize
        tiling = self.claim_working_space(options.thread_count, memory)
        if contexts * list_bytes <= memory.free:
            at_once, held = contexts, contexts * list_bytes
            memory.record("the lists", held)
        else:
            at_once, held = memory.free // (3 * list_bytes) + 1, 0
            memory.record("the lists", 2 * at_once * list_bytes)  # two batches may be in memory

        def progress(scored: int) -> None:
            listener.progress("ranking", scored // contexts, candidates)

        results = ArraySpool(held, options.tmp_dir)
        for batch in spans(contexts, at_once):
            ranks = empty_ranks(batch.stop - batch.start, self.top)
            self.fill(batch, ranks, tiling, progress)
            results.append(ranks)
        return results


class CappedListMaker(ListMaker):
    """Under caps, any candidate may get a place, so this holds all scores of some contexts."""

    def __init__(
        self, model: Model, contexts: Side, candidates: Side, top: int, seen: Exclusions, caps: Caps
    ) -> None:
        super().__init__(model, contexts, candidates, top, seen)
        self.caps, self.contexts_held = caps, 1

    def working_bytes(self, tiling: Tiling) -> int:
        ranker = RANK.itemsize * (len(self.candidates.rows) + tiling.contexts * self.top)
        return super().working_bytes(tiling) + tiling.threads * (ranker + self.caps.limits.nbytes)

    def claim_working_space(self, threads: int, memory: Ledger) -> Tiling:
        row_bytes = 8 * len(self.candidates.rows)
        room = min(memory.free // 3, MOST_THREAD_BYTES)
        self.contexts_held = min(max(room // row_bytes, 1), len(self.contexts.rows))
        memory.claim("the scores under caps", self.contexts_held * row_bytes + self.caps.nbytes)
        return super().claim_working_space(threads, memory)

    def score_tile(self, candidates: slice, batch: slice, scores: F64, tiling: Tiling) -> None:
        scorer = CandidateScorer(self.model, self.candidates.partial_rows(candidates))

        def score(part: slice) -> None:
            rows = self.contexts.partial_rows(within(batch, part))
            with np.errstate(all="ignore"):
                scores[part, candidates] = scorer.scores(rows)

        run_all(score, spans(len(scores), tiling.contexts), tiling.threads)

    def choose(self, batch: slice, scores: F64, ranks: Array, tiling: Tiling) -> None:
        numbers = self.candidates.rows.numbers
        keys = self.seen.keys[ITEM][numbers]

        def choose_part(part: slice) -> None:
            seen = self.seen.seen_by(self.contexts.rows.numbers[within(batch, part)])
            lists = capped_lists(scores[part], self.caps, keys, seen, self.top)
            lists["candidate"] = numbers[lists["candidate"]]
            ranks[part] = lists

        run_all(choose_part, spans(len(scores), tiling.contexts), tiling.threads)

    def fill(self, batch: slice, ranks: Array, tiling: Tiling, progress: Progress) -> None:
        count = len(self.candidates.rows)
        held = np.empty((self.contexts_held, count))
        for part in spans(len(ranks), len(held)):
            contexts, scores = within(batch, part), held[: part.stop - part.start]
            for tile in spans(count, tiling.candidates):
                self.score_tile(tile, contexts, scores, tiling)
            self.choose(contexts, scores, ranks[part], tiling)
            progress(contexts.stop * count)


def within(whole: slice, part: slice) -> slice:
    """A `part` that counts from the start of the `whole`."""
    return slice(whole.start + part.start, whole.start + part.stop)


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


def ranked(
    job: Matching, sides: list[Side], seen: Exclusions, top: int, given: Sequence[Cap] = ()
) -> Recommendations:
    """Beside the `given` caps, an item that several candidates stand for is in a list once."""
    (contexts, candidates), memory = sides, job.memory
    keys = job.keys_of(sides)
    repeats = once_each(candidates.identities(keys[ITEM] if keys else ()))
    if count := len(repeats.values) - len(np.unique(repeats.values)):
        job.listener.note(
            f"{candidates.name} has {counted(count, 'repeat')} of an item; a list has only the best"
        )
    caps = Caps.of([*given, repeats], len(candidates.rows))
    memory.release(WORKING_SPACE)  # nothing more is read, and the maker counts its own
    if caps.can_bind:
        maker: ListMaker = CappedListMaker(job.model, contexts, candidates, top, seen, caps)
    else:
        maker = ListMaker(job.model, contexts, candidates, top, seen)
    ranks = maker.run(job.options, memory, job.listener)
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
    caps: Mapping[str, int] | None = None,
) -> Recommendations:
    """`given` are the contexts and the candidates. A ranking model has its own."""
    job = Matching(model, options, listener)
    job.memory.claim("writing a table", writer_bytes)
    sides, folded = job.sides_with_events(*given, events)
    seen = job.exclusions(exclude, sides, folded)
    if min_count:
        sides[ITEM] = frequent_candidates(job, sides[ITEM], min_count)
    return ranked(job, sides, seen, top, named_caps(model, sides[ITEM], caps or {}))
