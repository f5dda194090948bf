"""A new kind of term is one class, and every route to a score then includes it."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from every_kind import line, text_model
from helpers import Log
from onnx_runtime import opened, outputs, text_inputs

import ffmcli
from ffmcli.export.formats import export
from ffmcli.export.onnx.writing import write_onnx
from ffmcli.model.terms.base import StoredTerm
from ffmcli.model.terms.registry import STORED_TERMS
from ffmcli.model.terms.sampling_shift import SamplingShift
from ffmcli.model_io import schema

CONTEXT, ITEMS = [(0, 1, 1), (1, 22, 1)], [[(3, 61, 1)], [(3, 62, 1), (4, 83, 0.5)]]
ROWS = [CONTEXT + item for item in ITEMS]
LINES = [line(row) for row in ROWS]


class Constant(SamplingShift, StoredTerm):
    name, format_version = "constant", schema.newest_format() + 1

    def tensors(self):
        return {"constant": np.array([self.shift])}

    @classmethod
    def from_tensors(cls, tensors):
        return cls(tensors["constant"].item())


def with_constant(model, monkeypatch):
    monkeypatch.setitem(STORED_TERMS, Constant.name, Constant)
    ffmcli.Model(replace(model._model, further_terms=(Constant(1.5),))).save("model")
    return pickle.loads(pickle.dumps(ffmcli.load("model")))


@pytest.mark.parametrize("variant", ["ffm", "ignored", "ranking"])
def test_every_route_adds_a_further_term(variant, monkeypatch):
    expected = text_model(variant).predict(LINES, raw=True) + 1.5
    model, items = with_constant(text_model(variant), monkeypatch), [line(each) for each in ITEMS]
    write_onnx(model._model, "model.onnx", [], Log())
    session = opened("model.onnx")
    listed = model.recommend([line(CONTEXT)], items, raw=True)
    explained = (model.explain(LINES, row=row) for row in (1, 2))
    answers = {
        "predict": model.predict(LINES, raw=True),
        "one by one": [model.predict_line(each, raw=True) for each in LINES],
        "candidates": model.candidates(items).predict(line(CONTEXT), raw=True),
        "ONNX": outputs(session, text_inputs(session, ROWS))["score"],
        "explain": [sum(part["contribution"] for part in parts) for parts in explained],
    }
    for route, answer in answers.items():
        np.testing.assert_allclose(answer, expected, atol=1e-5, err_msg=route)
    np.testing.assert_allclose([each["score"] for each in listed], -np.sort(-expected), atol=1e-5)


def test_what_would_lose_a_term_refuses_it(monkeypatch):
    model = with_constant(text_model("ffm"), monkeypatch)
    assert model.info()["terms"] == ["constant"]
    for job in (
        lambda: ffmcli.train([f"1 {LINES[0]}"], init=model),
        lambda: ffmcli.Learner(model),
        lambda: export(model._model, "model.npz", "npz"),
    ):
        with pytest.raises(ffmcli.ModelError, match="with a constant term"):
            job()
    monkeypatch.delitem(STORED_TERMS, Constant.name)
    with pytest.raises(ffmcli.ModelError, match="newer release"):
        ffmcli.load("model")
