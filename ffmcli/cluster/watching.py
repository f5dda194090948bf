"""Waits on a cluster, and notices when a worker or the scheduler will never answer.

Dask's own blocking calls wait for ever on a process that is frozen, and a task that is tied to a
worker waits for ever once that worker is paused or retiring.
"""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Collection, Coroutine
from typing import Any

import dask.config
import dask.utils
import distributed

from ffmcli.util.errors import FfmError
from ffmcli.util.listeners import Listener

POLL_SECONDS, WORKER_SECONDS = 0.25, 120
MOST_LOSSES = 4  # of one piece of work
SCHEDULER_LOST = "lost the connection to the cluster's scheduler"
# Before Python 3.11, these are two classes.
TIMEOUTS = (TimeoutError, asyncio.TimeoutError)
# How Dask tells that a task went down with its worker, or with what it depends on.
TASK_LOST = (concurrent.futures.CancelledError, asyncio.CancelledError, distributed.KilledWorker)

Request = Coroutine[Any, Any, Any]


class WorkerLost(Exception):
    pass


def silence_seconds() -> float:
    """Dask's own setting for how long a connection may be unresponsive."""
    return float(dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp")))


class WatchedClient:
    """A Dask client, and the workers' states as of the last `refresh`."""

    def __init__(self, client: Any, listener: Listener) -> None:
        self.dask, self.listener = client, listener
        self.ready: dict[str, int] = {}  # the threads of each worker that starts tasks
        self.alive: set[str] = set()  # the ready workers, and those that may soon resume
        self.retiring: set[str] = set()  # all that were ever seen retiring
        self.activity: dict[str, tuple[float | None, float]] = {}  # last heartbeat, and since when

    def complete(self, request: Request, check: Callable[[int], None]) -> Any:
        """Run a request on the client's event loop. `check` gets the number of polls so far."""
        pending = asyncio.run_coroutine_threadsafe(request, self.dask.loop.asyncio_loop)
        try:
            polls = 0
            while not pending.done() and not concurrent.futures.wait([pending], POLL_SECONDS).done:
                check(polls := polls + 1)
            return pending.result()
        finally:
            pending.cancel()

    def refresh(self) -> None:
        limit = silence_seconds()

        def check(polls: int) -> None:  # not by the clock, which runs on after Ctrl-Z
            if polls * POLL_SECONDS > limit:
                raise FfmError(f"the cluster's scheduler has not answered for {limit:g} seconds")

        try:
            workers = self.complete(self.dask.scheduler.identity(), check)["workers"]
        except (OSError, *TIMEOUTS) as error:
            raise FfmError(SCHEDULER_LOST) from error
        now, before = time.monotonic(), self.activity
        self.ready, self.alive, self.activity = {}, set(), {}
        for address, worker in sorted(workers.items()):
            status = worker["status"]
            # A paused worker finishes the task that it has, which often frees its memory.
            working = status == "running" or worker["metrics"]["task_counts"].get("executing")
            beat = worker["last_seen"] if working else None
            last, since = before.get(address, (beat, now))
            since = since if beat == last else now
            self.activity[address] = beat, since
            if status == "closing_gracefully":
                self.retiring.add(address)
            elif now - since <= limit:
                self.alive.add(address)
                if status == "running":
                    self.ready[address] = worker["nthreads"]

    def wait_for_a_worker(self) -> None:
        self.refresh()
        if not self.ready:
            self.listener.note("waiting for a worker")
        deadline = time.monotonic() + WORKER_SECONDS
        while not self.ready:
            if time.monotonic() > deadline:
                raise FfmError(
                    f"the cluster has had no running worker for {WORKER_SECONDS} seconds"
                )
            time.sleep(POLL_SECONDS)
            self.refresh()

    def wait(self, request: Request, workers: Collection[str]) -> Any:
        """The result of a request, unless one of the workers that it needs is lost first."""

        def check(_polls: int) -> None:
            self.refresh()
            if not self.alive.issuperset(workers):
                raise WorkerLost

        try:
            return self.complete(request, check)
        except (OSError, *TIMEOUTS, *TASK_LOST) as error:
            self.refresh()  # in case it is the scheduler that is gone
            raise WorkerLost from error

    def result(self, future: Any, workers: Collection[str]) -> Any:
        return self.wait(self.dask.gather(future, asynchronous=True), workers)
