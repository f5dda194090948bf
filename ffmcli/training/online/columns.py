"""Lets a table's encoding grow in a stream.

While it learns, a feature goes by a hash of its column and value, so any thread can encode a row
without knowing which values have a feature by then. A saved model has ids and an encoding again.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ffmcli.encoding.encoding import VALUE_KINDS, Column, Encoding
from ffmcli.encoding.time_spellings import format_code
from ffmcli.model.model import Model
from ffmcli.model_io.naming import encoding_of
from ffmcli.native.idmap import scoped_ids
from ffmcli.rows.vocabulary import POOL_SEED, numbered
from ffmcli.tables.cells import TEXT, trimmed
from ffmcli.tables.encoder import ColumnEncoder, Encoder, Entries
from ffmcli.tables.value_counts import count_keys
from ffmcli.util.arrays import I64, U64, UNKNOWN, Mask

# What a key is hashed with, for the features that stand for no value.
BY_ID, MISSING = 1, 2


def scoped(numbers: Any, scope: int) -> U64:
    numbers = np.array(numbers, np.uint64)
    return scoped_ids(numbers, np.full(len(numbers), scope, np.uint64))


def as_values(column: Column, values: Any) -> Any:
    """An Arrow array, as `count_keys` takes it."""
    return pa.array(values, pa.float64() if column.numbers else TEXT)


def as_name(value: str | float) -> bytes:
    return (value if isinstance(value, str) else repr(float(value))).encode()


class KeyedColumnEncoder(ColumnEncoder):
    """Its column has keys for ids."""

    def look_up(self, keys: U64, missing: Mask, values: Any, rows: I64 | None = None) -> Entries:
        found, column = super().look_up(keys, missing, values, rows), self.column
        is_value = ~missing & (~np.isnan(values) if column.numbers else True)

        def cells(entries: I64) -> Any:
            if column.kind == "time":
                return pa.array(map(format_code, values[entries].tolist()), TEXT)
            return pa.array(values[entries]) if column.numbers else trimmed(values.take(entries))

        new = np.flatnonzero(is_value & (found.ids == self.other))
        found.ids[new] = count_keys(column.name, cells(new))

        def names(wanted: U64) -> list[bytes]:
            numbering, _, firsts = numbered(found.ids[is_value])
            numbers, _ = numbering.find(wanted)
            entries = np.flatnonzero(is_value)[firsts[numbers[numbers != UNKNOWN]]]
            own = iter(cells(entries).to_pylist())
            return [b"" if number == UNKNOWN else as_name(next(own)) for number in numbers.tolist()]

        return replace(found, names=names)


class KeyedColumns:
    def __init__(self, model: Model) -> None:
        encoding, vocabulary = encoding_of(model), model.vocabulary
        encoding.reserve(set(vocabulary.ids[vocabulary.ids >= encoding.next_id].tolist()))
        fields = np.arange(len(encoding.columns))
        self.pool_keys = scoped_ids(np.full(len(fields), POOL_SEED, np.uint64), fields.astype("u8"))
        self.missing_keys = scoped(fields, MISSING)
        ids: list[int] = []
        keys, columns = [np.empty(0, np.uint64)], []
        for field, column in enumerate(encoding.columns):
            own = scoped(column.ids, BY_ID)
            if column.kind in VALUE_KINDS:
                own = count_keys(column.name, as_values(column, column.values))
            keyed = replace(
                column, ids=own.tolist(), bin_ids=scoped(column.bin_ids, BY_ID).tolist(),
                missing=int(self.missing_keys[field]), other=int(self.pool_keys[field]),
            )  # fmt: skip
            pairs = [*zip(column.ids + column.bin_ids, keyed.ids + keyed.bin_ids, strict=True)]
            pairs += [(column.missing, keyed.missing), (column.other, keyed.other)]  # type: ignore[list-item]
            ids += [id for id, _ in pairs if id is not None]
            keys.append(np.array([key for id, key in pairs if id is not None], np.uint64))
            columns.append(keyed)
        self.ids, self.keys = np.array(ids, np.uint64), np.concatenate(keys)
        self.next_id = encoding.next_id
        self.encoding = replace(encoding, columns=[*map(without_values, encoding.columns)])
        self.encoder = Encoder(replace(encoding, columns=columns), KeyedColumnEncoder)

    def keep_joins(self, table: Any) -> None:
        """With the side tables' rows that --join has added."""
        self.encoding = replace(self.encoding, joins=table.stored_in(self.encoding).joins)

    def keyed(self, model: Model) -> tuple[Model, list[bytes]]:
        """With keys for ids, and each feature's value if it has one. A feature that the encoding
        cannot give has a name all the same, so that it may be evicted."""
        vocabulary, columns = model.vocabulary, self.encoder.encoding.columns
        numbering, _, firsts = numbered(self.ids)
        found, _ = numbering.find(vocabulary.ids)
        keys = scoped(vocabulary.ids, BY_ID)
        keys[found != UNKNOWN] = self.keys[firsts[found[found != UNKNOWN]]]
        values = {
            key: as_name(value)
            for column in columns
            if column.kind in VALUE_KINDS
            for key, value in zip(column.ids, column.values, strict=True)
        }
        self.strays = keys[found == UNKNOWN]
        values |= dict.fromkeys(self.strays.tolist(), b"?")
        names = [values.get(key, b"") for key in keys.tolist()]
        return replace(model, vocabulary=replace(vocabulary, ids=keys)), names

    def numbered(self, model: Model, names: list[bytes]) -> Model:
        """A value that the first encoding had keeps its id."""
        vocabulary, keys = model.vocabulary, model.vocabulary.ids
        numbering, _, firsts = numbered(self.keys)
        found, new = numbering.find(keys)
        # Past the ids that an encoding gives to unknown values, should no column take these.
        ids, first_new = np.empty(len(keys), np.uint64), self.next_id + len(self.pool_keys)
        ids[found != UNKNOWN] = self.ids[firsts[found[found != UNKNOWN]]]
        ids[found == UNKNOWN] = first_new + np.arange(new)
        has_value = np.fromiter(map(bool, names), bool, len(names)) & ~np.isin(keys, self.strays)
        fields = vocabulary.field_ids[vocabulary.fields]
        order = np.lexsort((ids, fields))
        order = order[has_value[order]]
        bounds = np.searchsorted(fields[order], np.arange(len(self.pool_keys) + 1)).tolist()
        special = [vocabulary.feature_map.find(k)[0] for k in (self.missing_keys, self.pool_keys)]
        columns = []
        for field, column in enumerate(self.encoding.columns):
            own = order[bounds[field] : bounds[field + 1]]
            if column.kind in VALUE_KINDS:
                read = float if column.numbers else bytes.decode
                values = [read(names[at]) for at in own.tolist()]
                column = replace(column, values=values, ids=ids[own].tolist())
            missing, other = (
                None if at[field] == UNKNOWN else int(ids[at[field]]) for at in special
            )
            columns.append(replace(column, missing=missing, other=other))
        encoding: Encoding = replace(self.encoding, columns=columns)
        numbered_vocabulary = replace(vocabulary, ids=ids)
        vars(numbered_vocabulary).update(pools=np.full_like(vocabulary.pools, UNKNOWN))
        return replace(model, vocabulary=numbered_vocabulary, encoding=encoding.to_json())


def without_values(column: Column) -> Column:
    return replace(column, values=[], ids=[]) if column.kind in VALUE_KINDS else column
