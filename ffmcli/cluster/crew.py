"""Keeps each shard on a worker, calls its methods there, and notices when a worker is gone."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, TypeVar

import distributed

from ffmcli.cluster.connection import Report, live_workers, wait_for_a_worker
from ffmcli.cluster.shard import Assignment, Shard, ShardLost
from ffmcli.core.errors import FfmError
from ffmcli.core.events import Listener

Result = TypeVar("Result")

MOST_LOSSES = 4  # in one step
POLL_SECONDS, FETCH_SECONDS = 0.2, 5
RESTART_SECONDS = 5  # a nanny brings a worker back in about this time


class WorkerLost(Exception):
    pass


def call(method: Callable[..., Any], attempt: int, shard: Shard, *sent: Any) -> Any:
    """Tasks of an attempt that was given up may still be running or queued."""
    with shard.lock:
        if attempt < shard.attempt:
            raise ShardLost
        shard.attempt = attempt
        return method(shard, *sent)


def reported(method: Callable[..., Any], shard: Shard, *sent: Any) -> Report:
    def work(listener: Listener) -> Any:
        shard.listener = listener
        return method(shard, *sent)

    return Report.of(work)


class Crew:
    """A shard is a task's result, so Dask frees it when the client ends, however it ends."""

    def __init__(self, client: Any, assignments: Sequence[Assignment], listener: Listener) -> None:
        self.client, self.assignments, self.listener = client, assignments, listener
        self.everyone = range(len(assignments))
        self.homes: dict[int, str] = {}
        self.shards: dict[int, Any] = {}
        self.attempt = 0
        self.said: set[str] = set()
        self.settle()

    def settle(self) -> None:
        """Give each shard without a home a fresh start, on the worker that has the fewest."""
        self.attempt += 1
        deadline = time.monotonic() + RESTART_SECONDS
        while len(workers := live_workers(self.client)) < len(self.assignments):
            if time.monotonic() > deadline and workers:
                break
            wait_for_a_worker(self.client, self.listener)
            time.sleep(POLL_SECONDS)
        self.homes = {number: home for number, home in self.homes.items() if home in workers}
        for number in sorted(set(self.everyone) - set(self.homes)):
            self.homes[number] = min(workers, key=Counter(self.homes.values()).__getitem__)
            self.shards[number] = self.beside(number, partial(Shard, self.assignments[number]))

    def persist(self, step: Callable[[], Result], mend: Callable[[], object] = tuple) -> Result:
        """Repeat `step` after a loss, once `mend` has restored what it needs."""
        for losses in range(MOST_LOSSES):
            with contextlib.suppress(WorkerLost):
                if losses:
                    self.listener.warn("lost a worker; another takes over its parts")
                    self.settle()
                    mend()
                return step()
        raise FfmError(
            f"workers were lost {MOST_LOSSES} times in one step; if they run out of memory, set "
            "--max-memory to what each may use"
        )

    def beside(self, number: int, function: Callable[..., Any], *futures: Any) -> Any:
        return self.client.submit(function, *futures, workers=[self.homes[number]], pure=False)

    def task(self, number: int, method: Callable[..., Any], *futures: Any) -> Any:
        """A future of `method(shard, ...)`, whose value stays on the workers."""
        return self.beside(
            number, partial(call, method, self.attempt), self.shards[number], *futures
        )

    def ask(self, numbers: Iterable[int], method: Callable[..., Any], *futures: Any) -> list[Any]:
        """Futures for `answer`."""
        return [self.task(number, partial(reported, method), *futures) for number in numbers]

    def send(self, value: object) -> Any:
        """A future of something large, which then travels from worker to worker."""
        try:
            return self.client.scatter([value], hash=False, direct=False)[0]
        except OSError as error:
            raise WorkerLost from error

    def answer(self, future: Any) -> Any:
        """Wait for a report, say what is new in it, and return its value."""
        patience = FETCH_SECONDS
        while True:
            try:
                future.exception(POLL_SECONDS)  # only waits
                report: Report = future.result(patience)
                break
            except (TimeoutError, distributed.TimeoutError):
                if not set(self.homes.values()) <= set(live_workers(self.client)):
                    raise WorkerLost from None
                patience *= 1 + future.done()
            except (ShardLost, CancelledError, distributed.KilledWorker) as error:
                raise WorkerLost from error
        # A shard that is read again says it all again.
        report.warnings = [message for message in report.warnings if message not in self.said]
        self.said.update(report.warnings)
        return report.told_to(self.listener)

    def run(self, numbers: Iterable[int], method: Callable[..., Any], *futures: Any) -> list[Any]:
        return [self.answer(future) for future in self.ask(numbers, method, *futures)]

    def close(self) -> None:
        for shard in self.shards.values():
            shard.release()
