"""Many threads must learn what one does."""

import numpy as np
import pytest
from scipy import sparse

import ffmcli
from ffmcli.training import plan
from ffmcli.training.solvers import hogwild
from ffmcli.util.arrays import spans
from ffmcli.util.workers import ordered_map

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
    """Even small data gets all the threads that are safe. Lists how many learn at a time."""
    counts = []

    def counting(work, items, threads):
        counts.append(threads)
        return ordered_map(work, items, threads)

    monkeypatch.setattr(plan, "THREAD_NANOSECONDS", 1)
    monkeypatch.setattr(hogwild, "ordered_map", counting)
    return counts


CASES = [
    ("regression", {}),
    ("regression", {"model": "fm", "factors": 64}),
    ("regression", {"model": "linear", "solver": "sgd", "learning_rate": 0.02}),
    ("binary", {"norm": False, "accumulators": "feature", "average": True}),
    ("multiclass", {"model": "fm", "min_count": 3}),
    ("binary", {"precision": 16}),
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
    monkeypatch.setattr(hogwild, "ordered_map", lambda work, items, _: map(work, items))
    monkeypatch.setattr(hogwild.Hogwild, "slices", lambda _, block, __: spans(len(block), 2))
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
            **data, task="regression", model="linear", solver="sgd", learning_rate=rate,
            epochs=1, threads=64,
        )  # fmt: skip
        most.append(max(thread_counts))
    assert most[0] > 16
    assert most[1] < 4


def test_rarer_features_are_merged_after_more_rows_or_not_copied():
    sharing = hogwild.Sharing.within(160, 4, np.array([2, 0.3, 0.25, 0.04, 0.001]))
    assert (sharing.threads, sharing.interval) == (4, 40)
    assert sharing.due.tolist() == [2, 3, 4]  # after 40, 80 and 160 rows
