"""Measures a model's top-K lists on held-out events, beside the most popular items."""

from collections.abc import Mapping, Sequence

import numpy as np

from ffmcli.data.reader import Data, Reader
from ffmcli.model.list_metrics import ListMetric
from ffmcli.model.metrics import Metric
from ffmcli.model.model import Model
from ffmcli.model_io.naming import encoding_of
from ffmcli.options.options import Options
from ffmcli.options.rules import EVAL_RULES, Measuring, asked_for, check
from ffmcli.ranking.event_files import EventFile
from ffmcli.ranking.event_forms import CONTEXT, ITEM
from ffmcli.ranking.exclusion import Exclusions
from ffmcli.ranking.matching import Matching
from ffmcli.ranking.neighbours import row_counts
from ffmcli.ranking.pairs import Pairs, pair_keys
from ffmcli.ranking.recommending import ranked
from ffmcli.ranking.top_lists import ListMeter, longest_list, popular_lists, unseen_pairs
from ffmcli.rows.rows import Source
from ffmcli.util.arrays import spans
from ffmcli.util.errors import DataError, OptionError, counted
from ffmcli.util.listeners import Listener

RANKS_AT_ONCE, CONTEXTS_AT_ONCE = 1 << 16, 256
BASELINE = "popular_"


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
        listener.note(f"leaving out {counted(int((~is_new).sum()), 'pair')} that --exclude has too")
    return Pairs.of(pairs.keys[is_new], count)


def evaluate_lists(
    model: Model,
    data: Data,
    candidates: Data | None,
    exclude: Data | None,
    options: Options,
    listener: Listener,
) -> dict[str, float]:
    """Each metric, and after it its value for the most popular items."""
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
    if exclude is None:
        listener.note("without --exclude, the lists hold what each context has seen in training")
    wanted = wanted_pairs(events, job.keys[ITEM], seen, listener)
    if not len(wanted):
        raise DataError(f"{events.name}: {metrics[0].why_undefined}")
    result = ranked(job, sides, seen, longest_list(metrics))
    keys, numbers = seen.keys[ITEM], sides[ITEM].rows.numbers
    meters = [ListMeter(metrics, wanted, keys, numbers) for _ in range(2)]
    counts = row_counts(model, sides[ITEM], job.form.fields_of(job.keys[ITEM]))
    distinct = np.sort(np.unique(keys[numbers], return_index=True)[1])  # each item's first row
    items, counts = numbers[distinct], counts[distinct]
    first = 0
    for ranks in result.ranks:
        top = ranks.shape[1]
        for part in spans(len(ranks), min(RANKS_AT_ONCE // top, CONTEXTS_AT_ONCE)):
            contexts = sides[CONTEXT].rows.numbers[first:][part]
            popular = popular_lists(counts, keys[items], seen.seen_by(contexts), top)
            popular["candidate"] = items[popular["candidate"]]
            for meter, lists in zip(meters, (ranks[part], popular), strict=True):
                meter.add(meter.sums_of(contexts, lists))
        first += len(ranks)
    own, baseline = (meter.values() for meter in meters)
    listener.note(
        f"ranked {counted(len(items), 'item')} for {counted(len(sides[CONTEXT].rows), 'context')}"
    )
    return {k: v for n in own for k, v in ((n, own[n]), (BASELINE + n, baseline[n]))}
