"""Reads data once, and keeps it for any number of epochs, folds and trials."""

from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any

from ffmcli.data.checks import RowValidator
from ffmcli.data.reader import SIDE_TABLES, Data, Reader
from ffmcli.encoding.encoding import Encoding
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.rows import Source
from ffmcli.rows.splits import RandomSplitter, Split, Splitter
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.ordered_splits import OrderedSplitter
from ffmcli.training.raw_rows import RawRows
from ffmcli.training.request import Request
from ffmcli.training.table_passes import TablePasses
from ffmcli.util.errors import DataError
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import BYTES_PER_FEATURE, Ledger

if TYPE_CHECKING:
    from ffmcli.tables.table import Table


class Intake:
    """How a family of models takes in its training data."""

    def arrange(
        self, table: "Table", request: Request, listener: Listener
    ) -> tuple["Table", dict[str, Any]]:
        """Return the table to fit the encoding to, and the options that its columns decide."""
        return table, {}

    def new_rows(
        self, request: Request, validator: RowValidator, source: Source, reader: Reader
    ) -> RawRows:
        """Return what the training source is to be read into."""
        return RawRows(validator, request.options, reader.memory)


PLAIN_INTAKE = Intake()


@dataclass(frozen=True)
class RawDataset:
    train: RawRows
    valid: RawRows | None = None
    encoding: Encoding | None = None
    table_counts: RareCounts | None = None  # of the values that the encoding pooled
    splitter: Splitter = RandomSplitter()  # noqa: RUF009
    split: Split | None = None  # the rows that are held out for validation
    tables: tuple["Table", ...] = ()  # the training and the validation table, to refit on
    may_split_ids: bool = False  # if they turn out to restart in each field
    decided: dict[str, Any] = field(default_factory=dict)  # options; see `Intake.arrange`
    plain_encoding: Encoding | None = None  # if `encoding` is finer, for --boost

    @classmethod
    def read(
        cls,
        data: "Data | Table",
        valid: "Data | Table | None",
        request: Request,
        listener: Listener,
        classes: tuple[float, ...] = (),
        also_fitted: "Table | None" = None,
        intake: Intake = PLAIN_INTAKE,
        memory: Ledger | None = None,
    ) -> "RawDataset":
        """A table's encoding is fitted to its training rows, and to `also_fitted`."""
        options, validation = request.options, None
        reader = Reader(options, listener, request.old, memory=memory)
        found, decided = reader.locate(data), dict[str, Any]()
        if found is not data and not isinstance(found, Source):  # a given table is arranged already
            found, decided = intake.arrange(found, request, listener)
            request = request.updated(decided)
            options = reader.options = request.options
        opened = [found]
        splitter: Splitter | None = None
        is_by_time = options.time and not options.order_by  # the rows as read will tell
        if valid is not None or is_by_time or not (options.in_order or options.group):
            splitter = RandomSplitter(options.valid_fraction, options.seed)
        passes = TablePasses(request, listener, splitter, also_fitted)
        source = reader.open_training(
            found, passes.profile(reader, found, valid is None), is_only=valid is None
        )
        if reader.encoding and not isinstance(found, Source):
            splitter = passes.splitter_for(found, reader.encoding.label)
        validator = request.validator(reader.encoding, classes)
        earlier = request.old.labels if request.old else None
        train = intake.new_rows(request, validator, source, reader)
        train.read(source, listener, earlier=earlier)
        train.check_values(request.old, reader.encoding, request.may_split_ids, listener)
        if not request.old:
            train.check_dropped(request.ignored_fields(bool(reader.encoding)))
        splitter = (
            train.own_splitter()
            or splitter
            or OrderedSplitter(train.split_keys(), options, train.name, reader.memory)
        )
        if valid is not None:
            other = reader.locate(valid)
            if other is not valid and not isinstance(other, Source):
                other = train.arrange_validation(other, listener)
            opened.append(other)
            validation = train.read_validation(
                reader.open(other), train.classes, options.min_count, listener
            )
            if options.boost and options.group:  # its folds keep groups whole, after --refit too
                keys = chain(train.split_keys(), validation.split_keys())
                splitter = OrderedSplitter(keys, options, train.name, reader.memory)
        tables = tuple(each for each in opened if options.refit and not isinstance(each, Source))
        forms = {bool(len(part.interner.fields.map)) for part in (train, validation) if part}
        if options.refit and (len(forms) > 1 or 0 < len(tables) < len(opened)):
            raise DataError(
                "--refit trains on the rows of -p too, so they must have the training data's form"
            )
        reader.finish_reading()
        split = splitter.holdout() if request.holds_out else None
        return cls(
            train,
            validation,
            reader.encoding,
            reader.table_counts,
            splitter,
            split,
            tables,
            request.may_split_ids and not reader.encoding,
            decided,
            reader.plain_encoding,
        )

    def all_rows(self, request: Request, listener: Listener, intake: Intake) -> "RawDataset":
        """Return a dataset that trains on the validation rows too. This uses up the present one.

        A table is read again, since its encoding lacks the values that only those rows have.
        """
        raw = self
        if self.tables:
            data, valid = (*self.tables, None)[:2]
            assert data
            classes = self.train.classes
            self.close()
            self.memory.release(SIDE_TABLES)  # the joins claim them again
            data.batching.start_reading()
            data.batching.claim(
                "the encoding before --refit", len(self.encoding.text) if self.encoding else 0
            )
            raw = RawDataset.read(
                data, valid, request, listener, classes, valid, intake, self.memory
            )
            data.batching.finish_reading()
        if raw.valid:
            raw.train.absorb(raw.valid)
        return RawDataset(
            raw.train,
            None,
            raw.encoding,
            raw.table_counts,
            self.splitter,
            plain_encoding=raw.plain_encoding,
        )

    @property
    def parts(self) -> list[RawRows]:
        return [self.train, self.valid] if self.valid else [self.train]

    @property
    def memory(self) -> Ledger:
        return self.train.memory

    def claim_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Its ids take the place of those that were read."""
        self.memory.release(*(part.ids_claim for part in self.parts))
        size = BYTES_PER_FEATURE * len(vocabulary) + vocabulary.name_bytes
        self.memory.record("the features' ids", size)

    def close(self) -> None:
        for part in self.parts:
            part.close()
