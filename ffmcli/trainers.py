"""Starts `train` and `cv` with the task's trainer. This is the one place that chooses it."""

from dataclasses import replace
from typing import Any

from ffmcli.data.reader import Data
from ffmcli.model.model import Model
from ffmcli.model.tasks import Task
from ffmcli.options.options import Options
from ffmcli.options.rules import CV_RULES, asked_for, check
from ffmcli.training.crossval import CrossValidation, run_folds
from ffmcli.training.fit import read_and_fit
from ffmcli.training.request import Request
from ffmcli.training.row_trainer import RowTrainer
from ffmcli.training.trainer import Trainer
from ffmcli.util.listeners import Listener


def trainer_for(task: Task, boost: bool = False) -> Trainer[Any]:
    if boost:
        from ffmcli.boosting.trainer import BoostTrainer

        return BoostTrainer()
    if task.ranks:
        from ffmcli.ranking.trainer import RankingTrainer  # only now, for a quick start

        return RankingTrainer()
    return RowTrainer()


def train(
    data: Data,
    valid: Data | None,
    options: Options,
    listener: Listener,
    old: Model | None = None,
    classes: tuple[float, ...] = (),
    weight_unit: float | None = None,
    is_strict: bool = True,
) -> Model:
    """If the data is one batch of many, `classes` and `weight_unit` are those of all batches."""
    request = Request.of(options, valid is not None, old)
    request = replace(request, weight_unit=weight_unit, is_strict=is_strict)
    if request.options.task.ranks and request.holds_out and "refit" not in options.given:
        # The model keeps its events, and would else lack the newest users and items for good.
        request = replace(request, options=request.options.updated(refit=True))
    trainer = trainer_for(request.options.task, options.boost)
    return read_and_fit(trainer, data, valid, request, listener, classes)


def cross_validate(
    data: Data,
    folds: int,
    options: Options,
    listener: Listener,
    keep_scores: bool = False,
    old: Model | None = None,
) -> CrossValidation:
    check(CV_RULES, asked_for(options), options)
    request = replace(Request.of(options, False, old), holds_out=False)
    trainer = trainer_for(request.options.task, options.boost)
    return run_folds(trainer, data, folds, request, listener, keep_scores)
