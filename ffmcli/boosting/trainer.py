"""Trains the plain model as usual, and then adds trees to it."""

from dataclasses import replace

import numpy as np

from ffmcli.boosting.crosses import MOST_CLASSES, MOST_CROSSES
from ffmcli.boosting.examples import Examples, reweighted
from ffmcli.boosting.fine_encoding import FineEncoding
from ffmcli.boosting.fitting import fit_trees
from ffmcli.boosting.folds import Folds
from ffmcli.boosting.growing import import_lightgbm
from ffmcli.boosting.layouts import choose_layout
from ffmcli.boosting.out_of_fold import out_of_fold
from ffmcli.boosting.reporting import gain_note, measured
from ffmcli.boosting.row_access import blocks_for
from ffmcli.model.model import Model
from ffmcli.model.trees.layout import Layout
from ffmcli.options.options import Options
from ffmcli.rows.splits import Fold, Split
from ffmcli.training.local import LocalData
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.raw_rows import RawRows
from ffmcli.training.request import Request
from ffmcli.training.row_trainer import RowTrainer
from ffmcli.training.stats import split_blocks
from ffmcli.util.arrays import F64, Mask
from ffmcli.util.errors import TrainingError
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import MODEL

FEWEST_ROWS, FEWEST_FOLDS, FEWEST_VALID_ROWS = 200, 3, 40
CLAIM = "the rows and statistics of --boost"


def bytes_needed(raw: RawDataset) -> int:
    """An estimate, since the columns and crosses are not chosen yet."""
    rows = sum(len(part.store) for part in raw.parts)
    outputs = len(raw.train.classes) or 1
    stored = sum(part.store.nbytes for part in raw.parts)
    columns = max(len(raw.train.interner.fields.map), stored // (4 * rows) - 10, 1)
    crosses = min(columns + columns * (columns - 1) // 2 + columns**3 // 12, MOST_CROSSES)
    statistics = crosses * (1 + min(outputs, MOST_CLASSES))
    return 3 * stored + rows * (100 + 60 * outputs + 30 * min(columns, 1024) + 10 * statistics)


def added_feature_bytes(raw: RawDataset, options: Options) -> int:
    """For a feature of the fine encoding: its weights, and its value as text."""
    vectors = len(raw.train.interner.fields.map) if options.model.is_field_aware else 1
    return 200 + 4 * (len(raw.train.classes) or 1) * (1 + vectors * options.factors)


def roles_of(rows: RawRows, split: Split | None, ignored: Split | None) -> tuple[Mask, Mask]:
    """Which rows train, and which validate. One without weight does neither."""
    parts = [np.empty((2, 0), bool)]
    for block, *roles in split_blocks(rows.store, split, ignored):
        parts.append(np.array(roles) & (block.targets()[1] > 0))
    trains, validates = np.hstack(parts)
    return trains, validates


def examples_of(
    model: Model, layout: Layout, rows: RawRows, chosen: Mask, scored: bool
) -> Examples:
    """Read the chosen rows. They get the factors' scores if `scored`, and else NaN."""
    settings, parts = model.settings, []
    for block in blocks_for(model, rows, chosen):
        labels, weights = block.targets()
        targets = settings.task.targets(labels, settings.classes)
        if settings.pos_weight != 1:  # else the trees would undo it
            targets, weights = reweighted(targets, weights, settings.pos_weight, 1)
        scores = np.full((len(block), settings.outputs), np.nan)
        if scored:
            scores = model.factors.scores(block)
        parts.append(Examples(*layout.read(block), scores, targets, weights))
    return Examples.joined(parts)


class BoostData(LocalData):
    """The plain model's data, and the finely encoded rows behind it."""

    def __init__(
        self, raw: RawDataset, options: Options, split: Split | None, ignored: Split | None
    ) -> None:
        self.fine = FineEncoding(raw)
        needed = bytes_needed(raw) + len(self.fine.ids) * added_feature_bytes(raw, options)
        raw.memory.claim(CLAIM, needed, "leave out --boost", TrainingError)
        super().__init__(self.fine.plain_data(), options, split, ignored, reused=True)


class BoostTrainer(RowTrainer):
    def check(self, options: Options, keeps_scores: bool = False) -> None:
        import_lightgbm()

    def prepare(
        self,
        raw: RawDataset,
        request: Request,
        split: Split | None,
        ignored: Split | None = None,
        reused: bool = False,
    ) -> BoostData:
        return BoostData(raw, request.options, split, ignored)

    def finish(self, model: Model, data: LocalData, request: Request, listener: Listener) -> Model:
        assert isinstance(data, BoostData)
        data.close()
        raw, options = data.fine.raw, request.options
        trains, validates = roles_of(raw.train, data.split, data.ignored)
        folds = Folds.of(np.flatnonzero(trains), raw.splitter, options.seed)
        if folds.rows < FEWEST_ROWS or len(folds) < FEWEST_FOLDS:
            wanted = f"{FEWEST_FOLDS} groups or times"
            if folds.rows < FEWEST_ROWS:
                wanted = f"{FEWEST_ROWS} training rows"
            listener.warn(f"--boost needs at least {wanted}, so the model has no trees")
            return model
        source = raw.valid or raw.train
        validates = roles_of(raw.valid, None, None)[0] if raw.valid else validates
        if validates.sum() < FEWEST_VALID_ROWS:
            folds, validates = folds.holding_out(), np.zeros_like(validates)
        with raw.memory.temporarily():
            raw.memory.record(MODEL, model.resident_bytes)
            scores = out_of_fold(model, data.raw, folds, request, listener)
        fine = data.fine.refined(model, trains)
        layout = choose_layout(fine.vocabulary, raw.encoding, blocks_for(fine, raw.train, trains))
        rows = examples_of(fine, layout, raw.train, trains, scored=False)
        rows = rows.take(np.cumsum(trains)[folds.positions] - 1)
        rows = replace(rows, scores=scores, weights=rows.weights / rows.weights.mean())
        valid = examples_of(fine, layout, source, validates, scored=True)
        if raw.valid and options.negative_rate != 1:  # unlike the others, these were not sampled
            targets, weights = reweighted(valid.targets, valid.weights, 1, options.negative_rate)
            valid = replace(valid, targets=targets, weights=weights)
        has_own_validation = not valid
        valid = valid or rows.take(slice(folds.rows, None))
        found = fit_trees(options.task, layout, rows, folds, valid, options, listener)
        meter = before = measured(valid, valid.scores, model.settings, options)
        if found:
            term, scores = found
            meter = measured(valid, scores, model.settings, options)
            listener.note(gain_note(term, before, meter, has_own_validation))
            model = replace(fine, further_terms=(term,)).validated(meter.values())
        if has_own_validation and (warning := meter.no_gain_warning(validated=True)):
            listener.warn(warning)
        return model

    def measure_fold(
        self, raw: RawDataset, request: Request, fold: Fold, model: Model, scores: F64 | None
    ) -> dict[str, float]:
        own = raw if model.further_terms else FineEncoding(raw).plain_data()
        return super().measure_fold(own, request, fold, model, scores)
