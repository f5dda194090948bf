import enum
from typing import Any

import numpy as np

from ffmcli.util.arrays import F32, F64, I64, U32, U64, Array

USAGE: np.dtype[Any]
TOTALS: np.dtype[Any]

class RecentCounts:
    def __init__(self, capacity: int) -> None: ...
    def restore(self, keys: U64, counts: U32) -> None: ...
    def saved(self) -> tuple[U64, U32]: ...

class Wild(enum.IntEnum):
    NOTHING = 0
    LABEL = 1
    WEIGHT = 2
    VALUES = 3

def capped_label(label: float, mean: float, squares: float, weight: float) -> float: ...
def capped_weight(weight: float, mean: float, squares: float) -> float: ...

class Outliers:
    def __init__(
        self, in_labels: bool, in_values: bool, are_counts: bool, trials: float
    ) -> None: ...
    def wild_part(self, totals: Array, label: float, weight: float, norm: float) -> Wild: ...

class StreamPacker:
    def __init__(
        self,
        offsets: I64,
        keys: U64,
        features: U32,
        candidates: Array,
        fields: U32 | None,
        values: F32,
        pools: U32,
    ) -> None: ...
    def pack(
        self,
        labels: F64,
        weights: F32 | None,
        usage: Array,
        totals: Array,
        size: int,
        limit: int,
        min_count: int,
        rare: RecentCounts | None,
        pool_keys: U64,
        idle_before: int,
        outliers: Outliers,
    ) -> tuple[U32, I64, I64, I64, I64]: ...
