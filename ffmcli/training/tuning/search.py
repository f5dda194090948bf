"""Searches for good options with Optuna, on data that is read once."""

import contextlib
import math
import statistics
import time
from dataclasses import dataclass, replace
from typing import Any

from ffmcli.data.reader import Data
from ffmcli.model.model import Model
from ffmcli.model.solvers import ADAGRAD, MCMC
from ffmcli.options.options import Options, as_words, plain_value
from ffmcli.options.rules import TRAINING_RULES, Training, asked_for, refusals
from ffmcli.rows.splits import DEFAULT_VALID_FRACTION, Fold
from ffmcli.training.crossval import measure_folds
from ffmcli.training.epochs import finite_model, worse_than_constant
from ffmcli.training.fit import fit, refit
from ffmcli.training.plan import Plan
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import TRAIN_COMMAND, Request, for_solver, for_task, provenance_of
from ffmcli.training.solvers.base import Solver
from ffmcli.training.trainer import Trainer
from ffmcli.training.tuning.sampler_search import Probe, long_chain, short_chains
from ffmcli.util.errors import DataError, TrainingError, import_extra
from ffmcli.util.listeners import Epoch, Listener, WarningsOnly

BEST_MODELS = "the best trials' models"
DEFAULT_SECONDS = 60
ANY = "any"  # in place of a solver
MOST_EPOCHS = 60
RANDOM_TRIALS = 12
FAILED = "diverged, or did not fit in memory"
# Hundreds of trials find one that is merely lucky on few validation rows. Where training is
# cheap, a new best must then hold up in cross-validation too.
FEW_VALID_ROWS, CHEAP_TRAIN_ROWS, FOLDS = 10_000, range(100, 100_000), 5
# With both solvers, the shares of the time by which no more short chains start, and by which the
# long chain starts: if a short one leads, and if none does.
SHORT_CHAINS_END, LEADING_CHAIN_STARTS, TRAILING_CHAIN_STARTS = 0.3, 0.4, 0.7


class TrialOver(Exception):
    """Raised from inside the epoch loop, with the reason."""


@dataclass(frozen=True)
class TrialResult:
    model: Model
    options: Options  # that train the same model
    value: float
    badness: float
    warning: str | None


class Trial(Listener):
    """Follows one trial, and ends it when the time is up."""

    def __init__(self, search: "Search") -> None:
        self.search = search
        self.last_epoch: Epoch | None = None

    def progress(self, stage: str, rows: int, total: int | None) -> None:
        self.search.listener.progress(f"trial {self.search.trials}, {stage}", rows, total)
        if self.search.out_of_time:
            raise TrialOver("out of time")

    def epoch(self, epoch: Epoch) -> None:
        self.last_epoch = epoch


class TrialPruner(Trial):
    """Keeps a trial's model whenever that beats the best, and ends a hopeless trial."""

    def __init__(self, search: "Search", options: Options) -> None:
        super().__init__(search)
        self.options = options
        self.badness, self.value, self.best_epoch = math.inf, math.nan, 0
        self.result: TrialResult | None = None

    def keep(self, epoch: Epoch, solver: Solver, value: float, badness: float) -> None:
        if error := worse_than_constant(solver, solver.measure_training_sample()):
            self.search.failure = error
            return
        model = finite_model(solver).scaled(solver.plan.scales).copy()
        same = self.options.updated(epochs=epoch.number)
        self.result = TrialResult(model, same, value, badness, epoch.warning)

    def watch(self, epoch: Epoch, solver: Solver) -> None:
        search, options = self.search, self.options
        value = epoch.validation[search.metric.name]
        badness = search.metric.badness(value)
        gain, to_beat = self.badness - badness, search.best.badness if search.best else math.inf
        if gain > 0 or search.fixed_epochs:
            self.badness, self.value, self.best_epoch = badness, value, epoch.number
            if badness < to_beat and (epoch.number == options.epochs or not search.fixed_epochs):
                self.keep(epoch, solver, value, badness)
        if epoch.number - self.best_epoch >= options.patience or epoch.number == options.epochs:
            raise TrialOver("")
        # Prune if even the last gain, repeated, would not catch up with the best trial.
        # Comparing epoch by epoch, as Optuna does, would cut slow learners, which often win.
        if epoch.number > 1 and self.badness - max(gain, 0) * max(epoch.number, 4) > to_beat:
            raise TrialOver("pruned")


class Search:
    """`winner` is complete at every moment, so an interrupted search loses nothing."""

    def __init__(
        self,
        trainer: Trainer[Any],
        options: Options,
        listener: Listener,
        seconds: float | None,
        any_solver: bool = False,
    ) -> None:
        self.started, self.seconds = time.monotonic(), seconds or math.inf
        self.deadline = self.started + self.seconds
        self.steps = options.solver != MCMC  # whether Optuna's trials are still to come
        self.samples = not self.steps or (any_solver and MCMC in options.task.solvers)
        self.draws = options.draws  # with any solver, each takes the options that it can use
        self.options = options.without(*ADAGRAD.unused_options) if any_solver else options
        self.trainer, self.listener = trainer, listener
        self.metric = options.task.chosen_metrics(options.metric)[0]
        self.fixed_epochs = "epochs" in options.given and not options.auto_stop
        self.best: TrialResult | None = None  # by gradient steps
        self.best_sampled: TrialResult | None = None
        self.probes: list[Probe] = []
        self.failure: Exception = DataError(f"validation {self.metric.why_undefined}")
        self.running: TrialPruner | None = None
        self.trials = 0
        self.history: list[dict[str, Any]] = []  # a record for each trial
        self.folds: list[Fold] = []
        self.refitted: Model | None = None  # the winner's options, on all rows
        self.fold_badness: dict[Options, float] = {}

    @classmethod
    def of(
        cls,
        trainer: Trainer[Any],
        options: Options,
        solver: str | None,
        budget: float | None,
        trials: int | None,
        listener: Listener,
    ) -> "Search":
        options = options if solver == ANY else options.updated(solver=solver)
        seconds = budget or (None if trials else DEFAULT_SECONDS)
        return cls(trainer, options, listener, seconds, any_solver=solver == ANY)

    def best_options(self, has_valid: bool) -> Options:
        """Those that train the winner."""
        assert self.winner
        options = self.winner.options.updated(refit=True if self.refitted else None)
        # Such as --patience, which only the search used.
        options = options.without(
            *refusals(TRAINING_RULES, asked_for(options), Training(options, has_valid))
        )
        if has_valid or options.valid_last:
            return options
        return options.updated(valid_fraction=options.valid_fraction or DEFAULT_VALID_FRACTION)

    def best_model(self, has_valid: bool) -> Model:
        assert self.winner
        provenance = provenance_of(TRAIN_COMMAND, self.best_options(has_valid), has_valid, None)
        model = replace(self.refitted or self.winner.model, provenance=provenance)
        return model.validated({self.metric.name: self.winner.value})

    @property
    def winner(self) -> TrialResult | None:
        running = self.running.result if self.running else None
        stepped = running if running and not (self.best and self.needs_cv) else self.best
        results = filter(None, [self.best_sampled, stepped])
        return min(results, key=lambda result: result.badness, default=None)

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
        self.request = request = Request.of(self.options, valid is not None, is_tuning=True)
        trainer = self.trainer
        trainer.check(request.options)
        raw = RawDataset.read(data, valid, request, self.listener, intake=trainer)
        self.request = request = request.updated(raw.decided)
        self.options = self.options.updated(**raw.decided)
        with contextlib.closing(raw):
            if raw.encoding and "min_count" not in request.options.given:
                # A table is read once, so its rare values are pooled once.
                self.options = self.options.updated(min_count=self.options.table_min_count)
            self.data = trainer.prepare(raw, request, raw.split, reused=True)
            with contextlib.closing(self.data):
                self.usual_plan = trainer.plan(self.data, request, WarningsOnly(self.listener))
                self.data.describe(self.usual_plan, self.listener)
                self.train_rows: int = self.data.stats.labels.rows
                self.valid_rows: int = sum(len(part.store) for part in raw.parts) - self.train_rows
                with contextlib.suppress(DataError):  # too few groups or times for folds
                    self.folds = raw.splitter.folds(FOLDS)
                sampler = optuna.samplers.TPESampler(
                    seed=self.options.seed % 2**32, n_startup_trials=RANDOM_TRIALS
                )
                self.search(optuna.create_study(sampler=sampler), trials or math.inf)
            if self.options.refit and (best := self.winner):
                # The winner stays in memory meanwhile, for Ctrl-C to save.
                raw.memory.record(BEST_MODELS, best.model.resident_bytes)
                request = self.request_for(best.options)
                self.refitted = refit(trainer, raw, request, best.options.epochs, self.listener)

    def request_for(self, options: Options) -> Request:
        return replace(self.request, options=for_task(options), epochs_are_open=False)

    def plan_trial(self, data: Any, request: Request, listener: Listener) -> Plan:
        """Plan, and claim memory for the copies that the search keeps."""
        plan = self.trainer.plan(data, request, listener)
        self.data.raw.memory.record(BEST_MODELS, self.copy_bytes(plan))
        return plan

    def copy_bytes(self, plan: Plan) -> int:
        """For the best model, the trial's best, and the one that is about to replace that."""
        best = sum(each.model.weight_bytes for each in (self.best, self.best_sampled) if each)
        if not self.running:  # a chain's model is not copied
            return best
        return best + (3 if plan.settings.average else 2) * plan.model_bytes

    def search(self, study: Any, trials: float) -> None:
        for opening in self.trainer.opening_trials(self.options):
            study.enqueue_trial(opening)
        if self.samples:
            self.try_gradient_steps(study, 1)
            self.try_short_chains(
                trials - 1 if trials > 2 else trials
            )  # leave one for the long chain
            leads = self.winner is self.best_sampled
            starts = LEADING_CHAIN_STARTS if leads else TRAILING_CHAIN_STARTS
            if self.probes and self.seconds < math.inf:
                self.try_gradient_steps(study, trials - 1, starts)
            self.try_long_chain(trials)
        self.try_gradient_steps(study, trials)
        if not (winner := self.winner):
            raise self.failure
        if winner.warning:
            self.listener.warn(winner.warning)

    def report(self, outcome: str, chosen: dict[str, Any], value: float = math.nan) -> None:
        plain = {name: plain_value(each) for name, each in chosen.items()}
        self.history.append(
            {"trial": self.trials, self.metric.name: value, **plain, "outcome": outcome}
        )
        flags = " ".join(word for pair in chosen.items() for word in as_words(*pair))
        self.listener.note(f"trial {self.trials}: {outcome}: {flags}")

    def try_gradient_steps(self, study: Any, trials: float, time_share: float = 1) -> None:
        """Until there have been `trials` of any kind, or that share of the time has passed."""
        epochs = self.options.epochs if "epochs" in self.options.given else MOST_EPOCHS
        self.deadline = self.started + time_share * self.seconds
        while self.steps and not self.out_of_time:
            if self.trials >= (trials if self.best else min(trials, RANDOM_TRIALS)):
                break
            trial, self.trials = study.ask(), self.trials + 1
            chosen = self.trainer.suggest(trial, self.options, self.data, self.usual_plan)
            try:
                badness, outcome = self.attempt(
                    self.options.updated(**chosen, epochs=epochs, auto_stop=False)
                )
            except TrainingError as error:
                self.failure, badness, outcome = error, math.inf, FAILED
            value, self.running = self.running.value if self.running else math.nan, None
            study.tell(trial, badness)
            self.report(outcome, chosen, value)
            self.steps = bool(chosen)  # else nothing is left to choose
        self.deadline = self.started + self.seconds

    @property
    def sampler_options(self) -> Options:
        return self.options.without(*MCMC.unused_options).updated(draws=self.draws)

    def try_short_chains(self, trials: float) -> None:
        ends = self.started + SHORT_CHAINS_END * self.seconds
        for chosen in short_chains(self.sampler_options, self.data.stats):
            if self.winner and (self.trials >= trials or self.out_of_time):
                break
            if self.probes and time.monotonic() > ends:
                break
            if probe := self.run_chain(chosen):
                self.probes.append(probe)

    def try_long_chain(self, trials: float) -> None:
        if self.probes and self.trials < trials:
            best = min(self.probes, key=lambda probe: probe.badness)
            if chosen := long_chain(self.sampler_options, best, self.deadline - time.monotonic()):
                self.run_chain(chosen)

    def run_chain(self, chosen: dict[str, Any]) -> Probe | None:
        """There are too few chains for one to win by luck, so none is cross-validated."""
        self.trials, started = self.trials + 1, time.monotonic()
        options = for_solver(self.sampler_options.updated(**chosen), ())
        trial = Trial(self)
        try:
            model = fit(self.plan_trial, self.data, self.request_for(options), trial)
        except TrialOver as over:
            self.report(str(over), chosen)
            return None
        except TrainingError as error:
            self.failure = error
            self.report(FAILED, chosen)
            return None
        assert trial.last_epoch
        value = trial.last_epoch.validation[self.metric.name]
        badness = self.metric.badness(value)
        if badness < (self.best_sampled.badness if self.best_sampled else math.inf):
            self.best_sampled = TrialResult(
                model, options, value, badness, trial.last_epoch.warning
            )
        self.report(f"{self.metric} = {value:.5f}", chosen, value)
        return Probe.of(chosen, badness, time.monotonic() - started, model)

    def attempt(self, options: Options) -> tuple[float, str]:
        """Return the badness for Optuna, and what to tell the user."""
        self.running = trial = TrialPruner(self, options)
        ending = ""
        try:
            fit(self.plan_trial, self.data, self.request_for(options), trial, watcher=trial.watch)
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
                request, folds = self.request_for(options), []
                for values in measure_folds(
                    self.trainer, self.data.raw, request, self.folds, Listener()
                ):
                    if self.out_of_time:
                        return math.inf
                    folds.append(self.metric.badness(values[self.metric.name]))
                self.fold_badness[options] = statistics.fmean(
                    b if b < math.inf else 0 for b in folds
                )
        share = self.valid_rows / (self.valid_rows + self.train_rows)
        in_folds = self.fold_badness[challenger.options] - self.fold_badness[best.options]
        return share * (challenger.badness - best.badness) + (1 - share) * in_folds
