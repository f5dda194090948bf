"""From a training table's profile to its encoding."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ffmcli.encoding.cells import as_buffers
from ffmcli.encoding.columns import (
    DATE_ORDERS,
    DECIMALS,
    BinnedCategories,
    Bins,
    Categories,
    Column,
    FreeText,
    Lists,
    NumberedCategories,
    Numbers,
    ScaledNumbers,
    Times,
)
from ffmcli.encoding.conventions import SWAPPED, USUAL
from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.spellings import LIST_SEPARATOR
from ffmcli.model.model import Model
from ffmcli.native.cells import PARTS, CellType, ColumnEncoder, Reads, hash_cells
from ffmcli.options.options import ColumnOptions
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.tables import guessing
from ffmcli.tables.cells import Cells, buffers, cell_keys, from_buffers, matches, read_cells
from ffmcli.tables.column_profile import ColumnProfile
from ffmcli.tables.dialects import given_mark
from ffmcli.tables.labels import check_same_positive, fit_event_types, fit_label_words
from ffmcli.tables.profile import Profile
from ffmcli.tables.roles import Roles
from ffmcli.tables.table import Table
from ffmcli.tables.value_counts import ValueCounter, column_keys
from ffmcli.util.arrays import F64, I64, U64, Mask
from ffmcli.util.errors import DataError, quoted
from ffmcli.util.listeners import Listener

MOST_BINS, MOST_FINE_BINS = 32, 224
# With --boost, a column keeps its rare values if this share of new rows would have one of them.
# Each value costs a vector for every column, so their number is limited.
LEAST_RARE_HITS, MOST_RARE_VECTORS = 0.01, 4_000_000
MISSING_ID = 2**63  # while values are counted; no encoding has such an id
# The values of a number's bin and of its own feature. At 1 each, a quantity overfits by its many
# values, above all where a label is only a class; and below these, ids are learned too slowly.
CLASS_SHARES, NUMBER_SHARES = (0.7, 0.45), (0.6, 0.8)
RANKING_SHARES = (0.5, 1.0)  # an id is solved for alone only if its value is 1


def bin_edges(values: F64, counts: I64, bins: int, most: int) -> list[float]:
    """A bin starts at its edge. A very common value gets one bin, and the rest share the others."""
    if len(values) <= bins:
        return list(values[1:].tolist())
    common = np.zeros(len(values), bool)
    while True:
        share = counts[~common].sum() / (bins - common.sum())
        if not (counts[~common] > share).any():
            break
        common |= counts > share
    weights = np.minimum(counts, share)
    starts = np.flatnonzero(np.diff((np.cumsum(weights) - weights) // share)) + 1
    starts = np.union1d(starts, np.flatnonzero(common[1:]) + 1)
    while len(starts) >= most:  # common values cut short the bins before them
        sizes = np.add.reduceat(counts, np.append(0, starts))
        starts = np.delete(starts, np.argmin(sizes[:-1] + sizes[1:]))
    edges: list[float] = values[starts].tolist()
    return edges


def comparable_counts(column: Bins, profile: ColumnProfile) -> tuple[F64, I64]:
    """The column's distinct numbers, as its encoder tells them apart, and their counts."""
    values, counts = profile.numbers.result()
    values, groups = np.unique(column.comparable(values), return_inverse=True)
    return values, np.bincount(groups, counts).astype(np.int64)


def with_fine_bins(encoding: Encoding, profile: Profile) -> Encoding:
    """Divide each bin further, for trees. Its first part keeps its id."""
    ids, columns = itertools.count(encoding.next_id), []
    for column in encoding.columns:
        if isinstance(column, Bins):
            values, counts = comparable_counts(column, profile.columns[column.name])
            finer = map(column.shortest, bin_edges(values, counts, MOST_FINE_BINS, MOST_FINE_BINS))
            known = dict(zip(column.edges, column.bin_ids[1:], strict=True))
            edges = sorted({*known, *finer})
            later = (known[edge] if edge in known else next(ids) for edge in edges)
            column = replace(column, edges=edges, bin_ids=[column.bin_ids[0], *later])
        columns.append(column)
    return replace(encoding, columns=columns)


def new_text_column(profile: ColumnProfile) -> Column:
    name, role, (values, counts) = profile.name, profile.role, profile.text.result()
    is_filled = (counts > 0) & (cell_keys(values) != 0)
    values, counts = values.filter(is_filled), counts[is_filled]
    column: Column = Categories(name)
    if role.separator or (not role.kind and guessing.are_lists(values)):
        column = Lists(name, separator=role.separator or LIST_SEPARATOR)
        items = from_buffers(*column.encoder(0).split(*buffers(values))[:2])
        values = items.unique()
    elif not profile.are_categories and guessing.is_free_text(values, counts):
        return FreeText(name)
    return replace(column, match="cased") if guessing.case_matters(values) else column


def new_number_column(profile: ColumnProfile, options: ColumnOptions, ids: Iterator[int]) -> Column:
    name, kind, numbers = profile.name, profile.role.kind, profile.numbers
    values, counts = numbers.result()
    if kind and issubclass(kind, ScaledNumbers):
        mean, scale = 0.0, 1.0
        if profile.moments.weight:
            mean, scale = profile.moments.mean, math.sqrt(profile.moments.variance) or 1.0
        if not math.isfinite(mean + scale):
            raise DataError(f"column {quoted(name)} has values too large for --numeric")
        return kind(name, words="none", number_id=next(ids), mean=mean, scale=scale)
    is_counted = not (kind or numbers.dropped_bits)  # value by value
    if kind is Categories or (is_counted and guessing.are_categories(name, values, counts)):
        return NumberedCategories(name, words="any")
    plain = Bins(name, words="none" if kind else "plain")
    values, counts = comparable_counts(plain, profile)
    bins = min(MOST_BINS, max(round(math.sqrt(counts.sum()) / 2), 2))
    edges = [*map(plain.shortest, bin_edges(values, counts, bins, MOST_BINS))]
    bin_ids = list(itertools.islice(ids, len(edges) + 1))
    has_codes = matches(words_in(profile), "[0-9]").sum() > guessing.STRAY_SHARE * len(values)
    may_be_ids = has_codes or (numbers.whole and not guessing.are_quantities(name, values, counts))
    shares = CLASS_SHARES if options.task.is_classification else NUMBER_SHARES
    if options.task.ranks:  # nothing is pooled, so a time in seconds would have a feature a row
        may_be_ids, shares = may_be_ids and 2 * len(values) < counts.sum(), RANKING_SHARES
    recurs = counts.max(initial=0) >= options.table_min_count
    if is_counted and may_be_ids and recurs and len(values) > len(bin_ids):
        return BinnedCategories(name, edges=edges, bin_ids=bin_ids, shares=[*shares])
    return replace(plain, edges=edges, bin_ids=bin_ids)


def new_column(profile: ColumnProfile, options: ColumnOptions, ids: Iterator[int]) -> Column:
    """The kind, and all that does not change when training continues."""
    if profile.reads == Reads.NUMBERS:
        return new_number_column(profile, options, ids)
    return Times(profile.name) if profile.reads == Reads.TIMES else new_text_column(profile)


def words_in(profile: ColumnProfile) -> Cells:
    """Among numbers or times. Those of held-out rows are included."""
    values = profile.text.result()[0]
    reader = Bins("").reader if profile.reads == Reads.NUMBERS else Times("").reader
    return values.filter(read_cells(values, reader)["form"] != CellType.BLANK)


def with_conventions(column: Column, profile: ColumnProfile) -> Column:
    """With what this table showed about how its numbers or times are written."""
    if not isinstance(column, Numbers | Times):
        return column
    if matches(words_in(profile), "[0-9]").any():
        column = column.taking_codes()
    if isinstance(column, Times):
        names = {convention: name for name, convention in DATE_ORDERS.items()}
        return replace(column, date_order=names[profile.convention])
    # A later file's 1,234 stays in doubt unless training had commas. --decimal , goes by the file.
    is_shown = profile.convention == SWAPPED or (profile.convention and profile.has_commas)
    if is_shown and profile.given[Reads.NUMBERS] != SWAPPED:
        marks = {convention: mark for mark, convention in DECIMALS.items()}
        return replace(column, decimal=marks[profile.convention])
    return column


class FoundValues:
    """The features of a column's counted cells, as the encoder finds them in a stream: a known
    value has its id, and a new one its key."""

    def __init__(self, column: Column, profile: ColumnProfile) -> None:
        is_respelled = profile.as_spelled is None
        cells, counts = profile.as_spelled or profile.spellings(column.has_own_values)
        # Numbers that we spell again have a point, and all that depended on it are among them.
        self.convention = USUAL if is_respelled else profile.convention
        order = np.lexsort((cell_keys(cells), -counts))  # a value keeps its commonest spelling
        order = order[counts[order] > 0]
        self.cells, counts = cells.take(order), counts[order]
        column = replace(column, missing=MISSING_ID)
        self.encoder: ColumnEncoder
        self.encoder = column.encoder(0, PARTS) if isinstance(column, Times) else column.encoder(0)
        entries = self.encoder.encode(*buffers(self.cells), self.convention, True)[0]
        self.has_missing = bool((entries["id"] == MISSING_ID).any())
        entries = entries[~np.isin(entries["id"], np.array([MISSING_ID, *column.fixed_ids], "u8"))]
        self.keys, first, groups = np.unique(entries["id"], return_index=True, return_inverse=True)
        self.counts = np.bincount(groups, counts[entries["row"]], len(first)).astype(np.int64)
        self.rows = int(profile.numbers.result()[1].sum() + profile.text.result()[1].sum())
        self.first_rows = entries["row"][first]
        self.is_new: Mask = ~np.isin(self.keys, np.array(column.ids, np.uint64))

    def values(self, chosen: Mask) -> list[Any]:
        """Of new keys."""
        spellings: dict[int, Any] = {}
        cells = self.cells.take(np.unique(self.first_rows[chosen]))
        self.encoder.encode(*buffers(cells), self.convention, True, spellings)
        return [spellings[key] for key in self.keys[chosen].tolist()]


def useful_parts(column: Times, found: FoundValues, totals: I64, counter: ValueCounter) -> Mask:
    """Keep the parts of a time (hour, month...) that have varied, or that the column has."""
    values = dict(zip(column.ids, column.values, strict=True))
    values |= zip(found.keys[found.is_new].tolist(), found.values(found.is_new), strict=True)
    parts = np.array([column.part_of(values[key]) or "" for key in found.keys.tolist()], str)
    names, part_of = np.unique(parts, return_inverse=True)
    part_keys: U64 = column_keys(column.name, hash_cells(*as_buffers(names.tolist())))
    part_counts = np.bincount(part_of, found.counts, len(names)).astype(np.int64)
    part_totals = counter.totals(part_keys, part_counts)
    counter.keep(part_keys, part_totals)
    chosen = {*parts[totals < part_totals[part_of]].tolist(), *column.parts} - {""}
    return np.isin(parts, [*(chosen or names), ""])


def with_values(
    column: Column, found: FoundValues, min_count: int, ids: Iterator[int], counter: ValueCounter
) -> Column:
    """Give ids to the values that have become common enough."""
    totals = counter.totals(found.keys, found.counts)
    is_used = np.ones(len(totals), bool)
    if isinstance(column, Times):
        is_used = useful_parts(column, found, totals, counter)
    is_common = found.is_new & is_used & (totals >= min_count)
    is_waiting = found.is_new & ~is_common
    counter.keep(found.keys[is_waiting], totals[is_waiting])
    rare = int(found.counts[is_waiting & is_used].sum())
    entries = int(found.counts[is_used].sum()) if column.has_own_values else found.rows
    column = replace(column, other_share=round(rare / max(entries, 1), 4))
    # Sorted, so that ids do not depend on the order of the rows.
    values = found.values(is_common)
    numbers = sorted(value for value in values if not isinstance(value, str))
    words = sorted(value for value in values if isinstance(value, str))
    return column.grown([*numbers, *words], found.has_missing, bool(rare), ids)


def with_rare_values(encoding: Encoding, profile: Profile) -> Encoding:
    """Give ids to values that were seen once, for the statistics of --boost. One earlier row of a
    customer says little through a weight, but may say much through its label."""
    candidates = []
    for at, column in enumerate(encoding.columns):
        if column.lists_its_cells and column.other is not None:
            found = FoundValues(column, profile.columns[column.name])
            hits = 2 * np.count_nonzero(found.counts == 2)  # Good and Turing's estimate
            if hits >= LEAST_RARE_HITS * profile.rows and found.is_new.any():
                candidates.append((hits / found.is_new.sum(), at, found))
    ids, columns = itertools.count(encoding.next_id), list(encoding.columns)
    room = min(profile.rows, MOST_RARE_VECTORS // len(columns))
    for _, at, found in sorted(candidates, key=lambda candidate: -candidate[0]):
        if (count := int(found.is_new.sum())) <= room:
            room -= count
            values = sorted(found.values(found.is_new), key=str)
            columns[at] = columns[at].grown(values, False, False, ids)
    return replace(encoding, columns=columns)


def describe_column(column: Column) -> str:
    special = ("missing", column.missing), ("rare", column.other)
    extras = " and ".join(word for word, id in special if id is not None)
    return f"column {column.name}: {column.summary()}" + (f", plus {extras}" if extras else "")


def starting_encoding(
    table: Table, roles: Roles, profile: Profile, options: ColumnOptions, old: Encoding | None
) -> Encoding:
    names = table.names.names
    if old:
        if options.positive:
            check_same_positive(options.positive, old)
        renamed = replace(old, label=roles.label, weight=roles.weight, table_columns=names)
        return replace(renamed, out_of=roles.out_of or old.out_of, offset=roles.offset)
    decimal = options.decimal or "."
    labels, counts = profile.labels.result()
    words, event_types = [], {}
    if options.task.ranks and options.positive is not None:
        event_types = fit_event_types(labels, options, decimal)
    else:
        words = fit_label_words(roles.label, labels, counts, options, decimal)
    return Encoding(
        columns=[],
        task=options.task,
        label=roles.label,
        label_words=words,
        weight=roles.weight,
        table_columns=names,
        header=table.header,
        delimiter=table.delimiter,
        decimal=decimal,
        quote=given_mark(options, "quote"),
        escape=given_mark(options, "escape"),
        event_types=event_types,
        basket_separator=roles.basket_separator,
        out_of=roles.out_of,
        offset=roles.offset,
    )


def fit_encoding(
    table: Table,
    profile: Profile,
    options: ColumnOptions,
    listener: Listener,
    old: Encoding | None = None,
    model: Model | None = None,
) -> tuple[Encoding, RareCounts]:
    """The `old` encoding of a `model` keeps its ids, and grows. Also return the counts of the
    values that are still rare."""
    roles = profile.roles
    profile.finish(bool(table.delimiter))
    encoding = starting_encoding(table, roles, profile, options, old)
    ids = model.vocabulary.ids if model else np.empty(0, np.uint64)
    trained = set(ids[ids >= encoding.next_id].tolist())
    encoding = encoding.reserving(trained)
    new_ids = itertools.filterfalse(trained.__contains__, itertools.count(encoding.next_id))
    counter = ValueCounter(profile, model.rare if model else RareCounts())
    known, unique = {column.name: column for column in encoding.columns}, []
    for name in sorted(table.names.index - {*roles.wanted}):
        listener.note(f"column {name}: the rows' index, left out; --categorical would take it")
    for name, seen in profile.columns.items():
        if seen.reads == Reads.NUMBERS and not (len(seen.numbers) or seen.role.kind):
            listener.note(f"column {name}: empty, left out")  # as after a separator that ends lines
            continue
        column = with_conventions(known.get(name) or new_column(seen, options, new_ids), seen)
        found = FoundValues(column, seen)
        known[name] = with_values(column, found, options.table_min_count, new_ids, counter)
        listener.note(describe_column(known[name]))
        if not seen.role.kind and seen.numbers.whole and seen.numbers.dropped_bits:
            listener.note(
                f"column {name}: too many values to keep each; if they are ids, add --categorical"
            )
        if type(column) in (Categories, NumberedCategories) and guessing.is_unique(found.counts):
            unique.append(name)
    if not known:
        cause = (
            "every column but the label is" if profile.rows else "there are no labelled rows: it is"
        )
        raise DataError(f"{table.name}: {cause} empty")
    needed = table.names.several([*options.item, *options.key], "--item")
    for name in (name for name in unique if name not in needed and not roles.out_of):
        listener.warn(
            f"column {quoted(name)} is unique to nearly each row, so nothing can be learned from "
            "it; leave it out with --ignore"
        )
    return replace(encoding, columns=[*known.values()]), counter.result()
