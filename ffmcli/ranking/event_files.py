"""Reads events that a model is to fold in, or to be measured on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ffmcli.data.checks import BadRowPolicy, RowValidator
from ffmcli.data.reader import Data, Reader
from ffmcli.model.model import Model
from ffmcli.ranking.catalogue import Collector, SplitEvents
from ffmcli.ranking.event_forms import EventForm
from ffmcli.ranking.event_times import TimeColumn
from ffmcli.ranking.held_rows import HeldRows
from ffmcli.ranking.sides import expect_new_values
from ffmcli.rows.rows import Rows, Source
from ffmcli.util.arrays import F32, F64, I64, U32, Mask
from ffmcli.util.errors import EmptyDataError
from ffmcli.util.memory import Ledger
from ffmcli.util.workers import ordered_map

BYTES_PER_EVENT = 96  # with the arrays that sort them


@dataclass(frozen=True)
class EventFile:
    """Each list has the contexts' member, and then the items'."""

    name: str
    sides: list[HeldRows]  # distinct
    times: list[I64]  # when each of those was last seen
    numbers: list[U32]  # each event's, among those
    weights: F32
    event_times: F64 | None  # if the model has a time, and the file has its column
    positions: I64  # each event's row in the file, where a basket has a row for each item
    rows: int  # with those that are no events

    def take(self, events: Mask) -> "EventFile":
        """These events, with only their contexts and items."""
        sides, times, numbers = [], [], []
        for rows, last_seen, of_events in zip(self.sides, self.times, self.numbers, strict=True):
            kept, renumbered = np.unique(of_events[events], return_inverse=True)
            sides.append(rows.take(kept.astype(np.int64)))
            times.append(last_seen[kept])
            numbers.append(renumbered.astype(np.uint32))
        event_times = None if self.event_times is None else self.event_times[events]
        weights, positions = self.weights[events], self.positions[events]
        return EventFile(
            self.name, sides, times, numbers, weights, event_times, positions, self.rows
        )


def read_events(
    data: Data, form: EventForm, model: Model, reader: Reader, memory: Ledger
) -> EventFile:
    """With a rating, any row is an event. Other labels must be positive."""
    found = reader.locate(data)
    if model.ranking and model.encoding and not isinstance(found, Source):
        from ffmcli.ranking.event_tables import events_for

        found = events_for(found, model, reader.listener)
    source, options = reader.open(found), reader.options
    collector = Collector(form, model.settings.key)
    validator, task = RowValidator.of(model, needs_labels=False), model.settings.task
    form.prepare(source)
    expect_new_values(source)
    time = TimeColumn.if_present(source, model.settings.time, options)
    event_times: list[F64] = []
    positions: list[I64] = []

    def split(job: Callable[[], Rows]) -> tuple[Rows, SplitEvents]:
        validator.check(rows := job())
        if validator.ignored_fields is not None:
            rows.drop_fields(validator.ignored_fields)
        times = time.read(rows) if time else None
        return rows, collector.split(rows, times, any_label=not task.has_positive_class)

    policy, numbers, weights, held = BadRowPolicy(options.on_error, reader.listener), [], [], 0
    threads = memory.readers(options.thread_count)
    for rows, events in ordered_map(split, source.jobs(), threads):
        positions.append(policy.rows + events.rows)
        policy.admit(rows)
        numbers.append(collector.add(events))
        weights.append((np.ones(len(rows)) if rows.weights is None else rows.weights)[events.rows])
        if events.times is not None:
            event_times.append(events.times)
        held += BYTES_PER_EVENT * len(events.rows)
        memory.claim(f"the events of {source.name}", held + collector.nbytes, "split the file")
    policy.finish(source)
    collector.finish(reader.listener)
    if time:
        time.finish(reader.listener)
    if not held:
        why = "no row is positive" if policy.rows > policy.skipped else "there are no rows"
        raise EmptyDataError(f"{source.name} has no events: {why}")
    sides, times = zip(*(side.result() for side in collector.sides), strict=True)
    each = [np.concatenate(own) for own in zip(*numbers, strict=True)]
    return EventFile(
        source.name,
        [*sides],
        [*times],
        each,
        np.concatenate(weights, dtype="f4"),
        np.concatenate(event_times) if time else None,
        np.concatenate(positions),
        policy.rows,
    )
