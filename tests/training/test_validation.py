"""Holding out by time and by group, refitting, and ignoring fields."""

import shlex
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, Log, ffm, fit, scores, write
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import TimeSeriesSplit

import ffmcli
from ffmcli.options.options import Options
from ffmcli.rows.splits import RowKeys
from ffmcli.trainers import cross_validate
from ffmcli.training.ordered_splits import OrderedSplitter
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import Request
from ffmcli.training.row_trainer import RowTrainer
from ffmcli.training.stats import split_blocks
from ffmcli.training.tuning import search_space
from ffmcli.training.tuning.search import Search
from ffmcli.training.tuning.search_space import DEFAULTS
from ffmcli.util import sorted_sums

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
LINES = (SAMPLES / "tr.ffm").read_text().splitlines(True)[:600]
CLICKS = pd.read_csv(SAMPLES / "clicks.csv", nrows=600)
TABLE = {"label": "clicked", "ignore": "id,time", "epochs": 2}


def text(name, lines):
    return write(name, "".join(lines))


def csv(name, frame):
    frame.to_csv(name, index=False)
    return name


def held_out(data, log=None, **options):
    """A mask over all rows."""
    request = Request.of(Options.of(**options), False)
    raw = RawDataset.read(data, None, request, log or Log())
    return np.concatenate([held for *_, held in split_blocks(raw.train.store, raw.split)])


def same_model(first, second, data):
    np.testing.assert_array_equal(scores(first, data), scores(second, data))


def splitter(times=None, groups=None, usable=None, **options):
    count = len(times if groups is None else groups)
    usable = np.ones(count, bool) if usable is None else usable
    parts = [
        RowKeys(usable[at], *(None if each is None else each[at] for each in (times, groups)))
        for at in np.array_split(np.arange(count), 3)
    ]
    with mock.patch.multiple(sorted_sums, FEWEST_RUN_VALUES=8, MARK_ROWS=2):
        small = Options.of(max_memory="1K", **options)
        return OrderedSplitter(parts, small, "data", small.new_ledger())


@given(st.lists(st.integers(-5, 20), min_size=2), st.floats(0.01, 0.9))
def test_the_last_rows_keep_ties_together_and_come_nearest_to_their_share(times, share):
    times = np.array([*times, -9], float)
    rows = np.arange(len(times))
    held = splitter(times, order_by="t", valid_last=share).holdout()(rows, rows)
    assert times[held].min() > times[~held].max()
    possible = np.array([(times >= time).sum() for time in np.unique(times)[1:]])
    assert abs(held.sum() - share * len(rows)) <= abs(possible - share * len(rows)).min() + 1e-9


@given(st.lists(st.integers(0, 9)), st.integers(3, 5), st.integers(0, 9))
def test_folds_of_groups_test_each_group_once_and_stop_on_others(groups, count, seed):
    groups = np.array([*groups, *range(count)], float)
    rows = np.arange(len(groups))
    folds = (
        splitter(None, groups, group="g", seed=seed, auto_stop=True).folds(count)
        if len(set(groups)) > 2 * count
        else splitter(None, groups, group="g", seed=seed).folds(count)
    )
    assert (sum(fold.test(rows, rows) for fold in folds) == 1).all()
    for fold in folds:
        test, held = fold.test(rows, rows), fold.held_out(rows, rows)
        assert test.any()
        assert not held.all()
        assert held[test].all()
        assert (held.sum() > test.sum()) == (len(set(groups)) > 2 * count)
        for side in (test, held):
            assert not set(groups[side]) & set(groups[~side])


def test_folds_in_time_are_those_of_scikit_learn():
    times = np.random.default_rng(0).permutation(120).astype(float)
    rows = np.arange(120)
    for tested, size in ((None, None), (0.25, 6)):
        folds = splitter(times, order_by="t", auto_stop=True).folds(5, tested)
        expected = TimeSeriesSplit(5, test_size=size).split(rows)
        for fold, (train, test) in zip(folds, expected, strict=True):
            assert sorted(times[fold.test(rows, rows)]) == test.tolist()
            assert sorted(times[~fold.left_out(rows, rows)]) == train.tolist()
            assert sorted(times[~fold.held_out(rows, rows)]) == [*range(round(0.9 * len(train)))]


@pytest.mark.parametrize("memory", [None, "1M"])
def test_valid_last_equals_validating_on_the_files_end(memory):
    last, apart = Log(), Log()
    lines = ["1 oops\n", *LINES[:500], "1 oops\n", *LINES[500:]]
    one = fit(text("all", lines), None, last, valid_last=0.25, on_error="skip", max_memory=memory)
    two = fit(text("head", LINES[:450]), text("tail", LINES[450:]), apart, max_memory=memory)
    assert "holding out 150 rows for validation" in last.notes
    assert last.epochs[-1].validation == pytest.approx(apart.epochs[-1].validation)
    same_model(one, two, "tail")


def test_order_by_equals_validating_on_the_latest_rows():
    late = CLICKS.time >= CLICKS.time.sort_values().iloc[-60]
    frame = CLICKS.assign(ad=CLICKS.ad.where(~late | (CLICKS.id % 3 > 0), "new"))
    one = ffmcli.train(frame, order_by="time", threads=1, **TABLE)
    two = ffmcli.train(frame[~late], valid=frame[late], threads=1, **TABLE)
    assert one.history[-1]["valid_logloss"] == pytest.approx(two.history[-1]["valid_logloss"])
    assert one._model.encoding == two._model.encoding  # which lacks the new ad
    three = fit(csv("all.csv", frame), None, log := Log(), one._model, order_by="time", epochs=1)
    assert "holding out 60 rows for validation" in log.notes
    assert three.epochs == 3


@pytest.mark.parametrize(
    "spell",
    [
        lambda times: times,
        lambda times: times.astype("int64"),
        lambda times: times.dt.strftime("%d/%m/%Y %H:%M:%S"),
        lambda times: times.dt.strftime("%m/%d/%Y %I:%M:%S %p"),
        lambda times: [
            time.tz_localize("UTC").tz_convert(["Asia/Kolkata", "America/Lima"][at % 2]).isoformat()
            for at, time in enumerate(times)
        ],
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_times_are_ordered_to_the_second_however_they_are_spelled(spell, suffix):
    seconds = np.random.default_rng(0).permutation(
        [*range(0, 90 * 86400, 86400), *range(10**7, 10**7 + 10)]
    )
    times = pd.Series(pd.Timestamp("2023-12-01") + pd.to_timedelta(seconds, "s"))
    frame = pd.DataFrame({"t": spell(times), "x": "a", "y": seconds % 2})
    getattr(frame, f"to_{suffix}")(f"data.{suffix}", index=False)
    for count in (5, 30):
        held = held_out(f"data.{suffix}", label="y", order_by="t", valid_last=count / 100)
        np.testing.assert_array_equal(held, seconds >= np.sort(seconds)[-count])


def test_rows_without_a_time_train_and_bad_rows_shift_nothing():
    rows = ["5,a,1", "9,a,1,extra", "8,a,", ",a,0", "7,b,0", "1,b,what", "2,b,1", "3,a,0"]
    data, log = write("data.csv", "t,x,y\n" + "\n".join(rows)), Log()
    held = held_out(data, log, label="y", order_by="t", valid_last=0.3, on_error="skip")
    assert np.flatnonzero(held).tolist() == [0, 4]
    assert any("in 1 row" in warning and "earliest" in warning for warning in log.warnings)


def test_groups_stay_together_in_tables_and_in_text():
    sites = np.array([line.split()[1] for line in LINES])
    named = [line.replace(" 0:", " site:") for line in LINES]
    queries = [f"{line[0]} qid:{line.split(':')[1]} 7:1\n" for line in LINES]
    by_site = [
        held_out(csv("data.csv", CLICKS), group="site", valid_fraction=0.3, **TABLE),
        held_out(text("data", LINES), group="0", valid_fraction=0.3, ignore="0", threads=2),
        held_out(text("queries", queries), group="qid", valid_fraction=0.3, model="fm"),
        held_out(text("named", named), group="site", valid_fraction=0.3, names=True),
    ]
    for held in by_site:
        assert not set(sites[held]) & set(sites[~held])
        assert held.mean() == pytest.approx(0.3, abs=0.06)
    assert (held_out("data", group="0", valid_fraction=0.3, seed=1) != by_site[1]).any()


def test_a_group_takes_the_place_of_its_last_row():
    frame = pd.DataFrame(
        {"g": [*"abcabdddce"], "t": [9, 1, 2, 0, 3, 4, 5, 6, 7, 8], "y": [0, 1] * 5}
    )
    options = {"label": "y", "group": "g", "valid_last": 0.3}
    assert "".join(frame.g[held_out(csv("data.csv", frame), **options)]) == "cce"
    assert "".join(frame.g[held_out("data.csv", order_by="t", **options)]) == "aae"


def test_cross_validation_in_time_never_trains_on_later_rows():
    def run(lines, **options):
        options = Options.of(valid_last=0.5, threads=1, epochs=3, **options)
        return cross_validate(text("data", lines), 3, options, Log(), keep_scores=True)

    result = run(LINES)
    assert np.isnan(result.scores[:300]).all()
    second = scores(fit(text("head", LINES[:400]), epochs=3), text("next", LINES[400:500]))
    np.testing.assert_allclose(result.scores[400:500, 0], second)
    labels = [int(line[0]) for line in LINES[400:500]]
    assert result.folds[1]["logloss"] == pytest.approx(log_loss(labels, 1 / (1 + np.exp(-second))))
    np.testing.assert_allclose(run(LINES, auto_stop=True, refit=True).scores[400:500, 0], second)
    assert not np.allclose(run(LINES, auto_stop=True).scores[400:500, 0], second)


def test_group_auc_in_training_and_in_folds_is_that_of_eval():
    options = {"group": "site", "metric": "group_auc", "threads": 1, **TABLE}
    held = held_out(csv("data.csv", CLICKS), valid_fraction=0.3, **options)
    for given_options in (
        {"data": CLICKS, "valid_fraction": 0.3},
        {"data": CLICKS[~held], "valid": CLICKS[held]},
    ):
        model = ffmcli.train(**given_options, **options)
        expected = model.evaluate(CLICKS[held], group="site")["group_auc"]
        assert model.history[-1]["valid_group_auc"] == pytest.approx(expected)
    result = cross_validate("data.csv", 12, Options.of(**options), Log(), keep_scores=True)
    frame = CLICKS.assign(score=result.scores[:, 0])
    expected = [roc_auc_score(rows.clicked, rows.score) for _, rows in frame.groupby("site")]
    assert sorted(fold["group_auc"] for fold in result.folds) == pytest.approx(sorted(expected))


def test_tuning_by_group_auc_cross_validates_beside_a_validation_file(monkeypatch):
    poor = DEFAULTS | {"learning_rate": 0.1, "init_scale": 3.0, "min_count": 5}
    monkeypatch.setattr(search_space, "opening_trials", lambda _: [poor, DEFAULTS])
    search = Search(
        RowTrainer(), Options.of(group="0", metric="group_auc", threads=1, epochs=2), Log(), None
    )
    search.run(text("head", LINES[:400]), text("tail", LINES[400:]), trials=6)
    assert search.fold_badness
    best = ffmcli.Model(search.winner.model).evaluate("tail", group=0)["group_auc"]
    assert search.winner.value == pytest.approx(best)


@pytest.mark.parametrize("options", [{}, {"names": True}, {"min_count": 30, "max_memory": "1M"}])
def test_refit_on_text_equals_training_on_everything(options):
    lines = [*LINES[:550], *(line[:-1] + " 9:999:1\n" for line in LINES[550:])]
    stopping = {"epochs": 40, "auto_stop": True, "refit": True, **options}
    for data in ((text("all", lines),), (text("head", lines[:500]), text("tail", lines[500:]))):
        model = fit(*data, log=(log := Log()), valid_last=None if data[1:] else 1 / 6, **stopping)
        losses = [epoch.validation["logloss"] for epoch in log.epochs]
        assert model.epochs == np.argmin(losses) + 1 < 40
        same_model(model, fit("all", epochs=model.epochs, **options), "all")


def test_refit_on_a_table_learns_the_values_of_the_held_out_rows():
    frame = CLICKS.assign(ad=CLICKS.ad.where(CLICKS.id < 580, "new"), w=CLICKS.id % 3)
    options = {"weight": "w", **TABLE}
    whole = fit(csv("all.csv", frame), **options)
    head, tail = csv("head.csv", frame[:500]), csv("tail.csv", frame[500:])
    same_model(fit("all.csv", valid_last=0.2, refit=True, **options), whole, "all.csv")
    same_model(fit(head, tail, refit=True, **options), whole, "all.csv")
    old = fit(head, **options)
    more = fit("all.csv", old=old, epochs=2, refit=True, group="site")
    same_model(more, fit("all.csv", old=old, epochs=2), "all.csv")


def test_refit_reads_a_pipe_once_and_tune_prints_a_command_that_repeats_it():
    ffm(
        "train",
        "-",
        "piped",
        "--valid-last",
        0.1,
        "--refit",
        "-t",
        2,
        "-s",
        1,
        stdin="".join(LINES),
    )
    same_model(ffmcli.load("piped")._model, fit(text("data", LINES), epochs=2), "data")
    words = (
        "tune data.csv tuned --label clicked --ignore id --order-by time --refit --trials 3 -s 1"
    )
    csv("data.csv", CLICKS)
    result = ffm(*words.split())
    assert "refitting on all 600 rows" in result.stderr
    tuned = ffmcli.load("tuned").predict("data.csv")
    assert "600 rows" in ffm(*shlex.split(result.stdout)[1:]).stderr
    np.testing.assert_array_equal(ffmcli.load("tuned").predict("data.csv"), tuned)


@pytest.mark.parametrize("options", [{}, {"model": "fm", "threads": 2}, {"names": True}])
def test_ignoring_fields_equals_a_file_without_them(options):
    kept = [[word for word in line.split() if word[:2] not in ("1:", "5:", "6:")] for line in LINES]
    without = text("without", [" ".join(words) + "\n" for words in kept])
    ignore = "1,5,6" if "names" in options else ["1", "5-6"]
    model = ffmcli.train(text("data.txt", LINES), "model", ignore=ignore, epochs=2, **options)
    plain = ffmcli.train(without, epochs=2, **options)
    expected = plain.predict(without)
    np.testing.assert_allclose(ffmcli.load("model").predict("data.txt"), expected)
    assert model.predict_line(LINES[0]) == pytest.approx(expected[0])
    more = ffmcli.train("data.txt", init="model", epochs=1).predict("data.txt")
    np.testing.assert_allclose(more, ffmcli.train(without, init=plain, epochs=1).predict(without))
    assert model.info()["ignored_fields"] == ["1", "5", "6"]
    # The first release would count the ignored entries in a row's length.
    plain.save("plain")
    assert [ffmcli.load(name)._model.file_format for name in ("model", "plain")] == [
        "ffmcli 2",
        "ffmcli 1",
    ]
    with pytest.raises(ffmcli.OptionError, match="which ignores 1,5,6"):
        ffmcli.train("data.txt", init="model", ignore="2")


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("data", {"ignore": "7"}, "no row of data has the field '7'"),
        ("data", {"ignore": "site"}, "number of a field"),
        ("data", {"group": "7"}, "no row of data has the field '7'"),
        ("data", {"group": "qid"}, "no row of data has a qid"),
        ("data", {"order_by": "1"}, "--valid-last takes"),
        (
            "data",
            {"valid_last": 0.1, "valid": "data"},
            "--valid-last holds rows out in place of -p",
        ),
        ("data", {"valid_last": 0.1, "valid_fraction": 0.1}, "not both"),
        ("data", {"group": "0", "valid": "data"}, "needs --metric group_auc"),
        ("data", {"metric": "group_auc"}, "needs --group"),
        ("data", {"valid_last": 0.1, "cluster": "local:1"}, "does not work on a cluster"),
        ("data.csv", {"order_by": "site"}, "data.csv:2: column 'site': 'site-05' is not a date"),
        ("data.csv", {"order_by": "same"}, "only 1 distinct value"),
        ("data.csv", {"group": "same"}, "only 1 group"),
        ("data.csv", {"group": "nope"}, "has no column 'nope'"),
        ("data.csv", {"order_by": "day"}, "--date-order"),
    ],
)
def test_refusals(data, options, cause):
    text("data", LINES[:50])
    csv("data.csv", CLICKS[:50].assign(same=1, day="01/02/2024"))
    with pytest.raises(ffmcli.FfmError, match=cause):
        ffmcli.train(data, "model", **options, label="clicked" if "csv" in data else None)
    assert not Path("model").exists()
