"""A vocabulary that takes in features one row at a time, and lets them go in batches."""

from dataclasses import dataclass, replace

import numpy as np

from ffmcli.native.idmap import IdMap
from ffmcli.native.stream import USAGE, Outliers, RecentCounts, StreamPacker
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.rows import Block, Rows
from ffmcli.rows.vocabulary import Vocabulary, keys_of, name_bytes, numbered
from ffmcli.util.arrays import F32, F64, I64, U32, U64, UNKNOWN, Array, Mask


@dataclass(frozen=True)
class Packed:
    block: Block
    scored: I64  # for each row that was taken, the packed row that has its score
    idle: I64  # features by two: those that were long unseen, and when they were last seen


@dataclass(frozen=True)
class Lookup:
    """Some rows' entries, as a vocabulary knows them now."""

    rows: Rows
    keys: U64
    features: U32
    fields: U32 | None  # as `Rows.field_pattern`

    def first_with_new_field(self, learns: Mask) -> int:
        if self.fields is None or UNKNOWN not in self.fields:
            return len(self.rows)
        is_new = np.resize(self.fields == UNKNOWN, len(self.keys)) & (self.rows.values != 0)
        rows = self.rows.row_of()[is_new]
        return int(rows[learns[rows]].min(initial=len(self.rows)))

    @property
    def new_in_first_row(self) -> int:
        end = self.rows.offsets[1]
        is_new = (self.features[:end] == UNKNOWN) & (self.rows.values[:end] != 0)
        return len(set(self.keys[:end][is_new].tolist()))


def usual_scales(vocabulary: Vocabulary, scales: F32) -> dict[int, float]:
    """The median of each field's features, by the field's id, or 0 if there are no fields."""
    ids = vocabulary.field_ids.tolist() or [0]
    return {
        ids[field]: float(np.quantile(scales[vocabulary.fields == field], 0.5, method="higher"))
        for field in np.unique(vocabulary.fields[scales != 1]).tolist()
    }


class GrowingVocabulary:
    """Its arrays have room to spare. `names` are kept for --names, and for a table's values."""

    def __init__(
        self,
        old: Vocabulary,
        last_seen: I64,
        names: list[bytes] | None,
        rare: RareCounts,
        min_count: int,
        rare_capacity: int,
        scales: F32 | None = None,
        given_pool_ids: U64 | None = None,
    ) -> None:
        """A table's encoding gives the ids of its columns' pools."""
        self.given_pool_ids = given_pool_ids
        self.pool_keys: U64
        self.size, self.per_field_ids, self.min_count = len(old), old.per_field_ids, min_count
        usage = np.empty(len(old), USAGE)
        usage["count"], usage["last_seen"] = old.counts, last_seen
        self.arrays: dict[str, Array] = {
            "ids": old.ids.copy(),
            "keys": old.keys.copy(),
            "fields": old.fields.copy(),
            "usage": usage,
        }
        self.field_scales: dict[int, float] = {}  # by id, for new features, where it is not 1
        if scales is not None:
            self.arrays["scales"] = scales.copy()
            self.field_scales = usual_scales(old, scales)
        self.names, self.name_bytes = names, name_bytes(names or ())
        self.map = numbered(self.arrays["keys"])[0]
        self.set_fields(old.field_ids.copy(), old.field_names, old.pools)
        self.pools = self.map.find(self.pool_keys)[0]
        self.rare, self.counter = rare, RecentCounts(rare_capacity) if min_count > 1 else None
        if self.counter:
            self.counter.restore(rare.keys, rare.counts)
            self.rare = RareCounts()

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name][: self.size]

    def set_fields(self, ids: U64, names: Array | None, pools: U32) -> None:
        self.field_ids, self.field_names, self.pools = ids, names, pools
        self.field_map = numbered(ids)[0]
        self.pool_ids = self.view().pool_ids
        if (given := self.given_pool_ids) is not None:
            columns = np.flatnonzero(ids < len(given))
            self.pool_ids[columns] = given[ids[columns]]
        self.pool_keys = keys_of(self.pool_ids, ids if len(ids) else None, self.per_field_ids)

    def view(self, spare_fields: int = 0) -> Vocabulary:
        """Return a view without names, valid until the next change. Spare fields repeat others."""
        field_ids = self.field_ids
        if spare_fields:
            field_ids = np.resize(field_ids, len(field_ids) + spare_fields)
        view = Vocabulary(
            self["ids"], self["usage"]["count"], self["fields"], field_ids, self.per_field_ids
        )
        vars(view).update(keys=self["keys"], pools=self.pools, feature_map=self.map)
        return view

    def named_view(self) -> Vocabulary:
        view = self.view()
        vars(view).update(field_names=self.field_names, names=self.names)
        return view

    def rare_counts(self) -> RareCounts:
        return RareCounts(*self.counter.saved()) if self.counter else self.rare

    def reserve(self, capacity: int) -> None:
        for name, array in self.arrays.items():
            larger = np.zeros(capacity, array.dtype)  # pages cost nothing until they are written
            larger[: self.size] = self[name]
            self.arrays[name] = larger

    def look_up(self, rows: Rows, has_fields: bool) -> Lookup:
        fields = rows.fields if has_fields else None
        keys = keys_of(rows.ids, fields, self.per_field_ids)
        pattern = None if fields is None else self.field_map.find(rows.field_pattern())[0]
        features = self.map.find(keys)[0]
        if self.scales is not None:
            scales = self.new_scales(fields, len(keys))
            scales[features != UNKNOWN] = self.scales[features[features != UNKNOWN]]
            rows = replace(rows, values=rows.values * scales)
        return Lookup(rows, keys, features, pattern)

    @property
    def scales(self) -> F32 | None:
        """Of each feature's values; see `training.scales`."""
        return self["scales"] if "scales" in self.arrays else None

    def new_scales(self, fields: U64 | None, count: int) -> F32:
        if fields is None:
            return np.full(count, self.field_scales.get(0, 1), np.float32)
        scales = np.ones(count, np.float32)
        for field, scale in self.field_scales.items():
            scales[fields == field] = scale
        return scales

    def new_fields(self, row: Rows) -> I64:
        """Return the first entry of each unknown field in this one row."""
        assert row.fields is not None
        entries = np.flatnonzero(
            (self.field_map.find(row.fields)[0] == UNKNOWN) & (row.values != 0)
        )
        return entries[numbered(row.fields[entries])[2]]

    def add_fields(self, row: Rows, entries: I64, may_move: bool) -> None:
        """If the others `may_move`, numbered fields are put in order, as the kernels like them."""
        assert row.fields is not None
        ids, names = np.append(self.field_ids, row.fields[entries]), self.field_names
        order = np.argsort(ids) if may_move and names is None else np.arange(len(ids))
        if names is not None and row.words:
            names = np.array([*names, *(field for field, _ in row.words(entries))], object)
        pools = np.full(len(ids), UNKNOWN, np.uint32)
        pools[: len(self.field_ids)] = self.pools[: len(self.field_ids)]
        if may_move:
            self["fields"][:] = np.argsort(order).astype(np.uint16)[self["fields"]]
        self.set_fields(ids[order], names, pools[order])

    def pack(
        self,
        found: Lookup,
        labels: F64,
        totals: Array,
        limit: int,
        idle_before: int,
        outliers: Outliers,
    ) -> Packed:
        """Take in the features of the rows that have labels. See `StreamPacker.pack`."""
        rows, keys = found.rows, found.keys
        candidates = np.unique(keys[found.features == UNKNOWN], return_inverse=True)[1]
        packer = StreamPacker(
            rows.offsets, keys, found.features, candidates, found.fields, rows.values, self.pools
        )
        words, starts, scored, new, idle = packer.pack(
            labels,
            rows.weights,
            self.arrays["usage"],
            totals,
            self.size,
            limit,
            self.min_count,
            self.counter,
            self.pool_keys,
            idle_before,
            outliers,
        )
        if len(new):
            self.append(found, np.maximum(new, ~new), new < 0)
        block = Block(words, starts)
        if rows.base_scores is not None:  # a row may have been written twice
            copies = np.diff(scored, append=len(block))
            block = block.with_base_scores(np.repeat(rows.base_scores[: len(scored)], copies))
        return Packed(block, scored, idle)

    def append(self, found: Lookup, entries: I64, is_pool: Mask) -> None:
        part, rows = slice(self.size, self.size + len(entries)), found.rows
        fields = np.zeros(len(entries), np.int64)
        if found.fields is not None:
            fields = found.fields[entries % len(found.fields)].astype(np.int64)
        keys = np.where(is_pool, self.pool_keys[fields], found.keys[entries])
        self.arrays["ids"][part] = np.where(is_pool, self.pool_ids[fields], rows.ids[entries])
        self.arrays["keys"][part], self.arrays["fields"][part] = keys, fields
        if self.scales is not None:
            ids = None if found.fields is None else self.field_ids[fields]
            self.arrays["scales"][part] = self.new_scales(ids, len(keys))
        self.map.add(keys, np.full(len(keys), UNKNOWN, np.uint32), len(keys))
        self.size = part.stop
        if self.names is not None:
            assert rows.words
            pairs = zip(rows.words(entries), is_pool.tolist(), strict=True)
            self.names += (names := [b"" if pool else name for (_, name), pool in pairs])
            self.name_bytes += name_bytes(names)

    def removable(self) -> Mask:
        """Pools stay, and so do a table's features that stand for no value."""
        found = np.ones(self.size, bool)
        if self.names is not None:
            found = np.fromiter(map(bool, self.names), bool, self.size)
        found[self.pools[self.pools != UNKNOWN]] = False
        return found

    def keep(self, kept: Mask) -> tuple[I64, I64]:
        """Drop the rest, and fill the gaps from the end. Return the moves' sources and targets."""
        size = int(kept.sum())
        sources, targets = size + np.flatnonzero(kept[size:]), np.flatnonzero(~kept[:size])
        for array in self.arrays.values():
            array[targets] = array[sources]
        if (names := self.names) is not None:
            self.name_bytes -= name_bytes(names[at] for at in np.flatnonzero(~kept).tolist())
            for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
                names[target] = names[source]
            del names[size:]
        self.size = size
        self.map = IdMap()  # so that the old one is freed first
        self.map.add(self["keys"], np.full(size, UNKNOWN, np.uint32), size)
        self.pools = self.map.find(self.pool_keys)[0]
        return sources, targets
