"""Simple lists that `eval` shows beside the model's."""

from collections.abc import Callable, Sequence

import numpy as np

from ffmcli.model.ranking import Clock
from ffmcli.ranking.event_forms import CONTEXT, ITEM
from ffmcli.ranking.exclusion import Exclusions
from ffmcli.ranking.histories import clock_of, pair_features, recent_counts
from ffmcli.ranking.kept_events import KeptEvents
from ffmcli.ranking.matching import Matching
from ffmcli.ranking.neighbours import row_counts
from ffmcli.ranking.pairs import ROW_SHIFT, pair_keys
from ffmcli.ranking.sides import Side
from ffmcli.ranking.top_lists import Seen, empty_ranks, popular_lists, unseen_pairs
from ffmcli.util.arrays import I64, UNKNOWN, Array

Lists = Callable[[I64], Array]  # from the positions of some contexts, their ranks


def baselines(job: Matching, sides: Sequence[Side], seen: Exclusions, top: int) -> dict[str, Lists]:
    """By the prefixes of their metrics' names. The ranks hold positions among the candidates."""
    keys, kept = seen.keys[ITEM][sides[ITEM].rows.numbers], job.kept

    def seen_by(contexts: I64) -> Seen:
        return seen.seen_by(sides[CONTEXT].rows.numbers[contexts])

    def by_counts(counts: Array) -> Lists:
        return lambda contexts: popular_lists(counts, keys, seen_by(contexts), top)

    key_fields = job.form.fields_of(job.keys[ITEM])
    found = {"popular_": by_counts(row_counts(job.model, sides[ITEM], key_fields))}
    if not kept:
        return found
    histories, items = kept.log.histories, kept.numbers(ITEM, sides[ITEM].rows.sparse())
    clock = None if histories.times is None else clock_of(histories)
    if clock and clock.half_life:
        recent = recent_counts(histories, clock, len(kept.log.items))
        found["recent_"] = by_counts(np.append(recent, 0).take(items, mode="clip"))
    if job.repeats:
        again = BuyAgain(kept, kept.numbers(CONTEXT, sides[CONTEXT].rows.sparse()), items, clock)
        found["again_"] = lambda contexts: again.lists(contexts, keys, seen_by(contexts), top)
    return found


class BuyAgain:
    """Each user's own items, by their count, which decays if the events have times."""

    def __init__(self, kept: KeptEvents, users: Array, items: Array, clock: Clock | None) -> None:
        """`users` and `items` are the contexts' and the candidates' numbers in the log."""
        self.histories, self.users, self.clock = kept.log.histories, users, clock
        self.candidates = np.full(len(kept.log.items), -1)
        self.candidates[items[items != UNKNOWN]] = np.flatnonzero(items != UNKNOWN)

    def lists(self, contexts: I64, keys: Array, seen: Seen, top: int) -> Array:
        own = self.histories.take(self.users[contexts])
        if self.clock:
            pairs, features = pair_features(own, self.clock, 1)
            scores: Array = features[:, -1]
        else:
            pairs, numbers = np.unique(pair_keys(own.users(), own.items), return_inverse=True)
            scores = np.bincount(numbers, own.all_weights())
        rows, chosen = (pairs >> ROW_SHIFT).astype(np.int64), self.candidates[pairs.astype("u4")]
        of_pairs = Seen(seen.starts[rows], seen.ends[rows], seen.keys)
        order = np.lexsort((-scores, rows))
        order = order[((chosen >= 0) & unseen_pairs(of_pairs, keys[chosen]))[order]]
        places = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
        order, places = order[places < top], places[places < top]
        ranks = empty_ranks(len(contexts), top)
        ranks["candidate"][rows[order], places] = chosen[order]
        ranks["score"][rows[order], places] = scores[order]
        return ranks
