"""Row weights that a Python caller gave as numbers, in place of a file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ffmcli.util.arrays import F64
from ffmcli.util.errors import DataError
from ffmcli.util.frames import collected

LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class WeightArray:
    """Wraps the array, since an option's value must work with `if` and `==`."""

    values: F64


def path_or_weights(given: Any) -> str | WeightArray:
    if isinstance(given, str | bytes | os.PathLike):
        return os.fsdecode(given)
    if isinstance(given, WeightArray):
        return given
    try:
        values = np.ma.asarray(list(given) if isinstance(given, Iterator) else collected(given))
        if values.ndim != 1 or values.dtype.kind not in "biufO":
            raise TypeError
        weights = np.ma.filled(values.astype(np.float64), np.nan)
    except (TypeError, ValueError, OverflowError):
        raise DataError("weights must be a path, or numbers: one a row") from None
    bad = np.flatnonzero(~((weights >= 0) & (weights <= LARGEST)))
    if len(bad):
        raise DataError(
            f"weights[{bad[0]}] is {weights[bad[0]]}; a weight must be finite and not negative"
        )
    return WeightArray(weights)
