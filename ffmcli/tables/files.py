"""CSV, TSV and Parquet files, read by DuckDB. No name or cell of a user's goes into a query."""

import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from ffmcli.core.encoding import Encoding
from ffmcli.core.errors import DataError, counted, printable, quoted
from ffmcli.core.events import Listener
from ffmcli.core.options import TableFormat
from ffmcli.core.tasks import BINARY
from ffmcli.io.inputs import display_name
from ffmcli.io.table_budget import BUFFER_BYTES, TableBudget
from ffmcli.io.text_faults import check_is_text
from ffmcli.tables import delimited
from ffmcli.tables.cells import to_numpy
from ffmcli.tables.names import Names, column_numbers, given_names
from ffmcli.tables.staging import StagedFile
from ffmcli.tables.table import Batch, batch_rows, positions_of

FAULTS = (duckdb.Error, pa.ArrowException, OSError)  # Arrow passes DuckDB's on as OSError
SPARE_COLUMNS = 16  # with --on-error skip, catch the extra cells of a ragged row
MAX_THREADS = 8
PATH = "getvariable('path')"
VECTOR_ROWS = 2048  # DuckDB reads so many at a time, however long they are
VECTOR_COPIES = 3
COLUMN_BYTES, THREAD_BYTES = 112 << 10, 16 << 20  # DuckDB's, for each column and further thread
CELL_BYTES = 16  # in Arrow, without its text
UTF16_START = rb"\xff\xfe|\xfe\xff|.?\x00"
LONG_ROW = "a row is longer than the batch allows"


def open_database(threads: int, memory: int) -> Any:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "threads": threads,
            "temp_directory": "",
            "memory_limit": f"{min(memory, 1 << 50)}B",
            "arrow_large_buffer_size": True,
        }
    )
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database


def length_of(position: int, kind: str) -> str | None:
    """An expression for about the bytes of a cell, unless its type has a fixed width."""
    cell = f"#{position + 1}"
    if kind in ("VARCHAR", "JSON"):
        return f"strlen({cell})"
    if kind == "BLOB":
        return f"octet_length({cell})"
    if re.fullmatch(r"U?(TINY|SMALL|BIG)?INT(EGER)?\[\]", kind):
        return f"{CELL_BYTES} * len({cell})"
    return f"4 * strlen({cell}::VARCHAR)" if re.search(r"\]$|^(STRUCT|MAP|VARIANT)", kind) else None


def sum_of(terms: Sequence[str]) -> str:
    """As a balanced tree, since DuckDB limits an expression's depth."""
    if len(terms) <= 1:
        return f"coalesce({terms[0]}, 0)" if terms else "0"
    return f"({sum_of(terms[: len(terms) // 2])} + {sum_of(terms[len(terms) // 2 :])})"


class TablePart:
    """One file. A part without a header borrows the training table's names."""

    def __init__(
        self, file: StagedFile, options: TableFormat, known: Encoding | None, budget: TableBudget
    ) -> None:
        self.file, self.options, self.budget, self.form = file, options, budget, None
        self.types: list[str] = []
        self.longest_runs: dict[tuple[int, ...], dict[int, int]] = {}  # by the chosen columns
        self.decimal = options.decimal or "."
        # The sniffer reserves far more than it touches; its sample bounds what it really takes.
        with open_database(1, sys.maxsize) as database:
            if options.format == "parquet" or file.head(4) == b"PAR1":
                self.header, self.decimal, names = True, ".", self.parquet_names(database)
            else:
                if not re.match(UTF16_START, file.head(2)):  # UTF-16 gets its own advice
                    check_is_text(file.head(512), file.name)
                self.form = delimited.read_form(
                    database, file, options, known, budget.batches + budget.free
                )
                self.header, names = self.form.header, list(self.form.names)
                self.types = ["VARCHAR"] * len(names)
                self.decimal = options.decimal or (known.decimal if known else ".")
        if options.column_names and names:
            names = self.renamed(names)
        elif known and names and not (self.header and known.has_names):
            names = self.borrowed(names, known)
        self.names = Names(names, file.name)

    def renamed(self, names: list[str]) -> list[str]:
        given = given_names(self.options.column_names)
        if self.header and {*map(str.casefold, names)} <= {*map(str.casefold, given)}:
            return names  # its own header has them, in whatever order
        if len(given) != len(names):
            raise DataError(
                f"--column-names has {counted(len(given), 'name')}, and {self.file.name} has "
                f"{counted(len(names), 'column')}"
            )
        return given

    def borrowed(self, names: list[str], known: Encoding) -> list[str]:
        unlabelled = [name for name in known.table_columns if name != known.label]
        for candidate in (known.table_columns, unlabelled):
            if len(candidate) == len(names):
                return candidate
        raise DataError(
            f"{self.file.name} has {counted(len(names), 'column')}; without a header it needs the "
            f"training table's {len(known.table_columns)}, or {len(unlabelled)} without the label"
        )

    def parquet_names(self, database: Any) -> list[str]:
        query = "FROM read_parquet($path, hive_partitioning = false) LIMIT 0"
        try:
            described = database.execute(query, {"path": self.file.pattern}).description
        except FAULTS as error:
            raise self.fault(error) from None
        self.types = [str(column[1]) for column in described]
        return [column[0].strip() for column in described]

    def fault(self, error: Exception) -> DataError:
        if "Out of Memory" in str(error):
            return DataError(f"{self.file.name} needs more memory to be read; raise --max-memory")
        if self.form:
            return delimited.first_fault(self.file, self.form, str(error))
        cause = printable(str(error).replace(self.file.plain, self.file.name).splitlines()[0][:200])
        return DataError(f"{self.file.name} is not a whole Parquet file: {cause}")

    def source(self) -> tuple[str, str, dict[str, object]]:
        """A query's FROM clause, an expression for whether a row is ragged, and their variables."""
        if not (form := self.form):
            return f"FROM read_parquet({PATH}, hive_partitioning = false)", "false", {}
        width, padded = len(form.names), self.options.on_error == "skip"
        columns = [f"c{number}" for number in column_numbers(width + padded * SPARE_COLUMNS)]
        # With padding, only a cell that the row lacks is null.
        ragged = f"c{width} IS NULL OR c{width + 1} IS NOT NULL" if padded else "false"
        filled = f"c1 > '!' OR trim(concat({', '.join(columns)})) <> ''"
        values = {
            "columns": dict.fromkeys(columns, "VARCHAR"), "delim": form.delimiter,
            "quote": form.quote, "escape": form.escape, "skip": form.skipped, "header": form.header,
            "auto_detect": False, "comment": "", "compression": "none", "hive_partitioning": False,
            "max_line_size": delimited.MAX_ROW_BYTES, "buffer_size": 2 * delimited.MAX_ROW_BYTES,
            **({"null_padding": True, "nullstr": "\x01", "parallel": False} if padded else {}),
        }  # fmt: skip
        settings = "".join(f", {name} = getvariable('{name}')" for name in values)
        return f"FROM read_csv({PATH}{settings}) WHERE {filled}", ragged, values

    def place(self, first: int, row: int) -> str:
        if self.form:
            return f"{self.file.name}:{delimited.line_of(self.file, self.form, first + row)}"
        return f"{self.file.name}: row {first + row + 1}"

    def claim_vectors(self, size: int) -> None:
        """For `size` bytes of text that DuckDB holds at once."""
        advice = "leave out --on-error skip" if self.form else "--ignore the column that has them"
        excess = VECTOR_COPIES * size - self.budget.batches // 4
        self.budget.claim("vectors", excess, f"the long cells of {self.file.name}", advice)

    def select(self, columns: str, width: int, rows: int) -> Iterator[Any]:
        """Arrow batches of `columns`, which are computed from `width` of the file's."""
        budget, (source, _, variables) = self.budget, self.source()
        width = len(self.types) if self.form else width
        what = f"the {counted(width, 'column')} of {self.file.name}"
        vectors = COLUMN_BYTES * width
        budget.claim("columns", vectors - BUFFER_BYTES // 4, what)
        # DuckDB may have a share of what no one has claimed, for more threads and large pages.
        spare = budget.free // 8
        threads = min(budget.readers, MAX_THREADS, 1 + spare // (THREAD_BYTES + vectors))
        if self.form and VECTOR_COPIES * self.file.size > budget.batches // 4:
            threads = max(threads, 2)  # on one thread, a vector may hold many buffers of text
        # Its limit counts vectors that it reserves and never touches.
        memory = BUFFER_BYTES + 2 * spare + 6 * vectors + budget.claims.get("vectors", 0)
        with open_database(threads, memory) as database:
            if budget.batches < 256 << 20:
                database.execute("SET streaming_buffer_size = '1MB'")
            # A query with parameters would not stream.
            for name, value in {**variables, "path": self.file.pattern}.items():
                database.execute(f'SET VARIABLE "{name}" = ?', [value])
            yield from database.sql(f"SELECT {columns} {source}").to_arrow_reader(rows)

    def measure(self, length: str, width: int) -> dict[int, int]:
        """For each power of two, the most bytes that a run of so many rows has."""
        longest, lengths = {1 << power: 0 for power in range(17)}, np.zeros(1 << 16, np.int64)
        for batch in self.select(f"{length}::BIGINT", width, 1 << 16):
            lengths = np.append(lengths[-(1 << 16) :], to_numpy(batch.column(0)))
            ends = np.cumsum(lengths)
            for rows, most in longest.items():
                longest[rows] = max(most, int((ends[rows:] - ends[:-rows]).max()))
        return longest

    def arrow_batches(self, positions: tuple[int, ...]) -> Iterator[Any]:
        """The chosen columns and, last, whether the row is ragged.

        DuckDB sizes batches by rows alone. So the query stops at a row that could make one too
        large, and the next attempt measures all rows first.
        """
        width, room, (_, ragged, _) = len(positions), self.budget.batches // 8, self.source()
        rows = min(batch_rows(width), max(room // (CELL_BYTES * max(width, 1)), 1))
        length = sum_of([*filter(None, (length_of(at, self.types[at]) for at in positions))])
        may_be_long = not self.form or self.file.size > room
        if self.form and may_be_long and self.options.on_error == "skip":  # read on one thread
            self.claim_vectors(self.file.longest_run(VECTOR_ROWS))
        if positions in self.longest_runs:
            longest = self.longest_runs[positions] or self.measure(length, width)
            self.longest_runs[positions] = longest
            rows = min(rows, max((run for run in longest if longest[run] <= room), default=1))
            if not self.form:
                self.claim_vectors(longest[VECTOR_ROWS])
        elif may_be_long:
            most = room // (rows if self.form else max(rows, VECTOR_ROWS))
            ragged = f"CASE WHEN {length} > {most} THEN error('{LONG_ROW}') ELSE {ragged} END"
        return self.select("".join(f"#{at + 1}, " for at in positions) + ragged, width, rows)

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        positions, first = positions_of(self.names, wanted), 0
        chosen = tuple(positions.values())
        while True:
            skipped = first  # an earlier attempt has yielded those
            try:
                for batch in self.arrow_batches(chosen):
                    batch, skipped = batch[min(skipped, len(batch)) :], max(skipped - len(batch), 0)
                    if not len(batch):
                        continue
                    *columns, ragged = batch.columns
                    yield Batch(
                        dict(zip(positions, columns, strict=True)), len(batch),
                        partial(self.place, first), self.decimal, to_numpy(ragged),
                    )  # fmt: skip
                    first += len(batch)
                return
            except FAULTS as error:
                if LONG_ROW in str(error) and chosen not in self.longest_runs:
                    self.longest_runs[chosen] = {}
                    continue
                if not self.form or self.file.is_tidy or "Out of Memory" in str(error):
                    raise self.fault(error) from None
            self.file.tidy()


class FileTable:
    """Parts are matched by their own headers, so their columns may differ in order."""

    def __init__(
        self,
        name: str,
        paths: Sequence[str],
        options: TableFormat,
        listener: Listener,
        known: Encoding | None = None,
        budget: TableBudget | None = None,
    ) -> None:
        self.name, self.options, self.listener = display_name(name), options, listener
        self.known = known
        self.budget = budget or TableBudget(options)
        self.files = [StagedFile(path, options) for path in paths]
        self.opened: dict[int, TablePart] = {}
        first = next(self.parts(), None)
        if not first:
            raise DataError(f"{self.name}: it is empty: there are no rows")
        self.names, self.header, self.decimal = first.names, first.header, first.decimal
        self.delimiter = first.form.delimiter if first.form else None
        # Later parts take their form from the first, through an encoding without columns.
        self.known = known or Encoding(
            [], BINARY, "", [], None, self.names.names, self.header, self.delimiter, self.decimal
        )

    def parts(self) -> Iterator[TablePart]:
        for number, file in enumerate(self.files):
            if number not in self.opened:
                self.opened[number] = part = TablePart(file, self.options, self.known, self.budget)
                if part.form and part.form.titles:
                    self.listener.warn(
                        f"{file.name}: skipped {counted(len(part.form.titles), 'title line')} "
                        f"above the header, starting with {quoted(part.form.titles[0])}"
                    )
            if self.opened[number].names.names:
                yield self.opened[number]
            if len(self.files) > 1:
                file.release()

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        for part in self.parts():
            yield from part.batches(wanted)
