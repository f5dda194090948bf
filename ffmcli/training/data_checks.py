"""Refuses data from which no right model can come."""

import math

from ffmcli.data.moved_fields import check_fields
from ffmcli.drift.changes import Drift, warn_of
from ffmcli.drift.reference import Reference
from ffmcli.encoding.encoding import Encoding
from ffmcli.scoring.meter import FEWEST_JUDGED_ROWS
from ffmcli.training.outliers import few_effective_rows
from ffmcli.training.request import Request
from ffmcli.training.stats import DataStats
from ffmcli.util.errors import DataError
from ffmcli.util.listeners import Listener
from ffmcli.util.moments import Moments

LEAST_CHANCE = 1e-6


def check_has_rows(stats: DataStats, name: str) -> None:
    labels = stats.labels
    if not labels.rows:
        raise DataError(f"{name}: no rows are left to train on")
    if not labels.weight:
        raise DataError(f"{name}: every row has a weight of 0")
    if not len(stats.vocabulary):
        raise DataError(f"{name}: no row has a feature; entries look like field:id:value")
    if not labels.variance + labels.mean * labels.mean < 1e60:
        raise DataError(
            f"{name}: the labels are too large for 32-bit weights; keep them below 1e30"
        )


def may_be_chance(label: float, rows: int, earlier: Moments | None) -> bool:
    """Whether so many rows may all have this label, as a quiet hour may have no click."""
    if not (earlier and earlier.squares):
        return rows < FEWEST_JUDGED_ROWS
    # The largest share that one label can have had (Cantelli); for two classes it is exact.
    share = earlier.variance / (earlier.variance + (label - earlier.mean) ** 2)
    return share > 0 and rows * math.log(share) > math.log(LEAST_CHANCE)


def check_labels_vary(stats: DataStats, name: str, request: Request, listener: Listener) -> None:
    task, old = request.options.task, request.old
    if stats.labels.variance:
        return
    kind = "one class" if task.is_classification else "one value"
    finding = f"{name} has only {kind} of label"
    earlier = old.labels if old and not task.has_classes else None
    if not request.is_strict or may_be_chance(stats.labels.mean, stats.weighted_rows, earlier):
        if not earlier:
            listener.warn(f"{finding}, so there is nothing to tell apart")
        return
    cure = "check the labels"
    if task.has_positive_class and not old:
        cure += ", or to learn from events alone, use --task ranking"
    why = ", unlike the model's earlier data" if earlier else ""
    raise DataError(f"{finding} in {stats.labels.rows:,} rows{why}; {cure}")


def check_data(
    stats: DataStats, name: str, request: Request, listener: Listener, encoding: Encoding | None
) -> None:
    task, labels = request.options.task, stats.labels
    check_has_rows(stats, name)
    if conflict := task.label_conflict(stats.notable_labels):
        raise DataError(f"{name} {conflict}")
    check_labels_vary(stats, name, request, listener)
    if request.old and request.old.needs_fields and stats.vocabulary.has_fields:
        sample = stats.vocabulary.sample()
        check_fields(request.old.vocabulary, sample.ids, sample.own_fields, name)
    if request.old and stats.sample and (reference := Reference.of(request.old, encoding)):
        found = Drift.of(reference, stats.sample, reference.is_known(stats.sample), labels.rows)
        warn_of(found.changes, name, listener)
    weights = labels.weight, stats.weight_squares, stats.weighted_rows
    if few_effective_rows(*weights) and not (encoding and encoding.out_of):
        listener.warn(
            f"{name}: the weights are so uneven that its {labels.rows:,} rows count as about "
            f"{labels.weight**2 / stats.weight_squares:.0f}; capped weights would teach more"
        )
