"""Shows a job's events to a person."""

import json
import math
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from ffmcli.io.outputs import is_standard_output
from ffmcli.util.errors import printable
from ffmcli.util.listeners import Epoch, Listener, Progress

COLUMN, STREAM_COLUMN = 16, 14
BAR_DELAY_SECONDS = 0.3


def format_metric(value: float) -> str:
    if math.isnan(value):
        return "undefined"
    return f"{value:.5f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.5e}"


def format_seconds(seconds: float) -> str:
    return f"{seconds:.{2 if seconds >= 0.1 else 4}f}"


def as_json(value: Any, indent: int | None = 2) -> str:
    """JSON has no NaN, so an undefined figure becomes null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=indent)


def table(header: Sequence[str], rows: Sequence[Sequence[object]], names: Sequence[int]) -> str:
    """The columns of `names` are aligned to the left, and the others to the right."""
    lines = [
        [printable(cell) if isinstance(cell, str) else f"{cell:,}" for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{'<' if at in names else '>'}{w}}}" for at, w in enumerate(widths))
    return "\n".join(layout.format(*line) for line in lines)


class Console(Listener):
    """Reports go to standard output, unless one of the job's `outputs` does."""

    def __init__(self, quiet: bool = False, outputs: Sequence[str | None] = ()) -> None:
        self.quiet = quiet
        self.reports: TextIO = sys.stderr if any(map(is_standard_output, outputs)) else sys.stdout
        # A bar would garble data that is scrolling by on the same terminal.
        data_on_screen = self.reports is sys.stderr and sys.stdout.isatty()
        self.shows_bar = sys.stderr.isatty() and not quiet and not data_on_screen
        self.bar: Any = None
        self.stage = ""
        self.has_header = False

    def clear(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar, self.stage = None, ""

    def write(self, text: str, stream: TextIO) -> None:
        self.clear()
        print(text, file=stream, flush=True)

    def report(self, text: str) -> None:
        if not self.quiet:
            self.write(text, self.reports)

    def note(self, message: str) -> None:
        if not self.quiet:
            self.write(printable(message), sys.stderr)

    def warn(self, message: str) -> None:
        self.write(f"warning: {printable(message)}", sys.stderr)

    def progress(self, stage: str, rows: int, total: int | None) -> None:
        if not self.shows_bar:
            return
        if stage != self.stage or rows < self.bar.n:
            from tqdm import tqdm

            self.clear()
            self.stage = stage
            self.bar = tqdm(
                desc=stage,
                total=total,
                unit=" rows",
                unit_scale=True,
                leave=False,
                delay=BAR_DELAY_SECONDS,
            )
        self.bar.update(rows - self.bar.n)

    def epoch(self, epoch: Epoch) -> None:
        cells = {
            name: format_seconds(value) if name.endswith("seconds") else format_metric(value)
            for name, value in epoch.record().items()
            if name != "epoch"
        }
        if not self.has_header:
            self.report("epoch" + "".join(f" {name:>{COLUMN}}" for name in cells))
            self.has_header = True
        columns = (f" {text:>{max(COLUMN, len(name))}}" for name, text in cells.items())
        self.report(f"{epoch.number:5}" + "".join(columns))

    def learned(self, progress: Progress) -> None:
        cells = {
            name: f"{value:,}" if isinstance(value, int) else format_metric(value)
            for name, value in progress.record().items()
        } | {"seconds": format_seconds(progress.seconds)}
        if not self.has_header:
            self.report(" ".join(f"{name:>{STREAM_COLUMN}}" for name in cells))
            self.has_header = True
        self.report(" ".join(f"{text:>{STREAM_COLUMN}}" for text in cells.values()))

    def kept(self, best: Epoch, stopped_early: bool) -> None:
        name, value = next(iter(best.validation.items()))
        self.note(
            f"auto-stop: keeping epoch {best.number} ({name} = {format_metric(value)})"
            + ("" if stopped_early else "; -t ended the run, so more epochs may help")
        )
