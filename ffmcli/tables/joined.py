"""A table with the columns of its side tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.encoding.encoding import Encoding
from ffmcli.tables.cells import Cells
from ffmcli.tables.encoder import TableSource
from ffmcli.tables.joins import Join, own_name
from ffmcli.tables.table import Batch, Table, positions_of
from ffmcli.util.arrays import I64, Mask
from ffmcli.util.errors import DataError, counted, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import WORKING_BYTES
from ffmcli.util.names import Names, listed


@dataclass
class Matches:
    rows: int = 0
    unmatched: int = 0
    example: str = ""

    def add(self, counted_rows: Mask, found: I64, keys: Sequence[Cells]) -> None:
        unmatched = np.flatnonzero(counted_rows & (found < 0))
        if len(unmatched) and not self.unmatched:
            self.example = ", ".join(quoted(cells[unmatched[0]].as_py()) for cells in keys)
        self.rows += int(counted_rows.sum())
        self.unmatched += len(unmatched)


def filled_in(batch: Batch, name: str, looked_up: Any, separator: str) -> Any:
    """A row that has the column keeps its own cell, even an empty one."""
    if name not in batch.columns:
        return looked_up
    own = batch.cells(name, separator)
    if name not in batch.absent:
        return own
    other = replace(batch, columns={name: looked_up}).cells(name, separator)
    return pc.if_else(batch.absent[name], other, own)


class JoinedTable:
    """Each row of the main table stays, in its place. Its own columns come before a join's."""

    def __init__(self, main: Table, joins: Sequence[Join]) -> None:
        self.main, self.joins, self.name, self.batching = main, joins, main.name, main.batching
        self.header, self.delimiter, self.names = main.header, main.delimiter, main.names
        self.is_endless = main.is_endless
        self.owners: dict[str, Join] = {}  # of the columns that the main table lacks
        self.sources: dict[str, Join] = {}  # also of those that only some of its rows may lack
        for join in joins:
            if all(self.names.find(key) is not None for key in join.keys):
                added = [name for name in join.columns if self.names.find(name) is None]
                self.owners |= dict.fromkeys(added, join)
                self.names = Names([*self.names.names, *added], main.names.source, main.names.index)
                for name in join.columns:
                    self.sources.setdefault(own_name(self.names, name) or name, join)
        self.must_match = False  # in training, a table that matches no row is a mistake
        self.matches: dict[Join, Matches] = {}  # in the last whole pass

    @property
    def new_columns(self) -> list[str]:
        """The columns of side tables that the model does not have yet."""
        return [name for name, join in self.owners.items() if not join.stored]

    def own_names(self, wanted: Sequence[str]) -> dict[str, str]:
        for join in self.joins:
            if absent := [n for n in wanted if n in join.columns and self.names.find(n) is None]:
                keys = " or ".join(quoted(k) for k in join.keys if self.names.find(k) is None)
                raise DataError(
                    self.main.names.missing(f"{keys}, by which {listed(absent)} is looked up")
                )
        return {name: self.names.names[at] for name, at in positions_of(self.names, wanted).items()}

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        own = self.own_names(wanted)
        needed, steps = dict.fromkeys(own.values()), []
        for join in reversed(self.joins):  # a key may come from an earlier join
            if columns := [name for name in needed if self.sources.get(name) is join]:
                keys = [own_name(self.names, key) or key for key in join.keys]
                needed |= dict.fromkeys(keys)
                steps.append((join, keys, columns))
        batches = self.main.batches([name for name in needed if name not in self.owners])
        for step in reversed(steps):
            batches = self.extended(batches, *step)
        for batch in batches:
            yield replace(batch, columns={name: batch.columns[own[name]] for name in wanted})

    def extended(
        self, batches: Iterable[Batch], join: Join, keys: list[str], columns: list[str]
    ) -> Iterator[Batch]:
        """Add the `columns`, or fill them in for the rows that lack them."""
        side_names = {own_name(self.names, name): name for name in join.columns}
        side, matches = join.rows([side_names[name] for name in columns], self.batching), Matches()
        room = min(self.batching.batches // 8, WORKING_BYTES)
        for batch in batches:
            lacking = np.zeros(batch.size, bool)
            for name in columns:
                lacking |= batch.absent.get(name, name not in batch.columns)
            if not lacking.any():
                yield batch
                continue
            cells = [*map(batch.cells, keys)]
            found = side.find(cells, batch.decimal)
            matches.add(lacking if batch.ragged is None else lacking & ~batch.ragged, found, cells)
            # A long cell is copied for each row with its key, so take only as many as fit.
            ends, start = np.cumsum(np.append(0, side.row_bytes[found])), 0
            while start < batch.size:
                stop = max(int(np.searchsorted(ends, ends[start] + room, "right")) - 1, start + 1)
                piece = batch.cut(start, stop)
                rows = pa.array(found[start:stop], mask=found[start:stop] < 0)
                added = {}
                for name in columns:
                    looked_up = side.column(side_names[name], batch.decimal).take(rows)
                    separator = join.separators.get(side_names[name], "")
                    added[name] = filled_in(piece, name, looked_up, separator)
                yield replace(piece, columns=piece.columns | added)
                start = stop
        if self.must_match and not join.stored and matches.unmatched == matches.rows > 0:
            example = ", ".join(quoted(each[0].as_py()) for each in side.keys)
            raise DataError(
                f"no row of {self.name} has a match in {join.name}: its {listed(keys)} is such as "
                f"{matches.example}, and there it is such as {example}"
            )
        self.matches[join] = matches

    def report(self, listener: Listener, new_keys_are_usual: bool) -> None:
        for join in self.joins:
            matches = self.matches.get(join)
            if matches and matches.unmatched and not new_keys_are_usual:
                listener.warn(
                    f"{self.name}: {matches.unmatched:,} of {counted(matches.rows, 'row')} had no "
                    f"match in {join.name}, such as {matches.example}, and got empty cells"
                )
            has_key = all(self.names.find(key) is not None for key in join.keys)
            own = [name for name in join.columns if self.main.names.find(name) is not None]
            if own and has_key and not self.is_endless:
                say = listener.warn if join.file else listener.note
                say(f"{self.name} has {listed(own)} itself, which comes before {join.name}")
            elif join.file and has_key and not (matches or own):
                listener.warn(f"--join: no column of {join.file.name} is in use")

    def stored_in(self, encoding: Encoding) -> Encoding:
        """With the cells that it needs to take the main table alone."""
        needed, joins = {column.name for column in encoding.columns}, []
        for join in reversed(self.joins):
            if stored := join.to_store(needed, encoding, self.batching):
                needed.update(join.keys)
                joins.append(stored)
        columns = [name for name in encoding.table_columns if name not in self.owners]
        return replace(encoding, joins=joins[::-1], table_columns=columns)


class JoinedSource(TableSource):
    table: JoinedTable

    def finish(self) -> None:
        self.table.report(self.listener, self.unknown_is_usual)
        super().finish()
