"""The decimal mark of the columns that are no features: the label, weights, totals and offsets."""

import numpy as np

from ffmcli.encoding.cells import NUMBERS
from ffmcli.encoding.columns import DECIMALS, why_not_a_number
from ffmcli.encoding.conventions import DEPENDS, USUAL, only_shown
from ffmcli.native.cells import CellType, Fault
from ffmcli.options.options import TableFormat
from ffmcli.tables.cells import is_number, read_cells, shown_by
from ffmcli.tables.table import Batch
from ffmcli.util.errors import DataError, quoted


def given_decimal(batch: Batch, name: str, options: TableFormat) -> int:
    """The convention that a column's type or --decimal leaves no doubt of, or 0."""
    if name in batch.columns and is_number(batch.columns[name].type):
        return USUAL
    return DECIMALS[batch.decimal] if options.decimal else 0


class DecimalMarks:
    """A number such as 1.234 goes by its column, else the other columns, else earlier rows."""

    def __init__(self, options: TableFormat, delimiter: str | None) -> None:
        self.options, self.delimiter = options, delimiter
        self.earlier: dict[str, int] = {}  # by column

    def convention(self, batch: Batch, name: str, beside: int, is_amount: bool) -> int:
        """`beside` is what the other columns show. 0 leaves it to the cells.

        An amount is often in the thousands, so a point that nothing decides is in doubt too, in a
        file with semicolons. Skipping such rows would keep just the small ones.
        """
        given = given_decimal(batch, name, self.options)
        if given or batch.decimal == "," or not self.delimiter:
            return given
        readings = read_cells(batch.cells(name), NUMBERS)
        shows = shown_by(readings)
        if shown := only_shown(shows) or only_shown(beside):
            self.earlier[name] = shown
        if not shows & DEPENDS or name in self.earlier:
            return self.earlier.get(name, 0)
        in_doubt = readings["form"] == CellType.UNDECIDED
        if self.delimiter == ";":
            in_doubt |= readings["shows"] & DEPENDS != 0
        if is_amount and in_doubt.any():
            row = int(np.argmax(in_doubt))
            raise DataError(
                f"{batch.place(row)}: {quoted(batch.cell(name, row))} in column {quoted(name)} "
                + why_not_a_number(Fault.AMBIGUOUS)
            )
        return 0
