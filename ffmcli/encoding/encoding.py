"""How a table's columns become features. A model holds this as JSON; see docs/tables.md."""

import itertools
import json
import re
from collections.abc import Container
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from ffmcli.encoding.cells import ANY_VALUES
from ffmcli.encoding.columns import Column, column_from_json
from ffmcli.encoding.joins import StoredJoin
from ffmcli.encoding.migration import migrate
from ffmcli.model.tasks import TASKS, Task
from ffmcli.native.cells import CellReader, ColumnEncoder, Reads
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import DataError, ModelError, quoted
from ffmcli.util.names import Names

VERSION = 3
OPTIONAL_KEYS = (
    "quote", "escape", "parquet_in_utc", "joins", "event_types", "basket_separator", "out_of",
    "offset",
)  # fmt: skip
LARGEST_WEIGHT = 3.4028234663852886e38  # it has 32 bits


@dataclass(frozen=True, eq=False)
class Encoding:
    columns: list[Column]
    task: Task
    label: str
    # Binary: the negative and the positive word. Multiclass: all. Empty for plain labels.
    label_words: list[str]
    weight: str | None
    # The training table's form, which helps to read later ones.
    table_columns: list[str]
    header: bool
    delimiter: str | None
    decimal: str
    quote: str | None = None  # as --quote and --escape gave them
    escape: str | None = None
    parquet_in_utc: bool = False  # else a time with a zone has its local hour
    joins: list[StoredJoin] = field(default_factory=list)
    # For ranking: the labels that are events, with their weights, and what divides an item's cell.
    event_types: dict[str, float] = field(default_factory=dict)
    basket_separator: str | None = None
    out_of: str | None = None  # the columns that those options named
    offset: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {member.name: getattr(self, member.name) for member in fields(self)}

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Encoding) and self.to_json() == other.to_json())

    @cached_property
    def text(self) -> bytes:
        """As a file holds it. One that was loaded stays as it was, for older releases too."""
        return self.to_json()

    @cached_property
    def encoders(self) -> list[ColumnEncoder]:
        """A column without a pool of rare values gives unseen ones `next_id` plus its position.
        No model has that id, so it adds nothing, but counts in the row's length."""
        try:
            return [each.encoder(id) for id, each in enumerate(self.columns, self.next_id)]
        except (ValueError, OverflowError):
            raise ModelError("the table encoding is damaged") from None

    def reader_of(self, name: str) -> CellReader:
        """What tells a column's cells apart, as in keys and groups."""
        at = self.column_names.find(name)
        return ANY_VALUES if at is None else self.columns[at].reader

    @cached_property
    def column_names(self) -> Names:
        return Names([column.name for column in self.columns], "the model")

    def columns_of_width(self, width: int) -> list[str] | None:
        """The names for a file without a header, which may lack the label."""
        unlabelled = [name for name in self.table_columns if name != self.label]
        uncounted = [name for name in unlabelled if name != self.out_of]
        forms = self.table_columns, unlabelled, uncounted
        return next((each for each in forms if len(each) == width), None)

    @property
    def has_names(self) -> bool:
        """Whether a header or --column-names named the columns; else they go by number."""
        numbers = map(str, itertools.count(1))
        return self.header or any(a != b for a, b in zip(self.table_columns, numbers, strict=False))

    @property
    def own_columns(self) -> list[str]:
        """Those that a row must bring: the features and keys that no join adds, and the offset."""
        joined = {column.name for join in self.joins for column in join.columns}
        keys = (column.name for join in self.joins for column in join.keys)
        names = dict.fromkeys([*(column.name for column in self.columns), *keys])
        return [*(name for name in names if name not in joined), *filter(None, [self.offset])]

    @property
    def next_id(self) -> int:
        return 1 + max((max(each.all_ids, default=-1) for each in self.columns), default=-1)

    def reserving(self, trained: Container[int]) -> "Encoding":
        """If a column's id for unseen values was trained, as happens with --encoding-from, it
        becomes the column's pool."""
        columns = [
            replace(column, other=id) if column.other is None and id in trained else column
            for id, column in enumerate(self.columns, self.next_id)
        ]
        return replace(self, columns=columns)

    def check_unseen(self, field: int, unseen: int, rows: int, source: str) -> str | None:
        """Return a warning if a column's values were mostly unseen, as they would pass silently as
        rare ones. If it had mostly unknown words in place of numbers or times, that is an error."""
        column, share = self.columns[field], unseen / max(rows, 1)
        if unseen < 10 or share <= max(0.5, column.other_share + 0.4):
            return None
        most = f"{source}: {share:.0%} of column {quoted(column.name)}"
        if column.reads != Reads.TEXT and not column.lists_its_cells:
            raise DataError(
                f"{most} is words that training never saw; it had {column.reads.name.lower()}"
            )
        return f"{most} was unseen in training; is it spelled as it was then?"

    def to_json(self) -> bytes:
        content = {"encoding_version": VERSION, **self.__getstate__(), "task": self.task.name}
        content["columns"] = [column.to_json() for column in self.columns]
        content["joins"] = [*map(asdict, self.joins)]
        for key in OPTIONAL_KEYS:
            if content[key] in (None, False, [], {}):
                del content[key]
        return json.dumps(content, ensure_ascii=False, allow_nan=False).encode() + b"\n"

    @classmethod
    def from_json(cls, text: bytes, source: str) -> "Encoding":
        try:
            content = json.loads(text)
            if (version := content.pop("encoding_version")) > VERSION:
                raise ModelError(f"{source} has an encoding from a newer release: upgrade ffmcli")
            if version < VERSION:
                migrate(content)
            content["columns"] = [*map(column_from_json, content["columns"])]
            content["joins"] = [*map(StoredJoin.from_json, content.get("joins", ()))]
            encoding = cls(**content | {"task": TASKS[content["task"]]})
            words = [encoding.label, *encoding.label_words, *encoding.table_columns]
            words += [
                encoding.weight or "",
                encoding.delimiter or "",
                encoding.basket_separator or "",
                encoding.out_of or "",
                encoding.offset or "",
            ]
            if encoding.offset and not encoding.task.largest_offset:
                raise ValueError(encoding.offset)
            if encoding.out_of and not encoding.task.takes_counts:
                raise ValueError(encoding.out_of)
            if not all(0 <= weight <= LARGEST_WEIGHT for weight in encoding.event_types.values()):
                raise ValueError(encoding.event_types)
            if set(map(type, words)) != {str} or encoding.decimal not in (".", ","):
                raise ValueError(words)
            if not all(re.fullmatch("[!-~]?", m or "") for m in (encoding.quote, encoding.escape)):
                raise ValueError(encoding.quote)
            if re.search("[\r\n\ud800-\udfff]", encoding.delimiter or ""):
                raise ValueError(encoding.delimiter)
        except ModelError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
            raise ModelError(f"{source} does not hold a valid table encoding") from None
        vars(encoding).update(text=text)
        return encoding
