"""Rows with the model's indices, as plain arrays for NumPy to work on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ffmcli.native import packing
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.scoring.predicting import Scored
from ffmcli.util.arrays import F64, I64, Array, ranges
from ffmcli.util.caching import cached_property


def equal_runs(keys: Array) -> Iterator[tuple[int, I64]]:
    """Each distinct key, ascending, with the positions that have it."""
    order = np.argsort(keys, kind="stable")
    for run in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        yield int(keys[run[0]]), run


@dataclass(frozen=True)
class Unpacked:
    """An unseen entry is left out, or replaced by its field's pool of rare features."""

    numbers: I64  # each row's position in its data, from 0
    counts: I64  # of each row's entries
    squares: F64  # each row's length squared, unseen entries included
    features: I64
    fields: I64
    values: F64  # not normalised

    @classmethod
    def of(cls, scored: Scored, vocabulary: Vocabulary, first: int) -> "Unpacked":
        """The block's rows, which are numbered from `first`, without the bad ones."""
        rows, block = scored.rows, scored.block
        counts, features, fields, values = packing.unpack(block.words, block.starts)
        if rows.fields is None or not vocabulary.has_fields:
            fields = vocabulary.fields[features].astype(np.int64)
        squares = np.bincount(rows.row_of(), np.square(rows.values, dtype=np.float64), len(rows))
        numbers = first + np.arange(len(rows))
        whole = cls(numbers, counts, squares.astype(np.float64), features, fields, values)
        return whole if rows.bad is None else whole.take(~rows.bad)

    @classmethod
    def joined(cls, parts: Sequence["Unpacked"]) -> "Unpacked":
        members = cls.__dataclass_fields__
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in members))

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def starts(self) -> I64:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def row_of(self) -> I64:
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def are_all_alike(self) -> bool:
        if self.counts.min() != self.counts.max():
            return False
        tables = (each.reshape(len(self), -1) for each in (self.features, self.values))
        return all((table == table[0]).all() for table in tables)

    def take(self, rows: Array | slice) -> "Unpacked":
        entries = ranges(self.starts[rows], self.counts[rows])
        return Unpacked(
            self.numbers[rows], self.counts[rows], self.squares[rows],
            self.features[entries], self.fields[entries], self.values[entries],
        )  # fmt: skip

    def sparse(self) -> SparseRows:
        return SparseRows.of(self.counts, self.features, self.values)

    def row_sums(self, values: Array) -> F64:
        return np.bincount(self.row_of, values, len(self)).astype(np.float64)
