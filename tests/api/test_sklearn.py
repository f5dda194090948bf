"""The scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, ffm, ffm_json, numbers
from joblib import parallel_config
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_iris
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks

from ffmcli.sklearn import FFMClassifier, FFMRegressor, FMClassifier, FMRegressor

ESTIMATORS = [FMClassifier(), FMRegressor(), FFMClassifier(), FFMRegressor()]
ONE_STEP = "a row of weight 2 takes one step of twice the gradient, and a repeated row two steps"
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": ONE_STEP,
    "check_sample_weight_equivalence_on_sparse_data": ONE_STEP,
    "check_classifier_data_not_an_array": "a frame's whole numbers are categories too",
}
pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


@estimator_checks.parametrize_with_checks(
    ESTIMATORS, expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [FMClassifier, FFMClassifier])
def test_frames_and_matrices_agree_where_both_are_fitted_closely(kind):
    """The priors leave this check's 12 rows near a probability of one half."""
    estimator_checks.check_classifier_data_not_an_array(kind.__name__, kind(l2=1e-4))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_pipeline_and_grid_search():
    ratings = pd.read_csv(SAMPLES / "ratings.csv")
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), FMRegressor())
    search = GridSearchCV(pipeline, {"fmregressor__l2": [0.02, 20]}, cv=2, n_jobs=2)
    with parallel_config("multiprocessing"):  # forks, where the default imports all anew
        search.fit(ratings[["user", "genre", "film"]], ratings.rating)
    assert search.best_params_ == {"fmregressor__l2": 0.02}
    assert search.best_score_ > 0.6


def test_a_frames_model_is_read_by_the_command():
    clicks = pd.read_csv(SAMPLES / "clicks.csv")
    X, y = clicks.drop(columns=["id", "clicked"]), clicks.clicked.map({"no": "pass", "yes": "tap"})
    estimator = FFMClassifier(epochs=200, early_stopping=True, options={"multi": "topics=|"})
    probabilities = estimator.fit(X, y).predict_proba(X)[:, 1]
    assert estimator.n_iter_ == len(estimator.model_.history) - 3 < 197
    assert roc_auc_score(y, probabilities) > 0.75
    copy = pickle.loads(pickle.dumps(estimator))
    copy.save("model")
    clicks.assign(clicked=y).to_csv("data.csv", index=False)
    np.testing.assert_allclose(
        numbers(ffm("predict", "data.csv", "model").stdout), probabilities, atol=1e-6
    )
    assert ffm_json("eval", "data.csv", "model")["accuracy"] == pytest.approx(copy.score(X, y))


def test_a_matrixs_model_is_read_by_the_command():
    X, y = load_iris(return_X_y=True)
    X, y = StandardScaler().fit_transform(X), 10 * y + 5
    estimator = FMClassifier(norm=False).fit(X, y)
    estimator.save("model")
    dump_svmlight_file(X, y, "data")
    np.testing.assert_allclose(
        numbers(ffm("predict", "data", "model").stdout), estimator.predict_proba(X), atol=1e-6
    )
    assert ffm_json("info", "model")["classes"] == [5, 15, 25]


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_partial_fit(form):
    X, y = load_iris(return_X_y=True)
    X, stepwise = form(X - X.mean(axis=0)), FFMClassifier()
    for _ in range(3):
        stepwise.partial_fit(X, y, classes=[0, 1, 2])
    np.testing.assert_array_equal(
        stepwise.predict_proba(X), FFMClassifier(epochs=3).fit(X, y).predict_proba(X)
    )
    sorted_batches = FFMClassifier(learning_rate=0.1)
    for start in [0, 50, 100] * 20:  # each has one class
        sorted_batches.partial_fit(X[start : start + 50], y[start : start + 50], classes=[0, 1, 2])
    assert sorted_batches.score(X, y) > 0.66


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_sample_weight(form):
    X = form(np.ones((200, 1)))
    estimator = FMClassifier().fit(X, [1, 0] * 100, sample_weight=[1, 3] * 100)
    assert estimator.predict_proba(X)[0, 1] == pytest.approx(0.25, abs=0.02)


def test_a_damaged_matrix_is_refused_before_scikit_learn_converts_it():
    damaged = sparse.csc_array(([1.0, 1.0], [0, 10**9], [0, 1, 2]), shape=(2, 2))
    with pytest.raises(ValueError, match="damaged"):
        FMRegressor().fit(damaged, [0, 1])


def test_epochs_mean_what_they_say_and_older_pickles_what_they_meant():
    X = np.random.default_rng(0).normal(size=(50, 3))
    estimator = FMClassifier(solver="mcmc", epochs=15)
    assert pickle.loads(pickle.dumps(estimator)).fit(X, X[:, 0] > 0).n_iter_ == 15
    older = FMClassifier()
    older.__setstate__(dict(vars(estimator)))
    assert older.fit(X, X[:, 0] > 0).n_iter_ == 200
    assert FMClassifier().fit(X, X[:, 0] > 0).n_iter_ == 15
