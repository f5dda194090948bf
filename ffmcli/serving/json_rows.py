"""JSON lines in a pipe, each encoded as soon as it has come."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ffmcli.encoding.cells import ANY_VALUES, NUMBERS, TIMES, BadCell, cell_text
from ffmcli.encoding.columns import DATE_ORDERS
from ffmcli.encoding.conventions import SWAPPED, USUAL, DateOrder, together
from ffmcli.encoding.counts import as_rates
from ffmcli.encoding.encoding import LARGEST_WEIGHT
from ffmcli.encoding.labels import NOT_A_WEIGHT, Labels
from ffmcli.encoding.side_tables import SideTable
from ffmcli.io.json_records import PipedKeys, Record, Records
from ffmcli.io.odd_rows import Sample, mark_summaries
from ffmcli.native.cells import Reads
from ffmcli.options.options import TableFormat
from ffmcli.rows.rows import Rows, Source
from ffmcli.serving.rows import Entry, Layout, RowEncoder, rows_of
from ffmcli.util.arrays import I64, Mask
from ffmcli.util.errors import DataError, counted, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import listed


class JsonSource(Source):
    """A key that a line lacks is an empty cell."""

    def __init__(
        self,
        name: str,
        arrivals: Iterable[Records],
        encoder: RowEncoder,
        listener: Listener,
        options: TableFormat,
        needs_all_keys: bool,
    ) -> None:
        """With `needs_all_keys`, it is an error in the end if no row had one of the columns."""
        self.name, self.arrivals, self.encoder, self.listener = name, arrivals, encoder, listener
        encoding, self.needs_all_keys = encoder.encoding, needs_all_keys
        self.labels = (
            Labels(encoding) if encoding.task.has_row_loss and not options.no_labels else None
        )
        self.orders: dict[int, DateOrder] = {}  # by field
        for field, column in enumerate(encoding.columns):
            if column.reads == Reads.TIMES:
                self.orders[field] = DateOrder(column, DATE_ORDERS[options.date_order])
                encoder.conventions[field] = self.orders[field].convention
            elif column.convention == SWAPPED:  # JSON's own numbers have a point
                encoder.conventions[field] = 0
        unseen = enumerate(encoding.columns, encoding.next_id)
        self.others = np.array([each.fallback_ids(id)[1] for id, each in unseen], np.uint64)
        self.counts = np.zeros(2 * len(self.others), np.int64)  # by field: known, and unseen
        self.unmatched: Counter[SideTable] = Counter()
        self.rows = 0
        self.keys, self.sample = PipedKeys(name, encoding, listener), Sample()

    def jobs(self) -> Iterator[Callable[[], Rows]]:
        for records in self.arrivals:
            yield partial(lambda rows: rows, self.encode(records))

    def cells(self, record: Record) -> tuple[Layout, list[Any]]:
        if isinstance(record, str):
            raise DataError(record)
        layout = self.encoder.layout(tuple(record), None)
        unmatched: list[SideTable] = []
        cells = layout.cells(record, unmatched)
        self.unmatched.update(unmatched)
        return layout, cells

    def see_dates(self, field: int, cells: Iterable[Any]) -> None:
        column, order = self.encoder.columns[field], self.orders[field]
        order.see(together(TIMES.read_one(cell_text(cell))[-1] for cell in cells))
        self.encoder.conventions[field] = order.convention
        if column.convention and not order.convention & column.convention:
            now, then = ("dmy", "mdy") if order.convention & USUAL else ("mdy", "dmy")
            self.listener.warn(
                f"column {quoted(column.name)} is read as {now}, and was {then} in training"
            )

    def label_and_weight(self, layout: Layout, cells: list[Any]) -> tuple[float, float]:
        encoding = self.encoder.encoding
        if not self.labels or (at := layout.names.find(encoding.label)) is None:
            return math.nan, 1
        label = self.labels.of(cell_text(cells[at]))
        if encoding.out_of and not math.isnan(label):
            if (at := layout.names.find(encoding.out_of)) is not None:
                return label, NUMBERS.read_one(cell_text(cells[at]))[1]
            return (label if encoding.task.is_classification else math.nan), 1
        if not encoding.weight or math.isnan(label):
            return label, 1
        if (at := layout.names.find(encoding.weight)) is None:
            return label, 1
        if not 0 <= (weight := NUMBERS.read_one(text := cell_text(cells[at]))[1]) <= LARGEST_WEIGHT:
            raise BadCell(encoding.weight, text, NOT_A_WEIGHT)
        return label, weight

    def encode(self, records: Records) -> Rows:
        mark_summaries(self.keys.checked(records), self.sample)
        self.keys.warn_of_awaited()
        encoding, lines, faults, found = self.encoder.encoding, [*records], {}, {}
        base_scores = [0.0] * len(lines)
        for row, record in enumerate(records.values()):
            try:
                if not isinstance(record, str):
                    base_scores[row] = self.encoder.base_score(record)
                found[row] = self.cells(record)
            except DataError as error:
                faults[row] = str(error)
        for field, order in self.orders.items():
            if not order.is_decided:
                self.see_dates(field, (cells[at.positions[field]] for at, cells in found.values()))
        entries: list[list[Entry]] = [[]] * len(lines)
        targets = [(math.nan, 1.0)] * len(lines)
        for row, (layout, cells) in found.items():
            try:
                targets[row] = self.label_and_weight(layout, cells)
                entries[row] = self.encoder.encode(layout, cells)
            except DataError as error:
                faults[row] = str(error)
        rows = rows_of(entries)
        rows.place = lambda row: f"{self.name}:{lines[row]}"
        rows.is_blank = partial(self.is_blank, found)
        if faults:
            rows.reject(np.isin(np.arange(len(lines)), [*faults]), faults.__getitem__)
        if encoding.offset:
            rows.base_scores = np.array(base_scores, float)
        if any(label == label for label, _ in targets):
            rows.labels, weights = np.array(targets, float).T.copy()
            if encoding.out_of:
                as_rates(rows, weights, encoding.out_of, encoding.task)
            else:
                rows.weights = weights.astype(np.float32)
        self.count(rows)
        return rows

    def is_blank(self, found: dict[int, tuple[Layout, list[Any]]], field: int, rows: I64) -> Mask:
        column, each = self.encoder.columns[field], (found[row] for row in rows.tolist())
        cells = (column.spell(cells[layout.positions[field]]) for layout, cells in each)
        return np.array([not ANY_VALUES.read_one(cell)[0] for cell in cells], bool)

    def count(self, rows: Rows) -> None:
        assert rows.fields is not None
        fields = rows.fields.view(np.int64)
        kinds = 2 * fields + (rows.ids == self.others[fields])
        self.counts += np.bincount(kinds, minlength=len(self.counts))
        self.rows += len(rows)

    def finish(self) -> None:
        if self.needs_all_keys:
            self.keys.check_all_came()
        for table, count in self.unmatched.items():
            self.listener.warn(
                f"{self.name}: {count:,} of {counted(self.rows, 'row')} had no match in the "
                f"model's table of {listed(table.keys)}, and got empty cells"
            )
        for field, (known, unseen) in enumerate(self.counts.reshape(-1, 2).tolist()):
            column = self.encoder.columns[field]
            looked_up = known + unseen if column.list_separator else self.rows
            if field not in self.orders:  # for the error alone: the scorer warns on the way
                self.encoder.encoding.check_unseen(field, unseen, looked_up, self.name)
