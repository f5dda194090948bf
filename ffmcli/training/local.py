"""Training data on this machine, and a solver for it within the memory budget."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from ffmcli.model.model import Model
from ffmcli.options.options import Resources
from ffmcli.rows.splits import Split
from ffmcli.rows.store import WINDOW_BYTES, WINDOWS_ALIVE
from ffmcli.training.dataset import Dataset, renumbered
from ffmcli.training.plan import Plan
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.solvers import SOLVERS
from ffmcli.training.solvers.base import Solver
from ffmcli.training.stats import DataStats, count_data
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import DataError, TrainingError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import Budget, format_size


def room_beside_model(plan: Plan, budget: Budget, taken: int) -> int:
    """Refuse a model that cannot fit, before it is allocated; return the bytes left."""
    settings, vocabulary = plan.settings, plan.vocabulary
    bytes_needed = SOLVERS[settings.solver].bytes_needed
    size = bytes_needed(settings, vocabulary)
    room = budget.room(len(vocabulary)) - vocabulary.name_bytes - taken - size
    if room >= 0:
        return room
    remedies = {
        "a larger --min-count": True,
        "--accumulators feature": bytes_needed(
            replace(settings, accumulators="feature"), vocabulary
        )
        < size,
        "--no-average": settings.average,
        "fewer --draws": settings.solver.keeps_draws,
        "--solver adagrad": settings.solver.keeps_draws,
        "a smaller -k": settings.factors > 4 and settings.model.has_pairs,
        "--model fm": settings.model.is_field_aware,
        "a larger --max-memory": True,
    }
    needed = budget.limit - room + WINDOW_BYTES[0] * WINDOWS_ALIVE
    raise TrainingError(
        f"the model does not fit in memory: {len(vocabulary):,} features in "
        f"{len(vocabulary.field_ids):,} fields need {size:,} bytes ({format_size(size)}), "
        f"{format_size(needed)} with everything else, and the limit is {format_size(budget.limit)}"
        ". Try " + ", ".join(remedy for remedy, helps in remedies.items() if helps)
    )


class LocalData:
    """The rows that `split` holds out validate, unless they are also `ignored`.

    `reserved` says how much memory the caller needs for itself. Unless the raw rows are `reused`,
    they are freed as soon as they are renumbered.
    """

    def __init__(
        self,
        raw: RawDataset,
        resources: Resources,
        split: Split | None,
        ignored: Split | None = None,
        reused: bool = False,
        reserved: Callable[[Plan], int] = lambda _: 0,
    ) -> None:
        self.raw, self.resources, self.split, self.ignored = raw, resources, split, ignored
        self.name, self.encoding, self.table_counts = raw.train.name, raw.encoding, raw.table_counts
        self.reused, self.reserved = reused, reserved
        self.dataset: Dataset | None = None
        self.numbering = (0, 0, 0)  # the dataset's --min-count, features, and hash of scales

    @cached_property
    def stats(self) -> DataStats:
        stats = count_data(self.raw.train, self.split)
        if not (stats.ids_restart and self.raw.may_split_ids):
            return stats
        del stats
        for part in self.raw.parts:
            part.split_ids()
        return count_data(self.raw.train, self.split)

    def prepare(self, plan: Plan, old: Model | None = None) -> tuple[Dataset, int]:
        """The rows for this plan, and the room for them beside its model."""
        raw, dataset = self.raw, self.dataset
        taken = self.reserved(plan) + raw.library_bytes + raw.row_bytes * self.reused
        room = room_beside_model(
            plan, self.resources.budget, taken + (old.resident_bytes if old else 0)
        )
        scales = 0 if plan.scales is None else hash(plan.scales.tobytes())
        numbering = plan.settings.min_count, len(plan.vocabulary), scales
        if not dataset or self.numbering != numbering or dataset.bytes_needed > room:
            self.close()
            whole = not self.reused and self.stats.labels.rows == len(raw.train.store)
            dataset = renumbered(
                raw,
                plan.vocabulary,
                self.split,
                room,
                self.resources,
                self.ignored,
                whole,
                plan.scales,
            )
            self.dataset, self.numbering = dataset, numbering
        if not self.reused:
            raw.close()
        return dataset, room

    def describe(self, plan: Plan, listener: Listener) -> None:
        """There is nothing to add to what the plan says."""

    @contextlib.contextmanager
    def solver(self, plan: Plan, old: Model | None, listener: Listener) -> Iterator[Solver]:
        dataset, room = self.prepare(plan, old)
        if self.split and self.split is not self.ignored:
            if not dataset.valid:
                why = (
                    "for --auto-stop within each fold"
                    if self.ignored
                    else "to hold some out; give -p"
                )
                raise DataError(f"{self.name} has too few rows {why}")
            listener.note(f"holding out {counted(len(dataset.valid), 'row')} for validation")
        solver = SOLVERS[plan.settings.solver](plan, dataset, self.resources, room, old)
        if dataset.train.spool:
            listener.note("the rows do not fit in --max-memory; streaming them from disk")
        with contextlib.closing(solver):
            yield solver

    def close(self) -> None:
        if self.dataset:
            self.dataset.close()
        self.dataset = None
