"""One Markov chain over a model's weights, by Gibbs sampling. src/gibbs/gibbs.h has the formulas.

The work is cut into tasks by the data alone, each random number depends only on what it is for,
and sums are added in the tasks' order. So a seed gives the same chain on any number of threads.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from ffmcli.model.kernels import row_loop_shape
from ffmcli.model.terms.factors import Factors
from ffmcli.model.weights import Weights
from ffmcli.native.gibbs import Sampler
from ffmcli.rows.rows import Block
from ffmcli.training.plan import Plan
from ffmcli.training.solvers.field_priors import MOMENTS, FieldPriors
from ffmcli.training.solvers.likelihoods import LIKELIHOODS, PRECISION, PULL, SCORE
from ffmcli.util.arrays import F32, F64, U16, spans

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work is counted in positions times quads, each about a nanosecond.
TASK_WORK, BUNDLE_POSITIONS, COPYING_QUADS = 500_000, 100, 3
ROWS_A_TASK = 1 << 15
BYTES_PER_ROW = 48  # labels and weights, while they are converted
BYTES_PER_PRIOR = 200  # its mean, variance and moments, with temporary arrays
RESCORING_PERIOD = 25  # sweeps; rounding errors add up in the running scores
BIAS_VARIANCE = 25.0
# Adler's overrelaxation: a draw leans to the other side of its conditional mean from the last.
# The posterior stays the same, and the chain crosses it sooner.
RELAXATION = -0.6
SUMS_SAMPLED = 10_000


@dataclass(frozen=True)
class Stage:
    """Runs of bundles that threads may draw at the same time."""

    field: int
    tasks: list[tuple[int, int]]


def stages_of(sampler: Sampler, quads: int) -> list[Stage]:
    """A field's consecutive small stages become one task, which draws them in order."""
    work = (sampler.bundle_sizes + BUNDLE_POSITIONS) * (quads + COPYING_QUADS)
    done = np.append(0, np.cumsum(work))
    firsts = np.flatnonzero(np.diff(sampler.bundle_stages, prepend=-1)).tolist()
    stages: list[Stage] = []
    for first, end in pairwise([*firsts, len(work)]):
        field, last = int(sampler.bundle_homes[first]), stages[-1] if stages else None
        if last and last.field == field and done[end] - done[last.tasks[0][0]] < TASK_WORK:
            last.tasks[:] = [(last.tasks[0][0], end)]
            continue
        numbers = (done[first:end] - done[first]) // TASK_WORK
        cuts = first + np.flatnonzero(np.diff(numbers, prepend=-1))
        stages.append(Stage(field, list(pairwise([*cuts.tolist(), end]))))
    return stages


class Chain:
    """`weights` is the present state, in the likelihood's standard units."""

    def __init__(self, plan: Plan, rows: Block, threads: int, claim: Callable[[int], None]) -> None:
        settings, vocabulary = plan.settings, plan.vocabulary
        self.plan, self.rows, self.fields = plan, rows, max(len(vocabulary.field_ids), 1)
        slots = settings.model.slot_count(len(vocabulary.field_ids))
        claim(BYTES_PER_ROW * len(rows) + BYTES_PER_PRIOR * self.fields * slots * settings.width)
        self.sampler = sampler = Sampler(
            rows.words,
            rows.starts,
            vocabulary.fields,
            claim,
            fields=self.fields,
            slots=slots,
            **row_loop_shape(settings),
        )
        self.stages = stages_of(sampler, slots * -(-settings.factors // 4))
        self.threads = min(threads, max(len(stage.tasks) for stage in self.stages))
        claim(sum(map(sampler.scratch_bytes, np.sort(sampler.bundle_sizes)[-self.threads :])))
        self.pool = ThreadPoolExecutor(self.threads) if self.threads > 1 else None
        self.state, self.row_tasks = sampler.state[:-1], list(spans(len(rows), ROWS_A_TASK))
        labels, weights = rows.targets()
        # Rounded, so that equal weights of any size are exactly 1.
        weights = (weights / plan.weight_unit).astype(np.float32).astype(np.float64)
        self.likelihood = LIKELIHOODS[settings.task](plan, self.state, labels, weights)
        self.weights = Weights(
            np.array([(plan.bias - self.likelihood.offset) / self.likelihood.scale]),
            sampler.linear[:, None],
            sampler.records[: len(vocabulary), None],
        )
        self.scorer = Factors(settings, self.weights).scorer
        self.bias_mean = float(self.weights.bias[0])
        used = sampler.used_slots[:, :, None] & (np.arange(settings.width) < settings.factors)
        used = np.c_[np.full(self.fields, settings.linear), used.reshape(self.fields, -1)]
        entries = np.bincount(vocabulary.fields, vocabulary.counts, self.fields)
        entries = entries * plan.entries_per_row / entries.sum()
        self.priors = FieldPriors(self.units(), used, settings.factors, entries)
        self.members = np.bincount(vocabulary.fields, minlength=self.fields)  # of each prior
        self.loss = 0.0  # summed, in standard units

    def units(self) -> F64:
        """For each field, the variance at which all linear terms together would have variance 1."""
        vocabulary = self.plan.vocabulary
        rows = max(self.plan.labels.rows, len(self.rows))
        presence = np.minimum(
            np.bincount(vocabulary.fields, vocabulary.counts, self.fields) / rows, 1
        )
        squares = self.sampler.squares / len(self.rows)
        squares = np.divide(squares, presence, out=np.ones(self.fields), where=squares > 0)
        return np.asarray(1 / (squares.clip(1e-24, 1e24) * max(presence.sum(), 1)))

    def each(self, work: Callable[[Item], Result], items: list[Item]) -> Iterable[Result]:
        return self.pool.map(work, items) if self.pool and len(items) > 1 else map(work, items)

    def rescore(self) -> None:
        """Compute the sums, the scores and the loss afresh from `weights`."""

        def rescore(rows: slice) -> float:
            self.sampler.add_up_sums(rows.start, rows.stop)
            self.state[rows, SCORE] = self.standard_scores(self.rows.take(rows))[:, 0]
            return self.likelihood.loss(rows)

        self.loss = sum(self.each(rescore, self.row_tasks))

    def draw_rows_and_bias(self, rng: np.random.Generator) -> None:
        key = int(rng.integers(2**63))

        def draw(rows: slice) -> F64:
            self.likelihood.draw(rows, key)
            own = self.state[rows]
            residuals = own[:, PULL] - own[:, PRECISION] * own[:, SCORE]
            return np.array([residuals.sum(), own[:, PRECISION].sum()], np.float64)

        self.likelihood.prepare(self.loss, rng)
        gradient, precision = np.sum(list(self.each(draw, self.row_tasks)), axis=0)
        if self.plan.settings.linear:
            gradient -= (self.weights.bias[0] - self.bias_mean) / BIAS_VARIANCE
            precision += 1 / BIAS_VARIANCE
            change = np.float32(gradient / precision + rng.standard_normal() / np.sqrt(precision))
            self.weights.bias[0] += change
            self.state[:, SCORE] += change

    def sweep(self, number: int, fits_priors: bool) -> Iterator[float]:
        """Draw everything once, and yield the share that is done now and then."""
        rng = np.random.default_rng([self.plan.settings.seed, number])
        self.draw_rows_and_bias(rng)
        key, priors = int(rng.integers(2**63)), self.priors.table()
        moments = np.zeros((*priors.shape[:2], MOMENTS))

        def draw(task: tuple[int, int]) -> F32:
            return self.sampler.draw(*task, priors, key, RELAXATION)

        for stage in self.stages:
            for task, sums in zip(stage.tasks, self.each(draw, stage.tasks), strict=True):
                moments[stage.field] += sums
                yield task[1] / len(self.sampler.bundle_sizes)
        if fits_priors:
            self.priors.fit(moments)
        else:
            self.priors.draw(moments, self.members, rng)
        # A feature that a row has twice meets itself, and the kernel follows that to first order.
        if self.sampler.repeat_count or number % RESCORING_PERIOD == 0:
            self.rescore()
        else:
            self.loss = sum(self.each(self.likelihood.loss, self.row_tasks))

    def standard_scores(self, block: Block) -> F64:
        """The scorer adds the rows' base scores as they are, in the model's units."""
        scores = self.scorer.score(block.words, block.starts)
        if self.plan.settings.has_offset:
            scores[:, 0] += block.base_scores() * (1 / self.likelihood.scale - 1)
        return scores

    def scores(self, block: Block) -> F64:
        """By the present state, in the model's units."""
        return self.likelihood.offset + self.likelihood.scale * self.standard_scores(block)

    def new_features(self, fields: U16, rng: np.random.Generator) -> F64:
        """Draw the columns of one unseen feature for each of these fields."""
        priors, settings, sampler = self.priors, self.plan.settings, self.sampler
        variances = (priors.variances * priors.used)[fields]
        # Where a row may have several unseen values, their one vector would meet itself, and its
        # noise would add to the score on average. So it has none.
        shared = np.flatnonzero(sampler.is_shared[fields] & settings.model.has_pairs)
        own = 1 + settings.model.slots_for(fields[shared].astype(np.int64)) * settings.width
        columns = own[:, None] + np.arange(settings.width)
        if len(shared) and not settings.model.is_field_aware:  # the linear weight takes it over
            sums = sampler.records[len(self.plan.vocabulary) + 1 :][:SUMS_SAMPLED, 0]
            variances[shared, 0] += variances[shared, 1:] @ np.square(sums).mean(axis=0)
        variances[shared[:, None], columns] = 0
        noise = np.sqrt(variances) * rng.standard_normal(variances.shape)
        return np.asarray((priors.means[fields] + noise) * priors.used[fields])

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown(cancel_futures=True)
