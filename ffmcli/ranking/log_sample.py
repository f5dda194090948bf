"""The leading rows of a log, and what they show of each column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ffmcli.encoding.cells import ANY_VALUES
from ffmcli.native.cells import Reads
from ffmcli.tables import guessing
from ffmcli.tables.cells import TEXT, Cells, as_cells, cell_keys, is_list, read_numbers, value_keys
from ffmcli.tables.table import Table
from ffmcli.util.arrays import F64, U64, run_starts

MOST_ROWS, MOST_CELLS, FEWEST_ROWS = 200_000, 1_000_000, 5_000
LIMIT_PER_CELL = 256  # of memory
SHOWN_CELLS = 2000
STRAY_SHARE = 0.05  # of keys, whose description may have been edited while the log was kept
TIME_OF_DAY = re.compile(r"(?i)\s*\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?\s*")
UNIX_SECONDS = 5e8, 2.5e9  # 1985 to 2049
TICKS_A_SECOND = 1, 1e3, 1e6, 1e9


def follows(values: U64, keys: U64) -> bool:
    """Whether a key keeps to one value. A blank cell, which is 0, says nothing.

    Only keys with several rows can show it, and of those only the ones with another value than
    the commonest: a flag that is seldom set would else follow from anything.
    """
    filled = (values != 0) & (keys != 0)
    values, keys = values[filled], keys[filled]
    if not len(keys):
        return False
    distinct, numbers, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) == 1:
        return False
    order = np.argsort(keys)
    numbers, starts = numbers[order], run_starts(keys[order])
    lowest, highest = np.minimum.reduceat(numbers, starts), np.maximum.reduceat(numbers, starts)
    is_mixed = lowest != highest
    repeats = np.diff(np.append(starts, len(keys))) > 1
    telling = int((repeats & (is_mixed | (lowest != counts.argmax()))).sum())
    return bool(telling and is_mixed.sum() <= STRAY_SHARE * telling)


@dataclass(frozen=True)
class SampledColumn:
    name: str
    values: U64  # equal for equal cells, and 0 for a blank
    count: int  # of distinct ones
    reads: Reads
    numbers: F64  # among the first cells
    is_list: bool
    is_time_of_day: bool = False  # without a date

    @classmethod
    def of(
        cls, name: str, values: U64, cells: Cells, decimal: str, typed_list: bool
    ) -> "SampledColumn":
        count, cells = np.count_nonzero(np.unique(values)), cells.unique()
        if not len(cells):
            return cls(name, values, 0, Reads.TEXT, np.empty(0), typed_list)
        reads = guessing.what_cells_are(cells, False, False)
        numbers = read_numbers(cells, decimal).values if reads == Reads.NUMBERS else np.empty(0)
        is_list = typed_list or guessing.are_lists(cells)
        numbers = numbers[np.isfinite(numbers)]
        is_time_of_day = all(map(TIME_OF_DAY.fullmatch, filter(None, cells[:100].to_pylist())))
        return cls(name, values, int(count), reads, numbers, is_list, is_time_of_day)

    @property
    def is_unix_time(self) -> bool:
        low, high = UNIX_SECONDS
        return bool(len(self.numbers)) and any(
            ((self.numbers > low * ticks) & (self.numbers < high * ticks)).mean() > 0.9
            for ticks in TICKS_A_SECOND
        )

    @property
    def may_be_id(self) -> bool:
        has_fractions = (self.numbers != np.floor(self.numbers)).any()
        return not (self.is_list or has_fractions or self.reads == Reads.TIMES or not self.count)

    @property
    def is_unique(self) -> bool:
        rows = np.count_nonzero(self.values)
        return bool(rows >= guessing.UNIQUE_FROM_ROWS and self.count > 0.98 * rows)

    def follows_from(self, keys: U64) -> bool:
        is_mark = self.count == 1  # which is there or not, so that a blank is a value too
        return follows(self.values + np.uint64(1) if is_mark else self.values, keys)

    def matches(self, other: "SampledColumn") -> bool:
        """Whether the two tell the same rows apart."""
        return self.count == other.count and self.follows_from(other.values)


def sample_columns(
    table: Table, names: Sequence[str], memory_limit: int
) -> tuple[dict[str, SampledColumn], bool]:
    """Also say if those were all the rows. What is neither text nor a number counts as blank."""
    most_cells = min(MOST_CELLS, memory_limit // LIMIT_PER_CELL)
    room = min(MOST_ROWS, max(most_cells // len(names), FEWEST_ROWS))
    values = {name: [np.empty(0, np.uint64)] for name in names}
    shown = {name: pa.array([], TEXT) for name in names}
    lists, decimal = set(), "."
    for whole in table.batches(names):
        batch, decimal = whole.cut(0, min(whole.size, room)), whole.decimal
        for name in names:
            if is_list(batch.columns[name].type):
                lists.add(name)
            try:
                cells = as_cells(batch.columns[name])
            except pa.ArrowException:
                cells = pa.array([""] * batch.size, TEXT)
            values[name].append(value_keys(cells, decimal, ANY_VALUES))
            if wanted := SHOWN_CELLS - len(shown[name]):
                filled = np.flatnonzero(cell_keys(cells))[:wanted]
                shown[name] = pa.concat_arrays([shown[name], cells.take(filled)])
        room -= batch.size
        if not room:
            break
    columns = {
        name: SampledColumn.of(name, np.concatenate(own), shown[name], decimal, name in lists)
        for name, own in values.items()
    }
    return columns, room > 0
