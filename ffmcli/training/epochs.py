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
from ffmcli.training.metrics import Meter, badness, chosen_metrics, why_undefined
from ffmcli.training.plan import Plan

# More training cannot define these, because only the labels decide.
UNDEFINED_FOR_GOOD = ("auc", "recall", "calibration", "logloss", "rmse", "mae", "accuracy")
FEWEST_JUDGED_ROWS = 50
LEAST_GAIN = 0.002  # as a share of the constant's loss


class Trainable(Protocol):
    """This machine's threads, or a cluster."""

    plan: Plan
    epochs: int
    rows: int
    old: Model | None
    incoming: Meter | None  # how `old` does on the validation rows, if it is the one to beat

    @property
    def validates(self) -> bool: ...
    def epoch(self, progress: Callable[[int], None]) -> float: ...
    def measure(self, metrics: Sequence[str]) -> Meter: ...
    def measure_training_sample(self) -> Meter: ...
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
    for weights in filter(
        None, [model.weights, model.accumulators, model.resume and model.resume.weights]
    ):
        for array in vars(weights).values():
            if not all(np.isfinite(array[part]).all() for part in pieces(array)):
                raise diverged(engine, "a weight")
    return model


def no_gain_warning(meter: Meter, validated: bool) -> str | None:
    loss, constant = meter.against_constant()
    if not (meter.rows >= FEWEST_JUDGED_ROWS and loss > (1 - LEAST_GAIN) * constant > 0):
        return None
    rows, advice = (
        ("validation", "--auto-stop or a larger -l") if validated else ("training", "another -r")
    )
    return (
        f"the model is no better than a constant: its loss on the {rows} rows is {loss:.6g}, and "
        f"the constant's is {constant:.6g}. Check the labels, scale large values to about 1, or "
        f"try {advice}"
    )


def run_epochs(engine: Trainable, options: Options, listener: Listener) -> Model:
    settings = engine.plan.settings
    metrics = chosen_metrics(options.metric, settings.task)
    last, warned = engine.epochs + options.epochs, set()
    best: Epoch | None = None
    if engine.incoming and engine.validates:
        best = Epoch(engine.epochs, settings.loss_name, math.nan, 0, engine.incoming.values())
        listener.note(f"the model to beat has {metrics[0]} = {best.validation[metrics[0]]:.5f}")
    incoming = best

    def rank(epoch: Epoch) -> float:
        return badness(metrics[0], epoch.validation[metrics[0]])

    while True:
        started = time.perf_counter()
        progress = partial(listener.progress, f"epoch {engine.epochs + 1}", total=engine.rows)
        loss = engine.epoch(progress)
        if not math.isfinite(loss):
            raise diverged(engine, "the loss")
        validation, warning = {}, None
        if engine.validates:
            meter = engine.measure(metrics)
            if not all(np.isfinite(total).all() for total in meter.sums.values()):
                raise diverged(engine, "the validation loss")
            validation, warning = meter.values(), no_gain_warning(meter, validated=True)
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
            warning,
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
    if best is incoming and engine.old:
        listener.warn(
            f"no epoch beat the model being continued ({metrics[0]} = "
            f"{best.validation[metrics[0]]:.5f}), so it is kept as it was, without this data"
        )
        return engine.old
    if best is not epoch:
        engine.restore()
    if options.auto_stop:
        listener.kept(best, out_of_patience)
    model = finite_model(engine)
    warning = best.warning
    if not engine.validates:
        warning = no_gain_warning(engine.measure_training_sample(), validated=False)
    if warning:
        listener.warn(warning)
    return model
