"""Remembers where rows came from, so that a message can name a line after all have been read."""

import bisect
import re
from collections.abc import Callable

from ffmcli.rows.rows import Rows
from ffmcli.util.arrays import I64

NUMBERED = re.compile(r"(.*?)(\d+)", re.DOTALL)


def compact_place(rows: Rows) -> Callable[[int], str]:
    """Return `rows.place` in a form that keeps nothing alive, if the rows are consecutive."""
    if match := NUMBERED.fullmatch(rows.place(0)):
        prefix, first, last = match[1], int(match[2]), len(rows) - 1
        if rows.place(last) == f"{prefix}{first + last}":
            return lambda row: f"{prefix}{first + row}"
    return rows.place


class Places:
    def __init__(self) -> None:
        self.spans: list[tuple[range, Callable[[int], str]]] = []

    def add(self, start: int, rows: Rows) -> None:
        """`start` is the number of the first of these rows among all."""
        self.spans.append((range(start, start + len(rows)), compact_place(rows)))

    def of(self, numbers: I64, at: int) -> str:
        """Name the row whose number is `numbers[at]`. One that was not added has just that."""
        row = int(numbers[at])
        last = bisect.bisect_right(self.spans, row, key=lambda span: span[0].start) - 1
        span, place = self.spans[last]
        return place(row - span.start) if row in span else f"row {row + 1}"
