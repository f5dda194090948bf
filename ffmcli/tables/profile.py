"""One pass over a training table: what each column holds, counted on the training rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.encoding.encoding import VALUE_KINDS
from ffmcli.encoding.spellings import LIST_SEPARATOR
from ffmcli.native.cells import CellType
from ffmcli.options.options import ColumnOptions
from ffmcli.rows.splits import Split
from ffmcli.tables import times
from ffmcli.tables.cells import Cells, cell_keys, is_list, read_numbers, split_cells
from ffmcli.tables.counters import NumberCounter, TextCounter
from ffmcli.tables.guessing import named_like_id
from ffmcli.tables.roles import Role, Roles
from ffmcli.tables.table import Batch, Table
from ffmcli.util.arrays import Mask
from ffmcli.util.errors import TrainingError, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import BYTES_PER_FEATURE
from ffmcli.util.moments import Moments
from ffmcli.util.workers import in_background

PIECES = 3  # in memory at once: one is counted, and two wait
DISTINCT_WHOLE, DISTINCT_FRACTIONS = 1 << 18, 1 << 14
DISTINCT_IDS = 1 << 22  # whole numbers that may be ids are counted up to this, if memory allows
LISTS = Role("multi", LIST_SEPARATOR, "text")
# Bytes for a distinct value, and copies of its text: in a counter, and then in an encoding, which
# is Python objects, JSON and an index. One wide character makes Python's whole string wide.
COUNTER_BYTES, COUNTER_COPIES, STAMP_BYTES = 96, 3, 256
ENCODING_BYTES, ENCODING_COPIES, WIDE_ENCODING_COPIES = 192, 5, 14


class ColumnProfile:
    """A column counts as numbers until a cell says otherwise, then as times, then as text."""

    def __init__(self, name: str, role: Role, whole_limit: int) -> None:
        self.name, self.role, self.reads = name, role, role.reads or "number"
        self.started = self.has_values = False
        self.misjudged = False  # it turned out to be text after cells were counted otherwise
        self.missing, self.moments, self.text = 0, Moments(), TextCounter()
        exact = role.kind in VALUE_KINDS or (not role.kind and named_like_id(name))
        whole_limit = DISTINCT_WHOLE if role.kind else whole_limit
        self.numbers = NumberCounter(*() if exact else (whole_limit, DISTINCT_FRACTIONS))
        self.stamps, self.orders = NumberCounter(), {"dmy", "mdy"}
        self.depends_on_order = ""  # a date that needs --date-order, as an example

    def add(self, batch: Batch, trains: Mask) -> None:
        if not self.role.kind and is_list(batch.columns[self.name].type):
            self.role, self.reads, self.misjudged = LISTS, "text", self.started
        cells = batch.cells(self.name, self.role.separator)
        if self.reads == "number" and not self.add_numbers(cells, batch.decimal, trains):
            self.reads = "text" if self.has_values or self.role.kind else "time"
            self.misjudged = self.started and self.reads == "text"
        if self.reads == "time" and not self.add_times(cells, trains):
            self.reads, self.misjudged = "text", self.started
        if self.reads == "text" and not self.misjudged:
            if self.role.separator:
                cells, rows = split_cells(cells, self.role.separator)
                trains = trains[rows]
            self.text.add(cells, trains)
        self.started = True

    def add_numbers(self, cells: Cells, decimal: str, trains: Mask) -> bool:
        numbers = read_numbers(cells, decimal, self.role.kind not in ("", *VALUE_KINDS))
        if not self.role.reads and numbers.forms.max() >= CellType.CODE:
            return False
        present = ~np.isnan(numbers.values)
        values = numbers.values[present & trains]
        self.has_values |= bool(present.any())
        self.missing += int(trains.sum()) - len(values)
        self.numbers.add(values)
        if self.role.kind == "numeric":
            self.moments += Moments.of(values, np.ones(len(values)))
        return True

    def add_times(self, cells: Cells, trains: Mask) -> bool:
        if not self.role.reads and (times.read_stamps(cells[:64]) == times.UNREADABLE).any():
            return False  # most text shows at once
        stamps = times.read_stamps(cells)
        self.orders &= set(times.possible_orders(stamps))
        if not self.role.reads and ((stamps == times.UNREADABLE).any() or not self.orders):
            return False
        if (undecided := times.depends_on_order(stamps)).any():
            self.depends_on_order = cells[int(np.argmax(undecided))].as_py()
        self.has_values = True
        self.missing += int((trains & (stamps < 0)).sum())
        self.stamps.add(stamps[trains & (stamps >= 0)].astype(np.float64))
        return True

    def counter_bytes(self) -> int:
        values = len(self.text) + len(self.numbers) + len(self.stamps)
        return COUNTER_BYTES * values + COUNTER_COPIES * self.text.text_bytes

    def encoding_bytes(self, min_count: int) -> int:
        values, text = self.text.common(min_count)
        if self.role.kind not in ("binned", "numeric", "raw-numeric"):
            values += self.numbers.common(min_count)
        copies = ENCODING_COPIES if self.text.is_ascii else WIDE_ENCODING_COPIES
        return ENCODING_BYTES * values + copies * text

    def merge(self, other: "ColumnProfile") -> None:
        readings = {each.reads for each in (self, other) if each.has_values or each.reads == "text"}
        self.orders &= other.orders
        agreed = len(readings) <= 1 and (self.reads == other.reads or "text" not in readings)
        self.misjudged |= other.misjudged or not agreed or self.role != other.role
        self.role = LISTS if other.role == LISTS else self.role
        self.reads = "text" if self.misjudged else next(iter(readings), self.reads)
        self.has_values |= other.has_values
        self.depends_on_order = self.depends_on_order or other.depends_on_order
        self.missing, self.moments = self.missing + other.missing, self.moments + other.moments
        self.text.merge(other.text)
        self.numbers.merge(other.numbers)
        self.stamps.merge(other.stamps)


@dataclass
class Profile:
    columns: dict[str, ColumnProfile]
    labels: TextCounter
    rows: int = 0

    def merge(self, other: "Profile") -> None:
        self.rows += other.rows
        self.labels.merge(other.labels)
        for name, column in self.columns.items():
            column.merge(other.columns[name])

    def corrected(self, roles: Roles) -> Roles | None:
        """Roles for a second pass, if the first misjudged a column."""
        again = {
            name: replace(column.role, reads="text")
            for name, column in self.columns.items()
            if column.misjudged
        }
        return replace(roles, features=roles.features | again) if again else None


def take_profile(
    table: Table, roles: Roles, split: Split | None, options: ColumnOptions, listener: Listener
) -> Profile:
    affordable = options.memory_limit // (8 * COUNTER_BYTES * len(roles.features))
    limit = min(max(affordable, DISTINCT_WHOLE), DISTINCT_IDS)
    columns = {name: ColumnProfile(name, role, limit) for name, role in roles.features.items()}
    profile, seen, values = Profile(columns, TextCounter()), 0, "the table's distinct values"
    passed = 0  # rows, usable or not
    separators = {name: role.separator for name, role in roles.features.items() if role.separator}

    def pieces() -> Iterator[Batch]:
        for batch in table.batches(roles.wanted):
            lists = (name for name, array in batch.columns.items() if is_list(array.type))
            split_by = dict.fromkeys(lists, LIST_SEPARATOR) | separators
            yield from batch.pieces(table.budget, PIECES, split_by)

    def claim(sizes: Mapping[str, int], advice: str = "") -> None:
        total = sum(sizes.values()) + (COUNTER_COPIES + ENCODING_COPIES) * profile.labels.text_bytes
        total += STAMP_BYTES * max((len(each.stamps) for each in columns.values()), default=0)
        advice += f"--ignore {quoted(max(sizes, key=sizes.__getitem__, default=''))}"
        table.budget.claim(values, total, advice)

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
            may_be_words = options.task.is_classification or options.task.has_positive_class
            if may_be_words and len(profile.labels) < DISTINCT_FRACTIONS:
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
    min_count = options.table_min_count
    sizes = {name: c.counter_bytes() + c.encoding_bytes(min_count) for name, c in columns.items()}
    claim(sizes, "raise --min-count, or ")
    return profile
