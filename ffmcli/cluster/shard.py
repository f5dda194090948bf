"""What one worker holds: some parts of the data, parsed once, and its own copy of the model."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ffmcli.cluster.connection import Report, on_this_worker
from ffmcli.data.checks import RowValidator
from ffmcli.data.reader import Parts, Reader
from ffmcli.encoding.encoding import Encoding
from ffmcli.model.metrics import Metric
from ffmcli.options.options import Options
from ffmcli.rows.feature_counts import FeatureCounts
from ffmcli.rows.rows import Source
from ffmcli.rows.splits import Split, fold_of, holdout
from ffmcli.scoring.meter import Meter
from ffmcli.training.local import LocalData
from ffmcli.training.plan import Plan
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.raw_rows import RawRows
from ffmcli.training.solvers.gradient import GradientSolver
from ffmcli.training.stats import DataStats, count_data
from ffmcli.util.arrays import F32, F64, I64, U64, Mask
from ffmcli.util.listeners import Listener
from ffmcli.util.moments import Moments

if TYPE_CHECKING:
    from ffmcli.tables.profile import Profile
    from ffmcli.tables.roles import Roles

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
    number: int


@dataclass(frozen=True)
class Reading:
    """How every shard reads its rows."""

    validator: RowValidator
    earlier_labels: Moments | None
    per_field_ids: bool
    # If the parts are sorted, each shard reads them all, and keeps one row in `shards`.
    all_parts: Parts | None = None
    shards: int = 1


class Shard:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.lock, self.attempt = assignment, threading.Lock(), 0
        self.listener, options = Listener(), assignment.options
        self.held_out: Split | None = None
        self.split: Split | None = None  # the rows that it does not train on
        self.ignored: Split | None = None  # those of them that it does not validate on
        if assignment.holds_out:
            self.held_out = holdout(options.valid_fraction, options.seed)
        # The rounds at whose start the model and `checkpoint` stand; -1 for none.
        self.at_round = self.kept_round = -1

    def __getattr__(self, name: str) -> Any:
        if name in ("reader", "rows", "dataset", "solver"):  # Dask has made the shard anew, empty
            raise ShardLost
        raise AttributeError(name)

    def call(self, *sent: Any, method: Callable[..., Any], attempt: int) -> Any:
        """Tasks of an attempt that was given up may still be running or queued."""
        with self.lock:
            if attempt < self.attempt:
                raise ShardLost
            self.attempt = attempt
            return method(self, *sent)

    def report(self, *sent: Any, method: Callable[..., Any]) -> Report:
        def work(listener: Listener) -> Any:
            self.listener = listener
            return method(self, *sent)

        return Report.of(work)

    @property
    def options(self) -> Options:
        valid = self.assignment.valid
        return on_this_worker(
            self.assignment.options, [*self.assignment.train.paths, *(valid.paths if valid else ())]
        )

    def profile(self, roles: "Roles", form: Encoding) -> "Profile":
        from ffmcli.tables.files import FileTable
        from ffmcli.tables.profile import take_profile

        parts, options = self.assignment.train, self.options
        table = FileTable(parts.name, parts.paths, options, self.listener, form, None, roles.wanted)
        return take_profile(table, roles, self.held_out, options, self.listener)

    def open(self, parts: Parts) -> Source:
        if (encoding := self.reader.encoding) and parts is self.assignment.train:
            parts = replace(parts, columns=encoding.table_columns)
        self.reader.listener = self.listener  # each task has its own
        return self.reader.open(parts)

    def read(self, encoding: bytes, reading: Reading) -> DataStats:
        parts = reading.all_parts or self.assignment.train
        known = Encoding.from_json(encoding, "the model") if encoding else None
        self.reader = Reader(self.options, self.listener, encoding=known)
        options = on_this_worker(self.options, list(parts.paths))
        self.rows = RawRows(
            reading.validator,
            options.updated(per_field_ids=reading.per_field_ids),
            self.reader.memory,
        )
        self.rows.read(
            self.open(parts), self.listener, may_be_empty=True, earlier=reading.earlier_labels
        )
        self.rows.check_values(None, known, False, self.listener)
        self.split, self.ignored = self.held_out, None
        if reading.all_parts:
            self.keep_own_share(reading.shards)
        return count_data(self.rows, self.split)

    def keep_own_share(self, shards: int) -> None:
        number, seed, held_out = self.assignment.number, self.options.seed, self.held_out

        def of_others(numbers: I64, _: I64) -> Mask:
            return np.not_equal(fold_of(numbers, shards, seed + 1), number)

        def not_trained(numbers: I64, positions: I64) -> Mask:
            found = of_others(numbers, positions)
            return found | held_out(numbers, positions) if held_out else found

        self.split, self.ignored = not_trained, of_others

    def prepare(self, plan: Plan) -> tuple[int, int, U64]:
        """Return the numbers of training and validation rows, and each feature's count here."""
        options, valid, self.plan = self.options, None, plan
        if self.assignment.valid:
            source, classes = self.open(self.assignment.valid), plan.settings.classes
            valid = self.rows.read_validation(
                source, classes, options.min_count, self.listener, True
            )
        self.reader.finish_reading()
        in_transit = WAVE_COPIES * min(WAVE_BYTES, plan.model_bytes)
        self.reader.memory.record("the weights in transit", in_transit)
        data = LocalData(RawDataset(self.rows, valid), options, self.split, self.ignored)
        self.dataset = data.prepare(plan)
        counted = FeatureCounts.of(self.dataset.train.blocks(), len(plan.vocabulary), 0, 1)
        self.counts = counted.usage[:, 0].copy()
        return len(self.dataset.train), len(self.dataset.valid or ()), self.counts

    def start(self, mixture: "Mixture") -> F64:
        """Return the starting bias."""
        self.at_round = self.kept_round = -1
        self.solver = GradientSolver(
            self.plan, self.dataset, self.options, self.reader.memory, None
        )
        self.solver.table().scale_accumulators(1 / mixture.spreads, 1 / mixture.shards)
        self.shares = np.where(
            mixture.totals > 0, self.counts / np.maximum(mixture.totals, 1), 1 / mixture.shards
        ).astype(np.float32)
        self.spreads, self.checkpoint = mixture.spreads, self.solver.snapshot()
        return self.solver.table().read_bias()

    def rewind(self, round: int) -> bool:
        """Go back to the start of this round, if the shard ever got there."""
        if self.kept_round == round:
            self.solver.table()
            self.checkpoint.restore()
            self.at_round = round
        return self.at_round == round

    def learn(self, round: int, rounds_an_epoch: int, first_epoch: int) -> tuple[F64, F64]:
        """Return the summed loss and weight, and the bias."""
        table, (epochs, turn) = self.solver.table(), divmod(round, rounds_an_epoch)
        self.checkpoint.take()
        self.kept_round, self.at_round = round, -1
        # Mixing takes the mean of a feature's steps, which slows it by its number of shards.
        sums = self.solver.learn(
            first_epoch + epochs, lambda _: None, turn, rounds_an_epoch, 1 / self.spreads
        )
        return sums, table.read_bias()

    def measure(self, metrics: Sequence[Metric]) -> Meter:
        return self.solver.measure(metrics)

    def measure_incoming(self) -> Meter:
        return self.solver.measure_incoming(self.plan.metrics)

    def measure_training_sample(self) -> Meter:
        return self.solver.measure_training_sample()

    def read_slice(self, features: slice) -> F32:
        return self.solver.table().read(features)

    def weighted_slice(self, features: slice) -> F32:
        return self.solver.table().read(features, self.shares)

    def write_slice(self, values: F32, features: slice) -> None:
        self.solver.table().write(features, values)

    def begin_round(self, round: int, bias: F64) -> None:
        """All slices of the model for this round's start have been written."""
        self.solver.table().write_bias(bias)
        self.at_round = round


@dataclass(frozen=True)
class Mixture:
    """How the features are spread over the shards."""

    shards: int
    totals: F64  # each feature's count
    spreads: F32  # its effective number of shards: total^2 / sum of the squared counts
