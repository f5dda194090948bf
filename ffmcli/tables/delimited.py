"""A delimited file's form. DuckDB's sniffer proposes it, and the first rows must bear it out.

Left alone, the sniffer may take a ragged row for the header and skip all that is above it.
"""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import duckdb

from ffmcli.core.encoding import Encoding
from ffmcli.core.errors import DataError, OptionError, counted, quoted
from ffmcli.core.options import TableFormat
from ffmcli.tables.cells import SPACES
from ffmcli.tables.names import column_numbers, given_names
from ffmcli.tables.staging import StagedFile

HEAD_ROWS, SNIFFED_ROWS = 200, 2048
CELL_BYTES = 64  # a Python string's overhead
MAX_ROW_BYTES = 2_000_000
DELIMITERS = ",;\t|"
SPELLED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
Record = tuple[int, list[str]]  # the line on which it starts, and its cells


@dataclass(frozen=True)
class CsvDialect:
    delimiter: str
    quote: str = '"'
    escape: str = '"'
    titles: tuple[str, ...] = ()
    first_line: int = 1  # of the header, or of the first row
    skipped: int = 0  # records above that, blank ones too
    header: bool = False
    names: tuple[str, ...] = ()


def records(file: StagedFile, form: CsvDialect) -> Iterator[Record]:
    """Python's reader is slow, but knows line numbers. It reads the head, and finds faults."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    with file.text() as text:
        reader = csv.reader(
            # Python 3.10's reader refuses NUL, so it goes as a byte that is not UTF-8.
            iter(lambda: text.readline(MAX_ROW_BYTES + 2).replace("\0", "\udc80"), ""),
            delimiter=form.delimiter,
            quoting=csv.QUOTE_MINIMAL if form.quote else csv.QUOTE_NONE,
            escapechar="\\" if form.escape == "\\" else None,
            skipinitialspace=form.delimiter != " ",
        )
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error:
            raise DataError(
                f"{file.name}:{line}: the row is over 2 MB, the limit; is a quote left open?"
            ) from None


def is_filled(cells: Sequence[str]) -> bool:
    return any(cell.strip(" ") for cell in cells)


def line_of(file: StagedFile, form: CsvDialect, row: int) -> int:
    filled = (
        line for line, cells in records(file, form) if line >= form.first_line and is_filled(cells)
    )
    return next(islice(filled, row + form.header, None), 0)


def ragged(file: StagedFile, record: Record, width: int) -> DataError:
    line, cells = record
    hint = "; is a quote left open?" if any("\n" in cell for cell in cells) else ""
    return DataError(
        f"{file.name}:{line}: the row has {counted(len(cells), 'cell')}, and the table has "
        f"{counted(width, 'column')}{hint}"
    )


def check_charset(file: StagedFile, record: Record) -> None:
    if re.search("[\udc80-\udcff]", "".join(record[1])):
        raise DataError(
            f"{file.name}:{record[0]}: this is not UTF-8 text; name its charset, as in "
            "--charset cp1252 or --charset utf-16"
        )


def first_fault(file: StagedFile, form: CsvDialect, reported: str) -> DataError:
    """DuckDB counts records, not lines, so look for the fault that it met."""
    number = re.search(r"Error on Line: (\d+)", reported)
    for count, record in enumerate(records(file, form), 1):
        check_charset(file, record)
        line, cells = record
        if line >= form.first_line and is_filled(cells) and len(cells) != len(form.names):
            return ragged(file, record, len(form.names))
        if number and count == int(number[1]):
            too_long = "line size" in reported
            cause = (
                "is over 2 MB, the limit" if too_long else "has a quote that is open or misplaced"
            )
            return DataError(f"{file.name}:{line}: the row {cause}")
    return DataError(f"{file.name}: a quote is open or misplaced")


def sniff(database: Any, pattern: str, **known: object) -> dict[str, Any]:
    settings = "".join(f", {name} = ${name}" for name in known)
    with contextlib.suppress(duckdb.Error):
        found = database.execute(
            "SELECT Delimiter, Quote, Escape, HasHeader FROM sniff_csv($path, "
            f"sample_size = {SNIFFED_ROWS}, null_padding = true, ignore_errors = true, "
            f"comment = ''{settings}, compression = 'none')",
            {"path": pattern, **known},
        ).fetchone()
        return dict(zip(("delimiter", "quote", "escape", "header"), found, strict=True))
    return {}


def given_delimiter(options: TableFormat) -> str | None:
    delimiter = options.delimiter or ("\t" if options.format == "tsv" else None)
    delimiter = SPELLED_DELIMITERS.get(delimiter or "", delimiter)
    if delimiter and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise OptionError(f"--delimiter takes one character, or tab, not {quoted(delimiter)}")
    return delimiter


class Head:
    """The first rows, read with one delimiter; fewer if they take more than `size` bytes."""

    def __init__(
        self, file: StagedFile, form: CsvDialect, known_names: set[str], size: int
    ) -> None:
        self.form = form
        self.records: list[Record] = []
        for record in islice(records(file, form), HEAD_ROWS):
            self.records.append(record)
            size -= sum(map(len, record[1])) + CELL_BYTES * len(record[1])
            if size < 0 and len(self.records) > 2:
                break
        self.rows = [record for record in self.records if is_filled(record[1])]
        widths = Counter(len(cells) for _, cells in self.rows)
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        named = [
            len(known_names & {c.strip(SPACES).casefold() for c in row}) for _, row in self.rows
        ]
        # The first row that has the expected names is the header. A title has a cell or so.
        self.header_row = next(
            (
                at
                for at, (_, cells) in enumerate(self.rows[:30])
                if named[at] >= min(2, len(known_names)) > 0
                and all(self.is_title(above) for _, above in self.rows[:at])
                and (len(cells) > 1 or self.width == 1)
                and not (at + 1 < len(self.rows) and self.is_title(cells) and named[at + 1])
            ),
            None,
        )

    def is_title(self, cells: list[str]) -> bool:
        return sum(bool(cell.strip()) for cell in cells) <= max(1, (self.width - 1) // 2) or (
            len(cells) < self.width and len(cells) <= 2
        )


def choose_head(
    file: StagedFile,
    sniffed: dict[str, Any],
    options: TableFormat,
    known: Encoding | None,
    size: int,
) -> Head:
    quoted_by_others = b'"' in file.head(1 << 16) and sniffed.get("quote", '"') != '"'
    if options.column_names:
        expected = given_names(options.column_names)
    elif known:
        expected = known.table_columns if known.has_names else []
    else:
        expected = [options.label] if options.label and not options.label.isdigit() else []
    known_names = {name.casefold() for name in expected if options.header is not False}
    given = given_delimiter(options)
    delimiters = (
        [given] if given else [sniffed.get("delimiter"), known and known.delimiter, *DELIMITERS]
    )
    heads = []
    for delimiter in dict.fromkeys(filter(None, delimiters)):
        # The sniffer reports no quote if its sample has none; only tabs really go without.
        quote = "" if delimiter == "\t" and quoted_by_others else '"'
        form = CsvDialect(str(delimiter), quote, "\\" if sniffed.get("escape") == "\\" else quote)
        heads.append(Head(file, form, known_names, size))
        if heads[-1].header_row is not None:
            return heads[-1]
    fitting = (h for h in heads if known and len(known.table_columns) - h.width in (0, 1))
    return next(fitting, None) or next((head for head in heads if head.width > 1), heads[0])


def read_form(
    database: Any, file: StagedFile, options: TableFormat, known: Encoding | None, room: int
) -> CsvDialect:
    """A file without rows gets no names. The rows that are looked at fit in `room` bytes."""
    given = given_delimiter(options)
    sample = file.sample(2 * SNIFFED_ROWS, room // 64)  # each byte may be a cell, in a vector
    sniffed = sniff(database, sample, **{"delim": given} if given else {})
    head = choose_head(file, sniffed, options, known, room // 8)
    if not head.rows:
        return head.form
    check_charset(file, head.rows[0])
    first, header = head.header_row or 0, head.header_row is not None or options.header

    def starting_at(first: int) -> CsvDialect:
        line, skipped = head.rows[first][0], head.records.index(head.rows[first])
        titles = tuple(next(filter(None, cells)) for _, cells in head.rows[:first])
        return replace(head.form, titles=titles, first_line=line, skipped=skipped)

    headerless = not header and (options.column_names or (known and not known.header))
    if head.header_row is None and header is not False and not headerless:
        first = next((at for at, (_, row) in enumerate(head.rows) if not head.is_title(row)), 0)
        if header is None:
            form = starting_at(first)
            sniffed = sniff(database, sample, delim=form.delimiter, skip=form.skipped)
            # Where all cells are text the sniffer assumes a header, but names don't recur.
            top, *others = (cells for _, cells in head.rows[first:])
            recurs = any(a and a == b for row in others for a, b in zip(top, row, strict=False))
            header = sniffed.get("header", False) and not recurs
        first = first if header else 0
    cells = head.rows[first][1]
    if not header and len(cells) != head.width and options.on_error == "stop":
        raise ragged(file, head.rows[first], head.width)
    names = column_numbers(len(cells) if header else head.width)
    if header:
        names = [cell.strip(SPACES) or number for cell, number in zip(cells, names, strict=True)]
    return replace(starting_at(first), header=bool(header), names=tuple(names))
