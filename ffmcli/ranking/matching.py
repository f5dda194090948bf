"""Finds the two sides of a recommendation: in the user's files, or in the model's catalogue."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ffmcli.data.reader import Data, Lines, Reader
from ffmcli.model.model import Model
from ffmcli.model_io.naming import Naming
from ffmcli.options.options import Options
from ffmcli.ranking.catalogue import updated
from ffmcli.ranking.cross_term import cross_term
from ffmcli.ranking.event_files import EventFile, read_events
from ffmcli.ranking.event_forms import (
    CONTEXT,
    ITEM,
    SIDE_WORDS,
    SIDES,
    EventForm,
    KeyNames,
    form_of,
)
from ffmcli.ranking.exclusion import BYTES_PER_PAIR, Exclusions, distinct, keys_among
from ffmcli.ranking.held_rows import HeldRows
from ffmcli.ranking.kept_events import KeptEvents
from ffmcli.ranking.pairs import Pairs
from ffmcli.ranking.sides import Side, expect_new_values, known_rows, read_side, table_sources
from ffmcli.rows.rows import Source
from ffmcli.scoring.candidates import check_has_one_score
from ffmcli.util.arrays import Array
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import DataError, EmptyDataError, ModelError, OptionError, counted, quoted
from ffmcli.util.listeners import Listener

if TYPE_CHECKING:
    from ffmcli.ranking.folding import Folded

BYTES_PER_STORED_BYTE = 12  # while a catalogue is parsed


class Matching:
    """One job's reader and memory. A side is data, rows in memory, or None for the model's own."""

    def __init__(
        self, model: Model, options: Options, listener: Listener, item: Sequence[str] = ()
    ) -> None:
        """A model that is not for ranking knows an item from a context only by `item`."""
        check_has_one_score(model)
        self.model, self.options, self.listener = model, options, listener
        self.reader = Reader(options, listener, model)
        self.memory = self.reader.memory
        self.memory.claim_working_space()
        self.item = tuple(item or model.settings.item)
        if self.item and model.encoding:
            self.reader.expect_tables()
            self.reader.locate(self.form.as_data(self.form.header(), "the events"))  # plans joins

    @cached_property
    def form(self) -> EventForm:
        return form_of(self.model, self.item)

    @cached_property
    def keys(self) -> KeyNames:
        model = self.model
        given = self.options.key or model.settings.key
        return self.form.keys(given, model.vocabulary, model.labels.rows)

    @cached_property
    def kept(self) -> KeptEvents | None:
        model = self.model
        if not (model.ranking and model.ranking.log):
            return None
        is_key = model.vocabulary.features_in(self.form.fields_of(model.settings.key))
        return KeptEvents(model.ranking.log, is_key, cross_term(model).table)

    @property
    def repeats(self) -> bool:
        """Whether lists may hold what a context has had."""
        asked = self.options.repeats
        return bool(self.model.settings.repeats if asked is None else asked)

    def events(self, data: Data) -> EventFile:
        return read_events(data, self.form, self.model, self.reader, self.memory)

    def catalogue(self, side: int) -> HeldRows:
        """The items include those of a side table."""
        model, state = self.model, self.model.ranking
        if state:
            text = (state.contexts, state.items)[side]
            self.memory.check("the model's catalogue", BYTES_PER_STORED_BYTE * len(text))
            rows = self.form.load(text, side)
        elif self.item and side == ITEM:
            rows = self.form.known_items(model.vocabulary)
        else:
            raise OptionError("give --for and --from; only a --task ranking model knows its own")
        if side == ITEM:
            rows = self.form.with_side_table(rows, self.reader)
        return rows

    def source(self, given: Data | HeldRows | None, side: int, name: str = "") -> Any:
        rows = self.catalogue(side) if given is None else given
        if isinstance(rows, HeldRows):
            rows = self.form.as_data(rows, name or f"the model's {SIDE_WORDS[side]}s")
        found = self.reader.locate(rows, some_columns=True)
        is_own = given is None or isinstance(given, HeldRows)
        if is_own or isinstance(found, Source) or not (self.model.ranking and self.model.encoding):
            return found
        from ffmcli.ranking.event_tables import described_for

        return described_for(found, self.model, self.listener, [side])

    def sides(
        self, given: Sequence[Data | HeldRows | None], name: str = "", are_new: bool = False
    ) -> list[Side]:
        """Unless the contexts `are_new`, many unknown values in a file get a warning."""
        names = ["" if each is None else name for each in given]
        found = [self.source(given[side], side, names[side]) for side in SIDES]
        sources = [each for each in found if isinstance(each, Source)]
        if len(sources) == 1:
            why = ", as the model's events were" if None in given else ""
            raise DataError(f"--for and --from must both be tables, or both be libffm text{why}")
        if not sources:
            self.reader.expect_tables()
            sources = table_sources(self.reader, found)
        expected = [are_new or given[CONTEXT] is None, are_new or given[ITEM] is None]
        return [self.read(sources[side], side, expected[side]) for side in SIDES]

    def items(self, given: Data | None) -> Side:
        """The candidates alone."""
        source = self.source(given, ITEM)
        if not isinstance(source, Source):
            self.reader.expect_tables()
            (source,) = table_sources(self.reader, [source])
        return self.read(source, ITEM, True)

    def read(self, source: Source, side: int, is_new: bool) -> Side:
        model = self.model
        if is_new:
            expect_new_values(source)
        found = read_side(source, self.reader, model, self.memory, not is_new)
        if (
            model.ranking
            and (wrong := cross_term(model).is_item[found.rows.features] != (side == ITEM)).any()
        ):
            name = Naming(model).field_of(int(found.rows.features[np.argmax(wrong)]))
            raise DataError(
                f"{found.name} has {quoted(name)}, which is part of the {SIDE_WORDS[1 - side]} in "
                f"this model, and so belongs in {('--from', '--for')[side]}"
            )
        return found

    def sides_with_events(
        self, contexts: Data | None, candidates: Data | None, events: Data | None
    ) -> tuple[list[Side], Array | None]:
        """Also return the events' signatures, to exclude them."""
        if events is None or events == Lines([]):
            return self.sides([contexts, candidates]), None
        if not self.model.ranking:
            raise ModelError("--events is for a model from --task ranking; for others, use --init")
        try:
            read, keys = self.events(events), self.keys
        except EmptyDataError as why:
            self.listener.note(f"nothing to fold in: {why}")
            return self.sides([contexts, candidates]), None
        folded = self.folded(read)
        rows: Data | HeldRows | None = contexts
        if contexts is None:
            in_order = read.sides[CONTEXT].take(np.argsort(read.times[CONTEXT]))
            rows = updated([self.catalogue(CONTEXT), in_order], keys[CONTEXT])
        sides = self.sides([rows, candidates], are_new=True)
        if folded:
            positions = folded.positions(sides[CONTEXT].signatures(keys[CONTEXT]))
            sides[CONTEXT] = replace(sides[CONTEXT], changes=(folded.changes, positions))
        seen = [read.sides[at].signatures(keys[at])[read.numbers[at]] for at in SIDES]
        return sides, np.array(seen)

    def folded(self, read: EventFile) -> "Folded | None":
        """An event says nothing of its context if the model knows nothing of its item."""
        from ffmcli.ranking.folding import fold_in

        model, own = self.model, self.sides(read.sides, read.name, are_new=True)
        known_items = own[ITEM].rows.numbers[known_rows(model, own[ITEM])]
        is_known = np.isin(read.numbers[ITEM], known_items)
        if not is_known.all():
            count = counted(int((~is_known).sum()), "event")
            self.listener.note(f"passing over {count} on items that the model does not know")
            if not is_known.any():
                return None
            read = read.take(is_known)
            own = self.sides(read.sides, read.name, are_new=True)
        vectors = 5 * len(read.sides[CONTEXT]) + len(read.sides[ITEM])
        self.memory.claim(f"folding in {read.name}", 4 * model.settings.width * vectors)
        key_fields = self.form.fields_of(self.keys[CONTEXT])
        folded = fold_in(
            model, read, own, self.keys, key_fields, self.kept, self.options.thread_count
        )
        self.listener.note(
            f"folded {counted(len(read.weights), 'event')} into "
            f"{counted(len(folded.signatures), 'context')}, {folded.new:,} of them new"
        )
        return folded

    def exclusions(
        self, data: Data | None, sides: Sequence[Side], also: Array | None = None
    ) -> Exclusions:
        keys = self.keys_of(sides)
        if self.repeats:
            return Exclusions.read(data, sides, keys, self.reader, self.memory)
        found = Exclusions.read(data, sides, keys, self.reader, self.memory, also)
        if not self.kept:
            return found
        events = len(self.kept.log.histories.items)
        self.memory.check("leaving out the kept events", BYTES_PER_PAIR * events)
        own = [found.keys[side][sides[side].rows.numbers] for side in SIDES]
        seen = self.kept.seen_pairs([side.rows.sparse() for side in sides], own)
        pairs = Pairs.of(distinct([found.pairs.keys, seen]), len(found.known[CONTEXT]))
        self.memory.record("the excluded pairs", pairs.nbytes)
        return replace(found, pairs=pairs)

    def keys_of(self, sides: Sequence[Side]) -> KeyNames | None:
        """A model that does not know its item has keys only by --key."""
        if self.item:
            return self.keys
        return keys_among(self.options.key, sides, self.model) if self.options.key else None
