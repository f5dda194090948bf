"""Scores a source with a model, a block at a time."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ffmcli.core.arrays import F64, spans
from ffmcli.core.errors import DataError
from ffmcli.core.events import Listener
from ffmcli.core.model import Model
from ffmcli.core.options import Options
from ffmcli.core.rows import Block, Rows, Source
from ffmcli.core.workers import ordered_map
from ffmcli.formats.row_weights import RowWeights
from ffmcli.training.metrics import (
    SCORES_AT_ONCE,
    TASK_METRICS,
    Meter,
    chosen_metrics,
    why_undefined,
)
from ffmcli.training.screening import Expectation, Screen

FEW_OUTPUTS = 4  # with more, a source's block would give too many scores


@dataclass
class Scored:
    rows: Rows
    block: Block
    scores: F64  # NaN for a bad row
    text: bytes = b""


def score_rows(model: Model, rows: Rows, expected: Expectation) -> Scored:
    expected.check(rows)
    block = model.vocabulary.pack(rows)
    scores = model.scores(block)
    if not np.isfinite(scores).all():
        rows.reject(
            ~np.isfinite(scores.sum(axis=1)),
            lambda _: (
                "the score overflows: the row's values are too large, or the model is damaged"
            ),
        )
    if rows.bad is not None:
        scores[rows.bad] = np.nan
    return Scored(rows, block, scores)


@dataclass
class Tally:
    """What scoring has met. Tallies add up over a cluster's parts."""

    meter: Meter
    rows: int = 0
    labelled: int = 0
    entries: int = 0
    unseen: int = 0

    def add(self, scored: Scored) -> None:
        rows = scored.rows
        self.rows += len(rows)
        self.entries += len(rows.ids)
        self.unseen += scored.block.unseen
        if rows.labels is not None:
            good = ~np.isnan(rows.labels + scored.scores[:, 0])
            labels, weights = scored.block.take(good).targets()
            self.meter.add(scored.scores[good], labels, weights)
            self.labelled += len(labels)

    def merge(self, other: "Tally") -> None:
        self.meter.merge(other.meter)
        for name in ("rows", "labelled", "entries", "unseen"):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def values(self) -> dict[str, float]:
        """The metrics, if the rows had labels."""
        return self.meter.values() if self.labelled else {}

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
        options: Options,
        listener: Listener,
        metrics: Sequence[str] = (),
        reads_labels: bool = True,
        reports_unseen: bool = True,
        taken: int = 0,
    ) -> None:
        """Rows need labels if `metrics` are asked for. The caller holds `taken` bytes."""
        self.model, self.options, self.listener = model, options, listener
        self.reads_labels, self.reports_unseen = reads_labels, reports_unseen
        self.expected = Expectation.of(model, needs_labels=bool(metrics))
        self.tally = Tally(Meter(model.settings, metrics or [model.settings.loss_name], 1, options))
        spare = options.budget.room(0) - model.resident_bytes - taken
        self.threads = options.budget.readers(options.thread_count, spare // 2)

    def run(
        self, source: Source, spell: Callable[[Scored], bytes] | None = None
    ) -> Iterator[Scored]:
        """Yield blocks in input order. `spell` runs on the worker threads, and fills `text`."""

        def score(job: Callable[[], Rows]) -> Scored:
            rows = job()
            rows.labels = rows.labels if self.reads_labels else None
            scored = score_rows(self.model, rows, self.expected)
            scored.text = spell(scored) if spell else b""
            return scored

        options = self.options
        screen = Screen(options.on_error, self.listener)
        weights = RowWeights(options.weights) if options.weights else None
        jobs, outputs = source.jobs(), self.model.settings.outputs
        if outputs > FEW_OUTPUTS:
            blocks = (job() for job in jobs)
            size = SCORES_AT_ONCE // outputs
            jobs = (partial(rows.take, part) for rows in blocks for part in spans(len(rows), size))
        for scored in ordered_map(score, jobs, self.threads):
            screen.admit(scored.rows)
            yield scored
            if weights:
                scored.block.scale_weights(weights.take(len(scored.block)))
            self.tally.add(scored)
            self.listener.progress("scoring", screen.rows, None)
        screen.finish(source)
        if weights:
            weights.finish()
        if self.expected.needs_labels and not self.tally.labelled:
            raise DataError(f"{source.name} has no labelled rows")
        if self.reports_unseen:
            self.tally.report_unseen(self.listener)


def evaluate(
    model: Model, source: Source, options: Options, listener: Listener, ranks: bool = False
) -> tuple[dict[str, float], Meter]:
    """The metrics asked for, or else all of the task's. With `ranks` the meter keeps the rows."""
    task = model.settings.task
    names = chosen_metrics(options.metric or TASK_METRICS[task], task)
    scoring = Scoring(model, options, listener, names + ("auc",) * ranks)
    deque(scoring.run(source), maxlen=0)
    values = {name: scoring.tally.meter.value(name) for name in names}
    for name, value in values.items():
        if math.isnan(value):
            listener.warn(why_undefined(name))
    return values, scoring.tally.meter
