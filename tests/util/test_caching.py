import threading
from concurrent.futures import ThreadPoolExecutor

from ffmcli.util.caching import cached_property


def test_instances_do_not_wait_for_each_other_and_compute_once():
    both = threading.Barrier(2, timeout=10)

    class Arrival:
        @cached_property
        def place(self):
            return both.wait()

    arrivals = Arrival(), Arrival()
    with ThreadPoolExecutor(2) as pool:
        places = list(pool.map(lambda each: each.place, arrivals))
    assert sorted(places) == [0, 1]
    assert [each.place for each in arrivals] == places
