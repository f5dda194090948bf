"""Tables that are already in memory: data frames, Arrow tables and lists of dicts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ffmcli.core.arrays import spans
from ffmcli.io.table_budget import TableBudget
from ffmcli.tables.names import Names
from ffmcli.tables.table import Batch, batch_rows, positions_of


def as_array(values: Any) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # a mixture of types
        return pa.array([None if value is None else str(value) for value in values], pa.string())


class FrameTable:
    name, header = "the table", True
    delimiter: str | None = None

    def __init__(self, frame: Any, extra: Mapping[str, Any]) -> None:
        """`extra` holds further columns, such as labels that came apart from the frame."""
        if hasattr(frame, "items"):
            columns = list(frame.items())
        elif isinstance(frame, Sequence):
            names = dict.fromkeys(name for record in frame for name in record)
            columns = [(name, [record.get(name) for record in frame]) for name in names]
        else:
            table = pa.table(frame)
            columns = list(zip(table.column_names, table.columns, strict=True))
        columns += extra.items()
        self.names = Names([str(name).strip() for name, _ in columns], self.name)
        self.columns = [values for _, values in columns]
        self.budget = TableBudget()  # the frame and its libraries are the caller's memory

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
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
            )
