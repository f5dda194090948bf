"""Rows beyond the memory limit, and models that cannot fit."""

import os
import sys

import numpy as np
import pytest
from helpers import (
    SAMPLES,
    Log,
    ffm,
    ffm_measured,
    fit,
    log_loss,
    refusal,
    start,
    write,
)

from ffmcli.training.solvers.snapshot import Snapshot

TRAIN = SAMPLES / "tr.ffm"


def sorted_by_label():
    lines = TRAIN.read_text().splitlines(keepends=True) * 40
    return write("sorted", "".join(sorted(lines, key=lambda line: line[0])))


def test_a_sorted_file_trains_as_well_from_the_spool():
    log, data = Log(), sorted_by_label()
    spooled = fit(data, log=log, epochs=2, max_memory="8M")
    assert any("streaming them from disk" in note for note in log.notes)
    in_memory = fit(data, epochs=2)
    assert log_loss(spooled, TRAIN) == pytest.approx(log_loss(in_memory, TRAIN), abs=0.003)


def test_a_kill_leaves_no_spool(tmp_path):
    os.mkdir("spool")
    flags = "-t", 10**6, "--max-memory", "8M", "--tmp-dir", "spool"
    with start("train", *flags, sorted_by_label(), "model") as process:
        assert b"epoch" in process.stdout.readline()
        process.kill()
        assert b"from disk" in process.stderr.read()
    assert os.listdir("spool") == []


def test_a_missing_tmp_dir_is_named():
    message = refusal("train", "--max-memory", "8M", "--tmp-dir", "gone", sorted_by_label(), "m")
    assert "cannot keep temporary data in gone" in message


@pytest.mark.parametrize(("average", "limit"), [(False, "10M"), (True, "16M")])
def test_the_best_epoch_goes_to_disk_when_memory_is_short(monkeypatch, average, limit):
    options = {"factors": 1024, "auto_stop": True, "epochs": 20, "norm": False, "patience": 1}
    in_files, restore = [], Snapshot.restore
    monkeypatch.setattr(Snapshot, "restore", lambda s: (in_files.append(bool(s.file)), restore(s)))
    roomy, tight = (fit(TRAIN, **options, average=average, max_memory=m) for m in ("1G", limit))
    assert in_files == [False, True]
    assert np.array_equal(tight.weights.vectors, roomy.weights.vectors)
    assert np.array_equal(tight.accumulators.vectors, roomy.accumulators.vectors)


@pytest.fixture(scope="module")
def demanding(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demanding")
    rows = [f"{at % 1000} 0:{at % 50}:1 1:{50 + at % 47}:1\n" for at in range(8000)]
    write(folder / "classes", "".join(rows))
    write(folder / "few", "".join(rows[:1000]))
    ffm("train", "--task", "multiclass", "--model", "linear", "-t", 1, "few", "many", cwd=folder)
    write(folder / "short", "".join(f"{at % 2} 0:1:{at}e-3\n" for at in range(1_200_000)))
    ffm("train", "--no-norm", "-t", 1, write(folder / "two", "0 0:1:1\n1 0:1:2"), folder / "one")
    write(folder / "names", "".join(f"{at % 2} u:{at:09999}:1\n" for at in range(5000)))
    write(folder / "line", "1 " + "0:1:1 " * 2_000_000)
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of resident memory")
@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("predict -s 64 classes many /dev/null", 0),
        ("eval -s 64 classes many", 0),
        ("train --task multiclass --model linear -t 1 -s 64 -p classes few /dev/null", 0),
        ("cv --task multiclass --model linear -t 1 --predictions /dev/null classes", 1),
        ("eval -s 64 short one", 0),
        ("train -t 1 -s 64 --metric auc --valid-fraction 0.8 short /dev/null", 0),
        ("train -t 1 --names names /dev/null", 1),
        ("predict line one", 1),
    ],
)
def test_the_limit_holds_or_the_job_is_refused(demanding, words, status):
    result = ffm_measured(*words.split(), "--max-memory", "100M", cwd=demanding, status=status)
    assert not status or "--max-memory" in result.stderr
    assert result.peak <= 100 << 20


def test_a_model_beyond_the_limit_is_refused_unless_it_is_mapped():
    ffm("train", "-k", 1024, "-t", 1, TRAIN, "model")
    assert "--mmap" in refusal("predict", "--max-memory", "2M", TRAIN, "model")
    for flags in (["2M", "--mmap"], ["3M"]):  # the accumulators stay on the disk
        result = ffm("predict", "--max-memory", *flags, TRAIN, "model")
        assert result.stdout == ffm("predict", TRAIN, "model").stdout


def test_a_model_that_cannot_fit_is_refused_before_allocating():
    data = write("wide", "".join(f"{at % 2} {at}:{at}:1\n" for at in range(60_000)))
    message = refusal("train", "-k", 1024, "-l", 0, data, "model")
    assert "60,000 features in 60,000 fields would take 13.4 TiB" in message
    assert "--model fm" in message
