"""Signals, full disks and wrong paths must cost no existing file."""

import os
import resource
import shutil
import signal
import struct
from pathlib import Path

import pytest
from helpers import SAMPLES, ffm, refusal, start, write

TRAIN, TEST = SAMPLES / "tr.ffm", SAMPLES / "te.ffm"
OLD = struct.pack("<iiiB", 1, 1, 4, 1) + bytes(32)  # the smallest libffm model
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


def visible_files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.name[0] != "."}


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_in_training_keeps_the_old_model(number):
    write("model", OLD)
    with start("train", "-t", 10**6, TRAIN, "model") as process:
        process.stdout.readline()
        process.send_signal(number)
        _, errors = process.communicate(timeout=30)
    assert process.returncode in (128 + number, -number)
    assert b"Traceback" not in errors
    assert (os.listdir(), Path("model").read_bytes()) == (["model"], OLD)


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_while_writing_keeps_the_old_output(click_model, number):
    write("out", "old")
    with start("predict", "-", click_model, "out") as process:
        process.stdin.write(TRAIN.read_bytes() * 30)  # more than the pipe and the threads hold
        process.stdin.flush()
        process.send_signal(number)
        process.wait(timeout=30)
    assert visible_files() == {"out": b"old"}
    assert number == signal.SIGKILL or os.listdir() == ["out"]


@pytest.mark.parametrize("command", ["train", "predict"])
def test_a_full_disk_keeps_the_old_file(click_model, command):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    inputs = [TRAIN] if command == "train" else [TEST, click_model]
    message = refusal(command, *inputs, write("old", OLD), preexec_fn=limit_files)
    assert "cannot write old" in message
    assert (os.listdir(), Path("old").read_bytes()) == (["old"], OLD)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_device_is_an_error(click_model):
    assert "No space left" in refusal("predict", TEST, click_model, "/dev/full")


def test_a_late_bad_row_keeps_the_old_output(click_model):
    data = write("data", TRAIN.read_text() * 10 + "1 0:x:1\n")
    assert "data:50001" in refusal("predict", data, click_model, write("out", "old"))
    assert (sorted(os.listdir()), Path("out").read_text()) == (["data", "out"], "old")


def test_divergence_saves_nothing():
    assert "diverged" in refusal("train", "--optimizer", "sgd", "-r", 1e6, TRAIN, "model")
    assert os.listdir() == []


@pytest.mark.parametrize("path", ["missing/model", "."])
def test_an_unwritable_path_is_found_before_training(path):
    result = ffm("train", TRAIN, path, status=1)
    assert result.stdout == ""
    assert result.stderr.startswith("ffm: error: cannot write")


@pytest.mark.parametrize(
    "words",
    [
        "train tr.ffm tr.ffm",
        "train -p te.ffm tr.ffm link",
        "train tr.ffm te.ffm",
        "train --history tr.ffm tr.ffm new",
        "predict te.ffm model ./te.ffm",
        "predict te.ffm model model",
    ],
)
def test_an_input_is_never_overwritten(samples, click_model, words):
    shutil.copy(click_model, "model")
    os.symlink("te.ffm", "link")
    before = visible_files()
    message = refusal(*words.split())
    assert "also an input" in message or "holds data" in message
    assert visible_files() == before


def test_replacing_a_model_in_use_is_safe(click_model):
    shutil.copy(click_model, "model")
    with start("predict", "-", "model", text=True, bufsize=1) as process:
        process.stdin.write("0:1:1 1:31:1\n")
        before = process.stdout.readline()
        ffm("train", "--model", "linear", TRAIN, "model")
        assert process.communicate("0:1:1 1:31:1\n")[0] == before


@pytest.mark.parametrize(
    "flags", ["-k 0", "-k 1025", "-r nan", "-l -1", "-t 0", "-s 0", "--max-memory lots"]
)
def test_an_option_out_of_range_is_named(flags):
    assert flags.split()[0] in refusal("train", *flags.split(), TRAIN, "model", status=2)
