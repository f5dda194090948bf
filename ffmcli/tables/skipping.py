"""Finds the rows that --on-error skip will leave out, before the encoding is fitted to them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ffmcli.encoding.columns import DECIMALS
from ffmcli.encoding.conventions import SWAPPED
from ffmcli.encoding.counts import as_rates
from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.labels import Labels
from ffmcli.native.cells import CellType
from ffmcli.options.options import ColumnOptions
from ffmcli.rows.rows import Rows
from ffmcli.tables.cells import read_numbers
from ffmcli.tables.counters import TextCounter
from ffmcli.tables.labels import fit_label_words, read_base_scores, read_labels, read_weights
from ffmcli.tables.roles import Roles
from ffmcli.tables.table import Batch, Table
from ffmcli.util.arrays import Mask
from ffmcli.util.errors import DataError


def lenient(batch: Batch, options: ColumnOptions) -> int:
    """The columns that decide on 1,234 are not at hand, so it counts as a good number."""
    return DECIMALS[options.decimal or batch.decimal]


def have_bad_cells(batch: Batch, roles: Roles, options: ColumnOptions) -> Mask:
    """The rows that could not be read, or have a bad weight or offset, or a misplaced word."""
    rows = no_rows()
    rows.reject(np.zeros(batch.size, bool) if batch.ragged is None else batch.ragged, str)
    if roles.weight:
        read_weights(batch, rows, roles.weight, None, lenient(batch, options))
    if roles.offset:
        read_base_scores(batch, rows, roles.offset, options.task, lenient(batch, options))
    for name in roles.only_numbers:
        rows.reject(read_numbers(batch.cells(name), batch.decimal).forms == CellType.OTHER, str)
    return np.zeros(batch.size, bool) if rows.bad is None else rows.bad


def have_bad_labels(batch: Batch, roles: Roles, options: ColumnOptions) -> Mask:
    task, words = options.task, roles.label_words
    if (
        not roles.label
        or roles.has_event_types
        or (words is None and may_have_label_words(options))
    ):
        return np.zeros(batch.size, bool)
    known = Encoding([], task, roles.label, words or [], None, [], True, None, batch.decimal)
    rows = no_rows()
    if roles.out_of:
        bad = np.ones(batch.size, bool)
        for convention in {lenient(batch, options), 0 if options.decimal else SWAPPED}:
            rows.bad, cells = None, batch.cells(roles.out_of)
            rows.labels = counts = read_labels(batch, rows, Labels(known), convention)
            as_rates(
                rows, read_numbers(cells, batch.decimal, convention).values, roles.out_of, task
            )
            bad &= np.isnan(counts) if rows.bad is None else np.isnan(counts) | rows.bad
        return bad
    labels = read_labels(batch, rows, Labels(known), 0)
    return np.isnan(labels) | task.bad_labels(labels, ())[0]


def may_have_label_words(options: ColumnOptions) -> bool:
    return options.task.is_classification or options.task.has_positive_class


def roles_to_count_again(roles: Roles, labels: TextCounter, options: ColumnOptions) -> Roles | None:
    """Only the counts of all labels show which are bad. If some are, those rows were counted."""
    if options.on_error != "skip" or roles.label_words is not None or not len(labels):
        return None
    (cells, counts), decimal = labels.result(), options.decimal or "."
    try:
        words = fit_label_words(roles.label, cells, counts, options, decimal)
    except DataError:  # fitting reports it, from all parts of the table
        return None
    decided = replace(roles, label_words=words)
    distinct = Batch({roles.label: cells}, len(cells), str, decimal)
    return decided if (have_bad_labels(distinct, decided, options) & (counts > 0)).any() else None


def no_rows() -> Rows:
    """Somewhere for the readers of labels and weights to mark bad rows."""
    nothing: Any = np.empty(0)
    return Rows(nothing, nothing, None, nothing)


def marking_skipped(
    table: Table, wanted: Sequence[str], roles: Roles, options: ColumnOptions
) -> Iterator[Batch]:
    """Yield the table's batches, in which the rows to be skipped count as unreadable."""
    if options.on_error != "skip":
        yield from table.batches(wanted)
        return
    judged = [*roles.special, *roles.only_numbers]
    for batch in table.batches(list(dict.fromkeys([*wanted, *judged]))):
        skipped = have_bad_cells(batch, roles, options) | have_bad_labels(batch, roles, options)
        yield replace(batch, ragged=skipped)
