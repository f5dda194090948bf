"""How a command ends: one line for an error, and the shell's usual exit statuses."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from ffmcli.cli.signals import BY_SIGNAL, Stopped, die_of, handle_signals
from ffmcli.util.errors import FfmError, OptionError, printable

if TYPE_CHECKING:
    import click

SIGPIPE = 13


def report(program: str, message: str) -> None:
    with contextlib.suppress(OSError):
        clear_line = "\r\x1b[K" if sys.stderr.isatty() else ""
        print(f"{clear_line}{program}: error: {printable(message)}", file=sys.stderr, flush=True)


def status_of(load: Callable[[], "click.Command"], program: str) -> int:
    stdout = sys.stdout
    try:
        load().main(prog_name=program, windows_expand_args=False)  # we expand patterns
    except SystemExit as request:
        if sys.stdout is not stdout:  # how click, which exits with 1, marks a closed pipe
            return BY_SIGNAL + SIGPIPE
        sys.stdout.flush()
        return request.code if isinstance(request.code, int) else 1
    return 0


def fill_closed_streams() -> None:
    """After `>&-`, messages are dropped, and data for that stream cannot be written."""
    closed = [name for name in ("stdin", "stdout", "stderr") if getattr(sys, name) is None]
    for _ in closed:  # or the next files to be opened would get their descriptors
        os.open(os.devnull, os.O_RDONLY)
    for name in closed:
        setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115


def run(load: Callable[[], "click.Command"], program: str) -> NoReturn:
    try:
        handle_signals()
        run_to_exit(load, program)
    except Stopped as stopped:
        die_of(stopped.args[0])


def run_to_exit(load: Callable[[], "click.Command"], program: str) -> NoReturn:
    fill_closed_streams()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = status_of(load, program)
    except BrokenPipeError:
        status = BY_SIGNAL + SIGPIPE
    except FfmError as error:
        report(program, str(error))
        status = 2 if isinstance(error, OptionError) else 1
    except OSError as error:
        report(program, ": ".join(str(part) for part in (error.filename, error.strerror) if part))
        status = 1
    except MemoryError:
        report(program, "out of memory; set --max-memory to what the process may really use")
        status = 1
    if status:
        os._exit(status)  # without waiting for workers, which may be blocked on a pipe
    sys.exit(0)
