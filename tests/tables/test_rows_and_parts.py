"""Rows that are not data, the keys of JSON lines, and a table's parts and folders."""

import json
import os
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import Log, ffm, fit, numbers, refusal, scores, write
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import ffmcli
from ffmcli.data.converting import convert
from ffmcli.data.reader import Frame, Parts, Reader
from ffmcli.io import batching
from ffmcli.options.options import Options
from ffmcli.util.errors import DataError, OptionError

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
NAMES = ["user", "film", "y"]
ROWS = [[f"u{at % 7}", "abc"[at % 3], str(1 + at % 4)] for at in range(600)]  # y sums to 1500
REGRESSION = {"label": "y", "task": "regression", "epochs": 1}


def rows_of(table):
    """As dicts, with None for a bad row."""
    names, rows = table.names.names, []
    for batch in table.batches(names):
        cells = zip(*(batch.cells(name).to_pylist() for name in names), strict=True)
        bad = [False] * batch.size if batch.ragged is None else batch.ragged
        rows += [
            None if is_bad else dict(zip(names, row, strict=True))
            for row, is_bad in zip(cells, bad, strict=True)
        ]
    return rows


def read(data, **options):
    return rows_of(Reader(Options.of(**{"label": "y"} | options), Log()).locate(data))


def as_dicts(rows):
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


def as_csv(rows, delimiter=","):
    return "".join(delimiter.join(row) + "\n" for row in [NAMES, *rows])


def as_json(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("form", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("at", "row"),
    [
        (600, ["Total", "", "1500"]),
        (600, ["", "TOTAL:", "1,500.00"]),
        (600, ["", "", "1500"]),
        (600, ["Total", "All", "1500"]),
        (600, ["Total", "600", ""]),
        (600, ["Yhteensä", "", "1500"]),
        (600, ["Average", "", "2.5"]),
        (300, ["Subtotal", "", "750"]),
        (0, ["Grand Total", "", "1500"]),
    ],
    ids=str,
)
def test_a_totals_row_is_a_bad_row(form, at, row, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_CELLS", 1)  # several blocks
    rows = [*ROWS[:at], row, *ROWS[at:]]
    quoted = [[f'"{cell}"' for cell in each] for each in rows]
    data = write(f"data.{form}", as_csv(quoted) if form == "csv" else as_json(as_dicts(rows)))
    with pytest.raises(DataError, match=f":{at + (2 if form == 'csv' else 1)}: the row sums up"):
        read(data)
    assert read(data, on_error="skip") == [*as_dicts(ROWS[:at]), None, *as_dicts(ROWS[at:])]


def test_a_totals_row_in_parquet_or_a_frame_is_a_bad_row():
    frame = pd.DataFrame(ROWS, columns=NAMES).astype({"y": float})
    frame.loc[600] = ["Total", None, 1500]
    frame.to_parquet("data.parquet", row_group_size=250)
    assert read("data.parquet") == [*as_dicts(ROWS), None]
    with pytest.raises(DataError, match="row 601: the row sums up"):
        fit("data.parquet", **REGRESSION)
    for data in (frame, frame.to_dict("records"), pa.table(frame)):
        with pytest.raises(DataError, match="row 601: the row sums up"):
            ffmcli.train(data, **REGRESSION)


@pytest.mark.parametrize("row", [["", "", "stars"], ["id", "title", "0-5 stars"], ["int"] * 3])
def test_a_row_of_units_is_a_bad_row(row):
    with pytest.raises(DataError, match=r":2: .* units"):
        read(write("data.csv", as_csv([row, *ROWS])))


@pytest.mark.parametrize(
    "text",
    [
        "brand,price,y\nShell,1.5,1\nTotal,1.6,0\nEsso,1.4,1\nBP,1.5,0\nTotal,1.7,1\n",
        "brand,price,y\nShell,1.5,1\nEsso,,1\nBP,1.5,0\nTotal,,1\n",
        "id,y\n" + "".join(f"{at},{at % 2}\n" for at in range(3000)),
        "a,b,y\n+,-,+\n-,-,-\n-,+,+\n",
        "site,y\na,unknown\na,1\nb,2\nb,3\nnew,unknown\n",
    ],
    ids=lambda text: text[:30],
)
def test_rows_that_only_resemble_those_are_data(text):
    rows = read(write("data.csv", text))
    assert len(rows) == text.count("\n") - 1 and None not in rows


BODY = as_csv(ROWS[:20], " | ").splitlines()
BOXED = [f"| {line} |" for line in BODY]
SHELLS = {
    "psql": [BODY[0], "------+------+---", *BODY[1:], "(20 rows)", ""],
    "sqlcmd": [BODY[0], "----|----|-", *BODY[1:], "", "(20 rows affected)"],
    "mysql": [
        "+----+--+",
        BOXED[0],
        "+----+--+",
        *BOXED[1:],
        "+----+--+",
        "20 rows in set (0 sec)",
    ],
    "markdown": ["```text", BOXED[0], "|:---|---|--:|", *BOXED[1:], "```"],
    "no units": [BODY[0], "||-", *BODY[1:]],
    "groups": ["Who||How good", *BODY],
}


@pytest.mark.parametrize("shell", SHELLS)
def test_rules_and_counts_are_left_out(shell):
    rows = read(write("data.csv", "\n".join(SHELLS[shell])))
    assert [[row[name].strip() for name in NAMES] for row in rows] == ROWS[:20]


def test_a_count_is_no_value_of_a_single_column():
    assert read(write("data.csv", "y\n------\na\nb\n(2 rows)\n")) == [{"y": "a"}, {"y": "b"}]


def test_a_totals_row_stops_events_and_pipes():
    events = write("events.csv", as_csv([*ROWS, ["Total", "", "1500"]]))
    with pytest.raises(DataError, match=":602: the row sums up"):
        fit(events, task="ranking", item="film", ignore="y")
    ffmcli.train(as_dicts(ROWS), "model", **REGRESSION)
    lines = as_json([*as_dicts(ROWS), {"user": "Total", "y": 1500}])
    for text in (Path(events).read_text(), lines):
        assert "sums up" in refusal("learn", "-", f"m{len(text)}", "--init", "model", stdin=text)
    assert ":601: the row sums" in refusal(
        "predict", "-", "model", "--format", "jsonl", stdin=lines
    )


@pytest.mark.parametrize(
    ("bad", "options"),
    [
        ("oops,9e9,new,1", {"task": "regression"}),
        ("NA,9e9,new,1", {}),
        ("7,9e9,new,1", {"valid_fraction": 0.3}),
        ("maybe,9e9,new,1", {"positive": "1"}),
        ("1,9e9,new,-1", {"task": "multiclass"}),
        ("1,dear,new,1", {"numeric": "price", "valid_last": 0.3}),
    ],
    ids=str,
)
def test_a_skipped_row_shapes_nothing(bad, options):
    lines = [f"{at % 2},{at}.5,s{at % 40},1" for at in range(100)]

    def encoding(lines):
        data = write("data.csv", "\n".join(["y,price,site,w", *lines]))
        return fit(data, label="y", weight="w", on_error="skip", epochs=1, **options).encoding

    assert encoding([*lines[:9], *[bad] * 5, *lines[9:]]).to_json() == encoding(lines).to_json()


def test_convert_invents_no_labels():
    fit_options = Options.of(**REGRESSION)
    write("enc.json", convert(write("a.csv", as_csv(ROWS)), "a.ffm", fit_options, Log()))
    options = Options.of(encoding_from="enc.json")
    with pytest.raises(DataError, match=r"b\.csv:3: .*label"):
        convert(write("b.csv", as_csv([ROWS[0], ["u1", "a", ""]])), "b.ffm", options, Log())
    convert(write("c.csv", "user,film\nu0,a\n"), "c.ffm", options, Log())
    assert "1 " + Path("c.ffm").read_text() == Path("a.ffm").read_text().splitlines(True)[0]
    ffm("convert", "c.csv", "c.ffm", "--encoding-from", "enc.json")  # a rerun may replace it


@given(st.randoms(use_true_random=False))
def test_the_order_and_case_of_keys_do_not_matter(random):
    def retyped(value):
        if not isinstance(value, dict):
            return value
        keys = random.sample(list(value), len(value))
        return {random.choice([key, key.upper()]): retyped(value[key]) for key in keys}

    record = {"y": "1", "site": "A", "at": {"os": "x", "screen": {"w": 1, "h": 2}}}
    records = [record, *(retyped(record) for _ in range(4))]
    expected = [record | {"at": '{"os": "x", "screen": {"h": 2, "w": 1}}'}] * 5
    assert read(write("data.jsonl", as_json(records))) == expected == read(Frame(records))


def test_a_single_row_may_have_a_nested_object():
    rows = [{"y": at % 2, "at": {"os": "xz"[at % 2], "app": 1}} for at in range(40)]
    model = ffmcli.train(rows, label="y")
    found = [model.predict_row({"at": {"APP": 1, "os": os_name}}) for os_name in "xz"]
    assert found[0] < 0.5 < found[1]
    np.testing.assert_allclose(found, model.predict(rows[:2]), rtol=1e-5)


def test_an_older_encoding_knows_a_nested_object_by_its_keys_as_they_came():
    column = {
        "name": "at",
        "kind": "categorical",
        "values": ['{"os": 1.50, "App": "a"}'],
        "ids": [7],
    }
    old = {"encoding_version": 1, "columns": [column], "task": "binary", "label": "y"}
    old |= {"label_words": [], "weight": None, "table_columns": ["y", "at"], "header": True}
    write("enc.json", json.dumps(old | {"delimiter": None, "decimal": "."}))
    data = write("data.jsonl", '{"y": 1, "at": {"os": 1.50, "App": "a"}}')
    convert(data, "out", Options.of(encoding_from="enc.json"), Log())
    assert Path("out").read_text() == "1 0:7:1\n"


def test_keys_that_share_a_line_stay_apart():
    records = [{"id": "a"}, {"ID": "b"}, {"id": "c", "ID": "d"}]
    expected = [{"id": "", "ID": ""} | record for record in records]
    assert read(write("data.jsonl", as_json(records))) == expected == read(Frame(records))


@pytest.mark.parametrize("order", ["01", "10"])
@pytest.mark.parametrize("save", ["to_json", "to_csv", "to_parquet"])
def test_a_table_has_the_columns_of_all_its_parts(order, save):
    os.mkdir("parts")
    details = {"orient": "records", "lines": True} if save == "to_json" else {"index": False}
    records = [{"y": "1", "a": "x"}, {"y": "0", "a": "z", "coupon": "c"}]
    for name, record in zip(order, records, strict=True):
        getattr(pd.DataFrame([record]), save)(f"parts/{name}.csv", **details)
    assert read("parts") == [{"coupon": ""} | records[int(at)] for at in order]


def test_a_column_that_one_part_renames_is_refused():
    os.mkdir("parts")
    write("parts/0.csv", "y,a,site\n1,x,p\n")
    write("parts/1.csv", "y,a,place\n1,x,p\n")
    with pytest.raises(DataError, match=r"0\.csv has no column 'place', and .*1\.csv has no"):
        read("parts")


def test_a_side_cell_is_looked_up_for_the_rows_that_lack_its_key():
    side = [{"user": f"u{at}", "tier": ["tin", "gold"][at % 2]} for at in range(7)]
    events = [{"user": f"u{at % 7}", "y": at % 7 % 2} for at in range(70)]
    model = ffmcli.train(events, "model", label="y", join=side)
    rows = [{"user": "new", "tier": "gold"}, {"user": "u1"}, {"user": "u1", "tier": None}]
    expected, text = [*map(model.predict_row, rows)], as_json(rows)
    assert len(set(expected)) == 3
    piped = ffm("predict", "-", "model", "--format", "jsonl", stdin=text)
    learned = ffm("learn", "-", "next", "--init", "model", "--predictions", "-", stdin=text)
    for found in (
        model.predict(rows),
        model.predict(write("rows.jsonl", text)),
        numbers(piped.stdout),
        numbers(learned.stdout),
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_learn_names_the_columns_that_it_leaves_out():
    ffmcli.train(as_dicts(ROWS), "model", **REGRESSION)
    text = as_json(row | {"device": "d"} for row in as_dicts(ROWS[:9]))
    for at, data in enumerate(["-", write("rows.jsonl", text)]):
        notes = ffm("learn", data, at, "--init", "model", stdin=text).stderr
        assert notes.count("leaving out 'device'") == 1


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
@pytest.mark.parametrize(
    ("start", "rest", "bad_rows"),
    [
        (["connecting..."], as_json(as_dicts(ROWS[:2])), 1),
        (['ilm": "a", "y": 1}'], as_json(as_dicts(ROWS[:2])), 1),
        (["Report,,", "Who,,How good"], as_csv(ROWS[:2]), 0),
        (["user,film,y", ",,-"], as_csv(ROWS[:2]).partition("\n")[2], 0),
    ],
    ids=range(4),
)
def test_a_pipe_is_not_judged_by_the_lines_before_its_rows(start, rest, bad_rows):
    encoding = fit(write("a.csv", as_csv(ROWS)), **REGRESSION).encoding
    os.mkfifo("pipe")

    def send():
        with open("pipe", "w") as pipe:
            for line in start:
                print(line, file=pipe, flush=True)
                time.sleep(0.05)
            pipe.write(rest)

    threading.Thread(target=send, daemon=True).start()
    reader = Reader(Options.of(on_error="skip"), Log(), None, encoding, endless=True)
    assert rows_of(reader.locate("pipe")) == [None] * bad_rows + as_dicts(ROWS[:2])


def test_folders_are_columns():
    records = [
        {"y": str(at), "_land": land, "day": day}
        for at, (land, day) in enumerate([("a/b=c %", "1"), ("de", "2"), (None, "1")])
    ]
    parquet.write_to_dataset(pa.Table.from_pylist(records), "lr=1/t", ["_land", "day"])
    expected = [record | {"_land": record["_land"] or ""} for record in records]
    for data in ("lr=1/t", "lr=1/t/*/*/*.parquet", "lr=1/t/**/*.parquet"):
        assert sorted(read(data), key=lambda row: row["y"]) == expected


@pytest.mark.parametrize("header", ["y,a\n", ""])
def test_one_partition_is_scored_with_its_folder(header):
    for land, label in (("de", 1), ("us", 0)):
        os.makedirs(f"t/land={land}")
        write(f"t/land={land}/part.csv", header + f"{label},x\n" * 20)
    model = fit("t", label="y" if header else "1")
    assert scores(model, "t/land=de/part.csv")[0] > 0 > scores(model, "t/land=us")[0]


def test_a_share_of_the_parts_has_the_columns_of_all():
    os.makedirs("t/land=de")
    share = Parts("a share", [write("t/land=de/0.jsonl", '{"y": 1}')], ["y", "land", "coupon"])
    assert read(share) == [{"y": "1", "land": "de", "coupon": ""}]


@pytest.mark.parametrize("data", ["t", "t/data", "t/data/*/*.csv", "."])
@pytest.mark.parametrize(
    ("mark", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_with_a_log_is_refused_by_name(data, mark, kind):
    for path in (f"t/{mark}", "t/data/day=1/part.csv"):
        os.makedirs(os.path.dirname(path))
        write(path, "y,a\n1,x\n")
    with pytest.raises(DataError, match=f"{kind} table.*save that as Parquet"):
        read(data)


def test_two_tables_are_never_joined_by_their_own_row_ids():
    events = write("events.csv", ",id,user_id,y\n0,1,2,1\n1,2,2,0\n2,3,1,0\n")
    users = ",id,plan\n0,1,a\n1,2,b\n2,3,c\n"
    assert [row["plan"] for row in read(events, join=write("users.csv", users))] == [*"bba"]
    with pytest.raises(OptionError, match=r"share only 'id'.*'user_id'"):
        read(events, join=write("people.csv", users))
    assert [row["plan"] for row in read(events, join="people.csv=id")] == [*"abc"]
    visits = write("visits.csv", ",id,y\n0,2,1\n1,2,0\n2,1,0\n")
    assert [row["plan"] for row in read(visits, join="people.csv")] == [*"bba"]
