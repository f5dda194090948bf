"""Chooses a factor for each feature's values, so that training sees entries of about size 1.

Steps and starting weights suit such entries. A raw count or a long list would make the steps too
long, or drown the other entries of a normalised row. The factors are powers of two, so they fold
into the saved weights exactly, and the model takes rows as they are.
"""

from dataclasses import dataclass

import numpy as np

from ffmcli.encoding.encoding import Encoding
from ffmcli.model.kinds import ModelKind
from ffmcli.model.model import Model
from ffmcli.model.settings import Settings
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.stats import DataStats
from ffmcli.training.wild_entries import field_name
from ffmcli.util.arrays import F32, F64, UNKNOWN, Mask
from ffmcli.util.errors import DataError

# Root mean squares of a feature's values, or of a field's length in a row, that are left alone.
SMALL, LARGE = 1 / 32, 5
LARGER = 2  # the same, in a list that is too long
LONG_LIST, LIST_SUM = 12, 2  # sums of a field's values in FFM: before scaling, and after
# Rows that are not normalised bear less, since a list's pairs grow with the square of its length.
CROWDED, CROWDED_WITHOUT_FIELDS = 8, 12  # sums of a list's squares before scaling
LIST_SQUARES = 2  # and after
TINY = 1e-6  # the sums of squares cannot tell smaller values apart
# Under --norm, entries that are in a twentieth of the rows drown those that are in half of them
# if they are so many times as large. Where the scales cannot be used, only the worse case stops.
FEW_ROWS, MANY_ROWS = 0.05, 0.5
DROWNING, HOPELESS = 8, 16
FEWEST_VALUES = 3
DOMINANT_SHARE = 0.9  # of the rows
OUTGROWN = 100  # a scaled feature's root mean square over all rows, which training cannot bear


@dataclass(frozen=True)
class ValueSums:
    """One run's entries, summed for each feature of a model's vocabulary."""

    vocabulary: Vocabulary
    rows: int
    counts: F64
    sums: F64
    squares: F64
    magnitudes: F64
    length_variance: float  # of the number of entries in a row
    weights: F64  # of the rows, in units of their mean weight

    @classmethod
    def of(cls, vocabulary: Vocabulary, stats: DataStats) -> "ValueSums":
        today, size = stats.vocabulary, len(vocabulary)
        rows, variance = stats.labels.rows, stats.length_variance
        are_plain = stats.unit_rows == rows and stats.weight_sums is None
        if are_plain and stats.entries == vocabulary.counts.sum():
            counts = vocabulary.counts.astype(np.float64)  # the usual case needs no look-up
            return cls(vocabulary, rows, counts, counts, counts, counts, variance, counts)
        features, _ = vocabulary.feature_map.find(today.keys)
        pools = vocabulary.pools[0]
        if vocabulary.has_fields and today.has_fields:
            pools = vocabulary.pools[vocabulary.field_map.find(today.field_ids)[0][today.fields]]
        features = np.minimum(np.where(features == UNKNOWN, pools, features), size)
        own_weights = today.counts.astype(np.float64)
        if stats.weight_sums is not None:
            own_weights = stats.weight_sums * (rows / stats.labels.weight)
        counts, weights, sums, squares, magnitudes = (
            np.asarray(np.bincount(features, each, size)[:size], np.float64)
            for each in (today.counts, own_weights, *stats.value_sums.T)
        )
        squares = np.maximum(squares, 0)
        return cls(vocabulary, rows, counts, sums, squares, magnitudes, variance, weights)

    @property
    def has_outlier(self) -> Mask:
        """Whether a feature is large only by one or two of its values."""
        is_large = self.squares > LARGE**2 * self.counts
        return np.asarray(is_large & (self.magnitudes**2 < FEWEST_VALUES * self.squares))

    def by_field(self, values: F64) -> F64:
        """For each feature, the total of its field."""
        fields = self.vocabulary.fields
        return np.asarray(np.bincount(fields, values)[fields])

    def lengths(self, scales: F64) -> F64:
        """For each feature, the root mean square of its field's length in a row."""
        return np.asarray(np.sqrt(self.by_field(self.squares * scales**2) / self.rows))


def nearest_inverse(sizes: F64) -> F64:
    return np.asarray(np.exp2(-np.round(np.log2(sizes))))


def size_scales(values: ValueSums, model: ModelKind, spares_pairs: bool = False) -> F64:
    """Scale values far from 1, and fields with long lists. A row without fields is one list.

    With `spares_pairs`, shorter lists are scaled too, and a row's other entries only if need be.
    """
    sizes = np.sqrt(values.squares / np.maximum(values.counts, 1))
    # Small values of rare features are usually meant as weights, as in a list of 1 / n.
    is_odd = (sizes > LARGE) | ((sizes < SMALL) & (values.counts >= MANY_ROWS * values.rows))
    scales = np.ones(len(sizes))
    scales[is_odd] = nearest_inverse(np.maximum(sizes[is_odd], TINY))
    if spares_pairs:
        # Before a whole list shrinks, see whether its larger values are what makes it long.
        is_larger = (values.lengths(scales) > LARGE) & (sizes > LARGER) & ~is_odd
        scales[is_larger] = nearest_inverse(sizes[is_larger])
        scales *= list_scales(values, scales)
    lengths = values.lengths(scales)
    is_long = lengths > LARGE
    if model.is_field_aware:
        # A list's vectors for one field grow together, and so act as their sum. At length 1
        # they would overfit every other field.
        sums = values.by_field(np.abs(values.sums) * scales) / values.rows
        is_long, lengths = is_long | (sums > LONG_LIST), np.maximum(lengths, sums / LIST_SUM)
    scales[is_long] *= nearest_inverse(lengths[is_long])
    return scales


def in_one_hot_blocks(values: ValueSums) -> Mask:
    """Find the ranges of ids, at either end of all, that have as many entries as there are rows.

    Rows without fields are usually numbered so: the users, then the items, then any lists.
    """
    order, found = np.argsort(values.vocabulary.ids), np.zeros(len(values.counts), bool)
    for features in (order, order[::-1]):
        totals = np.cumsum(values.counts[features])
        ends = np.arange(1, totals[-1] // values.rows + 1) * values.rows
        whole_blocks = np.argmin(np.append(np.isin(ends, totals), False))
        found[features[totals <= whole_blocks * values.rows]] = True
    return found


def crowding_scales(entries: F64, squares: F64, length_variance: float, crowded: float) -> F64:
    """Return a factor for each list, from its mean number of entries and sum of squares."""
    # An uneven list counts as long as it is for its mean entry. Only the variance of whole rows
    # is known, so the lists share it.
    squares = squares * (1 + length_variance / (np.square(entries).sum() or 1))
    factors, is_crowded = np.ones(len(entries)), squares > crowded
    factors[is_crowded] = nearest_inverse(np.sqrt(squares[is_crowded] / LIST_SQUARES))
    return factors


def list_scales(values: ValueSums, scales: F64) -> F64:
    """Return further factors, so that the lists' pairs leave room for those of other entries."""
    lists, crowded = values.vocabulary.fields, CROWDED
    if values.vocabulary.has_fields:
        is_listed = values.by_field(values.counts) > values.rows
    else:
        in_blocks, crowded = in_one_hot_blocks(values), CROWDED_WITHOUT_FIELDS
        is_listed = ~in_blocks & (values.counts < MANY_ROWS * values.rows) & in_blocks.any()
    factors, own = np.ones(len(scales)), lists[is_listed]
    entries, squares = (
        np.bincount(own, each[is_listed]) / values.rows
        for each in (values.counts, values.squares * scales**2)
    )
    factors[is_listed] = crowding_scales(entries, squares, values.length_variance, crowded)[own]
    return factors


def drowning_features(values: ValueSums, scales: F64, ratio: float) -> Mask:
    """Find the features that would leave little of a row's length to its other entries."""
    if scales.min() == scales.max():
        return np.zeros(len(scales), bool)
    levels, numbers = np.unique(scales, return_inverse=True)
    entries_from_smallest = np.cumsum(np.bincount(numbers, values.counts)[::-1])
    is_enough = entries_from_smallest >= MANY_ROWS * values.rows
    found = (scales * ratio <= levels[::-1][np.argmax(is_enough)]) & ~values.has_outlier
    if not is_enough.any() or values.counts[found].sum() < FEW_ROWS * values.rows:
        found[:] = False
    return np.asarray(found)


def redundant_features(values: ValueSums) -> Mask:
    """A feature with one value in all rows says nothing that the bias does not. Nor does one that
    nearly all rows have, if the others have another feature in its field.

    In FM its vector would stand in for the linear terms, and the priors would then shrink the
    vectors of all other features, and their pairs with them.
    """
    counts, rows = values.counts, values.rows
    found = counts >= DOMINANT_SHARE * rows
    if not found.any():
        return found
    found &= np.isclose(values.sums**2, counts * values.squares, rtol=1e-9, atol=0)
    is_whole = counts == rows
    if values.vocabulary.has_fields:
        is_whole |= values.by_field(counts) == rows
    found &= is_whole
    if np.array_equal(found, counts > 0):  # nothing else is there to learn from
        found[:] = False
    return found


def has_redundant_vectors(settings: Settings) -> bool:
    model = settings.model
    is_fm = model.has_pairs and not model.is_field_aware
    return is_fm and settings.linear and settings.solver.takes_steps


def choose_scales(values: ValueSums, settings: Settings, old: Model | None) -> F32 | None:
    """A scale of 0 leaves a feature out. None stands for all 1."""
    # A normalised row's length comes from its raw values, so only 0 and 1 could be folded.
    scales, model = np.ones(len(values.counts)), settings.model
    if not settings.norm:
        scales = size_scales(values, model, model.has_pairs and settings.solver.takes_steps)
    left_out = np.zeros(len(scales), bool)
    if has_redundant_vectors(settings):
        left_out = redundant_features(values)
    if old:
        before = np.full(len(scales), np.nan)
        places, _ = values.vocabulary.feature_map.find(old.vocabulary.keys)
        kept = places != UNKNOWN
        before[places[kept]] = 1 if old.scales is None else old.scales[kept]
        scales = np.where(before > 0, before, scales)
        left_out &= before == 0  # a day's own date is constant too, but holds that day's effect
    scales[left_out] = 0
    return None if (scales == 1).all() else scales.astype(np.float32)


def squared_length(values: ValueSums, scales: F32 | None, norm: bool) -> float:
    """Return the mean squared length of a row, as training sees it."""
    total = values.squares.sum() if norm else values.rows
    return float(scaled_squares(values, scales).sum() / total) if total else 1


def scaled_squares(values: ValueSums, scales: F32 | None) -> F64:
    if scales is None:
        return values.squares
    return np.asarray(values.squares * np.square(scales, dtype=np.float64))


def check_not_drowned(
    values: ValueSums, sizes: F64, encoding: Encoding | None, continues: bool
) -> None:
    """Refuse drowning values, in a model that must normalise its rows."""
    found = np.flatnonzero(drowning_features(values, sizes, HOPELESS))
    if not len(found):
        return
    place = field_name(values.vocabulary, found[np.argmax(values.squares[found])], encoding)
    cure = "leave out --norm, and training will scale them"
    if continues:
        cure = "the model being continued has --norm, so scale them, or train anew without --init"
    raise DataError(
        f"the values in {place} are so large or so many that they would drown the other "
        f"entries of a normalised row; {cure}"
    )


def check_not_wild(stats: DataStats, norm: bool) -> None:
    """Refuse wild values. A few do no harm in rows that are normalised."""
    for each in stats.wild_entries:
        if each.found.is_code or not norm:
            raise DataError(f"{each.finding}; {each.found.cure}")


def outgrown_field(values: ValueSums, scales: F32 | None, encoding: Encoding | None) -> str | None:
    """Name a field whose values are far too large for the scales of a model being continued."""
    squares = scaled_squares(values, scales)
    if squares.max(initial=0) <= OUTGROWN**2 * values.rows:
        return None
    return field_name(values.vocabulary, int(np.argmax(squares)), encoding)
