"""A file of delimited text, such as CSV."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ffmcli.encoding.encoding import Encoding
from ffmcli.io.table_budget import TableBudget
from ffmcli.native.splitter import RowState
from ffmcli.options.options import TableFormat
from ffmcli.tables.dialects import SplitRows, read_rows
from ffmcli.tables.part import Part
from ffmcli.tables.sniffing import read_layout
from ffmcli.tables.staging import StagedFile
from ffmcli.tables.table import Batch
from ffmcli.util.errors import DataError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.names import column_numbers

DOUBTS = {
    RowState.QUOTES_JOINED: "quotes join this line to later ones, which could be rows of their "
    "own; add --quote none if the quotes are only text, or --quote '\"' if one cell has the lines",
    RowState.QUOTES_IGNORED: "a quote opens here and closes on a later line, and both were read "
    "as text; add --quote '\"' if one cell has the lines, or --quote none if not",
}


class DelimitedPart(Part):
    def __init__(
        self,
        file: StagedFile,
        options: TableFormat,
        known: Encoding | None,
        budget: TableBudget,
        listener: Listener,
    ) -> None:
        self.file, self.options, self.budget, self.listener = file, options, budget, listener
        self.layout = layout = read_layout(file, options, known)
        for warning in layout.warnings:
            listener.warn(warning)
        self.header, self.delimiter = layout.header is not None, layout.dialect.delimiter
        self.decimal = options.decimal or (known.decimal if known else ".")
        header, numbers = layout.header or [], column_numbers(layout.width)
        self.names = [name or number for name, number in itertools.zip_longest(header, numbers)]
        self.index = numbers[: next((at for at, name in enumerate(header) if name), 0)]
        self.said: set[str] = set()

    def say_once(self, message: str, place: str = "") -> None:
        """The file may be read several times. A message with a place is a warning."""
        if message not in self.said:
            self.said.add(message)
            tell = self.listener.warn if place else self.listener.note
            tell(f"{place or self.file.name}: {message}")

    def batches(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        layout, empty, headers = self.layout, 0, 0
        size, rows = self.budget.block_size(layout.width, self.file.name)
        with self.file.open_at(layout.start) as file:
            for block in read_rows(
                file, layout.dialect, size, rows, layout.width, layout.header_line, layout.line,
                layout.header or (), self.file.is_endless,
            ):  # fmt: skip
                empty, headers = empty + block.empty_rows, headers + block.headers
                if len(block):
                    yield self.batch(block, positions)
        if empty:
            self.say_once(f"skipped {counted(empty, 'row')} of empty cells")
        if headers:
            self.say_once(f"skipped {counted(headers, 'copy', 'copies')} of the header")

    def batch(self, block: SplitRows, positions: Mapping[str, int]) -> Batch:
        name, lines, width = self.file.name, block.lines, self.layout.width
        bad = block.states >= RowState.RAGGED
        batch = Batch({}, len(block), lambda row: f"{name}:{lines[row]}", self.decimal)
        for state, doubt in DOUBTS.items():
            for row in np.flatnonzero(block.states == state)[:1]:
                self.say_once(doubt, batch.place(row))
        if bad.any():
            if self.options.on_error == "stop":
                first = int(np.argmax(bad))
                raise DataError(f"{batch.place(first)}: {block.fault(first, width)}")
            batch = replace(batch, ragged=bad, why_ragged=lambda row: block.fault(row, width))
        columns = zip(positions, block.columns(positions.values()), strict=True)
        return replace(batch, columns=dict(columns))
