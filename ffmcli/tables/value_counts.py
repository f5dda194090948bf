"""Adds a table's counts of values to those of the tables that a model saw before."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ffmcli.native.idmap import scoped_ids
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.tables.cells import TEXT, cell_keys, to_numpy
from ffmcli.tables.profile import Profile
from ffmcli.util.arrays import I64, U64


def count_keys(column: str, values: Any) -> U64:
    """For an Arrow array of text or of numbers. Model files hold these, so they never change."""
    keys = cell_keys(values) if values.type == TEXT else to_numpy(values).view(np.uint64)
    return scoped_ids(keys, cell_keys(pa.array([column], TEXT)).repeat(len(keys)))


def fingerprint(profile: Profile) -> int:
    """The same for the same cells, in any order."""
    columns = [("", *profile.labels.result())]
    for name, column in profile.columns.items():
        columns.append((name, *column.text.result()))
        for numbers, counts in (column.numbers.result(), column.stamps.result()):
            columns.append((name, pa.array(numbers), counts))
    total = sum(
        int(scoped_ids(count_keys(name, values), counts.astype(np.uint64)).sum(dtype=np.uint64))
        for name, values, counts in columns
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
