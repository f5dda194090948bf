"""Provisional indices for data whose vocabulary is not known yet."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ffmcli.native import packing
from ffmcli.native.idmap import IdMap
from ffmcli.rows.feature_counts import NEVER, FeatureCounts
from ffmcli.rows.rows import Block, Rows
from ffmcli.rows.vocabulary import Vocabulary, check_field_count, keys_of, name_bytes
from ffmcli.util.arrays import F32, F64, I64, U32, U64, UNKNOWN, Array
from ffmcli.util.errors import DataError


class Numbering:
    """An id map that also keeps its keys, ids and names, in the order of their indices."""

    def __init__(self) -> None:
        self.map = IdMap()
        self.lock = threading.Lock()
        self.keys: list[U64] = [np.empty(0, np.uint64)]
        self.ids = self.keys.copy()
        self.names: list[bytes] = []
        self.name_bytes = 0

    def number(self, keys: U64, ids: U64, names: Callable[[I64], list[bytes]]) -> U32:
        indices, unknown = self.map.find(keys)
        if unknown:
            # Other threads wait for the lock, so it covers only the keys that need it.
            missing = np.flatnonzero(indices == UNKNOWN)
            found = indices[missing]
            with self.lock:
                try:
                    new = missing[self.map.add(keys[missing], found, unknown)]
                except OverflowError:
                    raise DataError("more than 4.29 billion features, the limit") from None
                self.keys.append(keys[new])
                self.ids.append(self.keys[-1] if ids is keys else ids[new])
                words = names(new)
                self.names += words
                self.name_bytes += name_bytes(words)
            indices[missing] = found
        return indices

    def adopt(self, other: "Numbering") -> U32:
        def names(new: I64) -> list[bytes]:
            return [other.names[at] for at in new.tolist()] if other.names else []

        return self.number(np.concatenate(other.keys), np.concatenate(other.ids), names)


class Counted(NamedTuple):
    """The features that some rows use."""

    vocabulary: Vocabulary
    field_masks: U64  # for each feature: a bit for each of the first 64 fields that it is in
    value_sums: F64  # for each feature: of its values, their squares and their magnitudes
    label_sums: F64  # for each feature that has at most `packing.FEW_ROWS` entries
    unit_rows: int  # those whose values are all 1
    used_fields: int  # summed over the rows
    weight_sums: F64 | None  # for each feature, of its rows; if they were asked for


class Interner:
    """Packs rows on any number of threads. Their timing decides the provisional indices,
    so nothing that lasts may depend on those."""

    def __init__(self, named: bool, per_field_ids: bool) -> None:
        self.named, self.per_field_ids = named, per_field_ids
        self.features, self.fields = Numbering(), Numbering()

    def __len__(self) -> int:
        return len(self.features.map)

    def pack(self, rows: Rows) -> Block:
        def words(part: int) -> Callable[[I64], list[bytes]]:
            return lambda new: [pair[part] for pair in rows.words(new)] if rows.words else []

        fields = None
        if rows.fields is not None:
            pattern = rows.field_pattern()
            fields = self.fields.number(pattern, pattern, words(0))
            check_field_count(len(self.fields.map))
        keys = keys_of(rows.ids, rows.fields, self.per_field_ids)
        features = self.features.number(keys, rows.ids, words(1))
        return Block(
            *packing.pack(
                rows.offsets, features, fields, rows.values, rows.labels, rows.weights, None
            )
        ).with_base_scores(rows.base_scores)

    def count_features(
        self, blocks: Iterable[Block], threads: int = 1, weighs: bool = False
    ) -> Counted:
        counted = FeatureCounts.of(blocks, len(self), len(self.fields.map), threads, weighs)
        usage = counted.usage

        def names(numbering: Numbering) -> Array | None:
            return np.array(numbering.names, object) if self.named else None

        everything = Vocabulary(
            np.concatenate(self.features.ids),
            usage[:, 0].astype(np.int64),
            counted.first_fields.astype(np.uint16),
            np.concatenate(self.fields.ids),
            self.per_field_ids,
            names(self.features),
            names(self.fields),
        )
        used: Array | slice = slice(None) if usage[:, 0].all() else np.flatnonzero(usage[:, 0])
        by_first_use = np.argsort(counted.first_uses)[
            : np.count_nonzero(counted.first_uses < NEVER)
        ]
        vocabulary = everything.take(used).take_fields(by_first_use)
        counts = vocabulary.counts[:, None].astype(np.float64)
        value_sums = np.broadcast_to(counts, (len(counts), 3))
        if counted.unit_rows < counted.rows:
            value_sums = counted.excess[used] + counts
        return Counted(
            vocabulary,
            usage[used, 1],
            value_sums,
            counted.label_sums[used],
            counted.unit_rows,
            counted.used_fields,
            None if counted.weight_sums is None else counted.weight_sums[used],
        )

    def adopt(self, other: "Interner") -> Callable[[Block], Block]:
        """Number the other's features too, and return a function that renumbers its blocks."""
        features, fields = self.features.adopt(other.features), self.fields.adopt(other.fields)
        check_field_count(len(self.fields.map))
        arrays = features, fields if len(fields) else None, None
        return lambda block: Block(*packing.renumber(block.words, block.starts, *arrays))

    def unpacker(self) -> Callable[[Block], Rows]:
        """Return a function that turns a block from `pack` back into rows."""
        ids, field_ids = np.concatenate(self.features.ids), np.concatenate(self.fields.ids)
        field_names = self.fields.names or [b""]

        def unpack(block: Block) -> Rows:
            counts, features, fields, values = packing.unpack(block.words, block.starts)
            (labels, weights), base_scores = block.targets(), block.base_scores()

            def words(entries: I64) -> list[tuple[bytes, bytes]]:
                pairs = zip(fields[entries].tolist(), features[entries].tolist(), strict=True)
                return [(field_names[at], self.features.names[own]) for at, own in pairs]

            return Rows(
                np.append(0, np.cumsum(counts)),
                ids[features],
                field_ids[fields] if len(field_ids) else None,
                values.astype(np.float32),
                labels,
                weights.astype(np.float32),
                words=words if self.named else None,
                base_scores=base_scores if base_scores.any() else None,
            )

        return unpack

    def renumbering(self, vocabulary: Vocabulary, scales: F32 | None = None) -> "Renumbering":
        features, _ = vocabulary.feature_map.find(np.concatenate(self.features.keys))
        fields = None
        if vocabulary.has_fields and len(self.fields.map):
            fields, _ = vocabulary.field_map.find(np.concatenate(self.fields.keys))
        return Renumbering(features, fields, vocabulary.pools, scales)


@dataclass(frozen=True)
class Renumbering:
    """From provisional indices to a vocabulary's."""

    features: U32
    fields: U32 | None
    pools: U32
    scales: F32 | None = None  # of the values, by the new features

    def __call__(self, block: Block) -> Block:
        arrays = self.features, self.fields, self.pools, self.scales
        return Block(*packing.renumber(block.words, block.starts, *arrays))
