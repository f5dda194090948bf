"""Scores part files on a cluster, into a folder with a file for each."""

import contextlib
import math
import os
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ffmcli.cluster.connection import Report, connect, on_this_worker, shared_parts
from ffmcli.cluster.watching import MOST_LOSSES, POLL_SECONDS, WatchedClient, WorkerLost
from ffmcli.data import output_kinds
from ffmcli.data.checks import check_any_good
from ffmcli.data.paths import check_holds
from ffmcli.data.reader import Reader
from ffmcli.io.inputs import is_data_part
from ffmcli.io.outputs import check_output, is_stream, open_output, write_errors
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.model_io.model_file import load_model
from ffmcli.options.options import Options
from ffmcli.options.rules import check_for_model
from ffmcli.scoring.predicting import ScoreTotals, Scoring
from ffmcli.scoring.writing import Output, write_output
from ffmcli.util.errors import FfmError, ModelError, OptionError
from ffmcli.util.listeners import Listener

MARKER = "_SUCCESS"
DISPATCH_SECONDS = 0.005


@dataclass(frozen=True)
class PredictionJob:
    model_path: str
    options: Options
    output: Output


def version_of(path: str) -> tuple[int, int]:
    return os.stat(path).st_size, os.stat(path).st_mtime_ns


def score_part(
    job: PredictionJob,
    version: tuple[int, int],
    part: str,
    out: str,
    final: str,
    listener: Listener,
) -> ScoreTotals:
    """Write to `out`, which the client will rename to `final`."""
    options = on_this_worker(job.options, [part, job.model_path, os.path.dirname(out)])
    memory = options.new_ledger()
    model = load_for_scoring(job.model_path, memory, mapped=True)  # tasks share its pages
    check_for_model(options, model)
    scoring = Scoring(
        model, options, listener, reports_unseen=False, memory=memory, most_all_bad=math.inf
    )
    source = Reader(options, listener, model, memory=memory).open_to_score(part)
    with open_output(out, like=final):
        pass  # an empty file, whose permissions the predictions inherit
    write_output(scoring, source, out, job.output)
    if version_of(job.model_path) != version:
        raise ModelError(f"{job.model_path} was replaced while the cluster was predicting")
    return scoring.totals


def output_names(parts: list[str], suffix: str, folder: Path) -> list[Path]:
    """Each part's path below the parts' common folder, plus the suffix."""
    common = os.path.commonpath([os.path.dirname(part) for part in parts])
    names = [Path(os.path.relpath(part, common) + suffix) for part in parts]
    if folder.exists() and not folder.is_dir():
        raise OptionError(f"a cluster writes a folder, and {folder} is a file")
    present = {path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir()}
    if others := sorted(filter(is_data_part, present - set(names))):
        raise FfmError(
            f"{folder} holds {others[0]}, which would pass for one of the predictions; "
            "name an empty folder"
        )
    return names


def protect_inputs(outputs: Iterable[Path], inputs: Iterable[str | None]) -> None:
    """By inode, so that no link hides a clash. `check_output` would compare every pair."""

    def identity(path: str | Path) -> tuple[int, int]:
        status = os.stat(path)
        return status.st_dev, status.st_ino

    read = {identity(path): path for path in inputs if path and os.path.exists(path)}
    for path in filter(os.path.exists, outputs):
        if name := read.get(identity(path)):
            raise FfmError(f"cannot write {path}: it is also an input ({name})")


def predict_on(
    cluster: Any, data: str, job: PredictionJob, out: str, listener: Listener
) -> dict[str, float]:
    """Return the loss, if the rows have labels. The folder changes only once all is scored."""
    if is_stream(out):
        raise OptionError("a cluster writes a file for each part, so name a folder as OUT")
    kind = job.output.kind(load_model(job.model_path, mapped=True))  # this reports a bad model once
    parts, (model_path,), folder = shared_parts(data), shared_parts(job.model_path), Path(out)
    names = output_names(parts, ".csv" if job.output.keep else ".out", folder)
    outputs = [folder / name for name in (*names, Path(MARKER))]
    protect_inputs(outputs, [*parts, model_path, *job.options.input_paths])
    for path in filter(os.path.exists, map(str, outputs)):
        check_output(path, ())
        check_holds(path, output_kinds.MARKER if path == str(folder / MARKER) else kind)
    with write_errors(out):
        folder.mkdir(exist_ok=True)
        staging = tempfile.TemporaryDirectory(".partial", ".", folder, ignore_cleanup_errors=True)
    with staging, connect(cluster, job.options, listener) as (client, options):
        os.chmod(staging.name, folder.stat().st_mode)  # the workers may be another user's
        job = replace(job, model_path=model_path, options=options)
        staged = [os.path.abspath(f"{staging.name}/{number}.csv") for number in range(len(parts))]
        score = partial(score_part, job, version_of(model_path))
        tasks = [
            partial(Report.of, partial(score, part, path, os.path.abspath(folder / name)))
            for part, path, name in zip(parts, staged, names, strict=True)
        ]
        with contextlib.closing(run_tasks(client, tasks, listener)) as reports:
            total = add_reports(reports, listener)
        check_any_good(data, total.rows, total.skipped)
        total.check_knows_some(data)
        (folder / MARKER).unlink(missing_ok=True)
        for path, name in zip(staged, names, strict=True):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(path, folder / name)
        (folder / MARKER).touch()
    total.report_unseen(listener)
    total.report_rows(listener)
    return total.values()


def run_tasks(
    client: WatchedClient, tasks: Sequence[Callable[[], Report]], listener: Listener
) -> Generator[Report, None, None]:
    """Yield the reports in order. Left to Dask, a task could stay with a stalled worker."""
    waiting, yielded, refreshed = deque(range(len(tasks))), 0, time.monotonic()
    running: dict[int, tuple[str, Any]] = {}
    reports: dict[int, Report] = {}
    losses: Counter[int] = Counter()
    try:
        while yielded < len(tasks):
            if not running and not client.ready:
                client.wait_for_a_worker()
            loads = Counter(worker for worker, _ in running.values())
            while waiting and (free := [w for w, most in client.ready.items() if loads[w] < most]):
                worker, number = min(free, key=loads.__getitem__), waiting.popleft()
                future = client.dask.submit(tasks[number], workers=[worker], pure=False)
                running[number] = worker, future
                loads[worker] += 1
            time.sleep(DISPATCH_SECONDS)
            if time.monotonic() > refreshed + POLL_SECONDS:
                client.refresh()
                refreshed = time.monotonic()
            lost = []
            for number, (worker, future) in list(running.items()):
                if worker in client.alive and not future.done():
                    continue
                with contextlib.suppress(WorkerLost):
                    if worker in client.alive:
                        reports[number] = client.result(future, [worker])
                running.pop(number)[1].release()
                if number not in reports:
                    lost.append(number)
            if lost:
                listener.warn("lost a worker; another takes over its parts")
                losses.update(lost)
                waiting.extend(lost)
                if max(losses.values()) >= MOST_LOSSES:
                    raise FfmError(
                        f"{MOST_LOSSES} workers were lost on one part; do they run out of memory, "
                        "or have too short a --lifetime?"
                    )
            while yielded in reports:
                yield reports.pop(yielded)
                yielded += 1
    finally:
        for _, future in running.values():
            future.release()


def add_reports(reports: Iterable[Report], listener: Listener) -> ScoreTotals:
    totals: list[ScoreTotals] = []
    for report in reports:
        totals.append(report.replay(listener))
        listener.progress("scoring", sum(each.rows for each in totals), None)
    for other in totals[1:]:
        totals[0].merge(other)
    return totals[0]
