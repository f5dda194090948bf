"""Rows as the trees' training takes them."""

from dataclasses import dataclass, fields

import numpy as np

from ffmcli.util.arrays import F32, F64, I64, Array


@dataclass(frozen=True)
class Examples:
    codes: I64  # rows by the layout's columns
    numbers: F32
    scores: F64  # from factors that have not learned the row; NaN if there are none
    targets: Array  # see `Task.targets`
    weights: F64

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Array | slice) -> "Examples":
        return Examples(*(getattr(self, member.name)[rows] for member in fields(self)))

    @classmethod
    def joined(cls, parts: "list[Examples]") -> "Examples":
        names = [member.name for member in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def reweighted(targets: F64, weights: F64, positive: float, negative: float) -> tuple[F64, F64]:
    """Weigh the two classes. A label between 0 and 1 is a share of each."""
    factors = positive * targets + negative * (1 - targets)
    return positive * targets / factors, weights * factors
