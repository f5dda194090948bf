"""A ranking model's settings. docs/ranking.md gives the defaults' reasons."""

import math
from dataclasses import dataclass, replace

from ffmcli.model.settings import Settings
from ffmcli.options.options import Options
from ffmcli.ranking.problem import CONTEXT_POWER, ITEM_POWER
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.defaults import rounded
from ffmcli.training.growth import Growth
from ffmcli.training.plan import Plan
from ffmcli.training.request import Request
from ffmcli.training.stats import DataStats

FEWEST_FACTORS, MOST_FACTORS = 4, 256
LARGE_MODEL_FACTORS, LARGE_MODEL_BYTES = 64, 256 << 20
CONFIDENCE_SHARE, CONFIDENCES = 0.5, (2, 100)
NOISE_SHARE = 0.45


@dataclass(frozen=True)
class EventStats(DataStats):
    """Contexts, items and pairs are counted by their keys."""

    contexts: int
    items: int
    pairs: int
    grown: Vocabulary  # with that of the model being continued
    names: dict[str, tuple[str, ...]]  # the settings that name columns or fields

    def usual_factors(self) -> int:
        """The penalty decides how many are used, so more cost only time and memory."""
        wanted = min(math.sqrt(self.pairs) / 2, self.contexts, self.items)
        factors = min(max(1 << round(math.log2(max(wanted, 1))), FEWEST_FACTORS), MOST_FACTORS)
        while factors > LARGE_MODEL_FACTORS and 4 * factors * len(self.grown) > LARGE_MODEL_BYTES:
            factors //= 2
        return factors

    def usual_confidence(self) -> float:
        """The rarer events are among all pairs, the more each must count."""
        confidence = CONFIDENCE_SHARE * math.sqrt(self.contexts * self.items / self.pairs)
        return rounded(min(max(confidence, CONFIDENCES[0]), CONFIDENCES[1]))

    def usual_l2(self, confidence: float) -> float:
        """L2 on both sides removes the singular values below it. Those of random events end at
        about the sum of the roots of a context's and an item's mean number of events."""
        contexts, items = self.pairs / self.contexts, self.pairs / self.items
        noise = confidence * (math.sqrt(contexts) + math.sqrt(items))
        return rounded(NOISE_SHARE * noise / math.sqrt(contexts**CONTEXT_POWER * items**ITEM_POWER))


def ranking_settings(options: Options, stats: EventStats) -> Settings:
    confidence = options.pos_weight if "pos_weight" in options.given else stats.usual_confidence()
    return Settings(
        **options.task.fixed_options,
        task=options.task,
        factors=options.factors if "factors" in options.given else stats.usual_factors(),
        l2=options.l2 or stats.usual_l2(confidence),
        pos_weight=confidence,
        seed=options.seed,
        init_scale=0.1,
        unseen="mean",
        # These are for gradient steps.
        learning_rate=1.0, linear_l2=0.0, accumulators="feature", average=False, negative_rate=1.0,
        init_centred=True, accumulator_start=1.0, linear_rate_share=1.0, target_scale=1.0,
        classes=(),
    )  # fmt: skip


def ranking_plan(request: Request, stats: DataStats, encoding: bytes | None) -> Plan:
    assert isinstance(stats, EventStats)
    options, growth = request.options, Growth.of(stats, request.old)
    names = stats.names
    settings = replace(
        ranking_settings(options, stats),
        item=names["item"], key=names["key"], item_fields=names["item_fields"],
    )  # fmt: skip
    return Plan(
        settings, stats.grown, 0, stats.entries_per_row,
        options.task.chosen_metrics(options.metric),
        fingerprint=growth.fingerprint, encoding=encoding,
        labels=growth.labels(stats.mean_weight), epochs=options.epochs,
        must_beat_old=bool(request.old and options.auto_stop),
    )  # fmt: skip
