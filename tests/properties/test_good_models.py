"""Every kind of model finds the signal, and its predictions are right on average."""

import numpy as np
import pandas as pd
import pytest
from populations import (
    KINDS,
    POPULATIONS,
    Sample,
    as_targets,
    crossed,
    data_of,
    draw,
    share_learned,
    task_of,
    train,
)

import ffmcli
from ffmcli.sklearn import FFMClassifier, FFMRegressor, FMClassifier, FMRegressor

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
# Of the way from a constant to the truth. Over half of the signal is in the pairs.
LEAST_SHARE, LEAST_LINEAR_SHARE = 0.65, 0.3
MOST_BIAS = 0.09  # in standard deviations of the labels


def assert_good(task, rows, predictions, best, least_share=LEAST_SHARE, most_bias=MOST_BIAS):
    assert share_learned(task, predictions, best) > least_share
    bias = (predictions - best).mean(axis=0) / as_targets(task, rows.labels).std(axis=0)
    assert np.abs(bias).max() < most_bias
    # The truth's slope on the predictions is below 1 if they are too bold, and above if too timid.
    centred = predictions - predictions.mean(axis=0)
    assert 0.8 < (centred * best).sum() / (centred**2).sum() < 1.4


@pytest.mark.parametrize(("population", "kind", "form"), crossed(POPULATIONS))
def test_a_model_is_calibrated_and_beats_a_constant(kind, form, population):
    task = task_of(kind)
    training, test, best = draw(population, task)
    predictions = train(data_of(training, form), kind, form).predict(data_of(test, form))
    least_share = LEAST_LINEAR_SHARE if kind == "linear" else LEAST_SHARE
    most_bias = (
        2 * MOST_BIAS if kind == "sgd" else MOST_BIAS
    )  # its steps never shrink, so its last ones show
    assert_good(task, test, predictions, best, least_share, most_bias)


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("kind", ["16-bit", "fm-regression", "multiclass"])
@pytest.mark.parametrize("start", ["new", "trained"])
def test_so_does_a_streamed_model(start, kind, population):
    task = task_of(kind)
    training, test, best = draw(population, task)
    lines = training.lines
    if start == "trained":
        learner = ffmcli.Learner(train(lines[:3000], kind, "text"))
        learner.learn(lines[3000:])
    else:
        learner = ffmcli.Learner(classes=range(3) if task == "multiclass" else (), **KINDS[kind])
        learner.learn(lines)
    predictions = learner.predict(test.lines)
    # One pass finds little more than the linear terms.
    least_share = 0.5 if start == "trained" else 0.2
    assert_good(task, test, predictions, best, least_share, most_bias=2 * MOST_BIAS)


@pytest.mark.parametrize("population", ["usual", "raw_counts", "long_lists"])
@pytest.mark.parametrize("kind", ["ffm", "fm-regression"])
def test_so_does_a_continued_model(kind, population):
    training, test, best = draw(population, task_of(kind))
    lines = training.lines
    train(lines[:3000], kind, "text").save("first")
    model = ffmcli.train(lines[3000:], init="first", threads=1)
    assert_good(task_of(kind), test, model.predict(test.lines), best)


@pytest.mark.parametrize("form", ["text", "table"])
def test_so_do_folds_and_tuning(form):
    training, test, best = draw("rare_ids", "binary")
    options = {"threads": 1, "label": "y" if form == "table" else None}
    both = Sample(
        pd.concat([training.features, test.features]), np.r_[training.labels, test.labels]
    )
    _, held_out = ffmcli.cv(data_of(both, form), return_predictions=True, **options)
    assert_good("binary", test, held_out[-len(best) :], best)
    tuned = ffmcli.tune(data_of(training, form), trials=3, **options)
    assert_good("binary", test, tuned.model.predict(data_of(test, form)), best)


@pytest.mark.parametrize("population", ["raw_counts", "rare_ids"])
@pytest.mark.parametrize(
    ("estimator", "task"),
    [
        (FFMClassifier, "binary"),
        (FMClassifier, "multiclass"),
        (FFMRegressor, "regression"),
        (FMRegressor, "regression"),
    ],
)
def test_so_do_the_estimators(estimator, task, population):
    training, test, best = draw(population, task)
    fitted = estimator().fit(training.features, training.labels)
    if task == "regression":
        predictions = fitted.predict(test.features)
    elif task == "binary":
        predictions = fitted.predict_proba(test.features)[:, 1]
    else:
        predictions = fitted.predict_proba(test.features)
    assert_good(task, test, predictions, best)
    fitted.save("model")
    np.testing.assert_allclose(ffmcli.load("model").predict(test.features), predictions, atol=1e-5)
