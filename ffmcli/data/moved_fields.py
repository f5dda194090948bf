"""Notices rows whose fields are numbered otherwise than in the model's training data.

A model knows only the first field of each id, and ids may honestly occur in several. So a field
counts as moved only if nearly all its ids belong to one other field, which has lost them.
"""

from collections import Counter

import numpy as np

from ffmcli.native.idmap import scoped_ids
from ffmcli.rows.rows import Rows
from ffmcli.rows.vocabulary import Vocabulary, numbered
from ffmcli.util.arrays import U64, UNKNOWN
from ffmcli.util.errors import DataError

NEARLY_ALL = 0.9
MANY_IDS = 20
MOST_ROWS, MOST_ENTRIES = 200, 1 << 14
FEWEST_ROWS_IF_SKIPPING = 20  # one odd row must not end such a run
CURE = "number the fields as in the training data"


class MovedFieldsError(DataError):
    """The data's fields are not the model's."""


def origins(fields: U64, homes: U64) -> tuple[dict[int, int], set[int]]:
    """Return the home of each field that has another's ids, and the fields that have their own.

    The arguments give each distinct id's field in the data and in the model.
    """
    sizes = Counter(fields.tolist())
    pairs = Counter(zip(fields.tolist(), homes.tolist(), strict=True))
    foreign, at_home = {}, set()
    for (field, home), count in sorted(pairs.items()):
        if field == home and count > (1 - NEARLY_ALL) * sizes[field]:
            at_home.add(field)
        elif count >= NEARLY_ALL * sizes[field]:
            foreign[field] = home
    return foreign, at_home


def moved_fields(vocabulary: Vocabulary, ids: U64, fields: U64) -> dict[int, int]:
    """Return the model's field for each of the entries' fields that has plainly moved."""
    if vocabulary.per_field_ids:
        return shifted_fields(vocabulary, fields)
    features = vocabulary.feature_map.find(ids)[0]
    is_known = features != UNKNOWN
    features, fields = features[is_known], fields[is_known]
    if (vocabulary.field_ids[vocabulary.fields[features]] == fields).all():
        return {}
    counted = vocabulary.counts[features] > 0  # libffm's models have neither counts nor fields
    features, fields = features[counted], fields[counted]
    distinct = numbered(scoped_ids(features.astype(np.uint64), fields))[2]
    features, fields = features[distinct], fields[distinct]
    foreign, at_home = origins(fields, vocabulary.field_ids[vocabulary.fields[features]])
    moved = {field: home for field, home in foreign.items() if home not in at_home}
    homes = set(moved.values())
    if len(homes) < max(len(moved), 2):
        return {}
    has_new_field = bool(moved.keys() - set(vocabulary.field_ids.tolist()))
    if has_new_field and not at_home:
        return moved
    # A field's first id agrees with itself, so only the further ones are evidence.
    agreeing = np.isin(fields, np.array([*moved], np.uint64)).sum() - len(moved)
    return moved if agreeing >= MANY_IDS and (has_new_field or moved.keys() & homes) else {}


def shifted_fields(vocabulary: Vocabulary, fields: U64) -> dict[int, int]:
    """Ids that restart in each field have no home, so only a shift of all fields shows."""
    known, found = set(vocabulary.field_ids.tolist()), set(fields.tolist())
    for shift in (1, -1):
        if len(known) > 1 and found == {field + shift for field in known}:
            return {field: field - shift for field in found}
    return {}


def check_fields(vocabulary: Vocabulary, ids: U64, fields: U64, name: str) -> None:
    moved = moved_fields(vocabulary, ids, fields)
    if not moved:
        return
    cause = f"{len(moved)} of its fields hold the ids of other fields of the model"
    if vocabulary.field_names is None:
        field, home = min(moved.items())
        cause = f"its field {field} is the model's field {home}, and {len(moved) - 1} more differ"
        if {field - home for field, home in moved.items()} == {1}:
            cause += ", as if they were counted from 1 instead of 0"
    raise MovedFieldsError(f"{name} has other fields than the model: {cause}; {CURE}")


class FieldCheck:
    """Judges the first rows of a source, which a pipe may deliver one at a time."""

    def __init__(self, name: str, skips_bad_rows: bool) -> None:
        self.name, self.rows = name, 0
        self.due = FEWEST_ROWS_IF_SKIPPING if skips_bad_rows else 1
        self.ids = self.fields = np.empty(0, np.uint64)

    @property
    def is_done(self) -> bool:
        return self.rows >= MOST_ROWS

    def add(self, rows: Rows, vocabulary: Vocabulary) -> None:
        if self.is_done or rows.fields is None or not vocabulary.has_fields:
            return
        end = min(rows.offsets[min(len(rows), MOST_ROWS)], MOST_ENTRIES - len(self.ids))
        self.ids = np.append(self.ids, rows.ids[:end])
        self.fields = np.append(self.fields, rows.fields[:end])
        self.rows += len(rows)
        if self.rows >= self.due:
            self.due = min(2 * self.rows, MOST_ROWS)
            check_fields(vocabulary, self.ids, self.fields, self.name)
