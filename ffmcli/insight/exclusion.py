"""Which pairs of a context and a candidate have been seen already.

A row's signature sums hashes of what the user wrote, not of the model's features, because
those pool rare values.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ffmcli.core.arrays import I64, U64, Mask
from ffmcli.core.errors import DataError, counted, quoted
from ffmcli.core.rows import Rows, Source
from ffmcli.formats.sources import Reader
from ffmcli.insight.sides import Side
from ffmcli.insight.unpacked import ranges
from ffmcli.native.idmap import scoped_ids
from ffmcli.training.screening import Screen

if TYPE_CHECKING:
    from ffmcli.formats.tables.table import Table

Signatures = tuple[list[U64], list[U64], str]  # of each side's rows, of the seen rows for each side


def entry_keys(rows: Rows) -> U64:
    return rows.ids if rows.fields is None else scoped_ids(rows.ids, rows.fields)


def fields_of(rows: Rows) -> U64:
    return np.zeros(len(rows.ids), np.uint64) if rows.fields is None else rows.fields


def sign_rows(rows: Rows, counts: Mask) -> U64:
    hashes = scoped_ids(entry_keys(rows), rows.values.view(np.uint32).astype(np.uint64))
    totals = np.cumsum(np.append(np.uint64(0), hashes * (counts & (rows.values != 0))))
    return np.diff(totals[rows.offsets])


def distinct(blocks: Iterable[Rows], keys: Callable[[Rows], U64]) -> U64:
    return np.unique(np.concatenate([np.unique(keys(block)) for block in blocks]))


def sign_text(source: Source, sides: Sequence[Side], reader: Reader) -> Signatures:
    """A side owns its fields. In a field that both have, it owns the features that it lists."""
    fields = [distinct(side.originals, fields_of) for side in sides]
    keys = [distinct(side.originals, entry_keys) for side in sides]
    alone = [np.setdiff1d(fields[0], fields[1]), np.setdiff1d(fields[1], fields[0])]
    screen, seen_fields = Screen(reader.options.on_error, reader.listener), fields[0][:0]
    seen: list[list[U64]] = [[keys[0][:0]] for _ in sides]
    for job in source.jobs():
        screen.admit(rows := job())
        seen_fields = np.union1d(seen_fields, fields_of(rows))
        for at, signed in enumerate(seen):
            owned = np.isin(fields_of(rows), alone[at])
            owned[~owned] = np.isin(entry_keys(rows)[~owned], keys[at])
            signed.append(sign_rows(rows, owned)[np.diff(rows.offsets) > 0])
    screen.finish(source)
    own = [
        [sign_rows(block, np.isin(fields_of(block), seen_fields)) for block in side.originals]
        for side in sides
    ]
    return [*map(np.concatenate, own)], [*map(np.concatenate, seen)], "the fields that it has"


def sign_table(table: "Table", sides: Sequence[Side], reader: Reader) -> Signatures:
    from ffmcli.formats.tables.cells import value_keys

    def sign(batch: Any, names: Sequence[str]) -> U64:
        signatures = np.zeros(batch.size, np.uint64)
        for name in names:
            signatures = scoped_ids(value_keys(batch.cells(name), batch.decimal), signatures)
        return signatures

    shared = [[n for n in side.columns or () if table.names.find(n) is not None] for side in sides]
    for side, names in zip(sides, shared, strict=True):
        if not names:
            raise DataError(f"--exclude: {table.name} shares no column with {side.name}")
    wanted = list(dict.fromkeys(shared[0] + shared[1]))
    seen: list[list[U64]] = [[np.empty(0, np.uint64)] for _ in sides]
    for batch in table.batches(wanted):
        for signed, names in zip(seen, shared, strict=True):
            signed.append(sign(batch, names))
    own = [
        [sign(getattr(block, "batch", None), names) for block in side.originals]
        for side, names in zip(sides, shared, strict=True)
    ]
    return [*map(np.concatenate, own)], [*map(np.concatenate, seen)], ", ".join(map(quoted, wanted))


class Exclusions:
    """Rows of one side with the same signature are of one kind."""

    def __init__(self, path: str, sides: Sequence[Side], reader: Reader) -> None:
        found = reader.locate(path, some_columns=True)
        if isinstance(found, Source) != (sides[0].columns is None):
            raise DataError("--exclude must be a table if --for is one, and libffm text if not")
        own, seen, basis = (
            sign_text(found, sides, reader)
            if isinstance(found, Source)
            else sign_table(found, sides, reader)
        )
        known, self.kinds = zip(*(np.unique(s, return_inverse=True) for s in own), strict=True)
        matches = np.isin(seen[0], known[0]) & np.isin(seen[1], known[1])
        left, right = (np.searchsorted(known[at], seen[at][matches]) for at in (0, 1))
        pairs = np.unique(left * len(known[1]) + right)
        self.context_kinds, self.candidate_kinds = np.divmod(pairs, len(known[1]))
        if len(pairs):
            reader.listener.note(f"excluding {counted(len(pairs), 'pair')}, matched on {basis}")
        else:
            reader.listener.warn(
                f"--exclude excludes nothing: no row of {found.name} matches both a context and "
                f"a candidate on {basis}"
            )

    def mask(self, contexts: I64, candidates: I64) -> Mask:
        """Contexts by candidates, for rows with these numbers."""
        kinds = self.kinds[0][contexts]
        starts = np.searchsorted(self.context_kinds, kinds)
        counts = np.searchsorted(self.context_kinds, kinds, "right") - starts
        rows, seen = (
            np.repeat(np.arange(len(kinds)), counts),
            self.candidate_kinds[ranges(starts, counts)],
        )
        present, columns = np.unique(self.kinds[1][candidates], return_inverse=True)
        here = np.isin(seen, present)
        by_kind = np.zeros((len(kinds), len(present)), bool)
        by_kind[rows[here], np.searchsorted(present, seen[here])] = True
        return by_kind[:, columns]
