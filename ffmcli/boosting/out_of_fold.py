"""Scores each training row with a model that has not learned it."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from ffmcli.boosting.folds import Folds
from ffmcli.boosting.row_access import blocks_for, feature_counts, mask_of, with_ids_replaced
from ffmcli.model.model import Model
from ffmcli.training.fit import fit, without_validation
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.raw_rows import RawRows
from ffmcli.training.request import Request
from ffmcli.training.row_trainer import RowTrainer
from ffmcli.util.arrays import F64, I64, Mask
from ffmcli.util.listeners import Listener, ProgressOnly

ALIGNED_ROWS = 5000  # on which two models' mean scores are compared


def scores_of(model: Model, rows: RawRows, positions: I64) -> F64:
    blocks = blocks_for(model, rows, mask_of(rows, positions))
    scores = np.empty((len(positions), model.columns))
    scores[np.argsort(positions)] = np.concatenate([*map(model.factors.scores, blocks)])
    return scores


@contextmanager
def pooled_anew(raw: RawDataset, learned: I64, min_count: int) -> Iterator[RawDataset]:
    """Pool the values of a table that are rare in the rows at the positions `learned`.

    The encoding counted all rows, so a row's own value helped decide whether it is pooled. A new
    row's value cannot, and the scores out of fold must look like those of new rows.
    """
    pools = {
        id: column.other
        for column in (raw.encoding.columns if raw.encoding else ())
        if column.lists_its_cells and column.other is not None
        for id in column.ids
    }
    if not pools:
        yield raw
        return
    ids, parents = np.array([*pools], np.uint64), np.array([*pools.values()], np.uint64)
    is_rare = feature_counts(raw.train, mask_of(raw.train, learned), ids) < min_count
    rows = with_ids_replaced(raw.train, ids[is_rare], parents[is_rare])
    with closing(rows.store):
        yield replace(raw, train=rows)


def fit_to(raw: RawDataset, positions: I64, request: Request, listener: Listener) -> Model:
    trainer, is_left_out = RowTrainer(), ~mask_of(raw.train, positions)

    def left_out(_: I64, positions: I64) -> Mask:
        return is_left_out[positions]

    with closing(trainer.prepare(raw, request, left_out, left_out, reused=True)) as data:
        return fit(trainer.plan, data, request, ProgressOnly(listener))


def out_of_fold(
    model: Model, raw: RawDataset, folds: Folds, request: Request, listener: Listener
) -> F64:
    """Return the scores in the order of the folds. The models are trained as `model` was."""
    request = without_validation(request.updated({"checkpoint": None}), model.epochs)
    request, raw = replace(request, is_strict=False), replace(raw, valid=None)
    scores, models = np.full((len(folds.positions), model.columns), np.nan), folds.models()
    listener.note(f"boost: training {len(models)} more models, for scores out of fold")
    for learned, span in models:
        with pooled_anew(raw, learned, request.options.table_min_count) as data:
            own = fit_to(data, learned, request, listener)
            # A model's last steps shift all its scores a little. The trees must see the final
            # model's shift, or they would learn to tell the folds apart.
            sample = learned[:: math.ceil(len(learned) / ALIGNED_ROWS)]
            shifts = scores_of(model, raw.train, sample) - scores_of(own, data.train, sample)
            scores[span] = scores_of(own, data.train, folds.positions[span]) + shifts.mean(axis=0)
            del own
    return scores
