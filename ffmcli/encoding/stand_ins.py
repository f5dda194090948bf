"""Reduces stored side tables to the features that a model uses.

A cell is replaced by a stand-in: text that is made from the cell's features, and gives exactly
those again. Every reader of cells can then take it, also after the encoding has grown.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ffmcli.encoding.cells import NO_HOUR, TIMES, as_buffers
from ffmcli.encoding.columns import Bins, Column, ScaledNumbers, Times
from ffmcli.encoding.conventions import SWAPPED
from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.joins import StoredColumn
from ffmcli.encoding.spellings import RARE
from ffmcli.native.cells import CellType, Fault

CELLS_AT_ONCE = 1 << 14
EMPTY_ID, RARE_ID = 2**63, 2**63 + 1  # no encoding has such ids
RARE_WORDS = RARE, "rarevalue", "(rare value)", "rarevalues"  # a model may have learned some
BAD_CELL = "(bad cell 0)"  # among numbers, a word with a digit is refused
Features = tuple[int, ...]  # ids or, for a bad cell, its fault below 0


class StandIns:
    """Finds them for one column."""

    def __init__(self, column: Column) -> None:
        self.column, self.values = column, dict(zip(column.ids, column.values, strict=True))
        self.encoder = replace(column, missing=EMPTY_ID, other=RARE_ID).encoder(RARE_ID)
        self.found: dict[Features, str | None] = {(EMPTY_ID,): ""}

    def features(self, cells: Sequence[str]) -> list[Features]:
        entries, faults, *_ = self.encoder.encode(*as_buffers(list(cells)), self.column.convention)
        ids = entries["id"].tolist()
        spans = itertools.pairwise(np.searchsorted(entries["row"], range(len(cells) + 1)).tolist())
        return [
            (-fault,) if fault else tuple(ids[start:stop])
            for (start, stop), fault in zip(spans, faults.tolist(), strict=True)
        ]

    def replaced(self, cells: Sequence[str]) -> Iterator[str]:
        """A cell stays only if nothing else gives its features."""
        for start in range(0, len(cells), CELLS_AT_ONCE):
            some = cells[start : start + CELLS_AT_ONCE]
            for cell, features in zip(some, self.features(some), strict=True):
                if features not in self.found:
                    fitting = (
                        text
                        for text in self.candidates(cell, features)
                        if self.features([text]) == [features]
                    )
                    self.found[features] = next(fitting, None)
                stand_in = self.found[features]
                yield cell if stand_in is None else stand_in

    def candidates(self, cell: str, features: Features) -> Iterator[str]:
        column = self.column
        if features == (-Fault.REFUSED_WORD,):
            yield BAD_CELL
        if isinstance(column, Times):
            yield from coarser_times(cell, column.convention)
        ids = [id for id in features if id not in column.fixed_ids]
        if all(id in self.values or id == RARE_ID for id in ids):
            for rare in RARE_WORDS:
                yield column.list_separator.join(
                    self.spell(self.values.get(id, rare)) for id in ids
                )
        if isinstance(column, Bins) and features and features[0] in column.bin_ids:
            yield from map(self.spell, numbers_in_bin(column, features[0]))

    def spell(self, value: str | float) -> str:
        if isinstance(value, str):
            return value
        text = np.format_float_positional(value, trim="-")
        if len(text.partition(".")[2]) == 3:  # which could be taken for thousands
            text += "0"
        return text.replace(".", ",") if self.column.convention == SWAPPED else text


def numbers_in_bin(column: Bins, bin_id: int) -> Iterator[float]:
    """Its edge comes first. That may be a value with a feature, so others follow."""
    at, edges = column.bin_ids.index(bin_id), column.edges or [0]
    start, direction = (edges[at - 1], 1) if at else (edges[0], -1)
    for step in (0, 0.5, 0.25, *range(1, 32)):
        yield float(start + direction * step)


def coarser_times(cell: str, convention: int) -> Iterator[str]:
    """The month's first day, and then those with the cell's weekday, without minutes."""
    reading = TIMES.read_all(*as_buffers([cell]), convention)[0]
    if reading["form"] != CellType.NUMBER:
        return
    date, hour = divmod(int(reading["stamp"]), 100)
    times = [""] if hour == NO_HOUR else ["", f" {hour:02}:00"]
    if not date:
        yield times[-1].strip()
        return
    month, day = f"{date // 10_000:04}-{date // 100 % 100:02}", date % 100
    for other_day in (1, *range((day - 1) % 7 + 1, day + 1, 7)):
        for time in times:
            yield f"{month}-{other_day:02}{time}"


def without_unused_cells(encoding: Encoding, item: Sequence[str] = ()) -> Encoding:
    """Keys stay, and so do numbers that are a feature's value.

    What describes a ranking model's `item` stays too, since lists show it.
    """
    keys = {key.name for join in encoding.joins for key in join.keys}
    shown = set(item)
    for join in encoding.joins:
        if all(key.name in shown for key in join.keys):
            shown.update(column.name for column in join.columns)
    keys |= shown
    columns = {column.name: column for column in encoding.columns}

    def reduced(stored: StoredColumn, separator: str) -> StoredColumn:
        column = columns.get(stored.name)
        if not column or stored.name in keys or isinstance(column, ScaledNumbers):
            return stored
        cells = separator.join(StandIns(column).replaced(stored.cells.split(separator)))
        # A value from the main table may hold the separator.
        is_whole = cells.count(separator) == stored.cells.count(separator)
        return replace(stored, cells=cells) if is_whole else stored

    joins = [
        replace(join, columns=[reduced(column, join.separator) for column in join.columns])
        for join in encoding.joins
    ]
    return replace(encoding, joins=joins) if joins else encoding
