"""The terms that a model file may list, by name."""

from ffmcli.model.terms.base import StoredTerm
from ffmcli.model.terms.boosted import Boosted
from ffmcli.model.terms.pair_scores import PairScores

STORED_TERMS: dict[str, type[StoredTerm]] = {term.name: term for term in (PairScores, Boosted)}
