"""Grows several kinds of tree in turn, until one proves itself on the validation rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ffmcli.boosting.examples import Examples
from ffmcli.boosting.growing import BOLD, CAUTIOUS, GENTLE, RANDOMISED, grow
from ffmcli.model.tasks import Task
from ffmcli.model.trees.forest import Forest
from ffmcli.options.options import Options
from ffmcli.util.arrays import F32, F64
from ffmcli.util.listeners import Listener


class Attempt(NamedTuple):
    kind: Mapping[str, Any]
    errors: float  # its gain on the validation rows, less so many standard errors...
    risk: float  # ...must not be a loss of more than this share
    share: float = 1  # below 1, the trees learn without the factors, and the two are blended


class Grown(NamedTuple):
    forest: Forest
    share: float  # that the factors keep of their score
    loss: float


# Bold trees also fit noise, so they need clear proof. Within a stage, the lowest loss wins.
STAGES = (
    [Attempt(BOLD, 3, 0)],
    [Attempt(GENTLE, 2, 0.002), Attempt(RANDOMISED, 2, 0.002, share=0.5)],
    [Attempt(CAUTIOUS, 0, 0)],
)
FEWEST_ERRORS = 0.5  # stopping at the best round finds a little gain even in noise


def is_gain(before: F64, after: F64, weights: F64, attempt: Attempt) -> bool:
    """From the validation rows' losses."""
    loss, gain = (np.average(each, weights=weights) for each in (before, before - after))
    error = math.sqrt(np.square(weights * (before - after - gain)).sum()) / weights.sum()
    return bool(gain > max(attempt.errors * error - attempt.risk * loss, FEWEST_ERRORS * error))


def best_trees(
    task: Task,
    inputs: tuple[F32, F32],
    rows: tuple[Examples, Examples],
    centre: F64,
    options: Options,
    listener: Listener,
) -> Grown | None:
    """Each pair has the training rows, and then the validation rows."""
    valid = rows[1]
    before = task.losses(valid.scores, valid.targets)

    def alone(attempt: Attempt) -> Forest | None:
        first, second = (replace(each, scores=np.tile(centre, (len(each), 1))) for each in rows)
        scores = inputs[0][:, : len(centre)].copy()
        inputs[0][:, : len(centre)] = 0
        forest = grow(task, inputs, (first, second), attempt.kind, options, listener)
        inputs[0][:, : len(centre)] = scores
        return forest and replace(forest, values=forest.values * np.float32(1 - attempt.share))

    def tried(attempt: Attempt) -> Grown | None:
        if attempt.share < 1:
            forest = alone(attempt)
        else:
            forest = grow(task, inputs, rows, attempt.kind, options, listener)
        if not forest:
            return None
        scores = forest.walker(inputs[1].shape[1], len(centre)).scores(inputs[1])
        scores += centre + attempt.share * (valid.scores - centre)
        after = task.losses(scores, valid.targets)
        if not is_gain(before, after, valid.weights, attempt):
            return None
        return Grown(forest, attempt.share, float(np.average(after, weights=valid.weights)))

    for stage in STAGES:
        if proven := [*filter(None, map(tried, stage))]:
            return min(proven, key=lambda grown: grown.loss)
    return None
