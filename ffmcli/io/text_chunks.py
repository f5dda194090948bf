"""Cuts text into chunks of whole lines. A chunk ends at the last newline of each megabyte."""

import io
import os
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ffmcli.core.errors import DataError
from ffmcli.io.signatures import check_is_text
from ffmcli.native.parser import count_lines

CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 16 << 20
MOST_LINES = 1 << 14
LINE_SEARCH_BYTES = 4096


class Chunk(NamedTuple):
    name: str
    read: Callable[[], tuple[bytes, int]]  # text that ends in a newline, and its number of lines
    first_line: Callable[[], int]

    @classmethod
    def of(cls, name: str, text: bytes, lines: int, first_line: int) -> "Chunk":
        return cls(name, lambda: (text, lines), lambda: first_line)


def long_line(name: str, line: int, start: bytes, limit: int) -> DataError:
    cause = " within --max-memory" * (limit < MAX_LINE_BYTES)
    cause += "; its lines end in a lone carriage return" * (b"\r" in start)
    return DataError(f"{name}:{line}: the line is over {limit >> 20} MiB, the limit{cause}")


def few_lines(text: bytes) -> Iterator[tuple[bytes, int]]:
    """Halve the text while it has many lines, because each row takes far more than its bytes."""
    lines = count_lines(text)
    if lines <= MOST_LINES:
        yield text, lines
        return
    middle = text.rfind(b"\n", 0, len(text) // 2) + 1 or text.find(b"\n") + 1
    yield from few_lines(text[:middle])
    yield from few_lines(text[middle:])


def stream_chunks(
    stream: io.BufferedIOBase,
    name: str,
    chunk_bytes: int = CHUNK_BYTES,
    eager: bool = False,
    max_line_bytes: int = MAX_LINE_BYTES,
) -> Iterator[Chunk]:
    """An eager reader yields what a pipe holds now, without waiting for a whole chunk."""
    line, rest = 1, b""
    while data := (stream.read1 if eager else stream.read)(chunk_bytes):
        if line == 1 and not rest:
            check_is_text(data, name)
        end = data.rfind(b"\n") + 1
        if len(rest) + (data.find(b"\n") if end else len(data)) > max_line_bytes:
            raise long_line(name, line, rest, max_line_bytes)
        if not end:
            rest += data
            continue
        text, rest = b"".join([rest, memoryview(data)[:end]]), data[end:]
        for piece, lines in few_lines(text):
            yield Chunk.of(name, piece, lines, line)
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
    def pays(self) -> bool:
        """Short lines need smaller chunks than this cuts."""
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
        if (first := text.find(b"\n")) > self.max_line_bytes:  # only it can span chunks
            raise long_line(self.name, self.line_at(start), text[: first - 1], self.max_line_bytes)
        return text, count_lines(text)

    def last_line_end(self, start: int, limit: int) -> int:
        for begin in (max(limit - LINE_SEARCH_BYTES, start), start):
            if (found := self.read(begin, limit).rfind(b"\n")) >= 0:
                return begin + found + 1
        return 0

    def chunks(self) -> Iterator[Chunk]:
        start = limit = 0
        while start < (size := self.size):
            searched, limit = limit, min(limit + self.chunk_bytes, size)
            end = self.last_line_end(searched, limit) if searched < limit else size
            if end or limit - start > self.max_line_bytes:
                end = end or limit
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
        if shared.pays:
            return shared.chunks()
    return stream_chunks(stream, name, chunk_bytes, eager and plain, max_line_bytes)
