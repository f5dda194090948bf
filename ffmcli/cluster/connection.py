"""Joins a cluster or starts one, and passes on what its workers have to say."""

import contextlib
import logging
import os
import re
import signal
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import dask.config
import distributed

from ffmcli.core.errors import DataError, FfmError, OptionError, quoted
from ffmcli.core.events import Listener
from ffmcli.core.options import Options
from ffmcli.core.store import temporary_space
from ffmcli.core.workers import usable_cores
from ffmcli.formats.inputs import STANDARD_STREAM, find_parts

MOST_LOCAL_WORKERS = 256
CONNECT_SECONDS, WORKER_SECONDS = 10, 120
WORKER_MEMORY_SHARE = 0.5  # Dask spills from 0.6 of a worker's limit, and pauses it at 0.8


@dataclass
class Report(Listener):
    """A task's result. An error of the user's is a result too, so that Dask logs no traceback."""

    value: Any = None
    error: Exception | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, work: Callable[[Listener], Any]) -> "Report":
        report = cls()
        try:
            report.value = work(report)
        except (FfmError, OSError, MemoryError) as error:
            report.error = error
        return report

    def note(self, message: str) -> None:
        self.notes.append(message)

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def told_to(self, listener: Listener) -> Any:
        """Pass on the messages; return the value, or raise the error."""
        for message in self.notes:
            listener.note(message)
        for message in self.warnings:
            listener.warn(message)
        if self.error:
            raise self.error
        return self.value


def shared_parts(argument: str) -> list[str]:
    """Workers have other working directories, and none of this process's pipes."""
    parts = find_parts(argument)
    for part in parts:
        if part == STANDARD_STREAM or not os.path.isfile(part) or part.startswith("/dev/"):
            raise OptionError(f"a cluster's workers read files, and {part} is a pipe or device")
    return [os.path.abspath(part) for part in parts]


def on_this_worker(options: Options, parts: list[str]) -> Options:
    for part in parts:
        if not os.path.exists(part):
            raise DataError(f"a worker cannot see {part}; all machines need it at that path")
    worker = distributed.get_worker()
    allowed = int((worker.memory_manager.memory_limit or 0) * WORKER_MEMORY_SHARE)
    return options.updated(
        threads=options.threads or worker.state.nthreads,
        max_memory=options.max_memory or allowed or None,
    )


def live_workers(client: Any) -> list[str]:
    return sorted(client.nthreads())


def wait_for_a_worker(client: Any, listener: Listener) -> None:
    if not live_workers(client):
        listener.note("waiting for a worker")
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise FfmError(f"the cluster has had no worker for {WORKER_SECONDS} seconds") from None


@contextlib.contextmanager
def local_cluster(count: int, folder: str | None) -> Iterator[Any]:
    with temporary_space(folder):
        scratch = tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True)
    settings = {"temporary-directory": scratch.name, "distributed.worker.profile.enabled": False}
    with scratch, dask.config.set(settings):
        cluster = distributed.LocalCluster(
            n_workers=count, threads_per_worker=max(usable_cores() // count, 1), processes=True,
            host="127.0.0.1", dashboard_address="127.0.0.1:0", memory_limit=0,
            scheduler_kwargs={"dashboard": False}, silence_logs=logging.CRITICAL,
            preload=["ffmcli.cluster.connection"],
        )  # fmt: skip
        with cluster:
            try:
                yield cluster
            except BaseException:
                # Closing would wait for the tasks that are running.
                for nanny in cluster.workers.values():
                    nanny.status = distributed.Status.closing_gracefully  # so that none restarts
                    with contextlib.suppress(OSError, TypeError):
                        os.kill(nanny.pid, signal.SIGTERM)
                raise


def dask_setup(_worker: object) -> None:
    """Dask runs this in each local worker. Ctrl-C reaches them all, and the client answers it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextlib.contextmanager
def connect(cluster: Any, options: Options, listener: Listener) -> Iterator[tuple[Any, Options]]:
    """`cluster` is a client, an address or local:N. Yields a client, and the workers' options."""
    with contextlib.ExitStack() as cleanup:
        if isinstance(cluster, str) and re.fullmatch(r"local(:.*)?", cluster):
            count = int(cluster[6:]) if re.fullmatch("[0-9]{1,9}", cluster[6:]) else 0
            if not 1 <= count <= MOST_LOCAL_WORKERS:
                raise OptionError(f"--cluster local:N takes 1 to {MOST_LOCAL_WORKERS} workers")
            options = options.updated(
                max_memory=options.max_memory or options.budget.limit // count
            )
            cluster = cleanup.enter_context(local_cluster(count, options.tmp_dir))
        client = cluster
        if not isinstance(cluster, distributed.Client):
            try:
                client = distributed.Client(cluster, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, RuntimeError) as error:
                raise FfmError(
                    f"cannot join the cluster at {quoted(str(cluster))}: {error}"
                ) from None
            cleanup.enter_context(client)
        wait_for_a_worker(client, listener)
        check_releases(client)
        if options.encoding_from:
            options = replace(options, encoding_from=os.path.abspath(options.encoding_from))
        try:
            yield client, options
        except Exception as error:
            if isinstance(error, FfmError) or not scheduler_is_gone(client, error):
                raise
            raise FfmError("lost the connection to the cluster's scheduler") from error


def scheduler_is_gone(client: Any, error: Exception) -> bool:
    return client.status != "running" or isinstance(error, distributed.comm.CommClosedError)


def check_releases(client: Any) -> None:
    def release() -> str:  # local, so that it travels whole to a worker without ffmcli
        import ffmcli

        return ffmcli.__version__

    for address, theirs in client.run(release, on_error="return").items():
        if theirs != release() and not isinstance(theirs, OSError):
            has = f"ffmcli {theirs}" if isinstance(theirs, str) else "no working ffmcli"
            raise FfmError(
                f"worker {address} has {has}; install ffmcli {release()} on every worker"
            )
