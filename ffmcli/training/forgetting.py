"""Keeps a model that is trained day after day within its bounds."""

import time
from dataclasses import dataclass

import numpy as np

from ffmcli.encoding.encoding import Encoding
from ffmcli.io.batching import KEPT_LIBRARY_BYTES
from ffmcli.model.fixed_point import table_type
from ffmcli.model.parameters import ParameterTable
from ffmcli.model.settings import Settings
from ffmcli.model_io.pruning import encoding_without, last_seen_of, removable, survivors
from ffmcli.options.options import Options
from ffmcli.rows.recency import Recency, forgotten_until, likely_last_seen, with_reading
from ffmcli.rows.store import WINDOW_BYTES, WINDOWS_ALIVE
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.growth import Growth
from ffmcli.training.priors import BYTES_FOR_PRIORS
from ffmcli.util.arrays import UNKNOWN
from ffmcli.util.memory import BYTES_PER_FEATURE, BYTES_PER_ID

SPARE_BYTES = WINDOW_BYTES[0] * WINDOWS_ALIVE + (8 << 20)


@dataclass(frozen=True)
class Bounded:
    vocabulary: Vocabulary
    encoding: Encoding | None  # if it has changed
    recency: Recency | None
    forgotten: int = 0
    for_memory: bool = False


def features_that_fit(
    options: Options, settings: Settings, vocabulary: Vocabulary, growth: Growth
) -> int:
    """How many fit in memory beside the old model now, and when this one is continued later."""
    assert growth.old
    fields, is_table = len(vocabulary.field_ids), bool(growth.old.encoding)
    floats = ParameterTable.feature_bytes(settings, fields)
    each = table_type(settings).feature_bytes(settings, fields)
    if settings.average:
        each += floats
    each += BYTES_PER_FEATURE + BYTES_FOR_PRIORS + vocabulary.name_bytes // len(vocabulary)
    room = options.new_ledger().free - SPARE_BYTES - (KEPT_LIBRARY_BYTES if is_table else 0)
    now = (room - growth.old.resident_bytes) // each
    return min(now, room // (each + floats + BYTES_PER_ID))


def bounded(
    vocabulary: Vocabulary,
    encoding: Encoding | None,
    settings: Settings,
    options: Options,
    growth: Growth,
    clock: int,
) -> Bounded:
    """`vocabulary` has the old model's features and this run's, and `clock` counts all rows."""
    old, today, span = growth.old, growth.stats.vocabulary, settings.forget_after
    most, for_memory = settings.max_features, False
    if old and options.max_memory and settings.solver.uses("max_features"):
        fitting = features_that_fit(options, settings, vocabulary, growth)
        # With hardly any room, a refusal says more than an empty model.
        for_memory = len(old.vocabulary) // 8 < fitting < min(most or np.inf, len(vocabulary))
        most = fitting if for_memory else most
    if not (most or span or (old and (old.recency or not growth.is_repeat))):
        return Bounded(vocabulary, None, None)
    rows = growth.stats.labels.rows
    earlier = clock if growth.is_repeat else clock - rows
    last_seen = np.full(len(vocabulary), clock)
    if old:
        last_seen[vocabulary.feature_map.find(old.vocabulary.keys)[0]] = last_seen_of(old, earlier)
    places, _ = vocabulary.feature_map.find(today.keys)
    places, counts = places[places != UNKNOWN], today.counts[places != UNKNOWN]
    last_seen[places] = likely_last_seen(counts, rows, clock)
    timeline, now = old.recency.timeline if old and old.recency else np.empty((0, 2)), time.time()
    timeline = with_reading(timeline, span, clock, now)
    if not (most or span):
        return Bounded(vocabulary, None, Recency(last_seen))
    gone = last_seen <= forgotten_until(span, timeline, clock, now)
    gone[places] = False  # this run's rows have no order, so all count as recent
    kept = survivors(vocabulary, clock - last_seen, gone, removable(vocabulary, encoding), most)
    recency = Recency(last_seen[kept], timeline)
    if kept.all():
        return Bounded(vocabulary, None, recency)
    fewer = encoding and encoding_without(encoding, vocabulary.ids[~kept])
    return Bounded(vocabulary.take(kept), fewer, recency, int((~kept).sum()), for_memory)
