"""Prepared candidates against `predict` on the joined rows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from every_kind import (
    TEXT_VARIANTS,
    entries,
    features,
    line,
    table,
    table_model,
    text_model,
)
from helpers import SAMPLES, ffm, read_rows, write

import ffmcli
from ffmcli.native.rowloop import KERNELS

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
ROWS = [*map(features, table(30, seed=3))]
THEIRS = "tags", "count", "user", "plain"
ITEMS = [{name: row[name] for name in THEIRS} for row in ROWS]
CONTEXTS = [{name: cell for name, cell in row.items() if name not in THEIRS} for row in ROWS[:5]]


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
@pytest.mark.parametrize("sides", [([0, 1, 2], [3, 4]), ([4, 1, 9], [0, 1, 3, 7])])
def test_text_scores_are_those_of_the_joined_rows(variant, sides):
    model, random = text_model(variant), np.random.default_rng(1)
    items = [line(own) for _ in range(50) if (own := entries(random, sides[1], 35))]
    candidates = model.candidates(items)
    assert len(candidates) == len(items)
    for context in ["", "0:999:1", *(line(entries(random, sides[0], 35)) for _ in range(8))]:
        joined = [f"{context} {item}" for item in items]
        for raw in False, True:
            expected = model.predict(joined, raw=raw)
            np.testing.assert_allclose(candidates.predict(context, raw=raw), expected, atol=2e-5)
    assert expected.std() > 1e-3


@pytest.mark.parametrize("variant", ["ffm", "mcmc"])
def test_table_scores_are_those_of_the_joined_rows(variant):
    model = table_model(variant)
    pd.DataFrame(ITEMS).to_csv("items.csv", index=False)
    for data in ITEMS, pd.DataFrame(ITEMS), "items.csv":
        candidates = model.candidates(data)
        for context in CONTEXTS:
            expected = [model.predict_row(context | item) for item in ITEMS]
            np.testing.assert_allclose(candidates.predict(context), expected, atol=2e-5)


def test_a_ranking_model_gives_the_lists_of_recommend():
    films = pd.read_csv(SAMPLES / "films.csv")
    model = ffmcli.train(SAMPLES / "plays.csv", task="ranking", item="film", join=films)
    best, scores = zip(*model.candidates(films[["film"]]).top({"user": "u001"}, 5), strict=True)
    expected = pd.DataFrame(model.recommend([{"user": "u001"}], films, top=5, repeats=True))
    assert [*films.film[[*best]]] == [*expected.film]
    np.testing.assert_allclose(scores, expected.score, atol=1e-5)


def test_new_side_rows_can_be_joined_to_candidates():
    model, user = table_model("ffm"), {"user": 99, "age": 20, "town": "t2"}
    candidates = model.candidates([ITEMS[0] | {"user": 99}], join={"user": [user]})
    expected = model.predict_row(CONTEXTS[0] | ITEMS[0] | user)
    assert candidates.predict(CONTEXTS[0]) == pytest.approx([expected], abs=1e-6)


@pytest.mark.parametrize("count", [1, 4, 100])
def test_the_top_is_sorted_and_the_earlier_wins_a_tie(count):
    candidates = table_model("ffm").candidates(ITEMS[:7] * 3)
    every = candidates.predict(CONTEXTS[0])
    best, values = map(list, zip(*candidates.top(CONTEXTS[0], count), strict=True))
    assert [*best] == sorted(range(21), key=lambda at: -every[at])[:count]
    assert values == pytest.approx(every[best], rel=1e-12)


def test_threads_share_candidates():
    candidates = table_model("ffm").candidates(ITEMS * 20)
    expected = [candidates.predict(context) for context in CONTEXTS] * 40
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal([*pool.map(candidates.predict, CONTEXTS * 40)], expected)


def test_mistakes_are_named():
    model, text = table_model("ffm"), text_model("fm")
    candidates = model.candidates(ITEMS)
    for call, message in [
        (lambda: candidates.predict(ROWS[0]), "in both the context and the candidates"),
        (lambda: candidates.predict(CONTEXTS[0] | {"age": 3}), "'age' is in both"),
        (lambda: candidates.predict({"word": "a"}), "has no column 'flag'"),
        (lambda: candidates.predict("0:1:1"), "is a dict"),
        (lambda: candidates.top(CONTEXTS[0], 0), "count"),
        (lambda: model.candidates([{"colour": 1}]), "none of the model's columns"),
        (lambda: model.candidates([*ITEMS[:2], {"count": "3 dozen"}]), "row 3: column 'count'"),
        (lambda: text.candidates(["3:61:1", "", "3:62:1"]), "blank line"),
        (lambda: model.candidates([]), "no candidates"),
        (lambda: model.candidates(ITEMS, on_error="skip"), "on_error"),
        (lambda: table_model("multiclass").candidates(ITEMS), "multiclass"),
        (lambda: text.candidates(write("items.ffm", "3:61:1\n3:62:1\n3:x:1\n")), "items.ffm:3"),
        (lambda: text.candidates(["3:61:3e38"]).predict("0:3:3e38"), "overflows"),
    ]:
        with pytest.raises(ffmcli.FfmError, match=message):
            call()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("factors", [3, 12])
def test_each_kernel_scores_a_shrunk_model(monkeypatch, kernel, factors):
    monkeypatch.setenv("FFM_KERNEL", kernel)
    ffmcli.train(SAMPLES / "tr.ffm", "whole", factors=factors, epochs=2)
    ffm("shrink", "whole", "model")
    model, rows = ffmcli.load("model", mmap=True), read_rows(SAMPLES / "te.ffm")[1]
    for cut in 1, 2, 3:
        items, context = [line(row[cut:]) for row in rows[:150]], line(rows[0][:cut])
        expected = model.predict([f"{context} {item}" for item in items], raw=True)
        top = model.candidates(items).top(context, 70 * cut - 10, raw=True)
        best, scores = map(list, zip(*top, strict=True))
        np.testing.assert_allclose(scores, expected[best], atol=1e-5)
        np.testing.assert_allclose(scores, np.sort(expected)[::-1][: len(best)], atol=1e-5)
