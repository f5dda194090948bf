"""Tables in, features out."""

import bz2
import csv
import gzip
import io
import json
import os
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, Log, ffm, ffm_json, fit, numbers, refusal, scores, write
from hypothesis import given
from hypothesis import strategies as st

import ffmcli
from ffmcli.data.converting import convert
from ffmcli.io import batching
from ffmcli.model_io.naming import Naming, encoding_of
from ffmcli.options.options import Options
from ffmcli.util.errors import DataError, OptionError

CLICKS = SAMPLES / "clicks.csv"
OPTIONS = {"label": "clicked", "ignore": "id", "multi": "topics=|", "epochs": 2}
FLAGS = "--label", "clicked", "--ignore", "id", "--multi", "topics=|"
HEADER, *ROWS = list(csv.reader(CLICKS.read_text().splitlines()))[:401]


def saved(rows=ROWS, header=HEADER, **form):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | form).writerows([header] * bool(header) + rows)
    return text.getvalue()


def changed(column, change):
    at = HEADER.index(column)
    return [[*row[:at], change(row[at]), *row[at + 1 :]] for row in ROWS]


def dated(form):
    return saved(changed("time", lambda text: datetime.fromisoformat(text).strftime(form)))


def kinds(model):
    return {column.name: column.kind for column in encoding_of(model).columns}


def features(model):
    naming = Naming(model)
    return {naming.feature(feature) for feature in range(len(model.vocabulary))}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    data = write(tmp_path_factory.mktemp("clean") / "clean.csv", saved())
    model = fit(data, **OPTIONS)
    return model, scores(model, data)


def test_the_worked_example():
    write("movies.csv", 'Clicked,User,Movie,Genre,Price\n1,user1,Alien,"Horror, Sci-fi",9.9\n')
    flags = "--label", "Clicked", "--multi", "Genre=,", "--raw-numeric", "Price", "--min-count", 1
    assert ffm("convert", "movies.csv", *flags).stdout == "1 0:0:1 1:1:1 2:2:1 2:3:1 3:4:9.9\n"


FORMS = {
    "semicolons": (saved(delimiter=";"), {}),
    "tabs": (saved(delimiter="\t"), {}),
    "crlf and a byte order mark": ("\ufeff" + saved(lineterminator="\r\n"), {}),
    "all quoted": (saved(quoting=csv.QUOTE_ALL), {}),
    "spaces": (saved().replace(",", " , "), {}),
    "decimal commas": (
        saved(changed("bid", lambda bid: bid.replace(".", ",")), delimiter=";"), {"decimal": ","}
    ),
    "title rows": ("Clicks in March\n\nExported,today\n" + saved(), {}),
    "a padded title": ("Clicks,,,,,,,,\n,,,,,,,,\n" + saved(), {}),
    "empty rows": (saved().replace("\n7,", "\n\n,,,,,,,,\n7,") + ",,,,,,,,\n\n", {}),
    "mixed line ends": (saved().replace("\n", "\r\n", 300), {}),
    "lines of spaces": (saved().replace("\n399,", "\n  \n399,") + " ", {}),
    "a separator at each line's end": (saved().replace("\n", ",\n"), {}),
    "upper case": (saved(changed("clicked", str.upper), [name.upper() for name in HEADER]), {}),
    "true and false": (saved(changed("clicked", lambda word: word == "yes")), {}),
    "utf-16": (saved().encode("utf-16"), {"charset": "utf-16"}),
    "gzip": (gzip.compress(saved().encode()), {}),
    "bzip2": (bz2.compress(saved().encode()), {}),
    "day first": (dated("%d/%m/%Y %H:%M"), {}),
    "month first": (dated("%m/%d/%y %I:%M %p"), {}),
    "dotted dates": (dated("%d.%m.%Y %H:%M"), {}),
    "named months": (dated("%b %d, %Y %H:%M"), {}),
    "a time zone": (dated("%Y-%m-%dT%H:%M:%S.000+02:00"), {}),
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_same_result(clean, form):
    (model, expected), (content, options), log = clean, FORMS[form], Log()
    data = write("x[1]'.csv", content)
    assert np.array_equal(scores(model, data, **options), expected)
    assert np.array_equal(
        scores(fit(data, log=log, **OPTIONS, **options), data, **options), expected
    )
    assert ["title line" in warning for warning in log.warnings] == [True] * ("title" in form)


@pytest.mark.parametrize("start", ["", "\ufeff", "# made today\n\n"])
@pytest.mark.parametrize("ending", ["\n", " \r\n"])
def test_libffm_text_saved_as_csv_is_still_text(start, ending):
    lines = (SAMPLES / "tr.ffm").read_text().splitlines()[:50]
    plain = write("rows.ffm", "\n".join(lines))
    misnamed = write("rows.csv", start + ending.join(lines))
    model = fit(misnamed, epochs=2)
    assert not model.encoding
    assert np.array_equal(scores(model, misnamed), scores(fit(plain, epochs=2), plain))


def test_a_table_whose_first_row_has_a_time_of_day_is_still_a_table():
    model = fit(write("times.csv", "1,12:30:45\n0,08:15:00\n" * 20), label="1", header=False)
    assert list(kinds(model)) == ["2"]


def test_typed_files_give_the_same_features(clean):
    model, expected = clean
    frame = pd.read_csv(write("clean.csv", saved()), parse_dates=["time"])
    frame = frame.astype({"bid": "float32", "site": "category"}).assign(
        clicked=frame.clicked == "yes"
    )
    frame["topics"] = frame["topics"].str.split("|")
    frame[frame.columns[::-1]].assign(extra=[{"a": 1}] * len(frame)).to_parquet("data.parquet")
    assert np.array_equal(scores(model, "data.parquet"), expected)
    with pytest.raises(DataError, match="not a whole Parquet file"):
        scores(model, write("cut.parquet", Path("data.parquet").read_bytes()[:-20]))


def test_a_number_is_the_same_however_it_is_spelled():
    text = "y,n,code\n" + "1,260,007\n0,5,7\n" * 9
    model = fit(write("data.csv", text), label="y")
    assert features(model) == {"n=260", "n=5", "code=007", "code=7"}
    pd.DataFrame({"n": [260], "code": ["007"]}).to_parquet("new.parquet")
    spellings = scores(model, write("new.csv", "n,code\n260,007\n260.0,007\n2.6e2, 007\n"))
    assert set(spellings.tolist()) == {scores(model, "new.parquet").item()}


def test_parts_pipes_and_headerless_files(clean):
    model, expected = clean
    os.mkdir("parts")
    write("parts/0.csv", saved(ROWS[:150]))
    write("parts/1.csv", "")
    write("parts/2.csv", saved([row[::-1] for row in ROWS[150:]], HEADER[::-1]))
    assert np.array_equal(scores(fit("parts", **OPTIONS), "parts"), expected)
    assert np.array_equal(scores(model, write("a.csv", saved(header=None))), expected)
    unlabelled = saved([row[:-1] for row in ROWS], None)
    assert np.array_equal(scores(model, write("b.csv", unlabelled)), expected)
    assert scores(model, write("c.csv", unlabelled.splitlines()[0])) == expected[0]
    ffm("train", "-s", 1, "-t", 2, *FLAGS, "--format", "csv", "-", "model", stdin=saved())
    piped = ffm("predict", "--raw", "--format", "csv", "-", "model", stdin=saved())
    np.testing.assert_allclose(numbers(piped.stdout), expected, rtol=1e-9)


@pytest.mark.parametrize("row", ["{},a{},x,{}", "b{},a{},x,c{}"])
def test_columns_go_by_number_without_a_header(row):
    data = write("data", "".join(row.format(at % 2, at % 3, at % 5) + "\n" for at in range(30)))
    model = fit(data, label="1", columns="2-3,4", ignore="3", positive=row.split(",")[0].format(1))
    assert list(kinds(model)) == ["2", "4"]
    assert len(scores(model, data)) == 30


def test_the_model_remembers_column_names(clean):
    bare = write("bare.data", saved(header=None))
    model = fit(bare, column_names=",".join(HEADER), **OPTIONS)
    reordered = write("new.csv", saved([row[::-1] for row in ROWS], HEADER[::-1]))
    assert np.array_equal(scores(model, bare), clean[1])
    assert np.array_equal(scores(model, reordered), clean[1])
    with pytest.raises(DataError, match=r"has 2 names, and bare\.data has 9 columns"):
        fit(bare, column_names="a,b", label="a")


@pytest.mark.parametrize("line", [2, 3, 300, 401])
@pytest.mark.parametrize("change", [lambda row: row[:-2], lambda row: [*row, "extra"]])
def test_a_ragged_row_is_an_error_with_its_line(clean, line, change):
    rows = [change(row) if at == line - 2 else row for at, row in enumerate(ROWS)]
    data = write("data.csv", saved(rows))
    with pytest.raises(DataError, match=f"data.csv:{line}: the row has"):
        fit(data, **OPTIONS)
    expected = np.where(np.arange(400) == line - 2, np.nan, clean[1])
    np.testing.assert_array_equal(scores(clean[0], data, on_error="skip"), expected)
    assert kinds(fit(data, **OPTIONS, on_error="skip")) == kinds(clean[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved().replace(",yes\n", ",yes?\n"), r"'yes\?' is not a known label.*no and yes"),
        (saved().replace("site,", "place,"), "has no column 'site'"),
        (saved().replace("id,", "site,"), "2 columns named 'site'"),
        (saved(changed("bid", lambda bid: "1,234")), "--decimal ,"),
        (saved(changed("bid", lambda bid: "2 kg")), "new.csv:2: column 'bid': '2 kg' is not a"),
        (saved(changed("bid", lambda bid: "high")), "100% of column 'bid' is words"),
        (saved(changed("time", lambda _: "01/02/2024")), "--date-order"),
        (saved(changed("time", lambda _: "2023-02-29")), "not a date"),
        (saved().replace("phone", "tél").encode("cp1252"), "--charset"),
        (saved().encode("utf-16"), "--charset"),
        (saved().replace("\n9,", '\n9,"'), "new.csv:10: .*quote"),
        (saved([row[:-2] for row in ROWS], None), "7 columns"),
        (gzip.compress(saved().encode())[:-30], "cut off"),
        ("", "empty"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_a_bad_table_is_named_with_its_cause(clean, content, message):
    with pytest.raises(DataError, match=message):
        scores(clean[0], write("new.csv", content))


def test_a_line_number_counts_blank_lines_and_quoted_newlines():
    data = write("data.csv", 'Title\n\ny,a\n1,"two\nlines"\n\n0,b\n1,b\nmaybe,c\n')
    with pytest.raises(DataError, match=r"data\.csv:9: .*'maybe'"):
        fit(data, label="y")


def test_kinds_follow_the_data():
    random = np.random.default_rng(0)
    size = 20_000
    frame = pd.DataFrame({
        "y": random.integers(2, size=size), "age": random.integers(18, 90, size),
        "visits": random.geometric(0.02, size), "stars": random.integers(1, 6, size),
        "shopId": random.integers(5000, 5900, size), "serial": random.integers(500, size=size),
        "route": random.permutation(9000)[random.zipf(1.3, size) % 900],
        "price": random.lognormal(size=size), "card": 2**62 + random.integers(40, size=size),
    })  # fmt: skip
    frame.to_csv("data.csv", index=False)
    model = fit("data.csv", label="y", epochs=1)
    assert kinds(model) == {
        **dict.fromkeys(["age", "visits", "serial", "route"], "categorical+binned"),
        **dict.fromkeys(["stars", "shopId", "card"], "categorical"),
        "price": "binned",
    }
    assert sum(name.startswith("card=") for name in features(model)) == 40
    edges = encoding_of(model).columns[6].edges
    np.testing.assert_allclose(
        [(frame.price < edge).mean() for edge in edges], np.arange(1, 32) / 32, atol=0.002
    )


def test_text_or_dates_that_come_late_are_noticed(monkeypatch):
    monkeypatch.setattr(batching, "BATCH_CELLS", 1)
    rows = [f"{at % 2},{at % 3},\n" for at in range(2000)] + ["1,n/a?,2024-03-01\n"] * 2
    model = fit(write("data.csv", "y,a,b\n" + "".join(rows)), label="y", epochs=1)
    assert {"a=0", "a=n/a?", "b=Friday", "b=(missing)"} <= features(model)


def test_missing_rare_and_unseen_values():
    text = "y,a,n\n" + "1,x,1\n0,,NA\n" * 5 + "1,once,2\n0,NA,1\n0,NA,1\n"
    model, log = fit(write("data.csv", text), label="y"), Log()
    assert {name for name in features(model) if name[0] == "a"} == {
        "a=x",
        "a=(missing)",
        "a=(rare)",
        "a=NA",
    }
    once, *unseen = scores(model, write("new.csv", "a,n\nonce,1\n" + "z,1\n" * 20), log)
    assert set(unseen) == {once}
    assert "column 'a' was unseen" in log.warnings[0]


def test_only_training_rows_fit_the_encoding():
    rows = "".join(f"{at % 2},v{at},{at}.5\n" for at in range(100))
    model = fit(write("a.csv", "y,a,n\n" + rows), label="y", min_count=1, valid_fraction=0.3)
    assert len(encoding_of(model).columns[0].values) == 70
    model = fit("a.csv", write("b.csv", "y,a,n\n1,new,1e9\n"), label="y", numeric="n")
    assert encoding_of(model).columns[1].mean == pytest.approx(50)
    assert encoding_of(model).columns[1].scale == pytest.approx(np.arange(100).std())


def test_word_labels_and_weights():
    data = write("data.csv", "y,a,w\n>50K,x,1\n<=50K,x,3\n")
    with pytest.raises(DataError, match=r"'>50K', '<=50K'.*--positive"):
        fit(data, label="y")
    model = fit(data, label="y", positive=">50k", weight="w", epochs=200)
    assert scores(model, data) == pytest.approx([-np.log(3)] * 2, abs=0.05)
    with pytest.raises(DataError, match=re.escape("those are '<=50K', '>50K'")):
        scores(model, write("test.csv", "y,a\n>60K,x\n"))
    stopped = [{"y": ">50K.", "a": "x"}, {"y": "<=50K.", "a": "x"}, {"y": "<=50K.", "a": "x"}]
    loss = -(np.log(1 / 4) + 2 * np.log(3 / 4)) / 3
    assert ffmcli.Model(model).evaluate(stopped)["logloss"] == pytest.approx(loss, abs=0.01)
    assert len(scores(model, write("new.csv", "y,a\n,x\n>50K,x\n"))) == 2


def test_multiclass_words_name_the_output_columns():
    write("data.csv", "kind,a\n" + "cat,x\ndog,y\nant,z\n" * 30)
    ffm("train", "data.csv", "model", "--label", "kind", "--task", "multiclass")
    assert ffm_json("info", "model")["classes"] == ["ant", "cat", "dog"]
    scored = pd.read_csv(io.StringIO(ffm("predict", "data.csv", "model", "--keep", "kind").stdout))
    assert (scored.iloc[:, 1:].idxmax(axis=1) == "prediction_" + scored["kind"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--label"),
        ({"label": "clicked", "binned": "bid", "numeric": "bid"}, "both"),
        ({"label": "clicked", "multi": "topics"}, "COLUMN=SEPARATOR"),
        ({"label": "clicked", "charset": "klingon"}, "no charset"),
        ({"label": "clicked", "ignore": "nothing"}, "no column 'nothing'"),
        ({"label": "clicked", "numeric": "site"}, "'site-.*' is not a number"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises((OptionError, DataError), match=message):
        fit(CLICKS, **options)


def test_a_table_and_its_conversion_train_the_same_model():
    flags = *FLAGS, "--numeric", "bid"
    ffm("convert", CLICKS, "tr.ffm", *flags, "--save-encoding", "enc.json")
    new = write("new.csv", saved(changed("site", lambda site: site.replace("03", "new"))))
    ffm("convert", new, "te.ffm", "--encoding-from", "enc.json")
    ffm("train", "-s", 1, CLICKS, "direct", *flags)
    ffm("train", "-s", 1, "tr.ffm", "converted")
    expected = ffm("predict", new, "direct").stdout
    assert ffm("predict", "te.ffm", "converted").stdout == expected
    assert ffm("predict", new, "converted", "--encoding-from", "enc.json").stdout == expected
    assert ffm("convert", new, "--encoding-from", "direct").stdout == Path("te.ffm").read_text()
    assert "--encoding-from" in refusal("predict", new, "converted")
    content = json.loads(Path("enc.json").read_text())
    content["columns"][1]["ids"].pop()
    assert "valid" in refusal("convert", new, "--encoding-from", write("bad", json.dumps(content)))


def test_continuing_grows_the_encoding():
    old = fit(write("monday.csv", "y,a\n" + "1,x\n0,y\n" * 50), label="y")
    new = fit(write("tuesday.csv", "b,a,y\n" + "q,w,1\nq,y,0\n" * 50), old=old)
    assert features(new) == {"a=x", "a=y", "a=w"}
    assert (np.sign(scores(new, write("new.csv", "a\nx\ny\nw\n"))) == [1, -1, 1]).all()
    assert "b=q" in features(fit("tuesday.csv", old=old, columns="b"))


def test_every_command_takes_a_table():
    assert ffm_json("cv", CLICKS, *FLAGS)["logloss"]["mean"] < 0.56
    printed = ffm("tune", "--trials", 3, "-s", 1, CLICKS, "model", *FLAGS).stdout
    assert "--multi 'topics=|'" in printed
    assert ffm_json("eval", CLICKS, "model")["auc"] > 0.8


@pytest.mark.parametrize("out", ["out.csv", "out.tsv", "out.parquet"])
def test_odd_text_stays_text(out):
    odd = [
        "007",
        " a:b ",
        'say "hi"',
        "x'); DROP TABLE t; --",
        "two\nlines",
        "名前",
        "=1+1",
        "a,\tb",
    ]
    name = 'the "id", or so'
    write("data.csv", saved([[word, at % 2] for at, word in enumerate(odd * 3)], [name, "y"]))
    ffm("train", "data.csv", "model", "--label", "y")
    ffm("predict", "data.csv", "model", out, "--keep", name, "--no-escape-formulas")
    if out == "out.parquet":
        scored = pd.read_parquet(out)
    else:
        scored = pd.read_csv(out, sep=",\t"[out == "out.tsv"], dtype={name: str})
    assert scored[name].tolist() == odd * 3
    assert (scored.prediction > 0.5).tolist() == [False, True] * 12
    assert (
        "\n'=1+1," in ffm("predict", "data.csv", "model", "--keep", 1, "--escape-formulas").stdout
    )


words = st.text('ab ,;"\n:é|', max_size=4).map(
    lambda word: "w" + word.replace(" ", " a").replace("\n", "\nb")
)


@given(st.lists(st.tuples(words, words), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_conversion_agrees_with_a_simple_encoder(pairs, delimiter):
    write("data.csv", saved([[1, *pair] for pair in pairs], ["y", "a", "b"], delimiter=delimiter))
    convert("data.csv", "out", Options.of(label="y", min_count=1), Log())
    known = sorted({(field, word.strip(" ")) for pair in pairs for field, word in enumerate(pair)})
    expected = [
        "1" + "".join(f" {f}:{known.index((f, word.strip(' ')))}:1" for f, word in enumerate(pair))
        for pair in pairs
    ]
    assert Path("out").read_text().splitlines() == expected


def test_a_missing_extra_gives_the_install_command():
    script = "import sys; sys.modules['pyarrow'] = None; from ffmcli.cli import main; main()"
    command = [sys.executable, "-c", script, "train", CLICKS, "model", "--label", "clicked"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "pip install 'ffmcli[tables]'" in result.stderr
