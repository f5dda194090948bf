"""From part files to a model, on a cluster."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ffmcli.cluster.connection import connect, live_workers, shared_parts
from ffmcli.cluster.crew import Crew
from ffmcli.cluster.mixing import ClusterEngine
from ffmcli.cluster.shard import Assignment, Shard
from ffmcli.core.errors import DataError, OptionError, counted
from ffmcli.core.events import Listener
from ffmcli.core.model import Model
from ffmcli.core.options import Options, flag
from ffmcli.formats.sources import Parts, Reader
from ffmcli.training.corpus import expectation
from ffmcli.training.epochs import run_epochs
from ffmcli.training.metrics import chosen_metrics
from ffmcli.training.survey import Survey, combined, review
from ffmcli.training.trainer import Request, describe

if TYPE_CHECKING:
    from ffmcli.formats.tables.profile import Profile
    from ffmcli.formats.tables.roles import Roles

REFUSED = {
    "weights": "write label:weight in the rows, or use a table's --weight",
    "average": "mixing the workers' models averages already",
}


def dealt(paths: Sequence[str], count: int) -> list[Parts | None]:
    """Share out the parts, so that each worker gets about as many bytes."""
    hands: list[list[str]] = [[] for _ in range(count)]
    sizes, loads = {path: os.path.getsize(path) for path in paths}, [0] * count
    for path in sorted(filter(sizes.get, paths), key=lambda path: -sizes[path]):
        lightest = loads.index(min(loads))
        hands[lightest].append(path)
        loads[lightest] += sizes[path]
    return [
        Parts(min(hand) + f" and {len(hand) - 1} more" * (len(hand) > 1), sorted(hand))
        if hand
        else None
        for hand in hands
    ]


def assign(
    train: Parts, valid: Sequence[str], workers: int, options: Options, holds_out: bool
) -> list[Assignment]:
    hands = [hand for hand in dealt(train.paths, workers) if hand]
    if not hands:
        raise DataError(f"{train.name}: it is empty: there are no rows")
    # The first worker has the most training rows, so the last one validates first.
    pairs = zip(hands, dealt(valid, len(hands))[::-1], strict=True)
    return [Assignment(own, validation, options, holds_out) for own, validation in pairs]


def fit_encoding(crew: Crew, reader: Reader, train: Parts) -> bytes | None:
    """The client reads only a table's first lines; the workers count its values."""

    def profile_of(roles: "Roles", table: Any) -> "Profile":
        def merged() -> "Profile":
            futures = crew.ask(crew.everyone, partial(Shard.profile, roles=roles, form=table.known))
            profile: Profile = crew.answer(futures[0])
            for future in futures[1:]:
                profile.merge(crew.answer(future))
            return profile

        return crew.persist(merged)

    reader.open_training(train, None, profile_of)
    return reader.encoding


def train_on(
    cluster: Any,
    data: str,
    valid: str | None,
    options: Options,
    listener: Listener,
    old: Model | None = None,
) -> Model:
    request = Request.of(options, valid is not None, old)
    options, old = request.options, request.old
    for name, instead in REFUSED.items():
        if getattr(options, name):
            raise OptionError(f"{flag(name)} does not work on a cluster: {instead}")
    train, valid_parts = Parts(data, shared_parts(data)), shared_parts(valid) if valid else []
    with contextlib.ExitStack() as cleanup:
        client, remote = cleanup.enter_context(connect(cluster, options, listener))
        workers = len(live_workers(client))
        assignments = assign(train, valid_parts, workers, remote, request.split is not None)
        if len(assignments) < workers:
            listener.warn(
                f"only {len(assignments)} of {workers} workers have data, because a part is never "
                "divided; split the data into more parts"
            )
        crew = Crew(client, assignments, listener)
        cleanup.callback(crew.close)
        reader = Reader(options, listener, old)
        encoding = fit_encoding(crew, reader, train)
        reading = partial(Shard.read, expected=expectation(options, old))

        def read(numbers: Sequence[int]) -> list[Any]:
            return crew.ask(numbers, reading, crew.send(encoding or b""))

        def surveyed() -> Survey:
            first, *others = read(crew.everyone)
            survey: Survey = crew.answer(first)
            for future in others:  # one at a time, to keep the client small
                survey = combined([survey, crew.answer(future)])
            return survey

        def read_again(numbers: Sequence[int]) -> None:
            for future in read(numbers):
                crew.answer(future)

        survey = crew.persist(surveyed)
        review(survey, data, options.task, listener)
        plan = request.plan(survey, encoding, reader.table_counts)
        describe(plan, survey, old, listener)
        engine = ClusterEngine(
            crew, plan, old, read_again, chosen_metrics(options.metric, options.task)
        )
        if (valid or request.split) and not engine.validates:
            raise DataError(f"{valid or data} has no rows to validate on")
        listener.note(
            f"{counted(len(assignments), 'worker')}, mixing "
            f"{counted(engine.rounds_an_epoch, 'time')} an epoch"
        )
        return run_epochs(engine, options, listener)
