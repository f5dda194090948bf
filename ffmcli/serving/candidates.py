"""Candidates that are prepared once, to be scored with one context after another."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ffmcli.model.terms.base import PartialRows
from ffmcli.rows.rows import Block, Rows
from ffmcli.scoring.candidates import CandidateScorer, check_has_one_score
from ffmcli.scoring.predicting import OVERFLOW
from ffmcli.serving.scorer import RowScorer
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError


class PreparedCandidates:
    def __init__(self, row_scorer: RowScorer, blocks: Iterable[Rows]) -> None:
        self.packer, self.model = row_scorer.packer, row_scorer.model
        check_has_one_score(self.model)
        words, starts, squares, size = [], [], [], 0
        for rows in blocks:
            rows.labels = None
            block = row_scorer.packed(rows)
            words.append(block.words)
            starts.append(block.starts + size)
            squares.append(rows.squared_lengths())
            size += len(block.words)
        self.count = sum(map(len, starts))
        if not self.count:
            raise DataError("there are no candidates")
        whole = Block(np.concatenate(words), np.concatenate(starts))
        self.scorer = CandidateScorer(self.model, PartialRows(whole, np.concatenate(squares)))

    def scores(self, context: list[Any]) -> F64:
        """One for each candidate."""
        words, squares = self.packer.pack(context)
        rows = PartialRows(Block.of_row(words), np.array([squares]))
        scores: F64 = self.scorer.scores(rows)[0].astype(np.float64, copy=False)
        if not math.isfinite(scores.dot(scores)):  # the quickest test of them all
            raise DataError(OVERFLOW)
        return scores
