"""Brings a model file's bytes into memory, and verifies them.

They are copied unless a mapping is asked for, because a mapped file that is then written to, as
by `cp`, changes the model's answers or kills the process.
"""

import contextlib
import io
import mmap
import os
import re
from collections.abc import Callable, Iterator

import numpy as np

from ffmcli.io.inputs import STANDARD_STREAM, display_name, open_input
from ffmcli.model_io.checksums import CheckedFile, parts_between, thread_count, verify_bytes
from ffmcli.model_io.container import ALIGNMENT, Content, looks_like_container
from ffmcli.util.errors import ModelError
from ffmcli.util.workers import run_all

HEAD_BYTES, PIPE_BYTES = 1 << 16, 4 << 20
CAN_MAP = os.name != "nt"  # Windows would refuse to replace the file while it is mapped
Unneeded = Callable[[bytes, int], list[range]]  # from the first bytes and the size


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
    try:
        yield
    finally:  # this is also the cause of any damage that was found
        after = os.fstat(file.fileno())
        if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
            raise ModelError("was written to while it was being read; replace a model by a rename")


def check_not_text(head: bytes) -> None:
    if not head:
        raise ModelError("is empty, not a model")
    if not re.search(rb"[\x00-\x08]", head) and len(head) >= 8:
        raise ModelError("is text, not a model; are the arguments swapped?")


@contextlib.contextmanager
def open_content(
    path: str, mapped: bool, unneeded: Unneeded = lambda *_: []
) -> Iterator[tuple[Content, CheckedFile | None]]:
    """Yield the bytes, and the file if it is a plain one. Others are always read whole.

    Ranges that are not needed hold zeros, and may be read from the file. The checksum is verified
    on leaving, so that parsing can first name a more exact cause, such as a truncation.
    """
    if path != STANDARD_STREAM and not os.path.exists(path):
        raise ModelError("does not exist: there is no such model file")
    if os.path.isdir(path):
        raise ModelError("is a folder, not a model; are the arguments swapped?")
    with open_input(path) as file:
        head = file.read(HEAD_BYTES)
        check_not_text(head[:1024])
        has_checksum = looks_like_container(head)  # libffm's file has none
        if not (isinstance(file, io.BufferedReader) and os.path.isfile(path)):
            whole = bytearray(head)
            while data := file.read(PIPE_BYTES):
                whole += data
                unneeded(b"", len(whole))  # only for its check of the size
            yield memoryview(whole), None
            if has_checksum:
                verify_bytes(memoryview(whole))
            return
        with unchanged(file):
            checked = CheckedFile(file)
            if mapped and CAN_MAP:
                yield mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), checked
            else:
                yield copy_of(checked, unneeded(head, checked.size)), checked
            if has_checksum:
                checked.verify()


def copy_of(file: CheckedFile, skipped: list[range]) -> memoryview:
    spare = np.zeros(file.size + ALIGNMENT, np.uint8)  # pages cost nothing until they are written
    content = spare[-spare.ctypes.data % ALIGNMENT :][: file.size].data
    parts = parts_between(skipped, file.size)
    run_all(lambda part: file.read_at(content[part], part.start), parts, thread_count(parts))
    return content.toreadonly()
