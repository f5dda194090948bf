"""A model's fields, features and classes in the user's own terms."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ffmcli.encoding.spellings import RARE
from ffmcli.model.model import Model
from ffmcli.model.terms.boosted import Boosted
from ffmcli.util.arrays import UNKNOWN
from ffmcli.util.caching import cached_property

if TYPE_CHECKING:  # slow to import, and only for tables
    from ffmcli.encoding.encoding import Encoding

PLAIN_LABELS = (["0", "1"], ["false", "true"], ["no", "yes"])  # read without `label_words`


def encoding_of(model: Model) -> "Encoding":
    from ffmcli.encoding.encoding import Encoding

    assert isinstance(model.encoding, Encoding)
    return model.encoding


def optional_encoding(model: Model | None) -> "Encoding | None":
    return encoding_of(model) if model and model.encoding else None


def trees_of(model: Model) -> Boosted | None:
    return next((term for term in model.further_terms if isinstance(term, Boosted)), None)


def class_names(model: Model) -> list[str]:
    classes = [int(label) for label in model.settings.classes]
    words = dict(enumerate(encoding_of(model).label_words)) if classes and model.encoding else {}
    return [words.get(label, str(label)) for label in classes]


def class_labels(model: Model) -> list[int | str]:
    """Numbers where the data had numbers."""
    pairs = zip(class_names(model), map(int, model.settings.classes), strict=True)
    return [label if name == str(label) else name for name, label in pairs]


def with_labels(model: Model, column: str, classes: Sequence[object]) -> Model:
    """Relabel a model that was trained on 0, 1, 2... so that it reads `classes` instead."""
    words = [str(label) for label in classes]
    if model.encoding:
        plain = [word.casefold() for word in words] in PLAIN_LABELS
        encoding = encoding_of(model)
        if column in (each.name for each in encoding.columns):
            column += "_"
        # The columns that came apart from the frame were its last ones.
        table = [
            name for name in encoding.table_columns if name not in (encoding.label, encoding.weight)
        ]
        encoding = replace(
            encoding,
            label=column,
            label_words=[] if plain else words,
            weight=None,
            table_columns=[*table, column],
        )
        return replace(model, encoding=encoding)
    numbers = tuple(float(label) for label in classes if isinstance(label, int | float))
    if model.settings.classes and len(numbers) == len(classes):
        return replace(model, settings=replace(model.settings, classes=numbers))
    return model


class Naming:
    """A feature is named as in its data: `column=value`, `field:id`, or a bare id."""

    def __init__(self, model: Model) -> None:
        self.vocabulary = vocabulary = model.vocabulary
        self.trees = trees_of(model)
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
    def table_values(self) -> dict[int, str]:
        return {
            id: value for column in self.columns for id, value in column.feature_names().items()
        }

    @cached_property
    def pools(self) -> set[int]:
        """The features that stand for rare ones, by --min-count or in a table's encoding."""
        others = [column.other for column in self.columns if column.other is not None]
        found, _ = self.vocabulary.feature_map.find(np.array(others, np.uint64))
        return {*self.vocabulary.pools.tolist(), *found.tolist()} - {UNKNOWN}

    @cached_property
    def tree_columns(self) -> list[str]:
        """Of the layout that the trees' statistics use."""
        assert self.trees
        layout, names = self.trees.layout, {}
        if len(layout.field_columns):
            names = dict(zip(layout.field_columns.tolist(), self.fields, strict=True))
        for column, feature in zip(*np.unique(layout.feature_columns, True), strict=True):
            names.setdefault(int(column), self.tree_column_of(int(feature)))
        return [names.get(column, "(pruned)") for column in range(layout.columns)]

    def tree_column_of(self, feature: int) -> str:
        name, id = self.field_of(feature), int(self.vocabulary.ids[feature])
        for column in self.columns:
            if column.name == name and (aspect := column.aspect_of(id)):
                return f"{name} ({aspect})"
        return name or f"the column of {self.value(feature)}"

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
        prefix = name + ("=" if self.columns else ":") if name else ""
        return prefix + self.value(feature)

    def find(self, name: str) -> list[int]:
        """The features with this name, or else with this value in any field."""
        features: Iterable[int] = range(len(self.vocabulary))
        if not self.columns and self.vocabulary.names is None:  # so the name ends in the id
            id = re.search(r"[0-9]{0,20}$", name[-20:])
            number = np.uint64(int(id[0] or 0) % 2**64 if id else 0)
            features = np.flatnonzero(self.vocabulary.ids == number).tolist()
        exact = [feature for feature in features if self.feature(feature) == name]
        return exact or [feature for feature in features if self.value(feature) == name]
