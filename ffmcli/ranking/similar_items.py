"""Whole items that are alike: one item's neighbours, or every item's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ffmcli.data.reader import Data
from ffmcli.model.model import Model
from ffmcli.model_io.naming import Naming
from ffmcli.native.ranking import sort_ranks
from ffmcli.options.options import Options
from ffmcli.ranking.cross_term import cross_term
from ffmcli.ranking.event_forms import ITEM
from ffmcli.ranking.matching import Matching
from ffmcli.ranking.neighbours import Neighbour, check_has_vectors, row_counts, similar
from ffmcli.ranking.recommending import BYTES_PER_THREAD, Recommendations
from ffmcli.ranking.sides import Description, Side
from ffmcli.ranking.top_lists import RANK, Seen, empty_ranks, merge_scores
from ffmcli.ranking.vectors import item_vectors
from ffmcli.util.array_spool import ArraySpool
from ffmcli.util.arrays import I64, Array, spans
from ffmcli.util.errors import DataError, OptionError, counted, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import WORKING_SPACE
from ffmcli.util.workers import ordered_map

SHRINKAGE = 2  # in events; with more, neighbours shared fewer attributes
ITEMS_AT_ONCE, NEIGHBOURS_AT_ONCE, RANKS_AT_ONCE = 512, 1024, 1 << 16
TITLES = "item", "similar"


@dataclass(frozen=True)
class SimilarItem(Neighbour):
    item: Description
    row: int  # among the items, from 1

    def record(self) -> dict[str, Any]:
        own, cells = super().record(), self.item if isinstance(self.item, dict) else {}
        return {f"item.{name}" if name in own else name: v for name, v in cells.items()} | own


def evidence(counts: I64) -> Array:
    """How much of a cosine with each item counts.

    Items with an event or two, by the same users, have the same direction by chance. One without
    events still has its side features, which count as one.
    """
    if not counts.any():  # libffm's file has no counts
        return np.ones(len(counts), np.float32)
    events = np.maximum(counts, 1)
    return np.asarray(events / (events + SHRINKAGE), np.float32)


class Catalogue:
    """The distinct items, by their positions. One without a vector is no one's neighbour."""

    def __init__(self, job: Matching, given: Data | None, min_count: int) -> None:
        model, items = job.model, job.items(given)
        self.key = job.keys[ITEM] if model.ranking else ()
        identities = items.identities(self.key)
        is_first = identities == 0
        is_first[np.unique(identities, return_index=True)[1]] = True
        self.items = items = items.take(is_first)
        fields = job.form.fields_of(self.key) if self.key else None
        self.counts = row_counts(model, items, fields, min_count)
        self.directions = item_vectors(model, items, job.memory)
        lengths = np.sqrt(np.einsum("ij,ij->i", self.directions, self.directions, dtype="f8"))
        self.has_vector = lengths != 0
        with np.errstate(all="ignore"):  # an overflow is an error once the scores are merged
            self.directions /= np.where(self.has_vector, lengths, 1)[:, None]
        self.evidence = evidence(self.counts)
        self.neighbours = np.flatnonzero(self.has_vector & (self.counts >= min_count))

    def name_of(self, position: int) -> str:
        cells = self.items.describe(int(self.items.rows.numbers[position]))
        if isinstance(cells, str):
            return cells
        return " ".join(f"{column}={cells[column]}" for column in self.key or [*cells][:1])

    def longest_list(self, top: int) -> int:
        return max(min(top, len(self.neighbours)), 1)

    def lists(self, positions: I64, top: int) -> Array:
        """The neighbours of these items, the best first. Any thread may call this."""
        ranks, own = empty_ranks(len(positions), top), self.directions[positions]
        starts = np.arange(len(positions))
        itself = Seen(starts, starts + 1, positions.astype(np.uint32))
        for tile in spans(len(self.neighbours), NEIGHBOURS_AT_ONCE):
            others = self.neighbours[tile]
            shrunk = self.directions[others]
            shrunk *= self.evidence[others, None]
            merge_scores(own @ shrunk.T, others, others.astype(np.uint32), itself, ranks)
        sort_ranks(ranks)
        return ranks


def matching_rows(model: Model, items: Side, name: str) -> I64:
    """The items with this cell, as `column=value` or in any column, or with this feature."""
    if items.columns is None:
        has = np.isin(items.rows.features, Naming(model).find(name))
        return np.flatnonzero(items.rows.row_sums(has))
    from ffmcli.tables.cells import equal_cells

    named = [(n, name[len(n) + 1 :]) for n in items.columns if name.startswith(f"{n}=")]
    for exactly in (True, False):
        for column, value in named or [(column, name) for column in items.columns]:
            has = equal_cells(items.cells(column), value, exactly)[items.rows.numbers]
            if has.any():
                return np.flatnonzero(has)
    return np.empty(0, np.int64)


def similar_items(
    model: Model,
    name: str,
    candidates: Data | None,
    top: int,
    min_count: int,
    options: Options,
    listener: Listener,
) -> list[Neighbour]:
    """Whole items, if the model or the caller has a list of them, and else single features."""
    check_has_vectors(model)
    if candidates is None and not model.ranking:
        return similar(model, name, top, min_count)
    catalogue = Catalogue(Matching(model, options, listener), candidates, min_count)
    items, name_of = catalogue.items, catalogue.name_of
    found, naming = matching_rows(model, items, name), Naming(model)
    if len(found) != 1:
        is_feature = candidates is None and len(naming.find(name)) == 1
        # A genre is a feature to compare. A title that two films share is not.
        if is_feature and cross_term(model).table[naming.find(name)[0]].any():
            return similar(model, name, top, min_count)
        if len(found):
            choices = ", ".join(quoted(name_of(row)) for row in found[:5].tolist())
            raise DataError(f"{len(found):,} items have {quoted(name)}; name one, as in {choices}")
        raise DataError(
            f"none of {items.name} has {quoted(name)}; they are spelled like {quoted(name_of(0))}"
        )
    if not catalogue.has_vector[found[0]]:
        raise DataError(f"the model knows nothing of {quoted(name)}: it has no trained feature")
    (ranks,) = catalogue.lists(found, catalogue.longest_list(top))
    neighbours: list[Neighbour] = []
    for at, score in ranks[ranks["score"] > -np.inf].tolist():
        number, count = int(items.rows.numbers[at]), int(catalogue.counts[at])
        neighbours.append(
            SimilarItem(name_of(at), score, count, items.describe(number), number + 1)
        )
    return neighbours


def every_list(job: Matching, catalogue: Catalogue, positions: I64, top: int) -> Iterator[Array]:
    """The lists of a few blocks of items at a time, with the neighbours' numbers."""
    memory, width = job.memory, catalogue.directions.shape[1]
    at_once = min(max(RANKS_AT_ONCE // top, 1), ITEMS_AT_ONCE)
    floats = at_once * NEIGHBOURS_AT_ONCE + 2 * (at_once + NEIGHBOURS_AT_ONCE) * width
    thread_bytes = BYTES_PER_THREAD + 4 * floats + 4 * at_once * top * RANK.itemsize
    threads = max(min(job.options.thread_count, memory.free // 2 // thread_bytes), 1)
    memory.claim(f"ranking the top {top:,}", threads * thread_bytes)

    def lists(part: slice) -> Array:
        ranks = catalogue.lists(positions[part], top)
        ranks["candidate"] = catalogue.items.rows.numbers[ranks["candidate"]]
        return ranks

    return ordered_map(lists, spans(len(positions), at_once), threads)


def all_similar_items(
    model: Model,
    candidates: Data | None,
    top: int,
    min_count: int,
    options: Options,
    listener: Listener,
    writer_bytes: int = 0,
) -> Recommendations:
    """Each item's neighbours, as lists whose contexts are the items."""
    check_has_vectors(model)
    if candidates is None and not model.ranking:
        raise OptionError("give the items with --from; only a --task ranking model knows its own")
    job = Matching(model, options, listener)
    job.memory.claim("writing a table", writer_bytes)
    catalogue = Catalogue(job, candidates, min_count)
    items, positions = catalogue.items, np.flatnonzero(catalogue.has_vector)
    if not len(positions):
        raise DataError(f"the model knows nothing of {items.name}: none has a trained feature")
    if unknown := len(items.rows) - len(positions):
        listener.note(f"leaving out {counted(unknown, 'item')} without a trained feature")
    job.memory.release(WORKING_SPACE)  # nothing more is read
    lists = every_list(job, catalogue, positions, catalogue.longest_list(top))
    results, done = ArraySpool(job.memory.free // 2, options.tmp_dir), 0
    for ranks in lists:
        results.append(ranks)
        done += len(ranks)
        listener.progress("ranking", done, len(positions))
    return Recommendations(items.take(catalogue.has_vector), items, results, 0, TITLES)
