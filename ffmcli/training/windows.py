"""Samples the training rows for a model's profile."""

import numpy as np

from ffmcli.drift.profiling import WINDOWS, window_shape
from ffmcli.rows.rows import Block
from ffmcli.rows.sample import Sample
from ffmcli.training.raw_rows import RawRows
from ffmcli.util.arrays import I64, Mask


class WindowSampler:
    """Takes windows of consecutive training rows, evenly spread over the data."""

    def __init__(self, raw: RawRows) -> None:
        self.rows, self.blocks, self.windows = 0, list[Block](), list[I64]()
        self.interner, self.size, self.gap = raw.interner, 0, 1
        if len(raw.store) and len(raw.interner.fields.map) and raw.validator.task.has_row_loss:
            self.size, self.gap = window_shape(len(raw.store), raw.entries / len(raw.store))

    def add(self, block: Block, trains: Mask) -> None:
        windows, places = np.divmod(self.rows + np.arange(len(block)), self.gap)
        chosen = trains & (places < self.size) & (windows < WINDOWS)
        self.rows += len(block)
        if chosen.any():
            self.blocks.append(block.take(chosen).copy())
            self.windows.append(windows[chosen])

    def sample(self) -> Sample | None:
        if not self.blocks:
            return None
        parts = zip(map(self.interner.unpacker(), self.blocks), self.windows, strict=True)
        return Sample.joined([Sample.of(rows, np.arange(len(rows)), own) for rows, own in parts])
