"""How an event divides into its context and its item: by a table's columns, or by fields."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ffmcli.data.fields import field_words
from ffmcli.data.reader import Data, Frame, Reader
from ffmcli.encoding.cells import cell_text
from ffmcli.encoding.encoding import Encoding
from ffmcli.model.model import Model
from ffmcli.model.ranking import identifying_field
from ffmcli.model_io.naming import optional_encoding
from ffmcli.ranking.held_entries import HeldEntries, HeldSource
from ffmcli.ranking.held_rows import HeldRows
from ffmcli.rows.rows import Rows, Source
from ffmcli.rows.vocabulary import Vocabulary, field_ids
from ffmcli.util.arrays import UNKNOWN
from ffmcli.util.errors import DataError, OptionError, quoted

CONTEXT, ITEM = SIDES = 0, 1
SIDE_WORDS = "context", "item"
KeyNames = tuple[tuple[str, ...], tuple[str, ...]]  # the names that identify each side's rows


class EventForm(ABC):
    """A name is a column, or a field as the rows spell it."""

    item: tuple[str, ...]  # the names that --item gave
    item_fields: tuple[str, ...]  # as `Vocabulary.fields_named` takes them, with what is joined

    @abstractmethod
    def resolve(self, choices: Sequence[str], flag: str) -> tuple[str, ...]:
        """The names that a flag's values stand for."""

    @abstractmethod
    def fields_of(self, names: Sequence[str]) -> list[str]:
        """Return these names' fields, as `Vocabulary.fields_named` takes them."""

    @abstractmethod
    def names_of(self, side: int, vocabulary: Vocabulary) -> list[str]:
        """Return the names on one side of an event, without those that are joined."""

    @abstractmethod
    def prepare(self, source: Source) -> None:
        """Call this before the jobs of a source whose rows are to be split."""

    @abstractmethod
    def split(self, rows: Rows) -> list[HeldRows]: ...

    @abstractmethod
    def load(self, text: bytes, side: int) -> HeldRows:
        """Read what `HeldRows.dump` wrote."""

    @abstractmethod
    def as_data(self, held: Any, name: str) -> Data: ...

    @abstractmethod
    def known_items(self, vocabulary: Vocabulary) -> HeldRows:
        """For a model without a catalogue: the values of its one item column or field."""

    def header(self) -> HeldRows:
        """A table of events, without rows."""
        raise NotImplementedError("libffm text has no header")

    def with_side_table(self, items: Any, reader: Reader) -> HeldRows:
        """The items, and then those that only a side table has."""
        rows: HeldRows = items
        return rows

    def user_columns(self, key: Sequence[str]) -> list[str]:
        """Those of a table's key that are on the context's side."""
        return []

    def only_item(self) -> str:
        if len(self.item) > 1:
            raise OptionError("the model does not know which values make an item; give --from")
        return self.item[0]

    def keys(self, choices: Sequence[str], vocabulary: Vocabulary, rows: int) -> KeyNames:
        """Resolve --key. A side that it leaves out gets the name that likely identifies it."""
        names = [self.names_of(side, vocabulary) for side in SIDES]
        given = self.resolve(choices, "--key") if choices else ()
        for name in set(given).difference(*names):
            known = ", ".join(map(quoted, names[CONTEXT] + names[ITEM]))
            raise OptionError(f"--key takes some of {known}, and not {quoted(name)}")

        def key(side: int) -> tuple[str, ...]:
            if not names[side]:
                raise DataError(
                    f"the rows have no {SIDE_WORDS[side]}: --item must name some of their columns "
                    "or fields, and leave some, such as the user"
                )
            if chosen := tuple(name for name in given if name in names[side]):
                return chosen
            by_field = {
                int(field): name
                for name in names[side]
                for field in np.flatnonzero(vocabulary.fields_named(self.fields_of([name])))
            }
            field = identifying_field(vocabulary, by_field, rows)
            return tuple(names[side]) if field is None else (by_field[field],)

        return key(CONTEXT), key(ITEM)


class TextForm(EventForm):
    def __init__(self, item: Sequence[str], named: bool) -> None:
        self.named = named
        self.item = self.item_fields = self.resolve(item, "--item")

    def resolve(self, choices: Sequence[str], flag: str) -> tuple[str, ...]:
        return field_words(choices, self.named, flag)

    def fields_of(self, names: Sequence[str]) -> list[str]:
        return list(names)

    def names_of(self, side: int, vocabulary: Vocabulary) -> list[str]:
        chosen = vocabulary.fields_named(self.item) == (side == ITEM)
        if vocabulary.field_names is None:
            return [*map(str, vocabulary.field_ids[chosen].tolist())]
        return [name.decode(errors="surrogateescape") for name in vocabulary.field_names[chosen]]

    def prepare(self, source: Source) -> None:
        pass

    def split(self, rows: Rows) -> list[HeldRows]:
        fields = field_ids(self.item, self.named)
        return [HeldEntries.of(rows, fields, invert=side == CONTEXT) for side in SIDES]

    def load(self, text: bytes, side: int) -> HeldRows:
        return HeldEntries.load(text, self.named)

    def as_data(self, held: Any, name: str) -> Data:
        return HeldSource(name, held)

    def known_items(self, vocabulary: Vocabulary) -> HeldRows:
        is_item = vocabulary.features_in([self.only_item()]) if vocabulary.has_fields else None
        if is_item is None or not vocabulary.counts[is_item].any():
            raise OptionError("the model does not know the values of that field; give --from")
        is_item[vocabulary.pools[vocabulary.pools != UNKNOWN]] = False
        own = vocabulary.take(is_item)
        ones, fields = np.ones(len(own), np.float32), own.field_ids[own.fields]
        held = HeldEntries(Rows(np.arange(len(own) + 1), own.ids, fields, ones))
        if own.names is None or own.field_names is None:
            return held
        return held.with_words([*zip(own.field_names[own.fields], own.names, strict=True)])


class TableForm(EventForm):
    def __init__(self, item: Sequence[str], encoding: Encoding) -> None:
        from ffmcli.util.names import Names

        self.encoding = encoding
        self.columns = {column.name: column for column in encoding.columns}
        joined = {column.name for join in encoding.joins for column in join.columns}
        own, self.basket_separator = encoding.own_columns, encoding.basket_separator
        # Numbers count the columns of the training table.
        self.names = Names([*dict.fromkeys([*encoding.table_columns, *own, *joined])], "the model")
        self.item = self.resolve(item, "--item")
        for name in set(self.item).difference(own):
            raise OptionError(
                f"--item takes a column of the events that the model uses, and {quoted(name)} is "
                + ("from a side table; name that table's key" if name in joined else "not used")
            )
        describing = set(self.item)
        for join in encoding.joins:
            sides = {column.name in describing for column in join.keys}
            if len(sides) > 1:
                raise OptionError(
                    f"the side table with {quoted(join.columns[0].name)} is joined by both the "
                    "context and the item, so it cannot describe either alone; leave it out"
                )
            describing.update(column.name for column in join.columns if True in sides)
        self.item_fields = tuple(self.fields_of([n for n in self.columns if n in describing]))
        self.own = [name for name in own if name not in self.item], list(self.item)

    def resolve(self, choices: Sequence[str], flag: str) -> tuple[str, ...]:
        return tuple(self.names.several(choices, flag))

    def fields_of(self, names: Sequence[str]) -> list[str]:
        return [str(field) for field, name in enumerate(self.columns) if name in names]

    def names_of(self, side: int, vocabulary: Vocabulary) -> list[str]:
        return self.own[side]

    def prepare(self, source: Any) -> None:
        if not hasattr(source, "keep"):
            raise DataError(f"the model knows its items by columns, and {source.name} is no table")
        if not self.own[CONTEXT]:
            raise DataError(f"{source.name} has no context, such as a user, beside its --item")
        source.keep([*dict.fromkeys([*source.kept, *self.own[CONTEXT], *self.own[ITEM]])])

    def user_columns(self, key: Sequence[str]) -> list[str]:
        return [name for name in self.resolve(key, "--key") if name in self.own[CONTEXT]]

    def split(self, rows: Any) -> list[HeldRows]:
        from ffmcli.ranking.held_cells import HeldCells

        return [HeldCells.of(rows.batch, names, self.encoding) for names in self.own]

    def load(self, text: bytes, side: int) -> HeldRows:
        from ffmcli.ranking.held_cells import HeldCells

        return HeldCells.load(text, self.own[side], self.encoding)

    def as_data(self, held: Any, name: str) -> Data:
        import pyarrow

        return Frame(pyarrow.table(held.columns), name=name, is_text=True)

    def header(self) -> HeldRows:
        from ffmcli.ranking.held_cells import HeldCells

        return HeldCells.of_lists({name: [] for names in self.own for name in names}, self.encoding)

    def known_items(self, vocabulary: Vocabulary) -> HeldRows:
        from ffmcli.ranking.held_cells import HeldCells

        column = self.columns.get(name := self.only_item())
        if column and not column.lists_its_cells:
            raise OptionError(f"the model does not know the values of {quoted(name)}; give --from")
        values = column.values if column else []
        return HeldCells.of_lists({name: [*map(cell_text, values)]}, self.encoding)

    def with_side_table(self, items: Any, reader: Reader) -> HeldRows:
        batching = reader.expect_tables()
        for join in reader.joins or ():
            if join.keys.keys() <= set(self.item):
                cells = dict(zip(join.keys, join.rows(join.columns, batching).keys, strict=True))
                items = items.with_new(cells)
        rows: HeldRows = items
        return rows


def event_form(item: Sequence[str], encoding: Encoding | None, named: bool) -> EventForm:
    return TableForm(item, encoding) if encoding else TextForm(item, named)


def form_of(model: Model, item: Sequence[str] = ()) -> EventForm:
    """A ranking model knows its `item`."""
    named, own = model.vocabulary.names is not None, model.settings.item
    form = event_form(item or own, optional_encoding(model), named)
    if own and isinstance(form, TableForm) and set(form.item) < set(own):  # the rest describe it
        return event_form(own, optional_encoding(model), named)
    if own and set(form.item) != set(own):
        raise OptionError(f"--item conflicts with the model, whose item is {', '.join(own)}")
    return form
