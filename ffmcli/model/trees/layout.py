"""How a row's entries become columns, which have statistics, and numbers, which trees compare.

A column's *code* in a row is the sum of its features' random codes, so it stands for the exact
cell, even one of several values. A *number* is the sum of its features' numbers, each times its
entry's value. Both are 0 without entries, and both add up over a context and a candidate.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ffmcli.model.terms.graph import Entries, Graph, Tensor
from ffmcli.model.trees.stored import StoredArrays
from ffmcli.native import packing
from ffmcli.native.trees import CODE_BITS, ColumnReader
from ffmcli.rows.rows import Block
from ffmcli.util.arrays import F32, I64, U32, UNKNOWN, Array, Mask
from ffmcli.util.caching import cached_property

MOST_PLACES = 4096  # of columns, and of numbers


@dataclass(frozen=True)
class Layout(StoredArrays):
    """UNKNOWN is no column, or no number."""

    prefix = "boost_"
    forms: ClassVar[Mapping[str, tuple[type, int]]] = {
        "sizes": (np.uint32, 1),
        "field_columns": (np.uint32, 1),
        "feature_columns": (np.uint32, 1),
        "feature_codes": (np.int64, 1),
        "feature_inputs": (np.uint32, 1),
        "feature_numbers": (np.float32, 1),
    }

    sizes: U32  # how many columns and numbers there are
    field_columns: U32  # empty unless features occur in several fields; these then decide
    feature_columns: U32
    feature_codes: I64
    feature_inputs: U32  # which number each feature adds to
    feature_numbers: F32  # NaN for a missing cell

    @cached_property
    def columns(self) -> int:
        return int(self.sizes[0])

    @cached_property
    def numbers(self) -> int:
        return int(self.sizes[1])

    @cached_property
    def reader(self) -> ColumnReader:
        return ColumnReader(
            self.field_columns,
            self.feature_columns,
            self.feature_codes,
            self.feature_inputs,
            self.feature_numbers,
            self.columns,
            self.numbers,
        )

    def check(self, features: int, fields: int) -> None:
        codes = self.feature_codes
        if self.sizes.shape != (2,) or self.sizes.max() > MOST_PLACES:
            raise ValueError("sizes")
        if len(codes) != features or len(self.field_columns) not in (0, fields):
            raise ValueError("layout")
        if (codes >> CODE_BITS).any() or np.isinf(self.feature_numbers).any():
            raise ValueError("features")

    def read(self, block: Block) -> tuple[I64, F32]:
        """Rows by codes, and rows by numbers."""
        return self.reader.read(*packing.unpack(block.words, block.starts))

    def columns_of(self, features: Array, fields: Array) -> U32:
        """Each entry's."""
        if len(self.field_columns):
            return np.asarray(self.field_columns[fields])
        return np.asarray(self.feature_columns[features])

    def with_features(self, kept: Mask) -> "Layout":
        names = (name for name in self.forms if name.startswith("feature_"))
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def graph(self, graph: Graph, entries: Entries) -> tuple[Tensor, Tensor]:
        """As `read`. Each has a last place beyond its own, for the entries that have none."""

        def gathered(table: Array, for_no_feature: float) -> Tensor:
            whole = np.append(table, np.array(for_no_feature, table.dtype))
            return graph("Gather", whole, entries.features)

        def sums(places: Tensor, count: int, parts: Tensor, zero: Array) -> Tensor:
            shape = graph("Concat", graph("Shape", places, end=1), [count + 1], axis=0)
            zeros = graph("Expand", zero, shape)
            places = graph("Min", places, count)
            return graph("ScatterElements", zeros, places, parts, axis=1, reduction="add")

        columns = gathered(self.feature_columns, UNKNOWN)
        if len(self.field_columns):
            columns = graph("Gather", self.field_columns, entries.fields)
        is_absent = graph("Equal", entries.values, 0.0)
        codes = graph("Where", is_absent, 0, gathered(self.feature_codes, 0))
        codes = sums(columns, self.columns, codes, np.array(0))
        values, zero = graph.cast(entries.values, np.float32), np.array(0, np.float32)
        numbers = graph("Mul", gathered(self.feature_numbers, 0), values)
        numbers = graph("Where", is_absent, zero, numbers)
        numbers = sums(gathered(self.feature_inputs, UNKNOWN), self.numbers, numbers, zero)
        return graph("Mod", codes, 2**CODE_BITS), numbers
