"""Gaussian priors on the weights, whose precisions are learned from the data (empirical Bayes).

A prior is paid once an epoch by each feature, however often it occurs, so it holds rare features
hardest. All is in terms of a weight's information, H: how sharply the data's loss curves around it.

    H = task's information a row * the feature's sum of x^2 * the mean square of its partners
    posterior variance = 1 / (H + precision)
    precision = sum of H * variance / sum of w^2         over a pair of fields (MacKay, 1992)

A vector also pays for its partners' variance, as in variational Bayes. Both penalties are taken as
one implicit step at the weight's own learning rate, so the step is stable, and weights settle where
the penalised loss is least. The precisions follow from the weights alone, so there is no state to
save, and the rows' steps cost what they did.
"""

from dataclasses import dataclass

import numpy as np

from ffmcli.model.parameters import ParameterTable, PriorTerms
from ffmcli.model.settings import Settings
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.scales import ValueSums, scaled_squares, squared_length
from ffmcli.util.arrays import F32, F64, I64, U16, Array
from ffmcli.util.moments import Moments

# Until the data says otherwise, a row's pair terms and linear terms have these variances.
PAIR_VARIANCE, LINEAR_VARIANCE = 2.0, 1.0
PRIOR_FEATURES = 0.5  # how many features that belief is worth
ITERATIONS = 4
MOST_PAIRS = 128 * 128  # of fields; with more, all fields share their priors
BYTES_FOR_PRIORS = 16  # a feature
SAMPLED_VECTORS, SAMPLED_FEATURES = 1 << 16, range(16, 257)  # in all, and for each field
MASSES = 1e-12, 1e18  # keep float32 finite


@dataclass(frozen=True)
class Exposure:
    """How much data each feature has met."""

    masses: F32  # its sum of x^2, over all the data so far
    shares: F32  # of its count, in this run: the share of its prior that this run pays
    rows: int
    weight: float  # of those rows: those of weight 0 say nothing
    mean_label: float
    least_loss: float  # the mean of this run's rows, if they were fitted perfectly

    @classmethod
    def of(
        cls,
        values: ValueSums,
        scales: F32 | None,
        labels: Moments,
        settings: Settings,
        least_loss: float,
    ) -> "Exposure":
        """`labels` are of all the data so far, and `values` of this run's."""
        norm = settings.norm
        rows, seen, counts = labels.rows, values.counts, np.maximum(values.vocabulary.counts, 1)
        squares = scaled_squares(values, scales)
        usual = squares.sum() / max(seen.sum(), 1)
        shares = np.minimum(seen / counts, 1)
        masses = counts * np.where(seen > 0, squares / np.maximum(seen, 1), usual)
        if settings.weights_are_counts or settings.trials > 1:
            masses *= np.where(seen > 0, values.weights / np.maximum(seen, 1), 1)
        if norm:  # a row has length 1, with the features that are left out
            masses *= labels.weight * squared_length(values, scales, norm) / (masses.sum() or 1)
        else:
            masses *= labels.weight / rows
        masses, shares = masses.clip(*MASSES).astype(np.float32), shares.astype(np.float32)
        return cls(masses, shares, rows, labels.weight, labels.mean, least_loss)


def group_count(settings: Settings, vocabulary: Vocabulary) -> int:
    """Each field has its own priors, unless there are too many, or they say nothing."""
    fields, model = len(vocabulary.field_ids), settings.model
    is_matrix = fields >= len(vocabulary) and not model.is_field_aware  # one feature a field
    if is_matrix or fields * max(model.slot_count(fields), 1) > MOST_PAIRS:
        return 1
    return max(fields, 1)


def stratified_sample(groups: U16, count: int, size: int) -> tuple[I64, F32]:
    """Up to `size` features of each group, and how many each stands for.

    Features come commonest first. Those say the most, so the strata start at one feature and grow.
    """
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups, minlength=count)
    taken = np.minimum(sizes, size)
    own = np.repeat(np.arange(count), taken)
    places = np.arange(len(own)) - (np.cumsum(taken) - taken)[own]
    low, high = (
        edge + np.floor((sizes - taken)[own] * (edge / taken[own]) ** 4).astype(np.int64)
        for edge in (places, places + 1)
    )
    middles = (np.cumsum(sizes) - sizes)[own] + (low + high - 1) // 2
    return order[middles], (high - low).astype(np.float32)


class Priors:
    """Arrays have a row for each group of features, which is a field, or for each sampled feature.
    They have a column for each of a feature's vectors, and a last one for its linear weight."""

    def __init__(self, settings: Settings, vocabulary: Vocabulary, exposure: Exposure) -> None:
        self.settings, self.exposure = settings, exposure
        self.count = count = group_count(settings, vocabulary)
        self.groups = vocabulary.fields if count > 1 else np.zeros_like(vocabulary.fields)
        self.slots = settings.model.slot_count(len(vocabulary.field_ids))
        size = SAMPLED_VECTORS // (count * (self.slots + 1))
        size = min(max(size, SAMPLED_FEATURES[0]), SAMPLED_FEATURES[-1] * max(8 // count, 1))
        self.sample, self.stands_for = stratified_sample(self.groups, count, size)
        self.sample_groups = self.groups[self.sample]
        self.present, self.starts = np.unique(self.sample_groups, return_index=True)

        fields = max(len(vocabulary.field_ids), 1)
        self.field_masses = (
            np.bincount(vocabulary.fields, exposure.masses, fields) / exposure.weight
        )
        entries = np.bincount(self.groups, vocabulary.counts, count) / exposure.rows
        # The share of a group's entries in a row that are the partners of one of them.
        self.others = 1 - 1 / np.maximum(entries, 1)
        length, scale = max(self.field_masses.sum(), MASSES[0]), settings.target_scale
        pair_variance = scale * np.sqrt(2 * PAIR_VARIANCE / settings.factors) / length
        self.variances = np.append(
            np.full(self.slots, pair_variance), LINEAR_VARIANCE * scale**2 / length
        )

    @staticmethod
    def bytes_needed(settings: Settings, vocabulary: Vocabulary) -> int:
        slots = settings.model.slot_count(len(vocabulary.field_ids)) + 1
        groups = group_count(settings, vocabulary)
        sampled = min(len(vocabulary), SAMPLED_FEATURES[0] * groups + SAMPLED_VECTORS // slots)
        per_slot = 24 * groups * settings.width + 64 * sampled
        return BYTES_FOR_PRIORS * len(vocabulary) + slots * per_slot

    def sums(self, values: Array, weights: F32) -> F64:
        """Return the weighted sum over each group's sample."""
        sums = np.zeros((self.count, values.shape[1]))
        sums[self.present] = np.add.reduceat(values * weights[:, None], self.starts)
        return sums

    def of_partners(self, values: Array, linear: float) -> F64:
        """Given a value for each sampled vector, sum it over a vector's partners in a row."""
        weights = self.stands_for * self.exposure.masses[self.sample]
        means, others = self.sums(values, weights)[:, :-1] / self.exposure.weight, self.others
        if not self.settings.model.is_field_aware:
            partners = means.sum(axis=0) - means * (1 - others[:, None])
        elif self.count == self.slots:
            partners = means.T.copy()
            partners[np.diag_indices(self.count)] *= others
        else:
            partners = means.mean() * self.field_masses[None] / self.field_masses.sum()
        return np.column_stack([np.maximum(partners, 0), np.full(self.count, linear)])

    @np.errstate(all="ignore")
    def apply(self, table: ParameterTable, loss: float, threads: int, paces: Array | float) -> None:
        """End an epoch of this mean loss. `paces` multiply the features' learning rates."""
        settings, exposure, groups = self.settings, self.exposure, self.sample_groups
        task, scale = settings.task, settings.target_scale
        excess_loss = (loss - exposure.least_loss) * exposure.weight / exposure.rows
        # The rows' steps descend the negative log-likelihood times this.
        dispersion = task.dispersion(excess_loss, settings.trials > 1)
        information = task.information(loss, exposure.mean_label, scale, settings.outputs)
        information /= dispersion
        if task.scales_target:
            dispersion = 1 / (information * scale)
        paces = np.asarray(exposure.shares * paces * dispersion, np.float32)
        masses = exposure.masses[self.sample, None].astype(np.float64)
        squares, rates = table.squares_and_rates(self.sample)
        rates *= paces[self.sample, None]
        curvature = information * self.of_partners(squares, 1)
        informations = masses * curvature[groups]
        precision = np.tile(1 / self.variances, (self.count, 1))
        rests = 1 + rates * informations
        # The rarest features long keep their random start, so a large stratum counts for less.
        votes = np.sqrt(self.stands_for)
        for _ in range(ITERATIONS):  # on the weights as this precision would leave them
            sampled = precision[groups]
            variances = 1 / (informations + sampled)
            shrunk = squares * np.square(rests / (rests + rates * sampled))
            precision = (self.sums(informations * variances, votes) + PRIOR_FEATURES) / (
                self.sums(shrunk, votes) + PRIOR_FEATURES * self.variances
            )
        partner_variances = self.of_partners(variances, 0)
        uncertainty = settings.task.variational_share * information * partner_variances
        if not settings.linear_prior:
            precision[:, -1] = 0
        terms = PriorTerms(precision, uncertainty, curvature, self.groups, exposure.masses, paces)
        table.shrink(terms, threads)
