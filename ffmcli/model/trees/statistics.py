"""The labels' statistics for exact values, pairs and triples.

A *cross* is one, two or three columns. A row's *key* in it is a hash of the cross's position and
of those columns' codes. One table holds the keys of all crosses, and an unseen key has zeros.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ffmcli.model.terms.graph import Graph, Tensor
from ffmcli.model.trees.layout import MOST_PLACES
from ffmcli.model.trees.stored import StoredArrays
from ffmcli.native.trees import KEY_BITS, MULTIPLIERS, SALT, StatisticsTable
from ffmcli.util.arrays import F32, U8, U32, U64, UNKNOWN

Cross = tuple[int, ...]  # of columns


@dataclass(frozen=True)
class Statistics(StoredArrays):
    prefix = "cross_"
    forms: ClassVar[Mapping[str, tuple[type, int]]] = {
        "members": (np.uint32, 2),
        "shifts": (np.uint8, 2),
        "keys": (np.uint64, 1),
        "values": (np.float32, 2),
    }

    members: U32  # each cross's columns, and then UNKNOWN
    shifts: U8  # the low bits that it drops of their codes, which makes a quantity's bins coarse
    keys: U64  # ascending
    values: F32  # for each key: its rows' weight, and then their smoothed mean targets

    @property
    def crosses(self) -> list[Cross]:
        return [tuple(each for each in row if each != UNKNOWN) for row in self.members.tolist()]

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def check(self, outputs: int) -> None:
        if len(self.members) > MOST_PLACES or (self.members[:, 0] == UNKNOWN).any():
            raise ValueError("members")
        if not 2 <= self.width <= 1 + outputs or not np.isfinite(self.values).all():
            raise ValueError("values")

    def table(self, columns: int) -> StatisticsTable:
        return StatisticsTable(self.members, self.shifts, self.keys, self.values, columns)

    def without_rare(self, min_count: int) -> "Statistics":
        kept = self.values[:, 0] > min_count - 0.5
        return replace(self, keys=self.keys[kept], values=self.values[kept])

    def graph(self, graph: Graph, codes: Tensor) -> Tensor:
        """Rows by each cross's statistics in turn."""
        keys = graph.constant(np.arange(len(self.members)) * SALT)
        each = zip(self.members.T, self.shifts.T.astype(np.int64), MULTIPLIERS, strict=True)
        for members, shifts, multiplier in each:
            is_used = members != UNKNOWN
            own = graph("Gather", codes, np.where(is_used, members, 0), axis=1)
            own = graph("Div", own, 2**shifts)
            keys = graph("Add", keys, graph("Mul", own, np.where(is_used, multiplier, 0)))
        places = {key: at for at, key in enumerate(self.keys.tolist())}
        found = graph.look_up(graph("Mod", keys, 2**KEY_BITS), int, places, len(places))
        values = np.vstack([self.values, np.zeros((1, self.width), np.float32)])
        return graph("Flatten", graph("Gather", values, found))
