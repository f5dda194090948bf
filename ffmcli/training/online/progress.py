"""Progressive loss: each row's, by the model as it was before that row."""

import numpy as np

from ffmcli.model.metrics import Outcomes, quotient
from ffmcli.model.settings import Settings
from ffmcli.util.arrays import F64

RECENT_ROWS = 10_000
# A model has diverged if its recent loss is so many times that of scores of 0.
DIVERGED, FEWEST_JUDGED_ROWS = 10, 100
OUTLIERS = 10  # the worst rows, which are left out when divergence is judged
LOSS, WEIGHT, LOSS_OF_ZERO = range(3)


class ProgressiveLoss:
    def __init__(self) -> None:
        self.rows, self.sums, self.recent = 0, np.zeros(3), np.zeros((3, RECENT_ROWS))
        self.first_recent = 0

    def add(self, settings: Settings, scores: F64, labels: F64, weights: F64) -> None:
        """Add the rows' losses. A sampled negative is weighted by the inverse of its rate."""
        task = settings.task
        outcomes = Outcomes(task, scores, task.targets(labels, settings.classes), weights)
        outcomes = outcomes.reweighted(1, 1 / settings.negative_rate)
        of_zero = task.losses(np.zeros_like(scores), outcomes.targets)
        own = np.array([outcomes.losses, np.ones(len(labels)), of_zero]) * outcomes.weights
        self.sums += own.sum(axis=1)
        self.rows += len(labels)
        count = min(len(labels), RECENT_ROWS, max(self.rows - self.first_recent, 0))
        latest = own[:, len(labels) - count :]
        self.recent[:, np.arange(self.rows - latest.shape[1], self.rows) % RECENT_ROWS] = latest

    def forget_until(self, rows: int) -> None:
        """The rows before were another model's, so they are not among the recent ones."""
        self.recent[:], self.first_recent = 0, rows

    def means(self) -> tuple[float, float]:
        """Return the mean loss of all rows, and that of the recent ones."""
        recent = self.recent.sum(axis=1)
        return quotient(*self.sums[[LOSS, WEIGHT]]), quotient(*recent[[LOSS, WEIGHT]])

    def has_diverged(self, settings: Settings) -> bool:
        ordinary = np.argpartition(self.recent[LOSS], -OUTLIERS)[:-OUTLIERS]
        loss, weight, of_zero = self.recent[:, ordinary].sum(axis=1)
        floor = weight * settings.target_scale**2 if settings.task.scales_target else 0
        is_judged = self.rows >= FEWEST_JUDGED_ROWS
        return not np.isfinite(loss) or (is_judged and loss > DIVERGED * max(of_zero, floor))
