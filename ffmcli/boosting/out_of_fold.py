"""Scores each training row with a model that has not learned it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from ffmcli.boosting.folds import Folds
from ffmcli.model.model import Model
from ffmcli.rows.rows import Block
from ffmcli.training.fit import fit, without_validation
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.raw_rows import RawRows
from ffmcli.training.request import Request
from ffmcli.training.row_trainer import RowTrainer
from ffmcli.util.arrays import F64, I64, Mask
from ffmcli.util.listeners import Listener, ProgressOnly

ALIGNED_ROWS = 5000


def blocks_for(model: Model, rows: RawRows, chosen: Mask) -> Iterator[Block]:
    renumber, first = rows.interner.renumbering(model.vocabulary), 0
    for block in rows.store.blocks():
        yield renumber(block.take(chosen[first : first + len(block)]))
        first += len(block)


def mask_of(rows: RawRows, positions: I64) -> Mask:
    mask = np.zeros(len(rows.store), bool)
    mask[positions] = True
    return mask


def scores_of(model: Model, rows: RawRows, positions: I64) -> F64:
    blocks = blocks_for(model, rows, mask_of(rows, positions))
    scores = np.empty((len(positions), model.columns))
    scores[np.argsort(positions)] = np.concatenate([*map(model.factors.scores, blocks)])
    return scores


def fit_to(raw: RawDataset, positions: I64, request: Request, listener: Listener) -> Model:
    trainer, is_left_out = RowTrainer(), ~mask_of(raw.train, positions)

    def left_out(_: I64, positions: I64) -> Mask:
        return is_left_out[positions]

    with closing(trainer.prepare(raw, request, left_out, left_out, reused=True)) as data:
        return fit(trainer.plan, data, request, ProgressOnly(listener))


def out_of_fold(
    model: Model, raw: RawDataset, folds: Folds, request: Request, listener: Listener
) -> F64:
    """In the order of the folds, from models that are trained as this one was."""
    request = without_validation(request.updated({"checkpoint": None}), model.epochs)
    request, raw = replace(request, is_strict=False), replace(raw, valid=None)
    scores, models = np.full((len(folds.positions), model.columns), np.nan), folds.models()
    listener.note(f"boost: training {len(models)} more models, for scores out of fold")
    for learned, span in models:
        own = fit_to(raw, learned, request, listener)
        # A model's last steps shift all its scores a little. The trees must see the final one's.
        sample = learned[:: -(-len(learned) // ALIGNED_ROWS)]
        shifts = scores_of(model, raw.train, sample) - scores_of(own, raw.train, sample)
        scores[span] = scores_of(own, raw.train, folds.positions[span]) + shifts.mean(axis=0)
        del own
    return scores
