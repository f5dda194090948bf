"""A table's file as plain bytes that can be read again, and are the same each time."""

import contextlib
import io
import os
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, Any

from ffmcli.io.inputs import STANDARD_STREAM, display_name, open_input
from ffmcli.options.options import TableFormat
from ffmcli.util.errors import DataError, OptionError
from ffmcli.util.temporary import temporary_space

CHUNK = 1 << 20


class CopyReader(io.RawIOBase):
    """Reads a temporary file from a position of its own. Windows cannot open one twice."""

    def __init__(self, copy: IO[bytes], lock: threading.Lock) -> None:
        self.copy, self.lock, self.position = copy, lock, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with self.lock:
            self.copy.seek(self.position)
            self.position = self.copy.seek(offset, whence)
        return self.position

    def readinto(self, buffer: Any) -> int:
        with self.lock:
            self.copy.seek(self.position)
            size: int = self.copy.readinto(buffer)  # type: ignore[attr-defined]
        self.position += size
        return size


class StagedFile:
    """A piped, compressed or re-encoded file is copied to a temporary one."""

    is_endless = False

    def __init__(self, path: str, options: TableFormat) -> None:
        self.path, self.name, self.options = path, display_name(path), options
        self.copy: IO[bytes] | None = None
        self.repeatable = path != STANDARD_STREAM and os.path.isfile(path)
        self.version = self.current_version()
        self.is_plain, self.lock = False, threading.Lock()

    def current_version(self) -> tuple[int, ...]:
        if not self.repeatable:
            return ()
        status = os.stat(self.path)
        return status.st_ino, status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        if self.current_version() != self.version:
            raise DataError(f"{self.name} changed while it was being read; run this again")

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if not (self.is_plain or self.copy):
            with open_input(self.path) as stream:
                plain = type(stream) is io.BufferedReader and not self.options.charset
                self.is_plain = plain and self.repeatable
                self.copy = None if self.is_plain else self.copied(stream)
            self.check_unchanged()
        if self.copy:
            yield io.BufferedReader(CopyReader(self.copy, self.lock))
            return
        self.check_unchanged()
        with open(self.path, "rb") as file:
            try:
                yield file
            except Exception:
                self.check_unchanged()  # which would be the cause
                raise
        self.check_unchanged()

    @contextlib.contextmanager
    def open_at(self, position: int) -> Iterator[IO[bytes]]:
        """Open it for reading the rows, from there to the end."""
        with self.open() as file:
            file.seek(position)
            yield file

    def copied(self, stream: io.BufferedIOBase) -> IO[bytes]:
        charset, folder = self.options.charset, self.options.tmp_dir
        with temporary_space(folder):
            self.copy = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        try:
            text = io.TextIOWrapper(stream, charset, newline="") if charset else None  # type: ignore[type-var]
            while data := text.read(CHUNK).encode() if text else stream.read(CHUNK):
                with temporary_space(folder):
                    self.copy.write(data)
                    self.copy.flush()
        except LookupError:
            raise OptionError(f"--charset: there is no charset {charset!r}") from None
        except UnicodeError as error:
            raise DataError(f"{self.name} is not {charset} text: {error}") from None
        return self.copy

    @contextlib.contextmanager
    def open_start(self) -> Iterator[Any]:
        """Open it for reading the first lines, which needs no copy of a compressed file."""
        if self.repeatable and not (self.is_plain or self.copy or self.options.charset):
            with open_input(self.path) as stream:
                self.is_plain = type(stream) is io.BufferedReader
                yield stream
        else:
            with self.open() as file:
                yield file

    def head(self, size: int) -> bytes:
        with self.open_start() as file:
            return bytes(file.read(size))

    def release(self) -> None:
        """Free the disk, if the copy can be made again."""
        if self.repeatable:
            self.close()

    def close(self) -> None:
        if self.copy:
            self.copy.close()
        self.copy = None

    __del__ = close
