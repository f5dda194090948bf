"""Checks rows against the task, and decides what a bad row does to the run."""

from dataclasses import dataclass

import numpy as np

from ffmcli.model.model import Model
from ffmcli.model.tasks import Task
from ffmcli.rows.rows import ERRORS_KEPT, Rows, Source
from ffmcli.rows.vocabulary import field_ids
from ffmcli.util.arrays import U64
from ffmcli.util.errors import DataError, counted
from ffmcli.util.listeners import Listener

NO_OFFSET = "a model with --offset needs that column, so its rows must come from a table"


@dataclass(frozen=True)
class RowValidator:
    task: Task
    needs_labels: bool
    needs_fields: bool
    classes: tuple[float, ...] = ()  # empty while any class is welcome
    ignored_fields: U64 | None = None
    may_choose_fm: bool = False  # the model is an FFM only if the rows turn out to have fields
    needs_base_scores: bool = False
    has_counts: bool = False  # as weights, so that a large one, or a rate from a small one, is true

    @classmethod
    def of(cls, model: Model, needs_labels: bool) -> "RowValidator":
        settings, named = model.settings, model.vocabulary.names is not None
        ignored = field_ids(settings.ignored_fields, named) if settings.ignored_fields else None
        return cls(
            settings.task,
            needs_labels,
            model.needs_fields,
            settings.classes,
            ignored,
            needs_base_scores=settings.has_offset,
        )

    def check(self, rows: Rows) -> None:
        """Reject rows with a wrong label; raise for what is wrong with all of the data."""
        if self.needs_base_scores and rows.base_scores is None and len(rows):
            raise DataError(f"{rows.place(0)}: {NO_OFFSET}")
        # One odd first row of a stream must not choose the model.
        needs_fields = self.needs_fields or (self.may_choose_fm and rows.has_tentative_form)
        if needs_fields and rows.fields is None and len(rows.ids):
            advice = (
                "If this is a table, name the label's column with --label; only if these numbers "
                "are bare ids after a label, train with --model fm"
                if rows.bare_ids
                else "Add them, or train with --model fm or --model linear on rows without them"
            )
            cause = (
                f"fields are missing: this model needs entries of the form field:id:value. {advice}"
            )
            has_entries = np.diff(rows.offsets) > 0
            if not rows.has_tentative_form:
                raise DataError(f"{rows.place(int(np.argmax(has_entries)))}: {cause}")
            rows.reject(has_entries, lambda _: cause)
        labels = rows.labels
        if labels is None:
            if self.needs_labels and len(rows.ids) and self.task.needs_labels:
                first = 0 if rows.bad is None else int(np.argmin(rows.bad))
                raise DataError(f"{rows.place(first)}: the row has no label, and this needs labels")
            return
        missing = np.isnan(labels)
        if self.needs_labels:
            rows.reject(missing, rows.missing_label)
        wrong, why = self.task.bad_labels(labels, self.classes)
        if wrong.any():
            rows.reject(wrong & ~missing, lambda row: f"the label {labels[row]:.15g} {why}")


class BadRowPolicy:
    """Sees one data set's blocks in order."""

    def __init__(self, on_error: str, listener: Listener) -> None:
        self.skip, self.listener = on_error == "skip", listener
        self.rows = self.skipped = 0

    def admit(self, rows: Rows) -> None:
        self.rows += len(rows)
        if rows.bad is None:
            return
        if not self.skip:
            raise DataError(rows.format_errors(1)[0])
        for message in rows.format_errors(max(ERRORS_KEPT - self.skipped, 0)):
            self.listener.warn(f"skipped {message}")
        self.skipped += int(rows.bad.sum())

    def finish(self, source: Source) -> None:
        source.finish()
        if self.skipped:
            self.listener.warn(
                f"{source.name}: skipped {counted(self.skipped, 'bad row')} of {self.rows:,}"
            )


def check_any_good(name: str, rows: int, skipped: int) -> None:
    """Skipping is for stray rows. If there are no others, the data is of another form."""
    if rows and skipped == rows:
        raise DataError(f"{name}: every row is bad")
