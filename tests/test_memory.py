"""Rows beyond the memory limit, and models that cannot fit."""

import os

import numpy as np
import pytest
from helpers import SAMPLES, Log, fit, log_loss, refusal, start, write
from hypothesis import given
from hypothesis import strategies as st

from ffmcli.core.errors import OptionError
from ffmcli.core.cgroups import memory_limits
from ffmcli.core.memory import parse_size
from ffmcli.core.rows import Block
from ffmcli.core.store import RowStore
from ffmcli.native import packing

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


def test_the_best_epoch_goes_to_disk_when_memory_is_short():
    options = {"factors": 1024, "auto_stop": True, "epochs": 20, "norm": False, "patience": 1}
    roomy, tight = (fit(TRAIN, **options, max_memory=size) for size in ("1G", "10M"))
    assert tight.epochs < 20
    assert np.array_equal(tight.weights.vectors, roomy.weights.vectors)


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
