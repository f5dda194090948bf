"""Raw counts, long lists, constant columns and restarting ids train well without any option."""

import pickle

import numpy as np
import pytest
from helpers import ffm, run, write

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
ROWS, CUT = 6000, 5000
KINDS = [
    {},
    {"model": "fm"},
    {"model": "linear"},
    {"precision": 16},
    {"average": True, "min_count": 3},
    {"solver": "mcmc", "epochs": 20},
    {"task": "regression"},
    {"task": "regression", "model": "fm", "solver": "sgd", "learning_rate": 0.01},
    {"task": "multiclass"},
]


def counts(unit):
    """A category and a count, both of which matter."""
    random = np.random.default_rng(0)
    kinds, sizes = random.integers(10, size=ROWS), random.lognormal(0, 0.5, ROWS)
    labels = random.logistic(size=ROWS) < (kinds % 2) * 3 + 2 * sizes - 3.7
    rows = zip(labels, kinds, sizes * unit, strict=True)
    return [f"{label:d} 0:{kind}:1 7:50:{size:.6g}" for label, kind, size in rows]


def without_fields(lines):
    return [
        " ".join(word.split(":", word.count(":") - 1)[-1] for word in line.split())
        for line in lines
    ]


def train(lines, **options):
    return ffmcli.train(lines[:CUT], **{"threads": 1} | options)


def loss(model, lines):
    return next(iter(model.evaluate(lines[CUT:]).values()))


@pytest.mark.parametrize("options", KINDS, ids=str)
@pytest.mark.parametrize("unit", [1e-4, 1e3, 1e12])
def test_a_counts_unit_does_not_change_the_loss(options, unit):
    plain, scaled = counts(1), counts(unit)
    best = loss(train(plain, **options), plain)
    model = train(scaled, **options)
    assert loss(model, scaled) < 1.02 * best
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(copy.predict(scaled[:50]), model.predict(scaled[:50]), atol=1e-5)


def test_counts_without_fields():
    plain, scaled = without_fields(counts(1)), without_fields(counts(1e4))
    best = loss(train(plain, model="fm"), plain)
    assert loss(train(scaled, model="fm"), scaled) == pytest.approx(best, rel=0.02)


@pytest.mark.parametrize("options", [{}, {"precision": 16}, {"average": True}], ids=str)
def test_a_scaled_model_resumes_exactly_and_its_checkpoint_is_the_model(options):
    lines = counts(1e5)
    whole = train(lines, epochs=4, **options)
    train(lines, epochs=2, checkpoint="half", **options)
    resumed = train(lines, epochs=2, init="half")
    assert np.array_equal(resumed.predict(lines), whole.predict(lines))


def test_a_scaled_model_can_be_shrunk_tuned_and_streamed():
    lines = counts(1e9)
    best = loss(train(lines, path="model"), lines)
    ffm("shrink", "model", "small")
    learner = ffmcli.Learner("small")
    learner.learn(lines[:1000])
    learner.save("streamed")
    tuned = ffmcli.tune(lines[:CUT], trials=3, epochs=3, threads=1).model
    for model in (ffmcli.load("small"), learner.model(), ffmcli.load("streamed"), tuned):
        assert loss(model, lines) == pytest.approx(best, rel=0.03)
    assert loss(train(lines[1000:], init="streamed"), lines) == pytest.approx(best, rel=0.03)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_new_stream_of_counts_learns_however_it_arrives(task):
    lines, predictions = counts(1e4), []
    for size in (77, CUT):
        learner = ffmcli.Learner(task=task)
        for start in range(0, CUT, size):
            learner.learn(lines[start : min(start + size, CUT)])
        predictions.append(learner.predict(lines[CUT:]))
    assert np.array_equal(*predictions)
    assert loss(learner.model(), lines) < 1.04 * loss(train(lines, task=task), lines)


def test_a_normalised_model_refuses_values_that_would_drown_its_rows():
    with pytest.raises(ffmcli.DataError, match=r"field 7 .* leave out --norm"):
        train(counts(1e3), norm=True)
    with pytest.raises(ffmcli.DataError, match=r"field 7 .* train anew"):
        train(counts(1e3), init=train(counts(1)))


def test_values_that_normalising_cures_or_that_are_few_keep_it():
    assert train([f"{n % 2} 0:{n % 10}:900" for n in range(2000)]).info()["norm"]
    few = [f"{n % 2} 0:{n % 10}:1" + (" 1:50:900" if n < 20 else "") for n in range(2000)]
    assert train(few).info()["norm"]
    typo = [f"{n % 2} 0:{n % 10}:1 1:50:{1e8 if n == 7 else 1}" for n in range(2000)]
    assert train(typo).info()["norm"]


def ratings(list_length):
    """Each row has all the films of its user."""
    random = np.random.default_rng(0)
    users, films = random.integers(40, size=1500), random.integers(60, size=1500)
    stars = 3 + random.normal(0, 0.6, 40)[users] + random.normal(0, 0.6, 60)[films]
    stars += random.normal(0, 0.6, 1500)
    lists = [
        " ".join(f"2:{1000 + id}:1" for id in random.choice(600, list_length, replace=False))
        for _ in range(40)
    ]
    rows = zip(stars, users, films, strict=True)
    return [f"{label:.2f} 0:{user}:1 1:{100 + film}:1 {lists[user]}" for label, user, film in rows]


@pytest.mark.parametrize("model", ["ffm", "fm", "linear"])
@pytest.mark.parametrize("solver", ["adagrad", "mcmc"])
def test_long_lists_do_not_harm_a_regression(model, solver):
    def rmse(lines):
        options = {"task": "regression", "model": model, "solver": solver, "epochs": 15}
        return ffmcli.train(lines[:1200], threads=1, **options).evaluate(lines[1200:])["rmse"]

    assert rmse(ratings(300)) < 1.06 * rmse(ratings(0))


def tags(random, count):
    return [f"2:{100 + id}:1" for id in np.sort(random.choice(500, count, replace=False))]


NOISE = {
    "uneven": lambda random: tags(random, min(400, int(random.lognormal(1, 1.4)))),
    "20 tags": lambda random: tags(random, 20),
    "100 tags": lambda random: tags(random, 100),
    "stars": lambda random: [f"{2 + n}:{100 + n}:{random.integers(3, 6)}" for n in range(6)],
}


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize(("model", "has_fields"), [("ffm", True), ("fm", True), ("fm", False)])
def test_entries_of_noise_leave_a_regression_its_pairs(noise, model, has_fields):
    """The labels' own noise is 0.5, and without the pairs the error would be 1.5."""
    random = np.random.default_rng(0)
    (users, items), vectors = random.integers(30, size=(2, ROWS)), random.normal(size=(2, 30, 2))
    labels = (vectors[0][users] * vectors[1][items]).sum(axis=1) + random.normal(0, 0.5, ROWS)
    lines = [
        " ".join([f"{label:.3f} 0:{user}:1 1:{30 + item}:1", *NOISE[noise](random)])
        for label, user, item in zip(labels, users, items, strict=True)
    ]
    if not has_fields:
        lines = without_fields(lines)
    assert loss(train(lines, task="regression", model=model), lines) < 0.62


def pairs(extra):
    random = np.random.default_rng(0)
    a, b = random.integers(80, size=(2, ROWS))
    own, vectors = random.normal(size=(2, 80)), random.normal(size=(2, 80, 2))
    scores = (own[0][a] + own[1][b]) / 2 + (vectors[0][a] * vectors[1][b]).sum(axis=1)
    rows = enumerate(zip(random.logistic(size=ROWS) < scores, a, b, strict=True))
    return [f"{label:d} 0:{i}:1 1:{100 + j}:1{extra(row)}" for row, (label, i, j) in rows]


@pytest.mark.parametrize("options", [{}, {"norm": False}, {"task": "regression"}], ids=str)
@pytest.mark.parametrize(
    "extra",
    [
        lambda _: " 2:900:1",
        lambda _: " 2:900:1 3:901:0.5 4:902:2",
        lambda row: f" 2:{900 + (row % 50 == 0)}:1",
    ],
    ids=["one", "three", "nearly"],
)
def test_constant_columns_leave_fm_its_pairs(extra, options):
    plain, padded = pairs(lambda _: ""), pairs(extra)
    best = loss(train(plain, model="fm", **options), plain)
    assert loss(train(padded, model="fm", **options), padded) < 1.015 * best


def test_a_feature_that_was_constant_learns_once_it_varies():
    first = ffmcli.train([f"{n % 2} {n % 2}:1 9:1" for n in range(100)], model="fm")
    later = [f"{int(n % 4 > 1)} {n % 2}:1" + (" 9:1" if n % 4 > 1 else "") for n in range(2000)]
    assert ffmcli.train(later, init=first).evaluate(later)["auc"] == 1


def restarting(named=False):
    random = np.random.default_rng(0)
    (a, b), effects = random.integers(50, size=(2, ROWS)), random.normal(0, 1.5, (2, 50))
    labels = random.logistic(size=ROWS) < effects[0][a] + effects[1][b]
    form = "{:d} user:v{}:1 item:v{}:0.5" if named else "{:d} 0:{}:1 1:{}:0.5"
    return [form.format(*row) for row in zip(labels, a, b, strict=True)]


@pytest.mark.parametrize(
    "options",
    [{}, {"names": True}, {"auto_stop": True, "refit": True}, {"max_memory": "1M"}, {"valid": 1}],
    ids=str,
)
def test_restarting_ids_give_the_model_of_the_flag(options):
    lines = restarting("names" in options)
    if "valid" in options:
        options = {"valid": lines[CUT:], "auto_stop": True}
    train(lines, path="unasked", **options)
    train(lines, path="asked", per_field_ids=True, **options)
    assert np.array_equal(*(ffmcli.load(name).predict(lines) for name in ("unasked", "asked")))


def test_restarting_ids_in_folds_and_in_a_stream():
    lines = restarting()
    assert ffmcli.cv(lines, threads=1) == ffmcli.cv(lines, threads=1, per_field_ids=True)
    learner = ffmcli.Learner()
    learner.learn(lines[:CUT])
    assert learner.model().info()["per_field_ids"]
    assert loss(learner.model(), lines) < 1.05 * loss(train(lines), lines)


def test_libffms_program_keeps_one_feature_an_id():
    run("ffm-train", "-t", 1, write("data", "\n".join(restarting())), "model")
    assert ffmcli.load("model").info()["features"] == 50
