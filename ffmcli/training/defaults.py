"""Defaults that follow the task and the data. docs/models.md gives the reasons."""

import math
from dataclasses import replace
from typing import Any

from ffmcli.model.kernels import kernel_name
from ffmcli.model.model import Model
from ffmcli.model.parameters import ParameterTable
from ffmcli.model.settings import Settings
from ffmcli.model.tasks import Task
from ffmcli.options.options import ModelOptions, Options
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.request import SETTING_OPTIONS
from ffmcli.training.stats import DataStats
from ffmcli.util.moments import Moments

CACHE_BYTES = 64 << 20  # a larger model is bound by memory
ROW_BYTES = 128 << 10  # and so is one whose rows each use more than this
FEWEST_ENTRIES, FEWEST_FIELDS = 12, 0.75  # in the mean row; the latter of all fields


def rounded(value: float) -> float:
    """To two digits, so that the printed value is the one used."""
    return float(f"{value:.2g}")


def given_settings(options: ModelOptions) -> dict[str, Any]:
    given = {name: getattr(options, name) for name in SETTING_OPTIONS}
    given = {name: value for name, value in given.items() if value is not None}
    prior = "l2" not in given and options.solver.uses("l2")
    given |= {"prior": prior, "linear_prior": prior and "linear_l2" not in given}
    return dict.fromkeys(("l2", "linear_l2"), given.get("l2", 0.0)) | given


def new_settings(
    options: ModelOptions, classes: tuple[float, ...], one_pass: bool = False
) -> Settings:
    """Before anything is known of the data's size."""
    given = given_settings(options)
    task, model = options.task, options.model
    norm = given.get("norm", task.default_norm)
    # Small gradients take long to fit, which gains nothing with priors, or in one pass.
    is_quick = (given["prior"] or one_pass) and norm and options.solver.is_adaptive
    chosen = {
        "norm": norm,
        "learning_rate": 0.2 if norm else 0.1,
        "init_scale": 0.2 if norm or not options.linear else 0.05,
        "accumulators": "weight",
        # Without a bias, vectors that start out aligned supply the mean quickly.
        "init_centred": options.linear,
        "accumulator_start": model.quick_accumulator_start if is_quick else 1.0,
        "linear_rate_share": task.linear_rate_share if model.has_pairs and not is_quick else 1.0,
        "target_scale": 1.0,
        "classes": classes,
    }
    settings = Settings(**chosen | given)
    if settings.precision == 16:
        return replace(settings, accumulators=options.accumulators or "feature")
    return settings


def choose_settings(
    options: ModelOptions, stats: DataStats, vocabulary: Vocabulary, old: Model | None = None
) -> Settings:
    """The target's scale is left to `target_scale`."""
    if old:
        return replace(old.settings, **given_settings(options))
    settings = new_settings(options, stats.classes)
    # Pooling leaves the frequent features, so a pooled model is hardly less bound by memory.
    feature_bytes = ParameterTable.feature_bytes(settings, len(vocabulary.field_ids))
    size = feature_bytes * max(len(vocabulary), len(stats.vocabulary))
    is_large = size > CACHE_BYTES or feature_bytes * stats.entries_per_row > ROW_BYTES
    if options.precision is None and is_large and options.accumulators != "weight":
        settings = replace(settings, precision=16 if suits_16_bits(settings, stats) else 32)
    if size > options.model.large_bytes or settings.precision == 16:
        return replace(settings, accumulators=options.accumulators or "feature")
    return settings


def for_row_length(settings: Settings, options: Options, squared_length: float) -> Settings:
    """Settings that step on rows of this length as the usual ones do on normalised rows."""
    usual = new_settings(options.updated(norm=True), settings.classes)
    length = math.sqrt(squared_length)
    rate = usual.learning_rate / (length if settings.solver.is_adaptive else squared_length)
    return replace(
        settings,
        learning_rate=options.learning_rate or rounded(rate),
        init_scale=options.init_scale or rounded(usual.init_scale / length),
        accumulator_start=rounded(usual.accumulator_start * squared_length),
        linear_rate_share=usual.linear_rate_share,
    )


def usual_l2(task: Task, norm: bool, stats: DataStats) -> float:
    """A fixed penalty that suits the data, for the tuner to start from."""
    sizes = stats.labels.rows, max(stats.entries_per_row, 1), len(stats.vocabulary)
    return task.default_l2(norm, *sizes)


def suits_16_bits(settings: Settings, stats: DataStats) -> bool:
    """Whether the rows are long enough to gain by it, and FFM's dense enough for integers.

    Without AdaGrad and unit rows, steps are often too long for those.
    """
    model, all_fields = settings.model, len(stats.vocabulary.field_ids) * stats.labels.rows
    return (
        model.has_pairs
        and settings.norm
        and settings.solver.is_adaptive
        and kernel_name() != "portable"
        and stats.entries_per_row >= FEWEST_ENTRIES
        and (stats.used_fields >= FEWEST_FIELDS * all_fields or not model.is_field_aware)
    )


def target_scale(labels: Moments, has_bias: bool) -> float:
    return math.sqrt(labels.variance + (0 if has_bias else labels.mean**2)) or 1.0
