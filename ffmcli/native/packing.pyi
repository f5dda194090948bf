from ffmcli.util.arrays import F32, F64, I64, U32, U64

ABSENT: int
FEW_ROWS: int

def pack(
    offsets: I64,
    features: U32,
    fields: U32 | None,
    values: F32,
    labels: F64 | None,
    weights: F32 | None,
    pools: U32 | None,
) -> tuple[U32, I64, int]: ...
def renumber(
    words: U32,
    starts: I64,
    new_features: U32,
    new_fields: U32 | None,
    pools: U32 | None,
    scales: F32 | None = None,
) -> tuple[U32, I64, int]: ...
def unpack(words: U32, starts: I64) -> tuple[I64, I64, I64, F64]: ...
def row_starts(words: U32, rows: int) -> I64: ...
def targets(words: U32, starts: I64) -> tuple[F64, F64]: ...
def with_base_scores(words: U32, starts: I64, scores: F64) -> tuple[U32, I64]: ...
def base_scores(words: U32, starts: I64) -> F64: ...
def scale_weights(words: U32, starts: I64, factors: F64) -> None: ...
def tally(
    words: U32,
    starts: I64,
    block: int,
    usage: U64,
    first_fields: U64,
    label_sums: F64,
    excess: F64,
    first_uses: U64 | None,
    weight_sums: F64 | None,
) -> tuple[int, int]: ...
def entry_arrays(entries: list[tuple[int, int, float]]) -> tuple[U64, U64, F32]: ...
