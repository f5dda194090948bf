"""The same rows get the same answer, however they reach whichever kind of model."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import ffm, numbers, write
from onnx_runtime import opened, outputs, table_inputs, text_inputs
from sklearn import metrics
from subjects import NAMES, TableSubject, every_subject, subject_named

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


def assert_all_equal(answers, expected):
    assert np.std(expected, axis=0).min() > 1e-3, "the model tells no rows apart"
    for route, answer in answers.items():
        np.testing.assert_allclose(answer, expected, rtol=1e-5, atol=2e-5, err_msg=route)


def can_learn(model):
    facts = model.info()
    return facts["task"] != "ranking" and not facts.get("draws") and not facts.get("trees")


def as_text(rows):
    lines = (json.dumps(row) if isinstance(row, dict) else row for row in rows)
    return "".join(f"{line}\n" for line in lines)


def containers(subject):
    """The subject's rows in each form that Python takes."""
    if not isinstance(subject, TableSubject):
        return {"labelled": subject.rows, "file": write("rows.ffm", as_text(subject.rows))}
    frame = pd.DataFrame(subject.rows)
    frame.to_csv("rows.csv", index=False)
    frame.to_parquet("rows.parquet")
    return {
        "frame with its columns reversed": frame.iloc[:, ::-1],
        "CSV": "rows.csv",
        "Parquet": "rows.parquet",
        "JSON lines": write("rows.jsonl", as_text(subject.rows)),
    }


@every_subject
def test_files_frames_and_single_rows(name):
    subject = subject_named(name)
    model, rows = subject.model, subject.unlabelled
    predict_one = model.predict_row if isinstance(subject, TableSubject) else model.predict_line
    answers = {form: model.predict(data) for form, data in containers(subject).items()}
    answers["one by one"] = [predict_one(row) for row in rows]
    assert_all_equal(answers, model.predict(rows))
    scores = {"one by one": [predict_one(row, raw=True) for row in rows]}
    assert_all_equal(scores, model.predict(rows, raw=True))


@every_subject
def test_pipes(name):
    subject = subject_named(name)
    subject.model.save("model")
    text, flags = as_text(subject.unlabelled), []
    if isinstance(subject, TableSubject):
        flags = ["--format", "jsonl"]
    printed = {"predict": ffm("predict", "-", "model", *flags, stdin=text)}
    if can_learn(subject.model):
        flags += ["--init", "model", "--predictions", "-"]
        printed["learn"] = ffm("learn", "-", "model", *flags, stdin=text)
    answers = {command: numbers(result.stdout) for command, result in printed.items()}
    assert_all_equal(answers, subject.model.predict(subject.rows))


@every_subject
def test_a_learner_starts_with_its_models_answers(name):
    subject = subject_named(name)
    model, rows = subject.model, subject.rows
    if not can_learn(model):
        with pytest.raises(ffmcli.FfmError, match=r"stream|--boost"):
            ffmcli.Learner(model)
        return
    learner = ffmcli.Learner(model)
    answers = {
        "predict": learner.predict(rows),
        "learn, without labels": learner.learn(subject.unlabelled),
        "pickled": pickle.loads(pickle.dumps(learner)).predict(rows),
    }
    assert_all_equal(answers, model.predict(rows))


@every_subject
def test_candidates_and_recommendations(name):
    subject = subject_named(name)
    model, (contexts, items) = subject.model, subject.sides()
    if model.classes:
        with pytest.raises(ffmcli.FfmError, match="multiclass"):
            model.candidates(items)
        return
    candidates = model.candidates(items)
    answers = {"predict": [], "top": []}
    for position, context in enumerate(contexts):
        answers["predict"].append(candidates.predict(context)[position])
        answers["top"].append(dict(candidates.top(context, len(items)))[position])
    assert_all_equal(answers, model.predict(subject.rows))

    listed = [record["score"] for record in model.recommend(contexts[:1], items, top=5)]
    best = np.sort(candidates.predict(contexts[0]))[::-1][:5]
    assert_all_equal({"recommend": listed}, best)


@every_subject
def test_onnx(name):
    subject = subject_named(name)
    subject.model.save("model")
    ffm("export", "model", "model.onnx")
    session = opened("model.onnx")
    if isinstance(subject, TableSubject):
        found = outputs(session, table_inputs(session, subject.rows))
    else:
        found = outputs(session, text_inputs(session, subject.entries))
    assert_all_equal({"ONNX": found["prediction"]}, subject.model.predict(subject.rows))
    assert_all_equal({"ONNX": found["score"]}, subject.model.predict(subject.rows, raw=True))


@every_subject
def test_an_explanation_adds_up_to_the_score(name):
    subject = subject_named(name)
    model, rows = subject.model, subject.rows[:2]
    scores = model.predict(rows, raw=True).reshape(len(rows), -1)[:, -1]
    last_class = model.classes[-1] if model.classes else None
    units = "feature", "field" if model.info()["model"] == "linear" else "field-pair"
    for row, unit in enumerate(units):
        parts = model.explain(rows, row=row + 1, by=unit, class_name=last_class)
        total = sum(part["contribution"] for part in parts)
        assert total == pytest.approx(scores[row], rel=1e-5, abs=2e-5)


@pytest.mark.parametrize("name", [name for name in NAMES if "ranking" not in name])
def test_the_measured_loss_is_that_of_the_predictions(name):
    subject = subject_named(name)
    model, rows, task = subject.model, subject.rows, subject.model.info()["task"]
    weights = subject.weight and [row[subject.weight] for row in rows]
    predictions = model.predict(rows)
    if task == "regression":
        metric = "rmse"
        expected = metrics.root_mean_squared_error(subject.labels, predictions)
    else:
        metric = "logloss"
        expected = metrics.log_loss(subject.labels, predictions, sample_weight=weights)
    assert model.evaluate(rows, metric=metric)[metric] == pytest.approx(expected, rel=1e-5)
