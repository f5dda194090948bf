"""Reading a log: its times, its columns' roles, its types of event and its baskets."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from events import RANKING, grouped, planted, write_csv
from helpers import Log, ffm, ffm_json, fit, refusal, write

import ffmcli
from ffmcli.options.options import Options
from ffmcli.ranking.matching import Matching
from ffmcli.ranking.trainer import RankingTrainer
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import Request
from ffmcli.util.errors import DataError, OptionError

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
PAIRS = planted()
START = 1_700_000_000
ORDER = np.random.default_rng(1).permutation(len(PAIRS)).tolist()


def ranking(data, valid=None, log=None, **options):
    return fit(data, valid, log, **{"task": "ranking", "item": "item", "epochs": 2} | options)


def times_by_part(data, valid=None, refits=False, **options):
    """Of the training rows, and of the held-out ones."""
    options = Options.of(task="ranking", item="item", refit=refits, **options)
    request, trainer = Request.of(options, bool(valid)), RankingTrainer()
    raw = RawDataset.read(data, valid, request, Log(), intake=trainer)
    if refits:
        request = Request.of(options.without("refit"), False)
        raw = raw.all_rows(Request.of(options, True), Log(), trainer)
    with closing(raw):
        events, found = trainer.prepare(raw, request, raw.split, reused=True), []
        for held in (False, True):
            parts = [*events.blocks(raw.train, events.stats.grown, raw.split, held)]
            assert all(len(block) == len(times) for block, times in parts)
            found.append(np.concatenate([times for _, times in parts]).tolist())
    return found


@pytest.mark.parametrize("spell", [int, lambda seconds: np.datetime64(seconds, "s")])
def test_the_latest_events_are_held_out_and_each_row_keeps_its_time(spell):
    rows = [(*pair, START + at, int(at % 7 > 0)) for pair, at in zip(PAIRS, ORDER, strict=True)]
    header = ["user", "item", "t", "clicked"]
    write_csv("log.csv", header, ((u, i, spell(t), y) for u, i, t, y in rows))
    times = [time for _, _, time, clicked in rows if clicked]
    cut = sorted(times)[len(times) * 3 // 4]
    trained, held = times_by_part("log.csv", time="t", label="clicked", valid_fraction=0.25)
    assert trained == [time for time in times if time < cut]
    assert held == [time for time in times if time >= cut]


def test_refitting_and_later_files_have_their_times():
    rows = [(*pair, at) for pair, at in zip(PAIRS, ORDER, strict=True)]
    write_csv("a.csv", ["user", "item", "t"], rows[:3000])
    write_csv("b.csv", ["user", "item", "t"], rows[3000:])
    write_csv("bare.csv", ["user", "item"], PAIRS[3000:])
    assert times_by_part("a.csv", "b.csv", refits=True, time="t") == [ORDER, []]
    model = ranking("a.csv", "bare.csv", time=3)
    assert model.settings.time == "t"
    assert [column.name for column in model.encoding.columns] == ["user", "item"]
    job = Matching(model, Options.of(), Log())
    assert job.events("b.csv").event_times.tolist() == ORDER[3000:]
    assert job.events("bare.csv").event_times is None
    with pytest.raises(DataError, match="needs the column of times"):
        ranking("a.csv", "bare.csv", time="t", refit=True)


RANDOM = np.random.default_rng(2)
USERS, ITEMS = np.array(PAIRS).T
NOISE = RANDOM.integers(0, 1 << 30, len(PAIRS))
COLUMNS = {
    "user": USERS,
    "item": ITEMS,
    "unix": START + np.array(ORDER) * 600,
    "date": (START + np.array(ORDER) * 600).astype("datetime64[s]"),
    "later": (START + np.array(ORDER) * 600 + NOISE % 99_999).astype("datetime64[s]"),
    "joined": (START - USERS * 99_999).astype("datetime64[s]"),
    "position": pd.Series(USERS).groupby(USERS).cumcount().to_numpy(),
    "order": USERS * 3 + NOISE % 3,
    "price": ((ITEMS + 1) * np.where(NOISE % 4, 1, 0.9)).round(2),
    "genre": [f"g{item % 6}" for item in ITEMS],
    "country": [f"c{user % 5}" for user in USERS],
    "small": NOISE % 5 + 1,
    "rare": (NOISE % 300 == 0).astype(int),
    "other": NOISE % 250,
}


def log_of(**kinds):
    return pd.DataFrame({name: COLUMNS[kind] for name, kind in ({"item": "item"} | kinds).items()})


def train(data, **options):
    usual = {"task": "ranking", "item": "item", "epochs": 2, "factors": 8, "threads": 1}
    return ffmcli.train(data, **usual | options)


def roles(frame, **options):
    frame.to_csv("log.csv", index=False)
    model = ranking("log.csv", factors=4, epochs=1, **options)
    settings = model.settings
    context = [c.name for c in model.encoding.columns if c.name not in settings.item]
    return settings.key[0], settings.time, settings.item[1:], context[1:]


@pytest.mark.parametrize(
    ("kinds", "user", "time"),
    [
        ({"a": "user", "b": "unix", "c": "small"}, "a", "b"),
        ({"customerId": "user", "order_id": "order", "sold": "date"}, "customerId", "sold"),
        ({"session": "user", "position": "position", "paid": "price"}, "session", "position"),
        ({"user": "user", "position": "small", "watch_time": "other"}, "user", None),
        ({"user": "user", "order_date": "date", "ship_date": "later"}, "user", "order_date"),
        ({"user": "user", "date": "date", "timestamp": "unix"}, "user", "date"),
        ({"user": "user", "refunded": "rare", "hour": "small"}, "user", None),
    ],
)
def test_the_user_and_the_time_are_found_and_the_rest_stays_out(kinds, user, time):
    assert roles(log_of(**kinds)) == (user, time, (), [])


def test_columns_describe_what_they_follow_from_and_others_come_on_request():
    frame = log_of(user="user", signup="joined", land="country", kind="genre", hour="small")
    assert roles(frame) == ("user", None, ("kind",), ["signup", "land"])
    assert roles(frame, categorical="hour")[3] == ["signup", "land", "hour"]
    assert roles(frame, columns="user,item,hour,kind") == ("user", None, ("kind",), ["hour"])
    pd.DataFrame({"kind": [f"g{n}" for n in range(6)], "mood": [*"aabbcc"]}).to_csv("kinds.csv")
    model = ranking("log.csv", join="kinds.csv", ignore="kind,signup,land")
    assert model.settings.item_fields == ("0", "2")


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"a": "user", "b": "order"}, "'a', 'b' with --key"),
        ({"order_id": "order", "who": "user"}, "'order_id', 'who' with --key"),
        ({"user_id": "user", "account_id": "other"}, "'user_id', 'account_id' with --key"),
        ({"time": "unix"}, "with --key"),
        ({"user": "user", "a": "date", "b": "later"}, "'a', 'b' may be the events' time"),
    ],
)
def test_doubt_stops_the_run(kinds, message):
    with pytest.raises(OptionError, match=message):
        roles(log_of(**kinds))


def test_on_shuffled_events_nothing_beats_popularity():
    random = np.random.default_rng(3)
    users, appeal = np.repeat(np.arange(600), 15), random.lognormal(0, 1, 200)
    items = random.choice(200, len(users), p=appeal / appeal.sum())
    frame = pd.DataFrame({"user": users, "item": items}).drop_duplicates()
    frame = frame.sample(frac=1, random_state=0).assign(
        time=lambda rows: START + np.arange(len(rows)),
        paid=lambda rows: (rows.item + 1) * random.choice([1, 0.95], len(rows)),
        brand=lambda rows: rows.item // 3,
        age=lambda rows: rows.user % 40,
        rating=lambda rows: rows.item % 5 + random.integers(0, 2, len(rows)),
        order=lambda rows: rows.user * 4 + rows.item % 4,
    )
    past, future = frame[:-1500], frame[-1500:]
    figures = train(past, epochs=10).evaluate(future, exclude=past, metric="ndcg@10")
    assert figures["ndcg@10"] < 1.1 * figures["popular_ndcg@10"]


def test_later_files_need_only_the_user_and_the_item():
    frame = log_of(user="user", land="country", kind="genre", paid="price")
    past, future = frame[800:], frame[:800]
    bare_past, bare = past[["user", "item"]], future[["user", "item"]]
    model = train(past)
    figures = model.evaluate(future, exclude=past)
    assert model.evaluate(bare, exclude=bare_past, item="item") == figures
    assert model.recommend(events=bare) == model.recommend(events=future)
    user = past[:1]
    assert model.recommend(user[["user"]]) == model.recommend(user[["user", "land"]])
    model.save("old")
    whole, short = (train(rows, init="old") for rows in (past, bare_past))
    np.testing.assert_array_equal(whole.predict(future), short.predict(future))
    logs = Log(), Log()
    past.to_csv("past.csv", index=False)
    for rows, log in zip((future, bare), logs, strict=True):
        rows.to_csv("valid.csv", index=False)
        ranking("past.csv", "valid.csv", log, refit=True)
    assert logs[0].epochs[0].validation == logs[1].epochs[0].validation


def test_cv_and_tune_follow_the_roles():
    frame = log_of(user="user", time="unix", kind="genre", paid="price")
    options = {"task": "ranking", "epochs": 2, "factors": 4, "threads": 1}
    told = {"item": "item,kind", "key": "user,item", "ignore": "paid", "order_by": "time"}
    assert ffmcli.cv(frame, item="item", **options) == ffmcli.cv(frame, **told, **options)
    frame.to_csv("log.csv", index=False)
    ffm("tune", "log.csv", "m", *RANKING, "item", "--trials", 2, "-t", 2, "--refit")
    facts = ffm_json("info", "m")
    assert (facts["item"], facts["time"]) == (["item", "kind"], "time")


@pytest.mark.parametrize("on_error", ["stop", "skip"])
def test_types_of_event_are_weights_and_the_model_remembers_them(on_error):
    types = np.array(["view", "Cart", "purchase"])[NOISE % 3]
    frame = log_of(user="user").assign(event=types)
    weighted = log_of(user="user").assign(w=np.array([1, 0, 5])[NOISE % 3])
    model = train(frame, label="event", positive="view,Purchase=5", on_error=on_error)
    same = train(weighted[weighted.w > 0], weight="w")
    np.testing.assert_allclose(model.predict(frame[:99]), same.predict(frame[:99]), atol=1e-4)
    model.save("old")
    model = ffmcli.load("old")
    later = frame[:900].replace("Cart", "never seen").assign(user=lambda rows: rows.user + 1)
    kept = later[later.event != "never seen"]
    assert model.evaluate(later) == model.evaluate(kept[["user", "item"]])
    assert model.recommend(events=later) == model.recommend(events=kept)
    assert model.recommend(events=kept) != model.recommend(events=kept[["user", "item"]])
    first, second = (
        train(rows, init="old", on_error=on_error) for rows in (frame, frame[types != "Cart"])
    )
    np.testing.assert_array_equal(first.predict(frame[:99]), second.predict(frame[:99]))
    for positive, more, message in (
        ("view", {"init": "old"}, "view=1,purchase=5"),
        ("view,buy", {}, "'buy' is not among"),
        ("view=much", {}, "not a weight"),
        ("view=1,view=2", {}, "twice"),
    ):
        with pytest.raises((OptionError, DataError), match=message):
            train(frame, label="event", positive=positive, **more)


@pytest.mark.parametrize("form", ["jsonl", "parquet", "brackets", "multi"])
def test_a_basket_is_the_events_of_its_items(form):
    def files(name, pairs):
        rows = [
            (user, [f"i{i}" for i in items], user % 9) for user, items in grouped(pairs).items()
        ]
        baskets = pd.DataFrame([*rows, (0, [], 1)], columns=["user", "item", "time"])
        baskets[:-1].explode("item").to_csv(f"{name}-flat.csv", index=False)
        path = f"{name}.{form if form in ('jsonl', 'parquet') else 'csv'}"
        if form == "jsonl":
            baskets.to_json(path, orient="records", lines=True)
        elif form == "parquet":
            baskets.to_parquet(path)
        elif form == "multi":
            baskets.assign(item=baskets.item.map(";".join)).to_csv(path, index=False)
        else:
            baskets.to_csv(path, index=False)
        return path, f"{name}-flat.csv"

    write_csv("items.csv", ["item", "kind"], ((f"i{item}", item % 6) for item in range(120)))
    results, multi = [], "item=;" if form == "multi" else None
    for past, future in zip(files("past", PAIRS[800:]), files("future", PAIRS[:800]), strict=True):
        train(past, valid=future, refit=True, join="items.csv", multi=multi).save("m")
        model = ffmcli.load("m")
        more = train(future, init="m", multi=multi)
        lists = model.recommend(exclude=past, events=future, top=3)
        results.append(
            (model.evaluate(future, exclude=past, repeats=True), lists, more.recommend(top=3))
        )
        multi = None
    assert results[0] == results[1]


def test_a_bad_line_among_baskets_is_named():
    write("log.jsonl", '{"user": 1, "item": [1, 2, 3]}\n' * 30 + "{oops\n")
    assert "31" in refusal("train", "log.jsonl", "m", *RANKING, "item")


def test_nobody_is_told_to_ignore_the_item():
    write_csv("log.csv", ["user", "item"], ((f"u{n % 20}", f"i{n}") for n in range(500)))
    ranking("log.csv", log=(log := Log()))
    assert not [warning for warning in log.warnings if "--ignore" in warning]
