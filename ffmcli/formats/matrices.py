"""NumPy and SciPy matrices. A column's number is its feature's id."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ffmcli.core.arrays import F64, U64, spans
from ffmcli.core.errors import DataError
from ffmcli.core.model import Model
from ffmcli.core.rows import Rows, Source

ENTRIES_AT_ONCE = 1 << 17
NO_FIELD = np.uint64(2**64 - 1)


def one_for_each(values: Any, count: int, name: str, unit: str) -> F64 | None:
    if values is None:
        return None
    try:
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise DataError(f"a matrix's {name} must be numbers") from None
    if numbers.shape != (count,):
        raise DataError(
            f"the matrix has {count:,} {unit}, but {name} has the shape {numbers.shape}"
        )
    return numbers


class MatrixSource(Source):
    """Without `fields`, each column is in the field where `model` first saw its feature."""

    name = "the matrix"

    def __init__(
        self, matrix: Any, fields: Any, labels: Any, weights: Any, model: Model | None
    ) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise DataError("a matrix must have rows and columns of real numbers")
        self.matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else np.asarray(matrix)
        rows, columns = matrix.shape
        self.labels = one_for_each(labels, rows, "labels", "rows")
        self.weights = one_for_each(weights, rows, "the weights", "rows")
        numbers = one_for_each(fields, columns, "fields", "columns")
        if numbers is not None and not ((numbers >= 0) & (numbers % 1 == 0)).all():
            raise DataError("fields must be whole numbers of at least 0")
        self.fields = None if numbers is None else np.asarray(fields).astype(np.uint64)
        self.vocabulary = None
        if model and (model.vocabulary.names is not None or model.encoding):
            raise DataError("this model knows its features by name, so it cannot read a matrix")
        if model and fields is None and model.vocabulary.has_fields:
            self.vocabulary = model.vocabulary
            if self.vocabulary.per_field_ids or not self.vocabulary.counts.any():
                raise DataError("this model does not say which field a column is in; pass fields=")

    def jobs(self) -> Iterator[Callable[[], Rows]]:
        count = self.matrix.shape[0]
        size = ENTRIES_AT_ONCE * count // max(self.matrix.size, count, 1)
        return (partial(self.rows, part) for part in spans(count, size))

    def fields_of(self, ids: U64) -> U64 | None:
        if self.vocabulary is None:
            return None if self.fields is None else self.fields[ids]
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
                offsets.astype(np.int64), ids, self.fields_of(ids), values.astype(np.float32),
                None if self.labels is None else self.labels[part].copy(),
                None if self.weights is None else self.weights[part].astype(np.float32),
                lambda row: f"row {part.start + row + 1}",
            )  # fmt: skip
        if not np.isfinite(rows.values).all():
            bad = np.bincount(rows.row_of(), ~np.isfinite(rows.values), len(rows)) > 0
            rows.reject(bad, lambda _: "a value is NaN, infinite or too large")
        if rows.labels is not None:
            rows.reject(np.isinf(rows.labels), lambda _: "the label is infinite")
        if rows.weights is not None:
            usable = (rows.weights >= 0) & (rows.weights < np.inf)
            rows.reject(~usable, lambda _: "the weight is negative or not finite")
        return rows
