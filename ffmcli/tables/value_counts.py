"""Adds a table's counts of values to those of the tables that a model saw before."""

import zlib
from dataclasses import replace

import numpy as np

from ffmcli.encoding.cells import as_buffers
from ffmcli.native.cells import Reads, hash_cells
from ffmcli.native.idmap import scoped_ids
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.tables.cells import cell_keys, means_missing
from ffmcli.tables.profile import Profile
from ffmcli.util.arrays import I64, U64


def column_keys(column: str, keys: U64) -> U64:
    """Hash values with their column, as the encoder does. Model files hold the results."""
    return scoped_ids(keys, hash_cells(*as_buffers([column])).repeat(len(keys)))


def fingerprint(profile: Profile) -> int:
    """The same for the same cells, in any order."""
    labels, label_counts = profile.labels.result()
    columns = [("", cell_keys(labels), label_counts)]
    for name, column in profile.columns.items():
        values, counts = column.text.result()
        if column.reads != Reads.TEXT:
            is_word = ~means_missing(values)
            values, counts = values.filter(is_word), counts[is_word]
        numbers, number_counts = column.numbers.result()
        columns += [(name, cell_keys(values), counts), (name, numbers.view("u8"), number_counts)]
    total = sum(
        int(scoped_ids(column_keys(name, keys), counts.astype(np.uint64)).sum(dtype=np.uint64))
        for name, keys, counts in columns
    )
    return zlib.crc32(f"{profile.rows} {total % 2**64}".encode())


class ValueCounter:
    def __init__(self, profile: Profile, earlier: RareCounts) -> None:
        self.earlier, self.fingerprint = earlier, fingerprint(profile)
        self.seen: list[U64] = [np.empty(0, np.uint64)]
        self.kept: list[tuple[U64, I64]] = [(self.seen[0], np.empty(0, np.int64))]

    def totals(self, keys: U64, counts: I64) -> I64:
        self.seen.append(keys)
        return self.earlier.totals(keys, counts, self.fingerprint == self.earlier.table_fingerprint)

    def keep(self, keys: U64, totals: I64) -> None:
        self.kept.append((keys, totals))

    def result(self) -> RareCounts:
        keys, totals = (np.concatenate(side) for side in zip(*self.kept, strict=True))
        counts = self.earlier.updated(np.concatenate(self.seen), keys, totals)
        return replace(counts, table_fingerprint=self.fingerprint)
