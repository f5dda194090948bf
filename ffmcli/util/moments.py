"""A weighted mean and spread that add up over blocks without cancellation, and the range."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.util.arrays import F64


@dataclass(frozen=True)
class Moments:
    rows: int = 0
    weight: float = 0
    mean: float = 0
    squares: float = 0
    # Of the rows with any weight. From minus to plus infinity where it was not kept.
    lowest: float = math.inf
    highest: float = -math.inf

    @classmethod
    def of(cls, values: F64, weights: F64) -> "Moments":
        weight = float(weights.sum())
        if not weight:
            return cls(len(values))
        with np.errstate(over="ignore", invalid="ignore"):
            mean = float(values[0] + (weights * (values - values[0])).sum() / weight)
            squares = float((weights * (values - mean) ** 2).sum())
        counted = values if weights.all() else values[weights != 0]
        return cls(len(values), weight, mean, squares, float(counted.min()), float(counted.max()))

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        gap, share = other.mean - self.mean, other.weight / weight if weight else 0
        squares = self.squares + other.squares + gap * (gap * self.weight * share)
        ends = min(self.lowest, other.lowest), max(self.highest, other.highest)
        return Moments(self.rows + other.rows, weight, self.mean + gap * share, squares, *ends)

    def in_units_of(self, weight: float) -> "Moments":
        return replace(self, weight=self.weight / weight, squares=self.squares / weight)

    def with_odds_times(self, factor: float) -> "Moments":
        """As many binary labels, with another share of positives."""
        if not 0 < self.mean < 1:
            return self
        mean = factor * self.mean / (factor * self.mean + 1 - self.mean)
        squares = self.squares * mean * (1 - mean) / (self.mean * (1 - self.mean))
        return replace(self, mean=mean, squares=squares)

    @property
    def variance(self) -> float:
        return self.squares / self.weight
