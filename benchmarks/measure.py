"""Runs whole commands in turns, and reports their medians."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

FFM = [sys.executable, "-m", "ffmcli"]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    output: str
    cpu_seconds: float


def run(command: Sequence[object], folder: Path) -> Run:
    """A child's peak memory starts from its parent's, so callers keep this process small."""
    for cache in folder.glob("*.bin"):  # the peers' parsed copies of the data
        cache.unlink()
    for word in command[1:]:  # so that every tool finds its data in the page cache
        if isinstance(word, Path) and word.is_file():
            with word.open("rb") as file:
                while file.read(1 << 20):
                    pass
    words = [str(word) for word in command]
    os.sync()  # so that writing back an earlier run's model does not slow this one
    started = time.perf_counter()
    with subprocess.Popen(
        words,
        cwd=folder,
        env={"USER": "benchmark", **os.environ},  # xLearn crashes without it
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(words)} failed:\n{output}")
    unit = 1 if sys.platform == "darwin" else 1024
    seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return Run(seconds, usage.ru_maxrss * unit / 1e6, output, cpu_seconds)


Figures = dict[str, float]


def timed(folder: Path, *command: object) -> Figures:
    result = run(command, folder)
    return {"seconds": result.seconds, "peak_mb": result.peak_mb}


def ratio(theirs: Figures, ours: Figures, figure: str) -> str:
    return f"{theirs[figure] / ours[figure]:.2f}" if ours[figure] else "too quick to time"


def in_turns(jobs: dict[str, tuple[Callable[[], Figures], int]]) -> dict[str, Figures]:
    """Run each job its number of times, spread evenly, so that drift hits all of them alike."""
    turns = [
        ((turn + (place + 0.5) / len(jobs)) / times, name)
        for place, (name, (_, times)) in enumerate(jobs.items())
        for turn in range(times)
    ]
    results: dict[str, list[Figures]] = {name: [] for name in jobs}
    for _, name in sorted(turns):
        results[name].append(jobs[name][0]())
        shown = {figure: value for figure, value in results[name][-1].items() if " " not in figure}
        print(f"  {name}: {json.dumps(shown)}", file=sys.stderr, flush=True)
    return {
        name: {figure: statistics.median(each[figure] for each in runs) for figure in runs[0]}
        for name, runs in results.items()
    }


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def hardware() -> str:
    version = subprocess.run([*FFM, "--version"], capture_output=True, text=True, check=True)
    return f"{version.stdout.strip()} on {platform.platform()}, {os.cpu_count()} cores"
