"""Writes predictions: a value a line, or a table."""

from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import numpy as np

from ffmcli.data.output_kinds import SCORES, OutputKind, predictions_of
from ffmcli.io.batching import Batching
from ffmcli.io.outputs import open_output
from ffmcli.model.model import Model
from ffmcli.model.tasks import Task
from ffmcli.model_io.naming import class_names
from ffmcli.native.formatting import format_numbers
from ffmcli.rows.rows import Source
from ffmcli.scoring.predicting import Scored, Scoring, deviations
from ffmcli.util.arrays import F64
from ffmcli.util.errors import OptionError

PROBABILITY_DIGITS, VALUE_DIGITS = 6, 10
PARQUET_BYTES = 24 << 20  # Arrow's writer


@dataclass(frozen=True)
class Output:
    raw: bool = False
    keep: tuple[str, ...] = ()
    escape_formulas: bool = True
    std: bool = False

    def kind(self, model: Model) -> OutputKind:
        return SCORES if self.raw and self.keep else predictions_of(model.settings.outputs)


def output_values(scores: F64, task: Task, raw: bool) -> F64:
    values = scores if raw else task.predictions(scores)
    return np.where(np.isnan(values), np.nan, values)  # never "-nan"


def output_digits(task: Task, raw: bool) -> int:
    return VALUE_DIGITS if raw or not task.is_classification else PROBABILITY_DIGITS


def format_predictions(scores: F64, task: Task, raw: bool = False) -> bytes:
    return format_numbers(output_values(scores, task, raw), output_digits(task, raw))


def output_columns(model: Model, scored: Scored, output: Output) -> F64:
    values = output_values(scored.scores, model.settings.task, output.raw)
    return np.hstack([values, deviations(model, scored, output.raw)]) if output.std else values


def write_output(scoring: Scoring, source: Source, path: str, output: Output) -> None:
    if output.std:
        scoring.model.check_has_deviations("--std")
    if output.keep or path.lower().endswith(".parquet"):
        write_table(scoring, source, path, output)
        return
    with open_output(path) as file:
        write_lines(scoring, source, file, output)


def write_lines(scoring: Scoring, source: Source, file: BinaryIO, output: Output) -> None:
    model, digits = scoring.model, output_digits(scoring.model.settings.task, output.raw)

    def to_text(scored: Scored) -> bytes:
        return format_numbers(output_columns(model, scored, output), digits)

    for scored in scoring.run(source, to_text):
        file.write(scored.text)
        file.flush()  # a coprocess is waiting for it


def write_table(scoring: Scoring, source: Source, path: str, output: Output) -> None:
    """Predictions under a header, beside the columns to keep."""
    model, is_parquet = scoring.model, path.lower().endswith(".parquet")
    table = getattr(source, "table", None)
    batching = table.batching if table else Batching(scoring.options, scoring.memory)
    if is_parquet:
        batching.claim("writing Parquet", PARQUET_BYTES, "write CSV")
    from ffmcli.tables.encoder import TableRows, TableSource
    from ffmcli.tables.writing import common_types, open_table

    raw, keep, escape = output.raw, output.keep, output.escape_formulas
    kept, task = [], scoring.model.settings.task
    if isinstance(source, TableSource):
        source.keep(kept := source.table.names.several(keep, "--keep"))
    elif keep:
        raise OptionError(f"--keep copies a table's columns, and {source.name} is libffm text")
    title = "score" if raw else "prediction"
    titles = [f"{title}_{name}" for name in class_names(scoring.model)] or [title]
    if output.std:
        titles.append(f"{title}_std")
    digits, group_bytes = output_digits(task, raw), batching.batches // 8
    types = partial(common_types, table, kept) if table else list
    from_text = bool(table and table.delimiter)
    with open_table(path, types, from_text, kept, titles, digits, escape, group_bytes) as write:
        for scored in scoring.run(source):
            batch = scored.rows.batch if isinstance(scored.rows, TableRows) else None
            part = slice(scored.rows.first, scored.rows.first + len(scored.rows))
            columns = [batch.columns[name][part] for name in kept] if batch else []
            write(columns, output_columns(model, scored, output))
