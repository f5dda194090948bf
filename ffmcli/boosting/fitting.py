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
from ffmcli.util.arrays import F64, UNKNOWN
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
    valid: Examples,
    options: Options,
    listener: Listener,
) -> tuple[Boosted, F64] | None:
    """`rows` are in the order of `folds`, whose held-out rows join the statistics only at the
    end. `valid` stops the trees, and its scores with them are returned too."""
    train, scored = rows.take(slice(folds.rows)), folds.scored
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
    return Boosted(layout, statistics, forest, centre, grown.factors_share), grown.scores
