"""Tells apart the kinds of data that Python callers pass."""

import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ffmcli.core.errors import DataError, OptionError
from ffmcli.core.model import Model
from ffmcli.formats.matrices import MatrixSource
from ffmcli.formats.sources import Data, Frame, Lines

LABEL_COLUMN = "label"


class Columns(dict[Any, Any]):
    """A table as its columns by name."""


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def is_frame(data: Any) -> bool:
    return (
        isinstance(data, Columns) or hasattr(data, "columns") or hasattr(data, "__arrow_c_stream__")
    )


def as_data(
    data: Any,
    model: Model | None = None,
    fields: Any = None,
    labels: Any = None,
    weights: Any = None,
    columns: tuple[str, str] = (LABEL_COLUMN, ""),
) -> Data:
    """`columns` are the names under which `labels` and `weights` join a table."""
    if isinstance(data, Iterable) and not (
        is_path(data) or is_frame(data) or hasattr(data, "shape")
    ):
        data = list_or_lines(data)
    if hasattr(data, "tocsr") or (isinstance(data, np.ndarray) and data.dtype.kind in "biuf"):
        return MatrixSource(data, fields, labels, weights, model)
    if fields is not None:
        raise OptionError("fields= is for a matrix; other data says its fields itself")
    if is_frame(data) or isinstance(data, list):
        extra = zip(columns, (labels, weights), strict=True)
        return Frame(data, {name: values for name, values in extra if values is not None})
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


def list_or_lines(items: Iterable[Any]) -> Any:
    """Lines stay lazy. Dicts become a list, and rows of numbers a matrix."""
    if isinstance(items, Mapping | bytes):
        return items
    rest = iter(items)
    first = list(itertools.islice(rest, 1))
    everything = itertools.chain(first, rest)
    if not first or isinstance(first[0], str | bytes):
        return Lines(everything)
    return list(everything) if isinstance(first[0], Mapping) else np.asarray(list(everything))
