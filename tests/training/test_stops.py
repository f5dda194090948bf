"""Data that would give a wrong model stops the run, and similar ordinary data does not."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, ffm, refusal, run, write

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
CLICKS = (SAMPLES / "tr.ffm").read_text().splitlines()
RATINGS = (SAMPLES / "ratings-tr.ffm").read_text().splitlines()


def relabelled(lines, labels):
    """`labels` has the new ones by row."""
    return [
        f"{labels.get(at, line.split()[0])} {line.partition(' ')[2]}"
        for at, line in enumerate(lines)
    ]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({8: 9999}, ":9: the label 9999 is far from the others, which lie between 0.5 and 5"),
        ({4000: -1e25}, ":4001: the label -1e\\+25"),
        ({3: 999, 70: 99999, 900: -999}, ":71: the label 99999 .* with 2 more"),
    ],
)
def test_wild_labels_stop_by_their_line_or_are_skipped(labels, message):
    lines, options = relabelled(RATINGS, labels), {"task": "regression", "threads": 1}
    with pytest.raises(ffmcli.DataError, match=message):
        ffmcli.train(lines, **options)
    skipped = ffmcli.train(lines, on_error="skip", **options)
    clean = ffmcli.train([line for at, line in enumerate(lines) if at not in labels], **options)
    assert np.array_equal(skipped.predict(RATINGS), clean.predict(RATINGS))


def test_a_wild_label_in_a_table_a_matrix_or_a_few_new_rows():
    rows = [f"{9999 if n == 700 else n % 5},u{n % 9}" for n in range(1000)]
    table = write("t.csv", "\n".join(["y,user", *rows]))
    assert "t.csv:702: the label 9999" in refusal(
        "train", table, "--label", "y", "--task", "regression"
    )
    labels = np.append(np.arange(99) % 5, 1e6)
    with pytest.raises(ffmcli.DataError, match="row 100: the label 1000000"):
        ffmcli.train(np.eye(100), labels=labels, task="regression", model="fm")
    old = ffmcli.train(RATINGS, task="regression", epochs=1)
    with pytest.raises(ffmcli.DataError, match=":2: the label 9999"):
        ffmcli.train(relabelled(RATINGS[:3], {1: 9999}), init=old)


TAILS = {
    "lognormal": lambda random, size: random.lognormal(3, 2.5, size),
    "pareto": lambda random, size: random.pareto(1.3, size),
    "mostly zero": lambda random, size: (
        random.lognormal(3, 1.5, size) * (random.random(size) < 0.02)
    ),
    "prices": lambda random, size: random.choice([0, 1, 5, 100], size, p=[0.9, 0.08, 0.019, 0.001]),
    "rare ones": lambda random, size: np.arange(size) < 3,
}


@pytest.mark.parametrize("tail", TAILS)
def test_heavy_tails_train(tail):
    for seed in range(8):
        labels = TAILS[tail](np.random.default_rng(seed), 2000).astype(float)
        model = ffmcli.train(
            np.ones((2000, 1)), labels=labels, task="regression", model="linear", epochs=1
        )
        assert model.predict(np.ones((1, 1)))[0] == pytest.approx(
            labels.mean(), abs=labels.std() / 4
        )


def test_wild_weights_stop_and_balanced_classes_do_not():
    weights = np.ones(len(CLICKS))
    weights[41] = 1e5
    with pytest.raises(ffmcli.DataError, match=":42: the weight 100000 is far"):
        ffmcli.train(CLICKS, weights=weights)
    labels = {row: int(row % 500 == 0) for row in range(len(CLICKS))}
    balanced = np.where([*labels.values()], 499, 1)
    assert (
        ffmcli.train(relabelled(CLICKS, labels), weights=balanced).evaluate(
            relabelled(CLICKS, labels)
        )["auc"]
        > 0.7
    )


def test_three_labels_are_not_binary():
    lines = relabelled(CLICKS, {77: -1})
    with pytest.raises(ffmcli.DataError, match=r"both -1 and 0 .* --task multiclass"):
        ffmcli.train(lines)
    run("ffm-train", "-t", 1, write("data", "\n".join(lines)), "model")


def test_one_class_stops_where_chance_cannot_explain_it():
    quiet = [f"0{line[1:]}" for line in CLICKS]
    with pytest.raises(ffmcli.DataError, match="only one class of label in 5,000 rows"):
        ffmcli.train(quiet)
    with pytest.raises(ffmcli.DataError, match="unlike the model's earlier data"):
        ffmcli.train(quiet[:200], init=ffmcli.train(CLICKS, epochs=1))
    rare = ffmcli.train(relabelled(quiet, dict.fromkeys(range(10), 1)), epochs=1)
    assert ffmcli.train(quiet[:1000], init=rare).info()["epochs"] == 2


@pytest.mark.parametrize("flags", [[], ["--checkpoint", "model"], ["--valid-fraction", "0.1"]])
def test_a_model_that_is_worse_than_a_constant_is_not_saved(flags):
    ffm("train", "-t", 1, SAMPLES / "tr.ffm", "model")
    before = Path("model").read_bytes()
    words = "train", "--solver", "sgd", "-r", 8, "-l", 0, "--model", "linear", "-t", 2, *flags
    assert "worse than a constant" in refusal(*words, SAMPLES / "tr.ffm", "model")
    assert Path("model").read_bytes() == before


@pytest.mark.parametrize("options", [[], ["--min-count", 200]])
def test_many_rows_of_which_the_model_knows_nothing_are_refused(options):
    ffm("train", "-t", 1, *options, SAMPLES / "tr.ffm", "model")
    other = write("other", "".join(f"1 0:{5000 + n}:1 1:{9000 + n}:1\n" for n in range(300)))
    assert "100% of the entries were unseen" in refusal("predict", other, "model", "out")
    assert not Path("out").exists()
    run("ffm-predict", other, "model", "out")
    assert len(ffmcli.load("model").predict(Path(other).read_text().splitlines()[:20])) == 20


def test_a_table_of_which_the_model_knows_nothing_is_refused():
    rows = [{"y": n % 2, "user": f"u{n % 10 if n > 5 else 100 + n}"} for n in range(300)]
    model = ffmcli.train(rows, label="y")
    with pytest.raises(ffmcli.DataError, match="knows nothing"):
        model.predict([{"user": f"other{n}"} for n in range(300)])


@pytest.mark.parametrize(
    "row",
    [
        lambda n: f"{n % 50} {200 + n % 70} {n % 5} {881250949 + 37 * n}",
        lambda n: f"{n % 2} {20 + n % 40} {30000 + 977 * n}",
        lambda n: f"{n % 50} {n % 70}",
    ],
)
def test_a_table_is_not_taken_for_bare_ids(row):
    data = write("data", "".join(row(n) + "\n" for n in range(300)))
    words = "train", "--model", "fm", "--task", "regression", "-t", 1, data, "model"
    assert "--label" in refusal(*words)
    ffm(*words, "--format", "ffm")


@pytest.mark.parametrize(
    "ids",
    [
        lambda random: [random.integers(50), 50 + random.integers(70)],
        lambda random: random.integers(2**20, size=5),
        lambda random: np.sort(random.choice(10**6, 8, replace=False)),
    ],
)
def test_plain_bare_ids_of_one_length_train(ids):
    random = np.random.default_rng(0)
    lines = (" ".join(map(str, [n % 2, *ids(random)])) for n in range(300))
    assert len(ffmcli.train(write("data", "\n".join(lines)), model="fm").predict("data")) == 300


@pytest.mark.parametrize(
    "line", ["1 |u a |i b", "-1 50 id7|u u3 |i i2", "1 2.0 'tag |f x:0.5", "0 | a b c", "|u a b"]
)
@pytest.mark.parametrize("flags", [[], ["--names", "--model", "fm"]])
def test_vowpal_wabbits_lines_are_refused_by_name(line, flags):
    assert "Vowpal Wabbit" in refusal("train", *flags, write("data", f"{line}\n" * 30), "model")


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        (lambda n: f"{n % 2} {20 + n % 40} {30000 + 977 * n}", {}, "--label"),
        (lambda n: f"{n % 2} |u a{n} |i b", {"names": True}, "Vowpal Wabbit"),
    ],
)
def test_lines_and_open_files_are_checked_as_paths_are(row, options, cause):
    lines = [f"{row(n)}\n" for n in range(300)]
    for job in (
        lambda data: ffmcli.train(data, model="fm", **options),
        ffmcli.Learner(model="fm", **options).learn,
    ):
        with open(write("data", "".join(lines))) as file:
            for data in (lines, file):
                with pytest.raises(ffmcli.DataError, match=cause):
                    job(data)


def test_a_run_that_skips_every_row_fails(click_model):
    bad = write("bad", "1 0:1:x\n" * 5)
    out = Path(write("out", "0.123456\n"))
    ffm("convert", SAMPLES / "clicks.csv", "--label", "clicked", "--save-encoding", "encoding")
    header, *rows = (SAMPLES / "clicks.csv").read_text().splitlines()[:4]
    table = write("bad.csv", "\n".join([header, *(f"{row},1,2" for row in rows)]))
    for words in [
        ("predict", bad, click_model, out),
        ("predict", "-", click_model, out, "--reload"),
        ("learn", bad, "model", "--init", click_model),
        ("convert", table, "converted", "--encoding-from", "encoding", "--header"),
    ]:
        message = refusal(*words, "--on-error", "skip", stdin=Path(bad).read_text())
        assert "every row is bad" in message
    assert out.read_text() == "0.123456\n"
    model = ffmcli.load(click_model)
    assert np.isnan(model.predict(["1 0:1:x"], on_error="skip")).all()
    with pytest.raises(ffmcli.DataError, match="every row is bad"):
        model.predict(["1 0:1:x"] * 200, on_error="skip")


WITHOUT_FIELDS = [re.sub(r" \d+:", " ", line) for line in CLICKS[:600]]


@pytest.mark.parametrize("options", [{}, {"solver": "mcmc", "epochs": 10}])
def test_rows_without_fields_get_an_fm(options):
    lines, options = WITHOUT_FIELDS, {"epochs": 2, "threads": 1} | options
    chosen, asked = (ffmcli.train(lines, model=kind, **options) for kind in (None, "fm"))
    assert np.array_equal(chosen.predict(lines), asked.predict(lines))
    assert ffmcli.cv(lines, folds=2, **options) == ffmcli.cv(lines, folds=2, model="fm", **options)


def test_a_stream_without_fields_gets_an_fm():
    chosen, asked = (ffmcli.Learner(model=kind).learn(WITHOUT_FIELDS) for kind in (None, "fm"))
    assert np.array_equal(chosen, asked)
    ffm("learn", "-", "model", stdin="\n".join(WITHOUT_FIELDS))
    assert ffmcli.load("model").info()["model"] == "fm"


def test_an_ffm_still_needs_fields():
    plain = write("plain", "\n".join(WITHOUT_FIELDS))
    for words in [
        ("train", plain, "model", "--model", "ffm"),
        ("learn", plain, "model", "--model", "ffm"),
        ("train", SAMPLES / "te.ffm", "model", "-p", plain),
    ]:
        assert "fields are missing" in refusal(*words)
    assert "fields are missing" in run("ffm-train", plain, "model", status=1).stderr


def test_a_days_rows_get_few_epochs_and_the_same_rows_get_all():
    old = ffmcli.train(CLICKS[:4500], threads=1)
    assert len(ffmcli.train(CLICKS[4500:], init=old).history) == 1
    assert len(ffmcli.train(CLICKS[4500:], init=old, epochs=3).history) == 3
    assert len(ffmcli.train(CLICKS[:4500], init=old).history) == 15
    assert len(ffmcli.train(CLICKS[100:], init=ffmcli.train(CLICKS[:100])).history) == 14


def test_daily_updates_keep_up_with_a_stream():
    random = np.random.default_rng(0)
    ids = random.integers(30, size=(23_000, 4)) + 30 * np.arange(4)
    vectors = random.normal(size=(120, 2))
    scores = sum((vectors[ids[:, a]] * vectors[ids[:, a + 1]]).sum(axis=1) for a in (0, 2))
    lines = [
        f"{label:d} " + " ".join(f"{field}:{id}:1" for field, id in enumerate(row))
        for label, row in zip(random.logistic(size=len(ids)) < scores, ids, strict=True)
    ]
    model, learner = None, ffmcli.Learner()
    for day in range(0, 20_000, 1000):
        model = ffmcli.train(lines[day : day + 1000], init=model, threads=1)
    learner.learn(lines[:20_000])
    daily, streamed = (
        each.evaluate(lines[20_000:])["logloss"] for each in (model, learner.model())
    )
    assert daily < streamed
