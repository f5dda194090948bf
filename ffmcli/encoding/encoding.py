"""How a table's columns become features. A model holds this as JSON; see docs/tables.md."""

import itertools
import json
import math
import re
from collections.abc import Container, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from ffmcli.encoding.joins import StoredJoin
from ffmcli.encoding.spellings import TRUTH_SPELLINGS
from ffmcli.model.tasks import TASKS, Task
from ffmcli.util.errors import ModelError, quoted
from ffmcli.util.formulas import ESCAPE, SIGNS, is_formula

VERSION = 2  # the newest; an encoding is written as the lowest that holds it
BOTH = "categorical+binned"  # for whole numbers, which may be ids or quantities
VALUE_KINDS = ("categorical", "multi", "time", BOTH)  # those with a feature for each value
KINDS = (*VALUE_KINDS, "binned", "numeric", "raw-numeric")
SINCE_VERSION_2 = ("quote", "escape", "local_hours", "joins")
LARGEST = 3.4028234663852886e38  # an entry's value has 32 bits


@dataclass
class Column:
    """One field. Its number is its position in the encoding."""

    name: str
    kind: str
    numbers: bool = False  # the cells are read as numbers
    lenient: bool = False  # which may have currency signs and the like
    values: list[Any] = field(default_factory=list)  # or the edges between bins
    ids: list[int] = field(default_factory=list)  # of each value or bin, or the one feature's
    missing: int | None = None  # ids that exist only if training had such cells
    other: int | None = None  # the pool of rare values
    other_share: float = 0.0  # of the training entries
    separator: str = ""
    date_order: str | None = None
    mean: float = 0.0
    scale: float = 1.0
    edges: list[float] = field(default_factory=list)  # the bins that go beside the values
    bin_ids: list[int] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)  # the values of those two entries

    @property
    def time_parts(self) -> set[str]:
        return {value.split()[0] for value in self.values} if self.kind == "time" else set()

    def fallback_ids(self, unseen: int) -> tuple[int, int]:
        """For rare values, and for empty cells. `unseen` is an id that no model has."""
        other = unseen if self.other is None else self.other
        return other, other if self.missing is None else self.missing

    def spellings(self, delimiter: str | None) -> tuple[list[str], list[int]]:
        """A text column's values and their ids, and then other spellings of them."""
        values, ids = self.values, self.ids
        # Files differ in how they spell a boolean column.
        for spellings in TRUTH_SPELLINGS if len(values) <= 2 else ():
            for known in set(spellings).intersection(self.values):
                others = [word for word in spellings if word not in values]
                values, ids = values + others, ids + [ids[values.index(known)]] * len(others)
        if delimiter == "\t":  # the first release could leave the quotes on a whole cell
            quotes = [at for at, value in enumerate(values) if value[:1] == '"' == value[-1]]
            values = values + [values[at][1:-1].replace('""', '"') for at in quotes]
            ids = ids + [ids[at] for at in quotes]
        formulas = [
            at for at, value in enumerate(values) if value[:1] in SIGNS and is_formula(value)
        ]
        if formulas:  # as our own CSV has them
            taken = set(values)
            formulas = [at for at in formulas if ESCAPE + values[at] not in taken]
            values = values + [ESCAPE + values[at] for at in formulas]
            ids = ids + [ids[at] for at in formulas]
        return values, ids

    def doubt_unseen(self, unseen: int, entries: int) -> str | None:
        """A warning, if it was mostly unknown values, which would pass silently as rare."""
        share = unseen / max(entries, 1)
        if unseen < 10 or share <= max(0.5, self.other_share + 0.4):
            return None
        return (
            f"{share:.0%} of column {quoted(self.name)} was unseen in training; is it spelled as "
            "it was then?"
        )

    def grow(
        self, values: list[Any], has_missing: bool, has_rare: bool, ids: Iterator[int]
    ) -> None:
        """Give ids to new values, and to missing and rare cells if they have none."""
        self.values += values
        self.ids += itertools.islice(ids, len(values))
        if has_missing and self.missing is None:
            self.missing = next(ids)
        if has_rare and self.other is None:
            self.other = next(ids)

    def check(self) -> None:
        count = {"binned": len(self.values) + 1, "numeric": 1, "raw-numeric": 1}
        ids = [*self.ids, *self.bin_ids, self.missing or 0, self.other or 0]
        if not (
            self.kind in KINDS
            and {type(self.name), type(self.separator)} == {str}
            and bool(self.separator) == (self.kind == "multi")
            and (self.numbers or self.kind not in (*count, BOTH))
            and len(self.bin_ids) == len(self.edges) + (self.kind == BOTH)
            and set(map(type, self.edges)) <= {int, float}
            and [0 < share <= 1 for share in self.shares] == [True, True] * (self.kind == BOTH)
            and set(map(type, self.values)) <= ({int, float} if self.numbers else {str})
            and len(self.ids) == count.get(self.kind, len(self.values))
            and set(map(type, ids)) == {int}
            and 0 <= min(ids) <= max(ids) < 2**62
            and math.isfinite(self.mean + self.other_share)
            and self.scale > 0
        ):
            raise ValueError(self.name)


@dataclass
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
    local_hours: bool = False  # see `reads_parquet_in_utc`
    joins: list[StoredJoin] = field(default_factory=list)

    @property
    def version(self) -> int:
        has_new_key = any(getattr(self, key) not in (None, False, []) for key in SINCE_VERSION_2)
        return 2 if has_new_key or any(column.kind == BOTH for column in self.columns) else 1

    @property
    def reads_parquet_in_utc(self) -> bool:
        """The first release did, so a model that it may have trained on Parquet still does."""
        has_times = any(column.kind == "time" for column in self.columns)
        return has_times and self.delimiter is None and not self.local_hours

    def columns_of_width(self, width: int) -> list[str] | None:
        """The names for a file without a header, which may lack the label."""
        unlabelled = [name for name in self.table_columns if name != self.label]
        return next((each for each in (self.table_columns, unlabelled) if len(each) == width), None)

    @property
    def has_names(self) -> bool:
        """Whether a header or --column-names named the columns; else they go by number."""
        numbers = map(str, itertools.count(1))
        return self.header or any(a != b for a, b in zip(self.table_columns, numbers, strict=False))

    @property
    def own_columns(self) -> list[str]:
        """Those that a row must bring itself: the features and keys that no join adds."""
        joined = {column.name for join in self.joins for column in join.columns}
        keys = (column.name for join in self.joins for column in join.keys)
        names = dict.fromkeys([*(column.name for column in self.columns), *keys])
        return [name for name in names if name not in joined]

    @property
    def next_id(self) -> int:
        groups = ([*each.ids, *each.bin_ids, each.missing, each.other] for each in self.columns)
        return 1 + max((id for ids in groups for id in ids if id is not None), default=-1)

    def reserve(self, trained: Container[int]) -> None:
        """A column without a pool of rare values gives unknown ones `next_id` plus its position.
        If that id was trained, as happens with --encoding-from, it becomes the column's pool."""
        self.columns = [
            replace(column, other=id) if column.other is None and id in trained else column
            for id, column in enumerate(self.columns, self.next_id)
        ]

    def to_json(self) -> bytes:
        plain = Column("", "")
        columns = [
            {
                member.name: getattr(column, member.name)
                for member in fields(Column)
                if getattr(column, member.name) != getattr(plain, member.name)
            }
            for column in self.columns
        ]
        content = {"encoding_version": self.version, **vars(self)}
        for key in SINCE_VERSION_2:
            if content[key] in (None, False, []):
                del content[key]
        content |= {"columns": columns, "task": self.task.name}
        if self.joins:
            content["joins"] = [*map(asdict, self.joins)]
        return json.dumps(content, ensure_ascii=False, allow_nan=False).encode() + b"\n"

    @classmethod
    def from_json(cls, text: bytes, source: str) -> "Encoding":
        try:
            content = json.loads(text)
            if content.pop("encoding_version") > VERSION:
                raise ModelError(f"{source} has an encoding from a newer release: upgrade ffmcli")
            columns = [Column(**column) for column in content["columns"]]
            content["joins"] = [*map(StoredJoin.from_json, content.get("joins", ()))]
            encoding = cls(**content | {"columns": columns, "task": TASKS[content["task"]]})
            for column in encoding.columns:
                column.check()
            words = [encoding.label, *encoding.label_words, *encoding.table_columns]
            words += [encoding.weight or "", encoding.delimiter or ""]
            if set(map(type, words)) != {str} or encoding.decimal not in (".", ","):
                raise ValueError(words)
            if not all(re.fullmatch("[!-~]?", m or "") for m in (encoding.quote, encoding.escape)):
                raise ValueError(encoding.quote)
            if re.search("[\r\n\ud800-\udfff]", encoding.delimiter or ""):
                raise ValueError(encoding.delimiter)
        except ModelError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ModelError(f"{source} does not hold a valid table encoding") from None
        return encoding
