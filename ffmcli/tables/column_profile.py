"""Counts one column's cells, before it is known what they mean.

Cells are counted by their spelling. Once there are many, they show what the column holds, and its
numbers or times are counted by value from then on. So no column is ever read a second time.
"""

import numpy as np
import pyarrow as pa

from ffmcli.encoding.cells import NO_HOUR
from ffmcli.encoding.columns import DATE_ORDERS, DECIMALS, Lists
from ffmcli.encoding.conventions import DEPENDS, SWAPPED, USUAL, only_shown
from ffmcli.encoding.spellings import LIST_SEPARATOR
from ffmcli.io.batching import ENCODING_COPIES, WIDE_ENCODING_COPIES
from ffmcli.native.cells import CellReader, CellType, Match, Reads
from ffmcli.options.options import ColumnOptions
from ffmcli.tables import guessing
from ffmcli.tables.cells import (
    TEXT,
    Cells,
    as_cells,
    buffers,
    from_buffers,
    is_list,
    is_number,
    matches,
    read_cells,
)
from ffmcli.tables.counters import NumberCounter, TextCounter
from ffmcli.tables.roles import Role
from ffmcli.tables.table import Batch
from ffmcli.util.arrays import F64, I64, Mask
from ffmcli.util.errors import DataError, quoted
from ffmcli.util.moments import Moments

MANY_SPELLINGS = 1 << 12
DISTINCT_WHOLE, DISTINCT_FRACTIONS = 1 << 18, 1 << 14  # past these, quantities are rounded
# Bytes for a distinct value, and copies of its text: in a counter, and then in an encoding, which
# is Python objects, JSON and an index.
COUNTER_BYTES, COUNTER_COPIES, STAMP_BYTES = 96, 3, 256
ENCODING_BYTES = 192
ROUNDED_BY_A_SPREADSHEET = r"^\d[.,]\d{1,5}E\+\d\d$"


def spelled_stamps(stamps: F64) -> Cells:
    def spelled(stamp: int) -> str:
        date, hour = divmod(stamp, 100)
        day = f"{date // 10**4:04}-{date // 100 % 100}-{date % 100}" if date else ""
        return day if hour == NO_HOUR else f"{day} {hour}:00"

    return pa.array(map(spelled, stamps.astype(np.int64).tolist()), TEXT)


class ColumnProfile:
    def __init__(self, name: str, role: Role, whole_limit: int, options: ColumnOptions) -> None:
        self.name, self.role, self.whole_limit = name, role, whole_limit
        self.given = {Reads.TIMES: DATE_ORDERS[options.date_order], Reads.NUMBERS: 0}
        self.names_decimal = bool(options.decimal)
        self.reads: Reads | None = None  # until it is settled
        self.text = TextCounter()  # whatever is not counted by value
        self.numbers, self.moments = NumberCounter(), Moments()  # of numbers, or of times' stamps
        self.shown = np.zeros(DEPENDS + 1, np.int64)  # how many cells show each convention
        self.convention, self.has_commas, self.is_typed = 0, False, False
        self.as_spelled: tuple[Cells, I64] | None = None  # all cells, if there were few spellings

    @property
    def are_categories(self) -> bool:
        """By a flag, by the model or by its name."""
        if self.role.kind:
            return self.role.kind.has_own_values
        return guessing.named_like_id(self.name)

    @property
    def shows(self) -> int:
        return sum(each for each in (USUAL, SWAPPED, DEPENDS) if self.shown[each])

    def add(self, batch: Batch, trains: Mask) -> None:
        kind = batch.columns[self.name].type
        if not self.role.kind and is_list(kind):
            self.role = Role(Lists, LIST_SEPARATOR, Reads.TEXT)
            if self.reads is not None:
                self.count_again(Reads.TEXT)
        if is_number(kind):
            self.given[Reads.NUMBERS], self.is_typed = USUAL, True
        elif self.names_decimal or batch.decimal == ",":
            self.given[Reads.NUMBERS] = DECIMALS[batch.decimal]
        self.count(batch.cells(self.name, self.role.separator), trains)
        if self.reads is None and len(self.text) > MANY_SPELLINGS:
            self.settle()
            self.as_spelled = None

    def count(self, cells: Cells, counts: I64 | Mask) -> None:
        if self.reads in (Reads.NUMBERS, Reads.TIMES):
            rest = self.count_by_value(cells, counts)
            cells, counts = cells.take(rest), counts[rest]
        elif self.reads is not None and self.role.separator:
            splitter = Lists(self.name, match=self.role.match, separator=self.role.separator)
            offsets, text, rows = splitter.encoder(0).split(*buffers(cells))
            cells, counts = from_buffers(offsets, text), counts[rows]
        self.text.add(cells, counts)

    def count_by_value(self, cells: Cells, counts: I64 | Mask) -> I64:
        """Return the other cells' positions. Those that need a convention wait for one."""
        assert self.reads is not None
        convention = self.convention or self.given[self.reads] or only_shown(self.shows)
        match = Match.EXACT if self.role.match == "exact" else Match.FOLDED
        readings = read_cells(cells, CellReader(self.reads, match), convention)
        forms, shows = readings["form"], readings["shows"]
        self.shown += np.bincount(shows, minlength=len(self.shown))
        is_counted = forms == CellType.NUMBER
        if self.role.kind and not self.role.kind.has_own_values:
            is_counted |= forms == CellType.CODE
        if not convention:
            is_counted &= shows != DEPENDS
        chosen = is_counted & (counts > 0)
        values = readings["stamp" if self.reads == Reads.TIMES else "number"][chosen].astype(float)
        if counts.dtype == bool:
            self.numbers.add(values)
        else:
            self.numbers.add_counts(values, counts[chosen].astype(np.int64))
        if self.role.is_standardised:
            self.moments += Moments.of(values, counts[chosen].astype(np.float64))
        return np.flatnonzero(~is_counted)

    def settle(self) -> None:
        """Decide from the spellings so far whether the cells are numbers, times or text."""
        if self.reads is not None:
            return
        values, counts = self.as_spelled = self.text.result()
        reads = self.role.reads
        if reads is None:
            is_forced = self.role.kind is not None
            reads = guessing.what_cells_are(
                values.filter(counts > 0), is_forced, self.are_categories
            )
        if reads == Reads.NUMBERS and not self.is_typed:
            self.has_commas = bool(matches(values, r"\d,\d").any())
            self.check_not_rounded(values)
        self.count_again(reads)

    def count_again(self, reads: Reads) -> None:
        spellings = self.spellings(True)
        self.reads, self.text, self.numbers = reads, TextCounter(), NumberCounter()
        if reads == Reads.NUMBERS and not self.are_categories:
            whole_limit = DISTINCT_WHOLE if self.role.kind else self.whole_limit
            self.numbers = NumberCounter(whole_limit, DISTINCT_FRACTIONS)
        self.count(*spellings)

    def check_not_rounded(self, values: Cells) -> None:
        if self.are_categories and (rounded := matches(values, ROUNDED_BY_A_SPREADSHEET)).any():
            raise DataError(
                f"column {quoted(self.name)} has ids such as "
                f"{quoted(values.filter(rounded)[0].as_py())}, which a spreadsheet has rounded, so "
                "different ones have become one; export it as text, or add --binned or --ignore"
            )

    def finish(self, beside: int) -> None:
        """Decide on the convention, and count the cells that waited for it."""
        if self.reads not in (Reads.NUMBERS, Reads.TIMES):
            return
        usual, swapped = self.shown[USUAL], self.shown[SWAPPED]
        own = USUAL if usual > swapped else SWAPPED
        is_mixed = self.reads == Reads.NUMBERS and 9 * min(usual, swapped) > max(usual, swapped)
        if usual == swapped or is_mixed:
            own = 0 if usual else beside or self.role.convention
        self.convention = self.given[self.reads] or own
        values, counts = self.text.result()
        readings = read_cells(values, CellReader(self.reads, Match.FOLDED), self.convention)
        undecided = (
            readings["shows"] == DEPENDS if usual else readings["form"] == CellType.UNDECIDED
        )
        if not self.convention and undecided.any():
            raise self.undecided(values.filter(undecided)[0].as_py())
        decided, self.text = self.convention, TextCounter()
        self.convention = (
            decided or USUAL
        )  # 1.234 is a plain number unless something says otherwise
        self.count(values, counts)
        self.convention = decided

    def undecided(self, cell: str) -> DataError:
        why = "either the day or the month comes first; add --date-order dmy or --date-order mdy"
        if self.reads == Reads.NUMBERS:
            why = (
                "the mark may be a decimal one or part thousands; add --decimal , or --decimal . "
                "to name the decimal mark"
            )
        return DataError(f"column {quoted(self.name)}: in {quoted(cell)} {why}")

    def spellings(self, with_numbers: bool) -> tuple[Cells, I64]:
        """The cells as they were counted, and their counts."""
        values, counts = self.text.result()
        if not (with_numbers and len(self.numbers)):
            return values, counts
        numbers, number_counts = self.numbers.result()
        if self.reads == Reads.TIMES:
            spelled = spelled_stamps(numbers)
        else:
            spelled = as_cells(pa.array(numbers))
        return pa.concat_arrays([spelled, values]), np.concatenate([number_counts, counts])

    def counter_bytes(self) -> int:
        each = COUNTER_BYTES + (STAMP_BYTES if self.reads == Reads.TIMES else 0)
        text = COUNTER_BYTES * len(self.text) + COUNTER_COPIES * self.text.text_bytes
        return text + each * len(self.numbers)

    def encoding_bytes(self, min_count: int) -> int:
        values, text = self.text.common(min_count)
        if self.reads == Reads.NUMBERS and (not self.role.kind or self.are_categories):
            values += self.numbers.common(min_count)
        copies = ENCODING_COPIES if self.text.is_ascii else WIDE_ENCODING_COPIES
        return ENCODING_BYTES * values + copies * text

    def merge(self, other: "ColumnProfile") -> None:
        """Where two parts of a table have settled differently, the column is text."""
        self.role = self.role if self.role.kind else other.role
        self.has_commas |= other.has_commas
        self.shown += other.shown
        self.given[Reads.NUMBERS] = self.given[Reads.NUMBERS] or other.given[Reads.NUMBERS]
        if other.reads not in (None, self.reads):
            self.count_again(other.reads if self.reads is None else Reads.TEXT)
        if self.reads == other.reads:
            self.numbers.merge(other.numbers)
            self.moments += other.moments
        self.count(*other.spellings(self.reads != other.reads))
