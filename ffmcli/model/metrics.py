"""Metrics. Each turns a block of rows into sums that add up over blocks and machines."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from ffmcli.model.curve_sums import group_roc_sums, precision_sums, roc_sums
from ffmcli.util.arrays import F64, Array
from ffmcli.util.caching import cached_property
from ffmcli.util.kinds import Kind, by_name
from ffmcli.util.sorted_sums import SortedSums


class MeasuredTask(Protocol):
    """What metrics ask of a `Task`."""

    has_positive_class: ClassVar[bool]

    def predictions(self, scores: F64) -> F64: ...
    def losses(self, scores: F64, targets: Array) -> F64: ...
    def confusion(self, outcomes: "Outcomes") -> F64: ...


@dataclass(frozen=True)
class Outcomes:
    """Scored rows. A soft label counts as that share of a positive row.

    `ListOutcomes` says what these are for top-K lists.
    """

    task: MeasuredTask
    scores: F64  # rows by outputs
    targets: Array  # see `Task.targets`
    weights: F64
    groups: F64 | None = None  # see `splits.group_numbers`
    are_trials: bool = False  # a soft label is the share of 1s among trials, and no value itself

    def reweighted(self, positive: float, negative: float) -> "Outcomes":
        """With each class of a binary task counting so many times."""
        if positive == negative == 1:
            return self
        factors = positive * self.targets + negative * (1 - self.targets)
        return replace(
            self, targets=positive * self.targets / factors, weights=self.weights * factors
        )

    def weighted(self, *values: Array | float) -> F64:
        return np.array([(self.weights * each).sum() for each in values])

    @cached_property
    def losses(self) -> F64:
        return self.task.losses(self.scores, self.targets)

    @cached_property
    def predictions(self) -> F64:
        return self.task.predictions(self.scores)[:, 0]

    def errors(self, power: int) -> F64:
        """Each row's absolute error to this power, or the mean of its trials'."""
        predictions, targets = self.predictions, self.targets
        if self.are_trials:
            return np.asarray(
                targets * (1 - predictions) ** power + (1 - targets) * predictions**power
            )
        return np.asarray(np.abs(predictions - targets) ** power)

    @cached_property
    def confusion(self) -> F64:
        return self.task.confusion(self)


def quotient(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


class Metric(Kind, ABC):
    lower_is_better: ClassVar[bool] = False
    undefined_when: ClassVar[str] = "no labelled row has any weight"
    may_become_defined: ClassVar[bool] = False  # after more training
    is_default: ClassVar[bool] = True  # `eval` prints it unasked
    needs_groups: ClassVar[bool] = False

    def start(self, memory_limit: int, tmp_dir: str | None) -> Any:
        """The sums of no rows."""
        return 0.0

    @abstractmethod
    def sums(self, outcomes: Outcomes) -> Any:
        """These rows' sums, which `+=` adds to those from `start`."""

    def value(self, sums: Any) -> float:
        """NaN where the metric is undefined."""
        return quotient(*sums)

    def badness(self, value: float) -> float:
        """Lower is better, and an undefined value is worst."""
        return math.inf if math.isnan(value) else value if self.lower_is_better else -value

    @property
    def why_undefined(self) -> str:
        return f"{self} is undefined: {self.undefined_when}"


class LogLoss(Metric):
    name, lower_is_better = "logloss", True

    def sums(self, outcomes: Outcomes) -> F64:
        return outcomes.weighted(outcomes.losses, 1)


class Deviance(LogLoss):
    name = "deviance"


class Rmse(Metric):
    name, lower_is_better = "rmse", True

    def sums(self, outcomes: Outcomes) -> F64:
        return outcomes.weighted(outcomes.errors(2), 1)

    def value(self, sums: F64) -> float:
        return math.sqrt(quotient(*sums))


class Mae(Metric):
    name, lower_is_better = "mae", True

    def sums(self, outcomes: Outcomes) -> F64:
        return outcomes.weighted(outcomes.errors(1), 1)


class Calibration(Metric):
    name, undefined_when = "calibration", "the mean label is 0"

    def sums(self, outcomes: Outcomes) -> F64:
        return outcomes.weighted(outcomes.predictions, outcomes.targets)

    def badness(self, value: float) -> float:
        return math.inf if math.isnan(value) else abs(value - 1)


class Auc(Metric):
    name, undefined_when = "auc", "the data has only one class"

    def start(self, memory_limit: int, tmp_dir: str | None) -> SortedSums:
        return SortedSums(memory_limit, tmp_dir, width=3)

    def sums(self, outcomes: Outcomes) -> list[F64]:
        positive = outcomes.weights * outcomes.targets
        return [np.column_stack([-outcomes.scores[:, 0], positive, outcomes.weights - positive])]

    def value(self, sums: SortedSums) -> float:
        return quotient(*roc_sums(sums))


class PrAuc(Auc):
    """Average precision: the area under the precision-recall curve, by steps."""

    name, undefined_when, is_default = "pr_auc", "no row is positive", False

    def value(self, sums: SortedSums) -> float:
        return quotient(*precision_sums(sums))


class GroupAuc(Auc):
    """The mean of the groups' AUCs, each counting as much as its rows weigh."""

    name, undefined_when = "group_auc", "no group has both classes"
    is_default, needs_groups = False, True

    def start(self, memory_limit: int, tmp_dir: str | None) -> SortedSums:
        return SortedSums(memory_limit, tmp_dir, width=4, keys=2)

    def sums(self, outcomes: Outcomes) -> list[F64]:
        assert outcomes.groups is not None
        return [np.column_stack([outcomes.groups, *super().sums(outcomes)])]

    def value(self, sums: SortedSums) -> float:
        return quotient(*group_roc_sums(sums))


class Accuracy(Metric):
    name = "accuracy"

    def sums(self, outcomes: Outcomes) -> F64:
        return np.asarray(outcomes.confusion[[0, 2]].sum(axis=1))


class HitRate(Metric):
    """Precision, recall and F1: true positives over a blend of the predicted and the actual weight.
    For the positive class, or else the macro average over the classes that occur."""

    predicted_share: ClassVar[float]

    def sums(self, outcomes: Outcomes) -> F64:
        return outcomes.confusion[:, 1] if outcomes.task.has_positive_class else outcomes.confusion

    def value(self, sums: F64) -> float:
        hits, predicted, actual = sums
        total = self.predicted_share * predicted + (1 - self.predicted_share) * actual
        if np.ndim(total) == 0:
            return quotient(hits, total)
        by_class = (hits / np.where(total > 0, total, 1))[predicted + actual > 0]
        return quotient(by_class.sum(), len(by_class))


class Precision(HitRate):
    name, predicted_share = "precision", 1
    undefined_when, may_become_defined = "no row is predicted positive", True


class Recall(HitRate):
    name, predicted_share, undefined_when = "recall", 0, "no row is positive"


class F1(HitRate):
    name, predicted_share = "f1", 0.5
    undefined_when, may_become_defined = "no row is positive, or predicted so", True


METRICS = by_name(
    LogLoss(),
    Deviance(),
    Auc(),
    Accuracy(),
    Precision(),
    Recall(),
    F1(),
    Calibration(),
    Rmse(),
    Mae(),
    PrAuc(),
    GroupAuc(),
)
