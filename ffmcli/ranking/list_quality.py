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
from ffmcli.scoring.comparing import OTHER_MODEL
from ffmcli.util.arrays import I64, Mask, spans
from ffmcli.util.errors import DataError, OptionError, counted
from ffmcli.util.listeners import Listener

RANKS_AT_ONCE, CONTEXTS_AT_ONCE = 1 << 16, 256


def asks_for_lists(
    model: Model, options: Options, arguments: Mapping[str, object], is_comparing: bool = False
) -> bool:
    """Also refuse the options, and the call's other `arguments`, that are for the other kind."""
    of_lists = [isinstance(metric, ListMetric) for metric in options.metric]
    if any(of_lists) and not (model.ranking or all(of_lists)):
        raise OptionError("metrics of lists and of rows are measured apart; ask for one kind")
    facts = Measuring(bool(model.ranking) or any(of_lists), model.settings.task)
    asked = {**asked_for(options), **arguments}
    if is_comparing:
        asked["group"] = None  # any comparison has a use for it
    check(EVAL_RULES, asked, facts)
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


def list_metrics(model: Model, options: Options) -> Sequence[Metric]:
    task, metrics = model.settings.task, tuple(dict.fromkeys(options.metric))
    return task.chosen_metrics(metrics or task.metrics) if task.ranks else metrics


class ListTest:
    """Held-out events as one model reads them, with the candidates for their contexts."""

    def __init__(
        self,
        model: Model,
        data: Data,
        candidates: Data | None,
        exclude: Data | None,
        options: Options,
        listener: Listener,
        other_bytes: int = 0,
    ) -> None:
        """`other_bytes` are held by a model that this one is compared with."""
        table = None
        if candidates is not None and model.encoding and not (options.item or model.ranking):
            table = Reader(options, listener, model).locate_alone(candidates, some_columns=True)
        self.job = job = Matching(model, options, listener, item_of(model, table, options))
        job.memory.record(OTHER_MODEL, other_bytes)
        self.events = events = job.events(data)
        if table is not None and not isinstance(table, Source):
            candidates = job.reader.joined(table)  # type: ignore[assignment]
        self.sides = job.sides([events.sides[CONTEXT], candidates], events.name)
        self.seen = job.exclusions(exclude, self.sides)
        if exclude is None and not job.kept:
            listener.note(
                "without --exclude, the lists hold what each context has seen in training"
            )
        self.contexts = events.numbers[CONTEXT]
        self.item_keys = item_keys(events, job.keys[ITEM], self.seen)
        self.wanted = self.wanted_pairs(listener)

    def wanted_pairs(self, listener: Listener) -> Pairs:
        count, seen = len(self.events.sides[CONTEXT]), self.seen
        pairs = Pairs.of(pair_keys(self.contexts, self.item_keys), count)
        is_new = unseen_pairs(seen.seen_by(pairs.row_of().astype(np.int64)), pairs.partners)
        if absent := int((pairs.partners >= len(seen.known[ITEM])).sum()):
            say = listener.warn if 2 * absent > len(pairs) else listener.note
            say(f"{absent:,} of {counted(len(pairs), 'pair')} have an item that is not a candidate")
        if not is_new.all():
            left_out = counted(int((~is_new).sum()), "pair")
            listener.note(f"leaving out {left_out} that no list may hold")
        return Pairs.of(pairs.keys[is_new], count)

    def is_measurable(self) -> Mask:
        """For each event, whether its context gets a list that may hold its item."""
        has_list = np.isin(self.contexts, self.sides[CONTEXT].rows.numbers)
        return has_list & self.wanted.has(pair_keys(self.contexts, self.item_keys))


def item_keys(events: EventFile, key: Sequence[str], seen: Exclusions) -> I64:
    """Each event's, among the candidates' keys. Any other item gets a key past theirs."""
    signatures, numbers = np.unique(events.sides[ITEM].signatures(key), return_inverse=True)
    known = seen.known[ITEM]
    keys = np.searchsorted(known, signatures)
    is_absent = known.take(keys, mode="clip") != signatures
    keys[is_absent] = len(known) + np.flatnonzero(is_absent)
    return keys[numbers][events.numbers[ITEM]]


def evaluate_lists(
    model: Model,
    data: Data,
    candidates: Data | None,
    exclude: Data | None,
    options: Options,
    listener: Listener,
) -> dict[str, float]:
    """Each metric, and after it its values for the baselines."""
    metrics = list_metrics(model, options)
    test = ListTest(model, data, candidates, exclude, options, listener)
    job, sides, seen, wanted = test.job, test.sides, test.seen, test.wanted
    if not len(wanted):
        raise DataError(f"{test.events.name}: {metrics[0].why_undefined}")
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
