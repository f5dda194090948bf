"""Finds the files behind a data argument, and opens them, compressed or not."""

import contextlib
import fnmatch
import glob
import importlib
import io
import os
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TypeVar

from ffmcli.io.folders import check_has_no_log
from ffmcli.io.streams import decompressed
from ffmcli.util.errors import DataError
from ffmcli.util.temporary import temporary_space

STANDARD_STREAM = "-"
PIPE_BYTES = 1 << 20
ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# By content, not by suffix, so that a pipe may be compressed too.
DECOMPRESSORS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ": "lzma",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": ZSTD,
}
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
JSON_SUFFIXES = (".jsonl", ".ndjson")
Given = TypeVar("Given")


class CopiedPipe(str):
    """A pipe's path, which still names it in messages. Each opening reads a copy from its start."""

    copy: IO[bytes]

    def __str__(self) -> str:
        return self  # so that it stays one as an option's value


def display_name(path: str) -> str:
    return "<stdin>" if path == STANDARD_STREAM else path


def plain_suffix(path: str) -> str:
    """Return the suffix in lower case, passing over one such as .gz."""
    stem, suffix = os.path.splitext(path.lower())
    return os.path.splitext(stem)[1] if suffix in COMPRESSED_SUFFIXES else suffix


def is_data_part(path: Path) -> bool:
    """Spark and Hadoop start the names of markers and checksums with `_` or a dot."""
    is_partition = "=" in path.name and path.is_dir()
    return not path.name.startswith("." if is_partition else (".", "_"))


def files_below(folder: str) -> list[str]:
    """Links to folders are followed last, so that a folder is read once, under its own name."""
    files, seen, pending = [], set(), deque([folder])
    while pending:
        current = pending.popleft()
        if (real := os.path.realpath(current)) in seen:
            continue
        seen.add(real)
        for path in sorted(Path(current).iterdir()):
            if not is_data_part(path):
                continue
            if not path.is_dir():
                files.append(str(path))
            elif path.is_symlink():
                pending.append(str(path))
            else:
                pending.appendleft(str(path))
    return sorted(files)


def starts_like(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches a file or a folder that it is in. Both are split into names."""
    if not (pattern and names):
        return not pattern
    if pattern[0] == "**":
        return any(starts_like(names[at:], pattern[1:]) for at in range(len(names)))
    return fnmatch.fnmatch(names[0], pattern[0]) and starts_like(names[1:], pattern[1:])


def files_at_any_depth(pattern: Sequence[str]) -> list[str]:
    """`**` stands for any folders, or none. glob's own would go round a circle of links."""
    at = pattern.index("**")
    return [
        file
        for folder in sorted(filter(os.path.isdir, glob.glob(str(Path(*pattern[:at])))))
        for file in files_below(folder)
        if starts_like(Path(file).relative_to(folder).parts, pattern[at:])
    ]


def find_parts(argument: str) -> list[str]:
    """The files of one data set, in name order."""
    parts = files_of(argument)
    if parts != [argument]:
        check_has_no_log(argument, parts)
    return parts


def files_of(argument: str) -> list[str]:
    if os.path.isdir(argument):
        if parts := files_below(argument):
            return parts
        raise DataError(f"{argument}: the folder has no data files")
    if argument == STANDARD_STREAM or os.path.exists(argument):
        return [argument]
    if glob.escape(argument) == argument:
        raise DataError(f"{argument}: no such file or folder")
    if "**" in Path(argument).parts:
        parts = files_at_any_depth(Path(argument).parts)
    else:
        matches = (path for path in glob.glob(argument) if is_data_part(Path(path)))
        parts = [part for match in sorted(matches) for part in files_of(match)]
    if not parts:
        raise DataError(f"{argument}: no file matches")
    return parts


def widen_pipe(file: io.BufferedReader) -> None:
    """A larger pipe lets bulk input arrive in blocks that keep all threads busy."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


def open_bytes(path: str) -> io.BufferedReader:
    if isinstance(path, CopiedPipe):
        os.lseek(path.copy.fileno(), 0, os.SEEK_SET)
        return open(path.copy.fileno(), "rb", closefd=False)
    stdin = path == STANDARD_STREAM
    return open(0 if stdin else path, "rb", closefd=not stdin)


def repeatable(data: Given, tmp_dir: str | None) -> Given | CopiedPipe:
    """Copy a pipe to a temporary file, for a job that opens it twice. Other data stays as it is."""
    if not isinstance(data, str):
        return data
    is_special = os.path.exists(data) and not (os.path.isfile(data) or os.path.isdir(data))
    if not (data == STANDARD_STREAM or is_special):
        return data
    path = CopiedPipe(data)
    with open_bytes(data) as pipe, temporary_space(tmp_dir):
        widen_pipe(pipe)
        path.copy = tempfile.TemporaryFile(dir=tmp_dir)  # noqa: SIM115
        weakref.finalize(path, path.copy.close)
        shutil.copyfileobj(pipe, path.copy)
        path.copy.flush()
    return path


@contextlib.contextmanager
def open_input(path: str) -> Iterator[io.BufferedIOBase]:
    """Open a file or pipe for its decompressed bytes."""
    with open_bytes(path) as file:
        widen_pipe(file)
        head = file.peek(16)
        name = next((name for magic, name in DECOMPRESSORS.items() if re.match(magic, head)), None)
        if not name:
            yield file
            return
        module = importlib.import_module(name)
        own = (
            getattr(module, kind) for kind in ("LZMAError", "ZstdError") if hasattr(module, kind)
        )
        try:
            with decompressed(module, file) as stream:
                yield stream
        except EOFError as error:
            raise DataError(f"{display_name(path)}: the compressed file is cut off") from error
        except (OSError, zlib.error, *own) as error:
            if getattr(error, "errno", None):
                raise
            raise DataError(
                f"{display_name(path)}: the compressed file is damaged ({error})"
            ) from error
