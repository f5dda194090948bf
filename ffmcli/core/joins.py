"""Side tables: as --join asks for them, and as an encoding keeps them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ffmcli.core.errors import OptionError
from ffmcli.core.frames import collected, is_any_frame

BYTES_PER_KEY = 64  # its hash, and its slot in an id map that grows


@dataclass(frozen=True, eq=False)
class JoinRequest:
    table: Any  # a path or a frame
    key: str = ""  # as the user typed it

    @property
    def path(self) -> str | None:
        return self.table if isinstance(self.table, str) else None

    def __str__(self) -> str:
        return (self.path or "<frame>") + f"={self.key}" * bool(self.key)


def join_request(table: Any, key: Any = None) -> JoinRequest:
    if isinstance(table, JoinRequest):
        return table
    key = ",".join(map(str, key)) if isinstance(key, tuple) else key
    if isinstance(table, str | os.PathLike):
        path = os.fsdecode(table)
        named = re.fullmatch(r"(?s)(.+)=([^=/*]+)", path)  # and not a folder such as day=1/
        if key is None and named and not os.path.exists(path):
            return JoinRequest(named[1], named[2])
        return JoinRequest(path, "" if key is None else str(key))
    if not (is_records(table := collected(table)) or is_any_frame(table)):
        raise OptionError(
            "join takes a path or a data frame, a list of those, or a dict from key columns to "
            f"those; not this {type(table).__name__}"
        )
    return JoinRequest(table, "" if key is None else str(key))


def is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, Mapping) for v in value)


def join_requests(value: Any) -> tuple[JoinRequest, ...]:
    if isinstance(value, Mapping):
        return tuple(join_request(table, key) for key, table in value.items())
    is_several = isinstance(value, list | tuple) and not is_records(value)
    return tuple(map(join_request, value if is_several else [value]))


@dataclass(frozen=True)
class StoredColumn:
    name: str  # in the joined table
    source: str  # in the side table
    cells: str  # one for each row, between separators


@dataclass(frozen=True, eq=False)
class StoredJoin:
    """Holds cells and not ids, since a cell's id changes when the encoding grows. A column is one
    string, which loads much faster than a list, and in less memory."""

    keys: list[StoredColumn]
    columns: list[StoredColumn]
    separator: str

    @property
    def rows(self) -> int:
        return self.keys[0].cells.count(self.separator) + 1

    @property
    def indexed_bytes(self) -> int:
        """As Arrow's arrays and an index, while they are made."""
        cells = [column.cells for column in (*self.keys, *self.columns)]
        text = sum(len(each) * (2 if each.isascii() else 8) for each in cells)
        return text + self.rows * (BYTES_PER_KEY + 16 * len(cells))

    @classmethod
    def from_json(cls, content: Any) -> "StoredJoin":
        keys, columns = ([StoredColumn(**each) for each in content[n]] for n in ("keys", "columns"))
        join, every = cls(keys, columns, content["separator"]), keys + columns
        texts = [join.separator, *(text for column in every for text in vars(column).values())]
        if not (
            keys
            and set(map(type, texts)) == {str}
            and len(join.separator) == 1
            and len({column.cells.count(join.separator) for column in every}) == 1
            and len({column.name for column in every}) == len(every)
        ):
            raise ValueError("joins")
        return join
