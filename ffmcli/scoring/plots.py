"""Pictures, drawn with Matplotlib (the extra `plot`)."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ffmcli.io.outputs import open_output
from ffmcli.model.metrics import Auc
from ffmcli.scoring.meter import Meter
from ffmcli.util.errors import DataError, OptionError, import_extra
from ffmcli.util.listeners import Epoch

CURVE_POINTS, CALIBRATION_BINS = 2000, 10
GUIDE = {"color": "grey", "linestyle": "--", "linewidth": 1}


def check_path(path: str) -> str:
    """Return the picture's format."""
    suffix = os.path.splitext(path)[1][1:].lower()
    if suffix not in ("png", "svg"):
        raise OptionError(f"--plot takes a file that ends in .png or .svg, not {path!r}")
    import_extra("matplotlib", "plot")
    return suffix


@contextlib.contextmanager
def panels(path: str, count: int, size: tuple[float, float] = (5, 4)) -> Iterator[list[Any]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    # A dollar sign in a user's names must not start a formula.
    with import_extra("matplotlib", "plot").rc_context({"text.parse_math": False}):
        figure = import_extra("matplotlib.figure", "plot").Figure(
            figsize=(size[0] * columns, size[1] * rows), layout="constrained"
        )
        yield [figure.add_subplot(rows, columns, at + 1) for at in range(count)]
        with open_output(path) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure.savefig(file, format=check_path(path), dpi=110)


def learning_curves(epochs: Sequence[Epoch], kept: int, path: str) -> None:
    numbers, loss = [epoch.number for epoch in epochs], epochs[0].loss_name
    names = list(dict.fromkeys([loss, *epochs[0].validation]))
    with panels(path, len(names)) as axes:
        axes[0].plot(numbers, [epoch.loss for epoch in epochs], "C0.-", label="training")
        for panel, name in zip(axes, names, strict=True):
            if name in epochs[0].validation:
                values = [epoch.validation[name] for epoch in epochs]
                panel.plot(numbers, values, "C1.-", label="validation")
            if kept != numbers[-1]:
                panel.axvline(kept, label=f"kept: epoch {kept}", **GUIDE)
            panel.set(xlabel="epoch", ylabel=name)
            panel.xaxis.get_major_locator().set_params(integer=True)
            panel.grid(alpha=0.3)
            panel.legend()


def roc_and_calibration(meter: Meter, path: str) -> None:
    ranked = meter.sums[Auc()]
    positives, negatives = sum((rows[:, 1:].sum(axis=0) for rows in ranked), np.zeros(2))
    if not (positives and negatives):
        raise DataError("a ROC curve needs both classes, and the data has only one")
    points, sums = [np.zeros((2, 1))], np.zeros((3, CALIBRATION_BINS))
    for rows in ranked:
        scores, positive, negative = -rows[:, 0], rows[:, 1], rows[:, 2]
        weight, before = positive + negative, points[-1][:, -1:]
        curve = before + np.cumsum([negative, positive], axis=1)
        shares = (curve.sum(axis=0) - weight) / (positives + negatives)
        bins = np.minimum(shares * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        for total, amount in zip(
            sums, (weight, weight * meter.settings.task.predictions(scores), positive), strict=True
        ):
            total += np.bincount(bins, amount, CALIBRATION_BINS)
        shown = np.diff((shares * CURVE_POINTS).astype(int), append=-1) != 0  # and the last one
        points.append(np.hstack([before, curve[:, shown]]))
    rates = np.hstack(points) / [[negatives], [positives]]
    predicted, observed = sums[1:, sums[0] > 0] / sums[0, sums[0] > 0]
    with panels(path, 2) as (roc, calibration):
        roc.plot([0, 1], [0, 1], **GUIDE)
        roc.plot(*rates)
        roc.set(
            title=f"ROC (AUC {Auc().value(ranked):.4f})",
            xlabel="false positive rate",
            ylabel="true positive rate",
        )
        top = min(1.1 * max(predicted.max(), observed.max()), 1)
        calibration.plot([0, top], [0, top], **GUIDE)
        calibration.plot(predicted, observed, "o-")
        calibration.set(
            title="Calibration, by tenths of the rows",
            xlabel="mean prediction",
            ylabel="share of positives",
        )
        for panel in (roc, calibration):
            panel.grid(alpha=0.3)
