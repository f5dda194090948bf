"""Applies an encoding to a table, a column at a time."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ffmcli.encoding.encoding import LARGEST, VALUE_KINDS, Column, Encoding
from ffmcli.encoding.spellings import FORMATTED_NUMBER
from ffmcli.encoding.time_spellings import PART_STEP, UNDECIDED_ORDER, code_of, not_a_time
from ffmcli.native.cells import CellType
from ffmcli.options.options import TableFormat
from ffmcli.rows.rows import Rows
from ffmcli.rows.vocabulary import numbered
from ffmcli.tables import guessing, labels, times
from ffmcli.tables.cells import TEXT, cell_keys, matches, read_numbers, split_cells
from ffmcli.tables.table import Batch, Table
from ffmcli.util.arrays import F32, F64, I64, U64, UNKNOWN, Mask
from ffmcli.util.errors import ModelError, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import check_distinct


@dataclass
class TableRows(Rows):
    batch: Batch | None = None
    label_column: str = ""

    def missing_label(self, row: int) -> str:
        cell = self.batch.cell(self.label_column, self.first + row).strip() if self.batch else ""
        return super().missing_label(row) + f": it is {quoted(cell)}" * bool(cell)


@dataclass(frozen=True)
class Entries:
    """One column's share of a batch."""

    ids: U64
    values: F64 | None = None
    rows: I64 | None = None  # where a row may have several entries, or none
    unknown: int = 0
    names: Callable[[U64], list[bytes]] | None = None  # the values of some of the ids, in a stream


class ColumnEncoder:
    def __init__(self, column: Column, unseen: int, delimiter: str | None) -> None:
        """`unseen` is an id that no model has: it adds nothing, but counts in a row's length."""
        self.column, values, ids = column, column.values, column.ids
        self.other, self.missing = column.fallback_ids(unseen)
        if column.kind == "time":
            keys = np.array([code_of(value) for value in values], np.uint64)
            self.parts = np.unique(keys // np.uint64(PART_STEP))
        elif column.numbers:
            keys = np.array(values, np.float64).view(np.uint64)
        else:
            values, ids = column.spellings(delimiter)
            keys = cell_keys(pa.array(values, TEXT))
        self.map, _, first = numbered(keys)
        self.ids = np.array(ids, np.uint64)
        if column.kind in VALUE_KINDS:
            self.ids = np.append(self.ids[first], np.uint64(self.other))

    def look_up(self, keys: U64, missing: Mask, values: Any, rows: I64 | None = None) -> Entries:
        """`values` are the cells, numbers or codes that the keys stand for."""
        indices, _ = self.map.find(keys)
        ids = self.ids.take(indices, mode="clip")
        ids[missing] = self.missing
        return Entries(ids, None, rows, int(((indices == UNKNOWN) & ~missing).sum()))

    def encode(self, batch: Batch, rows: Rows, date_order: str | None) -> Entries:
        column = self.column
        if column.numbers:
            return self.encode_numbers(batch, rows)
        if column.kind == "time":
            return self.encode_times(batch, rows, date_order)
        cells, row_of = batch.cells(column.name, column.separator), None
        if column.separator:
            cells, row_of = split_cells(cells, column.separator)
        keys = cell_keys(cells)
        return self.look_up(keys, keys == 0, cells, row_of)

    def encode_numbers(self, batch: Batch, rows: Rows) -> Entries:
        column, cells = self.column, batch.cells(self.column.name)
        numbers = read_numbers(cells, batch.decimal, column.lenient)
        values, bad, missing = numbers.values, numbers.unreadable, numbers.forms == CellType.BLANK
        if bad.any():
            why = partial(guessing.why_not_a_number, cells, batch.decimal, column.lenient)
            # Among categories, a word is just an unseen value.
            wrong = bad & matches(cells, FORMATTED_NUMBER) if column.kind == "categorical" else bad
            batch.reject(rows, column.name, wrong, why)
        if column.kind in VALUE_KINDS:
            plain = np.where(numbers.forms == CellType.CODE, np.nan, values)
            found = self.look_up(plain.view(np.uint64), missing, plain)
            return self.with_bins(found, values, missing) if column.bin_ids else found
        if column.kind == "binned":
            ids = self.ids[np.searchsorted(np.array(column.values, np.float64), values, "right")]
            ids[missing] = self.missing
            return Entries(ids)
        with np.errstate(over="ignore"):
            values = np.where(np.isnan(values), 1, (values - column.mean) / column.scale)
        batch.reject(rows, column.name, np.abs(values) > LARGEST, "is too large")
        ids = np.where(missing, np.uint64(self.missing), self.ids[0])
        return Entries(ids, np.clip(values, -LARGEST, LARGEST))

    def with_bins(self, found: Entries, values: F64, missing: Mask) -> Entries:
        """A number's bin, and then its own feature. An empty cell has one feature."""
        bins = np.searchsorted(np.array(self.column.edges, np.float64), values, "right")
        ids = np.column_stack([np.array(self.column.bin_ids, np.uint64)[bins], found.ids]).ravel()
        shares = np.tile(np.array(self.column.shares, np.float64), len(bins))
        shares[1::2][missing] = 1
        present = np.ones(len(ids), bool)
        present[::2] = ~missing
        rows = np.flatnonzero(present) >> 1
        return replace(found, ids=ids[present], values=shares[present], rows=rows)

    def encode_times(self, batch: Batch, rows: Rows, order: str | None) -> Entries:
        name = self.column.name
        stamps = times.read_stamps(batch.cells(name))
        missing = stamps == times.MISSING
        if not order:
            batch.reject(rows, name, times.depends_on_order(stamps), UNDECIDED_ORDER)
        batch.reject(rows, name, ~missing & ~times.is_real(stamps, order), not_a_time(order))
        codes = times.part_codes(stamps, order)[:, self.parts]
        row_of, part = np.nonzero(np.column_stack([codes >= 0, missing]))
        keys = np.column_stack([codes, stamps])[row_of, part].view(np.uint64)
        found = self.look_up(keys, missing[row_of], keys, row_of)
        return replace(found, unknown=0)  # new dates are expected


def interleave(
    columns: Sequence[Entries], fields: Sequence[int], size: int
) -> tuple[I64, U64, U64, F32]:
    """The columns' entries a row at a time: offsets, ids, fields and values."""
    if all(column.rows is None for column in columns):
        ids = np.ascontiguousarray(np.array([column.ids for column in columns]).T).ravel()
        values = np.ones(len(ids), np.float32)
        for at, column in enumerate(columns):
            if column.values is not None:
                values[at :: len(columns)] = column.values
        offsets = np.arange(size + 1) * len(columns)
        return offsets, ids, np.tile(np.array(fields, np.uint64), size), values
    counts = [1 if c.rows is None else np.bincount(c.rows, minlength=size) for c in columns]
    offsets = np.append(0, np.cumsum(sum(counts)))
    ids, each_field = np.empty(offsets[-1], np.uint64), np.empty(offsets[-1], np.uint64)
    values, free = np.ones(len(ids), np.float32), offsets[:-1]  # each row's next place
    for column, field, count in zip(columns, fields, counts, strict=True):
        places = free
        if column.rows is not None:
            places = (free + count - np.cumsum(count))[column.rows] + np.arange(len(column.rows))
        ids[places], each_field[places] = column.ids, field
        if column.values is not None:
            values[places] = column.values
        free = free + count
    return offsets, ids, each_field, values


def entry_words(
    columns: Sequence[Entries], ids: U64, fields: U64, entries: I64
) -> list[tuple[bytes, bytes]]:
    """As `Rows.words`, with nothing for the field, or for an entry that stands for no value."""
    words = np.full(len(entries), b"", object)
    for field in np.unique(fields[entries]).tolist():
        if names := columns[field].names:
            own = np.flatnonzero(fields[entries] == field)
            words[own] = np.array(names(ids[entries[own]]), object)
    return [(b"", word) for word in words.tolist()]


class Encoder:
    """Threads may share one."""

    def __init__(self, encoding: Encoding, kind: type[ColumnEncoder] = ColumnEncoder) -> None:
        self.encoding, self.labels = encoding, labels.known_labels(encoding)
        try:
            self.columns = [
                kind(column, unseen, encoding.delimiter)
                for unseen, column in enumerate(encoding.columns, encoding.next_id)
            ]
        except (ValueError, OverflowError):
            raise ModelError("the table encoding is damaged") from None


class TableSource:
    """`fields` narrows the encoding to some of its columns, for one side of a recommendation,
    which has no labels."""

    def __init__(
        self,
        table: Table,
        encoder: Encoder,
        options: TableFormat,
        listener: Listener,
        fields: Sequence[int] | None = None,
    ) -> None:
        self.table, self.name, self.encoder = table, table.name, encoder
        self.options, self.listener = options, listener
        encoding, names = encoder.encoding, table.names
        self.fields = range(len(encoding.columns)) if fields is None else fields
        at, features = names.find(encoding.label), {column.name for column in encoding.columns}
        has_label = at is not None and names.names[at] not in features - {encoding.label}
        has_label &= bool(encoding.label) or encoding.task.needs_labels
        self.labelled = has_label and not (options.no_labels or fields)
        self.weight = names.one(options.weight, "--weight") if options.weight else encoding.weight
        has_events = not (encoding.task.needs_labels or options.no_labels or fields)
        if not (self.labelled or has_events) or (self.weight and names.find(self.weight) is None):
            self.weight = None
        check_distinct(names, [encoding.columns[field].name for field in self.fields])
        self.spells = type(encoder.columns[0]) is not ColumnEncoder
        self.kept: list[str] = []  # further columns for each batch to carry
        self.unknown: Counter[int] = Counter()
        self.entries: Counter[int] = Counter()
        self.counting, self.unknown_is_usual = threading.Lock(), False

    @property
    def pooled_entries(self) -> int:
        columns = self.encoder.encoding.columns
        return sum(n for field, n in self.unknown.items() if columns[field].other is not None)

    def keep(self, columns: list[str]) -> None:
        self.kept = columns

    def date_order(self, column: Column) -> str | None:
        """The file's own dates decide, where they can."""
        if self.options.date_order or column.kind != "time":
            return self.options.date_order
        for batch in () if self.table.is_endless else self.table.batches([column.name]):
            stamps = times.read_stamps(batch.cells(column.name))
            if len(orders := times.possible_orders(stamps)) == 1:
                return orders[0]
            if (stamps >= 0).any() and stamps.max() < times.SWAPPABLE:
                break
        return column.date_order

    def jobs(self) -> Iterator[Callable[[], Rows]]:
        encoding = self.encoder.encoding
        columns = [encoding.columns[field] for field in self.fields]
        extra = [encoding.label] * self.labelled + [self.weight or ""] * bool(self.weight)
        wanted = list(dict.fromkeys([*(column.name for column in columns), *extra, *self.kept]))
        orders = [self.date_order(column) for column in columns]
        separators = {column.name: column.separator for column in columns if column.separator}
        budget = self.table.budget
        time_columns = sum(column.kind == "time" for column in columns)
        with_bins = sum(bool(column.bin_ids) for column in columns)
        for batch in self.table.batches(wanted):
            for piece in batch.pieces(budget, budget.jobs, separators, time_columns, with_bins):
                yield partial(self.encode, piece, orders)

    def encode(self, batch: Batch, orders: Sequence[str | None]) -> TableRows:
        nothing: Any = np.empty(0)
        rows = TableRows(nothing, nothing, None, nothing, place=batch.place, batch=batch)
        if batch.ragged is not None:
            rows.reject(batch.ragged, batch.why_ragged)
        targets = weights = None
        if self.labelled:
            rows.label_column = self.encoder.encoding.label
            targets = labels.read_labels(batch, rows, self.encoder.encoding, self.encoder.labels)
        if self.weight:
            weights = labels.read_weights(batch, rows, self.weight, targets)
        columns = [
            self.encoder.columns[field].encode(batch, rows, order)
            for field, order in zip(self.fields, orders, strict=True)
        ]
        with self.counting:
            for field, column in zip(self.fields, columns, strict=True):
                self.unknown[field] += column.unknown
                has_bins = self.encoder.encoding.columns[field].bin_ids
                self.entries[field] += batch.size if has_bins else len(column.ids)
        offsets, ids, fields, values = interleave(columns, self.fields, batch.size)
        return replace(
            rows, offsets=offsets, ids=ids, fields=fields, values=values, labels=targets,
            weights=weights,
            words=partial(entry_words, columns, ids, fields) if self.spells else None,
        )  # fmt: skip

    def finish(self) -> None:
        for field, count in () if self.unknown_is_usual else self.unknown.items():
            column = self.encoder.encoding.columns[field]
            if doubt := column.doubt_unseen(count, self.entries[field]):
                self.listener.warn(f"{self.name}: {doubt}")
