from ffmcli.util.arrays import F32, I64, U32, U64

def grouped(groups: U32, count: int, items: U32) -> tuple[I64, U32]: ...
def merge_repeats(keys: U64, weights: F32 | None, totals: F32) -> int: ...

class RowSolver:
    def __init__(
        self,
        offsets: I64,
        partners: U32,
        weights: F32 | None,
        confidence: float,
        places: U32,
        owns: U32,
        shares: F32,
        penalties: F32,
        kernel: str,
    ) -> None: ...
    def solve(
        self,
        first: int,
        end: int,
        vectors: F32,
        table: F32,
        others: F32,
        diagonal: F32,
        steps: int,
        gradients: F32 | None = None,
        curvatures: F32 | None = None,
    ) -> float: ...
    def curvature(
        self, first: int, end: int, directions: F32, others: F32, diagonal: F32
    ) -> float: ...

class SharedFeatures:
    def __init__(self, offsets: I64, rows: U32, values: F32, penalties: F32) -> None: ...
    def relax(
        self,
        first: int,
        end: int,
        vectors: F32,
        changes: F32,
        gradients: F32,
        curvatures: F32,
        row_changes: F32,
    ) -> None: ...
