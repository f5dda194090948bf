"""Tells from a column's distinct cells, and their counts, what the column holds."""

from collections import defaultdict

import numpy as np
import pyarrow.compute as pc

from ffmcli.native.cells import CellReader, CellType, Match, Reads
from ffmcli.tables.cells import Cells, cell_keys, matches, read_cells, to_numpy
from ffmcli.util.arrays import F64, I64, Mask
from ffmcli.util.names import words_of

FEW_VALUES, MANY_VALUES = 32, 500
UNIQUE_FROM_ROWS, SAMPLED_VALUES = 20, 2000
STRAY_SHARE = 0.02  # of a column's numbers; more codes than that are no slips
ID_WORDS = {
    "id", "ids", "uid", "key", "code", "zip", "zipcode", "postcode", "sku", "user", "item",
    "userid", "itemid", "movieid", "productid",
}  # fmt: skip
QUANTITY_WORDS = {
    "price", "cost", "amount", "total", "revenue", "salary", "income", "balance", "usd", "eur",
    "cents", "mileage", "miles", "km", "odometer", "distance", "area", "weight", "duration",
    "seconds", "ms", "bytes",
}  # fmt: skip
LIST = r"(?s)^(\[.*\]|\{.*\})$"
JSON_OBJECT = r"""^\[?\s*\{\s*["'][^"']*["']\s*:"""


def named_like_id(name: str) -> bool:
    words = words_of(name)
    return bool(words) and (words[0] == "id" or words[-1] in ID_WORDS) and "per" not in words


def is_unique(counts: I64) -> bool:
    return bool(counts.sum() >= UNIQUE_FROM_ROWS and np.count_nonzero(counts) > 0.98 * counts.sum())


def sampled(values: Cells) -> Cells:
    """Chosen by their hashes, so that the order of the rows does not matter."""
    if len(values) <= SAMPLED_VALUES:
        return values
    return values.take(np.argpartition(cell_keys(values), SAMPLED_VALUES)[:SAMPLED_VALUES])


def what_cells_are(values: Cells, is_forced: bool, are_categories: bool) -> Reads:
    """Numbers or times, if those outnumber the words among the values. Categories lose nothing
    as text, and codes such as V58 or 1.0.1 show that their digits are only spellings."""
    forms = read_cells(sample := sampled(values), CellReader(Reads.TIMES, Match.FOLDED))["form"]
    words = np.count_nonzero(forms == CellType.OTHER)
    if np.count_nonzero(forms != CellType.BLANK) > 2 * words:
        return Reads.TEXT if is_forced else Reads.TIMES
    readings = read_cells(sample, CellReader(Reads.NUMBERS, Match.CASED))
    is_word, is_padded = readings["form"] == CellType.OTHER, readings["form"] == CellType.CODE
    numbers = readings["number"][~(is_word | is_padded | (readings["form"] == CellType.BLANK))]
    if not (is_word.any() or is_padded.any()):
        return Reads.NUMBERS if len(numbers) or not is_forced else Reads.TEXT
    if is_word.sum() >= len(numbers) or is_padded.sum() > STRAY_SHARE * len(numbers):
        return Reads.TEXT
    has_codes = (is_word & matches(sample, "[0-9]")).sum() > STRAY_SHARE * len(numbers)
    has_twins = len(np.unique(numbers)) < len(numbers)  # such as 1.1 and 1.10
    if has_codes and (are_categories or has_twins or len(numbers) <= FEW_VALUES):
        return Reads.TEXT
    return Reads.NUMBERS


def are_categories(name: str, values: F64, counts: I64) -> bool:
    """Whether bins would be of no use. Those of row numbers would only learn the file's order."""
    if len(values) <= min(FEW_VALUES, counts.sum() / 2) or len(values) <= 1:
        return True
    are_row_numbers = is_unique(counts) and values[-1] - values[0] < 2 * len(values)
    return bool((values == np.floor(values)).all() and (named_like_id(name) or are_row_numbers))


def are_quantities(name: str, values: F64, counts: I64) -> bool:
    """Whether many whole numbers are surely no ids. Prices heap at round numbers. Measures recur
    only by chance, and thin out at both ends, while an id's count is unlike its neighbour's."""
    recurring = values[counts > 1].astype(np.int64)
    if len(recurring) < MANY_VALUES:
        return False
    last_digits = recurring // np.gcd.reduce(recurring) % 10
    if np.isin(last_digits, (0, 5, 9)).mean() > 0.5:
        return True
    # For counts that are Poisson with nearly the same mean, this ratio is 1. The commonest few,
    # such as a 0 for none, are left out.
    usual = np.minimum(counts, np.quantile(counts, 0.995)).astype(np.float64)
    if np.square(np.diff(usual)).sum() > 1.5 * (usual[1:] + usual[:-1]).sum():
        return False
    shares = np.array([0.01, 0.05, 0.25, 0.75, 0.95, 0.99])
    marks = values[np.searchsorted(np.cumsum(usual), shares * usual.sum())]
    low, _, middle, _, high = np.diff(shares) / np.maximum(np.diff(marks), 1)
    is_bell = low < 0.8 * middle and high < 0.5 * middle
    return bool(is_bell or QUANTITY_WORDS.intersection(words_of(name)))


def are_lists(values: Cells) -> bool:
    """As pandas, JSON or PostgreSQL write them into a cell."""
    sample = sampled(values)
    is_list = matches(sample, LIST) & ~matches(sample, JSON_OBJECT)
    has_items = (is_list & matches(sample, """[,'"]""")).any()
    return bool(has_items and is_list.mean() > 0.75)


def is_free_text(values: Cells, counts: I64) -> bool:
    """Cells of several words, most of which would be pooled as rare if they were kept whole."""
    if counts.sum() < UNIQUE_FROM_ROWS or np.count_nonzero(counts == 1) < counts.sum() / 2:
        return False
    return bool(np.median(to_numpy(pc.count_substring_regex(sampled(values), r"\S+"))) >= 3)


def has_erratic_case(text: str) -> bool:
    """No habit of typing spells a word so."""
    return " " not in text and text not in (text.lower(), text.upper(), text.capitalize())


def case_matters(values: Cells) -> bool:
    """Short ids such as aB3 and Ab3 show it, and so does an alphabet in both cases."""
    keys = read_cells(values, CellReader(Reads.TEXT, Match.FOLDED))["key"]
    ordered = np.sort(keys)
    has_twin: Mask = np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]])
    twins = defaultdict(set)
    for key, text in zip(keys[has_twin].tolist(), values.filter(has_twin).to_pylist(), strict=True):
        twins[key].add(text)
    groups = [(max(map(len, each)), sum(map(has_erratic_case, each))) for each in twins.values()]
    if sum(length == 1 for length, _ in groups) >= 5:
        return True
    if not any(erratic >= (1 if length <= 3 else 2) for length, erratic in groups):
        return False
    sample = sampled(values).to_pylist()
    return sum(map(has_erratic_case, sample)) >= max(4, 0.1 * len(sample))
