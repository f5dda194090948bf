"""Notices that a model's file was replaced, and loads the new one if it can take over."""

import os
from collections.abc import Callable
from typing import TypeVar

from ffmcli.core.errors import FfmError, ModelError, OptionError
from ffmcli.core.events import Listener
from ffmcli.core.model import Model
from ffmcli.io.outputs import is_stream
from ffmcli.model_io.naming import class_names

Ready = TypeVar("Ready")


def version_of(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def interface_of(model: Model) -> dict[str, object]:
    """What a client relies on."""
    return {
        "task": model.settings.task,
        "set of classes": class_names(model),
        "form of input": (bool(model.encoding), model.vocabulary.names is None),
    }


class ModelWatcher:
    """Make it before the first model is loaded, so that no replacement goes unseen."""

    def __init__(self, path: str, listener: Listener) -> None:
        if is_stream(path):
            raise OptionError("--reload needs the model in a file")
        self.path, self.listener, self.version = path, listener, version_of(path)

    def replacement(
        self, old: Model, load: Callable[[], Model], prepare: Callable[[Model], Ready]
    ) -> Ready | None:
        """Each version of the file is tried once."""
        if (version := version_of(self.path)) == self.version:
            return None
        self.version = version
        try:
            new = load()
            for what, own in interface_of(old).items():
                if interface_of(new)[what] != own:
                    raise ModelError(f"the new {self.path} has another {what}")
            ready = prepare(new)
        except (FfmError, OSError, MemoryError) as error:
            self.listener.warn(f"keeping the old model: {str(error) or 'out of memory'}")
            return None
        self.listener.note(f"reloaded {self.path}")
        return ready
