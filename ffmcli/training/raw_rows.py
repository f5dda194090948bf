"""The rows of one source, checked and packed before any vocabulary is chosen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ffmcli.data.checks import BadRowPolicy, RowValidator, check_any_good
from ffmcli.data.row_keys import KeyReader, key_reader
from ffmcli.encoding.counts import CountForms
from ffmcli.encoding.encoding import Encoding
from ffmcli.io.row_weights import RowWeights
from ffmcli.model.model import Model
from ffmcli.model.tasks import format_classes
from ffmcli.options.options import RowOptions
from ffmcli.rows.interner import Interner
from ffmcli.rows.places import Places
from ffmcli.rows.rows import ERRORS_KEPT, Block, Rows, Source
from ffmcli.rows.splits import RowKeys, Splitter, group_numbers
from ffmcli.rows.store import RowStore
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.id_reuse import ids_restart
from ffmcli.training.outliers import Tails, WildValues, wild_labels, wild_weights
from ffmcli.training.wild_entries import WildEntries, WildForModel, WildInFeatures
from ffmcli.util.arrays import F64, I64, Mask
from ffmcli.util.errors import DataError, TrainingError, counted, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import BYTES_PER_FEATURE, Ledger
from ffmcli.util.moments import Moments
from ffmcli.util.spooled import SpooledArray
from ffmcli.util.workers import ordered_map

if TYPE_CHECKING:
    from ffmcli.tables.table import Table

MAX_CLASSES = 1024
LABEL, WEIGHT = 0, 1  # in `Block.targets`
# Renumbering copies the rows, so the first copy may take only part of the room.
TRAIN_SHARE, VALID_SHARE = 0.3, 0.15


@dataclass
class PackedRows:
    """What a reading thread makes of one job's rows."""

    rows: Rows
    block: Block
    notable_labels: list[float]
    groups: F64 | None  # with --group
    has_values: bool  # other than 1


class RawRows:
    """Packed rows with provisional indices. Skipped rows are still there, with a label of NaN."""

    def __init__(
        self, validator: RowValidator, options: RowOptions, memory: Ledger, validates: bool = False
    ) -> None:
        self.memory, self.validates = memory, validates
        role = "validation" if validates else "training"
        self.ids_claim, self.rows_claim = f"the ids of the {role} data", f"the {role} data as read"
        self.validator, self.options, self.name = validator, options, ""
        self.interner = Interner(options.names, options.per_field_ids)
        self.store = RowStore(
            max(memory.free, 0), options.tmp_dir, memory.readers(options.thread_count)
        )
        self.notable_labels = set(validator.classes)
        self.group_reader: KeyReader | None = None
        self.groups: SpooledArray | None = None  # each row's, with --group
        self.label_tails, self.weight_tails = Tails(), Tails()
        self.count_forms = CountForms()
        self.places, self.entries = Places(), 0
        self.wild_entries: list[WildEntries] = []
        self.dropped_fields: set[int] = set()  # positions among the validator's ignored ones

    @property
    def classes(self) -> tuple[float, ...]:
        return tuple(sorted(self.notable_labels)) if self.validator.task.has_classes else ()

    @property
    def id_bytes(self) -> int:
        return BYTES_PER_FEATURE * len(self.interner) + self.interner.features.name_bytes

    def pack(self, job: Callable[[], Rows]) -> PackedRows:
        rows = job()
        groups = group_numbers(self.group_reader.keys(rows)) if self.group_reader else None
        self.validator.check(rows)
        if (ignored := self.validator.ignored_fields) is not None:
            self.dropped_fields.update(np.flatnonzero(rows.drop_fields(ignored)).tolist())
        return self.pack_checked(rows, groups)

    def pack_checked(self, rows: Rows, groups: F64 | None) -> PackedRows:
        task, notable = self.validator.task, []
        if rows.labels is not None:
            labels = rows.labels if rows.bad is None else np.where(rows.bad, np.nan, rows.labels)
            notable = task.notable_labels(labels)
            rows = replace(rows, labels=task.canonical_labels(labels))
        has_values = not (rows.values == 1).all()
        return PackedRows(rows, self.interner.pack(rows), notable, groups, has_values)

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
        for packed in ordered_map(self.pack, self.jobs(source), threads):
            policy.admit(packed.rows)
            if self.groups is not None and packed.groups is not None:
                self.groups.append(packed.groups)
            if weights:
                packed.block.scale_weights(weights.take(len(packed.block)))
            self.observe(packed)
            self.entries += len(packed.rows.ids)
            self.notable_labels.update(packed.notable_labels)
            if len(self.notable_labels) > MAX_CLASSES:
                raise DataError(
                    f"{source.name} has more than {MAX_CLASSES:,} classes, the limit "
                    f"({format_classes(self.classes)}); did you mean --task regression?"
                )
            memory.claim(
                self.ids_claim, self.id_bytes, "hash ids into a smaller range", TrainingError
            )
            self.store.limit_to(int(memory.free * share))
            self.store.add(packed.block)
            listener.progress("reading", policy.rows, None)
        policy.finish(source)
        self.finish(listener)
        if weights:
            weights.finish()
        if not may_be_empty:
            check_any_good(source.name, policy.rows, policy.skipped)
            if not policy.rows:
                raise DataError(f"{source.name}: it is empty: there are no rows")
        if self.group_reader:
            self.group_reader.finish()
        self.check_outliers(earlier, listener)
        if conflict := self.validator.task.label_conflict(self.notable_labels):
            raise DataError(f"{source.name} {conflict}")
        if warning := self.validator.task.label_warning(self.notable_labels):
            listener.warn(f"{source.name} {warning}")
        memory.record(self.rows_claim, self.store.bytes_in_memory)
        return self

    def jobs(self, source: Source) -> Iterator[Callable[[], Rows]]:
        return source.jobs()

    def finish(self, listener: Listener) -> None:
        """Called once the source's last rows are in."""

    def observe(self, packed: PackedRows) -> None:
        """Track the extreme labels and weights. Blocks come here in order, on one thread."""
        rows, task = packed.rows, self.validator.task
        labels, weights = packed.block.targets()
        unused = np.isnan(labels) | (weights == 0)
        self.weight_tails.add(np.where(unused, np.nan, weights), rows.place)
        if self.validator.has_counts:
            self.count_forms.add(labels[~unused], weights[~unused])
        if task.has_unbounded_labels:
            self.label_tails.add(np.where(unused, np.nan, labels), rows.place)
        if packed.has_values and not self.validates:
            self.places.add(len(self.store), rows)

    def check_outliers(self, earlier: Moments | None, listener: Listener) -> None:
        if self.validator.has_counts:
            if self.validator.task.is_classification:
                self.count_forms.check(self.name)
            return
        if found := wild_labels(self.label_tails, earlier):
            self.refuse_outliers(found, "label", LABEL, listener)
        if found := wild_weights(self.weight_tails):
            self.refuse_outliers(found, "weight", WEIGHT, listener)

    def refuse_outliers(
        self, found: WildValues, noun: str, column: int, listener: Listener
    ) -> None:
        """Treat outliers as bad rows. They are known only once all rows have been read."""
        if self.options.on_error != "skip":
            raise DataError(f"{found.describe(noun)}; {found.cure}")
        listener.warn(f"{found.describe(noun)}; skipped {counted(found.values.rows, 'row')}")

        def is_wild(rows: Rows) -> Mask:
            values = rows.labels if column == LABEL else rows.weights
            assert values is not None
            return (values < found.others.lowest) | (values > found.others.highest)

        self.skip(is_wild)

    def check_values(
        self, old: Model | None, encoding: Encoding | None, may_split_ids: bool, listener: Listener
    ) -> None:
        """Skip the rows with wild values, or note them: only the plan knows if they do harm."""
        if not self.places.spans:
            return
        if old and not old.settings.norm:
            self.note_wild(WildForModel(self.used_rows(), old, encoding), listener)
        vocabulary, value_sums = self.sum_values(may_split_ids and not encoding)
        rows = len(self.store)
        wild = WildInFeatures(self.used_rows(), vocabulary, value_sums, rows, encoding)
        for each in wild.entries:
            if each.is_standardised and not old:  # skipping comes too late for the encoding
                raise DataError(f"{each.finding}; correct or empty that cell, or drop --numeric")
        self.note_wild(wild, listener)

    def note_wild(self, wild: WildForModel | WildInFeatures, listener: Listener) -> None:
        if self.options.on_error != "skip":
            self.wild_entries += wild.entries
        elif wild.entries:
            for each in wild.entries[:ERRORS_KEPT]:
                listener.warn(f"{each.finding}; skipped {counted(each.found.values.rows, 'row')}")
            self.skip(wild.wild_rows)

    def used_blocks(self) -> Iterator[tuple[Block, I64]]:
        """Yield the rows that count, with their numbers."""
        first = 0
        for block in self.store.blocks():
            labels, weights = block.targets()
            used = np.flatnonzero(~np.isnan(labels) & (weights != 0))
            yield block.take(used), first + used
            first += len(block)

    def used_rows(self) -> Iterator[Rows]:
        unpack = self.interner.unpacker()
        for block, numbers in self.used_blocks():
            yield replace(unpack(block), place=partial(self.places.of, numbers))

    def sum_values(self, may_split_ids: bool) -> tuple[Vocabulary, F64]:
        """Return the features as training will tell them apart, and the sums of their values."""
        blocks = (block for block, _ in self.used_blocks())
        found = self.interner.count_features(blocks)
        if may_split_ids and ids_restart(found.vocabulary, found.field_masks):
            apart = Interner(self.options.names, True)
            for rows in self.used_rows():  # counting needs all of them numbered
                apart.pack(rows)
            found = apart.count_features(map(apart.pack, self.used_rows()))
        return found.vocabulary, found.value_sums

    def skip(self, is_bad: Callable[[Rows], Mask]) -> None:
        unpack = self.interner.unpacker()

        def without_bad_rows(block: Block) -> Block:
            rows = unpack(block)
            assert rows.labels is not None
            rows.labels[is_bad(rows)] = np.nan
            return self.interner.pack(rows)

        self.rewrite(without_bad_rows)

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
        """Validation rows get their own indices: only one of the two sources may have fields."""
        has_fields, validator = len(self.interner.fields.map) > 0, self.validator
        uses_fields = min_count > 1 or validator.may_choose_fm
        needs_fields = validator.needs_fields or (has_fields and uses_fields)
        validator = replace(validator, classes=classes, needs_fields=needs_fields)
        return self.for_validation(validator).read(source, listener, may_be_empty)

    def arrange_validation(self, table: "Table", listener: Listener) -> "Table":
        """As `Intake.arrange` did with the training table."""
        return table

    def for_validation(self, validator: RowValidator) -> "RawRows":
        return RawRows(validator, self.options, self.memory, validates=True)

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

    def own_splitter(self) -> Splitter | None:
        """If the rows themselves say which of them are to be held out."""
        return None

    def absorb(self, other: "RawRows") -> None:
        """Move the other's rows to the end of these."""
        as_own = self.interner.adopt(other.interner)
        for block in other.store.blocks():
            self.store.add(as_own(block))
        self.entries += other.entries
        other.close()
        self.memory.record(self.ids_claim, self.id_bytes)
        self.memory.record(self.rows_claim, self.store.bytes_in_memory)

    def close(self) -> None:
        self.memory.release(self.ids_claim, self.rows_claim)
        self.store.close()
        self.interner = Interner(self.options.names, self.options.per_field_ids)
