"""Encodings 1 and 2 read cells as their releases did. tests/released has whole models."""

import datetime
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from helpers import ffm, write
from pyarrow import parquet

from ffmcli.encoding.encoding import Encoding

FORM = {
    "encoding_version": 1,
    "task": "binary",
    "label": "y",
    "label_words": [],
    "weight": None,
    "table_columns": ["x", "y"],
    "header": True,
    "delimiter": ",",
    "decimal": ".",
}


def ids_for(cells, column, **form):
    """The ids of each cell's entries, by the old JSON and by what it is saved as once it grows."""
    old = write("old.json", json.dumps(FORM | {"columns": [{"name": "x"} | column]} | form))
    new = write("new.json", Encoding.from_json(Path(old).read_bytes(), old).to_json())
    parquet.write_table(pa.table({"x": cells, "y": [1] * len(cells)}), "data.parquet")
    first, second = (ffm("convert", "data.parquet", "--encoding-from", each) for each in (old, new))
    assert first.stdout == second.stdout
    return [int(entry.split(":")[1]) for entry in first.stdout.split() if ":" in entry]


def categories(*values, **more):
    return {
        "kind": "categorical",
        "values": values,
        "ids": [*range(len(values))],
        "other": 9,
    } | more


def test_text_is_matched_as_it_is_spelled():
    cells = ["US", "us", "Us", " us", "#N/A", "=a", "'=a"]
    assert ids_for(cells, categories("US", "us", "#N/A", "=a")) == [0, 1, 9, 1, 2, 3, 3]
    lists = categories("['a'", "b", kind="multi", separator=",")
    assert ids_for(["['a', 'b']"], lists) == [0, 9]


def test_truth_values_and_quoted_cells_keep_their_other_spellings():
    assert ids_for(["TRUE", "false", "1"], categories("False", "True")) == [1, 0, 9]
    assert ids_for(["Heroes"], categories('"Heroes"', "x"), delimiter="\t") == [0]
    assert ids_for(["Heroes"], categories('"Heroes"', "x")) == [9]


def test_numbers_keep_their_precision_and_durations_their_unit():
    bins = {"kind": "binned", "numbers": True, "values": [0.1, 4000.0], "ids": [0, 1, 2]}
    assert ids_for([0.0999999999, 0.1], bins) == [0, 1]
    assert ids_for(pa.array([datetime.timedelta(seconds=5)], pa.duration("ms")), bins) == [2]


@pytest.mark.parametrize(
    ("form", "id"),
    [({"delimiter": None}, 0), ({"delimiter": None, "local_hours": True}, 1), ({}, 1)],
)
def test_parquets_times_are_in_utc_where_they_were(form, id):
    tokyo = pa.array([pd.Timestamp("2024-03-01 09:00", tz="Asia/Tokyo")])
    assert ids_for(tokyo, categories("hour 0", "hour 9", kind="time"), **form) == [id]


def test_a_newer_encoding_asks_for_an_upgrade():
    write("e.json", json.dumps({"encoding_version": 4}))
    result = ffm("convert", write("a.csv", "x,y\na,1\n"), "--encoding-from", "e.json", status=1)
    assert "upgrade ffmcli" in result.stderr
