"""Reads data once, and keeps it for any number of epochs, folds and trials."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ffmcli.data.checks import BadRowPolicy, RowValidator
from ffmcli.data.reader import SIDE_TABLES, Data, Reader, encoder_of
from ffmcli.data.row_keys import KeyReader, key_reader
from ffmcli.io.row_weights import RowWeights
from ffmcli.io.text import LineSource, TextSource
from ffmcli.model.tasks import format_classes
from ffmcli.options.options import RowOptions
from ffmcli.rows.interner import Interner
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.rows import Block, Rows, Source
from ffmcli.rows.splits import RandomSplitter, RowKeys, Split, Splitter, group_numbers
from ffmcli.rows.store import RowStore
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.ordered_splits import OrderedSplitter
from ffmcli.training.outliers import Outliers, Tails, wild_labels, wild_weights
from ffmcli.training.request import Request
from ffmcli.training.table_passes import TablePasses
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError, TrainingError, counted, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import BYTES_PER_FEATURE, Ledger
from ffmcli.util.moments import Moments
from ffmcli.util.spooled import SpooledArray
from ffmcli.util.workers import ordered_map

if TYPE_CHECKING:
    from ffmcli.ranking.catalogue import Collector, SplitEvents
    from ffmcli.tables.table import Table

MAX_CLASSES = 1024
LABEL, WEIGHT = 0, 1  # in `Block.targets`
# Renumbering copies the rows, so the first copy may take only part of the room.
TRAIN_SHARE, VALID_SHARE = 0.3, 0.15
EVENT_ROW_BYTES = 32 << 20

Packed = tuple[Rows, Block, list[float], F64 | None, "SplitEvents | None"]


class RawRows:
    """Packed rows with provisional indices. Skipped rows are still there, with a label of NaN."""

    def __init__(
        self,
        validator: RowValidator,
        options: RowOptions,
        memory: Ledger,
        collector: "Collector | None" = None,
        validates: bool = False,
    ) -> None:
        self.memory, self.validates = memory, validates
        role = "validation" if validates else "training"
        self.ids_claim, self.rows_claim = f"the ids of the {role} data", f"the {role} data as read"
        self.collector = collector  # of a ranking model's catalogue
        self.validator, self.options, self.name = validator, options, ""
        self.interner = Interner(options.names, options.per_field_ids)
        self.store = RowStore(
            max(memory.free, 0), options.tmp_dir, memory.readers(options.thread_count)
        )
        if validator.task.ranks:  # it goes on with the events as a matrix, which is far smaller
            self.store.limit_to(EVENT_ROW_BYTES)
        self.notable_labels = set(validator.classes)
        self.group_reader: KeyReader | None = None
        self.groups: SpooledArray | None = None  # each row's, with --group
        self.label_tails, self.weight_tails = Tails(), Tails()
        self.dropped_fields: set[int] = set()  # positions among the validator's ignored ones

    @property
    def classes(self) -> tuple[float, ...]:
        return tuple(sorted(self.notable_labels)) if self.validator.task.has_classes else ()

    @property
    def id_bytes(self) -> int:
        names = self.interner.features.name_bytes + (self.collector.nbytes if self.collector else 0)
        return BYTES_PER_FEATURE * len(self.interner) + names

    def pack(self, job: Callable[[], Rows]) -> Packed:
        rows, task, notable = job(), self.validator.task, []
        groups = group_numbers(self.group_reader.keys(rows)) if self.group_reader else None
        self.validator.check(rows)
        if (ignored := self.validator.ignored_fields) is not None:
            self.dropped_fields.update(np.flatnonzero(rows.drop_fields(ignored)).tolist())
        events = self.collector.split(rows) if self.collector else None
        if rows.labels is None and task.ranks:
            rows.labels = np.ones(len(rows))
        if rows.labels is not None:
            labels = rows.labels if rows.bad is None else np.where(rows.bad, np.nan, rows.labels)
            notable = task.notable_labels(labels)
            rows = replace(rows, labels=task.canonical_labels(labels))
        return rows, self.interner.pack(rows), notable, groups, events

    def read(
        self,
        source: Source,
        listener: Listener,
        may_be_empty: bool = False,
        earlier: Moments | None = None,
    ) -> "RawRows":
        """`earlier` are the labels of the model being continued."""
        options, memory, self.name = self.options, self.memory, source.name
        policy = BadRowPolicy(options.on_error, listener)
        weights = RowWeights(options.weights) if options.weights and not self.validates else None
        share = VALID_SHARE if self.validates else TRAIN_SHARE
        threads = memory.readers(options.thread_count)
        if options.group:
            self.group_reader = key_reader(source, options.group, "--group", options.names)
            self.groups = SpooledArray(memory.limit, options.tmp_dir)
        if self.collector:
            self.collector.form.prepare(source)
        for rows, block, notable, groups, events in ordered_map(self.pack, source.jobs(), threads):
            policy.admit(rows)
            if self.collector and events:
                self.collector.add(events)
            if self.groups is not None and groups is not None:
                self.groups.append(groups)
            if weights:
                block.scale_weights(weights.take(len(block)))
            self.watch_tails(rows, block)
            self.notable_labels.update(notable)
            if len(self.notable_labels) > MAX_CLASSES:
                raise DataError(
                    f"{source.name} has more than {MAX_CLASSES:,} classes, the limit "
                    f"({format_classes(self.classes)}); did you mean --task regression?"
                )
            memory.claim(
                self.ids_claim, self.id_bytes, "hash ids into a smaller range", TrainingError
            )
            self.store.limit_to(int(memory.free * share))
            self.store.add(block)
            listener.progress("reading", policy.rows, None)
        policy.finish(source)
        if weights:
            weights.finish()
        if policy.rows == policy.skipped and not may_be_empty:
            cause = "every row is bad" if policy.rows else "it is empty: there are no rows"
            raise DataError(f"{source.name}: {cause}")
        if self.group_reader:
            self.group_reader.finish()
        self.check_outliers(earlier, listener)
        if conflict := self.validator.task.label_conflict(self.notable_labels):
            raise DataError(f"{source.name} {conflict}")
        if warning := self.validator.task.label_warning(self.notable_labels):
            listener.warn(f"{source.name} {warning}")
        memory.record(self.rows_claim, self.store.bytes_in_memory)
        return self

    def watch_tails(self, rows: Rows, block: Block) -> None:
        task = self.validator.task
        if task.ranks:
            return
        labels, weights = block.targets()
        unused = np.isnan(labels) | (weights == 0)
        self.weight_tails.add(np.where(unused, np.nan, weights), rows.place)
        if task.scales_target:
            self.label_tails.add(np.where(unused, np.nan, labels), rows.place)

    def check_outliers(self, earlier: Moments | None, listener: Listener) -> None:
        if found := wild_labels(self.label_tails, earlier):
            self.refuse_outliers(found, "label", LABEL, listener)
        if found := wild_weights(self.weight_tails):
            self.refuse_outliers(found, "weight", WEIGHT, listener)

    def refuse_outliers(self, found: Outliers, noun: str, column: int, listener: Listener) -> None:
        """They are bad rows, though that shows only once all have been read."""
        finding = (
            f"{found.place}: the {noun} {found.worst:.9g} is far from the others, which lie "
            f"between {found.low:.9g} and {found.high:.9g}, and would decide the whole fit"
        )
        if found.count > 1:
            finding += f", with {found.count - 1:,} more like it"
        if self.options.on_error != "skip":
            raise DataError(f"{finding}; correct or cap it, or add --on-error skip")
        listener.warn(f"{finding}; skipped {counted(found.count, 'row')}")
        unpack = self.interner.unpacker()

        def without_outliers(block: Block) -> Block:
            rows, values = unpack(block), block.targets()[column]
            assert rows.labels is not None
            rows.labels[(values < found.low) | (values > found.high)] = np.nan
            return self.interner.pack(rows)

        self.rewrite(without_outliers)

    def rewrite(self, convert: Callable[[Block], Block]) -> None:
        old, threads = self.store, self.memory.readers(self.options.thread_count)
        self.store = RowStore(old.room, old.folder, old.threads)
        for block in ordered_map(convert, old.blocks(), threads):
            self.store.add(block)
        old.close()

    def split_ids(self) -> None:
        """Number the rows anew, with an id as a feature of its own in each field."""
        if not len(self.interner.fields.map):
            raise DataError(
                f"{self.name} has no fields, and needs them: the training data's ids restart in "
                "each field"
            )
        unpack, self.interner = self.interner.unpacker(), Interner(self.options.names, True)
        self.rewrite(lambda block: self.interner.pack(unpack(block)))

    def read_validation(
        self,
        source: Source,
        classes: tuple[float, ...],
        min_count: int,
        listener: Listener,
        may_be_empty: bool = False,
    ) -> "RawRows":
        """They get their own indices, since they may have fields where these have none, or not."""
        has_pools = min_count > 1 and len(self.interner.fields.map) > 0
        needs_fields = self.validator.needs_fields or has_pools
        validator = replace(self.validator, classes=classes, needs_fields=needs_fields)
        # Only to refit do their contexts and items join the catalogue.
        collector = self.collector if getattr(self.options, "refit", False) else None
        rows = RawRows(validator, self.options, self.memory, collector, validates=True)
        return rows.read(source, listener, may_be_empty)

    def check_dropped(self, fields: tuple[str, ...]) -> None:
        for at, word in enumerate(fields):
            if at not in self.dropped_fields:
                raise DataError(f"--ignore: no row of {self.name} has the field {quoted(word)}")

    def split_keys(self) -> Iterator[RowKeys]:
        first = 0
        for block in self.store.blocks():
            groups = self.groups.read(first, first + len(block)) if self.groups else None
            yield RowKeys(~np.isnan(block.targets()[0]), None, groups)
            first += len(block)

    def absorb(self, other: "RawRows") -> None:
        """Move the other's rows to the end of these."""
        as_own = self.interner.adopt(other.interner)
        for block in other.store.blocks():
            self.store.add(as_own(block))
        other.close()
        self.memory.record(self.ids_claim, self.id_bytes)
        self.memory.record(self.rows_claim, self.store.bytes_in_memory)

    def take_store(self) -> RowStore:
        store, self.store = self.store, RowStore(0, None)
        return store

    def close(self) -> None:
        self.memory.release(self.ids_claim, self.rows_claim)
        self.store.close()
        self.interner = Interner(self.options.names, self.options.per_field_ids)


@dataclass(frozen=True)
class RawDataset:
    train: RawRows
    valid: RawRows | None = None
    encoding: bytes | None = None
    table_counts: RareCounts | None = None  # of the values that the encoding pooled
    splitter: Splitter = RandomSplitter()  # noqa: RUF009
    split: Split | None = None  # the rows that are held out for validation
    tables: tuple["Table", ...] = ()  # the training and the validation table, to refit on
    may_split_ids: bool = False  # if they turn out to restart in each field

    @classmethod
    def read(
        cls,
        data: "Data | Table",
        valid: "Data | Table | None",
        request: Request,
        listener: Listener,
        classes: tuple[float, ...] = (),
        also_fitted: "Table | None" = None,
        memory: Ledger | None = None,
    ) -> "RawDataset":
        """A table's encoding is fitted to its training rows, and to `also_fitted`."""
        options, validation = request.options, None
        reader = Reader(options, listener, request.old, memory=memory)
        opened = [found := reader.locate(data)]
        splitter: Splitter | None = None
        if valid is not None or not (options.in_order or options.group):
            splitter = RandomSplitter(options.valid_fraction, options.seed)
        passes = TablePasses(request, listener, splitter, also_fitted)
        source = reader.open_training(found, passes.profile)
        if reader.encoding and not isinstance(found, Source):
            splitter = passes.rank(found, encoder_of(reader.encoding).encoding.label)
        validator = request.validator(bool(reader.encoding), classes)
        collector = None
        if options.task.ranks:
            from ffmcli.ranking.catalogue import Collector
            from ffmcli.ranking.event_forms import event_form

            collector = Collector(event_form(options.item, reader.encoding, options.names))
            if not request.old:  # user 5 is not item 5
                options = options.updated(per_field_ids=isinstance(source, TextSource | LineSource))
        earlier = request.old.labels if request.old else None
        train = RawRows(validator, options, reader.memory, collector).read(
            source, listener, earlier=earlier
        )
        if not request.old:
            train.check_dropped(request.ignored_fields(bool(reader.encoding)))
        splitter = splitter or OrderedSplitter(
            train.split_keys(), options, train.name, reader.memory
        )
        if valid is not None:
            opened.append(reader.locate(valid))
            validation = train.read_validation(
                reader.open(opened[1]), train.classes, options.min_count, listener
            )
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
        )

    def all_rows(self, request: Request, listener: Listener) -> "RawDataset":
        """The validation rows too, as training rows. This uses up the present dataset.

        A table is read again, since its encoding lacks the values that only those rows have.
        """
        raw = self
        if self.tables:
            data, valid = (*self.tables, None)[:2]
            assert data
            classes = self.train.classes
            self.close()
            encoder_of.cache_clear()
            self.memory.release(SIDE_TABLES)  # the joins claim them again
            data.budget.start_reading()
            data.budget.claim("the encoding before --refit", len(self.encoding or b""))
            raw = RawDataset.read(data, valid, request, listener, classes, valid, self.memory)
            data.budget.finish_reading()
        if raw.valid:
            raw.train.absorb(raw.valid)
        return RawDataset(raw.train, None, raw.encoding, raw.table_counts)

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
