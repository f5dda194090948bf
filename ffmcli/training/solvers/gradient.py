"""Stochastic gradient descent, plain or by AdaGrad: one step for each row, in shuffled order."""

from collections.abc import Sequence

import numpy as np

from ffmcli.model.fixed_point import table_type
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model.parameters import ParameterTable
from ffmcli.model.settings import Settings
from ffmcli.options.options import Resources
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.scoring.meter import Meter
from ffmcli.training.dataset import Dataset
from ffmcli.training.plan import Plan
from ffmcli.training.priors import Priors
from ffmcli.training.solvers.base import LocalSolver, RowsDone
from ffmcli.training.solvers.hogwild import Hogwild
from ffmcli.training.solvers.snapshot import Snapshot
from ffmcli.util.arrays import F64, Array
from ffmcli.util.memory import Ledger

AVERAGED_POINTS = 16
ROW_NUMBER_BITS = 40
# The priors' step shifts all scores a little. The last tenth of an epoch, or less, sets that right.
SETTLING_PARTS, SETTLING_ROWS = 10, 20_000


class GradientSolver(LocalSolver):
    def __init__(
        self, plan: Plan, dataset: Dataset, resources: Resources, memory: Ledger, old: Model | None
    ) -> None:
        super().__init__(plan, dataset, resources, memory, old)
        self._served: Model | None = None
        self._table = table_type(plan.settings)(plan.settings, plan.vocabulary)
        self._table.start(plan.bias, resources.thread_count)
        if plan.scales is not None:  # a feature that is left out has weights of 0
            self._table.weights.multiply(np.sign(plan.scales))
        if old:
            self._table.inherit(old)
            self.incoming = self.measure_incoming(plan.metrics) if plan.as_incoming else None
            plan.resume(self._table, old)
        self.average = (
            ParameterTable(plan.settings, plan.vocabulary) if plan.settings.average else None
        )
        self.hogwild = Hogwild(plan, self._table, self.threads, memory)
        self.priors = plan.exposure and Priors(plan.settings, plan.vocabulary, plan.exposure)
        self.best: Snapshot | None = None
        self.best_epochs = 0

    @staticmethod
    def bytes_needed(settings: Settings, vocabulary: Vocabulary) -> int:
        size = table_type(settings).size(settings, vocabulary)
        if settings.average:
            size += ParameterTable.size(settings, vocabulary)
        if settings.prior:
            size += Priors.bytes_needed(settings, vocabulary)
        return size

    def model(self) -> Model:
        self._served = self._served or self.plan.model(self._table, self.epochs, self.average)
        return self._served

    def table(self) -> ParameterTable:
        """Training's own weights. `model` changed the pools in place, so this puts them back."""
        if self._served and self._served.resume and not self.average:
            self._table.put(self._served.resume)
        self._served = None
        return self._table

    def measure_incoming(self, metrics: Sequence[Metric]) -> Meter:
        """The table must hold just what it inherited."""
        model = Model(self.plan.settings, self.plan.vocabulary, self.table().weights)
        return self.validate(model, metrics, self.plan.as_incoming)

    def learn(
        self,
        epoch: int,
        progress: RowsDone,
        turn: int = 0,
        turns: int = 1,
        paces: Array | float = 1,
    ) -> F64:
        """Learn from one of `turns` shares of an epoch, whose order follows from its number and
        the seed. Return the summed loss and weight, early if the loss is not finite.

        `paces` are for `Priors.apply`.
        """
        table, done, totals = self.table(), 0, np.zeros(2)
        period = -(-self.rows // AVERAGED_POINTS) if self.average else self.rows
        priors = self.priors if turn == turns - 1 else None
        priors_due = self.rows // turns - min(self.rows // turns // SETTLING_PARTS, SETTLING_ROWS)
        for block in self.dataset.train.shuffled((self.plan.settings.seed, epoch), turn, turns):
            while len(block):
                count = min(len(block), period - done % period)
                count = min(count, priors_due - done) if priors and done < priors_due else count
                position = (epoch << ROW_NUMBER_BITS) % 2**63 + done
                for rows, sums in self.hogwild.learn(block.take(slice(count)), position):
                    done, totals = done + rows, totals + sums
                    if not np.isfinite(totals[0]):
                        return totals
                    progress(done)
                block = block.take(slice(count, None))
                if priors and done >= priors_due and totals[1]:
                    priors.apply(table, totals[0] / totals[1], self.threads, paces)
                    priors = None
                if self.average and (done % period == 0 or done == self.rows):
                    self.average.add_to_average(table, -(-done // period))
        if priors and totals[1]:  # a spool's turns differ in length
            priors.apply(table, totals[0] / totals[1], self.threads, paces)
        return totals

    def epoch(self, progress: RowsDone) -> float:
        loss, weight = self.learn(self.epochs, progress)
        if self.average:
            self.average.set_to_field_means(self.plan.mean_pools)
        self.epochs += 1
        return float(loss / weight)

    def snapshot(self) -> Snapshot:
        tables = [self._table, *filter(None, [self.average])]
        parts = [part for table in tables for part in table.memory]
        return Snapshot(parts, self.memory.free, self.resources.tmp_dir)

    def remember(self) -> None:
        self.table()
        self.best = self.best or self.snapshot()
        self.best.take()
        self.best_epochs = self.epochs

    def restore(self) -> None:
        if self.best:
            self.table()
            self.best.restore()
            self.epochs = self.best_epochs

    def close(self) -> None:
        if self.best:
            self.best.close()
