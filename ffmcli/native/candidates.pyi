from ffmcli.core.arrays import F32, F64, I64, U8, U32, Array

class CandidateScorer:
    def __init__(
        self,
        vectors: Array,
        linear: F32,
        bias: F64,
        is_item: U8 | None,
        field_aware: bool,
        normalise: bool,
        words: U32,
        starts: I64,
        own_pairs: F64,
        squares: F64,
    ) -> None: ...
    def score(self, words: U32, pairs: F64, squares: float) -> F64: ...
