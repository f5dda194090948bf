"""Ranking by a user's history, the events that a model keeps, and repeats."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from events import RANKING, grouped, list_metrics, lists_of, planted, write_csv
from helpers import ROOT, ffm, refusal
from onnx_runtime import opened, outputs, table_inputs

import ffmcli
from ffmcli.model.event_log import Histories
from ffmcli.native.history import BIAS, OLDER_SAMPLES, HistoryLearner, unit_contexts
from ffmcli.ranking.check_set import CheckSet, fit_softmax
from ffmcli.ranking.softmax import learn_batch

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
OPTIONS = {"task": "ranking", "item": "item", "threads": 1}
START, DAY = 1_700_000_000, 86_400


def frame(rows):
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def walks(users=400, items=100, each=10):
    """Mostly, the next item is one of the two that follow the last."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        seen = [random.integers(items)]
        while len(seen) < each:
            near = (seen[-1] + random.integers(1, 3)) % items
            if (item := near if random.random() < 0.8 else random.integers(items)) not in seen:
                seen.append(item)
        rows += [(f"u{user}", f"i{i}", START + DAY * n + user) for n, i in enumerate(seen)]
    return frame(rows)


def shopping(users=150, items=200, days=16):
    """Baskets of favourites, which change half way, and of one other item."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        favourites = random.choice(items, (2, 5), replace=False)
        for day in range(days):
            basket = *random.choice(favourites[2 * day // days], 2, False), random.integers(items)
            rows += [(f"u{user}", f"i{item}", START + DAY * day + user) for item in basket]
    return frame(rows)


@cache
def split(make):
    events = make()
    is_last = events["time"] == events.groupby("user")["time"].transform("max")
    return events[~is_last], events[is_last]


@cache
def trained(make, **options):
    return ffmcli.train(split(make)[0], time="time", **OPTIONS, **options)


def ndcg(model, test, **options):
    return model.evaluate(test, metric="ndcg@10", **options)["ndcg@10"]


def pairs(events):
    return list(zip(events["user"], events["item"], strict=True))


def reference_context(vectors, lags, history):
    if not len(history):
        return lags[-1] / np.linalg.norm(lags[-1])
    count = len(lags) - 2
    total = sum(lag * vectors[item] for lag, item in zip(lags[:count], history[::-1], strict=False))
    if len(history) > count:
        total = total + lags[count] * vectors[history[:-count]].mean(axis=0)
    return total / np.linalg.norm(total)


def test_contexts_are_those_of_a_float64_reference():
    random = np.random.default_rng(0)
    vectors, lags = random.normal(size=(9, 8)), random.normal(size=(5, 8))
    items, ends = random.integers(9, size=12).astype(np.uint32), np.arange(13)
    arrays = vectors.astype("f4"), lags.astype("f4"), items
    expected = [reference_context(vectors, lags, items[:end]) for end in ends]
    np.testing.assert_allclose(unit_contexts(*arrays, 0 * ends, ends), expected, atol=1e-5)
    with pytest.raises(ValueError, match="fit"):
        unit_contexts(*arrays, 0 * ends, ends + 1)


@pytest.mark.parametrize("repeats", [False, True])
def test_gradients_are_those_of_a_float64_reference(repeats):
    random, width, sharpness = np.random.default_rng(0), 8, 2.5
    table, lags = random.normal(size=(11, 2, width)) / 3, random.normal(size=(4, width))
    lags[:, :2] = 0
    # Seven items with a side feature each, and then one context's other feature.
    rows = [[(item, 1), (7 + item % 3, 0.5)] for item in range(7)] + [[(10, 0.8)]]
    # The older items are all alike, so that a sample of them is their mean.
    items, draws = np.array([3, 3, 1, 4, 5], np.uint32), np.array([0, 2, 2, 4, 3, 6])
    weights = random.uniform(0.5, 2, 5)

    def loss():
        vectors = np.array([sum(value * table[at] for at, value in row) for row in rows])
        total = 0
        for event, item in enumerate(items):
            context = sharpness * reference_context(vectors[:, 0], lags, items[:event])
            context[2:] += vectors[7, 1, 2:]
            context[BIAS] = 1
            scores = vectors[:, 1] @ context
            others = [n for n in draws if n != item and (repeats or n not in items[:event])]
            total += weights[event] * (np.log(np.exp(scores[[item, *others]]).sum()) - scores[item])
        return total

    def slopes(array):
        found = np.zeros_like(array)
        for at in np.ndindex(array.shape):
            array[at] += 1e-6
            above = loss()
            array[at] -= 2e-6
            found[at] = (above - loss()) / 2e-6
            array[at] += 1e-6
        return found

    features, values = np.array([entry for row in rows for entry in row]).T
    learner = HistoryLearner(
        table.astype("f4"), np.ones((11, 3), "f4"), lags.astype("f4"), np.ones(4, "f4"),
        np.cumsum([0, *map(len, rows)]), features.astype("u4"), values.astype("f4"), items,
        np.zeros(5, "u4"), np.arange(5, dtype="u4"), np.full(5, 7, "u4"),
        size=5, negatives=6, rate=0.1, own_rate=0.1, lag_rate=0.1, dropout=0, sharpness=sharpness,
    )  # fmt: skip
    assert OLDER_SAMPLES > 1
    found = learn_batch(learner, np.arange(5), draws, weights.astype("f4"), repeats, seed=0)
    assert found == pytest.approx(loss(), rel=1e-5)
    used, gradients, of_lags = learner.gradients()
    np.testing.assert_allclose(gradients[np.argsort(used)], slopes(table), atol=1e-4)
    np.testing.assert_allclose(of_lags[:, 2:], slopes(lags)[:, 2:], atol=1e-4)


def test_the_blend_finds_known_weights():
    random, weights = np.random.default_rng(0), np.array([2, -1, 0.3])
    features = random.normal(size=(4000, 10, 3)).astype("f4")
    chosen = (features @ weights + random.gumbel(size=(4000, 10))).argmax(axis=1)
    features[np.arange(4000), 0], features[np.arange(4000), chosen] = (
        features[np.arange(4000), chosen],
        features[np.arange(4000), 0],
    )
    found = fit_softmax(features, np.zeros((4000, 10), "f4"), np.zeros(3))
    np.testing.assert_allclose(found, weights, atol=0.08)


def test_the_history_predicts_the_next_item_and_training_stops_by_itself():
    model, (train, test) = trained(walks), split(walks)
    assert model.info()["optimizer"] == "softmax"
    assert 3 < model.info()["epochs"] < 50
    assert ndcg(model, test) > max(0.55, 1.3 * ndcg(trained(walks, solver="als"), test))
    again = ffmcli.train(train.sample(frac=1, random_state=0), time="time", **OPTIONS)
    assert ndcg(again, test) == pytest.approx(ndcg(model, test), rel=0.08)


def test_on_shuffled_events_nothing_beats_popularity():
    random = np.random.default_rng(0)
    chances = random.lognormal(0, 1, 150)
    chosen = (random.choice(150, 8, False, chances / chances.sum()) for _ in range(1200))
    events = frame(
        [(f"u{u}", f"i{i}", n) for u, own in enumerate(chosen) for n, i in enumerate(own)]
    )
    model = ffmcli.train(events[events["time"] < 7], time="time", **OPTIONS)
    found = model.evaluate(events[events["time"] == 7], metric="ndcg@10")
    assert found["ndcg@10"] == pytest.approx(found["popular_ndcg@10"], rel=0.15)
    assert "recent_ndcg@10" not in found  # positions are no common clock


@pytest.mark.parametrize("options", [{}, {"solver": "als"}, {"valid_fraction": 0.2}], ids=str)
def test_lists_leave_out_the_kept_events(options):
    model, seen = pickle.loads(pickle.dumps(trained(walks, **options))), set(pairs(split(walks)[0]))
    listed = {(each["user"], each["item"]) for each in model.recommend(top=100)}
    assert len(listed) == 400 * 100 - len(seen)
    assert not listed & seen
    assert len(model.recommend(top=100, repeats=True)) == 400 * 100


@pytest.mark.parametrize("solver", ["softmax", "als"])
def test_a_pruned_model_keeps_its_events(solver):
    train = split(walks)[0]
    rare = frame([("u0", "rare", START), ("passer", "i1", START)])
    ffmcli.train(pd.concat([rare, train]), solver=solver, epochs=2, **OPTIONS).save("model")
    ffm("shrink", "model", "small", "--min-count", 2)
    listed = set(pairs(pd.DataFrame(ffmcli.load("small").recommend(top=200))))
    assert not listed & {*pairs(train), *pairs(rare)}
    assert len(listed) == 401 * 101 - len(train) - len(rare)


def test_repeats_are_learned_and_measured_beside_buying_again():
    model, (train, test) = trained(shopping), split(shopping)
    found = model.evaluate(test, metric="ndcg@10")
    lists = lists_of(model.recommend())
    assert found["ndcg@10"] == pytest.approx(list_metrics(pairs(test), lists, 10)["ndcg@10"])
    last = train.groupby("user")["time"].transform("max")
    half_life = (last - train.groupby("user")["time"].transform("min")).median() / 6
    counts = train.assign(n=0.5 ** ((last - train["time"]) / half_life)).groupby(["user", "item"])
    own = grouped(counts["n"].sum().sort_values(ascending=False).index)
    again = list_metrics(pairs(test), own, 10)["ndcg@10"]
    assert found["again_ndcg@10"] == pytest.approx(again, rel=0.03)  # ties go either way
    assert found["ndcg@10"] > 0.95 * again > 5 * found["recent_ndcg@10"]
    assert not set(pairs(train)) & set(pairs(pd.DataFrame(model.recommend(repeats=False))))
    assert "terms" not in trained(shopping, repeats=False).info()


def test_validation_counts_repeats():
    split(shopping)[0].to_csv("events.csv", index=False)
    flags = *RANKING, "item", "--time", "time", "-t", 2, "--valid-fraction", 0.1
    for solver in ("softmax", "als"):
        printed = ffm("train", "events.csv", "model", *flags, "--solver", solver).stderr
        assert int(printed.split("validating on ")[1].split()[0]) > 500


@pytest.mark.parametrize("make", [walks, shopping])
def test_every_route_gives_the_same_score(make):
    trained(make).save("model")
    model, rows = ffmcli.load("model"), split(make)[0][["user", "item"]][::97].to_dict("records")
    rows += [{"user": "stranger", "item": "i1"}, {"user": "u1", "item": "unheard of"}]
    users, items = ([{name: row[name]} for row in rows] for name in ("user", "item"))
    ffm("export", "model", "model.onnx")
    session, of_items, of_users = (
        opened("model.onnx"),
        model.candidates(items),
        model.candidates(users),
    )
    listed = {
        (e["user"], e["item"]): e["score"]
        for e in model.recommend(users, items, top=999, repeats=True)
    }
    answers = {
        "row": [model.predict_row(row) for row in rows],
        "items": [of_items.predict(user)[at] for at, user in enumerate(users)],
        "users": [of_users.predict(item)[at] for at, item in enumerate(items)],
        "lists": [listed[row["user"], row["item"]] for row in rows],
        "ONNX": outputs(session, table_inputs(session, rows))["score"],
    }
    for route, answer in answers.items():
        np.testing.assert_allclose(answer, trained(make).predict(rows), atol=1e-4, err_msg=route)
    parts = model.explain(rows, row=1, by="feature")
    assert sum(part["contribution"] for part in parts) == pytest.approx(answers["row"][0], abs=1e-4)


@pytest.mark.parametrize("make", [walks, shopping])
def test_folded_events_count_as_kept_ones_do(make):
    model, train = trained(make), split(make)[0]
    own = train[train["user"] == "u3"]

    def scores(user, events=None):
        found = model.recommend([{"user": user}], top=999, events=events)
        return pd.Series({each["item"]: each["score"] for each in found}).sort_index()

    pd.testing.assert_series_equal(scores("new", own.assign(user="new")), scores("u3"), atol=1e-4)
    pd.testing.assert_series_equal(scores("u3", own), scores("u3"), atol=1e-4)
    later = frame([("u3", "i50", START + 99 * DAY)])
    whole = pd.concat([own, later]).assign(user="new")
    pd.testing.assert_series_equal(scores("u3", later), scores("new", whole), atol=1e-4)


@pytest.mark.parametrize("unit", [10**3, 10**6, 10**9])
def test_the_unit_of_unix_times_does_not_matter(unit):
    model, own = trained(walks), split(walks)[0][:18]
    events = own.assign(time=own["time"] * unit)
    assert model.recommend(events=events)[:30] == model.recommend(events=own)[:30]
    updated = ffmcli.train(events, init=model, epochs=1)._model
    assert len(updated.ranking.log.histories.items) == len(split(walks)[0])


def test_an_event_that_no_list_may_hold_does_not_count():
    train, test = split(walks)
    assert ndcg(trained(walks), pd.concat([test, train[:5]])) == ndcg(trained(walks), test)


def test_no_checked_item_gives_itself_away_by_having_no_other_event():
    random = np.random.default_rng(0)
    items = random.integers(3000, size=4000).astype(np.uint32)
    whole = Histories(np.arange(0, 4001, 20), items, None, np.arange(4000.0))
    check = CheckSet(whole, 3000, False, random)
    assert len(check) > 100
    assert np.isin(check.items, check.rest.items).all()


def test_similar_items_are_alike_whatever_their_popularity():
    found = trained(walks).vectors()
    factors = found["item_vectors"][:, 2:]
    own = factors[found["item_names"].index("i50")]
    cosines = factors @ own / np.linalg.norm(factors, axis=1) / np.linalg.norm(own)
    for each in trained(walks).similar("i50", top=2):
        assert abs(int(each["item"][1:]) - 50) <= 2
        cosine = cosines[found["item_names"].index(each["item"])]
        assert each["similarity"] == pytest.approx(
            cosine * each["count"] / (each["count"] + 2), 1e-4
        )


@pytest.mark.parametrize("columns", [["user", "item"], ["user", "item", "time"]])
def test_guests_are_not_one_user(columns):
    train, test = split(walks)
    guests = train.assign(user=None)[::2]
    model = ffmcli.train(pd.concat([guests, train])[columns], epochs=2, **OPTIONS)
    assert not model.info()["repeats"]
    assert len(model._model.ranking.log.histories.items) == len(train)
    assert len(model.recommend(top=1)) == 400
    assert ndcg(model, pd.concat([guests, test])) == ndcg(model, test)


def test_validation_loses_no_new_user_or_item():
    train = split(walks)[0]
    new = frame([("new", f"i{n}", START + 50 * DAY + n) for n in range(95, 105)])
    model = ffmcli.train(pd.concat([train, new]), auto_stop=True, epochs=2, **OPTIONS)
    assert len(model._model.ranking.log.histories.items) == len(train) + len(new)


def test_times_on_another_scale_are_refused():
    events = frame([("u1", "i7", 20250131)])
    with pytest.raises(ffmcli.DataError, match="another scale"):
        ffmcli.train(events, init=trained(walks))
    with pytest.raises(ffmcli.DataError, match="another scale"):
        trained(walks).recommend(events=events)


def test_a_time_of_day_is_not_the_time():
    train = split(walks)[0]
    stamps = pd.to_datetime(train["time"], unit="s")
    events = train.assign(day=stamps.dt.strftime("%Y-%m-%d"), time=stamps.dt.strftime("%H:%M:%S"))
    assert ffmcli.train(events, epochs=1, **OPTIONS).info()["time"] == "day"


def test_a_session_without_times_is_in_its_order():
    def best(*items):
        events = [{"user": "new", "item": item} for item in items]
        return {
            e["item"] for e in trained(walks).recommend([{"user": "new"}], top=2, events=events)
        }

    assert best("i10", "i60") == {"i61", "i62"}
    assert best("i60", "i10") == {"i11", "i12"}


@pytest.mark.parametrize("solver", ["softmax", "als"])
def test_an_update_forgets_nothing_and_counts_no_event_twice(solver):
    train, test = split(walks)
    early = train["time"] < START + 7 * DAY
    model = ffmcli.train(train[early], time="time", solver=solver, **OPTIONS)
    for events in (train[~early], train):
        updated = ffmcli.train(events, init=model, threads=1)
        assert len(updated._model.ranking.log.histories.items) == len(train)
        assert ndcg(updated, test) > 0.92 * ndcg(trained(walks, solver=solver), test)


def test_an_update_without_times_adds_up_unless_all_events_come_again():
    events = [{"user": user, "item": item} for user, item in planted()]
    model = ffmcli.train(events[:3000], epochs=1, **OPTIONS)
    for later, total in ((events[2990:], len(events) + 10), (events, len(events))):
        kept = ffmcli.train(later, init=model, epochs=1)._model.ranking.log.histories
        assert (len(kept.items), kept.all_weights().sum()) == (len(events), total)


def test_a_model_without_events_refuses_to_forget():
    model = ROOT / "tests/released/0.2.0/files/ranking-table.model"
    assert "keeps its events" in refusal("recommend", model, "--no-repeats", status=2)
    known = ffmcli.load(model).recommend(top=1)[:3]
    key = ffmcli.load(model).info()["key"]
    write_csv("day.csv", key, [[each[name] for name in key] for each in known])
    assert "give the earlier events too" in refusal("train", "day.csv", "new", "--init", model)


def test_softmax_needs_times_and_als_options_choose_als():
    train = split(walks)[0]
    with pytest.raises(ffmcli.OptionError, match="--time"):
        ffmcli.train(train[["user", "item"]], solver="softmax", **OPTIONS)
    assert ffmcli.train(train, time="time", l2=3, epochs=1, **OPTIONS).info()["optimizer"] == "als"


def test_stopping_folds_tuning_and_threads():
    split(shopping)[0].to_csv("events.csv", index=False)
    flags = *RANKING, "item", "--time", "time", "-t", 2
    assert "refitting" in ffm("train", "events.csv", "a", *flags, "--auto-stop", "--refit").stderr
    assert "ndcg@10" in ffm("cv", "events.csv", *flags, "--folds", 2).stdout
    assert "softmax" in ffm("tune", "events.csv", "b", *flags, "--trials", 2).stderr
    events = walks(users=2500)
    model = ffmcli.train(events, time="time", epochs=2, **OPTIONS | {"threads": 3})
    found = model.recommend([{"user": "new"}], top=2, events=[{"user": "new", "item": "i5"}])
    assert {each["item"] for each in found} == {"i6", "i7"}
