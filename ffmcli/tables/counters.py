"""Counts of a column's distinct values, which add up over batches and over machines."""

from typing import Any

import numpy as np
import pyarrow as pa

from ffmcli.native.idmap import IdMap
from ffmcli.tables.cells import TEXT, Cells, buffers, cell_keys, trimmed
from ffmcli.util.arrays import F64, I64, Mask


class TextCounter:
    """Values are kept in the order of their first appearance."""

    def __init__(self) -> None:
        self.map, self.counts = IdMap(), np.zeros(0, np.int64)
        self.chunks: list[Cells] = []
        self.text_bytes, self.is_ascii = 0, True

    def __len__(self) -> int:
        return len(self.map)

    def add(self, cells: Cells, counts: I64 | Mask) -> None:
        keys = cell_keys(cells)
        indices, unknown = self.map.find(keys)
        if unknown:
            self.chunks.append(trimmed(cells.take(self.map.add(keys, indices, unknown))))
            offsets, text = buffers(self.chunks[-1])
            self.text_bytes += int(offsets[-1])
            self.is_ascii &= bool(text[: offsets[-1]].max(initial=0) < 128)
        if len(self) > len(self.counts):
            self.counts = np.concatenate([self.counts, np.zeros(len(self), np.int64)])
        np.add.at(self.counts, indices, counts.astype(np.int64))

    def result(self) -> tuple[Cells, I64]:
        if len(self.chunks) != 1:
            self.chunks = [pa.chunked_array(self.chunks, TEXT).combine_chunks()]
        return self.chunks[0], self.counts[: len(self)]

    def common(self, min_count: int) -> tuple[int, int]:
        """The number of values that were seen `min_count` times or more, and their bytes."""
        common = self.counts[: len(self)] >= min_count
        lengths = [np.empty(0, np.int64), *(np.diff(buffers(chunk)[0]) for chunk in self.chunks)]
        return int(common.sum()), int(np.concatenate(lengths)[common].sum())

    def merge(self, other: "TextCounter") -> None:
        self.add(*other.result())

    def __getstate__(self) -> tuple[Cells, I64]:
        return self.result()

    def __setstate__(self, state: tuple[Any, I64]) -> None:
        TextCounter.__init__(self)
        self.add(*state)


class NumberCounter:
    """Past its limit of distinct values it rounds them, which barely moves their quantiles."""

    def __init__(self, whole_limit: float = np.inf, fraction_limit: float = np.inf) -> None:
        self.limits = fraction_limit, whole_limit
        self.parts: list[tuple[F64, I64]] = [(np.empty(0), np.empty(0, np.int64))]
        self.whole, self.dropped_bits = True, 0

    def __len__(self) -> int:
        return sum(len(values) for values, _ in self.parts)

    def common(self, min_count: int) -> int:
        """The number of values seen `min_count` times or more; 0 once they are rounded."""
        return 0 if self.dropped_bits else int((self.result()[1] >= min_count).sum())

    def add(self, numbers: F64) -> None:
        self.add_counts(*np.unique(numbers, return_counts=True))

    def add_counts(self, values: F64, counts: I64) -> None:
        self.whole &= bool((values == np.floor(values)).all())
        self.parts.append((values, counts))
        if len(self) > 2 * len(self.parts[0][0]):
            self.result()

    def merge(self, other: "NumberCounter") -> None:
        self.dropped_bits = max(self.dropped_bits, other.dropped_bits)
        self.whole &= other.whole
        self.add_counts(*other.result())

    def result(self) -> tuple[F64, I64]:
        """Distinct values, ascending, and their counts."""
        values, counts = (np.concatenate(side) for side in zip(*self.parts, strict=True))
        while True:
            rounded = (values.view(np.int64) & -(1 << self.dropped_bits)).view(np.float64)
            values, groups = np.unique(rounded, return_inverse=True)
            counts = np.bincount(groups, counts).astype(np.int64)
            if len(values) <= self.limits[self.whole]:
                self.parts = [(values, counts)]
                return values, counts
            self.dropped_bits += 2 if self.dropped_bits else 16
