"""Cross-validation on data that is read once."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ffmcli.core.arrays import F64, I64, Mask, spans
from ffmcli.core.errors import DataError
from ffmcli.core.events import Listener
from ffmcli.core.model import Model
from ffmcli.core.options import Options
from ffmcli.core.splits import Split, fold_of, requested_split
from ffmcli.formats.sources import Data
from ffmcli.training.corpus import Corpus
from ffmcli.training.dataset import renumbered
from ffmcli.training.engine import Engine
from ffmcli.training.epochs import run_epochs
from ffmcli.training.metrics import SCORES_AT_ONCE, Meter, chosen_metrics, why_undefined
from ffmcli.training.survey import review, split_blocks, take_survey
from ffmcli.training.trainer import Request, warn_of_large_values


@dataclass(frozen=True)
class CrossValidation:
    task: str
    folds: list[dict[str, float]]
    scores: F64 | None  # out of fold, in input order; NaN for a skipped row

    def summary(self) -> dict[str, dict[str, Any]]:
        by_name = {name: [fold[name] for fold in self.folds] for name in self.folds[0]}
        return {
            name: {"mean": np.mean(values), "std": np.std(values, ddof=1), "folds": values}
            for name, values in by_name.items()
        }


def train_without(
    fold: Split, corpus: Corpus, request: Request, listener: Listener, taken: int
) -> Model:
    """Stopping on the fold itself would flatter it, so other rows are held out for that."""
    options = request.options
    stopping = requested_split(options, True) if options.auto_stop else None

    def unused(numbers: I64) -> Mask:
        return fold(numbers) | stopping(numbers) if stopping else fold(numbers)

    survey = take_survey(corpus, unused)
    review(survey, corpus.name, options.task, listener)
    plan = request.plan(survey, corpus.encoding)
    warn_of_large_values(plan, survey, listener)
    room = request.room_beside(plan, corpus.bytes_in_memory + taken)
    with contextlib.closing(
        renumbered(corpus, plan.vocabulary, unused, room, options, ignored=fold)
    ) as dataset:
        if stopping and not dataset.valid:
            raise DataError(f"{corpus.name} has too few rows for --auto-stop within each fold")
        with contextlib.closing(Engine(plan, dataset, options, room, request.old)) as engine:
            return run_epochs(engine, options, Listener())


def measure_folds(
    corpus: Corpus, request: Request, folds: int, listener: Listener, scores: F64 | None = None
) -> Iterator[Meter]:
    """Train and measure one fold at a time; fill `scores` with the out-of-fold ones."""
    options, taken = request.options, 0 if scores is None else scores.nbytes
    for number in range(folds):

        def fold(numbers: I64, number: int = number) -> Mask:
            return np.equal(fold_of(numbers, folds, options.seed), number)

        model = train_without(fold, corpus, request, Listener() if number else listener, taken)
        names = chosen_metrics(options.metric, options.task)
        meter = Meter(model.settings, names, 1 / options.negative_rate, options)
        renumber, first = corpus.interner.renumbering(model.vocabulary), 0
        for block, _, held in split_blocks(corpus.train, fold):
            rows, numbers = renumber(block.take(held)), first + np.flatnonzero(held)
            for part in spans(len(rows), SCORES_AT_ONCE // model.settings.outputs):
                own = model.scores(rows.take(part))
                meter.add(own, *rows.take(part).targets())
                if scores is not None:
                    scores[numbers[part]] = own
            first += len(block)
        del model
        yield meter


def cross_validate(
    data: Data, folds: int, options: Options, listener: Listener, keep_scores: bool = False
) -> CrossValidation:
    request = replace(Request.of(options, has_valid=False), split=None)
    results: list[dict[str, float]] = []
    with contextlib.closing(request.read(data, None, listener)) as corpus:
        if len(corpus.train) < folds:
            raise DataError(f"{corpus.name} has fewer rows than --folds {folds}")
        shape = (len(corpus.train), len(corpus.classes) or 1)
        if keep_scores:
            needed = 8 * math.prod(shape) + corpus.bytes_in_memory
            options.budget.claim(needed, "the out-of-fold predictions", "leave out --predictions")
        out_of_fold = np.full(shape, np.nan) if keep_scores else None
        for meter in measure_folds(corpus, request, folds, listener, out_of_fold):
            results.append(meter.values())
            figures = ", ".join(f"{name} = {value:.5f}" for name, value in results[-1].items())
            listener.note(f"fold {len(results)}: {figures.replace('= nan', '= undefined')}")
    for name in results[0]:
        if any(math.isnan(result[name]) for result in results):
            listener.warn(f"in some folds {why_undefined(name)}")
    return CrossValidation(request.options.task, results, out_of_fold)
