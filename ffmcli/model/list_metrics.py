"""Metrics of top-K lists."""

import re
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ffmcli.model.metrics import METRICS, Metric, Outcomes
from ffmcli.util.arrays import F64, I64, Array
from ffmcli.util.errors import OptionError

MAX_CUTOFF = 10_000


@dataclass(frozen=True, kw_only=True)
class ListOutcomes(Outcomes):
    """A row for each context: its scores say which ranks hold a wanted item, and its target is how
    many items it wants."""

    listed: I64  # each rank's candidate, or -1 past the end of a short list
    candidates: int  # how many there are


@dataclass(frozen=True, repr=False)
class ListMetric(Metric):
    cutoff: int = 10
    family: ClassVar[str]
    undefined_when = "no context has an event with an item that it has not seen already"

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.family}@{self.cutoff}"


class MeanOverContexts(ListMetric):
    @abstractmethod
    def each(self, hits: F64, wanted: Array) -> F64:
        """`hits` has at most `cutoff` ranks."""

    def sums(self, outcomes: Outcomes) -> F64:
        return outcomes.weighted(self.each(outcomes.scores[:, : self.cutoff], outcomes.targets), 1)


class Ndcg(MeanOverContexts):
    family = "ndcg"

    def each(self, hits: F64, wanted: Array) -> F64:
        gains = 1 / np.log2(np.arange(self.cutoff) + 2)
        best = np.cumsum(gains)[np.minimum(wanted, self.cutoff) - 1]
        return np.asarray(hits @ gains[: hits.shape[1]] / best)


class ListRecall(MeanOverContexts):
    family = "recall"

    def each(self, hits: F64, wanted: Array) -> F64:
        return np.asarray(hits.sum(axis=1) / wanted)


class AveragePrecision(MeanOverContexts):
    family = "map"

    def each(self, hits: F64, wanted: Array) -> F64:
        precisions = np.cumsum(hits, axis=1) / np.arange(1, hits.shape[1] + 1)
        return np.asarray((precisions * hits).sum(axis=1) / np.minimum(wanted, self.cutoff))


class ListPrecision(MeanOverContexts):
    family = "precision"

    def each(self, hits: F64, wanted: Array) -> F64:
        return np.asarray(hits.sum(axis=1) / self.cutoff)


class HitRate(MeanOverContexts):
    family = "hit"

    def each(self, hits: F64, wanted: Array) -> F64:
        return np.asarray(hits.max(axis=1))


class ReciprocalRank(MeanOverContexts):
    family = "mrr"

    def each(self, hits: F64, wanted: Array) -> F64:
        return np.asarray((hits / np.arange(1, hits.shape[1] + 1)).max(axis=1))


class Coverage(ListMetric):
    """The share of the candidates that are in any list."""

    family = "coverage"

    def sums(self, outcomes: Outcomes) -> F64:
        """How many lists have each candidate."""
        assert isinstance(outcomes, ListOutcomes)
        listed = outcomes.listed[:, : self.cutoff]
        return np.bincount(listed[listed >= 0], minlength=outcomes.candidates).astype(np.float64)

    def value(self, sums: F64) -> float:
        return float(np.count_nonzero(sums) / len(sums))


USUAL_LIST_METRICS = Ndcg(), ListRecall(), AveragePrecision()
LIST_METRICS = *USUAL_LIST_METRICS, ListPrecision(), HitRate(), ReciprocalRank(), Coverage()
FAMILIES = {metric.family: type(metric) for metric in LIST_METRICS}
METRIC_NAMES = (*METRICS, *(f"{family}@K" for family in FAMILIES))


def metric_named(name: object) -> Metric:
    if str(name) in METRICS:
        return METRICS[str(name)]
    match = re.fullmatch(r"(\w+)@([0-9]{1,9})", str(name).lower())
    if not (match and match[1] in FAMILIES and 0 < int(match[2]) <= MAX_CUTOFF):
        raise OptionError(
            f"--metric takes one of {', '.join(METRIC_NAMES)}, with K from 1 to {MAX_CUTOFF:,}; "
            f"not {name!r}"
        )
    return FAMILIES[match[1]](int(match[2]))


def metrics_named(names: object) -> tuple[Metric, ...]:
    return tuple(map(metric_named, names if isinstance(names, list | tuple) else [names]))
