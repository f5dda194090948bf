from typing import Any

import numpy as np

from ffmcli.core.arrays import F32, F64, I64, U32, U64, Array

USAGE: np.dtype[Any]
TOTALS: np.dtype[Any]

class RecentCounts:
    def __init__(self, capacity: int) -> None: ...
    def restore(self, keys: U64, counts: U32) -> None: ...
    def saved(self) -> tuple[U64, U32]: ...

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
    ) -> tuple[U32, I64, I64, I64, I64]: ...
