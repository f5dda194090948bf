"""Whole contexts and items as vectors: to compare items, and for a vector index."""

from typing import Any

import numpy as np

from ffmcli.data.reader import Data
from ffmcli.model.model import Model
from ffmcli.options.options import Options
from ffmcli.ranking.event_forms import SIDE_WORDS, SIDES
from ffmcli.ranking.matching import Matching
from ffmcli.ranking.sides import Side
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.util.arrays import F32, spans
from ffmcli.util.errors import ModelError
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import Ledger

FLOATS_AT_ONCE = 1 << 20


def key_names(side: Side, key: tuple[str, ...]) -> list[str]:
    """Each row's key as text. Several columns have a tab between them."""
    if side.columns is None:
        return [*map(str, map(side.describe, side.rows.numbers.tolist()))]
    columns = [side.cells(name).take(side.rows.numbers).to_pylist() for name in key]
    return ["\t".join(map(str.strip, cells)) for cells in zip(*columns, strict=True)]


def ranking_vectors(
    model: Model, given: tuple[Data | None, ...], options: Options, listener: Listener
) -> dict[str, Any]:
    """`given` are the contexts, the items and the events to fold in."""
    if not model.ranking:
        raise ModelError("only a model from --task ranking has context and item vectors")
    model.check_is_only_factors("a dot product of vectors")
    job = Matching(model, options, listener)
    sides = job.sides_with_events(*given)[0]
    found: dict[str, Any] = {}
    size = 8 * model.settings.width * sum(len(side.rows) for side in sides)
    job.memory.check("the vectors", size)
    for at in SIDES:
        vectors = sides[at].vectors(model, slice(0, len(sides[at].rows)))
        found[f"{SIDE_WORDS[at]}_names"] = key_names(sides[at], job.keys[at])
        found[f"{SIDE_WORDS[at]}_vectors"] = np.ascontiguousarray(
            vectors[:, : model.settings.factors]
        )
    return found


def item_vectors(model: Model, items: Side, memory: Ledger) -> F32:
    """The vectors by which items are compared: each the sum of its features'.

    An FFM's item has a vector for each field of the context, and they go end to end.
    """
    table, factors = model.factors.vectors, model.settings.factors
    slots = np.arange(table.shape[2])
    own = np.unique(model.settings.model.slots_for(items.rows.fields))
    if model.settings.model.is_field_aware and len(own) < len(slots):
        slots = np.delete(slots, own)
    width = len(slots) * factors
    memory.claim("the items' vectors", 4 * width * len(items.rows))
    vectors = np.zeros((len(items.rows), width), np.float32)
    floats_per_row = table[0].size * max(int(items.rows.counts.max()), 1)
    for part in spans(len(vectors), FLOATS_AT_ONCE // floats_per_row):
        rows = items.rows.take(part)
        entries = np.ascontiguousarray(table[rows.features, 0][:, slots, :factors], np.float32)
        in_order = SparseRows.of(rows.counts, np.arange(len(entries)), rows.values)
        vectors[part] = in_order.sums(entries.reshape(len(entries), width))
    vectors[:, : model.settings.solver.first_factor] = 0
    return vectors
