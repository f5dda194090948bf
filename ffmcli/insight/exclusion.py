"""Which pairs of a context and a candidate have been seen already.

Rows are compared by signature: a hash of what the user wrote. The model's features would not do,
because rare values share one.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ffmcli.core.arrays import I64, U64, Array, Mask
from ffmcli.core.errors import DataError, counted, quoted
from ffmcli.core.rows import Rows, Source
from ffmcli.data.checks import BadRowPolicy
from ffmcli.data.reader import Reader
from ffmcli.insight.memory import ArraySpool, MemoryAccount
from ffmcli.insight.sides import Side
from ffmcli.insight.unpacked import ranges, run_starts
from ffmcli.native.idmap import scoped_ids

if TYPE_CHECKING:
    from ffmcli.tables.table import Table

# Each side's signatures, and what they were made from, in words.
Signatures = tuple[list[U64], str]
BYTES_PER_PAIR = 48  # while they are merged


def entry_keys(rows: Rows) -> U64:
    return rows.ids if rows.fields is None else scoped_ids(rows.ids, rows.fields)


def fields_of(rows: Rows) -> U64:
    return np.zeros(len(rows.ids), np.uint64) if rows.fields is None else rows.fields


def row_signatures(rows: Rows, included: Mask) -> U64:
    hashes = scoped_ids(entry_keys(rows), rows.values.view(np.uint32).astype(np.uint64))
    totals = np.cumsum(np.append(np.uint64(0), hashes * (included & (rows.values != 0))))
    return np.diff(totals[rows.offsets])


def distinct(parts: Iterable[Array]) -> Array:
    """Sorted. `numpy.unique` may use a hash table, which takes several times the memory."""
    keys = np.concatenate(list(parts))
    keys.sort()
    return keys[run_starts(keys)]


def is_among(keys: Array, ordered: Array) -> Mask:
    """`numpy.isin`, without sorting `ordered` anew at each call."""
    if not len(ordered):
        return np.zeros(len(keys), bool)
    return np.asarray(ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys)


def text_signatures(
    source: Source, sides: Sequence[Side], reader: Reader, seen: ArraySpool
) -> Signatures:
    """Split each seen row between the sides: by field, or by feature in a shared field."""
    fields = [distinct(map(fields_of, side.originals)) for side in sides]
    keys = [distinct(map(entry_keys, side.originals)) for side in sides]
    alone = [np.setdiff1d(fields[0], fields[1]), np.setdiff1d(fields[1], fields[0])]
    policy, seen_fields = BadRowPolicy(reader.options.on_error, reader.listener), fields[0][:0]
    for job in source.jobs():
        policy.admit(rows := job())
        seen_fields = distinct([seen_fields, fields_of(rows)])
        signatures = []
        for at in (0, 1):
            owned = np.isin(fields_of(rows), alone[at])
            owned[~owned] = is_among(entry_keys(rows)[~owned], keys[at])
            signatures.append(row_signatures(rows, owned)[np.diff(rows.offsets) > 0])
        seen.append(np.array(signatures))
    policy.finish(source)
    own = [
        [row_signatures(block, np.isin(fields_of(block), seen_fields)) for block in side.originals]
        for side in sides
    ]
    return [*map(np.concatenate, own)], "the fields that it has"


def table_signatures(
    table: "Table", sides: Sequence[Side], reader: Reader, seen: ArraySpool
) -> Signatures:
    from ffmcli.tables.cells import value_keys

    def hashed(batch: Any, names: Sequence[str]) -> U64:
        signatures = np.zeros(batch.size, np.uint64)
        for name in names:
            signatures = scoped_ids(value_keys(batch.cells(name), batch.decimal), signatures)
        return signatures

    shared = [[n for n in side.columns or () if table.names.find(n) is not None] for side in sides]
    for side, names in zip(sides, shared, strict=True):
        if not names:
            raise DataError(f"--exclude: {table.name} shares no column with {side.name}")
    wanted = list(dict.fromkeys(shared[0] + shared[1]))
    for batch in table.batches(wanted):
        seen.append(np.array([hashed(batch, names) for names in shared]))
    own = [
        [hashed(getattr(block, "batch", None), names) for block in side.originals]
        for side, names in zip(sides, shared, strict=True)
    ]
    return [*map(np.concatenate, own)], ", ".join(map(quoted, wanted))


def matching_pairs(seen: ArraySpool, known: Sequence[U64], memory: MemoryAccount) -> I64:
    """The distinct pairs of `known` signatures that were seen, as flat indices."""
    held, count, merged = [np.empty(0, np.int64)], 0, 0
    for signatures in seen:
        matches = is_among(signatures[0], known[0]) & is_among(signatures[1], known[1])
        left, right = (np.searchsorted(known[at], signatures[at, matches]) for at in (0, 1))
        held.append(left * len(known[1]) + right)
        count += len(left)
        if count > min(2 * merged, merged + memory.room // BYTES_PER_PAIR // 4):
            held = [distinct(held)]
            count = merged = len(held[0])
            memory.check(BYTES_PER_PAIR * count, f"excluding {counted(count, 'pair')} or more")
    return distinct(held)


class Exclusions:
    """The seen pairs. A row's key is the rank of its signature among those of its side."""

    def __init__(
        self, path: str, sides: Sequence[Side], reader: Reader, memory: MemoryAccount
    ) -> None:
        found = reader.locate_alone(path, some_columns=True)
        if isinstance(found, Source) != (sides[0].columns is None):
            raise DataError("--exclude must be a table if --for is one, and libffm text if not")
        # The sides' signatures depend on the fields in the whole file, so spool the file's first.
        seen = ArraySpool(memory.room // 4, reader.options.tmp_dir)
        own, basis = (
            text_signatures(found, sides, reader, seen)
            if isinstance(found, Source)
            else table_signatures(found, sides, reader, seen)
        )
        known, self.keys = zip(*(np.unique(s, return_inverse=True) for s in own), strict=True)
        pairs = matching_pairs(seen, known, memory)
        self.context_keys, self.candidate_keys = np.divmod(pairs, len(known[1]))
        self.most_per_context = int(np.bincount(self.context_keys).max(initial=0))
        memory.add(2 * pairs.nbytes)
        if len(pairs):
            reader.listener.note(f"excluding {counted(len(pairs), 'pair')}, matched on {basis}")
        else:
            reader.listener.warn(
                f"--exclude excludes nothing: no row of {found.name} matches both a context and "
                f"a candidate on {basis}"
            )

    def mask(self, contexts: I64, candidates: I64) -> Mask:
        """Contexts by candidates, for rows with these numbers."""
        keys = self.keys[0][contexts]
        starts = np.searchsorted(self.context_keys, keys)
        counts = np.searchsorted(self.context_keys, keys, "right") - starts
        rows = np.repeat(np.arange(len(keys)), counts)
        seen = self.candidate_keys[ranges(starts, counts)]
        present, columns = np.unique(self.keys[1][candidates], return_inverse=True)
        here = np.isin(seen, present)
        by_key = np.zeros((len(keys), len(present)), bool)
        by_key[rows[here], np.searchsorted(present, seen[here])] = True
        return by_key[:, columns]
