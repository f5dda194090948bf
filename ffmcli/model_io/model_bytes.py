"""Brings a model file's bytes into memory.

They are copied unless a mapping is asked for, because a mapped file that is then written to, as
by `cp`, changes the model's answers or kills the process.
"""

import contextlib
import io
import mmap
import os
import re
import threading
from collections.abc import Callable, Iterator

import numpy as np

from ffmcli.core.arrays import spans
from ffmcli.core.errors import ModelError
from ffmcli.core.workers import run_all, usable_cores
from ffmcli.io.inputs import STANDARD_STREAM, display_name, open_input
from ffmcli.model_io.container import ALIGNMENT, Content

HEAD_BYTES, READ_BYTES, MOST_THREADS = 1 << 16, 16 << 20, 8
CAN_MAP = os.name != "nt"  # Windows would refuse to replace the file while it is mapped
Unneeded = Callable[[bytes, int], list[range]]  # from the first bytes and the size
ReadAt = Callable[[memoryview, int], int]


@contextlib.contextmanager
def model_errors(path: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{display_name(path)} {error}") from None


@contextlib.contextmanager
def unchanged(file: io.BufferedIOBase) -> Iterator[None]:
    """Raise if the open file is written to meanwhile. A rename over its path is harmless."""
    before = os.fstat(file.fileno())
    yield
    after = os.fstat(file.fileno())
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise ModelError("was written to while it was being read; replace a model by a rename")


def check_not_text(head: bytes) -> None:
    if not head:
        raise ModelError("is empty, not a model")
    if not re.search(rb"[\x00-\x08]", head) and len(head) >= 8:
        raise ModelError("is text, not a model; are the arguments swapped?")


def read_content(
    path: str,
    mapped: bool,
    unneeded: Unneeded = lambda *_: [],
    then: Callable[[Content, ReadAt], None] = lambda *_: None,
) -> Content:
    """A pipe or a compressed file is always read. Ranges that are not needed hold zeros.

    Where there may be such ranges, `then` is called while the file is still open.
    """
    if path != STANDARD_STREAM and not os.path.exists(path):
        raise ModelError("does not exist: there is no such model file")
    if os.path.isdir(path):
        raise ModelError("is a folder, not a model; are the arguments swapped?")
    with open_input(path) as file:
        head = file.read(HEAD_BYTES)
        check_not_text(head[:1024])
        if not (isinstance(file, io.BufferedReader) and os.path.isfile(path)):
            whole = bytearray(head)
            while data := file.read(READ_BYTES // 4):
                whole += data
                unneeded(b"", len(whole))  # only for its check of the size
            return memoryview(whole)
        if mapped and CAN_MAP:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with unchanged(file):
            size = os.fstat(file.fileno()).st_size
            read_at = reader_of(file)
            content = copy_of(read_at, size, unneeded(head, size))
            then(content, read_at)
            return content


def reader_of(file: io.BufferedReader) -> ReadAt:
    """A function that any thread may call, to fill a buffer from an offset."""
    lock = threading.Lock()

    def seek_and_read(buffer: memoryview, offset: int) -> int:
        with lock:
            file.seek(offset)
            return file.readinto(buffer)

    if not hasattr(os, "preadv"):
        return seek_and_read
    return lambda buffer, offset: os.preadv(file.fileno(), [buffer], offset)


def copy_of(read_at: ReadAt, size: int, skipped: list[range]) -> memoryview:
    spare = np.zeros(size + ALIGNMENT, np.uint8)  # pages cost nothing until they are written
    content = spare[-spare.ctypes.data % ALIGNMENT :][:size].data
    parts, start = [], 0
    for gap in [*sorted(skipped, key=lambda gap: gap.start), range(size, size)]:
        own = spans(min(gap.start, size) - start, READ_BYTES)
        parts += [slice(start + part.start, start + part.stop) for part in own]
        start = max(start, gap.stop)
    threads = min(usable_cores(), len(parts), MOST_THREADS)
    run_all(lambda part: read_at(content[part], part.start), parts, threads)
    return content.toreadonly()
