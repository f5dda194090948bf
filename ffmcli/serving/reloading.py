"""Notices that a model's file was replaced, and loads the new one if it can take over."""

import os
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ffmcli.data.moved_fields import moved_fields
from ffmcli.encoding.columns import ScaledNumbers
from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.labels import label_word
from ffmcli.encoding.spellings import PLAIN_WORDS
from ffmcli.io.outputs import is_stream
from ffmcli.model.model import Model
from ffmcli.model_io.naming import class_names, encoding_of
from ffmcli.rows.vocabulary import Vocabulary, keys_of
from ffmcli.scoring.predicting import MOST_UNSEEN
from ffmcli.util.arrays import UNKNOWN
from ffmcli.util.errors import FfmError, ModelError, OptionError
from ffmcli.util.listeners import Listener

Ready = TypeVar("Ready")


def version_of(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def positive_word(encoding: Encoding) -> str:
    """The same for all of 1, yes and true."""
    word = encoding.label_words[1].strip() if encoding.label_words else "1"
    word = label_word(word)
    return "1" if PLAIN_WORDS.get(word) == 1 else word


def interface_of(model: Model) -> dict[str, object]:
    """What a client relies on: what its rows must have, and what an answer means."""
    settings, vocabulary = model.settings, model.vocabulary
    interface: dict[str, object] = {
        "task": settings.task,
        "set of classes": class_names(model),
        "form of input": (bool(model.encoding), vocabulary.names is None, vocabulary.has_fields),
        "item": {*settings.item},
    }
    if model.encoding:
        encoding = encoding_of(model)
        interface["label"] = encoding.label.casefold()
        interface["set of columns"] = {name.casefold() for name in encoding.own_columns}
        if settings.task.has_positive_class:
            interface["positive label"] = positive_word(encoding)
    return interface


def meanings_of_ids(model: Model) -> dict[int, tuple[object, ...]]:
    meanings: dict[int, tuple[object, ...]] = {}
    for column in encoding_of(model).columns:
        scaling = (column.mean, column.scale) if isinstance(column, ScaledNumbers) else None
        meanings |= {
            id: (column.name, name, scaling) for id, name in column.feature_names().items()
        }
    return meanings


def difference_in_ids(old: Vocabulary, new: Vocabulary) -> str | None:
    """Judge the new model by the old one's frequent features, which the rows go on having."""
    usual = old.sample()
    fields = usual.own_fields if old.has_fields else None
    is_unseen = new.feature_map.find(keys_of(usual.ids, fields, new.per_field_ids))[0] == UNKNOWN
    counts = np.maximum(usual.counts, 1)  # libffm's models have none
    if counts[is_unseen].sum() > MOST_UNSEEN * counts.sum():
        return "set of ids"
    if fields is not None and moved_fields(new, usual.ids, fields):
        return "order of fields"
    return None


def difference(old: Model, new: Model, reads_ids: bool) -> str | None:
    """What makes the new model mean something else. With `reads_ids`, rows come as libffm text."""
    before, after = interface_of(old), interface_of(new)
    for what, own in before.items():
        if after.get(what) != own:
            return what
    if not old.encoding:
        # A day's rows may lack a rare field, or bring a new one, but both mean other data.
        fields = [set(model.vocabulary.field_ids.tolist()) for model in (old, new)]
        if fields[0] - fields[1] and fields[1] - fields[0]:
            return "set of fields"
        return difference_in_ids(old.vocabulary, new.vocabulary)
    if reads_ids and old.encoding != new.encoding:
        known, now = meanings_of_ids(old), meanings_of_ids(new)
        if any(known[id] != now[id] for id in known.keys() & now.keys()):
            return "encoding, in which the rows' ids stand for other values"
    return None


class ModelWatcher:
    """Make it before the first model is loaded, so that no replacement goes unseen."""

    def __init__(self, path: str, listener: Listener) -> None:
        if is_stream(path):
            raise OptionError("--reload needs the model in a file")
        self.path, self.listener, self.version = path, listener, version_of(path)

    def replacement(
        self,
        old: Model,
        load: Callable[[], Model],
        prepare: Callable[[Model], Ready],
        reads_ids: bool,
    ) -> Ready | None:
        """Each version of the file is tried once."""
        if (version := version_of(self.path)) == self.version:
            return None
        self.version = version
        try:
            new = load()
            if what := difference(old, new, reads_ids):
                raise ModelError(f"the new {self.path} has another {what}; restart to serve it")
            ready = prepare(new)
        except (FfmError, OSError, MemoryError) as error:
            self.listener.warn(f"keeping the old model: {str(error) or 'out of memory'}")
            return None
        self.listener.note(f"reloaded {self.path}")
        return ready
