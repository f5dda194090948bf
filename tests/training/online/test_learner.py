"""Learning from a stream: what a prediction may depend on, and what the model keeps."""

import pickle
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, ffm, ffm_json, learned_bytes, refusal, write
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import ffmcli
from ffmcli.native.stream import RecentCounts
from ffmcli.rows.recency import most_useful
from ffmcli.sklearn import FFMClassifier, FMRegressor

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
CLICKS = (SAMPLES / "tr.ffm").read_text().splitlines()


def stream(rows=400, fields=4, seed=0, labels=2, plain=False, late_fields=0):
    """Ids drift, later rows bring a field, and some rows have weights or no label."""
    random, lines = np.random.default_rng(seed), []
    for at in range(rows):
        ids = 1000 * np.arange(fields) + at // 40 + random.zipf(1.6, fields) % 50
        entries = [f"{2 * field}:{id}:1" for field, id in enumerate(ids)]
        entries += [f"1:99:{random.uniform(0.5, 2):.2f}"] * (at > 150 and not plain)
        if late_fields:
            entries.append(f"{900 - at % late_fields}:{10**6 + at % 150}:1")
        label = f"{(ids[0] + ids[1] + (random.random() < 0.1)) % labels}"
        label += f":{random.integers(4)}" * (not plain and at % 7 == 6)
        lines.append(" ".join([label] * (at % 11 != 10) + entries))
    return lines


CASES = {
    "plain": ({}, {}),
    "16 bits": (
        {"init_scale": 0.005, "half_life": 90, "max_features": 150},  # so that the range widens
        {"fields": 14, "plain": True},
    ),
    "many fields": ({"l2": 1e-3, "half_life": 90, "max_features": 300}, {"late_fields": 140}),
    "many fields in 16 bits": ({}, {"fields": 14, "plain": True, "late_fields": 140}),
    "bounded": ({"max_features": 40, "min_count": 2, "half_life": 50, "forget_after": 70}, {}),
    "regression": ({"task": "regression", "model": "fm", "half_life": 30}, {"labels": 900}),
    "multiclass": ({"task": "multiclass", "classes": [2, 0, 1], "factors": 9}, {"labels": 3}),
    "names": ({"names": True, "per_field_ids": True, "max_features": 30, "min_count": 3}, {}),
    "sgd": ({"solver": "sgd", "negative_rate": 0.5, "model": "linear", "ignore": 4}, {}),
}  # fmt: skip
cases = pytest.mark.parametrize(("options", "shape"), CASES.values(), ids=CASES)


def saved(learner):
    learner.save("model")
    return learned_bytes("model", with_profile=False)


@cases
def test_neither_blocks_nor_stops_change_a_bit(options, shape):
    lines, whole = stream(**shape), ffmcli.Learner(**options)
    expected, random = whole.learn(lines), np.random.default_rng(0)
    whole_bytes = saved(whole)
    for stops in False, True:
        learner, found = ffmcli.Learner(**options), []
        for part in np.split(lines, sorted([25, 25, 26, *random.integers(25, 400, 9)])):
            found.append(learner.learn(part.tolist()))
            if stops:
                learner.save("stopped")
                learner = ffmcli.Learner("stopped")
        assert np.array_equal(np.concatenate(found), expected)
        assert saved(learner) == whole_bytes
    assert ffmcli.load("model").info()["precision"] == (16 if "plain" in shape else 32)


@cases
def test_a_prediction_is_that_of_the_model_so_far_whatever_the_label(options, shape):
    lines = stream(**shape)
    expected = ffmcli.Learner(**options).learn(lines, raw=True)
    before, learned = ffmcli.Learner(**options), 0
    for at in (0, 1, 9, 20, 151, 152, 300):
        changed = [
            line if row < at else f"{row % 2} " * (row % 3 > 0) + line[line.index(" ") + 1 :]
            for row, line in enumerate(lines[: at + 30])
        ]
        found = ffmcli.Learner(**options).learn(changed, raw=True)
        assert np.array_equal(found[: at + 1], expected[: at + 1])
        assert not np.array_equal(found, expected[: at + 30])
        if at >= 20:
            before.learn(lines[learned:at])
            learned = at
            scores = before.model().predict([lines[at]], raw=True)[0]
            np.testing.assert_allclose(scores, expected[at], rtol=2e-4, atol=2e-4)


@cases
def test_rows_without_labels_change_nothing(options, shape):
    lines, learners = stream(**shape), [ffmcli.Learner(**options) for _ in range(2)]
    learners[0].learn([line for at, line in enumerate(lines) if at % 11 != 10])
    learners[1].learn([each for line in lines for each in (line, "77:1:1 0:123456:1")])
    learners[1].predict(lines)
    assert saved(learners[0]) == saved(learners[1])


@pytest.mark.parametrize("half_life", [0, 8, 40])
def test_steps_and_decay_agree_with_numpy(half_life):
    """A linear model's AdaGrad, in float64. Accumulators decay eight times a half-life."""
    random = np.random.default_rng(0)
    ids, labels = random.zipf(1.5, 300) % 12, random.integers(2, size=300)
    weights, sums, expected, period = np.zeros(13), np.full(13, 0.1), [], half_life // 8
    for clock, (id, label) in enumerate(zip(ids, labels, strict=True), 1):
        expected.append(weights[id] + weights[12])
        gradient = 1 / (1 + np.exp(-expected[-1])) - label
        sums[[id, 12]] += gradient**2
        weights[[id, 12]] -= 0.3 * gradient / np.sqrt(sums[[id, 12]])
        if period and clock % period == 0:
            sums = 0.1 + (sums - 0.1) * 0.5 ** (period / half_life)
    learner = ffmcli.Learner(model="linear", learning_rate=0.3, half_life=half_life)
    found = learner.learn([f"{y} {id}:1" for id, y in zip(ids, labels, strict=True)], raw=True)
    np.testing.assert_allclose(found, expected, atol=2e-3)
    losses = np.logaddexp(0, found) - labels * found
    assert learner.progress["logloss"] == pytest.approx(losses.mean())


def test_the_recent_loss_is_of_the_last_rows():
    learner, labels = ffmcli.Learner(), np.array([int(line[0]) for line in CLICKS * 3])
    scores = np.concatenate([learner.learn(CLICKS, raw=True) for _ in range(3)])
    losses = np.logaddexp(0, scores) - labels * scores
    assert learner.progress["recent_logloss"] == pytest.approx(losses[-10_000:].mean())
    assert losses[-5000:].mean() < 0.5 < losses[:500].mean()


def kept_ids(model):
    vocabulary = model._model.vocabulary
    return dict(zip(vocabulary.ids.tolist(), vocabulary.counts.tolist(), strict=True))


def test_min_count_admits_a_feature_with_all_its_sightings():
    lines = [line for line in stream(plain=True) if line[1] == " "]
    counts = Counter(int(entry.split(":")[1]) for line in lines for entry in line.split()[1:])
    learner = ffmcli.Learner(min_count=4)
    learner.learn(lines)
    found = {id: count for id, count in kept_ids(learner.model()).items() if id < 10**6}
    assert found == {id: count for id, count in counts.items() if count >= 4}


def test_counts_in_fixed_space_keep_the_most_recent():
    counter = RecentCounts(8)
    counter.restore(np.arange(20, dtype=np.uint64), np.arange(1, 21, dtype=np.uint32))
    assert [each.tolist() for each in counter.saved()] == [[*range(8)], [*range(1, 9)]]


def test_a_cap_keeps_what_is_in_use_and_forgetting_drops_the_idle():
    lines = [f"{at % 2} 0:{at % 5}:1 1:{10 + at // 100}:1 2:{1000 + at}:1" for at in range(3000)]
    capped, forgetful = ffmcli.Learner(max_features=60), ffmcli.Learner(forget_after=320)
    for learner in (capped, forgetful):
        learner.learn(lines)
    ids = kept_ids(capped.model())
    assert 50 < len(ids) <= 60 and capped.progress["evicted"] == 3035 - len(ids)
    assert [ids[id] for id in (*range(5), 39, 38, 3999)] == [600] * 5 + [100, 100, 1]
    assert 10 not in ids and 3900 not in ids
    assert set(kept_ids(forgetful.model())) == {*range(5), *range(36, 40), *range(3680, 4000)}


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=30), st.integers(0, 30))
def test_usefulness_does_not_depend_on_the_order(features, count):
    idle, counts = np.array(features, np.int64).reshape(-1, 2).T
    keys = np.arange(len(idle), dtype=np.uint64)
    kept = most_useful(count, idle, counts, keys, keys % 3 > 0)
    again = most_useful(count, idle[::-1], counts[::-1], keys[::-1], keys[::-1] % 3 > 0)
    assert (kept == again[::-1]).all() and kept.sum() == min(count, (keys % 3 > 0).sum())
    for one in np.flatnonzero(kept):  # none that was dropped is better in both ways
        assert not (~kept & (keys % 3 > 0) & (idle < idle[one]) & (counts >= counts[one])).any()


def test_forgetting_by_time_carries_over_a_stop(monkeypatch):
    def on_day(day, ids, run):
        monkeypatch.setattr("time.time", lambda: 86_400.0 * day)
        return run([f"{at % 2} 0:0:1 1:{ids[at % len(ids)]}:1" for at in range(10)])

    def learned(lines):
        learner = ffmcli.Learner(model, forget_after="2d")
        learner.learn(lines)
        return learner.model()

    def trained(lines):
        return ffmcli.train(lines, init=model, forget_after="48h")

    for run in (learned, trained):
        model = None
        for day, ids in ((1, [1, 2]), (2, [2, 3]), (3.5, [4])):
            model = on_day(day, ids, run)
        assert set(kept_ids(model)) == {0, 2, 3, 4}


@pytest.mark.parametrize("unit", [1e-4, 1e7])
def test_a_regression_finds_its_scale(unit):
    lines = (SAMPLES / "ratings-tr.ffm").read_text().splitlines()

    def rmse(unit):
        learner = ffmcli.Learner(task="regression", model="fm")
        learner.learn(
            f"{unit * (50 + float(line.split()[0]))} {line.split(None, 1)[1]}" for line in lines * 4
        )
        return learner.progress["recent_rmse"] / unit

    assert rmse(unit) == pytest.approx(rmse(1), rel=0.05) and rmse(1) < 0.6


@pytest.mark.parametrize("options", [{"min_count": 260}, {"average": True}, {"precision": 16}])
def test_it_goes_on_from_a_trained_model_and_back(options):
    trained = ffmcli.train(CLICKS, threads=1, **options)
    test = (SAMPLES / "te.ffm").read_text().splitlines()
    learner = ffmcli.Learner(trained)
    rows = [*test[:50], "1 0:777:1 1:31:1"]
    np.testing.assert_allclose(learner.predict(rows), trained.predict(rows), atol=1e-4)
    learner.learn(test)
    assert learner.progress["logloss"] < trained.evaluate(test)["logloss"] + 0.005
    again = ffmcli.train(CLICKS, init=pickle.loads(pickle.dumps(learner)).model(), epochs=1)
    assert again.evaluate(test)["logloss"] < trained.evaluate(test)["logloss"]


def test_a_tables_encoding_grows_and_is_pruned(samples):
    clicks = pd.read_csv("clicks.csv").drop(columns="id")
    clicks["code"] = np.arange(len(clicks)) // 30 % 25 + 1000 * (np.arange(len(clicks)) // 1000)
    first, rest = clicks[:1000], clicks[1000:].copy()
    rest["site"] = rest["site"].replace("site-03", " new site")
    rest["time"] = rest["time"].str.replace("-03-", "-04-")
    rest["topics"] = rest["topics"].str.replace("food", "cats")
    rest.loc[rest.index % 9 == 0, "bid"] = None
    trained = ffmcli.train(first, label="clicked", multi="topics=|", categorical="code", threads=1)
    whole, options = ffmcli.Learner(trained, max_features=170), {}
    expected = whole.learn(rest)
    np.testing.assert_allclose(expected[0], trained.predict(rest[:1]), rtol=1e-4)
    learner, found = ffmcli.Learner(trained, max_features=170), []
    for start in range(0, len(rest), 700):
        found.append(
            learner.learn(
                rest[start : start + 700].drop(columns="clicked"),
                labels=rest["clicked"][start : start + 700],
            )
        )
        learner = ffmcli.Learner(learner.model(), **options)
    assert np.array_equal(np.concatenate(found), expected)
    whole.save("model")
    np.testing.assert_allclose(ffmcli.load("model").predict(clicks), whole.predict(clicks), 1e-5)
    ffm("export", "model", "model.npz")
    names = set(np.load("model.npz")["feature_names"])
    assert {"new site", "cats", "2024-04-09", "2024", "(missing)"} <= names
    assert len(names) <= 170 and not names & {"3", "2024-03-09"}
    assert (
        '"site-05"' in (encoding := str(np.load("model.npz")["encoding"]))
        and "20240309" not in encoding
    )
    ffm("train", "clicks.csv", "again", "--init", "model", "--label", "clicked", status=1)
    assert ffmcli.train(rest, init="model", epochs=1).evaluate(rest)["auc"] > 0.8


def test_side_tables_weights_and_a_saved_encoding(samples):
    events = pd.read_csv("events.csv")
    ffmcli.train(events[:200], "old", label="rating", task="regression", join="users.csv")
    users = [{"user": "new", "age": "child"}]
    learner = ffmcli.Learner(encoding_from="old", join=[users])
    learner.learn(pd.concat([events] * 3), weights=[2.0] * 15_000)
    assert learner.progress["recent_rmse"] < 0.7
    model, row = learner.model(), [{"user": "new", "film": "Silent Orbit"}]
    assert model.info()["joins"][0]["rows"] == 151
    assert model.predict(row) == pytest.approx(learner.predict(row))


def days(count):
    for day in range(count):
        yield [f"{at % 2} 0:{at % 3}:1 1:{100 * (day + 1) + at % 20}:1" for at in range(200)]


@pytest.mark.parametrize(
    ("bound", "days_kept"), [({}, 5), ({"forget_after": 400}, 2), ({"max_features": 63}, 3)]
)
@pytest.mark.parametrize("as_table", [False, True])
def test_daily_training_keeps_within_its_bounds(bound, days_kept, as_table):
    model = None
    for lines in days(5):
        cells = [dict(zip("yab", line.split(), strict=True)) for line in lines]
        data, label = (cells, {"label": "y"}) if as_table else (lines, {})
        model = ffmcli.train(
            data, init=model, epochs=2, threads=2, **label, **({} if model else bound)
        )
    model.save("model")
    names = ffm("export", "model", "-", "--to", "tsv").stdout
    found = {int(line.split("\t")[1].split(":")[as_table]) for line in names.splitlines()[1:]}
    assert found == {
        0,
        1,
        2,
        *(100 * day + at for day in range(6 - days_kept, 6) for at in range(20)),
    }
    assert (b"1:100:1" in Path("model").read_bytes()) == (as_table and not bound)
    ffm("shrink", "model", "small", "--max-features", 23)
    assert ffm_json("info", "small")["features"] == 23
    np.testing.assert_allclose(ffmcli.load("small").predict(data), model.predict(data), atol=1e-3)
    ffm("shrink", "model", "small", "--min-count", 11)
    assert ffm_json("info", "small")["features"] == 3


def test_daily_training_evicts_to_keep_within_max_memory():
    def day(number):
        ids = 10**6 * number + np.arange(60_000)
        return write("day", "".join(f"{id % 2} 0:1:1 1:{id}:1\n" for id in ids.tolist()))

    flags = "-t", 1, "-k", 64, "--model", "fm", "--max-memory", "256M"
    ffm("train", day(1), "model", *flags)
    for number in (2, 3, 4):
        result = ffm("train", day(number), "model", "--init", "model", *flags)
    assert "to keep within --max-memory" in result.stderr
    assert {1, 4 * 10**6} <= (ids := kept_ids(ffmcli.load("model"))).keys() and 10**6 not in ids


def test_a_half_life_lets_a_daily_model_follow_a_change():
    def after_change(**options):
        lines = [f"{int(at % 10 < 2)} 0:{at % 7}:1" for at in range(20_000)]
        model = ffmcli.train(lines, epochs=1, threads=1, **options)
        changed = [f"{int(at % 10 < 8)} 0:{at % 7}:1" for at in range(100)]
        return ffmcli.train(changed, init=model, epochs=1, threads=1).predict(changed).mean()

    assert after_change() < 0.35 and after_change(half_life=10) > 0.6


@pytest.mark.parametrize("options", [{}, {"linear": False, "min_count": 260}])
def test_the_negative_rate_may_change_and_eval_takes_it(options):
    sampled = [line for at, line in enumerate(CLICKS) if line[0] == "1" or at % 4 == 0]
    model = ffmcli.train(CLICKS, threads=1, **options)
    learner = ffmcli.Learner(model, negative_rate=0.25)
    np.testing.assert_allclose(learner.predict(CLICKS), model.predict(CLICKS), atol=1e-5)
    learner.learn(sampled)
    for each in (learner.model(), ffmcli.train(sampled, init=model, negative_rate=0.25, threads=1)):
        assert each.evaluate(CLICKS)["calibration"] == pytest.approx(1, abs=0.08)
    weighted = [line if line[0] == "1" else f"0:4{line[1:]}" for line in sampled]
    assert model.evaluate(sampled, negative_rate=0.25) == pytest.approx(model.evaluate(weighted))
    segments = model.evaluate_by(sampled, 2, negative_rate=0.25, metric="logloss")
    assert segments == model.evaluate_by(weighted, 2, metric="logloss")


def test_partial_fit_of_a_small_batch_goes_through_a_learner(monkeypatch):
    random = np.random.default_rng(0)
    columns = np.c_[np.arange(30_000), 30_000 + random.integers(8, size=30_000)]
    X = sparse.csr_array((np.ones(60_000), columns.ravel(), np.arange(0, 60_001, 2)))
    y, fields = np.where(columns[:, 1] % 2, "yes", "no"), np.repeat([0, 1], [30_000, 8])
    estimator = FFMClassifier(epochs=1, fields=fields).fit(X[:20_000], y[:20_000])
    first, learner = estimator.model_, ffmcli.Learner(estimator.model_)
    before = first.predict(X, fields=fields)
    with monkeypatch.context() as patch:
        patch.setattr("ffmcli.sklearn.train", None)
        patch.setattr(ffmcli.Learner, "model", None)
        for part in map(slice, range(20_000, 21_000, 100), range(20_100, 21_100, 100)):
            estimator.partial_fit(X[part], y[part])
            learner.learn(X[part], labels=y[part] == "yes", fields=fields)
        expected = learner.predict(X, fields=fields)
        assert np.array_equal(estimator.predict_proba(X)[:, 1], expected)
    assert estimator.n_iter_ == 11 and estimator.model_.info()["features"] == 21_008
    assert np.array_equal(first.predict(X, fields=fields), before)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(estimator)).predict_proba(X)[:, 1], expected, rtol=1e-5
    )
    assert estimator.partial_fit(X, y).model_.info()["features"] == 30_008
    assert estimator.fit(X[:9], y[:9]).model_.info()["features"] < 20


@pytest.mark.parametrize("kind", [int, bool, float])
def test_a_small_batch_makes_nothing_as_large_as_the_matrix_is_wide(kind):
    rows, width = 20_000, 1_000_000
    X = sparse.csr_array((np.ones(rows), np.arange(rows), np.arange(rows + 1)), (rows, width))
    y = (np.arange(rows) % 2).astype(kind)
    estimator = FFMClassifier(epochs=1, fields=np.arange(width) % 3).fit(X, y)
    estimator.partial_fit(X[:50], y[:50])
    tracemalloc.start()
    estimator.partial_fit(X[:50], y[:50])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < width / 4
    with pytest.raises(ffmcli.DataError, match="not among the classes"):
        estimator.partial_fit(X[:50], np.full(50, 2))


def test_partial_fit_of_a_small_frame():
    frame = pd.DataFrame(
        {"user": [f"u{at // 2}" for at in range(24_000)], "kind": ["a", "b"] * 12_000}
    )
    estimator = FMRegressor(epochs=1).fit(frame, (frame["kind"] == "a") * 1.0)
    new = pd.DataFrame({"user": "new", "kind": ["a", "c"] * 20})
    for _ in range(5):
        estimator.partial_fit(new, [1.0, 3.0] * 20, sample_weight=[1, 2] * 20)
    assert estimator._learner and estimator.predict(new[:2]) == pytest.approx([1, 3], abs=0.3)
    estimator.save("model")
    assert ffmcli.load("model").predict(new) == pytest.approx(estimator.predict(new), abs=1e-5)


def test_refusals(samples):
    assert "classes" in refusal("learn", "tr.ffm", "model", "--task", "multiclass", status=2)
    assert "train on some" in refusal("learn", "clicks.csv", "model", status=2)
    assert "all rows at once" in refusal("learn", "tr.ffm", "model", "--solver", "mcmc")
    assert "not a time" in refusal("learn", "tr.ffm", "model", "--half-life", "7d", status=2)
    assert "such as 5000" in refusal("learn", "tr.ffm", "model", "--max-features", "lots", status=2)
    assert "no row has a label" in refusal("learn", "-", "model", stdin="0:1:1\n")
    assert "fields are missing" in refusal("learn", "-", "model", stdin="1 1:1\n")
    assert not Path("model").exists()
    with pytest.raises(ffmcli.OptionError, match="epochs"):
        ffmcli.Learner(epochs=3)
