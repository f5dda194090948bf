"""One table gives the same rows however it was written, wherever its odd cells are."""

import csv
import gzip
import io
import json
import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from helpers import Log, fit, scores, write
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from ffmcli.data.reader import Frame, Reader
from ffmcli.model_io.naming import encoding_of
from ffmcli.native.splitter import RowState, split_rows
from ffmcli.options.options import Options
from ffmcli.tables import dialects
from ffmcli.tables.dialects import CsvDialect, read_rows
from ffmcli.util.errors import DataError, OptionError

NAMES = ["y", "a", "b"]


def read(data, log=None, **options):
    """The names, and then each row's cells; None for a bad row."""
    found = Reader(Options.of(**{"label": "y"} | options), log or Log()).locate(data)
    rows = [found.names.names]
    for batch in found.batches(found.names.names):
        cells = zip(*(batch.cells(name).to_pylist() for name in rows[0]), strict=True)
        bad = [False] * batch.size if batch.ragged is None else batch.ragged
        rows += [None if wrong else [*row] for row, wrong in zip(cells, bad, strict=True)]
    return rows


def by_python(rows, **form):
    text = io.StringIO()
    csv.writer(text, **form).writerows(rows)  # whose line end is CRLF
    return text.getvalue()


def by_hand(rows, delimiter, cell, end="\n"):
    return "".join(delimiter.join(map(cell, row)) + end for row in rows)


def doubled(cell):
    return '"' + cell.replace('"', '""') + '"'


def backslashed(cell):
    return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'


def as_hive(cell):
    return cell.replace("\\", "\\\\").replace("\x01", "\\\x01").replace("\n", "\\\n")


def as_json_lines(rows):
    return "".join(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:])


# How to write rows, and the flags that the result needs.
WRITERS = {
    "excel": (by_python, {}),
    "semicolons": (lambda rows: "\ufeff" + by_python(rows, delimiter=";"), {}),
    "tabs": (lambda rows: by_python(rows, delimiter="\t"), {"quote": '"'}),
    "pipes": (lambda rows: by_python(rows, delimiter="|", quoting=csv.QUOTE_ALL), {"quote": '"'}),
    "single quotes": (lambda rows: by_python(rows, quotechar="'"), {"quote": "'"}),
    "old mac": (lambda rows: by_hand(rows, ",", doubled, "\r"), {}),
    "spark": (lambda rows: by_hand(rows, ",", backslashed), {"escape": "\\"}),
    "hive": (lambda rows: by_hand(rows, "\x01", as_hive), {"quote": "none", "escape": "\\"}),
    "movielens": (lambda rows: by_hand(rows, "::", doubled), {"quote": '"'}),
    "long": (lambda rows: by_hand(rows, "→|", doubled), {"delimiter": "→|", "quote": '"'}),
    "padded": (lambda rows: by_hand(rows, "  ", lambda cell: doubled(cell).rjust(9)), {}),
    "commented": (lambda rows: "# made today\n#\n" + by_python(rows), {}),
    "json": (as_json_lines, {}),
}  # fmt: skip
odd_cells = st.text("ab1 ,;:|\t\x01\"'\\\n#é名", max_size=6)


@settings(max_examples=40)
@given(
    st.sampled_from([1, 7, 250, 2300]),
    st.lists(st.tuples(st.floats(0, 0.9999), st.integers(1, 2), odd_cells), max_size=6),
)
def test_one_table_in_every_form(size, odd):
    rows = [[str(at % 2), f"u{at % 7}", str(at % 5)] for at in range(size)]
    for share, column, cell in odd:
        rows[int(share * size)][column] = cell
    expected = [NAMES, *rows]
    for name, (writer, options) in WRITERS.items():
        assert read(write("data", writer(expected)), **options) == expected, name
    assert read(write("data", gzip.compress(by_python(expected).encode()))) == expected
    bare = write("data", by_python(rows))
    assert read(bare, column_names="y,a,b", header=False, delimiter=",") == expected
    frame = pd.DataFrame(rows, columns=NAMES).astype({"y": int, "a": "category"})
    frame.to_parquet("data.parquet", row_group_size=1000)
    records = frame.to_dict("records")
    for data in ("data.parquet", Frame(frame), Frame(pa.table(frame)), Frame(records)):
        assert read(data) == expected
    parquet.write_table(pa.table(frame.astype(str)), "data.parquet", use_dictionary=False)
    assert read("data.parquet") == expected


@given(
    st.lists(st.lists(odd_cells.map("x".__add__), min_size=3, max_size=3), max_size=9),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 40),
    st.integers(1, 4),
)
def test_blocks_of_any_size_give_the_same_rows_and_lines(rows, end, size, most_rows):
    text = by_hand(rows, ",", doubled, end).encode()
    blocks = read_rows(io.BytesIO(text), CsvDialect(","), size, most_rows, 3)
    found = [(block.row(at), block.lines[at]) for block in blocks for at in range(len(block))]
    lines = [1 + at + "".join(map("".join, rows[:at])).count("\n") for at in range(len(rows))]
    assert found == list(zip(rows, lines, strict=True))


@given(st.binary(max_size=6) | st.text(max_size=3).map(lambda text: text.encode()[:-1]))
def test_utf8_is_checked_as_python_does(odd):
    cell = b"12345678x" + odd.translate(None, b"\r\n,")
    (block,) = read_rows(io.BytesIO(cell), CsvDialect(",", ""), 99, 9)
    assert (block.states[0] == RowState.GOOD) == (cell.decode(errors="ignore").encode() == cell)


@pytest.mark.parametrize(
    "wrong",
    [{0: b"a"}, {2: b""}, {2: b"\n"}, {3: []}, {3: [(b"\n", b"", False, False, False)]}],
)
def test_the_splitter_checks_its_arguments(wrong):
    right = [b"a\n", True, b",", CsvDialect(",").styles, 1, 1, 9, b"", True]
    with pytest.raises(ValueError, match=r"must|one byte"):
        split_rows(*(wrong.get(at, value) for at, value in enumerate(right)))


def with_line(line, at, delimiter=","):
    lines = [delimiter.join([str(number % 2), "u", "v"]).encode() for number in range(3000)]
    lines.insert(at, line if isinstance(line, bytes) else line.encode())
    return write("data", b"\n".join([delimiter.join(NAMES).encode(), *lines]))


@pytest.mark.parametrize("at", [0, 2999])
@pytest.mark.parametrize(
    ("delimiter", "line", "cells"),
    [
        (",", r'1,"say \"hi\"","C:\\x"', ['say "hi"', r"C:\\x"]),
        (",", r'1,"C:\dir\",5" nail', ["C:\\dir\\", '5" nail']),
        (",", r'1,"a\", b",v', ['a", b', "v"]),
        (",", "1,u,v,", ["u", "v"]),
        ("\t", '1\t"Weird Al" Y\t"a\tb"', ['"Weird Al" Y', "a\tb"]),
        ("\t", '1\t"open\tshut"', ['"open', 'shut"']),
        ("::", '1::"Great" Cats: 2::v', ['"Great" Cats: 2', "v"]),
        (" ", "1   u  v ", ["u", "v"]),
    ],
)
def test_an_odd_row_reads_the_same_anywhere(delimiter, line, cells, at):
    rows = read(with_line(line, at, delimiter))
    assert (len(rows), rows[at + 1]) == (3002, ["1", *cells])


def test_two_stray_quotes_take_no_row_silently():
    lines = [["1", '"Heroes', "u"], ["0", "song", "v"], ["1", '12"', "w"]]
    log, tabs = Log(), write("tabs", by_hand([NAMES, *lines], "\t", str))
    assert read(tabs, log)[1:] == lines
    assert len(read(tabs, log, quote='"')) == 2
    commas = write("commas", by_hand([NAMES, *lines], ",", str))
    for on_error in ("stop", "skip"):
        with pytest.raises(DataError, match=r"commas:2: quotes join .* --quote none"):
            read(commas, on_error=on_error)
    assert read(commas, log, quote="none")[1:] == lines
    assert not log.warnings


def test_prose_with_a_comma_in_its_last_line_is_one_cell():
    rows = [["y", "review"], ["1", "Great\nthanks, bye"], ["0", "Bad\n\nno\nwell, no"]]
    log = Log()
    assert (read(write("data", by_python(rows)), log), log.warnings) == (rows, [])
    with pytest.raises(DataError, match="data:2: a quote opens"):
        read(write("data", 'y\treview\n1\t"Great\nthanks\tbye"\n'))


@pytest.mark.parametrize("size", range(1, 20))
def test_a_carriage_return_before_an_escaped_newline_is_text(size):
    text = io.BytesIO(b"1\ta\r\\\nb\n0\tc\r\n")
    blocks = read_rows(text, CsvDialect("\t", "", "\\"), size, 9, 2)
    rows = [block.row(at) for block in blocks for at in range(len(block))]
    assert rows == [["1", "a\r\nb"], ["0", "c"]]


@pytest.mark.parametrize("at", [0, 2999])
@pytest.mark.parametrize("delimiter", [",", "\t", "::", " "])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'1,"u"x', "quote|2 cells"),
        (b'1,"u', "quote|2 cells"),
        (b"1,u,v" + b",x" * 40, "43 cells"),
        (b"1,caf\xe9,v", "--charset"),
        (b"1,u," + b"x" * 3000, "over 2 MB"),
        (b"1,u," + b"x" * 300_000, "over 2 MB"),
    ],
    ids=lambda value: repr(value[:9]),
)
def test_any_bad_row_is_named_or_skipped_alone(line, cause, delimiter, at, monkeypatch):
    monkeypatch.setattr(dialects, "MAX_ROW_BYTES", 2000)
    data = with_line(line.replace(b",", delimiter.encode()), at, delimiter)
    with pytest.raises(DataError, match=f"data:{at + 2}: .*({cause})"):
        read(data)
    rows = read(data, on_error="skip")
    assert (len(rows), rows.count(None), rows[at + 1]) == (3002, 1, None)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("user,item,rating\n1,2,3\n4,5,6\n", "user,item,rating"),
        ("1,2,3\n4,5,6\n", "1,2,3"),
        ("# made, by, a, tool\n1,2,3\n4,5,6\n", "1,2,3"),
        ("# a, b, c\nuser,item,rating\n1,2,3\n4,5,6\n", "user,item,rating"),
        ("#a,x,1\n#b,z,0\n", "1,2,3"),
        ("# user item rating\n1 2 3\n4 5 6\n", "user,item,rating"),
        (" 18.5   90   4\n 22.2  180   5\n", "1,2,3"),
        ('18.0   8\t"ford torino"\n15.0   6\t"amc rebel"\n', "1,2,3"),
        ("1,5;2,5;1\n3,5;4,5;0\n", "1,2,3"),
        ("1::Up, up::a|b\n2::Heat::a\n", "1,2,3"),
        ("a,when,b\nx,2024-03-01,p\ny,2024-03-02,q\n", "a,when,b"),
        ("a,b,c\n1,x,2\na,b,c\n\ufeffa,b,c\r\n3,y,4\n", "a,b,c"),
    ],
)
def test_the_header_is_found_without_knowing_a_name(text, names):
    header, *rows = read(write("data", text), label="3")
    assert (",".join(header), len(rows)) == (names, 2)


def test_a_comment_mark_is_no_part_of_the_first_name():
    rows = "1,x\n0,z\n" * 9
    model = fit(write("marked.csv", "# y,a\n" + rows), label="y")
    plain = fit(write("plain.csv", "y,a\n" + rows), label="y")
    assert scores(model, "plain.csv").tolist() == scores(plain, "marked.csv").tolist()


@pytest.mark.parametrize("rows", ["1,2\n3,4\n", "1,2\n", "u1,i2\nu3,i1\n"])
def test_a_header_is_never_scored_silently(rows):
    prefixes = ("u", "i") if "u" in rows else ("", "")
    train = "".join(f"{prefixes[0]}{at % 5},{prefixes[1]}{at % 7},{at % 2}\n" for at in range(70))
    model, log = fit(write("train.csv", train), label="3"), Log()
    bare = scores(model, write("bare.csv", rows), log)
    assert not log.warnings
    headed = scores(model, write("headed.csv", "user,item\n" + rows), log)
    assert headed.tolist() == bare.tolist()


@pytest.mark.parametrize(
    ("text", "cure", "flags"),
    [
        ("sales,2022,2023\n1.5,3,4\n2.5,5,6\n", "--header", {"header": True}),
        ("0,1,2\n5,3,4\n7,5,6\n", "--header", {"header": True}),
        ("ann,tea,up\nbob,jam,down\n", "--no-header", {"header": False}),
        ("1,a|b,3|4\n2,c|d,5|6\n", "--delimiter", {"delimiter": ","}),
    ],
)
def test_a_doubtful_header_or_delimiter_stops_the_run(text, cure, flags):
    with pytest.raises(DataError, match=cure):
        read(write("data", text), label="3")
    assert len(read("data", label="3", **flags)) == 3


def test_codes_on_top_are_a_row():
    assert len(read(write("data", "u1,i7\nu2,i8\nu30,i9\n"), label="2")) == 4


@pytest.mark.parametrize("header", ["y;a;b\n", ""])
def test_decimal_commas_are_not_taken_for_the_delimiter_of_training(header):
    model = fit(write("train.csv", "y,a,b\n" + "1,2.5,3.5\n0,4.5,5.5\n" * 9), label="y")
    data = write("new.csv", header + "1;2,5;3,5\n0;4,5;5,5\n")
    assert Reader(Options.of(), Log(), model).locate(data).delimiter == ";"


def test_the_model_remembers_its_quote():
    data = write("data.csv", "y,a\n" + "'1','x,z'\n'0','w'\n" * 9)
    model = fit(data, label="y", quote="'")
    assert encoding_of(model).columns[0].values == ["w", "x,z"]
    assert (scores(model, data) > 0).tolist() == [True, False] * 9
    assert json.loads(model.encoding.text)["quote"] == "'"
    with pytest.raises(OptionError, match="--quote takes"):
        fit(data, label="y", quote="''")


def test_json_lines():
    lines = [
        '{"y": 1, "id": 12345678901234567890, "at": {"x": 1.50}}',
        "",
        '{"id": null, "y": false, "tags": ["a", null, 2]}',
        '{"y": 1, "tags": "b"',
    ]
    data = write("data", "\n".join(lines))
    with pytest.raises(DataError, match="data:4: the line is not a whole JSON object"):
        read(data)
    assert read(data, on_error="skip") == [
        ["y", "id", "at", "tags"],
        ["1", "12345678901234567890", '{"x": 1.50}', ""],
        ["false", "", "", "a||2"],
        None,
    ]


@pytest.mark.parametrize("form", [str.encode, lambda text: gzip.compress(text.encode())])
def test_a_table_that_changes_between_passes_is_refused(form):
    os.mkdir("parts")
    for name in "01":
        write(f"parts/{name}.csv", form("y,a\n" + "1,x\n0,z\n" * 9))
    log = Log()
    log.note = lambda _: write("parts/1.csv", form("y,a\n1,x\n"))  # after the first pass
    with pytest.raises(DataError, match=r"1\.csv changed while it was being read"):
        fit("parts", log=log, label="y")


def test_a_fault_in_a_small_part_has_its_own_file_and_line():
    os.mkdir("parts")
    for number in range(30):
        write(f"parts/{number:02}.csv", "y,a\n1,x\n" + ("maybe,z\n" if number == 17 else "0,z\n"))
    with pytest.raises(DataError, match=r"17\.csv:3: .*'maybe'"):
        fit("parts", label="y")


def test_a_copy_is_never_opened_by_its_name(monkeypatch):
    """Windows does not allow that while the file is open."""
    pd.DataFrame({"y": [0, 1], "a": ["x", "z"]}).to_parquet("plain")
    packed = write("packed", gzip.compress(Path("plain").read_bytes()))
    opened, real = [], open
    monkeypatch.setattr("builtins.open", lambda *a, **k: (opened.append(a[0]), real(*a, **k))[1])
    assert read(packed) == [["y", "a"], ["0", "x"], ["1", "z"]]
    assert set(opened) == {packed}


@pytest.mark.parametrize("first", ["// exported today", '"y": 0, "a": "cut off"}'])
@pytest.mark.parametrize("name", ["data.jsonl", "data.NDJSON.gz"])
def test_json_lines_with_a_bad_first_line_are_still_json(first, name):
    text = (first + '\n{"y": 1, "a": "x"}' * 2).encode()
    write(name, gzip.compress(text) if name.endswith(".gz") else text)
    with pytest.raises(DataError, match=":1: the line is not a whole JSON object"):
        read(name)
    assert read(name, on_error="skip") == [["y", "a"], None, ["1", "x"], ["1", "x"]]


def test_an_empty_cell_that_is_alone_in_its_row_is_a_row():
    pd.DataFrame({"y": ["a", None, "b"]}).to_csv("data.csv", index=False)
    assert read("data.csv") == [["y"], ["a"], [""], ["b"]]


@pytest.mark.parametrize("first", ["y,a,b", '"y","a","b"'])
@pytest.mark.parametrize("later", ["y,a,b", '"y","a","b"', 'y,"a",b\r'])
def test_a_later_header_is_skipped_however_it_is_quoted(first, later):
    data = write("data.csv", f"{first}\n1,2,3\n{later}\n0,4,5\ny,ab,\n")
    assert read(data) == [NAMES, ["1", "2", "3"], ["0", "4", "5"], ["y", "ab", ""]]
