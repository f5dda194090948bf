"""Tables that are already in memory: data frames, Arrow tables and lists of dicts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ffmcli.encoding.nested import as_json
from ffmcli.io.batching import Batching, batch_rows
from ffmcli.io.json_records import Keys
from ffmcli.io.odd_rows import SUMMARY_SPELLINGS
from ffmcli.options.options import Resources
from ffmcli.tables.cells import TEXT
from ffmcli.tables.table import Batch, positions_of
from ffmcli.tables.totals import why_last_is_totals, with_last_row_bad
from ffmcli.util.arrays import Mask, spans
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import DataError
from ffmcli.util.names import Names

LISTS = list, tuple, set, np.ndarray


def as_array(values: Any) -> Any:
    if isinstance(values, list) and dict in map(type, values):
        values = [as_json(value) if type(value) is dict else value for value in values]
    try:
        array = pa.array(values, from_pandas=True)
    except UnicodeEncodeError:
        raise DataError("a cell has half of a surrogate pair, which is no character") from None
    except (pa.ArrowException, OverflowError):  # a mixture of types
        if any(isinstance(value, LISTS) for value in values):
            lists = (value if isinstance(value, LISTS) else [value] for value in values)
            return pa.array([[*map(as_text, items)] for items in lists], pa.large_list(TEXT))
        return pa.array(map(as_text, values), TEXT)
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    is_interval = getattr(kind, "extension_name", "") == "pandas.interval"
    # Arrow would move loose times to the zone of the first.
    has_zones = getattr(kind, "tz", None) and str(getattr(values, "dtype", "object")) == "object"
    return pa.array(map(as_text, values), TEXT) if is_interval or has_zones else array


def as_text(value: Any) -> str | None:
    """None for what stands for a missing value, which is not equal to itself."""
    return None if value is None or str(value == value) in ("False", "<NA>") else str(value)


def stored_index(schema: Any) -> list[str]:
    """The columns of an Arrow schema that were a pandas index. A range is only described."""
    try:
        return [name for name in schema.pandas_metadata["index_columns"] if isinstance(name, str)]
    except (TypeError, ValueError, LookupError):  # it is not from pandas
        return []


def last_cell(column: Any) -> Any:
    cell = getattr(column, "iloc", column)[len(column) - 1]
    return cell.as_py() if isinstance(cell, pa.Scalar) else cell


class FrameTable:
    header, is_endless = True, False
    delimiter: str | None = None

    def __init__(
        self, frame: Any, extra: Mapping[str, Any], options: Resources, name: str = "the table"
    ) -> None:
        """`extra` holds further columns, such as labels that came apart from the frame."""
        self.name, index = name, []
        self.records: Sequence[Mapping[str, Any]] = ()
        if hasattr(frame, "items"):
            columns = list(frame.items())
        elif isinstance(frame, Sequence):
            columns = self.columns_of_records(frame)
        else:
            table = pa.table(frame)
            columns = list(zip(table.column_names, table.columns, strict=True))
            index = stored_index(table.schema)
        columns += extra.items()
        self.names = Names([str(name).strip() for name, _ in columns], self.name, index)
        self.columns = [values for _, values in columns]
        self.batching = Batching(options)

    def columns_of_records(self, records: Sequence[Mapping[Any, Any]]) -> list[tuple[Any, Any]]:
        """Match their keys as those of JSON lines are."""
        keys = Keys(self.name)
        self.records = [*map(keys.renamed, records)]
        if len(keys.folded) < len(keys.columns):  # a late record may have told two keys apart
            self.records = [*map(keys.renamed, records)]
        return [(name, [record.get(name) for record in self.records]) for name in keys.seen]

    def absent(self, arrays: Mapping[str, Any], part: slice) -> dict[str, Mask]:
        """By column, the records that lack its key."""
        keys = {
            name: self.names.names[at] for name, at in positions_of(self.names, [*arrays]).items()
        }
        return {
            name: np.array([keys[name] not in record for record in self.records[part]])
            for name, array in arrays.items()
            if self.records and array.null_count
        }

    @cached_property
    def why_last_is_bad(self) -> str | None:
        """A model's own rows, which have a delimiter, are all data."""
        if self.delimiter or not (rows := len(self.columns[0])):
            return None
        lasts = (last_cell(column) for column in self.columns)
        if not any(isinstance(cell, str) and cell in SUMMARY_SPELLINGS for cell in lasts):
            return None
        return why_last_is_totals(lambda: self.read(self.names.names), rows)

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        return with_last_row_bad(self.read(wanted), len(self.columns[0]), self.why_last_is_bad)

    def read(self, wanted: Sequence[str]) -> Iterator[Batch]:
        arrays = {
            name: column if isinstance(column, pa.ChunkedArray) else as_array(column)
            for name, position in positions_of(self.names, wanted).items()
            for column in [self.columns[position]]
        }
        for part in spans(len(self.columns[0]), batch_rows(len(arrays))):
            yield Batch(
                {name: array[part] for name, array in arrays.items()},
                part.stop - part.start,
                lambda row, first=part.start: f"row {first + row + 1}",  # type: ignore[misc]
                absent=self.absent(arrays, part),
            )
