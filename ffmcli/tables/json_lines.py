"""A file with a JSON object on each line. Its keys are the columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ffmcli.io.json_records import Record, as_text, record_of
from ffmcli.io.table_budget import MAX_ROW_BYTES, TableBudget
from ffmcli.options.options import TableFormat
from ffmcli.rows.vocabulary import MAX_FIELDS
from ffmcli.tables.cells import TEXT
from ffmcli.tables.part import Part
from ffmcli.tables.staging import StagedFile
from ffmcli.tables.table import Batch
from ffmcli.util.errors import DataError, counted

OBJECT_COPIES = 8  # Python's objects, against the text that they came from


def as_items(value: Any) -> list[str | None]:
    return [*map(as_text, value if isinstance(value, list) else [value])]


class JsonLinesPart(Part):
    """It is read once for its keys, since any row may bring a new one."""

    def __init__(self, file: StagedFile, options: TableFormat, budget: TableBudget) -> None:
        self.file, self.options, self.budget = file, options, budget
        self.has_lists: dict[str, bool] = {}  # by key
        for _, _, record in self.records():
            for key, value in record.items() if isinstance(record, dict) else ():
                self.has_lists[key] = self.has_lists.get(key, False) or type(value) is list
            if len(self.has_lists) > MAX_FIELDS:
                raise DataError(f"{file.name} has over {counted(MAX_FIELDS, 'key')}, the limit")
        self.keys = list(self.has_lists)
        self.names = [key.encode(errors="replace").decode().strip() for key in self.keys]

    def records(self) -> Iterator[tuple[int, int, Record]]:
        """With the number and the length of each line."""
        with self.file.open() as file:
            lines = iter(lambda: file.readline(MAX_ROW_BYTES + 1), b"")
            for number, line in enumerate(lines, 1):
                if (record := record_of(line)) is None:
                    continue
                if len(line) > MAX_ROW_BYTES:
                    while line and not line.endswith(b"\n"):
                        line = file.readline(MAX_ROW_BYTES)
                if isinstance(record, str) and self.options.on_error == "stop":
                    raise DataError(f"{self.file.name}:{number}: {record}")
                yield number, len(line), record

    def batches(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        size, rows = self.budget.block_size(len(positions), self.file.name)
        lines: list[int] = []
        records: list[Record] = []
        taken = 0
        for number, length, record in self.records():
            lines.append(number)
            records.append(record)
            taken += OBJECT_COPIES * length
            if taken >= size or len(lines) >= rows:
                yield self.batch(lines, records, positions)
                lines, records, taken = [], [], 0
        if lines:
            yield self.batch(lines, records, positions)

    def batch(self, lines: list[int], records: list[Record], positions: Mapping[str, int]) -> Batch:
        faults = {row: why for row, why in enumerate(records) if isinstance(why, str)}
        objects = [{} if isinstance(record, str) else record for record in records]
        columns = {}
        for name, position in positions.items():
            key = self.keys[position]
            read, kind = (as_items, pa.large_list(TEXT)) if self.has_lists[key] else (as_text, TEXT)
            columns[name] = pa.array([read(each.get(key)) for each in objects], kind)
        bad = np.isin(np.arange(len(lines)), list(faults)) if faults else None
        return Batch(
            columns, len(lines), lambda row: f"{self.file.name}:{lines[row]}",
            ragged=bad, why_ragged=faults.__getitem__,
        )  # fmt: skip
