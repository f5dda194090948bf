from ffmcli.util.arrays import F32, F64, I64, U64

def count_lines(text: bytes) -> int: ...
def parse(
    text: bytes,
    lines: int,
    parts: int,
    labelled: bool,
    named: bool,
    blank_is_row: bool,
    mixed: bool = False,
) -> tuple[
    I64, U64, U64 | None, F32, F64 | None, F32 | None, I64, I64 | None, U64 | None, U64 | None
]: ...
def parse_entries(
    text: bytes, parts: int, labelled: bool, named: bool
) -> tuple[float | None, list[tuple[int, int | None, float]]] | None: ...
