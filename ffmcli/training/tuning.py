"""Searches for good options with Optuna, on data that is read once."""

import contextlib
import copy
import math
import statistics
import time
from dataclasses import dataclass, replace
from typing import Any

from ffmcli.core.errors import DataError, TrainingError, import_extra
from ffmcli.core.events import Epoch, Listener
from ffmcli.core.model import Model
from ffmcli.core.options import Options, typed
from ffmcli.formats.sources import Data
from ffmcli.training.crossval import measure_folds
from ffmcli.training.dataset import Dataset, renumbered
from ffmcli.training.engine import Engine
from ffmcli.training.epochs import finite_model, run_epochs
from ffmcli.training.metrics import badness, chosen_metrics, why_undefined
from ffmcli.training.plan import Plan
from ffmcli.training.search_space import OPENING_TRIALS, suggest
from ffmcli.training.survey import review, take_survey
from ffmcli.training.trainer import Request, warn_of_large_values

MOST_EPOCHS = 60
RANDOM_TRIALS = 12
# Hundreds of trials find one that is merely lucky on few validation rows. Where training is
# cheap, a new best must then hold up in cross-validation too.
FEW_VALID_ROWS, CHEAP_TRAIN_ROWS, FOLDS = 10_000, range(100, 100_000), 5


class TrialOver(Exception):
    """Raised from inside the epoch loop, with the reason."""


@dataclass
class Result:
    model: Model
    options: Options  # train the same model
    value: float
    rank: float  # lower is better
    warning: str | None
    cross_validated: float | None = None


class Referee(Listener):
    """Follows one trial, and ends it."""

    def __init__(self, search: "Search", engine: Engine) -> None:
        self.search, self.engine = search, engine
        self.rank, self.value, self.best_epoch = math.inf, math.nan, 0

    def progress(self, stage: str, rows: int, total: int | None) -> None:
        self.search.listener.progress(f"trial {self.search.trials}, {stage}", rows, total)
        if self.search.out_of_time:
            raise TrialOver("out of time")

    def epoch(self, epoch: Epoch) -> None:
        search, options = self.search, self.engine.options
        value = epoch.validation[search.metric]
        rank, to_beat = badness(search.metric, value), search.best.rank if search.best else math.inf
        gain = self.rank - rank
        if gain > 0 or search.fixed_epochs:
            self.rank, self.value, self.best_epoch = rank, value, epoch.number
            if rank < to_beat and (epoch.number == options.epochs or not search.fixed_epochs):
                model = finite_model(self.engine)
                weights, sums, resume = copy.deepcopy(
                    (model.weights, model.accumulators, model.resume)
                )
                model = replace(model, weights=weights, accumulators=sums, resume=resume)
                search.challenger = Result(
                    model, options.updated(epochs=epoch.number), value, rank, epoch.warning
                )
        if epoch.number - self.best_epoch >= options.patience:
            raise TrialOver("")
        # Gains shrink, so this is generous. Comparing trials epoch by epoch, as Optuna's
        # pruners do, would cut every slow learner, and those often end up best.
        if epoch.number > 1 and self.rank - max(gain, 0) * max(epoch.number, 4) > to_beat:
            raise TrialOver("pruned")


class Search:
    """`winner` is complete at every moment, so an interrupted search loses nothing."""

    def __init__(self, options: Options, listener: Listener, seconds: float | None) -> None:
        self.deadline = time.monotonic() + (seconds or math.inf)
        self.options, self.listener = options, listener
        self.metric = chosen_metrics(options.metric, options.task)[0]
        self.fixed_epochs = "epochs" in options.given and not options.auto_stop
        self.best: Result | None = None
        self.challenger: Result | None = None  # the running trial, where it beats the best
        self.trials = 0
        self.dataset: Dataset | None = None
        self.dataset_min_count = 0
        self.doubts = False

    @property
    def winner(self) -> Result | None:
        return (self.best or self.challenger) if self.doubts else (self.challenger or self.best)

    @property
    def out_of_time(self) -> bool:
        return self.winner is not None and time.monotonic() > self.deadline

    def run(self, data: Data, valid: Data | None, trials: int | None) -> None:
        optuna = import_extra("optuna", "tune")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.request = request = Request.of(self.options, valid is not None, must_validate=True)
        if "model" not in self.options.given:  # FFM would refuse rows without fields
            request = replace(request, options=request.options.updated(model="fm"))
        with contextlib.ExitStack() as cleanup:
            self.corpus = request.read(data, valid, self.listener)
            cleanup.callback(self.corpus.close)
            cleanup.callback(self.drop_dataset)
            if self.corpus.encoding:  # it is read once, so its rare values are pooled once
                self.options = self.options.updated(min_count=self.options.table_min_count)
            self.survey = take_survey(self.corpus, request.split)
            review(self.survey, self.corpus.name, request.options.task, self.listener)
            study = optuna.create_study(
                sampler=optuna.samplers.TPESampler(
                    seed=self.options.seed % 2**32, n_startup_trials=RANDOM_TRIALS
                )
            )
            for opening in OPENING_TRIALS:
                study.enqueue_trial(opening)
            self.search(study, trials or math.inf)

    def search(self, study: Any, trials: float) -> None:
        failure: Exception = DataError(f"validation {why_undefined(self.metric)}")
        epochs = self.options.epochs if "epochs" in self.options.given else MOST_EPOCHS
        while self.trials < (trials if self.best else min(trials, RANDOM_TRIALS)):
            trial, self.trials = study.ask(), self.trials + 1
            chosen = suggest(trial, self.options, self.survey)
            options = self.options.updated(**chosen, epochs=epochs, auto_stop=False)
            try:
                rank, outcome = self.attempt(replace(self.request, options=options))
            except TrainingError as error:
                failure, rank, outcome = error, math.inf, "diverged, or did not fit in memory"
            self.challenger = None
            study.tell(trial, rank)
            flags = " ".join(word for pair in chosen.items() for word in typed(*pair))
            self.listener.note(f"trial {self.trials}: {outcome}: {flags}")
            if self.out_of_time or not chosen:
                break
        if not self.best:
            raise failure
        if self.best.warning:
            self.listener.warn(self.best.warning)

    def attempt(self, request: Request) -> tuple[float, str]:
        """Return the rank for Optuna, and what to tell the user."""
        plan = request.plan(self.survey, self.corpus.encoding, self.corpus.table_counts)
        if self.trials == 1:
            warn_of_large_values(plan, self.survey, self.listener)
        copies = (3 if plan.settings.average else 2) * plan.model_bytes + (
            self.best.model.weight_bytes if self.best else 0
        )
        room = request.room_beside(plan, self.corpus.bytes_in_memory + copies)
        dataset, ending = self.dataset_for(plan, request, room), ""
        with contextlib.closing(Engine(plan, dataset, request.options, room)) as engine:
            referee = Referee(self, engine)
            try:
                run_epochs(engine, request.options, referee)
            except TrialOver as over:
                ending = str(over)
        rank, figure = referee.rank, f"{referee.value:.5f} at epoch {referee.best_epoch}"
        del engine, referee
        if self.challenger and self.best and self.doubts:
            rank = self.best.rank + self.lead(self.challenger, self.best)
            if not rank < self.best.rank:
                self.challenger, ending = None, "but worse in cross-validation"
        self.best = self.challenger or self.best
        return rank, ", ".join(filter(None, [f"{self.metric} = {figure}", ending]))

    def lead(self, challenger: Result, best: Result) -> float:
        """The difference in rank over validation and training rows together."""
        for result in (best, challenger):
            if result.cross_validated is None:
                request, ranks = replace(self.request, options=result.options), []
                for meter in measure_folds(self.corpus, request, FOLDS, Listener()):
                    if self.out_of_time:
                        return math.inf
                    ranks.append(badness(self.metric, meter.value(self.metric)))
                result.cross_validated = statistics.fmean(r if r < math.inf else 0 for r in ranks)
        share = self.valid_rows / (self.valid_rows + self.survey.labels.rows)
        in_folds = (challenger.cross_validated or 0) - (best.cross_validated or 0)
        return share * (challenger.rank - best.rank) + (1 - share) * in_folds

    def dataset_for(self, plan: Plan, request: Request, room: int) -> Dataset:
        options, dataset = request.options, self.dataset
        if (
            not dataset
            or self.dataset_min_count != options.min_count
            or dataset.bytes_needed > room
        ):
            self.drop_dataset()
            dataset = renumbered(self.corpus, plan.vocabulary, request.split, room, options)
            self.dataset, self.dataset_min_count = dataset, options.min_count
        if not dataset.valid:
            raise DataError(f"{self.corpus.name} has too few rows to hold some out; give -p")
        self.valid_rows = len(dataset.valid)
        self.doubts = self.valid_rows < FEW_VALID_ROWS and len(dataset.train) in CHEAP_TRAIN_ROWS
        return dataset

    def drop_dataset(self) -> None:
        if self.dataset:
            self.dataset.close()
        self.dataset = None
