"""What the tuner tries. Rates and penalties are multiples of the data's own defaults."""

from typing import Any

from ffmcli.model.kinds import FFM, FM, MODEL_KINDS
from ffmcli.model.tasks import Task
from ffmcli.options.options import Options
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
DEFAULTS = {
    "model": FFM.name,
    "other_norm": False,
    "average": False,
    "factors": 0,
    "min_count": 0,
    "fixed_l2": False,
    **dict.fromkeys(MULTIPLES, 1.0),
}


def opening_trials(task: Task) -> list[dict[str, Any]]:
    """The defaults come first, so tuning never does worse on the validation rows. Winners often
    have long vectors and --no-norm, which random trials would take long to combine."""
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


def suggest(trial: Any, options: Options, stats: DataStats, may_flip_norm: bool) -> dict[str, Any]:
    """Values for the options that were not given."""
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
            trial.suggest_categorical("model", [*map(str, kinds)])
            if len(kinds) > 1
            else kinds[0].name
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
