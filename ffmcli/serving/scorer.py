"""Scores one line of text or one row of a table, with as little work as that takes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ffmcli.core.errors import DataError, ModelError
from ffmcli.core.model import Model
from ffmcli.core.rows import Block, Rows
from ffmcli.data.checks import RowValidator
from ffmcli.io.text import Dialect, parse_line
from ffmcli.model_io.naming import encoding_of
from ffmcli.scoring.predicting import OVERFLOW
from ffmcli.serving.rows import RowEncoder, one_row


class RowScorer:
    """Threads and forks may share one."""

    def __init__(self, model: Model) -> None:
        self.model, self.validator = model, RowValidator.of(model, needs_labels=False)
        self.dialect = Dialect(names=model.vocabulary.names is not None, blank_is_row=True)
        self.known_encoder: RowEncoder | None = None
        # Built now: a cached property takes a lock, which a fork could inherit while it is held.
        _ = model.scorer, model.vocabulary.has_pools, model.vocabulary.field_map

    @property
    def encoder(self) -> RowEncoder:
        """Threads that come at once each build one, which is harmless and needs no lock."""
        if not self.known_encoder:
            if not self.model.encoding:
                raise ModelError("the model was not trained on a table; use predict_line")
            self.known_encoder = RowEncoder(encoding_of(self.model))
        return self.known_encoder

    def line(self, line: object) -> Rows:
        return parse_line(line, self.dialect)

    def row(self, row: Mapping[Any, Any], fields: tuple[int, ...] | None = None) -> Rows:
        return one_row(self.encoder.entries(row, fields))

    def packed(self, rows: Rows) -> Block:
        """A bad row is an error."""
        self.validator.check(rows)
        if rows.bad is not None:
            raise DataError(rows.format_errors(1)[0])
        if self.validator.ignored_fields is not None:
            rows.drop_fields(self.validator.ignored_fields)
        return self.model.vocabulary.pack(rows)

    def predict(self, row: Rows, raw: bool) -> Any:
        """A float, or a multiclass model's array."""
        scores, settings = self.model.scores(self.packed(row)), self.model.settings
        if settings.classes and np.isfinite(scores).all():
            return (scores if raw else settings.task.predictions(scores))[0]
        if not settings.classes and math.isfinite(score := scores.item()):
            return score if raw else settings.task.prediction(score)
        raise DataError(f"{row.place(0)}: {OVERFLOW}")
