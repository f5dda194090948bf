"""The epoch loop: validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from ffmcli.core.arrays import pieces
from ffmcli.core.errors import DataError, TrainingError
from ffmcli.core.events import Epoch, Listener
from ffmcli.core.model import Model
from ffmcli.core.options import Schedule
from ffmcli.core.workers import ordered_map
from ffmcli.model_io.model_file import save_model
from ffmcli.training.solvers.base import Solver

Watcher = Callable[[Epoch, Solver], None]  # called after each epoch; it may raise to end the run
MOST_CHECKING_THREADS = 8  # each has a temporary array
COARSE_UNIT = 2**-8  # of 16-bit weights, whose range is then 128


def diverged(solver: Solver, what: str) -> TrainingError:
    settings = solver.plan.settings
    if settings.optimizer.keeps_draws:
        return TrainingError(
            f"sampling failed in epoch {solver.epochs}: {what} is no longer finite, so no model "
            "was saved. Try values nearer to 1, or --norm"
        )
    if settings.task.ranks:
        return TrainingError(
            f"training failed in epoch {solver.epochs}: {what} is no longer finite, so no model "
            "was saved. Try values nearer to 1, or the default -l and --pos-weight"
        )
    return TrainingError(
        f"training diverged in epoch {solver.epochs}: {what} is no longer finite, so no model was "
        f"saved. Try a smaller -r (it was {settings.learning_rate:g})"
        + (f" or -l (it was {settings.l2:g})" if settings.l2 > 1 else "")
        + ("" if settings.norm else ", --norm, or values nearer to 1")
        + ("" if settings.optimizer.is_adaptive else ", or --solver adagrad")
    )


def finite_model(solver: Solver, threads: int = 1) -> Model:
    """An accumulator that overflowed has frozen its weight, so those count too."""
    model = solver.model()
    parts = (
        array[part] for array in model.arrays if array.dtype.kind == "f" for part in pieces(array)
    )
    if not all(
        ordered_map(
            lambda part: np.isfinite(part).all(), parts, min(threads, MOST_CHECKING_THREADS)
        )
    ):
        raise diverged(solver, "a weight")
    return model


def run_epoch(solver: Solver, listener: Listener) -> Epoch:
    started, task = time.perf_counter(), solver.plan.settings.task
    loss = solver.epoch(partial(listener.progress, f"epoch {solver.epochs + 1}", total=solver.rows))
    if not math.isfinite(loss):
        raise diverged(solver, "the loss")
    validation, warning = {}, None
    if solver.validates:
        meter = solver.measure(solver.plan.metrics)
        if not meter.is_finite:
            raise diverged(solver, "the validation loss")
        validation, warning = meter.values(), meter.no_gain_warning(validated=True)
    return Epoch(
        solver.epochs, task.loss_name, task.reported_loss(loss),
        time.perf_counter() - started, validation, solver.mixing_seconds, warning,
    )  # fmt: skip


def run_epochs(
    solver: Solver, schedule: Schedule, listener: Listener, watcher: Watcher | None = None
) -> Model:
    metrics, last, warned = solver.plan.metrics, solver.epochs + schedule.epochs, set()
    decider = metrics[0]

    def badness(epoch: Epoch) -> float:
        return decider.badness(epoch.validation[decider.name])

    best = incoming = None
    if solver.incoming and solver.validates:
        best = incoming = Epoch(solver.epochs, "", math.nan, 0, solver.incoming.values())
        listener.note(f"the model to beat has {decider} = {best.validation[decider.name]:.5f}")
    while True:
        epoch = run_epoch(solver, listener)
        for metric in metrics:
            if math.isnan(epoch.validation.get(metric.name, 0)) and metric not in warned:
                if schedule.auto_stop and metric == decider and not metric.may_become_defined:
                    raise DataError(f"--auto-stop cannot work: validation {metric.why_undefined}")
                listener.warn(f"validation {metric.why_undefined}")
                warned.add(metric)
        if (
            not (schedule.auto_stop and best)
            or badness(epoch) < badness(best)
            or badness(best) == math.inf
        ):
            best = epoch
        if schedule.checkpoint:  # it may be the very file of the model to beat
            saved = solver.old if solver.old and best is incoming else finite_model(solver)
            save_model(saved, schedule.checkpoint, schedule.thread_count)
        listener.epoch(epoch)
        if watcher:
            watcher(epoch, solver)
        out_of_patience = epoch.number - best.number >= schedule.patience
        if epoch.number == last or out_of_patience:
            break
        if schedule.auto_stop and best is epoch:
            solver.remember()
    if best is incoming and solver.old:
        listener.warn(
            f"no epoch beat the model being continued ({decider} = "
            f"{best.validation[decider.name]:.5f}), so it is kept as it was, without this data"
        )
        return solver.old
    if best is not epoch:
        solver.restore()
    if schedule.auto_stop:
        listener.kept(best, out_of_patience)
    model, warning = finite_model(solver, schedule.thread_count), best.warning
    if not solver.validates:
        warning = solver.measure_training_sample().no_gain_warning(validated=False)
    if warning:
        listener.warn(warning)
    if (model.settings.vector_unit or 0) > COARSE_UNIT * math.sqrt(model.settings.target_scale):
        listener.warn(
            "some weights are so large that 16 bits hold the others only coarsely; "
            "try a smaller -r, values nearer to 1, or --precision 32"
        )
    return model
