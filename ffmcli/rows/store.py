"""Packed rows for many epochs: in memory while they fit, else in a temporary spool."""

import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

import numpy as np

from ffmcli.native.packing import row_starts
from ffmcli.native.rng import Permutation, shuffle
from ffmcli.rows.rows import Block
from ffmcli.util.arrays import I64, pieces, spans
from ffmcli.util.temporary import temporary_space
from ffmcli.util.workers import in_background, run_all

PIECE_WORDS = 8 << 10  # the unit in which the spool is read
PIECES_A_BLOCK = 32
SHUFFLED_AT_ONCE = 1 << 16  # rows
FIRST_WORDS = 64 << 20
BYTES_PER_ROW = 16  # its start, in file order and shuffled
WINDOW_BYTES = (2 << 20, 64 << 20)
WINDOWS_ALIVE = 5  # in training, finishing, loading, and their row starts


class RowStore:
    """The spool has no name in the file system, so it is gone after any exit."""

    def __init__(self, room: int, folder: str | None, threads: int = 1) -> None:
        self.room, self.folder, self.threads = room, folder, threads
        self.starts: list[I64] = []  # of the rows in memory
        # The system clears each page as it is first written, so several threads copy blocks in.
        self.copier = ThreadPoolExecutor(threads) if threads > 1 else None
        self.copies: deque[Future[None]] = deque()
        self.rows = self.words = 0
        self.taken_words = 0  # of the memory, which another store has filled before
        self.memory = np.empty(0, np.uint32)
        self.spool: IO[bytes] | None = None
        self.reading = threading.Lock()
        self.cuts: list[I64] = []  # first word and first row of each piece

    def __len__(self) -> int:
        return self.rows

    @property
    def nbytes(self) -> int:
        return 4 * max(self.words, self.taken_words) + BYTES_PER_ROW * self.rows

    @property
    def bytes_in_memory(self) -> int:
        return 0 if self.spool else self.nbytes

    @property
    def window_bytes(self) -> int:
        return min(max(self.room // WINDOWS_ALIVE, WINDOW_BYTES[0]), WINDOW_BYTES[1])

    def add(self, block: Block) -> None:
        """Append a block that `pack` or `renumber` wrote."""
        if not len(block):
            return
        pieces_of = block.starts // PIECE_WORDS
        first = np.flatnonzero(np.append(True, pieces_of[1:] != pieces_of[:-1]))
        self.cuts.append(np.column_stack([block.starts[first] + self.words, first + self.rows]))
        needed = 4 * (self.words + len(block.words)) + BYTES_PER_ROW * (self.rows + len(block))
        if not self.spool and needed > self.room:
            self.spill()
        if self.spool:
            with temporary_space(self.folder):
                self.spool.write(block.words.data)
                self.spool.flush()
        else:
            self.reserve(self.words + len(block.words))
            self.starts.append(block.starts + self.words)
            target = self.memory[self.words : self.words + len(block.words)]
            if self.copier:
                self.copies.append(self.copier.submit(np.copyto, target, block.words))
                self.wait(2 * self.threads)
            else:
                target[:] = block.words
        self.rows, self.words = self.rows + len(block), self.words + len(block.words)

    def add_converted(
        self, source: "RowStore", converted: Iterable[tuple[Block, Block]], may_take: bool
    ) -> None:
        """Append the second of each pair, which was made of the first, a block of `source`.

        With `may_take`, the source is used up: a block is written over those that were read.
        """
        takes = may_take and not len(self) and 0 < source.bytes_in_memory <= self.room
        if takes:
            source.wait()
            self.memory, self.taken_words = source.memory, source.words
        elif not len(self) and 4 * source.words > 1.2 * self.room:
            self.spill()  # filling memory first would gain nothing
        elif not self.spool:
            self.reserve(min(source.words, self.room // 4))
        waiting: deque[Block] = deque()
        for original, block in converted:
            waiting.append(block)
            while waiting and (
                not takes or self.words + len(waiting[0].words) <= original.starts[-1]
            ):
                self.add(waiting.popleft())
        for block in waiting:
            self.add(block)
        if not self.spool:
            self.whole()  # joins the starts, so that their parts are freed now

    def wait(self, pending: int = 0) -> None:
        while len(self.copies) > pending:
            self.copies.popleft().result()

    def limit_to(self, room: int) -> None:
        self.room = min(self.room, room)

    def reserve(self, words: int) -> None:
        """Pages cost nothing until they are written, so grow in few, large steps."""
        if words > len(self.memory):
            self.wait()
            larger = np.empty(min(max(4 * words, FIRST_WORDS), self.room // 4), np.uint32)
            for part in pieces(self.memory[: self.words]):
                larger[part] = self.memory[part]
            self.memory = larger

    def spill(self) -> None:
        self.wait()
        with temporary_space(self.folder):
            self.spool = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
            for part in pieces(self.memory[: self.words]):
                self.spool.write(self.memory[part].data)
        self.memory, self.starts = np.empty(0, np.uint32), []

    def close(self) -> None:
        if self.copier:
            self.copier.shutdown()
        self.memory, self.starts = np.empty(0, np.uint32), []
        self.rows = self.words = self.taken_words = 0
        if self.spool:
            self.spool.close()

    def blocks(self) -> Iterator[Block]:
        """All rows in order, about a megabyte at a time."""
        bounds, whole = self.bounds(), None if self.spool else self.whole()
        for part in spans(len(bounds) - 1, PIECES_A_BLOCK):
            first, end = bounds[[part.start]], bounds[[part.stop]]
            yield whole.take(slice(first[0, 1], end[0, 1])) if whole else self.load(first, end)

    def whole(self) -> Block:
        """The rows in memory."""
        self.wait()
        if len(self.starts) != 1:
            self.starts = [np.concatenate([np.empty(0, np.int64), *self.starts])]
        return Block(self.memory[: self.words], self.starts[0])

    def shuffled(self, seeds: tuple[int, ...], turn: int = 0, turns: int = 1) -> Iterator[Block]:
        """All rows in a random order, or a share of that: from memory, or a window at a time."""
        if not self.spool:
            whole, permutation = self.whole(), Permutation(self.rows, *seeds)
            first, end = (self.rows * each // turns for each in (turn, turn + 1))
            order = np.empty(end - first, np.int64)

            def fill(part: slice) -> None:
                permutation.fill(whole.starts, first + part.start, order[part])

            parts = list(spans(len(order), SHUFFLED_AT_ONCE))
            run_all(fill, parts, min(self.threads, len(parts) // 2))
            return iter([Block(whole.words, order)])
        bounds = self.bounds()
        count = len(bounds) - 1
        windows = min(count, -(-4 * self.words // (self.window_bytes * turns)) * turns)
        # Each run of `windows` pieces gives one to every window, so every window is an even
        # sample of the whole file, however that was sorted.
        runs = np.arange(-(-count // windows) * windows).reshape(-1, windows)
        for number, run in enumerate(runs):
            shuffle(run, *seeds, number)

        def load_window(chosen: I64) -> Block:
            chosen = chosen[chosen < count]
            window = self.load(bounds[chosen], bounds[chosen + 1])
            shuffle(window.starts, *seeds, *chosen[:1].tolist(), 0)
            return window

        return in_background(load_window, runs.T[turn::turns], threads=1, ahead=1)

    def bounds(self) -> I64:
        return np.concatenate([*self.cuts, [[self.words, self.rows]]])

    def load(self, firsts: I64, ends: I64) -> Block:
        """Read the spool's ranges between pairs of bounds."""
        assert self.spool
        size, rows = (ends - firsts).sum(axis=0).tolist()
        words, filled = np.empty(size, np.uint32), 0
        with self.reading, temporary_space(self.folder):
            for first, end in zip(firsts[:, 0].tolist(), ends[:, 0].tolist(), strict=True):
                self.spool.seek(4 * first)
                self.spool.readinto(words[filled : filled + end - first])  # type: ignore[attr-defined]
                filled += end - first
        return Block(words, row_starts(words, rows))
