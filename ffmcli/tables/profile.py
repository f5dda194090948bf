"""One pass over a training table: what each column holds, counted on the training rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.encoding.conventions import only_shown, together
from ffmcli.encoding.spellings import LIST_SEPARATOR
from ffmcli.io.batching import ENCODING_COPIES
from ffmcli.native.cells import Reads
from ffmcli.options.options import ColumnOptions
from ffmcli.rows.splits import Split
from ffmcli.tables.cells import cell_keys, is_list
from ffmcli.tables.column_profile import (
    COUNTER_BYTES,
    COUNTER_COPIES,
    ColumnProfile,
)
from ffmcli.tables.counters import TextCounter
from ffmcli.tables.roles import Roles
from ffmcli.tables.skipping import marking_skipped, may_have_label_words, roles_to_count_again
from ffmcli.tables.table import Batch, Table
from ffmcli.util.errors import TrainingError, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import BYTES_PER_FEATURE
from ffmcli.util.workers import in_background

PIECES = 3  # in memory at once: one is counted, and two wait
DISTINCT_LABELS = 1 << 14
# Whole numbers that may be ids are counted one by one up to a limit between these, by the memory.
FEWEST_IDS, DISTINCT_IDS = 1 << 18, 1 << 22


@dataclass
class Profile:
    roles: Roles
    columns: dict[str, ColumnProfile]
    labels: TextCounter
    rows: int = 0

    def merge(self, other: "Profile") -> None:
        self.rows += other.rows
        self.labels.merge(other.labels)
        for name, column in self.columns.items():
            column.merge(other.columns[name])

    def finish(self, is_delimited: bool) -> None:
        """Decide what each column holds. One file's numbers have one decimal mark, so a column
        that does not show it takes that of the others."""
        for column in self.columns.values():
            column.settle()
        numeric = [each for each in self.columns.values() if each.reads == Reads.NUMBERS]
        beside = only_shown(together(each.shows for each in numeric)) if is_delimited else 0
        for column in self.columns.values():
            column.finish(beside if column.reads == Reads.NUMBERS else 0)


def take_profile(
    table: Table, roles: Roles, split: Split | None, options: ColumnOptions, listener: Listener
) -> Profile:
    affordable = options.memory_limit // (8 * COUNTER_BYTES * len(roles.features))
    limit = min(max(affordable, FEWEST_IDS), DISTINCT_IDS)
    columns = {
        name: ColumnProfile(name, role, limit, options) for name, role in roles.features.items()
    }
    profile, seen, values = Profile(roles, columns, TextCounter()), 0, "the table's distinct values"
    passed = 0  # rows, usable or not
    separators = {name: role.separator for name, role in roles.features.items() if role.separator}

    def pieces() -> Iterator[Batch]:
        for batch in marking_skipped(table, roles.wanted, roles, options):
            lists = (name for name, array in batch.columns.items() if is_list(array.type))
            split_by = dict.fromkeys(lists, LIST_SEPARATOR) | separators
            yield from batch.pieces(table.batching, PIECES, split_by)

    def claim(sizes: Mapping[str, int], advice: str = "") -> None:
        total = sum(sizes.values()) + (COUNTER_COPIES + ENCODING_COPIES) * profile.labels.text_bytes
        advice += f"--ignore {quoted(max(sizes, key=sizes.__getitem__, default=''))}"
        table.batching.claim(values, total, advice)

    for batch in in_background(lambda batch: batch, pieces(), 1, 2):
        positions, passed = passed + np.arange(batch.size), passed + batch.size
        if batch.ragged is not None and batch.ragged.any():
            positions = positions[~batch.ragged]
            whole = {name: array.filter(~batch.ragged) for name, array in batch.columns.items()}
            batch = replace(batch, columns=whole, size=int((~batch.ragged).sum()))
        if not batch.size:
            continue
        trains = np.ones(batch.size, bool)
        if roles.label:
            trains = cell_keys(labels := batch.cells(roles.label)) != 0
            if may_have_label_words(options) and len(profile.labels) < DISTINCT_LABELS:
                profile.labels.add(labels, trains)
        if split:
            numbers = np.arange(seen, seen + int(trains.sum()))
            trains[trains], seen = ~split(numbers, positions[trains]), seen + len(numbers)
        for column in columns.values():
            column.add(batch, trains)
        profile.rows += int(trains.sum())
        claim({name: each.counter_bytes() for name, each in columns.items()})
        # `claim` refuses nothing for a frame, or under a tiny limit, but the ids must still fit.
        sizes = {name: len(each.text) + len(each.numbers) for name, each in columns.items()}
        advice = f"--ignore {quoted(max(sizes, key=sizes.__getitem__, default=''))}"
        ids = BYTES_PER_FEATURE * sum(sizes.values())
        options.new_ledger().check(values, ids, advice, TrainingError)
        listener.progress("fitting", profile.rows, None)
    if decided := roles_to_count_again(roles, profile.labels, options):
        columns.clear()  # which frees their memory
        return take_profile(table, decided, split, options, listener)
    min_count = options.table_min_count
    sizes = {name: c.counter_bytes() + c.encoding_bytes(min_count) for name, c in columns.items()}
    claim(sizes, "raise --min-count, or ")
    return profile
