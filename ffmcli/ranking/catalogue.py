"""Collects the distinct contexts and items of events, as the user wrote them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ffmcli.ranking.distinct import DistinctRows, latest
from ffmcli.ranking.event_forms import CONTEXT, ITEM, SIDES, EventForm
from ffmcli.ranking.held_rows import HeldRows, joined_rows
from ffmcli.rows.rows import Rows
from ffmcli.util.arrays import F64, I64, U32, U64
from ffmcli.util.errors import counted
from ffmcli.util.listeners import Listener


@dataclass(frozen=True)
class SplitEvents:
    """The events among a block's rows."""

    rows: I64
    sides: list[tuple[U64, HeldRows]]
    times: F64 | None  # if the rows have a column of them
    guests: int  # rows that are left out for lack of a user


class Collector:
    def __init__(self, form: EventForm, key: Sequence[str] = ()) -> None:
        """A table's row in which the user's part of the `key` is blank is a guest's."""
        self.form, self.user, self.guests = form, form.user_columns(key), 0
        self.sides = [DistinctRows(joined_rows) for _ in SIDES]

    @property
    def nbytes(self) -> int:
        return sum(side.nbytes for side in self.sides)

    def split(self, rows: Rows, times: F64 | None, any_label: bool = False) -> SplitEvents:
        """Any thread may call this. An event has a label and a weight above 0, if it has those."""
        held = self.form.split(rows)
        signatures = [side.signatures() for side in held]
        why = f"the row has no item: nothing is under --item {','.join(self.form.item)}"
        rows.reject(signatures[ITEM] == 0, lambda _: why)
        good = np.ones(len(rows), bool) if rows.bad is None else ~rows.bad
        guests = 0
        if self.user and (is_guest := held[CONTEXT].signatures(self.user) == 0).any():
            # Together they would be one user, who has had nearly every item many times.
            weights = np.ones(len(rows), np.float32) if rows.weights is None else rows.weights
            rows.weights, guests = np.where(is_guest, 0, weights), int((is_guest & good).sum())
        if rows.labels is not None and not any_label:
            good &= rows.labels > 0
        if rows.weights is not None:
            good &= rows.weights > 0
        events = np.flatnonzero(good)
        if not good.all():
            held = [side.take(events) for side in held]
        sides = [(own[events], side) for own, side in zip(signatures, held, strict=True)]
        return SplitEvents(events, sides, None if times is None else times[events], guests)

    def add(self, events: SplitEvents) -> list[U32]:
        """Return the numbers of the events' contexts, and of their items."""
        self.guests += events.guests
        return [side.add(*own) for side, own in zip(self.sides, events.sides, strict=True)]

    def finish(self, listener: Listener) -> None:
        if self.guests:
            listener.note(f"leaving out {counted(self.guests, 'row')} without a user")
        self.guests = 0

    def latest_rows(self, side: int, key: Sequence[str]) -> HeldRows:
        """For each key, the row that it had last."""
        rows, times = self.sides[side].result()
        return rows.take(latest(rows.signatures(key), times))


def updated(parts: Sequence[HeldRows], key: Sequence[str]) -> HeldRows:
    """All the parts' rows. One replaces an earlier one with its key."""
    if len(parts) == 1:
        return parts[0]
    rows = joined_rows(parts)
    return rows.take(latest(rows.signatures(key), np.arange(len(rows))))
