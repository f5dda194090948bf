"""--out-of, --task poisson, rates as labels, and --offset."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import ffm, ffm_json, numbers, refusal, sigmoid, write
from onnx_runtime import opened, outputs, table_inputs
from sklearn import metrics
from sklearn.linear_model import PoissonRegressor

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
FEATURES = ["ad", "site"]


def cells(rows=None, seed=0):
    """Ads and sites, each pair once or at random, and their true scores."""
    truth, random = np.random.default_rng(0), np.random.default_rng(seed + 1)
    ads, sites = np.divmod(np.arange(300) if rows is None else random.integers(300, size=rows), 10)
    scores = truth.normal(0, 0.7, 30)[ads] + truth.normal(0, 0.5, 10)[sites]
    names = {"ad": [f"a{each}" for each in ads], "site": [f"s{each}" for each in sites]}
    return pd.DataFrame(names), scores, random


def clicks(shown):
    frame, scores, random = cells()
    rates = sigmoid(scores - 3.5)
    shown = np.broadcast_to(shown, len(frame))
    return frame.assign(shown=shown, y=random.binomial(shown, rates)), rates


def train(frame, **options):
    return ffmcli.train(frame, **{"label": "y", "threads": 1} | options)


def unrolled(frame):
    """A row for each impression."""
    rows = frame.loc[frame.index.repeat(frame.shown)]
    is_click = rows.groupby(level=0).cumcount() < rows.y
    return rows.assign(y=is_click.astype(int)).drop(columns="shown").reset_index(drop=True)


KINDS = [{}, {"model": "fm"}, {"model": "linear"}, {"solver": "mcmc"}, {"task": "poisson"}]
KINDS += [{"precision": 16}, {"threads": 2, "valid_fraction": 0.05}]


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_counts_and_rates_are_not_flattened(options):
    frame, rates = clicks(10**6)
    as_rates = frame.assign(y=frame.y / frame.shown)
    for model in (
        train(frame, out_of="shown", **options),
        train(as_rates, weight="shown", **options),
    ):
        assert np.log(model.predict(frame[FEATURES]) / rates).std() < 0.08


def test_counts_give_what_their_single_rows_give():
    frame, rates = clicks(np.random.default_rng(0).geometric(0.02, 300))
    rows = unrolled(frame)
    counted, single = train(frame, out_of="shown"), train(rows)
    losses = [metrics.log_loss(rows.y, model.predict(rows)) for model in (counted, single)]
    assert losses[0] == pytest.approx(losses[1], abs=0.001)
    assert np.log(counted.predict(frame) / rates).std() < 0.4


def test_a_values_prior_follows_its_own_impressions():
    """One click in ten says little, beside ads that have had a million impressions."""
    frame, _ = clicks(10**6)
    lucky = pd.DataFrame({"ad": ["new"], "site": "s1", "shown": 10, "y": 5})
    model = train(pd.concat([frame, lucky]), out_of="shown", epochs=100)
    assert model.predict(lucky)[0] < 0.35


def test_metrics_count_every_impression():
    frame, _ = clicks(np.random.default_rng(0).geometric(0.1, 300))
    model, rows = train(frame, out_of="shown"), unrolled(frame)
    predictions = model.predict(rows)
    expected = {
        "logloss": metrics.log_loss(rows.y, predictions),
        "auc": metrics.roc_auc_score(rows.y, predictions),
        "rmse": metrics.root_mean_squared_error(rows.y, predictions),
        "mae": metrics.mean_absolute_error(rows.y, predictions),
        "calibration": predictions.sum() / rows.y.sum(),
    }
    for data in frame, rows:  # without the column, each row is one impression
        assert model.evaluate(data, metric=[*expected]) == pytest.approx(expected, rel=1e-5)


def test_deviations_shrink_with_the_root_of_the_impressions():
    spreads = []
    for shown in 1000, 100_000:
        frame, _ = clicks(shown)
        model = train(frame, out_of="shown", solver="mcmc", model="linear")
        spreads.append(model.predict(frame, return_std=True)[1].mean())
    assert 6 < spreads[0] / spreads[1] < 14


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,s,3,4", "4 cannot be out of 3"),
        ("a,s,3,-1", "negative"),
        ("a,s,,1", "'shown' needs a number"),
        ("a,s,many,1", "'shown' needs a number"),
        ("a,s,-2,0", "'shown' needs a number"),
    ],
)
def test_a_bad_count_is_named_or_skipped(row, cause):
    text = clicks(100)[0].to_csv(index=False)
    write("clean.csv", text)
    write("bad.csv", f"{text}{row}\n")
    flags = "--label", "y", "--out-of", "shown", "-s", 1, "-t", 2
    error = refusal("train", "bad.csv", "model", *flags)
    assert "bad.csv:302" in error and cause in error
    ffm("train", "bad.csv", "skipped", *flags, "--on-error", "skip")
    ffm("train", "clean.csv", "clean", *flags)
    assert len({ffm("predict", "clean.csv", name).stdout for name in ("skipped", "clean")}) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"out_of": "shown", "task": "regression"}, "needs --task binary or --task poisson"),
        ({"out_of": "shown", "weight": "ad"}, "cannot be used with --out-of"),
        ({"out_of": "shown", "solver": "sgd"}, "steps as long as the counts"),
        ({"out_of": "y"}, "only one of"),
        ({"offset": "shown", "task": "multiclass"}, "one score a row"),
        ({"task": "poisson", "solver": "mcmc"}, "use --solver adagrad"),
        ({}, "for counts with --out-of"),
    ],
)
def test_what_cannot_work_is_refused(options, cause):
    with pytest.raises(ffmcli.FfmError, match=cause):
        train(clicks(100)[0], **options)


def claims(rows, seed=0, unit=1.0):
    frame, scores, random = cells(rows, seed)
    years = random.uniform(0.05, 2, rows)
    return frame.assign(years=years * unit, y=random.poisson(years * np.exp(scores - 1)))


def test_poisson_agrees_with_scikit_learn():
    frame, test = claims(6000), claims(2000, seed=1)
    model = train(frame, task="poisson", out_of="years", model="linear")
    peer = PoissonRegressor(alpha=3e-4, max_iter=300)
    peer.fit(pd.get_dummies(frame[FEATURES]), frame.y / frame.years, frame.years)
    predictions = model.predict(test[FEATURES])
    assert np.abs(np.log(predictions / peer.predict(pd.get_dummies(test[FEATURES])))).mean() < 0.04
    expected = metrics.mean_poisson_deviance(
        test.y / test.years, predictions, sample_weight=test.years
    )
    assert model.evaluate(test)["deviance"] == pytest.approx(expected, rel=1e-5)
    assert model.history[-1]["train_deviance"] == pytest.approx(
        model.evaluate(frame)["deviance"], rel=0.02
    )


def test_the_unit_of_the_exposure_changes_only_that_of_the_rates():
    in_years, in_seconds = (
        train(claims(2000, unit=unit), task="poisson", out_of="years").predict(claims(100, 1))
        for unit in (1, 3e7)
    )
    np.testing.assert_allclose(in_seconds * 3e7, in_years, rtol=0.02)


def test_a_stream_of_large_counts_is_learned_from_nothing():
    _, scores, random = cells(4000)
    ids = np.unique(scores, return_inverse=True)[1]
    counts = random.poisson(np.exp(scores + 7))
    lines = [f"{count} 0:{id}:1" for count, id in zip(counts, ids, strict=True)]
    lines[3000] = lines[3000].replace(" ", "0000 ")  # one wild count must not freeze it
    learner = ffmcli.Learner(task="poisson", on_error="skip")
    predictions = learner.learn(lines)
    assert np.abs(np.log(predictions[-500:]) - scores[-500:] - 7).mean() < 0.1


@pytest.mark.parametrize("options", [{"out_of": "shown"}, {"weight": "shown"}], ids=str)
@pytest.mark.parametrize("command", ["train", "learn"])
def test_a_continued_model_keeps_its_unit_of_weight(command, options):
    frame, rates = clicks(10**5)
    later = frame.assign(y=np.where(frame.ad == "a0", frame.y * 2, frame.y))
    if "weight" in options:
        frame, later = (each.assign(y=each.y / each.shown) for each in (frame, later))
    train(frame, **options).save("model")
    pd.concat([later] * 20).to_csv("later.csv", index=False)
    ffm(command, "later.csv", "model", "--init", "model", "-s", 1)
    changes = ffmcli.load("model").predict(frame) / rates
    assert changes[frame.ad == "a0"].mean() == pytest.approx(2, rel=0.1)
    assert changes[frame.ad != "a0"].mean() == pytest.approx(1, rel=0.05)


LINKS = {
    "binary": lambda scores, random: (random.random(len(scores)) < sigmoid(scores)).astype(int),
    "regression": lambda scores, random: 1000 * (scores + random.normal(0, 0.3, len(scores))),
    "poisson": lambda scores, random: random.poisson(np.exp(scores)),
}
WITH_OFFSET = {
    "binary": {},
    "binary mcmc": {"solver": "mcmc", "epochs": 30},
    "binary sampled": {"precision": 16, "threads": 2, "max_memory": "300M", "min_count": 5},
    "regression": {"model": "fm"},
    "regression mcmc": {"solver": "mcmc", "epochs": 30},
    "poisson": {"auto_stop": True, "refit": True},
    "poisson boost": {"boost": True, "epochs": 1, "model": "linear", "learning_rate": 0.01},
}


def with_offset(task, rows, seed):
    """The other model knows what our columns do not, and is wrong by a constant."""
    frame, scores, random = cells(rows, seed)
    known, unit = random.normal(0, 1, rows), 1000 if task == "regression" else 1
    labels = LINKS[task](scores + known, random)
    return frame.assign(other=unit * (known + 3), y=labels), unit * (scores + known)


@cache
def offset_model(name):
    task = name.split()[0]
    return train(with_offset(task, 6000, 0)[0], task=task, offset="other", **WITH_OFFSET[name])


@pytest.mark.parametrize("name", WITH_OFFSET)
def test_the_model_adds_what_the_offset_lacks(name):
    model, (test, truth) = offset_model(name), with_offset(name.split()[0], 500, 1)
    errors = model.predict(test, raw=True) - truth
    assert np.sqrt(np.mean(errors**2)) < (0.08 if "regression" in name else 0.25) * truth.std()
    assert model.info()["offset"] == "other" and "other" not in model.info()["columns"]
    assert ("trees" in model.info()) == ("boost" in name)


@pytest.mark.parametrize("name", WITH_OFFSET)
def test_the_offset_is_added_by_every_route(name):
    model, frame = offset_model(name), with_offset(name.split()[0], 20, 1)[0].drop(columns="y")
    frame.loc[0, "other"] = 0
    rows, expected = frame.to_dict("records"), model.predict(frame)
    model.save("model")
    frame.to_parquet("rows.parquet")
    ffm("export", "model", "model.onnx")
    session, lines = opened("model.onnx"), "".join(json.dumps(row) + "\n" for row in rows)
    answers = {
        "one by one": [model.predict_row(row) for row in rows],
        "pickled": pickle.loads(pickle.dumps(model)).predict("rows.parquet"),
        "pipe": numbers(ffm("predict", "-", "model", "--format", "jsonl", stdin=lines).stdout),
        "ONNX": outputs(session, table_inputs(session, rows))["prediction"],
    }
    if "mcmc" not in name and "boost" not in name:
        answers["learner"] = ffmcli.Learner(model).predict(rows)
    for route, answer in answers.items():
        np.testing.assert_allclose(answer, expected, rtol=1e-4, err_msg=route)
    if name != "binary mcmc":  # whose parts add up to the mean score
        total = sum(part["contribution"] for part in model.explain(frame, row=2))
        assert total == pytest.approx(model.predict(frame, raw=True)[1], rel=1e-4)


@pytest.mark.parametrize("name", ["binary", "regression", "poisson"])
def test_a_stream_learns_beside_the_offset(name):
    later, truth = with_offset(name, 3000, 2)
    later["ad"] += "new"  # a row that brings a feature is packed twice
    scores = ffmcli.Learner(offset_model(name)).learn(later, raw=True)
    assert np.std((scores - truth)[-500:]) < 0.35 * truth.std()


def test_rows_without_the_offset_are_refused():
    model, frame = offset_model("binary"), with_offset("binary", 20, 1)[0]
    calls = [
        lambda: model.predict(frame[FEATURES]),
        lambda: model.predict(frame.assign(other=np.nan)),
        lambda: model.predict(["0:1:1"]),
        lambda: model.predict_line("0:1:1"),
        lambda: model.predict_row({"ad": "a1", "site": "s1"}),
        lambda: model.predict_row({"ad": "a1", "site": "s1", "other": None}),
        lambda: model.candidates(frame[["ad"]]),
        lambda: ffmcli.train(["1 0:1:1", "0 0:2:1"], init=model),
        lambda: train(frame, init=train(frame[[*FEATURES, "y"]]), offset="other"),
    ]
    for call in calls:
        with pytest.raises(ffmcli.FfmError, match=r"--offset|'other'"):
            call()


@pytest.mark.parametrize(("task", "inverse_link"), [("binary", sigmoid), ("poisson", np.exp)])
def test_predictions_are_not_taken_for_scores(task, inverse_link):
    frame, scores, random = cells(2000)
    frame["y"] = LINKS[task](scores - 1, random)
    with pytest.raises(ffmcli.FfmError, match="predict --raw"):
        train(frame.assign(other=inverse_link(scores - 1)), task=task, offset="other")
    small = (scores - scores.min()) / np.ptp(scores)  # true scores that lie between 0 and 1
    frame = frame.assign(y=LINKS[task](small, random), other=small)
    assert train(frame, task=task, offset="other", epochs=1).info()["offset"] == "other"


def test_counts_with_an_offset_on_a_cluster():
    frame, rates = clicks(10**5)
    frame["other"] = np.random.default_rng(0).normal(size=len(frame))
    rates = sigmoid(np.log(rates / (1 - rates)) + frame.other)
    frame["y"] = (rates * frame.shown).round()
    for part in range(2):
        frame[part::2].to_csv(f"part-{part}.csv", index=False)
    flags = "--label", "y", "--out-of", "shown", "--offset", "other", "-t", 40
    ffm("train", "part-*.csv", "model", *flags, "--cluster", "local:2", new_process=True)
    assert np.log(ffmcli.load("model").predict(frame) / rates).std() < 0.1
    assert ffm_json("info", "model")["format"] == "ffmcli 5"


def with_thousands(frame, mark):
    return frame.assign(shown=[f"{each:,}".replace(",", mark) for each in frame.shown])


@pytest.mark.parametrize("skips", [[], ["--on-error", "skip"]], ids=str)
@pytest.mark.parametrize("flag", ["--out-of", "--weight"])
def test_thousands_go_by_the_other_columns_or_stop_the_run(flag, skips):
    frame = clicks(np.random.default_rng(0).integers(900, 9000, 300))[0]
    if flag == "--weight":
        frame["y"] = frame.y > frame.y.median()
    frame = frame.assign(cost=np.arange(300) % 40 + 0.25)
    frame.to_csv("plain.csv", index=False)
    with_thousands(frame, ".").to_csv("german.csv", index=False, sep=";", decimal=",")
    with_thousands(frame, ",").to_csv("american.csv", index=False)
    flags = "--label", "y", flag, "shown", "-s", 1, "-t", 1, *skips
    for name in "plain", "german", "american":
        ffm("train", f"{name}.csv", name, *flags)
    assert len({ffm_json("info", name)["id"] for name in ("plain", "german", "american")}) == 1
    flags += "--ignore", "cost"
    for name, mark in ("german", ","), ("american", "."):
        assert "add --decimal" in refusal("train", f"{name}.csv", name, *flags)
        ffm("train", f"{name}.csv", name, *flags, "--decimal", mark)
    assert ffm_json("info", "german")["id"] == ffm_json("info", "american")["id"]


def test_percentages_are_rates_and_rates_are_no_counts():
    frame, rates = clicks(10**6)
    frame["y"] /= frame.shown * 50
    model = train(frame.assign(y=[f"{100 * each:.5f}%" for each in frame.y]), weight="shown")
    assert model.predict(frame[FEATURES]).mean() == pytest.approx(rates.mean() / 50, rel=0.05)
    with pytest.raises(ffmcli.FfmError, match="give that column as --weight"):
        train(frame, out_of="shown")


def test_the_log_of_the_exposure_is_an_offset():
    frame = claims(3000, unit=1e4)
    rates = train(frame, task="poisson", out_of="years").predict(frame)
    logs = frame.assign(years=np.log(frame.years))
    counts = train(logs, task="poisson", offset="years").predict(logs)
    assert np.log(counts / (rates * frame.years)).std() < 0.05


@pytest.mark.parametrize(
    ("change", "words"),
    [(sigmoid, "between 0 and 1"), (np.zeros_like, "is 0 in all"), (lambda x: x - 9, "a mean of")],
)
def test_a_broken_offset_is_named(change, words):
    frame = with_offset("binary", 300, 1)[0]
    with pytest.warns(ffmcli.FfmWarning, match=f"the offset.*{words}"):
        offset_model("binary").predict(frame.assign(other=change(frame.other)))


def test_a_sampler_takes_longer_over_rare_events():
    frame, (_, scores, random) = clicks(10**6)[0], cells()
    rare = frame.assign(y=random.binomial(10**6, rates := sigmoid(scores - 8.5)))
    options = {"out_of": "shown", "solver": "mcmc", "model": "linear"}
    assert train(frame, **options).info()["epochs"] == 200
    longer, usual = (
        np.log(train(rare, epochs=epochs, **options).predict(rare) / rates).std()
        for epochs in (None, 200)
    )
    assert longer < 0.08 < usual


def test_counts_are_continued_on_single_rows():
    frame, _ = clicks(20)
    model = ffmcli.train(unrolled(frame), init=train(frame, out_of="shown"), threads=1)
    assert model.info()["out_of"] == "shown"
    assert model.evaluate(frame)["calibration"] == pytest.approx(1, abs=0.1)
