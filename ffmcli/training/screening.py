"""Checks rows against the task, and decides what a bad row does to the run."""

from dataclasses import dataclass

import numpy as np

from ffmcli.core.errors import DataError, counted
from ffmcli.core.events import Listener
from ffmcli.core.model import Model
from ffmcli.core.rows import COMPLAINTS_KEPT, Rows, Source

CLASSES_SHOWN = 20


def spell_classes(classes: tuple[float, ...]) -> str:
    shown = ", ".join(f"{label:.15g}" for label in classes[:CLASSES_SHOWN])
    return shown + ", ..." * (len(classes) > CLASSES_SHOWN)


@dataclass(frozen=True)
class Expectation:
    task: str
    needs_labels: bool
    needs_fields: bool
    classes: tuple[float, ...] = ()  # empty while any class is welcome

    @classmethod
    def of(cls, model: Model, needs_labels: bool) -> "Expectation":
        return cls(model.settings.task, needs_labels, model.needs_fields, model.settings.classes)

    def check(self, rows: Rows) -> None:
        """Reject rows with a wrong label; raise for what is wrong with all of the data."""
        if self.needs_fields and rows.fields is None and len(rows.ids):
            raise DataError(
                f"{rows.place(int(np.argmax(np.diff(rows.offsets) > 0)))}: fields are missing: "
                "this model needs entries of the form field:id:value. Add the fields, or train "
                "with --model fm or --model linear on rows without them"
            )
        labels = rows.labels
        if labels is None:
            if self.needs_labels and len(rows.ids):
                first = 0 if rows.bad is None else int(np.argmin(rows.bad))
                raise DataError(f"{rows.place(first)}: the row has no label, and this needs labels")
            return
        missing = np.isnan(labels)
        if self.needs_labels:
            rows.reject(missing, lambda _: "the label is missing")
        if self.task == "binary":
            wrong = ((labels < 0) & (labels != -1)) | (labels > 1)
            advice = (
                "is not 0/1, -1/+1 or between 0 and 1; for other labels, train with "
                "--task regression or --task multiclass"
            )
        elif self.classes:
            wrong = ~np.isin(labels, self.classes)
            advice = f"was never seen in training; the classes are {spell_classes(self.classes)}"
        elif self.task == "multiclass":
            wrong = labels != np.floor(labels)
            advice = "is not a whole number, as a class must be; did you mean --task regression?"
        else:
            return
        if wrong.any():
            shown = labels.copy()  # the caller may unlabel the rows before this is spelled
            rows.reject(wrong & ~missing, lambda row: f"the label {shown[row]:.15g} {advice}")


def unlabel_bad_rows(rows: Rows) -> None:
    """From here on a label of NaN marks a row that is left out."""
    if rows.bad is not None and rows.labels is not None:
        rows.labels[rows.bad] = np.nan


class Screen:
    """Sees one data set's blocks in order."""

    def __init__(self, on_error: str, listener: Listener) -> None:
        self.skip, self.listener = on_error == "skip", listener
        self.rows = self.skipped = 0

    def admit(self, rows: Rows) -> None:
        self.rows += len(rows)
        if rows.bad is None:
            return
        if not self.skip:
            raise DataError(rows.spell_complaints(1)[0])
        for complaint in rows.spell_complaints(max(COMPLAINTS_KEPT - self.skipped, 0)):
            self.listener.warn(f"skipped {complaint}")
        self.skipped += int(rows.bad.sum())

    def finish(self, source: Source) -> None:
        source.finish()
        if self.skipped:
            self.listener.warn(
                f"{source.name}: skipped {counted(self.skipped, 'bad row')} of {self.rows:,}"
            )
