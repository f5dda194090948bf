"""What the epoch loop needs of a solver, and what all solvers on one machine share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar, Protocol

import numpy as np

from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.settings import Settings
from ffmcli.options.options import Options, Resources
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.rows import Block
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.scoring.meter import SCORES_AT_ONCE, Meter, Sums
from ffmcli.training.dataset import Dataset
from ffmcli.training.growth import Growth
from ffmcli.training.plan import Plan
from ffmcli.training.stats import DataStats
from ffmcli.util.arrays import F64
from ffmcli.util.memory import Ledger
from ffmcli.util.moments import Moments
from ffmcli.util.workers import ordered_map

RowsDone = Callable[[int], None]  # takes the rows done so far in this epoch
SAMPLE_ROWS = 20_000


class Measures(Protocol):
    """How a model did: a `Meter`, or the like for top-K lists."""

    @property
    def is_finite(self) -> bool: ...

    def values(self) -> dict[str, float]: ...

    def no_gain_warning(self, validated: bool) -> str | None: ...

    def clear_loss(self) -> tuple[float, float] | None: ...


class Solver(ABC):
    """Holds a model in training. A new one has inherited the weights of `old`, if there is one."""

    failure: ClassVar[str] = "training diverged"  # what users are told if a number is not finite

    def __init__(self, plan: Plan, old: Model | None, rows: int, validates: bool) -> None:
        self.plan, self.old, self.rows, self.validates = plan, old, rows, validates
        self.epochs = old.epochs if old else 0
        # How `old` does on the validation rows, if the plan makes it the one to beat.
        self.incoming: Measures | None = None
        self.starting_loss: float | None = None  # of `old` on these rows, if a constant's is lower
        self.is_done = False  # it has decided that this epoch was its last
        self.mixing_seconds: float | None = None  # of the last epoch, on a cluster

    @abstractmethod
    def epoch(self, progress: RowsDone) -> float:
        """Make one pass, add it to `epochs`, and return its mean loss."""

    @abstractmethod
    def model(self) -> Model:
        """The model may share the solver's memory, so it is valid only until the next epoch."""

    @abstractmethod
    def measure(self, metrics: Sequence[Metric]) -> Measures:
        """Measure the model on the validation rows."""

    @abstractmethod
    def measure_training_sample(self) -> Measures: ...

    def advice_on_failure(self) -> str:
        """What to try if a number is not finite. By default, that is advice on gradient steps."""
        settings = self.plan.settings
        advice = f"a smaller -r (it was {settings.learning_rate:g})"
        if settings.l2 > 1:
            advice += f" or -l (it was {settings.l2:g})"
        if not settings.norm:
            advice += ", --norm, or values nearer to 1"
        if not settings.solver.is_adaptive:
            advice += ", or --solver adagrad"
        return advice

    def advice_on_poor_fit(self) -> str:
        """What to try if the model is worse than a constant."""
        return f"a smaller -r (it was {self.plan.settings.learning_rate:g}), or a larger -t"

    def remember(self) -> None:
        """Keep the present state, for `restore`. Only --auto-stop needs these two."""
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        pass


class LocalSolver(Solver):
    memory_remedies: ClassVar[tuple[str, ...]] = ()  # beside those that help every solver

    def __init__(
        self, plan: Plan, dataset: Dataset, resources: Resources, memory: Ledger, old: Model | None
    ) -> None:
        """The dataset and `bytes_needed` are claimed already. The solver claims any more."""
        super().__init__(plan, old, len(dataset.train), dataset.valid is not None)
        self.dataset, self.resources, self.memory = dataset, resources, memory
        self.threads = plan.threads_for(self.rows, resources.thread_count)

    @staticmethod
    @abstractmethod
    def bytes_needed(settings: Settings, vocabulary: Vocabulary) -> int:
        """Asked before anything is allocated."""

    @staticmethod
    def choose_options(options: Options, stats: DataStats, is_table: bool) -> Options:
        """Fill in the solver's own defaults that follow the data."""
        return options

    @staticmethod
    def epoch_factor(settings: Settings, labels: Moments) -> float:
        """How many times the usual epochs these labels need: here, the coin tosses that a row of
        counts is worth."""
        return 4 * settings.task.trial_variance(labels.mean) * labels.weight / labels.rows

    @staticmethod
    def choose_vocabulary(growth: Growth, min_count: int) -> tuple[Vocabulary, RareCounts]:
        return growth.vocabulary(min_count)

    def measure(self, metrics: Sequence[Metric]) -> Meter:
        return self.validate(self.model(), metrics)

    def validation_meter(self, settings: Settings, metrics: Sequence[Metric]) -> Meter:
        rate = settings.negative_rate if self.dataset.held_out else 1
        return Meter(settings, metrics, self.resources, rate, self.dataset.groups)

    def validate(
        self, model: Model, metrics: Sequence[Metric], view: Callable[[Block], Block] | None = None
    ) -> Meter:
        valid, meter = self.dataset.valid, self.validation_meter(model.settings, metrics)
        if not valid:
            return meter
        return self.score(model, map(view, valid.blocks()) if view else valid.blocks(), meter)

    def measure_training_sample(self) -> Meter:
        train, blocks = self.dataset.train, []
        if self.rows:
            turns = 1 if train.spool else max(self.rows // SAMPLE_ROWS, 1)  # spares a whole shuffle
            blocks = [next(train.shuffled((0,), 0, turns)).take(slice(SAMPLE_ROWS))]
        settings = self.plan.settings
        meter = Meter(settings, (), self.resources, settings.negative_rate)
        return self.score(self.model(), blocks, meter)

    def score(self, model: Model, blocks: Iterable[Block], meter: Meter) -> Meter:
        size = min(self.plan.slice_rows, SCORES_AT_ONCE // model.settings.outputs)

        def jobs() -> Iterator[tuple[Block, F64 | None]]:
            first = 0
            for part in (part for block in blocks for part in block.slices(size)):
                yield part, meter.groups_of(first, len(part))
                first += len(part)

        def measure(job: tuple[Block, F64 | None]) -> Sums:
            block, groups = job
            with np.errstate(all="ignore"):
                return meter.sums_of(model.scores(block), *block.targets(), groups)

        threads = self.memory.readers(self.threads, self.memory.free)
        with np.errstate(all="ignore"):
            for sums in ordered_map(measure, jobs(), threads):
                meter.add_sums(sums)
        return meter
