"""A weighted mean and spread that add up over blocks without cancellation."""

from dataclasses import dataclass

import numpy as np

from ffmcli.core.arrays import F64


@dataclass(frozen=True)
class Moments:
    rows: int = 0
    weight: float = 0
    mean: float = 0
    squares: float = 0

    @classmethod
    def of(cls, values: F64, weights: F64) -> "Moments":
        weight = float(weights.sum())
        if not weight:
            return cls(len(values))
        with np.errstate(over="ignore", invalid="ignore"):
            mean = float(values[0] + (weights * (values - values[0])).sum() / weight)
            return cls(len(values), weight, mean, float((weights * (values - mean) ** 2).sum()))

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        gap, share = other.mean - self.mean, other.weight / weight if weight else 0
        squares = self.squares + other.squares + gap * (gap * self.weight * share)
        return Moments(self.rows + other.rows, weight, self.mean + gap * share, squares)

    def in_units_of(self, weight: float) -> "Moments":
        return Moments(self.rows, self.weight / weight, self.mean, self.squares / weight)

    @property
    def variance(self) -> float:
        return self.squares / self.weight
