"""ffm explain: planted pairs surface, main effects do not pose as pairs, and parts add up."""

from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import reference
from helpers import SAMPLES, ffm, ffm_json, ffm_measured, fit, refusal, scores, write, write_rows

import ffmcli
from ffmcli.explain import effects
from ffmcli.explain.explaining import Explainer
from ffmcli.options.options import Options
from ffmcli.util.listeners import Listener

SIZES = [6, 8, 5, 7, 4]


def planted_rows(count=30_000):
    """Strong main effects; the last field is a coarser copy of the second."""
    random = np.random.default_rng(0)
    values = random.integers(SIZES, size=(count, len(SIZES)))
    values[:, 4] = values[:, 1] // 2
    score = sum(random.normal(0, 1.2, size)[values[:, at]] for at, size in enumerate(SIZES))
    score += 2.5 * ((values[:, 0] == 2) & (values[:, 2] == 1))
    score -= 2.5 * ((values[:, 1] == 5) & (values[:, 3] == 4))
    rows = [[(at, 10 * at + value, 1) for at, value in enumerate(row)] for row in values.tolist()]
    return score, rows, random


def explainer(model, data, by, **details):
    return Explainer(model, str(data), Options.of(), Listener(), by, **details)


@pytest.mark.parametrize("flags", [[], ["--no-linear"], ["--model", "fm", "-k", 8]])
def test_two_planted_pairs_come_first(flags):
    score, rows, random = planted_rows()
    write_rows("data", random.logistic(size=len(rows)) < score, rows)
    ffm("train", "-s", 1, *flags, "data", "model")
    by_field = ffm_json("explain", "data", "model", "--by", "field-pair")["top"]
    assert sorted(each["names"] for each in by_field[:2]) == [["0", "2"], ["1", "3"]]
    assert next(each for each in by_field if each["names"] == ["1", "4"])["strength"] < 1e-6
    pairs = ffm_json("explain", "data", "model", "--by", "feature-pair", "--top", 2)["top"]
    found = {tuple(each["names"]): (np.sign(each["mean"]), each["rows"]) for each in pairs}
    assert found == {
        ("0:2", "2:21"): (1, sum(row[0][1] == 2 and row[2][1] == 21 for row in rows)),
        ("1:15", "3:34"): (-1, sum(row[1][1] == 15 and row[3][1] == 34 for row in rows)),
    }


def test_interactions_equal_the_residuals_of_a_least_squares_fit():
    score, rows, _ = planted_rows(3000)
    model = fit(write_rows("data", score, rows), task="regression")
    index = {id: at for at, id in enumerate(model.vocabulary.ids.tolist())}
    vectors = reference.Parameters.of(model.weights, 4).vectors
    left, right = (np.array([index[row[field][1]] for row in rows]) for field in (0, 2))
    terms = (vectors[left, 2] * vectors[right, 0]).sum(axis=1)
    one_hot = np.eye(len(index))[left] + np.eye(len(index))[right]
    residuals = terms - one_hot @ np.linalg.lstsq(one_hot, terms, rcond=None)[0]
    findings = explainer(model, "data", "field-pair").ranking(10)
    found = next(each for each in findings if each.names == ("0", "2"))
    assert found.strength == pytest.approx(residuals.std(), rel=1e-3)
    assert found.highest == pytest.approx(residuals.max(), rel=1e-2)


def test_a_linear_models_features_are_its_centred_weights():
    score, rows, _ = planted_rows(2000)
    model = fit(write_rows("data", score, rows), task="regression", model="linear")
    weights = dict(zip(model.vocabulary.ids.tolist(), model.weights.linear[:, 0], strict=True))
    centre = np.mean([weights[row[3][1]] for row in rows])
    found = {each.names: each.mean for each in explainer(model, "data", "feature").ranking(99)}
    assert found["3:31",] == pytest.approx(weights[31] - centre, abs=1e-6)


def test_a_pair_of_flags_that_most_rows_lack():
    random = np.random.default_rng(0)
    flags = random.random((8000, 6)) < 0.3
    targets = flags @ random.normal(0, 3, 6) + 2 * (flags[:, 1] & flags[:, 4])
    rows = [[(at, at, 1) for at in np.flatnonzero(row)] for row in flags]
    model = fit(write_rows("data", targets, rows), task="regression", l2=0)
    first, second = explainer(model, "data", "feature-pair").ranking(2)
    assert first.names == ("1:1", "4:4")
    assert first.mean == pytest.approx(2 * 0.7**2, rel=0.1)
    assert second.strength < first.strength / 5


def test_a_pair_in_rows_without_fields():
    score, rows, _ = planted_rows(10_000)
    lines = (
        f"{y} " + " ".join(f"{id}:1" for _, id, _ in row)
        for y, row in zip(score, rows, strict=True)
    )
    model = fit(write("data", "\n".join(lines)), task="regression", model="fm", factors=8)
    found = explainer(model, "data", "feature-pair").ranking(2)
    assert sorted(each.names for each in found) == [("15", "34"), ("2", "21")]


@pytest.mark.parametrize("by", ["field", "field-pair", "feature", "feature-pair"])
@pytest.mark.parametrize("options", [{}, {"model": "fm", "norm": False, "negative_rate": 0.2}])
def test_a_rows_parts_add_up_to_its_score(by, options):
    """The sample has multi-valued, missing and real-valued fields."""
    model = fit(SAMPLES / "tr.ffm", epochs=3, **options)
    expected = scores(model, SAMPLES / "te.ffm")
    for row in (1, 2, 3, 4, 1000):
        parts = explainer(model, SAMPLES / "te.ffm", by, row=row, sample_size=50).breakdown()
        total = parts.baseline + sum(part.contribution for part in parts.parts)
        assert total == pytest.approx(expected[row - 1], abs=1e-5)


def test_tables_classes_and_pictures(samples):
    ffm("train", "ratings.csv", "model", "--label", "rating", "--task", "regression", "-s", 1)
    report = ffm("explain", "ratings.csv", "model", "--by", "feature-pair", "--plot", "bars.svg")
    assert report.stdout.splitlines()[1].startswith("age=child with genre=Horror")
    ffm("explain", "ratings.csv", "model", "--by", "field-pair", "--plot", "map.png")
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    assert "genre=Horror" in Path("bars.svg").read_text()
    lines = ffm("explain", "ratings.csv", "model", "--row", 7, "--top", 2).stdout.splitlines()
    *parts, score = (float(line.split()[-1]) for line in lines[1:])
    assert (len(parts), sum(parts)) == (4, pytest.approx(score, abs=1e-4))
    assert "using 100 of 5,000" in ffm("explain", "ratings.csv", "model", "--sample", 100).stderr
    assert "--row 5001" in refusal("explain", "ratings.csv", "model", "--row", 5001, status=2)

    ffm("train", "ratings.csv", "model", "--label", "age", "--task", "multiclass", "-t", 2)
    assert "adult, child, senior" in refusal("explain", "ratings.csv", "model", status=2)
    parts = ffm_json("explain", "ratings.csv", "model", "--class", "child", "--row", 1)
    expected = ffm("predict", "ratings.csv", "model", "--raw").stdout.split()[1]
    total = parts["baseline"] + sum(part["contribution"] for part in parts["parts"])
    assert total == pytest.approx(float(expected), abs=1e-5)


def test_what_cannot_be_explained(click_model):
    wide = write("wide", "1 " + " ".join(["0:1:1"] * 3000))
    assert "limit" in refusal("explain", wide, click_model)
    assert "no rows" in refusal("explain", write("empty", ""), click_model)
    assert "no feature" in refusal("explain", write("other", "1 0:999:1"), click_model)
    ffm("train", "--model", "linear", write("plain", "1 1:1\n0 2:1\n"), "model")
    assert "needs fields" in refusal("explain", "plain", "model", "--by", "field")
    assert "needs pairs" in refusal("explain", "plain", "model", "--by", "feature-pair")


def sparse_rows(fields, count=300):
    """Eight of the fields in each row, and some of them twice."""
    random = np.random.default_rng(0)
    chosen = random.integers(fields, size=(count, 8)).tolist()
    return [
        [(f, 3 * f + random.integers(3), random.uniform(0.5, 2)) for f in row] for row in chosen
    ]


@pytest.mark.parametrize("kind", ["fm", "ffm"])
def test_a_pair_of_fields_is_explained_as_if_it_were_alone(kind, monkeypatch):
    rows = sparse_rows(12)
    model = fit(write_rows("data", np.arange(300) % 2, rows), model=kind, norm=False)
    counts = Counter(
        pair for row in rows for pair in {*combinations(sorted(entry[0] for entry in row), 2)}
    )

    def figures(data):
        findings = explainer(model, data, "field-pair").ranking(999)
        return {
            tuple(map(int, each.names)): (each.rows, each.strength, each.mean, each.lowest)
            for each in findings
        }

    together = figures("data")
    assert {pair: each[0] for pair, each in together.items()} == counts
    monkeypatch.setattr(effects, "PAIRS_AT_ONCE", 1)
    monkeypatch.setattr(effects, "FLOATS_AT_ONCE", 28)
    for pair, alone in figures("data").items():
        assert together[pair] == pytest.approx(alone, abs=1e-12)


def test_steps_follow_the_pairs_and_not_the_fields():
    rows = sparse_rows(400)
    model = fit(write_rows("data", np.arange(300) % 2, rows), model="fm", epochs=1)
    (only,) = explainer(model, "data", "feature").interactions()
    assert len(only.values) == 300 * 28


def test_a_heat_map_has_every_pair_of_the_leading_fields():
    model = fit(write_rows("data", np.arange(300) % 2, sparse_rows(30)), model="fm")
    every, squares = explainer(model, "data", "field-pair").ranking(999), Counter()
    for each in every:
        squares.update(dict.fromkeys(each.names, each.strength**2))
    leading = set(dict(squares.most_common(5)))
    explaining = explainer(model, "data", "field-pair")
    assert explaining.ranking(3) == every[:3]
    assert explaining.pairs_of_leading_fields(5) == [e for e in every if leading >= set(e.names)]


def test_the_sample_shrinks_to_fit_the_memory_limit():
    random = np.random.default_rng(0)
    rows = [[(0, id, 1) for id in row] for row in random.integers(999, size=(2000, 40)).tolist()]
    ffm("train", "--model", "fm", "-k", 64, "-t", 1, write_rows("data", [0, 1] * 1000, rows), "m")
    command = "explain", "data", "m", "--max-memory", "128M"
    assert ffm_measured(*command, "--by", "feature-pair").peak < 128 << 20
    assert "of 2,000 rows; a higher --max-memory" in ffm(*command, "--quiet").stderr
    assert "M or more, or lower --sample" in refusal(*command, "--sample", 2000)
    assert "or lower --top" in refusal(*command, "--by", "feature-pair", "--top", 10**6)
    assert "--max-memory" in refusal("explain", write("wide", "1" + " 0:1:1" * 2000), *command[2:])


def test_a_long_name_does_not_widen_every_line():
    name = "x" * 5000
    write("data", f"1 u:a:1 i:b:1\n0 u:{name}:1 i:b:1\n1 u:c:1 i:d:1\n")
    ffm("train", "--names", "data", "model")
    for command in (["explain", "data", "model"], ["similar", "model", "u:a"]):
        assert max(map(len, ffm(*command).stdout.splitlines())) < 250
        assert name in ffm(*command, "--json").stdout


@pytest.mark.parametrize("copies", [1, 50])
@pytest.mark.parametrize("kind", ["ffm", "fm"])
def test_a_lone_row_is_explained_by_the_models_own_terms(kind, copies):
    model = ffmcli.train(SAMPLES / "te.ffm", model=kind, norm=False, epochs=2)
    one, other = (SAMPLES / "te.ffm").read_text().split()[1:3]
    empty, left, right, both = model.predict(
        ["0", f"0 {one}", f"0 {other}", f"0 {one} {other}"], raw=True
    )
    parts = model.explain([f"{one} {other}"] * copies, by="feature-pair", row=1)
    expected = [empty, left - empty, right - empty, both - left - right + empty]
    assert sorted(part["contribution"] for part in parts) == pytest.approx(
        sorted(expected), abs=1e-6
    )
    assert all(each["strength"] > 0 for each in model.explain([f"{one} {other}"] * copies))
