"""Some rows' entries, kept to describe their fields."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from ffmcli.rows.rows import Rows
from ffmcli.util.arrays import F32, F64, I64, U64, Array, ranges


@dataclass(frozen=True)
class Sample:
    windows: I64  # for each row, the stretch of the data that it is from
    counts: I64  # of each row's entries
    base_scores: F64
    fields: U64
    ids: U64
    values: F32

    @classmethod
    def of(cls, rows: Rows, chosen: I64, windows: I64) -> "Sample":
        """The rows must have fields."""
        assert rows.fields is not None
        starts = rows.offsets[chosen]
        counts = rows.offsets[chosen + 1] - starts
        entries = ranges(starts, counts)
        scores = np.zeros(len(chosen)) if rows.base_scores is None else rows.base_scores[chosen]
        own = rows.fields[entries], rows.ids[entries], rows.values[entries]
        return cls(windows, counts, scores, *own)

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        names = (member.name for member in fields(cls))
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.counts)

    def row_of(self) -> I64:
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, rows: Array) -> "Sample":
        """`rows` is a mask."""
        entries = np.repeat(rows, self.counts)
        own = self.fields[entries], self.ids[entries], self.values[entries]
        return Sample(self.windows[rows], self.counts[rows], self.base_scores[rows], *own)
