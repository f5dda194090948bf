"""Scores each row and then learns from it, with the table and the row loop that `train` uses.

Upkeep such as pruning falls due by the rows learned from, and never by blocks or threads. So the
model does not depend on how the stream arrives, or on where it was saved and continued.
"""

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np

from ffmcli.data.checks import RowValidator
from ffmcli.data.moved_fields import FieldCheck
from ffmcli.model.kinds import FM
from ffmcli.model.model import Model
from ffmcli.model.weights import Weights
from ffmcli.native.stream import Outliers
from ffmcli.options.options import Options
from ffmcli.rows.recency import CHECKS, Recency, forgotten_until, with_reading
from ffmcli.rows.rows import Rows
from ffmcli.rows.vocabulary import field_ids
from ffmcli.training.defaults import rounded, target_scale
from ffmcli.training.online.admission import why_too_large, why_wild
from ffmcli.training.online.first_look import LOOKS, FirstRows, better_start
from ffmcli.training.online.growing import GrowingModel
from ffmcli.training.online.label_checks import NegativeLabels, StuckLabels
from ffmcli.training.online.progress import ProgressiveLoss
from ffmcli.training.online.starting import RATE_FACTOR, for_first_row
from ffmcli.training.online.vocabulary import Lookup
from ffmcli.training.online.warm_up import WARM_UP_ROWS, capped_moments, capped_weights
from ffmcli.util.arrays import F64, UNKNOWN, pieces
from ffmcli.util.errors import TrainingError
from ffmcli.util.listeners import Progress

EVICTED_SHARE = 1 / 16  # at once, so that a pass over the model is paid for by many new features
DECAYS = 8  # within a half-life
ROWS_BETWEEN_CHECKS = 1 << 14  # of the names' memory
# A regression learns only its mean from its first rows. Then its scale follows the labels, each
# time that the rows have doubled.
SCALE_SETTLES, MOST_RESCALING = 1 << 16, 4
LARGEST_LABEL, LARGEST_VALUE = 1e30, 1e9  # one row beyond these would ruin the model


class RefusedRowError(Exception):
    """The model cannot learn from the next row without harm, and has not changed."""


def cause_of(cause: str, _row: int) -> str:
    return cause


class OnlineLearner(GrowingModel):
    def __init__(
        self, options: Options, old: Model | None = None, classes: tuple[float, ...] = ()
    ) -> None:
        self.progress, self.checked_at = ProgressiveLoss(), -math.inf
        self.start(options, old, classes)
        self.given_options = options
        self.stuck_labels = StuckLabels(self.settings.task, self.labels)
        self.negative_labels = NegativeLabels(self.settings.task)
        # A table's encoding has decided on its ids and scales.
        self.first_rows = None if self.clock or self.columns else FirstRows()

    def start(self, options: Options, old: Model | None, classes: tuple[float, ...] = ()) -> None:
        super().__init__(options, old, classes)
        self.part_rows = ROWS_BETWEEN_CHECKS
        settings = self.settings
        self.outliers = Outliers(
            settings.task.has_unbounded_labels,
            not settings.norm,
            settings.weights_are_counts,
            settings.trials,
        )
        self.first_labels: list[float] = []
        self.first_weights: list[float] = []

    @property
    def validator(self) -> RowValidator:
        settings, vocabulary = self.settings, self.vocabulary
        may_choose_fm = self.may_choose_fm
        by_field = (settings.model.is_field_aware and not may_choose_fm) or vocabulary.per_field_ids
        needs_fields = by_field or bool(settings.ignored_fields)
        has_pools = settings.min_count > 1 or bool((vocabulary.pools != UNKNOWN).any())
        needs_fields |= has_pools and len(vocabulary.field_ids) > 0
        ignored = None
        if settings.ignored_fields:
            ignored = field_ids(settings.ignored_fields, vocabulary.field_names is not None)
        task, classes = settings.task, settings.classes
        return RowValidator(task, False, needs_fields, classes, ignored, may_choose_fm)

    @property
    def may_choose_fm(self) -> bool:
        """Whether no model was asked for, and no row has decided on one."""
        return "model" not in self.options.given and not self.clock

    def meet_rows_without_fields(self, rows: Rows) -> None:
        self.validator.check(rows)  # again, since rows with fields may have come in between
        if self.may_choose_fm and len(rows.ids) and not rows.has_tentative_form:
            self.given_options = self.given_options.updated(model=FM)
            self.start(self.given_options, None, self.settings.classes)

    def forget(self, now: float) -> None:
        until = forgotten_until(self.settings.forget_after, self.timeline, self.clock, now)
        is_stale = self.vocabulary["usage"]["last_seen"] <= until
        if is_stale.any():
            self.keep(~(is_stale & self.vocabulary.removable()))

    def watch_time(self) -> None:
        """Drop stale features, if --forget-after is a time and a check is due."""
        span, now = self.settings.forget_after, time.time()
        if span.seconds and now >= self.checked_at + span.seconds / CHECKS:
            self.timeline, self.checked_at = with_reading(self.timeline, span, self.clock, now), now
            self.forget(now)

    @property
    def is_warming_up(self) -> bool:
        is_new = len(self.first_labels) == self.clock < WARM_UP_ROWS
        return self.settings.task.has_unbounded_labels and is_new and not len(self.vocabulary)

    def rows_until_due(self) -> int:
        """How many may be learned from before `after_rows` has work."""
        settings, clock = self.settings, self.clock
        periods = [ROWS_BETWEEN_CHECKS, self.forgetting_period, self.decay_period]
        if self.first_rows:
            periods += LOOKS
        if settings.task.scales_target and clock < SCALE_SETTLES:
            periods.append(1 << max(clock.bit_length() - 1, 0))
        return min(period - clock % period for period in periods if period)

    @property
    def forgetting_period(self) -> int:
        return -(-self.settings.forget_after.rows // CHECKS)

    @property
    def decay_period(self) -> int:
        if not self.settings.solver.is_adaptive:
            return 0
        return -(-self.settings.half_life // DECAYS)

    def look_at_first_rows(self, rows: FirstRows) -> None:
        settings, vocabulary, options = self.settings, self.vocabulary, self.given_options
        has_scales, is_split = vocabulary.scales is not None, vocabulary.per_field_ids
        if model := better_start(rows, options, settings.classes, has_scales, is_split):
            ignored, rate = settings.ignored_fields, model.settings.learning_rate
            if settings.solver.is_adaptive:
                rate = options.learning_rate or RATE_FACTOR * rate
            own = replace(model.settings, ignored_fields=ignored, learning_rate=rate)
            labels = replace(model.labels, rows=self.clock)
            kept = self.weight_sums, self.watch.recent, self.provenance
            self.start(options, replace(model, settings=own, labels=labels))
            self.weight_sums, self.watch.recent, self.provenance = kept
            self.progress.forget_until(self.clock)
        if self.clock == LOOKS[-1]:
            self.first_rows = None

    def after_rows(self) -> None:
        if self.first_rows and self.clock in LOOKS:
            self.look_at_first_rows(self.first_rows)
        settings, clock, vocabulary = self.settings, self.clock, self.vocabulary
        if self.forgetting_period and clock % self.forgetting_period == 0:
            self.forget(0)
        if self.decay_period and clock % self.decay_period == 0:
            self.table.decay_bias(0.5 ** (self.decay_period / settings.half_life))
        if clock % ROWS_BETWEEN_CHECKS == 0:
            self.usual_name_bytes = vocabulary.name_bytes // max(len(vocabulary), 1)
        has_doubled = clock.bit_count() == 1 and not self.is_warming_up
        follows_labels = settings.task.scales_target and not settings.has_offset
        if follows_labels and clock <= SCALE_SETTLES and has_doubled:
            scale, before = target_scale(self.labels, settings.linear), settings.target_scale
            if len(vocabulary):  # so that one outlier does not undo the model
                scale = min(max(scale, before / MOST_RESCALING), before * MOST_RESCALING)
            self.change(replace(settings, target_scale=rounded(scale)))

    def run(self, found: Lookup, labels: F64) -> F64:
        """Learn until a row is wild or may not fit, and return the scores of the rows taken."""
        vocabulary, limit = self.vocabulary, self.limit
        clock, period = self.clock, self.decay_period
        needed = min(len(vocabulary) + len(found.keys), limit)
        if needed > self.capacity:
            capacity = self.capacity_for(needed, self.present_record_bytes)
            vocabulary.reserve(capacity)
            self.table.reserve(capacity)
            self.capacity = capacity
        turn = clock // period if period else 0
        idle_before = turn * period + 1 if turn else 0
        if self.is_warming_up:
            limit = 0
        with self.changing():
            packed = vocabulary.pack(found, labels, self.totals, limit, idle_before, self.outliers)
            self.table.extend(self.table_view())
        if len(packed.idle):  # accumulators decay when they are next used
            turns = turn - np.maximum(packed.idle[:, 1] - 1, 0) // period
            self.table.decay(packed.idle[:, 0], 0.5 ** (turns * period / self.settings.half_life))
        scores, block = np.empty((len(packed.block), self.settings.outputs)), packed.block
        self.table.learner().learn_in_order(block.words, block.starts, scores, clock)
        return scores[packed.scored]

    def prepare_for(self, row: Rows) -> None:
        """Add the row's fields, and make room for its features, or else refuse it."""
        settings, vocabulary = self.settings, self.vocabulary
        if not (len(vocabulary) or len(vocabulary.field_ids)) and row.values.any():
            self.has_fields = row.fields is not None
            settings = for_first_row(settings, self.options, row)
        new_fields = np.empty(0, np.int64)
        if self.has_fields and row.fields is not None:
            new_fields = vocabulary.new_fields(row)
        new_features = vocabulary.look_up(row, self.has_fields).new_in_first_row
        if why := why_too_large(self, settings, new_features, len(new_fields)):
            raise RefusedRowError(why)
        if len(new_fields):
            self.add_fields(settings, row, new_fields)
        else:
            self.change(settings)
        found, limit = vocabulary.look_up(row, self.has_fields), self.limit
        if len(vocabulary) + found.new_in_first_row > limit:
            count = limit - max(int(EVICTED_SHARE * limit), found.new_in_first_row)
            self.keep(self.survivors(count, found.features[found.features != UNKNOWN]))

    def advance(self, rows: Rows, labels: F64) -> F64:
        """Take at least one of the rows, and return the scores of those taken."""
        vocabulary, learns = self.vocabulary, ~np.isnan(labels)
        row = rows.take(slice(0, 1))
        scaled = vocabulary.look_up(row, self.has_fields).rows if vocabulary.field_scales else row
        if learns[0] and (why := why_wild(self, self.outliers, scaled, labels[0])):
            raise RefusedRowError(why)
        found = vocabulary.look_up(rows, self.has_fields)
        plain = found.first_with_new_field(learns)
        if learns.any() and (not len(vocabulary) or self.weight_sums[1] < WARM_UP_ROWS):
            plain = int(np.argmax(learns))
        if learns[0] and len(vocabulary) + found.new_in_first_row > self.limit:
            plain = 0
        if plain:
            if plain < len(rows):
                found = vocabulary.look_up(rows.take(slice(0, plain)), self.has_fields)
            return self.run(found, labels[:plain])
        # This row changes more than weights, so it is scored first, as one without a label is.
        was_warming_up, sums = self.is_warming_up, self.weight_sums
        scores = self.run(vocabulary.look_up(row, self.has_fields), np.full(1, np.nan))
        self.prepare_for(row)
        self.run(vocabulary.look_up(row, self.has_fields), labels[:1])
        if sums[1] < WARM_UP_ROWS:
            self.add_first_weight(1 if row.weights is None else float(row.weights[0]), *sums)
        if was_warming_up:
            self.add_first_label(labels[0])
        return scores

    def add_first_weight(self, weight: float, total: float, rows: float) -> None:
        """Count a weight during the warm-up. `total` and `rows` are the sums before it."""
        if len(self.first_weights) != int(rows):  # of an earlier run, only the mean is known
            self.first_weights = [total / rows for _ in range(int(rows))]
        self.first_weights.append(weight)
        weights = capped_weights(self.first_weights)
        self.totals["weight_squares"] = sum(each * each for each in weights)
        self.weight_sums = sum(weights), len(weights)

    def add_first_label(self, label: float) -> None:
        self.first_labels.append(label)
        for name, value in vars(capped_moments(self.first_labels)).items():
            self.totals[name] = value
        bias = self.settings.task.starting_bias(self.labels, 1)
        self.table.start(bias if self.settings.linear else 0, 1)

    def check(self, rows: Rows) -> None:
        """Mark the bad rows. Any thread may call this, before `learn`."""
        validator = self.validator
        validator.check(rows)
        if validator.ignored_fields is not None:
            rows.drop_fields(validator.ignored_fields)
        is_raw = not self.settings.norm and self.vocabulary.scales is None
        if is_raw and (large := np.abs(rows.values) > LARGEST_VALUE).any():
            cause = "a value is above 1e9, which is too large without --norm"
            rows.reject(np.bincount(rows.row_of(), large, len(rows)) > 0, lambda _: cause)
        if rows.labels is not None:
            why = "the label is too large for 32-bit weights; keep it below 1e30"
            rows.reject(np.abs(rows.labels) >= LARGEST_LABEL, lambda _: why)

    def check_fields(self, rows: Rows, check: FieldCheck) -> None:
        """Call this in order, before `learn`. A table's fields are found by name."""
        if not (check.is_done or self.columns) and self.validator.needs_fields:
            check.add(rows, self.vocabulary.named_view())

    def labels_of(self, rows: Rows) -> F64:
        """Return the labels, with NaN for a row that is not learned from."""
        if rows.labels is None:
            return np.full(len(rows), np.nan)
        labels = np.array(self.settings.task.canonical_labels(rows.labels))
        if rows.bad is not None:
            labels[rows.bad] = np.nan
        if rows.weights is not None:
            labels[rows.weights == 0] = np.nan
        return labels

    def learn(self, rows: Rows, stops_at_bad_row: bool) -> F64:
        """Return each row's scores before it was learned from, or NaN for a bad one.

        Rows that would harm the model are marked as bad. If this stops at a bad row, it returns
        the scores of those before it.
        """
        self.check_sound()
        if rows.fields is None and self.settings.model.is_field_aware:
            self.meet_rows_without_fields(rows)
        self.negative_labels.check(rows)
        count, labels = len(rows), self.labels_of(rows)
        if stops_at_bad_row and rows.bad is not None:
            count = int(np.argmax(rows.bad))
        scores, done = np.empty((count, self.settings.outputs)), 0
        labelled = np.r_[0, np.cumsum(~np.isnan(labels))]  # before each row
        if labelled[count]:
            self.watch_time()
        while done < count:
            clock = self.clock
            end = int(np.searchsorted(labelled, labelled[done] + self.rows_until_due()))
            end = min(end, done + self.part_rows, count)
            part = rows if end - done == len(rows) else rows.take(slice(done, end))
            try:
                taken = self.advance(part, labels[done:end])
            except RefusedRowError as refusal:
                rows.reject(np.arange(len(rows)) == done, partial(cause_of, str(refusal)))
                if stops_at_bad_row:
                    break
                taken, labels[done] = np.full((1, scores.shape[1]), np.nan), np.nan
            scores[done : done + len(taken)] = taken
            # Rows that were looked up and not taken are looked up again, so offer few more.
            self.part_rows = (
                2 * len(taken) + 16
                if len(taken) < len(part)
                else max(self.part_rows, 2 * len(taken))
            )
            if self.first_rows:
                self.first_rows.add(
                    part.take(slice(0, len(taken))), labels[done : done + len(taken)]
                )
            done += len(taken)
            if self.clock > clock:
                self.after_rows()
        scores = scores[:done] + self.settings.score_shift
        self.record(rows if done == len(rows) else rows.take(slice(0, done)), labels[:done], scores)
        return scores

    def record(self, rows: Rows, labels: F64, scores: F64) -> None:
        """Add the rows' losses, and give the bad ones scores of NaN."""
        if not np.isfinite(scores if rows.bad is None else scores[~rows.bad]).all():
            self.is_sound = False
            raise self.diverged("a score is no longer finite")
        if rows.bad is not None:
            scores[rows.bad] = np.nan
        if (learns := ~np.isnan(labels)).any():
            self.watch.recent.add(rows, np.flatnonzero(learns))
            weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(float)
            with np.errstate(all="ignore"):
                self.progress.add(self.settings, scores[learns], labels[learns], weights[learns])
                self.stuck_labels.add(labels[learns], weights[learns])

    def check_sound(self) -> None:
        if not self.is_sound:
            raise TrainingError(
                "this learner has diverged, or was interrupted in the middle of a change; go on "
                "from the model that it last saved"
            )

    def report(self, seconds: float) -> Progress:
        task = self.settings.task
        overall, recent = map(task.reported_loss, self.progress.means())
        sizes = len(self.vocabulary), self.evicted
        return Progress(self.progress.rows, task.loss_name, overall, recent, *sizes, seconds)

    def diverged(self, what: str) -> TrainingError:
        settings = self.settings
        return TrainingError(
            f"learning diverged by row {self.progress.rows:,}: {what}, so this model is not saved. "
            f"Try a smaller -r (it was {settings.learning_rate:g})"
            + ("" if settings.norm else ", --norm, or values nearer to 1")
        )

    def model(self) -> Model:
        """The model shares the learner's memory, so it is valid only until the next row."""
        self.check_sound()
        model, vocabulary = self.as_stored(), self.vocabulary
        if not len(vocabulary):
            raise TrainingError("there is no model yet: no row has had a label and a feature")
        floats = (array for array in model.arrays if array.dtype.kind == "f")
        if not all(np.isfinite(array[part]).all() for array in floats for part in pieces(array)):
            raise self.diverged("a weight is no longer finite")
        if self.progress.has_diverged(self.settings):
            raise self.diverged("the recent loss is far above a constant's")
        timeline = with_reading(self.timeline, self.settings.forget_after, self.clock, time.time())
        recency = Recency(
            vocabulary["usage"]["last_seen"], timeline, self.weight_sums, self.row_scales
        )
        model = replace(
            model, epochs=max(self.epochs, 1), rare=vocabulary.rare_counts(), recency=recency
        )
        model = replace(model, profile=self.watch.profile(), provenance=self.provenance)
        model = model.scaled(None if vocabulary.scales is None else vocabulary.scales.copy())
        if self.columns:
            assert vocabulary.names is not None
            return self.columns.numbered(model, vocabulary.names)
        if vocabulary.names is None:
            return model
        names = np.array(vocabulary.names, object)
        named = replace(model.vocabulary, names=names, field_names=vocabulary.field_names)
        vars(named).update(pools=vocabulary.pools)
        return replace(model, vocabulary=named)

    def detached_model(self) -> Model:
        model = self.model()
        assert model.recency
        own = model.vocabulary
        vocabulary = replace(
            own, ids=own.ids.copy(), counts=own.counts.copy(), fields=own.fields.copy()
        )
        recency = replace(model.recency, last_seen=model.recency.last_seen.copy())
        weights, sums = (
            each and Weights(*(np.array(array[:]) for array in vars(each).values()))
            for each in (model.weights, model.accumulators)
        )
        assert weights
        return replace(
            model, vocabulary=vocabulary, recency=recency, weights=weights, accumulators=sums
        )
