"""Candidates that are prepared once, to be scored with one context after another."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ffmcli.model.model import kernel_name
from ffmcli.native.candidates import CandidateScorer
from ffmcli.rows.rows import Rows
from ffmcli.scoring.predicting import OVERFLOW
from ffmcli.serving.scorer import RowScorer
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError, ModelError


class PreparedCandidates:
    def __init__(self, row_scorer: RowScorer, blocks: Iterable[Rows]) -> None:
        self.packer, model = row_scorer.packer, row_scorer.model
        settings, weights = model.settings, model.weights
        if settings.classes:
            raise ModelError("a multiclass model has no one score to rank candidates by")
        self.model, self.pairs = model, model.pairs_only.scorer
        words, starts, squares, size = [], [], [], 0
        for rows in blocks:
            rows.labels = None
            block = row_scorer.packed(rows)
            words.append(block.words)
            starts.append(block.starts + size)
            squares.append(
                np.bincount(rows.row_of(), np.square(rows.values, dtype=float), len(rows))
            )
            size += len(block.words)
        self.count = sum(map(len, starts))
        if not self.count:
            raise DataError("there are no candidates")
        whole = np.concatenate(words), np.concatenate(starts)
        self.scorer = CandidateScorer(
            model.pairs_only.weights.vectors, weights.linear, weights.bias + settings.score_shift,
            model.is_item.view(np.uint8) if model.ranking else None,
            settings.model.is_field_aware, settings.norm, kernel_name(),
            *whole, self.pairs.score(*whole), np.concatenate(squares, dtype=float),
        )  # fmt: skip

    def scores(self, context: list[Any]) -> F64:
        """Candidates by one output."""
        words, squares = self.packer.pack(context)
        scores = self.scorer.score(words, squares, self.pairs.score_row(words))
        if scores is None:
            raise DataError(OVERFLOW)
        settings = self.model.settings
        return settings.task.score_of_mean(scores)[:, None] if settings.draws else scores
