"""Tells apart the kinds of data that Python callers pass."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Set, Sized
from typing import Any

import numpy as np

from ffmcli.data.reader import Data, Frame, Lines
from ffmcli.io.matrices import MatrixSource
from ffmcli.model.model import Model
from ffmcli.options.spec import Spec
from ffmcli.util.errors import DataError, OptionError
from ffmcli.util.frames import checked_frame, collected, is_any_frame

LABEL_COLUMN = "label"


class Columns(dict[Any, Any]):
    """A table as its columns by name."""


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def is_frame(data: Any) -> bool:
    return isinstance(data, Columns) or is_any_frame(data)


def as_data(
    data: Any,
    model: Model | None = None,
    fields: Any = None,
    labels: Any = None,
    weights: Any = None,
    columns: tuple[str, str] = (LABEL_COLUMN, ""),
) -> Data:
    """`columns` are the names under which `labels` and `weights` join a table."""
    data, labels, weights = map(collected, (data, labels, weights))
    if isinstance(data, Iterable) and not (
        is_path(data) or is_frame(data) or hasattr(data, "shape")
    ):
        data = list_or_lines(data)
    if hasattr(data, "tocsr") or (isinstance(data, np.ndarray) and data.dtype.kind in "biuf"):
        return MatrixSource(data, fields, labels, weights, model)
    if fields is not None:
        raise OptionError("fields= is for a matrix; other data says its fields itself")
    if is_frame(data) or isinstance(data, list):
        return as_frame(data, labels, weights, columns)
    if labels is not None or weights is not None:
        raise OptionError("files and lines hold their own labels, so they take none apart")
    if is_path(data):
        return os.fsdecode(data)
    if isinstance(data, Lines):
        return data
    raise DataError(
        f"cannot read this {type(data).__name__}; pass a path, lines of text, a matrix of numbers, "
        "a data frame or a list of dicts"
    )


def as_frame(table: Any, labels: Any, weights: Any, columns: tuple[str, str]) -> Frame:
    table = checked_frame(table)
    rows = len(next(iter(table.values()), ()) if isinstance(table, Columns) else table)
    extra = {}
    for column, name, values in zip(columns, ("labels", "weights"), (labels, weights), strict=True):
        if values is not None:
            values = list(values) if isinstance(values, Iterator) else values
            listed = isinstance(values, Sized) and not isinstance(values, str | Mapping | Set)
            if not listed or getattr(values, "ndim", 1) != 1 or len(values) != rows:
                raise DataError(f"the table has {rows:,} rows, and needs as many {name}, one a row")
            extra[column] = values
    return Frame(table, extra)


def list_or_lines(items: Iterable[Any]) -> Any:
    """Lines stay lazy. Dicts become a list, and rows of numbers a matrix."""
    if isinstance(items, Mapping | bytes):
        return items
    rest = iter(items)
    first = list(itertools.islice(rest, 1))
    everything = itertools.chain(first, rest)
    if not first:
        return Lines([])
    if isinstance(first[0], str | bytes):
        return Lines(everything)
    rows = list(everything)
    if all(isinstance(row, Mapping) for row in rows):
        return rows
    with contextlib.suppress(ValueError):
        if not isinstance(first[0], Mapping):
            return np.asarray(rows)
    raise DataError("rows must all be dicts, or all be lists of numbers of one length")


def whole_number(name: str, value: Any, low: int) -> int:
    return int(Spec(int, "", "", low=low).checked(name, value))


def checked_caps(cap: Any) -> dict[str, int]:
    if cap is None:
        return {}
    if not isinstance(cap, Mapping):
        raise OptionError('cap takes a limit for each column or field, such as {"brand": 2}')
    return {str(name): whole_number("cap", limit, 1) for name, limit in cap.items()}


def check_is_not_a_line(data: Any) -> None:
    if isinstance(data, str) and re.search(r"\S:\S+:[-+.\d]", data) and not os.path.exists(data):
        raise DataError("a string is taken for a path; pass a list of lines, or use predict_line")
