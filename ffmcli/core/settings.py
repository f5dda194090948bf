"""The values that a model was trained with, as its file records them."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """A member that is named like an option holds that option's value."""

    model: str
    task: str
    factors: int
    linear: bool
    norm: bool
    min_count: int
    learning_rate: float
    l2: float
    linear_l2: float
    init_scale: float
    optimizer: str
    accumulators: str
    average: bool
    pos_weight: float
    negative_rate: float
    seed: int
    init_centred: bool  # starting weights are in [-scale, scale), else in [0, scale)
    accumulator_start: float
    linear_rate_share: float  # of the learning rate, for the bias and linear terms
    target_scale: float  # regression steps as if the target had been divided by this
    classes: tuple[float, ...]
    unseen: str = "pool"

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def width(self) -> int:
        """Floats in a stored vector: the factors, then zeros that fill a register."""
        return 4 if self.factors <= 4 else -(-self.factors // 8) * 8

    @property
    def rule(self) -> str:
        return "fixed" if self.optimizer == "sgd" else self.accumulators

    @property
    def loss_name(self) -> str:
        return "rmse" if self.task == "regression" else "logloss"

    @property
    def score_shift(self) -> float:
        """Undoes the sampling of negatives."""
        return math.log(self.negative_rate)

    def vector_count(self, fields: int) -> int:
        return {"ffm": fields, "fm": 1, "linear": 0}[self.model]
