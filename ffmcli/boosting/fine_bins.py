"""Trees need a number more exactly than the factors do.

So a table is read with fine bins. The factors train on the plain encoding's bins, as they would
without --boost, and each fine bin then gets a copy of its plain bin's weights.
"""

import copy
from dataclasses import replace

import numpy as np

from ffmcli.encoding.columns import Bins
from ffmcli.model.model import Model
from ffmcli.model.weights import Weights
from ffmcli.native import packing
from ffmcli.rows.store import RowStore
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.raw_rows import RawRows
from ffmcli.util.arrays import UNKNOWN, Mask


class FineBins:
    def __init__(self, raw: RawDataset) -> None:
        self.raw, parents = raw, {}
        fine, plain = raw.encoding, raw.plain_encoding
        if fine and plain:
            first_added = plain.next_id
            for column in fine.columns:
                for id in column.bin_ids if isinstance(column, Bins) else ():
                    if id < first_added:
                        parent = id
                    else:
                        parents[id] = parent
        self.ids = np.array([*parents], np.uint64)  # of the added bins; they count up by one
        self.parents = np.array([*parents.values()], np.uint64)
        self.copies: list[RawRows] = []

    def plain_data(self) -> RawDataset:
        """The rows as the plain encoding gives them. They last until `close`."""
        raw = self.raw
        if not len(self.ids):
            return raw
        self.copies = self.copies or [*map(self.plain_rows, raw.parts)]
        valid = self.copies[1] if raw.valid else None
        return replace(raw, train=self.copies[0], valid=valid, encoding=raw.plain_encoding)

    def plain_rows(self, fine: RawRows) -> RawRows:
        plain, unpack = copy.copy(fine), fine.interner.unpacker()
        plain.store = RowStore(fine.store.room, fine.store.folder)
        for block in fine.store.blocks():
            rows = unpack(block)
            added = np.flatnonzero((rows.ids >= self.ids[0]) & (rows.ids <= self.ids[-1]))
            rows.ids[added] = self.parents[rows.ids[added] - self.ids[0]]
            plain.store.add(fine.interner.pack(rows))
        return plain

    def refined(self, model: Model, trained: Mask) -> Model:
        """The same scores, for rows with fine bins. `trained` marks the rows that it counted."""
        model, vocabulary = model.for_scoring(), model.vocabulary
        if not len(self.ids):
            return model
        parents = vocabulary.feature_map.find(self.parents)[0]
        is_known = parents != UNKNOWN
        sources = np.append(np.arange(len(vocabulary)), parents[is_known])
        ids = np.append(vocabulary.ids, self.ids[is_known])
        vocabulary = replace(vocabulary.take(sources), ids=ids)
        renumber, first = self.raw.train.interner.renumbering(vocabulary), 0
        counts = np.zeros(len(vocabulary), np.int64)
        for block in self.raw.train.store.blocks():
            own = renumber(block.take(trained[first : first + len(block)]))
            np.add.at(counts, packing.unpack(own.words, own.starts)[1], 1)
            first += len(block)
        weights = model.weights
        return replace(
            model,
            vocabulary=replace(vocabulary, counts=counts),
            weights=Weights(weights.bias, weights.linear[sources], weights.vectors[sources]),
            scales=None if model.scales is None else model.scales[sources],
            encoding=self.raw.encoding,
        )

    def close(self) -> None:
        for rows in self.copies:
            rows.store.close()
        self.copies = []
