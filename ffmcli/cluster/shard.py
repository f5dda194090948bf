"""What one worker holds: some parts of the data, parsed once, and its own copy of the model."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ffmcli.cluster.connection import on_this_worker
from ffmcli.core.arrays import F32, F64, U64
from ffmcli.core.events import Listener
from ffmcli.core.options import Options
from ffmcli.core.rows import Source
from ffmcli.core.splits import requested_split
from ffmcli.formats.encoding import Encoding
from ffmcli.formats.sources import Parts, Reader
from ffmcli.native import packing
from ffmcli.training.corpus import read_training, read_validation
from ffmcli.training.dataset import renumbered, room_beside_model
from ffmcli.training.engine import Engine
from ffmcli.training.metrics import Meter
from ffmcli.training.plan import Plan
from ffmcli.training.screening import Expectation
from ffmcli.training.snapshot import Snapshot
from ffmcli.training.survey import Survey, take_survey

if TYPE_CHECKING:
    from ffmcli.formats.tables.profile import Profile
    from ffmcli.formats.tables.roles import Roles

WAVE_BYTES = 128 << 20  # of the model, mixed at a time
WAVE_COPIES = 3  # cut, received and mixed


class ShardLost(Exception):
    """The shard is not in the state that the client believes it to be in."""


@dataclass(frozen=True)
class Assignment:
    train: Parts
    valid: Parts | None
    options: Options
    holds_out: bool


class Shard:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.lock, self.attempt = assignment, threading.Lock(), 0
        self.listener = Listener()
        self.split = requested_split(assignment.options, True) if assignment.holds_out else None
        self.at_round = self.kept_round = -1  # whose start the model, and `checkpoint`, hold

    def __getattr__(self, name: str) -> Any:
        if name in ("corpus", "dataset", "engine"):  # Dask has made the shard anew, empty
            raise ShardLost
        raise AttributeError(name)

    @property
    def options(self) -> Options:
        valid = self.assignment.valid
        return on_this_worker(
            self.assignment.options, [*self.assignment.train.paths, *(valid.paths if valid else ())]
        )

    def profile(self, roles: "Roles", form: Encoding) -> "Profile":
        from ffmcli.formats.tables.files import FileTable
        from ffmcli.formats.tables.profile import take_profile

        parts, options = self.assignment.train, self.options
        table = FileTable(parts.name, parts.paths, options, self.listener, form)
        return take_profile(table, roles, self.split, options, self.listener)

    def open(self, parts: Parts) -> Source:
        reader = Reader(self.options, self.listener)
        reader.encoding = self.encoding
        return reader.open(parts)

    def read(self, encoding: bytes, expected: Expectation) -> Survey:
        self.encoding, self.expected = encoding or None, expected
        source = self.open(self.assignment.train)
        self.corpus = read_training(
            source, expected, self.options, self.listener, may_be_empty=True
        )
        return take_survey(self.corpus, self.split)

    def prepare(self, plan: Plan) -> tuple[int, int, U64]:
        """Return the numbers of training and validation rows, and each feature's count here."""
        options, corpus, self.plan = self.options, self.corpus, plan
        if self.assignment.valid:
            corpus.classes = plan.settings.classes
            source = self.open(self.assignment.valid)
            read_validation(
                source, corpus, self.expected, options, self.listener, may_be_empty=True
            )
        in_transit = WAVE_COPIES * min(WAVE_BYTES, plan.model_bytes)
        self.room = room_beside_model(plan.settings, plan.vocabulary, options, in_transit)
        self.dataset = renumbered(corpus, plan.vocabulary, self.split, self.room, options)
        corpus.close()
        usage = np.zeros((len(plan.vocabulary), 2), np.uint64)
        unused = np.zeros(len(usage), np.uint16), np.zeros(len(usage)), None
        for block in self.dataset.train.blocks():
            packing.tally(block.words, block.starts, usage, *unused)
        self.counts = usage[:, 0].copy()
        return len(self.dataset.train), len(self.dataset.valid or ()), self.counts

    def start(self, mixture: "Mixture") -> F64:
        """Return the starting bias."""
        options, self.at_round, self.kept_round = self.options, -1, -1
        self.engine = Engine(self.plan, self.dataset, options, self.room)
        self.engine.records.scale_accumulators(1 / mixture.spreads, 1 / mixture.shards)
        self.shares = np.where(
            mixture.totals > 0, self.counts / np.maximum(mixture.totals, 1), 1 / mixture.shards
        ).astype(np.float32)
        self.checkpoint = Snapshot([self.engine.records], self.engine.room, options.tmp_dir)
        return self.engine.records.bias.copy()

    def rewind(self, round: int) -> bool:
        """Go back to the start of this round, if the shard ever got there."""
        if self.kept_round == round:
            self.checkpoint.restore()
            self.at_round = round
        return self.at_round == round

    def learn(self, round: int, rounds_an_epoch: int, first_epoch: int) -> tuple[F64, F64]:
        """Return the summed loss and weight, and the bias."""
        engine, (epochs, turn) = self.engine, divmod(round, rounds_an_epoch)
        self.checkpoint.take()
        self.kept_round, self.at_round = round, -1
        engine.epochs = first_epoch + epochs
        slices = engine.shuffled(turn, rounds_an_epoch)
        return engine.learn(slices, lambda _: None), engine.records.bias.copy()

    def measure(self, metrics: Sequence[str]) -> Meter:
        meter = self.engine.measure(metrics)
        _ = self.engine.records  # the checkpoint holds them directly
        return meter

    def measure_incoming(self, metrics: Sequence[str]) -> Meter:
        return self.engine.measure_incoming(metrics)

    def measure_training_sample(self) -> Meter:
        meter = self.engine.measure_training_sample()
        _ = self.engine.records
        return meter

    def read_slice(self, features: slice) -> F32:
        return self.engine.records.table[features].copy()

    def weighted_slice(self, features: slice) -> F32:
        with np.errstate(all="ignore"):
            return self.engine.records.table[features] * self.shares[features, None, None]

    def write_slice(self, values: F32, features: slice) -> None:
        self.engine.records.table[features] = values

    def arrive(self, round: int, bias: F64) -> None:
        """All slices of the model for this round's start have been written."""
        self.engine.records.bias[:], self.at_round = bias, round


@dataclass(frozen=True)
class Mixture:
    """How the features are spread over the shards."""

    shards: int
    totals: F64  # each feature's count
    spreads: F32  # the number of shards that it is in, if it were even
