"""Writes a file whole or not at all."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from ffmcli.io.inputs import STANDARD_STREAM
from ffmcli.util.errors import FfmError

DESCRIPTOR_PATH = r"/dev/stdout|/dev/stderr|/(?:dev|proc/self)/fd/(\d+)"


def descriptor_of(path: str) -> int | None:
    """Return the descriptor that a path such as /dev/stdout names, or None for other paths."""
    match = re.fullmatch(DESCRIPTOR_PATH, "/dev/stdout" if path == STANDARD_STREAM else path)
    if not match:
        return None
    if match[1]:
        return int(match[1])
    return 1 if match[0] == "/dev/stdout" else 2


def is_standard_output(path: str | None) -> bool:
    return path is not None and descriptor_of(path) == 1


def is_stream(path: str) -> bool:
    """Whether it is a pipe or device, which is written directly and never replaced."""
    return descriptor_of(path) is not None or (
        os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    )


@contextlib.contextmanager
def write_errors(path: str) -> Iterator[None]:
    """Report an OSError as a failure to write `path`, unless it names another file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.filename and not str(error.filename).endswith(".partial"):
            raise
        shown = "standard output" if path == STANDARD_STREAM else path
        raise FfmError(f"cannot write {shown}: {error.strerror}") from error


@contextlib.contextmanager
def partial_file(path: str, private: bool = False) -> Iterator[tuple[BinaryIO, str]]:
    """Open a hidden file beside `path`, which is removed unless the caller renames it."""
    if os.path.isdir(path) or path.endswith(("/", os.sep)) or not path:
        raise FfmError(f"cannot write {path!r}: it names a folder, not a file")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise FfmError(f"cannot write {path}: the file is read-only")
    folder, name = os.path.split(os.path.realpath(path))
    partial = os.path.join(folder, f".{name[:50]}.{os.urandom(4).hex()}.partial")
    try:
        mode = 0o600 if private else 0o666
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file, partial
    finally:
        if os.path.exists(partial):
            os.unlink(partial)


def copy_access(source: str, path: str) -> None:
    """Give `path` the owner, group, mode and access list of `source`, and never more readers."""
    old, new = os.stat(source), os.stat(path)
    if new.st_gid != old.st_gid:
        with contextlib.suppress(OSError):  # which works only for a group that the user is in
            os.chown(path, -1, old.st_gid)
    if os.stat(path).st_gid == old.st_gid:
        shutil.copystat(source, path)
        os.utime(path)
    else:  # another group gets only what everyone had
        mode = stat.S_IMODE(old.st_mode)
        os.chmod(path, mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3)
    if new.st_uid != old.st_uid:
        with contextlib.suppress(OSError):  # only root may
            os.chown(path, old.st_uid, -1)


def open_directly(path: str) -> BinaryIO:
    descriptor = descriptor_of(path)
    return open(descriptor or path, "wb", closefd=not descriptor)


@contextlib.contextmanager
def open_output(path: str, like: str | None = None) -> Iterator[BinaryIO]:
    """Readers of an existing file, mapped or not, keep seeing the old one.

    The new file is private until it is whole. It then gets the old file's permissions or, if there
    is none, those of the file `like`.
    """
    like = like if like and not os.path.exists(path) else path
    with write_errors(path):
        if is_stream(path):
            with open_directly(path) as stream:
                yield stream
            return
        with partial_file(path, private=os.path.exists(like)) as (file, partial):
            yield file
            if os.path.exists(path):  # else a power cut could leave neither file whole
                file.flush()
                os.fsync(file.fileno())
            file.close()
            if os.path.exists(like):
                copy_access(like, partial)
            os.replace(partial, os.path.realpath(path))


def file_status(path: str, descriptor: int) -> os.stat_result | None:
    try:
        return os.fstat(descriptor) if path == STANDARD_STREAM else os.stat(path)
    except OSError:
        return None


def check_output(path: str, inputs: Iterable[str]) -> None:
    """Refuse, before any work, a path that cannot be written or is being read."""
    target = file_status(path, 1)
    if target and stat.S_ISREG(target.st_mode):
        for name in inputs:
            source = file_status(name, 0)
            if source and os.path.samestat(source, target):
                raise FfmError(f"cannot write {path}: it is also an input ({name})")
    if not is_stream(path):
        with write_errors(path), partial_file(path):
            pass
