"""Cross-validation on data that is read once."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ffmcli.data.reader import Data
from ffmcli.model.model import Model
from ffmcli.model.tasks import Task
from ffmcli.rows.splits import Fold, Split
from ffmcli.training.fit import fit, without_validation
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import Request
from ffmcli.training.trainer import Trainer
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError
from ffmcli.util.listeners import Listener, WarningsOnly


@dataclass(frozen=True)
class CrossValidation:
    task: Task
    folds: list[dict[str, float]]
    scores: F64 | None  # out of fold, in input order; NaN for a row that no fold tested

    def summary(self) -> dict[str, dict[str, Any]]:
        by_name = {name: [fold[name] for fold in self.folds] for name in self.folds[0]}
        return {
            name: {"mean": np.mean(values), "std": np.std(values, ddof=1), "folds": values}
            for name, values in by_name.items()
        }


def fit_without(
    trainer: Trainer[Any], fold: Fold, raw: RawDataset, request: Request, listener: Listener
) -> Model:
    options, old = request.options, request.old

    def fitted(held_out: Split, request: Request, listener: Listener) -> Model:
        data = trainer.prepare(raw, request, held_out, fold.left_out, reused=True)
        with closing(data):
            model = fit(trainer.plan, data, request, listener)
            if request.options.refit:
                return model
            return trainer.finish(model, data, request, listener)

    if not options.auto_stop:
        return fitted(fold.left_out, request, listener)
    model = fitted(fold.held_out, request, listener)  # stopping on the fold would flatter it
    if not options.refit or model is old:
        return model
    epochs = model.epochs - (old.epochs if old else 0)
    del model
    return fitted(fold.left_out, without_validation(request, epochs), Listener())


def measure_folds(
    trainer: Trainer[Any],
    raw: RawDataset,
    request: Request,
    folds: Sequence[Fold],
    listener: Listener,
    scores: F64 | None = None,
) -> Iterator[dict[str, float]]:
    """Fit and measure one fold at a time; fill `scores` with the out-of-fold ones."""
    for number, fold in enumerate(folds):
        model = fit_without(
            trainer, fold, raw, request, Listener() if number else WarningsOnly(listener)
        )
        values = trainer.measure_fold(raw, request, fold, model, scores)
        del model
        yield values


def run_folds(
    trainer: Trainer[Any],
    data: Data,
    folds: int,
    request: Request,
    listener: Listener,
    keep_scores: bool = False,
) -> CrossValidation:
    options, task, results, out_of_fold = request.options, request.options.task, [], None
    trainer.check(options, keep_scores)
    with closing(RawDataset.read(data, None, request, listener, intake=trainer)) as raw:
        request = request.updated(raw.decided)
        shape = (len(raw.train.store), len(raw.train.classes) or 1)
        if shape[0] < folds:
            raise DataError(f"{raw.train.name} has fewer rows than --folds {folds}")
        if keep_scores:
            needed = 8 * math.prod(shape)
            raw.memory.claim("the out-of-fold predictions", needed, "leave out --predictions")
            out_of_fold = np.full(shape, np.nan)
        splits = raw.splitter.folds(folds, options.valid_last)
        for values in measure_folds(trainer, raw, request, splits, listener, out_of_fold):
            results.append(values)
            figures = ", ".join(f"{name} = {value:.5f}" for name, value in values.items())
            listener.note(f"fold {len(results)}: {figures.replace('= nan', '= undefined')}")
    for metric in task.chosen_metrics(options.metric):
        if any(math.isnan(result[metric.name]) for result in results):
            listener.warn(f"in some folds {metric.why_undefined}")
    return CrossValidation(task, results, out_of_fold)
