"""Tuning and cross-validation."""

import shlex
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    SAMPLES,
    ffm,
    ffm_json,
    read_rows,
    start,
    write,
)
from sklearn import metrics

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"


def test_tuning_prints_a_command_that_trains_the_same_model():
    printed = ffm("tune", "--trials", 12, "-s", 1, "-k", 3, "-p", TEST, TRAIN, "model").stdout
    tuned = Path("model").read_bytes()
    ffm(*shlex.split(printed)[1:])
    assert Path("model").read_bytes() == tuned
    assert ffm_json("info", "model")["factors"] == 3
    ffm("train", "-s", 1, "-k", 3, "-t", 60, "--auto-stop", "-p", TEST, TRAIN, "plain")
    assert ffm_json("eval", TEST, "model")["logloss"] <= ffm_json("eval", TEST, "plain")["logloss"]


def test_tuning_tries_priors_and_fixed_penalties_unless_one_is_given():
    def trials(*flags):
        notes = ffm("tune", "--trials", 6, "-t", 2, *flags, TRAIN, "model").stderr
        return [line.split() for line in notes.splitlines() if line.startswith("trial")]

    penalties = [float(words[words.index("-l") + 1]) for words in trials() if "-l" in words]
    assert len(penalties) == 2
    assert min(penalties) > 0
    assert not any("-l" in words for words in trials("-l", 0.01))
    assert [ffm_json("info", "model")[name] for name in ("prior", "l2")] == [False, 0.01]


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


def test_cross_validation_predicts_out_of_fold():
    summary = ffm_json("cv", "--folds", 4, "--predictions", "out", TRAIN)["logloss"]
    assert summary["std"] == pytest.approx(np.std(summary["folds"], ddof=1))
    loss = metrics.log_loss(read_rows(TRAIN)[0], np.loadtxt("out"))
    assert loss == pytest.approx(summary["mean"], abs=1e-5)
    unlearnable = write("data", "".join(f"{row % 2} 0:{row}:1\n" for row in range(400)))
    assert ffm_json("cv", "-t", 50, unlearnable)["logloss"]["mean"] > 0.68


@pytest.mark.parametrize("flags", [[], ["--auto-stop"]])
def test_a_rows_label_has_no_part_in_its_own_prediction(flags):
    rows, predicted = "1 0:1:1\n0 0:2:1\n" * 100, []
    for label in (0, 1):
        data = write("data", f"{label}:30 0:1:1\n{rows}")
        ffm("cv", "--folds", 2, *flags, "-s", 1, "--predictions", "out", data)
        predicted.append(np.loadtxt("out")[0])
    assert predicted[0] == predicted[1]
