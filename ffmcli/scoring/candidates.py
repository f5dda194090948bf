"""The one scorer for contexts by candidates: for lists, their metrics, and serving."""

from collections.abc import Callable, Sequence

import numpy as np

from ffmcli.model.model import Model
from ffmcli.model.terms.base import PartialRows, PreparedTerm, total_of
from ffmcli.util.arrays import Array
from ffmcli.util.errors import ModelError


def check_has_one_score(model: Model) -> None:
    if model.settings.outputs > 1:
        raise ModelError(
            "candidates are ranked by one score, and a multiclass model has one a class"
        )


class CandidateScorer:
    """Holds some candidates. Threads may share it."""

    def __init__(
        self,
        terms: Sequence[PreparedTerm],
        only_score: Callable[[Array], Array] = lambda scores: scores[..., 0],
    ) -> None:
        self.terms, self.only_score = terms, only_score

    @classmethod
    def of(cls, model: Model, candidates: PartialRows) -> "CandidateScorer":
        check_has_one_score(model)
        with np.errstate(all="ignore"):
            return cls([term.prepare(candidates) for term in model.terms], model.only_score)

    def scores(self, contexts: PartialRows) -> Array:
        """Contexts by candidates: the scores of the joined rows, which may have overflowed."""
        return self.only_score(total_of([term.scores(contexts) for term in self.terms]))
