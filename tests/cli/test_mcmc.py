"""Every command on a model that holds draws."""

import json
import pickle
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, ffm, ffm_json, manual_code, numbers, read_rows, refusal, sigmoid, write

import ffmcli
from ffmcli.model_io import schema
from ffmcli.sklearn import FFMRegressor, FMClassifier

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("draws") / "model"
    ffm("train", "--solver", "mcmc", "-t", 30, "--draws", 6, "-k", 3, TRAIN, path)
    return path


@pytest.mark.parametrize("source", ["file", "npz", "json"])
def test_predictions_are_the_draws_mean_and_deviation(model, source):
    code = manual_code("model-file.md")
    if source == "file":
        content = code["read_model"](model)
    else:
        ffm("export", model, f"out.{source}")
        content = (
            np.load("out.npz") if source == "npz" else json.loads(Path("out.json").read_text())
        )
    assert content["draws"] == 6
    data = write("data", "".join(TEST.read_text().splitlines(True)[:30]) + "1 0:9999:1 1:31:1\n")
    draws = sigmoid(np.array([*map(code["scorer"](dict(content)), read_rows(data)[1])]))
    expected = np.column_stack([draws.mean(axis=1), draws.std(axis=1, ddof=1)])
    np.testing.assert_allclose(numbers(ffm("predict", "--std", data, model).stdout), expected, 1e-4)


def test_the_file_has_a_newer_format_and_other_models_do_not(model, click_model, monkeypatch):
    facts = ffm_json("info", model)
    assert (facts["format"], facts["draws"], facts["weight_bits"]) == ("ffmcli 2", 6, 16)
    assert "learning_rate" not in facts
    assert "draws" not in ffmcli.load(click_model).info()
    monkeypatch.setattr(schema, "newest_format", lambda: 1)
    with pytest.raises(ffmcli.ModelError, match="newer release"):
        ffmcli.load(model)


@pytest.mark.parametrize("kind", ["ffm", "fm", "linear"])
def test_rare_and_unseen_values_are_less_certain(kind):
    rng = np.random.default_rng(0)
    users = np.append(np.repeat(np.arange(40), 50), np.arange(100, 140))
    films = rng.integers(10, size=len(users))
    ratings = rng.normal(size=140)[users] + rng.normal(size=len(users))
    table = pd.DataFrame({"user": [f"u{n}" for n in users], "film": [f"f{n}" for n in films]})
    new = pd.DataFrame({"user": ["u1", "u101", "nobody"], "film": "f1"})
    for min_count in (1, 2):  # at 2, the rare user is pooled with the unseen
        trained = ffmcli.train(
            table, labels=ratings, solver="mcmc", task="regression", model=kind, min_count=min_count
        )
        frequent, rare, unseen = trained.predict(new, return_std=True)[1]
        assert 2 * frequent < rare <= unseen


def test_the_spread_of_a_pool_keeps_it_calibrated():
    rng = np.random.default_rng(0)
    users = np.append(np.repeat(np.arange(60), 50), np.arange(100, 3100))
    odds = np.exp(np.where(users < 60, 1.5 * rng.normal(size=3100)[users] - 1, -3))
    clicks = rng.random(len(users)) < odds / (1 + odds)
    table = pd.DataFrame({"user": [f"u{n}" for n in users]})
    trained = ffmcli.train(table, labels=clicks, solver="mcmc", model="linear")
    mean, spread = trained.predict([{"user": "nobody"}], return_std=True)
    assert mean[0] == pytest.approx(clicks[users > 60].mean(), rel=0.1)
    assert spread[0] > 0.5 * mean[0]


def test_std_goes_into_tables_and_bad_rows_have_none(model):
    ratings = SAMPLES / "ratings.csv"
    ffm(
        "train",
        "--solver",
        "mcmc",
        "-t",
        20,
        ratings,
        "m",
        "--label",
        "rating",
        "--task",
        "regression",
    )
    ffm("predict", "--std", "--keep", "user", ratings, "m", "out.csv")
    out = pd.read_csv("out.csv")
    assert list(out) == ["user", "prediction", "prediction_std"]
    expected = ffmcli.load("m").predict(ratings, return_std=True)
    np.testing.assert_allclose(out.iloc[:, 1:].T, expected, 1e-6)
    bad = ffm("predict", "--std", "--on-error", "skip", write("bad", "0:1:1\n0:x\n"), model)
    assert bad.stdout.splitlines()[1] == "nan nan"


def test_explanations_add_up_and_recommendations_are_predictions(model):
    loaded = ffmcli.load(model)
    parts = ffm_json("explain", "--row", 2, TEST, model)
    contributions = {part["names"][0]: part["contribution"] for part in parts["parts"]}
    assert parts["score"] == pytest.approx(loaded.predict(TEST, raw=True)[1])
    code = manual_code("model-file.md")
    mean_score = code["scorer"](code["read_model"](model))(read_rows(TEST)[1][1]).mean()
    assert contributions["(uncertainty)"] == pytest.approx(parts["score"] - mean_score, abs=1e-5)
    contexts, candidates = ["0:5:1", "0:2:1"], [f"1:{id}:1 2:50:1" for id in range(30, 36)]
    sides = "--for", write("a", "\n".join(contexts)), "--from", write("b", "\n".join(candidates))
    printed = ffm("recommend", model, *sides, "--top", 6, "--json").stdout
    found = [each["prediction"] for context in json.loads(printed) for each in context["top"]]
    expected = loaded.predict([f"{a} {b}" for a in contexts for b in candidates]).reshape(2, 6)
    np.testing.assert_allclose(found, -np.sort(-expected).ravel(), 1e-4)


def test_other_commands_take_it(model):
    assert (
        ffm_json("cv", "--solver", "mcmc", "-t", 20, "--folds", 2, TRAIN)["logloss"]["mean"] < 0.6
    )
    assert "linear_draw_6" in ffm("export", model, "-", "--to", "tsv").stdout.splitlines()[0]
    assert "--solver adagrad" in refusal("export", model, "out", "--to", "libffm")
    ffm("train", "--init", model, "-t", 5, "--checkpoint", "step", TRAIN, "more")
    assert Path("step").read_bytes() == Path("more").read_bytes()
    assert ffmcli.load("more").info()["epochs"] == 35
    assert ffm_json("eval", TEST, "more")["auc"] > 0.8


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"auto_stop": True}, "no use for --auto-stop"),
        ({"l2": 0.1}, "no use for --l2"),
        ({"task": "multiclass"}, "use --solver adagrad"),
        ({"cluster": "local:2"}, "does not work on a cluster"),
        ({"optimizer": "sgd"}, "unknown option"),
        ({"solver": None, "draws": 5}, "use --solver mcmc"),
        ({"max_memory": "1M", "draws": 1}, "--solver adagrad, which streams"),
        ({"max_memory": "4M", "draws": 4000}, "fewer --draws"),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    with pytest.raises(ffmcli.FfmError, match=words):
        ffmcli.train(TRAIN, **{"solver": "mcmc"} | options)


def test_std_needs_draws(click_model):
    assert "--solver mcmc" in refusal("predict", "--std", TEST, click_model, "out")
    assert not Path("out").exists()
    with pytest.raises(ffmcli.ModelError, match="several draws"):
        ffmcli.train(TRAIN, solver="mcmc", epochs=1).predict(TEST, return_std=True)


def test_estimators_sample():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = X[:, 0] * X[:, 1] + rng.normal(0, 0.1, 300)
    regressor = pickle.loads(pickle.dumps(FFMRegressor(solver="mcmc", draws=20).fit(X, y)))
    mean, std = regressor.predict([[1, 1, 0], [9, 9, 0]], return_std=True)
    assert regressor.n_iter_ == 200
    assert mean[0] == pytest.approx(1, abs=0.05)
    assert std[1] > 10 * std[0]
    classifier = FMClassifier(solver="mcmc").fit(X, y > 0)
    probabilities, std = classifier.predict_proba(X, return_std=True)
    np.testing.assert_allclose(probabilities, classifier.predict_proba(X), atol=1e-12)
    assert classifier.score(X, y > 0) > 0.8
    assert 0 < std.mean() < 0.2


@pytest.mark.parametrize("solver", ["any", "mcmc"])
def test_tuning_tries_it_and_prints_a_command_for_the_same_model(solver):
    result = ffm("tune", "--solver", solver, "--trials", 4, "-s", 1, "-p", TEST, TRAIN, "model")
    assert ("-r " in result.stderr) == (solver == "any")
    assert "--solver mcmc" in result.stdout
    tuned = Path("model").read_bytes()
    ffm(*shlex.split(result.stdout)[1:])
    assert Path("model").read_bytes() == tuned


def test_plain_tuning_soon_tries_long_vectors_without_norm_and_never_samples():
    trials = ffm("tune", "--trials", 5, "-t", 1, "-s", 1, TRAIN, "model").stderr
    assert "-k 16 --no-norm" in trials
    assert "-k 32 --no-norm" in trials
    assert "mcmc" not in trials
