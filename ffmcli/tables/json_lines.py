"""A file or a pipe with a JSON object on each line. Its keys are the columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ffmcli.encoding.encoding import Encoding
from ffmcli.io.batching import Batching
from ffmcli.io.json_records import Keys, PipedKeys, Records, read_records
from ffmcli.io.odd_rows import Row, Sample, mark_summaries
from ffmcli.options.options import TableFormat
from ffmcli.tables.cells import TEXT
from ffmcli.tables.part import Part
from ffmcli.tables.staging import StagedFile
from ffmcli.tables.table import Batch
from ffmcli.util.errors import DataError
from ffmcli.util.listeners import Listener
from ffmcli.util.names import LISTED, left_out

OBJECT_COPIES = 8  # Python's objects, against the text that they came from
SURVEY_BYTES = 1 << 16
ROWS_BEFORE_WARNING = 1000  # of a key that no row has had


def batch_of(records: Records, keys: Mapping[str, str], source: str, weight: str | None) -> Batch:
    """Take the columns with these `keys`. A row without the `weight` key weighs 1."""
    lines = list(records)
    faults = {row: why for row, why in enumerate(records.values()) if isinstance(why, str)}
    rows = [{} if isinstance(record, str) else record for record in records.values()]
    columns, absent = {}, {}
    for name, key in keys.items():
        default = "1" if key == weight else None
        cells: list[Any] = [row.get(key, default) for row in rows]
        try:
            columns[name] = pa.array(cells, TEXT)
        except pa.ArrowTypeError:  # some are lists
            lists = [cell if isinstance(cell, tuple) else (cell,) for cell in cells]
            columns[name] = pa.array(lists, pa.large_list(TEXT))
        if columns[name].null_count or columns[name].type != TEXT:
            absent[name] = np.array([key not in row for row in rows])
    return Batch(
        columns,
        len(lines),
        lambda row: f"{source}:{lines[row]}",
        ragged=np.isin(np.arange(len(lines)), list(faults)) if faults else None,
        why_ragged=faults.__getitem__,
        has_plain_numbers=True,
        absent=absent,
    )


class JsonLinesPart(Part):
    """The file is read once for its keys, since any row may bring a new one."""

    omits_empty_columns = True

    def __init__(
        self, file: StagedFile, options: TableFormat, known: Encoding | None, batching: Batching
    ) -> None:
        self.file, self.batching = file, batching
        self.weight = options.weight or (known.weight if known else None)
        self.keys = Keys(file.name, known.table_columns if known else ())
        self.faults: Records = {}  # of the rows that are not data
        sample, last = Sample(), 0
        for records in self.read(SURVEY_BYTES):
            parsed = dict(records)
            mark_summaries(records, sample)
            for last, record in records.items():
                if isinstance(record, str) and options.on_error == "stop":
                    raise DataError(f"{file.name}:{last}: {record}")
                if record is not parsed[last]:
                    self.faults[last] = record
        if last and isinstance(record, dict):
            why = sample.why_sum(record, lambda: self.rows_above(last))
            if why and options.on_error == "stop":
                raise DataError(f"{file.name}:{last}: {why}")
            if why:
                self.faults[last] = why
        self.names = list(self.keys.seen)

    def read(self, size: int) -> Iterator[Records]:
        with self.file.open() as file:
            for records in read_records(lambda: file.read(size)):
                for line, record in records.items():
                    if isinstance(record, dict):
                        records[line] = self.faults.get(line) or self.keys.renamed(record)
                yield records

    def rows_above(self, last: int) -> Iterator[Row]:
        for records in self.read(SURVEY_BYTES):
            for line, record in records.items():
                if line < last and isinstance(record, dict):
                    yield record

    def batches(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        size, most_rows = self.batching.block_size(len(positions), self.file.name)
        keys = {name: self.names[at] for name, at in positions.items()}
        for records in self.read(size // OBJECT_COPIES):
            yield from batches_of(records, most_rows, keys, self.file.name, self.weight)


def batches_of(records: Records, most_rows: int, *details: Any) -> Iterator[Batch]:
    """Short lines that lack most of many columns would otherwise make a huge batch."""
    items = list(records.items())
    for start in range(0, len(items), most_rows):
        yield batch_of(dict(items[start : start + most_rows]), *details)


class PipedJsonLines(Part):
    """Its columns are the model's, and each row is handed on as soon as it has come."""

    omits_empty_columns = True

    def __init__(
        self,
        file: StagedFile,
        options: TableFormat,
        known: Encoding,
        batching: Batching,
        listener: Listener,
    ) -> None:
        self.file, self.batching, self.listener = file, batching, listener
        self.weight = options.weight or known.weight
        self.keys = PipedKeys(file.name, known, listener, [options.weight or ""])
        self.names = self.keys.names
        self.unused: set[str] = set()

    def batches(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        size, most_rows = self.batching.block_size(len(positions), self.file.name)
        keys = {name: self.names[at] for name, at in positions.items()}
        sample, rows = Sample(), 0
        with self.file.open_at(0) as file:
            for records in read_records(lambda: file.read(size // OBJECT_COPIES)):
                mark_summaries(self.keys.checked(records), sample)
                good = [record for record in records.values() if isinstance(record, dict)]
                self.note_unused(good)
                if (rows := rows + len(good)) >= ROWS_BEFORE_WARNING:
                    self.keys.warn_of_awaited()
                yield from batches_of(records, most_rows, keys, self.file.name, self.weight)
        self.keys.warn_of_awaited()

    def note_unused(self, rows: Sequence[Row]) -> None:
        new = set().union(*rows) - self.keys.columns - self.unused
        if new and len(self.unused) < LISTED:  # each row might bring another
            self.unused |= new
            self.listener.note(left_out(self.file.name, sorted(new)))
