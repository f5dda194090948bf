"""The tensors that only a ranking model has. A damaged one raises ValueError or LookupError."""

from collections.abc import Mapping
from dataclasses import astuple

import numpy as np

from ffmcli.model.event_log import EventLog, Histories
from ffmcli.model.ranking import PAIR_FEATURES, Clock, HistoryState, RankingState
from ffmcli.model.settings import Settings
from ffmcli.model.solvers import SOFTMAX
from ffmcli.model_io import schema
from ffmcli.model_io.container import checked
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.util.arrays import Array

Tensors = Mapping[str, Array]


def ranking_tensors(state: RankingState) -> dict[str, Array]:
    tensors: dict[str, Array] = {
        "item_gram": state.gram,
        "weight_unit": np.array([state.weight_unit]),
        "contexts": np.frombuffer(state.contexts, np.uint8),
        "items": np.frombuffer(state.items, np.uint8),
    }
    if log := state.log:
        for prefix, part in (("user", log.contexts), ("item", log.items), ("event", log.histories)):
            tensors |= {f"{prefix}_{n}": each for n, each in vars(part).items() if each is not None}
    if history := state.history:
        tensors["history_vectors"], tensors["history_lags"] = history.vectors, history.lags
        tensors["history_length"] = np.array([history.length])
        tensors["history_clock"] = np.array(astuple(history.clock), np.float64)
        tensors["pair_weights"] = history.pair_weights
    return tensors


def read_lists(tensors: Tensors, prefix: str, members: str, bound: int) -> tuple[Array, Array]:
    """The offsets of some lists, and their members, which are indices below `bound`."""
    offsets = checked(tensors, f"{prefix}_offsets", (len(tensors[f"{prefix}_offsets"]),), np.int64)
    indices = checked(tensors, f"{prefix}_{members}", (int(offsets[-1]),), np.uint32)
    if offsets[0] or (np.diff(offsets) < 0).any() or indices.max() >= bound:
        raise ValueError(prefix)
    return offsets, indices


def read_log(tensors: Tensors) -> EventLog:
    sides = []
    for prefix in ("user", "item"):
        offsets, features = read_lists(tensors, prefix, "features", len(tensors["feature_ids"]))
        values = checked(tensors, f"{prefix}_values", (len(features),), np.float32)
        sides.append(SparseRows(offsets, features, values))
    offsets, items = read_lists(tensors, "event", "items", len(sides[1]))
    weights, times = (
        checked(tensors, name, (len(items),), dtype) if name in tensors else None
        for name, dtype in (("event_weights", np.float32), ("event_times", np.float64))
    )
    if len(offsets) != len(sides[0].offsets):
        raise ValueError("event_offsets")
    return EventLog(sides[0], sides[1], Histories(offsets, items, weights, times))


def read_history(tensors: Tensors, log: EventLog | None, width: int) -> HistoryState:
    if not log or log.histories.times is None:
        raise ValueError("event_times")
    now, half_life, span = checked(tensors, "history_clock", (3,), np.float64).tolist()
    lags = max(len(tensors["history_lags"]), 3)
    return HistoryState(
        checked(tensors, "history_vectors", (len(log.items), width), np.float32),
        checked(tensors, "history_lags", (lags, width), np.float32),
        schema.positive(checked(tensors, "history_length", (1,), np.float64).item()),
        checked(tensors, "pair_weights", (PAIR_FEATURES + 1,), np.float32),
        Clock(now, schema.not_negative(half_life), schema.positive(span)),
    )


def read_ranking(tensors: Tensors, settings: Settings) -> RankingState:
    log = read_log(tensors) if "event_items" in tensors else None
    return RankingState(
        checked(tensors, "item_gram", (settings.width,), np.float32),
        schema.positive(checked(tensors, "weight_unit", (1,), np.float64).item()),
        tensors["contexts"].tobytes(),
        tensors["items"].tobytes(),
        log,
        read_history(tensors, log, settings.width) if settings.solver == SOFTMAX else None,
    )
