"""A table of events as a model takes it: one item a row, with the columns that describe it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.encoding.columns import Lists
from ffmcli.encoding.spellings import LIST_SEPARATOR
from ffmcli.model.model import Model
from ffmcli.model_io.naming import encoding_of
from ffmcli.native.cells import Reads
from ffmcli.ranking.event_forms import SIDES, TableForm
from ffmcli.ranking.held_cells import HeldCells, batch_signatures
from ffmcli.ranking.held_rows import HeldRows
from ffmcli.rows.vocabulary import numbered
from ffmcli.tables import guessing
from ffmcli.tables.cells import (
    Cells,
    as_cells,
    buffers,
    cell_keys,
    from_buffers,
    is_list,
    matches,
    to_numpy,
)
from ffmcli.tables.joined import JoinedTable
from ffmcli.tables.roles import basket_column
from ffmcli.tables.side_rows import swap_decimal
from ffmcli.tables.table import Batch, Table
from ffmcli.util.arrays import I64, UNKNOWN, spans
from ffmcli.util.listeners import Listener
from ffmcli.util.names import Names, listed

EVENTS_AT_ONCE = 1 << 15
ONE_NUMBER_LIST = r"^\[\d*\]$"


class TableView:
    """A table that passes on the rows of another."""

    def __init__(self, inner: Table) -> None:
        self.inner, self.name, self.names = inner, inner.name, inner.names
        self.header, self.delimiter = inner.header, inner.delimiter
        self.batching, self.is_endless = inner.batching, inner.is_endless


def main_table(table: Table) -> Table:
    return table.main if isinstance(table, JoinedTable) else table


def with_main(table: Table, main: Table) -> Table:
    """Side tables are joined last, since they may go by a column that `main` provides."""
    return JoinedTable(main, table.joins) if isinstance(table, JoinedTable) else main


def are_written_lists(cells: Cells) -> bool:
    filled = cells.filter(cell_keys(cells) != 0)
    if not len(filled):
        return False
    return guessing.are_lists(filled) or bool(matches(filled, ONE_NUMBER_LIST).all())


class BasketTable(TableView):
    """Has a row for each item of a list. Without a `separator`, a cell of text is one item."""

    def __init__(self, inner: Table, column: str, separator: str) -> None:
        super().__init__(inner)
        self.column, self.separator = column, separator

    def items(self, batch: Batch) -> tuple[Cells, I64]:
        """Also return each one's row. An empty basket has none."""
        array = batch.columns[self.column]
        if is_list(array.type):
            cells = as_cells(pc.list_flatten(array))
            counts = to_numpy(pc.list_value_length(array).fill_null(0))
            rows = np.repeat(np.arange(batch.size), counts)
        else:
            splitter = Lists(self.column, separator=self.separator).encoder(0)
            offsets, text, rows = splitter.split(*buffers(batch.cells(self.column)))
            cells = from_buffers(offsets, text)
        kept = np.flatnonzero(cell_keys(cells) != 0)
        cells, rows = cells.take(kept), rows[kept]
        if batch.ragged is None:
            return cells, rows
        unread = np.flatnonzero(batch.ragged)  # each stays as one row, to be reported
        cells = pa.concat_arrays([cells, pa.array([""] * len(unread), cells.type)])
        rows = np.append(rows, unread)
        order = np.argsort(rows, kind="stable")
        return cells.take(order), rows[order]

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        for batch in self.inner.batches([*dict.fromkeys([*wanted, self.column])]):
            if not (self.separator or is_list(batch.columns[self.column].type)):
                yield replace(batch, columns={name: batch.columns[name] for name in wanted})
                continue
            cells, rows = self.items(batch)
            for part in spans(len(rows), EVENTS_AT_ONCE):
                yield self.repeated(batch, wanted, cells[part], rows[part])

    def repeated(self, batch: Batch, wanted: Sequence[str], items: Cells, rows: I64) -> Batch:
        def column(name: str) -> Cells:
            if name == self.column:
                return items
            array = batch.columns[name]
            if pa.types.is_string_view(array.type):  # which Arrow cannot take from
                array = as_cells(array)
            return array.take(rows)

        return replace(
            batch,
            columns={name: column(name) for name in wanted},
            size=len(rows),
            place=lambda row: batch.place(int(rows[row])),
            ragged=None if batch.ragged is None else batch.ragged[rows],
            why_ragged=lambda row: batch.why_ragged(int(rows[row])),
            absent={name: lacking[rows] for name, lacking in batch.absent.items()},
        )


def with_baskets(table: Table, column: str | None, separator: str | None) -> Table:
    """Lists are known by their type, by their brackets, or by a given `separator`."""
    main = main_table(table)
    if column is None or (position := main.names.find(column)) is None:
        return table
    column = main.names.names[position]
    if not separator:
        first = next(iter(main.batches([column])), None)
        is_text = first is not None and not is_list(first.columns[column].type)
        if first and is_text and are_written_lists(first.cells(column)):
            separator = LIST_SEPARATOR
        elif main.delimiter:  # whose cells have no types
            return table
    return with_main(table, BasketTable(main, column, separator or ""))


@dataclass(frozen=True)
class Descriptions:
    """Some columns of one side of a catalogue."""

    rows: HeldCells
    key: tuple[str, ...]
    columns: list[str]
    numeric: set[str]


class DescribedTable(TableView):
    """Takes the columns that it lacks from a catalogue. They are empty for an unknown key."""

    def __init__(self, inner: Table, known: Descriptions) -> None:
        super().__init__(inner)
        self.known = known
        self.names = Names([*inner.names.names, *known.columns], inner.name, inner.names.index)
        self.numbering, _, self.row_of = numbered(known.rows.signatures(known.key))

    def batches(self, wanted: Sequence[str]) -> Iterator[Batch]:
        known = self.known
        own = [name for name in wanted if name not in known.columns]
        for batch in self.inner.batches([*dict.fromkeys([*own, *known.key])]):
            signatures = batch_signatures(batch, known.key, known.rows.encoding)
            numbers = self.numbering.find(signatures)[0]
            rows = pa.array(self.row_of.take(numbers, mode="clip"), mask=numbers == UNKNOWN)
            columns = {name: batch.columns[name] for name in own}
            for name in set(wanted).difference(own):
                columns[name] = known.rows.columns[name].take(rows).fill_null("")
                if batch.decimal == "," and name in known.numeric:
                    columns[name] = swap_decimal(columns[name], ".")
            yield replace(batch, columns=columns)


def described(
    table: Table,
    form: TableForm,
    key: Sequence[str],
    catalogue: Callable[[int], HeldRows],
    listener: Listener,
    sides: Sequence[int] = SIDES,
) -> Table:
    """Add what the table lacks of each side whose key it has."""
    main = main_table(table)
    numeric = {name for name, column in form.columns.items() if column.reads == Reads.NUMBERS}
    for side in sides:
        own_key = tuple(name for name in key if name in form.own[side])
        lacking = [name for name in form.own[side] if main.names.find(name) is None]
        if not (lacking and own_key) or set(lacking) & set(own_key):
            continue
        listener.note(
            f"{table.name} lacks {listed(lacking)}; going by {listed(own_key)}'s last row"
        )
        rows = catalogue(side)
        assert isinstance(rows, HeldCells)
        main = DescribedTable(main, Descriptions(rows, own_key, lacking, numeric))
    return table if main is main_table(table) else with_main(table, main)


def with_baskets_of(table: Table, form: TableForm, key: Sequence[str]) -> Table:
    """A stored model may have whole lists as its items."""
    column = basket_column(form.item, key)
    if isinstance(form.columns.get(column or ""), Lists):
        return table
    return with_baskets(table, column, form.basket_separator)


def with_baskets_for(table: Table, model: Model) -> Table:
    form = TableForm(model.settings.item, encoding_of(model))
    return with_baskets_of(table, form, model.settings.key)


def described_for(
    table: Table, model: Model, listener: Listener, sides: Sequence[int] = SIDES
) -> Table:
    state, form = model.ranking, TableForm(model.settings.item, encoding_of(model))
    assert state

    def catalogue(side: int) -> HeldRows:
        return form.load((state.contexts, state.items)[side], side)

    return described(table, form, model.settings.key, catalogue, listener, sides)


def events_for(table: Table, model: Model, listener: Listener) -> Table:
    """For a ranking model that was trained on a table."""
    return described_for(with_baskets_for(table, model), model, listener)
