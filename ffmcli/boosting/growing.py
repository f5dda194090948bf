"""LightGBM grows the trees. This is the only module that knows it."""

import os
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ffmcli.boosting.examples import Examples
from ffmcli.model.tasks import Task
from ffmcli.model.trees.forest import Forest
from ffmcli.options.options import Options
from ffmcli.util.arrays import F32, UNKNOWN
from ffmcli.util.errors import FfmError, import_extra
from ffmcli.util.listeners import Listener

OBJECTIVES = {"logistic": "binary", "squared": "l2", "softmax": "multiclass", "poisson": "poisson"}
MOST_ROUNDS, PATIENCE = 1000, 40
SHARE_OF_INPUTS, FEWEST_INPUTS = 0.3, 10  # that a tree may use
ROWS_PER_THREAD = 25_000  # with fewer, waking a thread for each split costs more than it saves
PARAMETERS = {
    "lambda_l2": 20,
    "max_bin": 127,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
LARGE = {"num_leaves": 31}
RANDOMISED = {"num_leaves": 12, "extra_trees": True}
# The gain of a split that fits only noise is about a chi-squared with one degree of freedom.
RANDOMISED_PRUNED = RANDOMISED | {"min_gain_to_split": 2}
SMALL_PRUNED = {"num_leaves": 12, "min_gain_to_split": 10}


def import_lightgbm() -> Any:
    # OpenMP reads this as it loads. By default its threads spin while they wait for each other,
    # which takes many times as long if another program uses one of the cores.
    is_users_choice = "OMP_WAIT_POLICY" in os.environ
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    try:
        return import_extra("lightgbm", "boost")
    except OSError as error:
        raise FfmError(
            f"LightGBM did not load: {error}. It needs OpenMP: libgomp on Linux, libomp on macOS"
        ) from None
    finally:
        if not is_users_choice:
            os.environ.pop("OMP_WAIT_POLICY", None)


def learning_rate(rows: int) -> float:
    """A higher rate for more rows keeps the number of trees about the same."""
    return float(np.clip(0.06 * (rows / 50_000) ** (1 / 3), 0.04, 0.25))


def grow(
    task: Task,
    inputs: tuple[F32, F32],
    rows: tuple[Examples, Examples],
    tree_parameters: Mapping[str, Any],
    options: Options,
    listener: Listener,
) -> Forest | None:
    """Return the trees up to the best round, or None if no round lowers the validation loss.

    `inputs` and `rows` have the training rows, and then the validation rows.
    """
    lightgbm, outputs, scale = import_lightgbm(), rows[0].scores.shape[1], 1.0
    if task.scales_target:  # LightGBM's labels have 32 bits
        scale = float(np.std(rows[0].targets - rows[0].scores[:, 0])) or 1.0
    objective = OBJECTIVES[task.native_loss]
    if task.has_positive_class and any((each.targets % 1).any() for each in rows):
        objective = "cross_entropy"  # which is slower, but takes labels between 0 and 1
    parameters = PARAMETERS | {
        "objective": objective,
        "learning_rate": learning_rate(len(rows[0])),
        "min_data_in_leaf": min(max(len(rows[0]) // 100, 10), 80),
        "feature_fraction": min(max(SHARE_OF_INPUTS, FEWEST_INPUTS / inputs[0].shape[1]), 1),
        "num_class": outputs,
        **tree_parameters,
        "seed": options.seed % 2**31,
        "num_threads": min(options.thread_count, max(len(rows[0]) // ROWS_PER_THREAD, 1)),
    }

    def dataset(own: F32, examples: Examples, reference: Any = None) -> Any:
        labels, scores = examples.targets, examples.scores
        if task.scales_target:
            labels, scores = (labels - scores[:, 0]) / scale, np.zeros_like(scores)
        return lightgbm.Dataset(
            own,
            labels,
            reference=reference,
            weight=examples.weights,
            init_score=scores if outputs > 1 else scores[:, 0],
            params=parameters,
        )

    def new_booster() -> Any:
        training = dataset(inputs[0], rows[0])
        booster = lightgbm.Booster(parameters, training)
        booster.add_valid(dataset(inputs[1], rows[1], training), "valid")
        return booster

    # OpenMP's workers belong to the thread that starts them, and end with it. Those of the
    # caller's thread would be missing in a forked child, which would wait for them for ever.
    with ThreadPoolExecutor(1) as thread:
        booster = thread.submit(new_booster).result()
        best, lowest = 0, thread.submit(booster.eval_valid).result()[0][2]
        for rounds in range(1, MOST_ROUNDS + 1):
            thread.submit(booster.update).result()
            if (loss := thread.submit(booster.eval_valid).result()[0][2]) < lowest:
                best, lowest = booster.current_iteration(), loss
            if rounds - best >= PATIENCE:
                break
            listener.progress("growing trees", rounds * len(rows[0]), None)
        if not best:
            return None
        return forest_of(thread.submit(booster.dump_model, best).result()["tree_info"], scale)


def at_most(threshold: float) -> np.float32:
    """The largest 32-bit float that is not above it, and so divides such floats alike."""
    if threshold >= 1e300:  # LightGBM's JSON writes infinity so
        return np.float32(np.inf)
    with np.errstate(over="ignore"):
        rounded = np.float32(threshold)
    return np.nextafter(rounded, np.float32(-np.inf)) if float(rounded) > threshold else rounded


def forest_of(trees: list[dict[str, Any]], scale: float = 1) -> Forest:
    """From LightGBM's JSON, with each tree's nodes level by level."""
    roots, nodes = [], list[tuple[Any, ...]]()
    for tree in trees:
        roots.append(len(nodes))
        waiting = deque([tree["tree_structure"]])
        while waiting:
            node = waiting.popleft()
            if "leaf_value" in node:
                nodes.append((UNKNOWN, 0, 0, False, scale * node["leaf_value"]))
                continue
            threshold, left = at_most(node["threshold"]), len(nodes) + len(waiting) + 1
            # Where training had no missing values, LightGBM takes one for 0.
            goes_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
            value = scale * node["internal_value"]
            nodes.append((node["split_feature"], threshold, left, not goes_left, value))
            waiting += node["left_child"], node["right_child"]
    kinds = np.uint32, np.float32, np.uint32, np.uint8, np.float32
    arrays: Any = map(np.array, zip(*nodes, strict=True), kinds)
    return Forest(np.array(roots, np.uint32), *arrays)
