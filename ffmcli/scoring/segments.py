"""Measures each segment of the data apart, for `eval --by`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from ffmcli.data.row_keys import key_reader
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.native.idmap import IdMap
from ffmcli.options.options import Resources
from ffmcli.rows.rows import Rows, Source
from ffmcli.scoring.meter import SCORES_AT_ONCE, Meter
from ffmcli.util.arrays import F64, I64, U64
from ffmcli.util.errors import DataError
from ffmcli.util.memory import Ledger
from ffmcli.util.sorted_sums import SortedSums

MOST_SEGMENTS = 100_000
BYTES_PER_SEGMENT, NAME_COPIES = 4096, 8  # as figures, and then as text or JSON
SEGMENT, POSITION, LABEL, WEIGHT, GROUP, SCORES = range(6)


@dataclass(frozen=True)
class Segment:
    name: str
    rows: int
    values: dict[str, float]

    def record(self) -> dict[str, Any]:
        return {"segment": self.name, "rows": self.rows, **self.values}


class SegmentMeter:
    """Sorts the scored rows by segment, so that only one segment has a meter at a time."""

    def __init__(
        self, source: Source, by: str, model: Model, resources: Resources, memory: Ledger
    ) -> None:
        self.reader = key_reader(source, by, "--by", model.vocabulary.names is not None)
        self.settings, self.resources, self.memory = model.settings, resources, memory
        self.numbering, self.rows = IdMap(), 0
        self.names: list[str] = []
        limit, width = memory.limit, SCORES + self.settings.outputs
        self.sorted = SortedSums(limit, resources.tmp_dir, width, keys=2)

    def add(
        self, rows: Rows, chosen: I64, keys: U64, outcome: tuple[F64, F64, F64], groups: F64 | None
    ) -> None:
        """The arrays are for the `chosen` rows. An `outcome` is scores, labels and weights."""
        segments, unknown = self.numbering.find(keys)
        new = self.numbering.add(keys, segments, unknown)
        if len(self.numbering) > MOST_SEGMENTS:
            raise DataError(
                f"--by gives more than {MOST_SEGMENTS:,} segments, the limit; for one figure over "
                "many groups, use --group"
            )
        if len(new):
            self.names += (names := self.reader.values(rows, chosen[new]))
            size = sum(BYTES_PER_SEGMENT + NAME_COPIES * len(name) for name in names)
            self.memory.add("the segments of --by", size)
        scores, labels, weights = outcome
        positions = self.rows + np.arange(len(chosen))
        groups = np.zeros(len(chosen)) if groups is None else groups
        self.sorted += [np.column_stack([segments, positions, labels, weights, groups, scores])]
        self.rows += len(chosen)

    def parts(self) -> Iterator[F64]:
        """Yield the sorted rows in parts that each lie within one segment."""
        for rows in self.sorted:
            starts = np.flatnonzero(np.diff(rows[:, SEGMENT], prepend=-1))
            steps = np.arange(0, len(rows), max(SCORES_AT_ONCE // self.settings.outputs, 1))
            for start, stop in pairwise([*np.union1d(starts, steps), len(rows)]):
                yield rows[start:stop]

    def segments(self, metrics: Sequence[Metric], negative_rate: float = 1) -> list[Segment]:
        """The largest first."""
        segments = []
        for number, parts in groupby(self.parts(), lambda rows: int(rows[0, SEGMENT])):
            meter = Meter(self.settings, metrics, self.resources, negative_rate)
            for rows in parts:
                meter.add(rows[:, SCORES:], rows[:, LABEL], rows[:, WEIGHT], rows[:, GROUP])
            segments.append(Segment(self.names[number], meter.rows, meter.values()))
        return sorted(segments, key=lambda segment: (-segment.rows, segment.name))
