"""CSV, TSV and Parquet files, read by DuckDB. No name or cell of a user's goes into a query."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from ffmcli.core.errors import DataError, counted, printable, quoted
from ffmcli.core.events import Listener
from ffmcli.core.options import Options
from ffmcli.formats.encoding import Encoding
from ffmcli.formats.inputs import display_name
from ffmcli.formats.tables import delimited
from ffmcli.formats.tables.cells import to_numpy
from ffmcli.formats.tables.names import Names, numbered
from ffmcli.formats.tables.staging import StagedFile
from ffmcli.formats.tables.table import Batch, batch_rows, positions_of
from ffmcli.formats.text_faults import check_is_text

FAULTS = (duckdb.Error, pa.ArrowException, OSError)  # Arrow passes DuckDB's on as OSError
SPARE_COLUMNS = 16  # with --on-error skip, catch the extra cells of a ragged row
MAX_THREADS = 8
PATH = "getvariable('path')"


def connect(options: Options) -> Any:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "threads": min(options.budget.readers(options.thread_count), MAX_THREADS),
            "temp_directory": "",
            "memory_limit": f"{max(options.budget.limit // 8, 128 << 20)}B",
            "arrow_large_buffer_size": True,
        }
    )
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database


class Part:
    """One file. A part without a header borrows the training table's names."""

    def __init__(self, file: StagedFile, options: Options, known: Encoding | None) -> None:
        self.file, self.options, self.form = file, options, None
        self.decimal = options.decimal or "."
        with connect(options) as database:
            if options.format == "parquet" or file.head(4) == b"PAR1":
                self.header, self.decimal, names = True, ".", self.parquet_names(database)
            else:
                if not re.match(
                    rb"\xff\xfe|\xfe\xff|.?\x00", file.head(2)
                ):  # --charset helps those
                    check_is_text(file.head(512), file.name)
                self.form = delimited.read_form(database, file, options, known)
                self.header, names = self.form.header, list(self.form.names)
                self.decimal = options.decimal or (known.decimal if known else ".")
        if known and names and not (self.header and known.header):
            names = self.borrowed(names, known)
        self.names = Names(names, file.name)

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
        return [column[0].strip() for column in described]

    def fault(self, error: Exception) -> DataError:
        if "Out of Memory" in str(error):
            return DataError(f"{self.file.name} needs more memory to be read; raise --max-memory")
        if self.form:
            return delimited.first_fault(self.file, self.form, str(error))
        cause = printable(str(error).replace(self.file.plain, self.file.name).splitlines()[0][:200])
        return DataError(f"{self.file.name} is not a whole Parquet file: {cause}")

    def query(self, positions: Sequence[int]) -> tuple[str, dict[str, object]]:
        """The chosen columns and, last, whether the row is ragged."""
        chosen, form = "".join(f"#{position + 1}, " for position in positions), self.form
        if not form:
            return f"SELECT {chosen}false FROM read_parquet({PATH}, hive_partitioning = false)", {}
        width, padded = len(form.names), self.options.on_error == "skip"
        columns = [f"c{number}" for number in numbered(width + padded * SPARE_COLUMNS)]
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
        return f"SELECT {chosen}{ragged} FROM read_csv({PATH}{settings}) WHERE {filled}", values

    def place(self, first: int, row: int) -> str:
        if self.form:
            return f"{self.file.name}:{delimited.line_of(self.file, self.form, first + row)}"
        return f"{self.file.name}: row {first + row + 1}"

    def arrow_batches(self, positions: Sequence[int], first: int) -> Iterator[Any]:
        query, parameters = self.query(positions)
        parameters["path"] = self.file.pattern
        with connect(self.options) as database:
            for name, value in parameters.items():  # a query with parameters would not stream
                database.execute(f'SET VARIABLE "{name}" = ?', [value])
            result = database.sql(query + f" OFFSET {first}" * bool(first))
            yield from result.to_arrow_reader(batch_rows(len(positions)))

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        positions, first = positions_of(self.names, wanted), 0
        while True:
            try:
                for batch in self.arrow_batches(list(positions.values()), first):
                    *columns, ragged = batch.columns
                    yield Batch(
                        dict(zip(positions, columns, strict=True)), len(batch),
                        partial(self.place, first), self.decimal, to_numpy(ragged),
                    )  # fmt: skip
                    first += len(batch)
                return
            except FAULTS as error:
                if not self.form or self.file.is_tidy:
                    raise self.fault(error) from None
            self.file.tidy()


class FileTable:
    """Parts are matched by their own headers, so their columns may differ in order."""

    def __init__(
        self,
        name: str,
        paths: Sequence[str],
        options: Options,
        listener: Listener,
        known: Encoding | None = None,
    ) -> None:
        self.name, self.options, self.listener, self.known = (
            display_name(name),
            options,
            listener,
            known,
        )
        self.files = [StagedFile(path, options) for path in paths]
        self.opened: dict[int, Part] = {}
        first = next(self.parts(), None)
        if not first:
            raise DataError(f"{self.name}: it is empty: there are no rows")
        self.names, self.header, self.decimal = first.names, first.header, first.decimal
        self.delimiter = first.form.delimiter if first.form else None
        # Later parts are read in the light of the first, as later tables are.
        self.known = known or Encoding(
            [], "", "", [], None, self.names.names, self.header, self.delimiter, self.decimal
        )

    def parts(self) -> Iterator[Part]:
        for number, file in enumerate(self.files):
            if number not in self.opened:
                self.opened[number] = part = Part(file, self.options, self.known)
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
