"""Runs epochs on this machine's threads."""

import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ffmcli.core.arrays import F64, pieces, spans
from ffmcli.core.model import Model
from ffmcli.core.options import Options
from ffmcli.core.records import Layout, Records
from ffmcli.core.rows import Block
from ffmcli.core.settings import Settings
from ffmcli.core.vocabulary import Vocabulary
from ffmcli.core.workers import ordered_map
from ffmcli.native.rowloop import Learner
from ffmcli.training.dataset import Dataset
from ffmcli.training.metrics import Meter
from ffmcli.training.snapshot import Snapshot

SLICE_NANOSECONDS = 10e6  # short enough for Ctrl-C, and for the threads to finish together
THREAD_NANOSECONDS = 3e6  # less work than this an epoch does not pay for a thread
COPY_BYTES = 512 << 10
UNMERGED_STEPS = 256  # for one feature, over all threads; many more make training unstable
AVERAGED_POINTS = 16


@dataclass(frozen=True)
class Plan:
    """Everything about a new model but its rows."""

    settings: Settings
    vocabulary: Vocabulary
    bias: float
    entries_per_row: float
    fingerprint: int = 0
    encoding: bytes | None = None

    def model(self, records: Records, epochs: int) -> Model:
        return Model(
            self.settings, self.vocabulary, records.weights, records.accumulators, epochs,
            self.fingerprint, self.encoding,
        )  # fmt: skip

    @property
    def model_bytes(self) -> int:
        layout = Layout(self.settings, len(self.vocabulary.field_ids))
        return layout.feature_bytes * len(self.vocabulary)

    @property
    def row_nanoseconds(self) -> float:
        """A rough cost, good enough to size slices."""
        settings, entries = self.settings, self.entries_per_row
        vectors = min(settings.vector_count(len(self.vocabulary.field_ids)), entries)
        return 40 + entries * settings.outputs * (4 + vectors * settings.width / 4)


class Engine:
    def __init__(
        self, plan: Plan, dataset: Dataset, options: Options, room: int, old: Model | None = None
    ) -> None:
        self.plan, self.dataset, self.options = plan, dataset, options
        self.epochs = old.epochs if old else 0
        self.rows = len(dataset.train)
        self.room = room - dataset.bytes_needed
        work = self.rows * plan.row_nanoseconds
        self.threads = max(1, min(options.thread_count, int(work / THREAD_NANOSECONDS)))
        self.records = Records(plan.settings, plan.vocabulary)
        self.records.start(plan.bias, options.thread_count)
        if old:
            self.records.inherit(old)
        self.result = (
            Records(plan.settings, plan.vocabulary) if plan.settings.average else self.records
        )
        self.learners = [self.new_learner() for _ in range(self.threads)]
        self.best: Snapshot | None = None
        self.best_epochs = 0

    def new_learner(self) -> Learner:
        if self.threads == 1:
            return self.records.learner()
        allowed = min(COPY_BYTES, self.options.budget.reserve // 8 // self.threads)
        copied = min(allowed // self.records.layout.feature_bytes, len(self.plan.vocabulary))
        return self.records.learner(copied, max(UNMERGED_STEPS // self.threads, 1))

    def slices(self, blocks: Iterable[Block], rows: int, at_least: int) -> Iterator[Block]:
        size = min(int(SLICE_NANOSECONDS / self.plan.row_nanoseconds), -(-rows // at_least))
        return (block.take(part) for block in blocks for part in spans(len(block), size))

    def shuffled(self, turn: int = 0, turns: int = 1) -> Iterator[Block]:
        """One of `turns` shares of the next epoch, whose order follows from its number and seed."""
        blocks = self.dataset.train.shuffled((self.plan.settings.seed, self.epochs), turn, turns)
        at_least = AVERAGED_POINTS if self.plan.settings.average else 2 * self.threads
        return self.slices(blocks, self.rows, at_least)

    def learn(self, slices: Iterable[Block], progress: Callable[[int], None]) -> F64:
        """Return the summed loss and weight."""
        idle: queue.SimpleQueue[Learner] = queue.SimpleQueue()
        for learner in self.learners:
            idle.put(learner)

        def learn_slice(block: Block) -> tuple[int, tuple[float, float]]:
            learner = idle.get()
            try:
                return len(block), learner.learn(block.words, block.starts)
            finally:
                idle.put(learner)

        done, totals = 0, np.zeros(2)
        for rows, sums in ordered_map(learn_slice, slices, self.threads):
            done, totals = done + rows, totals + sums
            if not np.isfinite(totals[0]):
                return totals
            progress(done)
        for learner in self.learners:
            learner.hand_in()
        return totals

    def epoch(self, progress: Callable[[int], None]) -> float:
        """Return the mean loss."""
        points = 0

        def advance(done: int) -> None:
            nonlocal points
            if self.result is not self.records and done * AVERAGED_POINTS > points * self.rows:
                points += 1
                self.add_to_average(1 / points)
            progress(done)

        loss, weight = self.learn(self.shuffled(), advance)
        self.epochs += 1
        return float(loss / weight)

    def add_to_average(self, share: float) -> None:
        mean, now = self.result, self.records
        with np.errstate(all="ignore"):
            mean.bias += share * (now.bias - mean.bias)
            for part in pieces(now.table):
                mean.table[part] += np.float32(share) * (now.table[part] - mean.table[part])

    def validation_scores(self) -> Iterator[tuple[F64, F64, F64]]:
        """Scores, labels and weights of the validation rows, in order."""
        valid, model = self.dataset.valid, self.model()
        slices = self.slices(valid.blocks(), len(valid), self.threads) if valid else ()
        return ordered_map(lambda part: (model.scores(part), *part.targets()), slices, self.threads)

    def measure(self, metrics: Sequence[str]) -> Meter:
        settings = self.plan.settings
        # Held-out rows had their negatives sampled like the training rows.
        meter = Meter(settings, metrics, 1 / settings.negative_rate if self.dataset.held_out else 1)
        with np.errstate(all="ignore"):
            for scored in self.validation_scores():
                meter.add(*scored)
        return meter

    @property
    def validates(self) -> bool:
        return self.dataset.valid is not None

    def remember(self) -> None:
        self.best = self.best or Snapshot(self.result, self.room, self.options.tmp_dir)
        self.best.take()
        self.best_epochs = self.epochs

    def restore(self) -> None:
        if self.best:
            self.best.restore()
            self.epochs = self.best_epochs

    def model(self) -> Model:
        return self.plan.model(self.result, self.epochs)

    def close(self) -> None:
        if self.best:
            self.best.close()
