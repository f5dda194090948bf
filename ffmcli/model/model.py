"""A model: its settings, its vocabulary, and the terms whose sum is its score."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np

from ffmcli.model.packed_arrays import PackedVectors, ScaledArray
from ffmcli.model.profile import Profile
from ffmcli.model.provenance import Provenance
from ffmcli.model.settings import Settings
from ffmcli.model.terms.base import StoredTerm, Term, total_of
from ffmcli.model.terms.factors import Factors
from ffmcli.model.terms.sampling_shift import SamplingShift
from ffmcli.model.weights import ResumeWeights, Weights
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.rows import Block
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.util.arrays import F32, F64, Array, spans
from ffmcli.util.caching import cached_property
from ffmcli.util.errors import ModelError
from ffmcli.util.memory import BYTES_PER_ID
from ffmcli.util.moments import Moments

if TYPE_CHECKING:  # most predictions need none of these
    from ffmcli.model.ranking import RankingState
    from ffmcli.rows.recency import Recency

DRAW_SCORES_AT_ONCE = 1 << 15
ID_FLOATS, ID_DIGITS = 1 << 16, 12


class TableEncoding(Protocol):
    """How a table becomes rows. `model_io.naming.encoding_of` gives it with its full type."""

    @property
    def text(self) -> bytes: ...


@dataclass(frozen=True)
class Model:
    settings: Settings
    vocabulary: Vocabulary
    weights: Weights
    accumulators: Weights | None = None
    epochs: int = 0
    fingerprint: int = 0  # of the last training data, so that resuming does not count it twice
    encoding: TableEncoding | None = None
    file_format: str = ""  # of the file that it was loaded from
    resume: ResumeWeights | None = None
    rare: RareCounts = field(default_factory=RareCounts)
    labels: Moments = field(default_factory=Moments)  # of all the data so far
    recency: "Recency | None" = None  # without it, the counts are all that is known
    ranking: "RankingState | None" = None
    # Training multiplied each feature's values by this. `weights` have it folded in.
    scales: F32 | None = None
    further_terms: tuple[StoredTerm, ...] = ()
    profile: Profile | None = None
    provenance: Provenance = field(default_factory=Provenance)

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def weight_bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @property
    def arrays(self) -> list[Array]:
        parts = filter(None, [self.weights, self.accumulators, self.resume and self.resume.weights])
        arrays = (array for part in parts for array in vars(part).values())
        own = [each.stored if isinstance(each, PackedVectors) else each for each in arrays]
        return own + [array for term in self.further_terms for array in term.tensors().values()]

    @property
    def resident_bytes(self) -> int:
        """What the model counts against --max-memory."""
        ids = len(self.vocabulary) * BYTES_PER_ID + self.vocabulary.name_bytes
        ids += self.ranking.nbytes if self.ranking else 0
        return self.weight_bytes + ids + self.rare.keys.nbytes + self.rare.counts.nbytes

    @property
    def id(self) -> str:
        """Tells models apart. It is of the first features, the commonest, whose vectors are
        rounded as `shrink` does."""
        import hashlib  # slow to import

        own = self.weights
        first = slice(max(ID_FLOATS // max(math.prod(own.vectors.shape[1:]), 1), 1))
        with np.errstate(over="ignore"):
            vectors = np.asarray(own.vectors[first]).astype(np.float16)
        parts = [own.bias, own.linear[first], vectors, self.vocabulary.counts]
        parts += [array for term in self.further_terms for array in term.tensors().values()]
        digest = hashlib.sha256()
        for part in parts:
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()[:ID_DIGITS]

    def validated(self, figures: Mapping[str, float]) -> "Model":
        return replace(self, provenance=self.provenance.validated(figures))

    def for_scoring(self) -> "Model":
        """Without what only further training needs."""
        return replace(self, accumulators=None, resume=None, rare=RareCounts(), recency=None)

    @cached_property
    def needs_fields(self) -> bool:
        vocabulary = self.vocabulary
        by_field = self.settings.model.is_field_aware or bool(self.settings.ignored_fields)
        by_field |= any(term.needs_fields for term in self.further_terms)
        return vocabulary.has_fields and (
            by_field or vocabulary.per_field_ids or vocabulary.has_pools
        )

    @cached_property
    def factors(self) -> Factors:
        if not self.settings.item_fields:
            return Factors(self.settings, self.weights)
        from ffmcli.model.terms.cross_factors import CrossFactors

        is_item = self.vocabulary.features_in(self.settings.item_fields)
        return CrossFactors(self.settings, self.weights, is_item)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The score is their sum."""
        terms: tuple[Term, ...] = (self.factors,)
        if self.settings.negative_rate != 1:
            terms += (SamplingShift(self.settings.score_shift),)
        for term in self.further_terms:
            terms = term.among(terms)
        return terms

    @property
    def columns(self) -> int:
        """Of the terms' scores: the outputs, or the draws."""
        return len(self.weights.bias)

    def columns_of(self, output: int) -> slice:
        """Those that this output is the mean of."""
        count = self.columns // self.settings.outputs
        return slice(output * count, (output + 1) * count)

    def check_is_only_factors(self, job: str) -> None:
        """For a job that works on the weights, and would lose any other term."""
        if self.further_terms:
            raise self.further_terms[0].refusal(job)

    def at_negative_rate(self, rate: float) -> "Model":
        """One that predicts the same, and is ready for rows that were sampled at this rate."""
        if rate == self.settings.negative_rate:
            return self
        shift, resume = math.log(self.settings.negative_rate / rate), self.resume

        def shifted(weights: Weights) -> Weights:
            return replace(weights, bias=weights.bias + shift)

        return replace(
            self,
            settings=replace(self.settings, negative_rate=rate),
            weights=shifted(self.weights),
            resume=resume and replace(resume, weights=shifted(resume.weights)),
            labels=self.labels and self.labels.with_odds_times(math.exp(shift)),
        )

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
            return self.column_scores(block)
        return self.over_draws(block, self.settings.task.score_of_mean)

    def row_scores(self, words: bytes) -> list[float]:
        """The same for one packed row."""
        terms = self.terms
        scores = terms[0].row_scores(words)
        for term in terms[1:]:
            own = itertools.cycle(term.row_scores(words))  # one column may stand for all
            scores = [score + next(own) for score in scores]
        if self.settings.draws:
            return [self.settings.task.score_of_mean(np.array([scores])).item()]
        return scores

    def column_scores(self, block: Block) -> F64:
        """Rows by outputs, or by draws."""
        return total_of([term.scores(block) for term in self.terms])

    def only_score(self, scores: Array) -> Array:
        """For a model with one output: its scores, from columns along the last axis."""
        if self.settings.draws:
            return self.settings.task.score_of_mean(scores)
        return scores[..., 0]

    def check_has_deviations(self, option: str) -> None:
        if self.columns // self.settings.outputs < 2:
            advice = " and larger --draws and -t" if self.settings.draws else ""
            raise ModelError(
                f"{option} needs a model with several draws; train one with --solver mcmc{advice}"
            )

    def deviations(self, block: Block, raw: bool) -> F64:
        """The standard deviation of each row's prediction, or `raw` score, over the draws."""
        predictions = self.settings.task.predictions
        return self.over_draws(
            block, lambda each: (each if raw else predictions(each)).std(1, ddof=1)
        )

    def over_draws(self, block: Block, summary: Callable[[F64], F64]) -> F64:
        result = np.empty((len(block), 1))
        with np.errstate(all="ignore"):
            for part in spans(len(block), DRAW_SCORES_AT_ONCE // self.columns):
                result[part, 0] = summary(self.column_scores(block.take(part)))
        return result
