"""The commands as a shell uses them."""

import bz2
import fcntl
import gzip
import importlib
import lzma
import os
import re
import select
import struct
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    SAMPLES,
    SCRIPTS,
    ffm,
    ffm_json,
    learned_bytes,
    numbers,
    read_rows,
    refusal,
    sigmoid,
    start,
    write,
)
from sklearn.metrics import log_loss

from ffmcli.io.inputs import ZSTD

TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"
COMPRESSORS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": importlib.import_module(ZSTD)}


def shell(script):
    path = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["bash", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True,
        check=True, timeout=60,
    )  # fmt: skip


def test_the_two_headline_commands(samples):
    table = shell("ffm train -k 4 -t 15 tr.ffm model").stdout.splitlines()
    assert [line.split()[0] for line in table] == ["epoch", *map(str, range(1, 16))]
    printed = shell("ffm predict te.ffm model out").stdout
    labels = read_rows(TEST)[0]
    loss = log_loss(labels, np.loadtxt("out"))
    assert re.fullmatch(r"logloss = 0\.\d{5}\n", printed)
    assert float(printed.split()[-1]) == pytest.approx(loss, abs=1e-5)
    assert loss < log_loss(labels, np.full(len(labels), labels.mean())) - 0.08


def test_model_defaults_to_the_base_name_and_quiet_is_silent():
    result = ffm("train", "--quiet", "-t", 1, TRAIN)
    assert (result.stdout, result.stderr, os.listdir()) == ("", "", ["tr.ffm.model"])


def test_one_thread_and_one_seed_give_the_same_bytes(click_model):
    ffm("train", "-s", 1, "-t", 5, "-", "piped", stdin=TRAIN.read_bytes())
    ffm("train", "-s", 1, "-t", 5, "--seed", 1, TRAIN, "other")
    assert Path("piped").read_bytes() == click_model.read_bytes() != Path("other").read_bytes()


def test_a_pipe_needs_a_model_name():
    assert "name the MODEL" in refusal("train", "-", status=2)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files(click_model, suffix):
    lines = TEST.read_bytes().splitlines(keepends=True)
    archive = b"".join(COMPRESSORS[suffix].compress(b"".join(p)) for p in (lines[:9], lines[9:]))
    result = ffm("predict", write(f"te.{suffix}", archive), click_model)
    assert result.stdout == ffm("predict", TEST, click_model).stdout
    assert "cut off" in refusal("predict", write(f"te.{suffix}", archive[:-20]), click_model, "out")
    assert not os.path.exists("out")


def test_folders_and_patterns_are_one_data_set(click_model):
    lines = TEST.read_text().splitlines(keepends=True)
    os.mkdir("parts")
    write("parts/part-1.gz", gzip.compress("".join(lines[400:]).encode()))
    write("parts/part-0", "".join(lines[:400]).rstrip())
    write("parts/_SUCCESS", "done")
    write("parts/.part-0.crc", "junk")
    expected = ffm("predict", TEST, click_model).stdout
    assert ffm("predict", "parts", click_model).stdout == expected
    assert ffm("predict", "parts/*", click_model).stdout == expected


def test_named_pipes_and_devices(samples, click_model):
    result = shell("""
        ffm train -s 1 -t 5 -p <(cat te.ffm) <(cat tr.ffm) model
        mkfifo fifo; cat fifo > through & ffm predict te.ffm model fifo; wait; test -p fifo
        echo first > joined; ffm predict te.ffm model /dev/stdout >> joined
    """)
    assert "valid_logloss" in result.stdout
    assert learned_bytes("model") == learned_bytes(click_model)
    assert len(numbers(Path("through").read_text())) == 1000
    assert Path("joined").read_text() == "first\n" + Path("through").read_text()


def test_order_does_not_depend_on_threads(click_model):
    data = write("data", TRAIN.read_text() * 20)
    one, many = (ffm("predict", "-s", threads, data, click_model) for threads in (1, 7))
    assert one.stdout == many.stdout == ffm("predict", TRAIN, click_model).stdout * 20
    assert one.stderr.startswith("scored 100,000 rows\nlogloss = ")


def test_raw_scores_without_labels(click_model):
    unlabelled = re.sub(r"(?m)^\d ", "", TEST.read_text())
    raw = ffm("predict", "--raw", "-", click_model, stdin=unlabelled)
    probabilities = numbers(ffm("predict", TEST, click_model).stdout)
    np.testing.assert_allclose(sigmoid(numbers(raw.stdout)), probabilities, rtol=1e-5)
    assert raw.stderr == "scored 1,000 rows\n"


def test_a_closed_pipe_ends_quietly(click_model):
    with start("predict", write("data", TRAIN.read_text() * 20), click_model) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 141


@pytest.mark.parametrize("threads", [1, 4])
def test_a_coprocess_answers_each_row(click_model, threads):
    expected = ffm("predict", TEST, click_model).stdout.splitlines(keepends=True)[:20]
    with start("predict", "-s", threads, "-", click_model, text=True, bufsize=1) as process:
        for line, answer in zip(TEST.read_text().splitlines(keepends=True), expected, strict=False):
            process.stdin.write(line)
            assert process.stdout.readline() == answer
        process.stdin.close()
        assert process.wait() == 0


def test_skipped_rows_are_counted_and_predict_nan(click_model):
    data = write("data", "1 0:1:1\n1 0:x:1\n7 0:1:1\n0 0:2:1\n")
    assert refusal("predict", data, click_model).startswith("ffm: error: data:2: ")
    result = ffm("predict", "--on-error", "skip", data, click_model)
    assert np.isnan(numbers(result.stdout)).tolist() == [False, True, True, False]
    assert "skipped 2 bad rows of 4" in result.stderr
    ffm("train", "-s", 1, "--on-error", "skip", data, "skipping")
    ffm("train", "-s", 1, write("clean", "1 0:1:1\n0 0:2:1\n"), "model")
    assert learned_bytes("skipping") == learned_bytes("model")


def test_the_model_remembers_names():
    ffm("train", "--names", "-t", 50, write("data", "1 user:älice:1\n0 user:bob:1\n"), "model")
    liked, disliked, unseen = numbers(
        ffm("predict", "-", "model", stdin="user:älice:1\nuser:bob:1\nuser:eve:1\n").stdout
    )
    assert liked > unseen > disliked
    assert ffm_json("info", "model")["names"] is True


def test_a_terminal_gets_a_bar_and_a_hint():
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with start("train", "-", "model", stderr=theirs) as process:
        shown = b""
        while b"reading" not in shown:
            process.stdin.write(TRAIN.read_bytes())
            shown += os.read(ours, 4096) if select.select([ours], [], [], 0.02)[0] else b""
        process.kill()
        process.communicate()
    assert b"overfitting cannot be seen" in shown
    assert "overfitting" not in ffm("train", "-t", 1, TRAIN, "model").stderr


def test_help_pages_end_with_examples():
    listing = ffm("--help").stdout.partition("Commands:")[2].partition("Examples:")[0]
    commands = [line.split()[0] for line in listing.strip().splitlines()]
    assert {"train", "predict", "info"} <= set(commands)
    for command in commands:
        assert f"ffm {command}" in ffm(command, "--help").stdout.partition("Examples:")[2]


def test_python_m_and_completion(monkeypatch):
    version = subprocess.check_output([sys.executable, "-m", "ffmcli", "--version"], text=True)
    assert version == ffm("--version").stdout
    words = {"_FFM_COMPLETE": "bash_complete", "COMP_WORDS": "ffm train --auto", "COMP_CWORD": "2"}
    assert ffm(env=os.environ | words).stdout == "plain,--auto-stop\n"


def test_a_short_epoch_has_a_time():
    lines = ffm("train", "-t", 3, write("rows", "1 0:1:1 1:2:1\n0 0:3:1 1:2:1\n" * 200)).stdout
    assert all(float(line.split()[-1]) > 0 for line in lines.splitlines()[1:])
