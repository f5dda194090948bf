"""Finds a delimited file's delimiter and header from its first rows. Nothing else is guessed."""

import io
import operator
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ffmcli.encoding.cells import TIMES
from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.spellings import FORMATTED_NUMBER, PLAIN_WORDS, SPACES
from ffmcli.io.odd_rows import FIGURE
from ffmcli.native.cells import Reads
from ffmcli.native.splitter import RowState
from ffmcli.options.options import TableFormat
from ffmcli.tables.cells import TEXT, matches, means_missing, read_cells, read_numbers
from ffmcli.tables.dialects import (
    START,
    CsvDialect,
    Place,
    SplitRows,
    given_delimiter,
    given_mark,
    read_rows,
)
from ffmcli.tables.staging import StagedFile
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import DataError, counted, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import given_names, plain_name

HEAD_ROWS, HEAD_BYTES, FEWEST_ROWS, MOST_TITLES = 200, 1 << 17, 8, 30
AGREEING = 0.8  # the share of rows that have the same width, if the delimiter is right
NEVER_IN_CELLS = ("\t", "\x01")  # the second is Hive's
DELIMITERS = (",", ";", "\t", "|", "::", "\x01", " ")
ALIGNED_NUMBERS = rb" *[-+.\d]+ {2,}[-+.\d]+\s"


@dataclass(frozen=True)
class Layout:
    dialect: CsvDialect
    width: int = 0  # 0 for a file without rows
    header: list[str] | None = None
    header_line: bytes = b""
    start: Place = START  # of the first row


class Head:
    """The first rows, read with one delimiter."""

    def __init__(self, file: StagedFile, dialect: CsvDialect, names: set[str]) -> None:
        self.dialect, self.names = dialect, names
        self.rows: list[tuple[SplitRows, int]] = []
        with file.open_start() as stream:
            for block in read_rows(stream, dialect, HEAD_BYTES, HEAD_ROWS):
                self.rows += [(block, row) for row in range(len(block))]
                if len(self.rows) >= FEWEST_ROWS:
                    break
        self.widths = [int(block.widths[row]) for block, row in self.rows]
        marked = (at for at in range(len(self.rows)) if not self.text(at).startswith(b"#"))
        self.comments = next(marked, 0)  # if all rows start with the mark, it is data
        votes = Counter(filter(None, self.widths[self.comments :]))
        self.width = max(votes, key=lambda width: (votes[width], width), default=1)
        self.share = votes[self.width] / max(votes.total(), 1)

    def text(self, at: int) -> bytes:
        block, row = self.rows[at]
        return block.first_line(row)

    def line(self, at: int) -> int:
        block, row = self.rows[at]
        return int(block.lines[row])

    def place(self, at: int) -> Place:
        block, row = self.rows[at]
        return Place(block.position + int(block.starts[row]), self.line(at))

    def end(self, at: int) -> Place:
        block, row = self.rows[at]
        start = self.place(at)
        text = io.BytesIO(block.text[block.starts[row] :])
        return next(read_rows(text, self.dialect, HEAD_BYTES, 1, start=start)).end

    def is_bad(self, at: int) -> bool:
        block, row = self.rows[at]
        return bool(block.states[row] >= RowState.RAGGED)

    def fault(self, at: int) -> str:
        block, row = self.rows[at]
        return block.fault(row, self.width)

    def cells(self, at: int) -> list[str]:
        block, row = self.rows[at]
        cells = [cell.strip(SPACES) for cell in block.row(row)]
        return cells[1:] if cells[:1] == ["#"] and self.dialect.delimiter == " " else cells

    def named(self, at: int) -> int:
        """Count the expected names in a row. Numbers count only if each cell is such a name."""
        cells = {plain_name(cell) for cell in self.cells(at)}
        found = cells & self.names
        if found == cells and len(cells) == self.widths[at]:
            return len(found)
        return sum(not name.isdigit() for name in found)

    def is_title(self, at: int) -> bool:
        """A title fills few cells. A line with a comment mark is one unless it is a whole row."""
        cells = self.cells(at)
        if at < self.comments and len(cells) != self.width:
            return True
        few = sum(map(bool, cells)) <= max(1, (self.width - 1) // 2) and self.width > 1
        return not self.is_bad(at) and (few or len(cells) < min(self.width, 3))

    def names_groups(self, at: int) -> bool:
        """Above a header, a spreadsheet's merged cells leave words with gaps between them."""
        cells = self.cells(at)
        return "" in cells and not any(map(FIGURE.fullmatch, cells))

    @cached_property
    def named_header(self) -> int | None:
        """The first row that has the expected names, if only titles are above it."""
        rows = min(len(self.rows), self.comments + MOST_TITLES)
        for at in range(rows if self.names else 0):
            is_title = self.is_title(at)
            if (
                self.named(at) >= min(2, len(self.names))
                and (self.widths[at] > 1 or self.width == 1)
                and not (is_title and at + 1 < rows and self.named(at + 1))
            ):
                return at
            if not (is_title or at < self.comments or self.names_groups(at)):
                break
        return None

    @cached_property
    def first_untitled(self) -> int:
        return next((at for at in range(len(self.rows)) if not self.is_title(at)), 0)

    def below(self, at: int) -> list[list[str]]:
        rows = (self.cells(later) for later in range(at + 1, len(self.rows)))
        return [row for row in rows if len(row) == self.widths[at]]

    @property
    def is_plausible(self) -> bool:
        if self.dialect.delimiter == " ":  # which any text has
            return self.width > 1 and self.share >= AGREEING
        return self.width > 1

    @property
    def is_aligned(self) -> bool:
        lines = map(self.text, range(self.comments, len(self.rows)))
        return self.dialect.padded and all(re.match(ALIGNED_NUMBERS, line) for line in lines)

    @property
    def parts_decimal_commas(self) -> bool:
        """Whether semicolons part the cells, and no comma is anywhere but in a number."""
        return self.dialect.delimiter == ";" and all(
            re.fullmatch(r"[^,]*|[-+]?[\d.]+,\d+", cell)
            for at in range(len(self.rows))
            for cell in self.cells(at)
        )


def read_head(file: StagedFile, dialect: CsvDialect, names: set[str]) -> Head:
    head = Head(file, dialect, names)
    if dialect.delimiter != " " or not head.rows:
        return head
    # Two spaces may also stand around an empty cell, but not in each row.
    padded = Head(file, replace(dialect, padded=True), names)
    spaced = all(map(operator.gt, head.widths, padded.widths))
    return padded if spaced or padded.share >= head.share else head


def choose_head(file: StagedFile, options: TableFormat, known: Encoding | None) -> Head:
    if options.column_names:
        expected = given_names(options.column_names)
    elif known:
        expected = known.table_columns if known.has_names else []
    else:
        column = options.label or ",".join(options.item).partition(",")[0]
        expected = [column] if column and not column.isdigit() else []
    names = {plain_name(name) for name in expected}
    marks = given_mark(options, "quote", known), given_mark(options, "escape", known)
    given, usual = given_delimiter(options), known.delimiter if known else None

    def fits(head: Head) -> bool:
        if options.column_names:
            return head.width == len(expected)
        return bool(known and len(known.table_columns) - head.width in (0, 1))

    heads: list[Head] = []
    start = file.head(HEAD_BYTES)
    for delimiter in [given] if given else dict.fromkeys(filter(None, [usual, *DELIMITERS])):
        if heads and delimiter.encode() not in start:
            continue
        heads.append(head := read_head(file, CsvDialect(delimiter, *marks), names))
        if not head.rows or head.named_header is not None:
            return head
    if heads[0].dialect.delimiter == usual and heads[0].is_plausible and fits(heads[0]):
        return next((head for head in heads if fits(head) and head.parts_decimal_commas), heads[0])

    def evidence(head: Head) -> tuple[float, ...]:
        """The strongest comes first."""
        delimiter, named = head.dialect.delimiter, head.named(head.first_untitled)
        if not head.is_plausible:
            return (named, False)
        return (
            named,
            True,
            head.is_aligned,
            head.share >= AGREEING,
            delimiter != " ",
            fits(head),
            head.share,
            delimiter in NEVER_IN_CELLS,
            head.parts_decimal_commas,
        )

    best, *others = sorted(heads, key=lambda head: (evidence(head), head.width), reverse=True)
    if others and best.is_plausible and evidence(others[0]) == evidence(best):
        first, second = (head.dialect.delimiter for head in (best, others[0]))
        raise DataError(
            f"{file.name}: either {quoted(first)} or {quoted(second)} may part its cells; name one "
            "with --delimiter"
        )
    return best


def patterned_columns(top: list[str], others: Sequence[list[str]]) -> tuple[int, int]:
    """Count the columns of codes, such as u17, with another pattern on top, and with the same."""
    differing = same = 0
    for cell, *below in zip(top, *others, strict=True):
        patterns = {re.sub(r"\d+", "0", each) for each in below}
        if len(patterns) == 1 and "0" in min(patterns):
            if re.sub(r"\d+", "0", cell) in patterns:
                same += 1
            else:
                differing += 1
    return differing, same


def typed_columns(top: list[str], others: Sequence[list[str]]) -> tuple[int, int]:
    """Count the columns of numbers, times or truth values with a word on top, and without."""
    cells = pa.array([cell for row in (top, *others) for cell in row], TEXT)
    shape = len(others) + 1, len(top)
    truths = np.array([cell.casefold() in PLAIN_WORDS for row in (top, *others) for cell in row])
    truths[: len(top)] &= np.array([len(cell) > 1 for cell in top])  # y is also a name
    typed = truths | ~read_numbers(cells, ".").unreadable | matches(cells, FORMATTED_NUMBER)
    typed[~typed] = read_cells(cells.filter(~typed), TIMES)["stamp"] > 0
    typed, filled = typed.reshape(shape), ~means_missing(cells).reshape(shape)
    columns = typed[1:].all(axis=0) & filled[1:].any(axis=0) & filled[0]
    # y and n may be all that a column holds.
    recurs = np.array([any(row[at] == cell for row in others) for at, cell in enumerate(top)])
    words = columns & ~typed[0] & ~recurs
    return int(words.sum()), int((columns & ~words).sum())


def has_known_value(cells: list[str], known: Encoding) -> bool:
    """Whether a row, taken by position, has a word of the model's or a number where it has one."""
    names = known.columns_of_width(len(cells)) or []
    row = dict(zip(names, cells, strict=False))
    numeric = ~read_numbers(pa.array(cells, TEXT), known.decimal).unreadable
    return any(
        numeric[names.index(column.name)]
        if column.reads == Reads.NUMBERS
        else row[column.name] in column.values
        for column in known.columns
        if row.get(column.name)
    )


def is_header(head: Head, at: int, options: TableFormat, known: Encoding | None) -> bool | None:
    """Judge a row without the expected names. Return None if it may be either."""
    top, below = head.cells(at), head.below(at)
    if not top:
        return False
    if known and known.header and head.named(at):
        return True
    others = [row for row in below if row != top]
    words, numbers = typed_columns(top, others)
    if known and known.columns and not words:
        if has_known_value(top, known):
            return False
        row = dict(zip(known.columns_of_width(len(top)) or [], top, strict=False))
        needed = [
            row.get(column.name, "") for column in known.columns if column.reads == Reads.NUMBERS
        ]
        if not numbers and read_numbers(pa.array(needed, TEXT), ".").unreadable.any():
            return None
    if words and numbers:
        return None
    if words:
        return True
    if numbers:  # pandas numbers the columns that have no names
        return None if len(top) > 2 and top == [*map(str, range(len(top)))] else False
    # All is text. Names do not recur, nor do they look like the codes below them.
    if any(a and a == b for row in below for a, b in zip(top, row, strict=True)):
        return False
    differing, same = patterned_columns(top, others)
    if bool(differing) != bool(same):
        return bool(differing)
    if options.column_names or (known and not known.header):
        return None if known and known.columns and below else False
    goes_by_number = not head.names and (options.label or options.item)
    return None if goes_by_number and below else True


def read_layout(
    file: StagedFile, options: TableFormat, known: Encoding | None, listener: Listener
) -> Layout:
    head = choose_head(file, options, known)
    if not head.rows:
        return Layout(head.dialect)
    first, header = head.named_header, options.header
    if first is not None and header is None:
        header = True
    elif first is None and header is not False:
        first = head.first_untitled
        if first < (last := head.comments) and not head.is_bad(last):
            first = last if typed_columns(head.cells(last), head.below(last))[0] else first
        if header is None:
            header = is_header(head, first, options, known)
        if header is None:
            raise DataError(
                f"{file.name}:{head.line(first)}: {quoted(head.text(first))} may be a header or a "
                "row; add --header or --no-header"
            )
    if not header or first is None:
        comments = range(head.comments)
        first = next((at for at in comments if not head.is_title(at)), head.comments)
    if first:
        listener.warn(
            f"{file.name}: skipped {counted(first, 'title line')} above the "
            f"{'header' if header else 'rows'}, starting with {quoted(head.text(0))}"
        )
    if head.is_bad(first) and (header or (options.header is None and not known)):
        raise DataError(f"{file.name}:{head.line(first)}: {head.fault(first)}")  # may be the header
    if not header:
        return Layout(head.dialect, head.width, start=head.place(first))
    names = head.cells(first)
    if len(names) + 1 == head.width and has_row_names(head, first):
        names = ["", *names]
    # Below a header of one cell, the same word may be a value.
    text = head.text(first) if len(names) > 1 else b""
    last = first + 1 if is_underlined(head, first) else first
    return Layout(head.dialect, len(names), names, text, head.end(last))


def is_underlined(head: Head, header: int) -> bool:
    """Whether the next row has only dashes: a short rule, or units where there are none."""
    below = [head.cells(at) for at in range(header + 1, min(header + 3, len(head.rows)))]
    is_dashes = [len(cells) > 1 and not "".join(cells).strip("-=") for cells in below]
    return is_dashes == [True, False]


def has_row_names(head: Head, header: int) -> bool:
    """R's write.table gives each row a name, and that column none."""
    rows = [head.cells(at) for at in range(header + 1, len(head.rows))]
    return (
        all(len(row) == head.width for row in rows)
        and any(row[-1] for row in rows)
        and len({row[0] for row in rows}) == len(rows) > 2
    )
