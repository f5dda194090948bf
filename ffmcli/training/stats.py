"""What the training rows hold: their features and labels, counted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ffmcli.core.arrays import F64, Mask
from ffmcli.core.errors import DataError
from ffmcli.core.events import Listener
from ffmcli.core.feature_counts import BYTES_PER_COUNTED_FEATURE
from ffmcli.core.moments import Moments
from ffmcli.core.rows import Block
from ffmcli.core.splits import Split
from ffmcli.core.store import RowStore
from ffmcli.core.tasks import Task
from ffmcli.core.vocabulary import Vocabulary, merged
from ffmcli.training.id_reuse import ids_restart
from ffmcli.training.large_values import LargeValues, find_large_values
from ffmcli.training.raw_dataset import RawRows

CLIPPED_SHARE = 0.005  # at each end
FEW_EFFECTIVE_ROWS = 100


@dataclass(frozen=True)
class DataStats:
    vocabulary: Vocabulary
    labels: Moments
    classes: tuple[float, ...]
    ids_restart: bool
    weighted_rows: int  # those whose weight is not 0
    large_values: tuple[LargeValues, ...]
    clipped_labels: Moments  # with each block's most extreme ones moved inwards
    weight_squares: float
    unit_rows: int  # those whose values are all 1
    one_hot_rows: int  # and that also have no field twice
    magnitudes: F64  # each feature's sum of |value|

    @property
    def mean_weight(self) -> float:
        return self.labels.weight / self.weighted_rows

    @property
    def entries_per_row(self) -> float:
        return int(self.vocabulary.counts.sum()) / max(self.labels.rows, 1)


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
    labels, clipped, weighted_rows, weight_squares = Moments(), Moments(), 0, 0.0
    options, size = raw.options, BYTES_PER_COUNTED_FEATURE * len(raw.interner) + 1
    spare = max(options.budget.room(0) - raw.id_bytes - raw.store.bytes_in_memory, 0) // 4
    threads = options.budget.readers(options.thread_count, spare)
    threads = min(threads, 1 + min(spare // size, 4 * raw.store.words // size))

    def training_rows() -> Iterator[Block]:
        nonlocal labels, clipped, weighted_rows, weight_squares
        for block, trains, _ in split_blocks(raw.store, split):
            block = block.take(trains)
            values, weights = block.targets()
            labels += Moments.of(values, weights)
            weighted_rows += int(np.count_nonzero(weights))
            weight_squares += float(np.square(weights).sum())
            if raw.validator.task.scales_target and len(values):
                ranks = [
                    margin := min(int(CLIPPED_SHARE * len(values) + 0.9), len(values) // 3),
                    -1 - margin,
                ]
                clipped += Moments.of(values.clip(*np.partition(values, ranks)[ranks]), weights)
            yield block

    vocabulary, field_masks, magnitudes, plain_rows = raw.interner.count_features(
        training_rows(), threads
    )
    return DataStats(
        vocabulary, labels, raw.classes, ids_restart(vocabulary, field_masks), weighted_rows,
        find_large_values(vocabulary, magnitudes, labels.rows), clipped, weight_squares,
        int(plain_rows[0]), int(plain_rows[1]), magnitudes,
    )  # fmt: skip


def combined(all_stats: Sequence[DataStats]) -> DataStats:
    vocabulary = merged([stats.vocabulary for stats in all_stats])
    magnitudes = np.zeros(len(vocabulary))
    for stats in all_stats:
        magnitudes[vocabulary.feature_map.find(stats.vocabulary.keys)[0]] += stats.magnitudes
    return DataStats(
        vocabulary,
        sum((stats.labels for stats in all_stats), Moments()),
        tuple(sorted({label for stats in all_stats for label in stats.classes})),
        any(stats.ids_restart for stats in all_stats),
        sum(stats.weighted_rows for stats in all_stats),
        max((stats.large_values for stats in all_stats), key=len),
        sum((stats.clipped_labels for stats in all_stats), Moments()),
        sum(stats.weight_squares for stats in all_stats),
        sum(stats.unit_rows for stats in all_stats),
        sum(stats.one_hot_rows for stats in all_stats),
        magnitudes,
    )


def check_data(stats: DataStats, name: str, task: Task, listener: Listener) -> None:
    """Refuse data that nothing can be learned from, and warn of data that looks wrong."""
    labels = stats.labels
    if not labels.rows:
        raise DataError(f"{name}: no rows are left to train on")
    if not labels.weight:
        raise DataError(f"{name}: every row has a weight of 0")
    if not len(stats.vocabulary):
        raise DataError(f"{name}: no row has a feature; entries look like field:id:value")
    if not labels.variance + labels.mean * labels.mean < 1e60:
        raise DataError(
            f"{name}: the labels are too large for 32-bit weights; keep them below 1e30"
        )
    if not (labels.variance or task.ranks):
        kind = "one class" if task.is_classification else "one value"
        listener.warn(
            f"{name} has only {kind} of label, so there is nothing to tell apart"
            + "; to learn from events alone, use --task ranking" * task.has_positive_class
        )
    effective = labels.weight**2 / stats.weight_squares  # Kish's effective sample size
    if not task.ranks and effective < min(FEW_EFFECTIVE_ROWS, stats.weighted_rows / 20):
        listener.warn(
            f"{name}: a few rows have nearly all the weight, so its {labels.rows:,} rows count "
            f"as about {effective:.0f}; cap the weights, or the others teach almost nothing"
        )
    if stats.ids_restart:
        listener.warn(
            f"{name} uses many ids in more than one field, too many for hash collisions. An id is "
            "one feature in all fields; if ids restart in each field, add --per-field-ids"
        )
