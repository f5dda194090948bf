"""Finds the files behind a data argument, and opens them, compressed or not."""

import contextlib
import glob
import importlib
import io
import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from ffmcli.core.errors import DataError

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


def display_name(path: str) -> str:
    return "<stdin>" if path == STANDARD_STREAM else path


def is_data_part(relative: Path) -> bool:
    """Spark and Hadoop start the names of markers and checksums with `_` or a dot."""
    return not any(part.startswith((".", "_")) for part in relative.parts)


def find_parts(argument: str) -> list[str]:
    """The files of one data set, in name order."""
    if os.path.isdir(argument):
        folder = Path(argument)
        files = (path for path in folder.rglob("*") if not path.is_dir())
        parts = [str(path) for path in files if is_data_part(path.relative_to(folder))]
        if not parts:
            raise DataError(f"{argument}: the folder has no data files")
        return sorted(parts)
    if argument == STANDARD_STREAM or os.path.exists(argument):
        return [argument]
    if glob.escape(argument) == argument:
        raise DataError(f"{argument}: no such file or folder")
    matches = sorted(path for path in glob.glob(argument) if is_data_part(Path(Path(path).name)))
    if not matches:
        raise DataError(f"{argument}: no file matches")
    return [part for match in matches for part in find_parts(match)]


def widen_pipe(file: io.BufferedReader) -> None:
    """A larger pipe lets bulk input arrive in blocks that keep all threads busy."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


@contextlib.contextmanager
def open_input(path: str) -> Iterator[io.BufferedIOBase]:
    """Open a file or pipe for its decompressed bytes."""
    stdin = path == STANDARD_STREAM
    with open(0 if stdin else path, "rb", closefd=not stdin) as file:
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
            with module.open(file) as decompressed:
                yield decompressed
        except EOFError as error:
            raise DataError(f"{display_name(path)}: the compressed file is cut off") from error
        except (OSError, zlib.error, *own) as error:
            if getattr(error, "errno", None):
                raise
            raise DataError(
                f"{display_name(path)}: the compressed file is damaged ({error})"
            ) from error
