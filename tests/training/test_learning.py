"""Whether models learn what is there to learn."""

import numpy as np
import pytest
from helpers import (
    SAMPLES,
    Log,
    ffm_json,
    fit,
    log_loss,
    read_rows,
    scores,
    sigmoid,
    write,
    write_rows,
)
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import ffmcli
from ffmcli.util.errors import TrainingError

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


def dense_rows(matrix):
    return [[(at, at, value) for at, value in enumerate(row) if value] for row in matrix]


def test_fm_fits_four_rows_exactly():
    rows = dense_rows([[1, 0, 1], [1, 1, 0], [0, 1, 1], [1, 1, 1]])
    data = write_rows("data", [1, 2, 3, 4], rows)
    model = fit(data, model="fm", task="regression", factors=2, epochs=2000, l2=0)
    np.testing.assert_allclose(scores(model, data), [1, 2, 3, 4], atol=0.01)


def test_matrix_factorization_is_a_dot_product():
    options = {"model": "fm", "task": "regression", "linear": False, "norm": False}
    model = fit(SAMPLES / "ratings-tr.ffm", **options, epochs=30)
    vectors = dict(zip(model.vocabulary.ids.tolist(), model.weights.vectors[:, 0, 0], strict=True))
    ratings, rows = read_rows(SAMPLES / "ratings-te.ffm")
    products = np.array([vectors[user] @ vectors[film] for (_, user, _), (_, film, _) in rows])
    np.testing.assert_allclose(scores(model, SAMPLES / "ratings-te.ffm"), products, rtol=1e-5)
    assert np.sqrt(np.mean((products - ratings) ** 2)) < 0.75 * ratings.std()


def test_ffm_beats_fm_beats_linear_on_field_aware_pairs():
    random = np.random.default_rng(0)
    ids = random.integers(12, size=(24_000, 5)) + 12 * np.arange(5)
    vectors = random.normal(0, 0.8, (60, 5, 2))
    score = sum(
        (vectors[ids[:, f], g] * vectors[ids[:, g], f]).sum(axis=1)
        for f in range(5)
        for g in range(f)
    )
    labels = random.logistic(size=len(ids)) < score
    rows = [[(field, id, 1) for field, id in enumerate(row)] for row in ids]
    write_rows("train", labels[:20_000], rows[:20_000])
    write_rows("test", labels[20_000:], rows[20_000:])
    ffm, fm, linear = (log_loss(fit("train", model=m), "test") for m in ("ffm", "fm", "linear"))
    assert ffm + 0.02 < fm < linear - 0.02


def test_fm_on_breast_cancer():
    features, labels = load_breast_cancer(return_X_y=True)
    results = []
    for seed in range(8):
        train, test, train_labels, test_labels = train_test_split(
            scale(features), labels, test_size=0.1, random_state=seed
        )
        model = fit(write_rows("train", train_labels, dense_rows(train)), model="fm")
        score = scores(model, write_rows("test", test_labels, dense_rows(test)))
        results.append([np.mean((score > 0) == test_labels), roc_auc_score(test_labels, score)])
    accuracy, auc = np.mean(results, axis=0)
    assert accuracy >= 0.95
    assert auc >= 0.98


@pytest.mark.parametrize("solver", ["adagrad", "sgd"])
@pytest.mark.parametrize(("factor", "shift"), [(1e5, 3e5), (1e-6, 0), (1, 1e9)])
def test_regression_is_the_same_at_any_scale(factor, shift, solver):
    ratings, rows = read_rows(SAMPLES / "ratings-tr.ffm")
    options = {"model": "fm", "task": "regression", "epochs": 5, "solver": solver}
    plain = scores(fit(SAMPLES / "ratings-tr.ffm", **options), SAMPLES / "ratings-tr.ffm")
    data = write_rows("prices", ratings * factor + shift, rows)
    np.testing.assert_allclose(
        (scores(fit(data, **options), data) - shift) / factor, plain, atol=0.02
    )


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1:1 0:1:1\n0:3 0:1:1\n", {}, 0.25),
        ("1 0:1:1\n0 0:1:1\n", {"weights": "weights"}, 0.25),
        ("1 0:1:1\n0 0:1:1\n", {"pos_weight": 3}, 0.75),
        ("1 0:1:1\n0 0:1:1\n", {"negative_rate": 0.1}, 1 / 11),
        ("0.3 0:1:1\n", {}, 0.3),
    ],
)
def test_weights_move_the_probability(text, options, expected):
    write("weights", "1\n3\n" * 20)
    model = fit(write("data", text * 20), epochs=100, **options)
    assert sigmoid(scores(model, write("row", "0:1:1\n"))) == pytest.approx(expected, abs=0.01)


def test_multiclass_on_iris():
    features, labels = load_iris(return_X_y=True)
    data = write_rows("iris", 10 * labels - 10, dense_rows(scale(features)))
    model = fit(data, task="multiclass", norm=False, epochs=50)
    assert model.settings.classes == (-10, 0, 10)
    assert np.mean(scores(model, data).argmax(axis=1) == labels) > 0.94


def test_auto_stop_keeps_the_best_epoch():
    log, valid = Log(), SAMPLES / "te.ffm"
    model = fit(SAMPLES / "tr.ffm", valid, log, auto_stop=True, epochs=100, patience=2)
    losses = [epoch.validation["logloss"] for epoch in log.epochs]
    assert model.epochs == np.argmin(losses) + 1 == len(losses) - 2
    assert log_loss(model, valid) == pytest.approx(min(losses), abs=1e-9)


def test_without_auto_stop_every_epoch_runs():
    assert fit(SAMPLES / "tr.ffm", SAMPLES / "te.ffm", epochs=40).epochs == 40


def test_divergence_is_an_error_with_advice():
    with pytest.raises(TrainingError, match=r"diverged.*smaller -r"):
        fit(SAMPLES / "tr.ffm", solver="sgd", learning_rate=1e4, norm=False)


def test_large_ids_and_gaps_take_no_memory():
    data = write("data", f"1 0:{2**64 - 1}:1 9000000:0:1\n0 0:{2**64 - 2}:1 9000000:0:1\n")
    model = fit(data, epochs=50)
    assert model.weights.vectors.shape == (3, 1, 2, 4)
    first, second = scores(model, data)
    assert first > 0 > second


def test_unseen_features_and_fields_add_nothing():
    model, log = fit(SAMPLES / "tr.ffm", norm=False, epochs=1), Log()
    text = "1 0:1:1 1:31:1\n1 0:1:1 1:31:1 2:999:1 77:50:1\n1\n"
    known, with_unseen, empty = scores(model, write("data", text), log)
    assert known == with_unseen
    assert empty == model.weights.bias[0]
    assert log.notes == ["2 of 6 entries (33.3%) were unseen in training"]
    scores(model, write("data", "1 0:777:1\n"), log)
    assert "numbered like the training data" in log.warnings[0]


@pytest.mark.parametrize("entry", ["0:{}:1", "{}:1"])
def test_min_count_pools_rare_and_unseen_features(entry):
    lines = [f"1 {entry.format(id)}\n" for id in range(10, 60)] + [f"0 {entry.format(1)}\n"] * 150
    data = write("data", "".join(lines))
    rows = write("rows", "".join(f"1 {entry.format(id)}\n" for id in (10, 5000, 1)))
    model = fit(data, model="fm", min_count=2)
    assert len(model.vocabulary) == 2
    rare, unseen, frequent = scores(model, rows)
    assert rare == unseen > 0 > frequent
    with pytest.raises(TrainingError, match=r"worse than a constant .* --unseen pool"):
        fit(data, model="fm", min_count=2, unseen="mean")


@pytest.mark.parametrize("options", [{}, {"average": True}, {"auto_stop": True, "threads": 2}])
def test_an_unseen_item_is_rated_by_its_genre_and_not_as_a_rare_item(options):
    random = np.random.default_rng(0)
    items = np.append(random.integers(20, size=4000), np.arange(100, 400))
    ratings = 3 + items % 2 - 2 * (items >= 100) + random.normal(0, 0.1, len(items))
    lines = (f"{r},i{i},g{i % 2}\n" for r, i in zip(ratings, items, strict=True))
    data = write("data.csv", "rating,item,genre\n" + "".join(lines))
    model = fit(data, label="rating", task="regression", model="linear", unseen="mean", **options)
    even, odd = scores(model, write("new.csv", "item,genre\nnew,g0\nnew,g1\n"))
    assert (even + odd) / 2 == pytest.approx(ratings.mean(), abs=0.05)
    assert odd - even > 0.7


def test_average_is_the_mean_of_sixteen_points():
    """All rows are the same, so their order does not matter."""
    options = {"model": "fm", "task": "regression", "linear": False, "norm": False}
    data = write("data", "1 0:1:1 1:2:1\n" * 48)
    options |= {"solver": "sgd", "learning_rate": 0.01, "l2": 0, "epochs": 1}
    start = fit(data, **options | {"learning_rate": 1e-30}).weights.vectors[:, 0, 0].astype(float)
    (a, b), points = start, []
    for _ in range(48):
        error = a @ b - 1
        a, b = a - 0.01 * error * b, b - 0.01 * error * a
        points.append([a, b])
    averaged = fit(data, **options, average=True).weights.vectors[:, 0, 0]
    np.testing.assert_allclose(averaged, np.mean(points[2::3], axis=0), atol=1e-5)


def test_held_out_negatives_count_as_unsampled():
    data, log = write("data", "1 0:1:1\n0 0:1:1\n" * 5000), Log()
    fit(
        data, log=log, negative_rate=0.1, valid_fraction=0.5, metric=["calibration"], epochs=2, l2=0
    )
    assert log.epochs[-1].validation["calibration"] == pytest.approx(1, abs=0.05)
    fit(data, data, log, negative_rate=0.1, metric=["calibration"], epochs=2, l2=0)
    assert log.epochs[-1].validation["calibration"] == pytest.approx(2 / 11, abs=0.01)
    folds = ffm_json(
        "cv", "--negative-rate", 0.1, "--metric", "calibration", "-t", 2, "-l", 0, data
    )
    assert folds["calibration"]["mean"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("training", "validation"), [("ffm", "svm"), ("svm", "ffm")])
def test_validation_rows_of_another_form_score_as_predict_does(training, validation):
    random, log = np.random.default_rng(0), Log()
    ids = random.integers(300, size=(100, 40))
    for form, entry, width in (("ffm", "{0}:{1}:1", 5), ("svm", "{1}:1", 40)):
        rows = (" ".join(entry.format(id % 2, id) for id in row[:width]) for row in ids)
        write(form, "".join(f"{at % 2} {row}\n" for at, row in enumerate(rows)))
    model = fit(training, validation, log, model="fm", epochs=2)
    score = scores(model, validation)
    loss = np.mean(np.logaddexp(0, score) - np.arange(100) % 2 * score)
    assert log.epochs[-1].validation["logloss"] == pytest.approx(loss)


FROZEN = {"epochs": 1, "learning_rate": 1e-12}


def labelled(labels, entries="0:1:1"):
    return write("data", "".join(f"{label} {entries}\n" for label in labels))


@pytest.mark.parametrize("model", ["fm", "ffm"])
def test_an_unseen_value_pairs_as_its_fields_mean_does(model):
    """A score is linear in one feature's weights, so their mean gives the scores' mean."""
    rare = "".join(f"1 0:{id}:1 1:5:1\n" for id in range(10, 30))
    data = write("data", rare + "0 0:1:1 1:5:1\n" * 50 + "1 0:2:1 1:5:1\n" * 30)
    rows = write("rows", "0:99:1 1:5:1\n0:1:1 1:5:1\n0:2:1 1:5:1\n")
    own = scores(fit(data, model=model, min_count=2), rows)
    unseen = scores(fit(data, model=model, min_count=2, unseen="mean"), rows)[0]
    assert unseen == pytest.approx(own @ [0.2, 0.5, 0.3], abs=1e-5)


def test_a_time_column_predicts_with_its_own_pool():
    common = "0,2024-01-01 01:00\n0,2024-01-01 02:00\n" * 20
    rare = "".join(f"1,2024-01-01 {hour}:00\n" for hour in range(10, 20))
    data, row = write("d.csv", "y,when\n" + common + rare), [{"when": "2024-01-01 23:00"}]
    by_default, by_pool = (
        ffmcli.train(data, label="y", threads=1, **options).predict(row)
        for options in ({}, {"unseen": "pool"})
    )
    assert by_default == by_pool


def test_each_epoch_has_its_own_order():
    """At this rate each step fits its row exactly, so the model predicts the last row's label."""
    options = {"model": "linear", "solver": "sgd", "learning_rate": 0.5, "l2": 0}
    data, row = labelled(range(40)), write("row", "0:1:1\n")
    last = [scores(fit(data, task="regression", epochs=n, **options), row) for n in (1, 2, 3)]
    np.testing.assert_allclose(last, np.round(last), atol=0.01)
    assert len(set(np.round(last))) == 3


def test_an_epochs_training_loss_in_regression_is_the_rmse():
    model = ffmcli.train(labelled([0, 6] * 10), task="regression", **FROZEN)
    assert model.history[0]["train_rmse"] == pytest.approx(3)


def test_without_a_bias_the_targets_scale_is_its_root_mean_square():
    model = fit(labelled([1, 7], "0:1:1 1:2:1"), task="regression", linear=False, epochs=1)
    assert model.settings.target_scale == pytest.approx(5)


def test_the_starting_bias_counts_the_weight_of_positives():
    model = fit(labelled([1, 0, 0, 0]), pos_weight=6, **FROZEN)
    assert sigmoid(scores(model, write("row", "0:1:1\n"))) == pytest.approx(6 / 9)
