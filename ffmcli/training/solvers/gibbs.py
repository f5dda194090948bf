"""--solver mcmc: each epoch is one sweep of a Gibbs sampler, and the model is some of its draws."""

from collections.abc import Sequence

import numpy as np

from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.settings import Settings
from ffmcli.options.options import Options, Resources
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.vocabulary import Vocabulary, with_all_pools
from ffmcli.scoring.meter import Meter
from ffmcli.training.dataset import Dataset
from ffmcli.training.growth import Growth
from ffmcli.training.plan import Plan
from ffmcli.training.solvers.base import LocalSolver, RowsDone
from ffmcli.training.solvers.chain import Chain
from ffmcli.training.solvers.draws import Draws, draw_bytes, vector_type
from ffmcli.training.solvers.inheriting import inherit
from ffmcli.training.stats import DataStats
from ffmcli.util.arrays import F64
from ffmcli.util.errors import OptionError, TrainingError
from ffmcli.util.memory import Ledger
from ffmcli.util.moments import Moments

BURN_IN, FITTING = 0.25, 0.2  # shares of the sweeps: whose draws are not used, and that fit priors
STREAM_INSTEAD = "use --solver adagrad, which streams rows from disk"
FEW_SLOTS, LONG_FACTORS = 8, 8
WEIGHTS_A_ROW, LARGEST_MIN_COUNT = 40, 5
BEARABLE_PRECISION = 25  # times the true one, for the usual number of sweeps
FOR_POOLS = 1  # sets their random numbers apart from the chain's


def check_same_rows(growth: Growth, old: Model) -> None:
    """A sampler forgets the rows that it is not given, so each update would lose more."""
    if not (growth.is_repeat and old.labels.rows == growth.stats.labels.rows):
        raise OptionError(
            "a --solver mcmc model can be continued only on the very rows that it was trained on; "
            "train anew on the old and the new rows together, or use --solver adagrad for a model "
            "that is updated"
        )


class GibbsSolver(LocalSolver):
    failure = "sampling failed"
    memory_remedies = ("fewer --draws", "--solver adagrad")

    def __init__(
        self, plan: Plan, dataset: Dataset, resources: Resources, memory: Ledger, old: Model | None
    ) -> None:
        super().__init__(plan, dataset, resources, memory, old)
        settings, vocabulary = plan.settings, plan.vocabulary
        if dataset.train.spool:
            # They are held twice while they are renumbered, beside a fifth for validation rows.
            size = int(2.25 * dataset.train.nbytes)
            raise TrainingError(
                memory.refusal("the rows, which --solver mcmc holds,", size, STREAM_INSTEAD)
            )
        self.done, self.burn_in = 0, int(BURN_IN * plan.epochs)
        count = min(settings.draws or 1, plan.epochs - self.burn_in)
        self.kept_sweeps = {
            plan.epochs - draw * (plan.epochs - self.burn_in) // count for draw in range(count)
        }
        try:
            self.chain = Chain(plan, dataset.train.whole(), resources.thread_count, self.claim)
        except OverflowError:
            raise TrainingError(
                "--solver mcmc takes at most 64 GiB of weights and sums; use --solver adagrad"
            ) from None
        widening = vector_type(self.chain).itemsize - 2
        self.claim(count * (draw_bytes(settings, vocabulary, widening) - 4 * len(vocabulary)))
        if old:
            inherit(self.chain, old)
        self.chain.rescore()
        self.draws = Draws(self.chain, count)
        self.claim(8 * len(dataset.valid or ()))
        self.valid_sums = np.zeros((len(dataset.valid or ()), 1))  # of predictions, over sweeps

    @staticmethod
    def bytes_needed(settings: Settings, vocabulary: Vocabulary) -> int:
        """The draws, and the totals for their mean. The chain claims its own as it is built."""
        draws = (settings.draws or 1) * draw_bytes(settings, vocabulary, 2)
        return draws + draw_bytes(settings, vocabulary, 4)

    @staticmethod
    def choose_options(options: Options, stats: DataStats, is_table: bool) -> Options:
        """The priors keep long vectors from overfitting, so -k is as large as stays quick. Every
        draw holds every weight, so a feature with far more weights than rows is pooled."""
        slots = options.model.slot_count(len(stats.vocabulary.field_ids))
        if "factors" not in options.given and 0 < slots <= FEW_SLOTS:
            options = options.updated(factors=LONG_FACTORS)
        if "min_count" in options.given or is_table:
            return options
        weights = max(slots - 1, 1) * options.factors
        return options.updated(min_count=min(max(weights // WEIGHTS_A_ROW, 1), LARGEST_MIN_COUNT))

    @staticmethod
    def epoch_factor(settings: Settings, labels: Moments) -> float:
        """For rare events, the Polya-Gamma precision is far above the true one, and so the
        chain's steps are short."""
        variance = settings.task.trial_variance(labels.mean)
        if not (settings.weights_are_counts and variance):
            return 1
        size = max(abs(settings.task.starting_bias(labels, 1)), 1)
        return 1 / (2 * size * variance) / BEARABLE_PRECISION

    @staticmethod
    def choose_vocabulary(growth: Growth, min_count: int) -> tuple[Vocabulary, RareCounts]:
        """Every field gets a pool, so that an unseen value is drawn from its field's prior."""
        if growth.old:
            check_same_rows(growth, growth.old)
        vocabulary, rare = growth.vocabulary(min_count)
        return with_all_pools(vocabulary), rare

    def advice_on_failure(self) -> str:
        return "values nearer to 1, or --norm"

    def advice_on_poor_fit(self) -> str:
        return "a larger -t"

    def claim(self, size: int) -> None:
        self.memory.add("the sampler's index of the rows", size, STREAM_INSTEAD, TrainingError)

    def pool_rng(self) -> np.random.Generator:
        return np.random.default_rng([self.plan.settings.seed, self.epochs, FOR_POOLS])

    def epoch(self, progress: RowsDone) -> float:
        self.epochs, self.done = self.epochs + 1, self.done + 1
        chain, draws = self.chain, self.draws
        fits_priors = self.done <= FITTING * self.plan.epochs and not self.old
        with np.errstate(all="ignore"):
            for share in chain.sweep(self.epochs, fits_priors):
                progress(int(share * self.rows))
            if self.done > self.burn_in:
                draws.add()
            if self.done in self.kept_sweeps:
                draws.keep(self.pool_rng())
            if self.done == self.plan.epochs:
                draws.centre()
                draws.spread_pools(self.pool_rng())
        return chain.likelihood.mean_loss(chain.loss)

    def model(self) -> Model:
        with np.errstate(all="ignore"):
            weights = self.draws.so_far(self.pool_rng())
        return self.plan.model_with(weights, self.epochs)

    def measure(self, metrics: Sequence[Metric]) -> Meter:
        """Scoring every draw after every sweep would be slow. So until the last, this measures
        the mean prediction of the sweeps since the burn-in, or before that of the latest."""
        if self.done == self.plan.epochs or not self.dataset.valid:
            return super().measure(metrics)
        settings, first = self.plan.settings, 0
        meter = self.validation_meter(settings, metrics)
        for block in self.dataset.valid.blocks():
            with np.errstate(all="ignore"):
                scores: F64 = self.chain.scores(block) + settings.score_shift
                if self.draws.added:
                    sums = self.valid_sums[first : first + len(block)]
                    sums += settings.task.predictions(scores)
                    scores = settings.task.scores(sums / self.draws.added)
                meter.add(scores, *block.targets())
            first += len(block)
        return meter

    def close(self) -> None:
        self.chain.close()
