"""A stored side table, for looking up one row at a time."""

from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from ffmcli.encoding.cells import (
    NUMBERS,
    as_buffers,
    cell_text,
    key_of_cell,
    keys_of_readings,
    reader_of_keys,
)
from ffmcli.encoding.joins import StoredJoin
from ffmcli.util.errors import ModelError


class SideTable:
    """Its cells stay in the model's one string a column, which is far smaller than a list."""

    def __init__(self, join: StoredJoin) -> None:
        self.join, self.keys = join, [column.name for column in join.keys]
        self.readers, each = [], []
        for name in self.keys:
            cells = as_buffers(self.column(name))
            self.readers.append(NUMBERS if join.exact_keys else reader_of_keys(*cells))
            each.append(keys_of_readings(self.readers[-1].read_all(*cells, 0)).tolist())
        keys = zip(*each, strict=True) if each[1:] else each[0]
        self.rows: dict[int | tuple[int, ...], int] = {key: row for row, key in enumerate(keys)}
        if len(self.rows) < join.rows:
            raise ModelError("the table encoding is damaged: a joined table repeats a key")
        self.columns: dict[str, tuple[str, Sequence[int]]] = {}
        for column in join.columns:
            sizes = (len(cell) + 1 for cell in self.column(column.name))
            self.columns[column.name] = column.cells, array("q", accumulate(sizes, initial=0))

    def column(self, name: str) -> list[str]:
        join = self.join
        cells = next(each.cells for each in (*join.keys, *join.columns) if each.name == name)
        return cells.split(join.separator)

    def find(self, values: Sequence[Any]) -> int | None:
        keys = (*map(key_of_cell, self.readers, map(cell_text, values)),)
        return self.rows.get(keys if len(keys) > 1 else keys[0])

    def cells(self, row: int | None, names: Sequence[str]) -> list[str]:
        """A row without a match has empty cells."""
        if row is None:
            return [""] * len(names)
        columns = map(self.columns.__getitem__, names)
        return [text[starts[row] : starts[row + 1] - 1] for text, starts in columns]
