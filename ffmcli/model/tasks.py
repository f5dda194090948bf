"""What is predicted. A task owns its link, labels, loss, metrics and defaults."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from typing import Any, ClassVar

import numpy as np

from ffmcli.model.kinds import FM
from ffmcli.model.list_metrics import FAMILIES, USUAL_LIST_METRICS, ListMetric
from ffmcli.model.metrics import METRICS, Metric, Outcomes, quotient
from ffmcli.model.solvers import ADAGRAD, ALS, MCMC, SGD, SOFTMAX, SolverKind
from ffmcli.util.arrays import F64, Array, Mask
from ffmcli.util.errors import OptionError
from ffmcli.util.kinds import Kind, by_name
from ffmcli.util.moments import Moments

Classes = tuple[float, ...]
CLASSES_SHOWN = 20
FEWEST_TRIALS, MOST_TRIALS = 2, 1e6  # behind a label that is taken for a rate
LEAST_DISPERSION = 1e-3


def format_classes(classes: Classes) -> str:
    shown = ", ".join(f"{label:.15g}" for label in classes[:CLASSES_SHOWN])
    return f"{shown}, ..." if len(classes) > CLASSES_SHOWN else shown


class Task(Kind, ABC):
    native_loss: ClassVar[str]  # its name in src/losses.pxd
    metric_names: ClassVar[tuple[str, ...]]  # the first is the loss
    is_classification: ClassVar[bool] = False  # it predicts probabilities, and labels may be words
    has_positive_class: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False  # and an output for each
    scales_target: ClassVar[bool] = False  # gradients are divided by the labels' standard deviation
    has_unbounded_labels: ClassVar[bool] = False  # so one wild label could decide the fit
    takes_counts: ClassVar[bool] = False  # with --out-of
    largest_offset: ClassVar[float] = 0  # in magnitude; 0 if it takes no --offset
    score_name: ClassVar[str] = "scores"
    can_clip: ClassVar[bool] = False  # its scores are on the labels' scale
    ranks: ClassVar[bool] = False  # `ffmcli.ranking` trains it, and its model has a catalogue
    needs_labels: ClassVar[bool] = True  # without one, a row is no example
    has_row_loss: ClassVar[bool] = True  # a row's score can be measured against its label
    pools_rare_values: ClassVar[bool] = True
    solvers: ClassVar[tuple[SolverKind, ...]] = (ADAGRAD, SGD, MCMC)  # the first is the default
    own_options: ClassVar[tuple[str, ...]] = ()  # those that no other task trains with
    fixed_options: ClassVar[Mapping[str, Any]] = {}  # the only values that it trains with
    default_norm: ClassVar[bool] = True
    linear_rate_share: ClassVar[float] = 0.25  # of the learning rate, in a model with pairs
    # Of the penalty for a partner's variance. The whole is right only for a quadratic loss.
    variational_share: ClassVar[float] = 0.5

    @abstractmethod
    def predictions(self, scores: F64) -> F64:
        """The inverse link, on rows by outputs."""

    def prediction(self, score: float) -> float:
        """`predictions` for one score. An override without NumPy is quicker."""
        return float(self.predictions(np.array([[score]])).item())

    def scores(self, predictions: F64) -> F64:
        """The link, for the tasks with one output."""
        return predictions

    def score_of_mean(self, scores: F64) -> F64:
        """The score whose prediction is the mean of those of the draws, along the last axis."""
        return np.asarray(scores.mean(axis=-1))

    def bad_labels(self, labels: F64, classes: Classes) -> tuple[Mask, str]:
        """Which labels are wrong, and why. `classes` is empty while any class is welcome."""
        return np.zeros(len(labels), bool), ""

    def notable_labels(self, labels: F64) -> list[float]:
        """The distinct labels to collect while reading: the classes, or those to check."""
        return []

    def label_conflict(self, notable: Set[float]) -> str | None:
        """Why these labels cannot be in one data set."""
        return None

    def label_warning(self, notable: Set[float]) -> str | None:
        return None

    def canonical_labels(self, labels: F64) -> F64:
        """The labels as the native loss takes them."""
        return labels

    def targets(self, labels: F64, classes: Classes) -> Array:
        """The labels as `losses` and the metrics take them."""
        return self.canonical_labels(labels)

    @abstractmethod
    def losses(self, scores: F64, targets: Array) -> F64:
        """Each row's loss. It must agree with the native loss."""

    def reported_loss(self, mean: float) -> float:
        """From the mean of `losses` to the first metric."""
        return mean

    def confusion(self, outcomes: Outcomes) -> F64:
        """The weight of hits, of predictions and of labels, by class."""
        raise NotImplementedError(f"{self} has no classes")

    def label_sums(self, outcomes: Outcomes) -> Any:
        """What `constant_loss` needs, in a form that adds up."""
        return Moments.of(outcomes.targets, outcomes.weights)

    @abstractmethod
    def constant_loss(self, label_sums: Any) -> float:
        """The first metric's value for the best constant."""

    @abstractmethod
    def starting_bias(self, labels: Moments, pos_weight: float) -> float:
        """The best constant score, so that no other weight has to learn it."""

    @abstractmethod
    def information(
        self, mean_loss: float, mean_label: float, target_scale: float, outputs: int
    ) -> float:
        """Roughly, a row's Fisher information about one score, for a model with this loss."""

    def trial_variance(self, mean: float) -> float:
        """The variance of one trial's outcome, if its mean decides that. Else 0."""
        return 0

    def trials_behind(self, labels: Moments) -> float:
        """Labels that vary far less than single trials would are rates, each of at least so many
        trials. As one trial each they would tell so little that the priors would flatten them."""
        trials = self.trial_variance(labels.mean) / labels.variance if labels.variance else 1
        return float(f"{min(trials, MOST_TRIALS):.2g}") if trials >= FEWEST_TRIALS else 1.0

    def least_loss(self, labels: F64, weights: F64) -> float:
        """The weighted sum of the losses of a perfect fit."""
        return 0

    def dispersion(self, excess_loss: float, are_rates: bool) -> float:
        """How many times noisier the labels are than the loss assumes, as in quasi-likelihood.
        `excess_loss` is a row's mean weighted loss, above that of a perfect fit."""
        return 1

    def default_l2(self, norm: bool, rows: int, entries_per_row: float, features: int) -> float:
        """Every step pays the penalty, so more data needs less of it. Unit rows have gradients
        that are smaller by the row's length, and their penalty follows."""
        l2 = min(max(50 / rows, 2e-5), 2e-4)
        return l2 if norm else l2 * entries_per_row

    @property
    def loss_name(self) -> str:
        return self.metric_names[0]

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return tuple(METRICS[name] for name in self.metric_names)

    def chosen_metrics(self, asked: Sequence[Metric]) -> tuple[Metric, ...]:
        """Those asked for, or else the loss."""
        for metric in asked:
            if isinstance(metric, ListMetric):
                raise OptionError(
                    f"--metric {metric} is for --task ranking in training; for another model, "
                    "use ffm eval"
                )
            if metric not in self.metrics:
                raise OptionError(
                    f"--metric {metric} is undefined for --task {self}, which has "
                    + ", ".join(self.metric_names)
                )
        return tuple(dict.fromkeys(asked)) or self.metrics[:1]


def entropy(weights: Array) -> float:
    shares = weights[weights > 0] / weights.sum()
    return float(-(shares * np.log(shares)).sum())


class Binary(Task):
    name, native_loss = "binary", "logistic"
    metric_names = (
        "logloss", "auc", "accuracy", "precision", "recall", "f1", "calibration", "rmse", "mae",
        "pr_auc", "group_auc",
    )  # fmt: skip
    is_classification = has_positive_class = takes_counts = True
    largest_offset, score_name = 1000, "log-odds"

    def predictions(self, scores: F64) -> F64:
        return np.asarray(np.reciprocal(1.0 + np.exp(np.minimum(-scores, 700.0))))

    def prediction(self, score: float) -> float:
        return 1 / (1 + math.exp(min(-score, 700)))

    def scores(self, predictions: F64) -> F64:
        inside = predictions.clip(1e-15, 1 - 1e-15)
        return np.asarray(np.log(inside / (1 - inside)))

    def score_of_mean(self, scores: F64) -> F64:
        odds = np.exp(scores.clip(-700, 700))
        negative = 1 / (1 + odds)  # both sides apart, so that neither rounds to 0
        logits = np.log((odds * negative).sum(axis=-1)) - np.log(negative.sum(axis=-1))
        return np.where(np.isfinite(scores).all(axis=-1), logits, np.nan)

    def bad_labels(self, labels: F64, classes: Classes) -> tuple[Mask, str]:
        return ((labels < 0) & (labels != -1)) | (labels > 1), (
            "is not 0/1, -1/+1 or between 0 and 1; for other labels, train with "
            "--task regression or --task multiclass, and for counts with --out-of or --task poisson"
        )

    def notable_labels(self, labels: F64) -> list[float]:
        return [label for label in (-1.0, 0.0) if (labels == label).any()]

    def label_conflict(self, notable: Set[float]) -> str | None:
        if notable >= {-1, 0}:
            return (
                "has both -1 and 0 as labels, but binary labels are 0/1 or -1/+1; for three "
                "classes use --task multiclass, and if both are negative, write them alike"
            )
        return None

    def canonical_labels(self, labels: F64) -> F64:
        return np.maximum(labels, 0)

    def losses(self, scores: F64, targets: Array) -> F64:
        score = scores[:, 0]
        softplus = np.maximum(score, 0) + np.log1p(np.exp(-np.abs(score)))  # logaddexp is slower
        return np.asarray(softplus - targets * score)

    def confusion(self, outcomes: Outcomes) -> F64:
        predicted = [outcomes.scores[:, 0] <= 0, outcomes.scores[:, 0] > 0]
        actual = [1 - outcomes.targets, outcomes.targets]
        return outcomes.weighted(*np.multiply(predicted, actual), *predicted, *actual).reshape(3, 2)

    def constant_loss(self, label_sums: Moments) -> float:
        return entropy(np.array([label_sums.mean, 1 - label_sums.mean]))

    def starting_bias(self, labels: Moments, pos_weight: float) -> float:
        least = 0.1 / labels.rows  # keeps the odds finite for one class
        mean = min(max(labels.mean, least), 1 - least)
        return math.log(mean * pos_weight / (1 - mean))

    def information(
        self, mean_loss: float, mean_label: float, target_scale: float, outputs: int
    ) -> float:
        return mean_loss / 3  # p (1 - p) is near a third of the entropy

    def trial_variance(self, mean: float) -> float:
        return mean * (1 - mean)

    def least_loss(self, labels: F64, weights: F64) -> float:
        is_soft = (labels > 0) & (labels < 1)
        soft = labels[is_soft]
        return -float(weights[is_soft] @ (soft * np.log(soft) + (1 - soft) * np.log1p(-soft)))

    def dispersion(self, excess_loss: float, are_rates: bool) -> float:
        return min(max(2 * excess_loss, LEAST_DISPERSION), 1) if are_rates else 1


class Regression(Task):
    name, native_loss = "regression", "squared"
    metric_names: ClassVar[tuple[str, ...]] = ("rmse", "mae", "calibration")
    scales_target, default_norm, linear_rate_share = True, False, 1.0
    variational_share = 1.0
    can_clip = has_unbounded_labels = True
    largest_offset: ClassVar[float] = 1e30

    def predictions(self, scores: F64) -> F64:
        return scores

    def prediction(self, score: float) -> float:
        return score

    def losses(self, scores: F64, targets: Array) -> F64:
        return np.asarray((scores[:, 0] - targets) ** 2)

    def reported_loss(self, mean: float) -> float:
        return math.sqrt(mean)

    def constant_loss(self, label_sums: Moments) -> float:
        return math.sqrt(quotient(label_sums.squares, label_sums.weight))

    def starting_bias(self, labels: Moments, pos_weight: float) -> float:
        return labels.mean

    def information(
        self, mean_loss: float, mean_label: float, target_scale: float, outputs: int
    ) -> float:
        return 1 / max(mean_loss, 1e-6 * target_scale**2)

    def default_l2(self, norm: bool, rows: int, entries_per_row: float, features: int) -> float:
        l2 = min(0.2 / math.sqrt(rows * entries_per_row / features), 0.05)
        return l2 / entries_per_row if norm else l2


class Poisson(Task):
    """The prediction is a rate: the count to expect for each unit of exposure."""

    name, native_loss, format_version = "poisson", "poisson", 5
    metric_names = ("deviance", "rmse", "mae", "calibration")
    has_unbounded_labels = takes_counts = True
    largest_offset, score_name = 100, "logarithms"
    solvers = (ADAGRAD,)  # a gradient has no bound, so a step must not grow with it

    def predictions(self, scores: F64) -> F64:
        return np.exp(np.minimum(scores, 700.0))

    def prediction(self, score: float) -> float:
        return math.exp(min(score, 700))

    def scores(self, predictions: F64) -> F64:
        return np.log(np.maximum(predictions, 1e-300))

    def bad_labels(self, labels: F64, classes: Classes) -> tuple[Mask, str]:
        return labels < 0, "is negative, and so no count; did you mean --task regression?"

    def losses(self, scores: F64, targets: Array) -> F64:
        surprise = targets * (self.scores(targets) - scores[:, 0])
        return np.asarray(2 * (self.predictions(scores[:, 0]) - targets + surprise))

    def label_sums(self, outcomes: Outcomes) -> F64:
        return outcomes.weighted(
            1, outcomes.targets, outcomes.targets * self.scores(outcomes.targets)
        )

    def constant_loss(self, label_sums: F64) -> float:
        weight, events, log_rates = label_sums
        at_mean = events * math.log(events / weight) if events else 0
        return quotient(2 * max(log_rates - at_mean, 0), weight)

    def starting_bias(self, labels: Moments, pos_weight: float) -> float:
        return math.log(max(labels.mean, 0.1 / labels.weight))

    def information(
        self, mean_loss: float, mean_label: float, target_scale: float, outputs: int
    ) -> float:
        return mean_label

    def trial_variance(self, mean: float) -> float:
        return mean

    def dispersion(self, excess_loss: float, are_rates: bool) -> float:
        """Real counts are often noisier than Poisson's. Small ones only seem to be less so."""
        return max(excess_loss, LEAST_DISPERSION if are_rates else 1)


class Multiclass(Task):
    name, native_loss = "multiclass", "softmax"
    metric_names = ("logloss", "accuracy", "precision", "recall", "f1")
    is_classification = has_classes = True
    solvers = (ADAGRAD, SGD)

    def predictions(self, scores: F64) -> F64:
        odds: F64 = np.exp(scores - scores.max(axis=1, keepdims=True))
        odds /= odds.sum(axis=1, keepdims=True)
        return odds

    def bad_labels(self, labels: F64, classes: Classes) -> tuple[Mask, str]:
        if classes:
            why = f"was never seen in training; the classes are {format_classes(classes)}"
            return ~np.isin(labels, classes), why
        why = "is not a whole number, as a class must be; did you mean --task regression?"
        return labels != np.floor(labels), why

    def notable_labels(self, labels: F64) -> list[float]:
        return list(np.unique(labels[~np.isnan(labels)]).tolist())

    def targets(self, labels: F64, classes: Classes) -> Array:
        return np.searchsorted(classes, labels)

    def losses(self, scores: F64, targets: Array) -> F64:
        own = scores[np.arange(len(scores)), targets]
        return np.asarray(np.logaddexp.reduce(scores, axis=1) - own)

    def confusion(self, outcomes: Outcomes) -> F64:
        predicted, actual = outcomes.scores.argmax(axis=1), outcomes.targets
        weights, count = outcomes.weights, outcomes.scores.shape[1]
        pairs = (
            (actual, np.where(predicted == actual, weights, 0)),
            (predicted, weights),
            (actual, weights),
        )
        return np.array([np.bincount(at, each, count) for at, each in pairs], np.float64)

    def label_sums(self, outcomes: Outcomes) -> Array:
        return np.bincount(outcomes.targets, outcomes.weights, outcomes.scores.shape[1])

    def constant_loss(self, label_sums: Array) -> float:
        return entropy(label_sums)

    def starting_bias(self, labels: Moments, pos_weight: float) -> float:
        return 0

    def information(
        self, mean_loss: float, mean_label: float, target_scale: float, outputs: int
    ) -> float:
        return min(2 / 3 * mean_loss, 1) / outputs


class Ranking(Regression):
    """Least squares, with a target of 1 for an event and of 0 for all pairs."""

    name, format_version, metric_names = "ranking", 3, ()
    ranks = has_positive_class = True
    scales_target = can_clip = needs_labels = has_row_loss = pools_rare_values = False
    has_unbounded_labels, largest_offset = False, 0
    solvers, own_options = (ALS, SOFTMAX), ("item", "key", "repeats", "time")
    fixed_options: ClassVar[Mapping[str, Any]] = {
        "model": FM,
        "linear": False,
        "norm": False,
        "min_count": 1,
    }

    def notable_labels(self, labels: F64) -> list[float]:
        return [0.0] if (labels <= 0).any() else []

    def label_warning(self, notable: Set[float]) -> str | None:
        why = "has labels of 0 or less; those rows are no events, and are left out"
        return why if notable else None

    def canonical_labels(self, labels: F64) -> F64:
        return np.where(labels > 0, 1, np.nan)

    @property
    def loss_name(self) -> str:
        return "loss"

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return USUAL_LIST_METRICS

    def chosen_metrics(self, asked: Sequence[Metric]) -> tuple[Metric, ...]:
        for metric in asked:
            if not isinstance(metric, ListMetric):
                raise OptionError(
                    f"--metric {metric} is undefined for --task {self}, which has "
                    + ", ".join(f"{family}@K" for family in FAMILIES)
                )
        return tuple(dict.fromkeys(asked)) or self.metrics[:1]


BINARY, REGRESSION, MULTICLASS, RANKING = Binary(), Regression(), Multiclass(), Ranking()
POISSON = Poisson()
TASKS = by_name(BINARY, REGRESSION, MULTICLASS, POISSON, RANKING)
