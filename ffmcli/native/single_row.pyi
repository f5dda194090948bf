from collections.abc import Callable, Sequence
from typing import Any

from ffmcli.util.arrays import F64, U32

class Shortcut:
    def __init__(
        self,
        general: Callable[[Any], Sequence[tuple[int, int, float]]],
        field: int = 0,
        other: int = 0,
        ids: dict[Any, int] | None = None,
        spaces: str | None = None,
        edges: F64 | None = None,
        bin_ids: list[int] | None = None,
        shares: Sequence[float] = ...,
    ) -> None: ...

def encode_cells(
    steps: list[tuple[Shortcut, int]], cells: list[Any]
) -> list[tuple[int, int, float]]: ...

class RowPacker:
    def __init__(
        self,
        feature_of: Callable[[int], int],
        fields: dict[int, int],
        pools: U32,
        per_field_ids: bool,
    ) -> None: ...
    def pack(self, entries: list[Any]) -> tuple[bytes, float]: ...
