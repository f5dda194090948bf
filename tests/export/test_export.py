"""Exports and shrunk models. The NumPy prediction is the one that the manual prints."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    SAMPLES,
    ffm,
    ffm_json,
    ffm_measured,
    manual_code,
    numbers,
    read_rows,
    refusal,
    run,
    write,
)

TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"
MODELS = [
    ["-k", 5], ["--model", "fm", "--no-norm"], ["--model", "linear"], ["--min-count", 260],
    ["--no-linear", "--negative-rate", 0.5], ["--task", "regression", "--per-field-ids"],
    ["--task", "multiclass", "--accumulators", "feature"], ["--task", "ranking", "--item", "1,6"],
]  # fmt: skip


@pytest.mark.parametrize("flags", MODELS)
def test_numpy_alone_reproduces_predictions(flags):
    ffm("train", "-t", 2, *flags, TRAIN, "model")
    write(
        "test",
        "".join(TEST.read_text().splitlines(True)[:60]) + "1 0:999:2 1:31:1 8:1:1 2:0:0\n1\n",
    )
    expected = numbers(ffm("predict", "test", "model", "--raw").stdout)
    ffm("export", "model", "model.npz")
    manual = manual_code("model-file.md")
    exported = json.loads(ffm("export", "model", "-", "--to", "json").stdout)
    for model in (manual["read_model"]("model"), np.load("model.npz"), exported):
        score = manual["scorer"](model)
        found = np.squeeze([score(row) for row in read_rows("test")[1]])
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_tsv_keeps_names_as_text():
    write("data.csv", 'y,a b,c\n1,=SUM(A1),"x\ty"\n0,-3,"""q"\n')
    ffm("train", "data.csv", "model", "--label", "y", "--min-count", 1, "-k", 2)
    ffm("export", "model", "out.tsv")
    ffm("export", "model", "out.npz")
    rows = list(csv.DictReader(Path("out.tsv").read_text().splitlines(), delimiter="\t"))
    assert {row["feature"] for row in rows} == {"'=SUM(A1)", "-3", "x\\ty", "'\"q"}
    saved = np.load("out.npz")
    assert set(saved["feature_names"]) == {"=SUM(A1)", "-3", "x\ty", '"q'}
    assert [np.float32(row["v_c_2"]) for row in rows] == saved["vectors"][:, 0, 1, 1].tolist()


def test_one_long_name_does_not_inflate_npz():
    def train(longest):
        names = [*(f"é{at}" for at in range(5000)), "x" * longest]
        write("data", "".join(f"{at % 2} u:{name}:1\n" for at, name in enumerate(names)))
        ffm("train", "--names", "--model", "fm", "-t", 1, "data", "model")
        return names

    names = train(5000)  # 100 MB when padded
    assert ffm_measured("export", "model", "out.npz").peak < 90e6
    assert os.path.getsize("out.npz") < 2 * os.path.getsize("model")
    assert sorted(np.load("out.npz")["feature_names"].tolist()) == sorted(names)
    train(50_000)
    assert "--to json" in refusal("export", "model", "refused.npz")
    assert not Path("refused.npz").exists()


def test_libffm_export(click_model):
    assert "--no-linear" in refusal("export", click_model, "out", "--to", "libffm")
    assert "--to" in refusal("export", click_model, "out", status=2)
    ffm("train", "--no-linear", "-k", 5, "-t", 2, TRAIN, "model")
    ffm("export", "model", "theirs", "--to", "libffm")
    run("ffm-predict", TEST, "theirs", "out")
    assert ffm_json("info", "theirs")["format"] == "libffm"
    np.testing.assert_allclose(
        np.loadtxt("out"), numbers(ffm("predict", TEST, "model").stdout), atol=1e-6
    )


def test_a_shrunk_model(click_model):
    ffm("shrink", click_model, "small")
    assert os.path.getsize("small") < 0.5 * os.path.getsize(click_model)
    facts = ffm_json("info", "small")
    assert (facts["weight_bits"], facts["optimizer_state"]) == (16, False)
    full, small = (numbers(ffm("predict", TEST, model).stdout) for model in (click_model, "small"))
    assert 0 < np.abs(full - small).max() < 1e-3
    ffm("train", "--init", "small", "-t", 1, TRAIN, "continued")
    assert ffm_json("info", "continued")["epochs"] == 6


@pytest.mark.parametrize("scale", ["e15", "e-15"])
def test_shrink_refuses_weights_that_16_bits_cannot_hold(scale):
    write("data", f"1{scale} 0:0:1 1:1:1\n5{scale} 0:2:1 1:1:1\n")
    ffm("train", "--task", "regression", "data", "model")
    assert "16 bits" in refusal("shrink", "model", "small")
    assert not Path("small").exists()
