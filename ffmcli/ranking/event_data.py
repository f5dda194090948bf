"""Events on this machine, made ready once for any number of ranking models."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ffmcli.model.event_log import EventLog
from ffmcli.model.model import Model
from ffmcli.model.ranking import RankingState
from ffmcli.model.solvers import ALS, SOFTMAX, SolverKind
from ffmcli.ranking.advice import warnings_on
from ffmcli.ranking.als import AlsSolver
from ffmcli.ranking.catalogue import updated
from ffmcli.ranking.defaults import REPEATING_SHARE, EventStats, stops_itself
from ffmcli.ranking.event_forms import CONTEXT, SIDE_WORDS, SIDES
from ffmcli.ranking.event_rows import EventRows
from ffmcli.ranking.events import GIVEN_AGAIN, Events
from ffmcli.ranking.problem import Problem, pairs_by_key
from ffmcli.ranking.sequences import Sequences, has_one_key
from ffmcli.ranking.softmax import SoftmaxSolver
from ffmcli.ranking.validation import ListValidator
from ffmcli.rows.rows import Block
from ffmcli.rows.splits import Split
from ffmcli.rows.vocabulary import Vocabulary, with_all_pools
from ffmcli.training.data_checks import check_has_rows
from ffmcli.training.growth import Growth
from ffmcli.training.plan import Plan
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.raw_rows import RawRows
from ffmcli.training.request import Request
from ffmcli.training.solvers.base import Solver
from ffmcli.training.stats import DataStats, count_data, split_blocks
from ffmcli.util.arrays import F64
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import DataError, OptionError, TrainingError, counted, import_extra, quoted
from ffmcli.util.listeners import Listener

BYTES_PER_THREAD = 4 << 20
EVENTS_A_THREAD = 10_000


class EventData:
    """`Trainer.prepare` explains the arguments."""

    def __init__(
        self,
        raw: RawDataset,
        request: Request,
        split: Split | None,
        ignored: Split | None = None,
        reused: bool = False,
    ) -> None:
        assert isinstance(raw.train, EventRows)
        assert raw.train.collector
        self.rows = raw.train
        self.raw, self.options, self.old = raw, request.options, request.old
        self.split, self.ignored, self.reused = split, ignored, reused
        self.name, self.encoding, self.table_counts = raw.train.name, raw.encoding, raw.table_counts
        self.form, self.memory = raw.train.collector.form, raw.memory
        self.validator: ListValidator | None = None
        self.warnings: list[str] = []
        self.solver_is_open = request.solver_is_open
        if self.old and set(self.form.item) != set(self.old.settings.item):
            own = ",".join(self.old.settings.item)
            raise OptionError(f"--item conflicts with the model being continued, which has {own}")

    @cached_property
    def stats(self) -> EventStats:
        counts = count_data(self.raw.train, self.split)
        check_has_rows(counts, self.name)
        vocabulary = with_all_pools(Growth.of(counts, self.old).vocabulary(1)[0])
        self.keys = self.form.keys(self.options.key, counts.vocabulary, counts.labels.rows)
        self.catalogue = [self.catalogue_side(side) for side in SIDES]
        if not self.reused:
            self.rows.collector = None
        self.is_key = vocabulary.features_in(self.form.fields_of(self.keys[0] + self.keys[1]))
        with self.memory.temporarily():
            self.claim_catalogue(vocabulary)
            events, held = self.read_events(counts, vocabulary)
        if not self.reused:
            self.raw.close()
            vocabulary.forget_map()
        self.release_heap()
        keys, by_key = events.keys, pairs_by_key(events.pairs, *events.keys)
        log, repeats = events.log(by_key[0]), self.options.repeats
        self.repeat_share = 1 - len(by_key[0]) / events.count
        if repeats is None:
            repeats = self.repeat_share >= REPEATING_SHARE
        self.log = log
        if held:
            self.validator = ListValidator(held, events, log.items, by_key[0], repeats)
        if held and not self.raw.valid:  # they are the users' events all the same
            self.log = replace(log, histories=log.histories.followed_by(held.as_histories(keys)))
        self.warnings = warnings_on(events, keys, vocabulary, self.form)
        threads = min(self.options.thread_count, len(events.pairs) // EVENTS_A_THREAD + 1)
        self.threads = min(threads, max(self.memory.limit // 16 // BYTES_PER_THREAD, 1))
        solver = self.choose_solver(log)
        self.problem: Problem | Sequences
        if solver == SOFTMAX:
            self.problem = Sequences.of(events, log, self.is_key, vocabulary, self.threads)
        else:
            self.problem = Problem.of(events, by_key, vocabulary, self.threads)
        key = self.keys[0] + self.keys[1]
        return EventStats(
            **vars(counts),
            contexts=keys[0].count,
            items=keys[1].count,
            pairs=len(by_key[0]),
            grown=vocabulary,
            item=self.form.item,
            key=key,
            item_fields=self.form.item_fields,
            time=self.rows.time.name if self.rows.time else None,
            solver=solver,
            repeats=repeats,
        )

    def choose_solver(self, log: EventLog) -> SolverKind:
        options = self.options
        why_not = None
        if log.histories.times is None:
            why_not = "the events' times: give a table, and name its column with --time"
        elif not all(has_one_key(rows, self.is_key) for rows in (log.contexts, log.items)):
            why_not = "a --key of one column for the user, and one for the item"
        if self.solver_is_open:
            is_for_als = any(name in options.given for name in ("l2", "pos_weight"))
            return ALS if why_not or is_for_als else SOFTMAX
        if why_not and options.solver == SOFTMAX:
            raise OptionError(f"--solver softmax needs {why_not}")
        return options.solver

    def earlier_events(self, vocabulary: Vocabulary) -> EventLog | None:
        if not (self.old and self.old.ranking and self.old.ranking.log):
            return None
        features, _ = vocabulary.feature_map.find(self.old.vocabulary.keys)
        return self.old.ranking.log.renumbered(features)

    def catalogue_side(self, side: int) -> bytes:
        """Serialise the contexts or the items. A fold's model has no catalogue."""
        collector, old = self.rows.collector, self.old and self.old.ranking
        if self.ignored or not collector:
            return b""
        parts = [self.form.load((old.contexts, old.items)[side], side)] if old else []
        return updated(
            [*parts, collector.latest_rows(side, self.keys[side])], self.keys[side]
        ).dump()

    def release_heap(self) -> None:
        """Reading a table leaves holes in the heap, which are too small for the model's arrays."""
        if self.encoding:
            import_extra("pyarrow", "tables").default_memory_pool().release_unused()

    def claim_catalogue(self, vocabulary: Vocabulary) -> None:
        self.raw.claim_vocabulary(vocabulary)
        self.memory.record("the catalogue", sum(map(len, self.catalogue)))

    def blocks(
        self, rows: RawRows, vocabulary: Vocabulary, split: Split | None, held: bool
    ) -> Iterator[tuple[Block, F64 | None]]:
        """The training rows, or the `held` ones, each block with its rows' times if known."""
        assert isinstance(rows, EventRows)
        renumber, first = rows.interner.renumbering(vocabulary), 0
        ignored = self.ignored if split else None
        for block, trains, validates in split_blocks(rows.store, split, ignored):
            chosen, times = validates if held else trains, rows.times_of(first, len(block))
            yield renumber(block.take(chosen)), None if times is None else times[chosen]
            first += len(block)

    def read_events(
        self, counts: DataStats, vocabulary: Vocabulary
    ) -> tuple[Events, Events | None]:
        """The training events, and those to validate on."""
        raw, is_item = self.raw, vocabulary.features_in(self.form.item_fields)
        threads = self.memory.readers(self.options.thread_count)

        def check(size: int) -> None:
            self.memory.check(f"the events of {self.name}, which ranking holds,", size)

        events = Events.of(
            self.blocks(raw.train, vocabulary, self.split, False),
            counts.labels.rows,
            is_item,
            self.is_key,
            threads,
            check,
            self.earlier_events(vocabulary),
        )
        size = 2 * events.pairs.nbytes + events.contexts.nbytes + events.items.nbytes
        self.memory.record("the training events", size)
        if raw.valid and not self.ignored:
            held, most = self.blocks(raw.valid, vocabulary, None, False), len(raw.valid.store)
        elif self.split and self.split is not self.ignored:
            held, most = (
                self.blocks(raw.train, vocabulary, self.split, True),
                len(raw.train.store) - counts.labels.rows,
            )
        else:
            return events, None
        return events, Events.of(held, most, is_item, self.is_key, threads, check)

    def describe(self, plan: Plan, listener: Listener) -> None:
        stats, validator = self.stats, self.validator
        counts = (
            f"{counted(count, SIDE_WORDS[side])} by {', '.join(map(quoted, self.keys[side]))}"
            for side, count in enumerate((stats.contexts, stats.items))
        )
        has_choice = len(self.form.names_of(CONTEXT, stats.grown)) > 1 and not self.options.key
        hint = "; --key names others to tell them apart by" if has_choice else ""
        listener.note(f"{counted(stats.pairs, 'pair')} of {' and '.join(counts)}{hint}")
        for warning in self.warnings:
            listener.warn(warning)
        self.check_forgets_nothing(stats)
        lists = "may hold" if stats.repeats else "leave out"
        listener.note(
            f"{self.repeat_share:.0%} of the events are repeats; lists {lists} what a user has had"
        )
        if not validator:
            return
        if not len(validator.contexts):
            raise DataError(
                "there is nothing to validate on: no held-out event is a new pair of a context "
                "and an item that have training events"
            )
        figures = ", ".join(f"{n} = {v:.5f}" for n, v in validator.popular(plan.metrics).items())
        listener.note(
            f"validating on {counted(len(validator.wanted), 'pair')} of "
            f"{counted(len(validator.contexts), 'context')}; the most popular items get {figures}"
        )

    def check_forgets_nothing(self, stats: EventStats) -> None:
        """A model that keeps no events would relearn each user from the given ones alone."""
        old = self.old
        if not (old and old.ranking) or old.ranking.log:
            return
        known = old.vocabulary.keys[old.vocabulary.counts > 0]
        absent = stats.vocabulary.feature_map.find(known)[1] / max(len(known), 1)
        if absent > 1 - GIVEN_AGAIN:
            raise DataError(
                f"the model being continued keeps no events, and {absent:.0%} of its features have "
                f"none in {self.name}, so it would forget them; give the earlier events too"
            )

    @contextlib.contextmanager
    def solver(self, plan: Plan, old: Model | None, listener: Listener) -> Iterator[Solver]:
        width, problem, validator = plan.settings.width, self.problem, self.validator
        self.describe(plan, listener)
        self.release_heap()
        needed = plan.model_bytes + problem.bytes_needed(width) + self.log.nbytes
        needed += validator.bytes_needed(width) if validator else 0
        needed += self.threads * (BYTES_PER_THREAD + 12 * width * width)
        gram = np.zeros(width, np.float32)
        contexts, items = self.catalogue
        state = RankingState(gram, problem.weight_unit, contexts, items, self.log)
        with self.memory.temporarily():
            self.claim_catalogue(plan.vocabulary)
            self.memory.claim("the model and its events", needed, "use a smaller -k", TrainingError)
            rest = validator, state, self.options, self.memory.free, old
            solver: Solver
            if isinstance(problem, Sequences):
                solver = SoftmaxSolver(plan, problem, *rest, stops_itself(self.options, self.stats))
            else:
                solver = AlsSolver(plan, problem, *rest)
            with contextlib.closing(solver):
                yield solver

    def close(self) -> None:
        for name in ("problem", "validator", "stats", "log"):
            vars(self).pop(name, None)
