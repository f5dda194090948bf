"""Some fields of rows of libffm text, in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ffmcli.io.text import Dialect, parse_text
from ffmcli.io.text_chunks import Chunk
from ffmcli.io.text_layout import RowFormat
from ffmcli.native.formatting import format_rows
from ffmcli.native.idmap import scoped_ids
from ffmcli.ranking.held_rows import HeldRows
from ffmcli.rows.rows import Rows, Source
from ffmcli.rows.sparse_rows import row_totals
from ffmcli.rows.vocabulary import field_ids
from ffmcli.util.arrays import I64, U64, spans
from ffmcli.util.errors import ModelError

BYTES_PER_ENTRY, BYTES_PER_WORD = 20, 200
ROWS_AT_ONCE = 1 << 14


def entry_hashes(rows: Rows) -> U64:
    """Hash each entry. One with the value 0 counts as absent, and gets 0."""
    keys = rows.ids if rows.fields is None else scoped_ids(rows.ids, rows.fields)
    hashes = scoped_ids(keys, rows.values.view(np.uint32).astype(np.uint64))
    hashes[rows.values == 0] = 0
    return hashes


def fields_of(rows: Rows) -> U64:
    return np.zeros(len(rows.ids), np.uint64) if rows.fields is None else rows.fields


def picked(rows: Rows, offsets: I64, entries: I64) -> Rows:
    words = rows.words
    return Rows(
        offsets,
        rows.ids[entries],
        fields_of(rows)[entries],
        rows.values[entries],
        words=words and (lambda chosen: words(entries[chosen])),
    )


@dataclass(frozen=True)
class HeldEntries(HeldRows):
    rows: Rows

    @classmethod
    def of(cls, rows: Rows, fields: U64, invert: bool = False) -> "HeldEntries":
        entries = np.flatnonzero(np.isin(fields_of(rows), fields, invert=invert))
        return cls(picked(rows, np.searchsorted(entries, rows.offsets), entries))

    @classmethod
    def load(cls, text: bytes, named: bool) -> "HeldEntries":
        if not text.endswith(b"\n"):
            text += b"\n"
        chunk = Chunk.of("the model's catalogue", text, text.count(b"\n"), 1)
        rows = parse_text(chunk, RowFormat(3, True), Dialect(named))
        if rows.bad is not None:
            raise ModelError("the model's catalogue is damaged")
        return cls(replace(rows, labels=None, weights=None))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        each = BYTES_PER_ENTRY + (BYTES_PER_WORD if self.rows.words else 0)
        return self.rows.offsets.nbytes + each * len(self.rows.ids)

    def words(self) -> list[tuple[bytes, bytes]]:
        return self.rows.words(np.arange(len(self.rows.ids))) if self.rows.words else []

    def with_words(self, words: list[tuple[bytes, bytes]]) -> "HeldEntries":
        def chosen(entries: I64) -> list[tuple[bytes, bytes]]:
            return [words[at] for at in entries.tolist()]

        return HeldEntries(replace(self.rows, words=chosen if words else None))

    def take(self, rows: I64, /) -> "HeldEntries":
        return HeldEntries(self.rows.copy_entries(rows))

    def followed_by(self, others: Sequence["HeldEntries"]) -> "HeldEntries":
        parts = [each.rows for each in (self, *others)]
        rows = Rows(
            np.append(0, np.cumsum(np.concatenate([np.diff(part.offsets) for part in parts]))),
            np.concatenate([part.ids for part in parts]),
            np.concatenate([*map(fields_of, parts)]),
            np.concatenate([part.values for part in parts]),
        )
        return HeldEntries(rows).with_words([w for each in (self, *others) for w in each.words()])

    def signatures(self, names: Sequence[str] | None = None) -> U64:
        hashes = entry_hashes(self.rows)
        if names and len(hashes):
            hashes[~np.isin(fields_of(self.rows), field_ids(names, bool(self.rows.words)))] = 0
        return row_totals(hashes, self.rows.offsets)

    def dump(self) -> bytes:
        rows = self.rows
        if not rows.words:
            arrays = rows.offsets, rows.ids, fields_of(rows), rows.values
            return format_rows(*arrays, np.ones(len(rows)), None, np.arange(len(rows)))
        pairs = zip(self.words(), rows.values.tolist(), strict=True)
        tokens, ends = [b" %s:%s:%.9g" % (*w, value) for w, value in pairs], rows.offsets.tolist()
        return b"".join(b"1%s\n" % b"".join(tokens[part]) for part in map(slice, ends, ends[1:]))


class HeldSource(Source):
    def __init__(self, name: str, held: HeldEntries) -> None:
        self.name, self.rows = name, held.rows

    def jobs(self) -> Iterator[Callable[[], Rows]]:
        return (partial(self.rows.take, part) for part in spans(len(self.rows), ROWS_AT_ONCE))
