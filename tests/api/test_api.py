"""ffmcli.load and ffmcli.train give what the command gives."""

import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import SAMPLES, ffm, ffm_json, numbers, read_rows, write
from scipy import sparse

import ffmcli

TRAIN, TEST, TABLE = SAMPLES / "tr.ffm", SAMPLES / "te.ffm", SAMPLES / "clicks.csv"
LINES = TEST.read_text().splitlines()
FIELDS = np.searchsorted([30, 50, 60, 70, 80, 90], np.arange(100), "right")


def matrix_of(path):
    labels, rows = read_rows(path)
    entries = [(value, at, id) for at, row in enumerate(rows) for _, id, value in row]
    values, *places = zip(*entries, strict=True)
    return sparse.coo_array((values, places), (len(rows), 100)), labels


def test_every_kind_of_input(click_model):
    model, expected = ffmcli.load(click_model), numbers(ffm("predict", TEST, click_model).stdout)
    matrix, labels = matrix_of(TEST)
    unlabelled = [line.partition(" ")[2].encode() for line in LINES]
    with TEST.open() as file:
        for data in (
            TEST,
            str(TEST),
            LINES,
            unlabelled,
            file,
            matrix,
            matrix.tocsc(),
            matrix.toarray(),
        ):
            np.testing.assert_allclose(model.predict(data), expected, atol=1e-6)
    for lines in (LINES, unlabelled):
        np.testing.assert_allclose([*map(model.predict_line, lines)], expected, atol=1e-6)
    assert model.predict_line(LINES[0], raw=True) == model.predict(LINES, raw=True)[0]
    assert model.predict([]).shape == (0,)
    figures, printed = model.evaluate(matrix, labels=labels), ffm_json("eval", TEST, click_model)
    assert figures == pytest.approx({name: printed[name] for name in figures})
    assert model.info().items() <= ffm_json("info", click_model).items()


def test_train_writes_the_commands_bytes(click_model):
    model = ffmcli.train(TRAIN, "model", epochs=5, threads=1)
    assert Path("model").read_bytes() == click_model.read_bytes()
    assert [epoch["epoch"] for epoch in model.history] == [1, 2, 3, 4, 5]
    matrix, labels = matrix_of(TRAIN)
    first = ffmcli.train(matrix, labels=labels, fields=FIELDS, epochs=2, threads=1)
    before = first.predict(TEST)
    both = ffmcli.train(TRAIN.read_text().splitlines(), init=first, epochs=3, threads=1)
    np.testing.assert_array_equal(both.predict(TEST), model.predict(TEST))
    np.testing.assert_array_equal(first.predict(TEST), before)


def test_frames_and_dicts_are_tables():
    options = {"ignore": "id", "multi": "topics=|", "threads": 1, "epochs": 3}
    model = ffmcli.train(TABLE, "model", label="clicked", **options)
    expected, frame = model.predict(TABLE), pd.read_csv(TABLE, parse_dates=["time"])
    listed = frame.assign(topics=frame.topics.str.split("|"), site=frame.site.astype("category"))
    for data in (frame, frame.iloc[:, ::-1], listed, frame.to_dict("records"), pa.table(frame)):
        np.testing.assert_array_equal(model.predict(data), expected)
    apart = ffmcli.train(frame.drop(columns="clicked"), labels=frame.clicked == "yes", **options)
    np.testing.assert_array_equal(apart.predict(frame), expected)
    with pytest.raises(ffmcli.DataError, match="no column 'bid'"):
        model.predict(frame.drop(columns="bid"))


def test_multiclass_and_pickling():
    model = ffmcli.train(["3 0:0:1", "5 0:1:1", "9 0:2:1"] * 20, task="multiclass")
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.classes, copy.history) == ([3, 5, 9], model.history)
    np.testing.assert_array_equal(copy.predict_line("0:1:1"), model.predict(["0:1:1"])[0])
    assert copy.predict_line("0:1:1").argmax() == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.predict_line("1 0:1:nan"), "not a finite number"),
        (lambda model: model.predict_line("1 0:1:1\n0 0:2:1"), "not one line"),
        (lambda model: model.predict_line("# 0:1:1"), "comment"),
        (lambda model: model.predict_line("1 4:1"), "fields are missing"),
        (lambda model: model.predict(["1 0:1:1", "1 0:x:1"]), "<lines>:2"),
        (lambda model: model.predict("1 0:1:1"), "predict_line"),
        (lambda model: model.predict([[0, 1], [np.nan, 0]]), "row 2: a value is NaN"),
        (lambda model: model.predict(np.ones(3)), "rows and columns"),
        (lambda model: model.predict(np.ones((2, 3)), fields=[0]), "3 columns"),
        (lambda model: model.predict([{"a": 1}]), "training data was not"),
        (lambda model: model.predict({"a": 1}), "cannot read this dict"),
        (lambda model: model.predict(LINES, factors=3), "not an option for scoring"),
        (lambda _: ffmcli.train(TRAIN, factor=3), "try 'factors'"),
        (lambda _: ffmcli.train(TRAIN, write("te.ffm", TEST.read_bytes())), "holds data"),
        (lambda _: ffmcli.train(np.eye(3), model="fm"), "no label"),
        (lambda _: ffmcli.load(TRAIN), "is text"),
    ],
)
def test_errors(click_model, call, cause):
    with pytest.raises(ffmcli.FfmError, match=cause):
        call(ffmcli.load(click_model))


def test_skipped_rows_warn_and_predict_nan(click_model):
    with pytest.warns(ffmcli.FfmWarning, match="skipped"):
        values = ffmcli.load(click_model).predict([LINES[0], "1 x", LINES[1]], on_error="skip")
    assert np.isnan(values).tolist() == [False, True, False]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forks_share_a_model(click_model):
    model, threads = ffmcli.load(click_model), threading.active_count()
    expected = [model.predict_line(line) for line in LINES]
    assert threading.active_count() <= threads

    def agrees(_=None):
        assert [model.predict_line(line) for line in LINES] == expected
        np.testing.assert_allclose(model.predict(LINES * 9, threads=3), expected * 9, rtol=1e-12)

    with ThreadPoolExecutor(4) as pool:
        running = pool.map(agrees, range(12))
        if "fork" in multiprocessing.get_all_start_methods():
            child = multiprocessing.get_context("fork").Process(target=agrees)
            child.start()
            child.join(60)
            assert child.exitcode == 0
        assert len(list(running)) == 12


def test_cv_and_tune_do_what_the_commands_do(samples):
    folds, predictions = ffmcli.cv("tr.ffm", folds=3, epochs=2, threads=1, return_predictions=True)
    flags = "--folds", 3, "-t", 2, "-s", 1, "--predictions", "out"
    printed = ffm_json("cv", "tr.ffm", *flags)
    assert [fold["logloss"] for fold in folds] == printed["logloss"]["folds"]
    np.testing.assert_allclose(predictions, np.loadtxt("out"), rtol=1e-5)
    found = ffmcli.tune("tr.ffm", "tuned", valid="te.ffm", trials=2, threads=1)
    ffm("tune", "tr.ffm", "model", "-p", "te.ffm", "--trials", 2, "-s", 1)
    assert Path("tuned").read_bytes() == Path("model").read_bytes()
    again = ffmcli.train("tr.ffm", valid="te.ffm", **found.options)
    assert (again.predict("te.ffm") == found.model.predict("te.ffm")).all()
    assert [trial["trial"] for trial in found.trials] == [1, 2]
    with pytest.raises(ffmcli.OptionError, match="folds"):
        ffmcli.cv("tr.ffm", folds=1)
