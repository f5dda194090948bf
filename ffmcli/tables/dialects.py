"""How delimited text is written, and its rows as src/splitter.pyx finds them."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.encoding.encoding import Encoding
from ffmcli.io.batching import MAX_ROW_BYTES
from ffmcli.io.odd_rows import DECORATION, FIGURE, SUMMARY_SPELLINGS, SUMMARY_WORDS, Row
from ffmcli.native.splitter import RowState, split_rows
from ffmcli.options.options import TableFormat
from ffmcli.tables.cells import TEXT
from ffmcli.util.arrays import I64, Mask
from ffmcli.util.errors import OptionError, counted, quoted

SPELLED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
QUOTING_DELIMITERS = (",", ";", " ")  # files with others are often written with no regard to quotes
LINE_END = re.compile(rb"[\r\n]")
DECORATED_LINE = rf"^[ \t]*(?:{DECORATION})[ \t]*[\r\n]"
SUMMARY_START = rf"(?i)^\s*(?:{'|'.join(SUMMARY_WORDS)})[^\pL]*$"
# Matching each row would take as long as splitting it, so a row's first bytes must fit first.
STARTS_RULE = np.isin(np.arange(256), list(b"-=+|:,;\t `("))
STARTS_SUMMARY = np.zeros((256, 256), bool)
STARTS_SUMMARY[ord(" ")] = True
STARTS_SUMMARY[tuple(zip(*(word.encode()[:2] for word in SUMMARY_SPELLINGS), strict=True))] = True


class Place(NamedTuple):
    position: int = 0
    line: int = 1


START = Place()


class Style(NamedTuple):
    """See src/splitter.pyx."""

    quote: bytes
    escape: bytes
    escapes_anywhere: bool
    padded: bool
    lenient: bool


@dataclass(frozen=True)
class CsvDialect:
    """An empty `quote` or `escape` means that there is none. With None, each row decides."""

    delimiter: str
    quote: str | None = None
    escape: str | None = None
    padded: bool = False  # with runs of spaces

    @property
    def styles(self) -> list[Style]:
        """In the order in which a row is tried. The first is RFC 4180, unless flags say else."""
        quote = b'"' if self.quote is None else self.quote.encode()
        escape = (self.escape or "").encode()
        if escape == quote:  # a doubled quote is always understood
            escape = b""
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
    end: Place  # of what follows the rows
    dialect: CsvDialect
    empty_rows: int
    headers: int

    def __len__(self) -> int:
        return len(self.states)

    def columns(self, positions: Iterable[int], bad: Mask) -> Iterator[Any]:
        """The cells of `bad` rows are empty."""
        has_bad_rows = bad.any()
        for position in positions:
            indices = self.first_cells + position
            if has_bad_rows:
                indices[bad] = len(self.cells) - 1
            yield self.cells.take(as_indices(indices))

    def row(self, row: int) -> list[str]:
        if self.states[row] >= RowState.RAGGED:
            return []
        return list(self.cells.slice(self.first_cells[row], self.widths[row]).to_pylist())

    def cells_by_position(self, row: int) -> Row:
        return dict(enumerate(self.row(row)))

    def first_rows(self, count: int) -> list[Row]:
        good = np.flatnonzero(self.states[:count] < RowState.RAGGED)
        starts, ends = self.first_cells[good], self.first_cells[good] + self.widths[good]
        cells = self.cells.slice(0, ends.max(initial=0)).to_pylist()
        return [dict(enumerate(cells[start:end])) for start, end in zip(starts, ends, strict=True)]

    def possible_summaries(self) -> list[int]:
        """Find the rows that start with a word such as Total, and have no other."""
        _, offsets, text = self.cells.buffers()
        ends, letters = np.frombuffer(offsets, np.int64), np.frombuffer(text, np.uint8)
        if not len(letters):
            return []
        starts = ends[self.first_cells]
        may_be = STARTS_SUMMARY[
            letters.take(starts, mode="clip"), letters.take(starts + 1, mode="clip")
        ]
        return matching(SUMMARY_START, TEXT, text, starts, ends[-1], may_be)

    def without_decoration(self) -> "SplitRows":
        """Leave out rules, and counts of rows."""
        first_bytes = np.frombuffer(self.text, np.uint8)[self.starts]
        may_be = STARTS_RULE[first_bytes] | (self.widths == 1) | (self.states == RowState.RAGGED)
        end = self.end.position - self.position
        drawn = matching(DECORATED_LINE, pa.large_binary(), self.text, self.starts, end, may_be)
        if not drawn:
            return self
        by_row = "first_cells", "widths", "lines", "starts", "states"
        kept: dict[str, Any] = {name: np.delete(getattr(self, name), drawn) for name in by_row}
        return replace(self, **kept)

    def doubt_about_quotes(self, row: int) -> str | None:
        """For a quote that closes on a later line: stop unless the row was read as it looks."""
        start = int(self.starts[row])
        after_first = start + len(self.first_line(row))
        closing = LINE_END.search(self.text, self.text.find(b'"', after_first))
        lines = self.text[start : closing.end() if closing else None]
        blocks = read_rows(io.BytesIO(lines), replace(self.dialect, quote=""), len(lines) + 1, 100)
        block = next(blocks)
        first, *later = map(block.row, range(len(block)))
        alike = [cells for cells in later if are_alike(first, cells)]
        # Prose may have the right number of commas, but hardly numbers in the right places.
        are_rows = len(alike) == len(later) or (alike and any(map(FIGURE.fullmatch, first)))
        if self.states[row] == RowState.QUOTES_JOINED and are_rows:
            return (
                "quotes join this line to later ones, which look like rows of their own; add "
                "--quote none if the quotes are text, or --quote '\"' if they enclose one cell"
            )
        if self.states[row] == RowState.QUOTES_IGNORED and not are_rows:
            return (
                "a quote opens here and closes on a later line; add --quote '\"' if one cell has "
                "the lines, or --quote none if the quotes are only text"
            )
        return None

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


def matching(pattern: str, kind: Any, text: Any, starts: I64, end: int, chosen: Mask) -> list[int]:
    """Find which of the `chosen` rows match. Each has the `text` from its start to the next."""
    rows = np.flatnonzero(chosen)
    if not len(rows):
        return []
    buffers = [None, pa.py_buffer(np.append(starts, end)), pa.py_buffer(text)]
    texts = pa.Array.from_buffers(kind, len(starts), buffers).take(as_indices(rows))
    found = pc.indices_nonzero(pc.match_substring_regex(texts, pattern))
    return list(rows[found.to_pylist()].tolist())


def as_indices(positions: I64) -> Any:
    return pa.Array.from_buffers(pa.int64(), len(positions), [None, pa.py_buffer(positions)])


def are_alike(row: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two rows have one width, and numbers in the same columns."""
    return len(row) == len(other) and all(
        bool(FIGURE.fullmatch(cell)) == bool(FIGURE.fullmatch(other_cell))
        for cell, other_cell in zip(row, other, strict=True)
        if cell and other_cell
    )


def whole_lines(text: bytes) -> int:
    """Return the length of the whole lines. A last carriage return may be half of a line end."""
    return max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1


def read_rows(
    file: IO[bytes],
    dialect: CsvDialect,
    size: int,
    most_rows: int,
    width: int = 0,
    start: Place = START,
    header: bytes = b"",
    names: Sequence[str] = (),
    eager: bool = False,
) -> Iterator[SplitRows]:
    """Yield blocks of about `size` bytes, from a file that stands at `start`.

    Rows may have any width if `width` is 0. Copies of the `header` line are passed over, and so
    are rows of its `names`, however those are quoted. An `eager` file gives what it has at once,
    and is asked for more only when no whole row is left.
    """
    listed = "".join(f"{name}\n" for name in names).encode() if header else b""
    text, wanted, final, used = b"", size, False, 0
    (position, line), dropped = start, 0  # of the bytes of a line that is too long
    delimiter, styles = dialect.delimiter.encode(), dialect.styles
    while True:
        lacking = wanted - len(text)
        may_have_rows = eager and used and text
        if not final and lacking > 0 and not may_have_rows:
            data = file.read(lacking)
            text += data
            final = not data if eager else len(data) < lacking
        if not text:
            return
        if not final and len(text) - whole_lines(text) > MAX_ROW_BYTES + 2 and text[-1:] != b"\r":
            kept = text[: whole_lines(text) + MAX_ROW_BYTES + 1]  # still too long
            passed_over, rest = skip_line(file)
            dropped += len(text) - len(kept) + passed_over
            text = kept + rest
        if final and text[-1:] not in b"\r\n":
            text += b"\n"
        lines, used = text if final else text[: whole_lines(text)], 0
        if lines:
            offsets, cells, by_row, (used, line_count, empty, headers) = split_rows(
                lines,
                final,
                delimiter,
                styles,
                width,
                most_rows,
                MAX_ROW_BYTES,
                header,
                dialect.quote is None,
                listed,
            )
        if not used:
            wanted = max(2 * len(text), size)
            continue
        offsets = np.append(offsets, offsets[-1])
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(cells)]
        first_cells, widths, line_numbers, starts, states = by_row.T
        text, wanted = text[used:], size
        yield SplitRows(
            cells=pa.Array.from_buffers(TEXT, len(offsets) - 1, buffers),
            first_cells=first_cells,
            widths=widths,
            lines=line_numbers + line,
            starts=starts,
            states=states,
            text=lines,
            position=position,
            end=Place(position + used, line + line_count),
            dialect=dialect,
            empty_rows=empty,
            headers=headers,
        ).without_decoration()
        position, line, dropped = position + used + dropped, line + line_count, 0


def skip_line(file: IO[bytes]) -> tuple[int, bytes]:
    """Pass over the rest of a line. Return its length, and what was read from its end on."""
    length = 0
    while data := file.read(1 << 16):
        if end := LINE_END.search(data):
            return length + end.start(), data[end.start() :]
        length += len(data)
    return length, b"\n"
