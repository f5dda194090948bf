"""What later rows are compared with: a model's profile, and the names of its fields and values."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ffmcli.drift.measuring import FieldMeter
from ffmcli.drift.profiling import counts_of, estimated_profile
from ffmcli.model.model import Model
from ffmcli.model.profile import CONSTANT, MEAN, Profile
from ffmcli.native.cells import Reads
from ffmcli.rows.sample import Sample
from ffmcli.rows.vocabulary import Vocabulary, keys_of
from ffmcli.util.arrays import UNKNOWN, Mask
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import quoted
from ffmcli.util.names import words_of

if TYPE_CHECKING:  # slow to import, and only for tables
    from ffmcli.encoding.columns import Column
    from ffmcli.encoding.encoding import Encoding

# These vary in training's rows if those are shuffled, and are constant or new in any one day.
CALENDAR_WORDS = {
    "date", "day", "weekday", "dow", "doy", "week", "weekend", "month", "quarter", "season", "year",
    "hour", "time", "timestamp", "holiday", "workday", "workingday", "dayofweek", "dayofmonth",
    "yr", "mnth", "hr", "dt",
}  # fmt: skip


class Reference:
    """A field's *place* is its position in the profile."""

    def __init__(
        self,
        profile: Profile,
        encoding: "Encoding | None",
        vocabulary: Callable[[], Vocabulary],
        is_estimate: bool = False,
    ) -> None:
        """The rows are read by `encoding`, which may have grown since, as a stream's vocabulary
        still does."""
        self.profile, self.encoding, self.vocabulary = profile, encoding, vocabulary
        self.is_estimate = is_estimate

    @classmethod
    def of(
        cls,
        model: Model,
        encoding: "Encoding | None",
        vocabulary: Callable[[], Vocabulary] | None = None,
    ) -> "Reference | None":
        profile = model.profile or (encoding and estimated_profile(model, encoding))
        if not profile:
            return None
        return cls(profile, encoding, vocabulary or (lambda: model.vocabulary), not model.profile)

    @cached_property
    def meter(self) -> FieldMeter:
        return FieldMeter(self.profile.field_ids, self.encoding)

    @cached_property
    def columns(self) -> "dict[int, Column]":
        """By place."""
        columns, ids = self.encoding.columns if self.encoding else [], self.profile.field_ids
        return {place: columns[id] for place, id in enumerate(ids.tolist()) if id < len(columns)}

    @cached_property
    def names(self) -> list[str]:
        vocabulary, names = self.vocabulary(), {}
        if vocabulary.field_names is not None:
            texts = (name.decode(errors="backslashreplace") for name in vocabulary.field_names)
            names = dict(zip(vocabulary.field_ids.tolist(), texts, strict=True))
        return [
            self.columns[place].name if place in self.columns else names.get(id, str(id))
            for place, id in enumerate(self.profile.field_ids.tolist())
        ]

    @cached_property
    def never_empty(self) -> set[int]:
        """The ids of the fields whose empty cells get the id of an unseen value."""
        ids = self.profile.field_ids.tolist()
        return {ids[place] for place, column in self.columns.items() if column.missing is None}

    def is_known(self, sample: Sample) -> Mask:
        vocabulary = self.vocabulary()
        keys = keys_of(sample.ids, sample.fields, vocabulary.per_field_ids)
        return np.asarray(vocabulary.feature_map.find(keys)[0] != UNKNOWN)

    def title(self, place: int) -> str:
        name = self.names[place]
        if place in self.columns:
            return f"column {quoted(name)}"
        return f"field {name if self.vocabulary().field_names is None else quoted(name)}"

    def value_name(self, place: int, id: int) -> str:
        if place in self.columns:
            name = self.columns[place].feature_names().get(id)
            return "a value that the stream brought" if name is None else quoted(name)
        vocabulary = self.vocabulary()
        if vocabulary.names is None or not (vocabulary.ids == id).any():
            return f"id {id}"
        word = vocabulary.names[int(np.argmax(vocabulary.ids == id))]
        return quoted(word.decode(errors="backslashreplace"))

    def is_calendar(self, place: int) -> bool:
        if place in self.columns and self.columns[place].reads == Reads.TIMES:
            return True
        return bool(CALENDAR_WORDS.intersection(words_of(self.names[place])))

    def was_constant(self, place: int) -> bool:
        """Then nothing was learned from it, as from the date of one day's rows."""
        shares = self.profile.value_shares[self.common_values(place), MEAN]
        return len(shares) == 1 and shares[0] == self.profile.shares[place, CONSTANT] == 1

    def common_values(self, place: int) -> Mask:
        """Which of the profile's are this field's, and have not been pruned since."""
        found = np.asarray(self.profile.values[:, 0] == self.profile.field_ids[place])
        fields, ids = np.ascontiguousarray(self.profile.values[found].T)
        found[found] = counts_of(self.vocabulary(), ids, fields) > 0
        return found
