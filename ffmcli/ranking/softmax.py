"""--solver softmax: learns to tell each event's item from sampled others, by the user's history.

The model that it gives is an ordinary ranking model, in which a user's vector is that of their
history. docs/ranking.md gives the reasons for the constants.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ffmcli.model.event_log import EventLog
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.ranking import HistoryState, RankingState
from ffmcli.model.terms.pair_scores import PairScores, pair_codes
from ffmcli.model.weights import Weights
from ffmcli.native.history import BIAS, FIRST_FACTOR, TREND, HistoryLearner, unit_contexts
from ffmcli.options.options import Schedule
from ffmcli.ranking.check_set import Blend, CheckSet, draw_items, popularity
from ffmcli.ranking.histories import clock_of, context_vectors, pair_scores, trends
from ffmcli.ranking.problem import confidences
from ffmcli.ranking.sequences import Sequences, history_bounds
from ffmcli.ranking.validation import ListMeasures, ListValidator
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.training.plan import Plan
from ffmcli.training.solvers.base import RowsDone, Solver
from ffmcli.training.solvers.snapshot import Snapshot
from ffmcli.util.arrays import F32, F64, I64, spans
from ffmcli.util.workers import ordered_map

LAGS, OLDER_WEIGHT = 30, 0.3
SHARPNESS, DROPOUT = 1 / 0.3, 0.3
SIDE_LENGTH = 0.7  # of a usual item's side features together, where its id has 1
OWN_RATE_SHARE, ACCUMULATOR_START = 0.3, 0.1
NEGATIVES, BATCH_SIZES, FEWEST_BATCHES = 512, (32, 256), 200
WINDOW = 8  # neighbouring events of a user go into one batch, since they share their history
BATCHES_A_JOB = 16
# Training stops when the check set gains less than this over at least so many epochs and batches.
LEAST_GAIN, PATIENCE, PATIENCE_BATCHES = 0.02, 2, 600
UNCHECKED_EPOCHS = 15  # for a log that is too small for a check set


def learn_batch(
    learner: HistoryLearner,
    events: I64,
    draws: I64,
    weights: F32 | float,
    repeats: bool,
    seed: int,
) -> float:
    """Find the gradients of the sampled softmax's loss, and return that loss.

    The negatives are drawn by the root of popularity, which is also each item's prior odds. So the
    usual correction for their sampling is the same for all items, and drops out.
    """
    negatives, counts = np.unique(draws, return_counts=True)
    contexts, items, others = learner.forward(events, negatives.astype(np.uint32), seed)
    others[:, BIAS] += np.log(counts)
    odds = contexts @ others.T
    np.exp(odds, out=odds)
    learner.drop_false_negatives(odds, not repeats)
    scores = np.einsum("ij,ij->i", contexts, items)
    wrong = odds @ np.ones(len(negatives), np.float32)
    totals = wrong + np.exp(scores)
    shares = (weights / totals)[:, None]
    pulls = -wrong[:, None] * shares
    learner.backward(
        shares * (odds @ others) + pulls * items, pulls * contexts, odds.T @ (shares * contexts)
    )
    return float(np.sum(weights * (np.log(totals) - scores), dtype=np.float64))


class SoftmaxSolver(Solver):
    def __init__(
        self,
        plan: Plan,
        sequences: Sequences,
        validator: ListValidator | None,
        state: RankingState,
        schedule: Schedule,
        room: int,
        old: Model | None,
        stops_itself: bool,
    ) -> None:
        """It starts anew even if there is an `old` model, whose events are among the others."""
        log, settings = sequences.log, plan.settings
        histories = log.histories
        super().__init__(plan, old, len(histories.items), validator is not None)
        self.sequences, self.validator, self.state = sequences, validator, state
        self.schedule, self.room, self.stops_itself = schedule, room, stops_itself
        self.rng = np.random.default_rng(settings.seed)
        self.check = CheckSet(histories, len(log.items), bool(settings.repeats), self.rng)
        self.clock, self.qualities = clock_of(histories), list[float]()
        self.is_last_epoch = False  # of a run that stops by itself; it learns the check set too
        self.blend: Blend | None = None  # for the present weights
        self.best: Snapshot | None = None
        self.batch_size = int(np.clip(self.rows // FEWEST_BATCHES, *BATCH_SIZES))
        self.confidences = None
        if histories.weights is not None:
            self.confidences = confidences(histories.weights, sequences.weight_unit)
        self.choose_features()
        self.start()

    def choose_features(self) -> None:
        """Number those that learn, and scale the side features."""
        sequences = self.sequences
        sides = [rows.within(~sequences.unused) for rows in (sequences.log.items, sequences.others)]
        scales = np.ones(len(sequences.is_key), np.float32)
        for rows in sides:
            side = rows.within(~sequences.is_key)
            squares = np.square(side.values, dtype=np.float64).sum() / max(len(rows), 1)
            scales[side.features] = SIDE_LENGTH / math.sqrt(squares or 1)
        rows = SparseRows.joined(sides)
        self.features, numbers = np.unique(rows.features, return_inverse=True)
        self.scales = scales[self.features]
        self.feature_rows = SparseRows.of(rows.counts, numbers, rows.values * self.scales[numbers])

    def start(self) -> None:
        sequences, settings, rows = self.sequences, self.plan.settings, self.feature_rows
        histories, factors = sequences.log.histories, slice(FIRST_FACTOR, settings.factors)
        self.table = np.zeros((len(self.features), 2, settings.width), np.float32)
        shape = len(self.table), 1, settings.factors - FIRST_FACTOR
        self.table[:, :, factors] = settings.init_scale * self.rng.standard_normal(shape, "f4")
        self.lags = np.zeros((LAGS + 2, settings.width), np.float32)
        self.lags[:LAGS, factors] = 1 / np.arange(1, LAGS + 1)[:, None]
        self.lags[LAGS, factors] = OLDER_WEIGHT
        self.lags[LAGS + 1, factors] = self.rng.standard_normal(shape[2])
        sums = np.full((len(self.table), 3), ACCUMULATOR_START, np.float32)
        lag_sums = np.full(LAGS + 2, ACCUMULATOR_START, np.float32)
        bounds = history_bounds(histories)
        other_rows = sequences.other_rows + np.uint32(len(sequences.log.items))
        self.idle_learners = [
            HistoryLearner(
                self.table,
                sums,
                self.lags,
                lag_sums,
                rows.offsets,
                rows.features,
                rows.values,
                histories.items,
                *bounds,
                other_rows,
                size=self.batch_size,
                negatives=NEGATIVES,
                rate=settings.learning_rate,
                own_rate=OWN_RATE_SHARE * settings.learning_rate,
                lag_rate=settings.learning_rate,
                dropout=DROPOUT,
                sharpness=SHARPNESS,
            )
            for _ in range(sequences.threads)
        ]

    @property
    def prior(self) -> F64:
        """The log of each item's odds, which its learned score is added to."""
        learned = self.sequences.log.histories if self.is_last_epoch else self.check.rest
        return popularity(learned, len(self.sequences.log.items)) / 2

    def learn(self, windows: I64, total_odds: F64, seed: int) -> float:
        """Take a step for each batch of the events in these windows, and return their loss."""
        rng, repeats = np.random.default_rng(seed), bool(self.plan.settings.repeats)
        events = (windows[:, None] + np.arange(WINDOW)).ravel()
        events = events[(events >= 0) & (events < self.rows)]
        if not self.is_last_epoch:
            events = events[~self.check.is_held[events]]
        batches = [*spans(len(events), self.batch_size)]
        draws = draw_items(total_odds, (len(batches), NEGATIVES), rng)
        learner, loss = self.idle_learners.pop(), 0.0
        with np.errstate(all="ignore"):
            for batch, own_draws in zip(batches, draws, strict=True):
                own, own_seed = events[batch], int(rng.integers(2**63))
                weights = 1.0 if self.confidences is None else self.confidences[own]
                loss += learn_batch(learner, own, own_draws, weights, repeats, own_seed)
                learner.step()
        self.idle_learners.append(learner)
        return loss

    def epoch(self, progress: RowsDone) -> float:
        self.is_last_epoch = self.stops_itself and self.has_levelled_off()
        self.blend = self.fitted_blend() if self.is_last_epoch else None
        self.is_done = self.is_last_epoch
        windows = WINDOW * self.rng.permutation(self.rows // WINDOW + 2)
        windows -= self.rng.integers(WINDOW)
        parts = spans(len(windows), BATCHES_A_JOB * self.batch_size // WINDOW)
        jobs = zip(parts, itertools.count(int(self.rng.integers(2**62))))
        total_odds, loss = np.cumsum(np.exp(self.prior)), 0.0

        def learn(job: tuple[slice, int]) -> tuple[int, float]:
            part, seed = job
            return part.stop * WINDOW, self.learn(windows[part], total_odds, seed)

        for done, own in ordered_map(learn, jobs, self.sequences.threads):
            loss += own
            progress(min(done, self.rows))
        self.epochs += 1
        if self.stops_itself and not self.is_last_epoch and math.isfinite(loss):
            quality = self.check.quality(*self.check_vectors()) if len(self.check) else 0
            self.qualities.append(quality)
        return loss / (self.rows if self.is_last_epoch else len(self.check.rest.items))

    def has_levelled_off(self) -> bool:
        epochs = len(self.qualities)
        if epochs + 1 >= (self.plan.epochs if len(self.check) else UNCHECKED_EPOCHS):
            return True
        patience = max(PATIENCE, -(-PATIENCE_BATCHES * self.batch_size // self.rows))
        if epochs <= patience or not len(self.check):
            return False
        return max(self.qualities[-patience:]) <= (1 + LEAST_GAIN) * max(self.qualities[:-patience])

    def row_vectors(self) -> F32:
        """Of the items, and then of the contexts' other features: as history, and as target."""
        sums = self.feature_rows.sums(self.table.reshape(len(self.table), -1))
        return sums.reshape(len(sums), 2, -1)

    def check_vectors(self) -> tuple[F32, F32]:
        """The contexts of the check set's users, and all items as targets."""
        sequences, earlier, vectors = self.sequences, self.check.earlier, self.row_vectors()
        count, offsets = len(sequences.log.items), earlier.offsets
        as_history = np.ascontiguousarray(vectors[:count, 0])
        contexts = unit_contexts(as_history, self.lags, earlier.items, offsets[:-1], offsets[1:])
        contexts *= SHARPNESS
        if len(sequences.other_rows):
            last = sequences.log.histories.offsets[self.check.users + 1] - 1
            contexts += vectors[count + sequences.other_rows[last], 1]
        contexts[:, BIAS], contexts[:, TREND] = 1, 0
        targets = vectors[:count, 1].copy()
        targets[:, BIAS] += popularity(self.check.rest, count) / 2
        return contexts, targets

    def fitted_blend(self) -> Blend:
        return self.check.blend(*self.check_vectors(), self.clock, self.sequences.weight_unit)

    def model_for(self, log: EventLog) -> Model:
        """The users' vectors, and what is popular, follow from this log."""
        self.blend = blend = self.blend or self.fitted_blend()
        sequences, vocabulary, histories = self.sequences, self.plan.vocabulary, log.histories
        users, items = (
            rows.within(sequences.is_key).features for rows in (log.contexts, log.items)
        )
        clock = clock_of(histories)
        history = HistoryState(
            np.ascontiguousarray(self.row_vectors()[: len(items), 0]),
            self.lags.copy(),
            blend.history * SHARPNESS,
            np.array(blend.pairs, np.float32),
            clock,
        )
        table = np.zeros((len(vocabulary), self.table.shape[2]), np.float32)
        table[self.features] = self.table[:, 1] * self.scales[:, None]
        table[:, BIAS] *= blend.history
        others = np.unique(sequences.others.features)
        table[others, FIRST_FACTOR:] *= blend.history
        table[others, :FIRST_FACTOR] = 0
        counts = popularity(histories, len(items))
        table[items, BIAS] += blend.history * self.prior + blend.popularity * counts
        table[items, TREND] = blend.trend * trends(histories, clock, len(items))
        table[users] = context_vectors(history, histories)
        # An unknown user has no history, and an unknown item the bias of the rarest ones.
        user_pool, item_pool = vocabulary.pools[vocabulary.fields[[users[0], items[0]]]]
        table[user_pool] = context_vectors(history, histories.take(np.array([len(users)])))
        table[item_pool, BIAS] = table[items[counts == counts.min()], BIAS].mean()
        weights = Weights(np.zeros(1), np.zeros((len(table), 1), np.float32), table[:, None, None])
        state = replace(self.state, log=log, history=history)
        model = replace(self.plan.model_with(weights, self.epochs), ranking=state)
        if not self.plan.settings.repeats:
            return model
        vectors = table[users], log.items.sums(table)
        scores = pair_scores(history, histories, *vectors, sequences.weight_unit)
        pairs = pair_codes(users[scores.row_of()], items[scores.features])
        term = PairScores.of(len(table), users, items, pairs, scores.values)
        return replace(model, further_terms=(term,))

    def model(self) -> Model:
        """It keeps the events that were held out for validation too."""
        assert self.state.log
        return self.model_for(self.state.log)

    def measure(self, metrics: Sequence[Metric]) -> ListMeasures:
        assert self.validator
        model = self.model_for(self.sequences.log)
        values = self.validator.values(model, metrics, self.sequences.threads)
        return ListMeasures(values, self.validator.popular(metrics))

    def measure_training_sample(self) -> ListMeasures:
        return ListMeasures()

    def advice_on_failure(self) -> str:
        return f"a smaller -r (it was {self.plan.settings.learning_rate:g})"

    def remember(self) -> None:
        self.best = self.best or Snapshot([self.table, self.lags], self.room, self.schedule.tmp_dir)
        self.best.take()
        self.best_epoch = self.epochs

    def restore(self) -> None:
        assert self.best
        self.best.restore()
        self.epochs, self.blend = self.best_epoch, None

    def close(self) -> None:
        if self.best:
            self.best.close()
