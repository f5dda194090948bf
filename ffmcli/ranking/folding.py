"""Folds events into a ranking model's contexts, by the step that training takes for each."""

from dataclasses import dataclass

import numpy as np

from ffmcli.model.kernels import kernel_name
from ffmcli.model.model import Model
from ffmcli.native.als import RowSolver
from ffmcli.ranking.cross_term import cross_term
from ffmcli.ranking.distinct import latest
from ffmcli.ranking.event_files import EventFile
from ffmcli.ranking.event_forms import CONTEXT, KeyNames
from ffmcli.ranking.pairs import Pairs, pair_keys
from ffmcli.ranking.problem import CONTEXT_POWER, confidences, key_penalties
from ffmcli.ranking.sides import Side
from ffmcli.rows.vocabulary import numbered
from ffmcli.util.arrays import F32, U32, U64, UNKNOWN, spans
from ffmcli.util.workers import run_all

MOST_STEPS = 50  # of conjugate gradients, which stop once they have converged
CONTEXTS_AT_ONCE = 256


@dataclass(frozen=True)
class Folded:
    signatures: U64  # of the contexts' keys
    changes: F32  # to their vectors, and last a row of zeros
    new: int  # how many of them training did not see

    def positions(self, signatures: U64) -> U32:
        """Return each context's row of `changes`."""
        return np.minimum(numbered(self.signatures)[0].find(signatures)[0], len(self.signatures))


def fold_in(
    model: Model,
    events: EventFile,
    sides: list[Side],
    keys: KeyNames,
    key_fields: list[str],
    threads: int,
) -> Folded:
    """`sides` are the events' own. A key's last row stands for all of its rows."""
    assert model.ranking
    settings, state = model.settings, model.ranking
    vocabulary, table = model.vocabulary, cross_term(model).table
    signatures = [rows.signatures(key) for rows, key in zip(events.sides, keys, strict=True)]
    last = [*map(latest, signatures, events.times)]
    numbers = [numbered(own)[1][of] for own, of in zip(signatures, events.numbers, strict=True)]
    contexts, items = (side.rows.sparse().take(own) for side, own in zip(sides, last, strict=True))
    pairs = Pairs.of(pair_keys(*numbers), len(contexts), events.weights)
    assert pairs.weights is not None
    pairs = Pairs(pairs.offsets, pairs.partners, confidences(pairs.weights, state.weight_unit))
    is_key, is_pool = vocabulary.features_in(key_fields), np.zeros(len(vocabulary), bool)
    is_pool[vocabulary.pools[vocabulary.pools != UNKNOWN]] = True
    own, earlier = contexts.within(is_key), np.full(len(contexts), np.inf)
    np.minimum.at(earlier, own.row_of(), vocabulary.counts[own.features])
    is_known = (earlier > 0) & (earlier < np.inf)
    penalties = key_penalties(
        settings.l2, pairs.totals() + np.where(is_known, earlier, 0), CONTEXT_POWER
    )
    before, vectors = contexts.sums(table), contexts.within(~is_pool).sums(table)
    # A known context's earlier events are not at hand, but they held its vector where it is. So
    # centre its penalty where that has the same effect.
    pulls = np.where(is_known, 1 / penalties, 0).astype(np.float32)
    owns = -(state.gram * vectors) * pulls[:, None]
    rows, shares = np.arange(len(contexts), dtype=np.uint32), np.ones(len(contexts), np.float32)
    solver = RowSolver(
        pairs.offsets,
        pairs.partners,
        pairs.weights,
        settings.pos_weight,
        rows,
        rows,
        shares,
        penalties,
        kernel_name(),
    )
    arrays = vectors, owns, items.sums(table), state.gram
    parts = spans(len(rows), CONTEXTS_AT_ONCE)
    run_all(lambda part: solver.solve(part.start, part.stop, *arrays, MOST_STEPS), parts, threads)
    changes = np.vstack([vectors - before, np.zeros_like(before[:1])])
    return Folded(signatures[CONTEXT][last[CONTEXT]], changes, int((~is_known).sum()))
