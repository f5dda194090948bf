"""The epoch loop: validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ffmcli.model.model import Model
from ffmcli.model.packed_arrays import PackedArray
from ffmcli.model_io.model_file import save_model
from ffmcli.options.options import Schedule
from ffmcli.training.solvers.base import Measures, Solver
from ffmcli.util.arrays import F32, pieces
from ffmcli.util.errors import DataError, TrainingError
from ffmcli.util.listeners import Epoch, Listener
from ffmcli.util.workers import ordered_map

Watcher = Callable[[Epoch, Solver], None]  # called after each epoch; it may raise to end the run
MOST_CHECKING_THREADS = 8  # each has a temporary array
COARSE_UNIT = 2**-8  # of 16-bit weights, whose range is then 128


def diverged(solver: Solver, what: str) -> TrainingError:
    return TrainingError(
        f"{solver.failure} in epoch {solver.epochs}: {what} is no longer finite, so no model was "
        f"saved. Try {solver.advice_on_failure()}"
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


def folded(model: Model, scales: F32 | None) -> Model:
    """The model for rows as they are. This changes its weights in place."""
    if scales is None:
        return model
    weights = model.weights
    if isinstance(weights.vectors, PackedArray) and not np.isin(scales, (0, 1)).all():
        weights = replace(weights, linear=weights.linear.copy(), vectors=weights.vectors[:])
    weights.multiply(scales)
    return replace(model, weights=weights, scales=scales)


def worse_than_constant(solver: Solver, own_rows: Measures) -> TrainingError | None:
    losses = own_rows.clear_loss()
    if not (losses and solver.plan.must_beat_constant):
        return None
    # A continued model answers to its earlier rows too, so it may lag behind a sudden change.
    if solver.starting_loss is not None and losses[0] <= solver.starting_loss:
        return None
    settings, advice = solver.plan.settings, solver.advice_on_poor_fit()
    if not settings.linear:
        advice += ", or leave out --no-linear"
    if settings.unseen == "mean":
        advice += ", or --unseen pool"
    return TrainingError(
        f"the model is worse than a constant on its own rows, with a loss of {losses[0]:.6g} "
        f"against {losses[1]:.6g}, so it was not saved. Try {advice}"
    )


def with_figures(model: Model, epoch: Epoch) -> Model:
    return model.validated(epoch.validation) if epoch.validation else model


def save_checkpoint(solver: Solver, epoch: Epoch, path: str, threads: int) -> None:
    """An early epoch may be too poor to save, though the run will end well."""
    if not worse_than_constant(solver, solver.measure_training_sample()):
        model = finite_model(solver).scaled(solver.plan.scales)
        save_model(with_figures(model, epoch), path, threads)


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
        solver.epochs,
        task.loss_name,
        task.reported_loss(loss),
        time.perf_counter() - started,
        validation,
        solver.mixing_seconds,
        warning,
    )


def run_epochs(
    solver: Solver, schedule: Schedule, listener: Listener, watcher: Watcher | None = None
) -> Model:
    metrics, last, warned = solver.plan.metrics, solver.epochs + solver.plan.epochs, set()
    decider = metrics[0]

    def badness(epoch: Epoch) -> float:
        return decider.badness(epoch.validation[decider.name])

    if solver.old and (losses := solver.measure_training_sample().clear_loss()):
        solver.starting_loss = losses[0]
        if solver.plan.outgrown:  # no sudden change of the labels explains that loss
            raise DataError(
                f"values in {solver.plan.outgrown} are far larger than those that the model being "
                "continued has trained on; check their unit, or train anew without --init"
            )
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
        if schedule.checkpoint and solver.old and best is incoming:  # it may be that model's file
            save_model(solver.old, schedule.checkpoint, schedule.thread_count)
        elif schedule.checkpoint:
            save_checkpoint(solver, epoch, schedule.checkpoint, schedule.thread_count)
        listener.epoch(epoch)
        if watcher:
            watcher(epoch, solver)
        out_of_patience = epoch.number - best.number >= schedule.patience
        if epoch.number == last or out_of_patience or solver.is_done:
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
    own_rows = solver.measure_training_sample()
    if error := worse_than_constant(solver, own_rows):
        raise error
    if not solver.validates:
        warning = own_rows.no_gain_warning(validated=False)
    if warning:
        listener.warn(warning)
    if (model.settings.vector_unit or 0) > COARSE_UNIT * math.sqrt(model.settings.target_scale):
        raise TrainingError(
            "some weights are so large that 16 bits hold the others only coarsely, so no model "
            "was saved. Try a smaller -r, or --precision 32"
        )
    return with_figures(folded(model, solver.plan.scales), best)
