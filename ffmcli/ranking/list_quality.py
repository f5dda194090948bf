"""Measures a model's top-K lists on held-out events, beside simple baselines."""

from collections.abc import Mapping, Sequence

import numpy as np

from ffmcli.data.reader import Data, Reader
from ffmcli.model.list_metrics import ListMetric
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model_io.naming import encoding_of
from ffmcli.options.options import Options
from ffmcli.options.rules import EVAL_RULES, Measuring, asked_for, check
from ffmcli.ranking.baselines import baselines
from ffmcli.ranking.event_files import EventFile
from ffmcli.ranking.event_forms import CONTEXT, ITEM
from ffmcli.ranking.exclusion import Exclusions
from ffmcli.ranking.matching import Matching
from ffmcli.ranking.pairs import Pairs, pair_keys
from ffmcli.ranking.recommending import ranked
from ffmcli.ranking.top_lists import ListMeter, longest_list, unseen_pairs
from ffmcli.rows.rows import Source
from ffmcli.util.arrays import spans
from ffmcli.util.errors import DataError, OptionError, counted
from ffmcli.util.listeners import Listener

RANKS_AT_ONCE, CONTEXTS_AT_ONCE = 1 << 16, 256


def asks_for_lists(model: Model, options: Options, arguments: Mapping[str, object]) -> bool:
    """Also refuse the options, and the call's other `arguments`, that are for the other kind."""
    of_lists = [isinstance(metric, ListMetric) for metric in options.metric]
    if any(of_lists) and not (model.ranking or all(of_lists)):
        raise OptionError("metrics of lists and of rows are measured apart; ask for one kind")
    facts = Measuring(bool(model.ranking) or any(of_lists), model.settings.task)
    check(EVAL_RULES, {**asked_for(options), **arguments}, facts)
    return facts.of_lists


def item_of(model: Model, candidates: object, options: Options) -> Sequence[str]:
    """--item, or else the model's columns that the located `candidates` have."""
    if options.item or model.ranking:
        return options.item
    if model.encoding:
        encoding = encoding_of(model)
        names = getattr(candidates, "names", None)
        own = [name for name in encoding.table_columns if name != encoding.label]
        own = [name for name in own if name in {column.name for column in encoding.columns}]
        found = [n for n in own if (names.find(n) is not None if names else n.lower() == "item")]
        if found:
            return found
    raise OptionError("name the column, or the fields, that the lists choose from with --item")


def wanted_pairs(
    events: EventFile, key: Sequence[str], seen: Exclusions, listener: Listener
) -> Pairs:
    """By the candidates' keys. An item that is not among those gets a key past theirs."""
    signatures, numbers = np.unique(events.sides[ITEM].signatures(key), return_inverse=True)
    known = seen.known[ITEM]
    keys = np.searchsorted(known, signatures)
    is_absent = known.take(keys, mode="clip") != signatures
    keys[is_absent] = len(known) + np.flatnonzero(is_absent)
    count = len(events.sides[CONTEXT])
    pairs = Pairs.of(pair_keys(events.numbers[CONTEXT], keys[numbers][events.numbers[ITEM]]), count)
    is_new = unseen_pairs(seen.seen_by(pairs.row_of().astype(np.int64)), pairs.partners)
    if absent := int((pairs.partners >= len(known)).sum()):
        say = listener.warn if 2 * absent > len(pairs) else listener.note
        say(f"{absent:,} of {counted(len(pairs), 'pair')} have an item that is not a candidate")
    if not is_new.all():
        left_out = counted(int((~is_new).sum()), "pair")
        listener.note(f"leaving out {left_out} that no list may hold")
    return Pairs.of(pairs.keys[is_new], count)


def evaluate_lists(
    model: Model,
    data: Data,
    candidates: Data | None,
    exclude: Data | None,
    options: Options,
    listener: Listener,
) -> dict[str, float]:
    """Each metric, and after it its values for the baselines."""
    task = model.settings.task
    metrics: Sequence[Metric] = tuple(dict.fromkeys(options.metric))
    if task.ranks:
        metrics = task.chosen_metrics(metrics or task.metrics)
    table = None
    if candidates is not None and model.encoding and not (options.item or task.ranks):
        table = Reader(options, listener, model).locate_alone(candidates, some_columns=True)
    job = Matching(model, options, listener, item_of(model, table, options))
    events = job.events(data)
    if table is not None and not isinstance(table, Source):
        candidates = job.reader.joined(table)  # type: ignore[assignment]
    sides = job.sides([events.sides[CONTEXT], candidates], events.name)
    seen = job.exclusions(exclude, sides)
    if exclude is None and not job.kept:
        listener.note("without --exclude, the lists hold what each context has seen in training")
    wanted = wanted_pairs(events, job.keys[ITEM], seen, listener)
    if not len(wanted):
        raise DataError(f"{events.name}: {metrics[0].why_undefined}")
    result = ranked(job, sides, seen, longest_list(metrics))
    keys, numbers = seen.keys[ITEM], sides[ITEM].rows.numbers
    is_first = np.zeros(len(numbers), bool)  # of an item's rows
    is_first[np.unique(keys[numbers], return_index=True)[1]] = True
    items, candidates_once = numbers[is_first], sides[ITEM].take(is_first)
    top = min(longest_list(metrics), len(items))
    others = baselines(job, [sides[CONTEXT], candidates_once], seen, top)
    meters = {prefix: ListMeter(metrics, wanted, keys, numbers) for prefix in ("", *others)}
    first = 0
    for ranks in result.ranks:
        for part in spans(len(ranks), min(RANKS_AT_ONCE // ranks.shape[1], CONTEXTS_AT_ONCE)):
            positions = np.arange(first + part.start, first + part.stop)
            contexts = sides[CONTEXT].rows.numbers[positions]
            meters[""].add(meters[""].sums_of(contexts, ranks[part]))
            for prefix, lists_for in others.items():
                lists = lists_for(positions)
                lists["candidate"] = items[lists["candidate"]]
                meters[prefix].add(meters[prefix].sums_of(contexts, lists))
        first += len(ranks)
    listener.note(
        f"ranked {counted(len(items), 'item')} for {counted(len(sides[CONTEXT].rows), 'context')}"
    )
    values = {prefix: meter.values() for prefix, meter in meters.items()}
    return {prefix + name: own[name] for name in values[""] for prefix, own in values.items()}
