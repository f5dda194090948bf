"""The text reader, against a simple Python one."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, Log, ffm, fit, scores, write
from hypothesis import given
from hypothesis import strategies as st

from ffmcli.io.text import Dialect, parse_text
from ffmcli.io.text_chunks import MAX_LINE_BYTES, UNREADABLE_LINE, Chunk, SharedFile, stream_chunks
from ffmcli.io.text_layout import RowFormat
from ffmcli.util.errors import DataError
from ffmcli.util.workers import ordered_map

NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"


def simple_row(line):
    """Label, weight and entries; None for a bad row."""
    head, *tokens = line
    label, colon, weight = head.partition(":")
    entries = [token.split(":") for token in tokens]
    if any(len(entry) != 3 for entry in entries):
        return None
    reals = [weight if colon else "1", *(entry[2] for entry in entries)]
    wholes = [part for entry in entries for part in entry[:2]]
    if not (
        all(re.fullmatch(NUMBER, text) and abs(float(text)) < np.inf for text in [label, *reals])
        and all(abs(float(text)) <= float(np.finfo(np.float32).max) for text in reals)
        and all(re.fullmatch("[0-9]+", text) and int(text) < 2**64 for text in wholes)
        and np.float32(reals[0]) >= 0
    ):
        return None
    return [int(text) for text in wholes], [float(text) for text in [label, *reals]]


def simple_parse(text):
    lines = (re.sub(r"(^|[ \t])#.*", "", line).split() for line in text.split("\n"))
    return [(number, simple_row(line)) for number, line in enumerate(lines, 1) if line]


def our_parse(text, chunk_bytes, threads):
    def parse(chunk):
        return parse_text(chunk, RowFormat(3, True), Dialect())

    with open(write("data", text), "rb") as file:
        for rows in ordered_map(parse, stream_chunks(file, "", chunk_bytes, False), threads):
            for row in range(len(rows)):
                own = slice(*rows.offsets[row : row + 2])
                wholes = np.column_stack([rows.fields[own], rows.ids[own]]).ravel().tolist()
                weight = 1 if rows.weights is None else rows.weights[row]
                bad = rows.bad is not None and rows.bad[row]
                parsed = wholes, [rows.labels[row], weight, *rows.values[own]]
                yield int(rows.place(row)[1:]), None if bad else parsed


wholes = st.one_of(st.integers(0, 10**9), st.integers(2**64 - 2, 2**64), st.just("007")).map(str)
reals = st.one_of(
    st.sampled_from(["1", "1.0", "+1", ".5", "5.", "1e-3", "1E+2", "-0", "1e38", "1e39", "1e-400"]),
    st.floats(-1e6, 1e6).map(repr),
    st.from_regex(r"-?[0-9]{1,25}\.[0-9]{0,25}", fullmatch=True),
)
plain = st.from_regex(r"[0-9]{1,3}:[0-9]{1,9}:1", fullmatch=True)  # the parser's short cut
entries = st.one_of(plain, st.tuples(wholes, wholes, reals).map(":".join))
junk = st.text("0123456789:.-+eE,naif#", min_size=1, max_size=8)
labels = st.one_of(reals, st.tuples(reals, reals).map(":".join))
blanks = st.sampled_from([" ", " ", "\t", "  ", " \t"])


@st.composite
def lines(draw):
    tokens = [draw(labels), *draw(st.lists(entries, max_size=5))][: draw(st.integers(0, 20))]
    if draw(st.integers(0, 4)) == 0:
        tokens.insert(draw(st.integers(0, len(tokens))), draw(junk))
    end = draw(st.sampled_from(["\n", "\r\n", " \n", " # note\n", "\t\r\n"]))
    return draw(st.sampled_from(["", " "])) + draw(blanks).join(tokens) + end


@given(st.lists(lines(), max_size=12), st.booleans(), st.integers(1, 200), st.integers(1, 4))
def test_parser_agrees_with_a_simple_one(lines, last_newline, chunk_bytes, threads):
    text = "".join(lines) if last_newline else "".join(lines).removesuffix("\n")
    ours, simple = list(our_parse(text, chunk_bytes, threads)), simple_parse(text)
    assert [(line, row and row[0]) for line, row in ours] == [
        (line, row and row[0]) for line, row in simple
    ]
    for (_, row), (_, expected) in zip(ours, simple, strict=True):
        if row:
            assert row[1][0] == pytest.approx(expected[1][0], rel=1e-15, abs=1e-300)
            assert row[1][1:] == pytest.approx(expected[1][1:], rel=1.2e-7, abs=1e-44)


def test_each_small_change_to_a_plain_entry_is_seen():
    entry = "12:345:1 "
    changed = [
        entry[:at] + char + entry[at + cut :]
        for at in range(len(entry))
        for cut in (0, 1)
        for char in ["", *"07:/. \t"]
    ]
    text = "".join(f"1 3:4:1 {each}5:6:1 7:8:1\n" for each in changed)
    ours, simple = list(our_parse(text, 1 << 16, 1)), simple_parse(text)
    assert [row and row[0] for _, row in ours] == [row and row[0] for _, row in simple]
    for (_, row), (_, expected) in zip(ours, simple, strict=True):
        assert not row or row[1] == pytest.approx(expected[1])


CLEAN = "".join((SAMPLES / "tr.ffm").read_text().splitlines(keepends=True)[:200])
SPELLINGS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "byte order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(" ", "\t"),
    "runs of spaces": CLEAN.replace(" ", "   ").replace("\n", " \n"),
    "no last newline": CLEAN[:-1],
    "blank lines and comments": "# clicks\n\n" + CLEAN.replace("\n", " # seen\n\n"),
    "signed labels": re.sub("(?m)^1", "+1", re.sub("(?m)^0", "-1", CLEAN)),
    "decimal labels": re.sub("(?m)^([01])", r"\1.0", CLEAN),
    "other numerals": CLEAN.replace(":0.", ":.").replace(":1 ", ":+10e-1 "),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_give_the_same_model(spelling):
    clean, other = fit(write("clean", CLEAN)), fit(write("other", SPELLINGS[spelling]))
    assert np.array_equal(other.weights.vectors, clean.weights.vectors)
    assert np.array_equal(scores(other, "other"), scores(clean, "clean"))


GOOD = "1 0:1:1 1:2:1\n0 0:3:1 1:2:1\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 0:1:nan", "the value is nan"),
        ("1 0:1:-inf", "the value is -inf"),
        ("nan 0:1:1", "the label is nan"),
        ("1 0:1:1e39", "the value overflows"),
        ("1 0:18446744073709551616:1", "the id overflows"),
        ("1 0:-3:1", "the id is negative"),
        ("1 0:1:0,5", "has a comma"),
        ("1 0:1", "a part is missing"),
        ("1 0::1", "the id is missing"),
        ("1 0:1:1:1", "too many parts"),
        ("1 0:1:1x", "junk after its number"),
        ("1 0:1.5:1", "whole number"),
        ("1 user:alice:1", "--names"),
        ("label features", "header line"),
        ("0:1:1 1:2:1", "no label, but other rows do"),
        ("1:-2 0:1:1", "the weight is negative"),
        ("2 0:1:1", "--task"),
        ("1 0:1:1\r0 0:3:1", "carriage return"),
        ("1 0:1:1\xa01:2:1", "non-breaking"),
        ("1 0:1:\x1b[2J" + "x" * 9999, r"control character: '0:1:\x1b[2Jxx"),
    ],
)
@pytest.mark.parametrize("before", [0, 2])
def test_a_bad_line_is_named_with_its_cause(line, cause, before):
    with pytest.raises(DataError, match=f"^data:{before + 1}: .*{re.escape(cause)}") as caught:
        fit(write("data", GOOD * (before // 2) + line + "\n" + GOOD))
    assert len(str(caught.value)) < 200
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (GOOD.encode("utf-16"), "UTF-16"),
        (GOOD.encode("utf-16-be"), "UTF-16"),
        ("", "empty"),
        ("# nothing\n\n", "empty"),
        ("0:1:1\n", "no label"),
        ("1\n0\n", "no row has a feature"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(content, cause):
    with pytest.raises(DataError, match=cause):
        fit(write("data", content))


def test_libsvm_and_bare_ids_equal_rows_with_fields():
    forms = [GOOD, "1 1:1 2:1\n0 3:1 2:1\n", "1 1 2\n0 3 2\n"]
    options = {"model": "fm", "l2": 1e-4}  # learned priors would use the fields
    results = [scores(fit(write("data", form), **options), "data").tolist() for form in forms]
    assert results[0] == results[1] == results[2]
    model = fit("data", **options)
    unlabelled = scores(model, write("rows", "1 2\n\n3 2\n"), no_labels=True).tolist()
    assert unlabelled == [results[0][0], model.weights.bias[0], results[0][1]]


def test_ids_that_restart_are_kept_apart_and_hashed_ones_are_not():
    random, log = np.random.default_rng(0), Log()
    pairs = random.integers(20, size=(2000, 2))
    data = write("data", "".join(f"{int(a > b)} 0:{a}:1 1:{b}:1\n" for a, b in pairs))
    assert len(fit(data, epochs=1, per_field_ids=False).vocabulary) == 20
    model = fit(data, log=log, model="linear")
    assert np.mean((scores(model, data) > 0) == (pairs[:, 0] > pairs[:, 1])) > 0.9
    hashed = random.integers(20_000, size=(1000, 4))
    lines = (f"{a % 2} 0:{a}:1 1:{b}:1 2:{c}:1 3:{d}:1\n" for a, b, c, d in hashed)
    assert not fit(write("hashed", "".join(lines)), log=log, epochs=1).vocabulary.per_field_ids
    assert not log.warnings


def test_one_class_gets_a_warning():
    log = Log()
    fit(write("data", "1 0:1:1\n"), log=log)
    assert "only one class" in log.warnings[0]


def test_a_row_of_100_000_features_works():
    row = " ".join(f"{id % 10}:{id}:1" for id in range(100_000))
    data = write("data", f"1 {row}\n0 0:1:1\n")
    first, second = scores(fit(data, epochs=3), data)
    assert first > second


def test_limits_are_refused():
    with pytest.raises(DataError, match="over 16 MiB"):
        fit(write("data", "1" + " 0:1:1" * (MAX_LINE_BYTES // 6 + 1)))
    with pytest.raises(DataError, match="65,535 fields"):
        fit(write("data", "".join(f"1 {field}:1:1\n" for field in range(65_536))))


@given(
    st.lists(st.sampled_from([b"\n", b"ab", b"c" * 40, b"\r\n", b"d" * 5000]), min_size=1),
    st.sampled_from([7, 64, 6000]),
    st.sampled_from([6000, 1 << 20]),
)
def test_a_shared_file_is_cut_as_a_stream_is(pieces, chunk_bytes, longest):
    def listed(chunks):
        return [(*chunk.read(), chunk.first_line(), bool(chunk.fault)) for chunk in chunks]

    with open(write("data", b"".join(pieces)), "rb") as file:
        shared = listed(SharedFile(file, "data", chunk_bytes, longest).chunks())
        assert shared == listed(stream_chunks(file, "data", chunk_bytes, False, longest))
    lines = b"".join(pieces).removesuffix(b"\n").split(b"\n")
    expected = b"".join(UNREADABLE_LINE if len(line) > longest else line + b"\n" for line in lines)
    assert b"".join(text for text, *_ in shared) == expected


def test_a_large_file_and_its_pipe_train_the_same_model():
    text = "".join(f"{at % 7} 0:{at}:1 1:{at % 13}:1 # {'x' * 90}\n" for at in range(30_000))
    flags = "--task", "regression", "--model", "fm", "-t", 1, "-s", 1
    ffm("train", *flags, write("data", text), "from-file")
    ffm("train", *flags, "-", "from-pipe", stdin=text)
    assert Path("from-file").read_bytes() == Path("from-pipe").read_bytes()
    with pytest.raises(DataError, match="data:30001: "):
        fit(write("data", text + "1 0:x:1"), task="regression", threads=2)


USUAL = st.from_regex(r"[0-9]{1,2}:[0-9]{1,9}:1", fullmatch=True)
NEARLY_USUAL = st.text("0123456789:/;.x", min_size=1, max_size=14) | st.sampled_from(
    ["1:2:10", "1::1", ":2:1", "123:4:1", "1:2:1\t3:4:1", "1:2:1\r", "1:2;:1", "1:2:2", "1;2:1"]
)


@given(st.lists(USUAL, max_size=20), NEARLY_USUAL, st.lists(USUAL, max_size=9))
def test_the_quick_path_for_usual_entries_reads_as_the_general_one(before, odd, after):
    """It needs text after the row, and a single space before each entry."""

    def read(separator):
        text = separator.join(["1", *before, odd, *after]) + "\n#" + " " * 99 + "\n"
        rows = parse_text(Chunk.of("", text.encode(), 2, 1), RowFormat(3, True), Dialect())
        return rows.ids.tolist(), rows.fields.tolist(), rows.values.tolist(), rows.bad is None

    assert read(" ") == read("\t")
