"""Measures a sample's fields: how often each is empty or unseen, and has each of its values."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ffmcli.native.idmap import IdMap, scoped_ids
from ffmcli.rows.sample import Sample
from ffmcli.rows.vocabulary import numbered
from ffmcli.util.arrays import F64, I64, U64, UNKNOWN, Array, Mask

if TYPE_CHECKING:  # slow to import, and only for tables
    from ffmcli.encoding.encoding import Encoding


@dataclass(frozen=True)
class Figures:
    """The first three are for each field, and the others for each distinct value that is known."""

    empty: F64  # share of the rows
    unseen: F64  # share of the values
    constant: F64  # share of the rows that have the commonest value, with the same number
    places: I64  # the value's field, as a position
    ids: U64
    shares: F64  # of the rows
    parts: F64  # of its field's values


def offset_figures(sample: Sample) -> F64:
    """As `Profile.offset`."""
    scores = sample.base_scores
    return np.array([scores.mean(), scores.std(), np.mean((scores > 0) & (scores < 1))])


def id_set(ids: list[int | None]) -> IdMap:
    return numbered(np.array([id for id in ids if id is not None], np.uint64))[0]


def is_in(ids: U64, chosen: IdMap) -> Mask:
    if not len(chosen):
        return np.zeros(len(ids), bool)
    return np.asarray(chosen.find(ids)[0] != UNKNOWN)


class FieldMeter:
    """A table's encoding says which ids stand for empty cells, rare values, and bins."""

    def __init__(self, field_ids: U64, encoding: "Encoding | None") -> None:
        self.field_ids, self.field_map = field_ids, numbered(field_ids)[0]
        columns = encoding.columns if encoding else []
        self.empty_ids = id_set([column.missing for column in columns])
        self.pool_ids = id_set([column.other for column in columns])
        self.bin_ids = id_set([id for column in columns for id in column.fixed_ids])

    def is_unseen(self, ids: U64, is_known: Mask) -> Mask:
        return ~is_known | is_in(ids, self.pool_ids)

    def measure(self, sample: Sample, is_known: Mask, weights: F64 | None = None) -> Figures:
        """`is_known` is for each entry, and `weights` for each row."""
        count = len(self.field_ids)
        weights = np.ones(len(sample)) if weights is None else weights
        weights = weights / weights.sum()
        places = self.field_map.find(sample.fields)[0]
        used = (places != UNKNOWN) & (sample.values != 0) & ~is_in(sample.ids, self.empty_ids)
        rows, places, ids = sample.row_of()[used], places[used].astype(np.int64), sample.ids[used]
        is_known = ~self.is_unseen(ids, is_known[used])

        def by_field(entries: Array) -> F64:
            return np.bincount(places[entries], weights[rows[entries]], count).astype(np.float64)

        has_value = np.zeros((len(sample), count), bool)
        has_value[rows, places] = True
        filled = np.einsum("i,ij->j", weights, has_value)
        # A bin comes beside a number's own value, or in its place.
        values = np.maximum(by_field(~is_in(ids, self.bin_ids)), filled).clip(1e-300)

        unseen, numbers = by_field(~is_known), sample.values[used][is_known]
        rows, places, ids = rows[is_known], places[is_known], ids[is_known]
        keys = scoped_ids(ids, self.field_ids[places])
        _, groups, firsts = numbered(keys)
        shares = np.bincount(groups, weights[rows], len(firsts))
        constant, exact_shares, exact_firsts = np.zeros(count), shares, firsts
        if (numbers != 1).any():
            exact = scoped_ids(keys, numbers.view(np.uint32).astype(np.uint64))
            _, groups, exact_firsts = numbered(exact)
            exact_shares = np.bincount(groups, weights[rows], len(exact_firsts))
        np.maximum.at(constant, places[exact_firsts], exact_shares)
        return Figures(
            (1 - filled).clip(0, 1),
            (unseen / values).clip(0, 1),
            constant.clip(0, 1),
            places[firsts],
            ids[firsts],
            shares.clip(0, 1),
            shares / values[places[firsts]],
        )
