"""The safetensors container, ending in a checksum.

The safetensors library needs every tensor contiguous and in memory to save, and copies on
load. Training's weights are strided and may fill the memory, and prediction maps them, so
the format's few rules are spelled out here. The tests read these files with the library.
"""

import json
import math
import mmap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from zlib_ng.zlib_ng import crc32, crc32_combine

from ffmcli.util.arrays import Array, pieces
from ffmcli.util.errors import ModelError
from ffmcli.util.workers import ordered_map

DTYPES = {
    "U8": "|u1", "U16": "<u2", "U32": "<u4", "U64": "<u8", "I64": "<i8",
    "F16": "<f2", "F32": "<f4", "F64": "<f8",
}  # fmt: skip
ALIGNMENT = 64
MOST_THREADS = 3  # enough to keep the one that writes busy
MAX_HEADER_BYTES = 100_000_000
Content = bytes | memoryview | mmap.mmap


class Converted:
    """A tensor that is stored in a narrower type, converted a piece at a time."""

    def __init__(self, array: Array, dtype: type | None = None) -> None:
        self.array, self.dtype = array, np.dtype(dtype or array.dtype)


def write_container(
    file: BinaryIO, tensors: Mapping[str, Converted], metadata: Mapping[str, str], threads: int
) -> None:
    # The first tensor starts on a cache line; widest first keeps all the others aligned.
    first, *others = tensors
    order = [first, *sorted(others, key=lambda name: -tensors[name].dtype.itemsize)]
    codes = {spelling: code for code, spelling in DTYPES.items()}
    header: dict[str, Any] = {"__metadata__": metadata}
    listed = {name: tensors[name] for name in order} | {"crc32": Converted(np.zeros(4, np.uint8))}
    end = 0
    for name, tensor in listed.items():
        start, end = end, end + tensor.array.size * tensor.dtype.itemsize
        header[name] = {
            "dtype": codes[tensor.dtype.str],
            "shape": tensor.array.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    head = len(text).to_bytes(8, "little") + text

    def contiguous(job: tuple[Converted, slice]) -> tuple[Array, int]:
        tensor, part = job
        piece = np.ascontiguousarray(tensor.array[part], tensor.dtype).reshape(-1)
        return piece, crc32(piece.data)

    def jobs() -> Iterator[tuple[Converted, slice]]:
        for name in order:
            yield from ((tensors[name], part) for part in pieces(tensors[name].array))

    file.write(head)
    checksum = crc32(head)
    for piece, own in ordered_map(contiguous, jobs(), min(threads, MOST_THREADS)):
        checksum = crc32_combine(checksum, own, piece.nbytes)
        file.write(piece.data)
    file.write(checksum.to_bytes(4, "little"))


def looks_like_container(content: Content) -> bool:
    return (
        bytes(content[8:10]) == b'{"' and int.from_bytes(content[:8], "little") <= MAX_HEADER_BYTES
    )


def read_header(content: Content) -> tuple[dict[str, Any], int]:
    """The header, and where the tensors start."""
    start = 8 + int.from_bytes(content[:8], "little")
    if start > len(content):
        raise ModelError("is truncated: it ends inside its header")
    return json.loads(bytes(content[8:start])), start


def byte_ranges(head: bytes, names: Iterable[str]) -> list[range]:
    """Where these tensors are. A header that is damaged has none, and is reported later."""
    try:
        header, start = read_header(head)
        offsets = (header[name]["data_offsets"] for name in names if name in header)
        return [range(start + low, start + high) for low, high in offsets]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []


def checked(
    tensors: Mapping[str, Array], name: str, shape: tuple[int, ...], *dtypes: type
) -> Array:
    tensor = tensors[name]
    if tensor.shape != shape or tensor.dtype not in dtypes:
        raise ValueError(name)
    return tensor


def map_tensors(content: Content, header: Mapping[str, Any], start: int) -> dict[str, Array]:
    entries = {name: entry for name, entry in header.items() if name != "__metadata__"}
    size = start + max(entry["data_offsets"][1] for entry in entries.values())
    if size != len(content):
        cause = "is truncated" if size > len(content) else "has extra bytes at its end"
        raise ModelError(f"{cause}: it has {len(content):,} bytes, and should have {size:,}")
    tensors = {}
    for name, entry in entries.items():
        dtype, shape = np.dtype(DTYPES[entry["dtype"]]), entry["shape"]
        low, high = entry["data_offsets"]
        if not all(type(number) is int and number >= 0 for number in (*shape, low, high)):
            raise ValueError(f"{name} has a bad shape")
        if high - low != math.prod(shape) * dtype.itemsize or (start + low) % dtype.itemsize:
            raise ValueError(f"{name} is misplaced")
        tensors[name] = np.frombuffer(content, dtype, math.prod(shape), start + low).reshape(shape)
    return tensors
