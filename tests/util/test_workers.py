"""Results come from the worker threads in order, and errors with them."""

import threading

import pytest

from ffmcli.util.workers import ordered_map

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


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
