"""Metrics of top-K lists. Each is a mean over the contexts.

Their `Outcomes` have a row for each context: the scores say which ranks hold a wanted item, and the
target is how many items are wanted.
"""

import re
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ffmcli.model.metrics import METRICS, Metric, Outcomes
from ffmcli.util.arrays import F64, Array
from ffmcli.util.errors import OptionError

MAX_CUTOFF = 10_000


@dataclass(frozen=True, repr=False)
class ListMetric(Metric):
    cutoff: int = 10
    family: ClassVar[str]
    undefined_when = "no context has an event with an item that it has not seen already"

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.family}@{self.cutoff}"

    @abstractmethod
    def each(self, hits: F64, wanted: Array) -> F64:
        """`hits` has at most `cutoff` ranks."""

    def sums(self, outcomes: Outcomes) -> F64:
        return outcomes.weighted(self.each(outcomes.scores[:, : self.cutoff], outcomes.targets), 1)


class Ndcg(ListMetric):
    family = "ndcg"

    def each(self, hits: F64, wanted: Array) -> F64:
        gains = 1 / np.log2(np.arange(self.cutoff) + 2)
        best = np.cumsum(gains)[np.minimum(wanted, self.cutoff) - 1]
        return np.asarray(hits @ gains[: hits.shape[1]] / best)


class ListRecall(ListMetric):
    family = "recall"

    def each(self, hits: F64, wanted: Array) -> F64:
        return np.asarray(hits.sum(axis=1) / wanted)


class AveragePrecision(ListMetric):
    family = "map"

    def each(self, hits: F64, wanted: Array) -> F64:
        precisions = np.cumsum(hits, axis=1) / np.arange(1, hits.shape[1] + 1)
        return np.asarray((precisions * hits).sum(axis=1) / np.minimum(wanted, self.cutoff))


USUAL_LIST_METRICS = Ndcg(), ListRecall(), AveragePrecision()
FAMILIES = {metric.family: type(metric) for metric in USUAL_LIST_METRICS}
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
