"""Predictions as a table, beside columns that are copied from the input."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.io.outputs import open_output
from ffmcli.native.formatting import format_numbers
from ffmcli.tables.cells import TEXT, Cells, are_formulas, as_cells, buffers, matches
from ffmcli.tables.table import Table
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError, OptionError, quoted
from ffmcli.util.formulas import ESCAPE

GROUP_ROWS, ARRAY_BYTES = 1 << 16, 1 << 10
Write = Callable[[Sequence[Any], F64], None]  # the kept columns, and the predictions


def joined(*parts: Any, separator: str = "") -> Cells:
    scalars = (
        pa.scalar(part, TEXT) if isinstance(part, str) else part for part in (*parts, separator)
    )
    return pc.binary_join_element_wise(*scalars)


def as_written(array: Any) -> Cells:
    """Text for a column of any type: JSON for a nested one, and hexadecimal for bytes."""

    def plain(value: Any) -> str:
        return value.hex() if isinstance(value, bytes) else str(value)

    def written(value: Any) -> str:
        if isinstance(value, dict | list):
            return json.dumps(value, ensure_ascii=False, default=plain)
        if isinstance(value, bytes):
            with contextlib.suppress(UnicodeError):
                return value.decode()
        return "" if value is None else plain(value)

    try:
        return as_cells(array)
    except pa.ArrowException:
        return pa.array(map(written, array.to_pylist()), TEXT)


def common_types(table: Table, kept: Sequence[str]) -> list[Any]:
    """A Parquet column has one type, and a table's parts may differ. Text holds any mixture."""
    seen: list[dict[Any, None]] = [{} for _ in kept]
    for batch in table.batches(kept) if kept else ():
        for types, name in zip(seen, kept, strict=True):
            types[batch.columns[name].type] = None

    def common(types: Collection[Any]) -> Any:
        schemas = [pa.schema([("", kind)]) for kind in types]
        if any(map(pa.types.is_integer, types)) and any(map(pa.types.is_floating, types)):
            return TEXT  # a float would round a long id
        try:
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            return TEXT

    return [common(types) if types else TEXT for types in seen]


def widest_row(arrays: Sequence[Any]) -> int:
    """At most so many bytes."""
    return sum(8 + int(np.diff(buffers(as_written(array))[0]).max(initial=0)) for array in arrays)


def typed_column(parts: Sequence[Any], from_text: bool) -> Any:
    """One array. Text has no types, so there plain whole numbers become integers."""
    arrays = [p.combine_chunks() if isinstance(p, pa.ChunkedArray) else p for p in parts]
    if len({array.type for array in arrays}) > 1 or pa.types.is_dictionary(arrays[0].type):
        arrays = [*map(as_written, arrays)]
    array = pa.concat_arrays(arrays)
    if pa.types.is_string_view(array.type):  # Arrow cannot take rows of views
        return array.cast(TEXT)
    if not (from_text and array.type == TEXT):
        return array
    array = pc.if_else(pc.equal(array, ""), None, array)
    is_whole = pc.all(pc.match_substring_regex(array, "^(0|-?[1-9][0-9]{0,17})$")).as_py()
    return array.cast(pa.int64()) if is_whole else array


def converted(array: Any, kind: Any, from_text: bool) -> Any:
    """Delimited text has no other way than an empty cell to say null."""
    if from_text and array.type == TEXT:
        return pc.if_else(pc.equal(array, ""), None, array)
    if array.type == kind:
        return array
    if kind == TEXT:
        return pc.if_else(array.is_null(), None, as_written(array))
    try:
        return array.cast(kind)
    except pa.ArrowException as error:
        raise DataError(f"--keep: the parts' types do not agree: {error}; write CSV") from None


class DelimitedWriter:
    def __init__(self, delimiter: str, escape_formulas: bool) -> None:
        self.delimiter, self.escape_formulas = delimiter, escape_formulas

    def protected(self, cells: Cells) -> Cells:
        if self.escape_formulas and (formulas := are_formulas(cells)).any():
            cells = pc.if_else(formulas, joined(ESCAPE, cells), cells)
        in_quotes = joined('"', pc.replace_substring(cells, '"', '""'), '"')
        return pc.if_else(matches(cells, f'["\r\n{self.delimiter}]'), in_quotes, cells)

    def lines(self, columns: Sequence[Cells], numbers: Cells | None = None) -> bytes:
        cells = [*map(self.protected, columns), *([] if numbers is None else [numbers])]
        offsets, text = buffers(joined(joined(*cells, separator=self.delimiter), "\n"))
        return text[offsets[0] : offsets[-1]].tobytes()


@contextlib.contextmanager
def open_table(
    path: str,
    kept_types: Callable[[], Sequence[Any]],
    from_text: bool,
    kept: Sequence[str],
    predicted: Sequence[str],
    digits: int,
    escape_formulas: bool,
    group_bytes: int,
) -> Iterator[Write]:
    """Parquet or TSV by the path's suffix, else CSV. `group_bytes` bounds Parquet's row groups.

    If the kept columns are `from_text`, an empty cell is a null.
    """
    names = [*kept, *predicted]
    if clashes := set(kept) & set(predicted):
        raise OptionError(f"--keep {quoted(clashes.pop())} would give two columns that name")
    with open_output(path) as file, contextlib.ExitStack() as cleanup:
        if path.lower().endswith(".parquet"):
            from pyarrow import parquet

            types = kept_types()
            writers: list[Any] = []
            group: list[Any] = []  # the writer keeps facts on each group, so none should be tiny
            rows = size = 0

            def write_group() -> None:
                nonlocal rows, size
                if group:
                    writers[0].write_table(pa.concat_tables(group))
                group.clear()
                pa.default_memory_pool().release_unused()  # or holes in the heap add up
                rows = size = 0

            def write_parquet(columns: Sequence[Any], values: F64) -> None:
                nonlocal rows, size
                pairs = zip(columns, types, strict=True)
                columns = [converted(column, kind, from_text) for column, kind in pairs]
                table = pa.table([*columns, *np.ascontiguousarray(values.T)], names)
                if not writers:
                    writers.append(cleanup.enter_context(parquet.ParquetWriter(file, table.schema)))
                group.append(table.cast(writers[0].schema))
                rows, size = rows + len(table), size + table.nbytes + ARRAY_BYTES * len(names)
                if rows >= GROUP_ROWS or size >= group_bytes:
                    write_group()

            yield write_parquet
            if not writers:
                write_parquet([pa.array([], kind) for kind in types], np.empty((0, len(predicted))))
            write_group()
            return
        delimiter = "\t" if path.lower().endswith(".tsv") else ","
        writer = DelimitedWriter(delimiter, escape_formulas)

        def write_lines(columns: Sequence[Any], values: F64) -> None:
            numbers = format_numbers(values, digits).decode().replace(" ", delimiter).splitlines()
            file.write(writer.lines([*map(as_written, columns)], pa.array(numbers, TEXT)))

        file.write(writer.lines([pa.array([name], TEXT) for name in names]))
        yield write_lines
