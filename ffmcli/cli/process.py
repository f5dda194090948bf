"""How a command ends: one line for an error, and the shell's usual exit statuses."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn

from ffmcli.core.errors import FfmError, OptionError, printable

if TYPE_CHECKING:
    import click

BY_SIGNAL = 128
SIGPIPE = 13


class Stopped(BaseException):
    """A signal ended the command. Unwinding removes partial files on the way."""


def stop(number: int, _frame: object) -> NoReturn:
    raise Stopped(number)


@contextlib.contextmanager
def deferred_signals(notify: Callable[[], object]) -> Iterator[list[int]]:
    """The first signal only calls `notify`, and is listed. A second one stops the command."""
    received: list[int] = []

    def defer(number: int, frame: object) -> None:
        if received:
            stop(number, frame)
        received.append(number)
        notify()

    numbers = [number for number in signal.valid_signals() if signal.getsignal(number) is stop]
    for number in numbers:
        signal.signal(number, defer)
    try:
        yield received
    finally:
        for number in numbers:
            signal.signal(number, stop)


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


def run(load: Callable[[], "click.Command"], program: str) -> NoReturn:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):  # nohup
            signal.signal(number, stop)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = status_of(load, program)
    except Stopped as stopped:
        status = BY_SIGNAL + stopped.args[0]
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
