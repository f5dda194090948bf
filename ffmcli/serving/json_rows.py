"""JSON lines in a pipe, each encoded as soon as it has come."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ffmcli.encoding.encoding import LARGEST, VALUE_KINDS, Encoding
from ffmcli.encoding.spellings import PLAIN_WORDS, SPACES, label_word
from ffmcli.io.json_records import PipedKeys, Record, Records
from ffmcli.io.odd_rows import Sample, mark_summaries
from ffmcli.options.options import TableFormat
from ffmcli.rows.rows import Rows, Source
from ffmcli.serving.cells import OTHER, BadCell, cell_text, means_missing, number_of
from ffmcli.serving.columns import Entry, Times
from ffmcli.serving.rows import Layout, RowEncoder, rows_of
from ffmcli.serving.side_tables import SideTable
from ffmcli.serving.times import read_stamp
from ffmcli.util.errors import DataError, counted, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import listed


class Labels:
    """A row's label and weight, as `tables.labels` reads their columns."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding, self.is_binary = encoding, encoding.task.has_positive_class
        words = (word.replace(encoding.decimal, ".") for word in encoding.label_words)
        numbers = (number_of(word)[0] for word in words)
        self.known = {
            label_word(word.strip(SPACES), number, self.is_binary): float(label)
            for label, (word, number) in enumerate(zip(encoding.label_words, numbers, strict=True))
            if word
        } or (PLAIN_WORDS if self.is_binary else {})

    def label(self, text: str) -> float:
        (number, form), words = number_of(text), self.encoding.label_words
        if form != OTHER and not words:
            return number
        label = self.known.get(label_word(text.strip(SPACES), number, self.is_binary))
        if label is None and not means_missing(text):
            known = listed(filter(None, words)) or "0 and 1, false and true, no and yes"
            why = f"a known label; those are {known}" if self.known else "a number"
            raise BadCell(self.encoding.label, text, f"is not {why}")
        return math.nan if label is None else label

    def of(self, layout: Layout, cells: list[Any]) -> tuple[float, float]:
        encoding = self.encoding
        if (at := layout.names.find(encoding.label)) is None:
            return math.nan, 1
        label = self.label(cell_text(cells[at]))
        if not encoding.weight or math.isnan(label):
            return label, 1
        if (at := layout.names.find(encoding.weight)) is None:
            return label, 1
        if not 0 <= (weight := number_of(text := cell_text(cells[at]))[0]) <= LARGEST:
            why = "is not a weight, which is a number of at least 0"
            raise BadCell(encoding.weight or "", text, why)
        return label, weight


class DateOrder:
    """As in a file, the first date that can be read only one way decides for its column."""

    def __init__(self, encoder: Times, given: str | None, warn: Callable[[str], None]) -> None:
        self.encoder, self.warn, encoder.order = encoder, warn, given
        self.has_assumed = False  # the order of the training data, for a row that was answered

    def see(self, values: Iterable[Any]) -> None:
        stamps = [*filter(None, (read_stamp(cell_text(value)) for value in values))]
        order = next(filter(None, (stamp.only_order() for stamp in stamps)), None)
        name, trained = self.encoder.column.name, self.encoder.column.date_order
        if order:
            self.encoder.order = trained if self.has_assumed else order
        if order and trained not in (None, self.encoder.order):
            self.warn(f"column {quoted(name)} is read as {order}, and was {trained} in training")
        self.has_assumed |= bool(trained) and any(stamp.depends_on_order for stamp in stamps)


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
        times = (each for each in encoder.columns if isinstance(each, Times))
        self.dates = [DateOrder(each, options.date_order, listener.warn) for each in times]
        self.others = np.array([each.other for each in encoder.columns], np.uint64)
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

    def encode(self, records: Records) -> Rows:
        mark_summaries(self.keys.checked(records), self.sample)
        self.keys.warn_of_awaited()
        lines, faults, found = [*records], {}, {}
        for row, record in enumerate(records.values()):
            try:
                found[row] = self.cells(record)
            except DataError as error:
                faults[row] = str(error)
        for dates in self.dates:
            if not dates.encoder.order:
                dates.see(cells[at.positions[dates.encoder.field]] for at, cells in found.values())
        entries: list[list[Entry]] = [[]] * len(lines)
        targets = [(math.nan, 1.0)] * len(lines)
        for row, (layout, cells) in found.items():
            try:
                targets[row] = self.labels.of(layout, cells) if self.labels else targets[row]
                entries[row] = layout.entries(cells)
            except DataError as error:
                faults[row] = str(error)
        rows = rows_of(entries)
        rows.place = lambda row: f"{self.name}:{lines[row]}"
        if any(label == label for label, _ in targets):
            rows.labels, weights = np.array(targets, float).T.copy()
            rows.weights = weights.astype(np.float32)
        if faults:
            rows.reject(np.isin(np.arange(len(lines)), [*faults]), faults.__getitem__)
        self.count(rows)
        return rows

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
        pairs = zip(self.encoder.encoding.columns, self.counts.reshape(-1, 2).tolist(), strict=True)
        for column, (known, unseen) in pairs:
            entries = self.rows if column.bin_ids else known + unseen
            counts = column.kind in VALUE_KINDS and not column.time_parts  # new dates are expected
            if counts and (doubt := column.doubt_unseen(unseen, entries)):
                self.listener.warn(f"{self.name}: {doubt}")
