"""A table in a pipe that may never end. Each row is handed on as soon as it has come."""

import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

from ffmcli.encoding.encoding import Encoding
from ffmcli.io.batching import MAX_ROW_BYTES
from ffmcli.io.inputs import open_input
from ffmcli.io.signatures import HEAD_BYTES, PARQUET, is_json_lines
from ffmcli.options.options import TableFormat
from ffmcli.tables.dialects import given_delimiter, whole_lines
from ffmcli.tables.files import FileTable
from ffmcli.tables.json_lines import PipedJsonLines
from ffmcli.tables.part import Part
from ffmcli.tables.sniffing import DELIMITERS, MOST_TITLES
from ffmcli.tables.staging import StagedFile
from ffmcli.tables.table import Batch, positions_of
from ffmcli.util.errors import DataError, OptionError


class ResumedPipe(io.RawIOBase):
    """Gives what has been read already, and then whatever the pipe holds now."""

    def __init__(self, start: bytes, stream: io.BufferedIOBase) -> None:
        self.start, self.stream = start, stream

    def read(self, size: int = -1) -> bytes:
        data, self.start = self.start[:size], self.start[size:]
        return data or self.stream.read1(size)


def shows_its_form(text: bytes, options: TableFormat, known: Encoding) -> bool:
    """Whether a row has come, which needs an answer, and not only junk, titles or a header."""
    lines = [line for line in text.decode(errors="replace").splitlines() if line.strip()]
    if len(lines) > MOST_TITLES or (lines and options.format == "jsonl") or is_json_lines(text):
        return True
    given = given_delimiter(options)
    usual = [mark for mark in DELIMITERS if mark != " " or known.delimiter == " "]
    names, has_header = {name.casefold() for name in known.own_columns}, False
    for line in lines:
        cells = max(
            (line.casefold().split(mark) for mark in ([given] if given else usual)), key=len
        )
        cells = [cell.strip(' "') for cell in cells]
        if has_header and any(map(str.isalnum, line)):
            return True
        has_header |= not names.isdisjoint(cells) and options.header is not False
        is_title = "" in cells and not any(map(str.isdigit, line))
        is_junk = len(cells) < min(len(known.table_columns), max(len(names), 2))
        if not (has_header or is_title or is_junk or re.search(r'"\s*:|\}\s*$', line)):
            return True
    return False


class PipedFile(StagedFile):
    """Its form is judged by the lines that arrive with the first row."""

    is_endless = True

    def __init__(self, path: str, options: TableFormat, known: Encoding) -> None:
        super().__init__(path, options)
        if options.charset:
            raise OptionError("a stream is read as UTF-8; pipe it through iconv, without --charset")
        self.closing = contextlib.ExitStack()
        self.stream = self.closing.enter_context(open_input(path))
        self.start = self.lines = b""
        while len(self.start) <= MAX_ROW_BYTES and not shows_its_form(self.lines, options, known):
            data = self.stream.read1(HEAD_BYTES)
            self.start += data
            self.lines = self.start[: whole_lines(self.start)] if data else self.start
            if not data:
                break
        if options.format == "parquet" or self.start.startswith(PARQUET):
            raise DataError(f"{self.name}: Parquet cannot be read before its end; give its file")

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        yield io.BytesIO(self.lines)

    @contextlib.contextmanager
    def open_at(self, position: int) -> Iterator[Any]:
        with self.closing:
            yield ResumedPipe(self.start[position:], self.stream)


class PipedTable(FileTable):
    """Its `batches` can be asked for only once."""

    is_endless = True

    def staged(self, path: str) -> StagedFile:
        assert self.known
        return PipedFile(path, self.options, self.known)

    def json_lines(self, file: StagedFile, known: Encoding | None) -> Part:
        assert known
        return PipedJsonLines(file, self.options, known, self.batching, self.listener)

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        (piped,) = self.parts
        return piped.part.batches(positions_of(piped.names, wanted))
