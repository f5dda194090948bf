"""Following a message's advice gives the right result, and none is offered that cannot help."""

import io
import pickle
import re
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from helpers import Log, ffm, fit, run, scores, write
from pyarrow import feather

from ffmcli.data.reader import Reader
from ffmcli.model_io.naming import encoding_of
from ffmcli.options.options import Options
from ffmcli.util.errors import DataError, FfmError

RATINGS = [(100 + at % 7, 200 + at % 5, 1 + at % 5) for at in range(70)]
REGRESSION = {"task": "regression", "epochs": 1}


def ratings(form, header=""):
    return header + "".join(form.format(*row) + "\n" for row in RATINGS)


def said(data, **options):
    """The warnings and the error, and the flags that they name."""
    log = Log()
    try:
        fit(data, log=log, **options)
    except FfmError as error:
        log.warn(str(error))
    text = " ".join(each for each in log.warnings if "constant" not in each)
    return text, set(re.findall(r"--[a-z-]+", text))


@pytest.mark.parametrize("model", ["ffm", "fm"])
@pytest.mark.parametrize(
    ("text", "label"),
    [
        (ratings("{}\t{}\t{}"), "3"),
        (ratings("{} {} {}.5"), "3"),
        (ratings("{}::{}::{}"), "3"),
        (ratings("{},{},{}"), "3"),
        (ratings("{}|{}|{}"), "3"),
        (ratings("u{} i{} {}"), "3"),
        (ratings("{};{};{}", "user;item;rating\n"), "rating"),
        (ratings("{} {} {}", "user item rating\n"), "rating"),
        (ratings('{{"user": {}, "item": {}, "rating": {}}}'), "rating"),
    ],
    ids=lambda value: value[:16],
)
def test_a_table_without_a_label_is_sent_to_label(text, label, model):
    message, flags = said(write("data", text), model=model, **REGRESSION)
    assert "--label" in flags
    assert "--model" not in flags or "only if" in message
    first, second = encoding_of(fit("data", label=label, model=model, **REGRESSION)).columns
    assert (len(first.values), len(second.values)) == (7, 5)


def test_dense_rows_are_not_taken_for_bare_ids():
    data = write("data", "1\t1\t0\t0\n0\t0\t1\t0\n" * 20)
    assert "--label 1" in said(data, model="fm")[0]
    assert (scores(fit(data, model="fm", label="1"), data) > 0).tolist() == [True, False] * 20
    assert said(data, model="fm", format="ffm") == ("", set())
    assert said(write("ids", "1 3 4 5\n0 2 6\n" * 20), model="fm") == ("", set())


def labels_of(data, **options):
    source = Reader(Options.of(**options), Log()).open_training(data, None)
    return np.concatenate([job().labels for job in source.jobs()]).tolist()


@pytest.mark.parametrize(
    ("rows", "options", "advice", "follow", "labels"),
    [
        ("x;4,500\nz;3\n", REGRESSION, "--decimal ,", {"decimal": ","}, [4.5, 3]),
        ("x;'-1'\nz;'1'\n", {}, "--quote \"'\"", {"quote": "'"}, [-1, 1]),
        ("'x;z';1\nz;0\n", {}, "--quote \"'\"", {"quote": "'"}, [1, 0]),
        ("x\\;z;1\nz;0\n", {}, "--escape '\\'", {"escape": "\\"}, [1, 0]),
        ('"x" z;1\nz;0\n', {}, "--quote none", {"quote": "none"}, [1, 0]),
        ("x;good\nz;bad\n", {}, "--positive", {"positive": "good"}, [1, 0]),
        ("x;a\nz;b\nz;c\n", {}, "--task multiclass", {"task": "multiclass"}, [0, 1, 2]),
        ("x;A\nz;B\nz;None\n", {}, "--task multiclass", {"task": "multiclass"}, [0, 1, 2]),
        ("x;A\nz;None\n", {}, "'A', 'None'; name one", {"positive": "A"}, [1, 0]),
    ],
)  # fmt: skip
def test_advice_on_a_table_works(rows, options, advice, follow, labels):
    data = write("data.csv", "a;y\n" + rows * 3)
    assert advice in said(data, label="y", **options)[0]
    assert labels_of(data, label="y", **options | follow) == labels * 3


@pytest.mark.parametrize("charset", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_the_charset_that_is_offered_works(charset):
    data = write("data.csv", "y,a\n1,é\n0,é\n".encode(charset))
    offered = re.search(r"--charset (\S+)", said(data, label="y")[0])[1]
    assert encoding_of(fit(data, label="y", charset=offered)).columns[0].values == ["é"]


@pytest.mark.parametrize("cell", ["5 kg", "1.2.3"])
def test_no_flag_is_offered_that_cannot_read_the_cell(cell):
    rows = "".join(f"{at}.5,{at}.25\n" for at in range(50))
    model = fit(write("good.csv", "y,n\n" + rows), label="y", **REGRESSION)
    message, flags = said(write("bad.csv", f"y,n\n{rows}{cell},1\n"), label="y", **REGRESSION)
    assert (cell in message, flags) == (True, set())
    with pytest.raises(DataError, match=re.escape(cell)) as caught:
        scores(model, write("new.csv", f"y,n\n{rows}1,{cell}\n"))
    assert "--" not in str(caught.value)


@pytest.mark.parametrize("line", ["1 qid:x 1:1", "1 1:1 qid:3", "1,1:1,2:1", "label features"])
def test_no_flag_is_offered_for_a_broken_line_of_text(line):
    message, flags = said(write("data", "1 1:1 2:1\n0 2:1\n" * 3 + line), model="fm")
    assert (message[:7], flags) == ("data:7:", set())


@pytest.mark.parametrize("entry", ["{}:1", "0:{}:1"])
def test_a_query_id_is_no_feature(entry):
    rows = [(at % 2, f" qid:{at // 4} ", entry.format(at % 3)) for at in range(24)]
    plain = write("plain", "".join(f"{y} {x}\n" for y, _, x in rows))
    ranked = write("ranked", "".join(f"{y}{query}{x} # doc\n" for y, query, x in rows))
    unlabelled = write("unlabelled", "".join(f"{query}{x}\n" for _, query, x in rows))
    model, expected = fit(ranked, model="fm"), scores(fit(plain, model="fm"), plain).tolist()
    assert scores(model, ranked).tolist() == scores(model, unlabelled).tolist() == expected
    (job,) = Reader(Options(), Log()).open(ranked).jobs()
    assert job().queries.tolist() == [at // 4 for at in range(24)]


def written(save):
    save(file := io.BytesIO())
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.csv", "y,a\n")


@pytest.mark.parametrize("options", [{}, {"label": "y"}])
@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("% from Weka\n\n@RELATION r\n@ATTRIBUTE y NUMERIC\n@DATA\n1\n", "ARFF"),
        ('[{"y": 1}, {"y": 0}]', "one JSON document"),
        ('{\n  "y": [1, 0]\n}', "one JSON document"),
        ("{'y': 1}\n{'y': 0}\n", "Python's dicts"),
        ("<!DOCTYPE html><title>Sign in</title>", "web page"),
        ("1 |user a b |item c\n-1 |user d |item e\n", "Vowpal Wabbit"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (pickle.dumps([1]), "pickle"),
        (written(lambda file: np.save(file, [1])), "NumPy"),
        (written(lambda file: feather.write_feather(pa.table({"y": [1]}), file)), "Feather"),
        (written(zipped), "zip"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_other_formats_are_named(content, name, options):
    with pytest.raises(DataError, match=f"^data .*{name}"):
        fit(write("data", content), **options)


def test_the_stand_in_for_libffm_says_where_it_differs():
    data = write("data", "5.0e-01 0:1:1\n1:5 0:2:1\n0 0:3:1\n")
    first, second = run("ffm-train", "-t", 1, data, "model").stderr.splitlines()
    assert re.search(r"data:1: .*negative here.*5\.0e-01 is positive", first)
    assert re.search("data:2: .*weight.* is ignored, as in libffm", second)


def test_predict_says_how_many_rows_it_scored(click_model):
    data = write("data", "1 0:1:1\n1 x\n0 0:2:1\n")
    result = ffm("predict", data, click_model, "--on-error", "skip")
    assert "scored 2 rows, and wrote nan for 1\n" in result.stderr


@pytest.mark.parametrize(
    ("form", "stray"), [("2024-01-01 {:02}:00", "0000-00-00"), ("{}.5", "inf")]
)
def test_a_stray_cell_changes_no_columns_kind(form, stray):
    rows = "y,a\n" + "".join(f"{at % 2},{form.format(at % 24)}\n" for at in range(120))
    clean, odd = (fit(write("data.csv", f"{rows}1,{cell}\n"), label="y") for cell in ("", stray))
    assert type(encoding_of(odd).columns[0]) is type(encoding_of(clean).columns[0])
