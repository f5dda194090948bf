"""Tells what a command wrote earlier, which a rerun may replace, from models and other data.

Files are judged by their first bytes. We compress nothing, so a compressed file is never ours.
"""

import itertools
import json
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ffmcli.data.conversions import may_be_same_table
from ffmcli.io.signatures import PARQUET
from ffmcli.model_io import container, libffm_model
from ffmcli.model_io.model_file import is_model_or_empty
from ffmcli.util.errors import import_extra

HEAD_BYTES, MOST_ROWS, MOST_COLUMNS = 1 << 20, 200, 20
# We write probabilities with 6 digits, and scores with 10. Trailing zeros are left out.
PROBABILITY_DIGITS, SCORE_DIGITS = 5, 8
MANY_VALUES, MANY_DISTINCT = 8, 4
TOO_MANY_FOR_PROBABILITY, SURE_SCORE_DIGITS = 7, 9
Row = Sequence[str]


@dataclass(frozen=True)
class OutputKind:
    name: str  # as in "does not hold ..."
    matches: Callable[[str, bytes], bool]  # from the path and the first bytes


def first_lines(head: bytes) -> list[str]:
    """Return the lines, without a last one that is cut off, by `HEAD_BYTES` or by a kill."""
    *lines, rest = head.decode("latin-1").split("\n", MOST_ROWS)
    return lines or [rest.rpartition(" ")[0]]


def is_our_number(word: str) -> bool:
    """Whether it is spelled as printf's %g does, which 1.0 and 0.50 are not."""
    try:
        return word == "-nan" or f"{float(word):.10g}" == word
    except ValueError:
        return False


def is_precise(word: str, digits: int) -> bool:
    """Labels, ids, ratings and weights are whole or round numbers, and a model's values are not."""
    if re.fullmatch(r"-?\d{1,8}", word):
        return False
    return len(re.sub(r"e.*|\D", "", word).lstrip("0")) >= digits


def are_round(words: Row) -> bool:
    """Whether the values are too round to be predictions.

    A few round values may be chance, and equal ones may be a limit of --clip.
    """
    distinct = set(words) - {"nan"}
    is_telling = len(distinct) >= MANY_DISTINCT or (len(distinct) > 1 and len(words) >= MANY_VALUES)
    return is_telling and not any(is_precise(word, PROBABILITY_DIGITS) for word in distinct)


def could_be_predicted(lines: list[str], outputs: int | None) -> bool:
    """Whether numbers could be any model's probabilities or single scores, or `outputs` scores."""
    lines = [line for line in lines if "nan" not in line]
    words = {word for line in lines for word in line.split(" ", MOST_COLUMNS)[:MOST_COLUMNS]}
    if len(words) < MANY_DISTINCT:
        return True
    try:
        rows = [[*map(float, line.split(" "))] for line in lines]
    except ValueError:
        return False
    width = len(rows[0])
    is_single = width == 1 or (width == 2 and all(row[1] >= 0 for row in rows))  # with --std
    if any(is_precise(word, SURE_SCORE_DIGITS) for word in words):
        return is_single or outputs in (width, None)
    if any(is_precise(word, TOO_MANY_FOR_PROBABILITY) for word in words):
        return False
    if not all(min(row) >= 0 and max(row) <= 1 for row in rows):
        return False
    return is_single or all(math.isclose(sum(row), 1, abs_tol=1e-4) for row in rows)


def are_prediction_lines(head: bytes, outputs: int | None) -> bool:
    lines = first_lines(head)
    rows = [line.split(" ", MOST_COLUMNS)[:MOST_COLUMNS] for line in lines]
    words = [*itertools.chain(*rows)]
    return (
        len({*map(len, rows)}) == 1
        and all(map(is_our_number, words))
        and not any(map(are_round, [words, *zip(*rows, strict=True)]))
        and could_be_predicted(lines, outputs)
    )


def last_columns(path: str, head: bytes) -> list[Row]:
    """Return the header and first rows of a table's last columns, where predictions would be."""
    if head.startswith(PARQUET):
        return parquet_columns(path)
    pieces = head.split(b'"')
    pieces[1::2] = [re.sub(rb"[,\t\r\n]", b" ", quoted) for quoted in pieces[1::2]]
    delimiter = "\t" if path.lower().endswith(".tsv") else ","
    return [line.split(delimiter)[-MOST_COLUMNS:] for line in first_lines(b"".join(pieces))]


def parquet_columns(path: str) -> list[Row]:
    arrow, parquet = (import_extra(name, "tables") for name in ("pyarrow", "pyarrow.parquet"))
    try:
        with parquet.ParquetFile(path) as file:
            schema = file.schema_arrow
            if schema.metadata or schema.types[-1:] != [arrow.float64()]:  # pandas adds metadata
                return [[""]]
            names = schema.names[-2:]
            batches = itertools.islice(file.iter_batches(MOST_ROWS, columns=names), 1)
            rows = [row.values() for batch in batches for row in batch.to_pylist()]
    except (arrow.ArrowException, OSError):
        return [[""]]
    cells = [[f"{x:.10g}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    return [names, *cells]


def are_lists(header: Row, rows: Sequence[Row]) -> bool:
    if [*header[-2:]] != ["rank", "score"]:
        return False
    rank = 0
    for row in rows:
        if len(row) < 2 or row[-2] not in ("1", str(rank + 1)) or not is_our_number(row[-1]):
            return False
        rank = int(row[-2])
    return not are_round([row[-1] for row in rows])


def holds_lists(path: str, head: bytes) -> bool:
    header, *rows = last_columns(path, head)
    return are_lists(header, rows)


def holds_predictions(path: str, head: bytes, outputs: int | None = 1) -> bool:
    if are_prediction_lines(head, outputs):
        return True
    header, *rows = last_columns(path, head)
    title, values = header[-1].partition("_")[0], [row[-1] for row in rows]
    if not all(map(is_our_number, values)) or are_lists(header, rows):
        return False
    if title == "score":  # which is also a usual name for a label
        return set(values) <= {"0", "nan"} or any(is_precise(x, SCORE_DIGITS) for x in values)
    return title == "prediction" and not are_round(values)


def holds_converted_rows(path: str, head: bytes) -> bool:
    """An encoding gives each id to one field."""
    number, lines = r"-?\d[-+.e\d]*", first_lines(head)
    entry = rf"\d+:\d+:{number}"
    row = re.compile(rf"(?:{number}(?::{number})?|{entry})(?: {entry})*")  # the label is optional
    if not all(map(row.fullmatch, lines)):
        return False
    features = set(re.findall(r"(?m)(?:^| )(\d+):(\d+):", "\n".join(lines)))
    return 0 < len(features) == len({id for _, id in features})


def predictions_of(outputs: int | None) -> OutputKind:
    """Several scores a line look like any matrix, so only a model with as many replaces them.

    `outputs` is None for the scores of a model that is yet to be made.
    """
    return OutputKind("predictions", partial(holds_predictions, outputs=outputs))


def converted_like(text: bytes) -> OutputKind:
    """Rows of the table whose conversion starts with `text`, or of another part of that table."""
    return OutputKind(
        "a conversion of this table",
        lambda _, head: may_be_same_table(first_lines(head), first_lines(text[:HEAD_BYTES])),
    )


def holds_shrunk_model(path: str, head: bytes) -> bool:
    if not (container.looks_like_container(head) and is_model_or_empty(path)):
        return False
    try:
        return bool(container.read_header(head)[0]["vectors"]["dtype"] == "F16")
    except (ValueError, LookupError, TypeError):
        return False


def holds_libffm_model(path: str, head: bytes) -> bool:
    return libffm_model.declared_size(head) == os.path.getsize(path)


def holds_history(path: str, head: bytes) -> bool:
    try:
        record = json.loads(head.partition(b"\n")[0])
    except (ValueError, RecursionError):
        return False
    keys = {*record} if isinstance(record, dict) else set()
    is_epoch = "epoch" in keys and any(key.startswith("train_") for key in keys)
    return "seconds" in keys and (is_epoch or {"rows", "features"} <= keys)


def starting_with(name: str, *patterns: bytes) -> OutputKind:
    return OutputKind(name, lambda _, head: any(re.match(each, head) for each in patterns))


ONNX_START = rb"(?s)\x08.\x12\x06ffmcli"  # the IR's version, and the producer

PREDICTIONS = OutputKind("predictions", holds_predictions)
LISTS = OutputKind("lists of recommendations", holds_lists)
# `predict --raw --keep rank` writes a table like that of `recommend`.
SCORES = OutputKind("predictions", lambda *file: holds_predictions(*file) or holds_lists(*file))
CONVERTED_ROWS = OutputKind("rows that ffm convert wrote", holds_converted_rows)
SHRUNK_MODEL = OutputKind("a shrunk model", holds_shrunk_model)
LIBFFM_MODEL = OutputKind("a libffm model", holds_libffm_model)
HISTORY = OutputKind("a history", holds_history)
ENCODING = starting_with("an encoding", rb'\{\s*"encoding_version":')
PLOT = starting_with("a plot", rb"(?s)(\x89PNG|<\?xml).{0,1000}Matplotlib v")
ONNX = starting_with("an exported model", ONNX_START)
EXPORT = starting_with(
    "an exported model",
    ONNX_START,
    rb'\{"model": "\w+", "task": "\w+", "norm": ',
    rb"(?s)PK\x03\x04.{26}model\.npy",
    rb"field\tfeature\tcount\tlinear",
)
MARKER = starting_with("a marker")  # only ever empty
