"""Searches for good options with Optuna, on data that is read once."""

import contextlib
import math
import statistics
import time
from dataclasses import dataclass, replace
from typing import Any

from ffmcli.core.errors import DataError, TrainingError, import_extra
from ffmcli.core.events import Epoch, Listener, WarningsOnly
from ffmcli.core.model import Model
from ffmcli.core.model_kinds import FM
from ffmcli.core.options import Options, as_words
from ffmcli.core.splits import Fold
from ffmcli.data.reader import Data
from ffmcli.training.crossval import measure_folds
from ffmcli.training.epochs import finite_model
from ffmcli.training.fit import fit, refit
from ffmcli.training.local import LocalData
from ffmcli.training.plan import Plan
from ffmcli.training.planning import describe, make_plan
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import Request
from ffmcli.training.search_space import OPENING_TRIALS, suggest
from ffmcli.training.solvers.base import Solver
from ffmcli.training.stats import check_data

MOST_EPOCHS = 60
RANDOM_TRIALS = 12
# Hundreds of trials find one that is merely lucky on few validation rows. Where training is
# cheap, a new best must then hold up in cross-validation too.
FEW_VALID_ROWS, CHEAP_TRAIN_ROWS, FOLDS = 10_000, range(100, 100_000), 5


class TrialOver(Exception):
    """Raised from inside the epoch loop, with the reason."""


@dataclass(frozen=True)
class TrialResult:
    model: Model
    options: Options  # that train the same model
    value: float
    badness: float
    warning: str | None


class TrialPruner(Listener):
    """Follows one trial, keeps its model where that beats the best, and ends it."""

    def __init__(self, search: "Search", options: Options) -> None:
        self.search, self.options = search, options
        self.badness, self.value, self.best_epoch = math.inf, math.nan, 0
        self.result: TrialResult | None = None

    def progress(self, stage: str, rows: int, total: int | None) -> None:
        self.search.listener.progress(f"trial {self.search.trials}, {stage}", rows, total)
        if self.search.out_of_time:
            raise TrialOver("out of time")

    def watch(self, epoch: Epoch, solver: Solver) -> None:
        search, options = self.search, self.options
        value = epoch.validation[search.metric.name]
        badness = search.metric.badness(value)
        gain, to_beat = self.badness - badness, search.best.badness if search.best else math.inf
        if gain > 0 or search.fixed_epochs:
            self.badness, self.value, self.best_epoch = badness, value, epoch.number
            if badness < to_beat and (epoch.number == options.epochs or not search.fixed_epochs):
                model, same = finite_model(solver).copy(), options.updated(epochs=epoch.number)
                self.result = TrialResult(model, same, value, badness, epoch.warning)
        if epoch.number - self.best_epoch >= options.patience or epoch.number == options.epochs:
            raise TrialOver("")
        # Prune if even the last gain, repeated, would not catch up with the best trial.
        # Comparing epoch by epoch, as Optuna does, would cut slow learners, which often win.
        if epoch.number > 1 and self.badness - max(gain, 0) * max(epoch.number, 4) > to_beat:
            raise TrialOver("pruned")


class Search:
    """`winner` is complete at every moment, so an interrupted search loses nothing."""

    def __init__(self, options: Options, listener: Listener, seconds: float | None) -> None:
        self.deadline = time.monotonic() + (seconds or math.inf)
        self.options, self.listener = options, listener
        self.metric = options.task.chosen_metrics(options.metric)[0]
        self.fixed_epochs = "epochs" in options.given and not options.auto_stop
        self.best: TrialResult | None = None
        self.running: TrialPruner | None = None
        self.trials = 0
        self.folds: list[Fold] = []
        self.refitted: Model | None = None  # the winner's options, on all rows
        self.fold_badness: dict[Options, float] = {}

    @property
    def winner(self) -> TrialResult | None:
        running = self.running.result if self.running else None
        return running if running and not (self.best and self.needs_cv) else self.best

    @property
    def out_of_time(self) -> bool:
        return self.winner is not None and time.monotonic() > self.deadline

    @property
    def needs_cv(self) -> bool:
        is_cheap = bool(self.folds) and self.train_rows in CHEAP_TRAIN_ROWS
        return is_cheap and self.valid_rows < FEW_VALID_ROWS

    def run(self, data: Data, valid: Data | None, trials: int | None) -> None:
        optuna = import_extra("optuna", "tune")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.request = request = Request.of(self.options, valid is not None, must_validate=True)
        if "model" not in self.options.given:  # FFM would refuse rows without fields
            request = replace(request, options=request.options.updated(model=FM))
        with contextlib.closing(RawDataset.read(data, valid, request, self.listener)) as raw:
            if raw.encoding:  # it is read once, so its rare values are pooled once
                self.options = self.options.updated(min_count=self.options.table_min_count)
            self.data = LocalData(raw, self.options, raw.split, None, True, self.copy_bytes)
            with contextlib.closing(self.data):
                stats = self.data.stats
                check_data(stats, self.data.name, self.options.task, self.listener)
                plan = make_plan(request, stats, raw.encoding, None)
                describe(plan, stats, None, WarningsOnly(self.listener))
                self.train_rows = stats.labels.rows
                self.valid_rows = sum(len(part.store) for part in raw.parts) - self.train_rows
                with contextlib.suppress(DataError):  # too few groups or times for folds
                    self.folds = raw.splitter.folds(FOLDS)
                sampler = optuna.samplers.TPESampler(
                    seed=self.options.seed % 2**32, n_startup_trials=RANDOM_TRIALS
                )
                self.search(optuna.create_study(sampler=sampler), trials or math.inf)
            if self.options.refit and (best := self.winner):
                # The winner stays in memory meanwhile, for Ctrl-C to save.
                request, taken = replace(request, options=best.options), best.model.resident_bytes
                self.refitted = refit(raw, request, best.options.epochs, self.listener, taken)

    def copy_bytes(self, plan: Plan) -> int:
        """For the best model, the trial's best, and the one that is about to replace that."""
        best = self.best.model.weight_bytes if self.best else 0
        return best + (3 if plan.settings.average else 2) * plan.model_bytes

    def search(self, study: Any, trials: float) -> None:
        for opening in OPENING_TRIALS:
            study.enqueue_trial(opening)
        failure: Exception = DataError(f"validation {self.metric.why_undefined}")
        epochs = self.options.epochs if "epochs" in self.options.given else MOST_EPOCHS
        while self.trials < (trials if self.best else min(trials, RANDOM_TRIALS)):
            trial, self.trials = study.ask(), self.trials + 1
            chosen = suggest(trial, self.options, self.data.stats)
            try:
                badness, outcome = self.attempt(
                    self.options.updated(**chosen, epochs=epochs, auto_stop=False)
                )
            except TrainingError as error:
                failure, badness, outcome = error, math.inf, "diverged, or did not fit in memory"
            self.running = None
            study.tell(trial, badness)
            flags = " ".join(word for pair in chosen.items() for word in as_words(*pair))
            self.listener.note(f"trial {self.trials}: {outcome}: {flags}")
            if self.out_of_time or not chosen:
                break
        if not self.best:
            raise failure
        if self.best.warning:
            self.listener.warn(self.best.warning)

    def attempt(self, options: Options) -> tuple[float, str]:
        """Return the badness for Optuna, and what to tell the user."""
        self.running = trial = TrialPruner(self, options)
        ending = ""
        try:
            fit(self.data, replace(self.request, options=options), trial, watcher=trial.watch)
        except TrialOver as over:
            ending = str(over)
        badness, result = trial.badness, trial.result
        if result and self.best and self.needs_cv:
            badness = self.best.badness + self.badness_over(result, self.best)
            if not badness < self.best.badness:
                result, ending = None, "but worse in cross-validation"
        self.best = result or self.best
        figure = f"{self.metric} = {trial.value:.5f} at epoch {trial.best_epoch}"
        return badness, ", ".join(filter(None, [figure, ending]))

    def badness_over(self, challenger: TrialResult, best: TrialResult) -> float:
        """How much worse the challenger is, on the validation rows and in cross-validation."""
        for options in (best.options, challenger.options):
            if options not in self.fold_badness:
                request, folds = replace(self.request, options=options), []
                for values in measure_folds(self.data.raw, request, self.folds, Listener()):
                    if self.out_of_time:
                        return math.inf
                    folds.append(self.metric.badness(values[self.metric.name]))
                self.fold_badness[options] = statistics.fmean(
                    b if b < math.inf else 0 for b in folds
                )
        share = self.valid_rows / (self.valid_rows + self.train_rows)
        in_folds = self.fold_badness[challenger.options] - self.fold_badness[best.options]
        return share * (challenger.badness - best.badness) + (1 - share) * in_folds
