"""One cell's entries, as `tables.encoder` gives them for a column."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ffmcli.encoding.encoding import LARGEST, VALUE_KINDS, Column
from ffmcli.encoding.spellings import FORMATTED_NUMBER, SPACES
from ffmcli.encoding.time_spellings import PART_STEP, UNDECIDED_ORDER, code_of, not_a_time
from ffmcli.native.single_row import Shortcut
from ffmcli.serving.cells import (
    BLANK,
    NUMBER,
    OTHER,
    BadCell,
    cell_text,
    means_missing,
    number_of,
)
from ffmcli.serving.times import read_stamp
from ffmcli.util.errors import DataError, quoted

Entry = tuple[int, int, float]  # id, field, value
ISO_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d)[T ]([01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
    r"(?:Z|[+-]\d\d:\d\d)?",
    re.ASCII,
)
DAYS_KEPT = 2048


def first_ids(values: Iterable[Any], ids: Sequence[int]) -> dict[Any, int]:
    return dict(zip([*values][::-1], ids[::-1], strict=True))


class CellEncoder(ABC):
    def __init__(self, column: Column, field: int, unseen: int, delimiter: str | None) -> None:
        self.column, self.field = column, field
        self.other, self.missing = column.fallback_ids(unseen)
        self.ids = self.ids_by_value(delimiter)

    def ids_by_value(self, delimiter: str | None) -> dict[Any, int]:
        return {}

    @abstractmethod
    def entries(self, value: Any) -> Sequence[Entry]: ...

    def checked_entries(self, value: Any) -> Sequence[Entry]:
        try:
            return self.entries(value)
        except (TypeError, UnicodeError):
            raise DataError(
                f"column {quoted(self.column.name)} holds {type(value).__name__}, which is neither "
                "UTF-8 text nor a number"
            ) from None

    def shortcut(self) -> Shortcut:
        return Shortcut(self.checked_entries, self.field, self.other, **self.usual_cells())

    def usual_cells(self) -> dict[str, Any]:
        """What compiled code needs to encode those by itself."""
        return {}


class Words(CellEncoder):
    def ids_by_value(self, delimiter: str | None) -> dict[Any, int]:
        values, ids = self.column.spellings(delimiter)
        return first_ids((value.strip(SPACES) for value in values), ids) | {"": self.missing}

    def entries(self, value: Any) -> Sequence[Entry]:
        return ((self.ids.get(cell_text(value).strip(SPACES), self.other), self.field, 1.0),)

    def usual_cells(self) -> dict[str, Any]:
        return {} if self.column.separator else {"ids": self.ids, "spaces": SPACES}


class Lists(Words):
    def parts(self, value: Any) -> list[str]:
        parts = cell_text(value, self.column.separator).split(self.column.separator)
        return [word for part in parts if (word := part.strip(SPACES))] or [""]

    def entries(self, value: Any) -> Sequence[Entry]:
        return [(self.ids.get(part, self.other), self.field, 1.0) for part in self.parts(value)]


class Numbers(CellEncoder):
    def entries(self, value: Any) -> Sequence[Entry]:
        number, form = number_of(text := cell_text(value), self.column.lenient)
        if form == BLANK:
            return ((self.missing, self.field, 1.0),)
        if form == OTHER:
            is_formatted = re.fullmatch(FORMATTED_NUMBER, text)
            # Among categories, a word is just an unseen value.
            if is_formatted or self.column.kind != "categorical":
                why = "a plain number; write it without signs and separators"
                why = why if is_formatted else "a number"
                raise BadCell(self.column.name, text, f"is not {why}")
        return self.of_number(number, form)

    @abstractmethod
    def of_number(self, number: float, form: int) -> Sequence[Entry]: ...


class NumberedValues(Numbers):
    def ids_by_value(self, delimiter: str | None) -> dict[Any, int]:
        return first_ids(map(float, self.column.values), self.column.ids)

    def of_number(self, number: float, form: int) -> Sequence[Entry]:
        column = self.column
        id = self.ids.get(number, self.other) if form == NUMBER else self.other
        if not column.bin_ids:
            return ((id, self.field, 1.0),)
        bin_id = column.bin_ids[bisect_right(column.edges, number)]
        return (bin_id, self.field, column.shares[0]), (id, self.field, column.shares[1])

    def usual_cells(self) -> dict[str, Any]:
        column = self.column
        bins = {"edges": np.array(column.edges, float), "bin_ids": column.bin_ids}
        return {"ids": self.ids, "shares": column.shares or (1.0, 1.0), **bins}


class Bins(Numbers):
    def of_number(self, number: float, form: int) -> Sequence[Entry]:
        return ((self.column.ids[bisect_right(self.column.values, number)], self.field, 1.0),)

    def usual_cells(self) -> dict[str, Any]:
        return {"edges": np.array(self.column.values, float), "bin_ids": self.column.ids}


class Scaled(Numbers):
    def of_number(self, number: float, form: int) -> Sequence[Entry]:
        value = (number - self.column.mean) / self.column.scale
        if abs(value) > LARGEST:
            raise BadCell(self.column.name, cell_text(number), "is too large")
        return ((self.column.ids[0], self.field, value),)


class Times(CellEncoder):
    order: str | None = None  # without one, the date itself decides, or else the training data

    def ids_by_value(self, delimiter: str | None) -> dict[Any, int]:
        ids = first_ids(map(code_of, self.column.values), self.column.ids)
        self.parts = {code // PART_STEP for code in ids}
        self.recurring = lru_cache(DAYS_KEPT)(self.of_text)
        return ids

    def entries(self, value: Any) -> Sequence[Entry]:
        if iso := ISO_TIME.fullmatch(text := cell_text(value)):  # its day and its hour recur
            return [*self.recurring(iso[1]), *self.recurring(iso[2] + ":00")]
        return self.of_text(text)

    def of_text(self, text: str) -> Sequence[Entry]:
        name, stamp = self.column.name, read_stamp(text)
        if not stamp and means_missing(text):
            return ((self.missing, self.field, 1.0),)
        order = self.order or (stamp and stamp.only_order()) or self.column.date_order
        if not stamp or (codes := stamp.codes(order)) is None:
            raise BadCell(name, text, not_a_time(order))
        if stamp.depends_on_order and not order:
            raise BadCell(name, text, UNDECIDED_ORDER)
        used = (code for code in codes if code // PART_STEP in self.parts)
        return [(self.ids.get(code, self.other), self.field, 1.0) for code in used]


def encoder_type(column: Column) -> type[CellEncoder]:
    if not column.numbers:
        return Times if column.kind == "time" else Lists if column.separator else Words
    if column.kind in VALUE_KINDS:
        return NumberedValues
    return Bins if column.kind == "binned" else Scaled
