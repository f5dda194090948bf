"""Lets a table's encoding grow in a stream.

A value that the encoding has keeps its id. A new one goes by its key, a hash of its column and
value, so any thread can encode a row; the vocabulary alone decides what is pooled and evicted. A
save gives the new values the next small ids, as `train --init` does.
"""

import itertools
import json
from dataclasses import replace
from typing import Any

import numpy as np

from ffmcli.encoding.columns import KNOWN_VALUE
from ffmcli.encoding.stand_ins import without_unused_cells
from ffmcli.model.model import Model
from ffmcli.model_io.naming import encoding_of
from ffmcli.rows.vocabulary import Vocabulary, numbered
from ffmcli.util.arrays import UNKNOWN


class GrowingColumns:
    def __init__(self, model: Model) -> None:
        encoding, ids = encoding_of(model), model.vocabulary.ids
        encoding = encoding.reserving(set(ids[ids >= encoding.next_id].tolist()))
        # Past the ids that an encoding gives to unseen values, and past all that were trained.
        first_free = max(
            encoding.next_id + len(encoding.columns), int(ids[ids < 2**61].max(initial=0)) + 1
        )
        free = itertools.count(first_free)
        columns = [column.grown([], True, True, free) for column in encoding.columns]
        self.encoding, self.first_new = replace(encoding, columns=columns), next(free)
        self.pool_ids = np.array([column.other for column in columns], np.uint64)
        self.has_new_side_rows = False

    def keep_joins(self, table: Any) -> None:
        """With the side tables' rows that --join has added."""
        self.encoding = replace(self.encoding, joins=table.stored_in(self.encoding).joins)
        self.has_new_side_rows = True

    def names_of(self, vocabulary: Vocabulary) -> list[bytes]:
        """A feature that stands for no value has no name, and is never evicted."""
        fixed = {id for each in self.encoding.columns for id in each.keeping([]).all_ids}
        return [b"" if id in fixed else KNOWN_VALUE for id in vocabulary.ids.tolist()]

    def numbered(self, model: Model, names: list[bytes]) -> Model:
        """The model with an encoding of just the values that its vocabulary has."""
        vocabulary, ids = model.vocabulary, model.vocabulary.ids.copy()
        new = np.flatnonzero([name not in (b"", KNOWN_VALUE) for name in names])
        fields = vocabulary.field_ids[vocabulary.fields[new]]
        order = np.argsort(fields, kind="stable")
        new, bounds = new[order], np.searchsorted(fields[order], np.arange(len(self.pool_ids) + 1))
        ids[new] = self.first_new + np.arange(len(new))
        columns = []
        for column, (start, end) in zip(
            self.encoding.columns, itertools.pairwise(bounds), strict=True
        ):
            is_kept = np.isin(np.array([*column.ids, column.missing, column.other], np.uint64), ids)
            column = column.keeping(np.flatnonzero(is_kept[:-2]).tolist())
            missing, other = (
                column.missing if is_kept[-2] else None,
                column.other if is_kept[-1] else None,
            )
            values = json.loads(
                b"[" + b",".join(names[at] for at in new[start:end].tolist()) + b"]"
            )
            column = column.grown(values, False, False, iter(ids[new[start:end]].tolist()))
            if any(map(column.is_code, values)):
                column = column.taking_codes()
            columns.append(replace(column, missing=missing, other=other))
        encoding = replace(self.encoding, columns=columns)
        if self.has_new_side_rows:
            encoding = without_unused_cells(encoding)
        profile = model.profile
        if profile:
            features = numbered(vocabulary.ids)[0].find(profile.values[:, 1].copy())[0]
            profile = profile.with_ids(ids[features[features != UNKNOWN]], features != UNKNOWN)
        vocabulary = replace(vocabulary, ids=ids)
        return replace(model, vocabulary=vocabulary, encoding=encoding, profile=profile)
