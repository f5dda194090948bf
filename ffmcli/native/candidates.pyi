from ffmcli.util.arrays import F32, F64, I64, U32, Array

class JoinedRowScorer:
    def __init__(
        self,
        vectors: Array,
        linear: F32,
        bias: F64,
        field_aware: bool,
        normalise: bool,
        kernel: str,
        words: U32,
        starts: I64,
        own_pairs: F64,
        squares: F64,
    ) -> None: ...
    def score(self, words: U32, starts: I64, pairs: F64, squares: F64) -> F64: ...

def best_first(scores: F64, count: int) -> tuple[list[int], list[float]]: ...
def row_products(rows: F32, vector: F32, kernel: str) -> F32: ...
