"""Finds numbers that are only names, and warns of text that looks misread."""

import re
import shlex
import unicodedata

import numpy as np

from ffmcli.encoding.spellings import FORMATTED_NUMBER
from ffmcli.native.cells import CellType
from ffmcli.tables import times
from ffmcli.tables.cells import Cells, matches, read_numbers
from ffmcli.util.arrays import F64, I64, spans
from ffmcli.util.errors import quoted

FEW_VALUES = 32
ID_WORDS = {
    "id", "ids", "uid", "key", "code", "zip", "zipcode", "postcode", "sku", "user", "item",
    "userid", "itemid", "movieid", "productid",
}  # fmt: skip
UNIQUE_FROM_ROWS, MOST_COMPARED = 20, 10_000


def named_like_id(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    return bool(words) and (words[0] == "id" or words[-1] in ID_WORDS) and "per" not in words


def are_categories(name: str, values: F64, counts: I64) -> bool:
    """Whether bins would be of no use. Those of row numbers would only learn the file's order."""
    if len(values) <= min(FEW_VALUES, counts.sum() / 2) or len(values) <= 1:
        return True
    are_row_numbers = is_unique(counts) and values[-1] - values[0] < 2 * len(values)
    return bool((values == np.floor(values)).all() and (named_like_id(name) or are_row_numbers))


def is_unique(counts: I64) -> bool:
    return bool(counts.sum() >= UNIQUE_FROM_ROWS and np.count_nonzero(counts) > 0.98 * counts.sum())


def near_duplicates(name: str, values: Cells) -> str | None:
    """A warning, if two values look like one. Among very many, that may be chance."""
    if len(values) > MOST_COMPARED:
        return None
    first: dict[str, str] = {}
    for value in values.to_pylist():
        plain = unicodedata.normalize("NFKC", value).casefold().removesuffix(".")
        if first.setdefault(plain, value) != value:
            return (
                f"column {quoted(name)} has both {quoted(first[plain])} and {quoted(value)}, which "
                "differ only in case, Unicode form or a full stop, and count as two values"
            )
    return None


def number_advice(cells: Cells, decimal: str, binned: str = "") -> str:
    """The flags, if any, with which all the cells are numbers. `binned` makes reading lenient."""
    other = "," if decimal == "." else "."

    def all_read(mark: str, lenient: bool) -> bool:
        return not read_numbers(cells, mark, lenient).unreadable.any()

    if all_read(other, False):
        if not all_read(decimal, True):
            return f"add --decimal {other}"
        instead = f"add {binned}" if binned else "remove it"
        return f"add --decimal {other} for a decimal mark, or {instead} if it parts thousands"
    if binned and all_read(decimal, True):
        return f"add {binned}"
    return f"add --decimal {other} {binned}" if binned and all_read(other, True) else ""


def why_not_a_number(cells: Cells, decimal: str, lenient: bool, row: int) -> str:
    """Advice is given only if it suits this cell and the other numbers near it."""
    if not matches(cells[row : row + 1], FORMATTED_NUMBER)[0]:
        return "is not a number"
    numbers = cells.filter(matches(cells, FORMATTED_NUMBER))
    other = "," if decimal == "." else "."
    if lenient and not read_numbers(numbers, other, True).unreadable.any():
        return f"is not a number; add --decimal {other}"
    advice = number_advice(numbers, decimal) or "write it without signs and separators"
    return f"is not a plain number; {advice}"


def numbers_as_text(name: str, values: Cells, decimal: str) -> str | None:
    """A warning, if a column of text looks like numbers that could not be read."""
    values = values[:MOST_COMPARED]
    forms = read_numbers(values, decimal).forms
    odd, formatted = forms == CellType.OTHER, matches(values, FORMATTED_NUMBER)
    numberlike = formatted | (forms == CellType.NUMBER)
    if (
        not odd.any()
        or numberlike.sum() < 0.8 * (forms != CellType.BLANK).sum()
        or numberlike.sum() < 2
    ):
        return None
    advice = number_advice(values, decimal, f"--binned {shlex.quote(name)}")
    if not advice:
        if not (odd & ~formatted).any():
            return None  # addresses, versions and the like
        odd, advice = odd & ~formatted, f"--binned {shlex.quote(name)} finds such cells"
    example = quoted(values[int(np.argmax(odd))].as_py())
    return f"column {quoted(name)} looks like numbers, but {example} makes it text; {advice}"


def times_as_text(name: str, values: Cells) -> str | None:
    """A warning, if a column of text looks like dates or times but for a few cells."""
    if len(values) < 2 or (times.read_stamps(values[:64]) < 0).sum() > 0.2 * len(values[:64]):
        return None
    for part in spans(len(values), MOST_COMPARED):
        if (odd := times.read_stamps(values[part]) == times.UNREADABLE).any():
            example = quoted(values[part][int(np.argmax(odd))].as_py())
            return (
                f"column {quoted(name)} looks like dates or times, but {example} makes it text; "
                "correct or empty such cells"
            )
    return None
