"""JSON lines through a pipe against the same in a file, and --reload."""

import json
import os
import shutil
from pathlib import Path

import pytest
from every_kind import features, table, table_model, text_model
from helpers import ffm, refusal, start, write

import ffmcli
from ffmcli.serving.reloading import difference

ROWS = table(60, seed=4)
JSON = "--format", "jsonl"


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def ask(process, text):
    process.stdin.write(text.encode())
    process.stdin.flush()
    return float(process.stdout.readline())


@pytest.mark.parametrize(
    ("variant", "flags"),
    [
        ("fm", ()),
        ("multiclass", ("--max-memory", "300M")),
        ("regression", ("--clip", "--date-order", "dmy")),
        ("mcmc", ("--std", "--raw", "-s", 2)),
    ],
)
def test_a_pipe_gives_what_a_file_does(variant, flags):
    table_model(variant).save("model")
    odd = [
        {name: cell for name, cell in ROWS[0].items() if name not in ("word", "user", "y")},
        ROWS[1] | {"tags": ["red", None, 1], "word": {"a": [1]}, "y": "YES", "count": "7.0"},
        ROWS[2] | {"price": "2 pence"},
        ROWS[3] | {"y": "perhaps", "class": "z", "amount": "much"},
        ROWS[4] | {"w": -1},
        [1],
    ]
    text = "\ufeff" + as_lines(ROWS + odd).replace("\n", "\r\n") + '\n{"cut\n' + json.dumps(ROWS[5])
    flags = *flags, *JSON, "--on-error", "skip"
    expected = ffm("predict", write("rows.jsonl", text), "model", *flags)
    piped = ffm("predict", "-", "model", *flags, stdin=text)
    assert piped.stdout == expected.stdout
    assert expected.stdout.count("nan\n") == 4 + (variant == "fm")
    assert piped.stderr.splitlines()[-2:] == expected.stderr.splitlines()[-2:]
    assert " = " in piped.stderr.splitlines()[-1]
    assert "<stdin>:63: column 'price': '2 pence' is not a number" in piped.stderr
    assert "had no match in the model's table of 'user'" in piped.stderr


def test_labels_that_are_words_give_the_loss_of_a_file():
    rows = [{"x": at % 5, "y": "Lost" if at % 3 else "Won"} for at in range(60)]
    ffmcli.train(rows, "model", label="y", positive="won")
    text = as_lines([*rows, {"x": 1, "y": " WON"}, {"x": 2, "y": "null"}, {"x": 2}])
    expected = ffm("predict", write("rows.jsonl", text), "model", "out").stdout
    assert ffm("predict", "-", "model", "out", *JSON, stdin=text).stdout == expected
    assert expected.startswith("logloss = ")


def test_each_row_is_answered_before_the_next_is_sent():
    (model := table_model("ffm")).save("model")
    with start("predict", "-", "model", *JSON) as process:
        for row in map(features, ROWS[:5]):
            assert ask(process, as_lines([row])) == pytest.approx(model.predict_row(row), rel=1e-5)
        process.stdin.write(b"{\n")
        assert b"<stdin>:6: the line is not a whole JSON" in process.communicate()[1]
        assert process.returncode == 1


def test_a_key_that_no_row_has_warns_at_once_and_fails_in_the_end():
    table_model("ffm").save("model")
    row = {name.replace("word", "term"): cell for name, cell in ROWS[0].items()}
    with start("predict", "-", "model", *JSON) as process:
        ask(process, as_lines([row]))
        assert b"no row so far has 'word'" in process.stderr.readline()
        assert b"has no column 'word'" in process.communicate()[1]
        assert process.returncode == 1
    assert "is empty" in refusal("predict", "-", "model", *JSON)


def test_a_column_of_unseen_values_is_doubted():
    table_model("ffm").save("model")
    text = as_lines(row | {"word": "Q"} for row in ROWS)
    assert "100% of column 'word'" in ffm("predict", "-", "model", *JSON, stdin=text).stderr


def test_the_first_clear_date_decides_the_order_unless_one_was_assumed():
    (model := table_model("ffm")).save("model")
    unclear, american = (features(ROWS[0]) | {"day": day} for day in ("01/02/2000", "01/20/2000"))
    result = ffm("predict", "-", "model", *JSON, stdin=as_lines([unclear, american]))
    assert "'day' is read as mdy, and was dmy" in result.stderr
    expected = model.predict_row(unclear | {"day": "2000-01-02"})
    assert float(result.stdout.split()[0]) == pytest.approx(expected, rel=1e-5)
    with start("predict", "-", "model", *JSON) as process:
        assert ask(process, as_lines([unclear])) == pytest.approx(
            model.predict_row(unclear), rel=1e-5
        )
        assert b"in the order dmy" in process.communicate(as_lines([american]).encode())[1]


def test_flags_that_need_the_whole_input_say_so():
    table_model("ffm").save("model")
    result = ffm("predict", "-", "model", *JSON, "--keep", "word", stdin=as_lines(ROWS))
    assert result.stdout.startswith("word,prediction")
    assert "with --keep, the answers come when the input has ended" in result.stderr


@pytest.mark.parametrize("form", ["table", "text", "mapped"])
def test_reload_takes_a_good_model_and_keeps_the_old_one_for_a_bad(form):
    old, new = map(table_model if form == "table" else text_model, ("ffm", "fm"))
    row = features(ROWS[0]) if form == "table" else "0:3:1 1:25:1 3:61:1"
    text = as_lines([row]) if form == "table" else f"{row}\n"
    before, after = (model.predict([row])[0] for model in (old, new))
    old.save("model")
    new.save("new")
    whole = Path("new").read_bytes()
    table_model("regression").save("other task")
    (text_model if form == "table" else table_model)("ffm").save("other input")
    flags = {"table": JSON, "text": ("-s", 2), "mapped": ("--mmap",)}[form]
    with start("predict", "-", "model", "--reload", *flags) as process:
        assert ask(process, text) == pytest.approx(before, rel=1e-5)
        for bad, cause in [
            (write("cut", whole[:-100]), b"truncated"),
            (write("flipped", whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:]), b""),
            (write("empty", b""), b"is empty"),
            ("other task", b"another task"),
            ("other input", b"another form of input"),
            (None, b"does not exist"),
        ]:
            os.replace(bad, "model") if bad else os.remove("model")
            assert [ask(process, text), ask(process, text)] == pytest.approx([before] * 2, rel=1e-5)
            warning = process.stderr.readline()
            assert b"keeping the old model" in warning
            assert cause in warning
        shutil.copy("new", "model")
        assert ask(process, text) == pytest.approx(after, rel=1e-5)
        old.save("model")
        assert ask(process, text) == pytest.approx(before, rel=1e-5)
        notes = process.communicate()[1]
        assert (notes.count(b"reloaded model"), process.returncode) == (2, 0)
        assert b"scored 15 rows" in notes


def test_reload_counts_both_models_against_the_memory_limit():
    rows = [f"{at % 2} 0:{at}:1 1:{at + 50_000}:1" for at in range(50_000)]
    ffmcli.train(rows, "model", factors=32, epochs=1, precision=32)  # 28 MiB to load, 7 to index
    shutil.copy("model", "new")
    with start("predict", "-", "model", "--reload", "--max-memory", "100M") as process:
        ask(process, rows[0] + "\n")
        os.replace("new", "model")
        assert b"raise --max-memory" in process.communicate(rows[0].encode() + b"\n")[1]
        assert process.returncode == 0


def test_reload_is_refused_where_it_could_do_nothing():
    table_model("ffm").save("model")
    for words in [
        (write("rows.jsonl", as_lines(ROWS)), "model", *JSON),
        ("-", "model"),
        ("-", "model", *JSON, "--keep", "word"),
        ("-", "model", "--cluster", "local:1"),
        ("rows.jsonl", "-"),
    ]:
        assert "--reload" in refusal("predict", *words, "--reload", status=2)


def shop_model(words=("no", "yes"), sites="abc", **options):
    rows = [
        {"site": sites[n % 3], "ad": f"a{n % 5}", "y": words[n % 2], "z": n % 2} for n in range(90)
    ]
    return ffmcli.train(rows, **{"label": "y", "columns": "site,ad", "epochs": 1} | options)._model


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": "fm", "sites": "xyz"}, None),
        ({"positive": "YES"}, None),
        ({"words": (0, 1)}, None),
        ({"columns": "ad,site"}, None),
        ({"positive": "no"}, "positive label"),
        ({"words": (0, 1), "positive": 0}, "positive label"),
        ({"words": ("kept", "lost"), "positive": "lost"}, "positive label"),
        ({"label": "z"}, "label"),
        ({"columns": "site"}, "set of columns"),
    ],
    ids=str,
)
def test_a_new_model_must_mean_the_same(change, cause):
    assert difference(shop_model(), shop_model(**change), reads_ids=False) == cause


def test_a_new_model_must_read_ids_and_fields_as_the_old_did():
    assert difference(shop_model(), shop_model(model="fm"), reads_ids=True) is None
    assert "encoding" in difference(shop_model(), shop_model(sites="xyz"), reads_ids=True)
    old, wider, other = (
        ffmcli.train([f"{n % 2} 0:{n % 4}:1 {rest}" for n in range(20)], epochs=1)._model
        for rest in ("1:7:1", "1:7:1 2:8:1", "2:8:1")
    )
    assert difference(old, wider, reads_ids=True) is None
    assert difference(old, other, reads_ids=True) == "set of fields"


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        ("0:{user}:1 1:{item}:1", {"per_field_ids": True}, None),
        ("0:{user}:1 1:9{item}:1", {}, None),
        ("0:77{user}:1 1:99{item}:1", {}, "set of ids"),
        ("0:77{user}:1 1:99{item}:1", {"min_count": 3}, "set of ids"),
        ("1:{user}:1 0:{item}:1", {}, "order of fields"),
    ],
)
def test_a_text_model_must_know_the_old_ones_ids(row, options, cause):
    def model(row):
        rows = [f"{n % 2} " + row.format(user=n % 30, item=100 + n % 70) for n in range(200)]
        return ffmcli.train(rows, epochs=1, **options)._model

    assert difference(model("0:{user}:1 1:{item}:1"), model(row), True) == cause
