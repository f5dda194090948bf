"""Trains the models that predict each row's label."""

from typing import Any

import numpy as np

from ffmcli.model.model import Model
from ffmcli.options.options import Options
from ffmcli.rows.splits import Fold, Split
from ffmcli.scoring.meter import SCORES_AT_ONCE, Meter
from ffmcli.training.data_checks import check_data
from ffmcli.training.local import LocalData
from ffmcli.training.plan import Plan
from ffmcli.training.planner import describe, describe_features, make_plan
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import Request
from ffmcli.training.stats import split_blocks
from ffmcli.training.trainer import Trainer, TrainingData
from ffmcli.training.tuning import search_space
from ffmcli.util.arrays import F64, spans
from ffmcli.util.listeners import Listener


class RowTrainer(Trainer[LocalData]):
    def prepare(
        self,
        raw: RawDataset,
        request: Request,
        split: Split | None,
        ignored: Split | None = None,
        reused: bool = False,
    ) -> LocalData:
        return LocalData(raw, request.options, split, ignored, reused)

    def plan(self, data: TrainingData, request: Request, listener: Listener) -> Plan:
        check_data(data.stats, data.name, request, listener, data.encoding)
        plan = self.decide(data, request)
        if data.stats.offsets:
            data.stats.offsets.check_are_scores(plan.settings, data.name)
        describe(plan, data.stats, request.old, listener)
        describe_features(plan, data.stats, request.old, listener)
        return plan

    def decide(self, data: TrainingData, request: Request) -> Plan:
        return make_plan(request, data.stats, data.encoding, data.table_counts)

    def measure_fold(
        self, raw: RawDataset, request: Request, fold: Fold, model: Model, scores: F64 | None
    ) -> dict[str, float]:
        options, groups = request.options, raw.train.groups
        metrics = options.task.chosen_metrics(options.metric)
        meter = Meter(model.settings, metrics, options, options.negative_rate)
        renumber, first = raw.train.interner.renumbering(model.vocabulary), 0
        for block, _, held in split_blocks(raw.train.store, fold.test):
            rows, numbers = renumber(block.take(held)), first + np.flatnonzero(held)
            for part in spans(len(rows), SCORES_AT_ONCE // model.settings.outputs):
                own = model.scores(rows.take(part))
                labels, weights = rows.take(part).targets()
                meter.add(own, labels, weights, groups.take(numbers[part]) if groups else None)
                if scores is not None:
                    scores[numbers[part]] = own
            first += len(block)
        return meter.values()

    def opening_trials(self, options: Options) -> list[dict[str, Any]]:
        return search_space.opening_trials(options.task)

    def suggest(self, trial: Any, options: Options, data: LocalData, usual: Plan) -> dict[str, Any]:
        # Normalised rows cannot be scaled.
        may_flip_norm = usual.scales is None or bool(np.isin(usual.scales, (0, 1)).all())
        return search_space.suggest(trial, options, data.stats, may_flip_norm)
