"""Some users' last baskets, which --solver softmax does not train on at first.

They tell it when to stop, and how to blend its score with popularity and with repeats.
"""

from dataclasses import dataclass

import numpy as np

from ffmcli.model.event_log import Histories
from ffmcli.model.ranking import PAIR_FEATURES, Clock
from ffmcli.ranking.histories import freshness, pair_features, trends
from ffmcli.ranking.pairs import pair_keys
from ffmcli.rows.sparse_rows import row_totals
from ffmcli.util.arrays import F32, F64, I64, Array, Mask, is_among, ranges, spans

MOST_EVENTS, LARGEST_SHARE, FEWEST_EVENTS = 4000, 0.05, 30
MOST_RANKED, RANKS_COUNTED, SCORES_AT_ONCE = 8000, 100, 1 << 18
# The blend tells each event's item from so many other items, and from so many of the user's own.
OTHERS, OWN = 96, 64
RIDGE, NEWTON_STEPS, LEAST_HISTORY_WEIGHT = 2, 12, 0.01


@dataclass(frozen=True)
class Blend:
    """The weights of a score's parts."""

    history: float = 1
    popularity: float = 0
    trend: float = 0
    pairs: tuple[float, ...] = (0,) * (PAIR_FEATURES + 1)


def popularity(histories: Histories, items: int) -> F64:
    return np.asarray(np.log(np.bincount(histories.items, minlength=items) + 0.5))


def draw_items(totals: F64, shape: tuple[int, ...], rng: np.random.Generator) -> I64:
    """`totals` are the running sums of the items' odds."""
    return np.asarray(np.searchsorted(totals[:-1], rng.random(shape) * totals[-1]))


def fit_softmax(features: F32, offsets: F32, start: F64) -> F64:
    """Newton's method. Each event's first candidate is the right one, and `start` is the prior."""

    def chances_and_loss(weights: F64) -> tuple[F32, float]:
        scores = features @ weights.astype(np.float32) + offsets
        scores -= scores.max(axis=1, keepdims=True)
        odds = np.exp(scores)
        totals = odds.sum(axis=1, keepdims=True)
        loss = np.sum(np.log(totals[:, 0]) - scores[:, 0], dtype=np.float64)
        return odds / totals, float(loss + RIDGE * np.square(weights - start).sum() / 2)

    weights, flat = start, features.reshape(-1, len(start))
    chances, loss = chances_and_loss(weights)
    for _ in range(NEWTON_STEPS):
        means = (chances[:, None] @ features)[:, 0].astype(np.float64)
        gradient = (means - features[:, 0]).sum(axis=0) + RIDGE * (weights - start)
        hessian = (flat.T * chances.ravel()) @ flat - means.T @ means + RIDGE * np.eye(len(start))
        step = np.linalg.solve(hessian, gradient)
        while (tried := chances_and_loss(weights - step))[1] > loss and abs(step).max() > 1e-3:
            step /= 2
        weights, (chances, loss) = weights - step, tried
        if abs(step).max() < 1e-2:
            break
    return weights


class CheckSet:
    def __init__(
        self, whole: Histories, items: int, repeats: bool, rng: np.random.Generator
    ) -> None:
        """It is empty if there are too few events."""
        self.item_count, self.repeats, self.seed = items, repeats, rng.integers(2**32)
        assert whole.times is not None
        is_last = whole.times == np.repeat(whole.last_times(), whole.counts)
        sizes = row_totals(is_last.astype(np.int64), whole.offsets)
        users = rng.permutation(np.flatnonzero(sizes < whole.counts))
        most = min(MOST_EVENTS, LARGEST_SHARE * len(whole.items))
        users = users[sizes[users] <= most / 10]
        users = np.sort(users[np.cumsum(sizes[users]) <= most])
        if sizes[users].sum() < FEWEST_EVENTS:
            users = users[:0]
        events = ranges(whole.offsets[users + 1] - sizes[users], sizes[users])
        self.is_held: Mask = np.zeros(len(whole.items), bool)
        self.is_held[events] = True
        self.rest = whole.only(~self.is_held)
        self.users, self.earlier = users, self.rest.take(users)
        # Each event's user, among `users`, and its item.
        rows, chosen = np.arange(len(users)).repeat(sizes[users]), whole.items[events]
        # An item that only these events have would give itself away by its count of 0.
        self.is_learned = np.bincount(self.rest.items, minlength=items) > 0
        self.rows, self.items = rows[self.is_learned[chosen]], chosen[self.is_learned[chosen]]

    def __len__(self) -> int:
        return len(self.items)

    def quality(self, contexts: F32, targets: F32) -> float:
        """NDCG among a sample of the items, far enough down the list to be steady."""
        others = np.random.default_rng(self.seed).permutation(len(targets))[:MOST_RANKED]
        columns = np.full(len(targets), len(others))
        columns[others] = np.arange(len(others))
        vectors, gains = targets[np.append(others, 0)], 0.0
        for part in spans(len(self), SCORES_AT_ONCE // len(vectors)):
            own, items = contexts[self.rows[part]], self.items[part]
            scores = own @ vectors.T
            scores[:, -1] = scores[np.arange(len(items)), columns[items]] = -np.inf
            if not self.repeats:
                seen = self.earlier.take(self.rows[part])
                scores[seen.users(), columns[seen.items]] = -np.inf
            right = np.einsum("ij,ij->i", own, targets[items])
            ranks = np.count_nonzero(scores >= right[:, None], axis=1)
            gains += (1 / np.log2(2 + ranks[ranks < RANKS_COUNTED])).sum()
        return gains / len(self)

    def candidates(self, log_odds: F64, seen: Array) -> tuple[I64, F32]:
        """For each event, its item and some others, with the corrections for how they were drawn.

        `seen` are the distinct `pair_keys` of the earlier events.
        """
        rng, rows = np.random.default_rng(self.seed), self.rows[:, None]
        starts = np.searchsorted(seen, pair_keys(np.arange(len(self.users) + 1), np.array(0)))
        counts = np.diff(starts)[rows]
        own = starts[rows] + rng.integers(counts, size=(len(self), OWN if self.repeats else 0))
        odds = np.exp(log_odds)
        others = draw_items(np.cumsum(odds), (len(self), OTHERS), rng)
        items = np.hstack([self.items[:, None], others, seen[own].astype(np.uint32)])
        is_seen = is_among(pair_keys(rows, items).ravel(), seen).reshape(items.shape)
        chances = OTHERS * odds / odds.sum()
        offsets = -np.log(np.where(is_seen, OWN / counts, chances[items]))
        offsets[:, 1 : 1 + OTHERS][is_seen[:, 1 : 1 + OTHERS]] = -np.inf
        return items, offsets.astype(np.float32)

    def blend(self, contexts: F32, targets: F32, clock: Clock, weight_unit: float) -> Blend:
        """`contexts` are those of the `users`, and `targets` the items' vectors."""
        if not len(self):
            return Blend()
        seen, of_pairs = pair_features(self.earlier, clock, weight_unit)
        popular = popularity(self.rest, self.item_count)
        items, offsets = self.candidates(np.where(self.is_learned, popular / 2, -np.inf), seen)
        parts = np.zeros((*items.shape, 3), np.float32)
        for some in spans(len(self), SCORES_AT_ONCE // items.shape[1] // 16):
            parts[some, :, :1] = targets[items[some]] @ contexts[self.rows[some], :, None]
        parts[:, :, 1] = popular[items]
        fresh = freshness(self.earlier, clock)[self.rows, None]
        parts[:, :, 2] = fresh * trends(self.rest, clock, self.item_count)[items]
        # The parts' weights come from the events of new items alone.
        keys = pair_keys(self.rows[:, None], items)
        at = np.searchsorted(seen, keys).clip(max=len(seen) - 1)
        is_seen = seen[at] == keys
        is_new, new_offsets = ~is_seen[:, 0], np.where(is_seen, np.float32(-np.inf), offsets)
        weights = fit_softmax(parts[is_new], new_offsets[is_new], np.array([1.0, 0, 0]))
        weights[0] = max(weights[0], LEAST_HISTORY_WEIGHT)
        if not self.repeats:
            return Blend(*weights.tolist())
        products = parts @ weights.astype(np.float32)
        features = np.dstack([of_pairs[at], products]) * is_seen[:, :, None]
        pairs = fit_softmax(features, offsets + products, np.zeros(PAIR_FEATURES + 1))
        history, of_popularity, trend = weights.tolist()
        return Blend(history, of_popularity, trend, tuple(pairs.tolist()))
