"""ffm learn in a pipeline: answers, saves, signals and kills."""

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


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_each_row_is_answered_at_once_and_a_signal_saves(name, status):
    lines = [LINES[0][2:], *LINES[:20], LINES[20][2:]]
    with start("learn", "-", "model", "--predictions", "-") as process:
        found = [ask(process, line) for line in lines]
        process.send_signal(getattr(signal, name))
        assert process.wait(60) == status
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
    ffm("learn", SAMPLES / "tr.ffm", "model")
    good = Path("model").read_bytes()
    assert "diverged" in refusal("learn", SAMPLES / "tr.ffm", "model", "--save-every", 500, *flags)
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
    assert "will replace" in ffm("learn", "-", "model", "--model", "fm", stdin=text).stderr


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


def test_a_key_that_json_lines_never_have_gets_a_warning(samples):
    ffm("train", "events.csv", "old", "--label", "rating", "--task", "regression", "-t", 1)
    row = '{"usr": "u001", "film": "Last Maze", "rating": 4}\n'
    assert "no row so far has 'user'" in ffm("learn", "-", "m", "--init", "old", stdin=row).stderr
    assert "has none of" in refusal("learn", "-", "m", "--init", "old", stdin='{"a": 1}\n')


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
