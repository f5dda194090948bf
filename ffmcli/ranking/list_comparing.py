"""Compares the lists of a new model and an old one on the same events, for `eval --against`."""

from collections.abc import Sequence

import numpy as np

from ffmcli.data.reader import Data
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.options.options import Options
from ffmcli.ranking.event_forms import CONTEXT, ITEM
from ffmcli.ranking.list_quality import RANKS_AT_ONCE, ListTest, list_metrics
from ffmcli.ranking.pairs import Pairs, pair_keys
from ffmcli.ranking.recommending import ranked
from ffmcli.ranking.top_lists import ListMeter, empty_ranks, longest_list
from ffmcli.scoring.comparing import (
    NEW,
    OLD,
    OTHER_MODEL,
    Comparison,
    OfModel,
    check_same,
    check_same_count,
    errors_of,
    judged,
    with_repeatable_inputs,
)
from ffmcli.scoring.jackknife import BUCKETS, Buckets, Difference, PlainSums, by_bucket
from ffmcli.util.arrays import I64, U64, spans
from ffmcli.util.errors import DataError, OptionError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import PROGRAM
from ffmcli.util.names import listed, plain_name


def held_bytes(test: ListTest) -> int:
    claims = test.job.memory.claims
    return sum(claims.values()) - claims[PROGRAM] - claims[OTHER_MODEL]


def check_same_lists(new: ListTest, old: ListTest) -> None:
    items = (map(plain_name, each.job.keys[ITEM]) for each in (new, old))
    check_same("items", *items)
    if new.job.kept and old.job.kept and new.job.repeats != old.job.repeats:
        raise OptionError(
            "only one model's lists may hold what a context has had; choose for both with "
            "--repeats or --no-repeats"
        )
    check_same_count(new.events.name, new.events.rows, old.events.rows)


def group_signatures(test: ListTest, group: str | None) -> U64:
    """For each context. Those with one key, such as a user on two devices, are not independent."""
    job, names = test.job, test.job.keys[CONTEXT]
    if group:
        known = job.form.names_of(CONTEXT, job.model.vocabulary)
        names = job.form.resolve([group], "--group")
        if not set(names) <= set(known):
            raise OptionError(f"for lists, --group takes a part of the context: {listed(known)}")
    return test.events.sides[CONTEXT].signatures(names)


def measure(
    test: ListTest, events: I64, units: I64, buckets: I64, metrics: Sequence[Metric]
) -> list[PlainSums]:
    """`units` has one for each of these events, and `buckets` one for each unit."""
    job, sides = test.job, test.sides
    wanted = Pairs.of(pair_keys(units, test.item_keys[events]), len(buckets))
    meter = ListMeter(metrics, wanted, test.seen.keys[ITEM], sides[ITEM].rows.numbers)
    places = np.zeros(len(buckets), np.int64)  # of each unit's context, among the lists
    places[units] = np.searchsorted(sides[CONTEXT].rows.numbers, test.contexts[events])
    order = np.argsort(places)
    places, top = places[order], longest_list(metrics)
    sums = [PlainSums(metric) for metric in metrics]
    size = sum(each.nbytes for each in meter.sums_of(order[:0], empty_ranks(0, 1)))
    job.memory.add("the metrics' sums", 2 * BUCKETS * size)  # of both models
    first = 0
    for ranks in ranked(job, sides, test.seen, top).ranks:
        start, stop = np.searchsorted(places, [first, first + len(ranks)])
        for part in spans(stop - start, RANKS_AT_ONCE // ranks.shape[1]):
            own, rows = order[start:stop][part], places[start:stop][part] - first
            for bucket, at in by_bucket(buckets[own]):
                for total, more in zip(sums, meter.sums_of(own[at], ranks[rows[at]]), strict=True):
                    total.add(bucket, more)
        first += len(ranks)
    return sums


def compare_lists(
    models: tuple[Model, Model],
    data: Sequence[Sequence[Data | None]],
    options: Options,
    listener: Listener,
) -> Comparison:
    """For the new model and then the old one, `data` has the events, the candidates and the pairs
    to exclude. All must be repeatable."""
    metrics, group = list_metrics(models[0], options), options.group
    options = with_repeatable_inputs(options.without("group"))
    tests: list[ListTest] = []
    for name, model, (events, candidates, exclude) in zip((NEW, OLD), models, data, strict=True):
        assert events is not None
        other = held_bytes(tests[0]) if tests else models[1].resident_bytes
        with errors_of(name):
            own = OfModel(listener, name)
            tests.append(ListTest(model, events, candidates, exclude, options, own, other))
    new, old = tests
    new.job.memory.record(OTHER_MODEL, held_bytes(old))
    check_same_lists(new, old)

    usable = [np.flatnonzero(test.is_measurable()) for test in tests]
    _, *shared = np.intersect1d(
        new.events.positions[usable[0]], old.events.positions[usable[1]], True, return_indices=True
    )
    ours, theirs = usable[0][shared[0]], usable[1][shared[1]]
    if not len(ours):
        raise DataError(f"{new.events.name}: {metrics[0].why_undefined}")
    if lost := len(usable[0]) + len(usable[1]) - 2 * len(ours):
        listener.warn(f"leaving out {counted(lost, 'event')} that only one model's lists may hold")

    # If a model tells contexts apart by more columns, both are measured on those finer ones.
    both = pair_keys(new.contexts[ours], old.contexts[theirs])
    _, firsts, units = np.unique(both, return_index=True, return_inverse=True)
    groups, dealt = group_signatures(new, group)[new.contexts[ours[firsts]]], Buckets()
    buckets = dealt.deal(groups, np.ones(len(groups)))
    sums = []
    for name, test, chosen in zip((NEW, OLD), tests, (ours, theirs), strict=True):
        with errors_of(name), test.job.memory.temporarily():
            sums.append(measure(test, chosen, units, buckets, metrics))
    differences = [Difference.of(first, second, dealt) for first, second in zip(*sums, strict=True)]
    unit = "group" if group else "context"
    facts: dict[str, float] = {"events": len(ours), "contexts": len(firsts)}
    return Comparison(judged(differences, dealt, unit, listener), facts)
