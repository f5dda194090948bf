"""Everything about a new model but its rows."""

from dataclasses import dataclass, field

import numpy as np

from ffmcli.core.arrays import U32
from ffmcli.core.interner import Renumbering
from ffmcli.core.model import Model, ResumeWeights
from ffmcli.core.moments import Moments
from ffmcli.core.rare_counts import RareCounts
from ffmcli.core.records import Layout, Records
from ffmcli.core.settings import Settings
from ffmcli.core.vocabulary import Vocabulary


@dataclass(frozen=True)
class Plan:
    settings: Settings
    vocabulary: Vocabulary
    bias: float
    entries_per_row: float
    weight_unit: float = 1  # row weights are divided by this
    fingerprint: int = 0
    encoding: bytes | None = None
    rare: RareCounts = field(default_factory=RareCounts)
    labels: Moments | None = None
    # The pools that predict with their field's mean weights.
    mean_pools: U32 = field(default_factory=lambda: np.empty(0, np.uint32))
    # Makes rows read as the model being continued read them, if it is the one to beat.
    as_incoming: Renumbering | None = None

    def serve_pools(self, records: Records) -> None:
        if len(self.mean_pools):
            with np.errstate(all="ignore"):
                records.set_to_field_means(self.mean_pools)

    def model(self, records: Records, epochs: int, average: Records | None = None) -> Model:
        """The model shares the records' memory. Without `average`, this changes their pools:
        put the model's `resume` back before they learn more."""
        resume = None
        if average:
            everything = np.arange(len(self.vocabulary), dtype=np.uint32)
            resume = ResumeWeights(everything, records.weights)
        elif len(self.mean_pools):
            resume = records.take(self.mean_pools)
            self.serve_pools(records)
        weights = (average or records).weights
        return Model(
            self.settings, self.vocabulary, weights, records.accumulators, epochs,
            self.fingerprint, self.encoding, "", resume, self.rare, self.labels,
        )  # fmt: skip

    @property
    def model_bytes(self) -> int:
        layout = Layout(self.settings, len(self.vocabulary.field_ids))
        return layout.feature_bytes * len(self.vocabulary)

    @property
    def row_nanoseconds(self) -> float:
        """A rough cost, good enough to size slices."""
        settings, entries = self.settings, self.entries_per_row
        vectors = min(settings.vector_count(len(self.vocabulary.field_ids)), entries)
        return 40 + entries * settings.outputs * (4 + vectors * settings.width / 4)
