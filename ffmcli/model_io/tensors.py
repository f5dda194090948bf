"""Which tensors of the model file hold which part of a model. docs/model-file.md lists them.

Reading checks every shape and index, because the compiled code trusts them.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ffmcli.model.model import Model
from ffmcli.model.profile import Profile
from ffmcli.model.settings import Settings
from ffmcli.model.terms.base import StoredTerm
from ffmcli.model.terms.boosted import Boosted
from ffmcli.model.terms.registry import STORED_TERMS
from ffmcli.model.weights import ResumeWeights, Weights
from ffmcli.model_io import schema
from ffmcli.model_io.container import Converted, checked
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.recency import Recency
from ffmcli.rows.vocabulary import MAX_FIELDS, Vocabulary
from ffmcli.util.arrays import F32, Array

if TYPE_CHECKING:  # most predictions need none of it
    from ffmcli.model.ranking import RankingState

# The large ones among those that only further training needs.
TRAINING_TENSORS = (
    "vectors_accumulators",
    "vectors_resume",
    "rare_keys",
    "rare_counts",
    "last_seen",
)


def narrowest(integers: Array) -> Converted:
    return Converted(integers, np.uint32 if integers.max(initial=0) < 2**32 else np.uint64)


def as_bytes(content: bytes) -> Array:
    return np.frombuffer(content, np.uint8)


def joined_lines(words: Array) -> Array:
    return as_bytes(b"".join(word + b"\n" for word in words))


def split_lines(text: Array) -> Array:
    return np.array(text.tobytes().split(b"\n")[:-1], object)


def with_suffix(weights: Weights, suffix: str) -> dict[str, Array]:
    return {name + suffix: array for name, array in vars(weights).items()}


def tensors_of(model: Model) -> dict[str, Converted]:
    vocabulary = model.vocabulary
    tensors: dict[str, Array | Converted] = {}
    for term in (model.factors, *model.further_terms):
        tensors |= term.tensors()
    tensors |= {
        "feature_ids": narrowest(vocabulary.ids),
        "feature_counts": narrowest(vocabulary.counts),
        "feature_fields": vocabulary.fields,
        "field_ids": vocabulary.field_ids,
        "pools": vocabulary.signed_pools,
    }
    if model.accumulators:
        tensors |= with_suffix(model.accumulators, "_accumulators")
    if model.resume:
        tensors["resume_features"] = model.resume.features
        tensors |= with_suffix(model.resume.weights, "_resume")
    if model.profile:
        tensors |= model.profile.tensors()
    if model.scales is not None:
        tensors["value_scales"] = model.scales
    if len(model.rare):
        tensors["rare_keys"] = model.rare.keys
        tensors["rare_counts"] = model.rare.counts
    if vocabulary.names is not None and vocabulary.field_names is not None:
        tensors["feature_names"] = joined_lines(vocabulary.names)
        tensors["field_names"] = joined_lines(vocabulary.field_names)
    if model.encoding:
        tensors["encoding"] = as_bytes(model.encoding.text)
    if recency := model.recency:
        tensors["last_seen"] = narrowest(recency.last_seen)
        tensors["timeline"] = recency.timeline
        tensors["weight_sums"] = np.array(recency.weight_sums, np.float64)
        if any(recency.row_scales):
            tensors["row_scales"] = np.array(recency.row_scales, np.float64)
    if ranking := model.ranking:
        from ffmcli.model_io.ranking_tensors import ranking_tensors

        tensors |= ranking_tensors(ranking)
    return {
        name: tensor if isinstance(tensor, Converted) else Converted(tensor)
        for name, tensor in tensors.items()
    }


class TensorReader:
    """Reads the parts of a model. A damaged one raises ValueError or LookupError."""

    def __init__(self, tensors: Mapping[str, Array], settings: Settings) -> None:
        self.tensors, self.settings, self.checked = tensors, settings, partial(checked, tensors)
        self.features, self.fields = len(tensors["feature_ids"]), len(tensors["field_ids"])
        columns = len(tensors["bias"])
        if not settings.allows_columns(columns):
            raise ValueError("bias")
        slots = settings.model.slot_count(self.fields)
        self.shape = self.features, columns, slots, settings.width  # of the vectors

    def integers(self, name: str) -> Array:
        """One for each feature."""
        return self.checked(name, (self.features,), np.uint32, np.uint64)

    def two_numbers(self, name: str) -> tuple[float, float]:
        first, second = map(schema.not_negative, self.checked(name, (2,), np.float64).tolist())
        return first, second

    def lines(self, name: str, count: int) -> Array | None:
        if "feature_names" not in self.tensors:
            return None
        lines = split_lines(self.tensors[name])
        if len(lines) != count:
            raise ValueError(name)
        return lines

    def vocabulary(self, per_field_ids: bool) -> Vocabulary:
        vocabulary = Vocabulary(
            self.integers("feature_ids").astype(np.uint64, copy=False),
            self.integers("feature_counts").astype(np.int64),
            self.checked("feature_fields", (self.features,), np.uint16),
            self.checked("field_ids", (self.fields,), np.uint64),
            per_field_ids,
            self.lines("feature_names", self.features),
            self.lines("field_names", self.fields),
        )
        if (
            vocabulary.fields.max(initial=0) >= max(self.fields, 1)
            or self.fields > MAX_FIELDS
            or (np.diff(np.sort(vocabulary.field_ids)) == 0).any()
            or len(vocabulary.feature_map) != self.features
        ):
            raise ValueError("vocabulary")
        words = self.settings.ignored_fields + self.settings.item_fields
        if vocabulary.names is None and not all(0 <= int(word) < 2**64 for word in words):
            raise ValueError("fields")
        return vocabulary

    def weights(self, suffix: str = "", shape: tuple[int, ...] | None = None) -> Weights:
        shape = shape or self.shape
        return Weights(
            self.checked(f"bias{suffix}", shape[1:2], np.float64),
            self.checked(f"linear{suffix}", shape[:2], np.float32),
            self.checked(f"vectors{suffix}", shape, np.float32, np.float16),
        )

    def accumulators(self) -> Weights | None:
        if "vectors_accumulators" not in self.tensors:
            return None
        shape = self.shape if self.settings.rule == "weight" else self.shape[:2]
        return self.weights("_accumulators", shape)

    def resume(self) -> ResumeWeights | None:
        if "vectors_resume" not in self.tensors:
            return None
        count = self.tensors["resume_features"].size
        features = self.checked("resume_features", (count,), np.uint32)
        if features.max(initial=0) >= self.features:
            raise ValueError("resume_features")
        return ResumeWeights(features, self.weights("_resume", (count, *self.shape[1:])))

    def rare(self, table_fingerprint: int) -> RareCounts:
        if "rare_keys" not in self.tensors:
            return RareCounts(table_fingerprint=table_fingerprint)
        shape = (self.tensors["rare_keys"].size,)
        keys = self.checked("rare_keys", shape, np.uint64)
        return RareCounts(keys, self.checked("rare_counts", shape, np.uint32), table_fingerprint)

    def scales(self) -> F32 | None:
        if "value_scales" not in self.tensors:
            return None
        scales = self.checked("value_scales", (self.features,), np.float32)
        if not ((scales >= 0) & (scales < np.inf)).all():
            raise ValueError("value_scales")
        return scales

    def profile(self) -> Profile | None:
        return Profile.from_tensors(self.tensors) if "profile_shares" in self.tensors else None

    def recency(self) -> Recency | None:
        if "last_seen" not in self.tensors:
            return None
        last_seen = self.integers("last_seen").astype(np.int64)
        timeline = self.checked("timeline", (len(self.tensors["timeline"]), 2), np.float64)
        if last_seen.min(initial=0) < 0 or not np.isfinite(timeline).all():
            raise ValueError("last_seen")
        total, rows = self.two_numbers("weight_sums")
        if (total == 0) != (rows == 0):
            raise ValueError("weight_sums")
        row_scales = self.two_numbers("row_scales") if "row_scales" in self.tensors else (0, 0)
        return Recency(last_seen, timeline, (total, rows), row_scales)

    def ranking(self) -> "RankingState | None":
        if not self.settings.item_fields:
            return None
        if not self.fields:
            raise ValueError("field_ids")
        from ffmcli.model_io.ranking_tensors import read_ranking

        return read_ranking(self.tensors, self.settings)

    def terms(self, names: Sequence[str]) -> tuple[StoredTerm, ...]:
        settings = self.settings
        if Boosted.name in names and (len(names) > 1 or not settings.solver.uses("boost")):
            raise ValueError("terms")
        return tuple(STORED_TERMS[name].from_tensors(self.tensors) for name in names)
