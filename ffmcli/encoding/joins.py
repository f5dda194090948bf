"""Side tables, as an encoding keeps them."""

from dataclasses import dataclass
from typing import Any

BYTES_PER_KEY = 64  # its hash, and its slot in an id map that grows


@dataclass(frozen=True)
class StoredColumn:
    name: str  # in the joined table
    source: str  # in the side table
    cells: str  # one for each row, between separators


@dataclass(frozen=True, eq=False)
class StoredJoin:
    """Holds cells, or their stand-ins; see stand_ins.py. A column is one string, which loads much
    faster than a list, and in less memory."""

    keys: list[StoredColumn]
    columns: list[StoredColumn]
    separator: str
    exact_keys: bool = False  # a key is its number, or else its text as it is spelled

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
        join = cls(keys, columns, content["separator"], bool(content.get("exact_keys")))
        every = keys + columns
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
