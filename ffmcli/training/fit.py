"""From data to a trained model. Every command that trains comes through `fit`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from ffmcli.data.reader import Data
from ffmcli.model.model import Model
from ffmcli.options.options import Options
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.splits import Split
from ffmcli.training.data_checks import check_data
from ffmcli.training.epochs import Watcher, run_epochs
from ffmcli.training.local import LocalData
from ffmcli.training.plan import Plan
from ffmcli.training.planning import describe, make_plan
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import VALIDATING, Request
from ffmcli.training.solvers.base import Solver
from ffmcli.training.stats import DataStats
from ffmcli.util.errors import counted
from ffmcli.util.listeners import Listener, ProgressOnly

if TYPE_CHECKING:
    from ffmcli.ranking.event_data import EventData

Planner = Callable[[Request, DataStats, bytes | None, RareCounts | None], Plan]


class TrainingData(Protocol):
    """Rows that have been read: on this machine, or by a cluster's workers."""

    name: str
    encoding: bytes | None
    table_counts: RareCounts | None

    @property
    def stats(self) -> DataStats: ...
    def solver(
        self, plan: Plan, old: Model | None, listener: Listener
    ) -> AbstractContextManager[Solver]: ...


def local_data(
    raw: RawDataset,
    request: Request,
    split: Split | None,
    ignored: Split | None = None,
    reused: bool = False,
) -> "LocalData | EventData":
    if not request.options.task.ranks:
        return LocalData(raw, request.options, split, ignored, reused)
    from ffmcli.ranking.event_data import EventData

    return EventData(raw, request, split, ignored, reused)


def fit(
    data: TrainingData,
    request: Request,
    listener: Listener,
    planner: Planner = make_plan,
    watcher: Watcher | None = None,
) -> Model:
    check_data(data.stats, data.name, request, listener)
    plan = planner(request, data.stats, data.encoding, data.table_counts)
    describe(plan, data.stats, request.old, listener)
    with data.solver(plan, request.old, listener) as solver:
        return run_epochs(solver, request.options, listener, watcher)


def without_validation(request: Request, epochs: int) -> Request:
    unset = dict.fromkeys(VALIDATING)
    return replace(
        request, options=request.options.updated(**unset, epochs=epochs), holds_out=False
    )


def refit(raw: RawDataset, request: Request, epochs: int, listener: Listener) -> Model:
    """Train anew on all rows, which uses up `raw`. The first run has given the notes."""
    request, quiet = without_validation(request, epochs), ProgressOnly(listener)
    with (
        closing(raw.all_rows(request, quiet)) as whole,
        closing(local_data(whole, request, None)) as local,
    ):
        rows = counted(local.stats.labels.rows, "row")
        listener.note(f"refitting on all {rows}, for {counted(epochs, 'epoch')}")
        return fit(local, request, quiet)


def train(
    data: Data,
    valid: Data | None,
    options: Options,
    listener: Listener,
    old: Model | None = None,
    classes: tuple[float, ...] = (),
    weight_unit: float | None = None,
    planner: Planner = make_plan,
    is_strict: bool = True,
) -> Model:
    """Read and fit. If the data is one batch of many, `classes` and `weight_unit` are for all."""
    request = Request.of(options, valid is not None, old)
    request = replace(request, weight_unit=weight_unit, is_strict=is_strict)
    with closing(RawDataset.read(data, valid, request, listener, classes)) as raw:
        reused = options.refit and not raw.tables
        with closing(local_data(raw, request, raw.split, reused=reused)) as local:
            model = fit(local, request, listener, planner)
        if not options.refit or model is request.old:
            return model
        epochs = model.epochs - (request.old.epochs if request.old else 0)
        del model, local
        return refit(raw, request, epochs, listener)
