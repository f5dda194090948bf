"""eval --by, and --clip."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SAMPLES, ffm, ffm_json, numbers, write

import ffmcli
from ffmcli.scoring import predicting, segments
from ffmcli.util import sorted_sums

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
CLICKS = pd.read_csv(SAMPLES / "clicks.csv", nrows=500).assign(w=lambda rows: rows.id % 4)


@pytest.mark.parametrize(
    ("training", "options"),
    [
        ({"label": "clicked"}, {"group": "device", "weight": "w"}),
        ({"label": "clicked"}, {"metric": ["pr_auc", "mae"], "threads": 2}),
        ({"label": "bid", "task": "regression"}, {"clip": True}),
        ({"label": "country", "task": "multiclass"}, {}),
    ],
)
def test_a_segments_metrics_are_those_of_its_rows_alone(training, options, monkeypatch):
    frame = CLICKS.assign(part=CLICKS.topics.str[:4])
    model = ffmcli.train(frame, columns="site,ad,device", epochs=2, **training)
    monkeypatch.setattr(predicting, "SCORES_AT_ONCE", 600)
    with mock.patch.multiple(sorted_sums, FEWEST_RUN_VALUES=300, MARK_ROWS=8, RUN_SHARE=2**60):
        found = model.evaluate_by(frame, "part", **options)
    parts = dict(list(frame.groupby(frame.part.fillna(""))))
    assert [each["rows"] for each in found] == sorted(map(len, parts.values()), reverse=True)
    for each in found:
        rows = parts.pop(each.pop("segment"))
        expected = {"rows": len(rows), **model.evaluate(rows, **options)}
        assert each == pytest.approx(expected, nan_ok=True)


def test_the_command_measures_by_a_field_even_one_that_the_model_ignores():
    model = ffmcli.train(SAMPLES / "tr.ffm", "model", ignore="2", epochs=1)
    lines = (SAMPLES / "te.ffm").read_text().splitlines(True)
    words = "eval", write("data", "".join(["1 bad\n", *lines])), "model", "--on-error", "skip"
    result = ffm_json(*words, "--by", 2, "--group", 0)
    found = {each.pop("segment"): each for each in result.pop("segments")}
    assert result == pytest.approx(model.evaluate(lines, group=0))
    phones = [line for line in lines if " 2:50:" in line]
    assert found["50"] == pytest.approx({"rows": len(phones), **model.evaluate(phones, group=0)})
    table = [line.split() for line in ffm(*words, "--by", 2, "--metric", "auc").stdout.splitlines()]
    assert table[0] == ["2", "rows", "auc"]
    assert ["50", str(len(phones)), f"{found['50']['auc']:.5f}"] in table
    assert table[4] == ["(all)", "1,000", f"{result['auc']:.5f}"]
    topics = {each["segment"] for each in model.evaluate_by(lines, 6)}
    assert {"", "90", "90 91"} < topics


def test_refusals(monkeypatch):
    model = ffmcli.train(CLICKS, label="clicked", columns="site", epochs=1)
    monkeypatch.setattr(segments, "MOST_SEGMENTS", 100)
    with pytest.raises(ffmcli.DataError, match="more than 100 segments"):
        model.evaluate_by(CLICKS, "id")
    with pytest.raises(ffmcli.OptionError, match="needs --group"):
        model.evaluate(CLICKS, metric="group_auc")
    with pytest.raises(ffmcli.OptionError, match="--clip is for regression"):
        model.predict(CLICKS, clip=True)
    old = ffmcli.load(ROOT / "tests/released/0.1.0/files/fm-regression.model")
    for each in (old, ffmcli.train(["1 0:1:1", "2 0:2:1"], init=old, epochs=1)):
        each.save("model")
        with pytest.raises(ffmcli.ModelError, match="train it anew"):
            ffmcli.load("model").predict(["0:1:1"], clip=True)


def test_clip_keeps_to_the_labels_of_all_days():
    options = {"task": "regression", "model": "linear", "epochs": 30}
    first = ffmcli.train(["1 0:0:-1", "5 0:0:1", "99:0 0:0:1"] * 20, **options)
    test = ["0 0:0:-9", "3 0:0:0.1", "9 0:0:9"]
    free = first.predict(test)
    assert free[0] < 0
    assert free[2] > 7
    np.testing.assert_array_equal(first.predict(test, clip=True), free.clip(1, 5))
    ffmcli.train(["3 0:0:0", "7 0:0:2"], "model", init=first, epochs=1)
    ffm("shrink", "model", "small")
    result = ffm("predict", "-", "small", "--clip", stdin="\n".join(test))
    predicted = numbers(result.stdout)
    assert predicted[[0, 2]].tolist() == [1, 7]
    assert f"rmse = {np.sqrt(np.mean((predicted - [0, 3, 9]) ** 2)):.5f}" in result.stderr
