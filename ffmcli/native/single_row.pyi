from collections.abc import Callable
from typing import Any

from ffmcli.util.arrays import U32

class RowPacker:
    def __init__(
        self,
        feature_of: Callable[[int], int],
        fields: dict[int, int],
        pools: U32,
        per_field_ids: bool,
    ) -> None: ...
    def pack(self, entries: list[Any], base_score: float = 0) -> tuple[bytes, float]: ...
