"""How reading a table shares out --max-memory. It can refuse before Arrow loads."""

import importlib.util
import sys

from ffmcli.options.options import Resources
from ffmcli.util.errors import FfmError, counted
from ffmcli.util.memory import format_size

MAX_ROW_BYTES = 2_000_000
LOWEST_LIMIT = 64 << 20  # not even Python fits below this, so such a limit only forces spooling
LIBRARY_BYTES = 116 << 20  # Python, NumPy and Arrow
PANDAS_BYTES = 40 << 20  # Arrow imports pandas wherever it finds it
BUFFER_BYTES = 40 << 20  # for a file's text or pages, before they are a batch
BATCH_CELLS, BLOCK_BYTES = 600_000, 4 << 20
CELL_BYTES, COLUMN_BYTES = 16, 80 << 10  # without their text; a column has counters and an index
LEAST_BATCH_BYTES = 8 << 20
# What encoding, scoring and writing take for each entry of a row, and for each byte of its cells.
ENTRY_BYTES, TEXT_COPIES = 80, 4


def batch_rows(columns: int) -> int:
    return min(max(BATCH_CELLS // max(columns, 1), 512), 65_536)


def library_bytes() -> int:
    try:
        has_pandas = "pandas" in sys.modules or bool(importlib.util.find_spec("pandas"))
    except ImportError:  # the command blocks its import
        has_pandas = False
    return LIBRARY_BYTES + BUFFER_BYTES + PANDAS_BYTES * has_pandas


def encoding_bytes(encoding: bytes | None) -> int:
    """For an encoding's JSON, parsed and indexed. A comma follows each value and each id."""
    if not encoding:
        return 0
    return len(encoding) * (4 if encoding.isascii() else 10) + 80 * encoding.count(b",")


class TableBudget:
    """A share of the free memory is for batches. The rest may be claimed, for named purposes."""

    def __init__(self, options: Resources, taken: int = 0, is_frame: bool = False) -> None:
        """`taken` is for a model and its encoding.

        A frame and its libraries are the caller's memory, so the limit only sizes its batches.
        """
        budget = options.budget
        self.readers = budget.readers(options.thread_count)
        self.refuses = budget.limit >= LOWEST_LIMIT and not is_frame
        self.limit = budget.limit if self.refuses else sys.maxsize
        self.taken, self.claims = taken, {"libraries": library_bytes() * self.refuses}
        room = budget.limit - taken - self.claims["libraries"]
        self.batches = max(room // 4, LEAST_BATCH_BYTES)
        self.claim("", 0, "reading a table" + " beside the model" * bool(taken))

    @property
    def resident_bytes(self) -> int:
        """What reading counts against the limit. Claims that nothing could refuse are left out."""
        batches = min(self.batches, self.jobs * BATCH_CELLS * ENTRY_BYTES)
        if self.refuses:
            return batches + sum(self.claims.values())
        return batches if batches > LEAST_BATCH_BYTES else 0  # a tiny limit must still run

    @property
    def jobs(self) -> int:
        """Batches in memory at once: two a thread, one being read and one being consumed."""
        return 2 * self.readers + 2

    @property
    def free(self) -> int:
        return self.limit - self.taken - self.batches - sum(self.claims.values())

    def block_size(self, width: int, name: str) -> tuple[int, int]:
        """The most bytes and rows to take from a file at once."""
        what = f"the {counted(width, 'column')} of {name}"
        self.claim("columns", COLUMN_BYTES * width - BUFFER_BYTES // 4, what)
        room = self.batches // 8
        rows = max(room // (CELL_BYTES * max(width, 1)), 1)
        return min(room, BLOCK_BYTES), min(batch_rows(width), rows)

    def claim_buffers(self, size: int, what: str, advice: str) -> None:
        self.claim("buffers", size - BUFFER_BYTES // 2, what, advice)

    def claim(self, purpose: str, size: int, what: str, advice: str = "") -> None:
        """Raise the memory for a purpose to `size`, or refuse in words."""
        more = max(size - self.claims.get(purpose, 0), 0)
        if more > self.free:
            # A higher limit gives the batches more too.
            others = self.limit - self.free - self.batches + more
            share = (others - self.taken - self.claims["libraries"]) // 3
            raise FfmError(
                f"{what} would take {format_size(others + max(share, LEAST_BATCH_BYTES))} or more "
                f"with the program itself, and the limit is {format_size(self.limit)}; "
                "raise --max-memory" + f", or {advice}" * bool(advice)
            )
        self.claims[purpose] = self.claims.get(purpose, 0) + more
