"""Side tables. The independent answer is the same table, merged by pandas."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, Log, ffm, ffm_json, ffm_measured, fit, numbers, scores, write
from hypothesis import given, settings
from hypothesis import strategies as st

import ffmcli
from ffmcli.encoding.encoding import Encoding
from ffmcli.options.options import Options
from ffmcli.sklearn import FFMRegressor
from ffmcli.trainers import cross_validate

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
EVENTS = pd.read_csv(SAMPLES / "events.csv", nrows=400)
USERS = pd.read_csv(SAMPLES / "users.csv")[:140].assign(
    height=lambda users: 1.5 + users.index / 256, since=pd.date_range("2024-01-01", periods=140)
)
FILMS = pd.read_csv(SAMPLES / "films.csv").assign(tags=lambda films: films.genre + "|all")
OPTIONS = {"label": "rating", "task": "regression", "epochs": 2, "threads": 1}


def merged(events=EVENTS, users=USERS, films=FILMS):
    return events.merge(users, "left", "user").merge(films, "left", "film")


def csv(name, frame, **details):
    frame.to_csv(name, index=False, **details)
    return name


def train(data, path=None, **options):
    return ffmcli.train(data, path, **OPTIONS | options)


def same(first, second):
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "options",
    [
        {"multi": "tags=|", "numeric": "height"},
        {"ignore": "since,tags", "order_by": "since", "refit": True},
        {
            "ignore": "age,since",
            "group": "age",
            "weight": "rating",
            "max_memory": "300M",
        },
        {"columns": "age,genre", "threads": 2},
    ],
)
def test_joining_gives_the_model_of_the_merged_table(options):
    USERS.to_parquet("users.parquet")
    sides = ["users.parquet", csv("films.txt.gz", FILMS, sep=";")]
    events = csv("events.data", EVENTS, sep="\t", header=False)
    train(events, "model", column_names="user,film,rating", join=sides, **options)
    expected = train(merged(), **options | {"max_memory": None}).predict(merged())
    for side in sides:
        Path(side).unlink()
    model = ffmcli.load("model")
    same(model.predict(events), expected)
    same(model.predict(csv("bare", EVENTS[["user", "film"]], sep="\t", header=False)), expected)
    same(pickle.loads(pickle.dumps(model)).predict(EVENTS.to_dict("records")), expected)
    same(model.predict(merged()), expected)
    assert (b"senior" in Path("model").read_bytes()) == ("group" not in options)


CELLS = st.text('ab ,\n"é\ue000|', max_size=3)


@settings(max_examples=25, deadline=None)
@given(st.lists(CELLS, min_size=4, max_size=4), st.dictionaries(st.integers(2, 6), CELLS))
def test_any_cells_are_kept_and_updated(cells, changes):
    events = [{"k": at % 7, "y": at % 5} for at in range(21)]
    old = dict(enumerate(["x", *cells]))

    def rows(table):
        return [{"k": float(key), "c": cell} for key, cell in table.items()]

    def wide(table):
        return [event | {"c": table.get(event["k"], "")} for event in events]

    options = {"label": "y", "categorical": "k,c", "epochs": 1}
    model, plain = train(events, join=rows(old), **options), train(wide(old), **options)
    model = pickle.loads(pickle.dumps(model))
    same(model.predict(events, join=rows(changes)), plain.predict(wide(old | changes)))
    same(model.predict(events), plain.predict(wide(old)))


def test_continuing_keeps_updates_and_adds_side_tables():
    first, second = EVENTS[:30], EVENTS[30:]
    changes = USERS[100:].assign(age="baby")
    users = pd.concat([USERS[:100], changes])
    model = train(first, join=USERS[:120])
    plain = train(first.merge(USERS[:120], "left"))
    model = train(second, init=model, join=USERS[:120])
    plain = train(second.merge(USERS[:120], "left"), init=plain)
    same(model.predict(EVENTS), plain.predict(merged(users=USERS[:120])))
    model = train(second, init=model, join=[users, FILMS], ignore="tags")
    plain = train(merged(second, users), init=plain, columns="genre")
    same(model.predict(EVENTS), plain.predict(merged(users=users)))
    assert model.info()["joins"] == [
        {"keys": ["user"], "columns": ["age", "height", "since"], "rows": 140},
        {"keys": ["film"], "columns": ["genre"], "rows": 72},
    ]


def test_continuing_takes_bare_events():
    ages = USERS[["user", "age"]]
    model = train(EVENTS[200:], init=train(EVENTS[:200], join=ages))
    wide = EVENTS.merge(ages, "left")
    same(model.predict(EVENTS), train(wide[200:], init=train(wide[:200])).predict(wide))


def test_renamed_composite_chained_and_twice_joined_keys():
    random = np.random.default_rng(0)
    trips = pd.DataFrame(
        random.integers(3, size=(200, 4)), columns=["start", "end", "day", "rating"]
    )
    places = pd.DataFrame({"code": [0, 1, 2], "land": [*"aab"], "day": [*"xyz"]})
    weather = pd.DataFrame(
        [(s, d, f"w{s * d}") for s in range(3) for d in range(3)], columns=["start", "day", "sky"]
    )
    lands = pd.DataFrame({"size": ["big", "small"]}, pd.Index([*"ab"], name="land"))
    join = [
        "places.csv=start:code",
        "places.csv=end:code",
        csv("w.csv", weather) + "=start,day",
        lands,
    ]
    csv("places.csv", places)
    wide = (
        trips.assign(
            **{
                "land": trips.start.map(places.land),
                "start.day": trips.start.map(places.day),
                "end.land": trips.end.map(places.land),
                "end.day": trips.end.map(places.day),
            }
        )
        .merge(weather, "left")
        .join(lands, "land")
    )
    model, plain = train(trips, join=join, ignore="land"), train(wide, ignore="land")
    assert model.info()["columns"] == plain.info()["columns"]
    same(model.predict(trips), plain.predict(wide))
    moved = [{"code": 0, "land": "b", "day": "x"}]
    at_end = wide.assign(**{"end.land": wide["end.land"].where(wide.end != 0, "b")})
    same(model.predict(trips, join={"end:code": moved}), plain.predict(at_end))
    both = at_end.assign(size=wide["size"].where(wide.start != 0, "small"))
    same(model.predict(trips, join=moved), plain.predict(both))


def test_each_file_has_its_own_form():
    events = EVENTS.assign(user=EVENTS.user + "é")
    users = USERS.assign(user=USERS.user + "é")
    films = FILMS.assign(tags=FILMS.tags.str.split("|"), price=FILMS.index / 4)
    expected = train(merged(events, users, films)).predict(merged(events, users, films))
    films.to_parquet("films.parquet")
    main = csv("events.csv", events, sep=";", decimal=",", encoding="cp1252")
    for details in ({"sep": "|", "decimal": ",", "encoding": "cp1252"}, {}):
        Path("day=1").mkdir(exist_ok=True)
        join = [csv("day=1/users.csv", users, **details), "films.parquet=film"]
        model = train(main, join=join, delimiter=";", decimal=",", charset="cp1252")
        same(model.predict(main, charset="cp1252"), expected)
        same(model.predict(events), expected)
    bare = train(EVENTS, join=csv("users.txt", USERS, header=False) + "=user:1")
    assert list(bare.info()["columns"]) == ["user", "film", "user.2", "user.3", "user.4"]


def test_unmatched_rows_are_counted_once_for_each_table():
    log, join = Log(), csv("users.csv", USERS)
    fit(csv("a.csv", EVENTS), csv("b.csv", EVENTS[:100]), log, join=join, **OPTIONS)
    unmatched = ~EVENTS.user.isin(USERS.user)
    assert [warning.partition(", such")[0] for warning in log.warnings if "match" in warning] == [
        f"a.csv: {unmatched.sum()} of 400 rows had no match in users.csv",
        f"b.csv: {unmatched[:100].sum()} of 100 rows had no match in users.csv",
    ]


def test_side_tables_may_share_a_name_that_is_no_key():
    model = train(EVENTS, join=[USERS[["user", "age"]], FILMS.assign(age=FILMS.genre)])
    assert model.info()["joins"][1]["columns"] == ["genre", "tags", "film.age"]


def test_a_side_column_named_like_the_label_is_not_taken_for_it():
    films = FILMS.assign(rating=3)
    model = train(EVENTS, join=films, ignore="film.rating")
    with pytest.raises(ffmcli.DataError, match="has no label"):
        model.evaluate(EVENTS[["user", "film"]], join=films)


def test_bad_rows_keep_their_places():
    side = write("side.csv", "k,c\n1,a\n2,b,extra\n,c\n3,d\n")
    data, log = write("data.csv", "k,rating\n1,1\n2,2\n9,9,9\n3,3\n"), Log()
    with pytest.raises(ffmcli.DataError, match=r"side\.csv:3"):
        train(data, join=side)
    model = fit(data, None, log, join=side, on_error="skip", **OPTIONS)
    assert {"side.csv: skipped 1 bad row", "side.csv: skipped 1 keyless row"} < set(log.warnings)
    assert any("1 of 3 rows had no match" in warning for warning in log.warnings)
    assert np.isnan(scores(model, data, on_error="skip")).tolist() == [False, False, True, False]


def test_the_other_commands_take_bare_events(samples):
    options = [
        "--label",
        "rating",
        "--task",
        "regression",
        "-t",
        "2",
        "-s",
        "1",
        "--columns",
        "user,film,age,genre",
    ]
    joins = ["--join", "users.csv", "--join", "films.csv"]
    ffm("train", "events.csv", "model", *options, *joins)
    train("ratings.csv", "plain", columns="user,film,age,genre")
    assert ffm_json("eval", "events.csv", "model", "--by", "genre") == ffm_json(
        "eval", "ratings.csv", "plain", "--by", "genre"
    )
    assert ffm_json("explain", "events.csv", "model") == ffm_json("explain", "ratings.csv", "plain")
    csv("keys.csv", FILMS[["film"]])
    assert ffm_json(
        "recommend",
        "model",
        "--for",
        write("two.csv", "user\nu000\nu001\n"),
        "--from",
        "keys.csv",
        "--exclude",
        "events.csv",
    ) == ffm_json(
        "recommend",
        "plain",
        "--for",
        "viewers.csv",
        "--from",
        "films.csv",
        "--exclude",
        "ratings.csv",
    )
    text = ffm("convert", "events.csv", *options[:4], *joins, "--save-encoding", "enc.json").stdout
    assert text == ffm("convert", "ratings.csv", "--encoding-from", "plain").stdout
    assert text == ffm("convert", "events.csv", "--encoding-from", "enc.json").stdout
    assert json.loads(Path("enc.json").read_text())["encoding_version"] == 3
    ffm("shrink", "model", "small")
    expected = ffmcli.load("plain").predict("ratings.csv")
    np.testing.assert_allclose(
        numbers(ffm("predict", "events.csv", "small").stdout), expected, atol=0.01
    )
    assert (
        "is also an input"
        in ffm("predict", "events.csv", "model", "users.csv", *joins, status=1).stderr
    )


def test_cross_validation_and_estimators():
    def folds(data, **options):
        return cross_validate(data, 2, Options.of(**OPTIONS, **options, group="genre"), Log()).folds

    assert folds(csv("events.csv", EVENTS), join=[USERS, FILMS]) == folds(csv("wide.csv", merged()))
    X, y = EVENTS[["user", "film"]], EVENTS.rating
    estimator = FFMRegressor(epochs=2, options={"join": [USERS, FILMS]}).fit(X, y).partial_fit(X, y)
    plain = FFMRegressor(epochs=2).fit(merged(X), y).partial_fit(merged(X), y)
    same(estimator.predict(X), plain.predict(merged(X)))
    estimator.save("model")
    same(ffmcli.load("model").predict(X), plain.predict(merged(X)))


@pytest.mark.parametrize(
    ("side", "key", "cause"),
    [
        (
            "user,a\nu1,x\n\nu2,y\n u1,z\n",
            "",
            r"repeats the key ' ?u1' .* side.csv:2 and side.csv:5",
        ),
        ("user,a\n7,x\n7 ,y\n", "", "repeats the key"),
        ("id,a\nu016,x\n", "", "FILE=KEY:COLUMN"),
        ("id,a\nu016,x\n", "=user", "FILE=KEY:COLUMN"),
        ("id,a\nu016,x\n", "=id", "has no column 'id'"),
        ("user,film,a\nu016,f,x\n", "", "share the columns 'user', 'film'"),
        ("user,a\nv016,x\n", "", "no row of the table has a match in side.csv"),
        ("user,a\n", "", "no row"),
        (b"user,a\nu016,\xe9\n", "", "side.csv:2: .* --charset"),
    ],
)
def test_bad_side_tables(side, key, cause):
    with pytest.raises(ffmcli.FfmError, match=cause):
        train(EVENTS, join=write("side.csv", side) + key)


def test_refusals_and_warnings_after_training():
    model = train(EVENTS, join=USERS)
    for data, join, cause in (
        (EVENTS[["film"]], None, "no column 'user', by which"),
        (EVENTS, USERS[["user", "age"]], "lacks 'height', 'since'"),
        (EVENTS, [USERS, USERS], "both have rows"),
        (EVENTS, 5, "not this int"),
        (["1 0:0:1"], USERS, "--join is for tables"),
    ):
        with pytest.raises(ffmcli.FfmError, match=cause):
            model.predict(data, join=join)
    with pytest.warns(ffmcli.FfmWarning, match="no column of .* is in use"):
        model.predict(EVENTS, join=USERS[["user"]].assign(years=3))
    with pytest.warns(ffmcli.FfmWarning, match="has 'age' itself"):
        model.predict(EVENTS.assign(age="child"), join=USERS)
    for options in ({"join": USERS}, {"init": model}):
        with pytest.raises(ffmcli.OptionError, match="on a cluster"):
            train(csv("events.csv", EVENTS), cluster="local:1", **options)


@pytest.mark.parametrize(
    "change",
    [
        lambda join: join.update(separator=""),
        lambda join: join.update(keys=[]),
        lambda join: join["columns"][0].update(cells="one"),
        lambda join: join["keys"][0].update(cells=5),
    ],
)
def test_a_damaged_join_is_refused(change):
    content = json.loads(train(EVENTS, join=FILMS)._model.encoding.text)
    change(content["joins"][0])
    with pytest.raises(ffmcli.ModelError, match="valid table encoding"):
        Encoding.from_json(json.dumps(content).encode(), "it")


def test_long_side_cells_and_large_side_tables_stay_within_the_limit():
    csv("events.csv", pd.DataFrame({"k": np.arange(30_000) % 3, "y": np.arange(30_000) % 2}))
    csv("long.csv", pd.DataFrame({"k": range(3), "c": [letter * 10_000 for letter in "abc"]}))
    csv("large.csv", pd.DataFrame({"k": range(3000), "c": "x" * 10_000}))
    words = (
        "train",
        "events.csv",
        "model",
        "--label",
        "y",
        "-t",
        1,
        "--max-memory",
        "220M",
        "--join",
    )
    assert ffm_measured(*words, "long.csv").peak < 220 << 20
    refused = ffm_measured(*words, "large.csv", status=1)
    assert "joining large.csv on 'k' would take" in refused.stderr
    assert refused.peak < 220 << 20


def test_the_charset_that_is_offered_for_a_side_table_works():
    main = write("main.csv", "y,k\n" + "0,1\n1,2\n" * 9)
    side = write("side.csv", "k,name\n1,Léon\n2,Amélie\n".encode("cp1252"))
    with pytest.raises(ffmcli.FfmError, match=r"--charset cp1252$"):
        fit(main, label="y", join=side)
    assert "Léon" in json.dumps(
        json.loads(fit(main, label="y", join=side, charset="cp1252").encoding.text),
        ensure_ascii=False,
    )


def people(count):
    """Each cell of the last person is private."""
    at = np.arange(count)
    return pd.DataFrame(
        {
            "k": [f"k{each}" for each in at],
            "email": [f"person{each}@example.org" for each in at],
            "salary": 1000.123 + 17 * at,
            "route": 7001 + 13 * at,
            "born": pd.Timestamp("1990-01-01 08:47") + pd.to_timedelta(31 * at, "h"),
            "tags": [["all", f"tag{each}"] for each in at],
            "note": [f"likes to walk and talk with friend{each} now and then" for each in at],
        }
    )


PRIVATE = [b"person119", b"3023.12", b"8548", b"1990-06-04 01:47", b"tag119", b"friend119"]
VISITS = pd.DataFrame({"k": [f"k{at % 100}" for at in range(250)], "rating": np.arange(250) % 7})


def test_the_model_keeps_only_the_features_of_a_side_table():
    side = people(120)
    model, plain = train(VISITS, "model", join=side), train(VISITS.merge(side, "left"))
    assert [cell for cell in PRIVATE if cell in Path("model").read_bytes()] == []
    assert b":47" not in model._model.encoding.text
    same(ffmcli.load("model").predict(side[["k"]]), plain.predict(side))
    assert model.predict_row({"k": "k119"}) == pytest.approx(plain.predict(side)[-1], rel=1e-5)


def test_a_stream_and_pruning_keep_only_features_too():
    train(VISITS, "old", join=people(100))
    people(120).to_parquet("people.parquet")
    events = write("new.csv", "k,rating\n" + "k110,3\n" * 9)
    ffm("learn", events, "model", "--init", "old", "--join", "people.parquet")
    ffm("shrink", "model", "small", "--min-count", 4)
    learned, small = Path("model").read_bytes(), Path("small").read_bytes()
    assert [cell for cell in PRIVATE if cell in learned] == []
    assert b"person7@" in learned and b"person7@" not in small
    model, row = ffmcli.load("model"), [{"k": "k110"}]
    same(model.predict(row), model.predict(row, join="people.parquet"))
