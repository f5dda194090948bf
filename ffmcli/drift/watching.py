"""Samples rows as they pass, and warns of each change once."""

from dataclasses import dataclass, field

import numpy as np

from ffmcli.drift.changes import Change, Drift, warn_of
from ffmcli.drift.reference import Reference
from ffmcli.rows.rows import Rows
from ffmcli.rows.sample import Sample
from ffmcli.rows.splits import hashed
from ffmcli.util.arrays import F64, I64, Mask
from ffmcli.util.listeners import Listener

SAMPLED_ROWS = 1000  # of each stretch. The first one has no others.
STRETCH_ROWS = 5000
# Many rows in large blocks are bulk, which must not be slowed, so its stretches are longer.
STRETCH_BLOCKS, STRETCH_SHARE, MOST_STRETCH_ROWS = 16, 1 / 4, 100_000
MOST_ENTRIES, THINNING = 1 << 17, 1.25  # of the sample, whose measuring takes 100 bytes an entry
QUIET_STRETCHES = 3  # after which a change is over, and would be named again


@dataclass
class Alerts:
    """The changes that were named and still last. They outlive a model that is reloaded."""

    lasting: dict[str, Change] = field(default_factory=dict)  # by field
    quiet: dict[str, int] = field(default_factory=dict)  # stretches since each was last found

    def new_among(self, changes: list[Change]) -> list[Change]:
        new = []
        self.quiet = {name: count + 1 for name, count in self.quiet.items()}
        for change in changes:
            known = self.lasting.get(change.field)
            if not known or (known.values and change.values - known.values):
                new.append(change)
                values = change.values | (known.values if known else frozenset())
                self.lasting[change.field] = Change(change.field, change.kind, "", values)
            self.quiet[change.field] = 0
        for name in [name for name, count in self.quiet.items() if count >= QUIET_STRETCHES]:
            del self.lasting[name], self.quiet[name]
        return new


class Watch:
    """With `alerts`, the rows may never end, and each stretch of them is judged by itself.
    Else they are judged together, and the stretches double in length."""

    def __init__(self, reference: Reference, alerts: Alerts | None = None) -> None:
        self.reference, self.alerts = reference, alerts
        self.samples: list[Sample] = []  # their `windows` are the rows' numbers
        self.known: list[Mask] = []
        self.lengths: list[int] = []  # of the stretches that `samples` are from
        self.entries, self.least_weight = 0, 0.0
        self.rows = self.first = self.end = 0  # so far; the first of those; and the stretch's end
        self.due: I64 = np.empty(0, np.int64)  # the numbers of the rows still to be taken

    def start_stretch(self, block_rows: int) -> None:
        length = self.end
        if self.alerts:
            length = int(
                min(STRETCH_BLOCKS * block_rows, STRETCH_SHARE * length, MOST_STRETCH_ROWS)
            )
        length = max(length, STRETCH_ROWS)
        if not self.end:
            length = SAMPLED_ROWS
        # One at random from each part, since the rows may follow a pattern.
        parts = np.arange(SAMPLED_ROWS)
        shares = parts + hashed(parts, self.end) % 1024 / 1024
        due = self.end + (shares * (length / SAMPLED_ROWS)).astype(np.int64)
        self.lengths.append(length)
        self.due, self.end = due[self.is_kept(due)], self.end + length

    def weights_of(self, numbers: I64) -> F64:
        """A sampled row weighs as much as its stretch is long."""
        ends = self.first + np.cumsum(self.lengths)
        return np.array(self.lengths, np.float64)[np.searchsorted(ends, numbers, "right")]

    def is_kept(self, numbers: I64) -> Mask:
        """A row under the least weight gets that weight or none, at odds that keep its mean."""
        chances = (hashed(numbers, 1) % 1024 + 1) / 1024
        return np.asarray(chances * self.least_weight <= self.weights_of(numbers))

    def thin(self) -> None:
        sample, known = Sample.joined(self.samples), np.concatenate(self.known)
        kept = np.ones(len(sample), bool)
        while sample.counts[kept].sum() > MOST_ENTRIES:
            self.least_weight = THINNING * max(self.least_weight, SAMPLED_ROWS)
            kept = self.is_kept(sample.windows)
        self.samples, self.known = [sample.take(kept)], [known[np.repeat(kept, sample.counts)]]
        self.entries, self.due = len(self.known[0]), self.due[self.is_kept(self.due)]

    def add(self, rows: Rows, name: str, listener: Listener) -> None:
        if rows.fields is None:
            return
        first, last = self.rows, self.rows + len(rows)
        while self.rows < last:
            if self.rows == self.end:
                self.start_stretch(len(rows))
            self.rows = min(last, self.end)
            if len(self.due) and self.due[0] < self.rows:
                count = np.searchsorted(self.due, self.rows)
                self.take(rows, self.due[:count] - first, first)
                self.due = self.due[count:]
                if self.entries > MOST_ENTRIES:
                    self.thin()
            if self.alerts and self.rows == self.end:
                self.finish(name, listener)

    def take(self, rows: Rows, chosen: I64, first: int) -> None:
        if rows.bad is not None:
            chosen = chosen[~rows.bad[chosen]]
        sample = Sample.of(rows, chosen, first + chosen)
        reference = self.reference
        is_known = reference.is_known(sample)
        if rows.is_blank and reference.never_empty:
            is_unseen, owners = reference.meter.is_unseen(sample.ids, is_known), sample.row_of()
            for id in reference.never_empty.intersection(sample.fields[is_unseen].tolist()):
                entries = np.flatnonzero(is_unseen & (sample.fields == id))
                sample.values[entries[rows.is_blank(id, chosen[owners[entries]])]] = 0
        self.samples.append(sample)
        self.known.append(is_known)
        self.entries += len(is_known)

    def finish(self, name: str, listener: Listener) -> Drift | None:
        """Judge the rows since the last call."""
        found, first = None, self.first
        if sum(map(len, self.samples)):
            sample, known = Sample.joined(self.samples), np.concatenate(self.known)
            self.samples.clear()
            weights = self.weights_of(sample.windows).clip(self.least_weight)
            found = Drift.of(self.reference, sample, known, self.rows - first, weights)
        self.samples, self.known, self.lengths = [], [], []
        self.entries, self.least_weight = 0, 0
        self.first = self.end = self.rows
        if not found:
            return None
        if not self.alerts:
            warn_of(found.changes, name, listener)
        elif new := self.alerts.new_among(found.changes):
            place = f"{name}, rows {first + 1:,} to {self.rows:,}" if first else name
            warn_of(new, place, listener)
        return found
