"""ffm learn"""

import contextlib
import os
from collections.abc import Callable, Iterator

from ffmcli.cli.console import Console
from ffmcli.cli.flags import (
    OUTPUT,
    PATH,
    argument,
    option,
    quiet_option,
    raw_option,
    subcommand,
)
from ffmcli.cli.history import History
from ffmcli.cli.signals import deferred_signals
from ffmcli.data.output_kinds import HISTORY, predictions_of
from ffmcli.data.paths import check_paths
from ffmcli.io.outputs import is_stream, open_directly, write_errors
from ffmcli.model.tasks import Task
from ffmcli.options.options import DRIFT, STREAMING, Options
from ffmcli.scoring.writing import format_predictions
from ffmcli.training.online.destination import Destination
from ffmcli.training.online.learner import OnlineLearner
from ffmcli.training.online.run import Stream, open_stream
from ffmcli.util.amounts import AMBIGUOUS, Span, split_amount
from ffmcli.util.arrays import F64
from ffmcli.util.errors import OptionError
from ffmcli.util.listeners import ListenerGroup

DEFAULT_SAVE_EVERY = "5min"


def save_interval(typed: str | None, console: Console) -> Span:
    """Only this flag takes 10m: if millions of rows were meant, saving by time loses nothing."""
    text = typed or DEFAULT_SAVE_EVERY
    number, suffix = split_amount(text)
    if suffix == AMBIGUOUS:
        console.note(f"--save-every {text} is in minutes; for millions of rows, write {number:g}M")
        text = f"{number:f}min"
    return Span.parse("--save-every", text)


@contextlib.contextmanager
def answers(path: str | None, task: Task, raw: bool) -> Iterator[Callable[[F64], None]]:
    """Yield a function that writes predictions at once, since the stream may never end."""
    if path is None:
        yield lambda _: None
        return

    def write(scores: F64) -> None:
        with write_errors(path):
            text = memoryview(format_predictions(scores, task, raw))
            while text:  # unbuffered, so that closing has nothing to wait for
                text = text[os.write(file.fileno(), text) :]

    with write_errors(path):
        file = open_directly(path)
    with file:
        yield write


@subcommand(
    "learn",
    STREAMING,
    "tail -f clicks.ffm | ffm learn - model --save-every 60s --predictions -",
    "ffm learn today.ffm model --init model --half-life 1M --max-features 10M",
    "tail -f clicks.jsonl | ffm learn - model --init model",
    common="--init --task --model -k --save-every --predictions --max-features --half-life "
    "--forget-after --format --on-error",
)
@argument("data", "STREAM")
@argument("model_path", "MODEL")
@option(
    "--save-every",
    metavar="SPAN",
    group=DRIFT,
    help=f"Rows such as 1M, or a time such as 60s; 0 for never. Default: {DEFAULT_SAVE_EVERY}.",
)
@option(
    "--predictions",
    type=PATH,
    metavar="FILE",
    group=OUTPUT,
    help="Answer each row at once, before learning from it.",
)
@raw_option
@option("--history", type=PATH, metavar="FILE", group=OUTPUT, help="Write a JSON line a report.")
@quiet_option
def command(
    data: str,
    model_path: str,
    save_every: str | None,
    predictions: str | None,
    raw: bool,
    history: str | None,
    quiet: bool,
    options: Options,
) -> None:
    """Learn from a stream, a row at a time.

    Each row is scored and then, if it has a label, learned from. MODEL is saved now and then, at
    the end, and on Ctrl-C or SIGTERM. If it exists, continue it with --init.
    """
    check_paths(
        [data, *options.input_paths],
        [(predictions, predictions_of(None if raw else 1)), (history, HISTORY)],
        [model_path],
        options.init,
    )
    console = Console(quiet, [model_path, predictions, history])
    if save_every and is_stream(model_path):
        raise OptionError(
            "--save-every needs a file as MODEL; a pipe gets the model once, at the end"
        )
    every = Span() if is_stream(model_path) else save_interval(save_every, console)
    destination = Destination(model_path)  # before --init is read, so that no write is missed
    destination.check_is_start(options.init)
    learner = OnlineLearner(options)
    source = open_stream(data, learner, learner.options, console)
    record = History(history)
    with answers(predictions, learner.settings.task, raw) as answer, contextlib.closing(record):
        stream = Stream(learner, destination, every, answer, ListenerGroup([console, record]))
        with deferred_signals(stream.stop_soon, lambda: stream.is_writing):
            stream.run(source, learner.options)
