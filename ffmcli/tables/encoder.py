"""Applies an encoding to a table, a column at a time."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ffmcli.encoding.cells import TIMES
from ffmcli.encoding.columns import DATE_ORDERS, KNOWN_VALUE, Column
from ffmcli.encoding.conventions import DEPENDS, SWAPPED, DateOrder, only_shown, together
from ffmcli.encoding.counts import as_rates
from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.labels import Labels
from ffmcli.native.cells import Reads, interleave
from ffmcli.options.options import TableFormat
from ffmcli.rows.rows import Rows
from ffmcli.tables.cells import (
    Cells,
    buffers,
    cell_keys,
    read_cells,
    read_numbers,
    shown_by,
)
from ffmcli.tables.labels import read_base_scores, read_labels, read_weights
from ffmcli.tables.marks import DecimalMarks, given_decimal
from ffmcli.tables.table import Batch, Table
from ffmcli.util.arrays import I64, U8, U64, Array
from ffmcli.util.errors import quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import check_distinct

as_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass
class TableRows(Rows):
    batch: Batch | None = None
    label_column: str = ""
    mark: Callable[[str], int] = lambda name: 0  # the convention for a column that is no feature

    def missing_label(self, row: int) -> str:
        cell = self.batch.cell(self.label_column, self.first + row).strip() if self.batch else ""
        return super().missing_label(row) + f": it is {quoted(cell)}" * bool(cell)


class Encoded(NamedTuple):
    """One column of a batch. The last five members are those of `ColumnEncoder.encode`."""

    cells: Cells
    convention: int
    entries: Array
    faults: U8
    shows: int
    looked_up: int
    unseen: int


def cells_for(column: Column, batch: Batch) -> Cells:
    """A column that matches exactly takes durations and periods as the counts that are stored."""
    array = batch.columns[column.name]
    is_period = getattr(array.type, "extension_name", "") == "pandas.period"
    if column.match == "exact" and (is_period or pa.types.is_duration(array.type)):
        batch = replace(batch, columns={column.name: array.cast(pa.int64())})
    return batch.cells(column.name, column.list_separator)


class TableSource:
    """`fields` narrows the encoding to some of its columns, for one side of a recommendation,
    which has no labels."""

    def __init__(
        self,
        table: Table,
        encoding: Encoding,
        options: TableFormat,
        listener: Listener,
        fields: Sequence[int] | None = None,
    ) -> None:
        self.table, self.name, self.encoding = table, table.name, encoding
        self.options, self.listener, names = options, listener, table.names
        self.encoders, self.labels = encoding.encoders, Labels(encoding)
        self.fields = range(len(encoding.columns)) if fields is None else fields
        self.columns = {field: encoding.columns[field] for field in self.fields}
        at, features = names.find(encoding.label), {column.name for column in encoding.columns}
        has_label = at is not None and names.names[at] not in features - {encoding.label}
        has_label &= bool(encoding.label) or not encoding.task.ranks
        self.labelled = has_label and not (options.no_labels or fields)
        self.out_of = names.one(options.out_of, "--out-of") if options.out_of else encoding.out_of
        self.has_totals = bool(self.out_of and names.find(self.out_of) is not None)
        if self.labelled and self.out_of and not self.has_totals:
            self.labelled = encoding.task.is_classification
            lack = f"{self.name} has no column {quoted(self.out_of)}"
            if self.labelled:
                listener.note(f"{lack}, so each row is one trial")
            else:
                listener.warn(f"{lack}, which is the exposure, so its labels are left out")
        self.offset = None if fields else encoding.offset
        self.weight = names.one(options.weight, "--weight") if options.weight else encoding.weight
        if self.out_of:
            self.weight = None
        has_events = encoding.task.ranks and not (options.no_labels or fields)
        if not (self.labelled or has_events):
            self.weight = None
        if self.weight and names.find(self.weight) is None:
            if not encoding.task.ranks:
                listener.note(f"{self.name} has no column {quoted(self.weight)}, so no weights")
            self.weight = None
        check_distinct(names, [column.name for column in self.columns.values()])
        self.kept: list[str] = []  # further columns for each batch to carry
        self.is_fitted = False  # the encoding was fitted to this very table
        self.grows = False  # an unseen value's id is its key, and `Rows.words` gives the value
        self.orders: dict[int, DateOrder] = {}  # by field
        self.unseen: Counter[int] = Counter()
        self.looked_up: Counter[int] = Counter()
        self.counting, self.unknown_is_usual = threading.Lock(), False
        self.warns_of_unseen, self.marks = True, DecimalMarks(options, table.delimiter)

    @property
    def pooled_entries(self) -> int:
        return sum(n for field, n in self.unseen.items() if self.columns[field].other is not None)

    def leave_unseen_to_caller(self) -> None:
        self.warns_of_unseen = False

    def keep(self, columns: list[str]) -> None:
        self.kept = columns

    def date_order(self, column: Column) -> DateOrder:
        """A file's own dates decide, where they can."""
        given = column.convention if self.is_fitted else DATE_ORDERS[self.options.date_order]
        if given or self.is_fitted or self.table.is_endless:
            return DateOrder(column, given)
        for batch in self.table.batches([column.name]):
            readings = read_cells(cells_for(column, batch), TIMES)
            if shown := only_shown(shows := shown_by(readings)):
                return DateOrder(column, shown)
            if not shows and readings["stamp"].any():
                break
        return DateOrder(column, 0)

    def jobs(self) -> Iterator[Callable[[], Rows]]:
        columns, batching = self.columns.values(), self.table.batching
        label = self.encoding.label if self.labelled else None
        totals = self.out_of if self.labelled and self.has_totals else None
        wanted = [column.name for column in columns]
        wanted += filter(None, [label, self.weight, totals, self.offset])
        self.orders = {
            field: self.date_order(column)
            for field, column in self.columns.items()
            if column.reads == Reads.TIMES
        }
        separators = {each.name: each.list_separator for each in columns if each.list_separator}
        extra_entries = sum(column.extra_entries for column in columns)
        for batch in self.table.batches(list(dict.fromkeys([*wanted, *self.kept]))):
            for field, order in self.orders.items() if self.table.is_endless else ():
                if not order.is_decided:
                    order.see(shown_by(read_cells(cells_for(self.columns[field], batch), TIMES)))
            orders = {field: order.convention for field, order in self.orders.items()}
            for piece in batch.pieces(batching, batching.jobs, separators, extra_entries):
                yield partial(self.encode, piece, orders)

    def encode_cells(self, field: int, cells: Cells, convention: int) -> Encoded:
        found = self.encoders[field].encode(*buffers(cells), convention, self.grows)
        return Encoded(cells, convention, *found)

    def encode_columns(self, batch: Batch, orders: dict[int, int]) -> dict[int, Encoded]:
        """A number such as 1,234 goes by its column in this batch, else by the file's other
        columns, else by the training table."""
        found, undecided = {}, []
        for field, column in self.columns.items():
            convention = orders.get(field, 0)
            if column.reads == Reads.NUMBERS:
                convention = given_decimal(batch, column.name, self.options)
                if not convention:
                    undecided.append(field)
                    convention = SWAPPED if batch.decimal == "," else column.convention
                    if batch.has_plain_numbers and convention == SWAPPED:
                        convention = 0
            found[field] = self.encode_cells(field, cells_for(column, batch), convention)
        if self.is_fitted:  # the whole table has decided
            return found
        beside = together(found[field].shows for field in undecided) if self.table.delimiter else 0
        for field in undecided:
            own = found[field]
            shown = only_shown(own.shows) or only_shown(beside)
            if own.shows & DEPENDS and shown not in (0, own.convention):
                found[field] = self.encode_cells(field, own.cells, shown)
        return found

    def read_targets(self, batch: Batch, rows: TableRows, beside: int) -> None:
        """The columns that are no features. `beside` is what those show of the decimal mark."""
        task, label = self.encoding.task, self.encoding.label

        def mark(name: str, is_amount: bool) -> int:
            return self.marks.convention(batch, name, beside, is_amount)

        rows.mark = partial(mark, is_amount=False)
        if self.labelled:
            convention = 0 if self.labels.words else mark(label, bool(self.out_of))
            rows.label_column, rows.labels = (
                label,
                read_labels(batch, rows, self.labels, convention),
            )
        if self.labelled and self.out_of:
            totals = None
            if self.has_totals:
                cells, convention = batch.cells(self.out_of), mark(self.out_of, True)
                totals = read_numbers(cells, batch.decimal, convention).values
            as_rates(rows, totals, self.out_of, task)
        if self.offset:
            convention = mark(self.offset, False)
            rows.base_scores = read_base_scores(batch, rows, self.offset, task, convention)
        if self.weight:
            convention = mark(self.weight, True)
            rows.weights = read_weights(batch, rows, self.weight, rows.labels, convention)
        if self.labels.event_types and rows.labels is not None:
            weights = np.nan_to_num(rows.labels).astype(np.float32)
            rows.weights = weights if rows.weights is None else weights * rows.weights

    def encode(self, batch: Batch, orders: dict[int, int]) -> TableRows:
        nothing: Any = np.empty(0)
        rows = TableRows(nothing, nothing, None, nothing, place=batch.place, batch=batch)
        if batch.ragged is not None:
            rows.reject(batch.ragged, batch.why_ragged)
        found = self.encode_columns(batch, orders)
        numeric = (own for at, own in found.items() if self.columns[at].reads == Reads.NUMBERS)
        self.read_targets(batch, rows, together(own.shows for own in numeric))
        for field, own in found.items():
            column = self.columns[field]
            if own.faults.any():
                why = partial(why_bad, column, own.faults, own.convention)
                batch.reject(rows, column.name, own.faults != 0, why)
            with self.counting:
                self.unseen[field] += own.unseen
                self.looked_up[field] += own.looked_up if column.list_separator else batch.size
        entries, fields = [own.entries for own in found.values()], np.array(self.fields, np.uint64)
        rows.offsets, rows.ids, rows.fields, rows.values = interleave(entries, fields, batch.size)
        rows.is_blank = lambda field, some: cell_keys(found[field].cells.take(some)) == 0
        if self.grows:
            rows.words = partial(self.spell, found, rows.offsets, rows.ids, rows.fields)
        return rows

    def spell(
        self, found: dict[int, Encoded], offsets: I64, ids: U64, fields: U64, entries: I64
    ) -> list[tuple[bytes, bytes]]:
        """As `Rows.words`: a new value's JSON, or nothing for an entry that stands for no value."""
        rows = np.searchsorted(offsets, entries, "right") - 1
        values: dict[int, Any] = {}
        fixed: set[int | None] = set()
        for field in np.unique(fields[entries]).tolist():
            own, column = found[field], self.columns[field]
            cells = own.cells.take(np.unique(rows[fields[entries] == field]))
            self.encoders[field].encode(*buffers(cells), own.convention, True, values)
            fixed.update(column.fixed_ids, [column.missing, column.other])

        def word(id: int) -> bytes:
            if id in values:
                return as_json(values[id]).encode()
            return b"" if id in fixed else KNOWN_VALUE

        return [(b"", word(id)) for id in ids[entries].tolist()]

    def finish(self) -> None:
        for field, count in () if self.unknown_is_usual else self.unseen.items():
            warning = self.encoding.check_unseen(field, count, self.looked_up[field], self.name)
            if warning and self.warns_of_unseen:
                self.listener.warn(warning)


def why_bad(column: Column, faults: U8, convention: int, row: int) -> str:
    return column.why(faults[row], convention)
