from ffmcli.core.arrays import F32, F64, I64, U8, U32, Array

def sum_vectors(offsets: I64, features: U32, values: F32, table: F32, sums: F32) -> None: ...

class CrossScorer:
    def __init__(self, table: F32, is_item: U8) -> None: ...
    def score(self, words: U32, starts: I64) -> F64: ...

def merge_ranks(
    scores: F32 | F64,
    candidates: I64,
    ranks: Array,
    keys: U32,
    starts: I64,
    ends: I64,
    seen: U32,
) -> bool: ...
def sort_ranks(ranks: Array) -> None: ...
