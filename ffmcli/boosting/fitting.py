"""From scored rows to the trees' term."""

from dataclasses import replace

import numpy as np

from ffmcli.boosting.attempts import best_trees
from ffmcli.boosting.crosses import CrossCounter, Views
from ffmcli.boosting.examples import Examples
from ffmcli.boosting.folds import Folds
from ffmcli.model.tasks import Task
from ffmcli.model.terms.boosted import Boosted, score_inputs
from ffmcli.model.trees.forest import Forest
from ffmcli.model.trees.layout import Layout
from ffmcli.options.options import Options
from ffmcli.util.arrays import UNKNOWN
from ffmcli.util.errors import counted
from ffmcli.util.listeners import Listener

# Validation rows that have another label than the commonest. With none, any step towards that
# label would count as a sure gain.
FEWEST_MINORITY_ROWS = 10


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
) -> tuple[Boosted, float] | None:
    """`rows` are in the order of `folds`. Without `valid`, their held-out rows stop the trees,
    and join the statistics only afterwards. Also return the loss on the rows that stopped them."""
    train, scored = rows.take(slice(folds.rows)), folds.scored
    valid = valid or rows.take(slice(folds.rows, None))
    if len(valid) - np.unique(valid.targets, return_counts=True)[1].max() < FEWEST_MINORITY_ROWS:
        listener.warn(
            "nearly all validation rows have the same label, so they cannot judge the trees of "
            "--boost, and the model has none"
        )
        return None
    for column in (*rows.codes.T, *rows.numbers.T):
        if folds.is_calendar(column):
            column[:] = 0  # a constant gets no statistics and no splits
    counter = CrossCounter(task, rows, folds, options, listener)
    crosses, width = counter.choose(), counter.width

    centre, first = train.scores[scored].mean(axis=0), train.scores.shape[1] + layout.numbers
    inputs = np.empty((len(train), first + len(crosses) * width), np.float32)
    inputs[:, :first] = np.hstack([score_inputs(train.scores, centre), train.numbers])
    table = counter.statistics(crosses, folds, inputs[:, first:]).table(layout.columns)
    valid_inputs = table.inputs(score_inputs(valid.scores, centre), valid.numbers, valid.codes)
    del table

    both = (inputs[scored], valid_inputs), (train.take(scored), valid)
    grown = best_trees(task, *both, centre, options, listener)
    del both, inputs
    if not grown:
        listener.note("boost: trees gain nothing on the validation rows, so the model has none")
        return None
    forest, crosses = without_unused(grown.forest, crosses, first, width)
    statistics = counter.statistics(crosses, folds.whole())
    sizes = [*map(len, set(statistics.crosses))]
    before = np.average(task.losses(valid.scores, valid.targets), weights=valid.weights)
    plain, boosted = task.reported_loss(float(before)), task.reported_loss(grown.loss)
    listener.note(
        f"boost: {counted(len(forest.roots), 'tree')}, with {counted(sizes.count(2), 'pair')} and "
        f"{counted(sizes.count(3), 'triple')}, take the {task.loss_name} of "
        f"{counted(len(valid), 'validation row')} from {plain:.6g} to {boosted:.6g}"
    )
    return Boosted(layout, statistics, forest, centre, grown.factors_share), boosted
