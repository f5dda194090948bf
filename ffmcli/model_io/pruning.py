"""Makes a model smaller: its vectors, or its features and their values in its encoding."""

from dataclasses import replace

import numpy as np

from ffmcli.encoding.encoding import Encoding
from ffmcli.encoding.stand_ins import without_unused_cells
from ffmcli.model.event_log import EventLog
from ffmcli.model.model import Model
from ffmcli.model.ranking import RankingState
from ffmcli.model.weights import Weights, fold_into_16_bits
from ffmcli.model_io.naming import optional_encoding
from ffmcli.rows.recency import likely_last_seen, most_useful
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import I64, U64, UNKNOWN, Mask
from ffmcli.util.errors import ModelError, OptionError

SMALLEST_SHRUNK_SCALE = 1e-6  # vectors are about its root, and 16 bits lose digits below 6e-5


def shrunk(model: Model) -> Model:
    """For scoring only, with vectors in 16-bit floats."""
    if not fold_into_16_bits(model.scales):  # the weights of raw counts are too small
        return model.for_scoring()
    vectors, scale = model.weights.vectors, model.settings.target_scale
    with np.errstate(over="ignore"):
        fp16 = vectors.astype(np.float16)
    if fp16.size and (np.isinf(fp16).any() or scale < SMALLEST_SHRUNK_SCALE):
        raise ModelError(
            "the model's vectors are outside the range of 16 bits; train on targets nearer to 1"
        )
    return replace(model.for_scoring(), weights=replace(model.weights, vectors=fp16))


def removable(vocabulary: Vocabulary, encoding: Encoding | None) -> Mask:
    """Pools stay, and so do a table's bins, numbers and missing cells."""
    found = np.ones(len(vocabulary), bool)
    if encoding:
        ids = [id for each in encoding.columns for id in each.ids]
        found = np.isin(vocabulary.ids, np.array(ids, np.uint64))
    found[vocabulary.pools[vocabulary.pools != UNKNOWN]] = False
    return found


def encoding_without(encoding: Encoding, ids: U64, item: tuple[str, ...] = ()) -> Encoding:
    """These values become rare ones."""
    columns = [
        column.keeping(np.flatnonzero(~np.isin(np.array(column.ids, np.uint64), ids)).tolist())
        for column in encoding.columns
    ]
    return without_unused_cells(replace(encoding, columns=columns), item)


def last_seen_of(model: Model, clock: int) -> I64:
    if model.recency:
        return model.recency.last_seen
    return likely_last_seen(model.vocabulary.counts, clock, clock)


def survivors(vocabulary: Vocabulary, idle: I64, gone: Mask, may_go: Mask, most: int) -> Mask:
    """All but those that are `gone`, and then at most `most` if that is not 0."""
    eligible, fixed = may_go & ~gone, int((~may_go).sum())
    if not most:
        return ~may_go | eligible
    if most < fixed:
        raise OptionError(
            f"--max-features must be at least {fixed:,}: the pools, bins, keys and the like"
        )
    return ~may_go | most_useful(most - fixed, idle, vocabulary.counts, vocabulary.keys, eligible)


def key_features(model: Model) -> Mask:
    """A ranking model finds its kept events by these, and would else list seen items."""
    key = model.settings.key if model.ranking and model.ranking.log else ()
    if not key:
        return np.zeros(len(model.vocabulary), bool)
    if encoding := optional_encoding(model):
        key = tuple(str(at) for at, each in enumerate(encoding.columns) if each.name in key)
    return model.vocabulary.features_in(key)


def ranking_with_only(state: RankingState | None, kept: Mask) -> RankingState | None:
    if not (state and state.log):
        return state
    log = state.log
    log = EventLog(log.contexts.within(kept), log.items.within(kept), log.histories)
    return replace(state, log=log.renumbered((np.cumsum(kept) - 1).astype(np.uint32)))


def pruned(model: Model, min_count: int, max_features: int) -> Model:
    """For scoring only. A feature that is taken out counts as unseen."""
    vocabulary, weights, clock = model.vocabulary, model.weights, model.labels.rows
    if not vocabulary.counts.any():
        raise ModelError("pruning needs counts, and libffm's model file has none")
    encoding = optional_encoding(model)
    idle, rare = clock - last_seen_of(model, clock), vocabulary.counts < min_count
    may_go = removable(vocabulary, encoding) & ~key_features(model)
    kept = survivors(vocabulary, idle, rare, may_go, max_features)
    if not kept.any():
        raise OptionError(f"no feature was seen {min_count:,} times")
    if encoding:
        encoding = encoding_without(encoding, vocabulary.ids[~kept], model.settings.item)
    profile = model.profile
    if profile:
        lost, total = (
            np.bincount(vocabulary.fields, counts, len(vocabulary.field_ids))
            for counts in (np.where(kept, 0, vocabulary.counts), vocabulary.counts)
        )
        profile = profile.with_more_unseen(vocabulary.field_ids, lost / np.maximum(total, 1))
    return replace(
        model.for_scoring(),
        profile=profile,
        vocabulary=vocabulary.take(kept),
        ranking=ranking_with_only(model.ranking, kept),
        scales=None if model.scales is None else model.scales[kept],
        weights=Weights(weights.bias, weights.linear[kept], weights.vectors[kept]),
        encoding=encoding,
        further_terms=tuple(term.pruned(kept, min_count) for term in model.further_terms),
    )
