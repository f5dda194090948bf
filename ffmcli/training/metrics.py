"""Metrics, summed block by block. Only AUC keeps the rows."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ffmcli.core.arrays import F64, Array
from ffmcli.core.errors import OptionError
from ffmcli.core.model import predictions
from ffmcli.core.moments import Moments
from ffmcli.core.options import METRICS, Options
from ffmcli.core.settings import Settings
from ffmcli.training.ranking import Ranking

TASK_METRICS = {
    "binary": METRICS,
    "regression": ("rmse", "mae", "calibration"),
    "multiclass": ("logloss", "accuracy", "precision", "recall", "f1"),
}
WHY_UNDEFINED = {
    "auc": "the data has only one class",
    "precision": "no row is predicted positive",
    "recall": "no row is positive",
    "f1": "no row is positive, or predicted so",
    "calibration": "the mean label is 0",
}
SCORES_AT_ONCE = 1 << 16  # a meter makes several arrays of this size
OF_DECISIONS = {"accuracy", "precision", "recall", "f1"}


def chosen_metrics(names: Sequence[str], task: str) -> tuple[str, ...]:
    """The metrics asked for, or else the task's loss."""
    for name in names:
        if name not in TASK_METRICS[task]:
            raise OptionError(
                f"--metric {name} is undefined for --task {task}, which has "
                + ", ".join(TASK_METRICS[task])
            )
    return tuple(dict.fromkeys(names)) or TASK_METRICS[task][:1]


def badness(name: str, value: float) -> float:
    """Lower is better; an undefined value is worst."""
    if math.isnan(value):
        return math.inf
    if name == "calibration":
        return abs(value - 1)
    return value if name in ("logloss", "rmse", "mae") else -value


def why_undefined(name: str) -> str:
    return f"{name} is undefined: {WHY_UNDEFINED.get(name, 'no labelled row has any weight')}"


def ratio(above: float, below: float) -> float:
    return float(above / below) if below else math.nan


class Meter:
    """A soft label counts as that share of a positive row, and the rest of a negative one."""

    def __init__(
        self,
        settings: Settings,
        names: Sequence[str],
        negative_weight: float = 1,
        options: Options | None = None,
    ) -> None:
        options = options or Options()
        self.task, self.classes = settings.task, np.array(settings.classes)
        self.names, self.negative_weight = tuple(names), negative_weight
        self.sums: dict[str, Any] = defaultdict(float)
        self.pos_weight, self.labels, self.rows = settings.pos_weight, Moments(), 0
        self.ranking = Ranking(options.budget.limit, options.tmp_dir) if "auc" in names else None

    def add(self, scores: F64, labels: F64, weights: F64) -> None:
        self.rows += len(labels)
        if self.task == "multiclass":
            self.add_classes(scores, np.searchsorted(self.classes, labels), weights)
            return
        sums, scores = self.sums, scores[:, 0]
        if self.task == "binary":
            positive = weights * np.maximum(labels, 0)
            negative = (weights - positive) * self.negative_weight
            weights = positive + negative
            labels = positive / np.where(weights > 0, weights, 1)
            self.add_binary(scores, positive, negative)
        else:
            self.labels += Moments.of(labels, weights)
        sums["weight"] += weights.sum()
        if self.names != ("logloss",):
            predicted = predictions(scores, self.task)
            sums["rmse"] += (weights * (predicted - labels) ** 2).sum()
            sums["mae"] += (weights * np.abs(predicted - labels)).sum()
            sums["predicted"] += (weights * predicted).sum()
            sums["actual"] += (weights * labels).sum()

    def add_binary(self, scores: F64, positive: F64, negative: F64) -> None:
        sums = self.sums
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))  # logaddexp is slower
        sums["logloss"] += ((positive + negative) * softplus - positive * scores).sum()
        sums["positive_logloss"] += (positive * (softplus - scores)).sum()
        sums["true"] += positive.sum()
        if OF_DECISIONS.intersection(self.names):
            said_yes = scores > 0
            sums["hits"] += positive[said_yes].sum()
            sums["said"] += (positive + negative)[said_yes].sum()
            sums["accuracy"] += positive[said_yes].sum() + negative[~said_yes].sum()
        if self.ranking:
            self.ranking.add(scores, positive, negative)

    def add_classes(self, scores: F64, actual: Array, weights: F64) -> None:
        sums, count, said = self.sums, len(self.classes), scores.argmax(axis=1)
        own = scores[np.arange(len(scores)), actual]
        sums["weight"] += weights.sum()
        sums["logloss"] += (weights * (np.logaddexp.reduce(scores, axis=1) - own)).sum()
        sums["accuracy"] += weights[said == actual].sum()
        sums["hits"] += np.bincount(actual, weights * (said == actual), count)
        sums["said"] += np.bincount(said, weights, count)
        sums["true"] += np.bincount(actual, weights, count)

    def merge(self, other: "Meter") -> None:
        for name, value in other.sums.items():
            self.sums[name] += value
        self.labels, self.rows = self.labels + other.labels, self.rows + other.rows
        for part in other.ranking or ():
            assert self.ranking
            self.ranking.add(*part)

    def against_constant(self) -> tuple[float, float]:
        """The loss that training minimises, and that of the best constant for these rows."""
        sums = self.sums
        if self.task == "regression":
            return self.value("rmse"), math.sqrt(ratio(self.labels.squares, self.labels.weight))
        loss, classes = sums["logloss"], np.asarray(sums["true"])
        if self.task == "binary":
            loss += (self.pos_weight - 1) * sums["positive_logloss"]
            classes = np.array([self.pos_weight * classes, sums["weight"] - classes])
        shares = classes[classes > 0] / classes.sum()
        return ratio(loss, classes.sum()), float(-(shares * np.log(shares)).sum())

    def value(self, name: str) -> float:
        """NaN where the metric is undefined."""
        sums = self.sums
        if name == "auc":
            assert self.ranking
            ordered, positives, negatives = self.ranking.auc_sums()
            return ratio(ordered, positives * negatives)
        if name == "calibration":
            return ratio(sums["predicted"], sums["actual"])
        if name in ("precision", "recall", "f1"):
            either = sums["said"] + sums["true"]
            total = {"precision": sums["said"], "recall": sums["true"], "f1": either / 2}[name]
            if np.ndim(total) == 0:
                return ratio(sums["hits"], total)
            by_class = (sums["hits"] / np.where(total > 0, total, 1))[either > 0]
            return ratio(by_class.sum(), len(by_class))
        mean = ratio(sums[name], sums["weight"])
        return math.sqrt(mean) if name == "rmse" else mean

    def values(self) -> dict[str, float]:
        return {name: self.value(name) for name in self.names}
