from collections.abc import Sequence
from enum import IntEnum

from ffmcli.util.arrays import I64, U8

class RowState(IntEnum):
    GOOD = 0
    QUOTES_JOINED = 1
    QUOTES_IGNORED = 2
    RAGGED = 3
    BAD_QUOTE = 4
    TOO_LONG = 5
    NOT_UTF8 = 6

def split_rows(
    text: bytes,
    final: bool,
    delimiter: bytes,
    styles: Sequence[tuple[bytes, bytes, bool, bool, bool]],
    width: int,
    most_rows: int,
    longest: int,
    header: bytes,
    asks: bool,
    names: bytes = b"",
) -> tuple[I64, U8, I64, tuple[int, int, int, int]]: ...
