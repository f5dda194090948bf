"""Training on events as users give them, with the other options of training."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from events import RANKING, grouped, list_metrics, lists_of, planted, read_csv, write_csv
from helpers import ffm, ffm_json, ffm_measured, refusal, write
from scipy import sparse

import ffmcli

PAIRS = planted()
TRAIN, TEST = PAIRS[800:], PAIRS[:800]


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    write_csv("train.csv", ["user", "item"], TRAIN)
    write_csv("test.csv", ["user", "item"], TEST)
    write_csv("items.csv", ["item", "kind"], ((item, f"k{item % 6}") for item in range(120)))


def train(data="train.csv", **options):
    return ffmcli.train(data, task="ranking", **{"item": "item"} | options)


def ndcg(model, test="test.csv", exclude="train.csv", **options):
    return model.evaluate(test, exclude=exclude, metric="ndcg@10", **options)["ndcg@10"]


def test_every_form_of_the_events_gives_lists_as_good():
    """User 5 and item 5 share an id in the text."""
    usual = ndcg(train())
    figures = train().evaluate("test.csv", exclude="train.csv")
    assert usual > 2 * figures["popular_ndcg@10"]
    for line, options in (
        ("1 0:{}:1 1:{}:1", {"item": 1}),
        ("0:{}:1 1:{}:1", {"item": 1}),
        ("5 who:{}:1 what:{}:1", {"item": "what", "names": True}),
    ):
        ours, theirs = ([line.format(*pair) for pair in pairs] for pairs in (TRAIN, TEST))
        model = train(ours, **options)
        assert ndcg(model, theirs, ours) == pytest.approx(usual, abs=0.01)
        assert len(model.recommend(exclude=ours, top=2)) == 600
    frame = pd.DataFrame(TRAIN, columns=["listener", "track"])
    held = pd.DataFrame(TEST, columns=frame.columns)
    assert ndcg(train(frame, item="track"), held, frame) == pytest.approx(usual, abs=1e-9)

    def matrix(pairs):
        columns = (np.array(pairs) + np.array([0, 300])).ravel()
        return sparse.csr_array((np.ones(len(columns)), (np.arange(len(columns)) // 2, columns)))

    model = train(matrix(TRAIN), item=1, fields=[0] * 300 + [1] * 120)
    assert ndcg(model, matrix(TEST), matrix(TRAIN)) == pytest.approx(usual, abs=0.01)


def test_a_weight_is_a_number_of_events_in_any_unit():
    counts = [1 + at % 4 for at in range(len(TRAIN))]
    repeated = [pair for pair, count in zip(TRAIN, counts, strict=True) for _ in range(count)]
    expected = train(write_csv("repeated.csv", ["user", "item"], repeated)).predict("test.csv")
    assert np.abs(train().predict("test.csv") - expected).max() > 0.02
    rows = [(*pair, 60 * count) for pair, count in zip(TRAIN, counts, strict=True)]
    write_csv("weighted.csv", ["user", "item", "seconds"], [*rows, (*TEST[0], 0)])
    write("weights", "".join(f"{count}\n" for count in counts))
    for model in (train("weighted.csv", weight="seconds"), train(weights="weights")):
        np.testing.assert_allclose(model.predict("test.csv"), expected, atol=2e-3)


def test_rows_that_are_not_positive_are_no_events():
    rows = [(*pair, "yes") for pair in TRAIN] + [(*pair, "no") for pair in TEST]
    write_csv("shown.csv", ["user", "item", "clicked"], rows)
    with pytest.warns(ffmcli.FfmWarning, match="no events"):
        model = train("shown.csv", label="clicked")
    np.testing.assert_allclose(model.predict("test.csv"), train().predict("test.csv"), atol=1e-5)
    assert ndcg(model) == pytest.approx(ndcg(train()))


def test_columns_of_times_do_little_harm():
    def timed(name, pairs, first):
        rows = (
            (first + 61 * at, f"2024-03-{1 + at % 28:02} {at % 23:02}:00:00", *pair)
            for at, pair in enumerate(pairs)
        )
        return write_csv(name, ["stamp", "time", "listener", "item"], rows)

    model = train(timed("timed.csv", TRAIN, 10**9))
    assert model.info()["key"] == ["listener", "item"]
    lists = lists_of(model.recommend(exclude="timed.csv"), "listener")
    assert {len(items) for items in lists.values()} == {10} and len(lists) == 300
    assert list_metrics(TEST, lists, 10)["ndcg@10"] > 0.9 * ndcg(train())
    assert not {(user, item) for user, items in lists.items() for item in items} & set(TRAIN)


def test_validation_is_the_metric_of_the_lists_and_stops_training():
    model = train(valid="test.csv", metric=["map@5", "ndcg@5"], auto_stop=True, epochs=60)
    kept = model.history[model.info()["epochs"] - 1]
    assert len(model.history) < 60
    assert kept["valid_map@5"] == max(epoch["valid_map@5"] for epoch in model.history)
    expected = list_metrics(TEST, lists_of(model.recommend(exclude="train.csv")), 5)
    assert (kept["valid_map@5"], kept["valid_ndcg@5"]) == pytest.approx(
        (expected["map@5"], expected["ndcg@5"])
    )
    # The items' Gram matrix is that epoch's too.
    again = train(epochs=model.info()["epochs"])
    events = [{"user": "new", "item": item} for item in (0, 6, 12)]
    assert model.recommend(events=events) == again.recommend(events=events)


@pytest.mark.parametrize("held", [{}, {"valid_last": 0.2}, {"valid": "test.csv"}])
def test_refitting_uses_all_events(held):
    model = train(auto_stop=True, refit=True, join="items.csv", **held)
    write_csv("all.csv", ["user", "item"], TRAIN + TEST * ("valid" in held))
    whole = train("all.csv", epochs=model.info()["epochs"], join="items.csv")
    np.testing.assert_allclose(model.predict("test.csv"), whole.predict("test.csv"), atol=1e-4)


def test_cross_validation_and_tuning():
    folds = pd.DataFrame(ffmcli.cv("train.csv", task="ranking", item="item", folds=4))
    assert list(folds.columns) == ["fold", "ndcg@10"] and len(folds) == 4
    assert folds["ndcg@10"].between(0.6 * ndcg(train()), 1.1 * ndcg(train())).all()
    stopped = ffmcli.cv("train.csv", task="ranking", item="item", valid_last=0.5, auto_stop=True)
    assert 0.05 < stopped[-1]["ndcg@10"] < 0.5
    found = ffmcli.tune("train.csv", task="ranking", item="item", valid="test.csv", trials=4)
    trials = pd.DataFrame(found.trials)
    assert len(trials) == 4 and trials["l2"].nunique() > 2
    assert ndcg(found.model) == pytest.approx(ndcg(ffmcli.train("train.csv", **found.options)))
    assert ndcg(found.model) >= trials["ndcg@10"][0] - 1e-9
    command = ffm("tune", "train.csv", "model", *RANKING, "item", "--trials", 2, "--refit").stdout
    ffm(*command.split()[1:-1], "again")
    assert ffm("predict", "test.csv", "again").stdout == ffm("predict", "test.csv", "model").stdout


def test_continuing_adds_users_and_items_and_keeps_the_others():
    early = [(u, i) for u, i in TRAIN if u < 250 and i < 100]
    first = train(write_csv("early.csv", ["user", "item"], early), join="items.csv")
    grown = ffmcli.train("train.csv", init=first, epochs=4, threads=2)
    assert grown.info()["epochs"] == 19
    assert ndcg(grown) > 0.95 * ndcg(train(join="items.csv")) > ndcg(first)
    write_csv("few.csv", ["user", "item"], [("new", 0), ("new", 6), (1, 1)])
    later = ffmcli.train("few.csv", init=grown, epochs=1)
    assert ndcg(later) > 0.95 * ndcg(grown)
    assert len(lists_of(later.recommend())) == 301
    with pytest.raises(ffmcli.OptionError, match="--item conflicts"):
        ffmcli.train("train.csv", init=first, item="user")
    with pytest.warns(ffmcli.FfmWarning, match="no epoch beat"):
        kept = ffmcli.train("train.csv", init=grown, valid="test.csv", auto_stop=True, l2=1e-3)
    assert kept.info()["epochs"] == 19


def test_two_runs_equal_one():
    ffm("train", "train.csv", "half", *RANKING, "item", "-t", 3, "--checkpoint", "checkpoint")
    resumed = ffmcli.train("train.csv", init="checkpoint", epochs=3)
    np.testing.assert_allclose(resumed.predict("test.csv"), train(epochs=6).predict("test.csv"))


def test_a_shrunk_model_recommends_alike():
    train().save("model")
    ffm("shrink", "model", "small")
    assert ndcg(ffmcli.load("small")) == pytest.approx(ndcg(train()), abs=0.003)


def test_memory_is_kept_or_refused():
    random = np.random.default_rng(0)
    pairs = random.integers([60_000, 5000], size=(600_000, 2))
    write("big.ffm", "".join(f"1 0:{u}:1 1:{i}:1 2:{i % 9}:1\n" for u, i in pairs.tolist()))
    flags = *RANKING, "1,2", "-t", 2, "--auto-stop", "-s", 16, "--max-memory", "200M"
    assert ffm_measured("train", "big.ffm", "model", *flags, "-k", 64).peak < 200 << 20
    assert "smaller -k" in refusal("train", "big.ffm", "large", *flags, "-k", 512)
    write("some.ffm", "".join(f"0:{user}:1\n" for user in range(20_000)))
    flags = "--for", "some.ffm", "--exclude", "big.ffm", "-s", 16, "--max-memory", "300M"
    assert ffm_measured("recommend", "model", "lists.csv", *flags).peak < 300 << 20
    assert set(Counter(row["context"] for row in read_csv("lists.csv")).values()) == {10}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--task", "ranking"], "needs --item"),
        (["--item", "item", "--label", "user"], "needs --task ranking"),
        (["--solver", "als", "--label", "user"], "needs --task ranking"),
        ([*RANKING, "item", "--model", "ffm"], "leave out --model ffm"),
        ([*RANKING, "item", "--solver", "mcmc"], "use --solver als"),
        ([*RANKING, "item", "--min-count", 3], "leave out --min-count 3"),
        ([*RANKING, "item", "-r", 0.1], "no use for --learning-rate"),
        ([*RANKING, "item", "-l", 0], "above 0"),
        ([*RANKING, "item", "--metric", "auc"], "ndcg@K"),
        ([*RANKING, "item", "--metric", "ndcg@0"], "from 1 to"),
        ([*RANKING, "item", "--group", "user"], "no --group"),
        ([*RANKING, "item", "--ignore", "item"], "ignored"),
        ([*RANKING, "kind", "--join", "items.csv"], "from a side table"),
        ([*RANKING, "item", "--cluster", "local:2"], "one machine"),
        (["--label", "user", "--task", "regression", "--metric", "map@3"], "use ffm eval"),
    ],
)
def test_wrong_options(flags, cause):
    assert cause in refusal("train", "train.csv", "model", *flags, status=2)


@pytest.mark.parametrize("command", ["cv", "tune"])
def test_cv_and_tune_check_the_options_too(command):
    assert "needs --item" in refusal(command, "train.csv", "--task", "ranking", status=2)
    assert "above 0" in refusal(command, "train.csv", *RANKING, "item", "-l", 0, status=2)


def test_wrong_data():
    assert "no column 'film'" in refusal("train", "train.csv", "model", *RANKING, "film")
    assert "no context" in refusal("train", "train.csv", "model", *RANKING, "user,item")
    write("gap.csv", "user,item\na,x\nb,\nb,y\n")
    assert "gap.csv:3: the row has no item" in refusal("train", "gap.csv", "m", *RANKING, "item")
    ffm("train", "gap.csv", "m", *RANKING, "item", "--on-error", "skip")
    assert len(ffm_json("recommend", "m", "--repeats")[0]["top"]) == 2
    write("text", "1 0:1:1 1:2:1\n")
    assert "text:1: the row has no item" in refusal("train", "text", "m", *RANKING, 2)
    assert "nothing to validate" in refusal(
        "train", "train.csv", "m", *RANKING, "item", "-p", "train.csv"
    )


def test_warnings():
    def printed(data, *flags):
        return ffm("train", data, "model", *flags).stderr

    assert "warning" not in printed("train.csv", *RANKING, "item", "-p", "test.csv")
    write("ones.ffm", "".join(f"1 0:{u}:1 1:{1000 + i}:1\n" for u, i in TRAIN))
    assert "use --task ranking" in refusal("train", "ones.ffm", "model", "-t", 1)
    write_csv("wide.csv", ["user", "item", "kind"], [(u, i, f"k{i % 6}") for u, i in TRAIN])
    assert "describing the item: 'kind'" in printed("wide.csv", *RANKING, "item")
    write("wide.ffm", "".join(f"1 0:{u}:1 1:{i}:1 2:{i % 6}:1\n" for u, i in TRAIN))
    assert "'2' follows from the item" in printed("wide.ffm", *RANKING, 1)
    assert "warning" not in printed("wide.csv", *RANKING, "item,kind")
    assert "every score to 0" in printed("train.csv", *RANKING, "item", "-l", 1000)
    singles = [(user, items[0]) for user, items in grouped(TRAIN).items()]
    assert "no context has two" in printed(write_csv("one.csv", "ui", singles), *RANKING, "i")
    skewed = [(u, int(10 * np.random.default_rng([u, i]).exponential())) for u, i in PAIRS]
    flags = *RANKING, "i", "-l", 0.001, "-k", 64, "--valid-fraction", 0.2
    assert "worse than recommending" in printed(write_csv("skewed.csv", "ui", skewed), *flags)
