"""Features of one field whose vectors point the same way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ffmcli.model.model import Model
from ffmcli.model_io.naming import Naming
from ffmcli.ranking.sides import Side
from ffmcli.util.arrays import F64, I64, spans
from ffmcli.util.errors import DataError, ModelError, quoted

FLOATS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Neighbour:
    feature: str
    similarity: float  # the cosine, which for a whole item is shrunk by its count
    count: int

    def record(self) -> dict[str, Any]:
        return {"feature": self.feature, "similarity": self.similarity, "count": self.count}


def seen_counts(model: Model, naming: Naming, min_count: int) -> I64:
    """How often training saw each feature itself: a pool of rare ones counts as never."""
    counts = model.vocabulary.counts.copy()
    if min_count and not counts.any():
        raise ModelError("--min-count needs counts, and libffm's model file has none")
    counts[list(naming.pools)] = 0
    return counts


def row_counts(model: Model, side: Side, fields: Sequence[str] | None, min_count: int = 0) -> I64:
    """How often training saw each row's rarest feature, in these fields or in all."""
    rows, counts = side.rows, np.full(len(side.rows), np.iinfo(np.int64).max)
    entries = np.ones(len(rows.features), bool)
    if fields:
        entries = model.vocabulary.fields_named(fields)[rows.fields]
    seen = seen_counts(model, Naming(model), min_count)
    np.minimum.at(counts, rows.row_of[entries], seen[rows.features[entries]])
    return np.where((rows.row_sums(entries) == 0) | (side.has_unseen & (not fields)), 0, counts)


def locate(naming: Naming, name: str) -> int:
    found = naming.find(name)
    if len(found) > 1:
        choices = ", ".join(quoted(naming.feature(feature)) for feature in found[:5])
        raise DataError(f"{quoted(name)} is in several fields; name one of {choices}")
    if not found:
        raise DataError(
            f"the model has no feature {quoted(name)}: training did not see it, or pooled it "
            f"as rare. Features are spelled like {quoted(naming.feature(0))}"
        )
    return found[0]


def check_has_vectors(model: Model) -> None:
    if not model.settings.model.has_pairs:
        raise ModelError("a linear model has no vectors to compare; train with --model fm or ffm")


def similar(model: Model, name: str, top: int, min_count: int) -> list[Neighbour]:
    check_has_vectors(model)
    naming, vocabulary, vectors = Naming(model), model.vocabulary, model.weights.vectors
    own = locate(naming, name)
    field, slots = vocabulary.fields[own], np.arange(vectors.shape[2])
    if len(slots) > 1 and naming.knows_fields:  # its vector for its own field is mostly untrained
        slots = np.delete(slots, field)

    def directions(features: I64) -> F64:
        flat = vectors[features][:, :, slots].reshape(len(features), -1).astype(np.float64)
        flat[:, : model.settings.solver.first_factor] = 0
        return np.asarray(flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-300))

    eligible = (vocabulary.fields == field) & (seen_counts(model, naming, min_count) >= min_count)
    eligible[[own, *naming.pools]] = False
    others, target = np.flatnonzero(eligible), directions(np.array([own]))[0]
    cosines = np.zeros(len(others))
    for part in spans(len(others), FLOATS_AT_ONCE // len(target)):
        cosines[part] = directions(others[part]) @ target
    return [
        Neighbour(
            naming.feature(others[at]), float(cosines[at]), int(vocabulary.counts[others[at]])
        )
        for at in np.argsort(-cosines, kind="stable")[:top]
    ]
