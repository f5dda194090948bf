"""From the ids of libffm text to the model's features."""

import os
from typing import Any

import numpy as np

from ffmcli.export.onnx.graph import ROWS, Graph, numbering
from ffmcli.model.model import Model
from ffmcli.model.terms.graph import Entries
from ffmcli.rows.vocabulary import field_ids
from ffmcli.util.arrays import U64, UNKNOWN, Array

INPUTS = "fields", "ids", "values"
SHAPE = ROWS, "entries"


def keys_of(ids: U64, names: Array | None) -> list[Any]:
    """ONNX looks up signed numbers only, so an id from 2^63 on wraps around."""
    return list((ids.view(np.int64) if names is None else names).tolist())


def text_entries(graph: Graph, model: Model) -> Entries:
    vocabulary, nothing = model.vocabulary, len(model.vocabulary)
    kind = int if vocabulary.names is None else str
    ids = keys_of(vocabulary.ids, vocabulary.names)
    pools = np.where(vocabulary.pools == UNKNOWN, nothing, vocabulary.pools)
    given_fields = graph.input("fields", kind, *SHAPE) if vocabulary.has_fields else None
    given_ids = graph.input("ids", kind, *SHAPE)
    values = graph.cast(graph.input("values", np.float32, *SHAPE, doc="0 pads a row"), float)
    by_id = {id: feature for feature, id in enumerate(ids) if id != b""}  # a pool has no name
    if not given_fields:
        features = graph.look_up(given_ids, kind, by_id, int(pools[0]))
        return Entries(features, graph.like(features, 0), values)

    count = len(vocabulary.field_ids)
    by_field = numbering(keys_of(vocabulary.field_ids, vocabulary.field_names))
    fields = graph.look_up(given_fields, kind, by_field, count)
    if words := model.settings.ignored_fields:
        names = None if kind is int else np.array([*map(os.fsencode, words)], object)
        ignored = dict.fromkeys(keys_of(field_ids(words, kind is str), names), 1)
        is_ignored = graph.cast(graph.look_up(given_fields, kind, ignored, 0), bool)
        values = graph("Where", is_ignored, 0.0, values)
    if vocabulary.per_field_ids:
        distinct = numbering(ids)
        pairs = np.array([[distinct[id] for id in ids], vocabulary.fields], np.int64)
        number = graph.look_up(given_ids, kind, distinct, -1)
        pair, pair_numbers = graph.look_up_pairs(number, fields, count, pairs, -1)
        found = graph("Gather", np.append(np.argsort(pair_numbers), -1), pair)
    else:
        found = graph.look_up(given_ids, kind, by_id, -1)
    is_known = graph("And", graph("GreaterOrEqual", found, 0), graph("Less", fields, count))
    features = graph("Where", is_known, found, graph("Gather", np.append(pools, nothing), fields))
    return Entries(features, graph("Min", fields, count - 1), values)
