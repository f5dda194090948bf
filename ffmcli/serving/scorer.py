"""Scores one line of text or one row of a table, with as little work as that takes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ffmcli.data.checks import NO_OFFSET, RowValidator
from ffmcli.io.text import Dialect, one_line, parse_line
from ffmcli.io.text_layout import layout_of_line
from ffmcli.model.model import Model
from ffmcli.model_io.naming import encoding_of
from ffmcli.native.parser import parse_entries
from ffmcli.native.single_row import RowPacker
from ffmcli.rows.rows import Block, Rows
from ffmcli.scoring.predicting import OVERFLOW
from ffmcli.serving.rows import RowEncoder
from ffmcli.util.errors import DataError, ModelError


class RowScorer:
    """Scores single rows for one model. Threads and forks may share it."""

    def __init__(self, model: Model) -> None:
        self.model, self.validator = model, RowValidator.of(model, needs_labels=False)
        self.dialect = Dialect(names=model.vocabulary.names is not None, blank_is_row=True)
        self.known_encoder: RowEncoder | None = None
        vocabulary, ignored = model.vocabulary, self.validator.ignored_fields
        fields = {id: at for at, id in enumerate(vocabulary.field_ids.tolist())}
        fields |= dict.fromkeys([] if ignored is None else ignored.tolist(), -1)
        self.packer = RowPacker(
            vocabulary.feature_map.index_of, fields, vocabulary.pools, vocabulary.per_field_ids
        )
        self.safe_labels = {None, *(model.settings.classes or (0, 1))}

    @property
    def encoder(self) -> RowEncoder:
        """Built at first use. Two threads may both build it, which is harmless."""
        if not self.known_encoder:
            if not self.model.encoding:
                raise ModelError("the model was not trained on a table; use predict_line")
            self.known_encoder = RowEncoder(encoding_of(self.model))
        return self.known_encoder

    def line(self, line: object) -> list[Any]:
        """Parse a line into entries. The reader of files words the error for a bad one."""
        if self.validator.needs_base_scores:
            raise DataError(NO_OFFSET)
        layout = layout_of_line(text := one_line(line))
        parsed = parse_entries(text, layout.parts, layout.labelled, self.dialect.names)
        lacks_fields = layout.parts < 3 and self.validator.needs_fields
        if not parsed or lacks_fields or parsed[0] not in self.safe_labels:
            self.packed(parse_line(text, self.dialect))
        assert parsed
        return parsed[1]

    def packed(self, rows: Rows) -> Block:
        """Check and pack the rows. A bad one is an error."""
        self.validator.check(rows)
        if rows.bad is not None:
            raise DataError(rows.format_errors(1)[0])
        if self.validator.ignored_fields is not None:
            rows.drop_fields(self.validator.ignored_fields)
        return self.model.vocabulary.pack(rows)

    def predict_row(self, row: Mapping[Any, Any], raw: bool) -> Any:
        encoder = self.encoder
        return self.predict(encoder.entries(row), raw, encoder.base_score(row))

    def predict(self, entries: list[Any], raw: bool, base_score: float = 0) -> Any:
        """A float, or a multiclass model's array."""
        scores = self.model.row_scores(self.packer.pack(entries, base_score)[0])
        if not math.isfinite(sum(scores)):
            raise DataError(OVERFLOW)
        task = self.validator.task
        if task.has_classes:
            return np.array(scores) if raw else task.predictions(np.array([scores]))[0]
        return scores[0] if raw else task.prediction(scores[0])
