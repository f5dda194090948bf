"""Reads data once, and keeps it for any number of epochs, folds and trials."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.core.errors import DataError, TrainingError
from ffmcli.core.events import Listener
from ffmcli.core.interner import Interner
from ffmcli.core.memory import BYTES_PER_FEATURE, format_size
from ffmcli.core.options import RowOptions
from ffmcli.core.rare_counts import RareCounts
from ffmcli.core.rows import Block, Rows, Source
from ffmcli.core.store import RowStore
from ffmcli.core.tasks import format_classes
from ffmcli.core.workers import ordered_map
from ffmcli.data.checks import BadRowPolicy, RowValidator
from ffmcli.data.reader import Data, Reader
from ffmcli.io.row_weights import RowWeights
from ffmcli.training.request import Request

MAX_CLASSES = 1024
# Renumbering copies the rows, so the first copy may take only part of the room.
TRAIN_SHARE, VALID_SHARE = 0.3, 0.1
TABLE_LIBRARY_BYTES = 160 << 20  # the most that Arrow keeps after reading


class RawRows:
    """Packed rows with provisional indices. Skipped rows are still there, with a label of NaN."""

    def __init__(self, validator: RowValidator, options: RowOptions) -> None:
        self.validator, self.options, self.name, self.library_bytes = validator, options, "", 0
        self.interner = Interner(options.names, options.per_field_ids)
        self.store = RowStore(
            options.budget.room(0), options.tmp_dir, options.budget.readers(options.thread_count)
        )
        self.notable_labels = set(validator.classes)

    @property
    def classes(self) -> tuple[float, ...]:
        return tuple(sorted(self.notable_labels)) if self.validator.task.has_classes else ()

    @property
    def id_bytes(self) -> int:
        return BYTES_PER_FEATURE * len(self.interner) + self.interner.features.name_bytes

    def pack(self, job: Callable[[], Rows]) -> tuple[Rows, Block, list[float]]:
        rows, task, notable = job(), self.validator.task, []
        self.validator.check(rows)
        if rows.labels is not None:
            labels = rows.labels if rows.bad is None else np.where(rows.bad, np.nan, rows.labels)
            notable = task.notable_labels(labels)
            rows = replace(rows, labels=task.canonical_labels(labels))
        return rows, self.interner.pack(rows), notable

    def read(
        self,
        source: Source,
        listener: Listener,
        may_be_empty: bool = False,
        beside: "RawRows | None" = None,
    ) -> "RawRows":
        """Validation rows are read `beside` the training rows, and take no --weights."""
        options, budget, self.name = self.options, self.options.budget, source.name
        policy = BadRowPolicy(options.on_error, listener)
        weights = RowWeights(options.weights) if options.weights and not beside else None
        share, taken = (VALID_SHARE, beside.id_bytes) if beside else (TRAIN_SHARE, 0)
        threads = budget.readers(options.thread_count)
        for rows, block, notable in ordered_map(self.pack, source.jobs(), threads):
            policy.admit(rows)
            if weights:
                block.scale_weights(weights.take(len(block)))
            self.notable_labels.update(notable)
            if len(self.notable_labels) > MAX_CLASSES:
                raise DataError(
                    f"{source.name} has more than {MAX_CLASSES:,} classes, the limit "
                    f"({format_classes(self.classes)}); did you mean --task regression?"
                )
            room = budget.room(0) - taken - self.id_bytes - source.resident_bytes
            if room < 0:
                raise TrainingError(
                    f"the ids of {len(self.interner):,} features, and more to come, do not fit in "
                    f"{format_size(budget.limit)}; raise --max-memory, or hash ids into a smaller "
                    "range"
                )
            self.store.limit_to(int(room * share))
            self.store.add(block)
            listener.progress("reading", policy.rows, None)
        policy.finish(source)
        if weights:
            weights.finish()
        if policy.rows == policy.skipped and not may_be_empty:
            cause = "every row is bad" if policy.rows else "it is empty: there are no rows"
            raise DataError(f"{source.name}: {cause}")
        if warning := self.validator.task.label_warning(self.notable_labels):
            listener.warn(f"{source.name} {warning}")
        self.library_bytes = min(source.resident_bytes, TABLE_LIBRARY_BYTES)
        return self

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
        return RawRows(validator, self.options).read(source, listener, may_be_empty, beside=self)

    def take_store(self) -> RowStore:
        store, self.store = self.store, RowStore(0, None)
        return store

    def close(self) -> None:
        self.store.close()
        self.interner = Interner(self.options.names, self.options.per_field_ids)


@dataclass(frozen=True)
class RawDataset:
    train: RawRows
    valid: RawRows | None = None
    encoding: bytes | None = None
    table_counts: RareCounts | None = None  # of the values that the encoding pooled

    @classmethod
    def read(
        cls,
        data: Data,
        valid: Data | None,
        request: Request,
        listener: Listener,
        classes: tuple[float, ...] = (),
    ) -> "RawDataset":
        options, validation = request.options, None
        reader = Reader(options, listener, request.old)
        source = reader.open_training(data, request.split)
        train = RawRows(request.validator(classes), options).read(source, listener)
        if valid is not None:
            validation = train.read_validation(
                reader.open(valid), train.classes, options.min_count, listener
            )
        return cls(train, validation, reader.encoding, reader.table_counts)

    @property
    def parts(self) -> list[RawRows]:
        return [self.train, self.valid] if self.valid else [self.train]

    @property
    def row_bytes(self) -> int:
        return sum(part.store.bytes_in_memory for part in self.parts)

    @property
    def library_bytes(self) -> int:
        return max(part.library_bytes for part in self.parts)

    def close(self) -> None:
        for part in self.parts:
            part.close()
