"""One file of a table, in any format."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from ffmcli.tables.table import Batch


class Part(Protocol):
    names: list[str]  # empty for a file without rows
    index: Sequence[str] = ()  # the columns that only name the rows
    header: bool = True
    delimiter: str | None = None
    decimal: str = "."
    omits_empty_columns: bool = False

    def batches(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        """Yield the columns at these positions, under the caller's names."""
        ...
