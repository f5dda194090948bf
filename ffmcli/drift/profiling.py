"""Makes a model's profile from windows of its training rows.

A date, a campaign or the weather lasts for some rows and then goes. Such a field is as likely to be
constant or new in a healthy day, and windows of consecutive rows show that where totals do not.
"""

from typing import TYPE_CHECKING

import numpy as np

from ffmcli.drift.measuring import FieldMeter, Figures, is_in, offset_figures
from ffmcli.model.model import Model
from ffmcli.model.profile import MOST_FIELDS, Profile
from ffmcli.native.idmap import scoped_ids
from ffmcli.rows.sample import Sample
from ffmcli.rows.vocabulary import Vocabulary, keys_of, numbered
from ffmcli.util.arrays import F32, F64, U64, UNKNOWN, Array

if TYPE_CHECKING:  # slow to import, and only for tables
    from ffmcli.encoding.encoding import Encoding

WINDOWS, WINDOW_ROWS, WINDOW_ENTRIES = 16, 400, 16_000
FEWEST_WINDOWS, FEWEST_WINDOW_ROWS = 8, 25
WANDERING, LEAST_WANDERING = 2, 0.2  # a window's commonest share: over that of all, and at least
MOST_VALUES, LEAST_SHARE = 32, 0.004  # of a field's common values


def window_shape(rows: int, entries_per_row: float) -> tuple[int, int]:
    """Return a window's rows, or 0 for none, and the distance from one's start to the next."""
    size = min(WINDOW_ROWS, rows // FEWEST_WINDOWS, int(WINDOW_ENTRIES / max(entries_per_row, 1)))
    return (size, max(rows // WINDOWS, size)) if size >= FEWEST_WINDOW_ROWS else (0, 1)


def counts_of(vocabulary: Vocabulary, ids: U64, fields: U64) -> Array:
    """How often training had each, or 0 if the model does not know it."""
    found = vocabulary.feature_map.find(keys_of(ids, fields, vocabulary.per_field_ids))[0]
    is_known = found != UNKNOWN
    counts = np.zeros(len(ids), np.int64)
    counts[is_known] = np.maximum(vocabulary.counts[found[is_known]], 1)
    return counts


def make_profile(
    sample: Sample, vocabulary: Vocabulary, all_rows: int, encoding: "Encoding | None"
) -> Profile | None:
    """None if there are too few rows, or too many fields. The vocabulary counted `all_rows`."""
    numbers, sizes = np.unique(sample.windows, return_counts=True)
    is_whole = (sizes >= FEWEST_WINDOW_ROWS // 2) & (2 * sizes >= sizes.max(initial=0))
    if is_whole.sum() < FEWEST_WINDOWS // 2 or not 0 < len(vocabulary.field_ids) <= MOST_FIELDS:
        return None
    meter, windows = FieldMeter(np.sort(vocabulary.field_ids), encoding), list[Figures]()
    for number in numbers[is_whole]:
        rows = sample.take(sample.windows == number)
        windows.append(meter.measure(rows, counts_of(vocabulary, rows.ids, rows.fields) > 0))

    def joined(member: str) -> Array:
        return np.concatenate([getattr(window, member) for window in windows])

    # These have an element for each value of each window.
    places, ids, shares = joined("places"), joined("ids"), joined("shares")
    fields, count, sizes = meter.field_ids[places], len(meter.field_ids), sizes[is_whole]
    window_of = np.repeat(np.arange(len(windows)), [len(window.ids) for window in windows])
    counts, totals = np.round(shares * sizes[window_of]), counts_of(vocabulary, ids, fields)
    _, values, firsts = numbered(scoped_ids(ids, fields))
    is_bin = is_in(ids, meter.bin_ids)

    # Had training lacked a window, the values that only it has would be unseen.
    only_here = np.bincount(places, joined("parts") * ((counts >= totals) & ~is_bin), count)
    unseen = np.mean([window.unseen for window in windows], axis=0) + only_here / len(windows)

    # Dates and campaigns are replaced: the last windows' values are not among the first ones'.
    quarter = len(windows) // 4
    is_early = np.bincount(values, window_of < quarter, len(firsts)) > 0
    late = np.where((window_of >= len(windows) - quarter) & ~is_bin, counts, 0)
    chances = -np.expm1(-(totals - counts).clip(0) * sizes[:quarter].sum() / all_rows)
    found, expected = (np.bincount(places, late * x, count) for x in (is_early[values], chances))
    turnover = 1 - (found + 2 * np.sqrt(found + 1)) / np.maximum(expected, 1)

    # The weather has another commonest value in each window, and may well have just one in a day.
    constant, overall = np.array([window.constant for window in windows]), np.zeros(count)
    np.maximum.at(overall, places[firsts], np.bincount(values, shares, len(firsts)) / len(windows))
    wanders = constant.mean(axis=0) > np.maximum(WANDERING * overall, LEAST_WANDERING)

    by_field = [
        np.max([window.empty for window in windows], axis=0),
        np.maximum(unseen, turnover),
        np.where(wanders, 1, constant.max(axis=0)),
    ]
    # A number may well leave one of its bins for a day.
    is_steady = (np.bincount(values, minlength=1)[values] == len(windows)) & ~is_bin
    order = np.flatnonzero(is_steady)[np.argsort(values[is_steady], kind="stable")]
    steady = order[:: len(windows)]
    common = commonest(fields[steady], ids[steady], shares[order].reshape(-1, len(windows)))
    usual = as_shares(np.column_stack(by_field))
    return Profile(meter.field_ids, usual, *common, offset_figures(sample))


def as_shares(values: F64) -> F32:
    return values.clip(0, 1).round(4).astype(np.float32)


def commonest(fields: U64, ids: U64, shares: F64) -> tuple[U64, F32]:
    """As `Profile.values` and `Profile.value_shares`, from each value's share in each window."""
    low = np.sort(shares, axis=1)[:, shares.shape[1] // 10]
    summary = as_shares(np.column_stack([shares.mean(axis=1), low]))
    order = np.lexsort((ids, -summary[:, 0], fields))
    ranks = np.arange(len(order)) - np.searchsorted(fields[order], fields[order])
    kept = order[(ranks < MOST_VALUES) & (summary[order, 1] >= LEAST_SHARE)]
    return np.column_stack([fields, ids])[kept], summary[kept]


def estimated_profile(model: Model, encoding: "Encoding") -> Profile | None:
    """Without windows, a table's model still knows how many of its cells were empty or rare."""
    columns, vocabulary = encoding.columns, model.vocabulary
    if not 0 < len(columns) <= MOST_FIELDS:
        return None
    fields = np.arange(len(columns), dtype=np.uint64)
    ids = np.array([UNKNOWN if each.missing is None else each.missing for each in columns], "u8")
    empty = counts_of(vocabulary, ids, fields) / max(model.labels.rows, 1)
    shares = np.column_stack([empty, [each.other_share for each in columns], np.ones(len(columns))])
    no_values = np.empty((0, 2), np.uint64), np.empty((0, 2), np.float32)
    return Profile(fields, as_shares(shares), *no_values, np.zeros(3))
