"""--solver mcmc: each epoch is one sweep of a Gibbs sampler, and the model is some of its draws."""

from collections.abc import Sequence

import numpy as np

from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.settings import Settings
from ffmcli.options.options import Resources
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.scoring.meter import Meter
from ffmcli.training.dataset import Dataset
from ffmcli.training.plan import Plan
from ffmcli.training.solvers.base import LocalSolver, Progress
from ffmcli.training.solvers.chain import Chain
from ffmcli.training.solvers.draws import Draws, draw_bytes, vector_type
from ffmcli.training.solvers.inheriting import inherit
from ffmcli.util.arrays import F64
from ffmcli.util.errors import TrainingError
from ffmcli.util.memory import Ledger

BURN_IN, FITTING = 0.25, 0.2  # shares of the sweeps: whose draws are not used, and that fit priors
STREAM_INSTEAD = "use --solver adagrad, which streams rows from disk"
FOR_POOLS = 1  # sets their random numbers apart from the chain's


class GibbsSolver(LocalSolver):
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

    def claim(self, size: int) -> None:
        self.memory.add("the sampler's index of the rows", size, STREAM_INSTEAD, TrainingError)

    def pool_rng(self) -> np.random.Generator:
        return np.random.default_rng([self.plan.settings.seed, self.epochs, FOR_POOLS])

    def epoch(self, progress: Progress) -> float:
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
        return chain.likelihood.mean_loss(chain.loss)

    def model(self) -> Model:
        plan = self.plan
        with np.errstate(all="ignore"):
            weights = self.draws.so_far(self.pool_rng())
        return Model(
            plan.settings, plan.vocabulary, weights, None, self.epochs, plan.fingerprint,
            plan.encoding, rare=plan.rare, labels=plan.labels,
        )  # fmt: skip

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
