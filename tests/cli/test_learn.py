"""ffm learn in a pipeline: answers, saves, signals and kills."""

import gzip
import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, ffm, ffm_json, ffm_measured, numbers, refusal, start, write

import ffmcli

LINES = (SAMPLES / "tr.ffm").read_text().splitlines(True)


def ask(process, line):
    process.stdin.write(line.encode())
    process.stdin.flush()
    return float(process.stdout.readline())


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def rows_in(path):
    return ffmcli.load(path)._model.labels.rows if os.path.exists(path) else 0


@pytest.mark.parametrize("threads", [1, 3])
def test_the_command_is_the_learner(threads):
    flags = "--predictions", "out", "--history", "history", "-s", threads, "--save-every", 700
    printed = ffm("learn", SAMPLES / "tr.ffm", "model", *flags).stdout
    learner = ffmcli.Learner()
    np.testing.assert_allclose(np.loadtxt("out"), learner.learn(LINES), rtol=1e-5)
    learner.save("same")
    assert Path("model").read_bytes() == Path("same").read_bytes()
    history = [*map(json.loads, Path("history").read_text().splitlines())]
    assert {1000, 2000, 4000, 5000} <= {each["rows"] for each in history}
    assert history[-1] == pytest.approx(learner.progress | {"seconds": history[-1]["seconds"]})
    assert f"{history[-1]['recent_logloss']:.5f}" in printed


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_each_row_is_answered_at_once_and_a_signal_saves_even_if_it_comes_twice(number):
    lines = [LINES[0][2:], *LINES[:20], LINES[20][2:]]
    with start("learn", "-", "model", "--predictions", "-") as process:
        found = [ask(process, line) for line in lines]
        for _ in range(2):  # as GNU timeout does
            process.send_signal(number)
            time.sleep(0.005)
        assert process.wait(60) == -number
    np.testing.assert_allclose(found, ffmcli.Learner().learn(lines), rtol=1e-5)
    assert rows_in("model") == 20


@pytest.mark.parametrize(("every", "saved"), [("0.2s", 25), (10, 20)])
def test_a_kill_loses_at_most_one_interval(every, saved):
    with start("learn", "-", "model", "--predictions", "-", "--save-every", every) as process:
        for line in LINES[:25]:
            ask(process, line)
        wait_for(lambda: rows_in("model") == saved)  # while the pipe is idle
        process.kill()
    assert rows_in("model") == saved


def test_a_kill_during_a_save_leaves_a_whole_model():
    write("stream", "".join(f"{at % 2} 0:{at}:1 1:{at % 9 + 10**6}:1\n" for at in range(400_000)))
    with start("learn", "stream", "model", "-k", 32, "--save-every", "20K", "--quiet") as process:
        while True:
            wait_for(lambda: os.path.exists("model") and any(Path().glob(".model.*.partial")))
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            if any(Path().glob(".model.*.partial")):
                break
            process.send_signal(signal.SIGCONT)
        process.kill()
    assert ffm_json("info", "model")["checksum"] == "ok"
    assert rows_in("model") % 20_000 == 0


@pytest.mark.parametrize(
    "flags", [["-r", 1e4], ["-r", 1e30, "--no-norm"], ["-r", 1e30, "--precision", 16]]
)
def test_a_diverged_model_does_not_replace_a_good_one(flags):
    ffm("learn", SAMPLES / "tr.ffm", "model", *flags[2:])
    good, own = Path("model").read_bytes(), ("--init", "model", "--save-every", 500)
    assert "diverged" in refusal("learn", SAMPLES / "tr.ffm", "model", *own, *flags)
    assert Path("model").read_bytes() == good


@pytest.mark.parametrize("bad", ["1 0:x:1\n", "7 0:1:1\n", "1 0:1:3e38 1:31:3e38\n", "0:1:z\n"])
def test_a_bad_row_ends_the_run_and_loses_nothing_or_is_skipped(bad):
    text, flags = "".join([*LINES[:30], bad, *LINES[30:60]]), ("--no-norm", "--predictions", "out")
    assert "<stdin>:31" in refusal("learn", "-", "model", *flags, stdin=text)
    expected = ffmcli.Learner(norm=False)
    values = expected.learn(LINES[:60])
    np.testing.assert_allclose(np.loadtxt("out"), values[:30], rtol=1e-5)
    assert rows_in("model") == 30
    assert (
        "skipped 1 bad row"
        in ffm("learn", "-", "other", *flags, "--on-error", "skip", stdin=text).stderr
    )
    np.testing.assert_allclose(np.loadtxt("out"), np.insert(values, 30, np.nan), rtol=1e-5)
    assert rows_in("other") == 60


def test_a_reader_that_goes_away_loses_nothing():
    with start("learn", "-", "model", "--predictions", "-") as process:
        ask(process, LINES[0])
        process.stdout.close()
        process.stdin.write(LINES[1].encode())
        process.stdin.flush()
        assert process.wait(60) == 141
    assert rows_in("model") == 2


@pytest.mark.parametrize("text", ["1 3:1 4:0.5\n3:1\n-1 qid:2 5:1\n", "1 3 4\n1 3\n0 5\n"])
def test_other_text_forms(text):
    result = ffm("learn", "-", "model", "--model", "fm", "--predictions", "-", stdin=text)
    assert numbers(result.stdout)[1] > 0.5 and ffm_json("info", "model")["features"] == 3


@pytest.mark.parametrize("form", ["csv", "headerless", "jsonl"])
def test_a_table_in_a_pipe_is_answered_a_row_at_a_time(samples, form):
    clicks = pd.read_csv("clicks.csv").drop(columns="id")
    clicks[:500].to_csv("first.csv", index=False)
    ffm("train", "first.csv", "old", "--label", "clicked", "--multi", "topics=|", "-t", 2)
    rest = clicks[500:540].replace({"site": {"site-03": 'new, "site"\nline'}})
    rest.loc[rest.index % 5 == 0, "clicked"] = None
    lines = [
        rest[at : at + 1].to_csv(index=False, header=form == "csv" and not at) for at in range(40)
    ]
    if form == "jsonl":
        rows = (row.dropna().rename({"ad": "AD"}).to_dict() for _, row in rest.iterrows())
        lines = [json.dumps(row) + "\n" for row in rows]
    with start("learn", "-", "model", "--init", "old", "--predictions", "-") as process:
        found = [ask(process, line) for line in lines]
        process.stdin.write(b"{oops\n")
        assert b"<stdin>:" in process.communicate(timeout=60)[1] and process.returncode == 1
    learner = ffmcli.Learner("old")
    np.testing.assert_allclose(found, learner.learn(rest), rtol=1e-5)
    np.testing.assert_allclose(ffmcli.load("model").predict(rest), learner.predict(rest), rtol=1e-5)


def test_json_lines_may_lack_a_key_but_not_misspell_it(samples):
    ffm("train", "events.csv", "old", "--label", "rating", "--task", "regression", "-t", 1)
    row, words = '{"usr": "u001", "film": "Last Maze", "rating": 4}\n', ("-", "m", "--init", "old")
    assert "<stdin>:1: it has 'usr'" in refusal("learn", *words, stdin=row)
    assert "has none of" in refusal("learn", *words, stdin='{"a": 1}\n')
    assert "no row so far has 'user'" in ffm("learn", *words, stdin=row.replace("usr", "at")).stderr


@pytest.mark.parametrize("flags", [[], ["--names", "--min-count", 2]])
def test_max_memory_holds_also_when_the_model_is_continued(flags):
    rows = (
        f"{at // 2 % 2} 0:{at // 2}:1 1:{10**7 + at // 2}:1 2:{10**8 + at % 9}:1\n"
        for at in range(300_000)
    )
    write("stream", "".join(rows))
    for init in ([], ["--init", "model"]):
        own = "-k", 32, "--max-memory", "200M", "--history", "history", "-s", 8
        assert ffm_measured("learn", "stream", "model", *own, *flags, *init).peak < 200 << 20
        assert json.loads(Path("history").read_text().splitlines()[-1])["evicted"] > 100_000


def test_only_the_model_that_it_started_from_is_replaced():
    text = "".join(LINES[:50])
    ffm("learn", "-", write("first", ""), stdin=text)
    ffm("learn", "-", write("second", Path("first").read_bytes()), "--init", "first", stdin=text)
    for init in ([], ["--init", "first"]):
        message = refusal("learn", "-", "second", *init, "--predictions", "out", stdin=text)
        assert "--init second" in message and not Path("out").exists()
    ffm("learn", "-", "second", "--init", "./second", stdin=text)
    assert (rows_in("first"), rows_in("second")) == (50, 150)


@pytest.mark.parametrize("every", [0, 10])
def test_a_model_that_another_run_wrote_meanwhile_is_kept_and_so_is_ours(every):
    with start("learn", "-", "model", "--predictions", "-", "--save-every", every) as process:
        for line in LINES[:15]:
            ask(process, line)
        ffmcli.train(LINES[:99], "model")
        os.chmod("model", 0o600)
        write("model.learned-1", "taken")
        errors = process.communicate("".join(LINES[15:20]).encode(), timeout=60)[1]
    assert process.returncode == 1 and b"saved in model.learned-2" in errors
    assert (rows_in("model"), rows_in("model.learned-2")) == (99, 20)
    assert os.stat("model.learned-2").st_mode & 0o777 == 0o600 and len(os.listdir()) == 3


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is full")
@pytest.mark.parametrize("output", ["--predictions", "--history", "stdout", "stderr"])
def test_a_full_output_loses_nothing(output):
    with open("/dev/full", "w") as full:
        flags, streams = ([output, full.name], {}) if output[0] == "-" else ([], {output: full})
        with start("learn", "-", "model", *flags, "--on-error", "skip", **streams) as process:
            process.communicate("".join([*LINES[:20], "oops\n", *LINES]).encode(), timeout=60)
    assert process.returncode == 1 and 20 <= rows_in("model") <= 1000


@pytest.mark.parametrize("descriptor", [1, 2])
def test_a_standard_stream_may_be_closed_from_the_start(descriptor):
    ffm("learn", SAMPLES / "tr.ffm", "model", preexec_fn=lambda: os.close(descriptor))
    assert rows_in("model") == len(LINES)


def test_input_that_is_cut_off_loses_nothing():
    packed = gzip.compress("".join(LINES * 20).encode())
    refusal("learn", write("cut.gz", packed[:-999]), "model")
    assert rows_in("model") > len(LINES)


def test_a_signal_saves_while_nobody_reads_the_predictions():
    with start(
        "learn", write("data", "".join(LINES * 9)), "model", "--predictions", "-"
    ) as process:
        process.stdout.read(1)
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    assert rows_in("model") >= 1000


def test_an_ignored_ctrl_c_stays_ignored():
    def ignore():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    with start("learn", "-", "model", "--predictions", "-", preexec_fn=ignore) as process:
        ask(process, LINES[0])
        process.send_signal(signal.SIGINT)
        process.communicate(LINES[1].encode(), timeout=60)
    assert process.returncode == 0 and rows_in("model") == 2


@pytest.mark.parametrize("command", ["predict", "learn"])
@pytest.mark.parametrize(
    ("kind", "usual", "odd"),
    [
        ("ffm", "1 0:5:1 1:7:1\n", "1 5:1 7:1\n"),
        ("fm", "1 0:5:1 1:7:1\n", "label features\n"),
        ("fm", "1 5:1 7:1\n", "1 0:5:1 1:7:1\n"),
    ],
)
def test_a_first_row_of_another_form_does_not_spoil_a_pipe(command, kind, usual, odd):
    ffmcli.train([usual, "0" + usual[1:].replace("7", "8")] * 9, "old", model=kind)
    words = ["old"] if command == "predict" else ["new", "--init", "old", "--predictions", "-"]
    with start(command, "-", *words, "--on-error", "skip") as process:
        found = [ask(process, line) for line in [odd, *[usual] * 4, odd, usual]]
        process.communicate(timeout=60)
    assert np.isnan(found[1:]).tolist() == [False] * 4 + [True, False]
    assert process.returncode == 0


@pytest.mark.parametrize("piped", [False, True])
def test_a_line_that_is_too_long_is_one_bad_row(piped):
    text = "".join([*LINES[:30], "1" + " 0:1:1" * 600_000 + "\n", *LINES[30:60], "oops\n"])
    data, stdin = ("-", text) if piped else (write("data", text), None)
    flags = "--max-memory", "150M", "--on-error", "skip"
    assert ":31: the line is over" in refusal("learn", data, "first", *flags[:2], stdin=stdin)
    for command in ("learn", "train"):
        assert ":62: " in ffm(command, data, command, *flags, stdin=stdin).stderr
    assert [*map(rows_in, ("first", "learn", "train"))] == [30, 60, 60]
    found = numbers(ffm("predict", data, "train", *flags, stdin=stdin).stdout)
    assert np.flatnonzero(np.isnan(found)).tolist() == [30, 61]


@pytest.mark.parametrize(
    ("depth", "keys", "cause"),
    [(300, 0, "nested"), (900, 0, "nested"), (100_000, 0, "nested"), (1, 70_000, "65,535 keys")],
)
def test_deeply_nested_or_very_wide_json_is_one_bad_row(depth, keys, cause):
    ffmcli.train([{"y": at % 2, "a": f"v{at % 2}"} for at in range(20)], "old", label="y")
    row = '{"y": 1, "a": "v1"}\n'
    odd = '{"k":' * depth + "1" + "}" * depth + "".join(f',"{key}":1' for key in range(keys))
    text = row + row.replace('"v1"', odd) + row
    for data, model in (("-", "piped"), (write("data.jsonl", text), "read")):
        result = ffm("learn", data, model, "--init", "old", "--on-error", "skip", stdin=text)
        assert ":2: " in result.stderr and cause in result.stderr and rows_in(model) == 22


def test_a_small_table_fits_where_train_does_or_names_a_limit_that_holds():
    write("data.csv", "y,a\n" + "".join(f"{at % 2},a{at % 50}\n" for at in range(1000)))
    ffm("train", "data.csv", "old", "--label", "y", "--max-memory", "200M")
    words = "learn", "data.csv", "old", "--init", "old", "--max-memory"
    assert ffm_measured(*words, "200M").peak < 200 << 20
    ffm(*words, refusal(*words, "100M").split()[-3])
    assert rows_in("old") == 3000 and ffm_json("info", "old")["features"] >= 50


def test_a_new_field_does_not_halve_a_model_that_fills_its_memory():
    rows = (
        f"{at % 2} 0:{at}:1" + "".join(f" {n}:{n}:1" for n in range(1, 8)) for at in range(10**5)
    )
    flags = "-k", 32, "--max-memory", "200M"
    ffm("learn", "-", "model", *flags, stdin="\n".join(rows))
    before = ffm_json("info", "model")["features"]
    result = ffm_measured("learn", "-", "model", "--init", "model", *flags, stdin="1 9:0:1\n")
    assert result.peak < 200 << 20 and ffm_json("info", "model")["features"] > 0.8 * before
