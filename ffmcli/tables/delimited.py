"""A file of delimited text, such as CSV."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ffmcli.encoding.encoding import Encoding
from ffmcli.io.batching import Batching
from ffmcli.io.odd_rows import Row, Sample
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


class DelimitedPart(Part):
    def __init__(
        self,
        file: StagedFile,
        options: TableFormat,
        known: Encoding | None,
        batching: Batching,
        listener: Listener,
    ) -> None:
        self.file, self.options, self.batching, self.listener = file, options, batching, listener
        self.layout = layout = read_layout(file, options, known, listener)
        self.header, self.delimiter = layout.header is not None, layout.dialect.delimiter
        self.decimal = options.decimal or (known.decimal if known else ".")
        header, numbers = layout.header or [], column_numbers(layout.width)
        self.names = [name or number for name, number in itertools.zip_longest(header, numbers)]
        self.index = numbers[: next((at for at, name in enumerate(header) if name), 0)]
        self.odd_lines: dict[int, str] = {}  # why each is not data
        self.is_judged = False  # after one whole pass

    def blocks(self) -> Iterator[SplitRows]:
        layout = self.layout
        size, rows = self.batching.block_size(layout.width, self.file.name)
        with self.file.open_at(layout.start.position) as file:
            yield from read_rows(
                file,
                layout.dialect,
                size,
                rows,
                layout.width,
                layout.start,
                layout.header_line,
                layout.header or (),
                self.file.is_endless,
            )

    def batches(self, positions: Mapping[str, int]) -> Iterator[Batch]:
        for block in filter(len, self.blocks()) if self.is_judged else self.judged_blocks():
            yield self.batch(block, positions)

    def judged_blocks(self) -> Iterator[SplitRows]:
        """Find the rows that are not data. A file is read a block ahead, to know its last row."""
        sample, held, empty, headers = Sample(self.decimal), None, 0, 0
        for block in self.blocks():
            empty, headers = empty + block.empty_rows, headers + block.headers
            if not len(block):
                continue
            self.judge(block, sample)
            if self.file.is_endless:
                yield block
                continue
            if held:
                yield held
            held = block
        if held:
            line, last = int(held.lines[-1]), held.cells_by_position(len(held) - 1)
            why = sample.why_summary(last) or sample.why_footnote(last)
            self.mark(line, why or sample.why_sum(last, lambda: self.rows_above(line)))
            yield held
        self.is_judged = True
        if empty:
            self.listener.note(f"{self.file.name}: skipped {counted(empty, 'row')} of empty cells")
        if headers:
            copies = counted(headers, "copy", "copies")
            self.listener.note(f"{self.file.name}: skipped {copies} of the header")

    def judge(self, block: SplitRows, sample: Sample) -> None:
        spans_lines = (block.states > RowState.GOOD) & (block.states < RowState.RAGGED)
        for row in np.flatnonzero(spans_lines).tolist():
            if why := block.doubt_about_quotes(row):
                raise DataError(f"{self.file.name}:{block.lines[row]}: {why}")
        is_first = not sample.rows
        sample.rows += block.first_rows(sample.room)
        if is_first and self.header:
            self.mark(int(block.lines[0]), sample.why_units(block.cells_by_position(0)))
        for row in block.possible_summaries():
            self.mark(int(block.lines[row]), sample.why_summary(block.cells_by_position(row)))

    def mark(self, line: int, why: str | None) -> None:
        if why:
            self.odd_lines[line] = why

    def rows_above(self, line: int) -> Iterator[Row]:
        for block in self.blocks():
            for row in np.flatnonzero(block.lines < line).tolist():
                if int(block.lines[row]) not in self.odd_lines:
                    yield block.cells_by_position(row)

    def batch(self, block: SplitRows, positions: Mapping[str, int]) -> Batch:
        name, lines = self.file.name, block.lines
        bad = block.states >= RowState.RAGGED
        if self.odd_lines:
            bad |= np.isin(lines, list(self.odd_lines))

        def why(row: int) -> str:
            return self.odd_lines.get(int(lines[row])) or block.fault(row, self.layout.width)

        if bad.any() and self.options.on_error == "stop":
            first = int(np.argmax(bad))
            raise DataError(f"{name}:{lines[first]}: {why(first)}")
        columns = dict(zip(positions, block.columns(positions.values(), bad), strict=True))
        batch = Batch(columns, len(block), lambda row: f"{name}:{lines[row]}", self.decimal)
        return replace(batch, ragged=bad, why_ragged=why) if bad.any() else batch
