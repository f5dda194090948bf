"""--solver als: each epoch is one sweep over the items, and one over the contexts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.ranking import RankingState
from ffmcli.model.weights import Weights
from ffmcli.native.rng import fill_vectors
from ffmcli.options.options import Schedule
from ffmcli.ranking.problem import Problem, Subproblem
from ffmcli.ranking.side_solver import diagonalise
from ffmcli.ranking.validation import ListMeasures, ListValidator
from ffmcli.training.plan import Plan
from ffmcli.training.solvers.base import RowsDone, Solver
from ffmcli.training.solvers.snapshot import Snapshot
from ffmcli.util.arrays import F32, pieces

NO_GAIN = 1e-4  # in a loss that is 1 when all scores are 0


class AlsSolver(Solver):
    failure = "training failed"

    def __init__(
        self,
        plan: Plan,
        problem: Problem,
        validator: ListValidator | None,
        state: RankingState,
        schedule: Schedule,
        room: int,
        old: Model | None,
    ) -> None:
        super().__init__(plan, old, len(problem.contexts.pairs), validator is not None)
        settings, vocabulary = plan.settings, plan.vocabulary
        self.problem, self.validator, self.state = problem, validator, state
        self.schedule, self.room, self.threads = schedule, room, problem.items.solver.threads
        self.penalties = np.add(*(side.penalties(settings.l2) for side in problem.sides))
        self.table = np.zeros((len(vocabulary), settings.width), np.float32)
        self.vectors = self.table[:, None, None]
        self.gram, self.loss = np.zeros(settings.width, np.float32), 1.0
        self.is_item = vocabulary.features_in(settings.item_fields)
        self.best: Snapshot | None = None
        self.start(old)
        for side in problem.sides:
            side.solver.start(self.table, side.pairs, settings.pos_weight, self.penalties)

    def start(self, old: Model | None) -> None:
        """The items come first, so only the contexts need a random start."""
        settings, vocabulary = self.plan.settings, self.plan.vocabulary
        is_new = (self.penalties > 0) & ~self.is_item
        if old:
            places = vocabulary.feature_map.find(old.vocabulary.keys)[0]
            self.table[places], is_new[places] = old.weights.vectors[:, 0, 0], False
            if self.validator and self.schedule.auto_stop:
                self.incoming = self.measure(self.plan.metrics)
        size = settings.init_scale * (3 / settings.factors) ** 0.5
        for part in pieces(self.table):
            fresh, slots = np.zeros_like(self.vectors[part]), np.zeros(1, np.uint64)
            keys = vocabulary.keys[part]
            fill_vectors(fresh, keys, slots, settings.factors, settings.seed, -size, size)
            np.copyto(self.table[part], fresh[:, 0, 0], where=is_new[part, None])
        self.table[self.problem.unused] = 0

    def solve(self, side: Subproblem, other: Subproblem, progress: RowsDone, done: float) -> float:
        """Improve one side while the other is fixed, and return the loss from before that."""
        table, factors = self.table, self.plan.settings.factors
        gram = other.solver.gram()
        if not np.isfinite(gram).all():
            return np.nan
        self.gram[:] = diagonalise(gram, table, factors, self.threads)
        for each in (side, other):
            each.solver.refresh()
        penalty = sum(
            float(np.einsum("ij,ij->i", table[part], table[part]) @ self.penalties[part])
            for part in (pieces(table) if done else ())
        )
        return penalty + side.solver.solve(
            other.solver.vectors,
            self.gram,
            lambda share: progress(int((done + share) / 2 * self.rows)),
        )

    def epoch(self, progress: RowsDone) -> float:
        contexts, items = self.problem.sides
        self.epochs += 1
        with np.errstate(all="ignore"):
            self.solve(items, contexts, progress, 0)
            loss = self.solve(contexts, items, progress, 1)
            self.set_pools()
        self.loss = loss / (self.plan.settings.pos_weight * self.problem.pair_count)
        return self.loss

    def set_pools(self) -> None:
        """An unknown user is the mean one. Any other unknown value adds nothing."""
        vocabulary = self.plan.vocabulary
        is_key = self.problem.contexts.is_key & ~self.is_item & (self.penalties > 0)
        for field in np.flatnonzero(np.bincount(vocabulary.fields[is_key])):
            members: F32 = (is_key & (vocabulary.fields == field)).astype(np.float32)
            self.table[vocabulary.pools[field]] = members @ self.table / members.sum()

    def model(self) -> Model:
        weights = Weights(np.zeros(1), np.zeros((len(self.table), 1), np.float32), self.vectors)
        state = replace(self.state, gram=self.gram.copy())
        return replace(self.plan.model_with(weights, self.epochs), ranking=state)

    def measure(self, metrics: Sequence[Metric]) -> ListMeasures:
        assert self.validator
        values = self.validator.values(self.model(), metrics, self.threads)
        collapsed = self.measure_training_sample().has_collapsed and not self.incoming
        return ListMeasures(values, self.validator.popular(metrics), collapsed)

    def measure_training_sample(self) -> ListMeasures:
        return ListMeasures(has_collapsed=self.epochs > 2 and abs(self.loss - 1) < NO_GAIN)

    def advice_on_failure(self) -> str:
        return "values nearer to 1, or the default -l and --pos-weight"

    def remember(self) -> None:
        parts = [self.table, self.gram]
        self.best = self.best or Snapshot(parts, self.room, self.schedule.tmp_dir)
        self.best.take()
        self.best_epoch = self.epochs

    def restore(self) -> None:
        assert self.best
        self.best.restore()
        self.epochs = self.best_epoch

    def close(self) -> None:
        for side in self.problem.sides:
            side.solver.stop()
        if self.best:
            self.best.close()
