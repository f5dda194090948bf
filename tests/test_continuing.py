"""--init and --checkpoint."""

from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, Log, ffm, ffm_json, fit, refusal, run, scores, start, write

TRAIN = SAMPLES / "tr.ffm"


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--model fm --accumulators feature --min-count 250",
        "--optimizer sgd --task regression -r 0.01",
        "--task multiclass --valid-fraction 0.2",
    ],
)
def test_two_epochs_and_two_more_equal_four(flags):
    ffm("train", "-s", 1, "-t", 4, *flags.split(), TRAIN, "whole")
    ffm("train", "-s", 1, "-t", 2, *flags.split(), TRAIN, "halves")
    again = flags.split()[2:] if "valid" in flags else []
    ffm("train", "-s", 1, "-t", 2, *again, "--init", "halves", TRAIN, "halves")
    assert Path("whole").read_bytes() == Path("halves").read_bytes()


def test_new_features_and_fields_are_learned():
    old, log = fit(write("monday", "1 0:1:1 1:5:1\n0 0:2:1 1:5:1\n" * 50)), Log()
    new = fit(write("tuesday", "1 0:3:1 7:9:1\n0 0:4:1 7:9:1\n" * 50), log=log, old=old)
    assert "added 3 new features and 1 new field" in log.notes[1]
    assert new.epochs == 30
    for day in ("monday", "tuesday"):
        positive, negative = scores(new, day)[:2]
        assert positive > 1
        assert negative < -1


def test_conflicting_options_are_refused(click_model):
    message = refusal("train", "--init", click_model, "-k", 8, TRAIN, "new", status=2)
    assert "-k 8 conflicts" in message
    assert "-k 4" in message


def test_a_libffm_model_can_be_continued():
    run("ffm-train", "-t", 3, "-k", 5, TRAIN, "old")
    ffm("train", "--init", "old", "-t", 1, "-r", 1e-9, TRAIN, "new")
    old, new = (ffm("predict", SAMPLES / "te.ffm", name).stdout.split() for name in ("old", "new"))
    np.testing.assert_allclose(np.array(new, float), np.array(old, float), atol=2e-6)


def test_a_killed_run_continues_from_its_checkpoint():
    with start("train", "-s", 1, "-t", 10**6, "--checkpoint", "saved", TRAIN, "model") as process:
        for _ in range(3):
            process.stdout.readline()
        process.kill()
    epochs = ffm_json("info", "saved")["epochs"]
    ffm("train", "-s", 1, "-t", 1, "--init", "saved", TRAIN, "continued")
    ffm("train", "-s", 1, "-t", epochs + 1, TRAIN, "whole")
    assert Path("continued").read_bytes() == Path("whole").read_bytes()
