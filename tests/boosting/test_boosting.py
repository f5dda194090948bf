"""What --boost learns, what it must not learn, and what it refuses."""

import os
import pickle
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import Log, ffm, ffm_here, fit, learned_bytes
from onnx_runtime import opened, outputs, text_inputs
from scipy import sparse, special

import ffmcli
from ffmcli.boosting import attempts, fitting, trainer
from ffmcli.boosting.crosses import View
from ffmcli.sklearn import FFMClassifier, FMRegressor

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
QUICK = {"epochs": 3, "threads": 1}


def population(rows, seed=0):
    """An exact pair that short vectors cannot hold, and a step inside one of a number's bins."""
    random = np.random.default_rng(seed)
    user, item, site = (random.integers(count, size=rows) for count in (14, 12, 3))
    price = random.random(rows).round(4)
    signs = np.random.default_rng(0).choice([-1, 1], (14, 12))
    frame = pd.DataFrame({"user": user, "item": item, "site": site}).map("v{}".format)
    return frame.assign(price=price), 2.0 * signs[user, item] + 2 * (price > 0.517) - 1


def labelled(rows, task="binary", seed=0):
    frame, scores = population(rows, seed)
    noisy = scores + np.random.default_rng(seed + 100).logistic(size=rows)
    labels = {"binary": noisy > 0, "regression": noisy, "multiclass": np.digitize(noisy, [-1, 1])}
    return frame.assign(y=labels[task] * 1)


def as_lines(frame, fields=True):
    ids = [frame[name].str[1:].astype(int) + 100 * at for at, name in enumerate(frame.columns[:3])]
    form = "{} 0:{}:1 1:{}:1 2:{}:1 3:300:{}" if fields else "{} {}:1 {}:1 {}:1 300:{}"
    return [form.format(*row) for row in zip(frame.y, *ids, frame.price + 1, strict=True)]


def loss_of(model, data, **more):
    return next(iter(model.evaluate(data, **more).values()))


@cache
def boosted():
    return ffmcli.train(labelled(2500), label="y", boost=True, **QUICK)


@pytest.mark.parametrize(
    ("task", "model", "form", "options"),
    [
        ("binary", "fm", "text", {"auto_stop": True}),
        ("binary", "fm", "no fields", {"solver": "sgd"}),
        ("regression", "ffm", "table", {"valid_fraction": 0.2, "refit": True}),
        ("regression", "linear", "text", {"names": True, "valid_last": 0.2}),
        ("multiclass", "ffm", "table", {"numeric": "price", "average": True}),
    ],
)
def test_trees_find_an_exact_pair_and_a_threshold(task, model, form, options):
    train, test = labelled(2000, task), labelled(1000, task, seed=1)
    if form == "table":
        options = options | {"label": "y"}
    else:
        train, test = (as_lines(each, form == "text") for each in (train, test))
    plain, with_trees = (
        ffmcli.train(train, task=task, model=model, boost=boost, **QUICK | options)
        for boost in (False, True)
    )
    assert loss_of(with_trees, test) < 0.93 * loss_of(plain, test)
    assert any(len(cross) == 2 for cross in with_trees.info()["crosses"])


def test_a_number_is_finer_than_the_plain_bins_also_in_a_side_table():
    random = np.random.default_rng(0)
    items = pd.DataFrame({"item": np.arange(3000), "size": random.random(3000).round(5)})
    rows = pd.DataFrame({"item": items.item, "y": 5.0 * (items["size"] > 0.52)})
    options = {"label": "y", "task": "regression", "join": {"item": items}, "columns": "size"}
    model = pickle.loads(pickle.dumps(ffmcli.train(rows[:2000], boost=True, **options, **QUICK)))
    is_near = (items["size"] - 0.52).abs().between(0.006, 0.02) & (items.item >= 2000)
    np.testing.assert_allclose(model.predict(rows[is_near]), rows.y[is_near], atol=0.6)


@pytest.mark.parametrize("options", [{}, {"precision": 16}, {"auto_stop": True, "refit": True}])
def test_the_factors_are_the_plain_models(options, monkeypatch):
    frame = labelled(600).assign(count=np.arange(600) % 97 * 3)
    guests = np.random.default_rng(0).integers(500, size=600)  # some are seen once
    frame = frame.assign(guest_id=guests * 7, guest=[f"g{each}" for each in guests])
    options = options | QUICK | {"label": "y", "join": {"site": [{"site": "v1", "rent": 1.5}]}}
    ffmcli.train(frame, "plain", **options)
    monkeypatch.setattr(attempts, "is_gain", lambda *_: False)
    ffmcli.train(frame, "no gain", boost=True, **options)
    assert learned_bytes("no gain") == learned_bytes("plain")

    seen = []
    monkeypatch.setattr(trainer, "fit_trees", lambda *given: seen.append(given[4].scores[:, 0]))
    ffmcli.train(frame, valid=frame[:99], boost=True, **options | {"refit": False})
    plain = ffmcli.train(frame, valid=frame[:99], **options | {"refit": False})
    np.testing.assert_allclose(seen[0], plain.predict(frame[:99], raw=True), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_on_noise_it_is_no_worse_than_the_plain_model(seed):
    random = np.random.default_rng(seed)
    columns = {f"c{size}": random.integers(size, size=6000) for size in (2, 5, 30, 400, 1500)}
    frame = pd.DataFrame(columns).map("v{}".format).assign(y=random.integers(2, size=6000))
    plain, with_trees = (
        loss_of(ffmcli.train(frame[:2000], label="y", boost=boost, **QUICK), frame[2000:])
        for boost in (False, True)
    )
    assert with_trees < plain + 0.001


def days(count, first=0):
    """Each pair of a day and a port has its own weather, which says nothing of other days."""
    random = np.random.default_rng(first)
    day, port = np.arange(count * 60) // 60, random.integers(6, size=count * 60)
    weather = random.normal(0, 3, (count, 6))[day, port]
    frame = pd.DataFrame({"day": first + day, "port": [f"p{each}" for each in port]})
    return frame.assign(y=(random.random(len(day)) < special.expit(weather + port - 2.5)) * 1)


@pytest.mark.parametrize(
    "options",
    [
        {"order_by": "day"},
        {"order_by": "day", "refit": True},
        {"valid_last": 0.1},
        {"group": "day"},
        {"group": "day", "valid": days(10, 100)},
        {"group": "day", "valid": days(10, 100), "refit": True},
    ],
    ids=lambda options: " ".join(options),
)
def test_folds_follow_times_and_groups(options, monkeypatch):
    chosen, choose = [], fitting.CrossCounter.choose

    def watched(*given):
        crosses = choose(*given)
        chosen.append([tuple(view.column for view in cross) for cross in crosses])
        return crosses

    monkeypatch.setattr(fitting.CrossCounter, "choose", watched)
    common = {"label": "y", "boost": True, "categorical": "day", "model": "linear", **QUICK}
    ffmcli.train(days(40), **common | options)
    assert (0, 1) not in chosen[0]
    if "order_by" in options:
        ffmcli.train(days(40), **common)
        assert (0, 1) in chosen[1]


@pytest.mark.parametrize("options", [{}, {"valid_last": 0.1}])
def test_no_training_input_depends_on_the_rows_own_label(options, monkeypatch):
    grown = []
    monkeypatch.setattr(attempts, "grow", lambda _, inputs, rows, *__: grown.append((inputs, rows)))
    crosses = [tuple(View(column, 0) for column in range(size)) for size in (1, 2, 3)]
    monkeypatch.setattr(fitting.CrossCounter, "choose", lambda _: crosses)
    frame = labelled(1000, "regression")
    changed = frame.copy()
    changed.loc[503, "y"] += 12
    for each in frame, changed:
        ffmcli.train(each, label="y", task="regression", boost=True, **QUICK | options)
    (before, rows), (after, changed_rows) = (
        (inputs[0], rows[0]) for inputs, rows in (grown[0], grown[-1])
    )
    (row,) = np.flatnonzero(rows.targets != changed_rows.targets)
    # All rows share the labels' mean and spread.
    assert rows.scores[row] == pytest.approx(changed_rows.scores[row], abs=0.05)
    moved = np.abs(after - before)[:, -5::2]
    assert moved[row].max() < 0.02 and moved[:, 1].max() > 0.3


def test_weights_and_sampled_negatives_keep_predictions_calibrated():
    frame, test = labelled(5000), labelled(2000, seed=1)
    sampled = frame[(frame.y == 1) | (np.arange(5000) % 4 == 0)]
    common = {"label": "y", "boost": True, **QUICK}
    for model in (
        ffmcli.train(sampled, negative_rate=0.25, valid=labelled(700, seed=2), **common),
        ffmcli.train(sampled.assign(w=4000 - 3000 * sampled.y), weight="w", **common),
    ):
        assert model.info()["trees"]
        assert model.predict(test).mean() == pytest.approx(test.y.mean(), abs=0.05)
    heavy = ffmcli.train(frame[:2500], pos_weight=5, **common)
    shift = np.median(heavy.predict(test, raw=True) - boosted().predict(test, raw=True))
    assert shift == pytest.approx(np.log(5), abs=0.45)


def test_rows_that_are_skipped_or_weightless_teach_nothing():
    frame = labelled(1500).assign(w=1)
    wrong = frame.assign(y=1 - frame.y, w=0)
    mixed = pd.concat([frame, wrong, frame[:200].assign(y=None)]).sample(frac=1, random_state=0)
    model = ffmcli.train(mixed, label="y", weight="w", on_error="skip", boost=True, **QUICK)
    assert loss_of(model, labelled(1000, seed=1)) < 0.5


def test_cross_validation_boosts_each_fold(monkeypatch):
    frame, options = labelled(2000), {"label": "y", "folds": 2, **QUICK}
    plain = ffmcli.cv(frame, **options)
    for more in {}, {"auto_stop": True, "refit": True}:
        for own, other in zip(ffmcli.cv(frame, boost=True, **options | more), plain, strict=True):
            assert 0.3 < own["logloss"] < other["logloss"] - 0.05
    monkeypatch.setattr(attempts, "is_gain", lambda *_: False)
    assert ffmcli.cv(frame, boost=True, **options) == plain


def test_one_thread_and_one_seed_give_the_same_bytes_from_a_file_or_a_frame():
    labelled(2500).to_csv("rows.csv", index=False)
    for name in "first", "second":
        ffm_here("train", "rows.csv", name, "--label", "y", "--boost", "-t", 3, "-s", 1)
    assert Path("first").read_bytes() == Path("second").read_bytes()
    test = labelled(50, seed=1)
    np.testing.assert_array_equal(ffmcli.load("first").predict(test), boosted().predict(test))


def test_explain_and_info_name_the_pair(capsys):
    model, rows = boosted(), labelled(400, seed=1)
    pairs = [each["name"] for each in model.explain(rows, by="field-pair", top=2)]
    assert sorted(pairs) == ["user with item", "user with item (exact)"]
    first = next(each for each in model.explain(rows, by="feature-pair", top=99) if "exact" in each)
    user, item = (name.split("=")[1] for name in first["name"].split()[:3:2])
    assert first["rows"] == ((rows.user == user) & (rows.item == item)).sum()
    assert model.explain(rows, by="field")[-1]["name"] == "site"
    rows.loc[2, "item"] = "unseen"
    for by in "field", "feature", "field-pair", "feature-pair":
        total = sum(part["contribution"] for part in model.explain(rows, by=by, row=3))
        assert total == pytest.approx(model.predict(rows, raw=True)[2], abs=1e-5)
    model.save("model")
    ffm_here("info", "model")
    assert "crosses: user with item" in capsys.readouterr().out


def test_estimators_take_frames_and_matrices():
    frame, test = labelled(2000), labelled(1000, seed=1)
    X, y = frame.drop(columns="y"), frame.y
    fitted = pickle.loads(pickle.dumps(FFMClassifier(boost=True, epochs=3).fit(X, y)))
    assert fitted.score(test[X.columns], test.y) > 0.78
    with pytest.raises(ffmcli.OptionError, match="partial_fit"):
        FFMClassifier(boost=True).partial_fit(X, y, classes=[0, 1])
    matrix = np.random.default_rng(0).normal(size=(1500, 3)).clip(0)
    targets = 1e7 + (matrix > 0.5).prod(axis=1) + np.sin(4 * matrix[:, 0])
    regressor = FMRegressor(boost=True, epochs=3).fit(
        sparse.csr_array(matrix[:1000]), targets[:1000]
    )
    assert regressor.score(matrix[1000:], targets[1000:]) > 0.9


def test_trees_need_no_statistics_and_take_labels_between_0_and_1():
    matrix = np.random.default_rng(0).normal(size=(1000, 2)).round(2) + 5
    shares = np.where((matrix > 5).all(axis=1), 0.4, 0.05)
    ffmcli.train(matrix, "model", labels=shares, model="linear", boost=True, **QUICK)
    model = ffmcli.load("model")
    assert np.abs(model.predict(matrix) - shares).mean() < 0.02
    score = model.predict(matrix, raw=True)[0]
    assert sum(each["contribution"] for each in model.explain(matrix, row=1)) == pytest.approx(
        score
    )
    ffm_here("export", "model", "model.onnx")
    session = opened("model.onnx")
    found = outputs(session, text_inputs(session, [[(0, 0, matrix[0, 0]), (0, 1, matrix[0, 1])]]))
    assert found["score"] == pytest.approx(score, abs=1e-5)


def test_in_time_the_trees_do_not_see_the_calendar(monkeypatch):
    grown = []
    monkeypatch.setattr(attempts, "grow", lambda _, __, rows, *___: grown.append(rows[0].numbers))
    frame = days(40).assign(hour=np.arange(2400) % 24)
    for options, varying in ({}, [True, True]), ({"order_by": "day"}, [False, True]):
        ffmcli.train(frame, label="y", boost=True, **QUICK | options)
        assert (grown[-1].std(axis=0) > 0).tolist() == varying


def test_a_refit_hides_the_calendar_in_its_held_out_rows_too(monkeypatch):
    views, real = [], fitting.CrossCounter.views
    monkeypatch.setattr(fitting.CrossCounter, "views", lambda own: views.append(real(own)) or [])
    ffmcli.train(days(40), label="y", boost=True, order_by="day", refit=True, **QUICK)
    assert len(views[0]) == 1  # the port


def visits(customers, seed):
    """Two visits of each customer, whose labels agree. Training has one or both."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"customer": [f"c{at}" for at in range(customers)] * 2})
    frame["shop"] = random.choice(["a", "b"], len(frame))
    frame["y"] = np.tile(random.integers(2, size=customers), 2)
    return frame[: customers * 3 // 2].sample(frac=1, random_state=0), frame[customers * 3 // 2 :]


def test_a_value_that_was_seen_once_has_statistics_unless_min_count_is_given():
    train, test = visits(1000, 0)
    options = {"label": "y", "boost": True, **QUICK}
    model = pickle.loads(pickle.dumps(ffmcli.train(train, **options)))
    assert loss_of(model, test) < 0.3
    assert loss_of(ffmcli.train(train, min_count=2, **options), test) > 0.65


def test_scores_out_of_fold_pool_what_their_model_saw_once(monkeypatch):
    """Else a row's score would tell whether its value recurs, which a new row's cannot."""
    seen = []
    monkeypatch.setattr(trainer, "fit_trees", lambda *given: seen.append(given[2]))
    frame = visits(1000, 0)[0]
    frame["y"] = frame.customer.duplicated(keep=False) * 1
    ffmcli.train(frame, label="y", boost=True, **QUICK)
    recurring, single = (seen[0].scores[seen[0].targets == y].mean() for y in (1, 0))
    assert recurring == pytest.approx(single, abs=0.1)


def test_shrinking_drops_the_statistics_of_rare_pairs():
    boosted().save("model")
    ffm_here("shrink", "model", "small", "--min-count", 12)
    before, after = (ffmcli.load(n)._model.further_terms[0].statistics for n in ("model", "small"))
    assert before.values[:, 0].min() < 12 == after.values[:, 0].min()
    test = labelled(1000, seed=1)
    assert loss_of(ffmcli.load("small"), test) < loss_of(boosted(), test) + 0.1


def test_too_few_rows_give_the_plain_model_and_a_warning():
    labelled(60).to_csv("rows.csv", index=False)
    model = fit("rows.csv", log=(log := Log()), label="y", boost=True)
    assert not model.further_terms and "needs at least" in log.warnings[-1]


def test_validation_rows_without_positives_cannot_vouch_for_trees():
    frame = labelled(1000)
    with pytest.warns(ffmcli.FfmWarning, match="same label"):
        model = ffmcli.train(frame, valid=frame[frame.y == 0], label="y", boost=True, **QUICK)
    assert "trees" not in model.info()


def test_what_cannot_work_is_refused_before_training(monkeypatch):
    boosted().save("boosted")
    frame, job = labelled(30_000), {"label": "y", "boost": True}
    plain = ffmcli.train(frame[:300], label="y", **QUICK)
    frame[:300].to_csv("rows.csv", index=False)
    monkeypatch.setattr("ffmcli.training.fit.run_epochs", None)
    calls = [
        ("cannot continue", lambda: ffmcli.train(frame, init=plain, **job)),
        ("which --boost adds", lambda: ffmcli.train(frame, init="boosted")),
        ("which --boost adds", lambda: ffmcli.Learner(boosted())),
        ("which --boost adds", lambda: ffm_here("export", "boosted", "weights.npz")),
        ("not an option for learning", lambda: ffmcli.Learner(boost=True)),
        ("on a cluster", lambda: ffmcli.train("rows.csv", cluster="local:1", **job)),
        ("goes on learning", lambda: ffmcli.train(frame, max_features=99, **job)),
        ("nothing to tune", lambda: ffmcli.tune(frame, **job)),
        ("mcmc has no use for --boost", lambda: ffmcli.train(frame, solver="mcmc", **job)),
        ("ranking has no use for --boost", lambda: ffmcli.train(frame, task="ranking", **job)),
        (
            "of --boost would take",
            lambda: ffmcli.train(as_lines(frame), boost=True, max_memory="24M"),
        ),
    ]
    for message, call in calls:
        with pytest.raises(ffmcli.FfmError, match=message):
            call()
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(ffmcli.FfmError, match=r"ffmcli\[boost\]"):
        ffmcli.train(os.devnull, boost=True)


def test_predicting_needs_no_lightgbm():
    boosted().save("model")
    row = {"user": "v1", "item": "v2", "site": None, "price": 0.3}
    script = "import sys, ffmcli; sys.modules['lightgbm'] = sys.modules['pyarrow'] = None; "
    script += f"print(ffmcli.load('model').predict_row({row}))"
    printed = subprocess.check_output([sys.executable, "-c", script])
    assert float(printed) == pytest.approx(boosted().predict([row])[0])


FORKING = """
import os, signal, ffmcli
from ffmcli.boosting import growing
growing.ROWS_PER_THREAD, growing.MOST_ROUNDS = 1, 3
def train():
    return ffmcli.train("rows.ffm", boost=True, model="linear", epochs=1, threads=2)
train()
assert "OMP_WAIT_POLICY" not in os.environ
if not os.fork():
    signal.alarm(60)
    os._exit(0 if train().info()["trees"] else 1)
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_grow_trees_after_its_parent(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    Path("rows.ffm").write_text("\n".join(as_lines(labelled(1500))))
    subprocess.run([sys.executable, "-c", FORKING], check=True)


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("binary", ["--pos-weight", 4]),
        ("binary", ["--negative-rate", 0.4, "--metric", "auc"]),
        ("multiclass", ["--metric", "accuracy"]),
        ("regression", []),
    ],
)
def test_the_printed_figures_are_those_of_eval(task, flags):
    for name, seed in [("train.csv", 0), ("valid.csv", 1)]:
        labelled(2000, task, seed).to_csv(name, index=False)
    flags = ["-s", 1, "-t", 3, "-p", "valid.csv", "--label", "y", "--task", task, *flags]
    ffm("train", "train.csv", "plain", *flags)
    printed = ffm("train", "train.csv", "boosted", "--boost", *flags).stderr
    figures = re.findall(r"the (\w+)(?: of 2,000 validation rows)? from (\S+) to ([\d.]+)", printed)
    assert len(figures) == 1 + ("--metric" in flags)
    for metric, *values in figures:
        for path, value in zip(["plain", "boosted"], values, strict=True):
            expected = loss_of(ffmcli.load(path), "valid.csv", metric=metric)
            assert float(value) == pytest.approx(expected, abs=1e-4)
        assert ffmcli.load("boosted").info()["validation"][metric] == float(values[1])


def test_noise_draws_a_warning_when_the_trees_hold_out_their_own_rows():
    random = np.random.default_rng(0)
    columns = {f"c{size}": random.integers(size, size=3000) for size in (5, 400, 900)}
    frame = pd.DataFrame(columns).map("v{}".format).assign(y=random.integers(2, size=3000))
    with pytest.warns(ffmcli.FfmWarning, match="no better than a constant: .* validation rows"):
        ffmcli.train(frame, label="y", boost=True, threads=1)
