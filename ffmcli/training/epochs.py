"""The epoch loop: validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from ffmcli.core.arrays import pieces
from ffmcli.core.errors import DataError, TrainingError
from ffmcli.core.events import Epoch, Listener
from ffmcli.core.model import Model
from ffmcli.core.options import Options
from ffmcli.formats.model_file import save_model
from ffmcli.training.engine import Plan
from ffmcli.training.metrics import Meter, badness, chosen_metrics, why_undefined

# More training cannot define these, because only the labels decide.
UNDEFINED_FOR_GOOD = ("auc", "recall", "calibration", "logloss", "rmse", "mae", "accuracy")


class Trainable(Protocol):
    """This machine's threads, or a cluster."""

    plan: Plan
    epochs: int
    rows: int

    @property
    def validates(self) -> bool: ...
    def epoch(self, progress: Callable[[int], None]) -> float: ...
    def measure(self, metrics: Sequence[str]) -> Meter: ...
    def remember(self) -> None: ...
    def restore(self) -> None: ...
    def model(self) -> Model: ...


def diverged(engine: Trainable, what: str) -> TrainingError:
    settings = engine.plan.settings
    return TrainingError(
        f"training diverged in epoch {engine.epochs}: {what} is no longer finite, so no model was "
        f"saved. Try a smaller -r (it was {settings.learning_rate:g})"
        + (f" or -l (it was {settings.l2:g})" if settings.l2 > 1 else "")
        + ("" if settings.norm else ", --norm, or values nearer to 1")
        + (", or --optimizer adagrad" if settings.optimizer == "sgd" else "")
    )


def finite_model(engine: Trainable) -> Model:
    """An accumulator that overflowed has frozen its weight, so those count too."""
    model = engine.model()
    for weights in filter(None, [model.weights, model.accumulators]):
        for array in vars(weights).values():
            if not all(np.isfinite(array[part]).all() for part in pieces(array)):
                raise diverged(engine, "a weight")
    return model


def run_epochs(engine: Trainable, options: Options, listener: Listener) -> tuple[Model, Epoch]:
    """Return the model, and the report of the epoch that it is from."""
    settings = engine.plan.settings
    metrics = chosen_metrics(options.metric, settings.task)
    last, warned = engine.epochs + options.epochs, set()
    best: Epoch | None = None

    def rank(epoch: Epoch) -> float:
        return badness(metrics[0], epoch.validation[metrics[0]])

    while True:
        started = time.perf_counter()
        progress = partial(listener.progress, f"epoch {engine.epochs + 1}", total=engine.rows)
        loss = engine.epoch(progress)
        if not math.isfinite(loss):
            raise diverged(engine, "the loss")
        validation = {}
        if engine.validates:
            meter = engine.measure(metrics)
            if not all(np.isfinite(total).all() for total in meter.sums.values()):
                raise diverged(engine, "the validation loss")
            validation = meter.values()
        for name, value in validation.items():
            if math.isnan(value) and name not in warned:
                if options.auto_stop and name == metrics[0] and name in UNDEFINED_FOR_GOOD:
                    raise DataError(f"--auto-stop cannot work: validation {why_undefined(name)}")
                listener.warn(f"validation {why_undefined(name)}")
                warned.add(name)
        epoch = Epoch(
            engine.epochs,
            settings.loss_name,
            math.sqrt(loss) if settings.task == "regression" else loss,
            time.perf_counter() - started,
            validation,
            getattr(engine, "mixing_seconds", None),
        )
        if options.checkpoint:
            save_model(finite_model(engine), options.checkpoint, options.thread_count)
        listener.epoch(epoch)
        if not (options.auto_stop and best) or rank(epoch) < rank(best) or rank(best) == math.inf:
            best = epoch
        out_of_patience = epoch.number - best.number >= options.patience
        if epoch.number == last or out_of_patience:
            break
        if options.auto_stop and best is epoch:
            engine.remember()
    if best is not epoch:
        engine.restore()
    if options.auto_stop:
        listener.kept(best, out_of_patience)
    return finite_model(engine), best
