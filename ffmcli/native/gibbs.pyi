from collections.abc import Callable
from typing import Any

from ffmcli.util.arrays import F32, F64, I64, U16, U32, Mask

def draw_polya_gamma(state: F32, shapes: F32, first: int, key: int, kernel: str) -> None: ...

class Sampler:
    linear: F32
    records: F32
    state: F32
    bundle_sizes: I64
    bundle_stages: I64
    bundle_homes: U16
    squares: F64
    is_shared: Mask
    used_slots: Mask
    repeat_count: int
    largest_value: float
    def __init__(
        self, words: U32, starts: I64, homes: U16, claim: Callable[[int], None], **shape: Any
    ) -> None: ...
    def scratch_bytes(self, positions: int) -> int: ...
    def add_up_sums(self, first: int, end: int) -> None: ...
    def draw(self, first: int, end: int, priors: F32, key: int, relaxation: float) -> F32: ...
