"""From data to a trained model. Every command that trains comes through `fit`."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

from ffmcli.data.reader import Data
from ffmcli.model.model import Model
from ffmcli.training.epochs import Watcher, run_epochs
from ffmcli.training.plan import Plan
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import VALIDATING, Request
from ffmcli.training.trainer import Trainer, TrainingData
from ffmcli.util.errors import counted
from ffmcli.util.listeners import Listener, ProgressOnly

SomeData = TypeVar("SomeData", bound=TrainingData)


def fit(
    planner: Callable[[SomeData, Request, Listener], Plan],
    data: SomeData,
    request: Request,
    listener: Listener,
    watcher: Watcher | None = None,
) -> Model:
    plan = replace(planner(data, request, listener), provenance=request.provenance)
    with data.solver(plan, request.old, listener) as solver:
        return run_epochs(solver, request.options, listener, watcher)


def without_validation(request: Request, epochs: int) -> Request:
    unset = dict.fromkeys(VALIDATING)
    return replace(
        request,
        options=request.options.updated(**unset, epochs=epochs),
        holds_out=False,
        epochs_are_open=False,
    )


def refit(
    trainer: Trainer[Any], raw: RawDataset, request: Request, epochs: int, listener: Listener
) -> Model:
    """Train anew on all rows, which uses up `raw`. The first run has given the notes."""
    request, quiet = without_validation(request, epochs), ProgressOnly(listener)
    with (
        closing(raw.all_rows(request, quiet, trainer)) as whole,
        closing(trainer.prepare(whole, request, None)) as local,
    ):
        rows = counted(local.stats.labels.rows, "row")
        listener.note(f"refitting on all {rows}, for {counted(epochs, 'epoch')}")
        return trainer.finish(fit(trainer.plan, local, request, quiet), local, request, listener)


def read_and_fit(
    trainer: Trainer[Any],
    data: Data,
    valid: Data | None,
    request: Request,
    listener: Listener,
    classes: tuple[float, ...] = (),
) -> Model:
    options = request.options
    trainer.check(options)
    raw = RawDataset.read(data, valid, request, listener, classes, intake=trainer)
    request = request.updated(raw.decided)
    with closing(raw):
        reused = options.refit and not raw.tables
        with closing(trainer.prepare(raw, request, raw.split, reused=reused)) as local:
            model = fit(trainer.plan, local, request, listener)
            if not options.refit:
                return trainer.finish(model, local, request, listener)
        if model is request.old:
            return model
        epochs = model.epochs - (request.old.epochs if request.old else 0)
        request = replace(request, provenance=model.provenance)  # with its validation figures
        del model, local
        return refit(trainer, raw, request, epochs, listener)
