"""Which pairs of a context and a candidate have been seen already.

Rows are compared by signature: a hash of what the user wrote. The model's features would not do,
because rare values share one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ffmcli.data.checks import BadRowPolicy
from ffmcli.data.fields import field_words
from ffmcli.data.reader import Data, Lines, Reader
from ffmcli.model.model import Model
from ffmcli.model.ranking import identifying_field
from ffmcli.model_io.naming import Naming
from ffmcli.native.idmap import scoped_ids
from ffmcli.ranking.event_forms import SIDES, KeyNames
from ffmcli.ranking.held_entries import HeldEntries, entry_hashes, fields_of
from ffmcli.ranking.pairs import ROW_SHIFT, Pairs, pair_keys
from ffmcli.ranking.sides import Side
from ffmcli.ranking.top_lists import Seen
from ffmcli.rows.rows import Rows, Source
from ffmcli.rows.sparse_rows import row_totals
from ffmcli.rows.vocabulary import field_ids
from ffmcli.util.array_spool import ArraySpool
from ffmcli.util.arrays import I64, U32, U64, Array, Mask, is_among, run_starts
from ffmcli.util.errors import DataError, EmptyDataError, OptionError, counted, quoted
from ffmcli.util.memory import Ledger

if TYPE_CHECKING:
    from ffmcli.tables.table import Table

BYTES_PER_PAIR = 48  # while they are merged


@dataclass(frozen=True)
class Signatures:
    """The signatures of the contexts and the candidates. Those of the seen rows go to a spool, as
    two arrays, with two more if there are `likely` keys."""

    by_side: list[U64]
    basis: str  # what they were made from, for messages
    likely: KeyNames | None = None


def entry_keys(rows: Rows) -> U64:
    return rows.ids if rows.fields is None else scoped_ids(rows.ids, rows.fields)


def row_signatures(rows: Rows, included: Mask) -> U64:
    return row_totals(np.where(included, entry_hashes(rows), np.uint64(0)), rows.offsets)


def distinct(parts: Iterable[Array]) -> Array:
    """Sort and drop repeats. `numpy.unique` may take several times the memory."""
    keys = np.concatenate(list(parts))
    keys.sort()
    return keys[run_starts(keys)]


def keys_among(choices: Sequence[str], sides: Sequence[Side], model: Model) -> KeyNames:
    """Share out the names of --key between the sides that have them."""
    if sides[0].columns is None:
        named = model.vocabulary.names is not None
        words = field_words(choices, named, "--key")
        has = [np.isin(field_ids(words, named), side.field_ids()) for side in sides]
        found = [[word for at, word in enumerate(words) if own[at]] for own in has]
    else:
        from ffmcli.util.names import Names

        columns = [side.columns or () for side in sides]
        every = Names([*dict.fromkeys([*columns[0], *columns[1]])], "--for or --from")
        words = tuple(every.several(choices, "--key"))
        found = [[word for word in words if word in own] for own in columns]
    for word in set(words).difference(*found):
        raise OptionError(f"--key: neither --for nor --from has the field {quoted(word)}")
    for side, own in zip(sides, found, strict=True):
        if not own:
            raise OptionError(f"--key names nothing of {side.name}; it needs both sides")
    return tuple(found[0]), tuple(found[1])


def likely_keys(model: Model, names: Sequence[Sequence[str]]) -> KeyNames | None:
    """Of each side's columns or fields, the one that seems to identify its rows."""
    vocabulary, fields = model.vocabulary, Naming(model).fields
    rows = model.labels.rows
    found = []
    for own in names:
        folded = {name.casefold(): name for name in own}
        by_field = {
            at: folded[n.casefold()] for at, n in enumerate(fields) if n.casefold() in folded
        }
        if (field := identifying_field(vocabulary, by_field, rows)) is None:
            return None
        found.append((by_field[field],))
    return (found[0], found[1]) if max(map(len, names)) > 1 else None


def text_signatures(
    source: Source, sides: Sequence[Side], keys: KeyNames | None, reader: Reader, seen: ArraySpool
) -> Signatures:
    """Without keys, split each seen row between the sides: by field, or by feature in a shared
    field."""
    assert reader.model
    fields, vocabulary = [side.field_ids() for side in sides], reader.model.vocabulary
    features = [distinct(map(entry_keys, side.originals)) for side in sides]
    alone = [np.setdiff1d(fields[0], fields[1]), np.setdiff1d(fields[1], fields[0])]
    names = np.array(Naming(reader.model).fields, object)
    own_names = [names[np.isin(vocabulary.field_ids, each)].tolist() for each in alone]
    likely = None if keys else likely_keys(reader.model, own_names)
    policy, seen_fields = BadRowPolicy(reader.options.on_error, reader.listener), fields[0][:0]
    for job in source.jobs():
        policy.admit(rows := job())
        signatures = []
        if not keys:
            seen_fields = distinct([seen_fields, fields_of(rows)])
            for side in SIDES:
                owned = np.isin(fields_of(rows), alone[side])
                owned[~owned] = is_among(entry_keys(rows)[~owned], features[side])
                signatures.append(row_signatures(rows, owned))
        signatures += map(HeldEntries(rows).signatures, keys or likely or ())
        seen.append(np.array(signatures)[:, np.diff(rows.offsets) > 0])
    policy.finish(source)
    if keys:
        basis = "the fields " + ", ".join(map(quoted, keys[0] + keys[1]))
        return Signatures([*map(Side.signatures, sides, keys)], basis)
    own = [
        [row_signatures(block, np.isin(fields_of(block), seen_fields)) for block in side.originals]
        for side in sides
    ]
    return Signatures([*map(np.concatenate, own)], "the fields that it has", likely)


def table_signatures(
    table: "Table", sides: Sequence[Side], keys: KeyNames | None, reader: Reader, seen: ArraySpool
) -> Signatures:
    from ffmcli.ranking.held_cells import batch_signatures

    assert reader.model
    assert reader.encoding
    if reader.model.ranking:
        from ffmcli.ranking.event_tables import with_baskets_for

        table = with_baskets_for(table, reader.model)
    shared = [[n for n in side.columns or () if table.names.find(n) is not None] for side in sides]
    for side, names in zip(sides, keys or shared, strict=True):
        if not names:
            raise DataError(f"--exclude: {table.name} shares no column with {side.name}")
    likely = None if keys else likely_keys(reader.model, shared)
    groups = [*(keys or shared), *(likely or ())]
    wanted = list(dict.fromkeys(name for names in groups for name in names))
    policy, nothing = BadRowPolicy(reader.options.on_error, reader.listener), np.empty(0, np.uint64)
    for batch in table.batches(wanted):
        if batch.ragged is not None:  # the pair of a row that cannot be read would be recommended
            offsets = np.zeros(batch.size + 1, np.int64)
            rows = Rows(offsets, nothing, None, np.empty(0, np.float32), place=batch.place)
            rows.reject(batch.ragged, batch.why_ragged)
            policy.admit(rows)
        seen.append(np.array([batch_signatures(batch, n, reader.encoding) for n in groups]))
    own = [*map(Side.signatures, sides, groups)]
    return Signatures(own, ", ".join(map(quoted, wanted)), likely)


def matching_pairs(seen: Iterable[Array], known: Sequence[U64], memory: Ledger) -> U64:
    """The distinct pairs of `known` signatures that were seen, by their positions there."""
    held, count, merged = [np.empty(0, np.uint64)], 0, 0
    for signatures in seen:
        signatures = signatures[:, is_among(signatures[0], known[0])]
        signatures = signatures[:, is_among(signatures[1], known[1])]
        held.append(pair_keys(*(np.searchsorted(known[at], signatures[at]) for at in (0, 1))))
        count += len(held[-1])
        if count > min(2 * merged, merged + memory.free // BYTES_PER_PAIR // 4):
            held = [distinct(held)]
            count = merged = len(held[0])
            memory.check(f"excluding {counted(count, 'pair')} or more", BYTES_PER_PAIR * count)
    return distinct(held)


@dataclass(frozen=True)
class Matches:
    """The seen pairs, by the ranks of their signatures among the `known` ones of each side."""

    signed: Signatures
    known: list[U64]
    keys: list[U32]  # each row's rank, by the rows' numbers
    pairs: U64

    @classmethod
    def of(cls, signed: Signatures, seen: Iterable[Array], memory: Ledger) -> "Matches":
        found = [np.unique(own, return_inverse=True) for own in signed.by_side]
        known, keys = [own for own, _ in found], [ranks.astype(np.uint32) for _, ranks in found]
        return cls(signed, known, keys, matching_pairs(seen, known, memory))

    def row_pairs(self) -> int:
        """How many pairs of rows are excluded. Several rows may have one signature."""
        contexts, candidates = map(np.bincount, self.keys)
        rows = contexts[(self.pairs >> ROW_SHIFT).astype(np.uint32)]
        return int(rows @ candidates[self.pairs.astype(np.uint32)])


def key_identifies(side: int, own: U64, own_keys: U64, seen: ArraySpool) -> bool:
    """Whether a side's likely key is an id, so that what else differs has only changed since.

    The other columns must follow from it, both in the side's rows and in the seen ones. That shows
    only where a key has several seen rows.
    """
    keys = np.unique(own_keys)
    if len(np.unique(own)) > len(keys):
        return False
    counts, first = np.zeros(len(keys), np.int64), np.zeros(len(keys), np.uint64)
    for signatures in seen:
        whole, key = signatures[[side, 2 + side]][:, is_among(signatures[2 + side], keys)]
        at = np.searchsorted(keys, key)
        is_new = counts[at] == 0
        first[at[is_new]] = whole[is_new]
        if (first[at] != whole).any():
            return False
        np.add.at(counts, at, 1)
    return bool(counts.max() > 1)


def differs_beside_key(side: int, own: U64, own_keys: U64, seen: ArraySpool) -> bool:
    """Whether a seen row has the likely key of one of the side's rows, but not the rest of it."""
    keys, known = np.unique(own_keys), np.unique(own)
    return len(known) > len(keys) or any(
        (is_among(signatures[2 + side], keys) & ~is_among(signatures[side], known)).any()
        for signatures in seen
    )


def by_likely_keys(
    whole: Matches, sides: Sequence[Side], seen: ArraySpool, name: str, memory: Ledger
) -> Matches:
    """Match on the likely keys, if that finds more than the `whole` rows did and they are ids."""
    likely = whole.signed.likely
    assert likely
    names = likely[0] + likely[1]
    signed = Signatures([*map(Side.signatures, sides, likely)], ", ".join(map(quoted, names)))
    by_key = Matches.of(signed, (signatures[2:] for signatures in seen), memory)
    missed = by_key.row_pairs() - whole.row_pairs()
    if missed <= 0:
        return whole
    for side in SIDES:
        facts = side, whole.signed.by_side[side], signed.by_side[side], seen
        if differs_beside_key(*facts) and not key_identifies(*facts):
            key = ",".join(names)
            raise DataError(
                f"--exclude: {name} has {counted(missed, 'pair')} that match on {key} but differ "
                f"elsewhere. To exclude those too, add --key {key}; otherwise give --key all that "
                "must match"
            )
    return by_key


def locate_seen(data: Data | None, reader: Reader) -> "Table | Source | None":
    """A table may be like the training data, with or without a header, or name some columns."""
    if data is None or data == Lines([]):
        return None
    try:
        return reader.locate_alone(data, some_columns=bool(reader.options.header))
    except EmptyDataError as why:
        reader.listener.warn(f"--exclude excludes nothing: {why}")
        return None


@dataclass(frozen=True)
class Exclusions:
    """A row's key is the rank of its signature among the `known` ones of its side."""

    known: list[U64]
    keys: list[U32]  # by the rows' numbers
    pairs: Pairs

    @classmethod
    def read(
        cls,
        data: Data | None,
        sides: Sequence[Side],
        keys: KeyNames | None,
        reader: Reader,
        memory: Ledger,
        also: Array | None = None,
    ) -> "Exclusions":
        """`also` has the signatures of further pairs by the `keys`, as two arrays."""
        # The sides' signatures depend on the fields in the whole file, so spool the file's first.
        seen, name = ArraySpool(memory.free // 4, reader.options.tmp_dir), ""
        if (found := locate_seen(data, reader)) is not None:
            if isinstance(found, Source) != (sides[0].columns is None):
                raise DataError("--exclude must be a table if --for is one, and libffm text if not")
            name = found.name
            if isinstance(found, Source):
                signed = text_signatures(found, sides, keys, reader, seen)
            else:
                signed = table_signatures(found, sides, keys, reader, seen)
        elif keys:
            signed = Signatures([*map(Side.signatures, sides, keys)], "")
        else:
            signed = Signatures([np.zeros(side.block_ends[-1], np.uint64) for side in sides], "")
        matches = Matches.of(signed, seen, memory)
        if signed.likely:
            matches = by_likely_keys(matches, sides, seen, name, memory)
        known, pairs, basis = matches.known, matches.pairs, matches.signed.basis
        if len(pairs):
            reader.listener.note(f"excluding {counted(len(pairs), 'pair')}, matched on {basis}")
        elif name:
            reader.listener.warn(
                f"--exclude excludes nothing: no row of {name} matches both a context and a "
                f"candidate on {basis}"
            )
        if also is not None:
            pairs = distinct([pairs, matching_pairs([also], known, memory)])
        memory.record("the excluded pairs", pairs.nbytes)
        return cls(known, matches.keys, Pairs.of(pairs, len(known[0])))

    def seen_by(self, contexts: I64) -> Seen:
        """For the rows with these numbers."""
        return Seen.of(self.pairs, self.keys[0][contexts])
