"""What the epoch loop needs of a solver, and what all solvers on one machine share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.settings import Settings
from ffmcli.options.options import Resources
from ffmcli.rows.rows import Block
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.scoring.meter import SCORES_AT_ONCE, Meter, Sums
from ffmcli.training.dataset import Dataset
from ffmcli.training.plan import Plan
from ffmcli.util.arrays import F64
from ffmcli.util.memory import Ledger
from ffmcli.util.workers import ordered_map

Progress = Callable[[int], None]  # takes the rows done so far in this epoch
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

    def __init__(self, plan: Plan, old: Model | None, rows: int, validates: bool) -> None:
        self.plan, self.old, self.rows, self.validates = plan, old, rows, validates
        self.epochs = old.epochs if old else 0
        # How `old` does on the validation rows, if the plan makes it the one to beat.
        self.incoming: Measures | None = None
        self.starting_loss: float | None = None  # of `old` on these rows, if a constant's is lower
        self.mixing_seconds: float | None = None  # of the last epoch, on a cluster

    @abstractmethod
    def epoch(self, progress: Progress) -> float:
        """Make one pass, add it to `epochs`, and return its mean loss."""

    @abstractmethod
    def model(self) -> Model:
        """It may share the solver's memory, and so is good only until the next epoch."""

    @abstractmethod
    def measure(self, metrics: Sequence[Metric]) -> Measures:
        """On the validation rows."""

    @abstractmethod
    def measure_training_sample(self) -> Measures: ...

    def remember(self) -> None:
        """Keep the present state, for `restore`. Only --auto-stop needs these two."""
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        pass


class LocalSolver(Solver):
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
        blocks = (
            [next(self.dataset.train.shuffled((0,))).take(slice(SAMPLE_ROWS))] if self.rows else []
        )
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
