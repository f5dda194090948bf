"""Opens a file or frame that --join names, and reads its rows."""

import bisect
import codecs
import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.encoding.joins import BYTES_PER_KEY
from ffmcli.io.batching import Batching
from ffmcli.io.inputs import find_parts, open_input
from ffmcli.io.signatures import PARQUET
from ffmcli.options.joins import JoinRequest
from ffmcli.options.options import Options, TableFormat
from ffmcli.tables.cells import Cells, as_cells, cell_keys, is_list, to_numpy
from ffmcli.tables.files import FileTable
from ffmcli.tables.frames import FrameTable
from ffmcli.tables.side_rows import SideRows, swap_decimal
from ffmcli.tables.table import Batch, Table
from ffmcli.util.arrays import I64
from ffmcli.util.errors import DataError, counted, quoted
from ffmcli.util.frames import checked_frame
from ffmcli.util.listeners import Listener
from ffmcli.util.names import Names

CHUNK = 1 << 20
COPIES = 2  # of the cells, while their batches are put together
FORM_FLAGS = r"--(column-names|delimiter|escape|format|header|no-header|quote)\b"


def needs_charset(path: str) -> bool:
    """Whether it is text, but not in UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with open_input(path) as file:
        if (data := file.read(CHUNK)).startswith(PARQUET):
            return False
        try:
            while data and "\0" not in decoder.decode(data):  # which UTF-16 has
                data = file.read(CHUNK)
        except UnicodeError:
            return True
    return bool(data)


@contextlib.contextmanager
def own_form() -> Iterator[None]:
    """Correct the reader's advice, which names flags that do not apply to a side table."""
    try:
        yield
    except DataError as error:
        if not re.search(FORM_FLAGS, str(error)):
            raise
        raise DataError(
            f"{error}. But such flags describe the main data: save a file for --join as UTF-8 CSV "
            "with a header, or as Parquet"
        ) from None


def side_array(batch: Batch, name: str) -> Any:
    """Cells, or lists of them, whatever type each part of the table has."""
    array, cells = batch.columns[name], batch.cells(name)
    if not is_list(array.type):
        return cells
    lengths = to_numpy(pc.list_value_length(array).fill_null(0))
    ends = np.append(0, np.cumsum(lengths))
    return pa.LargeListArray.from_arrays(ends, as_cells(pc.list_flatten(array)))


class SideFile:
    """A side table's file or frame. Its form is detected apart from the main data's."""

    def __init__(
        self,
        request: JoinRequest,
        options: TableFormat,
        listener: Listener,
        batching: Batching,
        decimal: str,
    ) -> None:
        self.skips, self.listener, self.has_warned = options.on_error == "skip", listener, False
        self.key = request.key
        self.table: Table
        if request.path is None:
            frame = request.table
            if any(name is not None for name in getattr(getattr(frame, "index", 0), "names", ())):
                frame = frame.reset_index()  # the key of a pandas frame is often its index
            self.table = FrameTable(checked_frame(frame), {}, options)
            self.name = "the frame to join"
            if request.key:
                self.name += f" by {quoted(request.key)}"
        else:
            paths = find_parts(request.path)
            is_foreign = options.charset and any(map(needs_charset, filter(os.path.isfile, paths)))
            own = Options.of(
                **{name: getattr(options, name) for name in ("threads", "max_memory", "tmp_dir")},
                on_error=options.on_error,
                decimal=decimal,
                charset=options.charset if is_foreign else None,
                # A key that goes by its number is the one sign that there may be no header.
                header=None if re.search(r"(^|[:,])\s*\d+\s*($|,)", request.key) else True,
            )
            with own_form():
                self.table = FileTable(request.path, paths, own, listener, None, batching)
            self.name = self.table.name
        self.names = Names(self.table.names.names, self.name, self.table.names.index)

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        with own_form():
            yield from self.table.batches(wanted)

    def read(
        self, keys: Sequence[str], columns: Mapping[str, str], claim: Callable[[int], None]
    ) -> SideRows:
        """`columns` maps names in the joined table to those in this one."""
        parts: dict[str, list[Any]] = {name: [] for name in (*keys, *columns.values())}
        places: list[tuple[int, Callable[[int], str], I64]] = []
        rows = size = skipped = without_key = 0
        for batch in self.batches(list(parts)):
            is_whole = np.ones(batch.size, bool) if batch.ragged is None else ~batch.ragged
            if not (is_whole.all() or self.skips):
                row = int(np.argmin(is_whole))
                raise DataError(f"{batch.place(row)}: {batch.why_ragged(row)}")
            has_key = np.all([cell_keys(batch.cells(key)) != 0 for key in keys], axis=0)
            kept = np.flatnonzero(is_whole & has_key)
            for name, arrays in parts.items():
                array = (batch.cells(name) if name in keys else side_array(batch, name)).take(kept)
                arrays.append((array, batch.decimal))
                size += COPIES * array.nbytes
            places.append((rows, batch.place, kept))
            rows, skipped = rows + len(kept), skipped + int((~is_whole).sum())
            without_key += int((is_whole & ~has_key).sum())
            claim(size + BYTES_PER_KEY * rows)
        if not rows:
            raise DataError(f"{self.name} has no row with a key, so there is nothing to join")
        for count, what in ((skipped, "bad row"), (without_key, "keyless row")):
            if count and not self.has_warned:
                self.listener.warn(f"{self.name}: skipped {counted(count, what)}")
        self.has_warned = True
        whole = {name: concatenated(parts.pop(name)) for name in list(parts)}
        result = SideRows([whole[key] for key in keys], {n: whole[s] for n, s in columns.items()})

        def place(row: int) -> str:
            first, locate, kept = places[bisect.bisect_right(places, row, key=lambda p: p[0]) - 1]
            return locate(int(kept[row - first]))

        if repeat := result.first_repeat():
            key = ", ".join(quoted(cells[repeat[1]].as_py()) for cells in result.keys)
            raise DataError(
                f"{self.name} repeats the key {key} of {', '.join(map(quoted, keys))}, at "
                f"{place(repeat[0])} and {place(repeat[1])}; a table to join needs one row a key"
            )
        return result


def concatenated(parts: Sequence[tuple[Cells, str]]) -> Any:
    """Join arrays, each with its own decimal mark, into one whose numbers have a point."""
    arrays = [array for array, _ in parts]
    if len({array.type for array in arrays}) > 1:
        arrays = [*map(as_cells, arrays)]
    whole = pa.concat_arrays(arrays)
    return swap_decimal(whole, ",") if any(decimal == "," for _, decimal in parts) else whole
