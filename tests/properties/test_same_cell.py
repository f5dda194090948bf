"""A cell has one meaning, however it is stored and however it arrives."""

import datetime
import json
import os
import unicodedata
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import ffm, numbers, write
from onnx_runtime import opened, outputs, table_inputs
from pyarrow import parquet

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
REPEATS = 30


@dataclass(frozen=True)
class Twins:
    """The same cells in two forms: each a list, an Arrow array or a pandas array."""

    first: object
    second: object
    options: dict = field(default_factory=dict)
    is_key: bool = False  # the model sees only what a side table has for the cell


def in_units(values, kind, *units):
    return [pa.array(values, kind(unit)) for unit in units]


SHARES = [k / 14 for k in range(1, 14)]
TENTHS = [0.1, 0.3, 0.7, 0.9]
PRICES = [round(1000 + 37.31 * k, 2) for k in range(40)]
WAITS = [datetime.timedelta(seconds=5 * k) for k in range(1, 9)]
DAYS = [datetime.date(2025, 5, day) for day in range(13, 21)]
MIDNIGHTS = [datetime.datetime.combine(day, datetime.time()) for day in DAYS]
MOMENTS = [midnight.replace(hour=midnight.day) for midnight in MIDNIGHTS]
WORDS = ["café", "naïve", "new york", "são paulo"]
LISTS = [["war"], ["drama", "comedy"], ["war", "horror"], ["comedy"]]

CASES = {
    "whole numbers as floats": Twins([3, 5, 8, 260], [3.0, 5.0, 8.0, 260.0]),
    "whole numbers as text": Twins([3, 5, 8, 260], ["3", "5.0", " 8", "260"]),
    "whole numbers in 8 bits": Twins([3, 5, 8, 26], pa.array([3, 5, 8, 26], pa.uint8())),
    "whole numbers beside a gap": Twins([3, None, 8, 26], np.array([3, np.nan, 8, 26])),
    "decimals": Twins(PRICES, [Decimal(f"{price:.2f}") for price in PRICES]),
    "float32 categories": Twins(TENTHS, pa.array(TENTHS, pa.float32())),
    "float32 quantities": Twins(PRICES, pa.array(PRICES, pa.float32())),
    "17 digits": Twins(SHARES, [f"{share:.17g}" for share in SHARES]),
    "thousands and currency": Twins(PRICES, [f"${price:,.2f}" for price in PRICES]),
    "booleans as words": Twins([True, False], ["TRUE", "false"]),
    "booleans as numbers": Twins([True, False], [1, 0]),
    "units of a duration": Twins(*in_units(WAITS, pa.duration, "ns", "s")),
    "units of a time": Twins(*in_units(MOMENTS, pa.timestamp, "ns", "s")),
    "times as text": Twins(MOMENTS, [moment.isoformat() for moment in MOMENTS]),
    "dates as text": Twins(DAYS, [f"{day:%d/%m/%Y}" for day in DAYS]),
    "dates as periods": Twins(DAYS, pd.PeriodIndex(DAYS, freq="D").array),
    "a dictionary of words": Twins(WORDS, pa.array(WORDS).dictionary_encode()),
    "views of words": Twins(WORDS, pa.array(WORDS, pa.string_view())),
    "spaces around words": Twins(WORDS, [f" {word}  " for word in WORDS]),
    "other kinds of space": Twins(WORDS, [f"\t{word}".replace(" ", "\xa0") for word in WORDS]),
    "letter case": Twins(WORDS, [word.title() for word in WORDS]),
    "Unicode forms": Twins(WORDS, [unicodedata.normalize("NFD", word) for word in WORDS]),
    "a spreadsheet's error": Twins([*PRICES[:-1], None], [*map(str, PRICES[:-1]), "#DIV/0!"]),
    "lists as text": Twins(LISTS, ["|".join(each) for each in LISTS], {"multi": "cell=|"}),
    "lists as pandas writes them": Twins(LISTS, [*map(str, LISTS)], {"multi": "cell=,"}),
    "keys as floats": Twins([3, 5, 8, 260], [3.0, 5.0, 8.0, 260.0], is_key=True),
    "keys in units of time": Twins(*in_units(MOMENTS, pa.timestamp, "ns", "s"), is_key=True),
    "keys as dates and midnights": Twins(DAYS, MIDNIGHTS, is_key=True),
}


def table_of(cells, repeats=1):
    """Neighbouring cells have opposite labels, so a misread cell changes its row's score."""
    count = len(cells)
    if isinstance(cells, pd.api.extensions.ExtensionArray):
        table = pa.Table.from_pandas(pd.DataFrame({"cell": cells}))
    else:
        table = pa.table({"cell": cells})
    table = table.append_column("shop", [["a"] * count])
    table = table.append_column("y", [[position % 2 for position in range(count)]])
    return pa.concat_tables([table] * repeats)


def trained(case, cells):
    options = {"label": "y", "model": "linear", "epochs": 5, "threads": 1} | case.options
    if case.is_key:
        side = pa.table({"cell": cells, "sky": ["dry", "wet"] * (len(cells) // 2)})
        options |= {"join": {"cell": side}, "ignore": "cell"}
    return ffmcli.train(table_of(cells, REPEATS), **options)


def as_json_lines(rows):
    def plain(value):
        return float(value) if isinstance(value, Decimal) else str(value)

    return "".join(json.dumps(row, default=plain) + "\n" for row in rows)


def rows_of(table):
    """Arrow would give a period as its ordinal."""
    rows = table.drop_columns("y").to_pylist()
    if not isinstance(table["cell"].type, pa.ExtensionType):
        return rows
    return [row | {"cell": cell} for row, cell in zip(rows, table.to_pandas().cell, strict=True)]


def answers_in_python(model, table):
    rows = rows_of(table)
    frame = table.to_pandas()
    parquet.write_table(table, "rows.parquet")
    candidates = model.candidates(table.select(["cell"]))
    return {
        "Arrow": model.predict(table),
        "pandas": model.predict(frame),
        "Parquet": model.predict("rows.parquet"),
        "dicts": model.predict(rows),
        "predict_row": [model.predict_row(row) for row in rows],
        "candidates": candidates.predict({"shop": "a"}),
        "learner": ffmcli.Learner(model).predict(table),
    }


def answers_to_json(model, text):
    model.save("model")
    flags = "--format", "jsonl"
    learning = *flags, "--init", "model", "--predictions", "-"
    return {
        "file": model.predict(write("rows.jsonl", text)),
        "pipe": numbers(ffm("predict", "-", "model", *flags, stdin=text).stdout),
        "learn": numbers(ffm("learn", "-", "model", *learning, stdin=text).stdout),
    }


def assert_all_equal(answers, expected):
    assert np.ptp(expected) > 0.05, "the model tells no cells apart"
    for route, answer in answers.items():
        np.testing.assert_allclose(answer, expected, atol=1e-5, err_msg=route)


@pytest.mark.parametrize("name", CASES)
def test_either_form_is_predicted_alike_by_every_route(name):
    case = CASES[name]
    model, table = trained(case, case.first), table_of(case.second)
    expected = model.predict(table_of(case.first))
    assert_all_equal(answers_in_python(model, table_of(case.first)), expected)
    assert_all_equal(answers_in_python(model, table), expected)
    text = as_json_lines(rows_of(table))
    assert_all_equal(answers_to_json(model, text), expected)


@pytest.mark.parametrize("name", CASES)
def test_either_form_trains_the_same_model(name):
    case = CASES[name]
    expected = trained(case, case.first).predict(table_of(case.first))
    model = trained(case, case.second)
    assert_all_equal({"its own form": model.predict(table_of(case.second))}, expected)
    assert_all_equal({"the other form": model.predict(table_of(case.first))}, expected)


# The manual asks a graph's caller for plain numbers and the digits of times.
FOR_ONNX = [
    "whole numbers beside a gap",
    "float32 categories",
    "float32 quantities",
    "17 digits",
    "booleans as words",
    "spaces around words",
    "lists as text",
    "keys as floats",
]


@pytest.mark.parametrize("name", FOR_ONNX)
def test_a_graph_reads_the_cells_that_it_was_trained_on(name):
    case = CASES[name]
    model, table = trained(case, case.second), table_of(case.second)
    model.save("model")
    ffm("export", "model", "model.onnx")
    session = opened("model.onnx")
    found = outputs(session, table_inputs(session, table.to_pylist()))
    assert_all_equal({"ONNX": found["prediction"]}, model.predict(table))


VISITS = [
    {"site": f"s{n % 2}", "ad": f"a{n % 3}", "device": {"kind": f"k{n % 5}", "os": "x"}}
    for n in range(30)
]
SITES = [{"site": "s0", "topic": "news"}, {"site": "s1", "topic": "sport"}]


def reversed_keys(record):
    return dict(reversed(record.items()))


RECORD_FORMS = {
    "keys in another order": reversed_keys,
    "keys in capitals": lambda row: {key.upper(): cell for key, cell in row.items()},
    "nested keys in another order": lambda row: row | {"device": reversed_keys(row["device"])},
    "a further key": lambda row: row | {"note": "late"},
}


def model_of_visits():
    rows = [row | {"y": int(n % 2 + n % 3 + n % 5 > 3)} for n, row in enumerate(VISITS)]
    data = write("visits.jsonl", as_json_lines(rows * REPEATS))
    return ffmcli.train(data, label="y", join=SITES, epochs=5, threads=1)


@pytest.mark.parametrize("name", RECORD_FORMS)
def test_some_json_lines_may_be_written_differently(name):
    model = model_of_visits()
    expected = model.predict(write("plain.jsonl", as_json_lines(VISITS)))
    rows = [RECORD_FORMS[name](row) if n % 4 == 3 else row for n, row in enumerate(VISITS)]
    assert_all_equal(answers_to_json(model, as_json_lines(rows)), expected)


def test_rows_may_bring_a_side_tables_cells():
    model = model_of_visits()
    rows = [row | {"site": "new", "topic": SITES[n % 2]["topic"]} for n, row in enumerate(VISITS)]
    answers = answers_to_json(model, as_json_lines(rows))
    assert_all_equal(answers, answers["file"])


def test_a_key_that_the_first_part_lacks_is_a_column():
    early = [{"site": f"s{n % 2}", "y": n % 2} for n in range(4)]
    late = [{"site": "s0", "coupon": f"c{n % 2}", "y": n % 2} for n in range(60)]
    os.mkdir("parts")
    write("parts/0.jsonl", as_json_lines(early))
    write("parts/1.jsonl", as_json_lines(late))
    whole = write("whole.jsonl", as_json_lines(early + late))
    together, apart = (ffmcli.train(data, label="y", threads=1) for data in (whole, "parts"))
    assert_all_equal({"parts": apart.predict(whole)}, together.predict(whole))
