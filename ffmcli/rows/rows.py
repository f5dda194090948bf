"""A block of rows: as a source yields it, and packed for the row loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from ffmcli.native import packing
from ffmcli.util.arrays import F32, F64, I64, U32, U64, Array, Mask, ranges, spans

ERRORS_KEPT = 5
COUNT_WORD = 4  # in a packed row's header
FEW_ENTRIES = 4096
FIRST_START = np.zeros(1, np.int64)
Self = TypeVar("Self", bound="Rows")


@dataclass
class Rows:
    """Row `i` has the entries from `offsets[i]` to `offsets[i + 1]`, with the user's own ids."""

    offsets: I64
    ids: U64
    fields: U64 | None
    values: F32
    labels: F64 | None = None
    weights: F32 | None = None
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    # The field's and the feature's word for each given entry, where ids are hashed words.
    words: Callable[[I64], list[tuple[bytes, bytes]]] | None = None
    bad: Mask | None = None
    # About the first bad rows. Each is formatted only if shown, since finding a line takes time.
    errors: list[tuple[int, Callable[[int], str]]] = field(default_factory=list)
    first: int = 0  # of these rows, in the block that `take` cut them from
    queries: U64 | None = None  # each row's qid:N, which is no feature
    bare_ids: bool = False  # the text had neither fields nor values, so it may really be a table
    has_tentative_form: bool = False  # a stream's first rows, which later ones may outvote
    base_scores: F64 | None = None  # from --offset
    # For a table: which of these rows have an empty cell in this field.
    is_blank: Callable[[int, I64], Mask] | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def row_of(self) -> I64:
        """Each entry's row."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def squared_lengths(self) -> F64:
        squares = np.square(self.values, dtype=np.float64)
        return np.bincount(self.row_of(), squares, len(self)).astype(np.float64, copy=False)

    def field_pattern(self) -> U64:
        """The first row's fields if the others only repeat them, as is usual; else all fields."""
        fields, count = self.fields, int(self.offsets[min(len(self), 1)])
        assert fields is not None
        repeats = count and len(fields) % count == 0 and len(fields) > FEW_ENTRIES
        return fields[:count] if repeats and (fields[count:] == fields[:-count]).all() else fields

    def take(self: Self, part: slice) -> Self:
        """Consecutive rows, which remember where in the whole they began."""
        first, entries = part.start, slice(*self.offsets[[part.start, part.stop]])
        words, bad = self.words, None if self.bad is None else self.bad[part]
        is_blank = self.is_blank
        return replace(
            self,
            offsets=self.offsets[first : part.stop + 1] - entries.start,
            ids=self.ids[entries],
            fields=None if self.fields is None else self.fields[entries],
            values=self.values[entries],
            labels=None if self.labels is None else self.labels[part],
            weights=None if self.weights is None else self.weights[part],
            queries=None if self.queries is None else self.queries[part],
            base_scores=None if self.base_scores is None else self.base_scores[part],
            is_blank=is_blank and (lambda field, rows: is_blank(field, first + rows)),
            place=lambda row: self.place(first + row),
            words=words and (lambda chosen: words(entries.start + chosen)),
            bad=bad if bad is not None and bad.any() else None,
            errors=[
                (row - first, partial(lambda why, at: why(first + at), why))
                for row, why in self.errors
                if first <= row < part.stop
            ],
            first=self.first + first,
        )

    def copy_entries(self, rows: I64) -> "Rows":
        """Return these rows without labels or weights, in a copy that keeps no others alive."""
        counts = np.diff(self.offsets)[rows]
        entries = ranges(self.offsets[rows], counts)
        fields = None if self.fields is None else self.fields[entries]
        copy = Rows(
            np.append(0, np.cumsum(counts)), self.ids[entries], fields, self.values[entries]
        )
        if self.words:
            words = self.words(entries)
            copy.words = lambda chosen: [words[at] for at in chosen.tolist()]
        return copy

    def drop_fields(self, fields: U64) -> Mask:
        """Remove these fields' entries. Return which of the fields had any."""
        if self.fields is None:
            return np.zeros(len(fields), bool)
        dropped, words = np.isin(self.fields, fields), self.words
        found, kept = np.isin(fields, self.fields[dropped]), np.flatnonzero(~dropped)
        self.offsets = np.searchsorted(kept, self.offsets)
        self.ids, self.fields, self.values = self.ids[kept], self.fields[kept], self.values[kept]
        self.words = words and (lambda chosen: words(kept[chosen]))
        return found

    def format(self, row: int) -> str:
        """A row's entries, each without its value where that is 1."""
        entries = np.arange(self.offsets[row], self.offsets[row + 1])
        keys: list[list[Any]] = [self.ids[entries].tolist()]
        if self.fields is not None:
            keys.insert(0, self.fields[entries].tolist())
        if self.words:
            pairs = self.words(entries)
            fields = [field.decode(errors="backslashreplace") for field, _ in pairs]
            features = [feature.decode(errors="backslashreplace") for _, feature in pairs]
            keys = [features] if self.fields is None else [fields, features]
        tokens = []
        for *key, value in zip(*keys, self.values[entries].tolist(), strict=True):
            token = ":".join(map(str, key))
            tokens.append(token if value == 1 else f"{token}:{value:g}")
        return " ".join(tokens)

    def reject(self, bad: Mask, why: Callable[[int], str]) -> None:
        """Mark rows as bad. Whoever takes the block decides whether that ends the run."""
        fresh = bad if self.bad is None else bad & ~self.bad
        if fresh.any():
            self.bad = fresh if self.bad is None else fresh | self.bad
            first = np.flatnonzero(fresh)[:ERRORS_KEPT].tolist()
            self.errors += [(row, why) for row in first]
            self.errors.sort(key=lambda message: message[0])

    def missing_label(self, row: int) -> str:
        return "the label is missing"

    def format_errors(self, count: int) -> list[str]:
        return [f"{self.place(row)}: {why(row)}" for row, why in self.errors[:count]]


@runtime_checkable
class Source(Protocol):
    """Data that can be read once, in order. The jobs may run on any thread."""

    name: str

    def jobs(self) -> Iterator[Callable[[], Rows]]: ...

    @property
    def pooled_entries(self) -> int:
        """How many so far were unseen values to which the source itself gave a pool's id."""
        return 0

    def leave_unseen_to_caller(self) -> None:
        """Give no warning of unseen values, since the caller watches for them."""
        return

    def finish(self) -> None:
        """Called after the last job, to report on the whole."""
        return


@dataclass  # not frozen, which would slow the making of one for each request
class Block:
    """Packed rows with dense indices; src/packed.pxd has the layout."""

    words: U32
    starts: I64
    unseen: int = 0  # entries that the vocabulary lacked

    def __len__(self) -> int:
        return len(self.starts)

    @classmethod
    def of_row(cls, words: bytes) -> "Block":
        return cls(np.frombuffer(words, np.uint32), FIRST_START)

    def take(self, which: Array | slice) -> "Block":
        return Block(self.words, self.starts[which])

    def copy(self) -> "Block":
        """Just these rows, which keep no others alive."""
        return Block(*packing.with_base_scores(self.words, self.starts, np.zeros(len(self))))

    def slices(self, rows: int) -> Iterator["Block"]:
        return map(self.take, spans(len(self), rows))

    def targets(self) -> tuple[F64, F64]:
        """Labels and weights. A row without a usable label has NaN."""
        return packing.targets(self.words, self.starts)

    def with_base_scores(self, scores: F64 | None) -> "Block":
        """For rows that have none yet."""
        if scores is None:
            return self
        return Block(*packing.with_base_scores(self.words, self.starts, scores), self.unseen)

    def base_scores(self) -> F64:
        return packing.base_scores(self.words, self.starts)

    def lengths(self) -> U32:
        """Each row's number of entries."""
        return self.words[self.starts + COUNT_WORD]

    def scale_weights(self, factors: F64) -> None:
        packing.scale_weights(self.words, self.starts, factors)
