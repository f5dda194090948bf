"""Training data on this machine, and a solver for it within --max-memory."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from ffmcli.model.model import Model
from ffmcli.options.options import Resources
from ffmcli.rows.splits import Split
from ffmcli.training.dataset import Dataset, renumbered
from ffmcli.training.plan import Plan
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.solvers import SOLVERS
from ffmcli.training.solvers.base import Solver
from ffmcli.training.stats import DataStats, count_data
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import DataError, TrainingError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import Ledger, return_freed_memory


def claim_model(plan: Plan, memory: Ledger) -> None:
    """Refuse a model that cannot fit, before it is allocated."""
    settings, vocabulary = plan.settings, plan.vocabulary
    bytes_needed = SOLVERS[settings.solver].bytes_needed
    size = bytes_needed(settings, vocabulary)
    with_fewer_accumulators = bytes_needed(replace(settings, accumulators="feature"), vocabulary)
    remedies = {
        "a larger --min-count": True,
        "--accumulators feature": with_fewer_accumulators < size,
        "--no-average": settings.average,
        **dict.fromkeys(SOLVERS[settings.solver].memory_remedies, True),
        "a smaller -k": settings.factors > 4 and settings.model.has_pairs,
        "--model fm": settings.model.is_field_aware,
    }
    advice = "try " + ", ".join(remedy for remedy, helps in remedies.items() if helps)
    features, fields = (
        counted(len(vocabulary), "feature"),
        counted(len(vocabulary.field_ids), "field"),
    )
    memory.claim(f"a model of {features} in {fields}", size, advice, TrainingError)


class LocalData:
    """`Trainer.prepare` explains the arguments."""

    def __init__(
        self,
        raw: RawDataset,
        resources: Resources,
        split: Split | None,
        ignored: Split | None = None,
        reused: bool = False,
    ) -> None:
        self.raw, self.resources, self.split, self.ignored = raw, resources, split, ignored
        self.name, self.encoding, self.table_counts = raw.train.name, raw.encoding, raw.table_counts
        self.reused = reused
        self.dataset: Dataset | None = None
        self.numbering = (0, 0, 0)  # the dataset's --min-count, features, and hash of scales

    @cached_property
    def stats(self) -> DataStats:
        return_freed_memory()
        stats = count_data(self.raw.train, self.split)
        if not (stats.ids_restart and self.raw.may_split_ids):
            return stats
        del stats
        for part in self.raw.parts:
            part.split_ids()
        return count_data(self.raw.train, self.split)

    def prepare(self, plan: Plan) -> Dataset:
        """Claim the plan's model, and return its rows, in the memory that is left."""
        raw, dataset, memory = self.raw, self.dataset, self.raw.memory
        room_beside_raw = memory.free
        if not self.reused:  # they are freed before the model is allocated
            memory.release(*(part.rows_claim for part in raw.parts))
        raw.claim_vocabulary(plan.vocabulary)
        claim_model(plan, memory)
        room = memory.free
        scales = 0 if plan.scales is None else hash(plan.scales.tobytes())
        numbering = plan.settings.min_count, len(plan.vocabulary), scales
        if not dataset or self.numbering != numbering or dataset.bytes_needed > room:
            self.close()
            dataset = renumbered(
                raw,
                plan.vocabulary,
                self.split,
                min(room, room_beside_raw),
                self.resources,
                self.ignored,
                not self.reused,
                plan.scales,
            )
            self.dataset, self.numbering = dataset, numbering
        if not self.reused:
            raw.close()
        memory.record("the rows", dataset.bytes_needed)
        return dataset

    def describe(self, plan: Plan, listener: Listener) -> None:
        """There is nothing to add to what the plan says."""

    @contextlib.contextmanager
    def solver(self, plan: Plan, old: Model | None, listener: Listener) -> Iterator[Solver]:
        with (
            self.raw.memory.temporarily(),
            contextlib.closing(self.new_solver(plan, old, listener)) as solver,
        ):
            yield solver

    def new_solver(self, plan: Plan, old: Model | None, listener: Listener) -> Solver:
        dataset = self.prepare(plan)
        if self.split and self.split is not self.ignored:
            if not dataset.valid:
                why = (
                    "for --auto-stop within each fold"
                    if self.ignored
                    else "to hold some out; give -p"
                )
                raise DataError(f"{self.name} has too few rows {why}")
            listener.note(f"holding out {counted(len(dataset.valid), 'row')} for validation")
        if not self.reused:  # make room for the model
            vars(self).pop("stats", None)
            return_freed_memory()
        solver = SOLVERS[plan.settings.solver](plan, dataset, self.resources, self.raw.memory, old)
        if dataset.train.spool:
            listener.note("the rows do not fit in --max-memory; streaming them from disk")
        return solver

    def close(self) -> None:
        if self.dataset:
            self.dataset.close()
        self.dataset = None
