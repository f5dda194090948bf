"""What a --solver softmax model makes of users' events: their vectors, and their pairs' scores.

Training, folding in and a live request all come through here.
"""

from dataclasses import replace

import numpy as np

from ffmcli.model.event_log import Histories, check_same_scale
from ffmcli.model.ranking import PAIR_FEATURES, Clock, HistoryState
from ffmcli.native.history import BIAS, TREND, unit_contexts
from ffmcli.native.idmap import scoped_ids
from ffmcli.ranking.pairs import ROW_SHIFT, pair_keys
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.rows.splits import EARLIEST
from ffmcli.util.arrays import F32, F64, U64, Array, spans

RECENT_SHARE = 0.05  # of the events; their span is the half-life of recent popularity
NOW_QUANTILE = 0.999  # so that a mistyped year does not move the present
FRESH_HALF_LIVES = 4  # of recent popularity, in which a user's interest in it halves
PAIR_SPAN_SHARES = 1 / 24, 1 / 6  # of a usual user's span of time; a pair's two half-lives
LEAST_COUNT = 0.3  # added to a decayed count, before its logarithm
MOST_SAMPLED, PRODUCTS_AT_ONCE = 1_000_000, 1 << 14


def halved(ages: F64, half_life: float) -> F64:
    with np.errstate(over="ignore"):
        return np.asarray(np.exp2(-np.maximum(ages, 0) / half_life))


def clock_of(histories: Histories) -> Clock:
    """Times that are positions in each user's history say nothing of what is popular now."""
    assert histories.times is not None
    times = histories.times[:: len(histories.times) // MOST_SAMPLED + 1]
    times = times[times > EARLIEST]
    if not len(times):
        return Clock()
    has_events = histories.counts > 0
    firsts = np.maximum(histories.times[histories.offsets[:-1][has_events]], times.min())
    spans = np.maximum(histories.last_times()[has_events], firsts) - firsts
    span = float(np.median(spans[spans > 0])) if spans.any() else 1.0
    recent, now = np.quantile(times, [1 - RECENT_SHARE, NOW_QUANTILE]).tolist()
    if 2 * np.count_nonzero(firsts == times.min()) > len(firsts):
        recent = now
    return Clock(now, now - recent, span)


def recent_counts(histories: Histories, clock: Clock, items: int) -> F64:
    assert histories.times is not None
    shares = halved(clock.now - histories.times, clock.half_life)
    return np.bincount(histories.items, shares, items).astype(np.float64)


def trends(histories: Histories, clock: Clock, items: int) -> F64:
    """The log of how much more each item was chosen lately than its whole count would suggest."""
    if not clock.half_life:
        return np.zeros(items)
    recent = recent_counts(histories, clock, items)
    expected = np.bincount(histories.items, minlength=items) * recent.sum() / len(histories.items)
    return np.asarray(np.log((recent + 1) / (expected + 1)))


def freshness(histories: Histories, clock: Clock) -> F64:
    """1 for a user who is new or has just been here, and 0 for one who left long ago."""
    if not clock.half_life:
        return np.zeros(len(histories))
    ages = np.where(histories.counts > 0, clock.now - histories.last_times(), 0)
    return halved(ages, FRESH_HALF_LIVES * clock.half_life)


def pair_features(histories: Histories, clock: Clock, weight_unit: float) -> tuple[U64, F32]:
    """The distinct `pair_keys`, and for each a 1 and the logs of its count: whole, and decayed
    twice to its user's last event."""
    assert histories.times is not None
    users = histories.users()
    keys, pairs = np.unique(pair_keys(users, histories.items), return_inverse=True)
    weights, ages = histories.all_weights() / weight_unit, histories.last_times()[users]
    with np.errstate(over="ignore"):
        ages -= histories.times
    features = np.ones((len(keys), PAIR_FEATURES), np.float32)
    half_lives = np.inf, *(share * clock.span for share in PAIR_SPAN_SHARES)
    for column, half_life in enumerate(half_lives, 1):
        shares = weights if half_life == np.inf else weights * halved(ages, half_life)
        features[:, column] = np.log(np.bincount(pairs, shares, len(keys)) + LEAST_COUNT)
    return keys, features


def pair_scores(
    state: HistoryState, histories: Histories, contexts: F32, items: F32, weight_unit: float
) -> SparseRows:
    """A row for each user, whose features are the numbers of items.

    `contexts` and `items` are their vectors. A pair's own past says more than their product does,
    so the last weight takes back a share of that.
    """
    keys, features = pair_features(histories, state.clock, weight_unit)
    users, chosen = (keys >> ROW_SHIFT).astype(np.int64), keys.astype(np.uint32)
    scores = features @ state.pair_weights[:-1]
    for part in spans(len(keys), PRODUCTS_AT_ONCE):
        products = np.einsum("ij,ij->i", contexts[users[part]], items[chosen[part]])
        scores[part] += state.pair_weights[-1] * products
    return SparseRows.of(np.bincount(users, minlength=len(histories)), chosen, scores)


def extended(earlier: Histories, later: Histories, clock: Clock) -> Histories:
    """Later events without times happen now. One that is known already counts once."""
    if later.times is None:
        times = np.maximum(earlier.last_times(), clock.now if clock.half_life else 0)
        return earlier.followed_by(replace(later, times=times[later.users()]))
    if clock.half_life:
        check_same_scale(np.array([clock.now]), later.times)

    def signatures(each: Histories) -> U64:
        assert each.times is not None
        return scoped_ids(pair_keys(each.users(), each.items), each.times.view(np.uint64))

    return earlier.followed_by(later.only(~np.isin(signatures(later), signatures(earlier))))


def context_vectors(state: HistoryState, histories: Histories) -> F32:
    offsets: Array = histories.offsets
    vectors = unit_contexts(state.vectors, state.lags, histories.items, offsets[:-1], offsets[1:])
    vectors *= state.length
    vectors[:, BIAS], vectors[:, TREND] = 1, freshness(histories, state.clock)
    return vectors
