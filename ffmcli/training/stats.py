"""What the training rows hold: their features and labels, counted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ffmcli.drift.profiling import WINDOWS
from ffmcli.rows.feature_counts import BYTES_PER_COUNTED_FEATURE
from ffmcli.rows.rows import Block
from ffmcli.rows.sample import Sample
from ffmcli.rows.splits import Split
from ffmcli.rows.store import RowStore
from ffmcli.rows.vocabulary import Vocabulary, merged
from ffmcli.training.id_reuse import ids_restart
from ffmcli.training.offsets import OffsetSample
from ffmcli.training.raw_rows import RawRows
from ffmcli.training.wild_entries import WildEntries
from ffmcli.training.windows import WindowSampler
from ffmcli.util.arrays import F64, Mask
from ffmcli.util.moments import Moments


@dataclass(frozen=True)
class DataStats:
    vocabulary: Vocabulary
    labels: Moments
    classes: tuple[float, ...]
    notable_labels: frozenset[float]  # see `Task.notable_labels`
    ids_restart: bool
    weighted_rows: int  # those whose weight is not 0
    weight_squares: float
    length_squares: float  # of the number of entries in each row
    unit_rows: int  # those whose values are all 1
    used_fields: int  # summed over the rows
    label_sums: F64  # see `Counted`
    value_sums: F64  # for each feature: of its values, their squares and their magnitudes
    wild_entries: tuple[WildEntries, ...]  # `value_sums` are without them
    weight_sums: F64 | None  # for each feature, of its rows; None if all weights are 1
    least_loss: float  # see `Task.least_loss`
    offsets: OffsetSample | None
    sample: Sample | None  # windows of the rows, if they have fields

    @property
    def mean_weight(self) -> float:
        return self.labels.weight / self.weighted_rows

    @property
    def entries(self) -> int:
        return int(self.vocabulary.counts.sum())

    @property
    def entries_per_row(self) -> float:
        return self.entries / max(self.labels.rows, 1)

    @property
    def length_variance(self) -> float:
        return max(self.length_squares / max(self.labels.rows, 1) - self.entries_per_row**2, 0)


def split_blocks(
    store: RowStore, split: Split | None, ignored: Split | None = None
) -> Iterator[tuple[Block, Mask, Mask]]:
    """Each block, with which of its rows train and which are held out."""
    first = passed = 0
    for block in store.blocks():
        usable = ~np.isnan(block.targets()[0])
        held = np.zeros(len(block), bool)
        if split:
            numbers = np.arange(first, first + int(usable.sum()))
            positions, passed = passed + np.flatnonzero(usable), passed + len(block)
            held[usable], first = split(numbers, positions), first + len(numbers)
            if ignored:
                usable[usable] = ~ignored(numbers, positions)
        yield block, usable & ~held, usable & held


def count_data(raw: RawRows, split: Split | None) -> DataStats:
    labels, weighted_rows, weight_squares, length_squares = Moments(), 0, 0.0, 0.0
    task, least_loss, offsets = raw.validator.task, 0.0, list[OffsetSample]()
    sampler = WindowSampler(raw)
    options, size = raw.options, BYTES_PER_COUNTED_FEATURE * len(raw.interner) + 1
    spare = max(raw.memory.free, 0) // 4
    threads = raw.memory.readers(options.thread_count, spare)
    threads = min(threads, 1 + min(spare // size, 4 * raw.store.words // size))

    def training_rows() -> Iterator[Block]:
        nonlocal labels, weighted_rows, weight_squares, length_squares, least_loss
        for block, trains, _ in split_blocks(raw.store, split):
            sampler.add(block, trains)
            block = block.take(trains)
            values, weights = block.targets()
            labels += Moments.of(values, weights)
            weighted_rows += int(np.count_nonzero(weights))
            weight_squares += float(np.square(weights).sum())
            length_squares += float(np.square(block.lengths(), dtype=np.float64).sum())
            least_loss += task.least_loss(values, weights)
            if raw.validator.needs_base_scores:
                offsets.append(OffsetSample.of(block, len(raw.store)))
            yield block

    has_weights = bool((raw.weight_tails.ends != 1).any())
    counted = raw.interner.count_features(training_rows(), threads, has_weights)
    vocabulary, value_sums = counted.vocabulary, counted.value_sums
    if raw.wild_entries:
        value_sums = value_sums.copy()  # it may be read-only
    for each in raw.wild_entries:
        each.leave_out(vocabulary, value_sums)
    return DataStats(
        vocabulary=vocabulary,
        labels=labels,
        classes=raw.classes,
        notable_labels=frozenset(raw.notable_labels),
        ids_restart=ids_restart(vocabulary, counted.field_masks),
        weighted_rows=weighted_rows,
        weight_squares=weight_squares,
        length_squares=length_squares,
        unit_rows=counted.unit_rows,
        used_fields=counted.used_fields,
        label_sums=counted.label_sums,
        value_sums=value_sums,
        wild_entries=tuple(raw.wild_entries),
        weight_sums=counted.weight_sums,
        least_loss=least_loss,
        sample=sampler.sample(),
        offsets=OffsetSample.joined(offsets) if offsets else None,
    )


def combined(parts: Sequence[DataStats]) -> DataStats:
    vocabulary = merged([stats.vocabulary for stats in parts])
    value_sums, label_sums = np.zeros((len(vocabulary), 3)), np.zeros(len(vocabulary))
    weight_sums = np.zeros(len(vocabulary))
    offsets = [stats.offsets for stats in parts if stats.offsets]
    samples = [
        replace(stats.sample, windows=stats.sample.windows + WINDOWS * number)
        for number, stats in enumerate(parts)
        if stats.sample
    ]
    for stats in parts:
        features, _ = vocabulary.feature_map.find(stats.vocabulary.keys)
        value_sums[features] += stats.value_sums
        label_sums[features] += stats.label_sums
        counts = stats.vocabulary.counts
        weight_sums[features] += counts if stats.weight_sums is None else stats.weight_sums
    return DataStats(
        vocabulary=vocabulary,
        labels=sum((stats.labels for stats in parts), Moments()),
        classes=tuple(sorted({label for stats in parts for label in stats.classes})),
        notable_labels=frozenset(label for stats in parts for label in stats.notable_labels),
        ids_restart=any(stats.ids_restart for stats in parts),
        weighted_rows=sum(stats.weighted_rows for stats in parts),
        weight_squares=sum(stats.weight_squares for stats in parts),
        length_squares=sum(stats.length_squares for stats in parts),
        unit_rows=sum(stats.unit_rows for stats in parts),
        used_fields=sum(stats.used_fields for stats in parts),
        label_sums=label_sums,
        value_sums=value_sums,
        wild_entries=tuple(each for stats in parts for each in stats.wild_entries),
        weight_sums=weight_sums if any(each.weight_sums is not None for each in parts) else None,
        sample=Sample.joined(samples) if samples else None,
        least_loss=sum(stats.least_loss for stats in parts),
        offsets=OffsetSample.joined(offsets) if offsets else None,
    )
