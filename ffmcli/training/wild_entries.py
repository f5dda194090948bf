"""Finds wild values among the rows' entries. One would set its feature's scale, and so erase it.

Each feature is judged by its own values. In a model being continued, which keeps its scales, a
value is also judged by all others as they are scaled.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ffmcli.encoding.columns import ScaledNumbers
from ffmcli.encoding.encoding import Encoding
from ffmcli.model.model import Model
from ffmcli.rows.rows import Rows
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.outliers import Tails, WildValues, squares_around
from ffmcli.util.arrays import F64, I64, U32, Array, Mask
from ffmcli.util.errors import quoted
from ffmcli.util.moments import Moments

# Times the feature's other values. Counts with a heavy tail have gaps by nature, and among
# thousands of rare features some have one by chance, so those need up to the wide gap.
GAP, WIDE_GAP = 20, 1000
HEAVY_TAIL = 0.7  # the magnitudes' variance over their squared mean; normal values have 0.57
COMMON_SHARE = 0.05  # of the rows
FEWEST_ENTRIES = 100  # of a rare feature that is judged
UNEVEN = 0.55  # a suspect's effective count over its count; normal values have 0.64
MOST_SUSPECTS = 256
LARGEST_USUAL = 5  # of the scaled values that a model has trained on


@dataclass(frozen=True)
class WildEntries:
    found: WildValues
    finding: str
    key: int | None  # of their feature, if they were judged by it
    is_standardised: bool = False  # by a table's encoding

    def leave_out(self, vocabulary: Vocabulary, value_sums: F64) -> None:
        """Give their feature the sums that values like its others would have."""
        if self.is_standardised:  # their sums are of about 1 already
            return
        others = self.found.others
        square = squares_around(others, 0) / others.weight
        own = vocabulary.keys == self.key
        value_sums[own] = vocabulary.counts[own, None] * [others.mean, square, others.mean]


def field_name(vocabulary: Vocabulary, feature: int, encoding: Encoding | None) -> str:
    """Name a feature's column or field for a message, or without fields the feature itself."""
    if not vocabulary.has_fields:
        return feature_name(vocabulary, feature, None)
    field, names = vocabulary.fields[feature], vocabulary.field_names
    number = int(vocabulary.field_ids[field])
    if encoding and number < len(encoding.columns):
        return f"column {quoted(encoding.columns[number].name)}"
    return f"field {number if names is None else quoted(names[field])}"


def feature_name(vocabulary: Vocabulary, feature: int, encoding: Encoding | None) -> str:
    if encoding:
        return field_name(vocabulary, feature, encoding)
    names = vocabulary.names
    name = f"feature {vocabulary.ids[feature] if names is None else quoted(names[feature])}"
    if vocabulary.per_field_ids and vocabulary.has_fields:
        name += f" in {field_name(vocabulary, feature, None)}"
    return name


def describe_entry(rows: Rows, values: Array, entries: I64, at: int) -> str:
    row = int(np.searchsorted(rows.offsets, entries[at], "right")) - 1
    return f"{rows.place(row)}: the value {values[entries[at]]:g}"


def rows_with(rows: Rows, is_wild: Mask) -> Mask:
    return np.bincount(rows.row_of()[is_wild], minlength=len(rows)) > 0


def suspects(counts: I64, value_sums: F64, rows: int) -> I64:
    """Return the features whose squares a part of their entries may hold, the likeliest first."""
    _, squares, magnitudes = value_sums.T
    evenness = magnitudes**2 / np.maximum(counts * squares, np.finfo(float).tiny)
    is_judged = counts >= min(FEWEST_ENTRIES, COMMON_SHARE * rows)
    found = np.flatnonzero(is_judged & (evenness < UNEVEN) & (squares > 0))
    return found[np.lexsort((evenness[found], counts[found] < COMMON_SHARE * rows))][:MOST_SUSPECTS]


def wild_sizes(tails: Tails, share: float) -> WildValues | None:
    """Judge the magnitudes of a feature that is in this share of the rows."""
    for found in tails.candidates(0, Moments(), min(GAP / min(share, 1), WIDE_GAP)):
        others = found.others
        has_heavy_tail = others.variance > HEAVY_TAIL * others.mean**2
        if has_heavy_tail and found.values.lowest < WIDE_GAP * others.highest:
            continue
        if squares_around(found.values, 0) > squares_around(others, 0):
            return found
    return None


class WildInFeatures:
    """The values that are far from all others of their feature."""

    def __init__(
        self,
        blocks: Iterable[Rows],
        vocabulary: Vocabulary,
        value_sums: F64,
        rows: int,
        encoding: Encoding | None,
    ) -> None:
        self.suspects = vocabulary.take(suspects(vocabulary.counts, value_sums, rows))
        # These have a last place for all other features.
        size = len(self.suspects) + 1
        self.limits, self.means, self.units = np.full(size, np.inf), np.zeros(size), np.ones(size)
        for column in encoding.columns if encoding else []:
            if isinstance(column, ScaledNumbers):
                own = np.flatnonzero(self.suspects.ids == column.number_id)
                self.means[own], self.units[own] = column.mean, column.scale
        self.entries: list[WildEntries] = []
        if not len(self.suspects):
            return
        for feature, tails in enumerate(self.tails(blocks)):
            if found := wild_sizes(tails, self.suspects.counts[feature] / rows):
                self.limits[feature] = found.others.highest
                finding = (
                    f"{found.place} of {feature_name(self.suspects, feature, encoding)} is far "
                    f"from its others, whose size is at most {found.others.highest:g}, and would "
                    f"erase them from the fit{found.more_like_it}"
                )
                key, is_standardised = self.suspects.keys[feature], self.units[feature] != 1
                self.entries.append(WildEntries(found, finding, int(key), bool(is_standardised)))

    def as_written(self, rows: Rows) -> tuple[U32, F64]:
        """Return each entry's suspect, and its value before any standardising."""
        features = np.minimum(self.suspects.find(rows), len(self.suspects))
        return features, rows.values * self.units[features] + self.means[features]

    def tails(self, blocks: Iterable[Rows]) -> list[Tails]:
        """A value of 0 counts as little as an entry that is left out."""
        tails = [Tails() for _ in range(len(self.suspects))]
        for rows in blocks:
            features, values = self.as_written(rows)
            entries = np.flatnonzero((features < len(tails)) & (values != 0))
            entries = entries[np.argsort(features[entries].astype(np.uint16), kind="stable")]
            ends = np.cumsum(np.bincount(features[entries], minlength=len(tails)))
            for own_tails, own in zip(tails, np.split(entries, ends[:-1]), strict=True):
                own_tails.add(np.abs(values[own]), partial(describe_entry, rows, values, own))
        return tails

    def wild_rows(self, rows: Rows) -> Mask:
        features, values = self.as_written(rows)
        return rows_with(rows, np.abs(values) > self.limits[features])


class WildForModel:
    """The values that are far larger than any that a model's weights were fitted to."""

    def __init__(self, blocks: Iterable[Rows], old: Model, encoding: Encoding | None) -> None:
        self.vocabulary, self.encoding = old.vocabulary, encoding
        scales = np.ones(len(old.vocabulary)) if old.scales is None else old.scales
        self.scales = np.append(scales, 0.0)  # a new feature gets a scale that suits it
        tails = Tails()
        for rows in blocks:
            sizes = self.sizes(rows)
            entries = np.flatnonzero(sizes)
            tails.add(sizes[entries], partial(self.describe, rows, entries))
        count = int(old.vocabulary.counts.sum())
        found = next(tails.candidates(0, Moments(count, count, 1, 0, 0, LARGEST_USUAL), GAP), None)
        self.limit = found.others.highest if found else np.inf
        self.entries: list[WildEntries] = []
        if found:
            finding = f"{found.place} is far larger than those that the model has trained on"
            self.entries.append(WildEntries(found, finding + found.more_like_it, None))

    def sizes(self, rows: Rows) -> F64:
        features = np.minimum(self.vocabulary.find(rows), len(self.vocabulary))
        return np.asarray(np.abs(rows.values) * self.scales[features])

    def describe(self, rows: Rows, entries: I64, at: int) -> str:
        feature = self.vocabulary.find(rows)[entries[at]]
        name = feature_name(self.vocabulary, feature, self.encoding)
        return f"{describe_entry(rows, rows.values, entries, at)} of {name}"

    def wild_rows(self, rows: Rows) -> Mask:
        return rows_with(rows, self.sizes(rows) > self.limit)
