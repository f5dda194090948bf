"""Array types, and small jobs on arrays."""

import mmap
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]
U8: TypeAlias = NDArray[np.uint8]
U16: TypeAlias = NDArray[np.uint16]
U32: TypeAlias = NDArray[np.uint32]
U64: TypeAlias = NDArray[np.uint64]
I32: TypeAlias = NDArray[np.int32]
I64: TypeAlias = NDArray[np.int64]
F32: TypeAlias = NDArray[np.float32]
F64: TypeAlias = NDArray[np.float64]

UNKNOWN = 2**32 - 1  # the index of a feature or field that the vocabulary lacks
PIECE_BYTES = 4 << 20


def spans(count: int, size: int) -> Iterator[slice]:
    """Cut `range(count)` into slices of at most `size`."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def pieces(array: Array) -> Iterator[slice]:
    """Slices of the first axis that are quick to copy, so that Ctrl-C and memory limits hold."""
    return spans(len(array), PIECE_BYTES * len(array) // max(array.nbytes, 1))


def ranges(starts: I64, counts: I64) -> I64:
    """`range(start, start + count)` for each pair, one after the other."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def run_starts(keys: Array) -> I64:
    """Where each run of equal keys starts."""
    return np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))


def is_among(keys: Array, ordered: Array) -> Mask:
    """`numpy.isin`, without sorting `ordered` anew at each call."""
    if not len(ordered):
        return np.zeros(keys.shape, bool)
    return np.asarray(ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys)


def mapping_of(array: Any) -> mmap.mmap | None:
    """The mapped file that the array is in, if any."""
    while (base := getattr(array, "base", getattr(array, "obj", None))) is not None:
        array = base
    return array if isinstance(array, mmap.mmap) else None


def release_pages(array: Any) -> None:
    """If the array is in a mapped file, stop counting what has been read of that as our memory."""
    if (mapping := mapping_of(array)) and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
