"""A model: settings, vocabulary and weights, and how they score rows."""

import copy
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from ffmcli.model.packed_arrays import PackedVectors, ScaledArray
from ffmcli.model.settings import Settings
from ffmcli.native.rowloop import KERNELS, Scorer
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.rows import Block
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import F32, F64, U32, Array, Mask, pieces, spans
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import OptionError
from ffmcli.util.moments import Moments

if TYPE_CHECKING:  # most predictions need none of these
    from ffmcli.model.ranking import RankingState
    from ffmcli.native.ranking import CrossScorer
    from ffmcli.rows.recency import Recency

BYTES_PER_KNOWN_FEATURE = 80  # its id, count and field, and its slot in the id map
DRAW_SCORES_AT_ONCE = 1 << 15
FP16_SCALE = 256


def kernel_name() -> str:
    """The fastest kernel that this CPU runs, unless FFM_KERNEL names another."""
    name = os.environ.get("FFM_KERNEL") or KERNELS[0]
    if name not in KERNELS:
        raise OptionError(f"FFM_KERNEL is {name!r}, but this CPU runs only {', '.join(KERNELS)}")
    return name


def row_loop_shape(settings: Settings) -> dict[str, object]:
    return {
        "kernel": kernel_name(),
        "field_aware": settings.model.is_field_aware,
        "factors": settings.factors,
        "width": settings.width,
        "normalise": settings.norm,
        "has_linear": settings.linear,
    }


@dataclass(frozen=True)
class Weights:
    """Weights, or the optimiser's accumulators for them. Draws take the place of outputs."""

    bias: F64  # outputs
    linear: F32  # features, outputs
    # Features, outputs, vectors, width. One accumulator a feature has the first two axes only.
    # Fresh from training in 16 bits, these and the accumulators are `PackedArray`s.
    vectors: Array

    def multiply(self, factors: F32) -> None:
        """Change each feature's weights in place."""
        for part in pieces(self.vectors if self.vectors.size else self.linear):
            own = part.start + np.flatnonzero(factors[part] != 1)
            self.linear[own] *= factors[own, None]
            self.vectors[own] *= factors[own, None, None, None]


def fold_into_16_bits(scales: F32 | None) -> bool:
    """Whether vectors that 16-bit floats hold well are still held well with these folded in."""
    if scales is None:
        return True
    return bool(((scales == 0) | ((scales >= 1 / FP16_SCALE) & (scales <= FP16_SCALE))).all())


def inverse_scales(scales: F32) -> F32:
    """A feature with a scale of 0 has weights of 0, which stay so."""
    return np.asarray(1 / np.where(scales > 0, scales, 1), np.float32)


@dataclass(frozen=True)
class ResumeWeights:
    """Training's own weights for the features where the model predicts with others: all of them
    with --average, and else the pools."""

    features: U32
    weights: Weights


@dataclass(frozen=True)
class Model:
    settings: Settings
    vocabulary: Vocabulary
    weights: Weights
    accumulators: Weights | None = None
    epochs: int = 0
    fingerprint: int = 0  # of the last training data, so that resuming does not count it twice
    encoding: bytes | None = None  # how a table becomes rows; see encoding/encoding.py
    file_format: str = ""  # of the file that it was loaded from
    resume: ResumeWeights | None = None
    rare: RareCounts = field(default_factory=RareCounts)
    labels: Moments | None = None  # of all the data so far; the first release did not keep this
    recency: "Recency | None" = None  # without it, the counts are all that is known
    ranking: "RankingState | None" = None
    # Training multiplied each feature's values by this. `weights` have it folded in.
    scales: F32 | None = None

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def weight_bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @property
    def arrays(self) -> list[Array]:
        parts = filter(None, [self.weights, self.accumulators, self.resume and self.resume.weights])
        arrays = (array for part in parts for array in vars(part).values())
        return [each.stored if isinstance(each, PackedVectors) else each for each in arrays]

    @property
    def resident_bytes(self) -> int:
        """What the model counts against --max-memory."""
        ids = len(self.vocabulary) * BYTES_PER_KNOWN_FEATURE + self.vocabulary.name_bytes
        ids += self.ranking.nbytes if self.ranking else 0
        return self.weight_bytes + ids + self.rare.keys.nbytes + self.rare.counts.nbytes

    def for_scoring(self) -> "Model":
        """Without what only further training needs."""
        return replace(self, accumulators=None, resume=None, rare=RareCounts(), recency=None)

    @cached_property
    def needs_fields(self) -> bool:
        vocabulary = self.vocabulary
        by_field = self.settings.model.is_field_aware or bool(self.settings.ignored_fields)
        return vocabulary.has_fields and (
            by_field or vocabulary.per_field_ids or vocabulary.has_pools
        )

    @cached_property
    def is_item(self) -> Mask:
        """Which features of a ranking model are an item's, and not a context's."""
        return self.vocabulary.features_in(self.settings.item_fields)

    @cached_property
    def table(self) -> F32:
        """An FM's vectors, as features by width."""
        return np.ascontiguousarray(self.weights.vectors[:, 0, 0], np.float32)

    @cached_property
    def scorer(self) -> "Scorer | CrossScorer":
        vectors = self.weights.vectors
        if self.settings.task.ranks:
            from ffmcli.native.ranking import CrossScorer

            return CrossScorer(self.table, self.is_item.view(np.uint8))
        if isinstance(vectors, PackedVectors):
            return vectors.scorer()
        features, outputs, count, width = vectors.shape
        return Scorer(
            vectors.reshape(features * outputs, count * width).view(np.uint8),
            self.weights.linear.reshape(-1),
            self.weights.bias,
            fp16=vectors.dtype == np.float16,
            **row_loop_shape(self.settings),
        )

    @cached_property
    def pairs_only(self) -> "Model":
        """The model whose score is the sum of a row's pair terms, not normalised."""
        if self.ranking:
            return replace(self)
        weights, settings = self.weights, self.settings
        # `[:]` unpacks 16-bit vectors, whose own scorer is that of the whole model.
        return replace(
            self,
            settings=replace(settings, norm=False, linear=False, negative_rate=1),
            weights=Weights(np.zeros_like(weights.bias), weights.linear, weights.vectors[:]),
        )

    def at_negative_rate(self, rate: float) -> "Model":
        """One that predicts the same, and is ready for rows that were sampled at this rate."""
        if rate == self.settings.negative_rate:
            return self
        shift, resume = math.log(self.settings.negative_rate / rate), self.resume

        def shifted(weights: Weights) -> Weights:
            return replace(weights, bias=weights.bias + shift)

        return replace(
            self, settings=replace(self.settings, negative_rate=rate),
            weights=shifted(self.weights),
            resume=resume and replace(resume, weights=shifted(resume.weights)),
        )  # fmt: skip

    def scaled(self, scales: F32 | None) -> "Model":
        """To save or copy: the model for rows as they are, if this one's were multiplied."""
        if scales is None:
            return self
        own = self.weights
        linear, vectors = (cast(Array, ScaledArray(a, scales)) for a in (own.linear, own.vectors))
        return replace(self, weights=Weights(own.bias, linear, vectors), scales=scales)

    def copy(self) -> "Model":
        """One that shares no weights with this."""
        weights, sums, resume = copy.deepcopy((self.weights, self.accumulators, self.resume))
        return replace(self, weights=weights, accumulators=sums, resume=resume)

    def scores(self, block: Block) -> F64:
        """Raw scores, rows by outputs. With draws, those that give their mean prediction."""
        if not self.settings.draws:
            return self.each_score(block)
        return self.over_draws(block, self.settings.task.score_of_mean)

    def deviations(self, block: Block, raw: bool) -> F64:
        """The standard deviation of each row's prediction, or `raw` score, over the draws."""
        predictions = self.settings.task.predictions
        return self.over_draws(
            block, lambda each: (each if raw else predictions(each)).std(1, ddof=1)
        )

    def over_draws(self, block: Block, summary: Callable[[F64], F64]) -> F64:
        result = np.empty((len(block), 1))
        with np.errstate(all="ignore"):
            for part in spans(len(block), DRAW_SCORES_AT_ONCE // len(self.weights.bias)):
                result[part, 0] = summary(self.each_score(block.take(part)))
        return result

    def each_score(self, block: Block) -> F64:
        """Rows by outputs, or by draws."""
        scores = self.scorer.score(block.words, block.starts)
        if self.settings.negative_rate != 1:
            scores += self.settings.score_shift
        return scores
