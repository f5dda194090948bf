"""From scored rows to the trees' term."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ffmcli.boosting.crosses import CrossCounter, Views
from ffmcli.boosting.examples import Examples
from ffmcli.boosting.folds import Folds
from ffmcli.boosting.growing import BOLD, CAUTIOUS, GENTLE, grow
from ffmcli.model.tasks import Task
from ffmcli.model.terms.boosted import Boosted, score_inputs
from ffmcli.model.trees.forest import Forest
from ffmcli.model.trees.layout import Layout
from ffmcli.options.options import Options
from ffmcli.util.arrays import F64, UNKNOWN
from ffmcli.util.errors import counted
from ffmcli.util.listeners import Listener


class Attempt(NamedTuple):
    """A kind of tree, and the proof that it needs. Bold trees also fit noise."""

    kind: Mapping[str, Any]
    errors: float  # its gain on the validation rows, less so many standard errors...
    risk: float  # ...must not be a loss of more than this share


ATTEMPTS = Attempt(BOLD, 3, 0), Attempt(GENTLE, 2, 0.002), Attempt(CAUTIOUS, 0, 0)
FEWEST_ERRORS = 0.5  # stopping at the best round finds a little gain even in noise


def is_gain(before: F64, after: F64, weights: F64, attempt: Attempt) -> bool:
    """From the validation rows' losses."""
    loss, gain = (np.average(each, weights=weights) for each in (before, before - after))
    error = math.sqrt(np.square(weights * (before - after - gain)).sum()) / weights.sum()
    return bool(gain > max(attempt.errors * error - attempt.risk * loss, FEWEST_ERRORS * error))


def without_unused(
    forest: Forest, crosses: list[Views], first: int, width: int
) -> tuple[Forest, list[Views]]:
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
    for column in (*train.codes.T, *train.numbers.T):
        if folds.is_calendar(column):
            column[:] = 0
    counter = CrossCounter(task, rows, folds, options, listener)
    crosses, width = counter.choose(), counter.width

    centre, first = train.scores[scored].mean(axis=0), train.scores.shape[1] + layout.numbers
    inputs = np.empty((len(train), first + len(crosses) * width), np.float32)
    inputs[:, :first] = np.hstack([score_inputs(train.scores, centre), train.numbers])
    table = counter.statistics(crosses, folds, inputs[:, first:]).table(layout.columns)
    valid_inputs = table.inputs(score_inputs(valid.scores, centre), valid.numbers, valid.codes)
    del table

    both = (inputs[scored], valid_inputs), (train.take(scored), valid)
    before = task.losses(valid.scores, valid.targets)
    for attempt in ATTEMPTS:
        if forest := grow(task, *both, attempt.kind, options, listener):
            added = forest.walker(valid_inputs.shape[1], len(centre)).scores(valid_inputs)
            after = task.losses(valid.scores + added, valid.targets)
            if is_gain(before, after, valid.weights, attempt):
                break
    else:
        listener.note("boost: trees gain nothing on the validation rows, so the model has none")
        return None
    del both, inputs
    forest, crosses = without_unused(forest, crosses, first, width)
    statistics = counter.statistics(crosses, folds.whole())
    sizes = [*map(len, set(statistics.crosses))]
    plain, boosted = (
        task.reported_loss(float(np.average(each, weights=valid.weights)))
        for each in (before, after)
    )
    listener.note(
        f"boost: {counted(len(forest.roots), 'tree')}, with {counted(sizes.count(2), 'pair')} and "
        f"{counted(sizes.count(3), 'triple')}, take the {task.loss_name} of "
        f"{counted(len(valid), 'validation row')} from {plain:.6g} to {boosted:.6g}"
    )
    return Boosted(layout, statistics, forest, centre)
