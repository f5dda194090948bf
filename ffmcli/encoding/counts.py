"""What the numbers in the columns of --out-of and --offset may be, however rows arrive."""

import numpy as np

from ffmcli.model.tasks import Task
from ffmcli.rows.rows import Rows
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError, quoted

FEWEST_FRACTIONS = 10
LARGEST_COUNT = 1e15  # a gradient's square must fit in 32 bits


def as_rates(rows: Rows, totals: F64 | None, column: str, task: Task) -> None:
    """Turn labels that are counts into rates, and weigh each by its total: its trials or exposure.

    Without `totals`, each row is one trial.
    """
    counts, name = rows.labels, quoted(column)
    assert counts is not None
    if totals is None:
        cause = f"is not 0 or 1, and there is no column {name} to say out of how many"
        rows.reject(
            (counts < 0) | (counts > 1), lambda row: f"the count {counts[row]:.15g} {cause}"
        )
        return
    is_total = (totals >= 0) & (totals <= LARGEST_COUNT)
    rows.reject(
        ~is_total & ~np.isnan(counts),
        lambda _: f"column {name} needs a number from 0 to {LARGEST_COUNT:g}, for --out-of",
    )
    rows.reject(counts < 0, lambda row: f"the count {counts[row]:.15g} is negative")
    most = totals if task.is_classification else np.where(totals > 0, LARGEST_COUNT, 0)
    rows.reject(
        counts > most,
        lambda row: f"the count {counts[row]:.15g} cannot be out of {totals[row]:.15g}, in {name}",
    )
    rows.weights = np.where(is_total, totals, 1).astype(np.float32)
    rows.labels = counts / np.where(rows.weights > 0, np.where(is_total, totals, 1), 1)


class CountForms:
    """Notices rates that were given in place of counts."""

    def __init__(self) -> None:
        self.fractions = self.larger = 0  # counts between 0 and 1 of several trials; those above 1

    def add(self, rates: F64, totals: F64) -> None:
        counts = rates * totals
        self.fractions += int(np.count_nonzero((counts > 0) & (counts < 0.999) & (totals > 1)))
        self.larger += int(np.count_nonzero(counts > 1.001))

    def check(self, name: str) -> None:
        if self.fractions >= FEWEST_FRACTIONS and not self.larger:
            raise DataError(
                f"{name}: the labels lie between 0 and 1, like rates, and --out-of needs counts; "
                "for rates, give that column as --weight"
            )


def not_an_offset(task: Task) -> str:
    if task.can_clip:
        return "is not a number, which --offset needs in every row"
    return (
        f"is not a number within ±{task.largest_offset:g}; --offset needs {task.score_name} in "
        "every row"
    )
