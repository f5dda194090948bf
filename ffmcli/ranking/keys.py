"""Tells users apart, or items, by the features of their keys."""

import numpy as np

from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.rows.vocabulary import numbered
from ffmcli.util.arrays import F32, Array, Mask


class KeyIndex:
    """Numbers one side's keys. Several rows have one key if, say, a user comes at several hours."""

    def __init__(self, rows: SparseRows, is_key: Mask) -> None:
        self.is_key = is_key if is_key[rows.features].any() else np.ones_like(is_key)
        self.map, self.of_row, _ = numbered(self.signatures(rows))
        self.count = len(self.map)

    def signatures(self, rows: SparseRows) -> Array:
        return rows.within(self.is_key).signatures()

    def find(self, rows: SparseRows) -> Array:
        return self.map.find(self.signatures(rows))[0]

    @property
    def shares(self) -> F32:
        """A key's rows count as one among the pairs without an event."""
        return np.asarray(1 / np.bincount(self.of_row)[self.of_row], np.float32)
