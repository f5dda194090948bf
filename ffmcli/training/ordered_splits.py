"""Holds out rows by groups, or the last ones."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from ffmcli.native.idmap import IdMap
from ffmcli.options.options import Options
from ffmcli.rows.splits import DEFAULT_VALID_FRACTION, EARLIEST, Fold, RowKeys, Split, hashed
from ffmcli.util.arrays import F64, I64, Array, Mask, spans
from ffmcli.util.errors import DataError, counted
from ffmcli.util.memory import BYTES_PER_ID, Ledger
from ffmcli.util.sorted_sums import SortedSums
from ffmcli.util.spooled import SpooledArray

ROWS_AT_ONCE = 1 << 16


class OrderedSplitter:
    """Sorts the rows by a key and cuts between keys, so rows with one key stay together.

    The key is a row's time, or its group's last time, or without an order its group's hash.
    A *level* is a position among the distinct keys.
    """

    def __init__(
        self, parts: Iterable[RowKeys], options: Options, name: str, memory: Ledger
    ) -> None:
        self.options, self.name, self.memory = options, name, memory
        self.keys = self.sort_keys(parts)  # NaN for a row that is not usable
        self.levels, self.rows_below = self.new_array(), self.new_array()
        self.rows = 0
        for keys, counts in self.distinct():
            self.levels.append(keys)
            self.rows_below.append(self.rows + np.cumsum(counts) - counts)
            self.rows += int(counts.sum())
        self.count = len(self.levels)
        self.levels.append(np.array([np.inf]))
        self.rows_below.append(np.array([self.rows]))

    def new_array(self) -> SpooledArray:
        return SpooledArray(self.options.memory_limit, self.options.tmp_dir)

    def sort_keys(self, parts: Iterable[RowKeys]) -> SpooledArray:
        options, keys, numbering, last = self.options, self.new_array(), IdMap(), np.empty(0)
        for part in parts:
            positions = len(keys) + np.arange(len(part.usable))
            own: Array = positions if part.times is None else part.times
            if part.groups is not None and not options.in_order:
                own = hashed(part.groups, options.seed)
            elif part.groups is not None:
                group_ids = part.groups.astype(np.uint64)
                groups, unknown = numbering.find(group_ids)
                self.memory.check(
                    f"the groups of {self.name}", BYTES_PER_ID * (len(numbering) + unknown)
                )
                numbering.add(group_ids, groups, unknown)
                if len(numbering) > len(last):
                    last = np.append(last, np.full(len(numbering), EARLIEST))
                np.maximum.at(last, groups[part.usable], own[part.usable].astype(np.float64))
                own = groups
            keys.append(np.where(part.usable, own, np.nan))
        if not len(numbering):
            return keys
        by_last_row = self.new_array()
        for own in pieces_of(keys):
            by_last_row.append(np.where(np.isnan(own), own, last[np.nan_to_num(own).astype(int)]))
        return by_last_row

    def distinct(self) -> Iterator[tuple[F64, F64]]:
        """The keys in order, and the number of rows that have each."""
        options = self.options
        usable = (keys[~np.isnan(keys)] for keys in pieces_of(self.keys))
        if not (options.order_by or options.group):
            return ((keys, np.ones(len(keys))) for keys in usable)
        sums = SortedSums(options.memory_limit, options.tmp_dir, width=2)
        sums += (np.column_stack([keys, np.ones(len(keys))]) for keys in usable)
        return ((rows[:, 0], rows[:, 1]) for rows in sums)

    def cuts(self, targets: Sequence[float], low: int, high: int, purpose: str) -> list[int]:
        """Return a level between `low` and `high` for each target number of rows below it."""
        if high - low <= len(targets):
            options, count = self.options, high - low
            what = counted(count, "row")
            if options.group:
                what = counted(count, "group")
                if options.in_order:
                    what += " with a last time of its own"
            elif options.order_by:
                what = counted(count, "distinct value") + " to order by"
            raise DataError(f"{self.name} has too few rows or groups {purpose}: only {what}")
        levels = [low]
        for done, target in enumerate(targets):
            level = bisect.bisect_left(self.rows_below, target, 1, self.count)
            if target - self.rows_below[level - 1] < self.rows_below[level] - target:
                level -= 1
            levels.append(min(max(level, levels[-1] + 1), high - len(targets) + done))
        return levels[1:]

    def between(self, first: int, end: int) -> Split:
        low, high = self.levels[first], self.levels[end]

        def chosen(_: I64, positions: I64) -> Mask:
            if len(positions) and positions[-1] >= len(self.keys):
                raise DataError(f"{self.name} changed while it was being read")
            keys = self.keys.take(positions)
            return (keys >= low) & (keys < high)

        return chosen

    def holdout(self) -> Split:
        options = self.options
        share = options.valid_last or options.valid_fraction or DEFAULT_VALID_FRACTION
        (cut,) = self.cuts([self.rows * (1 - share)], 0, self.count, "to hold some out")
        return self.between(cut, self.count)

    def folds(self, count: int, tested: float | None = None) -> list[Fold]:
        purpose = f"for {count} folds"
        if self.options.in_order:  # the first rows are never tested, since none come before them
            start = 1 - (tested or count / (count + 1))
            targets = self.rows * np.linspace(start, 1, count + 1)[:-1]
            starts = self.cuts(targets.tolist(), 0, self.count, purpose)
        else:
            targets = self.rows * np.linspace(0, 1, count + 1)[1:-1]
            starts = [0, *self.cuts(targets.tolist(), 0, self.count, purpose)]
        return [self.fold(*pair) for pair in pairwise([*starts, self.count])]

    def fold(self, first: int, end: int) -> Fold:
        """For --auto-stop, a fold validates on the training rows next to its test rows."""
        options, test = self.options, self.between(first, end)
        end = self.count if options.in_order else end
        left_out = self.between(first, end)
        if not options.auto_stop:
            return Fold(test, left_out, left_out)
        below, above = self.rows_below[first], self.rows - self.rows_below[end]
        wanted = (options.valid_fraction or DEFAULT_VALID_FRACTION) * (below + above)
        purpose = "for --auto-stop within each fold"
        # Validation may take all the rows on one side, if the other side has rows to train on.
        if first >= self.count - end:
            low = -1 if end < self.count else 0
            (first,) = self.cuts([below - wanted], low, first, purpose)
        else:
            high = self.count + 1 if first > 0 else self.count
            (end,) = self.cuts([self.rows - above + wanted], end, high, purpose)
        return Fold(test, left_out, self.between(first, end))


def pieces_of(array: SpooledArray) -> Iterator[F64]:
    return (array.read(part.start, part.stop) for part in spans(len(array), ROWS_AT_ONCE))
