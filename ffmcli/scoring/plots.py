"""Pictures, drawn with Matplotlib (the extra `plot`)."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ffmcli.io.outputs import open_output
from ffmcli.model.metrics import Auc, Metric, Outcomes
from ffmcli.scoring.meter import Meter
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError, OptionError, import_extra
from ffmcli.util.listeners import Epoch

CURVE_POINTS = 2000
FEWEST_BINS, MOST_BINS = 3, 15
RARE = 0.02  # a bin's prediction below this makes the axes logarithmic
NORMAL_QUANTILE = 1.96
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


class TrialWeight(Metric):
    """The weight that is worth one independent trial, which the error bars need.

    It is 1 for plain rows, and about 1 where weights count trials and labels are their rates.
    Weights that are only relative change it, and so leave the bars as they are.
    """

    name = "trial_weight"

    def sums(self, outcomes: Outcomes) -> F64:
        labels, predictions = outcomes.targets, outcomes.predictions
        of_one_trial = labels * (1 - predictions) ** 2 + (1 - labels) * predictions**2
        return outcomes.weighted(outcomes.weights * (labels - predictions) ** 2, of_one_trial)


CURVE_METRICS = Auc(), TrialWeight()  # which the meters of `roc_and_calibration` need


def class_weights(meter: Meter) -> F64:
    """Of the negatives and the positives."""
    totals = sum((rows[:, :0:-1].sum(axis=0) for rows in meter.sums[Auc()]), np.zeros(2))
    if not totals.all():
        raise DataError("a ROC curve needs both classes, and the data has only one")
    return totals


def roc_curve(meter: Meter) -> F64:
    """The false positive rates, and the true ones."""
    totals, points = class_weights(meter), [np.zeros((2, 1))]
    for rows in meter.sums[Auc()]:
        before = points[-1][:, -1:]
        curve = before + np.cumsum(rows[:, :0:-1] / totals, axis=0).T
        steps = (curve.mean(axis=0) * CURVE_POINTS).astype(int)
        points.append(curve[:, np.diff(steps, append=-1) != 0])  # and the last one
    return np.hstack(points)


def calibration_points(meter: Meter) -> tuple[F64, F64, F64, F64]:
    """For each bin: its mean prediction, its share of positives, and that share's interval.

    The bins are quantiles of the rows and of the expected positives at once. By rows alone, most
    of a rare event's would be in one bin, and the others would be noise.
    """
    ranked, task = meter.sums[Auc()], meter.settings.task
    trial = TrialWeight().value(meter.sums[TrialWeight()])
    trial = trial if trial > 0 else 1
    rarer = class_weights(meter).min() / trial
    count = int(np.clip(math.sqrt(rarer / 2), FEWEST_BINS, MOST_BINS))

    def amounts(rows: F64) -> F64:
        weight = rows[:, 1] + rows[:, 2]
        return np.array([weight, weight * task.predictions(-rows[:, 0]), rows[:, 1]])

    totals = sum((amounts(rows)[:2].sum(axis=1) for rows in ranked), np.zeros(2))
    sums, before = np.zeros((3, count)), 0.0
    for rows in ranked:
        own = amounts(rows)
        shares = (own[:2] / totals[:, None]).mean(axis=0)
        middles = before + np.cumsum(shares) - shares / 2
        bins = np.minimum(middles * count, count - 1).astype(int)
        sums += [np.bincount(bins, amount, count) for amount in own]
        before += shares.sum()
    weight, expected, positive = sums[:, sums[0] > 0][:, ::-1]
    observed = np.minimum(positive / weight, 1)
    return expected / weight, observed, *wilson_interval(observed, weight / trial)


def wilson_interval(rates: F64, trials: F64) -> tuple[F64, F64]:
    prior = NORMAL_QUANTILE**2 / trials
    middle = (rates + prior / 2) / (1 + prior)
    width = np.sqrt(prior * rates * (1 - rates) + prior**2 / 4) / (1 + prior)
    return np.clip(middle - width, 0, rates), np.clip(middle + width, rates, 1)


def draw_calibration(panel: Any, meters: Mapping[str, Meter]) -> None:
    curves = [calibration_points(meter) for meter in meters.values()]
    predicted, observed, _, high = np.hstack(curves)
    bottom, top = 0.0, min(1.05 * max(predicted.max(), high.max()), 1)
    if predicted.min() < RARE and np.median(predicted) < 0.25:
        top = min(1.3 * top, 1)
        bottom = max(min(predicted.min(), observed[observed > 0].min()) / 2, top / 1e6)
        panel.set(xscale="log", yscale="log")
        for axis in panel.xaxis, panel.yaxis:
            steps = (1, 2, 5) if top < 300 * bottom else (1,)
            axis.get_major_locator().set_params(subs=steps)
            axis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
            axis.set_minor_formatter("")
    panel.plot([bottom, top], [bottom, top], **GUIDE)
    for number, curve in enumerate(curves):
        predicted, observed, low, high = np.maximum(curve, bottom)
        # A logarithmic axis has no 0, so a bin without positives points down from its foot.
        is_shown, colour = curve[1] >= bottom, f"C{number}"
        panel.vlines(predicted, low, high, colour, linewidth=1)
        panel.plot(predicted[is_shown], observed[is_shown], f"{colour}o-", markersize=4)
        if not is_shown.all():
            panel.plot(predicted[~is_shown], observed[~is_shown], f"{colour}v", clip_on=False)
    panel.set(
        title="Calibration, with 95% intervals",
        xlabel="mean prediction",
        ylabel="share of positives",
        xlim=(bottom, top),
        ylim=(bottom, top),
    )


def roc_and_calibration(meters: Mapping[str, Meter], path: str) -> None:
    """The meters are by their models' names, which a single one does not need."""
    with panels(path, 2) as (roc, calibration):
        roc.plot([0, 1], [0, 1], **GUIDE)
        for name, meter in meters.items():
            area = f"AUC {Auc().value(meter.sums[Auc()]):.4f}"
            roc.plot(*roc_curve(meter), label=f"{name}: {area}" if name else area)
        roc.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")
        roc.legend(loc="lower right")
        draw_calibration(calibration, meters)
        for panel in (roc, calibration):
            panel.grid(alpha=0.3)
