"""Joins a cluster or starts one, and passes on what its workers have to say."""

import contextlib
import logging
import os
import re
import signal
import ssl
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from typing import Any

import dask.config
import distributed

from ffmcli.cluster.watching import MOST_LOSSES, SCHEDULER_LOST, TIMEOUTS, WatchedClient, WorkerLost
from ffmcli.io.inputs import STANDARD_STREAM, find_parts
from ffmcli.options.options import Options
from ffmcli.util.errors import DataError, FfmError, OptionError, printable, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.temporary import temporary_space
from ffmcli.util.workers import usable_cores

MOST_LOCAL_WORKERS = 256
CONNECT_SECONDS, CLOSE_SECONDS = 10, 5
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

    def replay(self, listener: Listener) -> Any:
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


def live_workers(client: WatchedClient) -> list[str]:
    """Those that take tasks; at least one."""
    client.wait_for_a_worker()
    return list(client.ready)


@contextlib.contextmanager
def local_cluster(count: int, folder: str | None) -> Iterator[Any]:
    with temporary_space(folder):
        scratch = tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True)
    settings = {"temporary-directory": scratch.name, "distributed.worker.profile.enabled": False}
    with scratch, dask.config.set(settings):
        try:
            cluster = distributed.LocalCluster(
                n_workers=count,
                threads_per_worker=max(usable_cores() // count, 1),
                processes=True,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                memory_limit=0,
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
                preload=["ffmcli.cluster.connection"],
            )
        except (OSError, RuntimeError, *TIMEOUTS) as error:
            cause = printable(str(first_cause(error)) or "it timed out")
            raise FfmError(f"cannot start a local cluster: {cause}") from None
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


def check_tls(address: str) -> None:
    """Dask's own errors name neither the setting nor the file."""
    try:
        security = distributed.Security()
        files = security.get_tls_config_for_role("client")
        if files["ca_file"] and files["cert"]:  # otherwise Dask reads none
            for path in filter(None, (files["ca_file"], files["cert"], files["key"])):
                if "\n" not in path:  # a setting may also hold the text itself
                    open(path, "rb").close()
        context = security.get_connection_args("client")["ssl_context"]
    except (OSError, ValueError) as error:
        raise FfmError(
            f"cannot load the TLS certificates in Dask's configuration: {error}"
        ) from None
    if not context and (address.startswith("tls://") or security.require_encryption):
        raise FfmError(
            "TLS needs certificates: set ca-file, client.cert and client.key under "
            "distributed.comm.tls in Dask's configuration"
        )


def join(cluster: Any) -> Any:
    """In a thread, since Dask's time-out misses a server that accepts and then says nothing."""
    address = str(getattr(cluster, "scheduler_address", cluster))
    joined: Future[Any] = Future()

    def attempt() -> None:
        # Made in two steps, to close one that fails halfway. Its finalizer would hang at exit.
        client = distributed.Client.__new__(distributed.Client)
        try:
            client.__init__(cluster, timeout=CONNECT_SECONDS, set_as_default=False)
            joined.set_result(client)
        except Exception as error:  # of any kind, if what answers is no scheduler
            with contextlib.suppress(Exception):
                client.close(CLOSE_SECONDS)
            joined.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    if not wait([joined], 1.5 * CONNECT_SECONDS).done:
        joined.add_done_callback(lambda late: None if late.exception() else leave(late.result()))
        cause = "it does not answer"
    elif error := joined.exception():
        cause = why_not_joined(error, address)
    else:
        return joined.result()
    raise FfmError(f"cannot join the cluster at {quoted(address)}: {cause}")


def first_cause(error: BaseException) -> BaseException:
    """Dask wraps a TLS fault, or retries it and reports a time-out."""
    return first_cause(error.__cause__) if isinstance(error.__cause__, Exception) else error


def why_not_joined(error: BaseException, address: str) -> str:
    first = first_cause(error)
    if isinstance(first, ssl.SSLError):
        reason = getattr(first, "verify_message", None) or getattr(first, "reason", None) or first
        return f"TLS failed ({reason}); does the scheduler use TLS, with the same CA?"
    if "cannot convert to SSL" in str(first):  # Tornado's words, if plain text came first
        return "it answered in plain text; does the scheduler use TLS?"
    if isinstance(first, TIMEOUTS):
        return "it does not answer"
    if isinstance(error, distributed.comm.CommClosedError) or isinstance(
        first, ConnectionResetError
    ):
        if address.startswith("tls://"):
            return "it hung up; does the scheduler use TLS, with the same CA?"
        return "it hung up; if the scheduler uses TLS, use a tls:// address"
    return printable(str(first) or "what answers there is no Dask scheduler")


def leave(client: Any) -> None:
    with contextlib.suppress(OSError, *TIMEOUTS):  # the scheduler may be gone
        client.close(CLOSE_SECONDS)


@contextlib.contextmanager
def connect(
    cluster: Any, options: Options, listener: Listener
) -> Iterator[tuple[WatchedClient, Options]]:
    """`cluster` is a client, an address or local:N. Yields a client, and the workers' options."""
    with contextlib.ExitStack() as cleanup:
        if isinstance(cluster, str):
            check_tls(cluster)
        if isinstance(cluster, str) and re.fullmatch(r"local(:.*)?", cluster):
            count = int(cluster[6:]) if re.fullmatch("[0-9]{1,9}", cluster[6:]) else 0
            if not 1 <= count <= MOST_LOCAL_WORKERS:
                raise OptionError(f"--cluster local:N takes 1 to {MOST_LOCAL_WORKERS} workers")
            options = options.updated(
                max_memory=options.max_memory or options.memory_limit // count
            )
            cluster = cleanup.enter_context(local_cluster(count, options.tmp_dir))
        client = cluster
        if not isinstance(cluster, distributed.Client):
            client = join(cluster)
            cleanup.callback(leave, client)
        if options.encoding_from:
            options = replace(options, encoding_from=os.path.abspath(options.encoding_from))
        joins = (
            replace(each, table=os.path.abspath(each.path)) if each.path else each
            for each in options.join
        )
        options = replace(options, join=tuple(joins))
        try:
            watched = WatchedClient(client, listener)
            check_releases(watched)
            yield watched, options
        except Exception as error:
            if isinstance(error, FfmError) or not scheduler_is_gone(client, error):
                raise
            raise FfmError(SCHEDULER_LOST) from error


def scheduler_is_gone(client: Any, error: Exception) -> bool:
    return client.status != "running" or isinstance(error, distributed.comm.CommClosedError)


def check_releases(client: WatchedClient) -> None:
    def release() -> str:  # local, so that it travels whole to a worker without ffmcli
        import ffmcli

        return ffmcli.__version__

    for _ in range(MOST_LOSSES):
        workers = live_workers(client)
        request = client.dask.run(release, workers=workers, on_error="return", asynchronous=True)
        with contextlib.suppress(WorkerLost):
            answers = client.wait(request, workers)
            break
    else:
        raise FfmError(f"workers were lost {MOST_LOSSES} times before the work began")
    for address, version in answers.items():
        if version != release() and not isinstance(version, (OSError, *TIMEOUTS)):
            has = f"ffmcli {version}" if isinstance(version, str) else "no working ffmcli"
            raise FfmError(
                f"worker {address} has {has}; install ffmcli {release()} on every worker"
            )
