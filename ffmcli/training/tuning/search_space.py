"""What the tuner tries. Rates and penalties are multiples of the data's own defaults."""

from typing import Any

from ffmcli.model.kinds import FFM, FM, MODEL_KINDS
from ffmcli.model.tasks import Task
from ffmcli.options.options import Options
from ffmcli.ranking.planning import EventStats
from ffmcli.training.defaults import choose_settings, rounded, usual_l2
from ffmcli.training.stats import DataStats

SEARCHED = (FFM, FM)
FACTORS = (4, 8, 16, 32)
MIN_COUNTS = (1, 2, 3, 5, 10, 20)
MULTIPLES = {
    "learning_rate": (0.1, 4),
    "l2": (0.03, 100),
    "linear_l2": (0.03, 300),
    "init_scale": (0.05, 3),
}
RANKING_MULTIPLES = {"l2": (0.3, 2.5), "pos_weight": (0.25, 8)}
DEFAULTS = {
    "model": FFM.name, "other_norm": False, "average": False, "factors": 0, "min_count": 0,
    "fixed_l2": False, **dict.fromkeys(MULTIPLES, 1.0),
}  # fmt: skip


def opening_trials(task: Task) -> list[dict[str, Any]]:
    """The defaults come first, so tuning never does worse on the validation rows. Winners often
    have long vectors and --no-norm, which random trials would take long to combine."""
    if task.ranks:
        usual = {"factors": 0, "l2": 1.0, "pos_weight": 1.0}
        changes = {"l2": 1.25}, {"l2": 0.75}, {"pos_weight": 2.5}, {"pos_weight": 0.5}
        return [usual, *(usual | each for each in changes), usual | {"factors": 1}]
    averaged = DEFAULTS | {"average": True}
    no_norm = averaged | {"other_norm": task.default_norm}
    k8, k16, k32 = ({"factors": FACTORS.index(k)} for k in (8, 16, 32))
    fm, fixed = {"model": FM.name}, {"fixed_l2": True}
    return [
        DEFAULTS,
        averaged | {"other_norm": True},
        no_norm | k16 | fm | fixed | {"l2": 10.0 if task.default_norm else 1.0},
        no_norm | k16,
        no_norm | k32 | fm,
        no_norm | k16 | fixed,
        averaged | k16 | fm | {"other_norm": not task.default_norm},
        averaged | k8 | fixed | {"min_count": 2, "l2": 3.0},
    ]


def suggest_for_ranking(trial: Any, options: Options, stats: EventStats) -> dict[str, Any]:
    def multiple(name: str, usual: float) -> float:
        return rounded(usual * trial.suggest_float(name, *RANKING_MULTIPLES[name], log=True))

    chosen: dict[str, Any] = {}
    if "factors" not in options.given:
        chosen["factors"] = int(stats.usual_factors() * 2 ** trial.suggest_int("factors", -1, 1))
    if "pos_weight" not in options.given:
        chosen["pos_weight"] = multiple("pos_weight", stats.usual_confidence())
    if "l2" not in options.given:
        chosen["l2"] = multiple("l2", stats.usual_l2(chosen.get("pos_weight", options.pos_weight)))
    return chosen


def suggest(trial: Any, options: Options, stats: DataStats, may_flip_norm: bool) -> dict[str, Any]:
    """Values for the options that were not given."""
    if isinstance(stats, EventStats):
        return suggest_for_ranking(trial, options, stats)
    chosen: dict[str, Any] = {}

    def is_open(name: str) -> bool:
        return name not in options.given

    def one_of(name: str, choices: tuple[int, ...]) -> int:
        return choices[int(trial.suggest_int(name, 0, len(choices) - 1))]

    model = options.model
    if is_open("model"):
        kinds = [
            kind for kind in SEARCHED if stats.vocabulary.has_fields or not kind.is_field_aware
        ]
        name = (
            trial.suggest_categorical("model", [*map(str, kinds)]) if kinds[1:] else kinds[0].name
        )
        chosen["model"] = model = MODEL_KINDS[name]
    has_vectors = model.has_pairs
    if is_open("factors") and has_vectors:
        chosen["factors"] = one_of("factors", FACTORS)
    if is_open("norm") and may_flip_norm:
        flip = trial.suggest_categorical("other_norm", [False, True])
        chosen["norm"] = options.task.default_norm != flip
    if is_open("min_count"):
        chosen["min_count"] = one_of("min_count", MIN_COUNTS)
    if is_open("average"):
        chosen["average"] = trial.suggest_categorical("average", [False, True])
    usual = choose_settings(options.updated(**chosen), stats, stats.vocabulary)
    is_fixed = not is_open("l2") or trial.suggest_categorical("fixed_l2", [False, True])
    l2 = usual_l2(options.task, usual.norm, stats) if is_open("l2") else usual.l2
    centres = {  # of the options that matter
        "learning_rate": usual.learning_rate,
        "l2": l2 if is_fixed and has_vectors else None,
        "linear_l2": l2 if is_fixed and options.linear else None,
        "init_scale": usual.init_scale if has_vectors else None,
    }
    for name, centre in centres.items():
        if is_open(name) and centre is not None:
            chosen[name] = rounded(centre * trial.suggest_float(name, *MULTIPLES[name], log=True))
    return chosen
