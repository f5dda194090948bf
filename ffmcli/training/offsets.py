"""Where training starts when each row brings a base score, from --offset."""

from dataclasses import dataclass

import numpy as np

from ffmcli.model.metrics import Outcomes
from ffmcli.model.settings import Settings
from ffmcli.rows.rows import Block
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError
from ffmcli.util.moments import Moments

SAMPLED_ROWS, FEWEST_ROWS = 50_000, 50
HALVINGS = 60


@dataclass(frozen=True)
class OffsetSample:
    """Some of the training rows, evenly spread."""

    columns: F64  # their base scores, labels and weights

    @classmethod
    def of(cls, block: Block, all_rows: int) -> "OffsetSample":
        some = block.take(slice(None, None, -(-all_rows // SAMPLED_ROWS)))
        return cls(np.array([some.base_scores(), *some.targets()]))

    @classmethod
    def joined(cls, parts: "list[OffsetSample]") -> "OffsetSample":
        columns = np.hstack([np.empty((3, 0)), *(part.columns for part in parts)])
        return cls(columns[:, columns[2] > 0])

    def outcomes(self, settings: Settings, scores: F64) -> Outcomes:
        """As training sees the rows."""
        _, labels, weights = self.columns
        outcomes = Outcomes(settings.task, scores[:, None], labels, weights)
        return outcomes.reweighted(settings.pos_weight, 1)

    @property
    def residuals(self) -> Moments:
        base_scores, labels, weights = self.columns
        return Moments.of(labels - base_scores, weights)

    def bias(self, settings: Settings, base_scores: F64 | None = None) -> float:
        """The one that makes the mean prediction right, by bisection."""
        if settings.task.can_clip:
            return self.residuals.mean
        _, labels, weights = self.columns
        base_scores = self.columns[0] if base_scores is None else base_scores
        alone = settings.task.starting_bias(Moments.of(labels, weights), settings.pos_weight)
        low, high = alone - base_scores.max(), alone - base_scores.min()
        for _ in range(HALVINGS):
            outcomes = self.outcomes(settings, base_scores + (middle := (low + high) / 2))
            is_low = outcomes.weighted(outcomes.predictions - outcomes.targets)[0] < 0
            low, high = (middle, high) if is_low else (low, middle)
        return float(low)

    def losses(self, settings: Settings, base_scores: F64) -> F64:
        """Of these scores as they are, and with the best bias."""
        shifts = -settings.score_shift, self.bias(settings, base_scores)
        each = (self.outcomes(settings, base_scores + shift) for shift in shifts)
        return np.concatenate([outcomes.weighted(outcomes.losses) for outcomes in each])

    def check_are_scores(self, settings: Settings, name: str) -> None:
        """Refuse predictions in their place, which would add next to nothing, or far too much."""
        task, given = settings.task, self.columns[0]
        if task.can_clip or len(given) < FEWEST_ROWS or given.min() == given.max():
            return
        if given.min() < 0 or task.bad_labels(given, ())[0].any():
            return
        as_scores = task.scores(np.maximum(given, 1e-3 * given.mean()))
        if (self.losses(settings, as_scores) < self.losses(settings, given)).all():
            raise DataError(
                f"{name}: the column of --offset holds predictions, and it needs "
                f"{task.score_name}, which ffm predict --raw writes"
            )
