"""Keeps each shard on a worker, calls its methods there, and notices when a worker is gone."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from ffmcli.cluster.connection import Report
from ffmcli.cluster.shard import Assignment, Shard, ShardLost
from ffmcli.cluster.watching import MOST_LOSSES, POLL_SECONDS, TASK_LOST, WatchedClient, WorkerLost
from ffmcli.util.errors import FfmError
from ffmcli.util.listeners import Listener

Result = TypeVar("Result")

FAILED = ("cancelled", "error")  # states of a future
RESTART_SECONDS = 5  # a nanny brings a worker back in about this time


class ShardPool:
    """A shard is a task's result, so Dask frees it when the client ends, however it ends."""

    def __init__(
        self, client: WatchedClient, assignments: Sequence[Assignment], listener: Listener
    ) -> None:
        self.client, self.assignments, self.listener = client, assignments, listener
        self.numbers = range(len(assignments))
        self.workers_of: dict[int, str] = {}
        self.shards: dict[int, Any] = {}
        self.attempt = 0
        self.warned: set[str] = set()
        self.place_shards()

    def place_shards(self) -> None:
        """Start each shard that has no worker anew, on the worker with the fewest shards."""
        self.attempt += 1
        client, deadline = self.client, time.monotonic() + RESTART_SECONDS
        client.refresh()
        self.drop_lost_shards()
        while len(client.alive) < len(self.assignments) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            client.refresh()
            self.drop_lost_shards()
        for number in sorted(set(self.numbers) - set(self.workers_of)):
            if not client.ready:
                client.wait_for_a_worker()
            self.workers_of[number] = min(
                client.ready, key=Counter(self.workers_of.values()).__getitem__
            )
            self.shards[number] = self.submit(number, partial(Shard, self.assignments[number]))

    def drop_lost_shards(self) -> None:
        """A shard cannot be moved, so its worker cannot finish retiring until it is dropped."""
        for number, worker in list(self.workers_of.items()):
            if worker not in self.client.alive or self.shards[number].status in FAILED:
                del self.workers_of[number]
                self.shards.pop(number).cancel()  # and with it the tasks that wait for it

    def retry(self, step: Callable[[], Result], recover: Callable[[], object] = tuple) -> Result:
        """Repeat `step` after a loss, once `recover` has restored what it needs."""
        losses = retirements = 0
        # A scale-down may take the workers one by one.
        while losses < MOST_LOSSES and retirements < MOST_LOSSES + len(self.numbers):
            try:
                if losses or retirements:
                    self.listener.warn("lost a worker; another takes over its parts")
                    self.place_shards()
                    recover()
                return step()
            except (WorkerLost, ShardLost, *TASK_LOST):
                if self.client.retiring.intersection(self.workers_of.values()) - self.client.alive:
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

    def submit(self, number: int, function: Callable[..., Any], *futures: Any) -> Any:
        return self.client.dask.submit(
            function, *futures, workers=[self.workers_of[number]], pure=False
        )

    def task(self, number: int, method: Callable[..., Any], *futures: Any) -> Any:
        """A future of `method(shard, ...)`, whose value stays on the workers."""
        call = partial(Shard.call, method=method, attempt=self.attempt)
        return self.submit(number, call, self.shards[number], *futures)

    def ask(self, numbers: Iterable[int], method: Callable[..., Any], *futures: Any) -> list[Any]:
        """Futures for `answer`."""
        return [self.task(each, partial(Shard.report, method=method), *futures) for each in numbers]

    def send(self, value: object) -> Any:
        """A future of something large, which then travels from worker to worker."""
        workers = sorted(set(self.workers_of.values()))
        request = self.client.dask.scatter(
            [value], workers, hash=False, direct=False, asynchronous=True
        )
        try:
            return self.client.wait(request, workers)[0]
        except KeyError as error:  # the scheduler no longer knows one of the addresses
            raise WorkerLost from error

    def answer(self, future: Any) -> Any:
        """Wait for a report, pass on its new warnings, and return its value."""
        report: Report = self.client.result(future, self.workers_of.values())
        # A shard that is read again repeats its warnings.
        new = [message for message in report.warnings if message not in self.warned]
        self.warned.update(new)
        return replace(report, warnings=new).replay(self.listener)

    def run(self, numbers: Iterable[int], method: Callable[..., Any], *futures: Any) -> list[Any]:
        return [self.answer(future) for future in self.ask(numbers, method, *futures)]

    def merged(self, method: Callable[..., Result]) -> Result:
        """All shards' results, added to the first by its `merge`, one at a time."""
        first, *others = self.ask(self.numbers, method)
        total = self.answer(first)
        for future in others:
            total.merge(self.answer(future))
        return cast(Result, total)

    def close(self) -> None:
        for shard in self.shards.values():
            shard.release()
