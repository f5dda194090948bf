"""A model that was just trained does all that the loaded one does."""

import pickle

import numpy as np
import pytest
from every_kind import TEXT_VARIANTS, VARIANTS, features, table, table_model, text_model

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
ROWS = table(30, seed=1)
LINES = [f"{n % 2} 0:{n % 9 + 1}:1 1:{21 + n % 7}:1 3:{61 + n % 5}:1" for n in range(30)]


def answer(call, model):
    try:
        return call(model)
    except ffmcli.FfmError as error:
        return str(error)


def assert_close(fresh, loaded):
    if isinstance(loaded, dict):
        assert_close([*fresh.items()], [*loaded.items()])
    elif isinstance(loaded, list | tuple | np.ndarray):
        for pair in zip(fresh, loaded, strict=True):
            assert_close(*pair)
    elif isinstance(loaded, float | np.floating):
        assert fresh == pytest.approx(loaded, rel=1e-4, abs=1e-5, nan_ok=True)
    else:
        assert fresh == loaded


def calls_for(data, contexts, items, feature, column):
    def explain(model, **options):
        return model.explain(data, class_name=next(iter(model.classes), None), **options)

    return {
        "info": lambda model: model.info(),
        "classes": lambda model: model.classes,
        "predict": lambda model: model.predict(data),
        "predict_line": lambda model: model.predict_line(LINES[0]),
        "predict_row": lambda model: model.predict_row(features(ROWS[0])),
        "candidates": lambda model: model.candidates(items).predict(contexts[0]),
        "evaluate": lambda model: model.evaluate(data),
        "evaluate_by": lambda model: model.evaluate_by(data, column),
        "recommend": lambda model: model.recommend(contexts, items),
        "similar": lambda model: (model.similar(feature), model.similar(feature, items)),
        "explain": lambda model: (explain(model), explain(model, by="field-pair", row=1)),
        "vectors": lambda model: model.vectors(),
        "save": lambda model: pickle.loads(pickle.dumps(model)).predict(data),
    }


@pytest.mark.parametrize(
    ("form", "variant"),
    [*(("table", name) for name in VARIANTS), *(("text", name) for name in TEXT_VARIANTS)],
)
def test_every_method_answers_alike(form, variant):
    if form == "table":
        contexts = [{k: v for k, v in features(row).items() if k != "word"} for row in ROWS[:2]]
        calls = calls_for(ROWS, contexts, [{"word": "a"}, {"word": "b"}], "word=a", "word")
    else:
        calls = calls_for(LINES, ["0:1:1", "0:2:1"], ["3:61:1", "3:62:1"], "3:61", 0)
    assert {*calls} == {name for name in dir(ffmcli.Model) if not name.startswith("_")}
    fresh = (table_model if form == "table" else text_model)(variant)
    fresh.save("model")
    loaded = ffmcli.load("model")
    for call in calls.values():
        assert_close(answer(call, fresh), answer(call, loaded))


@pytest.mark.parametrize("kind", ["ffm", "fm"])
def test_a_learners_model_in_16_bits_answers_alike(kind):
    learner = ffmcli.Learner(model=kind, precision=16)
    learner.learn(LINES * 5)
    learner.save("model")
    for call in calls_for(LINES, ["0:1:1"], ["3:61:1", "3:62:1"], "3:61", 0).values():
        assert_close(answer(call, learner.model()), answer(call, ffmcli.load("model")))
