"""A table in files. Each has its own format, and is matched to the others by its names."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ffmcli.encoding.encoding import Encoding
from ffmcli.io.batching import Batching
from ffmcli.io.folders import partitions_of, root_of
from ffmcli.io.inputs import JSON_SUFFIXES, display_name, plain_suffix
from ffmcli.io.signatures import HEAD_BYTES, PARQUET, check_is_table, is_json_lines
from ffmcli.model.tasks import BINARY
from ffmcli.options.options import TableFormat
from ffmcli.tables.cells import TEXT
from ffmcli.tables.delimited import DelimitedPart
from ffmcli.tables.json_lines import JsonLinesPart
from ffmcli.tables.part import Part
from ffmcli.tables.staging import StagedFile
from ffmcli.tables.table import Batch, gathered, positions_of
from ffmcli.util.errors import DataError, EmptyDataError, counted, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import Names, check_distinct, given_names, plain_name


@dataclass(frozen=True)
class NamedPart:
    file: StagedFile
    part: Part
    names: Names  # the file's columns, and then those of its folders
    partitions: list[str]  # the cells of the latter

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        """A column that the part lacks is empty."""
        found = {name: at for name in wanted if (at := self.names.find(name)) is not None}
        width = len(self.part.names)
        own = {name: at for name, at in found.items() if at < width}
        for batch in self.part.batches(own or {"": 0}):  # Parquet has no rows without a column
            columns, absent = {}, dict(batch.absent)
            for name in wanted:
                if name in own:
                    columns[name] = batch.columns[name]
                elif name in found:
                    cell = pa.scalar(self.partitions[found[name] - width], TEXT)
                    columns[name] = pa.repeat(cell, batch.size)
                else:
                    columns[name] = pa.nulls(batch.size, TEXT)
                    absent[name] = np.ones(batch.size, bool)
            yield replace(batch, columns=columns, absent=absent)


class FileTable:
    """It has the columns of all its parts. A part without a header borrows its names."""

    is_endless = False

    def __init__(
        self,
        name: str,
        paths: Sequence[str],
        options: TableFormat,
        listener: Listener,
        known: Encoding | None = None,
        batching: Batching | None = None,
        other_parts: Sequence[str] = (),
    ) -> None:
        """`other_parts` has the names of all columns, if the table has parts beyond `paths`."""
        self.name, self.options, self.listener = display_name(name), options, listener
        self.known, self.batching = known, batching or Batching(options, options.new_ledger())
        self.parts: list[NamedPart] = []
        self.is_one_file, root = len(paths) == 1, root_of(name)
        for path in paths:
            columns = [*other_parts, *(known.table_columns if known else ())]
            self.add(self.staged(path), partitions_of(path, root, columns))
        if not (self.parts and self.known):
            raise EmptyDataError(f"{self.name}: it is empty: there are no rows")
        first = self.parts[0]
        self.header, self.delimiter = first.part.header, first.part.delimiter
        self.names = self.all_names(other_parts)
        if not known:
            self.known = replace(self.known, table_columns=self.names.names)

    def staged(self, path: str) -> StagedFile:
        return StagedFile(path, self.options)

    def add(self, file: StagedFile, partitions: dict[str, str]) -> None:
        known = self.known
        if known and partitions:
            in_file = [name for name in known.table_columns if name not in partitions]
            known = replace(known, table_columns=in_file)
        part = self.open(file, known)
        self.release(file)
        if not part.names:
            return
        own = self.names_of(part, file.name, known)
        partitions = {name: cell for name, cell in partitions.items() if own.find(name) is None}
        names = Names([*own.names, *partitions], file.name, own.index)
        self.parts.append(NamedPart(file, part, names, list(partitions.values())))
        # Later parts take their form from the first, through an encoding without columns.
        self.known = self.known or Encoding(
            [], BINARY, "", [], None, names.names, part.header, part.delimiter, part.decimal
        )

    def release(self, file: StagedFile) -> None:
        if not self.is_one_file:
            file.release()

    def open(self, file: StagedFile, known: Encoding | None) -> Part:
        head, given = file.head(HEAD_BYTES), self.options.format
        if given == "parquet" or head.startswith(PARQUET):
            from ffmcli.tables.parquet import ParquetPart  # whose library is large

            return ParquetPart(file, known, self.batching)
        if given == "jsonl" or (not self.options.delimiter and is_json_lines(head)):
            return self.json_lines(file, known)
        check_is_table(head, file.name)
        if not (given or self.options.delimiter) and plain_suffix(file.path) in JSON_SUFFIXES:
            return self.json_lines(file, known)  # whose first lines are bad
        return DelimitedPart(file, self.options, known, self.batching, self.listener)

    def json_lines(self, file: StagedFile, known: Encoding | None) -> Part:
        return JsonLinesPart(file, self.options, known, self.batching)

    def names_of(self, part: Part, source: str, known: Encoding | None) -> Names:
        width = len(part.names)
        if self.options.column_names:
            given = given_names(self.options.column_names)
            if not (part.header and {*map(plain_name, part.names)} >= {*map(plain_name, given)}):
                if len(given) != width:
                    raise DataError(
                        f"--column-names has {counted(len(given), 'name')}, and {source} has "
                        f"{counted(width, 'column')}"
                    )
                return Names(given, source)
        elif known and not (part.header and known.has_names):
            if borrowed := known.columns_of_width(width):
                return Names(borrowed, source)
            count = len(known.table_columns)
            unlabelled = f", or {count - 1} without the label" if known.label else ""
            raise DataError(
                f"{source} has {counted(width, 'column')}; without a header it needs the training "
                f"table's {count}{unlabelled}"
            )
        return Names(part.names, source, part.index)

    def all_names(self, other_parts: Sequence[str]) -> Names:
        names = self.parts[0].names
        for more in [*(each.names for each in self.parts), Names(other_parts, "")]:
            if more.names == names.names:
                continue
            if new := [name for name in more.names if names.find(name) is None]:
                index = names.index | more.index.intersection(new)
                names = Names([*names.names, *new], self.name, index)
        return names

    def check_is_part(self, each: NamedPart, wanted: Sequence[str]) -> None:
        """Columns may have been added to a table over time, but a renamed one would be split."""
        check_distinct(each.names, wanted)
        lacking = [name for name in wanted if each.names.find(name) is None]
        if not lacking or each.part.omits_empty_columns:
            return
        fuller = (other for other in self.parts if other.names.find(lacking[0]) is not None)
        other = next(fuller, each)
        if instead := [name for name in each.names.names if other.names.find(name) is None]:
            raise DataError(
                f"{each.file.name} has no column {quoted(lacking[0])}, and {other.file.name} has "
                f"no column {quoted(instead[0])}; the parts of a table need the same names"
            )

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        positions_of(self.names, wanted)  # which raises for a column that no part has

        def of_part(each: NamedPart) -> Iterator[Batch]:
            if not self.is_one_file:
                self.check_is_part(each, wanted)
            yield from each.batches(wanted)
            self.release(each.file)

        return gathered(itertools.chain.from_iterable(map(of_part, self.parts)))
