"""Runs epochs on this machine's threads."""

import queue
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ffmcli.core.arrays import F64, pieces, spans
from ffmcli.core.model import Model
from ffmcli.core.options import Options
from ffmcli.core.records import Records
from ffmcli.core.rows import Block
from ffmcli.core.workers import ordered_map
from ffmcli.native.rowloop import Learner
from ffmcli.training.concurrency import PROBE_ROWS, Sharing, probe
from ffmcli.training.dataset import Dataset
from ffmcli.training.metrics import SCORES_AT_ONCE, Meter, chosen_metrics
from ffmcli.training.plan import Plan
from ffmcli.training.snapshot import Snapshot

SLICE_NANOSECONDS = 10e6  # short enough for Ctrl-C, and for the threads to finish together
THREAD_NANOSECONDS = 3e6  # less work than this does not pay for a thread
COPY_BYTES = 512 << 10
AVERAGED_POINTS = 16
SAMPLE_ROWS = 20_000


class Engine:
    def __init__(
        self, plan: Plan, dataset: Dataset, options: Options, room: int, old: Model | None = None
    ) -> None:
        self.plan, self.dataset, self.options, self.old = plan, dataset, options, old
        self.epochs = old.epochs if old else 0
        self.rows = len(dataset.train)
        self.room = room - dataset.bytes_needed
        self.threads = self.threads_for(self.rows, options.thread_count)
        self.served: Model | None = None
        self._records = Records(plan.settings, plan.vocabulary)
        self.records.start(plan.bias, options.thread_count)
        self.incoming: Meter | None = None
        if old:
            self.records.inherit(old)
            if plan.as_incoming:
                self.incoming = self.measure_incoming(chosen_metrics(options.metric, options.task))
            self.records.resume(old)
        self.average = Records(plan.settings, plan.vocabulary) if plan.settings.average else None

        allowed = min(COPY_BYTES, options.budget.reserve // 8 // self.threads) * (self.threads > 1)
        counts = plan.vocabulary.counts
        common = counts[: allowed // self.records.layout.feature_bytes]
        self.frequencies = common * plan.entries_per_row / max(int(counts.sum()), 1)
        self.learners = [
            self.records.learner(len(common), plan.weight_unit) for _ in range(self.threads)
        ]
        self.sharing = Sharing.within(1, 1, self.frequencies)
        self.learned = self.next_probe = 0  # in rows of this run
        self.best: Snapshot | None = None
        self.best_epochs = 0

    @property
    def records(self) -> Records:
        """Training's own weights. Using them spoils the model that `model` last returned."""
        if self.served and self.served.resume and not self.average:
            self._records.put(self.served.resume)
        self.served = None
        return self._records

    def threads_for(self, rows: int, most: int) -> int:
        return max(1, min(most, int(rows * self.plan.row_nanoseconds / THREAD_NANOSECONDS)))

    def slices(self, blocks: Iterable[Block], most_rows: int) -> Iterator[Block]:
        size = min(int(SLICE_NANOSECONDS / self.plan.row_nanoseconds), most_rows)
        return (block.take(part) for block in blocks for part in spans(len(block), size))

    def shuffled(self, turn: int = 0, turns: int = 1) -> Iterator[Block]:
        """One of `turns` shares of the next epoch, whose order follows from its number and seed."""
        return self.dataset.train.shuffled((self.plan.settings.seed, self.epochs), turn, turns)

    def learn(self, blocks: Iterable[Block], progress: Callable[[int], None]) -> F64:
        """Return the summed loss and weight."""
        _ = self.records
        done, totals = 0, np.zeros(2)
        for block in blocks:
            for rows, sums in self.learn_block(block):
                done, totals = done + rows, totals + sums
                if not np.isfinite(totals[0]):
                    return totals
                progress(done)
        return totals

    def learn_block(self, block: Block) -> Iterator[tuple[int, F64]]:
        """Steps shrink as training goes on, so probe again whenever its rows have doubled."""
        while len(block):
            count, due = len(block), self.next_probe - self.learned
            if self.threads > 1 and due <= 0 and count >= PROBE_ROWS[0]:
                count, sums, tolerance = probe(self.learners[0], block)
                self.next_probe = 2 * self.learned + 4 * count
                threads = self.threads_for(self.next_probe - self.learned, self.threads)
                self.sharing = Sharing.within(tolerance, threads, self.frequencies)
                yield count, sums
            else:
                count = min(count, due) if due > 0 else count
                yield from self.learn_on_threads(block.take(slice(count)))
            block, self.learned = block.take(slice(count, None)), self.learned + count

    def learn_on_threads(self, block: Block) -> Iterator[tuple[int, F64]]:
        """Hogwild: the threads update the shared weights without locks."""
        sharing, learners = self.sharing, self.learners[: self.sharing.threads]
        idle: queue.SimpleQueue[Learner] = queue.SimpleQueue()
        for learner in learners:
            if sharing.threads > 1:
                learner.use_copies(sharing.bias_interval, sharing.intervals)
            idle.put(learner)

        def learn_slice(rows: Block) -> tuple[int, F64]:
            learner = idle.get()
            try:
                return len(rows), np.array(learner.learn(rows.words, rows.starts))
            finally:
                idle.put(learner)

        size = -(-len(block) // (2 * sharing.threads))
        size = min(size, -(-self.rows // AVERAGED_POINTS)) if self.average else size
        yield from ordered_map(learn_slice, self.slices([block], size), sharing.threads)
        for learner in learners:
            learner.hand_in()

    def epoch(self, progress: Callable[[int], None]) -> float:
        """Return the mean loss."""
        points = 0

        def advance(done: int) -> None:
            nonlocal points
            if self.average and done * AVERAGED_POINTS > points * self.rows:
                points += 1
                add_to_average(self.average, self.records, points)
            progress(done)

        loss, weight = self.learn(self.shuffled(), advance)
        if self.average:
            self.plan.serve_pools(self.average)
        self.epochs += 1
        return float(loss / weight)

    def score(self, model: Model, blocks: Iterable[Block], rows: int, meter: Meter) -> Meter:
        threads = self.options.budget.readers(self.threads, self.room)
        size = min(-(-rows // threads), SCORES_AT_ONCE // model.settings.outputs)
        with np.errstate(all="ignore"):
            for scored in ordered_map(
                lambda part: (model.scores(part), *part.targets()),
                self.slices(blocks, size),
                threads,
            ):
                meter.add(*scored)
        return meter

    def meter(self, metrics: Sequence[str], sampled: bool) -> Meter:
        """Rows of the training data had their negatives `sampled`; those of -p did not."""
        settings = self.plan.settings
        return Meter(settings, metrics, 1 / settings.negative_rate if sampled else 1, self.options)

    def measure(self, metrics: Sequence[str]) -> Meter:
        valid, meter = self.dataset.valid, self.meter(metrics, self.dataset.held_out)
        return self.score(self.model(), valid.blocks(), len(valid), meter) if valid else meter

    def measure_incoming(self, metrics: Sequence[str]) -> Meter:
        """The records must hold just what they inherited."""
        plan, valid = self.plan, self.dataset.valid
        meter = self.meter(metrics, self.dataset.held_out)
        if not (valid and plan.as_incoming):
            return meter
        model = Model(plan.settings, plan.vocabulary, self.records.weights)
        return self.score(model, map(plan.as_incoming, valid.blocks()), len(valid), meter)

    def measure_training_sample(self) -> Meter:
        sample = next(self.dataset.train.shuffled((0,)), None) if self.rows else None
        blocks = [sample.take(slice(SAMPLE_ROWS))] if sample else []
        return self.score(self.model(), blocks, SAMPLE_ROWS, self.meter((), True))

    @property
    def validates(self) -> bool:
        return self.dataset.valid is not None

    def remember(self) -> None:
        tables = [self.records, *filter(None, [self.average])]
        self.best = self.best or Snapshot(tables, self.room, self.options.tmp_dir)
        self.best.take()
        self.best_epochs = self.epochs

    def restore(self) -> None:
        if self.best:
            _ = self.records
            self.best.restore()
            self.epochs = self.best_epochs

    def model(self) -> Model:
        self.served = self.served or self.plan.model(self.records, self.epochs, self.average)
        return self.served

    def close(self) -> None:
        if self.best:
            self.best.close()


def add_to_average(mean: Records, now: Records, points: int) -> None:
    """The first point is a copy, so that no rounding carries over from the epoch before."""
    with np.errstate(all="ignore"):
        for total, values in ((mean.bias, now.bias), (mean.table, now.table)):
            for part in pieces(values):
                step = (values[part] - total[part]) / points
                total[part] = total[part] + step if points > 1 else values[part]
