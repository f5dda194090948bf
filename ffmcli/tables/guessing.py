"""Guesses whether numbers are quantities or ids, and warns of text that looks misread."""

import re
import shlex
import unicodedata

import numpy as np

from ffmcli.core.arrays import F64, I64
from ffmcli.core.errors import quoted
from ffmcli.native.cells import CellType
from ffmcli.tables.cells import FORMATTED_NUMBER, Cells, matches, read_numbers

FEW_VALUES = 32
ID_WORDS = {
    "id", "ids", "uid", "key", "code", "zip", "zipcode", "postcode", "sku", "user", "item",
    "userid", "itemid", "movieid", "productid",
}  # fmt: skip
UNIQUE_FROM_ROWS, MOST_COMPARED = 20, 10_000


def named_like_id(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    return bool(words) and (words[0] == "id" or words[-1] in ID_WORDS) and "per" not in words


def counted_like_ids(values: F64, counts: I64) -> bool:
    """Neighbouring quantities have similar counts; neighbouring ids have unrelated ones."""
    if values[0] < 0 or len(values) < 100:
        return False
    middle, neighbour = counts[1:-1], np.maximum(counts[:-2], counts[2:])
    spikes = middle - neighbour > 2.5 * np.sqrt(middle + neighbour)
    if spikes.mean() > 0.04:
        return True
    # Ids that are dealt out evenly fill the range from 0 or 1, and have no trend.
    thirds = [part.mean() for part in np.array_split(counts, 3)]
    is_dense = values[0] <= 1 and len(values) > max(0.95 * values[-1], 101)
    return bool(is_dense and max(thirds) < 1.25 * min(thirds))


def are_categories(name: str, values: F64, counts: I64) -> bool:
    if len(values) <= min(FEW_VALUES, counts.sum() / 2) or len(values) <= 1:
        return True
    whole = bool((values == np.floor(values)).all())
    return whole and (named_like_id(name) or counted_like_ids(values, counts))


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
    other = "," if decimal == "." else "."
    with_other = ~read_numbers(values, other).unreadable
    readable = ~read_numbers(values, decimal, lenient=True).unreadable
    binned = f"--binned {shlex.quote(name)}"
    if with_other.all():
        advice = f"add --decimal {other}" + f", or {binned} if it parts thousands" * bool(
            readable.all()
        )
    elif readable.all():
        advice = f"add {binned}"
    elif not read_numbers(values, other, lenient=True).unreadable.any():
        advice = f"add --decimal {other} {binned}"
    elif (odd & ~formatted).any():
        odd, advice = odd & ~formatted, f"{binned} finds such cells"
    else:
        return None  # addresses, versions and the like
    example = quoted(values[int(np.argmax(odd))].as_py())
    return f"column {quoted(name)} looks like numbers, but {example} makes it text; {advice}"
