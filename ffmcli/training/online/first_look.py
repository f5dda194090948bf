"""Finds out from a new stream's first rows whether it needs what `train` decides from all rows.

Raw counts and long lists need scales, and ids that restart in each field must be kept apart. If
either shows, the stream goes on from a model that is trained on those rows.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from ffmcli.model.model import Model
from ffmcli.options.options import Options
from ffmcli.rows.rows import Rows, Source
from ffmcli.training.fit import fit
from ffmcli.training.local import LocalData
from ffmcli.training.planner import make_plan
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import Request
from ffmcli.training.row_trainer import RowTrainer
from ffmcli.training.scales import ValueSums
from ffmcli.util.arrays import F64
from ffmcli.util.listeners import Listener

LOOKS = 64, 512, 4096  # after so many labelled rows
MOST_ENTRIES = 1 << 19


class FirstRows(Source):
    """Copies of the rows that have been learned from."""

    name = "the stream"

    def __init__(self) -> None:
        self.parts: list[Rows] = []
        self.entries = 0

    def add(self, rows: Rows, labels: F64) -> None:
        learned = np.flatnonzero(~np.isnan(labels))
        lengths = np.diff(rows.offsets)[learned]
        before = self.entries + np.cumsum(lengths) - lengths
        self.entries += int(lengths.sum())
        learned = learned[before < MOST_ENTRIES]
        if not len(learned):
            return
        copy = rows.copy_entries(learned)
        self.parts.append(
            replace(
                copy,
                labels=labels[learned],
                weights=None if rows.weights is None else rows.weights[learned],
            )
        )

    def jobs(self) -> Iterator[Callable[[], Rows]]:
        return (partial(replace, part) for part in self.parts)


def better_start(
    rows: FirstRows, options: Options, classes: tuple[float, ...], has_scales: bool, is_split: bool
) -> Model | None:
    """A model of these rows, if they need scales or split ids that the stream does not have."""
    options = options.without("ignore", "max_memory").updated(epochs=1, threads=1, on_error="skip")
    request, listener = replace(Request.of(options, False), is_strict=False), Listener()
    with (
        closing(RawDataset.read(rows, None, request, listener, classes)) as raw,
        closing(LocalData(raw, options, None)) as data,
    ):
        if not len(data.stats.vocabulary):
            return None
        plan = make_plan(request, data.stats, None, None)
        needs_scales = False
        if plan.scales is not None:  # a stream caps an outlier by itself
            usual = ~ValueSums.of(plan.vocabulary, data.stats).has_outlier
            needs_scales = not np.isin(plan.scales[usual], (0, 1)).all()
        if (needs_scales and not has_scales) or (plan.vocabulary.per_field_ids and not is_split):
            return fit(RowTrainer().plan, data, request, listener)
    return None
