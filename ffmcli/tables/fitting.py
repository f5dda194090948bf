"""From a training table's profile to its encoding."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ffmcli.encoding.encoding import BOTH, VALUE_KINDS, Column, Encoding
from ffmcli.encoding.time_spellings import PARTS, format_code
from ffmcli.model.model import Model
from ffmcli.options.options import ColumnOptions
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.tables import guessing, times
from ffmcli.tables.cells import TEXT, cell_keys, to_numpy
from ffmcli.tables.dialects import given_mark
from ffmcli.tables.labels import fit_label_words
from ffmcli.tables.profile import ColumnProfile, Profile
from ffmcli.tables.roles import Roles, read_roles
from ffmcli.tables.table import Table
from ffmcli.tables.value_counts import ValueCounter, count_keys
from ffmcli.util.arrays import F64, I64, Mask
from ffmcli.util.errors import DataError, OptionError, counted, quoted
from ffmcli.util.listeners import Listener

MOST_BINS = 32
# The values of a number's bin and of its own feature. At 1 each, a quantity overfits by its many
# values, above all where a label is only a class; and below these, ids are learned too slowly.
CLASS_SHARES, NUMBER_SHARES = (0.7, 0.45), (0.6, 0.8)
RANKING_SHARES = (0.5, 1.0)  # an id is solved for alone only if its value is 1


def bin_edges(values: F64, counts: I64) -> list[float]:
    """A bin starts at its edge. A very common value gets one bin, and the rest share the others."""
    bins = min(MOST_BINS, max(round(math.sqrt(counts.sum()) / 2), 2))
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
    while len(starts) >= MOST_BINS:  # common values cut short the bins before them
        sizes = np.add.reduceat(counts, np.append(0, starts))
        starts = np.delete(starts, np.argmin(sizes[:-1] + sizes[1:]))
    edges: list[float] = values[starts].tolist()
    return edges


def new_column(profile: ColumnProfile, options: ColumnOptions, new_ids: Iterator[int]) -> Column:
    """The kind, and all that does not change when training continues."""
    name, role = profile.name, profile.role
    if profile.reads != "number":
        kind = "time" if profile.reads == "time" else role.kind or "categorical"
        return Column(name, kind, separator=role.separator)
    values, counts = profile.numbers.result()
    if role.kind == "categorical" or (
        not role.kind
        and not profile.numbers.dropped_bits
        and guessing.are_categories(name, values, counts)
    ):
        return Column(name, "categorical", numbers=profile.has_values)
    kind, mean, scale = role.kind or "binned", 0.0, 1.0
    edges = bin_edges(values, counts) if kind == "binned" else []
    if kind == "numeric" and profile.moments.weight:
        mean, scale = profile.moments.mean, math.sqrt(profile.moments.variance) or 1.0
        if not math.isfinite(mean + scale):
            raise DataError(f"column {quoted(name)} has values too large for --numeric")
    ids = list(itertools.islice(new_ids, len(edges) + 1))
    may_be_ids = profile.numbers.whole and profile.numbers.common(options.table_min_count)
    shares = CLASS_SHARES if options.task.is_classification else NUMBER_SHARES
    if not options.task.pools_rare_values:  # a time in seconds would have a feature a row
        may_be_ids, shares = may_be_ids and 2 * len(values) < counts.sum(), RANKING_SHARES
    if not role.kind and may_be_ids and len(values) > len(ids):
        return Column(name, BOTH, True, edges=edges, bin_ids=ids, shares=[*shares])
    return Column(name, kind, True, bool(role.kind), edges, ids, mean=mean, scale=scale)


def date_order(column: Column, profile: ColumnProfile, given: str | None) -> str | None:
    if given or not profile.depends_on_order:
        return given or column.date_order
    if len(profile.orders) == 1:
        return next(iter(profile.orders))
    if not column.date_order:
        raise DataError(
            f"column {quoted(column.name)}: in {quoted(profile.depends_on_order)} either the day "
            "or the month comes first; add --date-order dmy or --date-order mdy"
        )
    return column.date_order


def counted_values(column: Column, profile: ColumnProfile) -> tuple[Any, I64, int]:
    """An Arrow array of the values, their counts, and the number of missing cells."""
    if profile.reads == "time":
        stamps, counts = profile.stamps.result()
        codes = times.part_codes(stamps.astype(np.int64), column.date_order)
        distinct, groups = np.unique(codes.ravel(), return_inverse=True)
        totals = np.bincount(groups, np.repeat(counts, codes.shape[1])).astype(np.int64)
        names = [format_code(code) for code in distinct[distinct >= 0].tolist()]
        return pa.array(names, TEXT), totals[distinct >= 0], profile.missing
    if profile.reads == "number":
        numbers, counts = profile.numbers.result()
        return pa.array(numbers), counts, profile.missing
    values, counts = profile.text.result()
    filled = cell_keys(values) != 0
    return values.filter(filled), counts[filled], int(counts[~filled].sum())


def useful_parts(column: Column, values: Any, counts: I64, counter: ValueCounter) -> Mask:
    """Keep the parts of a time (hour, month...) that have varied, or that the column has."""
    parts = np.array([value.split()[0] for value in values.to_pylist()], str)
    names, part_of = np.unique(parts, return_inverse=True)
    part_keys = count_keys(column.name, pa.array(names.tolist(), TEXT))
    keys = count_keys(column.name, values)
    part_counts = np.bincount(part_of, counts, len(names)).astype(np.int64)
    part_totals, totals = counter.totals(part_keys, part_counts), counter.totals(keys, counts)
    chosen = {*parts[totals < part_totals[part_of]].tolist(), *column.time_parts}
    useful = np.isin(parts, list(chosen or names))
    counter.keep(part_keys, part_totals)
    counter.keep(keys[~useful], totals[~useful])
    return useful


def add_values(
    column: Column,
    profile: ColumnProfile,
    min_count: int,
    ids: Iterator[int],
    counter: ValueCounter,
) -> tuple[Column, I64]:
    """Give ids to the values that have become common enough. Also return this table's counts."""
    counts, missing, common, rare = np.empty(0, np.int64), profile.missing, [], 0
    if column.kind in VALUE_KINDS:
        values, counts, missing = counted_values(column, profile)
        if column.kind == "time":
            useful = useful_parts(column, values, counts, counter)
            values, counts = values.filter(useful), counts[useful]
        keys = count_keys(column.name, values)
        totals = counter.totals(keys, counts)
        new = ~to_numpy(pc.is_in(values, pa.array(column.values, values.type)))
        still_rare = new & (totals < min_count)
        counter.keep(keys[still_rare], totals[still_rare])
        values, rare = values.filter(new & ~still_rare), int(counts[still_rare].sum())
        # Sorted, as numbers are already, so that ids do not depend on the order of the rows.
        common = (values if column.numbers else values.sort()).to_pylist()
        column = replace(column, other_share=round(rare / max(int(counts.sum()), 1), 4))
    column.grow(common, bool(missing), bool(rare), ids)
    return column, counts


def describe_column(column: Column) -> str:
    size = counted(len(column.ids), "bin" if column.kind == "binned" else "value")
    size += f" and {counted(len(column.bin_ids), 'bin')}" * bool(column.bin_ids)
    parts = [part for part in PARTS if part in column.time_parts]
    extras = [
        word for word, id in (("missing", column.missing), ("rare", column.other)) if id is not None
    ]
    return (
        f"column {column.name}: {column.kind}" + f" ({', '.join(parts)})" * bool(parts)
        + f", {size}"
        + f", plus {' and '.join(extras)}" * bool(extras)
    )  # fmt: skip


def fit_encoding(
    table: Table,
    profile_of: Callable[[Roles], Profile],
    options: ColumnOptions,
    listener: Listener,
    model: Model | None = None,
) -> tuple[Encoding, RareCounts]:
    """The encoding of a `model` keeps its ids, and grows. Also return the rare values' counts."""
    old = Encoding.from_json(model.encoding, "the model") if model and model.encoding else None
    roles, decimal = read_roles(table.names, options, old), options.decimal or "."
    profile = profile_of(roles)
    if corrected := profile.corrected(roles):
        profile = profile_of(corrected)
    if old:
        if options.positive and old.label_words and options.positive != old.label_words[-1]:
            raise OptionError(f"the model's positive label is {quoted(old.label_words[-1])}")
        encoding = replace(
            old, label=roles.label, weight=roles.weight, table_columns=table.names.names
        )
    else:
        words = fit_label_words(roles.label, *profile.labels.result(), options, decimal)
        encoding = Encoding(
            [], options.task, roles.label, words, roles.weight, table.names.names, table.header,
            table.delimiter, decimal, given_mark(options, "quote"), given_mark(options, "escape"),
        )  # fmt: skip
    ids = model.vocabulary.ids if model else np.empty(0, np.uint64)
    trained = set(ids[ids >= encoding.next_id].tolist())
    encoding.reserve(trained)
    new_ids = itertools.filterfalse(trained.__contains__, itertools.count(encoding.next_id))
    counter, warnings = ValueCounter(profile, model.rare if model else RareCounts()), []
    known = {column.name: column for column in encoding.columns}
    for name in sorted(table.names.index - {*roles.wanted}):
        listener.note(f"column {name}: the rows' index, left out; --categorical would take it")
    for name, seen in profile.columns.items():
        if seen.reads == "number" and not (seen.has_values or seen.role.kind):
            listener.note(f"column {name}: empty, left out")  # as after a separator that ends lines
            continue
        column = known.get(name) or new_column(seen, options, new_ids)
        if column.kind == "time":
            column = replace(column, date_order=date_order(column, seen, options.date_order))
        column, counts = add_values(column, seen, options.table_min_count, new_ids, counter)
        known[name] = column
        listener.note(describe_column(column))
        misread = None
        if not seen.role.kind and seen.reads == "text":
            values = seen.text.result()[0]
            misread = guessing.numbers_as_text(name, values, decimal)
            misread = misread or guessing.times_as_text(name, values)
            warnings += [misread, guessing.near_duplicates(name, values)]
        if not seen.role.kind and seen.numbers.whole and seen.numbers.dropped_bits:
            listener.note(
                f"column {name}: too many values to keep each; if they are ids, add --categorical"
            )
        if column.kind == "categorical" and guessing.is_unique(counts) and not misread:
            warnings.append(
                f"column {quoted(name)} is unique to nearly each row, so nothing can be learned "
                "from it; leave it out with --ignore"
            )
    if not known:
        cause = (
            "every column but the label is" if profile.rows else "there are no labelled rows: it is"
        )
        raise DataError(f"{table.name}: {cause} empty")
    for warning in filter(None, warnings):
        listener.warn(warning)
    fitted = replace(encoding, columns=[*known.values()])
    if fitted.reads_parquet_in_utc and not encoding.reads_parquet_in_utc:
        fitted.local_hours = True
    return fitted, counter.result()
