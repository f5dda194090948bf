"""Runs an `ffm` command, and prints the processor seconds of its work that only one thread can do.

That is all the time of the main thread, start-up included, plus the time that other threads spend
holding one of our locks. Give it `-s` above 1, so that the main thread keeps no other work. Time
that the workers spend in Python outside those locks, and so under its global lock, is not counted.
"""

import atexit
import sys
import threading
import time

held = [0.0]
plain_lock = threading.Lock


class TimedLock:
    def __init__(self) -> None:
        self.lock = plain_lock()

    def __enter__(self) -> None:
        self.lock.acquire()
        self.since = time.thread_time()

    def __exit__(self, *_: object) -> None:
        if threading.current_thread() is not threading.main_thread():
            held[0] += time.thread_time() - self.since
        self.lock.release()


def lock() -> object:
    ours = sys._getframe(1).f_globals["__name__"].startswith("ffmcli")
    return TimedLock() if ours else plain_lock()


if __name__ == "__main__":
    threading.Lock = lock
    atexit.register(lambda: print(f"serial {time.thread_time() + held[0]:.3f}"))
    from ffmcli.cli import main

    main()
