"""Signals, full disks and wrong paths must cost no existing file."""

import gzip
import os
import resource
import shutil
import signal
import struct
from pathlib import Path

import pytest
from helpers import SAMPLES, ffm, refusal, start, write

import ffmcli
from ffmcli.model_io import model_bytes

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
    assert process.returncode == -number
    assert b"Traceback" not in errors
    assert (os.listdir(), Path("model").read_bytes()) == (["model"], OLD)


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_while_writing_keeps_the_old_output(click_model, number):
    write("out", "0.5\n")
    with start("predict", "-", click_model, "out") as process:
        process.stdin.write(TRAIN.read_bytes() * 30)  # more than the pipe and the threads hold
        process.stdin.flush()
        process.send_signal(number)
        process.wait(timeout=30)
    assert visible_files() == {"out": b"0.5\n"}
    assert number == signal.SIGKILL or os.listdir() == ["out"]


@pytest.mark.parametrize("command", ["train", "predict"])
def test_a_full_disk_keeps_the_old_file(click_model, command):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    inputs = [TRAIN] if command == "train" else [TEST, click_model]
    old = OLD if command == "train" else b"0.5\n"
    message = refusal(command, *inputs, write("old", old), preexec_fn=limit_files)
    assert "cannot write old" in message
    assert (os.listdir(), Path("old").read_bytes()) == (["old"], old)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_device_is_an_error(click_model):
    assert "No space left" in refusal("predict", TEST, click_model, "/dev/full")


def test_a_late_bad_row_keeps_the_old_output(click_model):
    data = write("data", TRAIN.read_text() * 10 + "1 0:x:1\n")
    assert "data:50001" in refusal("predict", data, click_model, write("out", "0.5\n"))
    assert (sorted(os.listdir()), Path("out").read_text()) == (["data", "out"], "0.5\n")


def test_divergence_saves_nothing():
    assert "diverged" in refusal("train", "--solver", "sgd", "-r", 1e6, TRAIN, "model")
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
        "train --init model --history model tr.ffm new",
        "train --init link.png --plot link.png tr.ffm new",
        "cv --init model --predictions model tr.ffm",
        "shrink model te.ffm",
        "train --checkpoint ratings.csv tr.ffm new",
    ],
)
def test_an_input_is_never_overwritten(samples, click_model, words):
    shutil.copy(click_model, "model")
    os.symlink("te.ffm", "link")
    os.symlink("model", "link.png")
    before = visible_files()
    message = refusal(*words.split())
    assert "also an input" in message or "would be replaced" in message
    assert visible_files() == before


@pytest.mark.parametrize(
    "content",
    [
        b"1:2.5 0:12:1\n", b"1 12 305\n", b"y|u\n1|a\n", b"x" * 5000,
        gzip.compress(b"1 2\n", mtime=0),  # the time would differ between workers' test ids
        "y,u\n".encode("utf-16"), b"\x93NUMPY\x01\x00" + bytes(99), OLD + b"\0",
        b'\x02\0\0\0\0\0\0\0{"a":1}',
    ],
    ids=lambda content: repr(content[:8]),
)  # fmt: skip
def test_only_a_model_is_replaced_by_a_model(click_model, content):
    for save in (lambda path: ffmcli.train(TRAIN, path), ffmcli.load(click_model).save):
        with pytest.raises(ffmcli.FfmError, match="not a model"):
            save(write("file", content))
        assert Path("file").read_bytes() == content


def test_any_model_or_an_empty_file_is_replaced(click_model):
    ours = click_model.read_bytes()
    for content in (b"", ours, ours[:500], gzip.compress(ours), OLD):
        ffmcli.load(click_model).save(write("file", content))
        assert Path("file").read_bytes() == ours


def test_a_file_is_synced_before_it_replaces_another(click_model, monkeypatch):
    model, synced = ffmcli.load(click_model), []

    def sync(descriptor):
        synced.append((os.fstat(descriptor).st_size, Path("model").read_bytes()))

    monkeypatch.setattr(os, "fsync", sync)
    model.save(write("model", OLD))
    assert synced == [(click_model.stat().st_size, OLD)]


@pytest.mark.parametrize(("flags", "in_place"), [([], True), (["--mmap"], False)])
def test_a_coprocess_survives_a_change_of_its_model(click_model, flags, in_place):
    shutil.copy(click_model, "model")
    with start("predict", *flags, "-", "model", text=True, bufsize=1) as process:
        process.stdin.write("0:1:1 1:31:1\n")
        before = process.stdout.readline()
        if in_place:
            write("model", b"")
        else:
            ffm("train", "--model", "linear", TRAIN, "model")
        assert process.communicate("0:1:1 1:31:1\n")[0] == before != ""


@pytest.mark.parametrize("mmap", [False, True])
def test_only_a_mapped_model_shares_its_file(click_model, mmap):
    model = ffmcli.load(shutil.copy(click_model, "model"), mmap=mmap)
    before = model.predict_line("0:1:1 1:31:1")
    with open("model", "r+b") as file:
        file.write(bytes(click_model.stat().st_size // 2))
    assert (model.predict_line("0:1:1 1:31:1") != before) == mmap


def test_a_model_that_changes_while_it_is_read_is_refused(click_model, monkeypatch):
    copy_of = model_bytes.copy_of
    monkeypatch.setattr(model_bytes, "copy_of", lambda *a: (write("model", OLD), copy_of(*a))[1])
    with pytest.raises(ffmcli.ModelError, match="written to while it was being read"):
        ffmcli.load(shutil.copy(click_model, "model"))


@pytest.mark.parametrize(
    "flags", ["-k 0", "-k 1025", "-r nan", "-l -1", "-t 0", "-s 0", "--max-memory lots"]
)
def test_an_option_out_of_range_is_named(flags):
    assert flags.split()[0] in refusal("train", *flags.split(), TRAIN, "model", status=2)
