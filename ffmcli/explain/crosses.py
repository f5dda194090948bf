"""What a model's trees make of exact pairs and triples of columns."""

from collections.abc import Iterator

import numpy as np

from ffmcli.model.terms.base import CrossEffects
from ffmcli.model.trees.statistics import Cross
from ffmcli.native.idmap import scoped_ids
from ffmcli.rows.unpacked import Unpacked
from ffmcli.util.arrays import F64, I64


class ExactCrosses:
    def __init__(self, found: CrossEffects, rows: Unpacked) -> None:
        self.rows, self.columns, self.effects = rows, found.columns, found.effects
        members = {column for cross in self.effects for column in cross}
        self.entries = {column: np.flatnonzero(self.columns == column) for column in members}
        self.rest = found.rest

    def shares(self) -> tuple[F64, F64]:
        """Divide each effect equally among its columns, and then among their entries. Return the
        entries' shares, and each row's for the columns that it lacks."""
        rows = self.rows
        shares, lacking = np.zeros(len(self.columns)), np.zeros(len(rows))
        for column, entries in self.entries.items():
            own = (each / len(cross) for cross, each in self.effects.items() if column in cross)
            total, owners = np.sum([*own], axis=0), rows.row_of[entries]
            counts = np.bincount(owners, minlength=len(rows))
            shares[entries] = total[owners] / counts[owners]
            lacking += np.where(counts, 0, total)
        return shares, lacking

    def entries_in(self, column: int, row: int) -> I64:
        own = self.rows.starts[row] + np.arange(self.rows.counts[row])
        return np.asarray(own[self.columns[own] == column])

    def cells(self, cross: Cross) -> I64:
        """Number the rows by their features in these columns."""
        keys = np.zeros(len(self.rows), np.uint64)
        for column in cross:
            entries = self.entries[column]
            features = self.rows.features[entries].astype(np.uint64)
            hashes = scoped_ids(features, np.full(len(entries), column, np.uint64))
            np.add.at(keys, self.rows.row_of[entries], hashes)
        return np.unique(keys, return_inverse=True)[1]

    def strongest(
        self, top: int, by_field: bool
    ) -> Iterator[tuple[Cross, int, tuple[float, float, float, float, int]]]:
        """Yield each cross's `top` cells: the cross, an example row, and a `Finding`'s figures."""
        for cross, effects in self.effects.items():
            cells = np.zeros(len(effects), np.int64) if by_field else self.cells(cross)
            order, counts = np.argsort(cells, kind="stable"), np.bincount(cells)
            starts = np.cumsum(counts) - counts
            strengths = np.sqrt(np.bincount(cells, effects**2) / len(effects))
            for cell in np.argsort(-strengths, kind="stable")[:top].tolist():
                rows = order[starts[cell] : starts[cell] + counts[cell]]
                own, strength = effects[rows], float(strengths[cell])
                figures = strength, float(own.mean()), float(own.min()), float(own.max()), len(own)
                yield cross, int(rows[0]), figures
