"""Whole contexts and items as vectors: to compare items, and for a vector index."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ffmcli.data.reader import Data
from ffmcli.model.model import Model
from ffmcli.model_io.naming import Naming
from ffmcli.options.options import Options
from ffmcli.ranking.cross_term import cross_term
from ffmcli.ranking.event_forms import ITEM, SIDE_WORDS, SIDES
from ffmcli.ranking.matching import Matching
from ffmcli.ranking.neighbours import Neighbour, row_counts, similar
from ffmcli.ranking.sides import Description, Side
from ffmcli.util.arrays import F32, I64, spans
from ffmcli.util.errors import DataError, ModelError, quoted
from ffmcli.util.listeners import Listener

FLOATS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class SimilarItem(Neighbour):
    item: Description
    row: int  # among the items, from 1

    def record(self) -> dict[str, Any]:
        own, cells = super().record(), self.item if isinstance(self.item, dict) else {}
        return {f"item.{name}" if name in own else name: v for name, v in cells.items()} | own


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


def matching_rows(model: Model, items: Side, name: str) -> I64:
    """The items with this cell, as `column=value` or in any column, or with this feature."""
    if items.columns is None:
        has = np.isin(items.rows.features, Naming(model).find(name))
        return np.flatnonzero(items.rows.row_sums(has))
    from ffmcli.tables.cells import equal_cells

    named = [(n, name[len(n) + 1 :]) for n in items.columns if name.startswith(f"{n}=")]
    for exactly in (True, False):
        for column, value in named or [(column, name) for column in items.columns]:
            has = equal_cells(items.cells(column), value, exactly)[items.rows.numbers]
            if has.any():
                return np.flatnonzero(has)
    return np.empty(0, np.int64)


def directions(model: Model, items: Side, part: slice) -> F32:
    """An FFM's item has a vector for each field of the context, and they go end to end."""
    rows, slots = items.rows.take(part), np.arange(model.weights.vectors.shape[2])
    own = np.unique(model.settings.model.slots_for(items.rows.fields))
    if model.settings.model.is_field_aware and len(own) < len(slots):
        slots = np.delete(slots, own)
    vectors = model.factors.vectors[rows.features][:, :, slots, : model.settings.factors]
    flat = np.zeros((len(rows), int(np.prod(vectors.shape[1:]))))
    np.add.at(flat, rows.row_of, vectors.reshape(-1, flat.shape[1]) * rows.values[:, None])
    return np.asarray(flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-300))


def similar_items(
    model: Model,
    name: str,
    candidates: Data | None,
    top: int,
    min_count: int,
    options: Options,
    listener: Listener,
) -> list[Neighbour]:
    """Whole items, if the model or the caller has a list of them, and else single features."""
    if not model.settings.model.has_pairs or (candidates is None and not model.ranking):
        return similar(model, name, top, min_count)
    job = Matching(model, options, listener)
    items = job.items(candidates)
    found, naming = matching_rows(model, items, name), Naming(model)
    key = job.keys[ITEM] if model.ranking else ()

    def name_of(row: int) -> str:
        cells = items.describe(int(items.rows.numbers[row]))
        if isinstance(cells, str):
            return cells
        return " ".join(f"{column}={cells[column]}" for column in key or [*cells][:1])

    if len(found) != 1:
        is_feature = candidates is None and len(naming.find(name)) == 1
        # A genre is a feature to compare. A title that two films share is not.
        if is_feature and cross_term(model).table[naming.find(name)[0]].any():
            return similar(model, name, top, min_count)
        if len(found):
            choices = ", ".join(quoted(name_of(row)) for row in found[:5].tolist())
            raise DataError(f"{len(found):,} items have {quoted(name)}; name one, as in {choices}")
        raise DataError(
            f"none of {items.name} has {quoted(name)}; they are spelled like {quoted(name_of(0))}"
        )
    target = directions(model, items, slice(found[0], found[0] + 1))[0]
    if not target.any():
        raise DataError(f"the model knows nothing of {quoted(name)}: it has no trained feature")
    size = FLOATS_AT_ONCE // len(target) // max(int(items.rows.counts.max()), 1)
    parts = spans(len(items.rows), size)
    cosines = np.concatenate([directions(model, items, part) @ target for part in parts])
    counts = row_counts(model, items, job.form.fields_of(key) if key else None, min_count)
    order = np.argsort(-cosines, kind="stable")
    order = order[(counts[order] >= min_count) & (order != found[0])][:top]
    return [
        SimilarItem(name_of(at), float(cosines[at]), int(counts[at]), items.describe(n), n + 1)
        for at, n in zip(order.tolist(), items.rows.numbers[order].tolist(), strict=True)
    ]
