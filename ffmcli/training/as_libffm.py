"""libffm's label rule, model and starting weights, on our core."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ffmcli.io.inputs import find_parts
from ffmcli.io.text import Dialect, TextSource
from ffmcli.model.kinds import FFM
from ffmcli.model.model import Model
from ffmcli.model.parameters import ParameterTable
from ffmcli.model_io.libffm_model import MAX_ID, dense_vocabulary, libffm_settings
from ffmcli.options.options import Options
from ffmcli.rows.rows import Rows, Source
from ffmcli.rows.vocabulary import MAX_FIELDS, in_training_order, merged
from ffmcli.training.fit import read_and_fit
from ffmcli.training.plan import Plan
from ffmcli.training.request import Request
from ffmcli.training.row_trainer import RowTrainer
from ffmcli.training.stats import DataStats
from ffmcli.training.trainer import TrainingData
from ffmcli.util.arrays import Mask
from ffmcli.util.errors import DataError
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import BYTES_PER_FEATURE, format_size

FRACTION_WARNING = (
    "a label between 0 and 1 is negative here. libffm reads only its leading digits, so 0.5 is "
    "negative there too, but 5.0e-01 is positive. The ffm command takes it as a soft target"
)
WEIGHT_WARNING = "the weight in label:weight is ignored, as in libffm. The ffm command uses it"


class LibffmText(Source):
    """A label is positive from 1 up. In prediction a blank line is a negative row."""

    def __init__(self, path: str, listener: Listener, model: Model | None = None) -> None:
        named = bool(model and model.vocabulary.names is not None)
        dialect = Dialect(named, blank_is_row=model is not None)
        self.text = TextSource(path, find_parts(path), dialect, eager=model is not None)
        self.name, self.listener = self.text.name, listener
        self.warned: set[str] = set()
        self.binary = not model or model.settings.task.has_positive_class

    def jobs(self) -> Iterator[Callable[[], Rows]]:
        return (partial(self.relabelled, job) for job in self.text.jobs())

    def warn_once(self, rows: Rows, odd: Mask, message: str) -> None:
        if odd.any() and message not in self.warned:
            self.warned.add(message)
            self.listener.warn(f"{rows.place(int(np.argmax(odd)))}: {message}")

    def relabelled(self, job: Callable[[], Rows]) -> Rows:
        rows = job()
        if rows.labels is not None and self.binary:
            self.warn_once(rows, (rows.labels > 0) & (rows.labels < 1), FRACTION_WARNING)
            if rows.weights is not None:
                self.warn_once(rows, rows.weights != 1, WEIGHT_WARNING)
            return replace(rows, labels=(rows.labels >= 1).astype(np.float64), weights=None)
        return rows


def libffm_plan(request: Request, stats: DataStats) -> Plan:
    options, seen = request.options, stats.vocabulary
    settings = replace(
        libffm_settings(options.factors, bool(options.norm)),
        learning_rate=options.learning_rate or 0,
        l2=options.l2 or 0,
    )
    ids, fields = int(seen.ids.max()) + 1, int(seen.field_ids.max()) + 1
    size = ids * ParameterTable.feature_bytes(settings, fields)
    fits = size + ids * BYTES_PER_FEATURE <= options.new_ledger().free
    if ids > MAX_ID + 1 or fields > MAX_FIELDS or not fits:
        raise DataError(
            f"libffm's model has weights for every id up to {ids - 1:,} and field up to "
            f"{fields - 1:,}, which is too large ({format_size(size)}); "
            "ffm train stores only the ones that it sees"
        )
    # As in libffm, an unseen id below the largest keeps its starting weights.
    vocabulary = in_training_order(merged([seen, dense_vocabulary(ids, fields)]))
    metrics = settings.task.metrics[:1]
    return Plan(settings, vocabulary, metrics, options.epochs, stats.entries_per_row)


class LibffmTrainer(RowTrainer):
    def decide(self, data: TrainingData, request: Request) -> Plan:
        return libffm_plan(request, data.stats)


def train_as_libffm(data: str, valid: str | None, options: Options, listener: Listener) -> Model:
    validation = LibffmText(valid, listener) if valid else None
    source, options = LibffmText(data, listener), options.updated(model=FFM, per_field_ids=False)
    request = replace(Request.of(options, bool(valid)), is_strict=False)
    return read_and_fit(LibffmTrainer(), source, validation, request, listener)
