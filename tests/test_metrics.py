"""Metrics against scikit-learn's, and the commands that report them."""

import json
import shlex
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, ffm, ffm_json, numbers, read_rows, refusal, sigmoid, start, write
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from ffmcli.core.splits import fold_of, holdout
from ffmcli.formats.libffm_model import libffm_settings
from ffmcli.training.metrics import TASK_METRICS, Meter

TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"
ROWS = 200_000


def measured(task, scores, labels, weights, classes=()):
    meter = Meter(replace(libffm_settings(4, True), task=task, classes=classes), TASK_METRICS[task])
    for part in np.array_split(np.arange(len(labels)), 7):
        meter.add(scores.reshape(len(labels), -1)[part], labels[part].astype(float), weights[part])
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
    expected = {
        "logloss": metrics.log_loss(labels, predicted, sample_weight=weights),
        "auc": metrics.roc_auc_score(labels, predicted, sample_weight=weights),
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


@given(st.integers(1, 3000), st.floats(0.01, 0.9), st.integers(2, 9), st.integers(0, 2**63))
def test_splits_are_even(rows, fraction, folds, seed):
    held = holdout(fraction, seed)(np.arange(rows))
    assert abs(held.sum() - rows * fraction) <= 1.01
    assert np.ptp(np.bincount(fold_of(np.arange(rows), folds, seed), minlength=folds)) <= 1


def test_cross_validation_predicts_out_of_fold():
    summary = ffm_json("cv", "--folds", 4, "--predictions", "out", TRAIN)["logloss"]
    assert summary["std"] == pytest.approx(np.std(summary["folds"], ddof=1))
    loss = metrics.log_loss(read_rows(TRAIN)[0], np.loadtxt("out"))
    assert loss == pytest.approx(summary["mean"], abs=1e-5)
    unlearnable = write("data", "".join(f"{row % 2} 0:{row}:1\n" for row in range(400)))
    assert ffm_json("cv", "-t", 50, unlearnable)["logloss"]["mean"] > 0.68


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


def test_tuning_prints_a_command_that_trains_the_same_model():
    printed = ffm("tune", "--trials", 12, "-s", 1, "-k", 3, "-p", TEST, TRAIN, "model").stdout
    tuned = Path("model").read_bytes()
    ffm(*shlex.split(printed)[1:])
    assert Path("model").read_bytes() == tuned
    assert ffm_json("info", "model")["factors"] == 3
    ffm("train", "-s", 1, "-k", 3, "-t", 60, "--auto-stop", "-p", TEST, TRAIN, "plain")
    assert ffm_json("eval", TEST, "model")["logloss"] < ffm_json("eval", TEST, "plain")["logloss"]


def test_tuning_keeps_given_epochs_and_copes_without_fields():
    data = write("data", "1 1:1 2:1\n0 3:1 2:1\n" * 50)
    ffm("tune", "--budget", 1, "-t", 7, data, "model")
    facts = ffm_json("info", "model")
    assert (facts["model"], facts["epochs"]) == ("fm", 7)


def test_ctrl_c_keeps_the_best_model_so_far():
    with start("tune", "--budget", 1000, TRAIN, "model") as process:
        assert process.stderr.readline().startswith(b"trial 1")
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[0].startswith(b"ffm train ")
    assert ffm_json("eval", TEST, "model")["auc"] > 0.7
