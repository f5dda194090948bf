"""Which rows are held out: decided by a row's number alone, so that it works on a stream."""

from collections.abc import Callable

import numpy as np

from ffmcli.core.arrays import I64, Mask
from ffmcli.native.idmap import scoped_ids

# From the numbers of usable rows, counted from 0, to the ones that are held out.
Split = Callable[[I64], Mask]
DEFAULT_VALID_FRACTION = 0.1
MILLION = 10**6


def hashed(numbers: I64, seed: int) -> I64:
    mixed = scoped_ids(numbers.astype(np.uint64), np.full(len(numbers), seed, np.uint64))
    return (mixed >> np.uint64(11)).astype(np.int64)


def holdout(fraction: float | None, seed: int) -> Split:
    """One random row from each run of 1 / fraction rows, so even a small file gets its share."""

    share = max(round((fraction or DEFAULT_VALID_FRACTION) * MILLION), 1)

    def held_out(numbers: I64) -> Mask:
        runs = numbers * share // MILLION
        first, end = (-(-run * MILLION // share) for run in (runs, runs + 1))
        return np.equal(first + hashed(runs, seed) % (end - first), numbers)

    return held_out


def fold_of(numbers: I64, folds: int, seed: int) -> I64:
    """Each run of `folds` rows gives one row to every fold."""
    return (numbers + hashed(numbers // folds, seed)) % folds
