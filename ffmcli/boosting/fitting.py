"""From scored rows to the trees' term."""

import math
from dataclasses import replace

import numpy as np

from ffmcli.boosting.crosses import CrossCounter
from ffmcli.boosting.examples import Examples
from ffmcli.boosting.folds import Folds
from ffmcli.boosting.growing import grow
from ffmcli.model.tasks import Task
from ffmcli.model.terms.boosted import Boosted, score_inputs
from ffmcli.model.trees.forest import Forest
from ffmcli.model.trees.layout import Layout
from ffmcli.model.trees.statistics import Cross
from ffmcli.native.trees import StatisticsTable
from ffmcli.options.options import Options
from ffmcli.util.arrays import F64, UNKNOWN
from ffmcli.util.errors import counted
from ffmcli.util.listeners import Listener

# The least gain of a split, as a chi-squared, and the standard errors by which the validation loss
# must then fall. Free trees also fit noise, so they need clear proof. Cautious ones need little.
ATTEMPTS = (0, 2.0), (8, 0.5)


def is_gain(gains: F64, weights: F64, errors: float) -> bool:
    """Whether the mean of the rows' gains is above so many standard errors."""
    mean = np.average(gains, weights=weights)
    error = math.sqrt(np.square(weights * (gains - mean)).sum()) / weights.sum()
    return bool(mean > errors * error)


def without_unused(
    forest: Forest, crosses: list[Cross], first: int, width: int
) -> tuple[Forest, list[Cross]]:
    """Leave out the crosses that no tree asks about. Their inputs start at `first`."""
    nodes = np.flatnonzero((forest.inputs >= first) & (forest.inputs != UNKNOWN))
    asked, within = np.divmod(forest.inputs[nodes] - first, width)
    used, positions = np.unique(asked, return_inverse=True)
    inputs = forest.inputs.copy()
    inputs[nodes] = first + positions * width + within
    return replace(forest, inputs=inputs), [crosses[at] for at in used.tolist()]


def fit_trees(
    task: Task,
    layout: Layout,
    rows: Examples,
    folds: Folds,
    valid: Examples | None,
    options: Options,
    listener: Listener,
) -> Boosted | None:
    """`rows` are in the order of `folds`. Without `valid`, their held-out rows stop the trees,
    and join the statistics only afterwards."""
    train, scored = rows.take(slice(folds.rows)), folds.scored
    valid = valid or rows.take(slice(folds.rows, None))
    counter = CrossCounter(task, rows, options, listener)
    crosses, width = counter.choose(folds), counter.targets.shape[1]

    centre, first = train.scores[scored].mean(axis=0), train.scores.shape[1] + layout.numbers
    inputs = np.empty((len(train), first + len(crosses) * width), np.float32)
    inputs[:, :first] = np.hstack([score_inputs(train.scores, centre), train.numbers])
    found = counter.statistics(crosses, folds, inputs[:, first:])
    table = StatisticsTable(found.members, found.keys, found.values, layout.columns)
    valid_inputs = table.inputs(score_inputs(valid.scores, centre), valid.numbers, valid.codes)
    del found, table

    both = (inputs[scored], valid_inputs), (train.take(scored), valid)
    before = task.losses(valid.scores, valid.targets)
    for split_gain, errors in ATTEMPTS:
        if forest := grow(task, *both, split_gain, options, listener):
            added = forest.walker(valid_inputs.shape[1], len(centre)).scores(valid_inputs)
            after = task.losses(valid.scores + added, valid.targets)
            if is_gain(before - after, valid.weights, errors):
                break
    else:
        listener.note("boost: trees gain nothing on the validation rows, so the model has none")
        return None
    del both, inputs
    forest, crosses = without_unused(forest, crosses, first, width)
    sizes = [len(cross) for cross in crosses]
    plain, boosted = (
        task.reported_loss(float(np.average(each, weights=valid.weights)))
        for each in (before, after)
    )
    listener.note(
        f"boost: {counted(len(forest.roots), 'tree')}, with {counted(sizes.count(2), 'pair')} and "
        f"{counted(sizes.count(3), 'triple')}, take the {task.loss_name} of "
        f"{counted(len(valid), 'validation row')} from {plain:.6g} to {boosted:.6g}"
    )
    return Boosted(layout, counter.statistics(crosses, folds.whole()), forest, centre)
