"""Many threads must learn what one does."""

import threading

import numpy as np
import pytest
from scipy import sparse

import ffmcli
from ffmcli.core import cgroups
from ffmcli.core.workers import ordered_map
from ffmcli.training import concurrency, engine

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


def skewed(task, values, rows=24_000, fields=6):
    random = np.random.default_rng(0)
    ids = (random.zipf(1.3, (rows, fields)) - 1) % values + np.arange(fields) * values
    target = random.normal(size=fields * values)[ids].mean(axis=1) + random.normal(0, 0.2, rows)
    if task != "regression":
        target = np.digitize(target, np.quantile(target, [0.5] if task == "binary" else [0.3, 0.7]))
    matrix = sparse.csr_array((np.ones(ids.size), ids.ravel(), np.arange(rows + 1) * fields))
    matrix.resize(rows, fields * values)
    return {"data": matrix, "labels": target, "fields": np.repeat(np.arange(fields), values)}


def losses(data, **options):
    history = ffmcli.train(**data, epochs=2, valid_fraction=0.2, **options).history
    return [epoch.get("valid_rmse") or epoch["valid_logloss"] for epoch in history]


@pytest.fixture
def thread_counts(monkeypatch):
    """Even small data gets all the threads that are safe. Lists how many each stretch had."""
    counts = []

    def counting(work, items, threads):
        counts.append(threads)
        return ordered_map(work, items, threads)

    monkeypatch.setattr(engine, "THREAD_NANOSECONDS", 1)
    monkeypatch.setattr(engine, "ordered_map", counting)
    return counts


CASES = [
    ("regression", {}),
    ("regression", {"model": "fm", "factors": 64}),
    ("regression", {"model": "linear", "optimizer": "sgd", "learning_rate": 0.02}),
    ("binary", {"norm": False, "accumulators": "feature", "average": True}),
    ("multiclass", {"model": "fm", "min_count": 3}),
]


@pytest.mark.parametrize("values", [4, 3000])
@pytest.mark.parametrize(("task", "options"), CASES)
def test_threads_stay_within_two_percent(thread_counts, monkeypatch, task, options, values):
    data = skewed(task, values)
    one = losses(data, task=task, threads=1, **options)
    for threads in (2, 64):
        assert losses(data, task=task, threads=threads, **options) == pytest.approx(one, rel=0.02)
    assert max(thread_counts) > 1

    # Few cores run few threads at once. Taking turns at every second row is what many cores do.
    slices = engine.Engine.slices
    monkeypatch.setattr(engine, "ordered_map", lambda work, items, _: map(work, items))
    monkeypatch.setattr(
        engine.Engine,
        "slices",
        lambda self, blocks, most: slices(self, blocks, 2 if isinstance(blocks, list) else most),
    )
    assert losses(data, task=task, threads=16, **options) == pytest.approx(one, rel=0.02)


def test_sixty_four_threads_really_run(thread_counts):
    data = skewed("binary", 3000)
    assert losses(data, threads=64) == pytest.approx(losses(data, threads=1), rel=0.02)
    assert max(thread_counts) == 64


def test_longer_steps_get_fewer_threads(thread_counts):
    data, most = skewed("regression", 4), []
    for rate in (0.001, 0.1):
        thread_counts.clear()
        ffmcli.train(
            **data, task="regression", model="linear", optimizer="sgd", learning_rate=rate,
            epochs=1, threads=64, max_memory="96M",
        )  # fmt: skip
        most.append(max(thread_counts))
    assert most[0] > 16
    assert most[1] < 4


def test_rarer_features_are_merged_sooner_or_not_copied():
    sharing = concurrency.Sharing.within(160, 4, np.array([2, 0.25, 0.04, 0.001]))
    assert (sharing.threads, sharing.bias_interval) == (4, 40)
    assert sharing.intervals.tolist() == [40, 20, 8]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_jobs_stop_iteration_is_an_error(threads):
    def work(number):
        return next(iter([])) if number == 4 else number

    results = []
    with pytest.raises(RuntimeError):
        results.extend(ordered_map(work, range(9), threads))
    assert results == [0, 1, 2, 3]


def test_workers_end_with_their_items():
    before = set(threading.enumerate())
    assert list(ordered_map(str, range(3), 8)) == ["0", "1", "2"]
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, [3]),
        ("3:cpu,cpuacct:/a\n2:cpuset:/", {"cpu,cpuacct/a/cpu.cfs_quota_us": "50000"}, [1]),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "400000"}, [4]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1"}, []),
    ],
)
def test_cpu_quotas(tmp_path, membership, files, quotas):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(membership + "\n")
    for name, text in files.items():
        path = tmp_path / "sys/fs/cgroup" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
        path.with_name("cpu.cfs_period_us").write_text("100000\n")
    assert cgroups.cpu_quotas(tmp_path) == quotas
