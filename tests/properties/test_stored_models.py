"""A model that was just trained answers every call as it does once it is stored and read again."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from subjects import TableSubject, every_subject, subject_named

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


def assert_close(found, expected):
    if isinstance(expected, dict):
        assert_close([*found.items()], [*expected.items()])
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    elif isinstance(expected, list | tuple | np.ndarray):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, float) and math.isnan(expected):
        assert math.isnan(found)
    elif isinstance(expected, float):
        assert math.isclose(found, expected, rel_tol=1e-4, abs_tol=1e-5)
    else:
        assert found == expected


def calls_for(subject):
    rows, first = subject.rows, subject.unlabelled[0]
    contexts, items = subject.sides()
    if isinstance(subject, TableSubject):
        column, feature = "word", "tags=red"
    else:
        column, feature = 0, "3:61"
        items = ["3:61:1", *items]

    def explain(model):
        return model.explain(rows, class_name=next(iter(model.classes), None))

    def save(model):
        model.save("again")
        return Path("again").read_bytes()

    return {
        "info": lambda model: model.info(),
        "classes": lambda model: model.classes,
        "predict": lambda model: model.predict(rows),
        "predict_line": lambda model: model.predict_line("0:1:1 3:61:1"),
        "predict_row": lambda model: model.predict_row(first),
        "candidates": lambda model: model.candidates(items).predict(contexts[0]),
        "evaluate": lambda model: model.evaluate(rows),
        "compare": lambda model: model.compare(rows, subject.model)["metrics"][0]["new"],
        "evaluate_by": lambda model: model.evaluate_by(rows, column),
        "recommend": lambda model: model.recommend(contexts[:2], items),
        "similar": lambda model: model.similar(feature),
        "similar_all": lambda model: model.similar_all(),
        "recommender": lambda model: model.recommender().recommend(),
        "explain": explain,
        "vectors": lambda model: model.vectors(),
        "save": save,
    }


def methods_that_do_not_apply(subject):
    facts, names = subject.model.info(), set()
    if not isinstance(subject, TableSubject):
        names.add("predict_row")
    if facts["task"] == "multiclass":
        names |= {"candidates", "recommend"}
    if facts["model"] == "linear":
        names.add("similar")
    if facts["task"] != "ranking":
        names |= {"similar_all", "recommender"}
    if not isinstance(subject, TableSubject):
        names.add("recommender")
    names.add("evaluate_by" if facts["task"] == "ranking" else "vectors")
    return names


@every_subject
def test_every_method_answers_alike(name):
    subject = subject_named(name)
    calls, fresh = calls_for(subject), subject.model
    assert {*calls} == {name for name in dir(ffmcli.Model) if not name.startswith("_")}
    fresh.save("model")
    loaded, refused = ffmcli.load("model"), methods_that_do_not_apply(subject)
    for method, call in calls.items():
        if method in refused:
            with pytest.raises(ffmcli.FfmError):
                call(loaded)
        else:
            assert_close(call(loaded), call(fresh))

    expected = fresh.predict(subject.rows)
    for model in ffmcli.load("model", mmap=True), pickle.loads(pickle.dumps(fresh)):
        assert_close(model.predict(subject.rows), expected)
        assert model.info() == loaded.info()
