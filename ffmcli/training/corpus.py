"""Reads data once, and keeps it for any number of epochs, folds and trials."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ffmcli.core.errors import DataError, TrainingError
from ffmcli.core.events import Listener
from ffmcli.core.interner import Interner
from ffmcli.core.memory import Budget, spell_size
from ffmcli.core.model import Model
from ffmcli.core.options import Options
from ffmcli.core.rare_counts import RareCounts
from ffmcli.core.rows import Block, Rows, Source
from ffmcli.core.store import RowStore
from ffmcli.core.workers import ordered_map
from ffmcli.formats.row_weights import RowWeights
from ffmcli.training.screening import Expectation, Screen, spell_classes, unlabel_bad_rows

MAX_CLASSES = 1024
# Renumbering copies the rows, so the first copy may take only part of the room.
TRAIN_SHARE, VALID_SHARE = 0.3, 0.1


@dataclass
class Corpus:
    """Rows with provisional indices. Skipped rows are still there, with a label of NaN."""

    name: str
    interner: Interner
    train: RowStore
    valid: RowStore | None = None
    # Its own, because validation rows may have fields where training rows have none, or not.
    valid_interner: Interner | None = None
    classes: tuple[float, ...] = ()
    encoding: bytes | None = None
    table_counts: RareCounts | None = None
    binary_labels: set[float] = field(default_factory=set)

    @property
    def bytes_in_memory(self) -> int:
        return self.train.bytes_in_memory + (self.valid.bytes_in_memory if self.valid else 0)

    @property
    def features(self) -> int:
        return len(self.interner) + len(self.valid_interner or ())

    def room(self, budget: Budget) -> int:
        """What the ids and names leave for weights and rows."""
        interners = filter(None, [self.interner, self.valid_interner])
        return budget.room(self.features) - sum(each.features.name_bytes for each in interners)

    def close(self) -> None:
        self.train.close()
        if self.valid:
            self.valid.close()
        self.interner = Interner(self.interner.named, self.interner.per_field_ids)
        self.valid_interner = None


def expectation(
    options: Options, old: Model | None, classes: tuple[float, ...] = ()
) -> Expectation:
    needs_fields = options.model == "ffm" or options.per_field_ids or bool(old and old.needs_fields)
    return Expectation(options.task, True, needs_fields, old.settings.classes if old else classes)


def read_training(
    source: Source,
    expected: Expectation,
    options: Options,
    listener: Listener,
    may_be_empty: bool = False,
) -> Corpus:
    store = RowStore(int(options.budget.room(0) * TRAIN_SHARE), options.tmp_dir)
    interner = Interner(options.names, options.per_field_ids)
    corpus = Corpus(source.name, interner, store, classes=expected.classes)
    weights = RowWeights(options.weights) if options.weights else None
    read_rows(source, corpus, store, interner, expected, options, listener, weights, may_be_empty)
    if corpus.binary_labels >= {-1, 0}:
        listener.warn(
            f"{source.name} has both -1 and 0 as labels, and both count as negative; "
            "for three classes, use --task multiclass"
        )
    return corpus


def read_validation(
    source: Source,
    corpus: Corpus,
    expected: Expectation,
    options: Options,
    listener: Listener,
    may_be_empty: bool = False,
) -> None:
    corpus.valid = RowStore(int(options.budget.room(0) * VALID_SHARE), options.tmp_dir)
    has_pools = options.min_count > 1 and len(corpus.interner.fields.map) > 0
    expected = replace(
        expected, classes=corpus.classes, needs_fields=expected.needs_fields or has_pools
    )
    corpus.valid_interner = interner = Interner(options.names, options.per_field_ids)
    read_rows(
        source, corpus, corpus.valid, interner, expected, options, listener, None, may_be_empty
    )


def read_rows(
    source: Source,
    corpus: Corpus,
    store: RowStore,
    interner: Interner,
    expected: Expectation,
    options: Options,
    listener: Listener,
    weights: RowWeights | None,
    may_be_empty: bool,
) -> None:
    def pack(job: Callable[[], Rows]) -> tuple[Rows, Block, list[float]]:
        rows = job()
        expected.check(rows)
        unlabel_bad_rows(rows)
        seen = []
        if rows.labels is not None and expected.task == "binary":
            seen = [label for label in (-1.0, 0.0) if (rows.labels == label).any()]
            rows.labels = np.maximum(rows.labels, 0)
        elif rows.labels is not None and expected.task == "multiclass":
            seen = np.unique(rows.labels[~np.isnan(rows.labels)]).tolist()
        return rows, interner.pack(rows), seen

    budget, screen = options.budget, Screen(options.on_error, listener)
    for rows, block, seen in ordered_map(pack, source.jobs(), budget.readers(options.thread_count)):
        screen.admit(rows)
        if weights:
            block.scale_weights(weights.take(len(block)))
        if expected.task == "binary":
            corpus.binary_labels.update(seen)
        else:
            corpus.classes = tuple(sorted({*corpus.classes, *seen}))
        if len(corpus.classes) > MAX_CLASSES:
            raise DataError(
                f"{source.name} has more than {MAX_CLASSES:,} classes, the limit "
                f"({spell_classes(corpus.classes)}); did you mean --task regression?"
            )
        room = corpus.room(budget)
        if room < 0:
            raise TrainingError(
                f"the ids of {corpus.features:,} features, and more to come, do not fit in "
                f"{spell_size(budget.limit)}; raise --max-memory, or hash ids into a smaller range"
            )
        store.room = min(store.room, int(room * TRAIN_SHARE))
        store.add(block)
        listener.progress("reading", screen.rows, None)
    screen.finish(source)
    if weights:
        weights.finish()
    if screen.rows == screen.skipped and not may_be_empty:
        cause = "every row is bad" if screen.rows else "it is empty: there are no rows"
        raise DataError(f"{source.name}: {cause}")
