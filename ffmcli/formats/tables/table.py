"""A table as the encoder sees it: named columns, a batch of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from ffmcli.core.arrays import Mask
from ffmcli.core.errors import DataError, quoted
from ffmcli.core.rows import Rows
from ffmcli.formats.tables.cells import Cells, as_cells
from ffmcli.formats.tables.names import Names

BATCH_CELLS = 600_000


def batch_rows(columns: int) -> int:
    return min(max(BATCH_CELLS // max(columns, 1), 512), 65_536)


@dataclass(frozen=True)
class Batch:
    columns: dict[str, Any]  # Arrow arrays, with the types that the file has
    size: int
    place: Callable[[int], str]
    decimal: str = "."
    ragged: Mask | None = None

    def cells(self, name: str, separator: str = "") -> Cells:
        try:
            return as_cells(self.columns[name], separator or "|")
        except pa.ArrowException:
            raise DataError(
                f"{self.place(0)}: column {quoted(name)} holds {self.columns[name].type}, "
                "which is neither text nor a number; leave it out with --ignore"
            ) from None

    def cell(self, name: str, row: int) -> str:
        value = self.columns[name][row].as_py()
        return "" if value is None else str(value)

    def reject(self, rows: Rows, name: str, bad: Mask, why: str) -> None:
        def complaint(row: int) -> str:
            return f"column {quoted(name)}: {quoted(self.cells(name)[row].as_py())} {why}"

        rows.reject(bad, complaint)


class Table(Protocol):
    name: str
    names: Names
    header: bool
    delimiter: str | None

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        """All rows, in order. It may be called again."""
        ...


def positions_of(names: Names, wanted: Sequence[str]) -> dict[str, int]:
    found = {name: names.find(name) for name in wanted}
    if absent := [name for name, position in found.items() if position is None]:
        raise DataError(names.missing(" or ".join(map(quoted, absent[:5]))))
    return {name: position for name, position in found.items() if position is not None}
