"""Rows with the model's indices, as plain arrays for NumPy to work on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ffmcli.native import packing
from ffmcli.rows.rows import Block, Rows
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import F64, I64, Array, ranges
from ffmcli.util.caching import cached_property


@dataclass(frozen=True)
class Unpacked:
    """An unseen entry is left out, or replaced by its field's pool of rare features."""

    numbers: I64  # each row's position in its data, from 0
    counts: I64  # of each row's entries
    squares: F64  # each row's length squared, unseen entries included
    base_scores: F64
    features: I64
    fields: I64
    values: F64  # not normalised

    @classmethod
    def of(cls, rows: Rows, block: Block, vocabulary: Vocabulary, first: int) -> "Unpacked":
        """The block's rows, which are numbered from `first`, without the bad ones."""
        counts, features, fields, values = packing.unpack(block.words, block.starts)
        if rows.fields is None or not vocabulary.has_fields:
            fields = vocabulary.fields[features].astype(np.int64)
        numbers = first + np.arange(len(rows))
        squares, base_scores = rows.squared_lengths(), block.base_scores()
        whole = cls(numbers, counts, squares, base_scores, features, fields, values)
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
            self.numbers[rows],
            self.counts[rows],
            self.squares[rows],
            self.base_scores[rows],
            self.features[entries],
            self.fields[entries],
            self.values[entries],
        )

    def packed(self) -> Block:
        features, fields = self.features.astype(np.uint32), self.fields.astype(np.uint32)
        offsets, values = np.append(0, np.cumsum(self.counts)), self.values.astype(np.float32)
        return Block(*packing.pack(offsets, features, fields, values, None, None, None))

    def sparse(self) -> SparseRows:
        return SparseRows.of(self.counts, self.features, self.values)

    def row_sums(self, values: Array) -> F64:
        return np.bincount(self.row_of, values, len(self)).astype(np.float64)
