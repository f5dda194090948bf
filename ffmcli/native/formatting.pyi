from ffmcli.util.arrays import F32, F64, I64, U64

def format_numbers(numbers: F64, digits: int) -> bytes: ...
def format_rows(
    offsets: I64,
    ids: U64,
    fields: U64,
    values: F32,
    labels: F64 | None,
    weights: F32 | None,
    chosen: I64,
) -> bytes: ...
