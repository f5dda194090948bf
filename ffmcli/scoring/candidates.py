"""The one scorer for contexts by candidates: for lists, their metrics, and serving."""

import numpy as np

from ffmcli.model.model import Model
from ffmcli.model.terms.base import PartialRows, total_of
from ffmcli.util.arrays import Array
from ffmcli.util.errors import ModelError


def check_has_one_score(model: Model) -> None:
    if model.settings.outputs > 1:
        raise ModelError(
            "candidates are ranked by one score, and a multiclass model has one a class"
        )
    if model.settings.has_offset:
        raise ModelError(
            "a model with --offset needs another model's score for each pair, so it cannot rank "
            "candidates; predict the joined rows"
        )


class CandidateScorer:
    """Holds some candidates. Threads may share it."""

    def __init__(self, model: Model, candidates: PartialRows) -> None:
        check_has_one_score(model)
        self.only_score = model.only_score
        with np.errstate(all="ignore"):
            self.terms = [term.prepare(candidates) for term in model.terms]

    def scores(self, contexts: PartialRows) -> Array:
        """Contexts by candidates: the scores of the joined rows, which may have overflowed."""
        return self.only_score(total_of([term.scores(contexts) for term in self.terms]))
