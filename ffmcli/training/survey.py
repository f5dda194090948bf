"""What the training rows hold: their features and labels, counted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ffmcli.core.arrays import Mask
from ffmcli.core.errors import DataError
from ffmcli.core.events import Listener
from ffmcli.core.moments import Moments
from ffmcli.core.rows import Block
from ffmcli.core.splits import Split
from ffmcli.core.store import RowStore
from ffmcli.core.vocabulary import Vocabulary, merged
from ffmcli.training.corpus import Corpus
from ffmcli.training.id_reuse import ids_restart
from ffmcli.training.large_values import LargeValues, find_large_values


@dataclass(frozen=True)
class Survey:
    vocabulary: Vocabulary
    labels: Moments
    classes: tuple[float, ...]
    ids_restart: bool
    weighted_rows: int  # those whose weight is not 0
    large_values: tuple[LargeValues, ...]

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
    first = 0
    for block in store.blocks():
        usable = ~np.isnan(block.targets()[0])
        held = np.zeros(len(block), bool)
        if split:
            numbers = np.arange(first, first + int(usable.sum()))
            held[usable], first = split(numbers), first + len(numbers)
            if ignored:
                usable[usable] = ~ignored(numbers)
        yield block, usable & ~held, usable & held


def take_survey(corpus: Corpus, split: Split | None) -> Survey:
    labels, weighted_rows = Moments(), 0

    def training_rows() -> Iterator[Block]:
        nonlocal labels, weighted_rows
        for block, trains, _ in split_blocks(corpus.train, split):
            block = block.take(trains)
            values, weights = block.targets()
            labels += Moments.of(values, weights)
            weighted_rows += int(np.count_nonzero(weights))
            yield block

    vocabulary, field_masks, magnitudes = corpus.interner.census(training_rows())
    return Survey(
        vocabulary, labels, corpus.classes, ids_restart(vocabulary, field_masks), weighted_rows,
        find_large_values(vocabulary, magnitudes, labels.rows),
    )  # fmt: skip


def combined(surveys: Sequence[Survey]) -> Survey:
    return Survey(
        merged([survey.vocabulary for survey in surveys]),
        sum((survey.labels for survey in surveys), Moments()),
        tuple(sorted({label for survey in surveys for label in survey.classes})),
        any(survey.ids_restart for survey in surveys),
        sum(survey.weighted_rows for survey in surveys),
        max((survey.large_values for survey in surveys), key=len),
    )


def review(survey: Survey, name: str, task: str, listener: Listener) -> None:
    """Refuse data that nothing can be learned from, and warn of data that looks wrong."""
    labels = survey.labels
    if not labels.rows:
        raise DataError(f"{name}: no rows are left to train on")
    if not labels.weight:
        raise DataError(f"{name}: every row has a weight of 0")
    if not len(survey.vocabulary):
        raise DataError(f"{name}: no row has a feature; entries look like field:id:value")
    if not labels.variance + labels.mean * labels.mean < 1e60:
        raise DataError(
            f"{name}: the labels are too large for 32-bit weights; keep them below 1e30"
        )
    if not labels.variance:
        kind = "one value" if task == "regression" else "one class"
        listener.warn(f"{name} has only {kind} of label, so there is nothing to tell apart")
    if survey.ids_restart:
        listener.warn(
            f"{name} uses many ids in more than one field, too many for hash collisions. An id is "
            "one feature in all fields; if ids restart in each field, add --per-field-ids"
        )
