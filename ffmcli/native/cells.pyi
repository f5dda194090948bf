from enum import IntEnum

from ffmcli.util.arrays import F64, I64, U8, U64

class CellType(IntEnum):
    NUMBER = 0
    BLANK = 1
    CODE = 2
    OTHER = 3

def hash_cells(offsets: I64, text: U8) -> U64: ...
def read_cells(offsets: I64, text: U8, decimal_comma: bool) -> tuple[F64, U8]: ...
def read_number(text: str) -> tuple[float, int]: ...
