"""Exported graphs in ONNX Runtime, against our own predictions."""

import datetime
import json
import os

import numpy as np
import pandas as pd
import pytest
from every_kind import (
    TEXT_VARIANTS,
    entries,
    features,
    line,
    table,
    table_model,
    text_model,
)
from helpers import SAMPLES, Log, ffm, read_rows, run
from onnx_runtime import opened, outputs, table_inputs, text_inputs

import ffmcli
from ffmcli.export.onnx import writing

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
ROWS = [*map(features, table(80, seed=5))]
ROWS += [
    ROWS[0] | {"word": " café ", "flag": "TRUE", "tags": "new ,, red", "small": -0.0, "count": 99},
    ROWS[1] | {"word": "new", "tags": " , ", "when": "2000-01-05", "day": "11:00", "price": -1e300},
    dict.fromkeys(ROWS[0]),
]


def session_of(model):
    writing.write_onnx(model._model, "model.onnx", [], Log())
    return opened("model.onnx")


def check(session, inputs, model, data):
    found = outputs(session, inputs)
    expected = {"prediction": model.predict(data), "score": model.predict(data, raw=True)}
    if model.info().get("draws"):
        expected["prediction_std"] = model.predict(data, return_std=True)[1]
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5, rtol=0, err_msg=name)
    return expected["score"]


@pytest.mark.parametrize("variant", ["regression", "multiclass", "mcmc"])
def test_a_table_model_takes_its_columns(variant):
    session = session_of(model := table_model(variant))
    assert {each.name for each in session.get_inputs()} == set(ROWS[0])
    assert check(session, table_inputs(session, ROWS), model, ROWS).std() > 0.01
    check(session, table_inputs(session, ROWS[-1:]), model, ROWS[-1:])
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes == model.classes


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_a_text_model_takes_ids(variant):
    session, random = session_of(model := text_model(variant)), np.random.default_rng(2)
    rows = [row for _ in range(80) if (row := entries(random, [3, 0, 1, 2, 4, 8], 40))]
    assert check(session, text_inputs(session, rows), model, [*map(line, rows)]).std() > 1e-3
    empty = outputs(session, text_inputs(session, [[]]))["score"]
    assert empty == pytest.approx([model.predict_line("", raw=True)], abs=1e-5)


@pytest.mark.parametrize("min_count", [1, 30])
def test_a_model_without_fields_takes_none(min_count):
    labels, rows = read_rows(SAMPLES / "tr.ffm")
    lines = [" ".join(f"{id}:{value}" for _, id, value in row) for row in rows]
    labelled = [f"{label} {text}" for label, text in zip(labels, lines, strict=True)]
    model = ffmcli.train(labelled[:300], model="fm", min_count=min_count)
    session = session_of(model)
    assert [each.name for each in session.get_inputs()] == ["ids", "values"]
    check(session, text_inputs(session, rows), model, lines)


def test_the_command_exports_shrunk_and_libffm_models(click_model):
    rows = read_rows(SAMPLES / "te.ffm")[1]
    ffm("shrink", click_model, "shrunk")
    run("ffm-train", SAMPLES / "tr.ffm", "libffm")
    for path in "shrunk", "libffm":
        ffm("export", path, "out.onnx")
        session = opened("out.onnx")
        check(session, text_inputs(session, rows), ffmcli.load(path), SAMPLES / "te.ffm")


def test_a_ranking_model_of_a_table():
    model = ffmcli.train(
        SAMPLES / "plays.csv", task="ranking", item="film", join=SAMPLES / "films.csv"
    )
    rows = pd.read_csv(SAMPLES / "plays-test.csv").to_dict("records")
    rows += [{"user": "new", "film": rows[0]["film"]}, {"user": "u001", "film": "new"}]
    session = session_of(model)
    check(session, table_inputs(session, rows), model, rows)


def test_every_day_of_two_centuries_and_a_join_by_date():
    days = pd.date_range("1899-12-01", "2101-03-05").strftime("%Y-%m-%d")
    weather = [{"day": day, "rain": "abc"[at % 3]} for at, day in enumerate(days[:900])]
    rows = [{"day": day, "y": at % 7} for at, day in enumerate(days[:1200])]
    model = ffmcli.train(rows, label="y", task="regression", join=weather, min_count=1)
    inputs = {"day": days.str.replace("-", "").astype(np.int64).to_numpy() * 100 + 99}
    check(session_of(model), inputs, model, pd.DataFrame({"day": days}))


def test_a_key_that_is_finer_than_the_hour_is_refused():
    start = datetime.datetime(2020, 1, 1)
    side = [{"at": start + datetime.timedelta(minutes=20 * n), "x": n % 2} for n in range(50)]
    model = ffmcli.train([{"at": row["at"], "y": row["x"]} for row in side], label="y", join=side)
    with pytest.raises(ffmcli.ModelError, match="finer"):
        session_of(model)


def test_a_cell_that_predict_refuses_gives_nan_in_its_row_alone():
    session = session_of(table_model("ffm"))
    bad = [("when", digits) for digits in (2001022912, 1900022999, 2000130199, 2000010124, -2)]
    bad += [("when", 1767225600000), ("price", np.inf), ("count", -np.inf), ("plain", 1e39)]
    inputs = table_inputs(session, ROWS[: len(bad) + 1])
    for row, (name, cell) in enumerate(bad):
        inputs[name][row] = cell
    assert [*np.isnan(outputs(session, inputs)["prediction"])] == [True] * len(bad) + [False]


def test_columns_may_have_the_names_of_outputs_and_nodes():
    rows = [{"score": at % 3, "ffm/0": "ab"[at % 2], "y": at % 2} for at in range(40)]
    session = session_of(model := ffmcli.train(rows, label="y"))
    found = outputs(session, table_inputs(session, rows))
    np.testing.assert_allclose(found["score_"], model.predict(rows, raw=True), atol=1e-5)


def test_weights_past_the_limit_go_in_a_second_file(monkeypatch):
    rows = read_rows(SAMPLES / "te.ffm")[1]
    model = ffmcli.train(SAMPLES / "tr.ffm", "big.onnx.data", factors=128, epochs=1)
    monkeypatch.setattr(writing, "LARGEST_FILE", 30_000)
    os.mkdir("out")
    assert writing.write_onnx(model._model, "out/m.onnx", [], Log()) == "out/m.onnx.data"
    assert os.path.getsize("out/m.onnx") < 30_000 < os.path.getsize("out/m.onnx.data")
    session = opened("out/m.onnx")
    check(session, text_inputs(session, rows), model, SAMPLES / "te.ffm")
    for path, message in ("-", "OUT must be a file"), ("big.onnx", "also an input"):
        with pytest.raises(ffmcli.FfmError, match=message):
            writing.write_onnx(model._model, path, ["big.onnx.data"], Log())
    with pytest.raises(ffmcli.FfmError, match="belongs to no earlier export"):
        writing.write_onnx(model._model, "big.onnx", [], Log())
    assert sorted(os.listdir()) == ["big.onnx.data", "out"]
    os.remove("out/m.onnx.data")
    os.chmod("out/m.onnx", 0o600)
    for _ in range(2):
        writing.write_onnx(model._model, "out/m.onnx", [], Log())
        assert os.stat("out/m.onnx.data").st_mode & 0o777 == 0o600


def test_the_export_names_the_columns_whose_words_cannot_be_passed():
    rows = [
        {"y": at % 2, "size": at / 7, "code": f"V{at % 3}" if at % 20 == 0 else str(at / 3)}
        | {"when": f"2020-01-{1 + at % 28:02}", "grade": ["1", "2", "x"][at % 3]}
        for at in range(600)
    ]
    for options, count in [({}, 1), ({"categorical": "code"}, 0)]:
        model, log = ffmcli.train(rows, label="y", epochs=1, **options), Log()
        writing.write_onnx(model._model, "model.onnx", [], log)
        assert ["only numbers for 'code', where" in each for each in log.warnings] == [True] * count
