"""A model whose features and fields come and go, within a cap and the memory budget."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ffmcli.core.arrays import Mask
from ffmcli.core.errors import TrainingError
from ffmcli.core.fixed_point import table_type
from ffmcli.core.memory import format_size
from ffmcli.core.model import Model
from ffmcli.core.moments import Moments
from ffmcli.core.options import Options
from ffmcli.core.recency import Recency, most_useful
from ffmcli.core.rows import Rows
from ffmcli.core.settings import Settings
from ffmcli.model_io.pruning import last_seen_of
from ffmcli.native.stream import TOTALS
from ffmcli.training.online.starting import starting_model, with_encoding
from ffmcli.training.online.vocabulary import RARE_BYTES, GrowingVocabulary
from ffmcli.training.raw_dataset import TABLE_LIBRARY_BYTES
from ffmcli.training.request import Request

# Its id, key, field and usage, its slots in an id map that grows, and what pruning takes.
BYTES_PER_FEATURE, BYTES_PER_NAME, BYTES_PER_VALUE = 128, 192, 256
MOST_FEATURES = 2**32 - 2**24


class GrowingModel:
    def __init__(
        self, options: Options, old: Model | None = None, classes: tuple[float, ...] = ()
    ) -> None:
        options, encoding = with_encoding(options)
        request = Request.of(options, False, old, mapped=True)
        model = starting_model(request, encoding, classes)
        self.options, self.encoding, self.epochs = request.options, model.encoding, model.epochs
        self.budget, self.columns, self.usual_name_bytes = options.budget, None, 0
        names = None if model.vocabulary.names is None else model.vocabulary.names.tolist()
        if model.encoding:
            from ffmcli.training.online.columns import KeyedColumns

            self.columns = KeyedColumns(model)
            model, names = self.columns.keyed(model)
        assert model.labels
        self.settings, recency = model.settings, model.recency or Recency(np.empty(0, np.int64))
        self.totals = np.array([(*vars(model.labels).values(), *recency.weight_sums)], TOTALS)
        self.timeline = recency.timeline
        self.vocabulary = GrowingVocabulary(
            model.vocabulary, last_seen_of(model, self.clock), names, model.rare,
            self.settings.min_count,
        )  # fmt: skip
        self.has_fields = model.vocabulary.has_fields or not len(model.vocabulary)
        self.evicted = self.capacity = 0
        if len(self.vocabulary) > self.limit:
            self.vocabulary.keep(self.survivors(self.limit))
        self.rebuild(self.settings, model)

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
        self.totals["given_weight"], self.totals["weighted_rows"] = sums

    def fitting_features(self, *record_bytes: int) -> int:
        """With a record of each of these sizes."""
        vocabulary, is_table = self.vocabulary, self.columns is not None
        room = self.budget.room(0) - RARE_BYTES * bool(vocabulary.counter)
        room -= TABLE_LIBRARY_BYTES * is_table
        each = sum(record_bytes) + BYTES_PER_FEATURE + BYTES_PER_VALUE * is_table
        if vocabulary.names is not None:
            each += max(BYTES_PER_NAME, self.usual_name_bytes)
        if room < 2 * each * max(len(vocabulary.field_ids), 1):
            raise TrainingError(
                f"not even a row's features fit in {format_size(self.budget.limit)}; raise "
                "--max-memory, or use a smaller -k or --model fm"
            )
        return min(room // each, MOST_FEATURES)

    def record_bytes(self, settings: Settings, more_fields: int = 0) -> int:
        fields = len(self.vocabulary.field_ids) + more_fields
        return table_type(settings).feature_bytes(settings, fields)

    @property
    def limit(self) -> int:
        fitting = self.fitting_features(self.record_bytes(self.settings))
        return min(self.settings.max_features or fitting, fitting)

    def rebuild(self, settings: Settings, old: Model) -> None:
        """A table for other settings or fields, with the weights of `old`."""
        self.settings, self.capacity = settings, self.roomy(len(self.vocabulary))
        self.vocabulary.reserve(self.capacity)
        self.table = table_type(settings)(settings, self.vocabulary.view(), self.capacity)
        self.table.start(0, 1)
        self.table.inherit(old)

    def roomy(self, features: int) -> int:
        """A table is copied to grow only while two of it fit."""
        capacity = max(8 * features, (16 << 20) // self.record_bytes(self.settings))
        return max(capacity if 2 * capacity < self.limit else self.limit, 1)

    def as_stored(self) -> Model:
        """It shares the table's memory, and has no names."""
        table = self.table
        return Model(
            table.saved_settings, self.vocabulary.view(), table.weights, table.accumulators,
            labels=self.labels,
        )  # fmt: skip

    def survivors(self, count: int) -> Mask:
        vocabulary, may_go = self.vocabulary, self.vocabulary.removable()
        usage, count = vocabulary["usage"], count - int((~may_go).sum())
        idle = self.clock - usage["last_seen"]
        return ~may_go | most_useful(count, idle, usage["count"], vocabulary["keys"], may_go)

    def keep(self, kept: Mask) -> None:
        if not kept.all():
            self.evicted += int((~kept).sum())
            moves = self.vocabulary.keep(kept)
            self.table.compact(*moves, self.vocabulary.view())

    def change(self, settings: Settings, row: Rows | None = None) -> None:
        """Go on with other settings, or with this row's new fields too."""
        new = np.empty(0, np.int64) if row is None else self.vocabulary.new_fields(row)
        before, after = self.record_bytes(self.settings), self.record_bytes(settings, len(new))
        is_same = (
            before == after and settings == self.settings and not settings.model.is_field_aware
        )
        if not is_same and len(self.vocabulary) > (most := self.fitting_features(before, after)):
            self.keep(self.survivors(most))
        old = self.as_stored()
        if row is not None:
            self.vocabulary.add_fields(row, new)
        if not is_same:
            self.rebuild(replace(settings, vector_unit=old.settings.vector_unit), old)
