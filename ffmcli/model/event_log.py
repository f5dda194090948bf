"""The events that a ranking model keeps."""

from dataclasses import dataclass, replace

import numpy as np

from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.util.arrays import F32, F64, I64, U32, Array, Mask, ranges
from ffmcli.util.errors import DataError

OTHER_SCALE, LARGEST_POSITION = 20, 10_000


def part_of(array: Array | None, which: Array) -> Array | None:
    return None if array is None else array[which]


@dataclass(frozen=True)
class Histories:
    """Each user's events, oldest first. Without times, a pair's events may be merged into one."""

    offsets: I64
    items: U32
    weights: F32 | None = None  # without them, each is 1
    times: F64 | None = None

    @classmethod
    def of(
        cls, count: int, users: Array, items: U32, weights: F32 | None, times: F64 | None
    ) -> "Histories":
        """For `count` users. Events of one time keep their order."""
        order = order_by_user(users, times)
        offsets = np.append(0, np.cumsum(np.bincount(users, minlength=count)))
        return cls(offsets, items[order], part_of(weights, order), part_of(times, order))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values() if array is not None)

    @property
    def counts(self) -> I64:
        return np.diff(self.offsets)

    def users(self) -> U32:
        """Each event's."""
        return np.repeat(np.arange(len(self), dtype=np.uint32), self.counts)

    def all_weights(self) -> F32:
        return np.ones(len(self.items), np.float32) if self.weights is None else self.weights

    def last_times(self) -> F64:
        """Each user's, or minus infinity for one without events."""
        assert self.times is not None
        last, has_events = np.full(len(self), -np.inf), self.counts > 0
        last[has_events] = self.times[self.offsets[1:][has_events] - 1]
        return last

    def with_events(self, offsets: I64, events: Array) -> "Histories":
        weights, times = part_of(self.weights, events), part_of(self.times, events)
        return Histories(offsets, self.items[events], weights, times)

    def only(self, events: Mask) -> "Histories":
        return self.with_events(np.append(0, np.cumsum(events))[self.offsets], events)

    def take(self, users: Array) -> "Histories":
        """A user who is past the last has no events."""
        users = users.astype(np.int64)
        starts = self.offsets.take(users, mode="clip")
        counts = self.offsets.take(users + 1, mode="clip") - starts
        return self.with_events(np.append(0, np.cumsum(counts)), ranges(starts, counts))

    def followed_by(self, later: "Histories") -> "Histories":
        """Both have the same users. They keep their times only if both have them."""
        weights = times = None
        if self.weights is not None or later.weights is not None:
            weights = np.append(self.all_weights(), later.all_weights())
        if self.times is not None and later.times is not None:
            times = np.append(self.times, later.times)
        users, items = np.append(self.users(), later.users()), np.append(self.items, later.items)
        return Histories.of(len(self), users, items, weights, times)


def check_same_scale(earlier: F64, later: F64) -> None:
    """20250131 and a spreadsheet's 45688 are days too, but cannot be ordered among Unix times."""
    earlier, later = earlier[earlier > 0], later[later > 0]
    if not (len(earlier) and len(later)):
        return
    for low, high in ((earlier.max(), later.min()), (later.max(), earlier.min())):
        if high > max(OTHER_SCALE * low, LARGEST_POSITION):
            raise DataError(
                f"the events' times, such as {later[0]:.15g}, are on another scale than the "
                f"model's, such as {earlier[0]:.15g}; write them as in training (dates count as "
                "Unix seconds)"
            )


def order_by_user(users: Array, times: F64 | None) -> I64:
    if times is None:
        return np.argsort(users, kind="stable")
    return np.lexsort((times, users))


@dataclass(frozen=True)
class EventLog:
    """Users and items are numbered by their keys."""

    # The features of the last row that each had.
    contexts: SparseRows
    items: SparseRows
    histories: Histories

    @property
    def nbytes(self) -> int:
        return self.contexts.nbytes + self.items.nbytes + self.histories.nbytes

    def renumbered(self, features: U32) -> "EventLog":
        """For a vocabulary that has the features at these places."""
        contexts, items = (
            replace(rows, features=features[rows.features]) for rows in (self.contexts, self.items)
        )
        return EventLog(contexts, items, self.histories)
