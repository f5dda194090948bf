"""When each event happened."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ffmcli.options.options import Options
from ffmcli.rows.splits import Fold, RowKeys, Split
from ffmcli.training.ordered_splits import OrderedSplitter
from ffmcli.util.arrays import F64
from ffmcli.util.caching import cached_property
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import Ledger

LATEST_SECOND = 1e11  # in the year 5138; as milliseconds, it is in 1973


class TimeColumn:
    """Gives seconds since 1970 for dates and for Unix times in any unit, and other numbers as they
    are. A blank cell is `EARLIEST`."""

    def __init__(self, source: Any, name: str, options: Options) -> None:
        """Call this before the jobs of a table's source start."""
        from ffmcli.tables.split_keys import OrderColumn

        self.column = OrderColumn(source.table, name, "--time", options)
        self.column.settle()
        self.name = self.column.name
        source.keep([*source.kept, self.name])

    @classmethod
    def if_present(cls, source: Any, name: str | None, options: Options) -> "TimeColumn | None":
        if name and hasattr(source, "table") and source.table.names.find(name) is not None:
            return cls(source, name, options)
        return None

    def read(self, rows: Any) -> F64:
        """Any thread may call this."""
        usable = np.ones(len(rows), bool) if rows.bad is None else ~rows.bad
        times = self.column.read(rows.batch, usable)
        for _ in range(3):  # nanoseconds become microseconds, those milliseconds, and those seconds
            times = np.where(times >= LATEST_SECOND, times / 1000, times)
        return times

    def finish(self, listener: Listener) -> None:
        self.column.finish(listener)


@dataclass
class TimeSplitter:
    """Holds out the latest events. It sorts the times only if it is asked to."""

    keys: Callable[[], Iterable[RowKeys]]
    options: Options
    name: str
    memory: Ledger

    @cached_property
    def ordered(self) -> OrderedSplitter:
        options = self.options.updated(order_by=self.options.time)
        return OrderedSplitter(self.keys(), options, self.name, self.memory)

    def holdout(self) -> Split:
        return self.ordered.holdout()

    def folds(self, count: int, tested: float | None = None) -> list[Fold]:
        return self.ordered.folds(count, tested)
