"""No single row, other run or fork may cost a learner its model."""

import os
import threading

import numpy as np
import pytest
from helpers import SAMPLES, learned_bytes

import ffmcli
from ffmcli.model.parameters import ParameterTable

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


def lines_of(name):
    return (SAMPLES / name).read_text().splitlines()


CLICKS, RATINGS = lines_of("tr.ffm"), lines_of("ratings-tr.ffm")
TASKS = {
    "binary": (CLICKS, lines_of("te.ffm"), "logloss"),
    "regression": (RATINGS, lines_of("ratings-te.ffm"), "rmse"),
}


def with_label(label):
    return lambda line: f"{label} {line.split(None, 1)[1]}"


def with_weight(weight):
    return lambda line: line.replace(" ", f":{weight} ", 1)


def with_values(value):
    return lambda line: " ".join(
        token.rpartition(":")[0] + f":{value}" if ":" in token else token for token in line.split()
    )


HARMS = [
    ("regression", options, change)
    for options in ({}, {"model": "fm", "solver": "sgd"}, {"linear": False}, {"precision": 16})
    for change in (with_label(999), with_label(-1e25), with_values(300), with_values(1e8))
] + [
    ("binary", options, change)
    for options in ({}, {"model": "linear", "solver": "sgd"}, {"norm": False})
    for change in (with_weight(1e5), with_weight(1e37), with_weight(1e-30), with_values(1e5))
]


@pytest.mark.parametrize(("task", "options", "change"), HARMS)
def test_an_outlier_is_outgrown_wherever_it_is(task, options, change):
    train, test, metric = TASKS[task]

    def loss(lines):
        learner = ffmcli.Learner(task=task, on_error="skip", **options)
        learner.learn(lines + train * 3)
        return learner.model().evaluate(test)[metric]

    clean = loss(train)
    for at in (0, 1, 2, 7, 8, 30, 1500):
        assert loss([*train[:at], change(train[at]), *train[at + 1 :]]) < 1.15 * clean, at


def test_a_heavy_first_row_of_an_earlier_run_does_not_silence_the_next():
    def continued(first):
        learner = ffmcli.Learner(ffmcli.train(CLICKS[:50], threads=1))
        learner.learn([first])
        learner = ffmcli.Learner(learner.model())
        learner.learn(CLICKS)
        return learner.progress["logloss"]

    assert continued(with_weight(1e20)(CLICKS[0])) == pytest.approx(continued(CLICKS[0]), abs=0.01)


def new_ids(count):
    return lambda _: "1" + "".join(f" 0:{10**6 + at}:1" for at in range(count))


def new_fields(count):
    return lambda _: "1" + "".join(f" {100 + at}:7:1" for at in range(count))


@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({}, with_label(1e6), "label 1e.06 is wild"),
        ({}, with_weight(1e12), "weight 1e.12 is wild"),
        ({}, with_values(1e8), "value 1e.08 is wild"),
        ({"max_features": 1000}, new_ids(1200), "do not fit.*--max-features"),
        ({"max_features": 1000}, new_ids(990), "would evict"),
        ({"max_memory": "2M"}, new_ids(50_000), "--max-memory"),
        ({}, new_fields(3000), "3,000 new fields"),
        ({"model": "fm"}, new_fields(70_000), "65,535 fields"),
    ],
)
def test_a_harmful_row_is_a_bad_row_and_leaves_no_trace(options, change, cause):
    def saved(learner, name):
        learner.save(name)
        return learned_bytes(name)

    lines = [*RATINGS[:1500], change(RATINGS[0]), *RATINGS[1500:]]
    clean, stopping = (ffmcli.Learner(task="regression", **options) for _ in range(2))
    skipping = ffmcli.Learner(task="regression", on_error="skip", **options)
    expected = np.insert(clean.learn(RATINGS), 1500, np.nan)
    assert np.array_equal(skipping.learn(lines), expected, equal_nan=True)
    with pytest.raises(ffmcli.DataError, match=f":1501: .*{cause}"):
        stopping.learn(lines)
    stopping.learn(lines[1501:])
    assert saved(clean, "clean") == saved(skipping, "skipping") == saved(stopping, "stopping")


def test_a_long_row_of_few_new_ids_evicts_few():
    learner = ffmcli.Learner(max_features=200)
    learner.learn([f"{at % 2} 0:{at}:1" for at in range(200)])
    learner.learn(["1" + " 0:7:1 0:999:1" * 500])
    assert learner.progress["features"] > 180


@pytest.mark.parametrize("seed", range(4))
def test_heavy_tails_are_learned_and_not_refused(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(2, size=40_000)
    buys = random.random(len(groups)) < np.where(groups, 0.2, 0.02)
    revenue = buys * random.lognormal(4, 1.2, len(groups))
    weights = random.pareto(2.5, len(groups)) + 0.1
    learner = ffmcli.Learner(task="regression", model="linear")
    learner.learn(f"{y}:{w} 0:{g}:1" for y, w, g in zip(revenue, weights, groups, strict=True))
    means = [revenue[groups == group].mean() for group in (0, 1)]
    assert learner.predict(["0:0:1", "0:1:1"]) == pytest.approx(means, abs=0.4 * means[1])


def test_rare_heavy_weights_keep_their_share():
    lines = ["1:500 0:1:1" if at % 500 == 499 else "0 0:1:1" for at in range(100_000)]
    learner = ffmcli.Learner(model="linear")
    assert learner.learn(lines)[-5000:].mean() == pytest.approx(0.5, abs=0.05)


def test_new_fields_seldom_copy_the_table_and_change_no_weight(monkeypatch):
    def learned():
        learner = ffmcli.Learner(accumulators="weight", l2=1e-3)
        lines = [f"{at % 2} 0:{at % 10}:1 {1 + at % 300}:{100 + at % 300}:1" for at in range(900)]
        return np.r_[learner.learn(lines), learner.model().predict(lines)]

    copies, inherit = [], ParameterTable.inherit
    monkeypatch.setattr(ParameterTable, "inherit", lambda *own: copies.append(inherit(*own)))
    found = learned()
    assert len(copies) < 100
    monkeypatch.setattr("ffmcli.training.online.growing.FEW_FIELDS", 1000)
    np.testing.assert_allclose(found, learned(), rtol=1e-5)


def test_a_lack_of_memory_for_a_new_field_leaves_the_model_as_it_was(monkeypatch):
    def refuse(*_):
        raise MemoryError

    learner = ffmcli.Learner()
    learner.learn(CLICKS)
    before = learner.model().predict(CLICKS)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(ParameterTable, "__init__", refuse)
        learner.learn(["1 77:1:1"])
    assert np.array_equal(learner.model().predict(CLICKS), before)


def test_save_keeps_what_another_learner_wrote_meanwhile():
    ffmcli.train(CLICKS[:100], "model")
    first, second = ffmcli.Learner("model"), ffmcli.Learner("model")
    for rows in (CLICKS[:10], CLICKS[10:20]):
        first.learn(rows)
        first.save("model")
    second.learn(CLICKS[:5])
    with pytest.raises(ffmcli.FfmError, match=r"saved in model\.learned-1"):
        second.save("model")
    rows = [ffmcli.load(name)._model.labels.rows for name in ("model", "model.learned-1")]
    assert rows == [120, 105]


@pytest.mark.parametrize("call", ["learn", "predict"])
def test_a_forked_child_answers_or_raises(call):
    learner, has_begun, may_end = ffmcli.Learner(), threading.Event(), threading.Event()
    learner.learn(CLICKS)
    expected = learner.predict(CLICKS[:1])

    def lines():
        yield from CLICKS
        has_begun.set()
        may_end.wait()

    thread = threading.Thread(target=getattr(learner, call), args=[lines()])
    thread.start()
    has_begun.wait()
    if not (child := os.fork()):
        threading.Timer(10, os._exit, [3]).start()
        try:
            os._exit(0 if learner.predict(CLICKS[:1]) == expected else 2)
        except ffmcli.FfmError:
            os._exit(1)
    may_end.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == {"learn": 1, "predict": 0}[call]
