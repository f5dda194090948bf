"""Scores part files on a cluster, into a folder with a file for each."""

import os
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import distributed

from ffmcli.cluster.connection import Report, connect, on_this_worker, shared_parts
from ffmcli.core.errors import FfmError, ModelError, OptionError
from ffmcli.core.events import Listener
from ffmcli.core.options import Options
from ffmcli.formats.inputs import is_data_part
from ffmcli.formats.model_file import load_model
from ffmcli.formats.outputs import is_stream, naming
from ffmcli.formats.sources import Reader
from ffmcli.training.scoring import Scoring, Tally
from ffmcli.training.writing import Output, write_output

MARKER = "_SUCCESS"


@dataclass(frozen=True)
class Job:
    model_path: str
    options: Options
    output: Output


def version_of(path: str) -> tuple[int, int]:
    return os.stat(path).st_size, os.stat(path).st_mtime_ns


def score_part(
    job: Job, version: tuple[int, int], part: str, out: str, listener: Listener
) -> Tally:
    options = on_this_worker(job.options, [part, job.model_path, os.path.dirname(out)])
    model = load_model(job.model_path)
    if version_of(job.model_path) != version:
        raise ModelError(f"{job.model_path} was replaced while the cluster was predicting")
    scoring = Scoring(model, options, listener, reports_unseen=False)
    source = Reader(options, listener, model).open(part)
    write_output(scoring, source, out, job.output)
    return scoring.tally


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


def predict_on(cluster: Any, data: str, job: Job, out: str, listener: Listener) -> dict[str, float]:
    """Return the loss, if the rows have labels. The folder changes only once all is scored."""
    if is_stream(out):
        raise OptionError("a cluster writes a file for each part, so name a folder as OUT")
    load_model(job.model_path)  # its faults are best told here
    parts, (model_path,), folder = shared_parts(data), shared_parts(job.model_path), Path(out)
    names = output_names(parts, ".csv" if job.output.keep else ".out", folder)
    with naming(out):
        folder.mkdir(exist_ok=True)
        staging = tempfile.TemporaryDirectory(".partial", ".", folder, ignore_cleanup_errors=True)
    with staging, connect(cluster, job.options, listener) as (client, options):
        os.chmod(staging.name, folder.stat().st_mode)  # the workers may be another user's
        job = replace(job, model_path=model_path, options=options)
        staged = [os.path.abspath(f"{staging.name}/{number}.csv") for number in range(len(parts))]
        score = partial(score_part, job, version_of(model_path))
        futures = [
            client.submit(partial(Report.of, partial(score, part, path)), pure=False)
            for part, path in zip(parts, staged, strict=True)
        ]
        try:
            total = add_reports(futures, listener)
        finally:
            for future in futures:
                future.release()
        (folder / MARKER).unlink(missing_ok=True)
        for path, name in zip(staged, names, strict=True):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(path, folder / name)
        (folder / MARKER).touch()
    total.report_unseen(listener)
    return total.values()


def add_reports(futures: list[Any], listener: Listener) -> Tally:
    """Dask itself gives the part of a lost worker to another."""
    tallies: list[Tally] = []
    for future in futures:
        try:
            tallies.append(future.result().told_to(listener))
        except distributed.KilledWorker:
            raise FfmError("several workers died on one part; do they run out of memory?") from None
        listener.progress("scoring", sum(tally.rows for tally in tallies), None)
    for other in tallies[1:]:
        tallies[0].merge(other)
    return tallies[0]
