"""Measures a model on labelled rows, as a whole and by segment."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from ffmcli.drift.changes import ColumnRecords
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.tasks import Task
from ffmcli.options.options import Options
from ffmcli.rows.rows import Source
from ffmcli.scoring.meter import Meter
from ffmcli.scoring.predicting import Scoring
from ffmcli.scoring.row_log import RowLog
from ffmcli.scoring.segments import Segment, Segmenter, measure_segments
from ffmcli.util.errors import OptionError
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import Ledger


def metrics_to_measure(task: Task, options: Options) -> tuple[Metric, ...]:
    """Those asked for, or else the task's usual ones."""
    usual = (m for m in task.metrics if m.is_default or (m.needs_groups and options.group))
    return options.metrics_for(task, tuple(usual))


@dataclass(frozen=True)
class Evaluation:
    values: dict[str, float]
    meter: Meter
    segments: list[Segment]
    columns: ColumnRecords


def evaluate(
    model: Model,
    source: Source,
    options: Options,
    listener: Listener,
    also: Sequence[Metric] = (),
    by: str | None = None,
    memory: Ledger | None = None,
) -> Evaluation:
    """The meter has the metrics in `also` too. `by` names what the segments are of."""
    settings = model.settings
    metrics = metrics_to_measure(settings.task, options)
    if options.group and not any(metric.needs_groups for metric in metrics):
        raise OptionError(
            "--group is for a binary model's group_auc, and for the intervals of --against; for "
            "each group, use --by"
        )
    scoring = Scoring(model, options, listener, metrics, memory=memory)
    totals = scoring.totals
    totals.meter = meter = Meter.for_testing(settings, [*metrics, *also], options)
    if by is not None:
        totals.log = RowLog(settings.outputs, options)
        totals.segmenter = Segmenter(source, by, model, options, scoring.memory)
    deque(scoring.run(source), maxlen=0)
    values = meter.values()
    for metric in metrics:
        if math.isnan(values[metric.name]):
            listener.warn(metric.why_undefined)
    segments = []
    if totals.segmenter and totals.log is not None:
        parts = totals.segmenter.split(totals.log.good_rows(), listener)
        segments = measure_segments(parts, settings, metrics, options)
    chosen = {metric.name: values[metric.name] for metric in metrics}
    return Evaluation(chosen, meter, segments, scoring.columns())
