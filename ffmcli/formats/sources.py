"""Turns a data argument into a source of rows."""

from ffmcli.core.events import Listener
from ffmcli.core.model import Model
from ffmcli.core.options import Options
from ffmcli.core.rows import Source
from ffmcli.formats.inputs import find_parts
from ffmcli.formats.text import Dialect, TextSource

Data = str | Source


class Reader:
    """Opens data in the way that a model, or the model to be trained, needs."""

    def __init__(self, options: Options, listener: Listener, model: Model | None = None) -> None:
        self.options, self.listener, self.model = options, listener, model
        self.encoding = model.encoding if model else None
        named = model.vocabulary.names is not None if model else options.names
        self.dialect = Dialect(named, options.no_labels, options.no_labels)

    def open(self, data: Data, eager: bool = False) -> Source:
        if not isinstance(data, str):
            return data
        return TextSource(data, find_parts(data), self.dialect, eager)
