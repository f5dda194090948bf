"""Reads events as training rows, and collects the catalogue on the way."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ffmcli.data.checks import RowValidator
from ffmcli.options.options import Options
from ffmcli.ranking.catalogue import Collector, SplitEvents
from ffmcli.rows.rows import Rows, Source
from ffmcli.training.raw_rows import PackedRows, RawRows
from ffmcli.util.arrays import F64
from ffmcli.util.memory import Ledger

EVENT_ROW_BYTES = 32 << 20


@dataclass
class PackedEvents(PackedRows):
    events: SplitEvents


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
        self.collector = collector
        self.store.limit_to(EVENT_ROW_BYTES)  # training uses a matrix, which is far smaller

    @property
    def id_bytes(self) -> int:
        return super().id_bytes + (self.collector.nbytes if self.collector else 0)

    def jobs(self, source: Source) -> Iterator[Callable[[], Rows]]:
        if self.collector:
            self.collector.form.prepare(source)
        return source.jobs()

    def pack_checked(self, rows: Rows, groups: F64 | None) -> PackedRows:
        events = self.collector.split(rows) if self.collector else None
        if rows.labels is None:
            rows.labels = np.ones(len(rows))
        packed = super().pack_checked(rows, groups)
        return PackedEvents(**vars(packed), events=events) if events else packed

    def observe(self, packed: PackedRows) -> None:
        """No event is an outlier: its label is 1, and its weight is damped."""
        if self.collector and isinstance(packed, PackedEvents):
            self.collector.add(packed.events)

    def for_validation(self, validator: RowValidator) -> RawRows:
        """Their contexts and items join the catalogue only if --refit will train on them."""
        collector = self.collector if self.options.refit else None
        return EventRows(validator, self.options, self.memory, collector, validates=True)
