"""A broken column is named by every command, once, and a healthy day draws no word."""

import shlex
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ffm, ffm_json, start, write

import ffmcli
from ffmcli.drift import watching
from ffmcli.drift.changes import Drift

CARRIERS = ["UA", "B6", "DL", "AA", "WN"]


def day(number, rows=1000):
    """Users come and go, and the campaign and the weather last a while. None is named as a time."""
    random = np.random.default_rng(number)
    return pd.DataFrame(
        {
            "y": random.integers(2, size=rows),
            "carrier": random.choice(CARRIERS, rows, p=[0.4, 0.25, 0.15, 0.1, 0.1]),
            "user": [f"u{each}" for each in 100 * number + random.integers(400, size=rows)],
            "item": [f"i{each}" for each in random.integers(300, size=rows)],
            "campaign": f"c{number // 2}",
            "stamp": pd.Timestamp("2026-01-01")
            + pd.to_timedelta(24 * number + np.arange(rows) % 24, "h"),
            "heat": (random.normal(0, 10) + random.normal(size=rows)).round(2),
            "price": random.lognormal(size=rows).round(3),
            "tags": ["|".join(random.choice([*"abcdef"], 2, replace=False)) for _ in range(rows)],
            "note": np.where(random.random(rows) < 0.3, None, "n"),
        }
    )


@cache
def history():
    return pd.concat([day(number) for number in range(12)], ignore_index=True)


@cache
def trained():
    return ffmcli.train(history(), label="y", multi="tags=|", epochs=1, threads=1, model="linear")


BREAKS = {
    "emptied": ("carrier", lambda frame: None, "empty", "is empty in 100%"),
    "emptied number": ("price", lambda frame: np.nan, "empty", "is empty in 100%"),
    "emptied time": ("stamp", lambda frame: pd.NaT, "empty", "is empty in 100%"),
    "emptied list": ("tags", lambda frame: "", "empty", "is empty in 100%"),
    "emptier": ("note", lambda frame: None, "empty", "in training, at most 3"),
    "respelled": ("carrier", lambda frame: frame.carrier + "X", "unseen", "unseen in training"),
    "new ids": ("item", lambda frame: "new" + frame.item, "unseen", "unseen in training"),
    "stuck": ("carrier", lambda frame: "B6", "constant", "one value in all rows, 'B6'"),
    "in cents": ("price", lambda frame: frame.price * 1000, "constant", "one value in all rows"),
    "one code": (
        "carrier",
        lambda frame: frame.carrier.replace("DL", "DAL"),
        "vanished",
        "no longer has 'DL', which 15%",
    ),
}


def broken(name, number=12, rows=1000):
    column, change, *_ = BREAKS[name]
    frame = day(number, rows)
    return frame.assign(**{column: change(frame)})


def warnings_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return [str(each.message) for each in caught if "constant:" not in str(each.message)]


def printed_warnings(result):
    lines = result.stderr.splitlines()
    return [line for line in lines if line.startswith("warning") and "constant:" not in line]


def as_lines(frame):
    return frame.to_json(orient="records", lines=True, date_format="iso")


ROUTES = {
    "predict": lambda frame: trained().predict(frame),
    "eval": lambda frame: trained().evaluate(frame),
    "init": lambda frame: ffmcli.train(frame, init=trained(), threads=1),
    "learner": lambda frame: ffmcli.Learner(trained()).learn(frame),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_column_is_named(name, route):
    column, _, _, words = BREAKS[name]
    trained()
    (warning,) = warnings_of(lambda: ROUTES[route](broken(name)))
    assert f"column '{column}'" in warning and words in warning


@pytest.mark.parametrize("route", ROUTES)
def test_a_healthy_day_draws_no_word(route):
    trained()
    for number, rows in (12, 1000), (13, 250), (14, 3000), (40, 1000):
        assert warnings_of(lambda: ROUTES[route](day(number, rows))) == []  # noqa: B023


def test_calendar_columns_of_shuffled_rows_draw_no_word():
    frame = history()[["y", "carrier"]].assign(flightDay=np.arange(12_000) % 12)
    model = ffmcli.train(frame, label="y", epochs=1, model="linear")
    for number in 3, 20:
        assert warnings_of(lambda: model.predict(frame[:900].assign(flightDay=number))) == []  # noqa: B023


def test_one_contexts_candidates_draw_no_word():
    frame = day(11, 500).assign(item="i7", carrier="UA")
    assert warnings_of(lambda: trained().predict(frame)) == []


def test_eval_has_each_columns_figures():
    trained().save("model")
    frame = broken("one code", rows=900)
    frame.to_csv("day.csv", index=False)
    columns = ffm_json("eval", "day.csv", "model")["columns"]
    assert {name: own["change"] for name, own in columns.items() if own["change"]} == {
        "carrier": "vanished"
    }
    assert columns["carrier"]["unseen"] == pytest.approx((frame.carrier == "DAL").mean(), abs=1e-4)
    assert columns["note"]["empty"] == pytest.approx(frame.note.isna().mean(), abs=1e-4)
    assert columns["carrier"]["commonest"] == pytest.approx(
        (frame.carrier == "UA").mean(), abs=1e-4
    )


def test_a_long_file_is_judged_as_a_whole():
    frame = pd.concat([day(12, 3000)] * 20, ignore_index=True)
    frame.loc[12_000:, "carrier"] = None
    (warning,) = warnings_of(lambda: trained().predict(frame))
    assert "'carrier' is empty in 80%" in warning


@pytest.mark.parametrize("command", ["predict", "learn"])
def test_a_pipe_names_each_change_once(command):
    trained().save("model")
    stretches = [day(12, 6000), *[broken("one code", rows=5000)] * 2, *[day(12, 5000)] * 5]
    lines = as_lines(pd.concat([*stretches, broken("emptied", rows=15_000)]))
    flags = ["--init", "model"] if command == "learn" else []
    found = printed_warnings(ffm(command, "-", "model", "--format", "jsonl", *flags, stdin=lines))
    assert len(found) == 2
    assert ", rows " in found[0] and "no longer has 'DL'" in found[0]
    assert "'carrier' is empty" in found[1]


def test_a_coprocess_warns_while_it_runs():
    trained().save("model")
    with start("predict", "-", "model", "--format", "jsonl", "--reload") as process:
        process.stdin.write(as_lines(broken("respelled")).encode())
        process.stdin.flush()
        assert b"column 'carrier' was unseen" in process.stderr.readline()
        assert b"warning" not in process.communicate()[1]


def text_of(frame):
    columns = "carrier", "user", "item", "campaign"
    rows = frame[["y", *columns]].itertuples(index=False)
    each = ((row.y, zip(columns, row[1:], strict=True)) for row in rows)
    return [f"{y} " + " ".join(f"{n}:{n}{v}:1" for n, v in own if v) for y, own in each]


@pytest.mark.parametrize("command", ["train", "learn"])
def test_the_fields_of_text_are_watched(command):
    write("history.ffm", "\n".join(text_of(history())))
    ffm(command, "history.ffm", "model", "--names", "--model", "linear")
    model = ffmcli.load("model")
    assert warnings_of(lambda: model.predict(text_of(day(12)))) == []
    for name, words in ("emptied", "is empty"), ("one code", "no longer has 'carrierDL'"):
        (warning,) = warnings_of(lambda: model.predict(text_of(broken(name))))  # noqa: B023
        assert f"field 'carrier' {words}" in warning


@pytest.mark.parametrize("command", ["train", "learn"])
def test_a_change_that_was_learned_is_usual_from_then_on(command):
    trained().save("model")
    pd.concat(broken("one code", number) for number in range(12, 20)).to_csv("new.csv", index=False)
    assert len(printed_warnings(ffm(command, "new.csv", "model", "--init", "model"))) == 1
    model = ffmcli.load("model")
    assert warnings_of(lambda: model.predict(broken("one code", 20))) == []
    (warning,) = warnings_of(lambda: model.predict(day(20)))
    assert "no longer has 'DAL'" in warning


def test_a_value_that_was_pruned_has_not_vanished():
    trained().save("model")
    ffm("shrink", "model", "small", "--min-count", 1500)
    found = warnings_of(lambda: ffmcli.load("small").predict(day(12)))
    assert not [warning for warning in found if "'carrier'" in warning or "'item'" in warning]


def test_info_has_the_models_origin():
    history().to_csv("my history.csv", index=False)
    write(
        "users.csv", "user,age\nu1,30\nu2,40\n" + "".join(f"u{n},{n % 9}\n" for n in range(3, 1500))
    )
    flags = "--label", "y", "--multi", "tags=|", "-t", 1, "--model", "fm", "--valid-last", 0.1
    result = ffm("train", "my history.csv", "old", *flags, "--join", "users.csv=user", "-s", 1)
    old = ffm_json("info", "old")
    assert old["release"] == ffmcli.__version__ and "continues" not in old
    assert f"{old['validation']['logloss']:.5f}" in result.stdout

    files = {"TRAIN": "my history.csv", "MODEL": "again", "SIDE1=user": "users.csv=user"}
    words = [files.get(word, word) for word in shlex.split(old["command"])]
    ffm(*words[1:], "-s", 1)
    assert Path("again").read_bytes() == Path("old").read_bytes()
    assert b"history" not in Path("old").read_bytes()

    ffm("shrink", "old", "small")
    assert ffm_json("info", "small")["id"] == old["id"]
    for command in "train", "learn":
        ffm(command, "my history.csv", command, "--init", "old")
        new = ffm_json("info", command)
        assert new["continues"] == old["id"] != new["id"] and "validation" not in new
        assert new["command"].startswith(f"ffm {command} ") and "--init OLD" in new["command"]
    assert ffmcli.load("old").info()["command"] == old["command"]


def test_long_rows_are_thinned_to_a_bounded_and_even_sample(monkeypatch):
    def lines(rows, lacking_from):
        entries = [f"{field}:{field}:1" for field in range(60)]
        return [
            f"{at % 2} " + " ".join(entries[at >= lacking_from :]) + f" 60:{60 + at % 2}:1"
            for at in range(rows)
        ]

    measured, measure = [], Drift.of
    monkeypatch.setattr(watching, "MOST_ENTRIES", 50_000)
    monkeypatch.setattr(Drift, "of", lambda *given: measured.append(given) or measure(*given))
    model = ffmcli.train(lines(400, 400), model="linear", epochs=1)
    with pytest.warns(ffmcli.FfmWarning, match=r"field 0 is empty in (7[1-9])% of the rows"):
        model.predict(lines(24_000, 6_000))
    assert 35_000 < len(measured[0][1].ids) <= 50_000
