"""A table's label and weight columns."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow.compute as pc

from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.spellings import FORMATTED_NUMBER, PLAIN_WORDS, label_word
from ffmcli.model.tasks import Task
from ffmcli.options.options import ColumnOptions
from ffmcli.rows.rows import Rows
from ffmcli.tables.cells import (
    Cells,
    as_cells,
    matches,
    means_missing,
    read_numbers,
    to_numpy,
    trimmed,
)
from ffmcli.tables.frames import as_array
from ffmcli.tables.guessing import is_unique, number_advice, why_not_a_number
from ffmcli.tables.table import Batch
from ffmcli.util.arrays import F32, F64, I64
from ffmcli.util.errors import DataError, OptionError, quoted
from ffmcli.util.names import listed


def canonical_words(cells: Cells, task: Task, decimal: str) -> list[str]:
    numbers, words = read_numbers(cells, decimal).values.tolist(), trimmed(cells).to_pylist()
    return [label_word(*each, task.has_positive_class) for each in zip(words, numbers, strict=True)]


def fit_label_words(
    name: str, values: Cells, counts: I64, options: ColumnOptions, decimal: str
) -> list[str]:
    """Empty where labels are numbers, or the likes of yes and no."""
    if options.positive is not None and not options.task.has_positive_class:
        raise OptionError("--positive needs --task binary")
    present = ~means_missing(values)
    if options.task.has_classes or options.positive is not None:
        # Beside Mild and Severe, None is a class. Beside numbers, or two other words, it is not.
        others = values.filter(present)
        is_class = read_numbers(others, decimal).unreadable.any() and (
            options.task.has_classes or len(set(canonical_words(others, options.task, decimal))) < 2
        )
        present |= is_class & matches(values, r"(?i)^none$")
    nones = values.filter(~present & matches(values, r"(?i)^none$")).to_pylist()[:1]
    order = np.flatnonzero(present)[np.argsort(-counts[present], kind="stable")]
    values, counts = values.take(order), counts[order]
    words = canonical_words(values, options.task, decimal)
    are_words = read_numbers(values, decimal).unreadable
    if options.task.has_classes:
        return sorted(set(words)) if are_words.any() else []
    typed = dict(zip(words[::-1], values.to_pylist()[::-1], strict=True))  # the commonest spelling
    distinct = list(dict.fromkeys(words))
    shown = listed(typed[word] for word in distinct)
    if options.positive is None:
        foreign = are_words & ~np.isin(words, list(PLAIN_WORDS))
        if not foreign.any() or counts[foreign].sum() < counts.sum() / 2:
            return []  # a stray word is reported with its line
        shown = listed([*(typed[word] for word in distinct), *nones])
        is_pair = len(distinct) + len(nones) <= 2
        flags = "name one with --positive" if is_pair else "use --task multiclass"
        if matches(values, "^'.*'$").all() and options.quote is None:
            flags = 'if those quotes enclose the cells, add --quote "\'"'
        elif matches(values, FORMATTED_NUMBER).all():
            flags = number_advice(values, decimal) or "write them without signs and separators"
        elif is_unique(counts):
            flags = "nearly each row has its own, so is --label the right column?"
        raise DataError(f"the labels in column {quoted(name)} are {shown}; {flags}")
    (positive,) = canonical_words(as_cells(as_array([options.positive])), options.task, decimal)
    if positive not in typed:
        raise DataError(f"--positive {quoted(options.positive)} is not among the labels: {shown}")
    return [next((typed[word] for word in distinct if word != positive), ""), typed[positive]]


def read_labels(batch: Batch, rows: Rows, encoding: Encoding, known: dict[str, float]) -> F64:
    """NaN where the label is missing."""
    cells = batch.cells(encoding.label)
    why: str | Callable[[int], str]
    if encoding.label_words:
        labels, words = np.full(batch.size, np.nan), np.arange(batch.size)
        why = f"is not a known label; those are {listed(filter(None, encoding.label_words))}"
    else:
        numbers = read_numbers(cells, batch.decimal)
        labels, words = numbers.values, np.flatnonzero(numbers.unreadable)
        why = partial(why_not_a_number, cells, batch.decimal, False)
        if encoding.task.has_positive_class:
            why = "is not a known label; those are 0 and 1, false and true, no and yes"
    if len(words):
        distinct = pc.dictionary_encode(cells.take(words))
        names = canonical_words(distinct.dictionary, encoding.task, batch.decimal)
        unknown = np.where(means_missing(distinct.dictionary), np.nan, np.inf)
        found = [known.get(name, absent) for name, absent in zip(names, unknown, strict=True)]
        labels[words] = np.array(found)[to_numpy(distinct.indices)]
        batch.reject(rows, encoding.label, np.isinf(labels), why)
    return np.where(np.isinf(labels), np.nan, labels)


def known_labels(encoding: Encoding) -> dict[str, float]:
    if not encoding.label_words:
        return PLAIN_WORDS if encoding.task.has_positive_class else {}
    words = canonical_words(
        as_cells(as_array(encoding.label_words)), encoding.task, encoding.decimal
    )
    return {word: float(label) for label, word in enumerate(words) if word}


def read_weights(batch: Batch, rows: Rows, name: str, labels: F64 | None) -> F32:
    """A row without a label needs none."""
    cells = batch.cells(name)
    numbers = read_numbers(cells, batch.decimal)
    weights = numbers.values
    if numbers.unreadable.any():
        why = partial(why_not_a_number, cells, batch.decimal, False)
        batch.reject(rows, name, numbers.unreadable, why)
    bad = ~((weights >= 0) & (weights <= np.finfo(np.float32).max))
    wrong = bad if labels is None else bad & ~(np.isnan(labels) & np.isnan(weights))
    batch.reject(rows, name, wrong, "is not a weight, which is a number of at least 0")
    return np.where(bad, 1, weights).astype(np.float32)
