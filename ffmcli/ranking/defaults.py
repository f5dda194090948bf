"""A ranking model's settings. docs/ranking.md gives the defaults' reasons."""

import math
from dataclasses import dataclass
from typing import Any

from ffmcli.model.settings import Settings
from ffmcli.model.solvers import SOFTMAX, SolverKind
from ffmcli.options.options import Options
from ffmcli.ranking.problem import CONTEXT_POWER, ITEM_POWER
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.defaults import rounded
from ffmcli.training.stats import DataStats
from ffmcli.util.errors import OptionError

FEWEST_FACTORS, MOST_FACTORS = 4, 256
LARGE_MODEL_FACTORS, LARGE_MODEL_BYTES = 64, 256 << 20
CONFIDENCE_SHARE, CONFIDENCES = 0.5, (2, 100)
NOISE_SHARE = 0.45
REPEATING_SHARE = 0.1  # of the events; from there on, lists may hold what a user has had
SOFTMAX_FACTORS, SOFTMAX_RATE, SOFTMAX_INIT_SCALE = (16, 64), 0.1, 0.05
MOST_EPOCHS = 100  # of a run that stops by itself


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
    solver: SolverKind
    repeats: bool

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


def stops_itself(options: Options, stats: EventStats) -> bool:
    return stats.solver == SOFTMAX and "epochs" not in options.given and not options.auto_stop


def softmax_settings(options: Options, stats: EventStats) -> dict[str, Any]:
    factors = options.factors
    if "factors" not in options.given:  # no penalty keeps a small log from filling long vectors
        factors = 1 << round(math.log2(max(math.sqrt(stats.pairs) / 4, 1)))
        factors = min(max(factors, SOFTMAX_FACTORS[0]), SOFTMAX_FACTORS[1])
    if factors < FEWEST_FACTORS:
        raise OptionError(f"--solver softmax needs a -k of at least {FEWEST_FACTORS}")
    return {
        "factors": factors,
        "learning_rate": options.learning_rate or SOFTMAX_RATE,
        "init_scale": SOFTMAX_INIT_SCALE,
        "l2": 0.0,
        "pos_weight": 1.0,
    }


def als_settings(options: Options, stats: EventStats) -> dict[str, Any]:
    confidence = options.pos_weight if "pos_weight" in options.given else stats.usual_confidence()
    return {
        "factors": options.factors if "factors" in options.given else stats.usual_factors(),
        "l2": options.l2 or stats.usual_l2(confidence),
        "pos_weight": confidence,
        "init_scale": 0.1,
    }


def ranking_settings(options: Options, stats: EventStats) -> Settings:
    own = softmax_settings if stats.solver == SOFTMAX else als_settings
    return Settings(
        **options.task.fixed_options,
        task=options.task,
        **own(options, stats),
        solver=stats.solver,
        repeats=stats.repeats,
        seed=options.seed,
        unseen="mean",
        item=stats.item,
        key=stats.key,
        item_fields=stats.item_fields,
        time=stats.time,
    )
