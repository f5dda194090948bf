"""A ranking model's catalogue, prepared once to make one visitor's list after another."""

from functools import lru_cache
from typing import Any

import numpy as np

from ffmcli.model.event_log import Histories
from ffmcli.model.model import Model
from ffmcli.model.terms.base import PartialRows
from ffmcli.native.ranking import sort_ranks
from ffmcli.options.options import Options
from ffmcli.ranking.caps import Caps, capped_lists, once_each
from ffmcli.ranking.event_forms import CONTEXT, ITEM
from ffmcli.ranking.folding import history_changes, solve_contexts
from ffmcli.ranking.list_tables import SCORE, column_names
from ffmcli.ranking.matching import Matching
from ffmcli.ranking.recommending import Recommendations
from ffmcli.ranking.sides import Changes, known_rows
from ffmcli.ranking.top_lists import Seen, empty_ranks, merge_scores
from ffmcli.rows.rows import Block
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.scoring.candidates import CandidateScorer
from ffmcli.serving.catalogue import Categories, KeyLookup
from ffmcli.serving.requests import Request
from ffmcli.serving.scorer import RowScorer
from ffmcli.util.arrays import F32, I64, UNKNOWN, Array
from ffmcli.util.errors import ModelError
from ffmcli.util.listeners import Listener

CAPS_KEPT = 16
LEFT_OUT = np.array([UNKNOWN], np.uint32)  # the key of the items outside a request's category
Record = dict[str, Any]


def check_takes_requests(model: Model) -> None:
    if not model.ranking:
        raise ModelError("requests are for a model from --task ranking; for others, use candidates")
    if not model.encoding:
        raise ModelError(
            "requests name users and items by a table's cells, and this model is of libffm text; "
            "use recommend with --for and --events"
        )


class PreparedRecommender:
    """Threads and forks may share it."""

    def __init__(self, model: Model, options: Options, listener: Listener) -> None:
        check_takes_requests(model)
        assert model.ranking
        job = Matching(model, options, listener)
        users, items = job.sides([None, None])
        self.model, self.kept, self.repeats, self.key = model, job.kept, job.repeats, job.keys
        self.has_history = bool(job.kept and model.ranking.history)
        self.row_scorer = RowScorer(model)
        encoding = self.row_scorer.encoder.encoding
        self.users = KeyLookup(users, self.key[CONTEXT], encoding)
        self.items = KeyLookup(items, self.key[ITEM], encoding)
        self.user_rows, self.item_rows = users.rows.sparse(), items.rows.sparse()
        self.is_known_item = known_rows(model, items)

        self.empty_user = dict.fromkeys(job.form.names_of(CONTEXT, model.vocabulary))
        item_fields = set(map(int, job.form.item_fields))
        self.user_fields = tuple(f for f in range(len(encoding.columns)) if f not in item_fields)
        key_fields = job.form.fields_of(self.key[CONTEXT])
        self.is_user_key = model.vocabulary.features_in(key_fields)
        self.anonymous = self.anonymous_row([*map(int, key_fields)])

        # An item of the kept events has its number there as its key, and others come after those.
        self.item_keys, self.logged_items = self.items.of_row, 0
        if self.kept:
            numbers = self.kept.numbers(ITEM, self.item_rows)
            self.logged_items = len(self.kept.log.items)
            others = self.logged_items + self.items.of_row
            self.item_keys = np.where(numbers == UNKNOWN, others, numbers).astype(np.uint32)

        rows, entries = len(items.rows), len(items.rows.values)
        job.memory.claim("the items", sum(t.prepared_bytes(rows, entries) for t in model.terms))
        self.scorer = CandidateScorer(model, items.partial_rows(slice(None)))
        self.positions = np.arange(rows)
        self.categories = Categories(model, items)
        self.once_each = once_each(items.identities(self.key[ITEM]))
        self.caps = lru_cache(CAPS_KEPT)(self.new_caps)
        values = items.values(Recommendations.titles[ITEM])
        self.columns = [pick(items.rows.numbers) for pick in values.values()]
        self.names = [*column_names([[], [*values]], Recommendations.titles), SCORE]

    def packed(self, entries: list[Any]) -> SparseRows:
        return SparseRows.of_block(Block.of_row(self.row_scorer.packer.pack(entries)[0]))

    def anonymous_row(self, key_fields: list[int]) -> SparseRows:
        """Its key is an unseen value, since training may have learned from an empty one."""
        encoder = self.row_scorer.encoder
        entries = encoder.entries(self.empty_user, self.user_fields)
        entries = [entry for entry in entries if entry[1] not in key_fields]
        for field in key_fields:
            unseen = encoder.columns[field].fallback_ids(encoder.encoding.next_id + field)[1]
            entries.append((unseen, field, 1.0))
        return self.packed(entries)

    def user_row(self, user: Any) -> SparseRows:
        if user is None:
            return self.anonymous
        if len(found := self.users.positions([user])):
            return self.user_rows.take(found)
        cells = self.empty_user | self.users.cells(user)  # a side table may know a new user
        return self.packed(self.row_scorer.encoder.entries(cells, self.user_fields))

    def changes(self, user: SparseRows, session: I64) -> Changes:
        """What the events on these items add."""
        if self.kept and self.has_history:
            items = self.item_keys[session]
            items = items[items < self.logged_items]
            later = Histories(np.array([0, len(items)]), items)
            return history_changes(self.model, self.kept, user, later)
        distinct, numbers = np.unique(session, return_inverse=True)
        events = np.zeros(len(session), np.uint32), numbers.astype(np.uint32)
        rows, weights = self.item_rows.take(distinct), np.ones(len(session), np.float32)
        vectors, _ = solve_contexts(self.model, user, rows, events, weights, self.is_user_key, 1)
        return Changes(vectors)

    def scores(self, user: SparseRows, session: I64) -> F32:
        """One row, with a score for each item."""
        block, squares = user.packed(), np.ones(1)  # a ranking model does not normalise
        context = PartialRows(block, squares)
        if len(known := session[self.is_known_item[session]]):
            changes = self.changes(user, known)
            context = PartialRows(block, squares, changes.vectors, changes.pairs)
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(self.scorer.scores(context))

    def seen(self, user: SparseRows, session: I64, excluded: I64) -> Seen:
        parts = [self.item_keys[excluded], LEFT_OUT]
        if not self.repeats:
            parts.append(self.item_keys[session])
            if self.kept:
                parts.append(self.kept.histories(user).items)
        keys = np.sort(np.concatenate(parts))
        return Seen(np.zeros(1, np.int64), np.array([len(keys)]), keys)

    def new_caps(self, limits: tuple[tuple[str, int], ...]) -> Caps:
        caps = [self.categories.cap(name, limit) for name, limit in limits]
        return Caps.of([*caps, self.once_each], len(self.positions))

    def best(self, scores: F32, seen: Seen, request: Request) -> Array:
        caps, top = self.caps(tuple(request.cap.items())), min(request.top, len(self.positions))
        keys, positions = self.item_keys, self.positions
        masks = [self.categories.having(*each) for each in request.where.items()]
        if caps.can_bind:
            for mask in masks:
                keys = np.where(mask, keys, LEFT_OUT)
            return capped_lists(scores, caps, keys, seen, top)
        if masks:
            positions = np.flatnonzero(np.logical_and.reduce(masks))
            scores, keys = scores.take(positions, axis=1), keys[positions]
        ranks = empty_ranks(1, top)
        merge_scores(scores, positions, keys, seen, ranks)
        sort_ranks(ranks)
        return ranks

    def recommend(self, request: Request) -> list[Record]:
        user, session = self.user_row(request.user), self.items.positions(request.items)
        seen = self.seen(user, session, self.items.positions(request.exclude))
        ranks = self.best(self.scores(user, session), seen, request)[0]
        records = []
        for rank, (item, score) in enumerate(ranks[ranks["score"] > -np.inf].tolist(), 1):
            cells = [column[item] for column in self.columns]
            records.append(dict(zip(self.names, [*cells, rank, score], strict=True)))
        return records
