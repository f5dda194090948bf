"""The settings in a model file's header: each key, what it may hold, and what its absence means.

This is apart from the training options, whose names, ranges and defaults may change.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ffmcli.model.kinds import MODEL_KINDS
from ffmcli.model.settings import MAX_DRAWS, MAX_FACTORS, Settings
from ffmcli.model.solvers import SOLVER_KINDS
from ffmcli.model.tasks import TASKS
from ffmcli.model.terms.base import StoredTerm
from ffmcli.model.terms.registry import STORED_TERMS
from ffmcli.util.amounts import Span
from ffmcli.util.kinds import Kind
from ffmcli.util.moments import Moments

REQUIRED = object()
# These sets are written only where they are used.
COUNT_KEYS = ("has_offset", "weights_are_counts", "trials")
BOUND_KEYS = ("half_life", "max_features", "forget_after")
RANKING_KEYS = ("item", "key", "item_fields")
SETTING_NAMES = {"optimizer": "solver"}  # where a key is not named like its setting


@dataclass(frozen=True)
class Key:
    parse: Callable[[Any], Any]  # raises ValueError, LookupError or TypeError
    default: Any = REQUIRED  # what files from before the key meant
    # The format that another value than the default needs. It stays 1 if a reader that passes
    # over the key still predicts rightly.
    format_version: int = 1


def one_of(*choices: Any) -> Callable[[Any], Any]:
    return lambda value: choices[choices.index(value)]


def number(kind: type, low: float, high: float = math.inf) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        if type(value) not in (int, kind) or not low <= value <= high or value == math.inf:
            raise ValueError(value)
        return kind(value)

    return parse


def words(values: Any) -> tuple[str, ...]:
    if type(values) is not list or set(map(type, values)) - {str}:
        raise ValueError(values)
    return tuple(values)


boolean, whole = one_of(False, True), number(int, 0, 2**63)
not_negative, positive = number(float, 0), number(float, math.ulp(0))

# In the order that `ffm info` lists them.
KEYS = {
    "model": Key(MODEL_KINDS.__getitem__),
    "task": Key(TASKS.__getitem__),
    "factors": Key(number(int, 1, MAX_FACTORS)),
    "linear": Key(boolean),
    "norm": Key(boolean),
    "min_count": Key(number(int, 1)),
    "learning_rate": Key(positive),
    "l2": Key(not_negative),
    "linear_l2": Key(not_negative),
    "init_scale": Key(positive),
    "optimizer": Key(SOLVER_KINDS.__getitem__),
    "accumulators": Key(one_of("weight", "feature")),
    "average": Key(boolean),
    "pos_weight": Key(positive),
    "negative_rate": Key(number(float, math.ulp(0), 1)),
    "seed": Key(whole),
    "init_centred": Key(boolean),
    "accumulator_start": Key(positive),
    "linear_rate_share": Key(positive),
    "target_scale": Key(positive),
    "classes": Key(lambda labels: tuple(map(float, labels))),
    "unseen": Key(one_of("pool", "mean"), default="pool"),
    "prior": Key(boolean, default=False),
    "linear_prior": Key(boolean, default=False),
    "precision": Key(one_of(16, 32), default=32),
    "vector_unit": Key(one_of(*(2.0**bits for bits in range(-50, 51))), default=None),
    "ignored_fields": Key(words, default=(), format_version=2),
    "draws": Key(number(int, 1, MAX_DRAWS), default=None, format_version=2),
    "has_offset": Key(boolean, default=False, format_version=5),
    "weights_are_counts": Key(boolean, default=False, format_version=5),
    "trials": Key(number(float, 1, 1e9), default=1.0),
    "half_life": Key(whole, default=0),
    "max_features": Key(whole, default=0),
    "forget_after": Key(lambda text: Span.parse("", text), default=Span()),
    **dict.fromkeys(RANKING_KEYS, Key(words, default=(), format_version=3)),
    "repeats": Key(boolean, default=None),
    "time": Key(lambda name: words([name])[0], default=None),
}


def newest_format() -> int:
    groups = KEYS, MODEL_KINDS, TASKS, SOLVER_KINDS, STORED_TERMS
    return max(each.format_version for group in groups for each in group.values())


def stored_values(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, SETTING_NAMES.get(name, name)) for name in KEYS}


def settings_to_header(settings: Settings) -> dict[str, Any]:
    header = {}
    for name, value in stored_values(settings).items():
        is_optional = name in (*RANKING_KEYS, *BOUND_KEYS, *COUNT_KEYS)
        if value is None or (is_optional and value == KEYS[name].default):
            continue
        header[name] = str(value) if isinstance(value, Kind | Span) else value
    return header


def settings_from_header(header: Mapping[str, Any]) -> Settings:
    values = {
        name: key.parse(header[name]) if name in header or key.default is REQUIRED else key.default
        for name, key in KEYS.items()
    }
    settings = Settings(**{SETTING_NAMES.get(name, name): value for name, value in values.items()})
    if settings.task.has_classes != bool(settings.classes):
        raise ValueError("classes")
    if settings.solver.keeps_draws != bool(settings.draws) or (settings.draws and settings.classes):
        raise ValueError("draws")
    task = settings.task
    if not task.has_positive_class and (settings.pos_weight, settings.negative_rate) != (1, 1):
        raise ValueError("pos_weight")
    if settings.has_offset and not task.largest_offset:
        raise ValueError("has_offset")
    if settings.solver not in task.solvers:
        raise ValueError("optimizer")
    if any(bool(values[name]) != ("item" in task.own_options) for name in RANKING_KEYS):
        raise ValueError("item")
    if any(getattr(settings, name) != value for name, value in task.fixed_options.items()):
        raise ValueError("task")
    return settings


def lowest_format(settings: Settings, terms: Iterable[StoredTerm] = ()) -> int:
    """So that an older release reads every model that it can."""
    needed = [term.format_version for term in terms]
    for name, value in stored_values(settings).items():
        if value != KEYS[name].default:
            needed.append(KEYS[name].format_version)
        if isinstance(value, Kind):
            needed.append(value.format_version)
    return max(needed)


def labels_to_header(labels: Moments) -> dict[str, float]:
    return {name: value for name, value in asdict(labels).items() if math.isfinite(value)}


def labels_from_header(header: Mapping[str, Any]) -> Moments:
    finite = number(float, -math.inf)
    return Moments(
        number(int, 1)(header["rows"]),
        positive(header["weight"]),
        number(float, -1e100, 1e100)(header["mean"]),
        not_negative(header["squares"]),
        finite(header["lowest"]) if "lowest" in header else -math.inf,
        finite(header["highest"]) if "highest" in header else math.inf,
    )
