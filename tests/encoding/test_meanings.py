"""What a cell means: each table here must train and predict as its plainly written twin does."""

import csv
import datetime
import io
import json
import string
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import Log, ffm, fit, numbers, write
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from onnx_runtime import opened, outputs

import ffmcli
from ffmcli.encoding.cells import NUMBERS, TIMES
from ffmcli.encoding.conventions import SWAPPED, USUAL
from ffmcli.tables import column_profile
from ffmcli.tables.cells import as_cells
from ffmcli.tables.files import FileTable

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
PRICES = [round(3.17 * at**2, 2) for at in range(1, 201)]
DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(at // 2) for at in range(200)]


def saved(name, delimiter=",", **columns):
    """The second half of the rows is positive."""
    text, count = io.StringIO(), len(next(iter(columns.values())))
    labels = [2 * at // count for at in range(count)]
    rows = zip(*columns.values(), labels, strict=True)
    csv.writer(text, delimiter=delimiter).writerows([[*columns, "y"], *rows])
    return write(name, text.getvalue())


def trained(data, **options):
    return ffmcli.train(data, label="y", model="linear", epochs=3, threads=1, **options)


def column_of(model, at=0):
    return model._model.encoding.columns[at]


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


@given(
    st.integers(-(10**11), 10**11),
    st.sampled_from([",", " ", "'", "\xa0", "\u202f", ""]),
    st.sampled_from(["{}", "${}", "{} €", "{}%", "£ {}"]),
    st.booleans(),
)
def test_a_written_number_is_its_plain_number(cents, gap, form, has_comma):
    text = form.format(f"{cents / 100:,.2f}".replace(",", gap))
    assert NUMBERS.read_one(german(text) if has_comma else text)[1] == cents / 100


@pytest.mark.parametrize("text", ["1,23,4", "12 34", "1.2.3", "$", "--5", "5-", "1,234.567,8", ","])
def test_other_digits_are_no_number(text):
    assert np.isnan(NUMBERS.read_one(text)[1])


@given(
    st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2068, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%a, %d %b %Y", "%B %d, %Y"]),
    st.sampled_from([" %H:%M", "T%H:%M:%S.%fZ", ", %I:%M:%S %p", " %H:%M:%S +0230"]),
)
def test_a_time_is_read_as_python_reads_it(moment, day, clock):
    text = moment.strftime(day + clock)
    exact = datetime.datetime.strptime(text, (day + clock).replace("+0230", "%z"))
    exact = exact.replace(tzinfo=exact.tzinfo or datetime.timezone.utc)
    _, seconds, stamp, *_ = TIMES.read_one(text, SWAPPED if day.startswith("%m") else USUAL)
    assert stamp == int(moment.strftime("%Y%m%d%H"))
    assert seconds == pytest.approx(exact.timestamp(), abs=1e-5, rel=0)


@given(st.timedeltas(datetime.timedelta(-900), datetime.timedelta(900)))
def test_a_duration_is_its_seconds(wait):
    for text in str(wait), str(pd.Timedelta(wait)):
        assert NUMBERS.read_one(text)[1] == pytest.approx(wait.total_seconds(), abs=1e-6)


@pytest.mark.parametrize("spellings", [10**6, 20], ids=["by spelling", "by value"])
@pytest.mark.parametrize(
    "spell",
    ["{:,.2f}".format, "${:,.2f}".format, "{}%".format, lambda price: german(f"{price:,.2f} €")],
)
def test_written_numbers_train_as_plain_ones(spell, spellings, monkeypatch):
    plain, written = saved("a.csv", x=PRICES), saved("b.csv", ";", x=[*map(spell, PRICES)])
    expected = trained(plain).predict(plain).tolist()
    monkeypatch.setattr(column_profile, "MANY_SPELLINGS", spellings)
    for model in trained(plain), trained(written):
        assert model.predict(plain).tolist() == model.predict(written).tolist() == expected
        assert model.predict_row({"x": spell(PRICES[-1])}) == pytest.approx(expected[-1])


def test_a_mark_that_may_be_either_is_decided_or_stops_the_run():
    miles = [1000 + 137 * at for at in range(200)]
    grouped, plain = [f"{each:,}" for each in miles], saved("plain.csv", x=miles, price=PRICES)
    model = trained(plain)
    with pytest.raises(ffmcli.DataError, match=r"column 'x': in '1,000' .* --decimal"):
        trained(saved("alone.csv", x=grouped))
    with pytest.raises(ffmcli.DataError, match="'1,234' may have a decimal comma"):
        model.predict_row({"x": "1,234", "price": 1})
    told = trained("alone.csv", decimal=".")
    assert told.predict_row({"x": "27,000"}) == told.predict_row({"x": 27000})
    dotted, commas = [*map(german, grouped)], [german(str(price)) for price in PRICES]
    for data in (
        saved("us.csv", x=grouped, price=PRICES),
        saved("de.csv", ";", x=dotted, price=commas),
    ):
        assert trained(data).predict(plain).tolist() == model.predict(plain).tolist()
        assert model.predict(data).tolist() == model.predict(plain).tolist()


def test_a_typed_number_keeps_its_point_for_a_model_of_decimal_commas():
    model = trained(saved("de.csv", ";", x=[german(f"{price:,.2f}") for price in PRICES]))
    small, large = model.predict_row({"x": 99.123}), model.predict_row({"x": "99.123"})
    assert small < 0.5 < large == model.predict_row({"x": 99123})
    assert model.predict(write("a.jsonl", '{"x": 99.123}\n'))[0] == pytest.approx(small)
    model.save("model")
    piped = ffm("predict", "-", "model", "--format", "jsonl", stdin='{"x": 99.123}\n')
    assert numbers(piped.stdout)[0] == pytest.approx(small, abs=1e-5)


@pytest.mark.parametrize(("cells", "kind"), [(PRICES, "binned"), (DAYS, "time")])
def test_a_word_among_numbers_or_dates_is_a_value_of_its_own(cells, kind):
    log, typed = Log(), [*cells[:180], "#DIV/0!", "", *["refused", "Refused"] * 9]
    model = fit(saved("a.csv", x=typed), label="y", log=log)
    names = [*model.encoding.columns[0].feature_names().values()]
    assert (model.encoding.columns[0].kind, log.warnings) == (kind, [])
    assert [name.lower() for name in names if name[0] in "Rr#"] == ["refused"]
    assert "(rare)" not in names or kind == "time"
    assert "(missing)" in names


@pytest.mark.parametrize("cells", [PRICES, DAYS, [7, 8] * 100])
def test_learn_takes_the_first_word_as_a_value(cells):
    learner = ffmcli.Learner(trained(saved("a.csv", x=cells)))
    learner.learn([{"x": "A17", "y": 1}, {"x": "a18", "y": 0}, {"x": "#N/A", "y": 0}] * 200)
    model = learner.model()
    assert model.predict_row({"x": "A18"}) < 0.2 < 0.8 < model.predict_row({"x": "a17"})
    assert model.predict_row({"x": None}) < 0.2


def test_train_and_learn_give_a_known_value_the_same_id():
    first = trained(saved("a.csv", x=["a", "b"] * 50))
    rows = [{"x": word, "y": at % 2} for at, word in enumerate(["B", "new", "a"] * 9)]
    learner = ffmcli.Learner(first)
    learner.learn(rows)
    for model in learner.model(), ffmcli.train(rows, init=first):
        column = column_of(model)
        assert (column.values, column.ids[:2]) == (["a", "b", "new"], column_of(first).ids)
        assert max(column.all_ids) < 10  # libffm needs small ids


def test_codes_among_numbers_keep_their_own_features():
    log, codes = Log(), [*(f"{at}.{at % 3 + 1}" for at in range(400, 480)), "V58", "V45", "E88"]
    model = fit(saved("a.csv", x=codes * 3), label="y", log=log)
    assert {"V58", 428.3} <= set(model.encoding.columns[0].values)
    assert not log.warnings
    versions = ["1.1", "1.10", "1.2", "2.0-beta"]
    assert column_of(trained(saved("b.csv", x=versions * 9))).values == versions


def test_letter_case_matters_only_where_the_column_shows_it():
    random = np.random.default_rng(0)
    ids = sorted({"".join(random.choice([*string.ascii_letters], 2)) for _ in range(300)})
    assert column_of(trained(saved("ids.csv", x=ids * 2))).values == ids
    brands = [
        "iPhone",
        "iPhone",
        "IPHONE.",
        "iphone",
        "Straße",
        "Straße",
        "STRASSE",
        "\uff2c\uff47",
        "LG",
        "LG",
    ]
    assert column_of(trained(saved("brands.csv", x=brands), min_count=1)).values == [
        "LG",
        "Straße",
        "iPhone",
    ]


def test_classes_that_look_the_same_are_one():
    data = write("a.csv", "y,x\n" + "cat,a\ncat,a\nCat,a\ndog,b\nbird,c\n" * 9)
    assert trained(data, task="multiclass")._model.encoding.label_words == ["bird", "cat", "dog"]


@pytest.mark.parametrize(
    "spell",
    [str, json.dumps, lambda tags: str(np.array(tags)), lambda tags: "{" + ",".join(tags) + "}"],
)
def test_lists_in_text_are_lists(spell):
    tags = [["war", "sci fi"], [], ["drama"], ["war", "drama", "children's"]] * 10
    frame = pd.DataFrame({"x": tags, "y": [0] * 20 + [1] * 20})
    model = trained(saved("a.csv", x=[*map(spell, tags)]))
    assert column_of(model) == column_of(trained(frame))
    assert model.predict("a.csv").tolist() == model.predict(frame).tolist()


def test_a_long_list_of_numbers_is_no_sum():
    lists = ["|".join(map(str, range(at, at + 200))) for at in range(40)]
    side = write("s.csv", "k,x\n" + "".join(f"{at},{each}\n" for at, each in enumerate(lists)))
    rows = saved("b.csv", k=[at // 2 for at in range(80)])
    assert len(trained(rows, join=side, multi="x=|").info()["columns"]) == 2


def reviews(count):
    random = np.random.default_rng(count)
    fillers = (" ".join(f"w{n}" for n in random.integers(50, size=4)) for _ in range(count))
    return [f"{('Awful!', '“Great”,')[2 * at // count]} {each}" for at, each in enumerate(fillers)]


def test_free_text_is_split_into_words():
    model = trained(saved("a.csv", x=reviews(400)))
    assert model.info()["columns"] == {"x": "words"}
    assert model.evaluate(saved("b.csv", x=reviews(100)), metric="auc")["auc"] == 1
    assert model.predict_row({"x": "GREAT; w3"}) == model.predict_row({"x": "w3 great."})
    model.save("model")
    ffm("export", "model", "model.onnx")
    found = outputs(opened("model.onnx"), {"x": np.array(["great w3", ""], object)})["prediction"]
    np.testing.assert_allclose(found, model.predict([{"x": "great w3"}, {"x": ""}]), atol=1e-6)


def test_prices_and_mileages_are_not_ids():
    random, size = np.random.default_rng(0), 30_000
    popularity = random.lognormal(size=4000)
    frame = pd.DataFrame(
        {
            "asked": (random.lognormal(9.5, 0.6, size) // 50 * 50 - 1).astype(int),
            "driven": random.gamma(4, 15_000, size).astype(int),
            "price": random.integers(500, 9000, size),
            "seller": random.integers(500, 9000, size),
            "film": random.choice(
                random.gamma(4, 9000, 4000).astype(int), size, p=popularity / popularity.sum()
            ),
            "y": random.integers(2, size=size),
        }
    )
    both = "categorical+binned"
    kinds = trained(frame).info()["columns"]
    assert [*kinds.values()] == ["binned", "binned", "binned", both, both]


def test_ids_that_a_spreadsheet_rounded_stop_the_run():
    data = saved("a.csv", product_id=[f"{4e11 + 170_003 * at:.5E}" for at in range(60)])
    with pytest.raises(ffmcli.DataError, match=r"column 'product_id' .* rounded"):
        trained(data)
    assert column_of(trained(data, binned="product_id")).kind == "binned"


def test_keys_that_are_text_stay_text():
    side = write("side.csv", "k,kind\n1.1,one\nbeta,b\n1e10,hex\n10e9,other\n")
    model = trained(
        saved("a.csv", k=["beta", "1e10"] * 9 + ["1.1", "10e9"] * 9), join=side, ignore="k"
    )
    rows = [{"k": key} for key in ("1.1", "1.10", "nowhere", "BETA", "beta")]
    for found in model.predict(rows), [*map(model.predict_row, rows)]:
        assert found[0] != found[1] == found[2] != found[3] == found[4]


def test_exclude_and_groups_match_cells_as_the_model_does():
    events = [
        {"user": f"u{at % 20}", "item": f"1.{at * at % 17}x"[: 3 + at % 3]} for at in range(200)
    ]
    events += [{"user": "u1", "item": "1.1"}, {"user": "u2", "item": "1.10"}]
    model = ffmcli.train(events, task="ranking", item="item", threads=1)
    lists = model.recommend([{"user": "u2"}], top=99, exclude=[{"user": "U2", "item": "1.10"}])
    items = {row["item"] for row in lists}
    assert "1.1" in items
    assert "1.10" not in items
    data = saved("a.csv", x=["us", "US", "de"] * 10)
    assert len(trained(data).evaluate_by(data, "x", metric="logloss")) == 2


@pytest.mark.parametrize(("options", "passes"), [({}, 2), ({"group": "g", "auto_stop": True}, 3)])
def test_a_table_is_read_twice_or_thrice_with_a_split(options, passes, monkeypatch):
    count, asked, batches = 70_000, [], FileTable.batches
    late_text = [at if at < 69_000 else f"w{at % 9}" for at in range(count)]
    days = [f"{1 + at // 5000}/1/2024" for at in range(count)]
    data = saved("a.csv", x=late_text, day=days, g=np.arange(count) % 50)
    monkeypatch.setattr(FileTable, "batches", lambda *sent: asked.append(1) or batches(*sent))
    trained(data, **options)
    assert len(asked) == passes


@pytest.mark.parametrize(
    "frequency", ["Y", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "D", "h", "min", "s"]
)
def test_periods_are_spelled_as_pandas_spells_them(frequency):
    periods = pd.period_range("1969-12-25", periods=9, freq=frequency)
    cells = as_cells(pa.array(periods.insert(0, pd.NaT).array))
    assert cells.to_pylist() == ["", *map(str, periods)]


def test_parquet_has_periods_without_pandas_being_loaded():
    frame = pd.DataFrame({"x": pd.period_range("2020Q1", periods=8, freq="Q").repeat(9)})
    frame.assign(y=np.arange(72) // 36).to_parquet("a.parquet")
    command = [sys.executable, "-m", "ffmcli", "convert", "a.parquet", "--label", "y"]
    subprocess.run([*command, "--save-encoding", "e.json"], check=True, capture_output=True)
    assert json.loads(Path("e.json").read_text())["columns"][0]["values"][0] == "2020Q1"


def test_a_graph_trims_and_folds_by_the_standards_meaning():
    model = trained(saved("a.csv", x=["new york", "york new", "Köln", "new"] * 9 + ["Köln"] * 36))
    model.save("model")
    ffm("export", "model", "model.onnx")
    cells = [
        "new york ",
        "\tNEW\xa0 YORK",
        "York New",
        "KÖLN\xa0",
        "new new",
        "new york new",
        " ",
        "x",
    ]
    expected, inputs = (
        [model.predict_row({"x": cell}) for cell in cells],
        {"x": np.array(cells, object)},
    )
    np.testing.assert_allclose(
        outputs(opened("model.onnx"), inputs)["prediction"], expected, atol=1e-6
    )
    found = ReferenceEvaluator("model.onnx").run(["prediction"], inputs)[0]
    np.testing.assert_allclose(found, expected, atol=1e-6)
