"""Finds the users, items and categories that a request names in a ranking model's catalogue."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ffmcli.encoding.cells import LISTS, cell_text, key_of_cell
from ffmcli.encoding.encoding import Encoding
from ffmcli.model.model import Model
from ffmcli.model_io.naming import encoding_of
from ffmcli.ranking.caps import Cap, column_cap
from ffmcli.ranking.held_cells import combined_keys
from ffmcli.ranking.sides import Side
from ffmcli.rows.vocabulary import numbered
from ffmcli.util.arrays import I64, U64, UNKNOWN, Mask, ranges
from ffmcli.util.errors import DataError, quoted
from ffmcli.util.names import Names, listed


def keys_of_values(encoding: Encoding, column: str, values: Sequence[Any]) -> U64:
    """As the model tells this column's cells apart. An empty one gets 0."""
    reader, keys = encoding.reader_of(column), []
    for value in values:
        if not isinstance(value, str) and isinstance(value, (*LISTS, Mapping)):
            raise DataError(f"a value of {quoted(column)} is text or a number, not a list or dict")
        try:
            keys.append(key_of_cell(reader, cell_text(value)))
        except UnicodeError:
            raise DataError(f"a value of {quoted(column)} is not UTF-8 text") from None
    return np.array(keys, np.uint64)


class KeyLookup:
    """One side's rows by their keys. A key of several columns is given as a dict."""

    def __init__(self, side: Side, key: Sequence[str], encoding: Encoding) -> None:
        self.key, self.encoding = key, encoding
        self.map, self.of_row, self.first_rows = numbered(side.identities(key))

    def cells(self, value: Any) -> dict[str, Any]:
        if len(self.key) == 1:
            return {self.key[0]: value}
        if not isinstance(value, Mapping) or value.keys() != set(self.key):
            raise DataError(f"a key of several columns is a dict of {listed(self.key)}")
        return dict(value)

    def positions(self, values: Sequence[Any]) -> I64:
        """Of the values that the side has, in their order."""
        if not values:
            return np.empty(0, np.int64)
        rows = [*map(self.cells, values)]
        columns = [keys_of_values(self.encoding, n, [row[n] for row in rows]) for n in self.key]
        numbers = self.map.find(combined_keys(columns))[0]
        return np.asarray(self.first_rows[numbers[numbers != UNKNOWN]])


class Categories:
    """The items by the values of their columns. Each column is indexed at its first use, which
    two threads may both do."""

    def __init__(self, model: Model, items: Side) -> None:
        self.model, self.items, self.encoding = model, items, encoding_of(model)
        self.names = Names(items.columns or (), "the model's catalogue of items")
        self.indices: dict[str, tuple[I64, U64]] = {}

    def column(self, name: str, asker: str) -> str:
        if (at := self.names.find(name)) is None:
            raise DataError(f"{asker}: {self.names.missing(quoted(name))}")
        return self.names.names[at]

    def index(self, column: str) -> tuple[I64, U64]:
        """The items' positions and their values, sorted by value."""
        if column not in self.indices:
            groups = column_cap(self.model, self.items, column, 1)
            order = np.argsort(groups.values, kind="stable")
            self.indices[column] = groups.candidates[order], groups.values[order]
        return self.indices[column]

    def cap(self, name: str, limit: int) -> Cap:
        return Cap(*self.index(self.column(name, "cap")), limit)

    def having(self, name: str, values: Sequence[Any]) -> Mask:
        """Whether each item has any of the values."""
        column = self.column(name, "where")
        wanted = np.unique(keys_of_values(self.encoding, column, values))
        if not wanted.all():
            raise DataError(f"where: a value of {quoted(column)} is empty")
        positions, keys = self.index(column)
        starts, ends = keys.searchsorted(wanted), keys.searchsorted(wanted, "right")
        has_value = np.zeros(len(self.items.rows), bool)
        has_value[positions[ranges(starts, ends - starts)]] = True
        return has_value
