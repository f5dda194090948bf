"""A table in files. Each has its own format, and is matched to the others by its names."""

import itertools
import re
from collections.abc import Iterator, Sequence

from ffmcli.encoding.encoding import Encoding
from ffmcli.io.inputs import JSON_SUFFIXES, display_name, plain_suffix
from ffmcli.io.signatures import HEAD_BYTES, JSON_LINE, PARQUET, check_is_table
from ffmcli.io.table_budget import TableBudget
from ffmcli.model.tasks import BINARY
from ffmcli.options.options import TableFormat
from ffmcli.tables.delimited import DelimitedPart
from ffmcli.tables.json_lines import JsonLinesPart
from ffmcli.tables.part import Part
from ffmcli.tables.staging import StagedFile
from ffmcli.tables.table import Batch, gathered, positions_of
from ffmcli.util.errors import DataError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import Names, given_names, plain_name


class FileTable:
    """Parts may differ in the order of their columns. One without a header borrows its names."""

    file_type, is_endless = StagedFile, False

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
        self.budget = budget or TableBudget(options, options.new_ledger())
        self.files = [self.file_type(path, options) for path in paths]
        self.opened: dict[int, tuple[Part, Names]] = {}
        first, names = next(self.parts(), (None, None))
        if not (first and names):
            raise DataError(f"{self.name}: it is empty: there are no rows")
        self.names, self.header, self.delimiter = names, first.header, first.delimiter
        # Later parts take their form from the first, through an encoding without columns.
        self.known = known or Encoding(
            [], BINARY, "", [], None, names.names, first.header, first.delimiter, first.decimal
        )

    def open(self, file: StagedFile) -> Part:
        head, given = file.head(HEAD_BYTES), self.options.format
        if given == "parquet" or head.startswith(PARQUET):
            from ffmcli.tables.parquet import ParquetPart  # whose library is large

            return ParquetPart(file, self.known, self.budget)
        if given == "jsonl" or (not self.options.delimiter and re.match(JSON_LINE, head)):
            return self.json_lines(file)
        check_is_table(head, file.name)
        if not (given or self.options.delimiter) and plain_suffix(file.path) in JSON_SUFFIXES:
            return self.json_lines(file)  # whose first line is bad
        return DelimitedPart(file, self.options, self.known, self.budget, self.listener)

    def json_lines(self, file: StagedFile) -> Part:
        return JsonLinesPart(file, self.options, self.budget)

    def names_of(self, part: Part, source: str) -> Names:
        known, width = self.known, len(part.names)
        if self.options.column_names and width:
            given = given_names(self.options.column_names)
            if not (part.header and {*map(plain_name, part.names)} >= {*map(plain_name, given)}):
                if len(given) != width:
                    raise DataError(
                        f"--column-names has {counted(len(given), 'name')}, and {source} has "
                        f"{counted(width, 'column')}"
                    )
                return Names(given, source)
        elif known and width and not (part.header and known.has_names):
            if borrowed := known.columns_of_width(width):
                return Names(borrowed, source)
            raise DataError(
                f"{source} has {counted(width, 'column')}; without a header it needs the training "
                f"table's {len(known.table_columns)}"
                + f", or {len(known.table_columns) - 1} without the label"
                * bool(known.label)
            )
        return Names(part.names, source, part.index)

    def parts(self) -> Iterator[tuple[Part, Names]]:
        for number, file in enumerate(self.files):
            if number not in self.opened:
                part = self.open(file)
                self.opened[number] = part, self.names_of(part, file.name)
            if self.opened[number][0].names:
                yield self.opened[number]
            if len(self.files) > 1:
                file.release()

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        each = (part.batches(positions_of(names, wanted)) for part, names in self.parts())
        return gathered(itertools.chain.from_iterable(each))
