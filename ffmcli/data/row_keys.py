"""Reads what --group and --by name: a table's column, a field of libffm text, or its qid."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from ffmcli.data.fields import field_words
from ffmcli.native.idmap import scoped_ids
from ffmcli.rows.rows import Rows, Source
from ffmcli.rows.vocabulary import field_ids
from ffmcli.util.arrays import I64, U64
from ffmcli.util.errors import DataError, OptionError, quoted

if TYPE_CHECKING:
    from ffmcli.tables.encoder import TableSource

QID = "qid"


class KeyReader(ABC):
    """Gives each row's key for grouping. Threads may share one."""

    absent = ""  # the error, until a row has had the key

    @abstractmethod
    def keys(self, rows: Rows) -> U64:
        """Return keys that are equal for rows with the same value."""

    @abstractmethod
    def values(self, rows: Rows, chosen: I64) -> list[str]:
        """Return the chosen rows' values, as the user wrote them."""

    def finish(self) -> None:
        if self.absent:
            raise DataError(self.absent)


class ColumnKeys(KeyReader):
    def __init__(self, source: "TableSource", name: str, flag: str) -> None:
        self.column = source.table.names.one(name, flag)
        self.reader = source.encoding.reader_of(self.column)
        source.keep([*source.kept, self.column])

    def cells(self, rows: Any) -> Any:
        return rows.batch.cells(self.column)[rows.first : rows.first + len(rows)]

    def keys(self, rows: Any) -> U64:
        from ffmcli.tables.cells import value_keys

        return value_keys(self.cells(rows), rows.batch.decimal, self.reader)

    def values(self, rows: Rows, chosen: I64) -> list[str]:
        return [cell.strip() for cell in self.cells(rows).take(chosen).to_pylist()]


class FieldKeys(KeyReader):
    """The key is all of a row's entries in the field, values included, in any order."""

    def __init__(self, source: Source, name: str, flag: str, named: bool) -> None:
        words = field_words([name], named, flag)
        if len(words) != 1:
            raise OptionError(f"{flag} takes one field, not {quoted(name)}")
        self.field = field_ids(words, named)[0]
        self.absent = f"{flag}: no row of {source.name} has the field {quoted(name)}"

    def entries(self, rows: Rows) -> I64:
        if rows.fields is None:
            return np.empty(0, np.int64)
        return np.flatnonzero((rows.fields == self.field) & (rows.values != 0))

    def keys(self, rows: Rows) -> U64:
        entries = self.entries(rows)
        if len(entries):
            self.absent = ""
        values = rows.values[entries].view(np.uint32).astype(np.uint64)
        totals = np.cumsum(np.append(np.uint64(0), scoped_ids(rows.ids[entries], values)))
        return np.diff(totals[np.searchsorted(entries, rows.offsets)])

    def values(self, rows: Rows, chosen: I64) -> list[str]:
        entries, texts = self.entries(rows), []
        bounds = np.searchsorted(entries, rows.offsets)
        for row in chosen.tolist():
            own = entries[bounds[row] : bounds[row + 1]]
            ids = rows.ids[own].tolist()
            if rows.words:
                ids = [word.decode(errors="backslashreplace") for _, word in rows.words(own)]
            pairs = sorted(zip(ids, rows.values[own].tolist(), strict=True))
            texts.append(
                " ".join(f"{id}" if value == 1 else f"{id}:{value:.9g}" for id, value in pairs)
            )
        return texts


class QueryKeys(KeyReader):
    def __init__(self, source: Source, flag: str) -> None:
        self.absent = f"{flag}: no row of {source.name} has a qid:N after its label"

    def keys(self, rows: Rows) -> U64:
        if rows.queries is None:
            return np.zeros(len(rows), np.uint64)
        self.absent = ""
        return rows.queries

    def values(self, rows: Rows, chosen: I64) -> list[str]:
        return [str(query) for query in self.keys(rows)[chosen].tolist()]


def key_reader(source: Source, name: str, flag: str, named: bool) -> KeyReader:
    """Call this before the source's jobs start. Fields are words if they are `named`."""
    if hasattr(source, "table"):
        table_source: Any = source
        return ColumnKeys(table_source, name, flag)
    if name == QID and not named:
        return QueryKeys(source, flag)
    return FieldKeys(source, name, flag, named)
