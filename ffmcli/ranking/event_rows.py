"""Reads events as training rows, and collects the catalogue on the way."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ffmcli.data.checks import RowValidator
from ffmcli.options.options import Options
from ffmcli.ranking.catalogue import Collector, SplitEvents
from ffmcli.ranking.event_forms import TableForm
from ffmcli.ranking.event_times import TimeColumn, TimeSplitter
from ffmcli.ranking.held_rows import HeldRows
from ffmcli.rows.rows import Rows, Source
from ffmcli.rows.splits import RowKeys, Splitter
from ffmcli.training.ordered_splits import pieces_of
from ffmcli.training.raw_rows import PackedRows, RawRows
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import Ledger
from ffmcli.util.spooled import SpooledArray

if TYPE_CHECKING:  # the tables' libraries are optional, and slow to import
    from ffmcli.tables.table import Table

EVENT_ROW_BYTES = 32 << 20


@dataclass
class PackedEvents(PackedRows):
    events: SplitEvents | None
    times: F64 | None  # of all the rows


class EventRows(RawRows):
    options: Options

    def __init__(
        self,
        validator: RowValidator,
        options: Options,
        memory: Ledger,
        collector: Collector | None,
        validates: bool = False,
    ) -> None:
        super().__init__(validator, options, memory, validates)
        self.collector, self.has_event_types = collector, False
        self.time: TimeColumn | None = None
        self.times: SpooledArray | None = None  # of each stored row, skipped ones too
        self.store.limit_to(EVENT_ROW_BYTES)  # training uses a matrix, which is far smaller

    @property
    def id_bytes(self) -> int:
        return super().id_bytes + (self.collector.nbytes if self.collector else 0)

    def jobs(self, source: Source) -> Iterator[Callable[[], Rows]]:
        if self.collector:
            self.collector.form.prepare(source)
        encoding = getattr(source, "encoding", None)
        self.has_event_types = bool(encoding and encoding.event_types)
        name = self.options.time
        if name and not self.validates:
            self.time = TimeColumn(source, name, self.options)
        else:
            self.time = TimeColumn.if_present(source, name, self.options)
        if self.time:
            self.times = SpooledArray(self.memory.limit, self.options.tmp_dir)
        elif name and self.options.refit:
            raise DataError(
                f"--refit trains on the rows of -p too, so {source.name} needs the column of "
                f"times, {quoted(name)}"
            )
        return source.jobs()

    def finish(self, listener: Listener) -> None:
        if self.time:
            self.time.finish(listener)
        if self.collector:
            self.collector.finish(listener)

    def pack_checked(self, rows: Rows, groups: F64 | None) -> PackedRows:
        times = self.time.read(rows) if self.time else None
        events = self.collector.split(rows, times) if self.collector else None
        if rows.labels is None:
            rows.labels = np.ones(len(rows))
        packed = super().pack_checked(rows, groups)
        if self.has_event_types:  # to leave the other types out is what was asked for
            packed.notable_labels = []
        return PackedEvents(**vars(packed), events=events, times=times)

    def observe(self, packed: PackedRows) -> None:
        """No event is an outlier: its label is 1, and its weight is damped."""
        assert isinstance(packed, PackedEvents)
        if self.collector and packed.events:
            self.collector.add(packed.events)
        if self.times is not None and packed.times is not None:
            self.times.append(packed.times)

    def times_of(self, first: int, count: int) -> F64 | None:
        """Of consecutive stored rows."""
        return None if self.times is None else self.times.read(first, first + count)

    def split_keys(self) -> Iterator[RowKeys]:
        first = 0
        for keys in super().split_keys():
            yield replace(keys, times=self.times_of(first, len(keys.usable)))
            first += len(keys.usable)

    def own_splitter(self) -> Splitter | None:
        if self.time and not self.options.order_by:
            return TimeSplitter(self.split_keys, self.options, self.name, self.memory)
        return None

    def absorb(self, other: RawRows) -> None:
        assert isinstance(other, EventRows)
        if self.times is not None and other.times is not None:
            for times in pieces_of(other.times):
                self.times.append(times)
        super().absorb(other)

    def arrange_validation(self, table: "Table", listener: Listener) -> "Table":
        from ffmcli.ranking.event_tables import described, with_baskets_of

        collector = self.collector
        if not (collector and isinstance(form := collector.form, TableForm)):
            return table
        key = form.resolve(self.options.key, "--key")

        def catalogue(side: int) -> HeldRows:
            return collector.latest_rows(side, [name for name in key if name in form.own[side]])

        return described(with_baskets_of(table, form, key), form, key, catalogue, listener)

    def for_validation(self, validator: RowValidator) -> RawRows:
        """Their contexts and items join the catalogue only if --refit will train on them."""
        collector = self.collector if self.options.refit else None
        return EventRows(validator, self.options, self.memory, collector, validates=True)
