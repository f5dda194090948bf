"""Epochs on a cluster: each shard trains alone for a round, and then the models are mixed.

A feature's mixed record is the mean of the shards', weighted by its count in each. That alone
would divide its progress by the n shards that have it. So a shard holds 1/n of its
accumulators: their mean then grows as their sum would, and its steps are sqrt(n) times as long.
A higher learning rate makes up most of the rest.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ffmcli.cluster.crew import Crew
from ffmcli.cluster.shard import WAVE_BYTES, Mixture, Shard
from ffmcli.core.arrays import F32, spans
from ffmcli.core.model import Model
from ffmcli.core.rare_counts import RareCounts
from ffmcli.core.records import Records
from ffmcli.training.metrics import Meter
from ffmcli.training.plan import Plan

CLIENT_BYTES = 32 << 20  # pass through the scheduler at a time
MOST_ROUNDS = 8
MOST_HASTE = 1.7  # twice the rate was quicker still, but noisy on small data
# Rough costs of a round's mixing, which should stay a small share of its work.
MIXING_NANOSECONDS, MIXING_NANOSECONDS_A_BYTE, MIXING_SHARE = 20e6, 2, 0.1


def add_up(first: F32, *others: F32) -> F32:
    with np.errstate(all="ignore"):
        return sum(others, first)


class ClusterEngine:
    """A `Trainable`. Every shard keeps the start of its round, so a loss only repeats that."""

    def __init__(
        self,
        crew: Crew,
        plan: Plan,
        old: Model | None,
        read: Callable[[Sequence[int]], None],
        metrics: Sequence[str],
    ) -> None:
        self.metrics = metrics
        self.incoming: Meter | None = None
        self.crew, self.plan, self.old, self.read = crew, plan, old, read
        self.epochs = self.first_epoch = old.epochs if old else 0
        self.round, self.mixing_seconds = 0, 0.0
        self.best: Model | None = None
        rate = plan.settings.learning_rate * min(math.sqrt(len(crew.everyone)), MOST_HASTE)
        self.shard_plan = replace(
            plan, settings=replace(plan.settings, learning_rate=rate), rare=RareCounts()
        )
        crew.persist(self.begin, partial(read, crew.everyone))

    def begin(self) -> None:
        crew, plan = self.crew, self.plan
        totals, squares = np.zeros((2, len(plan.vocabulary)))
        self.shard_rows, self.valid_rows = [], 0
        for future in crew.ask(crew.everyone, Shard.prepare, crew.send(self.shard_plan)):
            rows, valid_rows, counts = crew.answer(future)
            self.shard_rows.append(rows)
            self.valid_rows += valid_rows
            totals += counts
            squares += np.square(counts, dtype=np.float64)
        self.rows = sum(self.shard_rows)
        spreads = np.maximum(totals**2 / np.maximum(squares, 1), 1).astype(np.float32)
        self.mixture = Mixture(len(crew.everyone), totals, spreads)
        work = max(self.shard_rows) * plan.row_nanoseconds
        mixing = MIXING_NANOSECONDS + MIXING_NANOSECONDS_A_BYTE * plan.model_bytes
        self.rounds_an_epoch = min(max(int(MIXING_SHARE * work / mixing), 1), MOST_ROUNDS)
        self.start_everyone()

    def start_everyone(self) -> None:
        crew = self.crew
        self.bias = crew.run(crew.everyone, Shard.start, crew.send(self.mixture))[0]
        if self.old:
            records = Records(self.plan.settings, self.plan.vocabulary)
            records.start(self.plan.bias, 1)
            records.inherit(self.old)
            if self.plan.as_incoming and not self.incoming:
                self.send(records)
                crew.run(crew.everyone, partial(Shard.arrive, round=-1, bias=records.bias))
                self.incoming = self.merged(partial(Shard.measure_incoming, metrics=self.metrics))
            records.resume(self.old)
            records.scale_accumulators(1 / self.mixture.spreads, 1 / self.mixture.shards)
            self.send(records)
            self.bias = records.bias
        crew.run(crew.everyone, partial(Shard.arrive, round=0, bias=self.bias))

    def send(self, records: Records) -> None:
        for part in self.slices(CLIENT_BYTES):
            write = partial(Shard.write_slice, features=part)
            self.crew.run(self.crew.everyone, write, self.crew.send(records.table[part]))

    def slices(self, size: int) -> Iterator[slice]:
        features = len(self.plan.vocabulary)
        return spans(features, size * features // self.plan.model_bytes)

    def mend(self) -> None:
        """Bring every shard to the start of the present round."""
        crew = self.crew
        arrived = crew.run(crew.everyone, partial(Shard.rewind, round=self.round))
        stale = [number for number in crew.everyone if not arrived[number]]
        self.read(stale)
        crew.run(stale, Shard.prepare, crew.send(self.shard_plan))
        if not any(arrived):
            self.start_everyone()
            for round in range(self.round):
                self.play(round)
            return
        crew.run(stale, Shard.start, crew.send(self.mixture))
        for part in self.slices(WAVE_BYTES):
            values = crew.task(arrived.index(True), partial(Shard.read_slice, features=part))
            crew.run(stale, partial(Shard.write_slice, features=part), values)
        crew.run(stale, partial(Shard.arrive, round=self.round, bias=self.bias))

    def play(self, round: int) -> Any:
        """Return the round's summed loss and weight."""
        crew = self.crew
        learn = partial(
            Shard.learn,
            round=round,
            rounds_an_epoch=self.rounds_an_epoch,
            first_epoch=self.first_epoch,
        )
        sums, biases = zip(*crew.run(crew.everyone, learn), strict=True)
        started, bias = time.perf_counter(), np.average(biases, 0, self.shard_rows)
        for wave in self.slices(WAVE_BYTES) if len(crew.everyone) > 1 else ():
            self.mix(wave)
        crew.run(crew.everyone, partial(Shard.arrive, round=round + 1, bias=bias))
        self.bias = bias
        self.mixing_seconds += time.perf_counter() - started
        return np.sum(sums, axis=0)

    def mix(self, wave: slice) -> None:
        """Each worker adds up one slice of all the models, and hands the sum to the others."""
        crew, size, written = self.crew, wave.stop - wave.start, []
        for owner, own in enumerate(spans(size, -(-size // len(crew.everyone)))):
            part = slice(wave.start + own.start, wave.start + own.stop)
            cut = partial(Shard.weighted_slice, features=part)
            mixed = crew.beside(owner, add_up, *(crew.task(each, cut) for each in crew.everyone))
            written += crew.ask(crew.everyone, partial(Shard.write_slice, features=part), mixed)
        for future in written:
            crew.answer(future)

    def epoch(self, progress: Callable[[int], None]) -> float:
        totals, self.mixing_seconds = np.zeros(2), 0.0
        for turn in range(self.rounds_an_epoch):
            progress(self.rows * turn // self.rounds_an_epoch)
            totals += self.crew.persist(lambda: self.play(self.round), self.mend)
            self.round += 1
        self.epochs += 1
        return float(totals[0] / totals[1])

    @property
    def validates(self) -> bool:
        return self.valid_rows > 0

    def merged(self, measure: Callable[[Shard], Meter]) -> Meter:
        first, *others = self.crew.ask(self.crew.everyone, measure)
        meter: Meter = self.crew.answer(first)
        for future in others:
            meter.merge(self.crew.answer(future))
        return meter

    def measure(self, metrics: Sequence[str]) -> Meter:
        measure = partial(Shard.measure, metrics=metrics)
        return self.crew.persist(lambda: self.merged(measure), self.mend)

    def measure_training_sample(self) -> Meter:
        return self.crew.persist(lambda: self.merged(Shard.measure_training_sample), self.mend)

    def gather(self) -> Model:
        records = Records(self.plan.settings, self.plan.vocabulary)
        for part in self.slices(CLIENT_BYTES):
            (records.table[part],) = self.crew.run([0], partial(Shard.read_slice, features=part))
        records.bias[:] = self.bias
        records.scale_accumulators(self.mixture.spreads, self.mixture.shards)
        return self.plan.model(records, self.epochs)

    def model(self) -> Model:
        if self.best and self.best.epochs == self.epochs:
            return self.best
        return self.crew.persist(self.gather, self.mend)

    def remember(self) -> None:
        """The client keeps the best model, where no lost worker can take it away."""
        self.best = None
        self.best = self.model()

    def restore(self) -> None:
        self.epochs = self.best.epochs if self.best else self.epochs
