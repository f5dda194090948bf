"""A table's label, weight and offset columns."""

from collections.abc import Container

import numpy as np
import pyarrow.compute as pc

from ffmcli.encoding.cells import NUMBERS, BadCell, cell_text
from ffmcli.encoding.counts import not_an_offset
from ffmcli.encoding.encoding import LARGEST_WEIGHT, Encoding
from ffmcli.encoding.labels import NOT_A_WEIGHT, Labels, label_word
from ffmcli.encoding.spellings import PLAIN_WORDS
from ffmcli.model.tasks import Task
from ffmcli.native.cells import CellType
from ffmcli.options.options import ColumnOptions
from ffmcli.rows.rows import Rows
from ffmcli.tables.cells import (
    Cells,
    matches,
    means_missing,
    read_cells,
    read_deciding,
    read_numbers,
    to_numpy,
    trimmed,
)
from ffmcli.tables.guessing import case_matters, is_unique
from ffmcli.tables.table import Batch
from ffmcli.util.arrays import F32, F64, I64
from ffmcli.util.errors import DataError, OptionError, quoted
from ffmcli.util.names import listed

NONE = r"(?i)^none$"


def fit_label_words(
    name: str, values: Cells, counts: I64, options: ColumnOptions, decimal: str
) -> list[str]:
    """Empty where labels are numbers, or the likes of yes and no."""
    task = options.task
    if options.positive is not None and not task.has_positive_class:
        raise OptionError("--positive needs --task binary")
    present = ~means_missing(values)
    if task.has_classes or options.positive is not None:
        # Beside Mild and Severe, None is a class. Beside numbers, or two other words, it is not.
        others = values.filter(present)
        has_one_word = len({label_word(word, decimal) for word in others.to_pylist()}) < 2
        if read_numbers(others, decimal).unreadable.any() and (task.has_classes or has_one_word):
            present |= matches(values, NONE)
    nones = values.filter(~present & matches(values, NONE)).to_pylist()[:1]
    order = np.flatnonzero(present)[np.argsort(-counts[present], kind="stable")]
    values, counts = trimmed(values.take(order)), counts[order]
    spellings = values.to_pylist()
    words = [label_word(spelling, decimal) for spelling in spellings]
    typed = dict(zip(words[::-1], spellings[::-1], strict=True))  # the commonest spelling
    numbers = read_numbers(values, decimal)
    if task.has_classes:
        if not (numbers.unreadable | matches(values, rf"[^-+0-9eE{decimal}]")).any():
            return []
        return sorted(spellings if case_matters(values) else typed.values())
    distinct = list(dict.fromkeys(words))
    if options.positive is None:
        foreign = numbers.unreadable & ~np.isin(words, list(PLAIN_WORDS))
        if not foreign.any() or counts[foreign].sum() < counts.sum() / 2:
            return []  # a stray word is reported with its line
        shown = listed([*(typed[word] for word in distinct), *nones])
        is_pair = len(distinct) + len(nones) <= 2
        flags = "name one with --positive" if is_pair else "use --task multiclass"
        if task.ranks:
            flags = "name those that are events with --positive, as in view=1,purchase=5"
        if matches(values, "^'.*'$").all() and options.quote is None:
            flags = 'if those quotes enclose the cells, add --quote "\'"'
        elif is_unique(counts):
            flags = "nearly each row has its own, so is --label the right column?"
        raise DataError(f"the labels in column {quoted(name)} are {shown}; {flags}")
    positive = label_word(cell_text(options.positive), decimal)
    if positive not in typed:
        shown = listed(typed[word] for word in distinct)
        raise DataError(f"--positive {quoted(options.positive)} is not among the labels: {shown}")
    return [next((typed[word] for word in distinct if word != positive), ""), typed[positive]]


def parse_event_types(choice: str, known: Container[str], decimal: str) -> dict[str, float]:
    """TYPE or TYPE=WEIGHT, with commas between. A `known` label may itself have either mark."""
    weights = {}
    for part in [choice] if label_word(choice, decimal) in known else choice.split(","):
        word, weight = part, 1.0
        if "=" in part and label_word(part, decimal) not in known:
            word, _, number = part.rpartition("=")
            weight = NUMBERS.read_one(number)[1]
        if not 0 <= weight <= LARGEST_WEIGHT:
            raise OptionError(f"--positive {quoted(part)}: what follows = {NOT_A_WEIGHT}")
        if (key := label_word(word, decimal)) in weights:
            raise OptionError(f"--positive names {quoted(word)} twice")
        weights[key] = weight
    return weights


def fit_event_types(values: Cells, options: ColumnOptions, decimal: str) -> dict[str, float]:
    """The weights of the labels that --positive names, as the table spells those."""
    if not options.label:
        raise OptionError("--positive needs --label: the column with the events' types")
    spellings = sorted(filter(None, trimmed(values).to_pylist()))
    typed = {label_word(spelling, decimal): spelling for spelling in spellings}
    weights = parse_event_types(options.positive or "", typed, decimal)
    for word in weights:
        if word not in typed:
            shown = listed(typed.values())
            raise DataError(f"--positive {quoted(word)} is not among the labels: {shown}")
    return {typed[word]: weight for word, weight in weights.items()}


def check_same_positive(choice: str, old: Encoding) -> None:
    if old.event_types:
        known = Labels(old).known
        if parse_event_types(choice, known, old.decimal) != known:
            own = ",".join(f"{word}={weight:g}" for word, weight in old.event_types.items())
            raise OptionError(f"--positive conflicts with the model's types of event: {own}")
    elif old.label_words and choice != old.label_words[-1]:
        raise OptionError(f"the model's positive label is {quoted(old.label_words[-1])}")
    elif old.task.ranks and not old.label_words:
        raise OptionError("--positive conflicts with the model, which has no types of event")


def read_labels(batch: Batch, rows: Rows, known: Labels, convention: int) -> F64:
    """NaN where the label is missing. Without a convention, the cells decide on one."""
    cells = batch.cells(known.column)
    labels, words = np.full(batch.size, np.nan), np.arange(batch.size)
    if not known.words:
        if convention:
            readings = read_cells(cells, NUMBERS, convention)
        else:
            readings = read_deciding(cells, NUMBERS, batch.decimal)
        labels = readings["number"].copy()
        if known.are_shares:
            labels[to_numpy(pc.match_substring(cells, "%").fill_null(False))] /= 100
        words = np.flatnonzero(np.isin(readings["form"], [CellType.OTHER, CellType.UNDECIDED]))
    if len(words):
        distinct, faults = pc.dictionary_encode(cells.take(words)), {}
        found = np.full(len(distinct.dictionary), np.inf)
        for at, text in enumerate(distinct.dictionary.to_pylist()):
            try:
                found[at] = known.of(text)
            except BadCell as error:
                faults[text] = str(error)
        labels[words] = found[to_numpy(distinct.indices)]
        rows.reject(np.isinf(labels), lambda row: faults[cells[row].as_py()])
    return np.where(np.isinf(labels), np.nan, labels)


def read_weights(batch: Batch, rows: Rows, name: str, labels: F64 | None, convention: int) -> F32:
    """A row without a label needs none."""
    numbers = read_numbers(batch.cells(name), batch.decimal, convention)
    bad = ~((numbers.values >= 0) & (numbers.values <= LARGEST_WEIGHT))
    is_spared = np.zeros(batch.size, bool) if labels is None else np.isnan(labels)
    batch.reject(rows, name, bad & ~(is_spared & (numbers.forms == CellType.BLANK)), NOT_A_WEIGHT)
    return np.where(bad, 1, numbers.values).astype(np.float32)


def read_base_scores(batch: Batch, rows: Rows, name: str, task: Task, convention: int) -> F64:
    scores = read_numbers(batch.cells(name), batch.decimal, convention).values
    bad = ~(np.abs(scores) <= task.largest_offset)
    batch.reject(rows, name, bad, not_an_offset(task))
    return np.where(bad, 0, scores)
