"""Rows made ready for one model: renumbered by its vocabulary, and split."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ffmcli.options.options import Resources
from ffmcli.rows.rows import Block
from ffmcli.rows.splits import Split
from ffmcli.rows.store import WINDOWS_ALIVE, RowStore
from ffmcli.rows.vocabulary import Vocabulary
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.raw_rows import RawRows
from ffmcli.training.stats import split_blocks
from ffmcli.util.arrays import F32, Mask
from ffmcli.util.spooled import SpooledArray
from ffmcli.util.workers import ordered_map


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
    `may_take` lets their copies take their memory.
    """
    threads = raw.memory.readers(resources.thread_count)
    groups = validation_groups(raw, split, ignored, resources)
    valid_room = room // 5 if split or raw.valid else 0
    train, valid = (
        RowStore(size, resources.tmp_dir, threads) for size in (room - valid_room, valid_room)
    )

    def copy(rows: RawRows, target: RowStore, split: Split | None, ignored: Split | None) -> None:
        renumber, source = rows.interner.renumbering(vocabulary, scales), rows.store

        def both_sides(job: tuple[Block, Mask, Mask]) -> tuple[Block, Block, Block]:
            block, trains, held = job
            return block, renumber(block.take(trains)), renumber(block.take(held))

        def converted() -> Iterator[tuple[Block, Block]]:
            jobs = split_blocks(source, split, ignored)
            for original, kept, held in ordered_map(both_sides, jobs, threads):
                valid.add(held)
                yield original, kept

        target.add_converted(source, converted(), may_take)

    copy(raw.train, train, split, ignored)
    if raw.valid:
        copy(raw.valid, valid, None, None)
    if not len(valid):
        return Dataset(train, None, split is not None)
    return Dataset(train, valid, split is not None, groups)
