"""A ranking model's lists, metrics and vectors, and those of a rating model."""

import json
import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from events import RANKING, grouped, list_metrics, lists_of, planted, read_csv, write_csv
from helpers import ffm, ffm_json, refusal, write
from hypothesis import given
from hypothesis import strategies as st

import ffmcli
from ffmcli.native.ranking import sort_ranks
from ffmcli.ranking import similar_items, top_lists
from ffmcli.ranking.pairs import Pairs, pair_keys

PAIRS = planted()
TRAIN, TEST = PAIRS[800:], PAIRS[:800]
ITEMS = [(item, f"Film {item}", f"k{item % 6}") for item in range(126)]  # six have no events


@pytest.fixture
def model():
    write_csv("train.csv", ["user", "item"], TRAIN)
    write_csv("test.csv", ["user", "item"], TEST)
    write_csv("items.csv", ["item", "title", "kind"], ITEMS)
    return ffmcli.train("train.csv", "model", task="ranking", item="item", join="items.csv")


@given(
    st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 150), st.integers(1, 12),
    st.sampled_from([np.float32, np.float64]),
)  # fmt: skip
def test_heaps_keep_the_best_unseen_and_the_earlier_of_equals(seed, rows, count, top, dtype):
    random = np.random.default_rng(seed)
    scores, seen = random.integers(-5, 5, (rows, count)), random.random((rows, count)) < 0.3
    own = top_lists.Seen.of(Pairs.of(pair_keys(*np.nonzero(seen)), rows), np.arange(rows))
    ranks = top_lists.empty_ranks(rows, top)
    for part in np.array_split(random.permutation(count), min(count, 2)):
        tile = np.ascontiguousarray(scores[:, part], dtype)
        top_lists.merge_scores(tile, part, part.astype(np.uint32), own, ranks)
    sort_ranks(ranks)
    for row in range(rows):
        expected = sorted(np.flatnonzero(~seen[row]), key=lambda at: -scores[row, at])[:top]
        assert ranks[row]["candidate"][ranks[row]["score"] > -np.inf].tolist() == expected
    keys = random.integers(count, size=rows)
    assert (top_lists.unseen_pairs(own, keys) == ~seen[np.arange(rows), keys]).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_score_that_is_not_finite_is_an_error(bad):
    scores, numbers = -np.arange(100, dtype=np.float32)[None], np.arange(100)
    scores[0, 70] = bad
    nothing = top_lists.Seen(*np.zeros((2, 1), np.int64), np.empty(0, np.uint32))
    with pytest.raises(ffmcli.DataError, match="overflows"):
        keys, ranks = numbers.astype(np.uint32), top_lists.empty_ranks(1, 2)
        top_lists.merge_scores(scores, numbers, keys, nothing, ranks)


def test_lists_are_the_best_predictions_over_the_whole_catalogue(model):
    every = [{"user": user, "item": item} for user in range(300) for item in range(126)]
    scores = model.predict(every).reshape(300, 126)
    scores[tuple(zip(*TRAIN, strict=True))] = -np.inf
    found = pd.DataFrame(model.recommend(exclude="train.csv", top=7, threads=3))
    assert list(found.columns) == ["user", "item", "title", "kind", "rank", "score"]
    found = found.sort_values(["user", "rank"])
    np.testing.assert_allclose(found["score"], -np.sort(-scores)[:, :7].ravel(), atol=1e-6)
    np.testing.assert_allclose(found["score"], scores[found["user"], found["item"]], atol=1e-6)
    assert model.recommend(top=3) == pickle.loads(pickle.dumps(model)).recommend(top=3)


def test_files_hold_what_python_gets(model):
    expected = pd.DataFrame(model.recommend(exclude="train.csv", top=200))
    assert len(expected) == 300 * 126 - len(TRAIN)
    for name, read in (("lists.csv", pd.read_csv), ("lists.parquet", pd.read_parquet)):
        ffm("recommend", "model", name, "--exclude", "train.csv", "--top", 200)
        # A score near 0 is a sum of larger float32 terms, which BLAS adds in any order.
        pd.testing.assert_frame_equal(read(name), expected, check_dtype=False, atol=1e-6)
    assert ffm("recommend", "model", "-", "--top", 1).stdout.startswith("user,item,title,kind,rank")
    write("for.csv", "user,name,score,note\n3,a,1,=1+1\n")
    write("from.csv", "item,name\n3,b\n")
    flags = "recommend", "model", "-", "--for", "for.csv", "--from", "from.csv"
    assert ",=1+1," in ffm(*flags, "--no-escape-formulas").stdout
    header, row = ffm(*flags).stdout.splitlines()
    assert (
        header == "user,context.name,context.score,note,item,candidate.name,title,kind,rank,score"
    )
    assert row.startswith("3,a,1,'=1+1,3,b,Film 3,k3,1,")
    assert "train.csv" in refusal("recommend", "model", "train.csv", "--exclude", "train.csv")
    assert "belongs in --from" in refusal(*flags[:3], "--for", "from.csv", "--from", "for.csv")


def popular(users):
    counts, seen = Counter(item for _, item in TRAIN), grouped(TRAIN)
    counts.update({item: 0 for item, *_ in ITEMS})
    return {u: [i for i, _ in counts.most_common() if i not in seen[u]] for u in users}


@pytest.mark.parametrize("top", [1, 10, 500])
def test_metrics_agree_with_plain_python(model, top):
    wanted = [*TEST, (0, 9999), (0, 9998), ("stranger", 3), TEST[0]]
    write_csv("test.csv", ["user", "item"], [*wanted, TRAIN[0]])
    write_csv("users.csv", ["user"], ([user] for user in grouped(wanted)))
    ffm(
        "recommend",
        "model",
        "lists.csv",
        "--for",
        "users.csv",
        "--exclude",
        "train.csv",
        "--top",
        top,
    )
    as_text = [(str(user), str(item)) for user, item in wanted]
    expected = list_metrics(as_text, lists_of(read_csv("lists.csv")), top, len(ITEMS))
    baseline = list_metrics(wanted, popular(grouped(wanted)), top, len(ITEMS))
    expected |= {f"popular_{name}": value for name, value in baseline.items()}
    flags = [word for name in baseline for word in ("--metric", name)]
    found = ffm_json("eval", "test.csv", "model", "--exclude", "train.csv", *flags)
    assert found == pytest.approx(expected)
    assert model.evaluate("test.csv", exclude="train.csv", metric=[*baseline]) == found


def test_validation_cv_and_tune_take_every_metric_of_lists(model):
    options = {"task": "ranking", "item": "item", "epochs": 3}
    names = ["hit@5", "precision@5", "mrr@5", "coverage@5"]
    model = ffmcli.train("train.csv", valid="test.csv", metric=names, **options)
    expected = list_metrics(TEST, lists_of(model.recommend(exclude="train.csv")), 5, 120)
    for name in names:
        assert model.history[-1][f"valid_{name}"] == pytest.approx(expected[name])
    flags = "train.csv", *RANKING, "item", "-t", 2
    printed = ffm("cv", *flags, "--folds", 2, *(f"--metric={name}" for name in names)).stdout
    assert all(name in printed for name in names) and "nan" not in printed
    assert "coverage@5" in ffm("tune", *flags, "--trials", 2, "--metric", "coverage@5").stderr


@pytest.mark.parametrize("metric", ["ndcg@10", "coverage@10"])
def test_eval_says_when_every_event_is_excluded(model, metric):
    flags = "eval", "train.csv", "model", "--exclude", "train.csv", "--metric", metric
    assert "has not seen already" in refusal(*flags)


@pytest.mark.parametrize(
    ("name", "text"), [("none.csv", "user,item\n"), ("none.csv", ""), ("none.jsonl", "")]
)
def test_files_without_rows_change_no_list(model, name, text):
    usual = ffm("recommend", "model", "-").stdout
    for flag in ("--events", "--exclude"):
        assert ffm("recommend", "model", "-", flag, write(name, text)).stdout == usual
    assert model.recommend(events=[], exclude=[]) == model.recommend()
    refusal("eval", name, "model")


@pytest.mark.parametrize("form", ["table", "joined", "text"])
def test_events_on_unknown_items_are_passed_over(form):
    def rows(pairs):
        if form == "text":
            return [f"1 0:{user}:1 1:{1000 + item}:1" for user, item in pairs]
        return [{"user": f"u{user}", "item": item} for user, item in pairs]

    options = {"item": 1 if form == "text" else "item"}
    if form == "joined":  # which lacks some items, so that an empty kind has a vector
        options["join"] = write_csv("items.csv", ["item", "title", "kind"], ITEMS[9:])
    model = ffmcli.train(rows(TRAIN), task="ranking", epochs=3, **options)
    users = [f"0:{u}:1" if form == "text" else {"user": f"u{u}"} for u in (0, 900, 901)]
    unknown, known = [(0, 777), (900, 777), (901, 778)], [(901, 3), (901, 15)]
    assert model.recommend(users, events=rows(unknown)) == model.recommend(users)
    expected = model.recommend(users, events=rows(known))
    assert model.recommend(users, events=rows(unknown + known)) == expected
    assert expected != model.recommend(users)


@pytest.mark.parametrize("has_header", [False, True])
def test_exclude_needs_no_header(has_header):
    """The first row could be taken for the columns' numbers."""
    pairs = [(1, 2), *(pair for pair in TRAIN if pair != (1, 2))]
    seen = write("seen.tsv", "".join(f"{user}\t{item}\n" for user, item in pairs))
    train = write_csv("train.csv", ["user", "item"], pairs) if has_header else seen
    ffm("train", train, "model", *RANKING, 2, "-t", 1)
    result = ffm("recommend", "model", "-", "--exclude", seen, "--top", 120)
    listed = {tuple(map(int, line.split(",")[:2])) for line in result.stdout.splitlines()[1:]}
    assert len(listed) == 300 * 120 - len(pairs) and not listed & set(pairs)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("task", ["regression", "binary"])
def test_metrics_of_a_model_with_labels(task, as_text):
    """Any rating is an event, but only a click."""
    for name, pairs in (("train", TRAIN), ("test", TEST)):
        write_csv(
            f"{name}.csv", ["user", "film", "y"], [(u, i, int(u % 6 == i % 6)) for u, i in pairs]
        )
        write(
            f"{name}.ffm",
            "".join(f"{int(u % 6 == i % 6)} 0:{u}:1 1:{1000 + i}:1\n" for u, i in pairs),
        )
    train, test, item = (
        ("train.ffm", "test.ffm", 1) if as_text else ("train.csv", "test.csv", "film")
    )
    table = {} if as_text else {"label": "y", "categorical": "film"}
    model = ffmcli.train(train, "model", task=task, threads=1, **table)
    every = [(user, item) for user in range(300) for item in range(120)]
    rows = [f"0:{u}:1 1:{1000 + i}:1" if as_text else {"user": u, "film": i} for u, i in every]
    scores = model.predict(rows, raw=True).reshape(300, 120)
    scores[tuple(zip(*TRAIN, strict=True))] = -np.inf
    wanted = [(u, i) for u, i in TEST if task == "regression" or u % 6 == i % 6]
    expected = list_metrics(wanted, dict(enumerate(np.argsort(-scores).tolist())), 10)["ndcg@10"]
    flags = "eval", test, "model", "--exclude", train, "--metric", "ndcg@10"
    assert ffm_json(*flags, "--item", item)["ndcg@10"] == pytest.approx(expected, abs=1e-3)
    assert "with --item" in refusal(*flags, status=2)
    assert "one kind" in refusal(*flags, "--metric", "mae", status=2)
    assert "such as ndcg@10" in refusal(*flags[:5], status=2)
    if not as_text:
        write_csv("films.csv", ["film"], ([item] for item in range(120)))
        assert ffm_json(*flags, "--from", "films.csv")["ndcg@10"] == pytest.approx(
            expected, abs=1e-3
        )
    assert "give --for and --from" in refusal("recommend", "model", status=2)


def test_new_items_are_ranked_by_their_side_features(model):
    known = [pair for pair in PAIRS if pair[1] >= 30]
    write_csv("known.csv", ["user", "item"], known)
    write_csv("old.csv", ["item", "title", "kind"], ITEMS[30:])
    write_csv("new.csv", ["item", "title", "kind"], ITEMS[:30])
    model = ffmcli.train("known.csv", task="ranking", item="item", join="old.csv")
    wanted = [pair for pair in PAIRS if pair[1] < 30]
    random = np.random.default_rng(0)
    chance = list_metrics(wanted, {u: random.permutation(30).tolist() for u in range(300)}, 5)
    found = list_metrics(wanted, lists_of(model.recommend(candidates="new.csv")), 5)
    assert found["ndcg@5"] > 3 * chance["ndcg@5"]
    # --join adds them to the catalogue.
    assert {each["item"] for each in model.recommend(top=200)} == set(range(30, 126))
    assert {each["item"] for each in model.recommend(top=200, join="new.csv")} == set(range(126))


def test_folded_in_users_do_as_well_as_trained_ones_and_change_no_other(model):
    known, new = ([pair for pair in TRAIN if (pair[0] < 240) == side] for side in (True, False))
    write_csv("known.csv", ["user", "item"], known)
    write_csv("new.csv", ["user", "item"], new)
    fewer = ffmcli.train("known.csv", "fewer", task="ranking", item="item", join="items.csv")
    result = ffm("recommend", "fewer", "lists.csv", "--events", "new.csv", "--exclude", "known.csv")
    assert "60 of them new" in result.stderr and "warning" not in result.stderr
    lists = pd.read_csv("lists.csv")
    wanted = [pair for pair in TEST if pair[0] >= 240]
    folded = list_metrics(wanted, lists_of(lists.to_dict("records")), 10)["ndcg@10"]
    trained = list_metrics(wanted, lists_of(model.recommend(exclude="train.csv")), 10)["ndcg@10"]
    assert folded > 0.9 * trained
    before = pd.DataFrame(fewer.recommend(exclude="known.csv"))
    pd.testing.assert_frame_equal(lists[lists["user"] < 240], before, check_dtype=False, atol=1e-6)
    assert not set(zip(lists["user"], lists["item"], strict=True)) & set(new)


@pytest.mark.parametrize("form", ["table", "names"])
def test_a_copy_of_a_user_gets_that_users_vector(form):
    def events(pairs):
        if form == "names":
            return [f"1:{1 + i % 5} who:u{u}:1 what:i{i}:1" for u, i in pairs]
        return [{"who": f"u{u}", "what": f"i{i}", "plays": 1 + i % 5} for u, i in pairs]

    options = {"names": True} if form == "names" else {"weight": "plays"}
    model = ffmcli.train(events(TRAIN), task="ranking", item="what", epochs=40, **options)
    found = model.vectors(events=events(("copy", item) for item in grouped(TRAIN)[7]))
    by_name = dict(zip(found["context_names"], found["context_vectors"], strict=True))
    prefix = "who:" * (form == "names")
    np.testing.assert_allclose(by_name[f"{prefix}ucopy"], by_name[f"{prefix}u7"], atol=1e-4)


def test_events_move_a_known_user_and_a_stranger_gets_the_mean_list(model):
    def mean_scores(**more):
        found = pd.DataFrame(model.recommend([{"user": 0}], top=200, **more))
        return found.groupby("kind")["score"].mean()

    before = mean_scores()
    after = mean_scores(events=[{"user": 0, "item": item} for item in (1, 7, 13)])
    assert after["k1"] > before["k1"] + 0.05 and after.idxmax() == before.idxmax() == "k0"
    stranger = model.vectors([{"user": "stranger"}])["context_vectors"][0]
    np.testing.assert_allclose(stranger, model.vectors()["context_vectors"].mean(0), atol=1e-6)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_changed_age_excludes_all_the_same_or_asks_for_the_key(as_text):
    def rows(name, columns, cells):
        if not as_text:
            return write_csv(f"{name}.csv", columns, cells)
        entries = (
            [f"{c}:{c}{cell}:1" for c, cell in zip(columns, row, strict=True)] for row in cells
        )
        return write(
            f"{name}.ffm", "".join(f"{n % 2} {' '.join(row)}\n" for n, row in enumerate(entries))
        )

    seen = rows("seen", ["user", "age", "film"], [(u, u % 3, i) for u, i in TRAIN])
    if as_text:
        ffm("train", seen, "model", "-t", 1, "--names")
    else:
        write_csv(
            "rated.csv", ["user", "age", "film", "y"], [(u, u % 3, i, i % 5) for u, i in TRAIN]
        )
        ffm("train", "rated.csv", "model", "--label", "y", "--task", "regression", "-t", 1)
    flags = (
        "recommend", "model", "--for", rows("for", ["user", "age"], [(0, 0), (1, 2)]),
        "--from", rows("from", ["film"], [[item] for item in range(120)]), "--exclude", seen,
        "--top", 120, "--json",
    )  # fmt: skip
    counts = [120 - len(grouped(TRAIN)[user]) for user in (0, 1)]
    assert [len(each["top"]) for each in ffm_json(*flags[:-1])] == counts
    # Now the age does not follow from the user, who may as well be a town.
    rows("seen", ["user", "age", "film"], [(u, i % 3, i) for u, i in TRAIN])
    assert "add --key user,film" in refusal(*flags)
    others = [[i for i in grouped(TRAIN)[user] if i % 3 == age] for user, age in ((0, 0), (1, 2))]
    whole = ffm_json(*flags[:-1], "--key", "user,age,film")
    assert [len(each["top"]) for each in whole] == [120 - len(own) for own in others]
    result = ffm(*flags, "--key", "user,film")
    assert [len(each["top"]) for each in json.loads(result.stdout)] == counts
    assert "warning" not in result.stderr
    assert "both sides" in refusal(*flags, "--key", "user", status=2)


def test_a_row_of_exclude_that_cannot_be_read_is_an_error(model):
    write("seen.csv", "user,item\n1,2\n3,4,5\n6,7\n")
    assert "seen.csv:3" in refusal("recommend", "model", "--exclude", "seen.csv")
    skipping = ffm("recommend", "model", "--exclude", "seen.csv", "--on-error", "skip")
    assert "seen.csv:3" in skipping.stderr


def test_exported_matrices_rank_as_recommend_does(model):
    ffm("export", "model", "model.npz")
    saved = np.load("model.npz")
    scores = saved["context_vectors"] @ saved["item_vectors"].T
    best = saved["item_names"][np.argsort(-scores, kind="stable")[:, :5]]
    lists = lists_of(model.recommend(top=5, repeats=True))
    assert {
        int(u): [*map(int, own)] for u, own in zip(saved["context_names"], best, strict=True)
    } == lists


def similarities(vectors, counts):
    """Each item's to each other, in float64."""
    directions = vectors / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    events = np.maximum(counts, 1)
    found = directions @ directions.T * events / (events + 2)
    np.fill_diagonal(found, -np.inf)
    return found


def similarities_of(model):
    """In the order of ITEMS."""
    vectors = model.vectors(candidates="items.csv")["item_vectors"]
    return similarities(vectors, np.bincount([item for _, item in TRAIN], minlength=len(ITEMS)))


def test_similar_compares_whole_items(model):
    expected = similarities_of(model)[4]
    for name in ("Film 4", "film 4", "title=Film 4", "item=4", 4):
        neighbours = pd.DataFrame(model.similar(name, top=8))
        assert list(neighbours["item"]) == [*map(str, np.argsort(-expected)[:8])]
        np.testing.assert_allclose(neighbours["similarity"], -np.sort(-expected)[:8], 1e-5)
    assert set(neighbours["kind"]) == {"k4"}
    assert {each["kind"] for each in model.similar("Film 125", top=5)} == {"k5"}  # it has no events
    assert min(each["count"] for each in model.similar(4, min_count=30)) >= 30
    assert [each["feature"][:5] for each in model.similar("kind=k1")] == ["kind="] * 5
    assert model.similar("user=3")[0]["feature"].startswith("user=")
    lines = ffm("similar", "model", "Film 4").stdout.splitlines()
    assert lines[0].split() == ["item", "title", "kind", "similarity", "count"]
    assert "spelled like 'item=" in refusal("similar", "model", "Film 999")


@pytest.mark.parametrize(("top", "min_count"), [(5, 0), (500, 0), (5, 30)])
def test_the_table_of_all_neighbours(model, monkeypatch, top, min_count):
    monkeypatch.setattr(similar_items, "ITEMS_AT_ONCE", 17)
    monkeypatch.setattr(similar_items, "NEIGHBOURS_AT_ONCE", 23)
    expected = similarities_of(model)
    expected[:, np.bincount([item for _, item in TRAIN], minlength=126) < min_count] = -np.inf
    found = pd.DataFrame(model.similar_all(top=top, min_count=min_count, threads=3))
    names = [f"{side}.{name}" for side in ("item", "similar") for name in ("item", "title", "kind")]
    assert list(found.columns) == [*names, "rank", "score"]
    own = expected[found["item.item"], found["similar.item"]]
    np.testing.assert_allclose(found["score"], own, atol=1e-6)
    best = -np.sort(-expected)[:, : min(top, 125)].ravel()
    np.testing.assert_allclose(found.sort_values(["item.item", "rank"])["score"], best, atol=1e-6)
    for _ in range(2):  # a rerun replaces the table
        ffm("similar", "model", "--all", "all.csv", "--top", top, "--min-count", min_count)
    np.testing.assert_allclose(pd.read_csv("all.csv")["score"], found["score"], atol=1e-6)


def test_all_neighbours_of_odd_catalogues_and_wrong_calls(model):
    found = model.similar_all([{"item": item} for item in (1, 2, 1, 9999)])
    assert [(each["item.item"], each["similar.item"]) for each in found] == [(1, 2), (2, 1)]
    assert model.similar_all(min_count=9999) == []
    assert "--all OUT" in refusal("similar", "model", status=2)
    assert "--all OUT" in refusal("similar", "model", 4, "--all", "all.csv", status=2)
    assert "--json" in refusal("similar", "model", "--all", "all.csv", "--json", status=2)
    assert "would be replaced" in refusal("similar", "model", "--all", "train.csv")


def test_items_of_one_users_single_events_are_not_the_neighbours():
    """By their cosine alone, those are all alike."""
    rare = [(user, 1000 + 12 * user + at) for user in range(20) for at in range(12)]
    write_csv("train.csv", ["user", "item"], TRAIN + rare)
    found = pd.DataFrame(ffmcli.train("train.csv", task="ranking", item="item").similar_all(top=3))
    assert (found["similar.item"] >= 1000).mean() < 0.5


@pytest.mark.parametrize("kind", ["fm", "ffm"])
def test_all_neighbours_in_libffm_text(kind):
    items = [f"1:{1000 + item}:1 2:{2000 + item % 6}:0.5" for item in range(120)]
    rows = [f"{int(u % 6 == i % 6)} 0:{u}:1 {items[i]}" for u, i in TRAIN]
    model = ffmcli.train(rows, "model", model=kind, epochs=2)
    ffm("export", "model", "model.npz")
    saved = np.load("model.npz")
    by_id = dict(zip(saved["feature_ids"], saved["vectors"][:, 0, 0], strict=True))
    vectors = np.array([by_id[1000 + i] + 0.5 * by_id[2000 + i % 6] for i in range(120)])
    expected = similarities(vectors, np.bincount([item for _, item in TRAIN]))
    found = pd.DataFrame(model.similar_all(items, top=3))
    assert list(found.columns) == ["item", "similar", "rank", "score"]
    np.testing.assert_allclose(found["score"], -np.sort(-expected)[:, :3].ravel(), atol=1e-5)
    assert "--from" in refusal("similar", "model", "--all", "all.csv", status=2)


def test_similar_items_of_a_rating_model(samples):
    model = ffmcli.train("ratings.csv", label="rating", task="regression", threads=1)
    films = pd.read_csv("films.csv")
    horror = films[films["genre"] == "Horror"]["film"].iloc[0]
    assert {each["genre"] for each in model.similar(horror, films, top=5)} == {"Horror"}


def test_explanations_add_up_and_have_no_pair_within_a_side(model):
    parts = pd.DataFrame(model.explain("test.csv", by="field-pair", row=3))
    assert parts["contribution"].sum() == pytest.approx(model.predict("test.csv")[2], abs=1e-6)
    pairs = pd.DataFrame(model.explain("test.csv", by="field-pair"))
    assert sorted(pairs["name"]) == ["user with item", "user with kind", "user with title"]
    printed = ffm_json("explain", "test.csv", "model", "--by", "field-pair")["top"]
    assert [each["strength"] for each in printed] == pytest.approx(list(pairs["strength"]))


def test_decimal_commas_and_pipes():
    rows = "".join(f"{u};{i};{i % 7},5\n" for u, i in TRAIN)
    flags = "--format", "csv", "--decimal", ",", "--numeric", "price"
    ffm("train", "-", "model", *RANKING, "item,price", *flags, stdin="user;item;price\n" + rows)
    best = ffmcli.load("model").recommend(top=1)[0]
    write("row.csv", f"user;item;price\n{best['user']};{best['item']};{best['item'] % 7},5\n")
    assert float(ffm("predict", "row.csv", "model").stdout) == pytest.approx(best["score"], 1e-5)


@pytest.mark.parametrize("text", [b"[]", b'{"user": [1]}', b'{"a": [], "b": [""]}', b"\xff"])
def test_a_damaged_catalogue_is_named(model, text):
    inner = model._model
    with pytest.raises(ffmcli.ModelError, match="catalogue is damaged"):
        ffmcli.Model(replace(inner, ranking=replace(inner.ranking, contexts=text))).recommend()
