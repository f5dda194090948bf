"""One pass over a training table, for the times and groups that decide which rows are held out."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from ffmcli.encoding.time_spellings import NO_HOUR
from ffmcli.options.options import Options
from ffmcli.rows.splits import EARLIEST, RowKeys, group_numbers
from ffmcli.tables import times
from ffmcli.tables.cells import Cells, means_missing, read_numbers, to_numpy, trimmed, value_keys
from ffmcli.tables.table import Batch, Table
from ffmcli.util.arrays import F64, Mask
from ffmcli.util.errors import DataError, counted, quoted
from ffmcli.util.listeners import Listener

PIECES = 2
# What `times.read_stamps` leaves out.
AFTER_THE_HOUR = (
    r"(?i):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?[ \x{202f}]?(?:[ap]m)?"
    r" ?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)


def seconds_past_the_hour(cells: Cells) -> F64:
    """Less the time zone's offset, so that times in different zones compare rightly."""
    found = pc.extract_regex(cells, AFTER_THE_HOUR)
    parts = {
        name: part.fill_null("")
        for name, part in zip(found.type.names, found.flatten(), strict=True)
    }

    def number(name: str) -> F64:
        return np.nan_to_num(read_numbers(pc.replace_substring(parts[name], ",", "."), ".").values)

    zone = 3600 * number("zone_hour") + 60 * number("zone_minute")
    is_west = to_numpy(pc.equal(parts["sign"], "-"))
    return 60 * number("minute") + number("second") + np.where(is_west, zone, -zone)


class OrderColumn:
    """Holds numbers, or dates and times. Its first cell says which."""

    def __init__(self, table: Table, options: Options) -> None:
        self.table, self.name = table, table.names.one(options.order_by or "", "--order-by")
        self.date_order, self.skips = options.date_order, options.on_error == "skip"
        self.has_numbers: bool | None = None
        self.unplaced = 0

    def decide_date_order(self) -> str:
        for batch in self.table.batches([self.name]):
            if len(orders := times.possible_orders(times.read_stamps(batch.cells(self.name)))) == 1:
                return orders[0]
        raise DataError(
            f"--order-by: in column {quoted(self.name)} either the day or the month comes first; "
            "add --date-order dmy or --date-order mdy"
        )

    def seconds(self, cells: Cells) -> F64:
        distinct = pc.dictionary_encode(cells)
        text = pc.replace_substring_regex(trimmed(distinct.dictionary), r"^\d{4}-\d\d$", r"\0-01")
        stamps = times.read_stamps(text)
        if not self.date_order and times.depends_on_order(stamps).any():
            self.date_order = self.decide_date_order()
        days, hours = times.date_of(stamps, self.date_order)[3], stamps % 100 % NO_HOUR
        seconds = 86400 * days + 3600 * hours + seconds_past_the_hour(text)
        return np.where(times.is_real(stamps, self.date_order), seconds, np.nan)[
            to_numpy(distinct.indices)
        ]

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
                f"not {wanted}; --order-by takes a column of numbers, or of dates and times"
            )
        self.unplaced += int(unplaced.sum())
        return np.where(np.isfinite(values), values, EARLIEST)


def read_split_keys(
    table: Table, label: str, options: Options, listener: Listener
) -> Iterator[RowKeys]:
    order = OrderColumn(table, options) if options.order_by else None
    group = options.group and table.names.one(options.group, "--group")
    wanted, rows = [*dict.fromkeys(filter(None, [label, order.name if order else None, group]))], 0
    for whole in table.batches(wanted):
        for batch in whole.pieces(table.budget, PIECES, {}, bool(order)):
            usable = np.ones(batch.size, bool)
            if label:
                usable = value_keys(batch.cells(label), batch.decimal) != 0
            if batch.ragged is not None:
                usable &= ~batch.ragged
            yield RowKeys(
                usable,
                order.read(batch, usable) if order else None,
                group_numbers(value_keys(batch.cells(group), batch.decimal)) if group else None,
            )
            listener.progress("splitting", rows := rows + batch.size, None)
    if order and order.unplaced:
        listener.warn(
            f"--order-by: column {quoted(order.name)} has no time or number in "
            f"{counted(order.unplaced, 'row')} of {table.name}; those count as the earliest"
        )
