"""Rows with a model's indices and no labels, as in a CSR matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ffmcli.native import packing
from ffmcli.native.idmap import scoped_ids
from ffmcli.rows.rows import Block
from ffmcli.util.arrays import F32, I64, U32, U64, Array, Mask, ranges


def row_totals(integers: Array, offsets: I64) -> Array:
    """Sum each row's 64-bit integers, which may wrap around, as hashes do."""
    return np.diff(np.cumsum(np.append(integers.dtype.type(0), integers))[offsets])


@dataclass(frozen=True)
class SparseRows:
    offsets: I64
    features: U32
    values: F32

    @classmethod
    def of(cls, counts: Array, features: Array, values: Array) -> "SparseRows":
        offsets = np.append(0, np.cumsum(counts, dtype=np.int64))
        return cls(offsets, features.astype(np.uint32), values.astype(np.float32))

    @classmethod
    def of_block(cls, block: Block) -> "SparseRows":
        counts, features, _, values = packing.unpack(block.words, block.starts)
        return cls.of(counts, features, values)

    @classmethod
    def joined(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        members = ("counts", "features", "values")
        return cls.of(*(np.concatenate([getattr(p, name) for p in parts]) for name in members))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.features.nbytes + self.values.nbytes

    @property
    def counts(self) -> I64:
        return np.diff(self.offsets)

    def row_of(self) -> U32:
        return np.repeat(np.arange(len(self), dtype=np.uint32), self.counts)

    def take(self, rows: Array) -> "SparseRows":
        counts = self.offsets[1:][rows] - self.offsets[:-1][rows]
        entries = ranges(self.offsets[:-1][rows], counts)
        return self.of(counts, self.features[entries], self.values[entries])

    def only(self, entries: Mask) -> "SparseRows":
        offsets = np.append(0, np.cumsum(entries))[self.offsets]
        return SparseRows(offsets, self.features[entries], self.values[entries])

    def within(self, features: Mask) -> "SparseRows":
        return self.only(features[self.features])

    def packed(self) -> Block:
        return Block(
            *packing.pack(self.offsets, self.features, None, self.values, None, None, None)
        )

    def signatures(self) -> U64:
        """Hash each row, so that rows with the same entries get the same number."""
        bits = self.values.view(np.uint32).astype(np.uint64)
        return row_totals(scoped_ids(self.features.astype(np.uint64), bits), self.offsets)

    def sums(self, table: F32, part: slice | None = None, out: F32 | None = None) -> F32:
        """Each row's sum of the features' vectors, weighted by their values."""
        from ffmcli.native.ranking import sum_vectors

        offsets = self.offsets[part.start : part.stop + 1] if part else self.offsets
        out = np.empty((len(offsets) - 1, table.shape[1]), np.float32) if out is None else out
        sum_vectors(offsets, self.features, self.values, table, out)
        return out
