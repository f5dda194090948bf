"""Ids, and the types that Parquet and frames have and CSV lacks."""

import os
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import Log, ffm, fit, scores, write
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv, dataset, parquet

import ffmcli
from ffmcli.model_io.naming import Naming, encoding_of
from ffmcli.tables import profile
from ffmcli.tables.fitting import MOST_BINS, bin_edges
from ffmcli.util.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


def trained(data, **options):
    return ffmcli.train(data, **{"label": "y", "threads": 1, "epochs": 2} | options)


def columns(model):
    return {column.name: column for column in encoding_of(model._model).columns}


def ratings(size, seed):
    tastes, random = np.random.default_rng(0).normal(size=(2, 120)), np.random.default_rng(seed)
    customer, movie = random.integers(120, size=(2, size))
    y = tastes[0, customer] + tastes[1, movie] + random.normal(0, 0.3, size)
    return pd.DataFrame({"customer": customer + 500, "movie": movie * 3, "y": y})


@pytest.mark.parametrize("threads", [1, 2])
def test_whole_numbers_may_be_ids(threads):
    model = trained(ratings(6000, 1), task="regression", epochs=15, threads=threads)
    assert model.evaluate(ratings(1000, 2))["rmse"] < 0.35  # bins alone give 1.2


def test_a_number_has_its_bin_and_its_value():
    frame = pd.DataFrame({"n": [*range(0, 800, 10)] * 2 + [5, None], "y": [0, 1] * 81})
    trained(frame).save("model")
    (column,) = columns(ffmcli.load("model")).values()
    write("new.csv", "y,n\n1,790\n1,785\n1,\n1,NA\n")
    last, own = column.bin_ids[-1], column.ids[-1]
    assert ffm("convert", "new.csv", "--encoding-from", "model").stdout.splitlines() == [
        f"1 0:{last}:0.7 0:{own}:0.45",
        f"1 0:{last}:0.7 0:{column.other}:0.45",
        *[f"1 0:{column.missing}:1"] * 2,
    ]
    naming = Naming(ffmcli.load("model")._model)
    assert naming.find("n=790") != naming.find(f"n=[{column.edges[-1]:g}, inf)") != []
    grown = columns(trained(frame.assign(n=785), init="model"))["n"]
    assert (grown.values[-1], grown.bin_ids) == (785, column.bin_ids)
    assert grown.ids[-1] not in [*column.ids, *column.bin_ids, column.other, column.missing]


def test_row_numbers_are_not_binned():
    log = Log()
    rows = "".join(f"{at},{int(at > 99)},x\n" for at in range(200))
    model = fit(write("data.csv", "n,y,a\n" + rows), log=log, label="y")
    assert encoding_of(model).columns[0].kind == "categorical"
    assert "unique to nearly each row" in log.warnings[0]


def test_too_many_whole_numbers_are_binned_with_a_note(monkeypatch):
    monkeypatch.setattr(profile, "DISTINCT_IDS", 50)
    log = Log()
    ratings(2000, 1).to_csv("data.csv", index=False)
    model = fit("data.csv", log=log, label="y", task="regression", epochs=1)
    assert encoding_of(model).columns[0].kind == "binned"
    assert any("if they are ids, add --categorical" in note for note in log.notes)


@given(st.lists(st.sampled_from([1, 2, 30, 900]), min_size=1, max_size=60), st.integers(1, 9))
def test_bins_stay_within_their_count(counts, repeats):
    counts = np.array(counts * repeats)
    edges = bin_edges(np.arange(len(counts), dtype=float), counts, MOST_BINS, MOST_BINS)
    assert len(edges) < MOST_BINS
    assert edges == sorted(set(edges))


def test_zoned_times_keep_their_local_hour():
    hours = np.arange(240) % 24
    when = (pd.Timestamp("2024-03-01") + pd.to_timedelta(hours, "h")).tz_localize("Asia/Tokyo")
    frame = pd.DataFrame({"y": hours // 12, "when": when})
    frame.to_parquet("data.parquet")
    frame.to_csv("data.csv", index=False)
    forms = frame, "data.parquet", "data.csv"
    results = [trained(one).predict(other).tolist() for one in forms for other in forms]
    assert results == [results[0]] * 9


@pytest.mark.parametrize("name", [None, "row"])
def test_an_index_is_a_feature_only_by_request(name):
    frame = pd.DataFrame({"y": [0, 1] * 20, "a": list("ab") * 20}).sample(30, random_state=0)
    frame.rename_axis(name).to_parquet("data.parquet")
    frame.to_csv("data.csv")
    for data in ("data.parquet", parquet.read_table("data.parquet"), "data.csv"):
        assert list(columns(trained(data))) == ["a"]
    for reread in (pd.read_csv("data.csv"), csv.read_csv("data.csv")):  # Arrow's is like polars'
        assert list(columns(trained(reread))) == ["a"]
    assert list(columns(trained("data.csv", categorical="1"))) == ["1", "a"]
    write("r.txt", '"y" "a"\n' + "".join(f'"{at}" {at % 2} "a"\n' for at in range(9)))
    assert list(columns(trained("r.txt"))) == ["a"]


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, pa.list_view])
def test_lists_are_multi_valued(kind):
    tags = [["a", "b"], ["b", None], None, [], [None], ["c"]] * 4
    table = pa.table({"y": [0, 1] * 12, "tags": pa.array(tags, kind(pa.string()))})
    os.mkdir("parts")  # the first has no list to show
    parquet.write_table(pa.table({"y": [0], "tags": [None]}), "parts/0.parquet")
    parquet.write_table(pa.table({"y": [0, 1] * 12, "tags": tags}), "parts/1.parquet")
    text = write("data.csv", "y,tags\n" + "0,a|b\n1,b\n0,\n1,\n0,\n1,c\n" * 4)
    expected = trained(text, multi="tags=|").predict(text).tolist()
    assert trained(table).predict(table).tolist() == expected
    assert trained(table).predict(text).tolist() == expected
    assert columns(trained("parts"))["tags"].values == ["a", "b", "c"]


IDS = [uuid.UUID(int=7), uuid.UUID(int=2**127)]


@pytest.mark.parametrize(
    ("array", "values"),
    [
        (pa.DictionaryArray.from_arrays([0, 1], pa.array([*"abcdefg"], pa.string_view())), "ab"),
        (pa.array(["a", "b"], pa.string_view()), "ab"),
        (pa.array([b"a", b"b"]), "ab"),
        (pa.array([each.bytes for each in IDS], pa.uuid()), [*map(str, IDS)]),
        (pa.array([[1, 2], [2, 3]], pa.list_(pa.int8(), 2)), "123"),
        (pa.array([["a"], ["b"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))), "ab"),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_other_types_are_read(array, values):
    table = pa.table({"y": [0, 1] * 2, "x": pa.chunked_array([array] * 2)})
    assert columns(trained(table))["x"].values == list(values)
    if "view" not in str(array.type):
        parquet.write_table(table, "data.parquet", store_schema=False)
        assert columns(trained("data.parquet"))["x"].values == list(values)


def test_a_mixture_of_types_keeps_its_missing_cells():
    frame = pd.DataFrame({"y": [0, 1] * 4, "x": ["a", 1, np.nan, pd.NA] * 2})
    assert columns(trained(frame))["x"].values == ["1", "a"]


@pytest.mark.parametrize(
    "values",
    [
        pd.cut([1, 9, np.nan, 1], 2),
        pd.arrays.IntervalArray.from_breaks([0, 1, 2, 3, 4]),
        [pd.Timestamp(f"2024-03-0{at} 09:00+0{at}:00") for at in (1, 2, 3)] + [None],
    ],
    ids=["cut", "intervals", "several zones"],
)
def test_a_frame_reads_as_the_csv_that_pandas_writes(values):
    frame = pd.concat([pd.DataFrame({"y": [0, 1] * 2, "x": values})] * 2)
    frame.to_csv("data.csv", index=False)
    assert columns(trained(frame))["x"] == columns(trained("data.csv"))["x"]


def test_polars_objects_are_read_by_value():
    class Objects:
        def to_list(self):
            return IDS * 2

    class LikePolars:
        """Which gives Arrow the objects' addresses."""

        columns, dtypes = ("y", "x"), ("Int64", "Object")

        def __arrow_c_stream__(self, schema=None):
            addresses = pa.array([b"address%d" % at for at in range(4)], pa.binary(8))
            return pa.table({"y": [0, 1] * 2, "x": addresses}).__arrow_c_stream__(schema)

        def get_column(self, name):
            return {"x": Objects()}[name]

    assert columns(trained(LikePolars()))["x"].values == [*map(str, IDS)]


def test_lazy_frames_are_collected():
    frame = pd.DataFrame({"y": [0, 1] * 5, "a": list("ab") * 5})

    class LikePolars:
        collect_schema = None

        def collect(self):
            return pa.table(frame)

    expected = trained(frame).predict(frame).tolist()
    for lazy in (LikePolars(), dataset.dataset(pa.table(frame))):
        assert trained(lazy).predict(lazy).tolist() == expected


def test_names_that_differ_only_in_case_stay_apart():
    frame = pd.DataFrame({"y": [0, 1] * 5, "id": list("ab") * 5, "ID": list("cd") * 5})
    frame.to_parquet("data.parquet")
    model = trained("data.parquet")
    assert {name: each.values for name, each in columns(model).items()} == {
        "id": ["a", "b"],
        "ID": ["c", "d"],
    }
    with pytest.raises(DataError, match="no column 'ID'"):
        model.predict(frame.drop(columns="ID"))
    released = trained(frame.rename(columns={"ID": "ID_1"}))  # as the first release named it
    assert released.predict("data.parquet").tolist() == model.predict(frame).tolist()


def test_keep_passes_any_type_through():
    base = {"y": [0, 1], "x": ["a", "b"]}
    odd = {"s": [{"k": 1}, None], "b": [b"\xff", b"ok"], "l": [[1, 2], []]}
    os.mkdir("parts")
    parquet.write_table(pa.table(base | odd | {"n": [None, None], "m": [1, None]}), "parts/0")
    parquet.write_table(pa.table(base | odd | {"n": ["k", ""], "m": ["p", "q"]}), "parts/1")
    trained("parts", columns="x").save("model")
    text = ffm("predict", "parts/0", "model", "--keep", "s,b,l").stdout
    assert [line.rpartition(",")[0] for line in text.splitlines()] == [
        "s,b,l",
        '"{""k"": 1}",ff,1|2',
        ",ok,",
    ]
    ffm("predict", "parts", "model", "out.parquet", "--keep", "s,b,l,n,m")
    kept = parquet.read_table("out.parquet").drop_columns("prediction").to_pydict()
    mixed = {"n": [None, None, "k", ""], "m": ["1", None, "p", "q"]}
    assert kept == {name: values * 2 for name, values in odd.items()} | mixed


@pytest.mark.parametrize("count", [1, 9, 11])
def test_labels_must_be_as_many_as_the_rows(count):
    with pytest.raises(DataError, match="10 rows"):
        ffmcli.train(pd.DataFrame({"a": list("ab") * 5}), labels=[1] * count)


def test_none_is_a_class_among_words():
    data = write("data.csv", "y,a\n" + "None,x\nMild,z\nSevere,w\n" * 20)
    model = fit(data, label="y", task="multiclass")
    assert encoding_of(model).label_words == ["Mild", "None", "Severe"]
    assert scores(model, data).argmax(axis=1).tolist() == [1, 0, 2] * 20
    two = write("two.csv", "y,a\n" + "None,x\nMild,z\n" * 20)
    assert encoding_of(fit(two, label="y", positive="mild")).label_words == ["None", "Mild"]
    with pytest.raises(DataError, match=r"csv:4: the label is missing: it is 'None'"):
        fit(write("numbers.csv", "y,a\n1,x\n2,z\nNone,w\n"), label="y", task="multiclass")
