"""A table as the encoder sees it: named columns, a batch of rows at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.encoding.spellings import LIST_SEPARATOR
from ffmcli.io.batching import ENTRY_BYTES, TEXT_COPIES, Batching
from ffmcli.rows.rows import Rows
from ffmcli.tables.cells import Cells, as_cells, buffers, to_numpy
from ffmcli.util.arrays import I64, Mask
from ffmcli.util.errors import DataError, quoted
from ffmcli.util.names import Names

GATHERED_BYTES, ARRAY_BYTES = 1 << 20, 512


@dataclass(frozen=True)
class Batch:
    columns: dict[str, Any]  # Arrow arrays, with the types that the file has
    size: int
    place: Callable[[int], str]
    decimal: str = "."
    ragged: Mask | None = None  # rows that could not be read; their cells are empty
    why_ragged: Callable[[int], str] = lambda _: "the row has too few or too many cells"
    has_plain_numbers: bool = False  # its text has JSON's numbers, whose mark is a point
    # By column, the rows that do not have it at all, as a JSON line may lack a key.
    absent: Mapping[str, Mask] = field(default_factory=dict)

    def cells(self, name: str, separator: str = "") -> Cells:
        try:
            return as_cells(self.columns[name], separator or LIST_SEPARATOR)
        except pa.ArrowException:
            raise DataError(
                f"{self.place(0)}: column {quoted(name)} holds {self.columns[name].type}, "
                "which is neither text nor a number; leave it out with --ignore"
            ) from None

    def cell(self, name: str, row: int) -> str:
        value = self.columns[name][row].as_py()
        return "" if value is None else str(value)

    def reject(self, rows: Rows, name: str, bad: Mask, why: str | Callable[[int], str]) -> None:
        def message(row: int) -> str:
            cause = why if isinstance(why, str) else why(row)
            return f"column {quoted(name)}: {quoted(self.cells(name)[row].as_py())} {cause}"

        rows.reject(bad, message)

    def cut(self, start: int, stop: int) -> "Batch":
        return replace(
            self,
            columns={name: array[start:stop] for name, array in self.columns.items()},
            size=stop - start,
            place=lambda row, place=self.place: place(start + row),  # type: ignore[misc]
            ragged=None if self.ragged is None else self.ragged[start:stop],
            why_ragged=lambda row, why=self.why_ragged: why(start + row),  # type: ignore[misc]
            absent={name: rows[start:stop] for name, rows in self.absent.items()},
        )

    def row_bytes(self, separators: Mapping[str, str], more: int) -> I64:
        """The memory that a job takes for each row."""
        sizes = np.full(self.size, ENTRY_BYTES * (len(self.columns) + more))
        for name, array in self.columns.items():
            if pa.types.is_primitive(array.type):
                continue
            try:
                cells = as_cells(array, separators.get(name, LIST_SEPARATOR))
            except pa.ArrowException:  # it may still be copied to a Parquet file
                sizes += TEXT_COPIES * array.nbytes // self.size
                continue
            sizes += TEXT_COPIES * np.diff(buffers(cells)[0])
            if name in separators:
                sizes += ENTRY_BYTES * to_numpy(pc.count_substring(cells, separators[name]))
        return sizes

    def pieces(
        self,
        batching: Batching,
        jobs: int,
        separators: Mapping[str, str],
        more: int = 0,
    ) -> Iterator["Batch"]:
        """Cut it so that `jobs` pieces fit at once, if a row has `more` entries than cells."""
        size = batching.batches // jobs
        most = self.size * ENTRY_BYTES * (len(self.columns) + more) + sum(
            array.get_total_buffer_size() * (TEXT_COPIES + ENTRY_BYTES * (name in separators))
            for name, array in self.columns.items()
        )
        if most <= size or not self.size:
            yield self
            return
        sizes = self.row_bytes(separators, more)
        ends, start = np.cumsum(sizes), 0
        if sizes.max() > size:
            excess = (int(sizes.max()) - size) * jobs
            advice = "use fewer threads" * (batching.readers > 1)
            batching.claim("the table's longest rows", excess, advice)
        while start < self.size:
            end = ends[start] - sizes[start] + size
            stop = max(int(np.searchsorted(ends, end, "right")), start + 1)
            yield self.cut(start, stop)
            start = stop


def concatenated(batches: Sequence[Batch]) -> Batch:
    """Batches without bad rows, whose columns have the same types."""
    if len(batches) == 1:
        return batches[0]
    starts = np.cumsum([0, *(batch.size for batch in batches)])
    places = [batch.place for batch in batches]

    def place(row: int) -> str:
        at = int(np.searchsorted(starts, row, "right")) - 1
        return places[at](row - int(starts[at]))

    names = batches[0].columns
    columns = {name: pa.concat_arrays([each.columns[name] for each in batches]) for name in names}
    absent = {
        name: np.concatenate([each.absent.get(name, np.zeros(each.size, bool)) for each in batches])
        for name in {name for each in batches for name in each.absent}
    }
    return replace(batches[0], columns=columns, size=int(starts[-1]), place=place, absent=absent)


def gathered(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join small batches, as from a folder of small parts, since each costs time by the column."""
    held: list[Batch] = []
    size, form = 0, None
    for batch in batches:
        arrays = batch.columns.values()
        own_size = sum(array.get_total_buffer_size() + ARRAY_BYTES for array in arrays) + batch.size
        own_form = batch.decimal, [array.type for array in arrays]
        alone = batch.ragged is not None or own_size > GATHERED_BYTES // 2
        if held and (alone or own_form != form or size + own_size > GATHERED_BYTES):
            yield concatenated(held)
            held, size = [], 0
        if alone:
            yield batch
        else:
            held.append(batch)
            size, form = size + own_size, own_form
    if held:
        yield concatenated(held)


class Table(Protocol):
    name: str
    names: Names
    header: bool
    delimiter: str | None
    batching: Batching
    is_endless: bool

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        """All rows, in order. Unless the table is endless, it may be called again."""
        ...


def positions_of(names: Names, wanted: Sequence[str]) -> dict[str, int]:
    found = {name: names.find(name) for name in wanted}
    if absent := [name for name, position in found.items() if position is None]:
        raise DataError(names.missing(" or ".join(map(quoted, absent[:5]))))
    return {name: position for name, position in found.items() if position is not None}
