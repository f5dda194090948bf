"""From data to a trained model."""

import contextlib
from dataclasses import dataclass, replace

from ffmcli.core.errors import DataError, OptionError, counted
from ffmcli.core.events import Listener
from ffmcli.core.model import Model
from ffmcli.core.options import Options
from ffmcli.core.rare_counts import RareCounts
from ffmcli.core.splits import Split, requested_split
from ffmcli.formats.model_file import load_model
from ffmcli.formats.sources import Data, Reader, encoder_of
from ffmcli.training.corpus import Corpus, expectation, read_training, read_validation
from ffmcli.training.dataset import renumbered, room_beside_model
from ffmcli.training.defaults import (
    check_combination,
    choose_settings,
    continuing,
    spelled,
    starting_bias,
    target_scale,
)
from ffmcli.training.engine import Engine
from ffmcli.training.epochs import run_epochs
from ffmcli.training.growth import Growth, as_read_by, pools_of
from ffmcli.training.large_values import large_values_warning
from ffmcli.training.metrics import chosen_metrics
from ffmcli.training.plan import Plan
from ffmcli.training.survey import Survey, review, take_survey

TABLE_LIBRARY_BYTES = 160 << 20  # what DuckDB and Arrow keep after reading


@dataclass(frozen=True)
class Request:
    """Options that have been checked against each other and against the model to continue."""

    options: Options
    old: Model | None
    split: Split | None

    @classmethod
    def of(
        cls,
        options: Options,
        has_valid: bool,
        old: Model | None = None,
        must_validate: bool = False,
    ) -> "Request":
        if options.init:
            old = load_model(options.init, verify=True)
        if old:
            options = continuing(options, old)
        check_combination(options)
        chosen_metrics(options.metric, options.task)
        if has_valid and options.valid_fraction:
            raise OptionError("give either -p or --valid-fraction, not both")
        wanted = must_validate or options.auto_stop or bool(options.metric)
        return cls(options, old, None if has_valid else requested_split(options, wanted))

    def read(
        self, data: Data, valid: Data | None, listener: Listener, classes: tuple[float, ...] = ()
    ) -> Corpus:
        options, expected = self.options, expectation(self.options, self.old, classes)
        reader = Reader(options, listener, self.old)
        corpus = read_training(reader.open_training(data, self.split), expected, options, listener)
        corpus.encoding, corpus.table_counts = reader.encoding, reader.table_counts
        if valid is not None:
            read_validation(reader.open(valid), corpus, expected, options, listener)
        return corpus

    def plan(
        self,
        survey: Survey,
        encoding: bytes | None,
        table_counts: RareCounts | None = None,
        weight_unit: float | None = None,
    ) -> Plan:
        """`table_counts` are those of the values that the encoding has pooled."""
        options, old, min_count = self.options, self.old, self.options.min_count
        if encoding:  # which has pooled the rare values already
            options, min_count = options.updated(min_count=options.table_min_count), 1
        growth, weight_unit = Growth.of(survey, old), weight_unit or survey.mean_weight
        vocabulary, rare = growth.vocabulary(min_count)
        settings = choose_settings(options, survey, vocabulary, old)
        labels = growth.labels(weight_unit)
        if settings.task == "regression" and not growth.is_repeat:
            settings = replace(settings, target_scale=target_scale(labels, settings.linear))
        before, now = (
            encoder_of(e).encoding if e else None for e in (old and old.encoding, encoding)
        )
        return Plan(
            settings, vocabulary, starting_bias(settings, survey), survey.entries_per_row,
            weight_unit, growth.fingerprint, encoding,
            rare if table_counts is None else table_counts, labels,
            pools_of(vocabulary, now)[: None if settings.unseen == "mean" else 0],
            as_read_by(old, vocabulary, before, now) if old and options.auto_stop else None,
        )  # fmt: skip

    def room_beside(self, plan: Plan, taken: int = 0) -> int:
        if plan.encoding:
            taken += min(TABLE_LIBRARY_BYTES, self.options.budget.limit // 4)
        if self.old:  # its pages count while they are copied
            taken += self.old.resident_bytes
        return room_beside_model(plan.settings, plan.vocabulary, self.options, taken)


def describe(plan: Plan, survey: Survey, old: Model | None, listener: Listener) -> None:
    settings, vocabulary = plan.settings, plan.vocabulary
    features, fields = len(vocabulary), len(vocabulary.field_ids)
    listener.note(
        f"{counted(survey.labels.rows, 'training row')}, {counted(features, 'feature')}"
        + (f", {counted(fields, 'field')}" if fields else "")
    )
    if old:
        listener.note(
            f"continuing after epoch {old.epochs}: added "
            f"{counted(features - len(old.vocabulary), 'new feature')} and "
            f"{counted(fields - len(old.vocabulary.field_ids), 'new field')}"
        )
    shown = ["model", "task", "factors", "learning_rate", "l2", "linear_l2", "norm", "accumulators"]
    listener.note("using " + " ".join(spelled(name, getattr(settings, name)) for name in shown))
    warn_of_large_values(plan, survey, listener)


def warn_of_large_values(plan: Plan, survey: Survey, listener: Listener) -> None:
    encoding = encoder_of(plan.encoding).encoding if plan.encoding else None
    if warning := large_values_warning(survey.large_values, plan.settings.norm, encoding):
        listener.warn(warning)


def train(
    data: Data,
    valid: Data | None,
    options: Options,
    listener: Listener,
    old: Model | None = None,
    classes: tuple[float, ...] = (),
    weight_unit: float | None = None,
) -> Model:
    """Where the data is one batch of many, `classes` and `weight_unit`, the mean row weight,
    may describe them all."""
    request = Request.of(options, valid is not None, old)
    options = request.options
    with contextlib.ExitStack() as cleanup:
        corpus = request.read(data, valid, listener, classes)
        cleanup.callback(corpus.close)
        survey = take_survey(corpus, request.split)
        review(survey, corpus.name, options.task, listener)
        plan = request.plan(survey, corpus.encoding, corpus.table_counts, weight_unit)
        room = request.room_beside(plan)
        describe(plan, survey, request.old, listener)
        whole = survey.labels.rows == len(corpus.train)  # no row is skipped or held out
        dataset = renumbered(corpus, plan.vocabulary, request.split, room, options, may_take=whole)
        cleanup.callback(dataset.close)
        corpus.close()
        if request.split:
            if not dataset.valid:
                raise DataError(f"{corpus.name} has too few rows to hold some out; give -p")
            listener.note(f"holding out {counted(len(dataset.valid), 'row')} for validation")
        if dataset.train.spool:
            listener.note("the rows do not fit in --max-memory; streaming them from disk")
        engine = Engine(plan, dataset, options, room, request.old)
        cleanup.callback(engine.close)
        return run_epochs(engine, options, listener)
