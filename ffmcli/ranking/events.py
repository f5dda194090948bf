"""Events as pairs of a distinct context and a distinct item."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.model.event_log import EventLog, Histories, check_same_scale, part_of
from ffmcli.native.idmap import scoped_ids
from ffmcli.ranking.distinct import DistinctRows, latest
from ffmcli.ranking.keys import KeyIndex
from ffmcli.ranking.pairs import ROW_SHIFT, Pairs, pair_keys
from ffmcli.rows.rows import Block
from ffmcli.rows.sparse_rows import SparseRows
from ffmcli.util.arrays import F32, F64, I64, U32, U64, Mask, is_among
from ffmcli.util.workers import ordered_map

# While they are sorted; half of it stays.
BYTES_PER_EVENT, BYTES_PER_WEIGHT, BYTES_PER_TIME = 22, 30, 56
GIVEN_AGAIN = 0.9  # of a model's pairs, in data that is taken to have all of its events

TimedBlock = tuple[Block, F64 | None]
Keys = tuple[KeyIndex, KeyIndex]


@dataclass(frozen=True)
class EventList:
    """Events in the order that they came."""

    pairs: U64  # the `pair_keys` of their rows
    weights: F32 | None
    times: F64 | None

    def take(self, which: Mask) -> "EventList":
        weights, times = part_of(self.weights, which), part_of(self.times, which)
        return EventList(self.pairs[which], weights, times)

    def followed_by(self, later: "EventList") -> "EventList":
        weights = times = None
        if self.weights is not None or later.weights is not None:
            weights = np.concatenate(
                [
                    np.ones(len(each.pairs), np.float32) if each.weights is None else each.weights
                    for each in (self, later)
                ]
            )
        if self.times is not None and later.times is not None:
            times = np.append(self.times, later.times)
        return EventList(np.append(self.pairs, later.pairs), weights, times)

    def rows(self) -> tuple[U32, U32]:
        """Of each event's context, and of its item."""
        return (self.pairs >> ROW_SHIFT).astype(np.uint32), self.pairs.astype(np.uint32)

    def by_key(self, keys: Keys) -> U64:
        contexts, items = self.rows()
        return pair_keys(keys[0].of_row[contexts], keys[1].of_row[items])

    def signatures(self, keys: Keys) -> U64:
        """Equal for events of one pair of keys and, if they have times, of one time."""
        if self.times is None:
            return self.by_key(keys)
        return scoped_ids(self.by_key(keys), self.times.view(np.uint64))

    def without(self, later: "EventList", keys: Keys) -> "EventList":
        """Without the events that are given again. Where no time tells, an event of a known pair
        is a new one, unless nearly all pairs are there again."""
        again = is_among(self.signatures(keys), np.sort(later.signatures(keys)))
        return self.take(~again) if self.times is not None or again.mean() >= GIVEN_AGAIN else self


@dataclass(frozen=True)
class Events:
    contexts: SparseRows
    items: SparseRows
    last_seen: tuple[I64, I64]  # of each of those
    keys: Keys
    pairs: Pairs  # by context
    count: int  # of the events; those of one pair and one time count once
    in_order: EventList | None  # if they have times

    @classmethod
    def of(
        cls,
        blocks: Iterable[TimedBlock],
        most: int,
        is_item: Mask,
        is_key: Mask,
        threads: int,
        check_memory: Callable[[int], None],
        earlier: EventLog | None = None,
    ) -> "Events":
        """From at most `most` rows, which follow a model's `earlier` events."""
        distinct = [DistinctRows(SparseRows.joined) for _ in range(2)]
        nothing, old = np.empty(0, int), None
        for each in distinct:
            each.add(np.empty(0, np.uint64), SparseRows.of(nothing, nothing, nothing))
        if earlier:
            old = add_log(earlier, distinct)
        old_bytes = (BYTES_PER_EVENT + BYTES_PER_TIME) * len(old.pairs) if old else 0
        listed = add_blocks(
            blocks, most, is_item, distinct, threads, lambda size: check_memory(size + old_bytes)
        )
        (contexts, contexts_seen), (items, items_seen) = (each.result() for each in distinct)
        del distinct
        keys = KeyIndex(contexts, is_key), KeyIndex(items, is_key)
        if old:
            if old.times is None or listed.times is None:
                old, listed = replace(old, times=None), replace(listed, times=None)
            else:
                check_same_scale(old.times, listed.times)
            listed = old.without(listed, keys).followed_by(listed)
        count, in_order, rows = len(listed.pairs), None, listed.pairs
        if listed.times is not None:
            signatures = listed.signatures(keys)
            signatures.sort()
            count -= int(np.count_nonzero(signatures[1:] == signatures[:-1]))
            in_order, rows = listed, rows.copy()
            del signatures
        pairs = Pairs.of(rows, len(contexts), listed.weights)
        return cls(contexts, items, (contexts_seen, items_seen), keys, pairs, count, in_order)

    def log(self, by_key: Pairs) -> EventLog:
        """`by_key` are the pairs, merged by their keys."""
        contexts, items = (
            rows.take(latest(index.of_row.astype(np.uint64), seen))
            for rows, index, seen in zip(
                (self.contexts, self.items), self.keys, self.last_seen, strict=True
            )
        )
        if not (listed := self.in_order):
            weights = None if by_key.weights is None else by_key.weights.copy()
            histories = Histories(by_key.offsets, by_key.partners.copy(), weights)
            return EventLog(contexts, items, histories)
        users, chosen = (
            index.of_row[own] for index, own in zip(self.keys, listed.rows(), strict=True)
        )
        histories = Histories.of(len(contexts), users, chosen, listed.weights, listed.times)
        return EventLog(contexts, items, histories)

    def as_histories(self, keys: Keys) -> Histories:
        """In the numbers of other events' `keys`, without the events whose keys those lack."""
        users, items = keys[0].find(self.contexts), keys[1].find(self.items)
        listed = self.in_order or EventList(self.pairs.keys, self.pairs.weights, None)
        contexts, chosen = listed.rows()
        is_known = (users[contexts] < keys[0].count) & (items[chosen] < keys[1].count)
        known = listed.take(is_known)
        users, items = users[contexts[is_known]], items[chosen[is_known]]
        return Histories.of(keys[0].count, users, items, known.weights, known.times)


def add_log(log: EventLog, distinct: list[DistinctRows[SparseRows]]) -> EventList:
    contexts, items = (
        each.add(rows.signatures(), rows)
        for each, rows in zip(distinct, (log.contexts, log.items), strict=True)
    )
    histories = log.histories
    pairs = pair_keys(contexts[histories.users()], items[histories.items])
    return EventList(pairs, histories.weights, histories.times)


def add_blocks(
    blocks: Iterable[TimedBlock],
    most: int,
    is_item: Mask,
    distinct: list[DistinctRows[SparseRows]],
    threads: int,
    check_memory: Callable[[int], None],
) -> EventList:
    """Rows of weight 0 are no events."""

    def split(job: TimedBlock) -> tuple[list[tuple[U64, SparseRows]], F64, F64 | None]:
        block, times = job
        weights = block.targets()[1]
        rows = SparseRows.of_block(block.take(is_event := weights > 0))
        sides = [
            (side.signatures(), side) for side in (rows.within(~is_item), rows.within(is_item))
        ]
        return sides, weights[is_event], part_of(times, is_event)

    check_memory(BYTES_PER_EVENT * most)
    pairs, count, weights, times = np.empty(most, np.uint64), 0, None, None
    each_event = BYTES_PER_EVENT
    for sides, row_weights, row_times in ordered_map(split, blocks, threads):
        part = slice(count, count + len(row_weights))
        count = part.stop
        numbers = [each.add(*side) for each, side in zip(distinct, sides, strict=True)]
        pairs[part] = pair_keys(*numbers)
        if weights is None and (row_weights != 1).any():
            weights, each_event = np.ones(most, np.float32), each_event + BYTES_PER_WEIGHT
        if weights is not None:
            weights[part] = row_weights
        if row_times is not None:
            if times is None:
                times, each_event = np.empty(most), each_event + BYTES_PER_TIME
            times[part] = row_times
        check_memory(each_event * most + sum(each.nbytes for each in distinct))
    return EventList(
        pairs[:count],
        None if weights is None else weights[:count],
        None if times is None else times[:count],
    )
