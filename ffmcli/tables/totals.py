"""Finds a last row of totals in a table whose cells have types: Parquet, or a frame."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from ffmcli.io.odd_rows import Row, Sample
from ffmcli.tables.table import Batch

Batches = Callable[[], Iterable[Batch]]  # all rows and columns, anew at each call


def rows_as_text(batches: Batches, start: int = 0) -> Iterator[Row]:
    for batch in batches():
        for row in range(start, batch.size):
            yield {name: batch.cell(name, row) for name in batch.columns}
        start = max(start - batch.size, 0)


def why_last_is_totals(batches: Batches, rows: int) -> str | None:
    """This reads the table, so ask only if the last row has a word such as Total."""
    sample = Sample()
    sample.rows += itertools.islice(rows_as_text(batches), min(sample.room, rows - 1))
    (last,) = rows_as_text(batches, rows - 1)
    return sample.why_summary(last) or sample.why_sum(
        last, lambda: itertools.islice(rows_as_text(batches), rows - 1)
    )


def with_last_row_bad(batches: Iterable[Batch], rows: int, why: str | None) -> Iterator[Batch]:
    """Without a reason, they stay as they are."""
    end = 0
    for batch in batches:
        end += batch.size
        if why and end == rows:
            bad = np.arange(batch.size) == batch.size - 1
            batch = replace(batch, ragged=bad, why_ragged=lambda _: why)
        yield batch
