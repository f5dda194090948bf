"""Decides on a model, from the options and from what the data holds."""

from dataclasses import replace

from ffmcli.data.reader import encoder_of
from ffmcli.io.matrices import NO_FIELD
from ffmcli.model.model import Model
from ffmcli.options.options import Options
from ffmcli.rows.rare_counts import RareCounts
from ffmcli.rows.vocabulary import with_all_pools
from ffmcli.training.defaults import (
    choose_settings,
    for_row_length,
    sized_for_sampling,
    target_scale,
)
from ffmcli.training.forgetting import bounded
from ffmcli.training.growth import Growth, as_read_by, pools_of
from ffmcli.training.plan import Plan
from ffmcli.training.priors import Exposure
from ffmcli.training.request import Request, format_option
from ffmcli.training.scales import (
    DROWNING,
    ValueSums,
    check_not_drowned,
    choose_scales,
    drowning_features,
    size_scales,
    squared_length,
)
from ffmcli.training.stats import DataStats
from ffmcli.util.errors import DataError, OptionError, counted
from ffmcli.util.listeners import Listener
from ffmcli.util.moments import Moments

NEW_SHARE_POWER = 2
FEWEST_POOLED = 5  # a smaller pool stands for its few values, and not for a kind of value
SHOWN = (
    "model", "task", "factors", "learning_rate", "l2", "linear_l2", "norm", "accumulators",
    "precision",
)  # fmt: skip


def check_same_rows(growth: Growth, old: Model) -> None:
    """A sampler forgets the rows that it is not given, so each update would lose more."""
    if not (growth.is_repeat and old.labels and old.labels.rows == growth.stats.labels.rows):
        raise OptionError(
            "a --solver mcmc model can be continued only on the very rows that it was trained on; "
            "train anew on the old and the new rows together, or use --solver adagrad for a model "
            "that is updated"
        )


def epochs_for(options: Options, growth: Growth, labels: Moments) -> int:
    """Many epochs on a day's rows would fit that day, and forget the days before."""
    if not growth.old or growth.is_repeat or options.auto_stop or "epochs" in options.given:
        return options.epochs
    new_share = growth.stats.labels.rows / labels.rows
    return max(round(options.epochs * new_share**NEW_SHARE_POWER), 1)


def make_plan(
    request: Request, stats: DataStats, encoding: bytes | None, table_counts: RareCounts | None
) -> Plan:
    options, old = request.options, request.old
    if options.task.ranks:
        from ffmcli.ranking.planning import ranking_plan

        return ranking_plan(request, stats, encoding)
    if options.solver.keeps_draws:
        options = sized_for_sampling(options, len(stats.vocabulary.field_ids), bool(encoding))
    min_count = options.min_count
    if encoding:  # which has pooled the rare values already
        options, min_count = options.updated(min_count=options.table_min_count), 1
    growth, weight_unit = Growth.of(stats, old), request.weight_unit or stats.mean_weight
    if old and options.solver.keeps_draws:
        check_same_rows(growth, old)
    vocabulary, rare = growth.vocabulary(min_count)
    if old and NO_FIELD in vocabulary.field_ids and NO_FIELD not in old.vocabulary.field_ids:
        raise DataError("the matrix has columns that the model does not know; pass fields=")
    if options.solver.keeps_draws:  # an unseen value is drawn from its field's prior
        vocabulary = with_all_pools(vocabulary)
    values = ValueSums.of(vocabulary, stats)
    sizes = size_scales(values, options.model)
    would_norm = options.task.default_norm if options.norm is None else options.norm
    if options.norm is None and drowning_features(values, sizes, DROWNING).any():
        options = options.updated(norm=False)
    settings = choose_settings(options, stats, vocabulary, old)
    settings = replace(settings, ignored_fields=request.ignored_fields(bool(encoding)))
    labels = growth.labels(weight_unit)
    if settings.task.scales_target and not growth.is_repeat:
        settings = replace(settings, target_scale=target_scale(labels, settings.linear))
    before, now = (encoder_of(e).encoding if e else None for e in (old and old.encoding, encoding))
    kept = bounded(vocabulary, now, settings, options, growth, labels.rows)
    if settings.norm and (old or options.norm):
        check_not_drowned(values, sizes, now, bool(old))
    if kept.forgotten:
        values = ValueSums.of(kept.vocabulary, stats)
        sizes = size_scales(values, options.model)
    scales = choose_scales(values, sizes, settings, old)
    if would_norm and scales is not None and not old:
        settings = for_row_length(settings, options, squared_length(values, scales, settings.norm))
    vocabulary, now = kept.vocabulary, kept.encoding or now
    encoding = kept.encoding.to_json() if kept.encoding else encoding
    half_lives = stats.labels.rows / settings.half_life if settings.half_life else 0
    pools = pools_of(vocabulary, now)
    exposure = Exposure.of(values, scales, labels, settings.norm) if settings.prior else None
    return Plan(
        settings,
        vocabulary,
        bias=settings.task.starting_bias(labels, settings.pos_weight) if settings.linear else 0,
        entries_per_row=stats.entries_per_row,
        metrics=settings.task.chosen_metrics(options.metric),
        weight_unit=weight_unit,
        fingerprint=growth.fingerprint,
        encoding=encoding,
        rare=rare if table_counts is None else table_counts,
        labels=labels,
        epochs=epochs_for(options, growth, labels),
        scales=scales,
        must_beat_constant=request.is_strict,
        mean_pools=pools[(vocabulary.counts[pools] >= FEWEST_POOLED) & (settings.unseen == "mean")],
        as_incoming=as_read_by(old, vocabulary, before, now) if old and options.auto_stop else None,
        exposure=exposure,
        recency=kept.recency,
        decay=1 if growth.is_repeat else 0.5**half_lives,
        forgotten=kept.forgotten,
        forgets_for_memory=kept.for_memory,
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
    shown = (*SHOWN, *("solver", "draws", "min_count") * settings.solver.keeps_draws)
    if settings.task.ranks:
        shown = ("task", "factors", "l2", "pos_weight")
    learned = ("l2",) * settings.prior + ("linear_l2",) * settings.linear_prior
    used = (name for name in shown if name not in (*settings.solver.unused_options, *learned))
    listener.note("using " + " ".join(format_option(n, getattr(settings, n)) for n in used))
    if settings.prior:
        listener.note("regularising by priors that are learned from the data; -l gives a fixed L2")
    if stats.vocabulary.per_field_ids and not old and not settings.task.ranks:
        listener.note("an id is a feature of its own in each field (--per-field-ids)")
    if plan.scales is not None and (scaled := int(((plan.scales != 1) & (plan.scales > 0)).sum())):
        listener.note(f"scaling the values of {counted(scaled, 'feature')}, in training only")
