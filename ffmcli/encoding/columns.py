"""The kinds of column. Each knows its features, its encoder and its piece of an ONNX graph."""

import calendar
import datetime
import math
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from itertools import islice, pairwise
from typing import Any, ClassVar, TypeVar

import numpy as np

from ffmcli.encoding.cells import cell_text
from ffmcli.encoding.spellings import EMPTY, LIST_SEPARATOR, RARE
from ffmcli.native.cells import (
    PARTS,
    CellReader,
    ColumnEncoder,
    Convention,
    Fault,
    ListEncoder,
    Match,
    NumberEncoder,
    Reads,
    TimeEncoder,
    Words,
)
from ffmcli.util.arrays import F64
from ffmcli.util.errors import counted

MATCHES = {"folded": Match.FOLDED, "cased": Match.CASED, "exact": Match.EXACT}
WORDS = {"none": Words.NO_WORDS, "plain": Words.PLAIN_WORDS, "any": Words.ANY_WORDS}
DECIMALS = {None: 0, ".": Convention.USUAL, ",": Convention.SWAPPED}
DATE_ORDERS = {None: 0, "dmy": Convention.USUAL, "mdy": Convention.SWAPPED}
KNOWN_VALUE = b"-"  # a stream's name for a value that has an id; a new one's is its JSON
Self = TypeVar("Self", bound="Column")


@dataclass
class Column:
    """One field. Its number is its position in the encoding, and its members are its JSON."""

    kind: ClassVar[str]
    reads: ClassVar[Reads] = Reads.TEXT
    has_own_values: ClassVar[bool] = True  # else only the words among its numbers are `values`
    extra_entries: ClassVar[int] = 0  # beyond one a cell, for planning memory

    name: str
    values: list[Any] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)  # of the values
    missing: int | None = None  # ids that exist only if training had such cells
    other: int | None = None  # the pool of rare values
    other_share: float = 0.0  # of the training entries
    match: str = "folded"

    @property
    def reader(self) -> CellReader:
        return CellReader(self.reads, MATCHES[self.match])

    @property
    def list_separator(self) -> str:
        """Empty unless a cell is a list."""
        return ""

    @property
    def lists_its_cells(self) -> bool:
        """Whether each of its values is a whole cell, and each common cell a value."""
        return self.has_own_values and not self.list_separator and self.reads != Reads.TIMES

    @property
    def convention(self) -> int:
        """How training read a cell that can be read in two ways, or 0."""
        return 0

    @property
    def fixed_ids(self) -> list[int]:
        """Those that stand for no value, and so are never pooled or evicted."""
        return []

    @property
    def all_ids(self) -> list[int]:
        special = (id for id in (self.missing, self.other) if id is not None)
        return [*self.ids, *self.fixed_ids, *special]

    def fallback_ids(self, unseen: int) -> tuple[int, int]:
        """For empty cells, and for rare values. `unseen` is an id that no model has."""
        other = unseen if self.other is None else self.other
        return other if self.missing is None else self.missing, other

    def encoder_arguments(self, unseen: int) -> tuple[Any, ...]:
        return self.name, self.reader, self.values, self.ids, *self.fallback_ids(unseen)

    def encoder(self, unseen: int) -> ColumnEncoder:
        return ColumnEncoder(*self.encoder_arguments(unseen))

    def spell(self, value: Any) -> str:
        """A Python value as a cell of this column."""
        if self.match == "exact" and isinstance(value, datetime.timedelta):
            return str(value // datetime.timedelta(microseconds=1))
        return cell_text(value, self.list_separator or LIST_SEPARATOR)

    def comparable(self, numbers: Any) -> F64:
        """Numbers as the encoder compares them: in single precision, so that it does not matter
        how they were stored, wherever that keeps whole numbers apart."""
        result = np.array(numbers, np.float64)
        if self.match != "exact":
            is_rounded = (np.abs(result) > 1e-30) & (np.abs(result) < 2**24)
            result[is_rounded] = result[is_rounded].astype(np.float32)
        return result

    def shortest(self, value: Any) -> Any:
        """The same value with the fewest digits, such as 0.1 for 0.10000000149."""
        is_rounded = type(value) is float and value % 1 and 1e-30 < abs(value) < 2**24
        return float(str(np.float32(value))) if is_rounded and self.match != "exact" else value

    def why(self, fault: int, convention: int) -> str:
        """What is wrong with a cell. Only numbers and times can be wrong."""
        raise NotImplementedError

    def to_onnx(self, graph: Any) -> Any:
        """Add this column to a `ColumnGraph`, and return its features and values."""
        raise NotImplementedError

    def grown(
        self: Self, values: list[Any], has_missing: bool, has_rare: bool, ids: Iterator[int]
    ) -> Self:
        """With ids for new values, and for missing and rare cells if they have none."""
        own = [*self.ids, *islice(ids, len(values))]
        missing = next(ids) if has_missing and self.missing is None else self.missing
        other = next(ids) if has_rare and self.other is None else self.other
        values = [*self.values, *map(self.shortest, values)]
        return replace(self, values=values, ids=own, missing=missing, other=other)

    def keeping(self: Self, positions: Sequence[int]) -> Self:
        """With only these values. The others count as rare."""
        values, ids = ([each[at] for at in positions] for each in (self.values, self.ids))
        return replace(self, values=values, ids=ids)

    def is_code(self, value: Any) -> bool:
        """Whether it is a word with a digit."""
        return isinstance(value, str) and any(map(str.isdigit, value))

    def taking_codes(self: Self) -> Self:
        """After a word with a digit has been seen among its numbers or times."""
        return self

    def ids_beyond(self, earlier: "Column") -> list[int]:
        """Those for which the column, as it was `earlier`, gave no entry at all."""
        return []

    def aspect_of(self, id: int) -> str | None:
        """Which of a cell's entries this id is for, if a cell has several of different kinds."""
        return None

    def value_name(self, value: Any) -> str:
        return value if isinstance(value, str) else f"{value:.15g}"

    def fixed_names(self) -> list[str]:
        return []

    def feature_names(self) -> dict[int, str]:
        names = dict(zip(self.ids, map(self.value_name, self.values), strict=True))
        names |= zip(self.fixed_ids, self.fixed_names(), strict=True)
        special = (self.missing, EMPTY), (self.other, RARE)
        return names | {id: name for id, name in special if id is not None}

    def summary(self) -> str:
        return f"{self.kind}, {counted(len(self.ids), 'value')}"

    def is_valid(self) -> bool:
        ids = self.all_ids
        types = {str, int, float} if self.reads == Reads.NUMBERS else {str}
        return (
            type(self.name) is str
            and self.match in MATCHES
            and set(map(type, self.values)) <= types
            and len(self.ids) == len(self.values)
            and set(map(type, ids)) <= {int}
            and 0 <= min(ids, default=0) <= max(ids, default=0) < 2**62
            and math.isfinite(self.other_share)
        )

    def to_json(self) -> dict[str, Any]:
        """Members that have their default are left out."""
        content: dict[str, Any] = {"name": self.name, "kind": self.kind}
        if self.reads == Reads.NUMBERS:
            content["numbers"] = True
        for member in fields(self):
            default = member.default if member.default_factory is MISSING else []
            if getattr(self, member.name) != default:
                content[member.name] = getattr(self, member.name)
        return content


@dataclass
class Categories(Column):
    kind = "categorical"

    aliases: dict[str, str] = field(default_factory=dict)  # other spellings of some values

    def spellings(self) -> tuple[list[str], list[int]]:
        """The values and their ids, and then the aliases and theirs."""
        if not self.aliases:
            return self.values, self.ids
        ids = dict(zip(self.values, self.ids, strict=True))
        known = {alias: ids[value] for alias, value in self.aliases.items() if value in ids}
        return [*self.values, *known], [*self.ids, *known.values()]

    def encoder_arguments(self, unseen: int) -> tuple[Any, ...]:
        return self.name, self.reader, *self.spellings(), *self.fallback_ids(unseen)

    def to_onnx(self, graph: Any) -> Any:
        return graph.text_values(*self.spellings())

    def is_valid(self) -> bool:
        return super().is_valid() and set(map(type, self.aliases.values())) <= {str}

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_json().items() if value != {}}


@dataclass
class Lists(Categories):
    kind = "multi"

    separator: str = ""

    @property
    def list_separator(self) -> str:
        return self.separator

    def encoder(self, unseen: int) -> ListEncoder:
        return ListEncoder(*self.encoder_arguments(unseen), separator=self.separator)

    def to_onnx(self, graph: Any) -> Any:
        return graph.list_values(*self.spellings(), self.separator)

    def is_valid(self) -> bool:
        return super().is_valid() and type(self.separator) is str and bool(self.separator)


@dataclass
class FreeText(Column):
    kind = "words"

    @property
    def list_separator(self) -> str:
        return " "

    def encoder(self, unseen: int) -> ListEncoder:
        return ListEncoder(*self.encoder_arguments(unseen), separator="")

    def to_onnx(self, graph: Any) -> Any:
        return graph.list_values(self.values, self.ids, " ")


@dataclass
class Quantities(Column):
    """The base of the kinds whose cells are numbers or times, or words among those."""

    words: str = "plain"  # which of them are values, and not bad cells

    def taking_codes(self) -> Any:
        return replace(self, words="any") if self.words == "plain" else self

    def is_valid(self) -> bool:
        return super().is_valid() and self.words in WORDS


@dataclass
class Times(Quantities):
    """Its values are such as `month 3`, and any words that stood among the times."""

    kind, reads, extra_entries = "time", Reads.TIMES, 8

    date_order: str | None = None

    @staticmethod
    def part_of(value: str) -> str | None:
        part, _, number = value.partition(" ")
        return part if part in PARTS and number.isascii() and number.isdigit() else None

    @property
    def parts(self) -> list[str]:
        used = set(map(self.part_of, self.values))
        return [part for part in PARTS if part in used]

    @property
    def convention(self) -> int:
        return DATE_ORDERS[self.date_order]

    def encoder(self, unseen: int, parts: Sequence[str] = ()) -> TimeEncoder:
        common = self.encoder_arguments(unseen)
        return TimeEncoder(*common, words=WORDS[self.words], parts=parts or self.parts)

    def why(self, fault: int, convention: int) -> str:
        if fault == Fault.AMBIGUOUS:
            return (
                "is of a form that may have the day or the month first; "
                "add --date-order dmy or --date-order mdy"
            )
        if fault == Fault.CONTRARY:
            order = "dmy" if convention & Convention.USUAL else "mdy"
            return f"is not a date or time in the order {order}"
        return "is not a date or time"

    def to_onnx(self, graph: Any) -> Any:
        ids: dict[str, dict[int, int]] = {part: {} for part in self.parts}
        for value, id in zip(self.values, self.ids, strict=True):
            if part := self.part_of(value):
                ids[part][int(value.split()[1])] = id
        return graph.time_parts(ids)

    def ids_beyond(self, earlier: Column) -> list[int]:
        known = {None, *map(self.part_of, earlier.values)}
        pairs = zip(self.values, self.ids, strict=True)
        return [id for value, id in pairs if self.part_of(value) not in known]

    def is_code(self, value: Any) -> bool:
        return super().is_code(value) and not self.part_of(value)

    def aspect_of(self, id: int) -> str | None:
        return self.part_of(self.values[self.ids.index(id)]) if id in self.ids else None

    def value_name(self, value: Any) -> str:
        part, number = self.part_of(value), value.partition(" ")[2]
        if part == "date":
            return f"{number[:-4]}-{number[-4:-2]}-{number[-2:]}"
        names = {"month": calendar.month_name[1:], "weekday": calendar.day_name[:]}.get(part or "")
        return {str(at): name for at, name in enumerate(names or (), 1)}.get(number, str(value))

    def summary(self) -> str:
        return f"{self.kind} ({', '.join(self.parts)}), {counted(len(self.ids), 'value')}"

    def is_valid(self) -> bool:
        return super().is_valid() and self.date_order in DATE_ORDERS


@dataclass
class Numbers(Quantities):
    reads = Reads.NUMBERS

    decimal: str | None = None

    @property
    def convention(self) -> int:
        return DECIMALS[self.decimal]

    def encoder_details(self) -> dict[str, Any]:
        return {}

    def encoder(self, unseen: int) -> NumberEncoder:
        return NumberEncoder(
            *self.encoder_arguments(unseen),
            words=WORDS[self.words],
            has_own_values=self.has_own_values,
            **self.encoder_details(),
        )

    def why(self, fault: int, convention: int) -> str:
        return why_not_a_number(fault)

    def is_valid(self) -> bool:
        return super().is_valid() and self.decimal in DECIMALS


def why_not_a_number(fault: int) -> str:
    if fault == Fault.AMBIGUOUS:
        return (
            "may have a decimal comma or a thousands separator; add --decimal , or --decimal . "
            "to name the decimal mark"
        )
    return "is too large" if fault == Fault.TOO_LARGE else "is not a number"


@dataclass
class NumberedCategories(Numbers):
    kind = "categorical"

    def to_onnx(self, graph: Any) -> Any:
        if any(isinstance(value, str) for value in self.values):
            return graph.mixed_values(self.values, self.ids)
        return graph.number_values(self.values, self.ids)


@dataclass
class Bins(Numbers):
    """A bin starts at its edge."""

    kind, has_own_values = "binned", False

    edges: list[float] = field(default_factory=list)
    bin_ids: list[int] = field(default_factory=list)

    @property
    def fixed_ids(self) -> list[int]:
        return self.bin_ids

    def encoder_details(self) -> dict[str, Any]:
        return {"edges": self.edges, "bin_ids": self.bin_ids}

    def to_onnx(self, graph: Any) -> Any:
        return graph.bins(self.edges, self.bin_ids)

    def fixed_names(self) -> list[str]:
        ends = ["-inf", *(f"{edge:.8g}" for edge in self.edges), "inf"]
        return [f"[{low}, {high})" for low, high in pairwise(ends)]

    def summary(self) -> str:
        bins = counted(len(self.bin_ids), "bin")
        return f"{super().summary()} and {bins}" if self.ids else f"{self.kind}, {bins}"

    def is_valid(self) -> bool:
        return (
            super().is_valid()
            and len(self.bin_ids) == len(self.edges) + 1
            and set(map(type, self.edges)) <= {int, float}
        )


@dataclass
class BinnedCategories(Bins):
    """For numbers that may be ids or quantities: each has its bin, and then its own feature."""

    kind, has_own_values, extra_entries = "categorical+binned", True, 1

    shares: list[float] = field(default_factory=list)  # the values of those two entries

    def encoder_details(self) -> dict[str, Any]:
        return super().encoder_details() | {"shares": self.shares}

    def aspect_of(self, id: int) -> str | None:
        return "binned" if id in (*self.bin_ids, self.missing) else None

    def to_onnx(self, graph: Any) -> Any:
        parts = super().to_onnx(graph), graph.number_values(self.values, self.ids)
        return graph.weighted(*parts, self.shares)

    def is_valid(self) -> bool:
        return super().is_valid() and [0 < share <= 1 for share in self.shares] == [True, True]


@dataclass
class ScaledNumbers(Numbers):
    """One feature, whose value is the standardised number."""

    kind, has_own_values = "numeric", False

    number_id: int = -1
    mean: float = 0.0
    scale: float = 1.0

    @property
    def fixed_ids(self) -> list[int]:
        return [self.number_id]

    def encoder_details(self) -> dict[str, Any]:
        return {"number_id": self.number_id, "mean": self.mean, "scale": self.scale}

    def to_onnx(self, graph: Any) -> Any:
        return graph.scaled(self.number_id, self.mean, self.scale)

    def fixed_names(self) -> list[str]:
        return ["(value)"]

    def summary(self) -> str:
        return f"{self.kind}, 1 value"

    def is_valid(self) -> bool:
        return super().is_valid() and math.isfinite(self.mean) and self.scale > 0


@dataclass
class RawNumbers(ScaledNumbers):
    kind = "raw-numeric"


KINDS = (
    Categories,
    Lists,
    FreeText,
    Times,
    NumberedCategories,
    Bins,
    BinnedCategories,
    ScaledNumbers,
    RawNumbers,
)


def column_from_json(content: dict[str, Any]) -> Column:
    kinds = {(kind.kind, kind.reads == Reads.NUMBERS): kind for kind in KINDS}
    column: Column = kinds[content.pop("kind"), content.pop("numbers", False)](**content)
    if not column.is_valid():
        raise ValueError(column.name)
    return column
