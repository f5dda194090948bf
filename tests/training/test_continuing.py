"""--init and --checkpoint."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ROOT,
    SAMPLES,
    Log,
    ffm,
    ffm_json,
    fit,
    learned_bytes,
    log_loss,
    refusal,
    run,
    scores,
    sigmoid,
    start,
    write,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import ffmcli
from ffmcli.model_io import model_file
from ffmcli.model_io.tensors import tensors_of
from ffmcli.rows import rare_counts
from ffmcli.sklearn import FMRegressor

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"
RELEASED = ROOT / "tests/released/0.1.0/files"
TRAIN = SAMPLES / "tr.ffm"


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--model fm --accumulators feature --min-count 250",
        "--solver sgd --task regression -r 0.01",
        "--task multiclass --valid-fraction 0.2",
        "--average",
        "--average --min-count 250 --task regression",
    ],
)
def test_two_epochs_and_two_more_equal_four(flags):
    ffm("train", "-s", 1, "-t", 4, *flags.split(), TRAIN, "whole")
    ffm("train", "-s", 1, "-t", 2, *flags.split(), TRAIN, "halves")
    again = flags.split()[2:] if "valid" in flags else []
    ffm("train", "-s", 1, "-t", 2, *again, "--init", "halves", TRAIN, "halves")
    assert learned_bytes("whole") == learned_bytes("halves")


def test_new_features_and_fields_are_learned():
    old, log = fit(write("monday", "1 0:1:1 1:5:1\n0 0:2:1 1:5:1\n" * 50)), Log()
    new = fit(write("tuesday", "1 0:3:1 7:9:1\n0 0:4:1 7:9:1\n" * 50), log=log, old=old)
    assert "added 3 new features and 1 new field" in log.notes[1]
    assert new.epochs == 15 + 4  # half of all rows are new
    for day in ("monday", "tuesday"):
        positive, negative = scores(new, day)[:2]
        assert positive > 0.5
        assert negative < -0.5


def test_conflicting_options_are_refused(click_model):
    message = refusal("train", "--init", click_model, "-k", 8, TRAIN, "new", status=2)
    assert "-k 8 conflicts" in message
    assert "-k 4" in message


def test_a_libffm_model_can_be_continued():
    run("ffm-train", "-t", 3, "-k", 5, TRAIN, "old")
    ffm("train", "--init", "old", "-t", 1, "-r", 1e-9, TRAIN, "new")
    old, new = (ffm("predict", SAMPLES / "te.ffm", name).stdout.split() for name in ("old", "new"))
    np.testing.assert_allclose(np.array(new, float), np.array(old, float), atol=2e-6)


def test_a_killed_run_continues_from_its_checkpoint():
    with start("train", "-s", 1, "-t", 10**6, "--checkpoint", "saved", TRAIN, "model") as process:
        for _ in range(3):
            process.stdout.readline()
        process.kill()
    epochs = ffm_json("info", "saved")["epochs"]
    ffm("train", "-s", 1, "-t", 1, "--init", "saved", TRAIN, "continued")
    ffm("train", "-s", 1, "-t", epochs + 1, TRAIN, "whole")
    assert learned_bytes("continued") == learned_bytes("whole")


def test_resuming_on_a_table_counts_nothing_twice():
    flags = "--label", "clicked", "--multi", "topics=|", "--categorical", "bid", "-s", 1
    ffm("train", "-t", 4, *flags, SAMPLES / "clicks.csv", "whole")
    ffm("train", "-t", 2, *flags, SAMPLES / "clicks.csv", "halves")
    ffm("train", "-t", 2, "-s", 1, "--init", "halves", SAMPLES / "clicks.csv", "halves")
    assert learned_bytes("whole") == learned_bytes("halves")


def test_the_kept_epoch_of_an_averaged_model_resumes_exactly():
    options = {"average": True, "min_count": 250, "learning_rate": 2, "l2": 0}
    stopped = fit(TRAIN, SAMPLES / "te.ffm", auto_stop=True, epochs=50, **options)
    assert stopped.epochs < 40
    same = fit(TRAIN, epochs=stopped.epochs, **options)
    assert np.array_equal(stopped.weights.vectors, same.weights.vectors)
    resumed, whole = fit(TRAIN, old=stopped, epochs=1), fit(TRAIN, old=same, epochs=1)
    assert np.array_equal(resumed.weights.vectors, whole.weights.vectors)


@pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
@pytest.mark.parametrize("table", [False, True])
@settings(max_examples=20)
@given(days=st.lists(st.lists(st.integers(0, 9), max_size=8), min_size=1, max_size=4))
def test_a_value_gets_a_feature_once_its_counts_add_up(table, days):
    model, seen = None, []
    for number, day in enumerate(days):
        ids = day + [50] * (3 + number + sum(map(len, days[:number])) + 9 * number)
        rows = [{"y": at % 2, "u": f"u{id}"} for at, id in enumerate(ids)]
        data = rows if table else [f"{row['y']} u:{row['u']}:1" for row in rows]
        options = {"label": "y"} if table else {"names": True}
        ffmcli.train(data, "model", init=model, min_count=3, epochs=1, threads=1, **options)
        model, seen = ffmcli.load("model"), seen + ids
    pooled = model.predict([{"u": "new"}] if table else ["u:new:1"], raw=True)
    probes = [{"u": f"u{id}"} if table else f"u:u{id}:1" for id in range(10)]
    has_own = model.predict(probes, raw=True) != pooled
    assert has_own.tolist() == [seen.count(id) >= 3 for id in range(10)]


def test_rare_counts_keep_the_highest_and_the_latest(monkeypatch):
    monkeypatch.setattr(rare_counts, "CAPACITY", 4)
    counts = rare_counts.RareCounts()
    for day in ({1: 2, 2: 4, 3: 3, 4: 2}, {5: 1, 6: 1, 7: 1}):
        keys = np.array(list(day), np.uint64)
        counts = counts.updated(keys, keys, np.array(list(day.values())))
    assert dict(zip(counts.keys.tolist(), counts.counts.tolist(), strict=True)) == {
        5: 1, 6: 1, 2: 4, 3: 3,
    }  # fmt: skip


@pytest.mark.filterwarnings("ignore")
def test_a_time_part_that_varies_only_between_days_is_learned():
    model = None
    for day in [*range(1, 22)]:
        times = pd.date_range(f"2024-01-{day}", periods=48, freq="30min")
        frame = pd.DataFrame({"when": times, "y": 1.0 * (times.weekday > 4) + times.hour / 99})
        model = ffmcli.train(frame, init=model, label="y", task="regression", epochs=2, threads=1)
    later = pd.DataFrame({"when": pd.date_range("2024-01-22 12:00", periods=7, freq="D")})
    predicted = model.predict(later)
    assert predicted[5:].min() > predicted[:5].max() + 0.1
    assert b"weekday 6" in model._model.encoding.text
    assert b"year" not in model._model.encoding.text


@pytest.mark.parametrize(("first", "factor"), [(1, 1e5), (1, 1e-6), (20, 1e4)])
def test_the_targets_scale_follows_all_batches(first, factor):
    random = np.random.default_rng(0)
    X = np.eye(8)[random.integers(8, size=3000)]
    y = X @ random.normal(size=8) * factor
    y[:first] *= 1e-4
    estimator = FMRegressor().partial_fit(X[:first], y[:first])
    for at in range(first, 3000, 500):
        estimator.partial_fit(X[at : at + 500], y[at : at + 500])
    assert estimator.model_.info()["target_scale"] == pytest.approx(y.std())
    assert estimator.score(X[first:], y[first:]) > 0.95


def test_the_same_features_with_other_labels_are_new_data():
    rows = "{} 0:1:1\n{} 0:2:1\n" * 20
    old = fit(write("old", rows.format(*[0, 2] * 20)), task="regression", epochs=1)
    new = fit(write("new", rows.format(*[0, 200] * 20)), old=old, epochs=1)
    assert new.settings.target_scale == pytest.approx(np.std([0, 2, 0, 200]))
    assert new.vocabulary.counts.tolist() == [40, 40]


def test_ids_that_a_borrowed_encoding_trained_keep_their_meaning():
    first = write("a.csv", "y,u,i\n" + "0,a,x\n1,b,x\n0,a,y\n1,b,y\n" * 25)
    ffm("train", "--label", "y", first, "lender")
    second = write("b.csv", "y,u,i\n" + "1,new,x\n0,a,x\n" * 200)
    borrower = fit(second, encoding_from="lender")
    third = write("c.csv", "y,u,i\n" + "0,a,fresh\n1,a,fresh\n" * 2)
    grown = fit(third, old=borrower, epochs=1, learning_rate=1e-9)
    rows = write("rows.csv", "u,i\nnew,x\na,x\n")
    np.testing.assert_allclose(scores(grown, rows), scores(borrower, rows), atol=1e-6)
    assert len(grown.vocabulary) == len(borrower.vocabulary) + 1


@pytest.mark.parametrize("flags", ["", "--average --min-count 250", "-s 2 --max-memory 8M"])
def test_a_bad_day_leaves_the_model_as_it_was(flags):
    ffm("train", *flags.split(), TRAIN, "model")
    before = Path("model").read_bytes()
    day = write(
        "day", "".join(f"{1 - int(line[0])}{line[1:-1]} 9:999:1\n" for line in TRAIN.open())
    )
    words = "--init", "model", "--auto-stop", "-p", SAMPLES / "te.ffm", *flags.split()
    result = ffm("train", *words, "--checkpoint", "last", day, "model")
    assert "no epoch beat the model being continued" in result.stderr
    assert len(result.stdout.splitlines()) == 1 + 3
    assert Path("model").read_bytes() == Path("last").read_bytes() == before


def test_a_good_day_replaces_the_model():
    old, log = fit(TRAIN, epochs=1), Log()
    new = fit(TRAIN, SAMPLES / "te.ffm", log, old, auto_stop=True)
    assert log_loss(new, SAMPLES / "te.ffm") < log_loss(old, SAMPLES / "te.ffm")
    assert log.warnings == []


@pytest.mark.parametrize("kind", ["text", "table"])
def test_the_model_to_beat_is_measured_as_eval_measures_it(kind):
    """The new data brings new values, fields and parts of a time, which the old model lacks."""
    if kind == "text":
        old = fit(write("old", "".join(TRAIN.open().readlines()[:60])), min_count=3, average=True)
        lines = TRAIN.read_text().splitlines()
        new, options = write("new", "".join(f"{line} 9:999:1\n" for line in lines)), {}
    else:
        frame = pd.read_csv(SAMPLES / "clicks.csv")
        frame[frame.time < "2024-03-02"].to_csv("old.csv", index=False)
        old = fit("old.csv", label="clicked", ignore="id,country", multi="topics=|")
        new, options = SAMPLES / "clicks.csv", {"columns": "country"}
    fit(new, new, log := Log(), old, auto_stop=True, epochs=1, **options)
    expected = ffmcli.Model(old).evaluate(new, metric="logloss")["logloss"]
    assert f"the model to beat has logloss = {expected:.5f}" in log.notes


FROZEN = {"epochs": 1, "learning_rate": 1e-12}


def labelled(labels, entries="0:1:1"):
    return write("data", "".join(f"{label} {entries}\n" for label in labels))


def flipped(path):
    lines = path.read_text().splitlines(keepends=True)
    return write("flipped", "".join(f"{1 - int(line[0])}{line[1:]}" for line in lines))


def as_released(model):
    """Loaded from a file that says nothing of the labels, as those of 0.1.0."""
    description = model_file.description_of(model)
    del description["labels"]
    tensors = {name: tensor.array for name, tensor in tensors_of(model).items()}
    tensors["feature_counts"] = tensors["feature_counts"].astype(np.uint64)
    tensors.pop("last_seen", None)
    return model_file.assemble(json.loads(json.dumps(description)), tensors)


def counts_of(model):
    return dict(zip(model.vocabulary.ids.tolist(), model.vocabulary.counts.tolist(), strict=True))


@pytest.mark.parametrize("linear", [True, False])
def test_a_released_model_of_heavy_rows_still_learns(linear):
    """The release kept no labels, and its accumulators grew with the square of a row's weight."""
    model, data = fit(TRAIN, epochs=3, linear=linear, l2=2e-4), flipped(TRAIN)
    heavy = {name: 1 + (sums - 1) * 1000**2 for name, sums in vars(model.accumulators).items()}
    released = as_released(replace(model, accumulators=replace(model.accumulators, **heavy)))
    before, weights = log_loss(model, data), write("weights", "1000\n" * 5000)
    light_gain, heavy_gain = (
        before - log_loss(fit(data, old=old, epochs=3, weights=weights), data)
        for old in (model, released)
    )
    assert heavy_gain == pytest.approx(light_gain, rel=0.3)
    assert light_gain > 0


def test_accumulators_follow_the_targets_scale():
    old = fit(labelled([0, 2] * 20), task="regression", epochs=1)
    new = fit(labelled([0, 20] * 20, "0:2:1"), old=old, epochs=1)
    before, after = (
        model.accumulators.linear[model.vocabulary.ids == 1].item() - 1 for model in (old, new)
    )
    assert after == pytest.approx(before / np.var([0, 2, 0, 20]), rel=1e-4)


def test_vectors_keep_their_fields_when_a_new_field_comes_first():
    rows = write("rows", "1 5:1:1 6:3:1\n0 5:2:1 6:3:1\n0 5:1:1 6:4:1\n1 5:2:1 6:4:1\n" * 20)
    old = fit(rows)
    new = fit(labelled([0, 1], "0:9:1 5:1:1"), old=old, **FROZEN)
    np.testing.assert_allclose(scores(new, rows), scores(old, rows), atol=1e-6)


def test_the_same_features_in_other_numbers_are_new_data():
    old = fit(write("old", "1 0:1:1\n0 0:2:1\n"), epochs=1)
    new = fit(write("new", "1 0:1:1\n0 0:2:1\n" * 2), old=old, epochs=1)
    assert counts_of(new) == {1: 3, 2: 3}


def test_repeating_a_day_keeps_the_counts_of_earlier_days():
    model, has_feature = None, []
    for rows in (4, 5, 5, 6):
        day = write("day", "1 0:7:1\n" + "0 0:1:1\n" * rows)
        model = fit(day, old=model, min_count=3, epochs=1)
        has_feature.append(7 in counts_of(model))
    assert has_feature == [False, False, False, True]


def test_a_released_models_scale_counts_for_its_rows():
    first, second = [0, 10] * 30, [20, 24] * 10
    released = as_released(fit(labelled(first), task="regression", **FROZEN))
    new = fit(labelled(second), old=released, epochs=1)
    assert new.settings.target_scale == pytest.approx(np.std(first + second))


@pytest.mark.parametrize("name", ["ffm.model", "pools.model"])
def test_a_released_models_own_data_is_not_counted_again(name):
    old = ffmcli.load(RELEASED / name)._model
    assert counts_of(fit(RELEASED / "binary-train.ffm", old=old, epochs=1)) == counts_of(old)


def test_a_new_features_count_includes_its_days_in_the_pool():
    old = fit(write("old", "1 0:7:1\n" * 2 + "0 0:1:1\n" * 3), min_count=3, epochs=1)
    new = fit(write("new", "1 0:7:1\n0 0:1:1\n"), old=old, epochs=1)
    assert (counts_of(new)[7], counts_of(new)[1]) == (3, 4)


def test_a_days_mean_weight_does_not_count_in_the_targets_scale():
    old = fit(labelled(["0:1000", "2:1000"]), task="regression", epochs=1)
    new = fit(labelled([10, 30]), old=old, epochs=1)
    assert new.settings.target_scale == pytest.approx(np.std([0, 2, 10, 30]))


def test_a_model_that_saw_one_label_starts_afresh():
    old = fit(labelled([0] * 40))
    new = fit(labelled([1] * 40), old=old, **FROZEN)
    assert sigmoid(scores(new, write("row", "0:1:1\n"))) == pytest.approx(0.5)


def test_a_day_of_one_label_does_not_make_a_released_model_start_afresh():
    model = released = as_released(fit(TRAIN, epochs=2))
    for labels in ([0, 0], [0, 1]):
        model = fit(labelled(labels), old=model, **FROZEN)
    np.testing.assert_allclose(scores(model, TEST), scores(released, TEST), atol=1e-6)


def test_each_column_counts_a_value_on_its_own():
    options = {"label": "y", "min_count": 3, "epochs": 1}
    common = "0,p,p\n" * 3
    old = fit(write("old.csv", "y,a,b\n" + common + "1,x,q\n1,x,r\n"), **options)
    new = fit(write("new.csv", "y,a,b\n" + common + "1,s,x\n"), old=old, **options)
    assert len(new.vocabulary) == len(old.vocabulary) == 4


def test_one_wild_label_does_not_undo_a_model():
    ratings, test = SAMPLES / "ratings-tr.ffm", SAMPLES / "ratings-te.ffm"
    old, log = fit(ratings, task="regression", model="fm"), Log()
    lines = ratings.read_text().splitlines(True)[:500]
    day = write("day", "".join(lines) + "9999 " + lines[0].partition(" ")[2])
    with pytest.raises(ffmcli.DataError, match="day:501: the label 9999 is far"):
        fit(day, old=old)
    new = fit(day, None, log, old, on_error="skip")
    before, after = (ffmcli.Model(model).evaluate(test)["rmse"] for model in (old, new))
    assert after < 1.1 * before
    assert new.settings.target_scale == pytest.approx(old.settings.target_scale, rel=0.05)
    assert "skipped 1 row" in log.warnings[0]


def test_a_matrixs_new_columns_need_their_fields():
    old = ffmcli.train(np.eye(2), labels=[0, 1], fields=[0, 1])
    with pytest.raises(ffmcli.DataError, match="pass fields="):
        ffmcli.train(np.eye(3), labels=[0, 1, 1], init=old)
