"""Watches a stream's fields, and keeps its model's profile up to date."""

from collections.abc import Callable

import numpy as np

from ffmcli.drift.profiling import (
    FEWEST_WINDOWS,
    WINDOW_ENTRIES,
    WINDOW_ROWS,
    WINDOWS,
    make_profile,
)
from ffmcli.drift.reference import Reference
from ffmcli.drift.watching import Alerts, Watch
from ffmcli.encoding.encoding import Encoding
from ffmcli.model.model import Model
from ffmcli.model.profile import Profile
from ffmcli.rows.rows import Rows
from ffmcli.rows.sample import Sample
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import I64, Mask
from ffmcli.util.listeners import Listener

FIRST_ROWS, WINDOW_GAP = WINDOWS * WINDOW_ROWS, 10_000  # the first windows have no gaps
LOOK_ROWS = WINDOWS * WINDOW_GAP
MOST_ENTRIES = 4 * WINDOWS * WINDOW_ENTRIES


def windows_of(clocks: I64) -> tuple[I64, Mask]:
    """For rows that are learned at these clocks: their windows, and whether they are in them."""
    later, places = np.divmod(clocks - FIRST_ROWS, WINDOW_GAP)
    is_first = clocks < FIRST_ROWS
    windows = np.where(is_first, clocks // WINDOW_ROWS, WINDOWS + later)
    return windows, is_first | (places >= WINDOW_GAP - WINDOW_ROWS)


class RecentWindows:
    """Which rows they hold depends on the rows' numbers alone, as the model does."""

    def __init__(self, earlier_rows: int) -> None:
        self.earlier_rows = earlier_rows  # of the model being continued
        self.parts: dict[int, list[Sample]] = {}  # by window
        self.rows = self.entries = 0

    def add(self, rows: Rows, learned: I64) -> None:
        """`learned` are the positions of those that were learned from."""
        first, self.rows = self.rows, self.rows + len(learned)
        since = (first - FIRST_ROWS) % WINDOW_GAP + len(learned)
        if rows.fields is None or (first >= FIRST_ROWS and since <= WINDOW_GAP - WINDOW_ROWS):
            return
        windows, is_in = windows_of(first + np.arange(len(learned)))
        for window in np.unique(windows[is_in]).tolist():
            chosen = is_in & (windows == window)
            sample = Sample.of(rows, learned[chosen], windows[chosen])
            self.parts.setdefault(window, []).append(sample)
            self.entries += len(sample.ids)
        while len(self.parts) > WINDOWS or self.entries > MOST_ENTRIES:
            self.entries -= sum(len(each.ids) for each in self.parts.pop(min(self.parts)))

    def profile(self, vocabulary: Vocabulary, encoding: Encoding | None) -> Profile | None:
        if len(self.parts) < FEWEST_WINDOWS:
            return None
        sample = Sample.joined([part for parts in self.parts.values() for part in parts])
        return make_profile(sample, vocabulary, self.earlier_rows + self.rows, encoding)


class StreamWatch:
    """Rows are compared with the starting model, and later with the stream's own past. That is
    taken from one look before, so that a change is named before it counts as usual."""

    def __init__(
        self, start: Model, encoding: Encoding | None, vocabulary: Callable[[], Vocabulary]
    ) -> None:
        self.encoding, self.vocabulary = encoding, vocabulary
        self.first_profile, self.recent = start.profile, RecentWindows(start.labels.rows)
        reference = Reference.of(start, encoding, vocabulary)
        self.watch = Watch(reference, Alerts()) if reference else None
        self.next_look, self.upcoming = LOOK_ROWS if start.profile else FIRST_ROWS, reference

    def look(self) -> None:
        self.next_look = self.recent.rows + LOOK_ROWS
        if profile := self.recent.profile(self.vocabulary(), self.encoding):
            latest = Reference(profile, self.encoding, self.vocabulary)
            self.watch = self.watch or Watch(latest, Alerts())
            self.watch.reference, self.upcoming = self.upcoming or latest, latest

    def add(self, rows: Rows, name: str, listener: Listener) -> None:
        """Call this before the rows are learned from."""
        if self.recent.rows >= self.next_look:
            self.look()
        if self.watch:
            self.watch.add(rows, name, listener)

    def finish(self, name: str, listener: Listener) -> None:
        if self.watch:
            self.watch.finish(name, listener)

    def profile(self) -> Profile | None:
        return self.recent.profile(self.vocabulary(), self.encoding) or self.first_profile
