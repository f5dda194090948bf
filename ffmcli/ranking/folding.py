"""Folds events into a ranking model's contexts, as training would have."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ffmcli.model.event_log import Histories
from ffmcli.model.kernels import kernel_name
from ffmcli.model.model import Model
from ffmcli.native.als import RowSolver
from ffmcli.ranking.cross_term import cross_term
from ffmcli.ranking.distinct import latest
from ffmcli.ranking.event_files import EventFile
from ffmcli.ranking.event_forms import CONTEXT, ITEM, KeyNames
from ffmcli.ranking.histories import context_vectors, extended, pair_scores
from ffmcli.ranking.kept_events import KeptEvents
from ffmcli.ranking.pairs import Pairs, pair_keys
from ffmcli.ranking.problem import CONTEXT_POWER, confidences, key_penalties
from ffmcli.ranking.sides import Changes, Side
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.rows.vocabulary import numbered
from ffmcli.util.arrays import F32, U32, U64, UNKNOWN, Mask, spans
from ffmcli.util.workers import run_all

MOST_STEPS = 50  # of conjugate gradients, which stop once they have converged
CONTEXTS_AT_ONCE = 256


@dataclass(frozen=True)
class Folded:
    signatures: U64  # of the contexts' keys
    changes: Changes  # with a last row of none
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
    kept: KeptEvents | None,
    threads: int,
) -> Folded:
    """`sides` are the events' own. A key's last row stands for all of its rows."""
    signatures = [rows.signatures(key) for rows, key in zip(events.sides, keys, strict=True)]
    last = [*map(latest, signatures, events.times)]
    numbers = [numbered(own)[1][of] for own, of in zip(signatures, events.numbers, strict=True)]
    contexts, items = (side.rows.sparse().take(own) for side, own in zip(sides, last, strict=True))
    if kept and model.ranking and model.ranking.history:
        chosen = kept.numbers(ITEM, items)[numbers[ITEM]]
        later = Histories.of(
            len(contexts), numbers[CONTEXT], chosen, events.weights, events.event_times
        )
        changes = history_changes(model, kept, contexts, later.only(later.items != UNKNOWN))
        is_known = kept.numbers(CONTEXT, contexts) != UNKNOWN
    else:
        is_key = model.vocabulary.features_in(key_fields)
        vectors, is_known = solve_contexts(
            model, contexts, items, numbers, events.weights, is_key, threads
        )
        changes = Changes(vectors)
    return Folded(signatures[CONTEXT][last[CONTEXT]], changes.with_none(), int((~is_known).sum()))


def history_changes(
    model: Model, kept: KeptEvents, contexts: SparseRows, later: Histories
) -> Changes:
    """For --solver softmax: what these contexts' `later` events add to their kept ones."""
    assert model.ranking
    assert model.ranking.history
    state, unit = model.ranking.history, model.ranking.weight_unit
    earlier = kept.histories(contexts)
    whole = extended(earlier, later, state.clock)
    before = contexts.within(kept.is_key).sums(cross_term(model).table)
    after = context_vectors(state, whole)
    if not model.settings.repeats:
        return Changes(after - before)
    new = pair_scores(state, whole, after, kept.item_vectors, unit)
    old = pair_scores(state, earlier, before, kept.item_vectors, unit)
    order = np.argsort(np.append(new.row_of(), old.row_of()), kind="stable")
    items, values = np.append(new.features, old.features), np.append(new.values, -old.values)
    features = kept.item_features[items[order]]
    return Changes(after - before, SparseRows.of(new.counts + old.counts, features, values[order]))


def solve_contexts(
    model: Model,
    contexts: SparseRows,
    items: SparseRows,
    numbers: Sequence[U32],
    weights: F32,
    is_key: Mask,
    threads: int,
) -> tuple[F32, Mask]:
    """For --solver als: the changes to the contexts' vectors, and which contexts it knew.

    `numbers` are each event's context, and each event's item.
    """
    assert model.ranking
    settings, state = model.settings, model.ranking
    vocabulary, table = model.vocabulary, cross_term(model).table
    pairs = Pairs.of(pair_keys(*numbers), len(contexts), weights)
    assert pairs.weights is not None
    pairs = Pairs(pairs.offsets, pairs.partners, confidences(pairs.weights, state.weight_unit))
    is_pool = np.zeros(len(vocabulary), bool)
    is_pool[vocabulary.pools[vocabulary.pools != UNKNOWN]] = True
    own, earlier = contexts.within(is_key), np.full(len(contexts), np.inf)
    np.minimum.at(earlier, own.row_of(), vocabulary.counts[own.features])
    is_known = (earlier > 0) & (earlier < np.inf)
    penalties = key_penalties(
        settings.l2, pairs.totals() + np.where(is_known, earlier, 0), CONTEXT_POWER
    )
    before, vectors = contexts.sums(table), contexts.within(~is_pool).sums(table)
    # A known context's earlier events held its vector where it is. Centring its penalty there
    # has the same effect, and needs none of them.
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
    return vectors - before, is_known
