"""Stochastic gradient descent, plain or by AdaGrad: one step for each row, in shuffled order."""

from collections.abc import Iterable, Sequence

import numpy as np

from ffmcli.core.arrays import F64
from ffmcli.core.fixed_point import table_type
from ffmcli.core.metrics import Metric
from ffmcli.core.model import Model
from ffmcli.core.options import Resources
from ffmcli.core.parameters import ParameterTable
from ffmcli.core.rows import Block
from ffmcli.core.settings import Settings
from ffmcli.core.vocabulary import Vocabulary
from ffmcli.scoring.meter import Meter
from ffmcli.training.dataset import Dataset
from ffmcli.training.plan import Plan
from ffmcli.training.solvers.base import LocalSolver, Progress
from ffmcli.training.solvers.hogwild import Hogwild
from ffmcli.training.solvers.snapshot import Snapshot

AVERAGED_POINTS = 16
ROW_NUMBER_BITS = 40


class GradientSolver(LocalSolver):
    def __init__(
        self, plan: Plan, dataset: Dataset, resources: Resources, room: int, old: Model | None
    ) -> None:
        super().__init__(plan, dataset, resources, room, old)
        self._served: Model | None = None
        self._table = table_type(plan.settings)(plan.settings, plan.vocabulary)
        self._table.start(plan.bias, resources.thread_count)
        if old:
            self._table.inherit(old, plan.weight_unit)
            self.incoming = self.measure_incoming(plan.metrics) if plan.as_incoming else None
            plan.resume(self._table, old)
        self.average = (
            ParameterTable(plan.settings, plan.vocabulary) if plan.settings.average else None
        )
        self.hogwild = Hogwild(plan, self._table, self.threads, resources.budget)
        self.best: Snapshot | None = None
        self.best_epochs = 0

    @staticmethod
    def bytes_needed(settings: Settings, vocabulary: Vocabulary) -> int:
        average = ParameterTable.size(settings, vocabulary) * settings.average
        return table_type(settings).size(settings, vocabulary) + average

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

    def shuffled(self, epoch: int, turn: int = 0, turns: int = 1) -> Iterable[Block]:
        """One of `turns` shares of an epoch, whose order follows from its number and the seed."""
        return self.dataset.train.shuffled((self.plan.settings.seed, epoch), turn, turns)

    def learn(self, blocks: Iterable[Block], progress: Progress) -> F64:
        """Return the summed loss and weight. It stops once the loss is not finite."""
        table, done, totals = self.table(), 0, np.zeros(2)
        period = -(-self.rows // AVERAGED_POINTS) if self.average else self.rows
        for block in blocks:
            while len(block):
                count = min(len(block), period - done % period)
                position = (self.epochs << ROW_NUMBER_BITS) % 2**63 + done
                for rows, sums in self.hogwild.learn(block.take(slice(count)), position):
                    done, totals = done + rows, totals + sums
                    if not np.isfinite(totals[0]):
                        return totals
                    progress(done)
                block = block.take(slice(count, None))
                if self.average and (done % period == 0 or done == self.rows):
                    self.average.add_to_average(table, -(-done // period))
        return totals

    def epoch(self, progress: Progress) -> float:
        loss, weight = self.learn(self.shuffled(self.epochs), progress)
        if self.average:
            self.average.set_to_field_means(self.plan.mean_pools)
        self.epochs += 1
        return float(loss / weight)

    def snapshot(self) -> Snapshot:
        tables = [self._table, *filter(None, [self.average])]
        return Snapshot(tables, self.room, self.resources.tmp_dir)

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
