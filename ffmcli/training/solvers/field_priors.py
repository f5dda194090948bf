"""The Gibbs sampler's normal priors: a mean and a variance for each field and column.

A feature's columns are its linear weight and then its vectors' factors. So FM has priors for each
field, and FFM for each pair of fields. All of them are learned:

    weight   ~ Normal(mean, variance)
    mean     ~ Normal(0, MEAN_SPREAD * unit * start)
    variance ~ unit * typical * DEGREES / ChiSquare(DEGREES)
    typical  ~ Exponential(with the mean `start`): one for linear weights, and one for factors

A field's `unit` takes out the size of its values and the length of the rows.
"""

import numpy as np

from ffmcli.util.arrays import F32, F64, Array, Mask

MOMENTS = 5  # src/gibbs/gibbs.h says what they are
DRAW_SUM, DRAW_SQUARES, MEAN_SUM, MEAN_SQUARES, DETERMINED = range(MOMENTS)
# What all linear terms, and all pairs, add to a score's variance at the start. Vectors that start
# too small see only each other's noise, and stay small. But in long rows wide priors overfit, and
# are slow to narrow, so past SHORT_ROW entries the pairs' share falls with their number.
LINEAR_VARIANCE, PAIR_VARIANCE, SHORT_ROW = 0.3, 1.5, 6
DEGREES, MEAN_SPREAD = 2.0, 1.5
FITTING_DEGREES = 3.0  # what the starting variance counts for, in features
LARGEST_CHANGE = 3.0  # of a variance, in one step of fitting
LINEAR_COLUMN, FACTOR_COLUMNS = slice(1), slice(1, None)
KINDS = LINEAR_COLUMN, FACTOR_COLUMNS


class FieldPriors:
    """Its arrays are fields by columns. Only the columns that are `used` are ever drawn."""

    def __init__(self, units: F64, used: Mask, factors: int, entries: F64) -> None:
        """`entries` are each field's in the mean row."""
        self.units, self.used, self.entries = units[:, None], used, entries[:, None]
        pairs = PAIR_VARIANCE / max(entries.sum() / SHORT_ROW, 1) ** 2
        self.start = np.full(used.shape[1], np.sqrt(2 * pairs / factors))
        self.start[LINEAR_COLUMN] = LINEAR_VARIANCE
        self.typical = self.start.copy()
        self.means, self.variances = np.zeros(used.shape), self.units * self.start

    def table(self) -> F32:
        """As the kernel takes them."""
        return np.stack([self.means * self.used, 1 / self.variances], axis=2).astype(np.float32)

    def draw(self, moments: F64, members: Array, rng: np.random.Generator) -> None:
        """One Gibbs step, given a sweep's moments and each field's number of features."""
        counts = np.broadcast_to(members[:, None], self.used.shape)
        self.variances = self.squares(moments[..., DRAW_SQUARES]) / rng.chisquare(counts + DEGREES)
        step, precision = self.step_of_means(counts, moments[..., DRAW_SUM])
        self.means += step + rng.standard_normal(step.shape) / np.sqrt(precision)
        self.update_typical(rng)

    def fit(self, moments: F64) -> None:
        """Move towards the priors under which the data is likeliest, by MacKay's fixed point.

        A rare feature's draw says little but what its prior was, so Gibbs steps crawl where most
        are rare. This counts each feature only as far as the data determines it.
        """
        counts = np.maximum(moments[..., DETERMINED], 0)
        # All fields answer the same residuals, and so do all entries of a list, so their whole
        # steps would overshoot together.
        answers = np.maximum(self.entries, max(len(counts), 2))
        self.means += self.step_of_means(counts, moments[..., MEAN_SUM])[0] / answers
        squares = moments[..., MEAN_SQUARES] + FITTING_DEGREES * self.units * self.start
        fitted = squares / (counts + FITTING_DEGREES)
        limits = self.variances / LARGEST_CHANGE, self.variances * LARGEST_CHANGE
        self.variances = fitted.clip(*limits)
        self.update_typical(None)

    def start_from(self, counts: F64, sums: F64, squares: F64) -> None:
        """Estimate them from some features' weights."""
        self.means = sums / np.maximum(counts, 1)
        deviations = np.maximum(squares - sums * self.means, 0)
        self.variances = self.squares(deviations) / (counts + DEGREES)
        self.update_typical(None)

    def squares(self, of_features: F64) -> F64:
        return np.asarray(of_features + DEGREES * self.units * self.typical)

    def step_of_means(self, counts: Array, deviations: F64) -> tuple[F64, F64]:
        """The way to their conditional means, and their conditional precisions."""
        own = 1 / (MEAN_SPREAD * self.units * self.start)
        precision = counts / self.variances + own
        return (deviations / self.variances - self.means * own) / precision, precision

    def update_typical(self, rng: np.random.Generator | None) -> None:
        """Draw them, or without `rng` take their conditional means."""
        for columns in KINDS:
            precisions = (self.units / self.variances[:, columns])[self.used[:, columns]]
            shape = 1 + DEGREES / 2 * len(precisions)
            rate = 1 / self.start[columns] + DEGREES / 2 * precisions.sum()
            self.typical[columns] = (rng.standard_gamma(shape) if rng else shape) / rate
