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

    def bias(self, settings: Settings, without_offset: float) -> float:
        """The one that makes the mean prediction right, by bisection."""
        base_scores = self.columns[0]
        if settings.task.can_clip:
            return self.residuals.mean
        low, high = without_offset - base_scores.max(), without_offset - base_scores.min()
        for _ in range(HALVINGS):
            outcomes = self.outcomes(settings, base_scores + (middle := (low + high) / 2))
            is_low = outcomes.weighted(outcomes.predictions - outcomes.targets)[0] < 0
            low, high = (middle, high) if is_low else (low, middle)
        return float(low)

    def check_are_scores(self, settings: Settings, name: str) -> None:
        """Refuse predictions in their place, which would add next to nothing, or far too much."""
        task, given = settings.task, self.columns[0]
        if task.can_clip or len(given) < FEWEST_ROWS or given.min() == given.max():
            return
        if given.min() < 0 or task.bad_labels(given, ())[0].any():
            return
        as_scores, as_predictions = (
            self.outcomes(settings, scores - settings.score_shift)
            for scores in (given, task.scores(np.maximum(given, 1e-3 * given.mean())))
        )
        if as_predictions.weighted(as_predictions.losses) < as_scores.weighted(as_scores.losses):
            raise DataError(
                f"{name}: the column of --offset holds predictions, and it needs "
                f"{task.score_name}, which ffm predict --raw writes"
            )
