"""Row weights of any size, and the warnings for models that cannot be good."""

import numpy as np
import pytest
from helpers import SAMPLES, Log, ffm, fit, scores, write

from ffmcli.sklearn import FMClassifier

TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"


@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "sgd"}, {"task": "regression", "model": "fm"}, {"task": "multiclass"}],
)
@pytest.mark.parametrize("factor", [2e-4, 1e12])
def test_a_constant_factor_in_the_weights_changes_nothing(options, factor):
    weights, results = np.random.default_rng(0).choice([0, 1, 2, 5], 5000), []
    for scaled in (weights, weights * factor):
        np.savetxt("weights", scaled)
        first = fit(TRAIN, weights="weights", epochs=2, **options)
        results.append(scores(fit(TRAIN, old=first, weights="weights", epochs=1), TEST))
    np.testing.assert_allclose(*results, atol=2e-3)


def test_rows_of_weight_zero_do_not_change_the_mean_weight():
    plain = write("plain", "1 0:1:1 1:2:1\n" * 10)
    padded = write("padded", "1:0.003 0:1:1 1:2:1\n" * 10 + "1:0 0:1:1 1:2:1\n" * 90)
    first, second = (fit(data, linear=False, epochs=1, l2=0) for data in (plain, padded))
    assert np.array_equal(first.weights.vectors, second.weights.vectors)


def test_a_batchs_weights_count_against_earlier_batches():
    estimator, X = FMClassifier(), np.ones((20, 1))
    for _ in range(100):
        for label, weight in ((1, 1e-3), (0, 3e-3)):
            estimator.partial_fit(X[:2], [label] * 2, [0, 1], sample_weight=[weight] * 2)
    assert estimator.predict_proba(X)[0, 1] == pytest.approx(0.25, abs=0.03)


def warnings_of(data, valid=None, **options):
    fit(data, valid, log := Log(), **options)
    return " ".join(log.warnings)


@pytest.mark.parametrize(
    ("task", "options", "constant"),
    [
        ("binary", {}, "0.562335"),
        ("binary", {"pos_weight": 3}, "0.693147"),
        ("binary", {"negative_rate": 1 / 3}, "0.325083"),
        ("regression", {}, "0.433013"),
        ("multiclass", {}, "0.562335"),
    ],
)
def test_a_model_that_is_no_better_than_a_constant_gets_a_warning(task, options, constant):
    useless = write("useless", "1 0:1:1\n0 0:1:1\n0 0:1:1\n0 0:1:1\n" * 50)
    assert f"the constant's is {constant}" in warnings_of(useless, task=task, **options)
    assert warnings_of(TRAIN, task=task, **options) == ""


def test_validation_decides_whether_a_model_beats_a_constant():
    flipped = "".join(f"{1 - int(row[0])}{row[1:]}" for row in TEST.read_text().splitlines(True))
    assert "on the validation rows" in warnings_of(TRAIN, write("flipped", flipped), metric="auc")
    tuned = ffm("tune", "--trials", 1, "-p", "flipped", TRAIN, "model")
    assert "no better than a constant" in tuned.stderr


def test_weights_with_a_heavy_tail_train_and_get_a_warning():
    np.savetxt("weights", 1 / np.arange(1, 5001))
    assert "5,000 rows count as about 50;" in warnings_of(TRAIN, weights="weights", epochs=1)
    np.savetxt("weights", np.where(np.arange(5000) < 500, 1e6, 1))
    assert "count as about" not in warnings_of(TRAIN, weights="weights", epochs=1)
