"""Cuts text into chunks of whole lines. A chunk ends at the last newline of each megabyte."""

import io
import os
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ffmcli.io.signatures import check_is_text
from ffmcli.native.parser import count_lines
from ffmcli.util.errors import DataError

CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 16 << 20
MOST_LINES = 1 << 14
LINE_SEARCH_BYTES = 4096
UNREADABLE_LINE = b":\n"


class Chunk(NamedTuple):
    name: str
    read: Callable[[], tuple[bytes, int]]  # text that ends in a newline, and its number of lines
    first_line: Callable[[], int]
    fault: str = ""  # why its one line could not be read
    is_eager: bool = False  # it is only what a pipe held at the moment

    @classmethod
    def of(cls, name: str, text: bytes, lines: int, first_line: int) -> "Chunk":
        return cls(name, lambda: (text, lines), lambda: first_line)


def long_line(name: str, line: Callable[[], int], start: bytes, limit: int) -> Chunk:
    """Return a chunk with one bad row, in place of a line that is too long."""
    fault = f"the line is over {limit >> 20} MiB, the limit"
    if limit < MAX_LINE_BYTES:
        fault += " within --max-memory"
    if b"\r" in start.rstrip():
        fault += "; its lines end in a lone carriage return"
    return Chunk(name, lambda: (UNREADABLE_LINE, 1), line, fault)


def short_pieces(text: bytes) -> Iterator[tuple[bytes, int]]:
    """Halve the text while it has many lines, because each row takes far more than its bytes."""
    lines = count_lines(text)
    if lines <= MOST_LINES:
        yield text, lines
        return
    middle = text.rfind(b"\n", 0, len(text) // 2) + 1 or text.find(b"\n") + 1
    yield from short_pieces(text[:middle])
    yield from short_pieces(text[middle:])


def stream_chunks(
    stream: io.BufferedIOBase,
    name: str,
    chunk_bytes: int = CHUNK_BYTES,
    eager: bool = False,
    max_line_bytes: int = MAX_LINE_BYTES,
) -> Iterator[Chunk]:
    """An eager reader yields what a pipe holds now, without waiting for a whole chunk."""
    line, rest, is_skipping = 1, b"", False
    while data := (stream.read1 if eager else stream.read)(chunk_bytes):
        if line == 1 and not rest:
            check_is_text(data, name)
        first_end = data.find(b"\n")
        length = len(rest) + (len(data) if first_end < 0 else first_end)
        if length > max_line_bytes and not is_skipping:
            yield long_line(name, partial(int, line), rest, max_line_bytes)
            line, rest, is_skipping = line + 1, b"", True
        if is_skipping:
            if first_end < 0:
                continue
            data, is_skipping = data[first_end + 1 :], False
        end = data.rfind(b"\n") + 1
        if not end:
            rest += data
            continue
        text, rest = b"".join([rest, memoryview(data)[:end]]), data[end:]
        for piece, lines in short_pieces(text):
            yield Chunk.of(name, piece, lines, line)._replace(is_eager=eager)
            line += lines
    if rest:
        yield Chunk.of(name, rest + b"\n", 1, line)


class SharedFile:
    """A plain file, whose chunks the threads read for themselves. Only a message counts lines."""

    def __init__(
        self, stream: io.BufferedIOBase, name: str, chunk_bytes: int, max_line_bytes: int
    ) -> None:
        self.descriptor, self.name = os.dup(stream.fileno()), name
        weakref.finalize(self, os.close, self.descriptor)
        self.chunk_bytes, self.max_line_bytes = chunk_bytes, max_line_bytes
        self.counted = 0, 1  # a position, and its line

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    @property
    def is_worth_sharing(self) -> bool:
        """A small file is not, nor one whose lines are so short that a chunk has too many."""
        if self.size <= 2 * self.chunk_bytes:
            return False
        check_is_text(head := self.read(0, self.chunk_bytes), self.name)
        return count_lines(head) <= MOST_LINES

    def read(self, start: int, end: int) -> bytes:
        text = os.pread(self.descriptor, end - start, start)
        if len(text) < end - start:
            raise DataError(f"{self.name} became shorter while it was being read")
        return text

    def line_at(self, position: int) -> int:
        start, line = counted if (counted := self.counted)[0] <= position else (0, 1)
        for at in range(start, position, CHUNK_BYTES):
            line += count_lines(self.read(at, min(at + CHUNK_BYTES, position)))
        self.counted = position, line
        return line

    def lines(self, start: int, end: int) -> tuple[bytes, int]:
        text = self.read(start, end)
        text = text if text.endswith(b"\n") else text + b"\n"
        return text, count_lines(text)

    def last_line_end(self, start: int, limit: int) -> int:
        for begin in (max(limit - LINE_SEARCH_BYTES, start), start):
            if (found := self.read(begin, limit).rfind(b"\n")) >= 0:
                return begin + found + 1
        return 0

    def line_end(self, start: int) -> int:
        """The position of the next newline, or of the file's end."""
        size = self.size
        for at in range(start, size, CHUNK_BYTES):
            if (found := self.read(at, min(at + CHUNK_BYTES, size)).find(b"\n")) >= 0:
                return at + found
        return size

    def is_long(self, start: int, searched: int, limit: int) -> bool:
        """Whether the line at `start` becomes too long before the position `limit`.

        It is known not to end before the position `searched`.
        """
        last = start + self.max_line_bytes
        return limit > last and b"\n" not in self.read(min(searched, last), last + 1)

    def chunks(self) -> Iterator[Chunk]:
        start = limit = 0
        while start < (size := self.size):
            searched, limit = max(limit, start), min(limit + self.chunk_bytes, size)
            if self.is_long(start, searched, limit):
                head = self.read(start, start + min(self.max_line_bytes, CHUNK_BYTES))
                yield long_line(self.name, partial(self.line_at, start), head, self.max_line_bytes)
                start = self.line_end(searched) + 1
                limit = start - start % self.chunk_bytes
                continue
            end = self.last_line_end(searched, limit) if searched < limit else size
            if end:
                yield Chunk(
                    self.name, partial(self.lines, start, end), partial(self.line_at, start)
                )
                start = end


def file_chunks(
    stream: io.BufferedIOBase, name: str, chunk_bytes: int, eager: bool, max_line_bytes: int
) -> Iterator[Chunk]:
    plain = isinstance(stream, io.BufferedReader)
    if plain and hasattr(os, "pread") and stream.seekable() and not stream.tell():
        shared = SharedFile(stream, name, chunk_bytes, max_line_bytes)
        if shared.is_worth_sharing:
            return shared.chunks()
    return stream_chunks(stream, name, chunk_bytes, eager and plain, max_line_bytes)
