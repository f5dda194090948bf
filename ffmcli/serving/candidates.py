"""Candidates that are prepared once, to be scored with one context after another."""

from collections.abc import Iterable

import numpy as np

from ffmcli.core.arrays import F64
from ffmcli.core.errors import DataError, ModelError
from ffmcli.core.rows import Block, Rows
from ffmcli.native.candidates import CandidateScorer
from ffmcli.scoring.predicting import OVERFLOW
from ffmcli.serving.scorer import RowScorer


class PreparedCandidates:
    def __init__(self, row_scorer: RowScorer, blocks: Iterable[Rows]) -> None:
        self.row_scorer, model = row_scorer, row_scorer.model
        settings, weights = model.settings, model.weights
        if settings.classes:
            raise ModelError("a multiclass model has no one score to rank candidates by")
        self.model, self.pairs = model, model.pairs_only.scorer
        words, starts, squares, size = [], [], [], 0
        for rows in blocks:
            block = self.packed(rows)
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
            weights.vectors, weights.linear, weights.bias + settings.score_shift,
            model.is_item.view(np.uint8) if model.ranking else None,
            settings.model.is_field_aware, settings.norm,
            *whole, self.pairs.score(*whole), np.concatenate(squares, dtype=float),
        )  # fmt: skip

    def packed(self, rows: Rows) -> Block:
        rows.labels = None
        return self.row_scorer.packed(rows)

    def scores(self, context: Rows) -> F64:
        """Candidates by one output."""
        block, values = self.packed(context), context.values.astype(float)
        pairs = self.pairs.score(block.words, block.starts)
        scores = self.scorer.score(block.words, pairs, values.dot(values))
        if not np.isfinite(scores).all():
            raise DataError(OVERFLOW)
        settings = self.model.settings
        return settings.task.score_of_mean(scores)[:, None] if settings.draws else scores
