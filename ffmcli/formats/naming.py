"""A model's fields, features and classes in the user's own terms."""

import calendar
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from ffmcli.core.arrays import UNKNOWN
from ffmcli.core.model import Model
from ffmcli.formats.encoding import Column, Encoding

RARE, MISSING = "(rare)", "(missing)"


def encoding_of(model: Model) -> Encoding:
    return Encoding.from_json(model.encoding or b"", "the model")


def class_names(model: Model) -> list[str]:
    classes = [int(label) for label in model.settings.classes]
    words = dict(enumerate(encoding_of(model).label_words)) if classes and model.encoding else {}
    return [words.get(label, str(label)) for label in classes]


def spell_time_part(stored: str) -> str:
    part, _, value = stored.partition(" ")
    if part == "date":
        return f"{value[:-4]}-{value[-4:-2]}-{value[-2:]}"
    names = {"month": calendar.month_name[1:], "weekday": calendar.day_name[:]}.get(part, [])
    return {str(number): name for number, name in enumerate(names, 1)}.get(value, stored)


def spell_values(column: Column) -> Iterator[tuple[int | None, str]]:
    values = [f"{value:.15g}" for value in column.values] if column.numbers else column.values
    if column.kind == "time":
        values = [spell_time_part(value) for value in values]
    elif column.kind == "binned":
        edges = [f"{edge:.8g}" for edge in column.values]
        values = [f"[{low}, {high})" for low, high in pairwise(["-inf", *edges, "inf"])]
    elif column.kind in ("numeric", "raw-numeric"):
        values = ["(value)"]
    yield from zip(column.ids, values, strict=True)
    yield from ((column.missing, MISSING), (column.other, RARE))


class Naming:
    """A feature is spelled as in its data: `column=value`, `field:id`, or a bare id."""

    def __init__(self, model: Model) -> None:
        self.vocabulary = vocabulary = model.vocabulary
        self.columns = encoding_of(model).columns if model.encoding else []
        by_number = {number: column.name for number, column in enumerate(self.columns)}
        self.fields = [by_number.get(id, str(id)) for id in vocabulary.field_ids.tolist()]
        if vocabulary.field_names is not None:
            self.fields = [
                name.decode(errors="backslashreplace") for name in vocabulary.field_names
            ]
        # libffm's file does not say which field a feature is in.
        self.knows_fields = vocabulary.has_fields and bool(vocabulary.counts.any())

    @cached_property
    def table_values(self) -> dict[int | None, str]:
        return {id: value for column in self.columns for id, value in spell_values(column)}

    @cached_property
    def pools(self) -> set[int]:
        return set(self.vocabulary.pools.tolist()) - {UNKNOWN}

    def field_of(self, feature: int) -> str:
        return self.fields[self.vocabulary.fields[feature]] if self.knows_fields else ""

    def value(self, feature: int) -> str:
        id, names = int(self.vocabulary.ids[feature]), self.vocabulary.names
        if feature in self.pools:
            return RARE
        if names is not None:
            return str(names[feature].decode(errors="backslashreplace"))
        return self.table_values.get(id, str(id))

    def feature(self, feature: int, field: int | None = None) -> str:
        """`field` is the one that a row has it in, if that is known."""
        name = self.fields[field] if field is not None and self.fields else self.field_of(feature)
        return (
            f"{name}{'=' if self.columns else ':'}{self.value(feature)}"
            if name
            else self.value(feature)
        )

    def find(self, spelled: str) -> list[int]:
        """The features with this spelling, or else with this value in any field."""
        features = range(len(self.vocabulary))
        id = spelled.rpartition(":")[2]
        if not self.columns and self.vocabulary.names is None and id.isdecimal() and len(id) <= 20:
            features = np.flatnonzero(self.vocabulary.ids == np.uint64(int(id) % 2**64)).tolist()  # type: ignore[assignment]
        exact = [feature for feature in features if self.feature(feature) == spelled]
        return exact or [feature for feature in features if self.value(feature) == spelled]
