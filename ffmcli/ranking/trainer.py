"""All that `train`, `cv` and `tune` know of ranking."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ffmcli.data.checks import RowValidator
from ffmcli.data.reader import Reader
from ffmcli.io.text import LineSource, TextSource
from ffmcli.model.model import Model
from ffmcli.model.solvers import SOFTMAX
from ffmcli.options.options import Options
from ffmcli.options.spec import flag
from ffmcli.ranking.catalogue import Collector
from ffmcli.ranking.defaults import MOST_EPOCHS, ranking_settings, stops_itself
from ffmcli.ranking.event_data import EventData
from ffmcli.ranking.event_forms import event_form
from ffmcli.ranking.event_rows import EventRows
from ffmcli.rows.rows import Source
from ffmcli.rows.splits import Fold, Split
from ffmcli.training.defaults import rounded
from ffmcli.training.growth import Growth
from ffmcli.training.plan import Plan
from ffmcli.training.planner import describe
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import Request
from ffmcli.training.trainer import Trainer
from ffmcli.util.arrays import F64, I64, UNKNOWN, Mask
from ffmcli.util.errors import OptionError
from ffmcli.util.listeners import Listener

if TYPE_CHECKING:  # the tables' libraries are optional, and slow to import
    from ffmcli.tables.table import Table

# Of the defaults, that the tuner tries.
MULTIPLES = {"l2": (0.3, 2.5), "pos_weight": (0.25, 8), "learning_rate": (0.25, 2.5)}


class RankingPlan(Plan):
    @property
    def model_bytes(self) -> int:
        return 4 * (self.settings.width + 2) * len(self.vocabulary)


class RankingTrainer(Trainer[EventData]):
    def check(self, options: Options, keeps_scores: bool = False) -> None:
        if not options.item:
            raise OptionError(
                "--task ranking needs --item: the column, or the fields, to be chosen"
            )
        if options.l2 == 0 and options.solver.uses("l2"):
            raise OptionError("--task ranking needs an -l above 0")
        for name in ("group", "encoding_from"):
            if getattr(options, name):
                raise OptionError(
                    f"--task ranking needs each context's and item's events: no {flag(name)}"
                )
        if keeps_scores:
            raise OptionError("--task ranking is measured by lists, so there are no --predictions")

    def arrange(
        self, table: "Table", request: Request, listener: Listener
    ) -> tuple["Table", dict[str, Any]]:
        from ffmcli.ranking.log_reading import arrange_log

        return arrange_log(table, request.options, request.old, listener)

    def new_rows(
        self, request: Request, validator: RowValidator, source: Source, reader: Reader
    ) -> EventRows:
        options = request.options
        collector = Collector(event_form(options.item, reader.encoding, options.names), options.key)
        if not request.old:  # user 5 is not item 5
            options = options.updated(per_field_ids=isinstance(source, TextSource | LineSource))
        return EventRows(replace(validator, needs_fields=True), options, reader.memory, collector)

    def prepare(
        self,
        raw: RawDataset,
        request: Request,
        split: Split | None,
        ignored: Split | None = None,
        reused: bool = False,
    ) -> EventData:
        return EventData(raw, request, split, ignored, reused)

    def plan(self, data: EventData, request: Request, listener: Listener) -> Plan:
        options, stats = request.options, data.stats
        growth = Growth.of(stats, request.old)
        plan = RankingPlan(
            ranking_settings(options, stats),
            stats.grown,
            metrics=options.task.chosen_metrics(options.metric),
            epochs=MOST_EPOCHS if stops_itself(options, stats) else options.epochs,
            entries_per_row=stats.entries_per_row,
            fingerprint=growth.fingerprint,
            encoding=data.encoding,
            labels=growth.labels(stats.mean_weight),
        )
        describe(plan, stats, request.old, listener)
        return plan

    def measure_fold(
        self, raw: RawDataset, request: Request, fold: Fold, model: Model, scores: F64 | None
    ) -> dict[str, float]:
        """Measure on the fold's test events, leaving out the pairs that training has seen."""

        def not_tested(numbers: I64, positions: I64) -> Mask:
            return fold.left_out(numbers, positions) & ~fold.test(numbers, positions)

        data = EventData(raw, request, fold.left_out, not_tested, reused=True)
        vocabulary = data.stats.grown
        assert data.validator
        features, _ = model.vocabulary.feature_map.find(vocabulary.keys)
        fields, _ = model.vocabulary.field_map.find(vocabulary.field_ids[vocabulary.fields])
        known = np.where(
            features == UNKNOWN, model.vocabulary.pools.take(fields, mode="clip"), features
        )
        data.validator.renumber(np.where(fields == UNKNOWN, fields, known))
        options = request.options
        metrics = options.task.chosen_metrics(options.metric)
        return data.validator.values(model, metrics, data.threads)

    def opening_trials(self, options: Options) -> list[dict[str, Any]]:
        """Each solver takes the options that it has."""
        usual = {"factors": 0, "l2": 1.0, "pos_weight": 1.0, "learning_rate": 1.0}
        changes = (
            {"l2": 1.25, "learning_rate": 0.5},
            {"l2": 0.75, "learning_rate": 1.6},
            {"pos_weight": 2.5, "learning_rate": 0.3},
            {"pos_weight": 0.5, "learning_rate": 0.75},
        )
        return [usual, *(usual | each for each in changes), usual | {"factors": 1}]

    def suggest(self, trial: Any, options: Options, data: EventData, usual: Plan) -> dict[str, Any]:
        def multiple(name: str, default: float) -> float:
            return rounded(default * trial.suggest_float(name, *MULTIPLES[name], log=True))

        chosen: dict[str, Any] = {}
        if "factors" not in options.given:
            chosen["factors"] = int(
                usual.settings.factors * 2 ** trial.suggest_int("factors", -1, 1)
            )
        if data.stats.solver == SOFTMAX:
            if "learning_rate" not in options.given:
                chosen["learning_rate"] = multiple("learning_rate", usual.settings.learning_rate)
            return chosen and chosen | {"solver": SOFTMAX}
        if "pos_weight" not in options.given:
            chosen["pos_weight"] = multiple("pos_weight", usual.settings.pos_weight)
        if "l2" not in options.given:
            confidence = chosen.get("pos_weight", options.pos_weight)
            chosen["l2"] = multiple("l2", data.stats.usual_l2(confidence))
        return chosen
