"""Lists for live visitors, from Python and through a pipe."""

import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, ffm, numbers, refusal, start, write

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
RELEASED = ROOT / "tests/released/0.2.0/files"
OPTIONS = {"task": "ranking", "item": "item", "threads": 1, "epochs": 2}
KINDS = [("softmax", True), ("softmax", False), ("als", True), ("als", False)]
GENRES = "drama", "crime", "comedy"
SESSIONS = [], ["i3"], ["i9", "nothing", "i2", "i9", "i44"], ["nothing"], ["i44"]


def events():
    random, rows = np.random.default_rng(0), []
    for user in range(60):
        for day, step in enumerate(random.integers(8, size=8)):
            time = 1_700_000_000 + 86_400 * day + user
            rows.append((f"u{user}", f"i{(user + step) % 40}", time))
    return pd.DataFrame(rows, columns=["user", "item", "time"])


@cache
def trained(solver="softmax", repeats=False):
    """Five items and a user are only in the side tables."""
    items = [f"i{n},{GENRES[n % 3]},{n % 4},t{n % 5}|t{n % 7}\n" for n in range(45)]
    write("items.csv", "item,genre,brand,tags\n" + "".join(items))
    write("users.csv", "user,land\n" + "".join(f"u{n},l{n % 3}\n" for n in range(61)))
    joins = {"join": ["items.csv", "users.csv"], "multi": "tags=|"}
    return ffmcli.train(events(), solver=solver, repeats=repeats, **joins, **OPTIONS)


def in_batch(model, user, items, names=("user", "item"), **options):
    context = {names[0]: "a stranger" if user is None else user}
    session = [context | {names[1]: item} for item in items] or None
    return model.recommend([context], events=session, **options)


def assert_same(found, expected):
    assert len(found) == len(expected) > 0
    for own, other in zip(found, expected, strict=True):
        assert own == pytest.approx({name: other[name] for name in own}, abs=1e-4)


def items_of(records):
    return [record["item"] for record in records]


@pytest.mark.parametrize(("solver", "repeats"), KINDS)
def test_a_list_is_that_of_recommend(solver, repeats):
    model = trained(solver, repeats)
    live, loaded = model.recommender(), pickle.loads(pickle.dumps(model)).recommender()
    for user in "u1", "u60", "new", None:
        for items in SESSIONS:
            expected = in_batch(model, user, items, top=50)
            assert_same(live.recommend(user, items, top=50), expected)
            assert_same(loaded.recommend(user, items), expected[:10])
    assert [*live.recommend()[0]] == ["item", "genre", "brand", "tags", "rank", "score"]
    other = model.recommender(repeats=not repeats).recommend("u1", ["i3"], top=50)
    assert_same(other, in_batch(model, "u1", ["i3"], top=50, repeats=not repeats))


@pytest.mark.parametrize("solver", ["softmax", "als"])
def test_scores_are_those_of_predict(solver):
    trained(solver, True).save("model")
    records = trained(solver, True).recommender().recommend("u1", top=50)
    rows = "".join(json.dumps({"user": "u1", "item": item}) + "\n" for item in items_of(records))
    printed = ffm("predict", "-", "model", "--format", "jsonl", stdin=rows).stdout
    assert [record["score"] for record in records] == pytest.approx(numbers(printed), abs=1e-4)


def test_a_released_model_that_keeps_no_events():
    model = ffmcli.load(RELEASED / "ranking-table.model")
    live, first = model.recommender(), model.recommend(top=1)[0]
    names = next(iter(first)), next(iter(live.recommend()[0]))
    for user in first[names[0]], None:
        for items in [], [first[names[1]]]:
            assert_same(live.recommend(user, items), in_batch(model, user, items, names))


def test_keys_are_read_as_cells():
    numbered = events().replace("^[ui]", "", regex=True)
    live = ffmcli.train(numbered, **OPTIONS).recommender()
    assert live.recommend(1, np.array([3, 9])) == live.recommend(" 1", ["3", 9.0])
    assert live.recommend(1, [3, 9]) not in (live.recommend(None, [3, 9]), live.recommend(1))


def test_a_key_of_several_columns_is_a_dict():
    table = events().drop(columns="time").assign(shop=["a", "b"] * 240)
    model = ffmcli.train(table, key="shop,user,item", **OPTIONS)
    live, user = model.recommender(), {"user": "u1", "shop": "b"}
    expected = model.recommend([user], events=[user | {"item": "i20"}])
    assert_same(live.recommend(user, ["i20"]), expected)
    with pytest.raises(ffmcli.DataError, match="dict of"):
        live.recommend("u1")


def test_exclusions_categories_and_caps():
    live = trained().recommender()
    every = live.recommend("u1", ["i20"], top=10**9)

    def listed(**request):
        return items_of(live.recommend("u1", ["i20"], **request))

    def having(condition):
        return items_of(filter(condition, every))[:10]

    assert listed(exclude=[*items_of(every[:2]), "nothing"]) == items_of(every[2:12])
    assert listed(where={"Genre": "drama"}) == having(lambda item: item["genre"] == "drama")
    assert listed(where={"tags": "t6"}) == having(lambda item: "t6" in item["tags"])
    assert listed(where={"genre": ["drama", "crime"], "brand": 0}) == having(
        lambda item: item["genre"] != "comedy" and int(item["brand"]) == 0
    )
    assert listed(where={"genre": "opera"}) == listed(where={"genre": []}) == []
    cap = {"genre": 2}
    assert listed(cap=cap) == items_of(in_batch(trained(), "u1", ["i20"], cap=cap))
    assert listed(cap=cap, where={"genre": "crime"}) == listed(where={"genre": "crime"})[:2]


def test_threads_share_one():
    requests = [(f"u{n}", [f"i{n % 40}"]) for n in range(40)]
    live = trained("softmax", True).recommender()
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(lambda each: live.recommend(*each, cap={"brand": 3}), requests)]
    assert found == [live.recommend(*each, cap={"brand": 3}) for each in requests]


def test_other_models_are_refused():
    with pytest.raises(ffmcli.ModelError, match="libffm text"):
        ffmcli.load(RELEASED / "ranking-text.model").recommender()
    with pytest.raises(ffmcli.ModelError, match="--task ranking"):
        ffmcli.train(["1 0:1:1", "0 0:2:1"], epochs=1).recommender()


BAD_LINES = {
    '{"usr": "u1"}': "no key 'usr'",
    '{"items": "i1"}': "takes a list",
    '{"items": [["i1"]]}': "text or a number",
    '{"user": {"id": 1}}': "text or a number",
    '{"top": 0}': "top",
    '{"top": 1.5}': "top",
    '{"top": true}': "top",
    '{"cap": {"genre": 0}}': "cap",
    '{"where": "drama"}': "by columns",
    '{"where": {"genr": "drama"}}': "no column 'genr'",
    '{"where": {"genre": null}}': "empty",
    '{"user": ': "JSON",
    "[]": "not an object",
}


def test_each_line_gets_one_answer():
    trained().save("model")
    request = {"user": "u1", "items": ["i20"], "exclude": ["i0"], "where": {"brand": [0, 1]}}
    request |= {"top": 5, "cap": {"genre": 2}}
    text, words = "\n".join([*BAD_LINES, json.dumps(request), "{}"]), ("model", "--requests", "-")
    result = ffm("recommend", *words, "--on-error", "skip", "--top", 3, stdin=text)
    *errors, full, plain = map(json.loads, result.stdout.splitlines())
    for number, (answer, why) in enumerate(zip(errors, BAD_LINES.values(), strict=True), 1):
        assert f":{number}: " in answer.get("error", ""), why
        assert why in answer["error"]
    live = trained().recommender()
    assert_same(full["items"], live.recommend(**request))
    assert_same(plain["items"], live.recommend(top=3))
    assert ":2: a request has no key" in refusal("recommend", *words, stdin='{}\n{"usr": 1}\n')
    assert "needs --requests" in refusal("recommend", "model", "--reload", status=2)
    assert "--requests" in refusal("recommend", *words, "--min-count", 2, status=2)


def test_reload_takes_a_model_that_means_the_same():
    trained().save("model")
    with start("recommend", "model", "--requests", "-", "--reload") as process:

        def answer():
            process.stdin.write(b'{"user": "u1"}\n')
            process.stdin.flush()
            return json.loads(process.stdout.readline())["items"]

        assert_same(answer(), trained().recommender().recommend("u1"))
        trained("als", False).save("model")
        expected = trained("als", False).recommender().recommend("u1")
        assert_same(answer(), expected)
        ffmcli.train(events(), **OPTIONS).save("model")
        assert_same(answer(), expected)
        write("damaged", "no model")
        os.replace("damaged", "model")
        assert_same(answer(), expected)
        assert process.communicate()[1].count(b"keeping the old model") == 2
    assert process.returncode == 0
