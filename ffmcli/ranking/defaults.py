"""A ranking model's settings. docs/ranking.md gives the defaults' reasons."""

import math
from dataclasses import dataclass

from ffmcli.model.settings import Settings
from ffmcli.options.options import Options
from ffmcli.ranking.problem import CONTEXT_POWER, ITEM_POWER
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.defaults import rounded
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
    # Columns or fields, as in `Settings`.
    item: tuple[str, ...]
    key: tuple[str, ...]
    item_fields: tuple[str, ...]
    time: str | None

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
        solver=options.solver,
        factors=options.factors if "factors" in options.given else stats.usual_factors(),
        l2=options.l2 or stats.usual_l2(confidence),
        pos_weight=confidence,
        seed=options.seed,
        init_scale=0.1,
        unseen="mean",
        item=stats.item,
        key=stats.key,
        item_fields=stats.item_fields,
        time=stats.time,
    )
