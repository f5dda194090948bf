"""Wild values and codes for missing ones stop the run by their line, and heavy tails do not."""

from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, ffm, refusal, write

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
RATINGS = (SAMPLES / "ratings-tr.ffm").read_text().splitlines()
DAY = (SAMPLES / "ratings-te.ffm").read_text().splitlines()
REGRESSION = {"task": "regression", "threads": 1}
ROWS = 3000


def measurements(changes, unit=1, binary=False):
    """A category and a real value, both of which matter. `changes` has wrong values by row."""
    random = np.random.default_rng(0)
    sizes, kinds = random.normal(size=ROWS), random.integers(20, size=ROWS)
    labels = 2 * sizes + random.normal(size=20)[kinds] + 0.3 * random.normal(size=ROWS)
    if binary:
        labels = labels > 0
    return [
        f"{labels[row]:.3f} 0:{kinds[row]}:1 1:50:{changes.get(row, sizes[row] * unit):.5g}"
        for row in range(ROWS)
    ]


@pytest.mark.parametrize(
    "options",
    [{}, {"model": "fm"}, {"model": "linear"}, {"solver": "mcmc", "epochs": 4}, {"names": True}],
    ids=str,
)
@pytest.mark.parametrize(
    "changes",
    [{7: 99999}, {7: -300}, {7: 1e30, 8: 999, 90: -999}, dict.fromkeys(range(7, ROWS, 5), -999)],
    ids=["one", "mild", "three", "code"],
)
def test_wild_values_stop_by_their_line_or_are_skipped(changes, options):
    lines, options = measurements(changes), REGRESSION | options
    with pytest.raises(ffmcli.DataError, match=r":8: the value \S+ of feature .?50.? is far"):
        ffmcli.train(lines, **options)
    skipped = ffmcli.train(lines, on_error="skip", **options)
    clean = [line for row, line in enumerate(lines) if row not in changes]
    assert np.array_equal(skipped.predict(clean), ffmcli.train(clean, **options).predict(clean))


def test_a_wild_value_is_judged_by_its_own_feature():
    lines = [f"{line} 2:51:{1e9 + row}" for row, line in enumerate(measurements({7: 3}, 1e-4))]
    with pytest.raises(ffmcli.DataError, match=":8: the value 3 of feature 50"):
        ffmcli.train(lines, **REGRESSION)


def test_a_wild_value_where_ids_restart_in_each_field():
    lines = [f"{line.replace(':50:', ':0:')} 2:0:1e6" for line in measurements({7: 99999})]
    lines = [f"{line} 3:{row % 20}:1" for row, line in enumerate(lines)]
    with pytest.raises(ffmcli.DataError, match=":8: the value 99999 of feature 0 in field 1"):
        ffmcli.train(lines, **REGRESSION)


def test_a_wild_value_of_a_category():
    lines = measurements({})
    lines[7] = "1 0:3:99999 1:50:1"
    with pytest.raises(ffmcli.DataError, match=":8: the value 99999 of feature 3"):
        ffmcli.train(lines, **REGRESSION)


@pytest.mark.parametrize(("gap", "line"), [("\n", 90_008), ("\n\n", 180_015)])
def test_the_line_is_right_far_into_a_file(gap, line):
    data = write("data", gap.join(measurements({}) * 30 + measurements({7: 99999})))
    assert f"data:{line}: the value" in refusal("train", "--task", "regression", data, "model")


def test_a_wild_value_in_a_table_a_matrix_or_folds():
    values = np.random.default_rng(0).normal(size=(500, 2))
    labels, values[70, 1] = values.sum(axis=1), 99999
    with pytest.raises(ffmcli.DataError, match="row 71: the value 99999"):
        ffmcli.train(values, labels=labels, model="fm", **REGRESSION)
    rows = (f"{y:.3f},{a:.3f},{b:.3f}" for y, (a, b) in zip(labels, values, strict=True))
    words = "train", write("t.csv", "\n".join(["y,a,b", *rows])), "--label", "y"
    assert "t.csv:72: the value 99999 of column 'b'" in refusal(
        *words, "--task", "regression", "--raw-numeric", "b"
    )
    assert "t.csv:72: the value 99999 of column 'b'" in refusal(
        *words, "--task", "regression", "--numeric", "b", "--on-error", "skip"
    )
    with pytest.raises(ffmcli.DataError, match=":8: the value 99999"):
        ffmcli.cv(measurements({7: 99999}), **REGRESSION)


def test_normalised_rows_bear_a_few_wild_values_but_raw_counts_do_not():
    def loss(changes):
        model = ffmcli.train(measurements(changes, binary=True), threads=1)
        return model.evaluate(measurements({}, binary=True))["logloss"]

    assert loss(dict.fromkeys(range(5), 99999)) < 1.05 * loss({})
    with pytest.raises(ffmcli.DataError, match=r":8: the value 1e\+09"):
        ffmcli.train(measurements({7: 1e9}, 1e3, binary=True))


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tailed_values_train_and_continue(seed):
    random = np.random.default_rng(seed)
    dense = [random.lognormal(3, 2.5, ROWS), random.pareto(1.3, ROWS), random.zipf(2.5, ROWS)]
    words = random.zipf(2.5, (ROWS, 300)) * (random.random((ROWS, 300)) < 1 / np.arange(2, 302))
    values, labels = np.column_stack([*dense, words]), random.normal(size=ROWS)
    options = {"model": "linear", **REGRESSION}
    old = ffmcli.train(values[:2500], labels=labels[:2500], **options)
    assert ffmcli.train(values[2500:], labels=labels[2500:], init=old).info()["epochs"] == 16


def test_a_gap_in_heavy_tailed_counts_must_be_wide():
    counts = np.floor(np.random.default_rng(0).lognormal(1, 1.2, (300, 1)))
    labels, options = np.arange(300) % 2, {"model": "linear", "norm": False}
    counts[7] = 200 * counts.max()
    assert ffmcli.train(counts, labels=labels, **options).info()["epochs"] == 15
    counts[7] *= 10
    with pytest.raises(ffmcli.DataError, match="row 8: the value"):
        ffmcli.train(counts, labels=labels, **options)


@pytest.mark.parametrize("flags", [[], ["-r", 0.01]])
@pytest.mark.parametrize(("value", "rows"), [(1000, 1000), (100_000, 1000), (100_000, 4)])
def test_a_wild_value_does_not_replace_the_model_being_continued(value, rows, flags):
    ffmcli.train(RATINGS, path="model", **REGRESSION)
    before, day = Path("model").read_bytes(), DAY[:rows]
    day[3] = f"{day[3].removesuffix(':1')}:{value}"
    words = "train", "--init", "model", *flags, write("day", "\n".join(day)), "model"
    assert f"day:4: the value {value} " in refusal(*words)
    assert Path("model").read_bytes() == before
    ffm(*words, "--on-error", "skip")
    assert ffmcli.load("model").evaluate(DAY)["rmse"] < 0.45


def test_a_continued_model_refuses_values_in_another_unit():
    old = ffmcli.train(measurements({}, 50), **REGRESSION)
    with pytest.raises(ffmcli.DataError, match=r"values in field 1 are far larger .* unit"):
        ffmcli.train(measurements({}, 50_000), init=old, learning_rate=0.01)


def coded(labels, share, codes):
    labels = np.array(labels, float)
    rows = np.linspace(7, len(labels) - 1, int(share * len(labels))).astype(int)
    labels[rows] = np.resize(codes, len(rows))
    return labels


def fit_constant(labels, **options):
    ones = np.ones((len(labels), 1))
    model = ffmcli.train(ones, labels=labels, model="linear", **REGRESSION, **options)
    return model.predict(ones[:1])[0]


TARGETS = {
    "stars": lambda random: random.integers(1, 6, ROWS),
    "real": lambda random: random.normal(20, 5, ROWS),
    "flags": lambda random: random.random(ROWS) < 0.3,
    "spending": lambda random: random.uniform(1, 20, ROWS) * (random.random(ROWS) < 0.3),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("share", [0.01, 0.1, 0.45])
@pytest.mark.parametrize("codes", [[99999], [-99999], [99999, 99998, -99999]], ids=str)
def test_a_code_for_missing_labels_stops_at_any_share_below_half(target, share, codes):
    labels = coded(TARGETS[target](np.random.default_rng(0)), share, codes)
    with pytest.raises(ffmcli.DataError, match=r"row \d+: the label -?99999 .* missing"):
        fit_constant(labels)
    others = labels[np.abs(labels) < 9999]
    assert fit_constant(labels, on_error="skip") == pytest.approx(
        others.mean(), abs=others.std() / 4
    )


def test_a_small_code_among_ratings_and_a_day_of_nothing_but_a_code():
    with pytest.raises(ffmcli.DataError, match="row 8: the label 99 "):
        fit_constant(coded(np.arange(ROWS) % 5 + 1, 0.1, [99]))
    old = ffmcli.train(RATINGS, epochs=1, **REGRESSION)
    with pytest.raises(ffmcli.DataError, match=":1: the label 99999 "):
        ffmcli.train([f"99999 {line.partition(' ')[2]}" for line in DAY], init=old)


@pytest.mark.parametrize(
    ("values", "shares"),
    [
        ([0, 4999], [0.97, 0.03]),
        ([0, 1, 100], [0.9, 0.05, 0.05]),
        ([0, 0.99, 1.99, 4.99, 9.99, 499], [0.9, 0.04, 0.02, 0.02, 0.01, 0.01]),
        ([1, 10, 100, 1000, 10_000], [0.4, 0.3, 0.2, 0.08, 0.02]),
    ],
)
def test_price_lists_and_rewards_train(values, shares):
    labels = np.random.default_rng(0).choice(values, ROWS, p=shares)
    assert fit_constant(labels) == pytest.approx(labels.mean(), abs=labels.std() / 4)
