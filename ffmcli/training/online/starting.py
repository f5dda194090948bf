"""The model that a stream starts from: an old one, or an empty one. docs/streams.md has reasons."""

from dataclasses import replace

import numpy as np

from ffmcli.data.reader import load_encoding
from ffmcli.encoding.encoding import Encoding
from ffmcli.model.kernels import kernel_name
from ffmcli.model.model import Model
from ffmcli.model.settings import Settings
from ffmcli.model.weights import Weights
from ffmcli.options.options import Options
from ffmcli.rows.rows import Rows
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.defaults import FEWEST_ENTRIES, given_settings, new_settings
from ffmcli.training.request import Request
from ffmcli.util.errors import ModelError, OptionError

RATE_FACTOR = 2  # over that of `train`: one pass has no time for short steps


def with_encoding(options: Options) -> tuple[Options, Encoding | None]:
    """Load --encoding-from, and take its task unless --task is given."""
    if not options.encoding_from:
        return options, None
    encoding = load_encoding(options.encoding_from)
    task = encoding.task
    return options if "task" in options.given else options.updated(task=task), encoding


def empty_model(options: Options, encoding: Encoding | None, classes: tuple[float, ...]) -> Model:
    task, nothing = options.task, np.empty(0, np.uint64)
    if encoding and (encoding.out_of or encoding.offset):
        raise OptionError(
            "with --out-of or --offset, a stream goes on from a model; train on some of its rows, "
            "and give that model to --init"
        )
    if encoding:
        options = options.updated(min_count=options.table_min_count)
        if task.has_classes and not classes:
            classes = tuple(map(float, range(len(encoding.label_words))))
        if encoding.task != task:
            raise OptionError(f"--encoding-from is for --task {encoding.task}, and not {task}")
    if task.has_classes and not classes:
        raise OptionError(
            "a multiclass model must know its classes before its first row; train on some rows "
            "that have them all, and go on with --init"
        )
    settings = new_settings(options, classes, one_pass=True)
    if settings.solver.is_adaptive:
        settings = replace(
            settings, learning_rate=options.learning_rate or RATE_FACTOR * settings.learning_rate
        )
    settings = replace(settings, precision=32)  # until there are fields to lay out
    names = np.empty(0, object) if options.names else None
    vocabulary = Vocabulary(
        nothing,
        np.empty(0, np.int64),
        np.empty(0, np.uint16),
        nothing,
        options.per_field_ids,
        names,
        names,
    )
    shape = 0, settings.outputs, settings.model.slot_count(0), settings.width
    weights = Weights(np.zeros(shape[1]), np.zeros(shape[:2], "f4"), np.zeros(shape, "f4"))
    return Model(settings, vocabulary, weights, encoding=encoding)


def starting_model(
    request: Request, encoding: Encoding | None, classes: tuple[float, ...]
) -> Model:
    """A stream starts from the weights that the model predicts with, and drops `resume`."""
    options, old = request.options, request.old
    if not options.solver.takes_steps:
        has_choice = len(options.task.solvers) > 1
        what = f"--solver {options.solver}" if has_choice else f"--task {options.task}"
        raise ModelError(f"{what} needs all rows at once, so it cannot learn from a stream")
    if old and encoding and old.encoding not in (None, encoding):
        raise OptionError("--encoding-from conflicts with the model's own encoding")
    model = old or empty_model(options, encoding, classes)
    settings = replace(model.settings, **given_settings(options)) if old else model.settings
    ignored = request.ignored_fields(bool(model.encoding or encoding))
    if options.ignore and (model.encoding or encoding):
        raise OptionError("--ignore cannot change a table's encoding")
    settings = replace(settings, average=False, unseen="pool", ignored_fields=ignored)
    # Without priors, a feature that `train` left out does no harm.
    scales = None if model.scales is None else np.where(model.scales > 0, model.scales, 1)
    if scales is not None and (scales == 1).all():
        scales = None
    return replace(
        model,
        settings=settings,
        resume=None,
        scales=scales,
        encoding=model.encoding or encoding,
    )


def for_first_row(settings: Settings, options: Options, row: Rows) -> Settings:
    """A stream's size is unknown, so the length of its rows stands in for it: long ones make a
    large model, which gains by the same choices as in `train`."""
    entries, model = len(row.ids), settings.model
    settings = replace(settings, precision=options.precision or 32)
    if entries < FEWEST_ENTRIES or not model.has_pairs or options.accumulators == "weight":
        return settings
    is_plain = (row.values == 1).all() and settings.norm and settings.solver.is_adaptive
    if model.is_field_aware:
        assert row.fields is not None
        is_plain = is_plain and len(np.unique(row.fields)) == entries
    if options.precision is None and is_plain and kernel_name() != "portable":
        settings = replace(settings, precision=16)
    is_large = model.is_field_aware or settings.precision == 16
    return replace(settings, accumulators="feature") if is_large else settings
