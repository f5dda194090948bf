"""Which rows are held out, and the choice of them at random."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ffmcli.native.idmap import scoped_ids
from ffmcli.util.arrays import F64, I64, U64, Array, Mask

# Which of some usable rows are meant, from their numbers among the usable rows and their
# positions among all rows. Both count from 0.
Split = Callable[[I64, I64], Mask]
DEFAULT_VALID_FRACTION = 0.1
MILLION = 10**6
EARLIEST = float(np.finfo(np.float64).min)


def hashed(numbers: Array, seed: int) -> I64:
    """Hash to 53 bits, which a float holds exactly."""
    mixed = scoped_ids(numbers.astype(np.uint64), np.full(len(numbers), seed, np.uint64))
    return (mixed >> np.uint64(11)).astype(np.int64)


def group_numbers(keys: U64) -> F64:
    return hashed(keys, 0).astype(np.float64)


def holdout(fraction: float | None, seed: int) -> Split:
    """One random row from each run of 1 / fraction rows, so even a small file gets its share."""

    share = max(round((fraction or DEFAULT_VALID_FRACTION) * MILLION), 1)

    def held_out(numbers: I64, _: I64) -> Mask:
        runs = numbers * share // MILLION
        first, end = (-(-run * MILLION // share) for run in (runs, runs + 1))
        return np.equal(first + hashed(runs, seed) % (end - first), numbers)

    return held_out


def fold_of(numbers: I64, folds: int, seed: int) -> I64:
    """Each run of `folds` rows gives one row to every fold."""
    return (numbers + hashed(numbers // folds, seed)) % folds


@dataclass(frozen=True)
class Fold:
    test: Split
    left_out: Split  # of training: the test rows and, in time, all that follow
    held_out: Split  # those, and the rows that --auto-stop validates on


class Splitter(Protocol):
    def holdout(self) -> Split: ...

    def folds(self, count: int, tested: float | None = None) -> list[Fold]:
        """Folds in time test only the last rows: the share `tested`, if that is given."""
        ...


@dataclass(frozen=True)
class RandomSplitter:
    """Decides by a row's number alone, so it works on a stream."""

    fraction: float | None = None
    seed: int = 0

    def holdout(self) -> Split:
        return holdout(self.fraction, self.seed)

    def folds(self, count: int, tested: float | None = None) -> list[Fold]:
        def fold(number: int) -> Fold:
            def test(numbers: I64, _: I64) -> Mask:
                return np.equal(fold_of(numbers, count, self.seed), number)

            return Fold(test, test, lambda *rows: test(*rows) | self.holdout()(*rows))

        return [*map(fold, range(count))]


@dataclass(frozen=True)
class RowKeys:
    """What decides whether each of some consecutive rows trains or validates."""

    usable: Mask
    times: F64 | None = None  # without them, the rows are in order
    groups: F64 | None = None  # see `group_numbers`
