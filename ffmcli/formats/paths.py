"""Checks a job's paths before it does any work."""

import os
import re
from collections.abc import Iterable

from ffmcli.core.errors import FfmError, OptionError
from ffmcli.formats.inputs import STANDARD_STREAM, find_parts, open_input
from ffmcli.formats.outputs import check_output, is_standard_output, is_stream

DATA_START = rb"(?m)^[-+]?[\d.]+[ \t]+[^\s:]+:\S+|\APAR1|\A(.*[,;\t].*\n){2}"


def check_paths(inputs: Iterable[str | None], outputs: Iterable[str | None]) -> None:
    arguments = [path for path in inputs if path is not None]
    targets = [path for path in outputs if path is not None]
    if arguments.count(STANDARD_STREAM) > 1:
        raise OptionError("only one input can come from standard input")
    files = [os.path.realpath(path) for path in targets if not is_stream(path)]
    if len(set(files)) < len(files) or sum(map(is_standard_output, targets)) > 1:
        raise OptionError("two outputs have the same path")
    parts = [part for argument in arguments for part in find_parts(argument)]
    for path in targets:
        check_output(path, parts)


def default_model_path(train: str) -> str:
    """As in libffm: the data's base name plus .model, in the working directory."""
    if is_stream(train) or train == "/dev/stdin":
        raise OptionError("name the MODEL to write when the data comes from a pipe")
    if not os.path.exists(train) and len(find_parts(train)):
        raise OptionError("name the MODEL to write when the data is a pattern")
    return os.path.basename(os.path.abspath(train)) + ".model"


def protect_data(*model_paths: str | None) -> None:
    """Two data files in a row, as from an unquoted pattern, must not cost the second one."""
    for path in model_paths:
        if not path or not os.path.isfile(path) or is_stream(path):
            continue
        with open_input(path) as file:
            head = file.read(1024)
        if re.search(DATA_START, head) and (b"\0" not in head or head.startswith(b"PAR1")):
            raise FfmError(
                f"{path} holds data, and would be replaced by the model; check the order of the "
                "arguments, and quote a pattern that stands for several files"
            )
