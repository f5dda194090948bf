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

from ffmcli.cluster.pool import ShardPool
from ffmcli.cluster.shard import WAVE_BYTES, Mixture, Shard
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.parameters import ParameterTable
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.scoring.meter import Meter
from ffmcli.training.plan import Plan
from ffmcli.training.solvers.base import Solver
from ffmcli.util.arrays import F32, spans

CLIENT_BYTES = 32 << 20  # pass through the scheduler at a time
MOST_ROUNDS = 8
MOST_RATE_FACTOR = 1.7  # twice the rate was quicker still, but noisy on small data
# Rough costs of a round's mixing, which should stay a small share of its work.
MIXING_NANOSECONDS, MIXING_NANOSECONDS_A_BYTE, MIXING_SHARE = 20e6, 2, 0.1


def add_up(first: F32, *others: F32) -> F32:
    with np.errstate(all="ignore"):
        return sum(others, first)


class ClusterSolver(Solver):
    """Every shard keeps the start of its round, so a lost worker only repeats that round."""

    def __init__(
        self, pool: ShardPool, plan: Plan, old: Model | None, read: Callable[[Sequence[int]], None]
    ) -> None:
        super().__init__(plan, old, 0, False)  # `begin` asks the shards for their rows
        self.pool, self.read, self.first_epoch, self.round = pool, read, self.epochs, 0
        self.best: Model | None = None
        rate = plan.settings.learning_rate * min(math.sqrt(len(pool.numbers)), MOST_RATE_FACTOR)
        self.shard_plan = replace(
            plan, settings=replace(plan.settings, learning_rate=rate), rare=RareCounts()
        )
        pool.retry(self.begin, partial(read, pool.numbers))

    def begin(self) -> None:
        pool, plan = self.pool, self.plan
        totals, squares = np.zeros((2, len(plan.vocabulary)))
        self.shard_rows, valid_total = [], 0
        for future in pool.ask(pool.numbers, Shard.prepare, pool.send(self.shard_plan)):
            rows, valid_rows, counts = pool.answer(future)
            self.shard_rows.append(rows)
            valid_total += valid_rows
            totals += counts
            squares += np.square(counts, dtype=np.float64)
        self.rows, self.validates = sum(self.shard_rows), valid_total > 0
        spreads = np.maximum(totals**2 / np.maximum(squares, 1), 1).astype(np.float32)
        self.mixture = Mixture(len(pool.numbers), totals, spreads)
        work = max(self.shard_rows) * plan.row_nanoseconds
        mixing = MIXING_NANOSECONDS + MIXING_NANOSECONDS_A_BYTE * plan.model_bytes
        self.rounds_an_epoch = min(max(int(MIXING_SHARE * work / mixing), 1), MOST_ROUNDS)
        self.start_shards()

    def start_shards(self) -> None:
        pool = self.pool
        self.bias = pool.run(pool.numbers, Shard.start, pool.send(self.mixture))[0]
        if self.old:
            table = ParameterTable(self.plan.settings, self.plan.vocabulary)
            table.start(self.plan.bias, 1)
            table.inherit(self.old)
            if self.plan.as_incoming and not self.incoming:
                self.send(table)
                pool.run(pool.numbers, partial(Shard.begin_round, round=-1, bias=table.read_bias()))
                self.incoming = pool.merged(Shard.measure_incoming)
            self.plan.resume(table, self.old)
            table.scale_accumulators(1 / self.mixture.spreads, 1 / self.mixture.shards)
            self.send(table)
            self.bias = table.read_bias()
        pool.run(pool.numbers, partial(Shard.begin_round, round=0, bias=self.bias))

    def send(self, table: ParameterTable) -> None:
        for part in self.slices(CLIENT_BYTES):
            write = partial(Shard.write_slice, features=part)
            self.pool.run(self.pool.numbers, write, self.pool.send(table.read(part)))

    def slices(self, size: int) -> Iterator[slice]:
        features = len(self.plan.vocabulary)
        return spans(features, size * features // self.plan.model_bytes)

    def recover(self) -> None:
        """Bring every shard to the start of the present round."""
        pool = self.pool
        current = pool.run(pool.numbers, partial(Shard.rewind, round=self.round))
        stale = [number for number in pool.numbers if not current[number]]
        self.read(stale)
        pool.run(stale, Shard.prepare, pool.send(self.shard_plan))
        if not any(current):
            self.start_shards()
            for round in range(self.round):
                self.run_round(round)
            return
        pool.run(stale, Shard.start, pool.send(self.mixture))
        for part in self.slices(WAVE_BYTES):
            values = pool.task(current.index(True), partial(Shard.read_slice, features=part))
            pool.run(stale, partial(Shard.write_slice, features=part), values)
        pool.run(stale, partial(Shard.begin_round, round=self.round, bias=self.bias))

    def run_round(self, round: int) -> Any:
        """Return the round's summed loss and weight."""
        pool = self.pool
        learn = partial(
            Shard.learn,
            round=round,
            rounds_an_epoch=self.rounds_an_epoch,
            first_epoch=self.first_epoch,
        )
        sums, biases = zip(*pool.run(pool.numbers, learn), strict=True)
        started, bias = time.perf_counter(), np.average(biases, 0, self.shard_rows)
        for wave in self.slices(WAVE_BYTES) if len(pool.numbers) > 1 else ():
            self.mix(wave)
        pool.run(pool.numbers, partial(Shard.begin_round, round=round + 1, bias=bias))
        self.bias = bias
        self.mixing_seconds = (self.mixing_seconds or 0) + time.perf_counter() - started
        return np.sum(sums, axis=0)

    def mix(self, wave: slice) -> None:
        """Each worker adds up one slice of all the models, and hands the sum to the others."""
        pool, size, written = self.pool, wave.stop - wave.start, []
        for owner, own in enumerate(spans(size, -(-size // len(pool.numbers)))):
            part = slice(wave.start + own.start, wave.start + own.stop)
            cut = partial(Shard.weighted_slice, features=part)
            mixed = pool.submit(owner, add_up, *(pool.task(each, cut) for each in pool.numbers))
            written += pool.ask(pool.numbers, partial(Shard.write_slice, features=part), mixed)
        for future in written:
            pool.answer(future)

    def epoch(self, progress: Callable[[int], None]) -> float:
        totals, self.mixing_seconds = np.zeros(2), 0.0
        for turn in range(self.rounds_an_epoch):
            progress(self.rows * turn // self.rounds_an_epoch)
            totals += self.pool.retry(lambda: self.run_round(self.round), self.recover)
            self.round += 1
        self.epochs += 1
        return float(totals[0] / totals[1])

    def measure(self, metrics: Sequence[Metric]) -> Meter:
        measure = partial(Shard.measure, metrics=metrics)
        return self.pool.retry(lambda: self.pool.merged(measure), self.recover)

    def measure_training_sample(self) -> Meter:
        measure = Shard.measure_training_sample
        return self.pool.retry(lambda: self.pool.merged(measure), self.recover)

    def gather(self) -> Model:
        table = ParameterTable(self.plan.settings, self.plan.vocabulary)
        for part in self.slices(CLIENT_BYTES):
            table.write(part, self.pool.run([0], partial(Shard.read_slice, features=part))[0])
        table.write_bias(self.bias)
        table.scale_accumulators(self.mixture.spreads, self.mixture.shards)
        return self.plan.model(table, self.epochs)

    def model(self) -> Model:
        if self.best and self.best.epochs == self.epochs:
            return self.best
        return self.pool.retry(self.gather, self.recover)

    def remember(self) -> None:
        """The client keeps the best model, where no lost worker can take it away."""
        self.best = None
        self.best = self.model()

    def restore(self) -> None:
        self.epochs = self.best.epochs if self.best else self.epochs
