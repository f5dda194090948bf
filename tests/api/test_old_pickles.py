"""Pickles may hold an option under a name that calls no longer take."""

import pickle

import numpy as np
import pytest

import ffmcli
from ffmcli.sklearn import FMClassifier

X, Y = np.eye(4)[[0, 1, 2, 3] * 10], np.array([0, 1] * 20)


def test_an_estimator_with_optimizer_among_its_options_fits_again():
    stored = pickle.dumps(FMClassifier(options={"optimizer": "sgd"}))
    assert pickle.loads(stored).fit(X, Y).model_.info()["optimizer"] == "sgd"


def test_a_learner_that_was_given_optimizer_goes_on():
    learner = ffmcli.Learner(model="fm", solver="sgd")
    learner.learn(X, labels=Y)
    learner._given["optimizer"] = learner._given.pop("solver")
    copy = pickle.loads(pickle.dumps(learner))
    assert copy.learn(X, labels=Y) == pytest.approx(learner.learn(X, labels=Y), abs=1e-5)
