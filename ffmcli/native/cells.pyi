from collections.abc import Callable, Collection, Sequence
from enum import IntEnum
from typing import Any

from ffmcli.util.arrays import F32, I64, U8, U64, Array

PARTS: tuple[str, ...]

class Reads(IntEnum):
    TEXT = 0
    NUMBERS = 1
    TIMES = 2

class Match(IntEnum):
    FOLDED = 0
    CASED = 1
    EXACT = 2

class CellType(IntEnum):
    NUMBER = 0
    BLANK = 1
    CODE = 2
    OTHER = 3
    UNDECIDED = 4

class Convention(IntEnum):
    USUAL = 1
    SWAPPED = 2
    DEPENDS = 4
    BINDING = 8

class Fault(IntEnum):
    REFUSED_WORD = 1
    AMBIGUOUS = 2
    CONTRARY = 3
    TOO_LARGE = 4

class Words(IntEnum):
    NO_WORDS = 0
    PLAIN_WORDS = 1
    ANY_WORDS = 2

class CellFault(Exception): ...

class CellReader:
    reads: Reads
    match: Match
    def __init__(self, reads: Reads, match: Match) -> None: ...
    def read_all(self, offsets: I64, text: U8, convention: int) -> Array: ...
    def read_one(self, text: str, convention: int = 0) -> tuple[int, float, int, int, int]: ...

class ColumnEncoder:
    reader: CellReader
    def __init__(
        self,
        name: str,
        reader: CellReader,
        values: list[Any],
        ids: list[int],
        missing: int,
        other: int,
    ) -> None: ...
    def encode(
        self,
        offsets: I64,
        text: U8,
        convention: int,
        grows: bool = False,
        spellings: dict[int, Any] | None = None,
    ) -> tuple[Array, U8, int, int, int]: ...

class ListEncoder(ColumnEncoder):
    def __init__(self, *common: Any, separator: str) -> None: ...
    def split(self, offsets: I64, text: U8) -> tuple[I64, U8, I64]: ...

class NumberEncoder(ColumnEncoder):
    def __init__(
        self,
        *common: Any,
        words: Words,
        has_own_values: bool = False,
        edges: Sequence[float] = (),
        bin_ids: Sequence[int] = (),
        shares: Sequence[float] = ...,
        number_id: int | None = None,
        mean: float = 0,
        scale: float = 1,
    ) -> None: ...

class TimeEncoder(ColumnEncoder):
    def __init__(self, *common: Any, words: Words, parts: Collection[str]) -> None: ...

def normal_text(text: str, folds_case: bool) -> str: ...
def hash_cells(offsets: I64, text: U8) -> U64: ...
def encode_row(
    steps: list[tuple[ColumnEncoder, int, int, Callable[[Any], str]]],
    cells: list[Any],
    conventions: list[int],
) -> list[tuple[int, int, float]]: ...
def interleave(columns: list[Array], fields: U64, rows: int) -> tuple[I64, U64, U64, F32]: ...
