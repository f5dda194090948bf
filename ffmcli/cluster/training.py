"""From part files to a model, on a cluster."""

import contextlib
import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ffmcli.cluster.connection import connect, live_workers, shared_parts
from ffmcli.cluster.mixing import ClusterSolver
from ffmcli.cluster.pool import ShardPool
from ffmcli.cluster.shard import Assignment, Reading, Shard
from ffmcli.data.reader import Parts, Reader
from ffmcli.model.model import Model
from ffmcli.options.options import Options
from ffmcli.options.rules import CLUSTER_RULES, asked_for, check
from ffmcli.training.fit import fit
from ffmcli.training.plan import Plan
from ffmcli.training.request import TRAIN_COMMAND, Request
from ffmcli.training.row_trainer import RowTrainer
from ffmcli.training.solvers import SOLVERS
from ffmcli.training.solvers.base import Solver
from ffmcli.training.solvers.gradient import GradientSolver
from ffmcli.training.stats import DataStats, combined
from ffmcli.util.errors import DataError, OptionError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.moments import Moments

if TYPE_CHECKING:
    from ffmcli.tables.profile import Profile
    from ffmcli.tables.roles import Roles

LABEL_GAP, LABEL_VARIANCE_RATIO, STANDARD_ERRORS = 0.15, 1.5, 4


def named_parts(paths: Sequence[str]) -> Parts:
    first, *others = paths
    return Parts(f"{first} and {len(others)} more" if others else first, paths)


def share_parts(paths: Sequence[str], count: int) -> list[Parts | None]:
    """Share out the parts, so that each worker gets about as many bytes."""
    shares: list[list[str]] = [[] for _ in range(count)]
    sizes, loads = {path: os.path.getsize(path) for path in paths}, [0] * count
    for path in sorted(filter(sizes.get, paths), key=lambda path: -sizes[path]):
        lightest = loads.index(min(loads))
        shares[lightest].append(path)
        loads[lightest] += sizes[path]
    return [named_parts(sorted(share)) if share else None for share in shares]


def assign(
    train: Parts, valid: Sequence[str], workers: int, options: Options, holds_out: bool
) -> list[Assignment]:
    shares = [share for share in share_parts(train.paths, workers) if share]
    if not shares:
        raise DataError(f"{train.name}: it is empty: there are no rows")
    # The first worker has the most training rows, so the last one validates first.
    pairs = zip(shares, share_parts(valid, len(shares))[::-1], strict=True)
    return [
        Assignment(own, validation, options, holds_out, number)
        for number, (own, validation) in enumerate(pairs)
    ]


def is_unlike(own: Moments, whole: Moments) -> bool:
    """Whether one worker's labels differ from all by much, and by more than chance."""
    if not (own.weight and whole.squares):
        return False
    gap = abs(own.mean - whole.mean) / math.sqrt(whole.variance)
    # A rare class moves the mean little, but the variance follows its rate.
    is_narrow = own.variance * LABEL_VARIANCE_RATIO < whole.variance
    return gap * math.sqrt(own.rows) > STANDARD_ERRORS and (gap > LABEL_GAP or is_narrow)


class ClusterData:
    """The workers read their parts. Of a table, the client reads only the first lines."""

    def __init__(self, pool: ShardPool, train: Parts, request: Request, listener: Listener) -> None:
        self.pool, self.name = pool, train.name
        reader = Reader(request.options, listener, request.old)
        roles = reader.roles_to_fit(found := reader.locate(train))
        reader.open_training(
            found, pool.retry(partial(self.profile, roles, found)) if roles else None
        )
        self.encoding, self.table_counts = reader.encoding, reader.table_counts
        self.reading = Reading(
            request.validator(self.encoding),
            request.old.labels if request.old else None,
            request.options.per_field_ids,
        )
        self.stats, is_sorted = pool.retry(self.count)
        first = self.reading
        if self.stats.ids_restart and request.may_split_ids and not self.encoding:
            self.reading = replace(self.reading, per_field_ids=True)
        if is_sorted:  # the mean of models that saw different labels fits none of them
            listener.note("the parts differ in their labels, so each worker takes rows from all")
            self.reading = replace(self.reading, all_parts=train, shards=len(pool.numbers))
        if self.reading is not first:
            self.stats, _ = pool.retry(self.count)

    def profile(self, roles: "Roles", table: Any) -> "Profile":
        return self.pool.merged(partial(Shard.profile, roles=roles, form=table.known))

    def read(self, numbers: Sequence[int]) -> Iterator[DataStats]:
        """Yield the shards' counts one at a time, so that the client never holds them all."""
        read = partial(Shard.read, reading=self.reading)
        return map(
            self.pool.answer,
            self.pool.ask(
                numbers, read, self.pool.send(self.encoding.text if self.encoding else b"")
            ),
        )

    def count(self) -> tuple[DataStats, bool]:
        """Return the counts of all shards, and whether their labels are unlike each other."""
        answers = self.read(self.pool.numbers)
        total = next(answers)
        labels = [total.labels]
        for stats in answers:
            total = combined([total, stats])
            labels.append(stats.labels)
        return total, any(is_unlike(own, total.labels) for own in labels)

    def read_again(self, numbers: Sequence[int]) -> None:
        deque(self.read(numbers), maxlen=0)

    @contextlib.contextmanager
    def solver(self, plan: Plan, old: Model | None, listener: Listener) -> Iterator[Solver]:
        solver = ClusterSolver(self.pool, plan, old, self.read_again)
        wanted = [each for each in self.pool.assignments if each.valid or each.holds_out]
        if wanted and not solver.validates:
            raise DataError(f"{(wanted[0].valid or self).name} has no rows to validate on")
        listener.note(
            f"{counted(len(self.pool.numbers), 'worker')}, mixing "
            f"{counted(solver.rounds_an_epoch, 'time')} an epoch"
        )
        yield solver


def train_on(
    cluster: Any,
    data: str,
    valid: str | None,
    options: Options,
    listener: Listener,
    old: Model | None = None,
) -> Model:
    check(CLUSTER_RULES, asked_for(options), options)
    request = Request.of(options, bool(valid), old, command=f"{TRAIN_COMMAND} --cluster CLUSTER")
    request = replace(request, options=request.options.updated(precision=32))
    options = request.options
    if not any(solver.takes_steps for solver in options.task.solvers):
        raise OptionError(f"--task {options.task} does not work on a cluster; train on one machine")
    check(CLUSTER_RULES, asked_for(options), options)  # with those of a continued model
    encoding = Reader(options, listener, request.old).encoding
    if options.join or (encoding and encoding.joins):
        raise OptionError("side tables do not work in training on a cluster: join them beforehand")
    if SOLVERS[options.solver] is not GradientSolver:
        raise OptionError(
            f"--solver {options.solver} does not work on a cluster, which mixes only "
            "models that learn by gradient steps; use --solver adagrad, or one machine"
        )
    train, valid_parts = Parts(data, shared_parts(data)), shared_parts(valid) if valid else []
    if valid and not any(map(os.path.getsize, valid_parts)):
        raise DataError(f"{valid} has no rows to validate on")
    with contextlib.ExitStack() as cleanup:
        client, remote = cleanup.enter_context(connect(cluster, options, listener))
        workers = len(live_workers(client))
        assignments = assign(train, valid_parts, workers, remote, request.holds_out)
        if len(assignments) < workers:
            listener.warn(
                f"only {len(assignments)} of {workers} workers have data, because a part is never "
                "divided; split the data into more parts"
            )
        pool = ShardPool(client, assignments, listener)
        cleanup.callback(pool.close)
        return fit(
            RowTrainer().plan, ClusterData(pool, train, request, listener), request, listener
        )
