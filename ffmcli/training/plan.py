"""Everything about a new model but its rows."""

from dataclasses import dataclass, field, replace

import numpy as np

from ffmcli.encoding.encoding import Encoding
from ffmcli.model.fixed_point import table_type
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.parameters import ParameterTable
from ffmcli.model.profile import Profile
from ffmcli.model.provenance import Provenance
from ffmcli.model.settings import Settings
from ffmcli.model.weights import ResumeWeights, Weights
from ffmcli.rows.interner import Renumbering
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.recency import Recency
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.priors import Exposure
from ffmcli.util.arrays import F32, U32
from ffmcli.util.moments import Moments

FEWEST_POOLED = 5  # a smaller pool stands for its few values, and not for a kind of value
SLICE_NANOSECONDS = 25e6  # short enough for Ctrl-C, and for the threads to finish together
LEAST_SLOPE, SAMPLED_NANOSECONDS = 1.0, 20e6  # in epochs longer than this
SHORT_ROW_SLOPE, SHORT_ROW_NANOSECONDS = 0.7, 500  # such a row's step is little of its cost
THREAD_NANOSECONDS = 3e6  # less work than this does not pay for a thread


@dataclass(frozen=True)
class Plan:
    settings: Settings
    vocabulary: Vocabulary
    metrics: tuple[Metric, ...]  # to validate with; the first one decides
    epochs: int  # those to come
    entries_per_row: float
    bias: float = 0  # to start from
    weight_unit: float = 1  # row weights are divided by this
    fingerprint: int = 0
    encoding: Encoding | None = None
    rare: RareCounts = field(default_factory=RareCounts)
    labels: Moments = field(default_factory=Moments)
    scales: F32 | None = None  # of each feature's values; see `training.scales`
    outgrown: str | None = None  # a field with values too large for the old model's scales
    must_beat_constant: bool = False  # on its own rows
    pools: U32 = field(default_factory=lambda: np.empty(0, np.uint32))  # those with entries
    # Makes rows read as the model being continued read them, if it is the one to beat.
    as_incoming: Renumbering | None = None
    recency: Recency | None = None
    decay: float = 1  # of the accumulators of the model being continued
    forgotten: int = 0  # features, which the bounds on the model left out
    forgets_for_memory: bool = False
    pools_by_default: bool = False  # see `training.pooling`
    exposure: Exposure | None = None  # if priors regularise
    profile: Profile | None = None
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def mean_pools(self) -> U32:
        """The pools that predict with their field's mean weights."""
        if self.settings.unseen != "mean":
            return self.pools[:0]
        return self.pools[self.vocabulary.counts[self.pools] >= FEWEST_POOLED]

    def resume(self, table: ParameterTable, old: Model) -> None:
        """Go on from where the training of `old` stood, in a table that inherited from it."""
        had_one_label = not old.labels.squares and not self.settings.classes
        if had_one_label and self.settings.linear and self.labels.squares:
            table.start(self.bias, 1)  # it learned nothing but an extreme bias, at a wrong scale
        else:
            table.resume(old)
            if self.decay < 1:
                table.decay_all(self.decay)

    def model(
        self, table: ParameterTable, epochs: int, average: ParameterTable | None = None
    ) -> Model:
        """The model shares the table's memory. Without `average`, this changes its pools:
        put the model's `resume` back before it learns more."""
        resume = None
        if average:
            everything = np.arange(len(self.vocabulary), dtype=np.uint32)
            resume = ResumeWeights(everything, table.weights)
        elif len(self.mean_pools):
            resume = table.take(self.mean_pools)
            table.set_to_field_means(self.mean_pools)
        weights = (average or table).weights
        return replace(
            self.model_with(weights, epochs),
            settings=table.saved_settings,
            accumulators=table.accumulators,
            resume=resume,
        )

    def model_with(self, weights: Weights, epochs: int) -> Model:
        return Model(
            self.settings,
            self.vocabulary,
            weights,
            epochs=epochs,
            fingerprint=self.fingerprint,
            encoding=self.encoding,
            rare=self.rare,
            labels=self.labels,
            recency=self.recency,
            profile=self.profile,
            provenance=self.provenance,
        )

    @property
    def model_bytes(self) -> int:
        return table_type(self.settings).size(self.settings, self.vocabulary)

    @property
    def row_nanoseconds(self) -> float:
        """A rough cost, good enough to size slices."""
        settings, entries = self.settings, self.entries_per_row
        vectors = min(settings.model.slot_count(len(self.vocabulary.field_ids)), entries)
        return 40 + entries * settings.outputs * (4 + vectors * settings.width / 4)

    @property
    def least_slope(self) -> float:
        """Below this share of the usual slope, a row steps only at random: see `Learner.step`.

        A fixed L2 is paid by each step, so there all rows step. So do those of a quick job.
        """
        exposure = self.exposure
        if not exposure or self.settings.linear_l2 or not self.settings.solver.is_adaptive:
            return 0
        if exposure.rows * self.row_nanoseconds <= SAMPLED_NANOSECONDS:
            return 0
        return SHORT_ROW_SLOPE if self.row_nanoseconds < SHORT_ROW_NANOSECONDS else LEAST_SLOPE

    @property
    def slice_rows(self) -> int:
        return max(int(SLICE_NANOSECONDS / self.row_nanoseconds), 1)

    def threads_for(self, rows: int, most: int) -> int:
        return max(1, min(most, int(rows * self.row_nanoseconds / THREAD_NANOSECONDS)))
