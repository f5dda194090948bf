"""A model whose features and fields come and go, within a cap and --max-memory."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ffmcli.io.batching import (
    BUFFER_BYTES,
    KEPT_LIBRARY_BYTES,
    LEAST_BATCH_BYTES,
    LIBRARY_BYTES,
)
from ffmcli.model.fixed_point import table_type
from ffmcli.model.model import Model
from ffmcli.model.settings import Settings
from ffmcli.model_io.model_file import load_model, write_model
from ffmcli.model_io.pruning import last_seen_of
from ffmcli.native.stream import TOTALS
from ffmcli.options.options import Options
from ffmcli.rows.rare_counts import CAPACITY
from ffmcli.rows.recency import Recency, most_useful
from ffmcli.rows.rows import Rows
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.online.columns import GrowingColumns
from ffmcli.training.online.drift import StreamWatch
from ffmcli.training.online.starting import starting_model, with_encoding
from ffmcli.training.online.vocabulary import GrowingVocabulary
from ffmcli.training.request import Request
from ffmcli.util.arrays import I64, PIECE_BYTES, U32, Mask
from ffmcli.util.errors import TrainingError
from ffmcli.util.memory import BYTES_PER_FEATURE, MIB, MODEL, Ledger
from ffmcli.util.moments import Moments
from ffmcli.util.temporary import temporary_space

BYTES_PER_NAME, BYTES_PER_VALUE = 192, 256  # beside BYTES_PER_FEATURE
BYTES_PER_RARE_VALUE = 36  # with its copy for a save
SAVING_BYTES = 8 * PIECE_BYTES
MOST_FEATURES = 2**32 - 2**24
FEW_FIELDS, SPARE_FIELD_STEPS = 64, 4  # steps between two powers of two


def with_spare(fields: int) -> int:
    """How many fields a table has room for. Without some to spare, each new one would copy it."""
    if fields <= FEW_FIELDS:
        return fields
    step = (1 << (fields.bit_length() - 1)) // SPARE_FIELD_STEPS
    return -(-fields // step) * step


def table_reading_bytes(memory: Ledger) -> int:
    """Under a small limit, Arrow's batches are small too, and leave the model a share."""
    share = (memory.limit - LIBRARY_BYTES - BUFFER_BYTES - LEAST_BATCH_BYTES) // 3
    return min(KEPT_LIBRARY_BYTES, memory.free - max(share, 0))


class GrowingModel:
    def __init__(
        self, options: Options, old: Model | None = None, classes: tuple[float, ...] = ()
    ) -> None:
        options, encoding = with_encoding(options)
        request = Request.of(options, False, old, mapped=True, command="ffm learn STREAM MODEL")
        model = starting_model(request, encoding, classes)
        self.options, self.epochs = request.options, model.epochs
        self.memory, self.columns, self.usual_name_bytes = options.new_ledger(), None, 0
        names = None if model.vocabulary.names is None else model.vocabulary.names.tolist()
        if model.encoding:
            self.columns = GrowingColumns(model)
            names = self.columns.names_of(model.vocabulary)
            self.memory.set_aside("reading a table", table_reading_bytes)
        self.settings, recency = model.settings, model.recency or Recency(np.empty(0, np.int64))
        self.totals = np.array([(*vars(model.labels).values(), 0, 0, *recency.row_scales)], TOTALS)
        self.weight_sums = recency.weight_sums
        self.is_sound = True  # see `changing`
        self.timeline = recency.timeline
        self.vocabulary = GrowingVocabulary(
            model.vocabulary,
            last_seen_of(model, self.clock),
            names,
            model.rare,
            self.settings.min_count,
            self.rare_capacity(self.memory),
            model.scales,
            self.columns.pool_ids if self.columns else None,
        )
        self.memory.set_aside(
            "the counts of rare values",
            lambda memory: self.rare_capacity(memory) * BYTES_PER_RARE_VALUE,
        )
        self.has_fields = model.vocabulary.has_fields or not len(model.vocabulary)
        self.evicted = self.capacity = 0
        self.present_record_bytes = self.record_bytes(self.settings)
        self.check_fits()
        if len(self.vocabulary) > self.limit:
            self.vocabulary.keep(self.survivors(self.limit))
        self.rebuild(self.settings, model)
        encoding = self.columns.encoding if self.columns else None
        self.watch = StreamWatch(model, encoding, self.vocabulary.named_view)
        self.provenance = request.provenance

    @property
    def clock(self) -> int:
        return int(self.totals["rows"][0])

    @property
    def labels(self) -> Moments:
        return Moments(*self.totals[0].tolist()[:6])

    @property
    def weight_sums(self) -> tuple[float, float]:
        """The rows' weights, summed and counted."""
        return float(self.totals["given_weight"][0]), float(self.totals["weighted_rows"][0])

    @weight_sums.setter
    def weight_sums(self, sums: Sequence[float]) -> None:
        total, rows = sums
        self.totals["given_weight"], self.totals["weighted_rows"] = total, rows
        if rows and not self.row_scales[0]:
            self.totals["weight_squares"] = total**2 / rows  # as if they had all been equal

    @property
    def row_scales(self) -> tuple[float, float]:
        return float(self.totals["weight_squares"][0]), float(self.totals["largest_norm"][0])

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """If this is cut short, the vocabulary and the table may disagree, and are of no use."""
        was_sound, self.is_sound = self.is_sound, False
        yield
        self.is_sound = was_sound

    def rare_capacity(self, memory: Ledger) -> int:
        """How many rare values are counted, for --min-count."""
        if self.settings.min_count == 1:
            return 0
        return min(CAPACITY, max(memory.free, 0) // 2 // BYTES_PER_RARE_VALUE)

    def feature_bytes(self, record_bytes: int) -> int:
        size = record_bytes + BYTES_PER_FEATURE
        if self.columns:
            size += BYTES_PER_VALUE
        if self.vocabulary.names is not None:
            size += max(BYTES_PER_NAME, self.usual_name_bytes)
        return size

    def fitting_features(self, record_bytes: int) -> int:
        return min(max(self.memory.free, 0) // self.feature_bytes(record_bytes), MOST_FEATURES)

    @property
    def saving_threads(self) -> int:
        """Several threads hold several pieces of the file, and a full model leaves no room."""
        used = len(self.vocabulary) * self.feature_bytes(self.present_record_bytes)
        return self.options.thread_count if self.memory.free - used > SAVING_BYTES else 1

    def memory_for(self, features: int, record_bytes: int) -> str:
        """Return a --max-memory that holds so many features."""
        size = features * self.feature_bytes(record_bytes)
        return f"--max-memory {self.memory.limit_for(MODEL, size)}"

    def record_bytes(self, settings: Settings, more_fields: int = 0) -> int:
        fields = len(self.vocabulary.field_ids) + more_fields
        return table_type(settings).feature_bytes(settings, with_spare(fields))

    def limit_with(self, record_bytes: int) -> int:
        fitting = self.fitting_features(record_bytes)
        return min(self.settings.max_features or fitting, fitting)

    @property
    def limit(self) -> int:
        return self.limit_with(self.present_record_bytes)

    def check_fits(self) -> None:
        record_bytes, fields = self.present_record_bytes, len(self.vocabulary.field_ids)
        if self.fitting_features(record_bytes) < (fewest := 2 * max(fields, 1)):
            size = max(len(self.vocabulary), fewest) * self.feature_bytes(record_bytes)
            raise TrainingError(self.memory.refusal(MODEL, size))

    def table_view(self) -> Vocabulary:
        """The vocabulary as the table knows it."""
        fields = len(self.vocabulary.field_ids)
        return self.vocabulary.view(with_spare(fields) - fields)

    def rebuild(
        self, settings: Settings, old: Model, new_fields: tuple[Rows, I64] | None = None
    ) -> None:
        """Make a table for other settings or more fields, with the weights of `old`."""
        vocabulary, more_fields = self.vocabulary, len(new_fields[1]) if new_fields else 0
        fields = len(vocabulary.field_ids)
        # Allocate first, so that a lack of memory leaves the model as it was.
        record_bytes = self.record_bytes(settings, more_fields)
        capacity = self.capacity_for(len(vocabulary), record_bytes)
        shaped = vocabulary.view(with_spare(fields + more_fields) - fields)
        table = table_type(settings)(settings, shaped, capacity)
        vocabulary.reserve(capacity)
        with self.changing():
            if new_fields:
                vocabulary.add_fields(*new_fields, may_move=True)
            self.settings, self.table, self.capacity = settings, table, capacity
            self.present_record_bytes = record_bytes
            table.vocabulary = self.table_view()
            table.start(0, 1)
            table.inherit(old)

    def capacity_for(self, features: int, record_bytes: int) -> int:
        """Choose a capacity. Growing copies the table, so past half the limit, take all of it."""
        capacity, limit = max(8 * features, 16 * MIB // record_bytes), self.limit_with(record_bytes)
        return max(capacity if 2 * capacity < limit else limit, features, 1)

    def as_stored(self) -> Model:
        """Return a model that shares the table's memory, and has no names."""
        weights, sums = self.table.of_first_fields(len(self.vocabulary.field_ids))
        settings = self.table.saved_settings
        return Model(settings, self.vocabulary.view(), weights, sums, labels=self.labels)

    def survivors(self, count: int, spared: U32 | None = None) -> Mask:
        vocabulary, may_go = self.vocabulary, self.vocabulary.removable()
        if spared is not None:
            may_go[spared] = False
        usage, count = vocabulary["usage"], count - int((~may_go).sum())
        idle = self.clock - usage["last_seen"]
        return ~may_go | most_useful(count, idle, usage["count"], vocabulary["keys"], may_go)

    def keep(self, kept: Mask) -> None:
        if not kept.all():
            self.evicted += int((~kept).sum())
            with self.changing():
                moves = self.vocabulary.keep(kept)
                self.table.compact(*moves, self.table_view())

    def add_fields(self, settings: Settings, row: Rows, entries: I64) -> None:
        """Go on with these settings, and with the fields that these entries of the row bring."""
        vocabulary, before = self.vocabulary, len(self.vocabulary.field_ids)
        after = before + len(entries)
        is_full = after > with_spare(before)
        if settings != self.settings or (is_full and settings.model.is_field_aware):
            self.relayout(settings, (row, entries))
            return
        with self.changing():
            vocabulary.add_fields(row, entries, may_move=is_full)
            if self.settings.model.is_field_aware:
                self.table.start_fields(self.table_view(), range(before, after))

    def change(self, settings: Settings) -> None:
        if settings != self.settings:
            self.relayout(settings)

    def relayout(self, settings: Settings, new_fields: tuple[Rows, I64] | None = None) -> None:
        """Move the weights to a new table."""
        more_fields = len(new_fields[1]) if new_fields else 0
        before, after = self.record_bytes(self.settings), self.record_bytes(settings, more_fields)
        if len(self.vocabulary) > (most := self.fitting_features(after)):
            self.keep(self.survivors(most))
        settings = replace(settings, vector_unit=self.table.saved_settings.vector_unit)
        if len(self.vocabulary) <= self.fitting_features(before + after):
            self.rebuild(settings, self.as_stored(), new_fields)
        else:
            with self.on_disk() as old:
                self.rebuild(settings, old, new_fields)

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[Model]:
        """The model in a temporary file, for when two tables do not fit in memory."""
        parent = self.options.tmp_dir
        with temporary_space(parent), tempfile.TemporaryDirectory(dir=parent) as folder:
            with open(path := os.path.join(folder, "model"), "wb") as file:
                # Without the names, ignored fields that have one could not be loaded.
                settings = replace(self.table.saved_settings, ignored_fields=())
                write_model(replace(self.as_stored(), settings=settings), file)
            yield load_model(path, mapped=True)
