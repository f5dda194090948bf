"""Rows beyond the memory limit, and models that cannot fit."""

import os
import pickle
import sys
from unittest import mock

import numpy as np
import pytest
from helpers import (
    SAMPLES,
    Log,
    ffm,
    fit,
    log_loss,
    refusal,
    scores,
    start,
    with_peak_memory,
    write,
)
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from ffmcli.core.cgroups import memory_limits
from ffmcli.core.errors import OptionError
from ffmcli.core.memory import parse_size
from ffmcli.core.rows import Block
from ffmcli.core.store import RowStore
from ffmcli.native import packing
from ffmcli.training import ranking, scoring
from ffmcli.training.snapshot import Snapshot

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


@given(
    st.lists(st.integers(0, 30_000), min_size=1, max_size=4), st.sampled_from([0, 1 << 19, 1 << 30])
)
def test_a_store_gives_back_every_row_once(sizes, room):
    store, count = RowStore(room, None), 0
    for size in [*sizes, 1]:
        labels = np.arange(count, count := count + size, dtype=float)
        entries = np.zeros(9 * size, np.uint32)
        arrays = 9 * np.arange(size + 1), entries, entries, np.full(9 * size, 2, np.float32), labels
        store.add(Block(*packing.pack(*arrays, None, None)))
    in_order, shuffled = (
        np.concatenate([block.targets()[0] for block in blocks])
        for blocks in (store.blocks(), store.shuffled((0, 1)))
    )
    store.close()
    assert np.array_equal(in_order, np.arange(count))
    assert np.array_equal(np.sort(shuffled), in_order)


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


@given(
    st.lists(st.tuples(st.integers(0, 30), st.booleans(), st.integers(1, 3)), min_size=2),
    st.sampled_from([1, 1 << 30]),
)
def test_auc_from_sorted_runs_is_exact(rows, limit):
    score, label, weight = np.array([*rows, (9, 0, 1), (9, 1, 1)], float).T
    with mock.patch.multiple(ranking, FEWEST_RUN_ROWS=4, MARK_ROWS=2):
        ranked = ranking.Ranking(limit, None)
        for part in np.array_split(np.arange(len(score)), 5):
            ranked.add(score[part], (weight * label)[part], (weight * (1 - label))[part])
        ordered, positives, negatives = pickle.loads(pickle.dumps(ranked)).auc_sums()
    expected = roc_auc_score(label, score, sample_weight=weight)
    assert ordered / (positives * negatives) == pytest.approx(expected)


def test_many_classes_are_scored_in_pieces_that_keep_their_rows(monkeypatch):
    lines = [f"{at % 9} f:w{at % 9}:1 g:x{at % 4}:1\n" for at in range(60)]
    model = fit(write("data", "".join(lines)), task="multiclass", names=True, epochs=1)
    lines[41] = "1 f:w1:oops\n"
    data, log = write("data", "".join(lines)), Log()
    whole = scores(model, data, on_error="skip")
    monkeypatch.setattr(scoring, "SCORES_AT_ONCE", 9 * 8)
    np.testing.assert_array_equal(scores(model, data, log, on_error="skip", threads=2), whole)
    assert log.warnings[0].startswith("skipped data:42: the value is not a number")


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
    result, peak = with_peak_memory(*words.split(), "--max-memory", "100M", cwd=demanding)
    assert result.returncode == status, result.stderr
    assert not status or "--max-memory" in result.stderr
    assert peak <= 100 << 20


def test_a_model_beyond_the_limit_is_refused_unless_it_is_mapped():
    ffm("train", "-k", 1024, "-t", 1, TRAIN, "model")
    assert "--mmap" in refusal("predict", "--max-memory", "2M", TRAIN, "model")
    for flags in (["2M", "--mmap"], ["3M"]):  # the accumulators stay on the disk
        result = ffm("predict", "--max-memory", *flags, TRAIN, "model")
        assert result.stdout == ffm("predict", TRAIN, "model").stdout


def test_a_model_that_cannot_fit_is_refused_before_allocating():
    data = write("wide", "".join(f"{at % 2} {at}:{at}:1\n" for at in range(60_000)))
    message = refusal("train", "-k", 1024, data, "model")
    assert "14,745,603,840,000 bytes" in message
    assert "--model fm" in message


def test_sizes():
    assert [parse_size(text) for text in ("1.5G", "512mb", "2 KiB", "9")] == [
        3 << 29,
        1 << 29,
        2048,
        9,
    ]
    with pytest.raises(OptionError):
        parse_size("1,5G")


def test_a_parent_groups_limit_counts(tmp_path):
    files = {
        "proc/self/cgroup": "0::/jobs/one\n",
        "sys/fs/cgroup/jobs/one/memory.max": "max\n",
        "sys/fs/cgroup/jobs/memory.max": "1000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write(name, text)
    assert memory_limits(tmp_path) == [1000]
