"""Keeps each shard on a worker, calls its methods there, and notices when a worker is gone."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from ffmcli.cluster.connection import Report
from ffmcli.cluster.shard import Assignment, Shard, ShardLost
from ffmcli.cluster.watching import MOST_LOSSES, POLL_SECONDS, TASK_LOST, WatchedClient, WorkerLost
from ffmcli.core.errors import FfmError
from ffmcli.core.events import Listener

Result = TypeVar("Result")

FAILED = ("cancelled", "error")  # states of a future
RESTART_SECONDS = 5  # a nanny brings a worker back in about this time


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

    def __init__(
        self, client: WatchedClient, assignments: Sequence[Assignment], listener: Listener
    ) -> None:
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
        client, deadline = self.client, time.monotonic() + RESTART_SECONDS
        client.refresh()
        self.drop_lost_shards()
        while len(client.alive) < len(self.assignments) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            client.refresh()
            self.drop_lost_shards()
        for number in sorted(set(self.everyone) - set(self.homes)):
            if not client.ready:
                client.wait_for_a_worker()
            self.homes[number] = min(client.ready, key=Counter(self.homes.values()).__getitem__)
            self.shards[number] = self.beside(number, partial(Shard, self.assignments[number]))

    def drop_lost_shards(self) -> None:
        """A shard cannot be moved, so its worker cannot finish retiring until it is dropped."""
        for number, home in list(self.homes.items()):
            if home not in self.client.alive or self.shards[number].status in FAILED:
                del self.homes[number]
                self.shards.pop(number).cancel()  # and with it the tasks that wait for it

    def persist(self, step: Callable[[], Result], mend: Callable[[], object] = tuple) -> Result:
        """Repeat `step` after a loss, once `mend` has restored what it needs."""
        losses = retirements = 0
        # A scale-down may take the workers one by one.
        while losses < MOST_LOSSES and retirements < MOST_LOSSES + len(self.everyone):
            try:
                if losses or retirements:
                    self.listener.warn("lost a worker; another takes over its parts")
                    self.settle()
                    mend()
                return step()
            except (WorkerLost, ShardLost, *TASK_LOST):
                if self.client.retiring.intersection(self.homes.values()) - self.client.alive:
                    retirements += 1
                else:
                    losses += 1
        if losses < MOST_LOSSES:
            raise FfmError(
                f"workers were retired {retirements} times in one step; give them a longer "
                "--lifetime, and stagger it"
            )
        raise FfmError(
            f"workers were lost {MOST_LOSSES} times in one step; if they run out of memory, set "
            "--max-memory to what each may use"
        )

    def beside(self, number: int, function: Callable[..., Any], *futures: Any) -> Any:
        return self.client.dask.submit(function, *futures, workers=[self.homes[number]], pure=False)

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
        homes = sorted(set(self.homes.values()))
        request = self.client.dask.scatter(
            [value], homes, hash=False, direct=False, asynchronous=True
        )
        try:
            return self.client.wait(request, homes)[0]
        except KeyError as error:  # the scheduler no longer knows one of the addresses
            raise WorkerLost from error

    def answer(self, future: Any) -> Any:
        """Wait for a report, say what is new in it, and return its value."""
        report: Report = self.client.result(future, self.homes.values())
        # A shard that is read again says it all again.
        report.warnings = [message for message in report.warnings if message not in self.said]
        self.said.update(report.warnings)
        return report.told_to(self.listener)

    def run(self, numbers: Iterable[int], method: Callable[..., Any], *futures: Any) -> list[Any]:
        return [self.answer(future) for future in self.ask(numbers, method, *futures)]

    def close(self) -> None:
        for shard in self.shards.values():
            shard.release()
