"""Errors of temporary files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from ffmcli.util.errors import FfmError


@contextmanager
def temporary_space(folder: str | None) -> Iterator[None]:
    """Name the folder when it is missing or full."""
    try:
        yield
    except OSError as error:
        raise FfmError(
            f"cannot keep temporary data in {folder or tempfile.gettempdir()}: "
            f"{error.strerror}; choose another folder with --tmp-dir"
        ) from error
