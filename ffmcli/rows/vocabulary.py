"""Which features and fields a model knows, and their dense indices."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.native import packing
from ffmcli.native.cells import hash_cells
from ffmcli.native.idmap import IdMap, scoped_ids
from ffmcli.rows.rows import Block, Rows
from ffmcli.util.arrays import I64, U16, U32, U64, UNKNOWN, Array, Mask
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import DataError

MAX_FIELDS = 65_535
SAMPLE_SIZE = 1 << 14
POOL_SEED = 0x6F6F6C5F72617265  # a pool's id is this, hashed with its field


def numbered(keys: U64) -> tuple[IdMap, U32, I64]:
    """Number keys by first appearance: the map, each key's index, each index's first key."""
    numbering = IdMap()
    indices = np.full(len(keys), UNKNOWN, np.uint32)
    return numbering, indices, numbering.add(keys, indices, len(keys))


def keys_of(ids: U64, fields: U64 | None, per_field_ids: bool) -> U64:
    return scoped_ids(ids, fields) if per_field_ids and fields is not None else ids


def field_ids(words: Sequence[str], named: bool) -> U64:
    if not named:
        return np.array([*map(int, words)], np.uint64)
    texts = [word.encode(errors="surrogateescape") for word in words]
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
    return hash_cells(offsets, np.frombuffer(b"".join(texts), np.uint8))


def name_bytes(names: Iterable[bytes]) -> int:
    """The memory of names as Python objects, with two copies while they are saved or loaded."""
    return sum(3 * len(name) + 96 for name in names)


def check_field_count(count: int) -> None:
    if count > MAX_FIELDS:
        raise DataError(f"more than {MAX_FIELDS:,} fields, the limit; are fields and ids swapped?")


@dataclass(frozen=True)
class Vocabulary:
    ids: U64
    counts: I64
    fields: U16  # each feature's first field, as a position in `field_ids`
    field_ids: U64  # empty for data without fields
    per_field_ids: bool = False
    # With --names: an array of bytes objects for each, and the ids are their hashes.
    names: Array | None = None
    field_names: Array | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def has_fields(self) -> bool:
        return len(self.field_ids) > 0

    @cached_property
    def name_bytes(self) -> int:
        return 0 if self.names is None else name_bytes(self.names)

    @cached_property
    def keys(self) -> U64:
        """What identifies each feature."""
        scoped = self.per_field_ids and self.has_fields
        return scoped_ids(self.ids, self.field_ids[self.fields]) if scoped else self.ids

    @cached_property
    def feature_map(self) -> IdMap:
        return numbered(self.keys)[0]

    def forget_map(self) -> None:
        """Free the id map, until it is needed again."""
        vars(self).pop("feature_map", None)

    @cached_property
    def field_map(self) -> IdMap:
        return numbered(self.field_ids)[0]

    @cached_property
    def pool_ids(self) -> U64:
        fields = self.field_ids if self.has_fields else np.zeros(1, np.uint64)
        return scoped_ids(np.full(len(fields), POOL_SEED, np.uint64), fields)

    @cached_property
    def pools(self) -> U32:
        """For each field, the feature that stands for its rare and unseen ones, or UNKNOWN."""
        fields = self.field_ids if self.has_fields else None
        return self.feature_map.find(keys_of(self.pool_ids, fields, self.per_field_ids))[0]

    @cached_property
    def has_pools(self) -> bool:
        return bool((self.pools != UNKNOWN).any())

    @property
    def signed_pools(self) -> I64:
        """The pools as a file holds them, with -1 for none."""
        return np.where(self.pools == UNKNOWN, -1, self.pools.astype(np.int64))

    def fields_named(self, words: Sequence[str]) -> Mask:
        """Which fields are among these. A table's are its columns' numbers, from 0."""
        return np.isin(self.field_ids, field_ids(words, self.field_names is not None))

    def features_in(self, fields: Sequence[str]) -> Mask:
        return self.fields_named(fields)[self.fields]

    def find(self, rows: Rows) -> U32:
        """Each entry's feature, or UNKNOWN."""
        fields = rows.fields if self.has_fields else None
        return self.feature_map.find(keys_of(rows.ids, fields, self.per_field_ids))[0]

    def sample(self) -> "Vocabulary":
        """Return the most frequent features, without the pools."""
        chosen = np.arange(min(len(self), SAMPLE_SIZE))
        if len(self) > SAMPLE_SIZE:
            chosen = np.argpartition(self.counts, -SAMPLE_SIZE)[-SAMPLE_SIZE:]
        return self.take(chosen[~np.isin(self.ids[chosen], self.pool_ids)])

    @property
    def own_fields(self) -> U64:
        """The id of each feature's first field. There must be fields."""
        return self.field_ids[self.fields]

    def pack(self, rows: Rows) -> Block:
        fields = rows.fields if self.has_fields else None
        return Block(
            *packing.pack(
                rows.offsets,
                self.find(rows),
                None if fields is None else self.field_map.find(rows.field_pattern())[0],
                rows.values,
                rows.labels,
                rows.weights,
                self.pools,
            )
        ).with_base_scores(rows.base_scores)

    def take(self, features: Array | slice) -> "Vocabulary":
        return replace(
            self,
            ids=self.ids[features],
            counts=self.counts[features],
            fields=self.fields[features],
            names=None if self.names is None else self.names[features],
        )

    def take_fields(self, order: Array) -> "Vocabulary":
        """Keep the given fields, in that order. They must include every feature's own."""
        if not self.has_fields:
            return self
        positions = np.zeros(len(self.field_ids), np.uint16)
        positions[order] = np.arange(len(order))
        return replace(
            self,
            fields=positions[self.fields],
            field_ids=self.field_ids[order],
            field_names=None if self.field_names is None else self.field_names[order],
        )

    def fingerprint(self) -> int:
        """Hash the features and their counts, whatever their order."""
        mixed = scoped_ids(self.keys, self.counts.view(np.uint64))
        return zlib.crc32(mixed.sum(dtype=np.uint64).astype("<u8").tobytes())


def merged(parts: Sequence[Vocabulary]) -> Vocabulary:
    """Add up counts. A feature keeps the first field and name that it has in `parts`."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]

    def joined(member: str) -> Array:
        return np.concatenate([getattr(part, member) for part in parts])

    if len({part.has_fields for part in parts}) > 1:
        raise DataError("some of the data has fields and some has none")
    field_map, _, first_fields = numbered(joined("field_ids"))
    check_field_count(len(field_map))
    _, features, first = numbered(joined("keys"))
    fields = [
        field_map.find(part.field_ids)[0][part.fields] if part.has_fields else part.fields
        for part in parts
    ]
    named = parts[0].names is not None
    return Vocabulary(
        joined("ids")[first],
        np.bincount(features, joined("counts")).astype(np.int64),
        np.concatenate(fields)[first].astype(np.uint16),
        joined("field_ids")[first_fields],
        parts[0].per_field_ids,
        joined("names")[first] if named else None,
        joined("field_names")[first_fields] if named else None,
    )


def pools_for(vocabulary: Vocabulary, fields: I64, counts: I64) -> Vocabulary:
    return replace(
        vocabulary,
        ids=vocabulary.pool_ids[fields],
        counts=counts,
        fields=fields.astype(np.uint16),
        names=None if vocabulary.names is None else np.full(len(fields), b"", object),
    )


def pooled(vocabulary: Vocabulary, rare: Mask) -> Vocabulary:
    """Replace the rare features with one pool a field."""
    if not rare.any():
        return vocabulary
    counts = np.bincount(vocabulary.fields[rare], vocabulary.counts[rare]).astype(np.int64)
    fields = np.flatnonzero(counts)
    return merged([vocabulary.take(~rare), pools_for(vocabulary, fields, counts[fields])])


def with_all_pools(vocabulary: Vocabulary) -> Vocabulary:
    """Add an empty pool to each field that has none."""
    fields = np.flatnonzero(vocabulary.pools == UNKNOWN)
    return merged([vocabulary, pools_for(vocabulary, fields, np.zeros(len(fields), np.int64))])


def in_training_order(vocabulary: Vocabulary) -> Vocabulary:
    """Frequent features first, so they share pages and caches; fields as rows list them."""
    if vocabulary.field_names is None:
        vocabulary = vocabulary.take_fields(np.argsort(vocabulary.field_ids))
    by_key = np.argsort(vocabulary.keys)
    # One sort of packed pairs is several times as fast as a stable argsort.
    rarity = (2**31 - 1 - vocabulary.counts[by_key]).clip(0)
    ranks = np.sort(rarity << 32 | np.arange(len(by_key))) & 0xFFFFFFFF
    return vocabulary.take(by_key[ranks])
