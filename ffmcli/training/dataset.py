"""A corpus made ready for one model: its rows renumbered, within the memory budget."""

from dataclasses import dataclass, replace

from ffmcli.core.arrays import Mask
from ffmcli.core.errors import TrainingError
from ffmcli.core.memory import spell_size
from ffmcli.core.options import Options
from ffmcli.core.records import Layout
from ffmcli.core.rows import Block
from ffmcli.core.settings import Settings
from ffmcli.core.splits import Split
from ffmcli.core.store import WINDOW_BYTES, WINDOWS_ALIVE, RowStore
from ffmcli.core.vocabulary import Vocabulary
from ffmcli.core.workers import ordered_map, run_all
from ffmcli.training.corpus import Corpus
from ffmcli.training.survey import split_blocks


@dataclass(frozen=True)
class Dataset:
    train: RowStore
    valid: RowStore | None
    held_out: bool  # the validation rows were drawn from the training data

    @property
    def bytes_needed(self) -> int:
        stores = [self.train, self.valid] if self.valid else [self.train]
        windows = self.train.window_bytes * WINDOWS_ALIVE if self.train.spool else 0
        return windows + sum(store.bytes_in_memory for store in stores)

    def close(self) -> None:
        self.train.close()
        if self.valid:
            self.valid.close()


def room_beside_model(
    settings: Settings, vocabulary: Vocabulary, options: Options, taken: int = 0
) -> int:
    """Refuse a model that cannot fit, before it is allocated; return the bytes left."""

    def size_with(settings: Settings) -> int:
        copies = 2 if settings.average else 1
        return Layout(settings, len(vocabulary.field_ids)).feature_bytes * len(vocabulary) * copies

    budget, size = options.budget, size_with(settings)
    room = budget.room(len(vocabulary)) - vocabulary.name_bytes - taken - size
    if room >= 0:
        return room
    remedies = {
        "a larger --min-count": True,
        "--accumulators feature": size_with(replace(settings, accumulators="feature")) < size,
        "--no-average": settings.average,
        "a smaller -k": settings.factors > 4 and settings.model != "linear",
        "--model fm": settings.model == "ffm",
        "a larger --max-memory": True,
    }
    needed = budget.limit - room + WINDOW_BYTES[0] * WINDOWS_ALIVE
    raise TrainingError(
        f"the model does not fit in memory: {len(vocabulary):,} features in "
        f"{len(vocabulary.field_ids):,} fields need {size:,} bytes ({spell_size(size)}), "
        f"{spell_size(needed)} with everything else, and the limit is {spell_size(budget.limit)}. "
        "Try " + ", ".join(remedy for remedy, helps in remedies.items() if helps)
    )


def renumbered(
    corpus: Corpus,
    vocabulary: Vocabulary,
    split: Split | None,
    room: int,
    options: Options,
    ignored: Split | None = None,
    may_take: bool = False,
) -> Dataset:
    """Copy the corpus with the vocabulary's indices, into at most `room` bytes of memory.

    Held-out rows validate, unless they are also `ignored`. If nobody needs the corpus again,
    `may_take` lets its training rows be changed where they are.
    """
    renumber = corpus.interner.renumbering(vocabulary)
    threads = options.budget.readers(options.thread_count)
    room = min(room, corpus.room(options.budget) - corpus.bytes_in_memory)

    def both_sides(job: tuple[Block, Mask, Mask]) -> tuple[Block, Block]:
        block, trains, held = job
        return renumber(block.take(trains)), renumber(block.take(held))

    valid_room = room // 5 if split or corpus.valid else 0
    train, valid = (RowStore(size, options.tmp_dir) for size in (room - valid_room, valid_room))
    fits = 0 < corpus.train.bytes_in_memory <= train.room
    if may_take and fits and not split and renumber.keeps_shape:
        train, corpus.train = corpus.train, train
        run_all(renumber.in_place, train.blocks(), threads)
    elif 4 * corpus.train.words > 1.2 * train.room:
        train.spill()  # filling memory first would gain nothing
    else:
        train.reserve(min(corpus.train.words, train.room // 4))
    for trains, held in ordered_map(
        both_sides, split_blocks(corpus.train, split, ignored), threads
    ):
        train.add(trains)
        valid.add(held)
    if corpus.valid and corpus.valid_interner is not None:
        renumber = corpus.valid_interner.renumbering(vocabulary)
        for usable, _ in ordered_map(both_sides, split_blocks(corpus.valid, None), threads):
            valid.add(usable)
    return Dataset(train, valid if len(valid) else None, held_out=split is not None)
