"""Rows made ready for one model: renumbered by its vocabulary, and split."""

from dataclasses import dataclass

import numpy as np

from ffmcli.options.options import Resources
from ffmcli.rows.rows import Block
from ffmcli.rows.splits import Split
from ffmcli.rows.store import WINDOWS_ALIVE, RowStore
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.stats import split_blocks
from ffmcli.util.arrays import F32, Mask
from ffmcli.util.spooled import SpooledArray
from ffmcli.util.workers import ordered_map, run_all


@dataclass(frozen=True)
class Dataset:
    train: RowStore
    valid: RowStore | None
    held_out: bool  # the validation rows were drawn from the training data
    groups: SpooledArray | None = None  # of the validation rows, with --group

    @property
    def bytes_needed(self) -> int:
        stores = [self.train, self.valid] if self.valid else [self.train]
        windows = self.train.window_bytes * WINDOWS_ALIVE if self.train.spool else 0
        return windows + sum(store.bytes_in_memory for store in stores)

    def close(self) -> None:
        self.train.close()
        if self.valid:
            self.valid.close()


def validation_groups(
    raw: RawDataset, split: Split | None, ignored: Split | None, resources: Resources
) -> SpooledArray | None:
    """Return the groups of the held-out rows, and then those of the validation data."""
    if not raw.train.groups:
        return None
    groups = SpooledArray(resources.memory_limit, resources.tmp_dir)
    parts = [(raw.train, (held for *_, held in split_blocks(raw.train.store, split, ignored)))]
    if raw.valid:
        parts.append((raw.valid, (usable for _, usable, _ in split_blocks(raw.valid.store, None))))
    for rows, masks in parts:
        assert rows.groups
        first = 0
        for mask in masks:
            groups.append(rows.groups.take(first + np.flatnonzero(mask)))
            first += len(mask)
    return groups


def renumbered(
    raw: RawDataset,
    vocabulary: Vocabulary,
    split: Split | None,
    room: int,
    resources: Resources,
    ignored: Split | None = None,
    may_take: bool = False,
    scales: F32 | None = None,
) -> Dataset:
    """Copy the rows with the vocabulary's indices, into at most `room` bytes of memory.

    Held-out rows validate, unless they are also `ignored`. If nobody needs the raw rows again,
    `may_take` lets the training rows be changed where they are.
    """
    renumber, store = raw.train.interner.renumbering(vocabulary, scales), raw.train.store
    threads = raw.memory.readers(resources.thread_count)

    def both_sides(job: tuple[Block, Mask, Mask]) -> tuple[Block, Block]:
        block, trains, held = job
        return renumber(block.take(trains)), renumber(block.take(held))

    valid_room = room // 5 if split or raw.valid else 0
    train, valid = (
        RowStore(size, resources.tmp_dir, threads) for size in (room - valid_room, valid_room)
    )
    if may_take and 0 < store.bytes_in_memory <= train.room and not split and renumber.keeps_shape:
        train = raw.train.take_store()
        run_all(renumber.in_place, train.blocks(), threads)
    elif 4 * store.words > 1.2 * train.room:
        train.spill()  # filling memory first would gain nothing
    else:
        train.reserve(min(store.words, train.room // 4))
    for trains, held in ordered_map(
        both_sides, split_blocks(raw.train.store, split, ignored), threads
    ):
        train.add(trains)
        valid.add(held)
    if raw.valid:
        renumber = raw.valid.interner.renumbering(vocabulary, scales)
        for usable, _ in ordered_map(both_sides, split_blocks(raw.valid.store, None), threads):
            valid.add(usable)
    if not len(valid):
        return Dataset(train, None, split is not None)
    return Dataset(
        train, valid, split is not None, validation_groups(raw, split, ignored, resources)
    )
