"""Defaults that follow the task and the data. docs/models.md gives the reasons."""

import math
from dataclasses import fields, replace

from ffmcli.core.errors import OptionError
from ffmcli.core.model import Model
from ffmcli.core.moments import Moments
from ffmcli.core.options import SPECS, Options, flag, typed
from ffmcli.core.records import Layout
from ffmcli.core.settings import Settings
from ffmcli.core.vocabulary import Vocabulary
from ffmcli.training.survey import Survey

# From these sizes on, one accumulator a feature pays: FFM outgrows the processor's caches
# and runs faster; FM gains no speed, only memory.
LARGE_MODEL_BYTES = {"ffm": 64 << 20, "fm": 1 << 30, "linear": math.inf}
SETTING_OPTIONS = tuple(member.name for member in fields(Settings) if member.name in SPECS)
# These shape the weights, or what they mean, so a continued model must keep them.
FIXED_BY_OLD = (
    "model", "task", "factors", "linear", "norm", "optimizer", "accumulators", "names",
    "per_field_ids", "negative_rate",
)  # fmt: skip


def spelled(name: str, value: object) -> str:
    return " ".join(typed(name, value)) or f"no {flag(name)}"


def check_combination(options: Options) -> None:
    if options.model == "linear" and not options.linear:
        raise OptionError("--model linear with --no-linear leaves nothing to train")
    for name in ("pos_weight", "negative_rate"):
        if getattr(options, name) != 1 and options.task != "binary":
            raise OptionError(f"{flag(name)} needs --task binary")
    if options.no_labels:
        raise OptionError("training needs labels, so --no-labels is only for predicting")


def continuing(options: Options, old: Model) -> Options:
    """Take the defaults from `old`, and refuse options that conflict with it."""
    inherited = {name: getattr(old.settings, name) for name in SETTING_OPTIONS} | {
        "names": old.vocabulary.names is not None,
        "per_field_ids": old.vocabulary.per_field_ids,
    }
    for name in FIXED_BY_OLD:
        if name in options.given and getattr(options, name) != inherited[name]:
            raise OptionError(
                f"{spelled(name, getattr(options, name))} conflicts with the model being "
                f"continued, which has {spelled(name, inherited[name])}"
            )
    return options.updated(**{n: value for n, value in inherited.items() if n not in options.given})


def rounded(value: float) -> float:
    """To two digits, so that the printed value is the one used."""
    return float(f"{value:.2g}")


def default_l2(task: str, norm: bool, survey: Survey) -> float:
    """Every step pays the penalty, so more data needs less of it. Unit rows have gradients
    that are smaller by the row's length, and their penalty follows."""
    rows, entries = survey.labels.rows, max(survey.entries_per_row, 1)
    if task == "regression":
        rows_per_feature = rows * entries / len(survey.vocabulary)
        l2 = min(0.2 / math.sqrt(rows_per_feature), 0.05)
        return rounded(l2 / entries if norm else l2)
    l2 = min(max(50 / rows, 2e-5), 2e-4)
    return rounded(l2 if norm else l2 * entries)


def choose_settings(
    options: Options, survey: Survey, vocabulary: Vocabulary, old: Model | None = None
) -> Settings:
    """The target's scale is left to `target_scale`."""
    given = {name: getattr(options, name) for name in SETTING_OPTIONS}
    given = {name: value for name, value in given.items() if value is not None}
    if old:
        return replace(old.settings, **given)
    regression = options.task == "regression"
    norm = given.get("norm", not regression)
    l2 = given.get("l2", default_l2(options.task, norm, survey))
    chosen = {
        "norm": norm,
        "learning_rate": 0.2 if norm else 0.1,
        "l2": l2,
        "linear_l2": l2,
        "init_scale": 0.2 if norm or not options.linear else 0.05,
        "accumulators": "weight",
        # Without a bias, vectors that start out aligned supply the mean quickly.
        "init_centred": options.linear,
        "accumulator_start": 1.0,
        "linear_rate_share": 1.0 if regression or options.model == "linear" else 0.25,
        "target_scale": 1.0,
        # A borrowed encoding's pools hold common values too, and will meet them again.
        "unseen": "pool" if options.encoding_from else "mean",
        "classes": survey.classes,
    }
    settings = Settings(**chosen | given)
    size = Layout(settings, len(vocabulary.field_ids)).feature_bytes * len(vocabulary)
    if options.accumulators is None and size > LARGE_MODEL_BYTES[options.model]:
        return replace(settings, accumulators="feature")
    return settings


def target_scale(labels: Moments, has_bias: bool) -> float:
    return math.sqrt(labels.variance + (0 if has_bias else labels.mean**2)) or 1.0


def starting_bias(settings: Settings, survey: Survey) -> float:
    """The best constant, so that no other weight has to learn it."""
    mean = survey.labels.mean
    if not settings.linear or settings.task == "multiclass":
        return 0
    if settings.task == "regression":
        return mean
    least = 0.1 / survey.labels.rows  # keeps the odds finite for one class
    mean = min(max(mean, least), 1 - least)
    return math.log(mean * settings.pos_weight / (1 - mean))
