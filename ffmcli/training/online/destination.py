"""Where a learner saves. A stream's rows do not come twice, so no model there may be lost."""

import contextlib
import filecmp
import itertools
import os
import stat

from ffmcli.io.outputs import is_stream, open_output
from ffmcli.model.model import Model
from ffmcli.model_io.model_file import save_model, write_model
from ffmcli.util.errors import DataError, FfmError

Version = tuple[int, int, int]  # of a file: its inode, size and time of modification


class OverwrittenError(FfmError):
    """Another run has written the file."""


def version_of(path: str) -> Version | None:
    """Return None if there is no file, or an empty one."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not (stat.S_ISREG(status.st_mode) and status.st_size):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def reserve_beside(path: str) -> str:
    """Create an empty file with a new name, as private as `path` is."""
    mode = stat.S_IMODE(os.stat(path).st_mode) | stat.S_IWUSR if os.path.exists(path) else 0o666
    numbers = itertools.count(1)
    while True:
        name = f"{path}.learned-{next(numbers)}"
        with contextlib.suppress(FileExistsError):
            os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
            return name


class Destination:
    """Replaces only the file that was there when this was made, or that it saved itself."""

    def __init__(self, path: str) -> None:
        self.path, self.version = path, version_of(path)
        self.beside: str | None = None

    def check_is_start(self, init: str | None) -> None:
        """Refuse to replace any model but `init`, or a copy of it."""
        path = self.path
        if self.version is None or is_stream(path):
            return
        if init and os.path.isfile(init):
            if os.path.samefile(init, path) or filecmp.cmp(init, path, shallow=False):
                return
        elif init and not is_stream(init):
            return  # loading it fails, and says why
        held = f"another model than {init}" if init else "a model"
        raise FfmError(
            f"{path} holds {held}, and it would be lost; go on from it with --init {path}, or to "
            "start over, remove it or name another MODEL"
        )

    def save(self, model: Model, threads: int, label_fault: str | None) -> None:
        """Save beside the file and raise, if another run has written it or the labels are stuck."""
        if label_fault:
            cure = "check the labels"
            if not is_stream(self.path):
                beside = self.save_beside(model, threads)
                cure += f", and if they are right, take the model that is saved in {beside}"
            raise DataError(f"{label_fault}, so {self.path} is not written; {cure}")
        if is_stream(self.path):
            save_model(model, self.path, threads)
            return
        try:
            self.replace(model, threads)
        except OverwrittenError:
            raise OverwrittenError(
                f"something else has written {self.path} meanwhile, so that file is kept; what was "
                f"learned here is saved in {self.save_beside(model, threads)}"
            ) from None

    def save_beside(self, model: Model, threads: int) -> str:
        self.beside = self.beside or reserve_beside(self.path)
        save_model(model, self.beside, threads)
        return self.beside

    def replace(self, model: Model, threads: int) -> None:
        self.check_unchanged()
        with open_output(self.path) as file:
            write_model(model, file, threads)
            file.flush()
            if os.path.exists(self.path):  # now, so that the rename follows the check at once
                os.fsync(file.fileno())
            written = os.fstat(file.fileno())
            self.check_unchanged()
        # Closing may set the time again. Another inode is another run's, even this soon.
        if (version := version_of(self.path)) and version[0] == written.st_ino:
            self.version = version

    def check_unchanged(self) -> None:
        if version_of(self.path) not in (None, self.version):
            raise OverwrittenError
