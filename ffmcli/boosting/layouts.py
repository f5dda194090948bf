"""Decides which features make a column, and which make a number."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ffmcli.encoding.columns import Bins, Column, NumberedCategories, ScaledNumbers, Times
from ffmcli.encoding.encoding import Encoding
from ffmcli.model.trees.layout import Layout
from ffmcli.native import packing
from ffmcli.native.trees import CODE_BITS
from ffmcli.rows.rows import Block
from ffmcli.rows.splits import hashed
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import I64, UNKNOWN, Array, Mask, ranges

MOST_COLUMNS, MOST_NUMBERS, MOST_INDICATORS = 128, 1024, 128
# A quantity's exact value would seldom recur in a pair, so its code stands for a quantile. Without
# the code's low bits, it stands for a coarser one.
QUANTILES, COARSE_QUANTILES, FINE_BITS = 64, 8, 20
FEWEST_ROWS, LEAST_SHARE = 20, 0.002  # that have a feature which is to be a number by itself


class Usage:
    """How the training rows use each feature."""

    def __init__(self, vocabulary: Vocabulary, blocks: Iterable[Block]) -> None:
        size, fields = len(vocabulary), max(len(vocabulary.field_ids), 1)
        self.rows, self.counts = 0, np.zeros(size, np.int64)
        self.varies = np.zeros(size, bool)  # in its value
        self.has_lists = np.zeros(fields, bool)  # some row has several entries in the field
        self.places = np.full(size, -1)  # its field or, in rows without fields, its position
        self.moves = np.zeros(size, bool)  # it occurs in several places
        last_values = np.full(size, np.nan)
        for block in blocks:
            counts, features, places, values = packing.unpack(block.words, block.starts)
            if vocabulary.has_fields:
                cells = np.sort(np.repeat(np.arange(len(block)), counts) * fields + places)
                self.has_lists[cells[1:][cells[1:] == cells[:-1]] % fields] = True
            else:
                places = ranges(np.zeros_like(counts), counts)
            is_new = self.counts[features] == 0
            self.places[features[is_new]] = places[is_new]
            last_values[features[is_new]] = values[is_new]
            self.moves[features[self.places[features] != places]] = True
            self.varies[features[last_values[features] != values]] = True
            np.add.at(self.counts, features, 1)
            self.rows += len(block)


class LayoutBuilder:
    def __init__(self, vocabulary: Vocabulary, usage: Usage) -> None:
        size = len(vocabulary)
        self.vocabulary, self.usage = vocabulary, usage
        self.columns = vocabulary.fields.astype(np.int64)  # before the useless are left out
        self.column_count = max(len(vocabulary.field_ids), 1)
        self.codes = hashed(np.arange(size), 0) % 2**CODE_BITS
        self.inputs, self.numbers = np.full(size, UNKNOWN, np.uint32), np.zeros(size, np.float32)
        self.number_count = 0
        self.is_listed: Mask = usage.has_lists[vocabulary.fields]

    def features(self, ids: Sequence[int | None]) -> I64:
        """Those that the model has."""
        given = np.array([id for id in ids if id is not None], np.uint64)
        found = self.vocabulary.feature_map.find(given)[0]
        return np.asarray(found[found != UNKNOWN], np.int64)

    def add_column(self, features: I64) -> None:
        self.columns[features] = self.column_count
        self.column_count += 1

    def add_number(self, features: I64, numbers: Array | float, missing: I64 | None = None) -> None:
        if not len(features) or self.number_count == MOST_NUMBERS:
            return
        self.inputs[features], self.numbers[features] = self.number_count, numbers
        if missing is not None:
            self.inputs[missing], self.numbers[missing] = self.number_count, np.nan
        self.number_count += 1

    def add_ranks(self, ordered: I64, missing: I64 | None = None) -> None:
        """Trees need only the order. The median is 0, as is a cell that training never saw."""
        if len(ordered) > 1:
            below = np.cumsum(self.usage.counts[ordered])
            median = np.searchsorted(below, below[-1] / 2)
            self.add_number(ordered, np.arange(len(ordered)) - median, missing)

    def take_bins(self, column: Bins) -> None:
        bins, own = self.features(column.bin_ids), self.features([*column.ids, column.other])
        if column.has_own_values:
            self.add_column(own)
            own = own[:0]
        self.add_ranks(bins, np.append(own, self.features([column.missing])))
        counts = self.usage.counts[bins]
        quantiles = (np.cumsum(counts) - counts // 2) * QUANTILES // (counts.sum() + 1)
        fine, coarse = (
            self.codes[bins[np.searchsorted(each, each)]]
            for each in (quantiles, quantiles * COARSE_QUANTILES // QUANTILES)
        )
        self.codes[bins] = coarse >> FINE_BITS << FINE_BITS | fine % 2**FINE_BITS

    def take_times(self, column: Times) -> None:
        parts = defaultdict(list)
        for value, id in zip(column.values, column.ids, strict=True):
            if part := column.part_of(value):
                parts[part].append((int(value.split()[1]), id))
        for values in parts.values():
            features = self.features([id for _, id in sorted(values)])
            self.add_column(features)
            self.add_ranks(features)

    def take_column(self, column: Column) -> None:
        if isinstance(column, Bins):
            self.take_bins(column)
        elif isinstance(column, Times):
            self.take_times(column)
        elif isinstance(column, ScaledNumbers):
            missing = self.features([column.missing])
            self.add_number(self.features([column.number_id]), 1, missing)
        elif isinstance(column, NumberedCategories):
            pairs = [*zip(column.values, column.ids, strict=True)]
            numbers = sorted(pair for pair in pairs if not isinstance(pair[0], str))
            words = [id for value, id in pairs if isinstance(value, str)]
            missing = self.features([*words, column.missing, column.other])
            self.add_ranks(self.features([id for _, id in numbers]), missing)
        if not column.list_separator:
            self.is_listed[self.features(column.all_ids)] = False

    def take_positions(self) -> None:
        """Rows without fields have columns if each feature keeps its position."""
        if self.usage.moves.any():
            self.is_listed[:] = True
        else:
            self.columns = self.usage.places.clip(0)
            self.column_count = int(self.columns.max()) + 1

    def take_lone_features(self) -> None:
        """Values that vary are numbers. So are the commonest items of lists, as 0 or 1."""
        usage = self.usage
        is_alone = np.bincount(self.columns)[self.columns] == 1
        is_common = usage.counts >= max(FEWEST_ROWS, LEAST_SHARE * usage.rows)
        is_optional = (self.is_listed | is_alone) & (usage.counts < usage.rows)
        is_quantity = usage.varies | (is_optional & is_alone)
        for wanted, most in (is_quantity, MOST_NUMBERS), (is_optional, MOST_INDICATORS):
            chosen = np.flatnonzero(wanted & is_common & (self.inputs == UNKNOWN))
            for feature in chosen[np.argsort(-usage.counts[chosen], kind="stable")][:most]:
                self.add_number(np.array([feature]), 1)

    def layout(self) -> Layout:
        """Keep the columns that have the most features, and more than one."""
        vocabulary, sizes = self.vocabulary, np.bincount(self.columns, minlength=self.column_count)
        by_field = vocabulary.has_fields and self.usage.moves.any()
        if by_field:  # the features that are first seen in a field say little of its size
            sizes += np.count_nonzero(self.usage.moves)
        kept = np.argsort(-sizes, kind="stable")[:MOST_COLUMNS]
        kept = np.sort(kept[sizes[kept] > 1])
        positions = np.full(len(sizes), UNKNOWN, np.uint32)
        positions[kept] = np.arange(len(kept))
        return Layout(
            np.array([len(kept), self.number_count], np.uint32),
            positions[: len(vocabulary.field_ids) if by_field else 0],
            positions[self.columns],
            self.codes,
            self.inputs,
            self.numbers,
        )


def choose_layout(
    vocabulary: Vocabulary, encoding: Encoding | None, blocks: Iterable[Block]
) -> Layout:
    builder = LayoutBuilder(vocabulary, Usage(vocabulary, blocks))
    for column in encoding.columns if encoding else ():
        builder.take_column(column)
    if not vocabulary.has_fields:
        builder.take_positions()
    builder.take_lone_features()
    return builder.layout()
