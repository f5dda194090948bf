"""A ranking model's vectors."""

from ffmcli.model.model import Model
from ffmcli.model.terms.cross_factors import CrossFactors


def cross_term(model: Model) -> CrossFactors:
    assert isinstance(model.factors, CrossFactors)
    return model.factors
