"""Caps on the items of one group in a list, and items that several candidates stand for."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from events import lists_of, planted, read_csv, write_csv
from helpers import ffm, ffm_json, ffm_measured, refusal, write
from hypothesis import given
from hypothesis import strategies as st

import ffmcli
from ffmcli.ranking import recommending
from ffmcli.ranking.caps import Cap, Caps, capped_lists
from ffmcli.ranking.pairs import Pairs, pair_keys
from ffmcli.ranking.top_lists import Seen

PAIRS = planted(users=60)
ITEMS = [
    (item, f"b{item % 6}" if item % 10 else "", f"t{item % 4}|t{item % 7}") for item in range(120)
]


def greedy(ordered, groups_of, limits, top):
    """`groups_of` gives an item's pairs of a cap's name and a value."""
    used, chosen = Counter(), []
    for item in ordered:
        groups = set(groups_of(item))
        if all(used[group] < limits[group[0]] for group in groups):
            used.update(groups)
            chosen.append(item)
    return chosen[:top]


def groups_of(item):
    _, brand, tags = ITEMS[int(item)]
    return [("tags", tag) for tag in tags.split("|")] + ([("brand", brand)] if brand else [])


@pytest.fixture
def model():
    write_csv("train.csv", ["user", "item"], PAIRS)
    write_csv("items.csv", ["item", "brand", "tags"], ITEMS)
    options = {"item": "item", "join": "items.csv", "multi": "tags=|", "epochs": 3}
    return ffmcli.train("train.csv", "model", task="ranking", **options)


@given(
    st.integers(0, 2**32),
    st.integers(1, 300),
    st.integers(1, 12),
    st.lists(st.integers(1, 3), max_size=3),
    st.sampled_from([np.float32, np.float64]),
)
def test_a_list_is_the_greedy_one_over_all_candidates(seed, count, top, limits, dtype):
    random, caps, groups = np.random.default_rng(seed), [], [[] for _ in range(count)]
    scores, is_seen = random.integers(-9, 9, (4, count)), random.random((4, count)) < 0.3
    for name, limit in enumerate(limits):
        members = random.integers(count, size=2 * count)
        values = random.zipf(2, len(members)).astype(np.uint64)
        caps.append(Cap(members, values, limit))
        for member, value in zip(members, values, strict=True):
            groups[member].append((name, value))
    seen = Seen.of(Pairs.of(pair_keys(*np.nonzero(is_seen)), 4), np.arange(4))
    keys = np.arange(count, dtype=np.uint32)
    lists = capped_lists(scores.astype(dtype), Caps.of(caps, count), keys, seen, top)
    for row, ranks in enumerate(lists):
        ordered = sorted(np.flatnonzero(~is_seen[row]), key=lambda at: -scores[row, at])
        expected = greedy(ordered, groups.__getitem__, limits, top)
        assert ranks["candidate"][ranks["score"] > -np.inf].tolist() == expected


@pytest.mark.parametrize("min_count", [0, 5])
def test_caps_by_columns_of_a_side_table(model, monkeypatch, min_count):
    limits, options = {"brand": 1, "tags": 3}, {"exclude": "train.csv", "min_count": min_count}
    whole = lists_of(model.recommend(top=120, **options))
    expected = {user: greedy(items, groups_of, limits, 8) for user, items in whole.items()}
    flags = "--exclude", "train.csv", "--min-count", min_count, "--top", 8
    ffm("recommend", "model", "lists.csv", *flags, "--cap", "Brand=1", "--cap", "tags=3")
    assert lists_of(pd.read_csv("lists.csv").to_dict("records")) == expected
    monkeypatch.setattr(recommending, "MOST_THREAD_BYTES", 7000)  # a few scores at a time
    assert lists_of(model.recommend(top=8, cap=limits, threads=2, **options)) == expected


def test_a_cap_by_a_column_that_the_model_does_not_use(model):
    stock = pd.DataFrame({"item": range(120), "shops": [[i % 3, 7 + i % 2] for i in range(120)]})
    whole = lists_of(model.recommend(candidates=stock, top=120))
    assert lists_of(model.recommend(candidates=stock, cap={"shops": 2})) == {
        user: greedy(items, lambda i: [(0, shop) for shop in stock["shops"][i]], [2], 10)
        for user, items in whole.items()
    }


@pytest.mark.parametrize("kind", ["ffm", "fm", "linear"])
@pytest.mark.parametrize("names", [False, True])
def test_a_cap_by_a_field_of_text(kind, names):
    brand = "brand" if names else 2
    items = [f"1:{100 + item}:1 {brand}:{300 + item % 6}:1" for item in range(120)]
    rows = [f"{int(user % 6 == item % 6)} 0:{user}:1 {items[item]}" for user, item in PAIRS]
    model = ffmcli.train(rows, model=kind, names=names, epochs=2)
    sides = ["0:1:1", "0:2:1"], items
    whole = lists_of(model.recommend(*sides, top=120), "context", "candidate")
    assert lists_of(model.recommend(*sides, cap={brand: 2}), "context", "candidate") == {
        user: greedy(own, lambda item: [(0, item.split()[1])], [2], 10)
        for user, own in whole.items()
    }
    with pytest.raises(ffmcli.DataError, match="has no field '0'"):
        model.recommend(*sides, cap={0: 2})


def test_a_wrong_cap_is_named(model):
    for cap in ("brand", "brand=0", "brand=1.5", "=2"):
        assert "COLUMN=N" in refusal("recommend", "model", "--cap", cap, status=2)
    assert "twice" in refusal("recommend", "model", *["--cap", "brand=1"] * 2, status=2)
    assert "has no column 'user'" in refusal("recommend", "model", "--cap", "user=1")
    for cap in ("brand=2", {"brand": 0}):
        with pytest.raises(ffmcli.OptionError, match="cap"):
            model.recommend(cap=cap)


def test_caps_stay_within_the_limit():
    """All scores would take 190 MB."""
    write("for", "".join(f"0:{user}:1\n" for user in range(2000)))
    write("from", "".join(f"1:{5000 + i}:1 2:{3000 + i % 2}:1\n" for i in range(12_000)))
    ffmcli.train([f"{i % 2} 0:{i}:1 1:{5000 + i}:1 2:3000:1" for i in range(2000)], "model")
    flags = "--for", "for", "--from", "from", "--cap", "2=1", "--max-memory", "128M", "-s", 8
    result = ffm_measured("recommend", "model", *flags)
    assert result.peak < 128 << 20
    assert len(result.stdout.splitlines()) == 1 + 2000 * 2


def test_an_item_is_listed_once_as_its_best_row(model):
    stock = [(item, f"b{brand}") for item in range(20) for brand in (1, 2)]
    write_csv("stock.csv", ["item", "brand"], stock)
    found = pd.DataFrame(model.recommend([{"user": 1}], "stock.csv", repeats=True, top=30))
    rows = [{"user": 1, "item": item, "brand": brand} for item, brand in stock]
    best = model.predict(rows).reshape(20, 2).max(axis=1)
    assert found["item"].tolist() == np.argsort(-best).tolist()
    np.testing.assert_allclose(found["score"], -np.sort(-best), atol=1e-6)


def test_repeated_candidates_change_no_metric(model):
    metrics = "--metric", "ndcg@10", "--metric", "coverage@5"
    flags = "eval", "train.csv", "model", "--repeats", *metrics, "--from"
    once = write_csv("once.csv", ["item"], [[item] for item in range(120)])
    twice = write_csv("twice.csv", ["item"], [[item // 2] for item in range(240)])
    assert ffm_json(*flags, twice) == pytest.approx(ffm_json(*flags, once))


def test_without_a_key_only_equal_rows_are_one_item():
    write_csv("rated.csv", ["user", "film", "y"], [(f"u{u}", f"f{i}", i % 5) for u, i in PAIRS])
    ffm("train", "rated.csv", "model", "--label", "y", "--task", "regression", "-t", 1)
    write("for.csv", "user\nu1\n")
    write("from.csv", "film,shop\nf1,a\nf1,a\nf1,b\nf2,a\n")
    flags = "recommend", "model", "lists.csv", "--for", "for.csv", "--from", "from.csv"
    ffm(*flags)
    assert sorted(row["film"] for row in read_csv("lists.csv")) == ["f1", "f1", "f2"]
    ffm(*flags, "--key", "user,film")
    assert sorted(row["film"] for row in read_csv("lists.csv")) == ["f1", "f2"]
