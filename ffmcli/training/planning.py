"""Decides on a model, from the options and from what the data holds."""

from dataclasses import replace

from ffmcli.core.errors import DataError, counted
from ffmcli.core.events import Listener
from ffmcli.core.model import Model
from ffmcli.core.rare_counts import RareCounts
from ffmcli.core.vocabulary import with_all_pools
from ffmcli.data.reader import encoder_of
from ffmcli.io.matrices import NO_FIELD
from ffmcli.training.defaults import choose_settings, sized_for_sampling, target_scale
from ffmcli.training.forgetting import bounded
from ffmcli.training.growth import Growth, as_read_by, pools_of
from ffmcli.training.large_values import large_values_warning
from ffmcli.training.plan import Plan
from ffmcli.training.priors import Exposure
from ffmcli.training.request import Request, format_option
from ffmcli.training.stats import DataStats

FEWEST_POOLED = 5  # a smaller pool stands for its few values, and not for a kind of value
SHOWN = (
    "model", "task", "factors", "learning_rate", "l2", "linear_l2", "norm", "accumulators",
    "precision",
)  # fmt: skip


def make_plan(
    request: Request, stats: DataStats, encoding: bytes | None, table_counts: RareCounts | None
) -> Plan:
    options, old = request.options, request.old
    if options.task.ranks:
        from ffmcli.training.ranking.planning import ranking_plan

        return ranking_plan(request, stats, encoding)
    if options.optimizer.keeps_draws:
        options = sized_for_sampling(options, len(stats.vocabulary.field_ids), bool(encoding))
    min_count = options.min_count
    if encoding:  # which has pooled the rare values already
        options, min_count = options.updated(min_count=options.table_min_count), 1
    if options.encoding_from:  # its pools hold common values too, and will meet them again
        options = options.updated(unseen=options.unseen or "pool")
    growth, weight_unit = Growth.of(stats, old), request.weight_unit or stats.mean_weight
    vocabulary, rare = growth.vocabulary(min_count)
    if old and NO_FIELD in vocabulary.field_ids and NO_FIELD not in old.vocabulary.field_ids:
        raise DataError("the matrix has columns that the model does not know; pass fields=")
    if options.optimizer.keeps_draws:  # an unseen value is drawn from its field's prior
        vocabulary = with_all_pools(vocabulary)
    settings = choose_settings(options, stats, vocabulary, old)
    settings = replace(settings, ignored_fields=request.ignored_fields(bool(encoding)))
    labels, has_outliers = growth.labels(weight_unit)
    if settings.task.scales_target and not growth.is_repeat:
        settings = replace(settings, target_scale=target_scale(labels, settings.linear))
    before, now = (encoder_of(e).encoding if e else None for e in (old and old.encoding, encoding))
    kept = bounded(vocabulary, now, settings, options, growth, labels.rows)
    vocabulary, now = kept.vocabulary, kept.encoding or now
    encoding = kept.encoding.to_json() if kept.encoding else encoding
    half_lives = stats.labels.rows / settings.half_life if settings.half_life else 0
    pools = pools_of(vocabulary, now)
    exposure = Exposure.of(vocabulary, stats, labels, settings.norm) if settings.prior else None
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
        is_repeat=growth.is_repeat,
        sweeps=options.epochs,
        has_outliers=has_outliers,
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
    shown = (*SHOWN, *("optimizer", "draws", "min_count") * settings.optimizer.keeps_draws)
    if settings.task.ranks:
        shown = ("task", "factors", "l2", "pos_weight")
    learned = ("l2",) * settings.prior + ("linear_l2",) * settings.linear_prior
    used = (name for name in shown if name not in (*settings.optimizer.unused_options, *learned))
    listener.note("using " + " ".join(format_option(n, getattr(settings, n)) for n in used))
    if settings.prior:
        listener.note("regularising by priors that are learned from the data; -l gives a fixed L2")
    if plan.has_outliers:
        listener.warn(
            "a few labels are far from all others, and are left out of the scale; check them"
        )
    encoding = encoder_of(plan.encoding).encoding if plan.encoding and stats.large_values else None
    if warning := large_values_warning(stats.large_values, settings.norm, encoding):
        listener.warn(warning)
