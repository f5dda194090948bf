from ffmcli.util.arrays import F32, F64, I64, U8, U32, U64

CODE_BITS: int
KEY_BITS: int
MULTIPLIERS: tuple[int, int, int]
SALT: int

class ColumnReader:
    def __init__(
        self,
        field_columns: U32,
        feature_columns: U32,
        feature_codes: I64,
        feature_inputs: U32,
        feature_numbers: F32,
        columns: int,
        numbers: int,
    ) -> None: ...
    def read(self, counts: I64, features: I64, fields: I64, values: F64) -> tuple[I64, F32]: ...

def cross_keys(codes: I64, members: U32, shifts: U8, cross: int) -> U64: ...
def smoothed_sums(
    groups: U32, count: int, values: F32, bounds: I64, lag: int, prior: float
) -> tuple[F32, F32]: ...

class StatisticsTable:
    def __init__(self, crosses: U32, shifts: U8, keys: U64, values: F32, columns: int) -> None: ...
    def inputs(self, scores: F32, numbers: F32, codes: I64) -> F32: ...

class TreeWalker:
    def __init__(
        self,
        roots: U32,
        node_inputs: U32,
        thresholds: F32,
        lefts: U32,
        missing_goes_right: U8,
        values: F32,
        inputs: int,
        outputs: int,
    ) -> None: ...
    def scores(self, inputs: F32) -> F64: ...
    def attributions(self, inputs: F32, output: int) -> F64: ...
