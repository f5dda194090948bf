"""Pairs of a context and an item, as a sparse matrix."""

from dataclasses import dataclass

import numpy as np

from ffmcli.native.als import grouped, merge_repeats
from ffmcli.util.arrays import F32, F64, I64, U32, U64, Array, Mask, is_among, pieces
from ffmcli.util.caching import cached_property

ROW_SHIFT = np.uint64(32)


@dataclass(frozen=True)
class Pairs:
    """Each row's distinct partners, in order. Without `weights`, each pair's is 1."""

    offsets: I64
    partners: U32
    weights: F32 | None = None

    @classmethod
    def of(cls, keys: U64, rows: int, weights: F32 | None = None) -> "Pairs":
        """Add up the weights of equal `pair_keys`. This may change `keys`."""
        if weights is None:
            keys.sort()
        else:
            order = np.argsort(keys, kind="stable")
            keys, weights = keys[order], weights[order]
            del order
        if weights is not None or (keys[1:] == keys[:-1]).any():
            totals = np.empty(len(keys), np.float32) if weights is None else weights
            count = merge_repeats(keys, weights, totals)
            keys, weights = keys[:count], totals[:count]
        offsets = np.searchsorted(keys, np.arange(rows + 1, dtype=np.uint64) << ROW_SHIFT)
        return cls(offsets, keys.astype(np.uint32), weights)

    def __len__(self) -> int:
        return len(self.partners)

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.partners.nbytes * (1 if self.weights is None else 2)

    def row_of(self) -> U32:
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.uint32), np.diff(self.offsets))

    @cached_property
    def keys(self) -> U64:
        return pair_keys(self.row_of(), self.partners)

    def has(self, keys: U64) -> Mask:
        return is_among(keys, self.keys)

    def transposed(self, count: int) -> "Pairs":
        offsets, rows = grouped(self.partners, count, self.row_of())
        if self.weights is None:
            return Pairs(offsets, rows)
        _, bits = grouped(self.partners, count, self.weights.view(np.uint32))
        return Pairs(offsets, rows, bits.view(np.float32))

    def totals(self) -> F64:
        """Each row's weight."""
        totals = np.diff(self.offsets).astype(np.float64)
        if self.weights is not None:
            totals[totals > 0] = np.add.reduceat(self.weights, self.offsets[:-1][totals > 0])
        return totals

    def rename_partners(self, names: U32) -> None:
        for part in pieces(self.partners):
            self.partners[part] = names[self.partners[part]]


def pair_keys(rows: Array, partners: Array) -> U64:
    return np.asarray(rows.astype(np.uint64) << ROW_SHIFT | partners.astype(np.uint64))
