"""eval --by, and --clip."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SAMPLES, ffm, ffm_json, numbers, write
from hypothesis import given
from hypothesis import strategies as st

import ffmcli
from ffmcli.scoring import predicting, ranges, segments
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
    figures = model.evaluate(lines, group=0)
    assert {name: result[name] for name in figures} == pytest.approx(figures)
    phones = [line for line in lines if " 2:50:" in line]
    assert found["50"] == pytest.approx({"rows": len(phones), **model.evaluate(phones, group=0)})
    table = [line.split() for line in ffm(*words, "--by", 2, "--metric", "auc").stdout.splitlines()]
    assert table[0] == ["2", "rows", "auc"]
    assert ["50", str(len(phones)), f"{found['50']['auc']:.5f}"] in table
    assert table[4] == ["(all)", "1,000", f"{result['auc']:.5f}"]
    topics = {each["segment"] for each in model.evaluate_by(lines, 6)}
    assert {"", "90", "90 91"} < topics


@pytest.fixture(scope="module")
def by_site():
    return ffmcli.train(CLICKS, label="clicked", columns="site", epochs=1)


def sizes_by(model, cells, by="x", name="x", **options):
    frame = CLICKS.assign(**{name: cells})
    return {each["segment"]: each["rows"] for each in model.evaluate_by(frame, by, **options)}


def check_ranges(found, numbers):
    """Each range has the rows that its name says, and they follow one another."""
    ends = [[*map(float, name[1:-1].split(", "))] for name in found if name.startswith("[")]
    assert [low for low, _ in ends] == [-np.inf, *(high for _, high in ends[:-1])]
    sizes = [((low <= numbers) & (numbers < high)).sum() for low, high in ends]
    assert [*found.values()][: len(ends)] == sizes
    assert sum(sizes) == np.isfinite(numbers).sum()
    return sizes


@pytest.mark.parametrize(
    ("step", "written", "by", "name"),
    [
        ("2min", "%Y-%m-%d %H:%M:%S", "x", "%Y-%m-%d %H:00"),
        ("2min", "%H:%M", "x", "%H:00"),
        ("1h", "%m/%d/%Y %H:%M", "x", "%Y-%m-%d"),
        ("10min", "%Y-%m-%d", "x", "%Y-%m-%d"),
        ("5h", None, "x", "%G-W%V"),
        ("1D", "%d.%m.%Y", "x", "%Y-%m"),
        ("9D", "%d/%m/%Y", "x", "%Y"),
        ("5h", None, "x=day", "%Y-%m-%d"),
    ],
)
def test_times_go_by_periods_in_order(by_site, step, written, by, name):
    times = pd.Series(pd.date_range("2024-12-20", periods=500, freq=step)).iloc[::-1]
    times = times.reset_index(drop=True).mask(CLICKS.id == 7)
    found = sizes_by(by_site, times.dt.strftime(written) if written else times, by)
    assert [*found.items()] == [*sorted(times.dt.strftime(name).value_counts().items()), ("", 1)]


def test_dates_that_could_be_either_way_are_not_guessed(by_site):
    dates = [f"{1 + row % 3}/4/2024" for row in range(500)]
    assert set(sizes_by(by_site, dates)) == set(dates)
    assert [*sizes_by(by_site, dates, date_order="mdy")] == [f"2024-0{n}-04" for n in (1, 2, 3)]
    with pytest.raises(ffmcli.DataError, match="--date-order"):
        sizes_by(by_site, dates, "x=day")


def test_many_numbers_go_by_ranges_even_past_the_limit_of_values(by_site, monkeypatch):
    random = np.random.default_rng(0)
    numbers = random.lognormal(size=500)
    monkeypatch.setattr(segments, "MOST_SEGMENTS", 100)
    sizes = check_ranges(sizes_by(by_site, numbers), numbers)
    assert len(sizes) == 10 and 40 <= min(sizes) <= max(sizes) <= 60
    assert len(check_ranges(sizes_by(by_site, numbers, "x=4"), numbers)) == 4
    ages = random.integers(18, 80, 500).astype(float)
    found = sizes_by(by_site, ["unknown", "", *map(str, ages[2:])])
    assert len(check_ranges(found, ages[2:])) == 10
    assert [*found][10:] == ["", "unknown"]
    spent = np.where(CLICKS.id > 400, numbers, 0)
    assert check_ranges(sizes_by(by_site, spent), spent)[0] == 400
    low = by_site.evaluate_by(CLICKS.assign(x=spent), "x", metric="logloss")[0]
    assert low["logloss"] == pytest.approx(by_site.evaluate(CLICKS[:400])["logloss"])


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.integers(2, 12))
def test_no_range_is_empty(numbers, count):
    counts = sorted_sums.SortedSums(1 << 30, None, width=2)
    counts += [np.column_stack([numbers, np.ones(len(numbers))])]
    found = ranges.equal_ranges(counts, count)
    sizes = np.bincount(found.find(np.array(numbers)).astype(int), minlength=len(found.names))
    assert sizes.all() and len(sizes) <= count
    check_ranges(dict(zip(found.names, sizes, strict=True)), np.array(numbers))


def test_ids_and_few_numbers_stay(by_site):
    many = CLICKS.id % 50
    erratic = np.append(np.arange(40), np.arange(460) % 10 * 4)
    zips = [f"{number:05}" for number in many]
    for cells, name in (many, "shop_id"), (many % 9 / 4, "x"), (erratic, "x"), (zips, "x"):
        assert len(sizes_by(by_site, cells, name, name)) == len(set(cells))
    assert len(sizes_by(by_site, many)) == 10
    assert len(sizes_by(by_site, many, "x=value")) == 50
    assert len(sizes_by(by_site, many, "x=2", name="x=2")) == 10
    told = ffmcli.train(CLICKS.assign(x=many), label="clicked", categorical="x", epochs=1)
    assert len(sizes_by(told, many)) == 50
    assert len(sizes_by(told, many, "x=5")) == 5


def test_a_field_of_numbers_goes_by_ranges():
    numbers = (np.arange(500) % 100 + 1) / 100
    lines = [f"{row % 2} 0:{row % 40}:1 1:99:{number}" for row, number in enumerate(numbers)]
    model = ffmcli.train(lines, epochs=1)
    found = {each["segment"]: each["rows"] for each in model.evaluate_by(iter(lines), 1)}
    assert len(check_ranges(found, numbers)) == 10
    assert len(model.evaluate_by(lines, 0)) == 40


def test_refusals(monkeypatch):
    model = ffmcli.train(CLICKS, label="clicked", columns="site", epochs=1)
    monkeypatch.setattr(segments, "MOST_SEGMENTS", 100)
    with pytest.raises(ffmcli.DataError, match="more than 100 segments"):
        model.evaluate_by(CLICKS, "id")
    for by, why in ("bid=day", "no times"), ("site=5", "no numbers"), ("bid=1", "after = comes"):
        with pytest.raises(ffmcli.OptionError, match=why):
            model.evaluate_by(CLICKS, by)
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
