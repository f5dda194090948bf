"""Scores a source with a model, a block at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ffmcli.data.checks import BadRowPolicy, RowValidator, check_any_good
from ffmcli.data.moved_fields import FieldCheck
from ffmcli.data.row_keys import key_reader
from ffmcli.drift.changes import ColumnRecords, Drift
from ffmcli.drift.reference import Reference
from ffmcli.drift.watching import Alerts, Watch
from ffmcli.io.row_weights import RowWeights
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model_io.naming import optional_encoding
from ffmcli.options.options import RowOptions
from ffmcli.rows.rows import Block, Rows, Source
from ffmcli.rows.splits import group_numbers
from ffmcli.scoring.meter import SCORES_AT_ONCE, Meter
from ffmcli.util.arrays import F64, U64, spans
from ffmcli.util.errors import DataError, ModelError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import MODEL, Ledger
from ffmcli.util.workers import ordered_map

if TYPE_CHECKING:  # only for evaluating, and predict must start quickly
    from ffmcli.scoring.row_log import RowLog
    from ffmcli.scoring.segments import Segmenter

FEWEST_ROWS_JUDGED, MOST_UNSEEN = 200, 0.99
FEW_OUTPUTS = 4  # with more, a source's block would give too many scores
OVERFLOW = "the score overflows: the row's values are too large, or the model is damaged"


@dataclass(frozen=True)
class Scored:
    rows: Rows
    block: Block
    scores: F64  # NaN for a bad row
    text: bytes = b""
    groups: F64 | None = None
    segment_keys: U64 | None = None
    original: Rows | None = None  # with the fields that the model ignores


def label_range(model: Model) -> tuple[float, float]:
    labels = model.labels
    if not math.isfinite(labels.highest - labels.lowest):
        raise ModelError(
            "--clip needs the range of the training labels, which this model, or one that it "
            "continues, did not keep; train it anew"
        )
    return labels.lowest, labels.highest


def score_rows(model: Model, rows: Rows, validator: RowValidator) -> Scored:
    validator.check(rows)
    if validator.ignored_fields is not None:
        rows.drop_fields(validator.ignored_fields)
    block = model.vocabulary.pack(rows)
    scores = model.scores(block)
    if not np.isfinite(scores).all():
        rows.reject(~np.isfinite(scores.sum(axis=1)), lambda _: OVERFLOW)
    if rows.bad is not None:
        scores[rows.bad] = np.nan
    return Scored(rows, block, scores)


def deviations(model: Model, scored: Scored, raw: bool) -> F64:
    """Each prediction's standard deviation; NaN for a bad row."""
    return np.where(np.isnan(scored.scores), np.nan, model.deviations(scored.block, raw))


@dataclass
class ScoreTotals:
    """What scoring has met. Totals add up over a cluster's parts."""

    meter: Meter
    rows: int = 0
    skipped: int = 0
    labelled: int = 0
    entries: int = 0
    unseen: int = 0
    pooled: int = 0  # a table's unseen cells that its encoding gave a pool
    log: "RowLog | None" = None  # for a job that goes over the scored rows again
    segmenter: "Segmenter | None" = None  # for the log
    notable_labels: set[float] = field(default_factory=set)  # see `Task.notable_labels`

    def add(self, scored: Scored) -> None:
        rows = scored.rows
        self.rows += len(rows)
        self.skipped += 0 if rows.bad is None else int(rows.bad.sum())
        self.entries += int(np.count_nonzero(rows.values))
        self.unseen += scored.block.unseen
        if rows.labels is not None:
            good = ~np.isnan(rows.labels + scored.scores[:, 0])
            labels, weights = scored.block.take(good).targets()
            outcome = scored.scores[good], labels, weights
            groups = None if scored.groups is None else scored.groups[good]
            self.meter.add(*outcome, groups)
            if self.log is not None:
                marks = None
                if self.segmenter and scored.segment_keys is not None:
                    marks = self.segmenter.mark(scored.original or rows, good, scored.segment_keys)
                self.log.add(good, outcome, groups, marks)
            self.labelled += len(labels)
            self.notable_labels.update(self.meter.settings.task.notable_labels(rows.labels[good]))
        elif self.log is not None:
            self.log.skip(len(rows))

    def merge(self, other: "ScoreTotals") -> None:
        self.meter.merge(other.meter)
        self.notable_labels |= other.notable_labels
        for name in ("rows", "skipped", "labelled", "entries", "unseen", "pooled"):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    @property
    def label_conflict(self) -> str | None:
        return self.meter.settings.task.label_conflict(self.notable_labels)

    def values(self) -> dict[str, float]:
        """The metrics, if the rows had labels that suit the task."""
        return self.meter.values() if self.labelled and not self.label_conflict else {}

    def report_rows(self, listener: Listener) -> None:
        skipped = f", and wrote nan for {self.skipped:,}" if self.skipped else ""
        listener.note(f"scored {counted(self.rows - self.skipped, 'row')}{skipped}")

    def check_knows_some(self, name: str) -> None:
        """Refuse rows that are all unseen, since they would all get the same prediction."""
        unknown = self.unseen + self.pooled
        if self.rows >= FEWEST_ROWS_JUDGED and unknown > MOST_UNSEEN * self.entries:
            raise DataError(
                f"{name}: {unknown / self.entries:.0%} of the entries were unseen in training, "
                "so the model knows nothing of these rows; are they numbered or spelled like the "
                "training data, and is this the right model?"
            )

    def report_unseen(self, listener: Listener) -> None:
        if not self.unseen:
            return
        share = self.unseen / self.entries
        message = (
            f"{self.unseen:,} of {self.entries:,} entries ({share:.1%}) were unseen in training"
        )
        if share > 0.5:
            listener.warn(f"{message}; is this data numbered like the training data?")
        else:
            listener.note(message)


class Scoring:
    """One pass over a source."""

    def __init__(
        self,
        model: Model,
        options: RowOptions,
        listener: Listener,
        metrics: Sequence[Metric] = (),
        reads_labels: bool = True,
        reports_unseen: bool = True,
        memory: Ledger | None = None,
        is_strict: bool = True,
        most_all_bad: float = 0,
        alerts: Alerts | None = None,
    ) -> None:
        """Rows need labels if `metrics` are asked for. `memory` is the job's ledger.

        If it `is_strict`, moved fields and many rows of which the model knows nothing are errors.
        So is a source of more than `most_all_bad` rows that are all skipped. With `alerts`,
        the source may never end, so a field that changes is named on the way.
        """
        self.is_strict, self.most_all_bad = is_strict, most_all_bad
        self.model, self.options, self.listener = model, options, listener
        self.validator = RowValidator.of(model, needs_labels=bool(metrics))
        settings = model.settings
        self.reads_labels = reads_labels and settings.task.has_row_loss
        self.reports_unseen = reports_unseen
        loss = settings.task.metrics[:1] if self.reads_labels else ()
        self.totals = ScoreTotals(Meter(settings, metrics or loss, options))
        self.memory = memory or options.new_ledger()
        if not memory:
            self.memory.record(MODEL, model.resident_bytes)
        self.limits = label_range(model) if options.clip else None
        self.drift: Drift | None = None  # once a source has ended
        self.watch = None
        if reports_unseen and is_strict:
            reference = Reference.of(model, optional_encoding(model))
            self.watch = reference and Watch(reference, alerts)

    def columns(self) -> ColumnRecords:
        return self.drift.records() if self.drift else {}

    def run(
        self, source: Source, to_text: Callable[[Scored], bytes] | None = None
    ) -> Iterator[Scored]:
        """Yield blocks in input order. The worker threads make their `text`."""

        def score(job: Callable[[], Rows]) -> Scored:
            rows = job() if self.reads_labels else replace(job(), labels=None)
            groups = group_numbers(group_reader.keys(rows)) if group_reader else None
            keys = segmenter.reader.keys(rows) if segmenter else None
            original = replace(rows) if segmenter else None
            scored = score_rows(self.model, rows, self.validator)
            if self.limits:
                scored.scores.clip(*self.limits, out=scored.scores)
            scored = replace(scored, groups=groups, segment_keys=keys, original=original)
            return replace(scored, text=to_text(scored)) if to_text else scored

        options, segmenter, group_reader = self.options, self.totals.segmenter, None
        if options.group and self.validator.needs_labels:
            named = self.model.vocabulary.names is not None
            group_reader = key_reader(source, options.group, "--group", named)
        policy = BadRowPolicy(options.on_error, self.listener)
        field_check = FieldCheck(source.name, policy.skip)
        weights = RowWeights(options.weights) if options.weights else None
        jobs, outputs = source.jobs(), self.model.settings.outputs
        if outputs > FEW_OUTPUTS:
            blocks = (job() for job in jobs)
            size = SCORES_AT_ONCE // outputs
            jobs = (partial(rows.take, part) for rows in blocks for part in spans(len(rows), size))
        for scored in ordered_map(score, jobs, self.memory.claim_readers(options.thread_count)):
            policy.admit(scored.rows)
            if self.is_strict and self.model.needs_fields:
                field_check.add(scored.rows, self.model.vocabulary)
            yield scored
            if weights:
                scored.block.scale_weights(weights.take(len(scored.block)))
            self.totals.add(scored)
            if self.watch:
                self.watch.add(scored.rows, source.name, self.listener)
            self.listener.progress("scoring", policy.rows, None)
        self.totals.pooled += source.pooled_entries
        if policy.rows > self.most_all_bad:
            check_any_good(source.name, policy.rows, policy.skipped)
        if self.reports_unseen and self.is_strict:
            self.totals.check_knows_some(source.name)
        if self.watch:
            source.leave_unseen_to_caller()
        policy.finish(source)
        if self.watch:
            self.drift = self.watch.finish(source.name, self.listener)
        if weights:
            weights.finish()
        if self.validator.needs_labels and not self.totals.labelled:
            raise DataError(f"{source.name} has no labelled rows")
        if conflict := self.totals.label_conflict:
            if self.validator.needs_labels:
                raise DataError(f"{source.name} {conflict}")
            self.listener.note(f"no loss is given: {source.name} {conflict}")
        for reader in filter(None, [group_reader, segmenter.reader if segmenter else None]):
            reader.finish()
        if self.reports_unseen:
            self.totals.report_unseen(self.listener)
