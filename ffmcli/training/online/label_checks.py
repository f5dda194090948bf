"""Checks a stream's labels as a whole, as `train` checks those of a file."""

import math

import numpy as np

from ffmcli.model.tasks import Task
from ffmcli.rows.rows import Rows
from ffmcli.scoring.meter import FEWEST_JUDGED_ROWS
from ffmcli.training.data_checks import LEAST_CHANCE, may_be_chance
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError
from ffmcli.util.moments import Moments

# Evidence is in nats. Real labels come in bursts, so it takes far more than chance would need.
SOME_EVIDENCE, CLEAR_EVIDENCE = -math.log(LEAST_CHANCE), 300
# Evidence grows only while the label changes about this many times more seldom than it used to.
CHANGE_COST = 20
MOST_STRAY_SHARE = 0.1


class StuckLabels:
    """Notices that the labels have stopped varying, as when the feed of clicks has broken.

    It is a CUSUM test. A repeated label adds the negative log of its share of all labels so far,
    and a change of label subtracts `CHANGE_COST`, so the evidence fades once the labels are back.
    """

    def __init__(self, task: Task, earlier: Moments) -> None:
        # Without a range they are an estimate, for a model that did not keep its labels.
        self.earlier = earlier if math.isfinite(earlier.lowest) else Moments()
        self.task, self.own = task, Moments()
        self.evidence, self.last = 0.0, math.nan
        self.weight_squares = 0.0

    def add(self, labels: F64, weights: F64) -> None:
        self.own += Moments.of(labels, weights)
        self.weight_squares += float(weights @ weights)
        known = self.earlier + self.own.in_units_of(self.own.weight / self.own.rows)
        repeats = labels == np.append(self.last, labels[:-1])
        self.last = float(labels[-1])
        if not known.squares:
            return
        # Cantelli's bound on the share, as in `may_be_chance`.
        surprise = np.log1p((labels - known.mean) ** 2 / known.variance)
        # Between heavy positives, many light negatives in a row are usual.
        surprise *= weights * (self.own.weight / self.weight_squares)
        sums = np.cumsum(np.where(repeats, surprise, -CHANGE_COST))
        self.evidence = float(sums[-1] - min(sums.min(), -self.evidence))

    @property
    def are_suspect(self) -> bool:
        return self.evidence > SOME_EVIDENCE or self.never_varied

    @property
    def never_varied(self) -> bool:
        """Whether this run has had one label only, in more rows than the earlier ones explain."""
        own = self.own
        if own.lowest != own.highest or not self.earlier.squares:
            return False
        return not may_be_chance(
            own.mean, own.rows, None if self.task.has_classes else self.earlier
        )

    def finding(self) -> str | None:
        """Why the model should not replace the one before it."""
        if self.never_varied:
            return f"all {self.own.rows:,} rows have one label, unlike the model's earlier data"
        if self.evidence > CLEAR_EVIDENCE:
            return "the latest rows' labels hardly vary, unlike the model's earlier data"
        return None


class NegativeLabels:
    """Binary labels have -1 or 0 as the negative one. Rows with the rarer of the two are bad."""

    def __init__(self, task: Task) -> None:
        self.conflict = task.label_conflict({-1, 0})
        self.zeros = self.minus_ones = 0

    def check(self, rows: Rows) -> None:
        if not self.conflict or rows.labels is None:
            return
        labels = rows.labels if rows.bad is None else np.where(rows.bad, np.nan, rows.labels)
        is_zero, is_minus_one = labels == 0, labels == -1
        zeros = self.zeros + int(np.count_nonzero(is_zero))
        minus_ones = self.minus_ones + int(np.count_nonzero(is_minus_one))
        cause = f"the stream {self.conflict}"
        if zeros and minus_ones:
            lead = self.zeros - self.minus_ones + np.cumsum(is_zero) - np.cumsum(is_minus_one)
            stray = (is_zero & (lead <= 0)) | (is_minus_one & (lead >= 0))
            rarer, commoner = sorted((zeros, minus_ones))
            if stray.any() and rarer >= max(FEWEST_JUDGED_ROWS, MOST_STRAY_SHARE * commoner):
                raise DataError(f"{rows.place(int(np.argmax(stray)))}: {cause}")
            rows.reject(stray, lambda _: cause)
        self.zeros, self.minus_ones = zeros, minus_ones
