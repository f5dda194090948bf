"""ffm recommend against predict on the joined rows, and ffm similar."""

import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, ffm, ffm_json, ffm_measured, fit, read_rows, refusal, scores, write

from ffmcli.cli.console import table
from ffmcli.model_io.model_file import load_model
from ffmcli.options.options import Options
from ffmcli.ranking import recommending
from ffmcli.util import memory
from ffmcli.util.listeners import Listener


def side(rows, fields):
    return [" ".join(f"{f}:{id}:{value}" for f, id, value in row if f in fields) for row in rows]


def read_table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize(
    "options",
    [
        {}, {"factors": 9, "norm": False}, {"model": "fm"}, {"model": "linear"}, {"linear": False},
        {"min_count": 260}, {"negative_rate": 0.1}, {"per_field_ids": True},
    ],
)  # fmt: skip
def test_equals_predict_on_the_joined_rows(options, monkeypatch):
    """Both sides have the multi-valued field 6, and each has something unseen."""
    monkeypatch.setattr(recommending, "SCORES_AT_ONCE", 35)
    monkeypatch.setattr(recommending, "FEWEST_CANDIDATES", 1)
    monkeypatch.setattr(recommending, "CONTEXTS_AT_ONCE", 5)
    model, rows = fit(SAMPLES / "tr.ffm", epochs=2, **options), read_rows(SAMPLES / "te.ffm")[1]
    contexts = [*side(rows[:12], {0, 2, 3, 6}), "0:777:2 9:1:1"]
    candidates = [*side(rows[12:40], {1, 4, 5, 6}), "1:778:1"]
    paths = write("for", "\n".join(contexts)), write("from", "\n".join(candidates))
    joined = write("joined", "".join(f"{a} {b}\n" for a in contexts for b in candidates))
    expected = scores(model, joined).reshape(len(contexts), -1)
    check_ranks(model, paths, expected)


def check_ranks(model, paths, expected):
    for top in (4, 100):
        found = recommending.recommend(
            model, paths, None, top, 0, Options.of(threads=2), Listener()
        )
        _, best, values = map(np.array, zip(*found.lists(), strict=True))
        np.testing.assert_allclose(values, -np.sort(-expected)[:, :top], atol=1e-5)
        np.testing.assert_allclose(values, np.take_along_axis(expected, best, 1), atol=1e-5)


def test_rows_with_few_of_many_fields():
    random = np.random.default_rng(0)

    def rows(count, first_field):
        return [
            " ".join(f"{field}:{field}:{random.uniform(0.5, 2):.2f}" for field in fields)
            for fields in first_field + random.integers(150, size=(count, 3))
        ]

    contexts, candidates = rows(60, 0), [*rows(70, 140), "0:999:1"]
    joined = write("joined", "".join(f"1 {a} {b}\n" for a in contexts for b in candidates))
    model = fit(
        write(
            "data",
            "".join(Path(joined).read_text().splitlines(True)[:70] * 2)
            + "".join(f"0 {a} {candidates[1]}\n" for a in contexts),
        ),
        epochs=2,
    )
    paths = write("for", "\n".join(contexts)), write("from", "\n".join(candidates))
    check_ranks(model, paths, scores(model, joined).reshape(len(contexts), -1))


@pytest.fixture
def shop():
    """Users by items, of which each user has seen every hundredth."""
    write("for", "".join(f"0:{user}:1\n" for user in range(600)))
    write("from", "".join(f"1:{1000 + item}:1\n" for item in range(9000)))
    pairs = ((user, item) for user in range(600) for item in range(user % 100, 9000, 100))
    write("seen", "".join(f"{(u + i) % 3 % 2} 0:{u}:1 1:{1000 + i}:1\n" for u, i in pairs))
    ffm("train", "--model", "fm", "-t", 1, "-s", 1, "seen", "model")
    return ["recommend", "model", "--for", "for", "--from", "from"]


def test_many_threads_and_long_lists_stay_within_the_limit(shop):
    flags = "--top", 500, "--exclude", "seen", "-s", 64, "--max-memory", "128M"
    result = ffm_measured(*shop, *flags)
    assert result.peak < 128 << 20
    assert len(result.stdout.splitlines()) == 1 + 600 * 500
    write("for", "0:1:1\n" * 400_000)
    assert "--max-memory" in refusal(*shop, *flags)


def test_lists_and_seen_rows_that_go_to_disk(shop, monkeypatch):
    monkeypatch.setattr(memory, "WORKING_BYTES", 0)
    monkeypatch.setattr(recommending, "BYTES_PER_THREAD", 0)
    model = load_model("model")

    def ranked(**options):
        options = Options.of(threads=1, **options)
        return recommending.recommend(model, ("for", "from"), "seen", 400, 0, options, Listener())

    tight = ranked(max_memory="16M")
    assert tight.ranks.spilled > 1
    for (user, best, values), (_, _, expected) in zip(tight.lists(), ranked().lists(), strict=True):
        assert not (best % 100 == user % 100).any()
        np.testing.assert_allclose(values, expected, atol=1e-6)


def test_the_table_is_aligned_and_agrees_with_json(shop):
    write("for", "0:1:1\n0:599:0.125\n")
    rows = [
        [one["row"], one["context"], rank, each["row"], each["candidate"], f"{each['score']:#.6g}"]
        for one in ffm_json(*shop, "--top", 1200, "--raw")
        for rank, each in enumerate(one["top"], 1)
    ]
    expected = table(["row", "context", "rank", "row", "candidate", "score"], rows, [1, 4])
    assert ffm(*shop, "--top", 1200, "--raw").stdout.splitlines() == expected.splitlines()


@pytest.fixture
def films(samples):
    ffm("train", "ratings.csv", "model", "--label", "rating", "--task", "regression", "-s", 1)
    return ["recommend", "model", "--for", "viewers.csv", "--from", "films.csv"]


def test_tables_with_exclusions(films):
    ratings = read_table("ratings.csv")
    write("seen.csv", "Film,USER\n" + "".join(f"{row['film']},{row['user']}\n" for row in ratings))
    for seen in ("ratings.csv", "seen.csv"):
        for result in ffm_json(*films, "--exclude", seen, "--top", 1000):
            rated = {row["film"] for row in ratings if row["user"] == result["context"]["user"]}
            listed = [each["candidate"]["film"] for each in result["top"]]
            assert sorted([*listed, *rated]) == sorted(
                row["film"] for row in read_table("films.csv")
            )
    rows = [result["context"] | each["candidate"] for each in result["top"]]
    write("joined.csv", "\n".join(map(",".join, [rows[0], *(row.values() for row in rows)])))
    predicted = np.loadtxt(ffm("predict", "joined.csv", "model").stdout.splitlines())
    np.testing.assert_allclose([each["prediction"] for each in result["top"]], predicted, atol=1e-5)
    assert len(ffm(*films).stdout.splitlines()) == 21
    nobody = write("none.csv", "user,film\nx,y\n")
    assert "excludes nothing" in ffm(*films, "--exclude", nobody).stderr


def test_a_column_must_be_on_exactly_one_side(films):
    assert "'film' is in both" in refusal(*films[:3], "ratings.csv", *films[4:])
    assert "'age' is in neither" in refusal(*films[:3], write("u.csv", "user\nu000\n"), *films[4:])
    assert "both be tables" in refusal(*films[:3], "te.ffm", *films[4:])


def test_single_columns_and_values_that_training_pooled(samples):
    ffm("train", "ratings.csv", "model", "--label", "rating", "--task", "regression",
        "--columns", "user,film", "--min-count", 65, "-t", 2)  # fmt: skip
    write("for.csv", "user\nnew one\nnew two\n")
    write("from.csv", "film\nA\nB\n")
    write("seen.csv", "user,film\nnew two,A\n")
    result = ffm_json(
        "recommend", "model", "--for", "for.csv", "--from", "from.csv", "--exclude", "seen.csv"
    )
    assert [[each["row"] for each in one["top"]] for one in result] == [[1, 2], [2]]


@pytest.mark.parametrize("has_fields", [True, False])
def test_text_with_exclusions_and_min_count(has_fields):
    def spell(*entries):
        return " ".join(f"{field}:" * has_fields + f"{name}:1" for field, name in entries)

    pairs = [("ann", "up"), ("ann", "it"), ("bob", "up"), ("bob", "us"), ("cy", "up"), ("cy", "it")]
    rows = [
        f"{at % 2} " + spell(("u", u), ("i", i), ("day", f"d{at}"))
        for at, (u, i) in enumerate(pairs)
    ]
    ffm("train", "--names", "--model", "fm", write("seen", "\n".join(rows)), "model")
    write("for", "\n".join(spell(("u", name)) for name in ("ann", "bob")))
    write("from", "\n".join(spell(("i", name)) for name in ("up", "it", "us", "new")))

    def listed(*flags):
        result = ffm_json("recommend", "model", "--for", "for", "--from", "from", *flags)
        return [{each["candidate"].removeprefix("i:") for each in one["top"]} for one in result]

    assert listed("--exclude", "seen") == [{"us", "new"}, {"it", "new"}]
    assert listed("--min-count", 2) == [{"up", "it"}] * 2
    assert listed("--min-count", 2, "--exclude", "seen") == [set(), {"it"}]


def test_similar_is_the_cosine_within_a_field(samples):
    ffm("train", "--model", "fm", "--task", "regression", "ratings-tr.ffm", "model")
    ffm("export", "model", "model.npz")
    saved = np.load("model.npz")
    films = (saved["feature_fields"] == 1) & (saved["feature_counts"] >= 55)
    ids, vectors = saved["feature_ids"][films], saved["vectors"][films, 0, 0]
    cosines = vectors @ vectors[0] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[0])
    found = ffm_json("similar", "model", f"1:{ids[0]}", "--top", 500, "--min-count", 55)
    assert [each["feature"] for each in found] == [
        f"1:{id}" for id in ids[np.argsort(-cosines)[1:]]
    ]
    assert found[0]["similarity"] == pytest.approx(np.sort(cosines)[-2], abs=1e-5)
    assert "no feature '1:99999'" in refusal("similar", "model", "1:99999")


def test_similar_films_share_a_genre(samples):
    ffm("train", "ratings.csv", "model", "--label", "rating", "--task", "regression",
        "--columns", "user,film", "-s", 1)  # fmt: skip
    genres = {f"film={row['film']}": row["genre"] for row in read_table("films.csv")}
    film = next(name for name, genre in genres.items() if genre == "Horror")
    assert {genres[each["feature"]] for each in ffm_json("similar", "model", film, "--top", 5)} == {
        "Horror"
    }
