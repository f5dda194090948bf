"""What `train`, `cv` and `tune` need of a family of models. `ffmcli.trainers` chooses one."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, Generic, Protocol, TypeVar

from ffmcli.encoding.encoding import Encoding
from ffmcli.model.model import Model
from ffmcli.options.options import Options
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.splits import Fold, Split
from ffmcli.training.plan import Plan
from ffmcli.training.raw_dataset import Intake, RawDataset
from ffmcli.training.request import Request
from ffmcli.training.solvers.base import Solver
from ffmcli.training.stats import DataStats
from ffmcli.util.arrays import F64
from ffmcli.util.listeners import Listener


class TrainingData(Protocol):
    """Rows that have been read: on this machine, or by a cluster's workers."""

    name: str
    encoding: Encoding | None
    table_counts: RareCounts | None

    @property
    def stats(self) -> DataStats: ...
    def solver(
        self, plan: Plan, old: Model | None, listener: Listener
    ) -> AbstractContextManager[Solver]: ...


# A trainer's own `TrainingData`. It also has `raw`, `describe(plan, listener)` and `close()`.
Prepared = TypeVar("Prepared")


class Trainer(Intake, ABC, Generic[Prepared]):
    def check(self, options: Options, keeps_scores: bool = False) -> None:
        """Refuse more than `Request.of` does. `keeps_scores` is for out-of-fold predictions."""

    @abstractmethod
    def prepare(
        self,
        raw: RawDataset,
        request: Request,
        split: Split | None,
        ignored: Split | None = None,
        reused: bool = False,
    ) -> Prepared:
        """The rows that `split` holds out validate, unless they are also `ignored`.

        Unless the raw rows are `reused`, they are freed as soon as possible.
        """

    @abstractmethod
    def plan(self, data: Prepared, request: Request, listener: Listener) -> Plan:
        """Check the data, decide on a model, and say what was decided."""

    def finish(self, model: Model, data: Prepared, request: Request, listener: Listener) -> Model:
        """Add to the last model that was fitted to this data, which is still open."""
        return model

    @abstractmethod
    def measure_fold(
        self, raw: RawDataset, request: Request, fold: Fold, model: Model, scores: F64 | None
    ) -> dict[str, float]:
        """Measure the model on the fold's test rows, and put their scores into `scores`."""

    @abstractmethod
    def opening_trials(self, options: Options) -> list[dict[str, Any]]:
        """The points of the search space that the tuner tries first."""

    @abstractmethod
    def suggest(self, trial: Any, options: Options, data: Prepared, usual: Plan) -> dict[str, Any]:
        """Ask Optuna's trial for the options that were not given. `usual` has their defaults."""
