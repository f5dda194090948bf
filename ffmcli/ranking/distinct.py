"""Keeps each distinct row once, from a stream of blocks."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from ffmcli.native.idmap import IdMap
from ffmcli.util.arrays import I64, U32, U64, run_starts
from ffmcli.util.memory import BYTES_PER_ID

Piece = TypeVar("Piece", bound="Takeable")


class Takeable(Protocol):
    @property
    def nbytes(self) -> int: ...

    def take(self: Piece, rows: I64, /) -> Piece: ...


class DistinctRows(Generic[Piece]):
    """Rows are numbered as they first come."""

    def __init__(self, join: Callable[[Sequence[Piece]], Piece]) -> None:
        self.join, self.map = join, IdMap()
        self.pieces: list[Piece] = []
        self.last_seen = np.empty(0, np.int64)  # each row's, among all that were added
        self.added = self.piece_bytes = 0

    def __len__(self) -> int:
        return len(self.map)

    @property
    def nbytes(self) -> int:
        """With the copy that `result` makes."""
        return BYTES_PER_ID * len(self) + 2 * self.piece_bytes

    def add(self, signatures: U64, rows: Piece) -> U32:
        """Return each row's number."""
        numbers, unknown = self.map.find(signatures)
        new = self.map.add(signatures, numbers, unknown)
        if len(new) or not self.pieces:
            self.pieces.append(rows.take(new))
            self.piece_bytes += self.pieces[-1].nbytes
        if len(self) > len(self.last_seen):
            self.last_seen = np.append(self.last_seen, np.zeros(len(self), np.int64))
        np.maximum.at(self.last_seen, numbers, self.added + np.arange(len(numbers)))
        self.added += len(numbers)
        return numbers

    def result(self) -> tuple[Piece, I64]:
        """The rows, and when each was last seen. There must have been one `add`."""
        self.pieces = [self.join(self.pieces)]
        return self.pieces[0], self.last_seen[: len(self)].copy()


def latest(keys: U64, times: I64) -> I64:
    """The position of each key's latest row. The keys stay in the order of their first rows."""
    order = np.argsort(keys, kind="stable")
    starts = run_starts(keys[order])
    if len(starts) == len(keys):
        return np.arange(len(keys))
    newest = np.lexsort((-times, keys))[starts]
    return np.asarray(newest[np.argsort(order[starts])])
