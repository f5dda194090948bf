"""A table in a pipe that may never end. Each row is handed on as soon as it has come."""

import contextlib
import difflib
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

from ffmcli.encoding.encoding import Encoding
from ffmcli.io.inputs import open_input
from ffmcli.io.json_records import Record, arriving_records
from ffmcli.io.signatures import HEAD_BYTES, PARQUET
from ffmcli.io.table_budget import MAX_ROW_BYTES, TableBudget
from ffmcli.options.options import TableFormat
from ffmcli.tables.dialects import whole_lines
from ffmcli.tables.files import FileTable
from ffmcli.tables.json_lines import JsonLinesPart
from ffmcli.tables.part import Part
from ffmcli.tables.staging import StagedFile
from ffmcli.tables.table import Batch, positions_of
from ffmcli.util.errors import DataError, OptionError, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import Names, listed

ROWS_BEFORE_DOUBT = 1000
LEAST_LIKENESS = 0.8


class Rest(io.RawIOBase):
    """What has been read already, and then whatever the pipe holds now."""

    def __init__(self, head: bytes, position: int, stream: io.BufferedIOBase) -> None:
        self.head, self.position, self.stream = head[position:], position, stream

    def read(self, size: int = -1) -> bytes:
        data, self.head = self.head[:size] or self.stream.read1(size), self.head[size:]
        self.position += len(data)
        return data

    def tell(self) -> int:
        return self.position


class PipedFile(StagedFile):
    """Its form is judged by the first lines that arrive together."""

    is_endless = True

    def __init__(self, path: str, options: TableFormat) -> None:
        super().__init__(path, options)
        if options.charset:
            raise OptionError("a stream is read as UTF-8; pipe it through iconv, without --charset")
        self.closing = contextlib.ExitStack()
        self.stream, self.start, self.has_ended = (
            self.closing.enter_context(open_input(path)),
            b"",
            False,
        )
        while not (
            self.start[: whole_lines(self.start)].strip() or len(self.start) > MAX_ROW_BYTES
        ):
            self.start += (data := self.stream.read1(HEAD_BYTES))
            if not data:
                self.has_ended = True
                break
        if options.format == "parquet" or self.start.startswith(PARQUET):
            raise DataError(f"{self.name}: Parquet cannot be read before its end; give its file")

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        yield io.BytesIO(self.start if self.has_ended else self.start[: whole_lines(self.start)])

    @contextlib.contextmanager
    def open_at(self, position: int) -> Iterator[Any]:
        with self.closing:
            yield Rest(self.start, position, self.stream)


class PipedJsonLines(JsonLinesPart):
    """Its columns are the model's, since a later row may be the first to have a key."""

    def __init__(
        self, file: StagedFile, known: Encoding, budget: TableBudget, listener: Listener
    ) -> None:
        self.file, self.known, self.budget, self.listener = file, known, budget, listener
        self.names, self.rows = known.own_columns, 0
        self.never_seen = set(self.names) - {known.weight}
        # A row without one of these, and with a key much like it, has misspelled it.
        self.expected = {each.name for each in known.columns if each.missing is None}
        self.expected &= self.never_seen
        self.names = [*dict.fromkeys([*self.names, *filter(None, [known.label, known.weight])])]

    def batches(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        size = self.budget.block_size(len(positions), self.file.name)[0] // 8
        with self.file.open_at(0) as file:
            for records in arriving_records(lambda: file.read(size)):
                yield self.batch_of([*records], [*records.values()], positions)
        self.doubt()

    def batch_of(self, lines: list[int], records: list[Record], wanted: Mapping[str, int]) -> Batch:
        own, known = Names(self.names, self.file.name), self.known
        keys = {key for record in records if isinstance(record, dict) for key in record}
        found = ((key, own.find(key)) for key in keys)
        spelled = {key: self.names[at] for key, at in found if at is not None}
        self.never_seen -= {*spelled.values()}

        def respelled(record: Record) -> Record:
            if isinstance(record, str):
                return record
            cells = {spelled[key]: value for key, value in record.items() if key in spelled}
            if not cells:
                return f"it has none of {listed(self.names)}"
            if self.expected and (why := self.misspelling(record.keys() - spelled.keys(), cells)):
                return why
            self.expected -= cells.keys()
            return {known.weight or "": "1"} | cells

        records = [*map(respelled, records)]
        objects = [record for record in records if isinstance(record, dict)]
        self.keys = self.names
        self.has_lists = {n: any(type(each.get(n)) is list for each in objects) for n in self.names}
        self.rows += len(objects)  # a bad line has its own message
        if self.rows >= ROWS_BEFORE_DOUBT:
            self.doubt()
        return self.batch(lines, records, wanted)

    def misspelling(self, other_keys: set[str], cells: Mapping[str, Any]) -> str | None:
        for name in sorted(self.expected - cells.keys()):
            if alike := difflib.get_close_matches(name, other_keys, 1, LEAST_LIKENESS):
                return (
                    f"it has {quoted(alike[0])}, and the model's column is {quoted(name)}; rename "
                    "the key, or if it is another, give that column as null"
                )
        return None

    def doubt(self) -> None:
        if self.never_seen and self.rows:
            self.listener.warn(
                f"{self.file.name}: no row so far has {listed(sorted(self.never_seen))}, which the "
                "model uses"
            )
        self.never_seen = set()


class PipedTable(FileTable):
    """Its `batches` can be asked for only once."""

    file_type, is_endless = PipedFile, True

    def json_lines(self, file: StagedFile) -> Part:
        assert self.known
        return PipedJsonLines(file, self.known, self.budget, self.listener)

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        part, names = self.opened[0]
        return part.batches(positions_of(names, wanted))
