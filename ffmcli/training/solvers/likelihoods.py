"""Each task's likelihood, in the Gaussian form that the Gibbs sampler needs (src/gibbs/gibbs.h)."""

from abc import ABC, abstractmethod

import numpy as np

from ffmcli.model.kernels import kernel_name
from ffmcli.model.tasks import BINARY, REGRESSION, Task
from ffmcli.native.gibbs import draw_polya_gamma
from ffmcli.training.plan import Plan
from ffmcli.util.arrays import F32, F64

SCORE, PRECISION, PULL = range(3)  # the columns of the rows' state


class Likelihood(ABC):
    """The chain's scores are in standard units: the model's are `offset + scale * score`."""

    def __init__(self, plan: Plan, state: F32, labels: F64, weights: F64) -> None:
        """A row of weight 2 counts as two rows of weight 1."""
        self.state, self.offset, self.scale = state, plan.bias, plan.settings.target_scale
        self.weight = float(weights.sum())

    def prepare(self, loss: float, rng: np.random.Generator) -> None:  # noqa: B027
        """Draw what all rows share, given the sum of their losses."""

    @abstractmethod
    def draw(self, rows: slice, key: int) -> None:
        """Set the rows' precisions and pulls, given their scores."""

    @abstractmethod
    def loss(self, rows: slice) -> float:
        """Weighted and summed, in standard units."""

    def mean_loss(self, loss: float) -> float:
        """In the model's units. Only the squared loss has a scale."""
        return loss / self.weight * self.scale**2


class Logistic(Likelihood):
    """Given a Polya-Gamma precision for each row, the logistic likelihood is Gaussian."""

    def __init__(self, plan: Plan, state: F32, labels: F64, weights: F64) -> None:
        labels = BINARY.canonical_labels(labels)
        positive = weights * labels * plan.settings.pos_weight
        weights = positive + weights * (1 - labels)
        super().__init__(plan, state, labels, weights)
        self.offset, self.shapes, self.kernel = 0, weights.astype(np.float32), kernel_name()
        state[:, PULL] = positive - weights / 2
        self.are_rates, self.dispersion = plan.settings.trials > 1, 1.0
        self.least_loss = BINARY.least_loss(positive / np.maximum(weights, 1e-300), weights)

    def prepare(self, loss: float, rng: np.random.Generator) -> None:
        """Rates are of an unknown number of trials, which follows from how well they fit."""
        excess_loss = (loss - self.least_loss) / len(self.shapes)
        dispersion = BINARY.dispersion(excess_loss, self.are_rates)
        if dispersion != self.dispersion:
            self.shapes *= self.dispersion / dispersion
            self.state[:, PULL] *= self.dispersion / dispersion
            self.dispersion = dispersion

    def draw(self, rows: slice, key: int) -> None:
        draw_polya_gamma(self.state[rows], self.shapes[rows], rows.start, key, self.kernel)

    def loss(self, rows: slice) -> float:
        scores = self.state[rows, SCORE].copy()
        sizes = np.abs(scores)
        losses = self.shapes[rows] * (sizes / 2 + np.log(1 + np.exp(-sizes)))
        return float((losses - self.state[rows, PULL] * scores).sum()) * self.dispersion


class Gaussian(Likelihood):
    """The noise's precision has a gamma prior, worth one row with the labels' own variance."""

    def __init__(self, plan: Plan, state: F32, labels: F64, weights: F64) -> None:
        super().__init__(plan, state, labels, weights)
        self.targets = np.where(weights > 0, (labels - self.offset) / self.scale, 0).astype("f4")
        self.weights, self.precision = weights.astype(np.float32), 1.0

    def prepare(self, loss: float, rng: np.random.Generator) -> None:
        self.precision = rng.standard_gamma((1 + self.weight) / 2) * 2 / (1 + loss)

    def draw(self, rows: slice, key: int) -> None:
        self.state[rows, PRECISION] = precisions = self.weights[rows] * self.precision
        self.state[rows, PULL] = precisions * self.targets[rows]

    def loss(self, rows: slice) -> float:
        errors = self.state[rows, SCORE] - self.targets[rows]
        return float((self.weights[rows] * errors * errors).sum())


LIKELIHOODS: dict[Task, type[Likelihood]] = {BINARY: Logistic, REGRESSION: Gaussian}
