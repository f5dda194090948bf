"""Packed rows for many epochs: in memory while they fit, else in a temporary spool."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from ffmcli.core.arrays import I64, spans
from ffmcli.core.errors import FfmError
from ffmcli.core.rows import Block
from ffmcli.core.workers import in_background
from ffmcli.native.packing import row_starts

PIECE_WORDS = 8 << 10  # the unit in which the spool is read
PIECES_A_BLOCK = 32
BYTES_PER_ROW = 16  # its start, in file order and shuffled
WINDOW_BYTES = (2 << 20, 64 << 20)
WINDOWS_ALIVE = 5  # in training, finishing, loading, and their row starts


@contextmanager
def temporary_space(folder: str | None) -> Iterator[None]:
    """Name the folder when it is missing or full."""
    try:
        yield
    except OSError as error:
        raise FfmError(
            f"cannot keep temporary data in {folder or tempfile.gettempdir()}: "
            f"{error.strerror}; choose another folder with --tmp-dir"
        ) from error


class RowStore:
    """The spool has no name in the file system, so it is gone after any exit."""

    def __init__(self, room: int, folder: str | None) -> None:
        self.room, self.folder = room, folder
        self.rows = self.words = 0
        self.memory = bytearray()
        self.spool: IO[bytes] | None = None
        self.reading = threading.Lock()
        self.cuts: list[I64] = []  # first word and first row of each piece
        self.whole: Block | None = None

    def __len__(self) -> int:
        return self.rows

    @property
    def bytes_in_memory(self) -> int:
        return 0 if self.spool else 4 * self.words + BYTES_PER_ROW * self.rows

    @property
    def window_bytes(self) -> int:
        return min(max(self.room // WINDOWS_ALIVE, WINDOW_BYTES[0]), WINDOW_BYTES[1])

    def add(self, block: Block) -> None:
        """Append a block that `pack` or `renumber` wrote."""
        if not len(block):
            return
        first = np.flatnonzero(np.diff(block.starts // PIECE_WORDS, prepend=-1))
        self.cuts.append(np.column_stack([block.starts[first] + self.words, first + self.rows]))
        self.rows, self.words = self.rows + len(block), self.words + len(block.words)
        if self.bytes_in_memory > max(self.room, 0):
            self.spill()
        if not self.spool:
            self.memory += block.words.data
            return
        with temporary_space(self.folder):
            self.spool.write(block.words.data)
            self.spool.flush()

    def spill(self) -> None:
        with temporary_space(self.folder):
            self.spool = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
            for part in spans(len(self.memory), WINDOW_BYTES[1]):
                self.spool.write(memoryview(self.memory)[part])
        self.memory = bytearray()

    def close(self) -> None:
        self.memory, self.whole, self.rows, self.words = bytearray(), None, 0, 0
        if self.spool:
            self.spool.close()

    def blocks(self) -> Iterator[Block]:
        """All rows in order, about a megabyte at a time."""
        bounds = self.bounds()
        for part in spans(len(bounds) - 1, PIECES_A_BLOCK):
            yield self.load(bounds[[part.start]], bounds[[part.stop]])

    def shuffled(self, random: "np.random.Generator") -> Iterator[Block]:
        """All rows in a random order: at once from memory, or a window at a time."""
        if not self.spool:
            bounds = self.bounds()
            self.whole = self.whole or self.load(bounds[:1], bounds[-1:])
            return iter([Block(self.whole.words, random.permutation(self.whole.starts))])
        bounds = self.bounds()
        pieces = len(bounds) - 1
        windows = min(pieces, -(-4 * self.words // self.window_bytes))
        # Each run of `windows` pieces gives one to every window, so every window is an even
        # sample of the whole file, however that was sorted.
        runs = np.arange(-(-pieces // windows) * windows).reshape(-1, windows)

        def load_window(chosen: I64) -> Block:
            chosen = chosen[chosen < pieces]
            window = self.load(bounds[chosen], bounds[chosen + 1])
            random.shuffle(window.starts)
            return window

        return in_background(load_window, random.permuted(runs, axis=1).T, threads=1, ahead=1)

    def bounds(self) -> I64:
        return np.concatenate([*self.cuts, [[self.words, self.rows]]])

    def load(self, firsts: I64, ends: I64) -> Block:
        """Read the ranges between pairs of bounds; memory is always read in one range."""
        size, rows = (ends - firsts).sum(axis=0).tolist()
        if not self.spool:
            words = np.frombuffer(self.memory, np.uint32, size, 4 * int(firsts[0, 0]))
        else:
            words, filled = np.empty(size, np.uint32), 0
            with self.reading, temporary_space(self.folder):
                for first, end in zip(firsts[:, 0].tolist(), ends[:, 0].tolist(), strict=True):
                    self.spool.seek(4 * first)
                    self.spool.readinto(words[filled : filled + end - first])  # type: ignore[attr-defined]
                    filled += end - first
        return Block(words, row_starts(words, rows))
