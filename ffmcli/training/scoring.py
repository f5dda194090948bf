"""Scores a source with a model, a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ffmcli.core.arrays import F64
from ffmcli.core.errors import DataError, OptionError
from ffmcli.core.events import Listener
from ffmcli.core.model import Model, predictions
from ffmcli.core.options import Options
from ffmcli.core.rows import Block, Rows, Source
from ffmcli.core.workers import ordered_map
from ffmcli.formats.naming import class_names
from ffmcli.formats.outputs import open_output
from ffmcli.formats.row_weights import RowWeights
from ffmcli.native.spelling import spell_numbers
from ffmcli.training.metrics import Meter
from ffmcli.training.screening import Expectation, Screen

PROBABILITY_DIGITS, VALUE_DIGITS = 6, 10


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


def output_values(scores: F64, task: str, raw: bool) -> F64:
    values = scores if raw else predictions(scores, task)
    return np.where(np.isnan(values), np.nan, values)  # never "-nan"


def output_digits(task: str, raw: bool) -> int:
    return VALUE_DIGITS if raw or task == "regression" else PROBABILITY_DIGITS


def spell_predictions(scores: F64, task: str, raw: bool = False) -> bytes:
    return spell_numbers(output_values(scores, task, raw), output_digits(task, raw))


class Scoring:
    """One pass over a source. Afterwards `meter` has the metrics, if the rows had labels."""

    def __init__(
        self,
        model: Model,
        options: Options,
        listener: Listener,
        metrics: Sequence[str] = (),
        needs_labels: bool = False,
    ) -> None:
        self.model, self.options, self.listener = model, options, listener
        self.expected = Expectation.of(model, needs_labels)
        self.meter = Meter(model.settings, metrics or [model.settings.loss_name])
        self.entries = self.unseen = self.labelled = 0

    def run(
        self, source: Source, spell: Callable[[Scored], bytes] | None = None
    ) -> Iterator[Scored]:
        """Yield blocks in input order. `spell` runs on the worker threads, and fills `text`."""

        def score(job: Callable[[], Rows]) -> Scored:
            scored = score_rows(self.model, job(), self.expected)
            scored.text = spell(scored) if spell else b""
            return scored

        options = self.options
        screen = Screen(options.on_error, self.listener)
        weights = RowWeights(options.weights) if options.weights else None
        for scored in ordered_map(score, source.jobs(), options.thread_count):
            screen.admit(scored.rows)
            yield scored
            if weights:
                scored.block.scale_weights(weights.take(len(scored.block)))
            self.count(scored)
            self.listener.progress("scoring", screen.rows, None)
        screen.finish(source)
        if weights:
            weights.finish()
        if self.expected.needs_labels and not self.labelled:
            raise DataError(f"{source.name} has no labelled rows")
        self.report_unseen()

    def count(self, scored: Scored) -> None:
        rows = scored.rows
        self.entries += len(rows.ids)
        self.unseen += scored.block.unseen
        if rows.labels is not None:
            good = ~np.isnan(rows.labels + scored.scores[:, 0])
            labels, weights = scored.block.take(good).targets()
            self.meter.add(scored.scores[good], labels, weights)
            self.labelled += len(labels)

    def report_unseen(self) -> None:
        if not self.unseen:
            return
        share = self.unseen / self.entries
        message = (
            f"{self.unseen:,} of {self.entries:,} entries ({share:.1%}) were unseen in training"
        )
        if share > 0.5:
            self.listener.warn(f"{message}; is this data numbered like the training data?")
        else:
            self.listener.note(message)


def write_predictions(scoring: Scoring, source: Source, path: str, raw: bool = False) -> None:
    task = scoring.model.settings.task
    with open_output(path) as file:
        for scored in scoring.run(source, lambda done: spell_predictions(done.scores, task, raw)):
            file.write(scored.text)
            file.flush()  # a coprocess is waiting for it


def write_table(
    scoring: Scoring, source: Source, path: str, raw: bool, keep: Sequence[str], escape: bool
) -> None:
    """Predictions under a header, beside the columns to `keep`."""
    from ffmcli.formats.tables.encoder import TableRows, TableSource
    from ffmcli.formats.tables.writing import open_table

    kept, task = [], scoring.model.settings.task
    if isinstance(source, TableSource):
        source.kept = kept = source.table.names.several(keep, "--keep")
    elif keep:
        raise OptionError(f"--keep copies a table's columns, and {source.name} is libffm text")
    title = "score" if raw else "prediction"
    titles = [f"{title}_{name}" for name in class_names(scoring.model)] or [title]
    with open_table(
        path, kept, titles, output_digits(task, raw), escape, scoring.listener
    ) as write:
        for scored in scoring.run(source):
            batch = scored.rows.batch if isinstance(scored.rows, TableRows) else None
            columns = [batch.columns[name] for name in kept] if batch else []
            write(columns, output_values(scored.scores, task, raw))
