"""NumPy and SciPy matrices. A column's number is its feature's id."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ffmcli.model.model import Model
from ffmcli.rows.rows import Rows, Source
from ffmcli.util.arrays import F64, U64, Array, spans
from ffmcli.util.errors import DataError

MANY_COLUMNS = 1 << 14
BAD_FIELDS = "fields must be whole numbers from 0 to 2^64 - 1"
ENTRIES_AT_ONCE = 1 << 17
NO_FIELD = np.uint64(2**64 - 1)


def unmasked(values: Any) -> Array:
    """A masked number is missing, though NumPy keeps a value under the mask."""
    if np.ma.is_masked(values):
        return np.where(values.mask, np.nan, values.data)
    return np.asarray(values)


def one_for_each(values: Any, count: int, name: str, unit: str) -> F64 | None:
    if values is None:
        return None
    try:
        numbers = unmasked(values)
        if numbers.dtype.kind in "cmM":  # NumPy would cast complex numbers and times
            raise TypeError
        numbers = numbers.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"a matrix's {name} must be real numbers") from None
    if numbers.shape != (count,):
        raise DataError(
            f"the matrix has {count:,} {unit}, but {name} has the shape {numbers.shape}"
        )
    return numbers


def field_ids(fields: Any, columns: int) -> Array | None:
    """Many whole numbers are checked only as they are used, so that a few rows cost little."""
    is_plain = type(fields) is np.ndarray and fields.dtype.kind in "iu"
    if is_plain and fields.shape == (columns,) and columns > MANY_COLUMNS:
        return np.asarray(fields)
    numbers = one_for_each(fields, columns, "fields", "columns")
    if numbers is None:
        return None
    if ((numbers >= 0) & (np.floor(numbers) == numbers)).all():
        if (numbers < 2**53).all():
            return numbers.astype(np.uint64)
        with contextlib.suppress(OverflowError, ValueError):  # a double has rounded these
            return np.array([int(field) for field in fields], np.uint64)
    raise DataError(BAD_FIELDS)


def are_indices(indices: Array, count: int, low: int, high: int) -> bool:
    """Whether these are `count` whole numbers in `range(low, high)`."""
    if indices.shape != (count,) or indices.dtype.kind not in "iu":
        return False
    return not count or (low <= int(indices.min()) and int(indices.max()) < high)


def is_sound(matrix: Any) -> bool:
    rows, columns = matrix.shape
    form = getattr(matrix, "format", None)
    if form == "lil":
        lengths = list(map(len, matrix.rows))
        return (
            len(lengths) == rows
            and lengths == list(map(len, matrix.data))
            and all(0 <= column < columns for row in matrix.rows for column in row)
        )
    if form not in ("coo", "dia", "csr", "csc", "bsr"):
        return True
    data = matrix.data
    if data.ndim != {"dia": 2, "bsr": 3}.get(form, 1):
        return False
    count = len(data)
    if form == "coo":
        return are_indices(matrix.row, count, 0, rows) and are_indices(
            matrix.col, count, 0, columns
        )
    if form == "dia":  # a diagonal may lie outside, but SciPy adds offsets in 32 bits
        reach = max(rows, columns, 2**30)
        return are_indices(matrix.offsets, count, -reach, reach)
    if form == "csc":
        rows, columns = columns, rows
    elif form == "bsr":
        height, width = data.shape[1:]
        if not (height and width) or rows % height or columns % width:
            return False
        rows, columns = rows // height, columns // width
    starts, indices = matrix.indptr, matrix.indices
    return (
        are_indices(starts, rows + 1, 0, count + 1)
        and starts[0] == 0
        and (starts[:-1] <= starts[1:]).all()
        and indices.shape == (count,)
        and are_indices(indices[: starts[-1]], starts[-1], 0, columns)
    )


def check_indices(matrix: Any) -> None:
    """SciPy's compiled code trusts a sparse matrix's indices, and its constructors check few."""
    if hasattr(matrix, "tocsr") and matrix.ndim == 2 and not is_sound(matrix):
        raise DataError(
            "the sparse matrix is damaged: its indices do not fit its values and its shape, "
            f"{matrix.shape}"
        )


class MatrixSource(Source):
    """Without `fields`, each column is in the field where `model` first saw its feature."""

    name = "the matrix"

    def __init__(
        self, matrix: Any, fields: Any, labels: Any, weights: Any, model: Model | None
    ) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise DataError("a matrix must have rows and columns of real numbers")
        if hasattr(matrix, "tocsr") and (matrix.dtype == np.float16 or not matrix.dtype.isnative):
            raise DataError(f"SciPy cannot read sparse values of type {matrix.dtype}; use float32")
        check_indices(matrix)
        self.matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else unmasked(matrix)
        rows, columns = matrix.shape
        self.labels = one_for_each(labels, rows, "labels", "rows")
        self.weights = one_for_each(weights, rows, "weights", "rows")
        self.fields = field_ids(fields, columns)
        self.vocabulary = None
        if model and (model.vocabulary.names is not None or model.encoding):
            raise DataError("this model knows its features by name, so it cannot read a matrix")
        if model and fields is None and model.vocabulary.has_fields:
            self.vocabulary = model.vocabulary
            by_field = self.vocabulary.per_field_ids or model.settings.ignored_fields
            if by_field or not self.vocabulary.counts.any():
                raise DataError("this model does not say which field a column is in; pass fields=")

    def jobs(self) -> Iterator[Callable[[], Rows]]:
        count = self.matrix.shape[0]
        size = ENTRIES_AT_ONCE * count // max(self.matrix.size, count, 1)
        return (partial(self.rows, part) for part in spans(count, size))

    def fields_of(self, ids: U64) -> U64 | None:
        if self.vocabulary is None:
            if self.fields is None or self.fields.dtype == np.uint64:
                return None if self.fields is None else self.fields[ids]
            if (own := self.fields[ids]).min(initial=0) < 0:
                raise DataError(BAD_FIELDS)
            return own.astype(np.uint64)
        features, _ = self.vocabulary.feature_map.find(ids)
        known = self.vocabulary.field_ids[self.vocabulary.fields.take(features, mode="clip")]
        return np.where(features < len(self.vocabulary), known, NO_FIELD)

    def rows(self, part: slice) -> Rows:
        block = self.matrix[part]  # of a sparse matrix, a copy
        if isinstance(block, np.ndarray):
            row_of, columns = np.nonzero(block)
            offsets, values = (
                np.searchsorted(row_of, np.arange(len(block) + 1)),
                block[row_of, columns],
            )
        else:
            block.sum_duplicates()
            offsets, columns, values = block.indptr, block.indices, block.data
        ids = columns.astype(np.uint64)
        with np.errstate(over="ignore"):
            rows = Rows(
                offsets.astype(np.int64),
                ids,
                self.fields_of(ids),
                values.astype(np.float32),
                None if self.labels is None else self.labels[part].copy(),
                None if self.weights is None else self.weights[part].astype(np.float32),
                lambda row: f"row {part.start + row + 1}",
            )
        if not np.isfinite(rows.values).all():
            bad = np.bincount(rows.row_of(), ~np.isfinite(rows.values), len(rows)) > 0
            rows.reject(bad, lambda _: "a value is NaN, infinite or too large")
        if rows.labels is not None:
            rows.reject(np.isinf(rows.labels), lambda _: "the label is infinite")
        if rows.weights is not None:
            usable = (rows.weights >= 0) & (rows.weights < np.inf)
            rows.reject(~usable, lambda _: "the weight is negative or not finite")
        return rows
