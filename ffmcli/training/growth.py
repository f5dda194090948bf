"""What a model takes from all the data so far: its vocabulary, and its labels' scale."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.encoding.encoding import Encoding
from ffmcli.model.model import Model
from ffmcli.native.cells import Reads
from ffmcli.native.packing import ABSENT
from ffmcli.rows.interner import Renumbering
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.vocabulary import Vocabulary, in_training_order, merged, pooled
from ffmcli.training.stats import DataStats
from ffmcli.util.arrays import U32, UNKNOWN
from ffmcli.util.moments import Moments


@dataclass(frozen=True)
class Growth:
    """One run's data, and the model that it continues."""

    stats: DataStats
    old: Model | None
    fingerprint: int
    is_repeat: bool  # the old model was last trained on this very data, so it is counted already

    @classmethod
    def of(cls, stats: DataStats, old: Model | None) -> "Growth":
        features, labels = stats.vocabulary.fingerprint(), stats.labels
        fingerprint = zlib.crc32(f"{labels.mean:.6g} {labels.variance:.6g}".encode(), features)
        if not old:
            return cls(stats, old, fingerprint, False)
        # A model that never knew its labels has the fingerprint of its features alone.
        return cls(stats, old, fingerprint, old.fingerprint in (fingerprint, features))

    def vocabulary(self, min_count: int) -> tuple[Vocabulary, RareCounts]:
        old, today = self.old, self.stats.vocabulary
        if old and not old.vocabulary.has_fields:
            today = replace(
                today,
                fields=np.zeros_like(today.fields),
                field_ids=old.vocabulary.field_ids,
                field_names=old.vocabulary.field_names,
            )
        earlier = old.rare if old else RareCounts()
        totals = earlier.totals(today.keys, today.counts, self.is_repeat)
        new = old.vocabulary.feature_map.find(today.keys)[0] == UNKNOWN if old else True
        rare = new & (totals < min_count)
        added = 0 if self.is_repeat else today.counts
        counts = np.where(new & ~rare, totals, added)
        vocabulary = pooled(replace(today, counts=counts), rare)
        if old:
            vocabulary = merged([old.vocabulary, vocabulary])
        return in_training_order(vocabulary), earlier.updated(
            today.keys, today.keys[rare], totals[rare]
        )

    def labels(self, weight_unit: float) -> Moments:
        """All labels so far."""
        today = self.stats.labels.in_units_of(weight_unit)
        if not self.old:
            return today
        return self.old.labels if self.is_repeat else self.old.labels + today


def pools_of(vocabulary: Vocabulary, encoding: Encoding | None) -> U32:
    """Each field's pool of rare features. A time column has no meaningful mean, so has none."""
    columns = encoding.columns if encoding else []
    ids = [each.other for each in columns if each.other is not None and each.reads != Reads.TIMES]
    found, _ = vocabulary.feature_map.find(np.array(ids, np.uint64))
    pools = np.concatenate([vocabulary.pools, found])
    pools = pools[pools != UNKNOWN]
    pools = pools[vocabulary.counts[pools] > 0]  # a sampler adds empty ones
    return np.asarray(pools[np.unique(vocabulary.fields[pools], return_index=True)[1]])


def as_read_by(
    old: Model, vocabulary: Vocabulary, before: Encoding | None, now: Encoding | None
) -> Renumbering:
    """Maps each feature of the grown vocabulary to the one that `old` would use in its place."""

    def own_or_unknown(found: U32) -> U32:
        return np.where(found == UNKNOWN, found, np.arange(len(found), dtype=np.uint32))

    features = own_or_unknown(old.vocabulary.feature_map.find(vocabulary.keys)[0])
    fields = own_or_unknown(old.vocabulary.field_map.find(vocabulary.field_ids)[0])
    known_pools = vocabulary.pools[vocabulary.pools != UNKNOWN]
    pools = vocabulary.pools.copy()
    pools[pools != UNKNOWN] = features[known_pools]
    if before and now:
        known = features.copy()

        def indices(ids: Sequence[int | None]) -> U32:
            keys = np.array([id for id in ids if id is not None], np.uint64)
            found, _ = vocabulary.feature_map.find(keys)
            return np.asarray(found[found != UNKNOWN])

        for at, column in enumerate(now.columns):
            added = indices(column.all_ids)
            added = added[known[added] == UNKNOWN]
            if at >= len(before.columns):
                features[added] = ABSENT
                continue
            features[added] = next(iter(known[indices([before.columns[at].other])]), UNKNOWN)
            features[indices(column.ids_beyond(before.columns[at]))] = ABSENT
    return Renumbering(features, fields if vocabulary.has_fields else None, pools)
