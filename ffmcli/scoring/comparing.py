"""Compares a new model with an old one on the same rows, for `eval --against`."""

import contextlib
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ffmcli.data.reader import Data, Reader
from ffmcli.drift.changes import ColumnRecords
from ffmcli.io.inputs import repeatable
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.settings import Settings
from ffmcli.model_io.naming import class_names, optional_encoding
from ffmcli.options.options import Options
from ffmcli.scoring.evaluating import metrics_to_measure
from ffmcli.scoring.jackknife import UNDEFINED, Buckets, Difference, bucket_sums, by_bucket
from ffmcli.scoring.meter import Meter
from ffmcli.scoring.predicting import Scoring
from ffmcli.scoring.row_log import GROUP, LABEL, SCORES, WEIGHT, RowLog, are_good
from ffmcli.scoring.segments import Segment, Segmenter, in_order
from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError, FfmError, ModelError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import Ledger
from ffmcli.util.names import listed, plain_name

NEW, OLD = "the new model", "the old model"
OTHER_MODEL = "the other model"  # a claim
MOST_SEGMENTS = 1000  # each has a jackknife of its own
FEW_UNITS = 10


@dataclass(frozen=True)
class Comparison:
    differences: list[Difference]  # the first decides
    facts: dict[str, float]  # of the data
    meters: Sequence[Meter] = ()  # of rows: the new model's and the old one's
    segments: list[Segment] = field(default_factory=list)
    columns: ColumnRecords = field(default_factory=dict)  # as the new model sees them

    def record(self) -> dict[str, Any]:
        metrics = [{"metric": each.metric.name, **each.figures()} for each in self.differences]
        record = {"verdict": self.differences[0].verdict, **self.facts, "metrics": metrics}
        if self.columns:
            record["columns"] = self.columns
        if self.segments:
            record["segments"] = [segment.record() for segment in self.segments]
        return record


class OfModel(Listener):
    """Says which of the two models each message is about."""

    def __init__(self, listener: Listener, name: str) -> None:
        self.listener, self.name = listener, name

    def note(self, message: str) -> None:
        self.listener.note(f"{self.name}: {message}")

    def warn(self, message: str) -> None:
        self.listener.warn(f"{self.name}: {message}")

    def progress(self, stage: str, rows: int, total: int | None) -> None:
        self.listener.progress(f"{stage} with {self.name}", rows, total)


@contextlib.contextmanager
def errors_of(name: str) -> Iterator[None]:
    try:
        yield
    except FfmError as error:
        error.args = (f"{name}: {error}",)
        raise


def check_same(what: str, new: Iterable[str], old: Iterable[str]) -> None:
    """Each model has one or several of `what`."""
    ours, theirs = set(new), set(old)
    if ours != theirs:
        own = [listed(sorted(each)) or "no other" for each in (ours - theirs, theirs - ours)]
        raise ModelError(
            f"the models cannot be compared, since their {what} differ: the new one has {own[0]}, "
            f"and the old one has {own[1]}"
        )


def check_comparable(new: Model, old: Model) -> None:
    """What the models do not say, as for libffm text, is checked on the rows."""
    from ffmcli.encoding.labels import label_word

    task = new.settings.task
    check_same("tasks", [task.name], [old.settings.task.name])
    check_same("classes", *(map(label_word, class_names(each)) for each in (new, old)))
    ours, theirs = optional_encoding(new), optional_encoding(old)
    if not (ours and theirs):
        return
    if ours.has_names and theirs.has_names and ours.label and theirs.label:
        check_same("labels", [plain_name(ours.label)], [plain_name(theirs.label)])
    if task.has_positive_class and ours.label_words and theirs.label_words:
        positives = ([label_word(each.label_words[-1])] for each in (ours, theirs))
        check_same("positive classes", *positives)
    events = (
        [label_word(word) for word, weight in each.event_types.items() if weight]
        for each in (ours, theirs)
    )
    check_same("types of event", *events)


def with_repeatable_inputs(options: Options) -> Options:
    """Each model reads these files for itself, so a pipe among them is copied."""
    folder = options.tmp_dir
    return replace(
        options,
        weights=repeatable(options.weights, folder),
        encoding_from=repeatable(options.encoding_from, folder),
        join=tuple(replace(each, table=repeatable(each.table, folder)) for each in options.join),
    )


def check_same_count(name: str, new: int, old: int) -> None:
    if new != old:
        raise DataError(
            f"{name} has {counted(new, 'row')} as the new model reads it, and {old:,} as the old "
            "one does; if it did not change meanwhile, the models expect different forms of data"
        )


def judged(
    differences: list[Difference], buckets: Buckets, unit: str, listener: Listener
) -> list[Difference]:
    """Refuse unless the first has a verdict, so that no model passes for want of one."""
    units = len(buckets.used)
    for each in differences:
        if each.verdict != UNDEFINED:
            continue
        metric = each.metric
        if math.isnan(each.new) and math.isnan(each.old):
            why = metric.why_undefined
        elif math.isnan(each.new) or math.isnan(each.old):
            why = f"for {NEW if math.isnan(each.new) else OLD}, {metric.why_undefined}"
        elif units == 1:
            why = f"{metric} has no interval, since there is only one {unit}"
        else:
            why = f"{metric} has no interval: without a few {unit}s, {metric.undefined_when}"
        if each is differences[0]:
            raise DataError(f"the models cannot be compared: {why}")
        listener.warn(why)
    if units < FEW_UNITS:
        listener.warn(f"with only {counted(units, unit)}, even a large difference may be unclear")
    elif buckets.degrees_of_freedom + 1 < FEW_UNITS:
        listener.warn(
            f"a few {unit}s have most of the weight, so even a large difference may be unclear"
        )
    return differences


class PairedMeter:
    """Takes rows of a `RowLog` that have the new model's scores, and then the old one's."""

    def __init__(
        self,
        settings: Settings,
        metrics: Sequence[Metric],
        options: Options,
        also: Sequence[Metric] = (),
    ) -> None:
        self.meters = [Meter.for_testing(settings, also, options) for _ in (NEW, OLD)]
        self.sums = [[bucket_sums(each, options) for each in metrics] for _ in (NEW, OLD)]
        self.buckets = Buckets()

    def add(self, rows: F64) -> None:
        """A row's group is its unit."""
        labels, weights, groups = (rows[:, column].copy() for column in (LABEL, WEIGHT, GROUP))
        buckets = [*by_bucket(self.buckets.deal(groups, weights))]
        both = np.hsplit(rows[:, SCORES:], 2)
        for meter, own_sums, scores in zip(self.meters, self.sums, both, strict=True):
            meter.add(scores, labels, weights, groups)
            for bucket, at in buckets:
                outcomes = meter.outcomes_of(scores[at], labels[at], weights[at], groups[at])
                for sums in own_sums:
                    sums.add(bucket, sums.metric.sums(outcomes))

    def differences(self) -> list[Difference]:
        return [Difference.of(new, old, self.buckets) for new, old in zip(*self.sums, strict=True)]


def paired_rows(new: RowLog, old: RowLog, name: str, has_groups: bool) -> Iterator[F64]:
    """The rows that both models scored, for a `PairedMeter`. Without groups, each row is one."""
    first = 0
    for ours, theirs in zip(new.parts(), old.parts(), strict=True):
        positions = first + np.arange(len(ours))
        both = are_good(ours) & are_good(theirs)
        for column, what, advice in (
            (LABEL, "label", "were they trained with the same --label and --positive?"),
            (WEIGHT, "weight", "name the column for both with --weight or --out-of"),
        ):
            if (differs := both & (ours[:, column] != theirs[:, column])).any():
                row = int(np.argmax(differs))
                raise DataError(
                    f"the models cannot be compared: row {positions[row] + 1:,} of {name} has the "
                    f"{what} {ours[row, column]:g} for the new one, and {theirs[row, column]:g} "
                    f"for the old one; {advice}"
                )
        rows = np.hstack([ours, theirs[:, SCORES:]])
        if not has_groups:
            rows[:, GROUP] = positions
        yield rows[both]
        first += len(ours)


def score_to_log(
    model: Model, data: Data, options: Options, listener: Listener, by: str | None, memory: Ledger
) -> tuple[Scoring, RowLog, str]:
    """Also return the data's name."""
    source = Reader(options, listener, model, memory=memory).open_to_score(data)
    scoring = Scoring(model, options, listener, model.settings.task.metrics[:1], memory=memory)
    scoring.totals.log = log = RowLog(model.settings.outputs, options)
    if by is not None:
        scoring.totals.segmenter = Segmenter(source, by, model, options, memory)
    deque(scoring.run(source), maxlen=0)
    return scoring, log, source.name


def compare_rows(
    models: tuple[Model, Model],
    data: tuple[Data, Data],
    options: Options,
    listener: Listener,
    also: Sequence[Metric] = (),
    by: str | None = None,
) -> Comparison:
    """Each pair has the new model's member, and then the old one's. The data must be repeatable.

    The meters have the metrics in `also`. Segments are compared in the first metric.
    """
    (new, old), settings = models, models[0].settings
    metrics = metrics_to_measure(settings.task, options)
    options, memory = with_repeatable_inputs(options), options.new_ledger()
    with errors_of(OLD), memory.temporarily():
        memory.record(OTHER_MODEL, new.resident_bytes)
        alone, own = replace(options, group=None), OfModel(listener, OLD)
        old_scoring, old_log, name = score_to_log(old, data[1], alone, own, None, memory)
    with errors_of(NEW):
        memory.record(OTHER_MODEL, old.resident_bytes)
        own = OfModel(listener, NEW)
        new_scoring, new_log, name = score_to_log(new, data[0], options, own, by, memory)
    check_same_count(name, len(new_log), len(old_log))

    paired = PairedMeter(settings, metrics, options, also)
    for rows in paired_rows(new_log, old_log, name, bool(options.group)):
        paired.add(rows)
    shared = paired.meters[0].rows
    if not shared:
        raise DataError(f"{name} has no row that both models can score")
    if lost := new_scoring.totals.labelled + old_scoring.totals.labelled - 2 * shared:
        listener.warn(f"leaving out {counted(lost, 'row')} that only one of the models can score")
    unit = "group" if options.group else "row"
    differences = judged(paired.differences(), paired.buckets, unit, listener)

    segments = []
    if segmenter := new_scoring.totals.segmenter:
        rows_again = paired_rows(new_log, old_log, name, bool(options.group))
        for segment, place, parts in segmenter.split(rows_again, listener, MOST_SEGMENTS):
            meter = PairedMeter(settings, metrics[:1], options)
            for rows in parts:
                meter.add(rows)
            figures = meter.differences()[0].figures()
            segments.append(Segment(segment, meter.meters[0].rows, figures, place))
    facts, columns = paired.meters[0].facts(), new_scoring.columns()
    return Comparison(differences, facts, paired.meters, in_order(segments), columns)
