"""Worker threads for the compiled code, which releases the interpreter's lock."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import cache
from typing import Any, TypeVar

from ffmcli.util.cgroups import cpu_quotas

Item = TypeVar("Item")
Result = TypeVar("Result")

quotas = cache(cpu_quotas)
END = object()
WAKE_SECONDS = 0.2  # Windows delivers Ctrl-C only between waits


def usable_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *quotas()])


def ordered_map(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """Yield `work(item)` in order, computing a few items ahead on `threads` threads.

    The workers draw the items themselves, so a result comes out at once even while the
    next item is blocked on a pipe. They are daemons for the same reason.
    """
    if threads <= 1:
        for item in items:  # `map` would take a job's StopIteration for the end of the items
            yield work(item)
    else:
        yield from in_background(work, items, threads, 2 * threads)


def in_background(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    ahead: int,
    ticks: bool = False,
) -> Generator[Any, None, None]:
    """`ordered_map` with at most `ahead` results started and not yet taken.

    With `ticks`, it also yields None each time that nothing has come for a moment.
    """
    source = iter(items)
    drawing, room, stopped = threading.Lock(), threading.Semaphore(ahead), threading.Event()
    done: queue.SimpleQueue[tuple[int, Any, BaseException | None]] = queue.SimpleQueue()
    drawn = 0

    def serve() -> None:
        nonlocal drawn
        while room.acquire() and not stopped.is_set():
            try:
                with drawing:
                    number, drawn = drawn, drawn + 1
                    item: Any = next(source, END)
                done.put((number, END if item is END else work(item), None))
                if item is END:
                    return
                del item
            except BaseException as error:
                done.put((number, None, error))
                return

    for _ in range(threads):
        threading.Thread(target=serve, daemon=True).start()
    waiting: dict[int, tuple[Any, BaseException | None]] = {}
    wanted = 0
    try:
        while True:
            while wanted not in waiting:
                try:
                    number, result, error = done.get(timeout=WAKE_SECONDS)
                    waiting[number] = result, error
                except queue.Empty:
                    if ticks:
                        yield None
            result, error = waiting.pop(wanted)
            if error:
                raise error
            if result is END:
                return
            wanted += 1
            room.release()
            yield result
    finally:
        stopped.set()
        room.release(threads)


def run_all(work: Callable[[Item], object], items: Iterable[Item], threads: int) -> None:
    deque(ordered_map(work, items, threads), maxlen=0)
