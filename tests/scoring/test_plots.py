"""The calibration plot, and what eval says of the rows."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, ffm, sigmoid, write
from interval_trials import binary_settings
from scipy import stats
from sklearn import metrics

import ffmcli
from ffmcli.options.options import Options
from ffmcli.scoring import plots
from ffmcli.scoring.meter import Meter

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.normal(-7, 1.5, 2000)
TRIALS = np.full(2000, 50)
CLICKS = RANDOM.binomial(TRIALS, sigmoid(SCORES))


def meter_of(scores, labels, weights):
    meter = Meter(binary_settings(), plots.CURVE_METRICS, Options())
    meter.add(scores[:, None], labels.astype(float), weights.astype(float))
    return meter


def raw_meter(weight=1):
    labels = (np.arange(50) < CLICKS[:, None]).ravel()
    return meter_of(np.repeat(SCORES, 50), labels, np.full(len(labels), weight))


def test_bins_of_a_rare_event_span_its_rates_and_their_bars_hold_the_truth():
    predicted, observed, low, high = plots.calibration_points(raw_meter())
    assert predicted[-1] > 50 * predicted[0] and (np.diff(predicted) > 0).all()
    assert (observed > 0).all()
    assert ((low < predicted) & (predicted < high)).sum() >= len(predicted) - 1 >= 8


def test_bars_are_the_same_for_relative_weights_and_for_counts(monkeypatch):
    monkeypatch.setattr(plots, "MOST_BINS", 6)
    expected = plots.calibration_points(raw_meter())
    np.testing.assert_allclose(plots.calibration_points(raw_meter(0.001)), expected)
    counted = plots.calibration_points(meter_of(SCORES, CLICKS / TRIALS, TRIALS))
    np.testing.assert_allclose(counted, expected, rtol=0.1)


@pytest.mark.parametrize("hits", [0, 3, 40])
def test_wilsons_interval(hits):
    found = plots.wilson_interval(np.array([hits / 40]), np.array([40.0]))
    expected = stats.binomtest(hits, 40).proportion_ci(method="wilson")
    assert np.ravel(found) == pytest.approx(expected, abs=1e-4)


def test_axes_are_logarithmic_only_for_small_rates():
    common = SCORES / 2 + 3
    labels = np.random.default_rng(0).random(2000) < sigmoid(common)
    for meter, scale in (raw_meter(), "log"), (meter_of(common, labels, TRIALS), "linear"):
        with plots.panels("plot.png", 2) as (_, panel):
            plots.draw_calibration(panel, {"": meter})
        assert (panel.get_xscale(), panel.get_yscale()) == (scale, scale)
        assert panel.get_position().width > 0.3
        area = metrics.auc(*plots.roc_curve(meter))
        assert area == pytest.approx(meter.values()["auc"], abs=1e-3)


def test_eval_counts_rows_and_positives_and_gives_the_constants_loss():
    ffmcli.train(SAMPLES / "tr.ffm", "model", epochs=1, pos_weight=3)
    labels = [int(line[0] == "1") for line in Path(SAMPLES / "te.ffm").read_text().splitlines()]
    weights = np.arange(1000) % 4
    write("weights", "\n".join(map(str, weights)))
    result = ffm("eval", SAMPLES / "te.ffm", "model", "--weights", "weights", "--json")
    found, positives = json.loads(result.stdout), weights @ labels
    constant = metrics.log_loss(labels, [positives / 1500] * 1000, sample_weight=weights)
    assert (found["rows"], found["weight"], found["positives"]) == (1000, 1500, positives)
    assert found["constant_logloss"] == pytest.approx(constant)
    assert f"1,000 rows that weigh 1,500, {positives} positive" in result.stderr
    assert f"the best constant's logloss is {constant:.5f}" in result.stderr
    ffmcli.train(["1 0:1:1", "3 0:2:1"], "model", task="regression", epochs=1)
    result = ffm("eval", "-", "model", stdin="1 0:1:1\n5 0:2:1\n")
    assert "2 rows; the best constant's rmse is 2.00000" in result.stderr
