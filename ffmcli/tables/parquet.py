"""A Parquet file, read by Arrow a row group at a time."""

import contextlib
import itertools
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from ffmcli.encoding.encoding import Encoding
from ffmcli.io.batching import Batching
from ffmcli.io.odd_rows import SUMMARY_SPELLINGS
from ffmcli.tables.cells import TEXT, to_numpy
from ffmcli.tables.frames import stored_index
from ffmcli.tables.part import Part
from ffmcli.tables.periods import spelled_periods, stored_frequency
from ffmcli.tables.staging import StagedFile
from ffmcli.tables.table import Batch
from ffmcli.tables.totals import why_last_is_totals, with_last_row_bad
from ffmcli.util.errors import DataError, printable

BUFFER_BYTES = 1 << 16  # for each column
PAGE_BYTES = 1 << 20  # what writers aim at, for data and for a dictionary
PAGE_ROWS = 1024  # they check a page's size only after so many values
VALUE_BYTES = 16


class ParquetPart(Part):
    def __init__(self, file: StagedFile, known: Encoding | None, batching: Batching) -> None:
        self.file, self.batching = file, batching
        self.in_utc = bool(known and known.parquet_in_utc)
        with self.opened() as (_, reader):
            schema, self.rows = reader.schema_arrow, reader.metadata.num_rows
        # Unless pandas is loaded, its periods come as the integers that older models took.
        exact = {each.name for each in known.columns if each.match == "exact"} if known else set()
        self.frequencies = {
            each.name: frequency
            for each in schema
            if each.name not in exact and (frequency := stored_frequency(each))
        }
        self.stored_names: list[str] = schema.names
        self.names = [name.strip() for name in schema.names]
        self.index = stored_index(schema)
        # The first release called the second of `id` and `ID` ID_1, and its models still do.
        earlier, remembered = set(), set(known.table_columns if known else ())
        for at, name in enumerate(self.names):
            if name.lower() in earlier and f"{name}_1" in remembered - {*self.names}:
                self.names[at] = f"{name}_1"
            earlier.add(name.lower())

        texts = [at for at, kind in enumerate(schema.types) if kind in (pa.string(), TEXT)]
        indices = [at for at in texts if schema.names[at] in self.index]
        self.why_last_is_bad = self.why_totals({*texts[:1], *indices})

    def why_totals(self, positions: Collection[int]) -> str | None:
        """Judge the last row, if it has a word such as Total in one of these columns."""
        if not (positions and self.rows):
            return None
        with self.opened() as (stream, whole):
            names, group = [self.stored_names[at] for at in positions], whole.num_row_groups - 1
            ends = deque(self.read_group(stream, whole.metadata, group, names), maxlen=1)
        words = [column[-1].as_py() for batch in ends for column in batch.columns]
        if SUMMARY_SPELLINGS.isdisjoint(words):
            return None
        every = {str(at): at for at in range(len(self.names))}
        return why_last_is_totals(lambda: self.read(every), self.rows)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Any]:
        with self.file.open() as stream:
            try:
                yield stream, parquet.ParquetFile(stream, arrow_extensions_enabled=True)
            except (pa.ArrowException, OSError, UnicodeError) as error:
                if isinstance(error, MemoryError) or getattr(error, "errno", None):
                    raise
                cause = printable(str(error).partition("\n")[0][:200])
                raise DataError(f"{self.file.name} is not a whole Parquet file: {cause}") from None

    def batches(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        return with_last_row_bad(self.read(positions), self.rows, self.why_last_is_bad)

    def read(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        stored, first = {name: self.stored_names[at] for name, at in positions.items()}, 0
        size, _ = self.batching.block_size(len(stored), self.file.name)
        with self.opened() as (stream, whole):
            for group in range(whole.num_row_groups):
                for batch in self.read_group(stream, whole.metadata, group, [*stored.values()]):
                    for rows, piece in decoded_pieces(batch, size):
                        columns = {
                            name: self.as_meant(own, piece[own]) for name, own in stored.items()
                        }
                        yield Batch(columns, rows, partial(self.place, first))
                        first += rows

    def place(self, first: int, row: int) -> str:
        return f"{self.file.name}: row {first + row + 1}"

    def as_meant(self, name: str, array: Any) -> Any:
        if name in self.frequencies:
            return spelled_periods(array, self.frequencies[name])
        if self.in_utc and pa.types.is_timestamp(array.type) and array.type.tz:
            return array.cast(pa.timestamp(array.type.unit, "UTC"))
        return array

    def read_group(self, stream: Any, facts: Any, group: int, names: Sequence[str]) -> Any:
        """Read a row group in batches. Text that recurs stays in its dictionary, to save memory."""
        own, chosen = facts.row_group(group), set(names)
        chunks = [
            chunk
            for chunk in map(own.column, range(own.num_columns))
            if (path := chunk.path_in_schema) in chosen or path.partition(".")[0] in chosen
        ]
        size, rows = self.batching.block_size(len(chunks), self.file.name)
        sizes = [chunk.total_uncompressed_size for chunk in chunks]
        encoded = [
            chunk.path_in_schema
            for chunk, stored in zip(chunks, sizes, strict=True)
            if chunk.physical_type == "BYTE_ARRAY"
            and chunk.path_in_schema in chosen
            and chunk.has_dictionary_page
            and stored <= PAGE_BYTES + 4 * chunk.num_values
        ]
        total = sum(sizes) + VALUE_BYTES * sum(chunk.num_values for chunk in chunks)
        row_bytes = total // max(own.num_rows, 1) + 1
        # Each column holds a dictionary and a page, and both again before decompression.
        pages = sum(
            min(stored, PAGE_BYTES + PAGE_ROWS * stored // max(own.num_rows, 1)) for stored in sizes
        )
        what, advice = f"the long cells of {self.file.name}", "--ignore the columns that have them"
        self.batching.claim_buffers(3 * pages + BUFFER_BYTES * len(chunks), what, advice)
        reader = parquet.ParquetFile(
            stream,
            metadata=facts,
            read_dictionary=encoded,
            buffer_size=BUFFER_BYTES,
            pre_buffer=False,
            arrow_extensions_enabled=True,
        )
        rows = min(rows, max(size // row_bytes, 1))
        return reader.iter_batches(rows, [group], list(dict.fromkeys(names)), use_threads=False)


def decoded_pieces(batch: Any, size: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """The rows and columns of pieces that have about `size` bytes once they are decoded."""
    columns, ends = dict(zip(batch.schema.names, batch.columns, strict=True)), [len(batch)]
    encoded = {name for name, column in columns.items() if isinstance(column, pa.DictionaryArray)}
    # No value is longer than its dictionary, so a small batch need not be measured.
    longest = sum(columns[name].dictionary.get_total_buffer_size() for name in encoded)
    if len(batch) * longest > size:
        lengths = np.zeros(len(batch), np.int64)
        for column in (columns[name] for name in encoded):
            with contextlib.suppress(pa.ArrowNotImplementedError):  # not text
                each = pc.binary_length(column.dictionary).take(column.indices)
                lengths += to_numpy(each.fill_null(0))
        ends[:0] = (np.flatnonzero(np.diff(np.cumsum(lengths) // size)) + 1).tolist()
    for start, stop in itertools.pairwise([0, *ends]):
        piece = {name: column[start:stop] for name, column in columns.items()}
        if stop > start:
            yield stop - start, piece | {name: piece[name].dictionary_decode() for name in encoded}
