"""The size of a table's batches, and its reader's claims. It can refuse before Arrow loads."""

import importlib.util
import sys

from ffmcli.model.model import TableEncoding
from ffmcli.options.options import Resources
from ffmcli.util.memory import READERS, Ledger

MAX_ROW_BYTES = 2_000_000
LOWEST_LIMIT = 64 << 20  # not even Python fits below this, so such a limit only forces spooling
LIBRARY_BYTES = 116 << 20  # Python, NumPy and Arrow
PANDAS_BYTES = 40 << 20  # Arrow imports pandas wherever it finds it
BUFFER_BYTES = 40 << 20  # for a file's text or pages, before they are a batch
KEPT_LIBRARY_BYTES = 160 << 20  # the most that Arrow keeps after reading
BATCH_CELLS, BLOCK_BYTES = 600_000, 4 << 20
CELL_BYTES, COLUMN_BYTES = 16, 80 << 10  # without their text; a column has counters and an index
LEAST_BATCH_BYTES = 8 << 20
# What encoding, scoring and writing take for each entry of a row, and for each byte of its cells.
ENTRY_BYTES, TEXT_COPIES = 80, 4
# Text for an encoding is held in Arrow, in Python and as JSON, which is encoded and parsed again.
# One wide character makes Python's whole string wide.
ENCODING_COPIES, WIDE_ENCODING_COPIES = 5, 14
ARROW, BATCHES, BUFFERS = "Arrow", "the table's batches", "the file's buffers"


def batch_rows(columns: int) -> int:
    return min(max(BATCH_CELLS // max(columns, 1), 512), 65_536)


def batch_bytes(memory: Ledger) -> int:
    return max(memory.free // 4, LEAST_BATCH_BYTES)


def library_bytes() -> int:
    try:
        has_pandas = "pandas" in sys.modules or bool(importlib.util.find_spec("pandas"))
    except ImportError:  # the command blocks its import
        has_pandas = False
    return LIBRARY_BYTES + BUFFER_BYTES + (PANDAS_BYTES if has_pandas else 0)


def encoding_bytes(encoding: TableEncoding | None) -> int:
    """For an encoding's JSON, parsed and indexed. A comma follows each value and each id."""
    if not encoding:
        return 0
    text = encoding.text
    return len(text) * (4 if text.isascii() else 10) + 80 * text.count(b",")


class Batching:
    """Sizes the batches of a job's tables, and makes the claims that end with their reading."""

    def __init__(self, options: Resources, memory: Ledger | None = None) -> None:
        """Without the job's ledger nothing is refused, and the limit only sizes the batches.

        That is for a frame, which with its libraries is the caller's memory.
        """
        own = options.new_ledger()
        self.readers = own.readers(options.thread_count)
        self.jobs = 2 * self.readers + 2  # two batches a thread, one being read and one consumed
        self.names: set[str] = set()  # of its claims
        self.batches = batch_bytes(own)
        self.memory = Ledger(sys.maxsize)
        if memory and memory.limit >= LOWEST_LIMIT:
            self.memory = memory
            self.start_reading()

    def start_reading(self) -> None:
        memory, most = self.memory, self.jobs * BATCH_CELLS * ENTRY_BYTES
        memory.record(READERS, 0)  # what they hold is among the batches
        memory.set_aside(ARROW, lambda ledger: library_bytes() - ledger.reserve)
        memory.check("reading a table", LEAST_BATCH_BYTES)
        self.batches = min(self.batches, batch_bytes(memory))
        memory.set_aside(BATCHES, lambda ledger: min(batch_bytes(ledger), most))
        self.names |= {ARROW, BATCHES}

    def finish_reading(self) -> None:
        taken = sum(map(self.memory.size_of, self.names))
        self.memory.release(*self.names)
        self.memory.record(ARROW, min(taken, KEPT_LIBRARY_BYTES))

    def block_size(self, width: int, name: str) -> tuple[int, int]:
        """The most bytes and rows to take from a file at once."""
        size = COLUMN_BYTES * width - BUFFER_BYTES // 4
        self.claim("the table's columns", size, f"use fewer than the {width:,} columns of {name}")
        room = self.batches // 8
        rows = max(room // (CELL_BYTES * max(width, 1)), 1)
        return min(room, BLOCK_BYTES), min(batch_rows(width), rows)

    def claim_buffers(self, size: int, name: str, advice: str) -> None:
        """A file's buffers replace those of the file before it."""
        size = max(size - BUFFER_BYTES // 2, self.memory.size_of(BUFFERS))
        self.memory.release(BUFFERS)
        self.memory.check(name, size, advice)
        self.claim(BUFFERS, size)

    def claim(self, name: str, size: int, advice: str = "") -> None:
        """Raise a claim to `size`. It never falls, since Arrow keeps what it has freed."""
        if size > self.memory.size_of(name):
            self.memory.claim(name, size, advice)
            self.names.add(name)
