"""Metrics against scikit-learn's, and the commands that report them."""

import json
import pickle
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import (
    SAMPLES,
    Log,
    ffm,
    ffm_json,
    fit,
    numbers,
    refusal,
    scores,
    sigmoid,
    write,
)
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics
from sklearn.metrics import average_precision_score, roc_auc_score

import ffmcli
from ffmcli.model.metrics import METRICS, Outcomes
from ffmcli.model.tasks import BINARY, TASKS
from ffmcli.model_io.libffm_model import libffm_settings
from ffmcli.options.options import Resources
from ffmcli.scoring import predicting
from ffmcli.scoring.meter import Meter
from ffmcli.util import sorted_sums

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"
ROWS = 200_000


def measured(task, scores, labels, weights, classes=()):
    settings = replace(libffm_settings(4, True), task=TASKS[task], classes=classes)
    meter = Meter(settings, TASKS[task].metrics, Resources())
    for part in np.array_split(np.arange(len(labels)), 7):
        own = scores.reshape(len(labels), -1)[part]
        meter.add(own, labels[part].astype(float), weights[part], part % 3.0)
    return meter.values()


def decisions(labels, said, weights, **details):
    functions = {name: getattr(metrics, f"{name}_score") for name in ("precision", "recall", "f1")}
    return {"accuracy": metrics.accuracy_score(labels, said, sample_weight=weights)} | {
        name: function(labels, said, sample_weight=weights, **details)
        for name, function in functions.items()
    }


def errors(labels, predicted, weights):
    return {
        "calibration": np.average(predicted, weights=weights) / np.average(labels, weights=weights),
        "rmse": metrics.root_mean_squared_error(labels, predicted, sample_weight=weights),
        "mae": metrics.mean_absolute_error(labels, predicted, sample_weight=weights),
    }


@pytest.fixture(params=["weighted", "unweighted"])
def weights(request):
    drawn = np.random.default_rng(1).integers(0, 9, ROWS) / 3
    return drawn if request.param == "weighted" else np.ones(ROWS)


def test_binary_metrics_with_ties(weights):
    random = np.random.default_rng(0)
    scores = random.normal(-1, 2, ROWS).round(1)
    labels, predicted = random.logistic(size=ROWS) < scores, sigmoid(scores)
    groups = [slice(first, None, 3) for first in range(3)]
    by_group = [
        metrics.roc_auc_score(labels[g], scores[g], sample_weight=weights[g]) for g in groups
    ]
    expected = {
        "logloss": metrics.log_loss(labels, predicted, sample_weight=weights),
        "auc": metrics.roc_auc_score(labels, predicted, sample_weight=weights),
        "pr_auc": metrics.average_precision_score(labels, predicted, sample_weight=weights),
        "group_auc": np.average(by_group, weights=[weights[g].sum() for g in groups]),
        **decisions(labels, predicted > 0.5, weights),
        **errors(labels * 1.0, predicted, weights),
    }
    assert measured("binary", scores, labels, weights) == pytest.approx(expected, rel=1e-9)


def test_regression_metrics(weights):
    scores, labels = np.random.default_rng(0).normal(5, 2, (2, ROWS))
    expected = errors(labels, scores, weights)
    assert measured("regression", scores, labels, weights) == pytest.approx(expected, rel=1e-9)


def test_multiclass_metrics(weights):
    random = np.random.default_rng(0)
    scores = random.normal(size=(ROWS, 3))
    labels = (scores + random.gumbel(size=(ROWS, 3))).argmax(axis=1)
    predicted = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    expected = decisions(labels, scores.argmax(axis=1), weights, average="macro")
    expected["logloss"] = metrics.log_loss(labels, predicted, sample_weight=weights)
    actual = measured("multiclass", scores, labels, weights, (0, 1, 2))
    assert actual == pytest.approx(expected, rel=1e-9)


def test_an_undefined_metric_says_so(click_model):
    result = ffm("eval", write("data", "0 0:1:1\n"), click_model, "--json")
    assert json.loads(result.stdout)["auc"] is None
    assert "auc is undefined: the data has only one class" in result.stderr
    flags = "--task", "regression", "--metric", "auc"
    assert "undefined for --task regression" in refusal("train", *flags, TRAIN, "model", status=2)


def test_history_plots_and_eval_agree_on_the_best_epoch():
    flags = "-t", 99, "--auto-stop", "--metric", "auc", "--metric", "logloss", "-p", TEST
    ffm("train", *flags, "--history", "log", "--plot", "curves.png", TRAIN, "model")
    history = [json.loads(line) for line in Path("log").read_text().splitlines()]
    best = max(history, key=lambda epoch: epoch["valid_auc"])
    figures = ffm_json("eval", TEST, "model", "--plot", "roc.svg")
    assert best["epoch"] == len(history) - 3 == ffm_json("info", "model")["epochs"]
    assert figures["auc"] == pytest.approx(best["valid_auc"], abs=1e-12)
    assert figures["logloss"] == pytest.approx(best["valid_logloss"], abs=1e-12)
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    assert f"AUC {figures['auc']:.4f}" in Path("roc.svg").read_text()


def test_auto_stop_holds_rows_out_of_a_pipe():
    result = ffm("train", "--auto-stop", "-", "model", stdin=TRAIN.read_bytes())
    assert "4,500 training rows" in result.stderr
    assert "holding out 500 rows" in result.stderr


def test_multiclass_output_follows_the_listed_order():
    data = write("data", "7 0:1:1\n-2 0:2:1\n3 0:3:1\n" * 30)
    ffm("train", "--task", "multiclass", data, "model")
    probabilities = numbers(ffm("predict", data, "model").stdout)
    assert ffm_json("info", "model")["classes"] == [-2, 3, 7]
    assert probabilities[:3].argmax(axis=1).tolist() == [2, 0, 1]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(("count", "cause"), [(999, "more rows"), (1001, "more weights")])
def test_weights_must_match_the_rows(count, cause):
    assert cause in refusal("train", "--weights", write("weights", "1\n" * count), TEST, "model")


@given(
    st.lists(st.tuples(st.integers(0, 30), st.booleans(), st.integers(0, 3), st.integers(0, 4))),
    st.sampled_from([1, 1 << 30]),
)
@example([(at % 31, at % 3 == 0, 1 + at % 2, at % 2) for at in range(90)], 1)  # groups span runs
def test_areas_from_sorted_runs_are_exact(rows, limit):
    score, label, weight, group = np.array([*rows, (9, 0, 1, 2), (9, 1, 1, 2)], float).T

    def value(name):
        with mock.patch.multiple(sorted_sums, FEWEST_RUN_VALUES=16, MARK_ROWS=2):
            sums = METRICS[name].start(limit, None)
            for at in np.array_split(np.arange(len(score)), 5):
                outcomes = Outcomes(BINARY, score[at, None], label[at], weight[at], group[at])
                sums += METRICS[name].sums(outcomes)
            return METRICS[name].value(pickle.loads(pickle.dumps(sums)))

    def expected(measure, rows):
        return measure(label[rows], score[rows], sample_weight=weight[rows])

    groups = [group == each for each in set(group)]
    groups = [rows for rows in groups if len(set(label[rows & (weight > 0)])) == 2]
    by_group = [expected(roc_auc_score, rows) for rows in groups]
    assert value("auc") == pytest.approx(expected(roc_auc_score, weight >= 0))
    assert value("pr_auc") == pytest.approx(expected(average_precision_score, weight > 0))
    assert value("group_auc") == pytest.approx(
        np.average(by_group, weights=[weight[rows].sum() for rows in groups])
    )


def test_many_classes_are_scored_in_pieces_that_keep_their_rows(monkeypatch):
    lines = [f"{at % 9} f:w{at % 9}:1 g:x{at % 4}:1\n" for at in range(60)]
    model = fit(write("data", "".join(lines)), task="multiclass", names=True, epochs=1)
    lines[41] = "1 f:w1:oops\n"
    data, log = write("data", "".join(lines)), Log()
    whole = scores(model, data, on_error="skip")
    monkeypatch.setattr(predicting, "SCORES_AT_ONCE", 9 * 8)
    np.testing.assert_array_equal(scores(model, data, log, on_error="skip", threads=2), whole)
    assert log.warnings[0].startswith("skipped data:42: the value is not a number")


def test_huge_class_scores_give_probabilities():
    lines = ["0 0:1:1", "1 0:2:1", "2 0:3:1"] * 20
    model = ffmcli.train(lines, task="multiclass", norm=False, threads=1)
    raw = model.predict(["0:2:1e4"], raw=True)
    assert raw.max() > 1000
    np.testing.assert_allclose(model.predict(["0:2:1e4"]), softmax(raw, axis=1))


def test_the_best_calibration_is_the_nearest_to_one():
    data = write("data", "1 0:1:1\n0 0:2:1\n" * 50)
    valid, log = write("valid", "1 0:1:1\n" * 4 + "0 0:1:1\n"), Log()
    model = fit(data, valid, log, metric="calibration", auto_stop=True, learning_rate=0.05)
    gaps = [abs(epoch.validation["calibration"] - 1) for epoch in log.epochs]
    assert model.epochs == np.argmin(gaps) + 1 > 1
