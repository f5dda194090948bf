"""Grows several kinds of tree in turn, until one lowers the validation loss beyond doubt."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ffmcli.boosting.examples import Examples
from ffmcli.boosting.growing import LARGE, RANDOMISED, RANDOMISED_PRUNED, SMALL_PRUNED, grow
from ffmcli.model.tasks import Task
from ffmcli.model.trees.forest import Forest
from ffmcli.options.options import Options
from ffmcli.util.arrays import F32, F64
from ffmcli.util.listeners import Listener


class Attempt(NamedTuple):
    """A kind of tree, and the gain on the validation rows that it must show."""

    parameters: Mapping[str, Any]  # LightGBM's
    standard_errors: float  # the gain must exceed so many...
    tolerance: float = 0  # ...less this share of the loss
    factors_share: float = 1  # below 1, the trees learn without the factors, and the two blend


class Grown(NamedTuple):
    forest: Forest
    factors_share: float
    scores: F64  # of the validation rows
    loss: float


# Large trees also fit noise, so they need the clearest gain. A stage runs only if the earlier ones
# failed, and its lowest loss wins.
STAGES = (
    [Attempt(LARGE, standard_errors=3)],
    [
        Attempt(RANDOMISED_PRUNED, standard_errors=2, tolerance=0.002),
        Attempt(RANDOMISED, standard_errors=2, tolerance=0.002, factors_share=0.5),
    ],
    [Attempt(SMALL_PRUNED, standard_errors=0)],
)
FEWEST_STANDARD_ERRORS = 0.5  # stopping at the best round finds a little gain even in noise


def is_gain(before: F64, after: F64, weights: F64, attempt: Attempt) -> bool:
    """Test each validation row's loss without the trees against its loss with them."""
    gains = before - after
    gain, loss = np.average(gains, weights=weights), np.average(before, weights=weights)
    error = math.sqrt(np.square(weights * (gains - gain)).sum()) / weights.sum()
    needed = attempt.standard_errors * error - attempt.tolerance * loss
    return bool(gain > max(needed, FEWEST_STANDARD_ERRORS * error))


def best_trees(
    task: Task,
    inputs: tuple[F32, F32],
    rows: tuple[Examples, Examples],
    centre: F64,
    options: Options,
    listener: Listener,
) -> Grown | None:
    """`inputs` and `rows` have the training rows, and then the validation rows."""
    (train_inputs, valid_inputs), (train, valid), outputs = inputs, rows, len(centre)
    before = task.losses(valid.scores, valid.targets)

    def from_centre(examples: Examples) -> Examples:
        return replace(examples, scores=np.tile(centre, (len(examples), 1)))

    def grow_for_blend(attempt: Attempt) -> Forest | None:
        """These trees neither start from the factors' score nor split on it."""
        score_inputs = train_inputs[:, :outputs].copy()
        train_inputs[:, :outputs] = 0
        unscored = from_centre(train), from_centre(valid)
        forest = grow(task, inputs, unscored, attempt.parameters, options, listener)
        train_inputs[:, :outputs] = score_inputs
        if forest is None:
            return None
        return replace(forest, values=forest.values * np.float32(1 - attempt.factors_share))

    def run(attempt: Attempt) -> Grown | None:
        if attempt.factors_share < 1:
            forest = grow_for_blend(attempt)
        else:
            forest = grow(task, inputs, rows, attempt.parameters, options, listener)
        if forest is None:
            return None
        scores = forest.walker(valid_inputs.shape[1], outputs).scores(valid_inputs)
        scores += centre + attempt.factors_share * (valid.scores - centre)
        after = task.losses(scores, valid.targets)
        if not is_gain(before, after, valid.weights, attempt):
            return None
        loss = float(np.average(after, weights=valid.weights))
        return Grown(forest, attempt.factors_share, scores, loss)

    for stage in STAGES:
        passed = [grown for grown in map(run, stage) if grown is not None]
        if passed:
            return min(passed, key=lambda grown: grown.loss)
    return None
