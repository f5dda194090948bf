"""One pass over a training table, for the times and groups that decide which rows are held out."""

import threading
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from ffmcli.encoding.cells import TIMES
from ffmcli.encoding.columns import DATE_ORDERS, Times
from ffmcli.encoding.conventions import DEPENDS, only_shown
from ffmcli.native.cells import CellReader, Match, Reads
from ffmcli.options.options import Options
from ffmcli.rows.splits import EARLIEST, RowKeys, group_numbers
from ffmcli.tables.cells import (
    Cells,
    cell_keys,
    means_missing,
    read_cells,
    read_numbers,
    shown_by,
    trimmed,
    value_keys,
)
from ffmcli.tables.roles import Roles
from ffmcli.tables.skipping import marking_skipped
from ffmcli.tables.table import Batch, Table
from ffmcli.util.arrays import F64, Mask
from ffmcli.util.errors import DataError, counted, quoted
from ffmcli.util.listeners import Listener

PIECES = 2
# Cells that might become one value must be on one side of a split.
GROUPS = CellReader(Reads.NUMBERS, Match.FOLDED)


class OrderColumn:
    """Holds numbers, or dates and times. Its first cell says which."""

    def __init__(self, table: Table, name: str, flag: str, options: Options) -> None:
        self.table, self.name, self.flag = table, table.names.one(name, flag), flag
        self.date_order, self.skips = DATE_ORDERS[options.date_order], options.on_error == "skip"
        self.has_numbers: bool | None = None
        self.unplaced, self.counting = 0, threading.Lock()

    def settle(self) -> None:
        """Decide what the column holds, so that threads may then read batches in any order."""
        for batch in self.table.batches([self.name]):
            self.read(batch, np.ones(batch.size, bool))
            if self.has_numbers is not None:
                break
        self.unplaced = 0

    def decide_date_order(self) -> int:
        for batch in self.table.batches([self.name]):
            if order := only_shown(shown_by(read_cells(batch.cells(self.name), TIMES))):
                return order
        raise DataError(
            f"{self.flag}: in column {quoted(self.name)} either the day or the month comes first; "
            "add --date-order dmy or --date-order mdy"
        )

    def seconds(self, cells: Cells) -> F64:
        cells = pc.replace_substring_regex(trimmed(cells), r"^\d{4}-\d\d$", r"\0-01")  # a month
        readings = read_cells(cells, TIMES, self.date_order)
        if not self.date_order and (shows := shown_by(readings)) & DEPENDS:
            self.date_order = only_shown(shows) or self.decide_date_order()
            readings = read_cells(cells, TIMES, self.date_order)
        return np.asarray(readings["number"])

    def read(self, batch: Batch, usable: Mask) -> F64:
        cells = batch.cells(self.name)
        filled = usable & ~means_missing(cells)
        values = read_numbers(cells, batch.decimal).values
        if self.has_numbers is None and filled.any():
            self.has_numbers = not np.isnan(values[np.argmax(filled)])
        if not self.has_numbers:
            values = self.seconds(cells)
        unplaced = usable & ~np.isfinite(values)
        if (unplaced & filled).any() and not self.skips:
            row = int(np.argmax(unplaced & filled))
            wanted = "a number, as those above it are" if self.has_numbers else "a date or time"
            raise DataError(
                f"{batch.place(row)}: column {quoted(self.name)}: {quoted(cells[row].as_py())} is "
                f"not {wanted}; {self.flag} takes a column of numbers, or of dates and times"
            )
        with self.counting:
            self.unplaced += int(unplaced.sum())
        return np.where(np.isfinite(values), values, EARLIEST)

    def finish(self, listener: Listener) -> None:
        if self.unplaced:
            listener.warn(
                f"{self.flag}: column {quoted(self.name)} has no time or number in "
                f"{counted(self.unplaced, 'row')} of {self.table.name}; those count as the earliest"
            )


def read_split_keys(
    table: Table, roles: Roles, options: Options, listener: Listener
) -> Iterator[RowKeys]:
    label = roles.label
    order = (
        OrderColumn(table, options.order_by, "--order-by", options) if options.order_by else None
    )
    group = options.group and table.names.one(options.group, "--group")
    wanted, rows = [*dict.fromkeys(filter(None, [label, order.name if order else None, group]))], 0
    for whole in marking_skipped(table, wanted, roles, options):
        for batch in whole.pieces(table.batching, PIECES, {}, Times.extra_entries if order else 0):
            usable = np.ones(batch.size, bool)
            if label:
                usable = cell_keys(batch.cells(label)) != 0
            if batch.ragged is not None:
                usable &= ~batch.ragged
            yield RowKeys(
                usable,
                order.read(batch, usable) if order else None,
                group_numbers(value_keys(batch.cells(group), batch.decimal, GROUPS))
                if group
                else None,
            )
            listener.progress("splitting", rows := rows + batch.size, None)
    if order:
        order.finish(listener)
