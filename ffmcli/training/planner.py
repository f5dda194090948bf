"""Decides on a model, from the options and from what the data holds."""

from dataclasses import replace

import numpy as np

from ffmcli.drift.profiling import make_profile
from ffmcli.encoding.encoding import Encoding
from ffmcli.io.matrices import NO_FIELD
from ffmcli.model.kinds import FM
from ffmcli.model.model import Model
from ffmcli.model.settings import Settings
from ffmcli.model.solvers import SGD
from ffmcli.model_io.naming import optional_encoding
from ffmcli.options.options import Options
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.defaults import (
    choose_settings,
    for_row_length,
    target_scale,
)
from ffmcli.training.forgetting import bounded
from ffmcli.training.growth import Growth, as_read_by, pools_of
from ffmcli.training.plan import Plan
from ffmcli.training.pooling import default_min_count
from ffmcli.training.priors import Exposure
from ffmcli.training.request import Request, format_option
from ffmcli.training.scales import (
    DROWNING,
    ValueSums,
    check_not_drowned,
    check_not_wild,
    choose_scales,
    drowning_features,
    outgrown_field,
    size_scales,
    squared_length,
)
from ffmcli.training.solvers import SOLVERS
from ffmcli.training.stats import DataStats
from ffmcli.util.arrays import F32, F64
from ffmcli.util.errors import DataError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.moments import Moments

NEW_SHARE_POWER = 2
ENOUGH_ROWS, MOST_EPOCH_FACTOR = 50_000, 10


def chooses_epochs(options: Options, growth: Growth) -> bool:
    """Return whether a model goes on with new rows, for as long as we decide."""
    is_decided = growth.is_repeat or options.auto_stop or "epochs" in options.given
    return bool(growth.old and not is_decided)


def usual_epochs(request: Request, settings: Settings, labels: Moments) -> int:
    """A few rows of large counts are exact, and need more passes to be fitted so.

    Rates would be overfitted, since their noise is judged by the fit.
    """
    options = request.options
    if not request.epochs_are_open or settings.trials > 1:
        return options.epochs
    factor = SOLVERS[settings.solver].epoch_factor(settings, labels)
    factor = min(factor, ENOUGH_ROWS / labels.rows, MOST_EPOCH_FACTOR)
    return options.epochs * max(int(factor), 1)


def epochs_for(request: Request, settings: Settings, growth: Growth, labels: Moments) -> int:
    """Many epochs on a day's rows would fit that day, and forget the days before."""
    if not chooses_epochs(request.options, growth):
        return usual_epochs(request, settings, labels)
    new_share = growth.stats.labels.rows / labels.rows
    return max(round(usual_epochs(request, settings, labels) * new_share**NEW_SHARE_POWER), 1)


def choose_vocabulary(
    options: Options, growth: Growth, is_table: bool
) -> tuple[Vocabulary, RareCounts]:
    # A table's encoding has pooled the rare values already.
    min_count, old = 1 if is_table else options.min_count, growth.old
    vocabulary, rare = SOLVERS[options.solver].choose_vocabulary(growth, min_count)
    if old and NO_FIELD in vocabulary.field_ids and NO_FIELD not in old.vocabulary.field_ids:
        raise DataError("the matrix has columns that the model does not know; pass fields=")
    return vocabulary, rare


def settings_for(
    options: Options, growth: Growth, values: ValueSums, sizes: F64, labels: Moments
) -> Settings:
    if options.norm is None and drowning_features(values, sizes, DROWNING).any():
        options = options.updated(norm=False)
    settings = choose_settings(options, growth.stats, values.vocabulary, growth.old)
    if settings.task.scales_target and not growth.is_repeat:
        offsets = growth.stats.offsets
        unexplained = offsets.residuals if offsets and offsets.residuals.weight else labels
        return replace(settings, target_scale=target_scale(unexplained, settings.linear))
    return settings


def trials_for(request: Request, stats: DataStats, are_counts: bool) -> float:
    """See `Settings.trials`."""
    if are_counts or request.options.solver == SGD:  # whose steps would grow with them
        return 1.0
    if request.old:
        return request.old.settings.trials
    return request.options.task.trials_behind(stats.labels)


def starting_bias(settings: Settings, stats: DataStats, labels: Moments) -> float:
    if not settings.linear:
        return 0
    if stats.offsets and stats.offsets.columns.size:
        return stats.offsets.bias(settings)
    return settings.task.starting_bias(labels, settings.pos_weight)


def for_scales(settings: Settings, options: Options, values: ValueSums, scales: F32) -> Settings:
    """Where scales replace the default of unit rows, the steps must suit the rows' length."""
    wants_norm = options.task.default_norm if options.norm is None else options.norm
    if not wants_norm:
        return settings
    return for_row_length(settings, options, squared_length(values, scales, settings.norm))


def accumulator_decay(settings: Settings, growth: Growth) -> float:
    if growth.is_repeat or not settings.half_life:
        return 1
    return float(0.5 ** (growth.stats.labels.rows / settings.half_life))


def make_plan(
    request: Request, stats: DataStats, encoding: Encoding | None, table_counts: RareCounts | None
) -> Plan:
    old, is_table = request.old, bool(encoding)
    options = request.options
    if request.may_choose_fm and not stats.vocabulary.has_fields:
        options = options.updated(model=FM)
    options = SOLVERS[options.solver].choose_options(options, stats, is_table)
    if is_table:
        options = options.updated(min_count=options.table_min_count)
    pools_by_default = not (old or "min_count" in options.given)
    if pools_by_default:
        options = options.updated(min_count=default_min_count(options, stats))
    are_counts = bool(encoding and encoding.out_of)
    growth, trials = Growth.of(stats, old), trials_for(request, stats, are_counts)
    weight_unit = 1 if are_counts else (request.weight_unit or stats.mean_weight) / trials
    labels = growth.labels(weight_unit)

    # Choose the features, and the settings that suit them.
    vocabulary, rare = choose_vocabulary(options, growth, is_table)
    values = ValueSums.of(vocabulary, stats)
    sizes = size_scales(values, options.model)
    settings = settings_for(options, growth, values, sizes, labels)
    settings = replace(
        settings,
        ignored_fields=request.ignored_fields(is_table),
        has_offset=bool(encoding and encoding.offset),
        weights_are_counts=are_counts,
        trials=trials,
    )
    old_columns, columns = optional_encoding(old), encoding
    check_not_wild(stats, settings.norm)
    if settings.norm and (old or options.norm):
        check_not_drowned(values, sizes, columns, bool(old))

    # Evict the features that are beyond the model's bounds.
    kept = bounded(vocabulary, columns, settings, options, growth, labels.rows)
    if kept.forgotten:
        vocabulary, values = kept.vocabulary, ValueSums.of(kept.vocabulary, stats)
    if kept.encoding:
        columns = kept.encoding

    # Scale the values of the rest.
    scales = choose_scales(values, settings, old)
    if scales is not None and not old:
        settings = for_scales(settings, options, values, scales)

    # One pass over normalised rows hardly overfits. The priors would take its small weights for
    # noise, and shrink them further day by day. Other rows take longer steps, and need them.
    epochs = epochs_for(request, settings, growth, labels)
    is_light_pass = settings.norm and epochs == 1 and chooses_epochs(options, growth)
    exposure = None
    if settings.prior and not is_light_pass:
        least_loss = stats.least_loss / stats.labels.weight
        exposure = Exposure.of(values, scales, labels, settings, least_loss)

    profile = stats.sample and make_profile(stats.sample, vocabulary, labels.rows, columns)
    as_incoming = None
    if old and options.auto_stop:
        as_incoming = as_read_by(old, vocabulary, old_columns, columns)
    return Plan(
        settings,
        vocabulary,
        metrics=settings.task.chosen_metrics(options.metric),
        epochs=epochs,
        entries_per_row=stats.entries_per_row,
        bias=starting_bias(settings, stats, labels),
        weight_unit=weight_unit,
        fingerprint=growth.fingerprint,
        encoding=columns,
        rare=rare if table_counts is None else table_counts,
        labels=labels,
        scales=scales,
        outgrown=outgrown_field(values, scales, columns) if old and not settings.norm else None,
        must_beat_constant=request.is_strict,
        pools=pools_of(vocabulary, columns),
        as_incoming=as_incoming,
        exposure=exposure,
        profile=profile or (old.profile if old else None),
        recency=kept.recency,
        decay=accumulator_decay(settings, growth),
        forgotten=kept.forgotten,
        forgets_for_memory=kept.for_memory,
        pools_by_default=pools_by_default and settings.min_count > 1,
    )


def describe(plan: Plan, stats: DataStats, old: Model | None, listener: Listener) -> None:
    settings, vocabulary = plan.settings, plan.vocabulary
    features, fields = len(vocabulary), len(vocabulary.field_ids)
    listener.note(
        f"{counted(stats.labels.rows, 'training row')}, {counted(features, 'feature')}"
        + (f", {counted(fields, 'field')}" if fields else "")
    )
    if old:
        listener.note(
            f"continuing after epoch {old.epochs}: added "
            f"{counted(features + plan.forgotten - len(old.vocabulary), 'new feature')} and "
            f"{counted(fields - len(old.vocabulary.field_ids), 'new field')}"
        )
    if plan.forgotten:
        say, why = listener.note, "by --max-features or --forget-after"
        if plan.forgets_for_memory:
            say, why = listener.warn, "the least useful lately, to keep within --max-memory"
        say(f"evicted {counted(plan.forgotten, 'feature')}, {why}")
    is_learned = {"l2": settings.prior, "linear_l2": settings.linear_prior}
    used = (name for name in settings.solver.shown_options if not is_learned.get(name))
    listener.note("using " + " ".join(format_option(n, getattr(settings, n)) for n in used))
    if plan.exposure:
        listener.note("regularising by priors that are learned from the data; -l gives a fixed L2")


def describe_features(plan: Plan, stats: DataStats, old: Model | None, listener: Listener) -> None:
    if stats.vocabulary.per_field_ids and not old:
        listener.note("an id is a feature of its own in each field (--per-field-ids)")
    if plan.settings.trials > 1 and not old:
        listener.note(
            "the labels are rates, so their noise is estimated from the fit; if you have the "
            "counts, --out-of takes them exactly"
        )
    if plan.pools_by_default:
        pooled = np.count_nonzero(stats.vocabulary.counts < plan.settings.min_count)
        listener.note(
            f"pooling {counted(int(pooled), 'feature')} with under {plan.settings.min_count} rows, "
            "which tell next to nothing of the label; --min-count 1 keeps them"
        )
    if plan.scales is not None and (scaled := int(((plan.scales != 1) & (plan.scales > 0)).sum())):
        listener.note(f"scaling the values of {counted(scaled, 'feature')}, in training only")
