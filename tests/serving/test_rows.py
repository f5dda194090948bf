"""`predict_row` against `predict`, which reads a column at a time with Arrow."""

import datetime
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from types import MappingProxyType
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from every_kind import (
    OWN,
    TAGS,
    TEXT_VARIANTS,
    WORDS,
    entries,
    features,
    line,
    table,
    table_model,
    text_model,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import ffmcli
from ffmcli.encoding.cells import cell_text
from ffmcli.encoding.columns import KINDS, FreeText
from ffmcli.model_io.naming import encoding_of
from ffmcli.tables.cells import as_cells
from ffmcli.tables.frames import as_array

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
ROWS = [*map(features, table(40, seed=1))]
DATE_FORMS = [
    "%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%H:%M",
    "%a, %d %b %Y %H:%M:%S +0200", "%B %d, %Y", "%Y/%m/31", "%d-%b-%y", "%Y-%m-%d 25:00",
]  # fmt: skip
moments = st.datetimes(datetime.datetime(1999, 11, 1), datetime.datetime(2000, 5, 1))
spelled_times = st.builds(datetime.datetime.strftime, moments, st.sampled_from(DATE_FORMS))
blanks = st.sampled_from([None, "", " ", float("nan"), pd.NA, pd.NaT, "null", "N/A", "?"])
numbers = st.one_of(
    st.integers(-5, 70), st.integers(0, 70).map(float), st.integers(), st.floats(),
    st.floats(width=32).map(np.float32), st.integers(0, 70).map(np.int16), st.floats(-3, 3),
    st.sampled_from([2.5, -0.0, 1e20, Decimal("2.50"), np.float16(2.5), True, np.False_]),
)  # fmt: skip
words = st.sampled_from([
    *WORDS, "007", "07", "s", "9.0", "+1", "1e1", "$1,200.50", "1 200", "12%", "2,5", "TRUE",
    "False", "t1", "inf", "0000000000000001", "٣",
])  # fmt: skip
texts = st.one_of(
    words, st.builds("{}{} ".format, st.sampled_from(["", " ", "\t", "\xa0"]), words),
    numbers.map(str), st.text("0123456789.,-e$ ", max_size=6), words.map(str.encode),
)  # fmt: skip
tags = st.lists(st.sampled_from([*TAGS, " red", "new", "", None, 1, True]), max_size=4)
instants = st.one_of(
    spelled_times, moments, moments.map(datetime.datetime.date), moments.map(pd.Timestamp),
    moments.map(datetime.datetime.time), moments.map(np.datetime64),
    moments.map(lambda at: at.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=9)))),
)  # fmt: skip
CELLS = dict.fromkeys(sorted(OWN), st.one_of(blanks, numbers, texts)) | {
    "when": st.one_of(instants, blanks), "day": st.one_of(spelled_times, instants, texts),
    "tags": st.one_of(tags, tags.map(lambda items: ",".join(map(str, items))), texts, blanks),
}  # fmt: skip


def outcome(predict, row):
    try:
        return predict(row)
    except ffmcli.DataError:
        return None


def test_the_table_has_every_kind_of_column():
    encoding = encoding_of(table_model("ffm")._model)
    assert {*map(type, encoding.columns), FreeText} == set(KINDS)
    assert len(encoding.joins) == 3


@pytest.mark.parametrize("column", CELLS)
@settings(max_examples=25)
@given(st.data(), st.sampled_from(ROWS))
def test_any_cell_reads_as_in_a_table(column, data, row):
    model, row = table_model("fm"), row | {column: data.draw(CELLS[column])}
    expected = outcome(lambda row: model.predict([row], raw=True, threads=1)[0], row)
    assert outcome(lambda row: model.predict_row(row, raw=True), row) == expected


@settings(max_examples=400)
@given(
    st.one_of(
        numbers,
        moments,
        st.dates(),
        st.times(),
        st.timedeltas(max_value=datetime.timedelta(9), min_value=datetime.timedelta(0)),
        st.uuids(),
    )
)
def test_a_value_is_spelled_as_arrow_spells_it(value):
    assert cell_text(value) == as_cells(as_array([value]))[0].as_py()


def test_keys_may_come_in_any_order_and_case_and_a_row_may_bring_side_cells():
    model, row = table_model("ffm"), ROWS[0] | {"user": 1}
    odd = {f" {name.upper()}": cell for name, cell in reversed(row.items())} | {7: {}, "y": "what"}
    assert model.predict_row(MappingProxyType(odd)) == model.predict_row(row)
    for own in {"TOWN": "t3"}, {"age": 70}, {"sights": ["blue"], "offer": None}:
        assert model.predict_row(row | own, raw=True) == model.predict([row | own], raw=True)[0]
        assert model.predict_row(row | own) != model.predict_row(row)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"word": "a"}, "the row has no column 'flag' or"),
        (ROWS[0] | {"price": "2 pence"}, "column 'price': '2 pence' is not a number"),
        (ROWS[0] | {"price": "1,500"}, "add --decimal"),
        (ROWS[0] | {"plain": 1e39}, "too large"),
        (ROWS[0] | {"when": "2001-02-29"}, "not a date"),
        (ROWS[0] | {"when": "01/02/2000"}, "day or the month first"),
        (ROWS[0] | {"word": b"\xff"}, "column 'word' holds bytes"),
        (ROWS[0] | {"shop": b"\xff"}, "the key 'shop', 'aisle'"),
        (ROWS[0] | {" word": "a"}, "2 columns named 'word'"),
        ([ROWS[0]], "is a dict from columns to values, not list"),
    ],
)
def test_a_bad_row_is_one_clear_error(row, message):
    with pytest.raises(ffmcli.DataError, match=message) as caught:
        table_model("ffm").predict_row(row)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_a_line_is_scored_as_among_lines(variant):
    model, random = text_model(variant), np.random.default_rng(3)
    lines = [line(row) for _ in range(60) if (row := entries(random, [3, 0, 1, 2, 4, 8], 40))]
    expected = model.predict(lines, raw=True)
    for form in "{}", "\ufeff1 {} # note\r\n", "0.5\t{}":
        each = [model.predict_line(form.format(text), raw=True) for text in lines]
        np.testing.assert_allclose(each, expected, rtol=1e-12)


def test_a_text_model_points_to_predict_line(click_model):
    with pytest.raises(ffmcli.ModelError, match="use predict_line"):
        ffmcli.load(click_model).predict_row({"user": UUID(int=0)})


def test_a_continued_and_a_streamed_model_agree_on_their_new_values():
    new = [row | {"word": f"new{at % 3}"} for at, row in enumerate(table(200, seed=2))]
    learner = ffmcli.Learner(table_model("ffm"))
    learner.learn(new)
    for model in ffmcli.train(new, init=table_model("ffm"), epochs=1), learner.model():
        rows = [*map(features, new[:20])]
        assert [model.predict_row(row, raw=True) for row in rows] == [
            *model.predict(rows, raw=True)
        ]
        assert model.predict_row(rows[0]) != model.predict_row(rows[0] | {"word": "newer"})


def test_threads_share_a_pickled_model_from_its_first_row():
    model = pickle.loads(pickle.dumps(table_model("ffm")))
    with ThreadPoolExecutor(4) as pool:
        each = [*pool.map(model.predict_row, ROWS * 10)]
    np.testing.assert_allclose(each, np.tile(model.predict(ROWS), 10), rtol=1e-12)


def test_serving_needs_no_arrow():
    table_model("ffm").save("model")
    os.mkdir("pyarrow")
    with open("pyarrow/__init__.py", "w") as file:
        file.write("raise ImportError")
    script = f"""
import ffmcli
model, row = ffmcli.load("model"), {ROWS[0]!r}
print(model.predict_row(row), model.candidates([{{"word": row.pop("word")}}]).predict(row)[0])"""
    printed = subprocess.check_output([sys.executable, "-c", script]).split()
    command = [sys.executable, "-m", "ffmcli", "predict", "-", "model", "--format", "jsonl"]
    printed += subprocess.check_output(command, input=pd.Series(ROWS[0]).to_json().encode()).split()
    expected = table_model("ffm").predict(ROWS[:1])[0]
    assert [*map(float, printed)] == pytest.approx([expected] * 3, abs=1e-5)
