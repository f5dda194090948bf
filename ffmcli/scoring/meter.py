"""Adds up metrics over blocks of scored rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ffmcli.model.metrics import Metric, Outcomes, quotient
from ffmcli.model.settings import Settings
from ffmcli.options.options import Options, Resources
from ffmcli.util.arrays import F64
from ffmcli.util.spooled import SpooledArray

SCORES_AT_ONCE = 1 << 16  # a meter makes several arrays of this size
FEWEST_JUDGED_ROWS = 50
LEAST_GAIN, CLEAR_LOSS = 0.002, 0.05  # as shares of the constant's loss
CONSTANT = "constant_"  # before the name of the loss, in JSON


class Sums(NamedTuple):
    rows: int
    metrics: dict[Metric, Any]
    losses: F64
    labels: Any
    positives: float


class Meter:
    def __init__(
        self,
        settings: Settings,
        metrics: Sequence[Metric],
        resources: Resources,
        negative_rate: float = 1,
        groups: SpooledArray | None = None,
    ) -> None:
        """`negative_rate` is the share of negatives that sampling left among these rows.

        `groups` has one for each row to come, unless `add` is given them.
        """
        self.settings, self.rows, self.groups = settings, 0, groups
        self.negative_weight = 1 / negative_rate
        self.sums = {
            each: each.start(resources.memory_limit, resources.tmp_dir) for each in metrics
        }
        # As training sees the rows, with --pos-weight.
        self.loss_sums = np.zeros(2)
        self.label_sums: Any = None
        self.positives = 0.0  # their weight, if the task has a positive class
        self.add(np.empty((0, settings.outputs)), np.empty(0), np.empty(0), np.empty(0))

    @classmethod
    def for_testing(
        cls, settings: Settings, metrics: Sequence[Metric], options: Options
    ) -> "Meter":
        """It leaves out training's --pos-weight, so the constant's loss is like the metric."""
        are_counts = settings.weights_are_counts or bool(options.out_of)
        settings = replace(settings, pos_weight=1, weights_are_counts=are_counts)
        return cls(settings, metrics, options, options.negative_rate)

    def add(self, scores: F64, labels: F64, weights: F64, groups: F64 | None = None) -> None:
        groups = self.groups_of(self.rows, len(labels)) if groups is None else groups
        self.add_sums(self.sums_of(scores, labels, weights, groups))

    def groups_of(self, first: int, count: int) -> F64 | None:
        return self.groups.read(first, first + count) if self.groups else None

    def outcomes_of(self, scores: F64, labels: F64, weights: F64, groups: F64 | None) -> Outcomes:
        task = self.settings.task
        targets = task.targets(labels, self.settings.classes)
        are_trials = self.settings.weights_are_counts and task.is_classification
        outcomes = Outcomes(task, scores, targets, weights, groups, are_trials)
        return outcomes.reweighted(1, self.negative_weight)

    def sums_of(self, scores: F64, labels: F64, weights: F64, groups: F64 | None) -> Sums:
        """This changes nothing, so any thread may call it."""
        settings, task = self.settings, self.settings.task
        outcomes = self.outcomes_of(scores, labels, weights, groups)
        metrics = {metric: metric.sums(outcomes) for metric in self.sums}
        positives = outcomes.weighted(outcomes.targets)[0] if task.has_positive_class else 0.0
        outcomes = outcomes.reweighted(settings.pos_weight, 1)
        losses = outcomes.weighted(outcomes.losses, 1)
        return Sums(len(labels), metrics, losses, task.label_sums(outcomes), positives)

    def add_sums(self, sums: Sums) -> None:
        for metric, own in sums.metrics.items():
            self.sums[metric] += own
        self.rows, self.loss_sums = self.rows + sums.rows, self.loss_sums + sums.losses
        self.label_sums = sums.labels if self.label_sums is None else self.label_sums + sums.labels
        self.positives += sums.positives

    def merge(self, other: "Meter") -> None:
        self.add_sums(
            Sums(other.rows, other.sums, other.loss_sums, other.label_sums, other.positives)
        )

    def values(self) -> dict[str, float]:
        """By name. An undefined one is NaN."""
        return {metric.name: metric.value(sums) for metric, sums in self.sums.items()}

    def against_constant(self) -> tuple[float, float]:
        """The loss that training minimises, and that of the best constant for these rows."""
        task = self.settings.task
        return task.reported_loss(quotient(*self.loss_sums)), task.constant_loss(self.label_sums)

    def facts(self) -> dict[str, float]:
        """What `eval` says of the rows themselves, by their keys in JSON."""
        task = self.settings.task
        facts: dict[str, float] = {"rows": self.rows, "weight": float(self.loss_sums[1])}
        if task.has_positive_class:
            facts["positives"] = float(self.positives)
        constant = self.against_constant()[1] if facts["weight"] else math.nan
        return facts | {CONSTANT + task.loss_name: abs(constant)}  # an entropy may be -0

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.loss_sums).all())

    def clear_loss(self) -> tuple[float, float] | None:
        """The loss and the best constant's, if it is clearly the higher."""
        if self.rows < FEWEST_JUDGED_ROWS:
            return None
        loss, constant = self.against_constant()
        return (loss, constant) if loss > (1 + CLEAR_LOSS) * constant > 0 else None

    def no_gain_warning(self, validated: bool) -> str | None:
        loss, constant = self.against_constant()
        if not (self.rows >= FEWEST_JUDGED_ROWS and loss > (1 - LEAST_GAIN) * constant > 0):
            return None
        rows, advice = (
            ("validation", "--auto-stop or a larger -l")
            if validated
            else ("training", "another -r")
        )
        if not self.settings.solver.uses("learning_rate"):
            advice = "a larger -t"
        return (
            f"the model is no better than a constant: its loss on the {rows} rows is {loss:.6g}, "
            f"and the constant's is {constant:.6g}. Check the labels, or try {advice}"
        )
