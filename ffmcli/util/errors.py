"""Errors whose message is all that a user needs, and the wording of messages."""

import importlib
from typing import Any

SHOWN_CHARACTERS = 48
LONGEST_IN_REPORT = 200  # a report pads each line to its longest name


class FfmError(Exception):
    """Base of every error that ffmcli raises on purpose."""


class DataError(FfmError, ValueError):
    """The data cannot be read, or does not suit the model."""


class EmptyDataError(DataError):
    """The data has nothing to use, which is no fault where it is optional."""


class ModelError(FfmError, ValueError):
    """The model file cannot be read, or cannot do what was asked."""


class OptionError(FfmError, ValueError):
    """An option is out of range, or conflicts with another."""


class TrainingError(FfmError):
    """Training diverged, or does not fit in memory."""


class FfmWarning(UserWarning):
    """What the command prints as a warning."""


def printable(text: str) -> str:
    """Escape what could move a terminal's cursor or hide in a message."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(name: str, length: int = LONGEST_IN_REPORT) -> str:
    return name if len(name) <= length else name[: length - 3] + "..."


def quoted(text: str | bytes) -> str:
    """A user's text, shortened, escaped and in quotes."""
    if isinstance(text, bytes):
        text = text[: 4 * SHOWN_CHARACTERS + 4].decode(errors="backslashreplace")
    safe = printable(text[: SHOWN_CHARACTERS + 1])
    mark = '"' if "'" in safe and '"' not in safe else "'"
    if len(safe) > SHOWN_CHARACTERS:
        safe = safe[:SHOWN_CHARACTERS] + "..."
    return f"{mark}{safe}{mark}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def import_extra(module: str, extra: str) -> Any:
    """Import a library that comes with one of the package's extras."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FfmError(
            f"this needs {module.partition('.')[0]}: run pip install 'ffmcli[{extra}]', "
            f"or pip install '.[{extra}]' in a clone"
        ) from error
