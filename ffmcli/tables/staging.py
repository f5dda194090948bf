"""DuckDB wants a plain UTF-8 file that it can read twice. This makes one where needed."""

import contextlib
import glob
import io
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from ffmcli.core.errors import DataError, OptionError
from ffmcli.core.options import TableFormat
from ffmcli.core.temporary import temporary_space
from ffmcli.io.inputs import STANDARD_STREAM, display_name, open_input

CHUNK = 1 << 20
LONGEST_LINE = 4 << 20  # more than a row may have


class StagedFile:
    """A copy has no name where the system allows that, so it is gone after any exit."""

    def __init__(self, path: str, options: TableFormat) -> None:
        self.path, self.name, self.options = path, display_name(path), options
        self.repeatable = path != STANDARD_STREAM and os.path.isfile(path)
        self.copies: list[IO[bytes]] = []
        self.plain, self.is_tidy = "", False

    def stage(self) -> str:
        """Return the plain file's path."""
        if not self.plain:
            with open_input(self.path) as stream:
                if (
                    self.repeatable
                    and type(stream) is io.BufferedReader
                    and not self.options.charset
                ):
                    self.plain = os.path.abspath(self.path)
                else:
                    self.plain = self.copied(stream)
        return self.plain

    def copied(self, stream: io.BufferedIOBase) -> str:
        charset = self.options.charset
        try:
            text = io.TextIOWrapper(stream, charset, newline="") if charset else None  # type: ignore[type-var]
            return self.keep(lambda: text.read(CHUNK).encode() if text else stream.read(CHUNK))
        except LookupError:
            raise OptionError(f"--charset: there is no charset {charset!r}") from None
        except UnicodeError as error:
            raise DataError(f"{self.name} is not {charset} text: {error}") from None

    def keep(self, read: Callable[[], bytes]) -> str:
        """Write a new copy, and return its path."""
        nameless = os.path.isdir("/proc/self/fd")
        with temporary_space(self.options.tmp_dir):
            create = tempfile.TemporaryFile if nameless else tempfile.NamedTemporaryFile
            copy = create(dir=self.options.tmp_dir)
        self.copies.append(copy)
        while data := read():
            with temporary_space(self.options.tmp_dir):
                copy.write(data)
                copy.flush()
        return f"/proc/self/fd/{copy.fileno()}" if nameless else copy.name

    def tidy(self) -> None:
        """DuckDB refuses mixed line ends, and lines of spaces. Lines keep their numbers."""
        with open(self.stage(), encoding="latin-1") as file:  # so the bytes stay as they are
            self.plain = self.keep(
                lambda: re.sub(r"(?m)^[ \t]+$", "", "".join(file.readlines(CHUNK))).encode(
                    "latin-1"
                )
            )
        self.is_tidy = True

    @property
    def pattern(self) -> str:
        """DuckDB takes every path for a pattern."""
        return glob.escape(self.stage())

    @property
    def size(self) -> int:
        return os.path.getsize(self.stage())

    def sample(self, lines: int, size: int) -> str:
        """A pattern for the file or, if its first lines are over `size`, for a copy of fewer."""
        head: list[str] = []
        with open(self.stage(), encoding="latin-1", newline="") as file:
            while len(head) < lines and (size > 0 or len(head) < 2):
                head.append(file.readline(LONGEST_LINE))
                size -= len(head[-1])
        if size > 0:
            return self.pattern
        return glob.escape(self.keep(lambda: head.pop(0).encode("latin-1") if head else b""))

    def longest_run(self, lines: int) -> int:
        """An upper bound on the bytes of any `lines` consecutive lines."""
        with open(self.stage(), "rb") as file:
            blocks = iter(lambda: file.read(CHUNK), b"")
            ends = np.cumsum([max(block.count(b"\n"), block.count(b"\r")) for block in blocks])
        spans = np.searchsorted(ends, ends + lines) - np.arange(len(ends)) + 1
        return min(int(spans.max(initial=0)) * CHUNK, self.size)

    def head(self, size: int) -> bytes:
        with open(self.stage(), "rb") as file:
            return file.read(size)

    @contextlib.contextmanager
    def text(self) -> Iterator[IO[str]]:
        with open(self.stage(), encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            yield file

    def release(self) -> None:
        """Free the disk, if the copy can be made again."""
        if self.repeatable:
            self.close()

    def close(self) -> None:
        for copy in self.copies:
            copy.close()
        self.copies, self.plain, self.is_tidy = [], "", False

    __del__ = close
