"""Measures the validation rows with and without the trees, as an epoch's figures are."""

import math

import numpy as np

from ffmcli.boosting.examples import Examples, reweighted
from ffmcli.model.settings import Settings
from ffmcli.model.terms.boosted import Boosted
from ffmcli.options.options import Options
from ffmcli.scoring.meter import Meter
from ffmcli.util.arrays import F64
from ffmcli.util.errors import counted


def measured(rows: Examples, scores: F64, settings: Settings, options: Options) -> Meter:
    """Undoes --pos-weight and --negative-rate, under which the trees were grown."""
    task, labels, weights = settings.task, rows.targets, rows.weights
    if settings.pos_weight != 1:
        labels, weights = reweighted(labels, weights, 1 / settings.pos_weight, 1)
    if task.has_classes:
        labels = np.array(settings.classes)[labels]
    chosen = dict.fromkeys([*task.chosen_metrics(options.metric), task.metrics[0]])
    metrics = [metric for metric in chosen if not metric.needs_groups]
    meter = Meter(settings, metrics, options, options.negative_rate)
    meter.add(scores + math.log(options.negative_rate), labels, weights)
    return meter


def gain_note(term: Boosted, before: Meter, after: Meter, has_own_validation: bool) -> str:
    sizes = [*map(len, set(term.statistics.crosses))]
    rows = counted(after.rows, "validation row")
    if has_own_validation:
        rows = f"{counted(after.rows, 'row')} that they held out"
    old, new = before.values(), after.values()
    first, *others = new
    return (
        f"boost: {counted(len(term.forest.roots), 'tree')}, with {counted(sizes.count(2), 'pair')} "
        f"and {counted(sizes.count(3), 'triple')}, take the {first} of {rows} from "
        f"{old[first]:.6g} to {new[first]:.6g}"
    ) + "".join(f", and the {name} from {old[name]:.6g} to {new[name]:.6g}" for name in others)
