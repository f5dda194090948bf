"""How delimited text is written, and its rows as src/splitter.pyx finds them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from ffmcli.encoding.encoding import Encoding
from ffmcli.io.table_budget import MAX_ROW_BYTES
from ffmcli.native.splitter import RowState, split_rows
from ffmcli.options.options import TableFormat
from ffmcli.tables.cells import TEXT
from ffmcli.util.arrays import I64
from ffmcli.util.errors import OptionError, counted, quoted

SPELLED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
QUOTING_DELIMITERS = (",", ";", " ")  # files with others are often written with no regard to quotes
LINE_END = re.compile(rb"[\r\n]")


class Style(NamedTuple):
    """See src/splitter.pyx."""

    quote: bytes
    escape: bytes
    escapes_anywhere: bool
    padded: bool
    lenient: bool


@dataclass(frozen=True)
class CsvDialect:
    """`quote` and `escape` are empty for none, and None where each row may show what it needs."""

    delimiter: str
    quote: str | None = None
    escape: str | None = None
    padded: bool = False  # with runs of spaces

    @property
    def styles(self) -> list[Style]:
        """In the order in which a row is tried. The first is RFC 4180, unless flags say else."""
        quote = b'"' if self.quote is None else self.quote.encode()
        escape = b"" if (self.escape or "").encode() == quote else (self.escape or "").encode()
        styles = [Style(quote, escape, bool(escape), self.padded, False)]
        if quote and self.escape is None:
            styles.append(styles[0]._replace(escape=b"\\"))
        if self.delimiter == " " and not self.padded:
            styles += [style._replace(padded=True) for style in styles]
        if self.quote is None and self.delimiter not in QUOTING_DELIMITERS:
            lenient = styles[0]._replace(lenient=True)
            styles += [lenient, lenient._replace(quote=b"")]
        return styles


def given_delimiter(options: TableFormat) -> str | None:
    delimiter = options.delimiter or ("\t" if options.format == "tsv" else None)
    delimiter = SPELLED_DELIMITERS.get(delimiter or "", delimiter)
    if delimiter and re.search('["\r\n\ud800-\udfff]', delimiter):
        raise OptionError(f"--delimiter takes characters, tab or space, not {quoted(delimiter)}")
    return delimiter


def given_mark(options: TableFormat, name: str, known: Encoding | None = None) -> str | None:
    """The `quote` or the `escape`, by its flag or as in training."""
    mark: str | None = getattr(options, name)
    if mark is None:
        return getattr(known, name) if known else None
    if mark.lower() in ("none", ""):
        return ""
    if not re.fullmatch("[!-~]", mark) or mark in (given_delimiter(options) or ""):
        raise OptionError(
            f"--{name} takes none, or one ASCII sign that is not the delimiter, not {quoted(mark)}"
        )
    return mark


@dataclass(frozen=True)
class SplitRows:
    """Consecutive rows of a file. A bad one has a width, but no cells."""

    cells: Any  # of all rows in one Arrow array, and last an empty one
    first_cells: I64
    widths: I64
    lines: I64
    starts: I64  # in `text`
    states: I64
    text: bytes
    position: int  # of `text` in the file
    end: tuple[int, int]  # the position and the line that follow the rows
    dialect: CsvDialect
    empty_rows: int
    headers: int

    def __len__(self) -> int:
        return len(self.states)

    def columns(self, positions: Iterable[int]) -> Iterator[Any]:
        good = self.states < RowState.RAGGED
        firsts = np.where(good, self.first_cells, len(self.cells) - 1)
        for position in positions:
            indices = pa.py_buffer(firsts + position * good)
            yield self.cells.take(pa.Array.from_buffers(pa.int64(), len(self), [None, indices]))

    def row(self, row: int) -> list[str]:
        if self.states[row] >= RowState.RAGGED:
            return []
        return list(self.cells.slice(self.first_cells[row], self.widths[row]).to_pylist())

    def first_line(self, row: int) -> bytes:
        end = LINE_END.search(self.text, self.starts[row])
        return self.text[self.starts[row] : end.start() if end else None]

    def fault(self, row: int, width: int) -> str:
        """Why a row is bad, in a table of `width` columns."""
        state, line = self.states[row], self.first_line(row)
        if state == RowState.NOT_UTF8:
            return "this is not UTF-8 text; name its charset, as in --charset cp1252"
        if state == RowState.TOO_LONG:
            return "the row is over 2 MB, the limit"
        delimiter, hint = self.dialect.delimiter.encode(), ""
        if line.count(delimiter) + 1 == width and self.dialect.quote is None:
            hint = "; if quotes are only text in this file, add --quote none"
        elif state == RowState.RAGGED and self.widths[row] > width:
            quotes = rb"(^|%b) *'[^']*%b[^']*' *(%b|$)" % ((re.escape(delimiter),) * 3)
            if self.dialect.escape is None and b"\\" + delimiter in line:
                hint = "; if a backslash escapes the delimiter, add --escape '\\'"
            elif self.dialect.quote is None and re.search(quotes, line[:4096]):
                hint = '; if cells are in single quotes, add --quote "\'"'
        if state == RowState.BAD_QUOTE:
            return f"the row has a quote that is open or misplaced{hint}"
        cells = counted(int(self.widths[row]), "cell")
        return f"the row has {cells}, and the table has {counted(width, 'column')}{hint}"


def whole_lines(text: bytes) -> int:
    """Their length. A last carriage return may be half of a line end."""
    return max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1


def read_rows(
    file: IO[bytes],
    dialect: CsvDialect,
    size: int,
    most_rows: int,
    width: int = 0,
    header: bytes = b"",
    line: int = 1,
    names: Sequence[str] = (),
    eager: bool = False,
) -> Iterator[SplitRows]:
    """Blocks of about `size` bytes, from the file's position, which is on `line`.

    Rows may have any width if `width` is 0. Copies of the `header` line are passed over, and so
    are rows of its `names`, however those are quoted. An `eager` file gives what it has at once,
    and is asked for more only when no whole row is left.
    """
    listed = "".join(f"{name}\n" for name in names).encode() if header else b""
    text, wanted, final, used = b"", size, False, 0
    delimiter, styles = dialect.delimiter.encode(), dialect.styles
    while True:
        if not final and (lacking := wanted - len(text)) > 0 and not (eager and used and text):
            text += (data := file.read(lacking))
            final = not data if eager else len(data) < lacking
        if not text:
            return
        position = file.tell() - len(text)
        if not final and len(text) - whole_lines(text) > MAX_ROW_BYTES + 2 and text[-1:] != b"\r":
            text = text[: whole_lines(text) + MAX_ROW_BYTES + 1] + skip_line(file)  # still too long
        lines = text + b"\n" * (text[-1:] not in b"\r\n") if final else text[: whole_lines(text)]
        used = 0
        if lines:
            offsets, cells, by_row, (used, passed, empty, headers) = split_rows(
                lines, final, delimiter, styles, width, most_rows, MAX_ROW_BYTES, header,
                dialect.quote is None, listed,
            )  # fmt: skip
        if not used:
            wanted = max(2 * len(text), size)
            continue
        offsets = np.append(offsets, offsets[-1])
        array = pa.Array.from_buffers(
            TEXT, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(cells)]
        )
        firsts, widths, numbers, starts, states = by_row.T
        text, wanted = text[used:], size
        yield SplitRows(
            array, firsts, widths, numbers + line, starts, states, lines, position,
            (position + used, line + passed), dialect, empty, headers,
        )  # fmt: skip
        line += passed


def skip_line(file: IO[bytes]) -> bytes:
    """Pass over the rest of a line. Return its end, and what was read beyond that."""
    while data := file.read(1 << 16):
        if end := LINE_END.search(data):
            return data[end.start() :]
    return b"\n"
