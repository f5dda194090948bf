"""Reads what --group and --by name: a table's column, a field of libffm text, or its qid."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from ffmcli.data.fields import field_words
from ffmcli.native.idmap import scoped_ids
from ffmcli.rows.rows import Rows, Source
from ffmcli.rows.vocabulary import field_ids
from ffmcli.util.arrays import F64, I64, U64
from ffmcli.util.errors import DataError, OptionError, quoted
from ffmcli.util.names import words_of

if TYPE_CHECKING:
    from ffmcli.tables.encoder import TableSource

QID = "qid"


class Holds(Enum):
    """What a key's values are, which says whether ranges of them mean anything."""

    NAMES = auto()
    IDS = auto()  # that are written as numbers
    NUMBERS = auto()  # ids or quantities
    QUANTITIES = auto()
    TIMES = auto()
    UNCLEAR_DATES = auto()  # either the day or the month comes first


class KeyReader(ABC):
    """Gives each row's key for grouping. Threads may share one."""

    absent = ""  # the error, until a row has had the key

    @abstractmethod
    def keys(self, rows: Rows) -> U64:
        """Return keys that are equal for rows with the same value."""

    @abstractmethod
    def values(self, rows: Rows, chosen: I64) -> list[str]:
        """Return the chosen rows' values, as the user wrote them."""

    def survey(self) -> Holds:
        """Call this before `numbers`, and before the source's jobs start."""
        return Holds.IDS

    @abstractmethod
    def numbers(self, rows: Rows) -> F64:
        """Return each row's number, or its time as YYYYMMDDHH. NaN stands for any other value."""

    def finish(self) -> None:
        if self.absent:
            raise DataError(self.absent)


class ColumnKeys(KeyReader):
    def __init__(self, source: "TableSource", name: str, flag: str) -> None:
        self.column = source.table.names.one(name, flag)
        self.reader = source.encoding.reader_of(self.column)
        source.keep([*source.kept, self.column])
        self.source = source
        self.date_order: int | None = None  # if the column holds times

    def cells(self, rows: Any) -> Any:
        return rows.batch.cells(self.column)[rows.first : rows.first + len(rows)]

    def keys(self, rows: Any) -> U64:
        from ffmcli.tables.cells import value_keys

        return value_keys(self.cells(rows), rows.batch.decimal, self.reader)

    def values(self, rows: Rows, chosen: I64) -> list[str]:
        return [cell.strip() for cell in self.cells(rows).take(chosen).to_pylist()]

    def first_values(self) -> Any:
        """The distinct cells of the first batch that has any."""
        from ffmcli.tables.cells import means_missing

        for batch in self.source.table.batches([self.column]):
            cells = batch.cells(self.column).unique()
            if not (is_missing := means_missing(cells)).all():
                return cells.filter(~is_missing)
        return None

    def survey(self) -> Holds:
        """What training took the column for comes before its name."""
        from ffmcli.encoding.cells import TIMES
        from ffmcli.encoding.columns import BinnedCategories, Times
        from ffmcli.encoding.conventions import BINDING
        from ffmcli.native.cells import CellType, Reads
        from ffmcli.tables import guessing
        from ffmcli.tables.cells import read_cells

        encoding, values = self.source.encoding, self.first_values()
        at = encoding.column_names.find(self.column)
        feature = None if at is None else encoding.columns[at]
        reads = Reads.TEXT if values is None else guessing.what_cells_are(values, False, False)
        if reads == Reads.TEXT:
            return Holds.NAMES
        if reads == Reads.TIMES:
            column = feature if isinstance(feature, Times) else Times(self.column)
            self.date_order = self.source.date_order(column).convention & ~BINDING
            forms = read_cells(values, TIMES, self.date_order)["form"]
            return Holds.UNCLEAR_DATES if (forms == CellType.UNDECIDED).any() else Holds.TIMES
        if feature and not isinstance(feature, BinnedCategories):
            return Holds.IDS if feature.has_own_values else Holds.QUANTITIES
        if guessing.named_like_id(self.column):
            return Holds.IDS
        is_quantity = guessing.QUANTITY_WORDS.intersection(words_of(self.column))
        return Holds.QUANTITIES if is_quantity else Holds.NUMBERS

    def numbers(self, rows: Any) -> F64:
        from ffmcli.encoding.cells import TIMES
        from ffmcli.native.cells import CellType
        from ffmcli.tables.cells import read_cells, read_numbers

        if self.date_order is None:
            found = read_numbers(self.cells(rows), rows.batch.decimal, rows.mark(self.column))
            return np.where(found.forms == CellType.NUMBER, found.values, np.nan)
        readings = read_cells(self.cells(rows), TIMES, self.date_order)
        return np.where(readings["form"] == CellType.NUMBER, readings["stamp"], np.nan)


class FieldKeys(KeyReader):
    """The key is all of a row's entries in the field, values included, in any order."""

    def __init__(self, source: Source, name: str, flag: str, named: bool) -> None:
        words = field_words([name], named, flag)
        if len(words) != 1:
            raise OptionError(f"{flag} takes one field, not {quoted(name)}")
        self.field = field_ids(words, named)[0]
        self.absent = f"{flag}: no row of {source.name} has the field {quoted(name)}"
        self.number_id: np.uint64 | None = None  # the feature whose values are the numbers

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

    def survey(self) -> Holds:
        return Holds.QUANTITIES

    def numbers(self, rows: Rows) -> F64:
        """The values of the first feature that is alone in the field."""
        entries, numbers = self.entries(rows), np.full(len(rows), np.nan)
        bounds = np.searchsorted(entries, rows.offsets)
        single = np.flatnonzero(np.diff(bounds) == 1)
        ids, values = rows.ids[entries[bounds[single]]], rows.values[entries[bounds[single]]]
        if self.number_id is None and len(ids):
            self.number_id = ids[0]
        # In 32 bits, 0.7 is below 0.7. So take the highest number that rounds to each value.
        highest = values.astype(np.float64) + np.abs(np.spacing(values)) / 2
        numbers[single] = np.where(ids == self.number_id, highest, np.nan)
        return numbers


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

    def numbers(self, rows: Rows) -> F64:
        return self.keys(rows).astype(np.float64)


def key_reader(source: Source, name: str, flag: str, named: bool) -> KeyReader:
    """Call this before the source's jobs start. Fields are words if they are `named`."""
    if hasattr(source, "table"):
        table_source: Any = source
        return ColumnKeys(table_source, name, flag)
    if name == QID and not named:
        return QueryKeys(source, flag)
    return FieldKeys(source, name, flag, named)
