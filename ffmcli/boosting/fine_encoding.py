"""Trees need finer bins than the factors do, and values that are too rare for a weight.

So a table is read with a *fine* encoding, which adds such features to the plain one. An added
feature's *parent* is the plain bin that holds it, or its column's pool. The factors train on the
parents, as they would without --boost, and each added feature then gets its parent's weights.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ffmcli.boosting.row_access import feature_counts, with_ids_replaced
from ffmcli.encoding.columns import Bins
from ffmcli.encoding.encoding import Encoding
from ffmcli.model.model import Model
from ffmcli.model.weights import Weights
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.raw_rows import RawRows
from ffmcli.util.arrays import UNKNOWN, Mask


def added_ids(fine: Encoding, plain: Encoding) -> Iterator[tuple[int, int]]:
    """Yield each added id with its parent."""
    first_added = plain.next_id
    for column in fine.columns:
        if column.other is not None:
            yield from ((id, column.other) for id in column.ids if id >= first_added)
        if isinstance(column, Bins):
            for id in column.bin_ids:  # a plain bin's first part keeps its id
                if id < first_added:
                    parent = id
                else:
                    yield id, parent


class FineEncoding:
    def __init__(self, raw: RawDataset) -> None:
        self.raw, parents = raw, dict[int, int]()
        if raw.encoding and raw.plain_encoding:
            parents = dict(added_ids(raw.encoding, raw.plain_encoding))
        self.ids = np.array([*parents], np.uint64)
        self.parents = np.array([*parents.values()], np.uint64)
        self.copies: list[RawRows] = []

    def plain_data(self) -> RawDataset:
        """Return the rows as the plain encoding gives them. They last until `close`."""
        raw = self.raw
        if not len(self.ids):
            return raw
        if not self.copies:
            self.copies = [with_ids_replaced(part, self.ids, self.parents) for part in raw.parts]
        valid = self.copies[1] if raw.valid else None
        return replace(raw, train=self.copies[0], valid=valid, encoding=raw.plain_encoding)

    def refined(self, model: Model, trained: Mask) -> Model:
        """Return a model that scores the fine rows as this one scores the plain rows.

        `trained` marks the rows in which its features are counted.
        """
        model, vocabulary = model.for_scoring(), model.vocabulary
        if not len(self.ids):
            return model
        parents = vocabulary.feature_map.find(self.parents)[0]
        is_known = parents != UNKNOWN
        sources = np.append(np.arange(len(vocabulary)), parents[is_known])
        ids = np.append(vocabulary.ids, self.ids[is_known])
        counts = feature_counts(self.raw.train, trained, ids)
        weights = model.weights
        return replace(
            model,
            vocabulary=replace(vocabulary.take(sources), ids=ids, counts=counts),
            weights=Weights(weights.bias, weights.linear[sources], weights.vectors[sources]),
            scales=None if model.scales is None else model.scales[sources],
            encoding=self.raw.encoding,
        )

    def close(self) -> None:
        for rows in self.copies:
            rows.store.close()
        self.copies = []
