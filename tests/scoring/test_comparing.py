"""eval --against, and Model.compare."""

import gzip
import json
import os
import threading
from pathlib import Path
from unittest import mock

import every_kind
import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, ffm, refusal, write
from hypothesis import given, settings
from hypothesis import strategies as st
from interval_trials import binary_settings, row_coverage
from scipy import stats
from sklearn import metrics

import ffmcli
from ffmcli.model.list_metrics import metric_named, metrics_named
from ffmcli.options.options import Options
from ffmcli.scoring import jackknife, row_log
from ffmcli.scoring.comparing import PairedMeter
from ffmcli.util import sorted_sums

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
CLICKS = pd.read_csv(SAMPLES / "clicks.csv").assign(w=lambda rows: 1 + rows.id % 3)
TRAIN, TEST = CLICKS[:2400], CLICKS[2400:].reset_index(drop=True)
LINES = (SAMPLES / "te.ffm").read_text().splitlines(True)
PLAYS, NEXT_PLAYS = (pd.read_csv(SAMPLES / name) for name in ("plays.csv", "plays-test.csv"))


def trained(columns, data=TRAIN, **options):
    return ffmcli.train(data, columns=columns, **{"label": "clicked", "threads": 1} | options)


@pytest.fixture(scope="module")
def good():
    return trained("site,ad,device,bid", epochs=8)


@pytest.fixture(scope="module")
def poor():
    return trained("country,time", epochs=2)


@pytest.fixture(scope="module")
def rankers():
    return [ffmcli.train(PLAYS, task="ranking", item="film", factors=k, epochs=4) for k in (8, 1)]


def column(result, key):
    return {each["metric"]: each[key] for each in result["metrics"]}


def check_values_are_evals(result, new, old, data, **options):
    for key, model in ("new", new), ("old", old):
        own, found = model.evaluate(data, **options), column(result, key)
        assert found == pytest.approx({name: own[name] for name in found}, nan_ok=True)


def group_auc(labels, scores, sample_weight, groups):
    both = [at for at in (groups == each for each in set(groups)) if len(set(labels[at])) == 2]
    areas = [
        metrics.roc_auc_score(labels[at], scores[at], sample_weight=sample_weight[at])
        for at in both
    ]
    return np.average(areas, weights=[sample_weight[at].sum() for at in both])


@settings(max_examples=4)
@given(st.integers(0, 99), st.sampled_from([0, 1, 9]))
def test_intervals_are_those_of_leaving_out_each_group(seed, digits):
    random = np.random.default_rng(seed)
    groups, labels = np.arange(400) % 4, random.integers(2, size=400)
    weights = random.integers(1, 4, 400)
    scores = (labels[:, None] + random.normal(size=(400, 2))).round(digits)
    rows = np.column_stack([labels, weights, groups, np.zeros((400, 2)), scores]).astype(float)

    def expected(at, side):
        own = labels[at], 1 / (1 + np.exp(-scores[at, side]))
        usual = metrics.log_loss, metrics.roc_auc_score, metrics.average_precision_score
        values = [measure(*own, sample_weight=weights[at]) for measure in usual]
        return np.array([*values, group_auc(*own, weights[at], groups[at])])

    whole, *without = (expected(groups != g, 0) - expected(groups != g, 1) for g in range(-1, 4))
    totals = np.bincount(groups, weights)
    quantile = stats.t.ppf(0.975, totals.sum() ** 2 / (totals**2).sum() - 1)
    width = quantile * np.sqrt(3 * np.var(without, axis=0))
    with (
        mock.patch.multiple(sorted_sums, FEWEST_RUN_VALUES=200, MARK_ROWS=8, RUN_SHARE=2**60),
        mock.patch.multiple(jackknife, CURVE_ROWS=30, CURVE_SHARE=2**60),
    ):
        chosen = metrics_named(["logloss", "auc", "pr_auc", "group_auc"])
        meter = PairedMeter(binary_settings(), chosen, Options())
        for part in np.split(rows, [1, 1, 150]):
            meter.add(part)
        found = [(each.low, each.high) for each in meter.differences()]
    np.testing.assert_allclose(np.transpose(found), [whole - width, whole + width], atol=1e-5)


@pytest.mark.parametrize("degrees", [1, 1.5, 4, 49])
def test_students_quantile(degrees):
    assert jackknife.t_quantile(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=1e-4)


@pytest.mark.parametrize(("names", "sizes"), [(["auc"], [1] * 300), (["logloss"], [200] * 8)])
def test_intervals_hold_the_truth_about_95_times_in_100(names, sizes):
    assert 0.9 <= row_coverage(80, names, sizes, population=400_000)[names[0]] < 1


@pytest.mark.parametrize(
    ("name", "gaps", "means", "verdict"),
    [
        ("logloss", (0.01, 0.02), (0.1, 0.9), "worse"),
        ("auc", (0.01, 0.02), (0.1, 0.9), "better"),
        ("auc", (-0.01, 0.02), (0.7, 0.8), "unclear"),
        ("calibration", (0.01, 0.02), (1.1, 1.2), "worse"),
        ("calibration", (0.01, 0.02), (0.8, 0.9), "better"),
        ("calibration", (0.01, 0.02), (0.98, 1.1), "unclear"),
    ],
)
def test_a_verdict_follows_the_metrics_direction(name, gaps, means, verdict):
    assert jackknife.verdict_of(metric_named(name), gaps, means) == verdict


def test_the_command_is_a_gate(good, poor):
    good.save("good")
    poor.save("poor")
    TEST.to_csv("test.csv", index=False)
    passed = ffm("eval", "test.csv", "good", "--against", "poor", "--by", "device")
    table = [line.split() for line in passed.stdout.splitlines()]
    assert table[0] == ["metric", "new", "old", "difference", "low", "high", "verdict"]
    assert table[1][:2] == ["logloss", f"{good.evaluate(TEST)['logloss']:.5f}"]
    assert table[-1] == ["(all)", "600", *table[1][1:]]
    assert "clearly better than the old one in logloss" in passed.stderr
    words = "eval", "test.csv", "poor", "--against", "good", "--metric", "auc", "--json", "--quiet"
    failed = ffm(*words, "--plot", "curves.svg", status=3)
    assert json.loads(failed.stdout) == poor.compare(TEST, "good", metric="auc")
    assert failed.stderr == "warning: the new model is clearly worse than the old one in auc\n"
    assert f"old: AUC {good.evaluate(TEST)['auc']:.4f}" in Path("curves.svg").read_text()
    assert "not clearly" in ffm("eval", "test.csv", "good", "--against", "good").stderr


@pytest.mark.parametrize("form", ["text", "table"])
def test_pipes_are_read_once_and_keep_their_names(form, good, poor, click_model):
    if form == "text":
        good, poor = ffmcli.load(click_model), ffmcli.train(LINES, model="fm", epochs=1)
    content = "".join(LINES[:600]) if form == "text" else TEST.to_csv(index=False)
    good.save("good")
    poor.save("poor")
    write("weights", "1\n3\n" * 300)
    os.mkfifo("pipe")
    threading.Thread(target=write, args=("pipe", "1\n3\n" * 300), daemon=True).start()
    words = "eval", "-", "good", "--against", "poor"
    result = ffm(*words, "--weights", "pipe", "--json", stdin=gzip.compress(content.encode()))
    expected = good.compare(write("data", content), poor, weights="weights")
    assert json.loads(result.stdout)["metrics"][:2] == expected["metrics"][:2]
    assert "<stdin>:60" in refusal(*words, stdin=content + "oops,1\n")


@pytest.mark.parametrize("variant", ["fm", "regression", "multiclass", "mcmc", "16-bit"])
def test_every_kind_of_table_model(variant):
    new = every_kind.table_model(variant)
    same = {
        k: v for k, v in every_kind.VARIANTS[variant].items() if k in ("label", "task", "weight")
    }
    rows = every_kind.table(200, seed=1)
    old = trained("word,price", every_kind.training_table(), **{"label": "y", "epochs": 2} | same)
    result = new.compare(rows, old, group="user")
    check_values_are_evals(result, new, old, rows, **({} if "task" in same else {"group": "user"}))
    first = result["metrics"][0]
    assert first["low"] < first["difference"] < first["high"]


def test_lines_matrices_and_options(click_model, monkeypatch):
    monkeypatch.setattr(row_log, "SCORES_AT_ONCE", 300)
    new, old = ffmcli.load(click_model), ffmcli.train(LINES, ignore="2", epochs=1)
    options = {"negative_rate": 0.5, "weights": np.arange(1000) % 3, "group": 0, "threads": 2}
    check_values_are_evals(new.compare(iter(LINES), old, **options), new, old, LINES, **options)
    matrix, labels = np.tile(np.eye(4), (20, 1)), np.arange(80) % 3 == 0
    new, old = (ffmcli.train(matrix[:, :n], labels=labels, fields=range(n)) for n in (4, 2))
    check_values_are_evals(new.compare(matrix, old, labels=labels), new, old, matrix, labels=labels)


def test_copies_within_a_group_add_no_certainty(good, poor):
    once = good.compare(TEST, poor, group="id")["metrics"][0]
    copies = pd.concat([TEST] * 9)
    assert good.compare(copies, poor, group="id")["metrics"][0] == pytest.approx(once)
    flattered = good.compare(copies, poor)["metrics"][0]
    assert flattered["high"] - flattered["low"] < (once["high"] - once["low"]) / 2


def test_a_row_that_one_model_skips_counts_for_neither(good, poor):
    spoiled = TEST.astype({"bid": str})
    spoiled.loc[:4, "bid"], spoiled.loc[3:9, "time"] = "1.2.3", "day 9"
    with pytest.warns(ffmcli.FfmWarning, match="8 rows that only one"):
        result = good.compare(spoiled, poor, on_error="skip")
    assert result["rows"] == 590
    check_values_are_evals(result, good, poor, TEST[10:])
    with pytest.raises(ffmcli.DataError, match=r"^the old model: .*'day 9'"):
        good.compare(spoiled, poor)


def test_a_segment_is_compared_as_its_rows_alone(good, poor):
    for each in good.compare(TEST, poor, by="device", group="id", metric="auc")["segments"]:
        rows = TEST[TEST.device == each["segment"]]
        (alone,) = good.compare(rows, poor, group="id", metric="auc")["metrics"]
        del alone["metric"]
        assert each == pytest.approx({"segment": each["segment"], "rows": len(rows), **alone})


def test_no_model_passes_without_a_verdict(good, poor):
    positives, negatives = TEST[TEST.clicked == "yes"], TEST[TEST.clicked == "no"]
    timid = trained("country", pos_weight=0.05)
    for new, rows, options, why in [
        (good, negatives, {"metric": "auc"}, "auc is undefined: the data has only one class"),
        (good, pd.concat([negatives, positives[:1]]), {"metric": "auc"}, "auc has no interval"),
        (timid, TEST, {"metric": "precision"}, "for the new model, precision is undefined"),
        (good, TEST[:1], {}, "only one row"),
        (good, TEST.assign(site="a"), {"group": "site"}, "only one group"),
        (good, TEST.assign(w=0), {"weight": "w"}, "no labelled row has any weight"),
    ]:
        with pytest.raises(ffmcli.DataError, match=why):
            new.compare(rows, good, **options)
    with pytest.warns(ffmcli.FfmWarning, match="only 3 groups"):
        good.compare(TEST, poor, group="device")


def test_models_of_different_things_are_refused(good):
    def of(label, data=TRAIN[:300], **options):
        return trained("site", data, label=label, epochs=1, **options)

    classes = {"label": "device", "task": "multiclass"}
    for new, old, why in [
        (good, of("bid", task="regression"), "tasks differ"),
        (good, of("bought", TRAIN.assign(bought=TRAIN.id % 2)), "labels differ"),
        (of("clicked", positive="yes"), of("clicked", positive="no"), "positive classes"),
        (of(**classes), of(data=TRAIN[TRAIN.device != "phone"], **classes), "new one has 'phone'"),
        (good, of("clicked", positive="no"), "row 1 of the table has the label"),
        (good, of("clicked", weight="w"), "the weight 1 for the new one.*--weight"),
    ]:
        with pytest.raises(ffmcli.FfmError, match=why):
            new.compare(TEST, old)
    assert good.compare(TEST, old, weight="w")["weight"] == TEST.w.sum()
    assert good.compare(TEST, of("clicked", positive="yes"))["verdict"] == "better"


def test_lists(rankers):
    new, old = rankers
    names = ["ndcg@10", "recall@5", "map@5", "hit@3", "mrr@5", "precision@5", "coverage@5"]
    result = new.compare(NEXT_PLAYS, old, metric=names)
    check_values_are_evals(result, new, old, NEXT_PLAYS, metric=names)
    assert (result["verdict"], result["contexts"]) == ("better", NEXT_PLAYS.user.nunique())
    new.save("new")
    old.save("old")
    words = "eval", "-", "old", "--against", "new"
    assert "ndcg@10" in ffm(*words, stdin=NEXT_PLAYS.to_csv(index=False), status=3).stdout


def test_with_few_contexts_the_interval_of_lists_is_the_paired_t_tests(rankers):
    users = [rows for _, rows in NEXT_PLAYS.groupby("user")][:12]
    values = [[model.evaluate(rows)["ndcg@10"] for rows in users] for model in rankers]
    first = rankers[0].compare(pd.concat(users), rankers[1])["metrics"][0]
    expected = stats.ttest_rel(*values).confidence_interval()
    assert (first["low"], first["high"]) == pytest.approx(expected, abs=1e-5)


def test_lists_are_measured_on_the_events_that_both_may_hold(rankers):
    later = ffmcli.train(pd.concat([PLAYS, NEXT_PLAYS[:100]]), task="ranking", item="film")
    with pytest.warns(ffmcli.FfmWarning, match="100 events that only one"):
        result = later.compare(NEXT_PLAYS, rankers[1])
    check_values_are_evals(result, later, rankers[1], NEXT_PLAYS[100:])
    again = ffmcli.train(PLAYS, task="ranking", item="film", repeats=True, epochs=1)
    with pytest.raises(ffmcli.OptionError, match="--no-repeats"):
        again.compare(NEXT_PLAYS, later)
    by_user = ffmcli.train(PLAYS, task="ranking", item="user", epochs=1)
    with pytest.raises(ffmcli.ModelError, match="items differ"):
        by_user.compare(NEXT_PLAYS, later)


def test_lists_of_models_with_different_contexts():
    def lines(plays):
        pairs = enumerate(plays.replace(" ", "_", regex=True).itertuples(index=False))
        return [f"1 user:{user}:1 device:d{n % 2}:1 film:{film}:1" for n, (user, film) in pairs]

    training = {"task": "ranking", "item": "film", "names": True, "epochs": 2}
    new, old = (ffmcli.train(lines(PLAYS), ignore=ignore, **training) for ignore in ([], "device"))
    events = lines(NEXT_PLAYS)
    result = new.compare(events, old, metric="recall@10")
    sizes = [NEXT_PLAYS.user[device::2].nunique() for device in (0, 1)]
    recalls = [old.evaluate(events[device::2])["recall@10"] for device in (0, 1)]
    assert result["contexts"] == sum(sizes)
    assert result["metrics"][0]["new"] == pytest.approx(new.evaluate(events)["recall@10"])
    assert result["metrics"][0]["old"] == pytest.approx(np.average(recalls, weights=sizes))
    with pytest.warns(ffmcli.FfmWarning, match="only 2 groups"):
        new.compare(events, old, group="device")
    with pytest.raises(ffmcli.OptionError, match="part of the context"):
        new.compare(events, old, group="film")


def test_lists_of_models_with_labels():
    ratings = pd.read_csv(SAMPLES / "ratings.csv", nrows=1500)
    seen, held = ratings[:1200], ratings[1200:]
    options = {"label": "rating", "task": "regression"}
    new, old = (trained("user,film", seen, epochs=epochs, **options) for epochs in (5, 1))
    lists = {"metric": "ndcg@10", "item": "film", "exclude": seen}
    check_values_are_evals(new.compare(held, old, **lists), new, old, held, **lists)
