"""Checks a job's paths before it does any work."""

import os
from collections.abc import Iterable

from ffmcli.data.output_kinds import HEAD_BYTES, OutputKind
from ffmcli.io.inputs import STANDARD_STREAM, find_parts
from ffmcli.io.outputs import check_output, is_standard_output, is_stream
from ffmcli.model_io.model_file import is_model_or_empty
from ffmcli.util.errors import FfmError, OptionError


def check_paths(
    inputs: Iterable[str | None],
    outputs: Iterable[tuple[str | None, OutputKind]],
    models: Iterable[str | None] = (),
    init: str | None = None,
) -> None:
    """No output may be an input, but the `models` to write may replace the model `init`.

    Each of the `outputs` may replace only a file of its own kind.
    """
    arguments, saved = ([path for path in paths if path is not None] for paths in (inputs, models))
    kinds = [(path, kind) for path, kind in outputs if path is not None]
    others = [path for path, _ in kinds]
    targets = saved + others
    if [*arguments, init].count(STANDARD_STREAM) > 1:
        raise OptionError("only one input can come from standard input")
    files = [os.path.realpath(path) for path in targets if not is_stream(path)]
    if len(set(files)) < len(files) or sum(map(is_standard_output, targets)) > 1:
        raise OptionError("two outputs have the same path")
    parts = [part for argument in arguments for part in find_parts(argument)]
    for path in targets:
        check_output(path, [*parts, init] if init and path in others else parts)
    check_replaceable(*saved)
    for path, kind in kinds:
        check_holds(path, kind)


def check_holds(path: str, kind: OutputKind) -> None:
    """A forgotten flag or a swapped argument must not cost the file that lands in OUT's place."""
    if is_stream(path) or not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    if head.strip() and not kind.matches(path, head):
        content = "a model" if is_model_or_empty(path) else "other data"
        raise FfmError(
            f"{path} holds {content}, not {kind.name}, and would be replaced; check the order of "
            "the arguments, name another file, or remove this one"
        )


def default_model_path(train: str) -> str:
    """As in libffm: the data's base name plus .model, in the working directory."""
    if is_stream(train) or train == "/dev/stdin":
        raise OptionError("name the MODEL to write when the data comes from a pipe")
    if not os.path.exists(train) and len(find_parts(train)):
        raise OptionError("name the MODEL to write when the data is a pattern")
    return os.path.basename(os.path.abspath(train)) + ".model"


def check_replaceable(*model_paths: str) -> None:
    """Two data files in a row, as from an unquoted pattern, must not cost the second one."""
    for path in model_paths:
        if os.path.isfile(path) and not is_stream(path) and not is_model_or_empty(path):
            raise FfmError(
                f"{path} holds data, or something else that is not a model, and would be "
                "replaced; check the order of the arguments, quote a pattern that stands for "
                "several files, or remove the file"
            )
