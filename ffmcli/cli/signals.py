"""Ctrl-C, SIGTERM and SIGHUP: a command cleans up, and then dies of the signal."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

BY_SIGNAL = 128
# GNU timeout signals the child and then its group, and a closed terminal can hang up twice.
DUPLICATE_SECONDS = 1
OUTPUT_PATIENCE_SECONDS = 2


class Stopped(BaseException):
    """A signal ended the command. Unwinding removes partial files on the way."""


class Stopper:
    """Raises `Stopped`, but not again for a duplicate, which would cut the cleaning up short."""

    def __init__(self) -> None:
        self.raised_at = -math.inf

    def __call__(self, number: int, _frame: object) -> None:
        if time.monotonic() > self.raised_at + DUPLICATE_SECONDS:
            self.raised_at = time.monotonic()
            raise Stopped(number)


STOPPER = Stopper()


def handle_signals() -> None:
    """One that is ignored, as under nohup or in a script's background job, stays ignored."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, STOPPER)


@contextlib.contextmanager
def deferred_signals(
    notify: Callable[[], object], is_writing: Callable[[], bool]
) -> Iterator[None]:
    """A signal only calls `notify`, and stops the command when the block has ended.

    A later Ctrl-C stops it at once. So does a timer while `is_writing`, since a write to a pipe
    that nobody reads would never return.
    """
    first, first_at = 0, math.inf
    has_timer = hasattr(signal, "setitimer")

    def interrupt_output(_number: int, frame: object) -> None:
        if is_writing():
            STOPPER(first, frame)

    def defer(number: int, frame: object) -> None:
        nonlocal first, first_at
        if not first:
            first, first_at = number, time.monotonic()
            notify()
            if has_timer:
                signal.signal(signal.SIGALRM, interrupt_output)
                signal.setitimer(
                    signal.ITIMER_REAL, OUTPUT_PATIENCE_SECONDS, OUTPUT_PATIENCE_SECONDS
                )
        elif number == signal.SIGINT and time.monotonic() > first_at + DUPLICATE_SECONDS:
            STOPPER(number, frame)

    numbers = [number for number in signal.valid_signals() if signal.getsignal(number) is STOPPER]
    for number in numbers:
        signal.signal(number, defer)
    try:
        yield
    finally:
        if not first:
            for number in numbers:
                signal.signal(number, STOPPER)
        elif has_timer:
            signal.setitimer(signal.ITIMER_REAL, 0)
    if first:
        raise Stopped(first)


def die_of(number: int) -> NoReturn:
    """A shell goes on with its script after Ctrl-C, unless the child died of that signal."""
    if os.name == "posix":
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(BY_SIGNAL + number)  # on Windows, and as a container's first process
