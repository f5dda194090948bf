"""Contexts or items in memory, as the user wrote them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ffmcli.util.arrays import I64, U64


class HeldRows(ABC):
    """A name is a table's column, or a field of libffm text."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def take(self, rows: I64, /) -> "HeldRows":
        """A copy, which does not keep the other rows alive."""

    @abstractmethod
    def followed_by(self, others: Sequence[Any]) -> "HeldRows":
        """The others are of this type, and have the same names."""

    @abstractmethod
    def signatures(self, names: Sequence[str] | None = None) -> U64:
        """Hash each row's values under these names, or under all. A row with none gets 0."""

    @abstractmethod
    def dump(self) -> bytes:
        """Serialise the rows for the model file."""


def joined_rows(parts: Sequence[HeldRows]) -> HeldRows:
    return parts[0].followed_by(parts[1:]) if len(parts) > 1 else parts[0]
